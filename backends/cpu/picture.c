/* The planned memory across one step, as SVG. */
#include "device.h"

#include "../common/drawing.h"

#include <trainhost/files.h>

#define STATE_COLOUR "#9aa3ad"

enum { LEFT = 80, TOP = 30, WIDTH = 700, HEIGHT = 180, MAX_BARS = 350 };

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

static int longest_program(const th_device *device)
{
    int longest = 0;
    for (int i = 1; i < device->plan_count; i++)
        if (device->job->programs[i]->node_count > device->job->programs[longest]->node_count)
            longest = i;
    return longest;
}

static void draw(FILE *svg, const void *context)
{
    const th_device *device = context;
    int longest = longest_program(device);
    const th_program *program = device->programs[longest];
    const th_plan *plan = &device->plans[longest];
    int64_t total = th_max(1, device->state_bytes + plan->arena_bytes);
    double scale = HEIGHT / (double)total;
    double floor = TOP + HEIGHT - (double)device->state_bytes * scale;

    fputs("<svg viewBox='0 0 800 240' role='img' shape-rendering='crispEdges'>", svg);
    fprintf(svg, "<rect x='%d' y='%.2f' width='%d' height='%.2f' fill='" STATE_COLOUR "'/>", LEFT,
            floor, WIDTH, TOP + HEIGHT - floor);
    draw_bars(svg, program, plan, floor, scale);
    draw_label(svg, LEFT - 8, TOP + 4, "end", th_bytes_text(total).text);
    draw_label(svg, LEFT - 8, TOP + HEIGHT + 4, "end", "0");
    draw_label(svg, LEFT + WIDTH / 2.0, TOP + HEIGHT + 22, "middle",
               th_path_of("the %d ops of one step, in order", program->node_count).text);
    for (int phase = 0; phase < PHASES; phase++)
        draw_legend(svg, LEFT + 100 * phase, 14, phase_colours[phase],
                    th_phase_name((th_phase)phase));
    draw_legend(svg, LEFT + 100 * PHASES, 14, STATE_COLOUR, "weights and other state");
    fputs("</svg>", svg);
}

th_status explain_job(th_device *device, th_trace *trace, th_error *error)
{
    (void)trace;
    if (device->plan_count == 0)
        return TH_OK;
    return attach_drawing(device->host, "Planned memory", draw, device, error);
}
