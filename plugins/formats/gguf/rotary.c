/* Rotary positions. Every architecture takes linear scaling and the usual YaRN from keys. Any other
 * scaling needs a tensor with a factor for each pair, which only some of them read. */
#include "network.h"

#include <math.h>
#include <trainhost/blocks.h>

/* llama.cpp reads YaRN's betas from its flags, never from the file. */
static bool is_usual_yarn(const th_rotary *r)
{
    th_rotary usual = *r;
    usual.low = usual.extrapolation = 1;
    usual.high = 32;
    for (int64_t pair = 0; pair < r->turned / 2; pair++)
        if (th_rotary_frequency(r, NULL, pair) != th_rotary_frequency(&usual, NULL, pair))
            return false;
    return r->scaling == TH_YARN_SCALING;
}

/* `given` are LongRoPE's factors, or null. */
static void add_stretches(struct network *n, const char *name, const double *given)
{
    const th_rotary *r = n->info->rotary;
    th_rotary plain = {r->head_size, r->theta, r->turned, .factor = 1};
    int64_t pairs = r->turned / 2;
    float *values = th_arena_alloc(n->arena, (size_t)pairs * sizeof *values);
    struct tensor *tensor = n->request->adapter ? NULL : add_tensor(n, name, TH_SHAPE(pairs));
    if (!values || !tensor)
        return;
    for (int64_t pair = 0; pair < pairs; pair++)
        values[pair] =
            (float)(th_rotary_frequency(&plain, NULL, pair) / th_rotary_frequency(r, given, pair));
    tensor->parts[tensor->part_count++] =
        (struct part){.values = values, .rows = pairs, .scale = 1};
}

static void put_scaling(struct network *n, const char *type, double factor, double original)
{
    put_string(&n->metadata, key_of(n, "rope.scaling.type"), type);
    if (factor != 1)
        put_float32(&n->metadata, key_of(n, "rope.scaling.factor"), factor);
    if (original > 0)
        put_uint32(&n->metadata, key_of(n, "rope.scaling.original_context_length"),
                   (int64_t)original);
}

/* We choose the long factors by a sequence's length, and llama.cpp by the size of its context. */
static void describe_longrope(struct network *n, const th_rotary *r)
{
    put_scaling(n, "longrope", 1, r->original_length);
    add_stretches(n, "rope_factors_long.weight", r->long_factors);
    add_stretches(n, "rope_factors_short.weight", r->short_factors);
    if (r->long_factors)
        limit_context(n, (int64_t)r->original_length, "pos_scaling_extra_args",
                      "a longer context gives short texts LongRoPE's long factors too");
}

/* Returns the height that llama.cpp gives the waves of its own accord. */
static double describe_scaling(struct network *n, const th_rotary *r)
{
    if (r->scaling == TH_LINEAR_SCALING) {
        if (r->factor != 1)
            put_scaling(n, "linear", r->factor, 0);
    } else if (is_usual_yarn(r)) {
        put_scaling(n, "yarn", r->factor, r->original_length);
        if (has(n, OLLAMA_ENGINE)) /* it leaves out YaRN's attention factor */
            n->unlike_in_ollama = "pos_scaling_type";
        return 1 + 0.1 * log(fmax(1, r->factor));
    } else if (has(n, ROPE_FREQS) && !r->long_factors) {
        add_stretches(n, "rope_freqs.weight", NULL);
    } else if (has(n, LONGROPE)) {
        describe_longrope(n, r);
    } else {
        refuse(n, n->params, "pos_scaling_type",
               "linear, or yarn with beta_fast 32, beta_slow 1 and extrapolation_factor 1");
    }
    return 1;
}

static void describe_local(struct network *n, const th_rotary *r, bool heightened)
{
    const char *key = "rope_local_base_freq";
    bool scaled = r->scaling != TH_LINEAR_SCALING || r->factor != 1;
    if (scaled && !th_config_get(n->params, key))
        refuse(n, n->params, key, "it, as it stretches only the positions of full attention");
    if (heightened)
        refuse(n, n->params, "pos_scaling_extra_args", "YaRN's usual attention_factor");
    double theta = th_config_number_or(n->params, key, r->theta);
    put_float32(&n->metadata, key_of(n, "rope.freq_base_swa"), theta);
    put_float32(&n->metadata, key_of(n, "rope.local.freq_base"), theta); /* as Ollama has it */
}

/* Multimodal RoPE deals the pairs to three axes in turn. A text has one position on all three. */
static void put_sections(struct network *n, int64_t pairs)
{
    put_array(&n->metadata, key_of(n, "rope.dimension_sections"), VALUE_INT32, 4);
    for (int axis = 0; axis < 3; axis++)
        add_int32(&n->metadata, (int32_t)((pairs + 2 - axis) / 3));
    add_int32(&n->metadata, 0);
}

void describe_rotary(struct network *n)
{
    const th_rotary *r = n->info->rotary;
    if (!r)
        return;
    if (r->turned < r->head_size && !has(n, PARTIAL_ROPE))
        refuse(n, n->params, "rotary_dim", "all of each head to rotate");
    put_uint32(&n->metadata, key_of(n, "rope.dimension_count"), r->turned);
    put_float32(&n->metadata, key_of(n, "rope.freq_base"), r->theta);
    double height = r->amplitude / describe_scaling(n, r);
    bool heightened = fabs(height - 1) > 1e-9;
    if (heightened)
        put_float32(&n->metadata, key_of(n, "rope.scaling.attn_factor"), height);
    if (has(n, LOCAL_ROPE) && n->has_sliding_layers)
        describe_local(n, r, heightened);
    if (has(n, LINEAR_ATTENTION))
        put_sections(n, r->turned / 2);
}
