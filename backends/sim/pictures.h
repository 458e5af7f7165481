/* Figures for report.html, as SVG. */
#ifndef BACKENDS_SIM_PICTURES_H
#define BACKENDS_SIM_PICTURES_H

#include "clock.h"

#include <trainhost/ops.h>
#include <trainhost/plugin.h>

/* Attaches what `draw` writes: whole elements, 800 wide. A title that does not say that the figure
 * is modelled is made to. */
th_status attach_drawing(const th_host *host, const char *title,
                         void (*draw)(FILE *svg, const void *context), const void *context,
                         th_error *error);
/* Writes a user's text, such as a scope or a device's name, so that it stays text. */
void draw_text(FILE *svg, const char *text);

enum { TIMELINE_BINS = 350, PHASES = TH_UPDATE + 1 };

extern const char *const phase_colours[PHASES];

/* A square of the colour, and the text after it. `y` is the text's baseline. */
void draw_legend(FILE *svg, int x, int y, const char *colour, const char *text);

/* How busy each track is across a stretch of time. Set the first two, and zero the rest. */
struct timeline {
    const char *tracks[MAX_TRACKS]; /* null after the last */
    double seconds;
    float busy[MAX_TRACKS][TIMELINE_BINS][PHASES];
};

/* The track works for `busy` seconds, spread evenly over `seconds` from `start`. */
void timeline_add(struct timeline *timeline, int track, th_phase phase, double start,
                  double seconds, double busy);
void draw_timeline(FILE *svg, const void *context); /* of a struct timeline */

enum { MAX_USES = 8 };

/* One memory, by what it holds. */
struct usage {
    int64_t limit_bytes;
    struct {
        const char *name; /* null after the last */
        int64_t bytes;
    } uses[MAX_USES];
};

void draw_usage(FILE *svg, const void *context); /* of a struct usage */

#endif
