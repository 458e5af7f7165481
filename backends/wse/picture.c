/* The wafer with its replicas, kernels and routes, and the table of kernels. */
#include "report.h"

#include <math.h>
#include <string.h>
#include <trainhost/files.h>

enum { LEFT = 10, TOP = 10, WIDTH = 520, HEIGHT = 600, KEY_LEFT = 550, MAX_KINDS = 10 };

static const char *const colours[MAX_KINDS] = {"#d4b13f", "#4c8dd6", "#e08a3c", "#4aa877",
                                               "#a878d0", "#46b5c2", "#d9707f", "#8fae4e",
                                               "#b58b67", "#9aa3ad"};

/* Kernels of a kind have one name, after their last part that is a number. */
struct kinds {
    const char *names[MAX_KINDS];
    int count;
};

static const char *kind_name(const char *name)
{
    const char *kind = name;
    for (const char *at = name; *at; at++)
        if (at[0] >= '0' && at[0] <= '9' && at[1] == '/')
            kind = at + 2;
    return kind;
}

static const char *colour_of(struct kinds *kinds, const char *name)
{
    int kind = 0;
    while (kind < kinds->count && strcmp(kinds->names[kind], kind_name(name)) != 0)
        kind++;
    if (kind == MAX_KINDS)
        kinds->names[--kind] = "others";
    else if (kind == kinds->count)
        kinds->names[kinds->count++] = kind_name(name);
    return colours[kind];
}

static void draw_rectangle(FILE *svg, struct rectangle r)
{
    fprintf(svg, "<rect x='%d' y='%d' width='%d' height='%d'", r.x, r.y, r.width, r.height);
}

/* Each route has a twin that brings the gradients back, and lies under it. */
static void draw_routes(FILE *svg, const struct plan *plan, double pixel)
{
    fprintf(svg, "<path fill='none' stroke='#1c2430' stroke-opacity='.6' stroke-width='%.3g' d='",
            pixel);
    for (const struct route *r = plan->routes; r < plan->routes + plan->route_count; r++) {
        struct rectangle a = plan->kernels[r->from], b = plan->kernels[r->to];
        if (r->from < r->to)
            fprintf(svg, "M%g %gH%gV%g", a.x + a.width / 2.0, a.y + a.height / 2.0,
                    b.x + b.width / 2.0, b.y + b.height / 2.0);
    }
    fputs("'/>", svg);
}

/* The first replica, which the others show again. */
static void draw_replica(FILE *svg, const struct plan *plan, struct kinds *kinds, double pixel)
{
    fprintf(svg, "<g id='replica'><g stroke='#fff' stroke-width='%.3g'>", pixel / 2);
    for (int k = 0; k < plan->layout.places; k++) {
        const char *name = plan->layout.flows->names[k];
        draw_rectangle(svg, plan->kernels[k]);
        fprintf(svg, " fill='%s'><title>", colour_of(kinds, name));
        draw_text(svg, name);
        fputs("</title></rect>", svg);
    }
    fputs("</g>", svg);
    draw_routes(svg, plan, pixel);
    draw_rectangle(svg, replica_region(plan->wafer, plan->layout.copies, 0));
    fprintf(svg, " fill='none' stroke='currentColor' stroke-width='%.3g'/></g>", 2.5 * pixel);
}

static void draw_key(FILE *svg, const struct plan *plan, const struct kinds *kinds)
{
    enum { LINE = 20 };
    int y = TOP + 12;
    fprintf(svg, "<text x='%d' y='%d'>%d &#215; %d PEs</text>", KEY_LEFT, y, plan->wafer->columns,
            plan->wafer->rows);
    fprintf(svg, "<text x='%d' y='%d'>%d replica%s of %d kernel%s</text>", KEY_LEFT, y += LINE,
            plan->layout.copies, plan->layout.copies == 1 ? "" : "s", plan->layout.places,
            plan->layout.places == 1 ? "" : "s");
    y += LINE;
    for (int kind = 0; kind < kinds->count; kind++)
        draw_legend(svg, KEY_LEFT, y += LINE, colours[kind], kinds->names[kind]);
    draw_legend(svg, KEY_LEFT, y += LINE, "#8882", "unused");
    fprintf(svg, "<path stroke='currentColor' d='M%d %dh10'/><text x='%d' y='%d'>route</text>",
            KEY_LEFT, y + LINE - 4, KEY_LEFT + 15, y + LINE);
}

void draw_wafer(FILE *svg, const void *context)
{
    const struct plan *plan = context;
    const struct wafer *wafer = plan->wafer;
    double scale = fmin((double)WIDTH / wafer->columns, (double)HEIGHT / wafer->rows);
    struct kinds kinds = {0};
    fprintf(svg, "<svg viewBox='0 0 800 %d' role='img'>", HEIGHT + 2 * TOP);
    fprintf(svg, "<g transform='translate(%d %d) scale(%.6g)'>", LEFT, TOP, scale);
    draw_rectangle(svg, (struct rectangle){0, 0, wafer->columns, wafer->rows});
    fputs(" fill='#8882'/>", svg);
    draw_replica(svg, plan, &kinds, 1 / scale);
    for (int copy = 1; copy < plan->layout.copies; copy++) {
        struct rectangle region = replica_region(wafer, plan->layout.copies, copy);
        fprintf(svg, "<use href='#replica' x='%d' y='%d'/>", region.x, region.y);
    }
    fputs("</g>", svg);
    draw_key(svg, plan, &kinds);
    fputs("</svg>", svg);
}

static void draw_figure(FILE *html, const char *figure)
{
    fprintf(html, "<td style='text-align:right;padding-right:2em'>%s</td>", figure);
}

void draw_kernels(FILE *html, const void *context)
{
    const struct plan *plan = context;
    int count = plan->layout.flows->kernel_count;
    fprintf(html,
            "<details><summary>%d in all, each with the samples/sec that it allows</summary>"
            "<table><tr><th>Kernel</th><th>Active PEs</th><th>Overall</th><th>Compute</th>"
            "<th>Transmission</th><th>Utilisation</th></tr>",
            count);
    for (int k = 0; k < count; k++) {
        const struct load *load = &plan->loads[k];
        fputs("<tr><td style='padding-right:2em'>", html);
        draw_text(html, plan->layout.flows->names[k]);
        fputs("</td>", html);
        draw_figure(html, th_count_text(kernel_pes(plan, k)).text);
        draw_figure(html,
                    rate_text(plan, later(load->compute_seconds, load->transmission_seconds)).text);
        draw_figure(html, rate_text(plan, load->compute_seconds).text);
        draw_figure(html, rate_text(plan, load->transmission_seconds).text);
        draw_figure(html, th_path_of("%.0f%%", 100 * kernel_utilisation(plan, k)).text);
        fputs("</tr>", html);
    }
    fputs("</table></details>", html);
}
