/* A timeline is a lane for each track, and a memory one bar. */
#include "pictures.h"

#include <math.h>
#include <trainhost/files.h>
#include <trainhost/trace.h>

#define EMPTY_COLOUR "#8882"

void timeline_add(struct timeline *timeline, int track, th_phase phase, double start,
                  double seconds, double busy)
{
    if (!(timeline->seconds > 0 && busy > 0))
        return;
    double scale = TIMELINE_BINS / timeline->seconds;
    double from = start * scale, to = (start + later(seconds, busy)) * scale;
    double load = seconds > busy ? busy / seconds : 1;
    for (int bin = (int)fmin(later(from, 0), TIMELINE_BINS); bin < TIMELINE_BINS && bin < to; bin++)
        timeline->busy[track][bin][phase] += (float)(load * (fmin(to, bin + 1) - later(from, bin)));
}

enum { LANE_LEFT = 110, LANE_WIDTH = 620, LANE_TOP = 28, LANE_HEIGHT = 30, LANE_PITCH = 38 };

/* The share of a bin that this phase and those before it take. */
static double stacked(const float *bin, int phase)
{
    double sum = 0;
    for (int i = 0; i <= phase; i++)
        sum += bin[i];
    return fmin(sum, 1);
}

/* Each phase is one outline over the later ones, so no seams show between bins. */
static void draw_lane(FILE *svg, const struct timeline *timeline, int track)
{
    int top = LANE_TOP + track * LANE_PITCH, floor = top + LANE_HEIGHT;
    double load = 0;
    draw_box(svg, LANE_LEFT, top, LANE_WIDTH, LANE_HEIGHT, EMPTY_COLOUR);
    for (int phase = PHASES - 1; phase >= 0; phase--) {
        fprintf(svg, "<path fill='%s' d='M%d %d", phase_colours[phase], LANE_LEFT, floor);
        for (int bin = 0; bin < TIMELINE_BINS; bin++) {
            fprintf(svg, "V%.1fH%.1f",
                    floor - LANE_HEIGHT * stacked(timeline->busy[track][bin], phase),
                    LANE_LEFT + (double)LANE_WIDTH * (bin + 1) / TIMELINE_BINS);
            load += timeline->busy[track][bin][phase] / TIMELINE_BINS;
        }
        fprintf(svg, "V%dZ'/>", floor);
    }
    draw_label(svg, LANE_LEFT - 8, floor - 11, "end", timeline->tracks[track]);
    draw_label(svg, 798, floor - 11, "end", th_path_of("%.0f%% busy", 100 * fmin(load, 1)).text);
}

/* Ticks fall on 1, 2 or 5 times a power of ten. */
static void draw_time_axis(FILE *svg, double seconds, int y)
{
    double step = pow(10, floor(log10(seconds / 3)));
    step *= seconds > 15 * step ? 5 : seconds > 7 * step ? 2 : 1;
    for (int tick = 0; seconds > 0 && tick * step <= seconds; tick++) {
        double x = LANE_LEFT + LANE_WIDTH * tick * step / seconds;
        fprintf(svg, "<path class='grid' d='M%.1f %dV%d'/>", x, LANE_TOP - 4, y);
        draw_label(svg, x, y + 14, "middle", th_duration_text(tick * step).text);
    }
}

void draw_timeline(FILE *svg, const void *context)
{
    const struct timeline *timeline = context;
    int tracks = 0;
    while (tracks < MAX_TRACKS && timeline->tracks[tracks])
        tracks++;
    int bottom = LANE_TOP + tracks * LANE_PITCH - 4;
    fprintf(svg, "<svg viewBox='0 0 800 %d' role='img'>", bottom + 22);
    for (int phase = 0; phase < PHASES; phase++)
        draw_legend(svg, LANE_LEFT + 100 * phase, 14, phase_colours[phase],
                    th_phase_name((th_phase)phase));
    draw_label(svg, LANE_LEFT + LANE_WIDTH, 14, "end",
               th_path_of("%s in all", th_duration_text(timeline->seconds).text).text);
    draw_time_axis(svg, timeline->seconds, bottom);
    for (int track = 0; track < tracks; track++)
        draw_lane(svg, timeline, track);
    fputs("</svg>", svg);
}

void draw_usage(FILE *svg, const void *context)
{
    enum { LEFT = 10, WIDTH = 780, TOP = 26, HEIGHT = 30, COLUMNS = 3, ROW = 20 };
    static const char *const colours[MAX_USES] = {"#4c8dd6", "#e08a3c", "#4aa877", "#a878d0",
                                                  "#d4b13f", "#46b5c2", "#d9707f", "#9aa3ad"};
    const struct usage *usage = context;
    int64_t total = 0;
    int count = 0;
    for (; count < MAX_USES && usage->uses[count].name; count++)
        total += usage->uses[count].bytes;
    double scale = WIDTH / (double)th_max(1, th_max(total, usage->limit_bytes)), x = LEFT;
    double limit = (double)usage->limit_bytes * scale;

    fprintf(svg, "<svg viewBox='0 0 800 %d' role='img'>",
            TOP + HEIGHT + 12 + ROW * (int)th_divide_up(count, COLUMNS));
    draw_label(svg, LEFT, 14, "start",
               th_path_of("%s of %s%s", th_bytes_text(total).text,
                          th_bytes_text(usage->limit_bytes).text,
                          total > usage->limit_bytes ? ": what is past the line does not fit" : "")
                   .text);
    draw_box(svg, LEFT, TOP, limit, HEIGHT, EMPTY_COLOUR);
    for (int i = 0; i < count; i++) {
        int64_t bytes = usage->uses[i].bytes;
        draw_box(svg, x, TOP, (double)bytes * scale, HEIGHT, colours[i]);
        x += (double)bytes * scale;
        draw_legend(svg, LEFT + i % COLUMNS * (WIDTH / COLUMNS),
                    TOP + HEIGHT + 22 + i / COLUMNS * ROW, colours[i],
                    th_path_of("%s: %s", usage->uses[i].name, th_bytes_text(bytes).text).text);
    }
    draw_box(svg, LEFT + limit - 1, TOP - 5, 2, HEIGHT + 10, "currentColor");
    fputs("</svg>", svg);
}
