/* Rotary positions in a config.json: rope_parameters in newer ones, and rope_scaling in older. */
#include "shared.h"

#include <math.h>

#define ORIGINAL "original_max_position_embeddings"

struct rope_source usual_rope(const th_family *family, const th_config *config)
{
    const th_config *map = th_config_get(config, "rope_scaling");
    if (!map)
        map = th_config_get(config, "rope_parameters");
    return (struct rope_source){map, th_config_get(config, "rope_theta"),
                                th_config_get(config, "partial_rotary_factor"),
                                th_find_setting(family, "partial_rotary_factor", NULL),
                                th_find_setting(family, ORIGINAL, NULL)};
}

static void copy_member(th_arena *arena, const th_config *rope, const char *key, bool needed,
                        th_config *extra, th_error *error)
{
    if (needed && !th_config_get(rope, key))
        th_config_fail(error, rope, key, "missing");
    th_config_put(extra, key, th_config_copy(arena, th_config_get(rope, key)));
}

static void import_yarn(th_arena *arena, const th_config *rope, double factor, th_config *extra,
                        th_error *error)
{
    double above = th_config_number(rope, "mscale"),
           below = th_config_number(rope, "mscale_all_dim");
    copy_member(arena, rope, "beta_slow", false, extra, error);
    copy_member(arena, rope, "beta_fast", false, extra, error);
    copy_member(arena, rope, "attention_factor", false, extra, error);
    if (!th_config_get(rope, "attention_factor") && above != 0 && below != 0 && factor > 1)
        th_config_putf(arena, extra, "attention_factor", "%.17g",
                       (0.1 * above * log(factor) + 1) / (0.1 * below * log(factor) + 1));
    if (th_config_find(rope, "truncate") && !th_config_bool(rope, "truncate"))
        th_config_fail(error, rope, "truncate", "only true is implemented");
}

/* The scalings that count a wave's turns in the original context. */
static void import_blend(th_arena *arena, const th_config *config, const th_config *rope,
                         th_config *params, th_error *error)
{
    const th_config *longest = th_config_get(config, "max_position_embeddings");
    const th_config *original =
        th_config_get(th_config_get(config, ORIGINAL) ? config : rope, ORIGINAL);
    original = original ? original : longest;
    th_config *extra = th_config_putf(arena, params, "pos_scaling_extra_args", "{}");
    th_config_put(extra, ORIGINAL, th_config_copy(arena, original));
    if (!th_config_get(rope, "factor") && longest && original->number > 0)
        th_config_putf(arena, params, "pos_scaling_factor", "%.17g",
                       longest->number / original->number);
    if (th_config_is(params, "pos_scaling_type", "yarn")) {
        import_yarn(arena, rope, th_config_number(params, "pos_scaling_factor"), extra, error);
    } else if (th_config_is(params, "pos_scaling_type", "llama3")) {
        copy_member(arena, rope, "low_freq_factor", true, extra, error);
        copy_member(arena, rope, "high_freq_factor", true, extra, error);
    } else {
        copy_member(arena, rope, "short_factor", true, extra, error);
        copy_member(arena, rope, "long_factor", true, extra, error);
        copy_member(arena, rope, "attention_factor", false, extra, error);
    }
}

static void import_scaling(th_arena *arena, const th_config *config, struct rope_source source,
                           th_config *params, th_error *error)
{
    const th_config *rope = source.map;
    const char *key = th_config_get(rope, "rope_type") ? "rope_type" : "type";
    if (!th_config_get(rope, key) || th_config_is(rope, key, "default"))
        return;
    bool linear = th_config_is(rope, key, "linear"), yarn = th_config_is(rope, key, "yarn");
    bool needs_factor = linear || th_config_is(rope, key, "llama3");
    bool longrope = th_config_is(rope, key, "longrope") ||
                    (source.only_longrope && (yarn || th_config_is(rope, key, "su")));
    if (!longrope && (source.only_longrope || !(needs_factor || yarn))) {
        th_config_fail(error, rope, key, "%s is not implemented; %s",
                       th_config_json(arena, th_config_get(rope, key)),
                       source.only_longrope ? "longrope is"
                                            : "linear, llama3, yarn and longrope are");
        return;
    }
    if (needs_factor && !th_config_get(rope, "factor"))
        th_config_fail(error, rope, "factor", "missing");
    th_config_putf(arena, params, "pos_scaling_type", "%s",
                   longrope ? "longrope" : th_config_string(rope, key));
    th_config_put(params, "pos_scaling_factor",
                  th_config_copy(arena, th_config_get(rope, "factor")));
    if (!linear)
        import_blend(arena, config, rope, params, error);
}

static void import_part(th_arena *arena, const th_config *part, bool partial, th_config *params,
                        th_error *error)
{
    if (!part || part->number == 1)
        return;
    double inner =
        th_config_number_or(params, "attention_inner_dim", th_config_number(params, "hidden_size"));
    double turned = floor(floor(inner / th_config_number(params, "num_heads")) * part->number);
    if (!partial)
        th_config_fail(error, part, NULL, "only 1 is implemented");
    else if (!(part->number < 1 && turned >= 2 && fmod(turned, 2) == 0))
        th_config_fail(error, part, NULL, "must pick an even number of a head's head_dim elements");
    else
        th_config_putf(arena, params, "rotary_dim", "%.0f", turned);
}

void rope_import(th_arena *arena, const th_config *config, struct rope_source source,
                 th_config *params, th_error *error)
{
    const th_config *theta = th_config_get(source.map, "rope_theta");
    const th_config *part = th_config_get(source.map, "partial_rotary_factor");
    th_config_put(params, "rope_theta", th_config_copy(arena, theta ? theta : source.theta));
    if (source.map && source.map->type != TH_MAP)
        th_config_fail(error, source.map, NULL, "expected a map");
    import_part(arena, part ? part : source.part, source.partial, params, error);
    import_scaling(arena, config, source, params, error);
}

static void put_factors(th_arena *arena, th_config *scaling, const char *key, const double *factors,
                        int64_t count)
{
    th_config *list = th_config_putf(arena, scaling, key, "[]");
    for (int64_t i = 0; i < count; i++)
        th_config_putf(arena, list, NULL, "%#.17g", factors[i]);
}

static void export_scaling(const th_rotary *r, const th_config *params, th_arena *arena,
                           th_config *config, th_error *error)
{
    th_config *scaling =
        th_config_putf(arena, config, "rope_scaling", "{rope_type: %s, factor: %#.17g}",
                       th_config_string(params, "pos_scaling_type"), r->factor);
    bool yarn = r->scaling == TH_YARN_SCALING, longrope = r->scaling == TH_LONGROPE_SCALING;
    if (yarn || r->scaling == TH_LLAMA3_SCALING) {
        th_config_putf(arena, scaling, yarn ? "beta_slow" : "low_freq_factor", "%#.17g", r->low);
        th_config_putf(arena, scaling, yarn ? "beta_fast" : "high_freq_factor", "%#.17g", r->high);
    }
    if (r->scaling != TH_LINEAR_SCALING)
        th_config_putf(arena, scaling, ORIGINAL, "%.0f", r->original_length);
    if (yarn || longrope)
        th_config_putf(arena, scaling, "attention_factor", "%#.17g", r->amplitude);
    if (longrope) {
        put_factors(arena, scaling, "short_factor", r->short_factors, r->turned / 2);
        put_factors(arena, scaling, "long_factor", r->long_factors, r->turned / 2);
    }
    if (r->extrapolation != 1)
        th_config_fail(error, th_config_get(params, "pos_scaling_extra_args"),
                       "extrapolation_factor", "Hugging Face's yarn needs it to be 1");
}

void rope_export(const th_rotary *r, const char *theta_key, const char *part_key,
                 const th_config *params, th_arena *arena, th_config *config, th_error *error)
{
    double part = (double)r->turned / (double)r->head_size;
    if (part * (double)r->head_size < (double)r->turned) /* transformers rounds that down */
        part = nextafter(part, 1);
    if (part_key)
        th_config_putf(arena, config, part_key, "%#.17g", part);
    else if (r->turned != r->head_size)
        th_config_fail(
            error, params, "rotary_dim",
            "the Hugging Face class for the other keys turns all %lld elements of a head",
            (long long)r->head_size);
    th_config_putf(arena, config, theta_key, "%#.17g", r->theta);
    if (r->scaling != TH_LINEAR_SCALING || r->factor != 1)
        export_scaling(r, params, arena, config, error);
}
