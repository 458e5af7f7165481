/* What a backend's figures for report.html are drawn with, as SVG. */
#ifndef BACKENDS_COMMON_DRAWING_H
#define BACKENDS_COMMON_DRAWING_H

#include <stdio.h>
#include <trainhost/ops.h>
#include <trainhost/plugin.h>

enum { PHASES = TH_UPDATE + 1 };

extern const char *const phase_colours[PHASES];

/* Attaches what `draw` writes: whole elements, 800 wide. A simulator's title must say that the
 * figure is modelled. */
th_status attach_drawing(const th_host *host, const char *title,
                         void (*draw)(FILE *svg, const void *context), const void *context,
                         th_error *error);

/* Writes a user's text, such as a scope or a device's name, so that it stays text. */
void draw_text(FILE *svg, const char *text);
/* `y` is the baseline, and `anchor` is "start", "middle" or "end". */
void draw_label(FILE *svg, double x, int y, const char *anchor, const char *text);
void draw_box(FILE *svg, double x, int y, double width, int height, const char *colour);
/* A square of the colour, and the text after it. `y` is the text's baseline. */
void draw_legend(FILE *svg, int x, int y, const char *colour, const char *text);

#endif
