/* The keys of rotary positions. */
#include "rotary.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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
    {"attention_factor", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "yarn and longrope: the waves' height; from pos_scaling_factor if unset."},
    {"short_factor", TH_NUMBER | TH_LIST, TH_KEY_POSITIVE,
     .help = "longrope: each pair's stretch, in a sequence that fits the original length."},
    {"long_factor", TH_NUMBER | TH_LIST, TH_KEY_POSITIVE,
     .help = "longrope: the same, in a longer sequence."},
    {0},
};

#define ORIGINAL "original_max_position_embeddings"

/* In the order of th_rotary_scaling. */
static const struct {
    const char *name, *members;
} scalings[] = {
    {"linear", ""},
    {"llama3", " low_freq_factor high_freq_factor " ORIGINAL " "},
    {"yarn", " " ORIGINAL " beta_slow beta_fast extrapolation_factor mscale_a mscale_b "
             "attention_factor "},
    {"longrope", " " ORIGINAL " attention_factor short_factor long_factor "},
};

static bool takes(int scaling, const char *member)
{
    return strstr(scalings[scaling].members, th_path_of(" %s ", member).text);
}

static void check_members(const th_config *extra, th_rotary_scaling scaling, th_error *error)
{
    for (const th_key *key = rotary_scaling_keys; key->name; key++) {
        int first = 0;
        while (!takes(first, key->name))
            first++;
        if (th_config_get(extra, key->name) && !takes((int)scaling, key->name))
            th_config_fail(error, extra, key->name, "needs pos_scaling_type: %s",
                           scalings[first].name);
    }
    if (th_config_get(extra, "attention_factor") &&
        (th_config_get(extra, "mscale_a") || th_config_get(extra, "mscale_b")))
        th_config_fail(error, extra, "attention_factor",
                       "replaces mscale_a and mscale_b; leave those out");
}

static double *read_factors(const th_config *extra, th_rotary *r, th_error *error)
{
    static const char *const keys[] = {"short_factor", "long_factor"};
    int64_t pairs = r->turned / 2;
    double *factors = calloc(2 * (size_t)pairs + 1, sizeof *factors);
    if (!factors) {
        th_out_of_memory(error);
        return NULL;
    }
    for (int i = 0; i < TH_COUNT(keys); i++) {
        const th_config *list = th_config_get(extra, keys[i]), *item = th_config_first(list);
        int64_t count = 0;
        for (; item && count < pairs; item = th_config_next(list, item))
            factors[i * pairs + count++] = item->number;
        if (item || count < pairs)
            th_config_fail(error, extra, keys[i],
                           "expected %lld numbers, one for each pair that rotates",
                           (long long)pairs);
    }
    r->short_factors = factors;
    r->long_factors = factors + pairs;
    return factors;
}

static double usual_amplitude(const th_config *extra, const th_rotary *r)
{
    if (r->scaling == TH_YARN_SCALING && r->factor > 1)
        return th_config_number_or(extra, "mscale_a", 0.1) * log(r->factor) +
               th_config_number_or(extra, "mscale_b", 1);
    if (r->scaling == TH_LONGROPE_SCALING && r->factor > 1)
        return sqrt(1 + log(r->factor) / log(fmax(2, r->original_length)));
    return 1;
}

static void read_scaling(const th_config *params, th_rotary *r, th_error *error)
{
    const th_config *extra = th_config_get(params, "pos_scaling_extra_args");
    for (int i = 0; i < TH_COUNT(scalings); i++)
        if (th_config_is(params, "pos_scaling_type", scalings[i].name))
            r->scaling = (th_rotary_scaling)i;
    bool yarn = r->scaling == TH_YARN_SCALING, longrope = r->scaling == TH_LONGROPE_SCALING;
    const char *low = yarn ? "beta_slow" : "low_freq_factor",
               *high = yarn ? "beta_fast" : "high_freq_factor";
    r->low = th_config_number_or(extra, low, 1);
    r->high = th_config_number_or(extra, high, yarn ? 32 : 4);
    r->original_length = th_config_number_or(extra, ORIGINAL, 8192);
    r->extrapolation = th_config_number_or(extra, "extrapolation_factor", 1);
    r->amplitude = th_config_number_or(extra, "attention_factor", usual_amplitude(extra, r));
    check_members(extra, r->scaling, error);
    if ((yarn || longrope) && !th_config_get(extra, ORIGINAL))
        th_config_fail(error, params, "pos_scaling_type",
                       "%s needs pos_scaling_extra_args." ORIGINAL, scalings[r->scaling].name);
    if (r->low >= r->high)
        th_config_fail(error, extra, high, "must be above %s", low);
}

double *rotary_read(const th_config *params, int64_t head_size, th_rotary *rotary, th_error *error)
{
    int64_t given = th_config_integer(params, "rotary_dim");
    *rotary = (th_rotary){
        .head_size = head_size,
        .turned = given ? given : head_size,
        .theta = th_config_number(params, "rope_theta"),
        .factor = th_config_number(params, "pos_scaling_factor"),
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
    return rotary->scaling == TH_LONGROPE_SCALING
               ? read_factors(th_config_get(params, "pos_scaling_extra_args"), rotary, error)
               : NULL;
}
