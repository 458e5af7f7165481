/* Layers that make their own weights: linear, norm, attention and feed-forward. */
#include <math.h>
#include <trainhost/blocks.h>

enum { MAX_EXACT = 1 << 24 }; /* fp32 counts exactly up to here */

th_value th_bias(th_graph *g, bool wanted, int64_t size)
{
    return wanted ? th_undecayed_weight(g, "bias", TH_SHAPE(size), th_filled(0)) : NULL;
}

th_value th_linear_layer(th_graph *g, const char *name, th_value x, int64_t out, bool biased,
                         th_initializer first)
{
    th_enter(g, "%s", name);
    th_value weight = th_weight(g, "weight", TH_SHAPE(out, th_dim(x, -1)), first);
    return th_leave(g, th_linear(g, x, weight, th_bias(g, biased, out)));
}

th_value th_norm_layer(th_graph *g, const char *name, th_norm_spec spec, th_value x)
{
    int64_t size = th_dim(x, -1);
    th_enter(g, "%s", name);
    th_value gain = (spec.decays ? th_weight : th_undecayed_weight)(
        g, "weight", TH_SHAPE(size), th_filled(spec.zero_centered ? 0 : 1));
    if (spec.zero_centered)
        gain = th_shift(g, gain, 1);
    th_value bias = th_bias(g, !spec.rms && !spec.unbiased, size);
    return th_leave(g, th_norm(g, x, gain, bias, spec.epsilon, spec.rms ? TH_NORM_RMS : 0));
}

th_value th_dropout_layer(th_graph *g, th_value x, double rate)
{
    th_enter(g, "dropout");
    return th_leave(g, th_dropout(g, x, rate));
}

th_value th_times(th_graph *g, th_value x, double factor)
{
    return x && factor != 1 ? th_scale(g, x, factor) : x;
}

th_value th_sequence_starts(th_graph *g, const th_tokens *tokens)
{
    int64_t count = th_sequence_count(tokens->request), length = tokens->request.length;
    if (tokens->request.tokens)
        return th_input(g, TH_STARTS_INPUT, TH_I32, TH_SHAPE(count));
    if (count * length > MAX_EXACT)
        return th_graph_fail(g, "a micro-batch has over %d tokens; lower micro_batch_size",
                             MAX_EXACT);
    return th_copy(g, th_scale(g, th_iota(g, count), (double)length), TH_I32);
}

th_value th_sequence_lengths(th_graph *g, const th_tokens *tokens)
{
    th_shape shape = TH_SHAPE(th_sequence_count(tokens->request));
    if (tokens->request.tokens)
        return th_input(g, TH_LENGTHS_INPUT, TH_I32, shape);
    return th_copy(g, th_reshape(g, th_sum(g, tokens->mask, 1), shape), TH_I32);
}

static double in_training(const th_tokens *tokens, double rate)
{
    return tokens->request.purpose == TH_TRAIN ? rate : 0;
}

/* -> [batch, length, heads, size]. To attention, packed sequences are one row. */
static th_value project(th_graph *g, const th_attention_spec *spec, const th_tokens *tokens,
                        const char *name, th_value x, int64_t heads)
{
    x = th_linear_layer(g, name, x, heads * spec->head_size, spec->projection_bias, spec->first);
    if (tokens->positions && !tokens->offset)
        return th_reshape(g, x, TH_SHAPE(1, th_dim(tokens->positions, 0), heads, spec->head_size));
    return th_reshape(g, x, TH_SHAPE(th_dim(x, 0), th_dim(x, 1), heads, spec->head_size));
}

/* x: [batch, length, heads, size], in this and the next two. */
static th_value every_other_head(th_graph *g, th_value x, int64_t first)
{
    int64_t size = th_dim(x, 3);
    x = th_reshape(g, x, TH_SHAPE(th_dim(x, 0), th_dim(x, 1), th_dim(x, 2) / 2, 2 * size));
    return th_slice(g, x, -1, first * size, size);
}

static th_value norm_heads(th_graph *g, const th_attention_spec *spec, const char *name, th_value x)
{
    if (!spec->norm_across_heads)
        return th_norm_layer(g, name, spec->head_norm, x);
    th_value joined =
        th_reshape(g, x, TH_SHAPE(th_dim(x, 0), th_dim(x, 1), th_dim(x, 2) * th_dim(x, 3)));
    return th_reshape(g, th_norm_layer(g, name, spec->head_norm, joined), x->shape);
}

static th_value rotate(th_graph *g, th_angles angles, th_value x)
{
    int64_t tokens = th_dim(x, 0) * th_dim(x, 1);
    if (th_dim(x, 0) == 1 || th_dim(angles.cos, 0) != tokens)
        return th_rope(g, x, angles.cos, angles.sin);
    th_value row = th_reshape(g, x, TH_SHAPE(1, tokens, th_dim(x, 2), th_dim(x, 3)));
    return th_reshape(g, th_rope(g, row, angles.cos, angles.sin), x->shape);
}

/* x: [batch, length, heads, size] -> [batch, heads, length, n]: its scaled dot products with the
 * buckets' embeddings, after those have been through the projection of that name. */
static th_value against_buckets(th_graph *g, const th_attention_spec *spec, th_value x,
                                const char *name, th_value embeddings, double scale)
{
    th_value y = th_linear_layer(g, name, embeddings, spec->heads * spec->head_size,
                                 spec->projection_bias, spec->first);
    y = th_reshape(g, th_scale(g, y, scale), TH_SHAPE(th_dim(y, 0), spec->heads, spec->head_size));
    return th_matmul(g, th_permute(g, x, TH_SHAPE(0, 2, 1, 3)),
                     th_permute(g, y, TH_SHAPE(1, 2, 0)));
}

/* DeBERTa's two further terms of a score: content to position, and position to content. */
static void disentangle(th_graph *g, const th_attention_spec *spec, const th_tokens *tokens,
                        th_value query, th_value key, th_attention_options *options)
{
    th_enter(g, "position_dropout");
    th_value embeddings = th_leave(g, th_shared_dropout(g, spec->bucket_embeddings,
                                                        in_training(tokens, spec->output_dropout)));
    options->query_bias = against_buckets(g, spec, query, "key", embeddings, options->scale);
    options->key_bias = against_buckets(g, spec, key, "query", embeddings, options->scale);
}

th_value th_attention_layer(th_graph *g, const th_attention_spec *spec, const th_tokens *tokens,
                            th_value x)
{
    int64_t groups = spec->key_groups ? spec->key_groups : spec->heads, hidden = th_dim(x, -1);
    th_enter(g, "attention");
    th_value query = project(g, spec, tokens, "query", x, spec->heads * (spec->gated ? 2 : 1));
    th_value gate = spec->gated ? every_other_head(g, query, 1) : NULL;
    if (gate)
        query = every_other_head(g, query, 0);
    th_value key = project(g, spec, tokens, "key", x, groups);
    th_value value = project(g, spec, tokens, "value", x, groups);
    if (spec->head_norm.epsilon > 0) {
        query = norm_heads(g, spec, "query_norm", query);
        key = norm_heads(g, spec, "key_norm", key);
    }
    if (spec->angles.cos) {
        query = rotate(g, spec->angles, query);
        key = rotate(g, spec->angles, key);
    }
    if (tokens->offset) {
        key = th_cache_tokens(g, tokens, "key", key);
        value = th_cache_tokens(g, tokens, "value", value);
    }
    th_attention_options options = {.scale = spec->scale != 0 ? spec->scale
                                                              : 1 / sqrt((double)spec->head_size),
                                    .dropout = in_training(tokens, spec->dropout),
                                    .causal = spec->causal,
                                    .offset = tokens->offset,
                                    .slots = tokens->slots,
                                    .key_count = tokens->positions ? NULL : spec->key_count,
                                    .positions = tokens->offset ? NULL : tokens->positions,
                                    .window = spec->window,
                                    .slopes = spec->slopes,
                                    .prefixes = tokens->prefixes,
                                    .buckets = spec->buckets,
                                    .query_bias = spec->bias,
                                    .cap = spec->cap};
    if (spec->bucket_embeddings)
        disentangle(g, spec, tokens, query, key, &options);
    x = th_reshape(g, th_attention(g, query, key, value, options),
                   TH_SHAPE(th_dim(x, 0), th_dim(x, 1), spec->heads * spec->head_size));
    if (gate)
        x = th_mul(
            g, x,
            th_activate(g, th_reshape(g, gate, x->shape), th_activation_named("sigmoid", NULL)));
    x = th_linear_layer(g, "output", x, hidden, spec->output_bias, spec->output_first);
    return th_leave(g, th_dropout_layer(g, x, in_training(tokens, spec->output_dropout)));
}

th_value th_feed_forward_layer(th_graph *g, const th_feed_forward_spec *spec,
                               const th_tokens *tokens, th_value x)
{
    int64_t hidden = th_dim(x, -1);
    th_enter(g, "ffn");
    th_value up = th_linear_layer(g, "up", x, spec->width, spec->biased, spec->first);
    if (spec->gated) {
        th_value gate = th_linear_layer(g, "gate", x, spec->width, spec->biased, spec->first);
        x = th_mul(g, up, th_activate(g, gate, spec->activation));
    } else {
        x = th_activate(g, up, spec->activation);
    }
    th_enter(g, "inner");
    x = th_leave(g, th_dropout_layer(g, x, in_training(tokens, spec->inner_dropout)));
    x = th_linear_layer(g, "down", x, hidden, spec->biased, spec->output_first);
    return th_leave(g, th_dropout_layer(g, x, in_training(tokens, spec->dropout)));
}
