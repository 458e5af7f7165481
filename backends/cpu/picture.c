/* The planned memory across one step, as SVG. */
#include "picture.h"

#include <stdlib.h>

enum { LEFT = 80, TOP = 30, WIDTH = 700, HEIGHT = 180, MAX_BARS = 350 };

static const char *const phase_colours[] = {"#4c8dd6", "#e08a3c", "#4aa877"};

static void draw_bars(FILE *svg, const th_program *program, const th_plan *plan, double floor,
                      double scale)
{
    int64_t nodes = program->node_count, bars = th_min(nodes, MAX_BARS);
    double width = (double)WIDTH / (double)bars;
    for (int64_t bar = 0; bar < bars; bar++) {
        int64_t tallest = bar * nodes / bars;
        for (int64_t n = tallest; n < (bar + 1) * nodes / bars; n++)
            tallest = plan->live_bytes[n] > plan->live_bytes[tallest] ? n : tallest;
        const th_node *node = program->nodes[tallest];
        double height = (double)plan->live_bytes[tallest] * scale;
        fprintf(svg,
                "<rect x='%.2f' y='%.2f' width='%.2f' height='%.2f' fill='%s'>"
                "<title>%s: %s</title></rect>",
                LEFT + (double)bar * width, floor - height, width, height,
                phase_colours[node->phase], th_op_name(node->op),
                th_bytes_text(plan->live_bytes[tallest]).text);
    }
}

static void draw(FILE *svg, const th_program *program, const th_plan *plan, int64_t state_bytes)
{
    int64_t total = th_max(1, state_bytes + plan->arena_bytes);
    double scale = HEIGHT / (double)total, floor = TOP + HEIGHT - (double)state_bytes * scale;
    fprintf(svg, "<svg viewBox='0 0 800 240' role='img' shape-rendering='crispEdges'>");
    fprintf(svg, "<rect x='%d' y='%.2f' width='%d' height='%.2f' fill='#9aa3ad'/>", LEFT, floor,
            WIDTH, TOP + HEIGHT - floor);
    draw_bars(svg, program, plan, floor, scale);
    fprintf(svg, "<text x='%d' y='%d' text-anchor='end'>%s</text>", LEFT - 8, TOP + 4,
            th_bytes_text(total).text);
    fprintf(svg, "<text x='%d' y='%d' text-anchor='end'>0</text>", LEFT - 8, TOP + HEIGHT + 4);
    fprintf(svg, "<text x='%d' y='%d' text-anchor='middle'>the %d ops of one step, in order</text>",
            LEFT + WIDTH / 2, TOP + HEIGHT + 22, program->node_count);
    for (int item = 0; item <= TH_COUNT(phase_colours); item++) {
        bool phase = item < TH_COUNT(phase_colours);
        fprintf(svg, "<rect x='%d' y='5' width='10' height='10' fill='%s'/>", LEFT + 100 * item,
                phase ? phase_colours[item] : "#9aa3ad");
        fprintf(svg, "<text x='%d' y='14'>%s</text>", LEFT + 100 * item + 15,
                phase ? th_phase_name((th_phase)item) : "weights and other state");
    }
    fputs("</svg>", svg);
}

th_status attach_memory_picture(const th_host *host, const th_program *program, const th_plan *plan,
                                int64_t state_bytes, th_error *error)
{
    char *text = NULL;
    size_t length = 0;
    FILE *svg = open_memstream(&text, &length);
    if (!svg)
        return th_out_of_memory(error);
    draw(svg, program, plan, state_bytes);
    th_status status = fclose(svg) == 0 && text ? host->attach("Planned memory", text, error)
                                                : th_out_of_memory(error);
    free(text);
    return status;
}
