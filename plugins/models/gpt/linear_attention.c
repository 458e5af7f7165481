/* The keys and the graph of a linear_attention layer. */
#include "gpt.h"

#include <math.h>

#define UNIT_EPSILON 1e-6 /* under the root of a query's or a key's length */

static int64_t size_or(const th_config *params, const char *key, int64_t fallback)
{
    return th_config_get(params, key) ? th_config_integer(params, key) : fallback;
}

void read_linear_attention(const th_config *params, th_model *m, th_error *error)
{
    static const th_key keys[] = {LINEAR_ATTENTION_KEYS};
    for (int i = 0; i < TH_COUNT(keys) && !lists_type(m->layer_types, LINEAR_ATTENTION); i++)
        if (th_config_get(params, keys[i].name))
            th_config_fail(error, params, keys[i].name, "needs linear_attention in layer_types");
    struct linear_attention *spec = &m->linear_attention;
    *spec = (struct linear_attention){
        .key_heads = size_or(params, "linear_num_key_heads", m->attention.heads),
        .key_size = size_or(params, "linear_key_head_dim", m->attention.head_size),
        .taps = size_or(params, "linear_conv_kernel_dim", 4),
        .norm = {.rms = true, m->norm.epsilon, m->norm.decays},
        .output_dropout = m->attention.output_dropout,
        .first = m->attention.first,
        .output_first = m->attention.output_first};
    spec->value_heads = size_or(params, "linear_num_value_heads", spec->key_heads);
    spec->value_size = size_or(params, "linear_value_head_dim", spec->key_size);
    if (spec->value_heads % spec->key_heads != 0)
        th_config_fail(error, params, "linear_num_value_heads",
                       "%lld is no multiple of linear_num_key_heads (%lld); change one of them",
                       (long long)spec->value_heads, (long long)spec->key_heads);
}

/* -> [batch, length, outputs]. To the recurrence, packed sequences are one row. */
static th_value project(th_graph *g, const struct linear_attention *spec, const th_tokens *tokens,
                        const char *name, th_value x, int64_t outputs)
{
    x = th_linear_layer(g, name, x, outputs, false, spec->first);
    if (!tokens->positions || tokens->offset)
        return x;
    return th_reshape(g, x, TH_SHAPE(1, th_dim(tokens->positions, 0), outputs));
}

/* When decoding, [rows, 1]: how many of each row's tokens are not padding. */
static th_value real_counts(th_graph *g, const th_tokens *tokens)
{
    return th_reshape(g, th_copy(g, tokens->counts, TH_F32), TH_SHAPE(tokens->request.rows, 1));
}

/* x: [rows, kept + tokens, channels] -> each row's last `kept` before its padding. */
static th_value last_inputs(th_graph *g, const th_tokens *tokens, th_value x, int64_t kept)
{
    int64_t rows = th_dim(x, 0), length = th_dim(x, 1);
    th_value starts =
        th_reshape(g, th_scale(g, th_iota(g, rows), (double)length), TH_SHAPE(rows, 1));
    th_value places = th_add(g, th_add(g, starts, real_counts(g, tokens)), th_iota(g, kept));
    return th_gather(g, th_reshape(g, x, TH_SHAPE(rows * length, th_dim(x, 2))),
                     th_copy(g, places, TH_I32));
}

/* When decoding, the last few tokens' inputs are kept, to go before the next ones. */
static th_value convolve(th_graph *g, int64_t taps, const th_tokens *tokens, th_value x)
{
    int64_t length = th_dim(x, 1), channels = th_dim(x, 2), kept = taps - 1;
    th_enter(g, "conv");
    th_value weight =
        th_weight(g, "weight", TH_SHAPE(channels, 1, taps), th_uniform(1 / sqrt((double)taps)));
    weight = th_reshape(g, weight, TH_SHAPE(channels, taps));
    if (!tokens->offset || kept == 0) {
        th_value positions = tokens->offset ? NULL : tokens->positions;
        return th_leave(g, th_causal_conv(g, x, weight, positions, TH_CONV_SILU));
    }
    th_value history =
        th_load_recurrent(g, tokens, "history", TH_SHAPE(th_dim(x, 0), kept, channels));
    x = th_concatenate(g, (th_value[]){history, x}, 2, 1);
    th_store_recurrent(g, tokens, "history", last_inputs(g, tokens, x, kept));
    x = th_causal_conv(g, x, weight, NULL, TH_CONV_SILU);
    return th_leave(g, th_slice(g, x, 1, kept, length));
}

/* The channels from `first` on, as [batch, length, heads, size]. */
static th_value heads_from(th_graph *g, th_value x, int64_t first, int64_t heads, int64_t size)
{
    return th_reshape(g, th_slice(g, x, -1, first, heads * size),
                      TH_SHAPE(th_dim(x, 0), th_dim(x, 1), heads, size));
}

/* An L2 norm of each head, which is an RMSNorm with a constant gain. */
static th_value with_length(th_graph *g, th_value x, double length)
{
    double size = (double)th_dim(x, -1);
    th_value gain = th_broadcast(g, th_scalar(g, length / sqrt(size)), TH_SHAPE(th_dim(x, -1)));
    return th_norm(g, x, gain, NULL, UNIT_EPSILON / size, TH_NORM_RMS);
}

/* log(1 + e^x), which in fp32 is x long before e^x overflows. */
static th_value softplus(th_graph *g, th_value x)
{
    th_value limit = th_scalar(g, 20), large = th_less(g, limit, x);
    th_value soft = th_log(g, th_shift(g, th_exp(g, th_select(g, large, limit, x)), 1));
    return th_select(g, large, x, soft);
}

/* A weight for each head, whose exp starts between the bounds. */
static th_value log_weight(th_graph *g, const char *name, int64_t heads, double low, double high)
{
    th_initializer first = {TH_UNIFORM, .low = log(low), .high = log(high)};
    return th_undecayed_weight(g, name, TH_SHAPE(heads), first);
}

/* -A softplus(step + bias). With Mamba-2's first values, heads remember from 1 to 1000 tokens. */
static th_value log_decay(th_graph *g, th_value step)
{
    th_value rate = th_exp(g, log_weight(g, "log_rate", th_dim(step, -1), 1, 16));
    step = th_add(g, step, log_weight(g, "step_bias", th_dim(step, -1), 0.001, 0.1));
    return th_mul(g, softplus(g, step), th_scale(g, rate, -1));
}

static th_value recur(th_graph *g, const th_tokens *tokens, th_value *inputs)
{
    if (!tokens->offset) {
        inputs[TH_DELTA_POSITIONS] = tokens->positions;
        return th_delta_rule(g, inputs, NULL);
    }
    th_value key = inputs[TH_DELTA_KEY], value = inputs[TH_DELTA_VALUE], next;
    int64_t rows = th_dim(value, 0), length = th_dim(value, 1);
    /* With both gates at 0, padding leaves the state as it is. */
    th_value real = th_less(g, th_iota(g, length), real_counts(g, tokens));
    for (int gate = TH_DELTA_LOG_DECAY; length > 1 && gate <= TH_DELTA_BETA; gate++)
        inputs[gate] = th_mul(g, inputs[gate], th_reshape(g, real, TH_SHAPE(rows, length, 1)));
    th_shape shape = TH_SHAPE(rows, th_dim(value, 2), th_dim(key, 3), th_dim(value, 3));
    inputs[TH_DELTA_STATE] = th_load_recurrent(g, tokens, "state", shape);
    th_value y = th_delta_rule(g, inputs, &next);
    th_store_recurrent(g, tokens, "state", next);
    return y;
}

th_value linear_attention_layer(th_graph *g, const struct linear_attention *spec,
                                const th_tokens *tokens, th_value x)
{
    int64_t heads = spec->value_heads, size = spec->key_size;
    int64_t keys = spec->key_heads * size, values = heads * spec->value_size;
    th_enter(g, "linear_attention");
    th_value qkv = project(g, spec, tokens, "qkv", x, 2 * keys + values);
    qkv = convolve(g, spec->taps, tokens, qkv);
    th_value in[TH_DELTA_STATE + 1] = {0};
    in[TH_DELTA_QUERY] =
        with_length(g, heads_from(g, qkv, 0, spec->key_heads, size), 1 / sqrt((double)size));
    in[TH_DELTA_KEY] = with_length(g, heads_from(g, qkv, keys, spec->key_heads, size), 1);
    in[TH_DELTA_VALUE] = heads_from(g, qkv, 2 * keys, heads, spec->value_size);
    in[TH_DELTA_LOG_DECAY] = log_decay(g, project(g, spec, tokens, "step", x, heads));
    in[TH_DELTA_BETA] = th_activate(g, project(g, spec, tokens, "beta", x, heads),
                                    th_activation_named("sigmoid", NULL));
    th_value y = th_norm_layer(g, "norm", spec->norm, recur(g, tokens, in));
    th_value gate = th_linear_layer(g, "gate", x, values, false, spec->first);
    y = th_mul(g, th_reshape(g, y, gate->shape), th_activation(g, gate, TH_SILU));
    y = th_linear_layer(g, "output", y, th_dim(x, -1), false, spec->output_first);
    bool training = tokens->request.purpose == TH_TRAIN;
    return th_leave(g, th_dropout_layer(g, y, training ? spec->output_dropout : 0));
}
