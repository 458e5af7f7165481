/* Line charts as SVG. */
#ifndef PLUGINS_REPORTERS_HTML_CHART_H
#define PLUGINS_REPORTERS_HTML_CHART_H

#include <stdio.h>
#include <trainhost/text.h>

enum { CURVE_POINTS = 512, CHART_COLOURS = 6 };

/* A curve of any length in fixed memory: each point is the mean over a range of steps, and the
 * ranges double when the steps outgrow them. Starts zeroed. */
struct curve {
    int shift; /* a range is 2^shift steps */
    struct {
        double steps, values; /* sums */
        int64_t count;
    } points[CURVE_POINTS];
    int64_t count, first_step, last_step;
};

void curve_add(struct curve *curve, int64_t step, double value);

struct trace {
    const struct curve *curve;
    const char *style; /* a class of the page's style sheet */
    const char *label; /* for the legend, or null */
    bool dots;
};

/* What all the charts of a page share. */
struct steps {
    int64_t first, last;
    int64_t best; /* marked with a line, or -1 */
};

/* Writes nothing unless one of the curves has two values. */
void chart_write(FILE *html, const char *title, const struct trace *traces, int count,
                 struct steps steps, bool from_zero);

void write_escaped(FILE *html, const char *text);

#endif
