/* The frequencies of rotary positions, with linear and llama3 scaling. */
#include "rotary.h"

#include <math.h>
#include <stdlib.h>

const th_key rotary_scaling_keys[] = {
    {"low_freq_factor", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "Slower waves are stretched; 1 if unset."},
    {"high_freq_factor", TH_NUMBER, TH_KEY_POSITIVE, .help = "Faster waves are kept; 4 if unset."},
    {"original_max_position_embeddings", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The length in which those two count turns; 8192 if unset."},
    {0},
};

void rotary_read(const th_config *params, int64_t head_size, struct rotary *rotary, th_error *error)
{
    const th_config *extra = th_config_get(params, "pos_scaling_extra_args");
    int64_t given = th_config_integer(params, "rotary_dim");
    *rotary = (struct rotary){
        .head_size = head_size,
        .turned = given ? given : head_size,
        .theta = th_config_number(params, "rope_theta"),
        .factor = th_config_number(params, "pos_scaling_factor"),
        .by_wavelength = th_config_is(params, "pos_scaling_type", "llama3"),
        .low = th_config_number_or(extra, "low_freq_factor", 1),
        .high = th_config_number_or(extra, "high_freq_factor", 4),
        .original_length = th_config_number_or(extra, "original_max_position_embeddings", 8192),
    };
    if (head_size % 2 != 0)
        th_config_fail(
            error, params, "num_heads",
            "gives heads of %lld, and rotary positions need an even size; change it or hidden_size",
            (long long)head_size);
    else if (rotary->turned % 2 != 0 || rotary->turned > head_size)
        th_config_fail(error, params, "rotary_dim",
                       "expected an even number, at most the head size of %lld",
                       (long long)head_size);
    if (th_config_length(extra) > 0 && !rotary->by_wavelength)
        th_config_fail(error, extra, NULL, "needs pos_scaling_type: llama3");
    else if (rotary->low >= rotary->high)
        th_config_fail(error, extra, "high_freq_factor", "must be above low_freq_factor");
}

/* Radians for each position. */
static double frequency(const struct rotary *r, int64_t pair)
{
    if (2 * pair >= r->turned)
        return 0;
    double plain = pow(r->theta, -2 * (double)pair / (double)r->turned);
    double turns = r->original_length * plain / (2 * M_PI);
    double kept = r->by_wavelength ? fmin(1, fmax(0, (turns - r->low) / (r->high - r->low))) : 0;
    return plain * (kept + (1 - kept) / r->factor);
}

static th_value table(th_graph *g, const struct rotary *r, int64_t positions,
                      double (*wave)(double))
{
    int64_t pairs = r->head_size / 2;
    float *values = malloc((size_t)(positions * pairs) * sizeof *values);
    if (!values)
        return th_graph_fail(g, "no memory for the angles of %lld positions", (long long)positions);
    for (int64_t pair = 0; pair < pairs; pair++) {
        double step = frequency(r, pair);
        for (int64_t position = 0; position < positions; position++)
            values[position * pairs + pair] = (float)wave((double)position * step);
    }
    th_value result = th_constant(g, TH_F32, TH_SHAPE(positions, pairs), values);
    free(values);
    return result;
}

struct angles rotary_angles(th_graph *g, const struct rotary *rotary, int64_t positions)
{
    th_value cosines = table(g, rotary, positions, cos);
    return (struct angles){cosines, table(g, rotary, positions, sin)};
}

/* ---- In a config.json. Newer ones have rope_parameters, and older ones rope_scaling. */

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
    for (const th_key *member = rotary_scaling_keys; member->name; member++) {
        if (!th_config_get(rope, member->name))
            th_config_fail(error, rope, member->name, "missing");
        th_config_put(extra, member->name,
                      th_config_copy(arena, th_config_get(rope, member->name)));
    }
}

void rotary_import(th_arena *arena, const th_config *config, th_config *params, th_error *error)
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

void rotary_export(const struct rotary *r, const th_config *params, th_arena *arena,
                   th_config *config, th_error *error)
{
    if (r->turned != r->head_size)
        th_config_fail(error, params, "rotary_dim",
                       "Hugging Face's classes turn all %lld elements of a head",
                       (long long)r->head_size);
    th_config_putf(arena, config, "rope_theta", "%#.17g", r->theta);
    if (r->by_wavelength)
        th_config_putf(arena, config, "rope_scaling",
                       "{rope_type: llama3, factor: %#.17g, low_freq_factor: %#.17g, "
                       "high_freq_factor: %#.17g, original_max_position_embeddings: %.0f}",
                       r->factor, r->low, r->high, r->original_length);
    else if (r->factor != 1)
        th_config_putf(arena, config, "rope_scaling", "{rope_type: linear, factor: %#.17g}",
                       r->factor);
}
