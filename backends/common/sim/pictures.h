/* The figures that both simulators draw: a batch's timeline, and a memory's uses. */
#ifndef BACKENDS_COMMON_SIM_PICTURES_H
#define BACKENDS_COMMON_SIM_PICTURES_H

#include "../drawing.h"
#include "clock.h"

enum { TIMELINE_BINS = 350 };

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
