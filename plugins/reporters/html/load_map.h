/* A heat map of the tokens that each expert of each layer has had lately. */
#ifndef PLUGINS_REPORTERS_HTML_LOAD_MAP_H
#define PLUGINS_REPORTERS_HTML_LOAD_MAP_H

#include <stdio.h>
#include <trainhost/reporter.h>

/* One step is too noisy to show, and a whole run would hide a late collapse. So steps are summed in
 * periods, and the map has the last two. Starts zeroed, but for the period. */
struct load_map {
    int64_t period; /* in steps */
    int64_t layers, experts;
    double *shown, *newer; /* the sums over both periods, and over the second */
    int64_t first_step, newer_step, last_step;
};

/* Without memory, there is no map. */
void load_map_add(struct load_map *map, int64_t step, const th_expert_load *load);
/* Writes nothing if no step was added. */
void load_map_write(FILE *html, const struct load_map *map);
void load_map_free(struct load_map *map);

#endif
