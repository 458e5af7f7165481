/* A collective goes straight between the cards of a box, and then round a ring of boxes, in which
 * each card passes its own share. */
#include "cluster.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>

#define VARIABLE "HCL_CONFIG_PATH"

enum { MOST_CARDS = 1 << 16 };

static void fill_boxes(struct cluster *c, int per_box)
{
    c->cards = c->cards < 0 ? per_box : c->cards;
    c->boxes = (int)th_divide_up(c->cards, per_box);
    c->most = (int)th_min(c->cards, per_box);
    c->fewest = c->cards - (c->boxes - 1) * per_box;
}

/* A box's address stands once for each of its cards. */
static th_status read_ranks(const char *path, const json_t *ranks, struct cluster *c,
                            th_error *error)
{
    int count = (int)th_min((int64_t)json_array_size(ranks), MOST_CARDS);
    for (int i = 0; i < count; i++)
        count = json_is_string(json_array_get(ranks, (size_t)i)) ? count : 0;
    if (count == 0)
        return th_fail(error, TH_BAD_INPUT, "%s: HCL_RANKS: expected an address for each card",
                       path);
    if (c->cards > count)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: HCL_RANKS has %d cards, but the job has %d; lower num_replicas, or "
                       "unset " VARIABLE,
                       path, count, c->cards);
    c->fewest = c->cards = c->cards < 0 ? count : c->cards;
    json_t *boxes = json_object(), *cards;
    bool failed = !boxes;
    for (int i = 0; i < c->cards && !failed; i++) {
        const char *address = json_string_value(json_array_get(ranks, (size_t)i));
        json_int_t before = json_integer_value(json_object_get(boxes, address));
        failed = json_object_set_new(boxes, address, json_integer(before + 1)) != 0;
    }
    const char *address;
    json_object_foreach (boxes, address, cards) {
        c->boxes++;
        c->most = (int)th_max(c->most, json_integer_value(cards));
        c->fewest = (int)th_min(c->fewest, json_integer_value(cards));
    }
    json_decref(boxes);
    return failed ? th_out_of_memory(error) : TH_OK;
}

static th_status read_config(const char *path, const json_t *config, int per_box, struct cluster *c,
                             th_error *error)
{
    const json_t *ranks = json_object_get(config, "HCL_RANKS"),
                 *count = json_object_get(config, "HCL_COUNT"),
                 *type = json_object_get(config, "HCL_TYPE");
    const char *name = json_is_string(type) ? json_string_value(type) : "";
    c->switched = strcmp(name, "HLS1-H") == 0 || strcmp(name, "HLS1H") == 0;
    if (type && !c->switched && fnmatch("HLS[123]", name, 0) != 0)
        return th_fail(error, TH_BAD_INPUT, "%s: HCL_TYPE: expected HLS1, HLS1-H, HLS2 or HLS3",
                       path);
    if (ranks)
        TH_TRY(read_ranks(path, ranks, c, error));
    else if (json_integer_value(count) >= 1 && json_integer_value(count) <= MOST_CARDS)
        fill_boxes(c, (int)json_integer_value(count));
    else
        return th_fail(error, TH_BAD_INPUT,
                       "%s: expected HCL_COUNT, the cards in a box, or HCL_RANKS, an address for "
                       "each card",
                       path);
    if (c->most > per_box)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: a box has %d cards, but the device's hold %d; set hpu.cards_per_box",
                       path, c->most, per_box);
    return TH_OK;
}

static th_status read_hcl(const char *path, int per_box, struct cluster *c, th_error *error)
{
    th_arena arena = {0};
    const char *text;
    int64_t bytes;
    json_error_t problem;
    json_t *config = NULL;
    th_error unread = {0};
    th_status status = th_read_file(&arena, path, &text, &bytes, &unread);
    if (status != TH_OK)
        status = th_fail(error, TH_BAD_INPUT, VARIABLE ": %s; mend or unset it", unread.message);
    else if (!(config = json_loads(text + (strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3), 0, &problem)))
        status = th_fail(error, TH_BAD_INPUT, "%s:%d: %s; " VARIABLE " must name a JSON file", path,
                         problem.line, problem.text);
    else
        status = read_config(path, config, per_box, c, error);
    json_decref(config);
    th_arena_free(&arena);
    return status;
}

th_status cluster_read(const th_config *figures, int cards, struct cluster *c, th_error *error)
{
    const char *path = getenv(VARIABLE);
    int per_box = (int)th_config_integer(figures, "cards_per_box");
    *c = (struct cluster){cards, .from_hcl = path && *path};
    if (c->from_hcl)
        TH_TRY(read_hcl(path, per_box, c, error));
    else
        fill_boxes(c, per_box);
    double link = 1e9 / 8 * th_config_number(figures, "link_gbit_per_sec") *
                  th_config_number(figures, "link_efficiency");
    c->pair_rate = link * th_config_number(figures, "links_per_pair");
    c->out_rate = link * th_config_number(figures, "scale_out_links") +
                  (c->switched ? (per_box - 1) * c->pair_rate : 0);
    c->latency = 1e-6 * th_config_number(figures, "link_latency_us");
    return TH_OK;
}

/* The emptiest box has the largest shares, and sets the pace. */
double scatter_seconds(const struct cluster *c, double bytes)
{
    if (c->switched)
        return bytes * (c->cards - 1) / c->cards / c->out_rate;
    double within = c->most == 1 ? 0 : bytes / (c->fewest > 1 ? c->fewest : c->most) / c->pair_rate;
    return within + bytes / c->fewest * (c->boxes - 1) / c->boxes / c->out_rate;
}

double scatter_latency(const struct cluster *c)
{
    return c->latency * (c->switched ? c->cards - 1 : (c->most > 1) + c->boxes - 1);
}
