/* Which layers have a sliding window, between a config.json and the params. */
#include "shared.h"

#include <string.h>

int64_t imported_layers(const th_config *params)
{
    return th_min(MAX_LAYERS, th_config_integer(params, "num_hidden_layers"));
}

static bool repeats_from(const th_config *list, const th_config *item)
{
    for (const th_config *earlier = list->first; item; item = item->next, earlier = earlier->next)
        if (!th_config_equal(item, earlier))
            return false;
    return true;
}

void put_repeating(th_arena *arena, th_config *params, const char *key, const th_config *list)
{
    th_config *start = th_config_putf(arena, params, key, "[]");
    for (const th_config *item = list ? list->first : NULL; item; item = item->next) {
        th_config_put(start, NULL, th_config_copy(arena, item));
        if (repeats_from(list, item->next))
            break;
    }
}

const char *layer_type_name(bool slides)
{
    return slides ? "sliding_attention" : "full_attention";
}

static bool is_type(const th_config *item, bool slides)
{
    return item->type == TH_STRING && strcmp(item->text, layer_type_name(slides)) == 0;
}

void read_windows(th_arena *arena, const th_config *config, const th_config *usual,
                  const th_config *window, th_config *params, th_error *error)
{
    const th_config *given = th_config_get(config, "layer_types"), *types = given ? given : usual;
    int64_t count = 0, sliding = 0;
    for (const th_config *item = types ? types->first : NULL; item; item = item->next, count++) {
        sliding += is_type(item, true);
        if (!is_type(item, true) && !is_type(item, false)) {
            th_config_fail(error, config, "layer_types",
                           "%s is not implemented; full_attention and sliding_attention are",
                           th_config_json(arena, item));
            return;
        }
    }
    if (given && count != imported_layers(params))
        th_config_fail(error, given, NULL, "expected one for each of the num_hidden_layers");
    else if (sliding && !window)
        th_config_fail(error, config, "layer_types",
                       "sliding_attention needs a sliding_window, and any use_sliding_window true");
    if (sliding)
        th_config_put(params, "attention_sliding_window_length", th_config_copy(arena, window));
    if (sliding && sliding < count)
        put_repeating(arena, params, "layer_types", types);
}

void write_layer_types(const th_model *is, th_arena *arena, th_config *config)
{
    th_config *types = th_config_putf(arena, config, "layer_types", "[]");
    for (int i = 0; i < is->layers; i++)
        th_config_putf(arena, types, NULL, "%s",
                       layer_type_name(layer_of(is, i).type == SLIDING_ATTENTION));
    /* Gemma needs a window even if no layer uses it. */
    th_config_putf(arena, config, "sliding_window", "%lld",
                   (long long)(is->attention.window ? is->attention.window : is->positions.count));
}

void write_with_windows(const th_family *family, const th_model *is, const th_config *params,
                        th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    if (is->attention.window) {
        th_config_putf(arena, config, "use_sliding_window", "true");
        write_layer_types(is, arena, config);
    }
}
