/* Summing the experts' load, and its SVG. */
#include "load_map.h"

#include "../expert_load.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LEFT = 80, TOP = 4, WIDTH = 700, MOST_HEIGHT = 480, TALLEST_CELL = 24 };
enum { LABEL_WIDTH = 40, LABEL_HEIGHT = 16 };

void load_map_add(struct load_map *map, int64_t step, const th_expert_load *load)
{
    size_t count = (size_t)(load->layers * load->experts);
    if (!map->shown) {
        if (!(map->shown = calloc(2 * count, sizeof *map->shown)))
            return;
        map->newer = map->shown + count;
        map->layers = load->layers;
        map->experts = load->experts;
        map->first_step = map->newer_step = step;
    }
    if (step - map->newer_step >= map->period) {
        memcpy(map->shown, map->newer, count * sizeof *map->shown);
        memset(map->newer, 0, count * sizeof *map->newer);
        map->first_step = map->newer_step;
        map->newer_step = step;
    }
    for (size_t i = 0; i < count; i++) {
        map->shown[i] += load->tokens[i];
        map->newer[i] += load->tokens[i];
    }
    map->last_step = step;
}

void load_map_free(struct load_map *map)
{
    free(map->shown);
}

/* Opacity suits a light page and a dark one. It is full at 4 times an even share, and at a quarter.
 */
static void write_colour(FILE *html, double share)
{
    fprintf(html, " fill='%s' fill-opacity='%.2f'", share > 1 ? "#d1495b" : "#4c8dd6",
            share > 0 ? fmin(1, fabs(log2(share)) / 2) : 1);
}

/* The least of 1, 2, 4... cells that leaves room for a label. */
static int64_t label_interval(double cell, double label)
{
    int64_t interval = 1;
    while ((double)interval * cell < label)
        interval *= 2;
    return interval;
}

static void write_layer(FILE *html, const th_expert_load *load, int64_t layer, double height)
{
    double even = even_share(load, layer), width = (double)WIDTH / (double)load->experts;
    double top = TOP + (double)layer * height;
    if (layer % label_interval(height, LABEL_HEIGHT) == 0)
        fprintf(html, "<text x='%d' y='%.1f' text-anchor='end'>layer %lld</text>", LEFT - 8,
                top + height / 2 + 4, (long long)layer);
    if (even == 0 && height >= LABEL_HEIGHT)
        fprintf(html, "<text x='%d' y='%.1f'>no experts</text>", LEFT, top + height / 2 + 4);
    for (int64_t expert = 0; even > 0 && expert < load->experts; expert++) {
        double share = load->tokens[layer * load->experts + expert] / even;
        fprintf(html, "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f'",
                LEFT + (double)expert * width, top, width, height);
        write_colour(html, share);
        fprintf(html, "><title>layer %lld, expert %lld: %.2f</title></rect>", (long long)layer,
                (long long)expert, share);
    }
    fputc('\n', html);
}

static void write_key(FILE *html, double top)
{
    static const char *const names[] = {"¼ or less", "½", "even", "2 times", "4 or more"};
    for (int i = 0; i < TH_COUNT(names); i++) {
        fprintf(html, "<rect x='%d' y='%.1f' width='14' height='14'", LEFT + 110 * i, top);
        write_colour(html, ldexp(1, i - 2));
        fprintf(html, "/><text x='%d' y='%.1f'>%s</text>", LEFT + 110 * i + 20, top + 11, names[i]);
    }
}

void load_map_write(FILE *html, const struct load_map *map)
{
    if (!map->shown)
        return;
    th_expert_load load = {map->layers, map->experts, map->shown};
    double height = fmin(TALLEST_CELL, (double)MOST_HEIGHT / (double)map->layers);
    double width = (double)WIDTH / (double)map->experts;
    double bottom = TOP + height * (double)map->layers;
    fprintf(html,
            "<h2>Load of each expert</h2>\n<p class='legend'>Its tokens in steps %lld to %lld, as "
            "a multiple of an even share in its layer</p>\n"
            "<svg class='map' viewBox='0 0 800 %.0f' role='img'>",
            (long long)map->first_step, (long long)map->last_step, bottom + 50);
    for (int64_t layer = 0; layer < map->layers; layer++)
        write_layer(html, &load, layer, height);
    fprintf(html, "<text x='%d' y='%.1f' text-anchor='end'>expert</text>", LEFT - 8, bottom + 16);
    for (int64_t expert = 0; expert < map->experts; expert += label_interval(width, LABEL_WIDTH))
        fprintf(html, "<text x='%.1f' y='%.1f' text-anchor='middle'>%lld</text>",
                LEFT + ((double)expert + 0.5) * width, bottom + 16, (long long)expert);
    write_key(html, bottom + 30);
    fputs("</svg>\n", html);
}
