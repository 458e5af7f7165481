/* Curves, axes and their SVG. */
#include "chart.h"

#include <math.h>
#include <string.h>

enum { LEFT = 80, TOP = 16, WIDTH = 700, HEIGHT = 190, TICKS = 5, MOST_DOTS = 100 };

static void halve(struct curve *curve)
{
    for (int i = 1; i < CURVE_POINTS; i++) {
        curve->points[i / 2].steps += curve->points[i].steps;
        curve->points[i / 2].values += curve->points[i].values;
        curve->points[i / 2].count += curve->points[i].count;
        memset(&curve->points[i], 0, sizeof curve->points[i]);
    }
    curve->shift++;
}

void curve_add(struct curve *curve, int64_t step, double value)
{
    if (curve->count++ == 0)
        curve->first_step = step;
    curve->last_step = th_max(curve->last_step, step);
    int64_t distance = th_max(0, step - curve->first_step);
    while (distance >> curve->shift >= CURVE_POINTS)
        halve(curve);
    int64_t point = distance >> curve->shift;
    curve->points[point].steps += (double)step;
    curve->points[point].values += value;
    curve->points[point].count++;
}

struct axis {
    double low, high, tick;
};

static bool point_of(const struct curve *curve, int i, double *step, double *value)
{
    if (curve->points[i].count == 0)
        return false;
    *step = curve->points[i].steps / (double)curve->points[i].count;
    *value = curve->points[i].values / (double)curve->points[i].count;
    return isfinite(*value);
}

static void cover(const struct curve *curve, struct axis *y)
{
    double step, value;
    for (int i = 0; i < CURVE_POINTS; i++)
        if (point_of(curve, i, &step, &value))
            *y = (struct axis){fmin(y->low, value), fmax(y->high, value)};
}

/* Widens the axis to whole ticks of 1, 2 or 5 times a power of ten. */
static struct axis rounded(struct axis axis, double smallest_tick)
{
    double span = fmax(axis.high - axis.low, fabs(axis.high) * 1e-2);
    span = span > 1e-30 ? span : 1;
    double power = pow(10, floor(log10(span / TICKS))), part = span / TICKS / power;
    double tick = fmax(smallest_tick, power * (part > 5 ? 10 : part > 2 ? 5 : part > 1 ? 2 : 1));
    double low = floor(axis.low / tick) * tick;
    return (struct axis){low, fmax(ceil(axis.high / tick) * tick, low + tick), tick};
}

static double across(struct axis x, double step)
{
    return LEFT + WIDTH * (step - x.low) / (x.high - x.low);
}

static double down(struct axis y, double value)
{
    return TOP + HEIGHT * (y.high - value) / (y.high - y.low);
}

static void write_axes(FILE *html, struct axis x, struct axis y)
{
    for (int i = 0; i <= 2 * TICKS && y.low + (i - 0.5) * y.tick < y.high; i++) {
        double value = y.low + i * y.tick;
        fprintf(html, "<path class='grid' d='M%d %.1fh%d'/>", LEFT, down(y, value), WIDTH);
        fprintf(html, "<text x='%d' y='%.1f' text-anchor='end'>%.6g</text>", LEFT - 8,
                down(y, value) + 4, value);
    }
    for (int i = 0; i <= 2 * TICKS && x.low + (i - 0.5) * x.tick < x.high; i++)
        fprintf(html, "<text x='%.1f' y='%d' text-anchor='middle'>%.0f</text>",
                across(x, x.low + i * x.tick), TOP + HEIGHT + 18, x.low + i * x.tick);
    fprintf(html, "<text x='%d' y='%d' text-anchor='end'>step</text>", LEFT - 32,
            TOP + HEIGHT + 18);
}

void write_escaped(FILE *html, const char *text)
{
    for (; text && *text; text++)
        fprintf(html, strchr("<>&'\"\x1b", *text) ? "&#%d;" : "%c", *text);
}

static void write_trace(FILE *html, const struct trace *trace, struct axis x, struct axis y)
{
    double step, value;
    int count = 0;
    fprintf(html, "<polyline class='%s' points='", trace->style);
    for (int i = 0; i < CURVE_POINTS; i++)
        if (point_of(trace->curve, i, &step, &value))
            fprintf(html, "%s%.1f,%.1f", count++ ? " " : "", across(x, step), down(y, value));
    fputs("'/>", html);
    for (int i = 0; (trace->dots || count == 1) && i < CURVE_POINTS; i++)
        if (point_of(trace->curve, i, &step, &value))
            fprintf(html,
                    "<circle class='%s' cx='%.1f' cy='%.1f' r='%d'><title>step %.0f: "
                    "%.5g</title></circle>",
                    trace->style, across(x, step), down(y, value), count > MOST_DOTS ? 1 : 3, step,
                    value);
}

static void write_legend(FILE *html, const struct trace *traces, int count)
{
    fputs("<p class='legend'>", html);
    for (const struct trace *trace = traces; trace < traces + count; trace++) {
        if (!trace->label || trace->curve->count == 0)
            continue;
        fprintf(html, "<span><span class='%s'>●</span> ", trace->style);
        write_escaped(html, trace->label);
        fputs("</span> ", html);
    }
    fputs("</p>\n", html);
}

void chart_write(FILE *html, const char *title, const struct trace *traces, int count,
                 struct steps steps, bool from_zero)
{
    struct axis y = {from_zero ? 0 : INFINITY, -INFINITY};
    bool has_line = false;
    for (int i = 0; i < count; i++) {
        cover(traces[i].curve, &y);
        has_line |= traces[i].curve->count > 1;
    }
    if (!has_line || y.low > y.high)
        return;
    struct axis x = rounded((struct axis){(double)steps.first, (double)steps.last}, 1);
    y = rounded(y, 0);
    fputs("<h2>", html);
    write_escaped(html, title);
    fputs("</h2>\n", html);
    write_legend(html, traces, count);
    fputs("<svg viewBox='0 0 800 230' role='img'>", html);
    write_axes(html, x, y);
    if (steps.best >= steps.first && steps.best <= steps.last)
        fprintf(html,
                "<path class='best' d='M%.1f %dv%d'/><text x='%.1f' y='%d' "
                "text-anchor='middle'>best</text>",
                across(x, (double)steps.best), TOP, HEIGHT, across(x, (double)steps.best), TOP - 5);
    for (int i = 0; i < count; i++)
        if (traces[i].curve->count > 0)
            write_trace(html, &traces[i], x, y);
    fputs("</svg>\n", html);
}
