/* The frequencies of rotary positions, with linear, llama3 and yarn scaling. */
#include "rotary.h"

#include <math.h>
#include <stdlib.h>

const th_key rotary_scaling_keys[] = {
    {"low_freq_factor", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "llama3: slower waves are stretched; 1 if unset."},
    {"high_freq_factor", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "llama3: faster waves are kept; 4 if unset."},
    {"original_max_position_embeddings", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The length in which waves' turns are counted; for llama3, 8192 if unset."},
    {"beta_slow", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "yarn: slower waves are stretched; 1 if unset."},
    {"beta_fast", TH_NUMBER, TH_KEY_POSITIVE, .help = "yarn: faster waves are kept; 32 if unset."},
    {"extrapolation_factor", TH_NUMBER,
     .help = "yarn: how far the faster waves are kept; 1 if unset."},
    {"mscale_a", TH_NUMBER,
     .help = "yarn: waves are mscale_a ln(pos_scaling_factor) + mscale_b high; 0.1 if unset."},
    {"mscale_b", TH_NUMBER, .help = "yarn: see mscale_a; 1 if unset."},
    {0},
};

static void read_scaling(const th_config *params, struct rotary *r, th_error *error)
{
    const th_config *extra = th_config_get(params, "pos_scaling_extra_args");
    bool yarn = th_config_is(params, "pos_scaling_type", "yarn");
    bool llama3 = th_config_is(params, "pos_scaling_type", "llama3");
    const char *low = yarn ? "beta_slow" : "low_freq_factor",
               *high = yarn ? "beta_fast" : "high_freq_factor";
    r->scaling = yarn ? YARN_SCALING : llama3 ? LLAMA3_SCALING : LINEAR_SCALING;
    r->low = th_config_number_or(extra, low, 1);
    r->high = th_config_number_or(extra, high, yarn ? 32 : 4);
    r->original_length = th_config_number_or(extra, "original_max_position_embeddings", 8192);
    r->extrapolation = th_config_number_or(extra, "extrapolation_factor", 1);
    if (yarn && r->factor > 1)
        r->amplitude = th_config_number_or(extra, "mscale_a", 0.1) * log(r->factor) +
                       th_config_number_or(extra, "mscale_b", 1);
    for (int i = 0; rotary_scaling_keys[i].name; i++)
        if (th_config_get(extra, rotary_scaling_keys[i].name) &&
            !(yarn ? i >= YARN_FIRST : llama3 && i < LLAMA3_END))
            th_config_fail(error, extra, rotary_scaling_keys[i].name, "needs pos_scaling_type: %s",
                           i < LLAMA3_END ? "llama3" : "yarn");
    if (yarn && !th_config_get(extra, "original_max_position_embeddings"))
        th_config_fail(error, params, "pos_scaling_type",
                       "yarn needs pos_scaling_extra_args.original_max_position_embeddings");
    if (r->low >= r->high)
        th_config_fail(error, extra, high, "must be above %s", low);
}

void rotary_read(const th_config *params, int64_t head_size, struct rotary *rotary, th_error *error)
{
    int64_t given = th_config_integer(params, "rotary_dim");
    *rotary = (struct rotary){
        .head_size = head_size,
        .turned = given ? given : head_size,
        .theta = th_config_number(params, "rope_theta"),
        .factor = th_config_number(params, "pos_scaling_factor"),
        .amplitude = 1,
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
    read_scaling(params, rotary, error);
}

/* From 0 at `from` to 1 at `to`. */
static double ramp(double x, double from, double to)
{
    return fmin(1, fmax(0, (x - from) / (to - from)));
}

/* The pair, not a whole number, whose wave turns so many times in the original context. */
static double pair_turning(const struct rotary *r, double turns)
{
    return (double)r->turned * log(r->original_length / (2 * M_PI * turns)) / (2 * log(r->theta));
}

static double kept_by_yarn(const struct rotary *r, int64_t pair)
{
    double fast = fmax(0, floor(pair_turning(r, r->high)));
    double slow = fmin((double)r->turned - 1, ceil(pair_turning(r, r->low)));
    return (1 - ramp((double)pair, fast, slow == fast ? slow + 0.001 : slow)) * r->extrapolation;
}

/* Radians for each position. */
static double frequency(const struct rotary *r, int64_t pair)
{
    double plain = pow(r->theta, -2 * (double)pair / (double)r->turned), kept = 0;
    if (r->scaling == LLAMA3_SCALING)
        kept = ramp(r->original_length * plain / (2 * M_PI), r->low, r->high);
    else if (r->scaling == YARN_SCALING)
        kept = kept_by_yarn(r, pair);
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
        bool turns = 2 * pair < r->turned;
        double step = turns ? frequency(r, pair) : 0, amplitude = turns ? r->amplitude : 1;
        for (int64_t position = 0; position < positions; position++)
            values[position * pairs + pair] = (float)(amplitude * wave((double)position * step));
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
