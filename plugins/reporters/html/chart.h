/* Line charts as SVG. */
#ifndef PLUGINS_REPORTERS_HTML_CHART_H
#define PLUGINS_REPORTERS_HTML_CHART_H

#include <stdio.h>
#include <trainhost/base.h>

enum { CURVE_POINTS = 512 };

/* A curve of any length in fixed memory: each point is the mean over a range of steps, and the
 * ranges double when the steps outgrow them. Starts zeroed. */
struct curve {
    int shift; /* a range is 2^shift steps */
    struct {
        double steps, values; /* sums */
        int64_t count;
    } points[CURVE_POINTS];
    bool any;
    int64_t first_step;
};

void curve_add(struct curve *curve, int64_t step, double value);

/* Draws `line`, and `marked` with a dot at each point. Either may be null or empty; if both are,
 * nothing is written. `title` must be safe as HTML. */
void chart_write(FILE *html, const char *title, const struct curve *line,
                 const struct curve *marked, bool from_zero);

#endif
