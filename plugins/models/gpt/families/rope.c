/* Rotary positions in a config.json: rope_parameters in newer ones, and rope_scaling in older. */
#include "shared.h"

static void import_scaling(th_arena *arena, const th_config *rope, th_config *params,
                           th_error *error)
{
    const char *key = th_config_get(rope, "rope_type") ? "rope_type" : "type";
    if (!th_config_get(rope, key) || th_config_is(rope, key, "default"))
        return;
    if (!th_config_is(rope, key, "linear") && !th_config_is(rope, key, "llama3"))
        th_config_fail(error, rope, key, "%s is not implemented; linear and llama3 are",
                       th_config_json(arena, th_config_get(rope, key)));
    else if (!th_config_get(rope, "factor"))
        th_config_fail(error, rope, "factor", "missing");
    th_config_put(params, "pos_scaling_type", th_config_copy(arena, th_config_get(rope, key)));
    th_config_put(params, "pos_scaling_factor",
                  th_config_copy(arena, th_config_get(rope, "factor")));
    if (!th_config_is(rope, key, "llama3"))
        return;
    th_config *extra = th_config_putf(arena, params, "pos_scaling_extra_args", "{}");
    for (const th_key *member = rotary_scaling_keys; member < rotary_scaling_keys + 3; member++) {
        if (!th_config_get(rope, member->name))
            th_config_fail(error, rope, member->name, "missing");
        th_config_put(extra, member->name,
                      th_config_copy(arena, th_config_get(rope, member->name)));
    }
}

void rope_import(th_arena *arena, const th_config *config, th_config *params, th_error *error)
{
    const th_config *rope = th_config_get(config, "rope_scaling");
    if (!rope)
        rope = th_config_get(config, "rope_parameters");
    const th_config *theta =
        th_config_get(th_config_get(rope, "rope_theta") ? rope : config, "rope_theta");
    th_config_put(params, "rope_theta", th_config_copy(arena, theta));
    if (rope && rope->type != TH_MAP)
        th_config_fail(error, rope, NULL, "expected a map");
    if (th_config_number_or(rope, "partial_rotary_factor", 1) != 1)
        th_config_fail(error, rope, "partial_rotary_factor", "only 1 is implemented");
    import_scaling(arena, rope, params, error);
}

void rope_export(const th_rotary *r, const th_config *params, th_arena *arena, th_config *config,
                 th_error *error)
{
    if (r->turned != r->head_size)
        th_config_fail(error, params, "rotary_dim",
                       "Hugging Face's classes turn all %lld elements of a head",
                       (long long)r->head_size);
    th_config_putf(arena, config, "rope_theta", "%#.17g", r->theta);
    if (r->scaling == TH_YARN_SCALING)
        th_config_fail(error, params, "pos_scaling_type",
                       "yarn cannot be exported; linear and llama3 can");
    else if (r->scaling == TH_LLAMA3_SCALING)
        th_config_putf(arena, config, "rope_scaling",
                       "{rope_type: llama3, factor: %#.17g, low_freq_factor: %#.17g, "
                       "high_freq_factor: %#.17g, original_max_position_embeddings: %.0f}",
                       r->factor, r->low, r->high, r->original_length);
    else if (r->factor != 1)
        th_config_putf(arena, config, "rope_scaling", "{rope_type: linear, factor: %#.17g}",
                       r->factor);
}
