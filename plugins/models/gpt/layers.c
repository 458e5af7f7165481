/* The keys that say how a block is wired, and how the layers differ from each other. */
#include "gpt.h"

#include <string.h>

/* The item for a layer, of a list that repeats. Null if there is none. */
static const th_config *item_for(const th_config *list, int number)
{
    const th_config *item = th_config_first(list);
    for (int i = 0; item && i < number; i++)
        item = th_config_next(list, item) ? th_config_next(list, item) : th_config_first(list);
    return item;
}

static enum layer_type type_named(const char *name)
{
    if (strcmp(name, "linear_attention") == 0)
        return LINEAR_ATTENTION;
    return strcmp(name, "sliding_attention") == 0 ? SLIDING_ATTENTION : FULL_ATTENTION;
}

struct layer layer_of(const th_model *m, int number)
{
    const th_config *type = item_for(m->layer_types, number);
    const th_config *rope = item_for(m->rope_layers, number);
    enum layer_type usual = m->attention.window ? SLIDING_ATTENTION : FULL_ATTENTION;
    return (struct layer){type ? type_named(type->text) : usual, !rope || rope->integer};
}

static struct wiring read_wiring(const th_config *params, th_error *error)
{
    bool only_after = th_config_bool(params, "norm_after");
    bool sandwich = th_config_bool(params, "norm_first_sandwich");
    struct wiring is = {.norm_before = !only_after,
                        .norm_after = only_after || sandwich,
                        .parallel = th_config_bool(params, "use_parallel_residual"),
                        .one_norm = !th_config_bool(params, "use_untied_layer_norm"),
                        .residual = th_config_number(params, "residual_multiplier")};
    if (only_after && sandwich)
        th_config_fail(error, params, "norm_after",
                       "drops the norms that norm_first_sandwich keeps; choose one of the two");
    if (is.one_norm && (!is.parallel || only_after))
        th_config_fail(error, params, "use_untied_layer_norm",
                       "false needs use_parallel_residual: true, and no norm_after");
    return is;
}

bool lists_type(const th_config *layer_types, enum layer_type type)
{
    const th_config *item = th_config_first(layer_types);
    while (item && type_named(item->text) != type)
        item = th_config_next(layer_types, item);
    return item;
}

void read_layers(const th_config *params, th_model *m, th_error *error)
{
    static const char *const lists[] = {"layer_types", "no_rope_layers"};
    static const char *const rotary[] = {"no_rope_layers", "rope_local_base_freq"};
    m->wiring = read_wiring(params, error);
    m->layer_types = th_config_get(params, "layer_types");
    m->rope_layers = th_config_get(params, "no_rope_layers");
    m->local_theta = th_config_number(params, "rope_local_base_freq");
    for (int i = 0; i < TH_COUNT(lists); i++)
        if (th_config_get(params, lists[i]) && !th_config_first(th_config_get(params, lists[i])))
            th_config_fail(error, params, lists[i], "is empty; list some layers, or leave it out");
    for (int i = 0; i < TH_COUNT(rotary); i++)
        if (th_config_get(params, rotary[i]) && m->positions.kind != ROTARY)
            th_config_fail(error, params, rotary[i], "needs position_embedding_type: rotary");
    if (lists_type(m->layer_types, SLIDING_ATTENTION) && !m->attention.window)
        th_config_fail(error, params, "layer_types",
                       "sliding_attention needs attention_sliding_window_length");
    else if (th_config_first(m->layer_types) && !lists_type(m->layer_types, SLIDING_ATTENTION) &&
             m->attention.window)
        th_config_fail(error, params, "layer_types",
                       "has no sliding_attention; add it, or leave out "
                       "attention_sliding_window_length");
    else if (m->local_theta > 0 && !m->attention.window)
        th_config_fail(error, params, "rope_local_base_freq",
                       "needs attention_sliding_window_length");
}
