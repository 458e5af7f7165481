/* Scaled dot-product attention, and its gradient. */
#include "op.h"

#include <float.h>
#include <math.h>

/* Sets the flags and inputs that say which keys a query sees. */
static void set_mask(th_graph *g, th_node *node, th_attention_options options)
{
    th_value *in = node->inputs, query = in[TH_ATTENTION_QUERY];
    int64_t batch = th_dim(query, 0), queries = th_dim(query, 1),
            keys = th_dim(in[TH_ATTENTION_KEY], 1);
    in[TH_ATTENTION_OFFSET] = optional_operand(g, node->op, "the offset", options.offset, TH_I32,
                                               options.slots ? TH_SHAPE(batch) : TH_SCALAR);
    in[TH_ATTENTION_KEY_COUNT] =
        optional_operand(g, node->op, "the key count", options.key_count, TH_I32, TH_SHAPE(batch));
    in[TH_ATTENTION_POSITIONS] =
        optional_operand(g, node->op, "positions", options.positions, TH_I32, TH_SHAPE(queries));
    if (options.positions && (batch > 1 || keys != queries || options.offset || options.key_count))
        th_graph_fail(
            g,
            "attention: packed rows are one row of queries and keys, with no offset or key count");
    in[TH_ATTENTION_PREFIXES] =
        optional_operand(g, node->op, "prefixes", options.prefixes, TH_I32, TH_SHAPE(queries, 2));
    if (options.prefixes && !(options.positions && options.causal))
        th_graph_fail(g, "attention: a shared prefix needs packed rows and causal");
    node->flags |= (options.causal ? TH_ATTENTION_CAUSAL : 0U) |
                   (options.positions ? TH_ATTENTION_PACKED : 0U) |
                   (options.prefixes ? TH_ATTENTION_SHARED_PREFIX : 0U);
    bool may_hide = options.window < th_max(keys, queries) || (options.offset && !options.causal);
    if (options.window > 0 && may_hide) {
        node->flags |= TH_ATTENTION_WINDOW | (options.causal ? 0U : TH_ATTENTION_TWO_SIDED);
        node->numbers[2] = (float)options.window;
    }
}

/* Kernels rely on this. Only constants can be checked. */
static void check_buckets(th_graph *g, th_value buckets, int64_t count)
{
    const int32_t *numbers = graph_failed(g) ? NULL : g->buffers[buckets->buffer].data;
    bool *used = numbers ? th_arena_alloc(&g->arena, (size_t)count) : NULL;
    for (int64_t i = buckets->offset; used && i < buckets->offset + th_dim(buckets, 0); i++) {
        if (numbers[i] < 0 || numbers[i] >= count ||
            (used[numbers[i]] && numbers[i] != numbers[i - 1])) {
            th_graph_fail(g,
                          "attention: bucket %d must be from 0 to %lld, and its distances "
                          "consecutive",
                          numbers[i], (long long)count - 1);
            return;
        }
        used[numbers[i]] = true;
    }
}

static void set_bias(th_graph *g, th_node *node, th_attention_options options)
{
    th_value *in = node->inputs, query = in[TH_ATTENTION_QUERY];
    if (!options.buckets || !options.query_bias || th_dim(options.buckets, 0) % 2 == 0) {
        th_graph_fail(g, "attention: a bias needs query_bias, and buckets for the distances from "
                         "-r to r, which are an odd number");
        return;
    }
    int64_t batch = th_dim(query, 0), heads = th_dim(query, 2);
    int64_t count = th_dim(options.query_bias, -1);
    node->flags |= TH_ATTENTION_BIAS;
    in[TH_ATTENTION_BUCKETS] = dense_operand(g, node->op, "buckets", options.buckets, TH_I32,
                                             TH_SHAPE(th_dim(options.buckets, 0)));
    in[TH_ATTENTION_QUERY_BIAS] =
        dense_operand(g, node->op, "the queries' bias", options.query_bias, TH_F32,
                      TH_SHAPE(batch, heads, th_dim(query, 1), count));
    in[TH_ATTENTION_KEY_BIAS] =
        optional_operand(g, node->op, "the keys' bias", options.key_bias, TH_F32,
                         TH_SHAPE(batch, heads, th_dim(in[TH_ATTENTION_KEY], 1), count));
    check_buckets(g, in[TH_ATTENTION_BUCKETS], count);
}

static void set_cap(th_graph *g, th_node *node, double cap)
{
    if (check_soft_cap(g, "attention", cap) && node->flags & TH_ATTENTION_BIAS)
        th_graph_fail(g, "attention: a soft cap does not work with a learned bias; drop one");
    node->flags |= TH_ATTENTION_SOFT_CAP;
    node->numbers[3] = (float)cap;
}

static void set_slots(th_graph *g, th_node *node, th_attention_options options)
{
    if (!options.causal || !options.offset || options.key_count || options.dropout > 0 ||
        node->flags & TH_ATTENTION_BIAS)
        th_graph_fail(g, "attention: slots need causal and an offset, and take no key count, "
                         "dropout or learned bias");
    node->flags |= TH_ATTENTION_CACHED;
    node->inputs[TH_ATTENTION_SLOTS] =
        dense_operand(g, node->op, "slots", options.slots, TH_I32,
                      TH_SHAPE(th_dim(node->inputs[TH_ATTENTION_QUERY], 0)));
}

th_value th_attention(th_graph *g, th_value query, th_value key, th_value value,
                      th_attention_options options)
{
    int64_t batch = th_dim(query, 0), queries = th_dim(query, 1), heads = th_dim(query, 2);
    int64_t size = th_dim(query, 3), groups = th_dim(key, 2);
    if (heads % groups != 0)
        return th_graph_fail(g, "attention: %lld groups of keys do not divide %lld heads",
                             (long long)groups, (long long)heads);
    if (g->dropout_off)
        options.dropout = 0;
    if (!(options.dropout >= 0 && (float)options.dropout < 1 && options.scale > 0))
        return th_graph_fail(g, "attention: needs a dropout rate under 1 and a scale above 0");
    th_shape query_shape = TH_SHAPE(batch, queries, heads, size);
    th_shape key_shape =
        TH_SHAPE(options.slots ? th_dim(key, 0) : batch, th_dim(key, 1), groups, size);
    th_node node = {.op = TH_OP_ATTENTION,
                    .numbers = {(float)options.scale, (float)options.dropout}};
    th_value *in = node.inputs;
    in[TH_ATTENTION_QUERY] = dense_operand(g, node.op, "the query", query, TH_F32, query_shape);
    in[TH_ATTENTION_KEY] = dense_operand(g, node.op, "the key", key, TH_F32, key_shape);
    in[TH_ATTENTION_VALUE] = dense_operand(g, node.op, "the value", value, TH_F32, key_shape);
    set_mask(g, &node, options);
    if (options.buckets || options.query_bias || options.key_bias)
        set_bias(g, &node, options);
    if (options.cap != 0)
        set_cap(g, &node, options.cap);
    if (options.slots)
        set_slots(g, &node, options);
    if (options.slopes) {
        node.flags |= TH_ATTENTION_ALIBI;
        in[TH_ATTENTION_SLOPES] =
            dense_operand(g, node.op, "slopes", options.slopes, TH_F32, TH_SHAPE(heads));
        if (value_of(in[TH_ATTENTION_SLOPES])->differentiable)
            return th_graph_fail(g, "attention: the slopes must not be learned");
    }
    if (options.dropout > 0) {
        node.flags |= TH_ATTENTION_DROPOUT;
        in[TH_ATTENTION_RANDOM_KEY] = th_input(g, TH_RANDOM_KEY_INPUT, TH_I32, TH_SHAPE(2));
        in[TH_ATTENTION_RANDOM_ROWS] =
            options.positions ? th_input(g, TH_RANDOM_TOKENS_INPUT, TH_I32, TH_SHAPE(queries))
                              : graph_row_numbers(g, batch);
    }
    node.outputs[0] = graph_temporary(g, query_shape);
    node.outputs[1] = graph_temporary(g, TH_SHAPE(batch, heads, queries));
    return graph_node(g, node);
}

/* A bias that is a matmul's result is many times the size of its operands, so the backward pass
 * computes it again, and it need not be kept. */
static th_value recomputed(th_graph *g, th_value bias)
{
    const th_node *producer = value_of(bias)->producer;
    return producer && producer->op == TH_OP_MATMUL
               ? th_matmul(g, producer->inputs[0], producer->inputs[1])
               : bias;
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    if (node->flags & TH_ATTENTION_CACHED) {
        th_graph_fail(b->g, "attention: there is no gradient with slots");
        return;
    }
    th_node backward = *node;
    backward.op = TH_OP_ATTENTION_GRADIENT;
    backward.inputs[TH_ATTENTION_RESULT] = node->outputs[0];
    backward.inputs[TH_ATTENTION_LOG_SUM] = node->outputs[1];
    backward.inputs[TH_ATTENTION_RESULT_GRADIENT] = dy;
    const th_value *biases = node->inputs + TH_ATTENTION_QUERY_BIAS;
    th_value *dbiases = backward.outputs + TH_ATTENTION_DQUERY_BIAS;
    bool learned = false;
    for (int i = 0; i < 2 && biases[i]; i++)
        learned |= value_of(biases[i])->differentiable;
    for (int i = 0; i < 2 && biases[i]; i++) {
        backward.inputs[TH_ATTENTION_QUERY_BIAS + i] = recomputed(b->g, biases[i]);
        dbiases[i] = learned ? graph_temporary(b->g, biases[i]->shape) : NULL;
    }
    add_gradient_node(b, node, backward, 3);
    for (int i = 0; i < 2 && dbiases[i]; i++)
        add_gradient(b, biases[i], dbiases[i]);
}

/* ---- The lowerings work on [batch, group, head in group, position, ...]. */

static th_value by_group(th_graph *g, const th_node *node, th_value x)
{
    int64_t groups = th_dim(node->inputs[TH_ATTENTION_KEY], 2);
    th_shape split =
        TH_SHAPE(th_dim(x, 0), th_dim(x, 1), groups, th_dim(x, 2) / groups, th_dim(x, 3));
    return th_permute(g, th_reshape(g, x, split), TH_SHAPE(0, 2, 3, 1, 4));
}

/* The keys or the values, as by_group gives them. If cached, each row gets a copy of its slot. */
static th_value by_row(th_graph *g, const th_node *node, int input)
{
    th_value x = node->inputs[input], slots = node->inputs[TH_ATTENTION_SLOTS];
    if (slots && th_dim(x, 0) * th_dim(slots, 0) > 1) {
        th_shape shape = x->shape;
        th_shape table = TH_SHAPE(shape.dims[0], th_elements(shape) / shape.dims[0]);
        shape.dims[0] = th_dim(slots, 0);
        x = th_reshape(g, th_gather(g, th_reshape(g, x, table), slots), shape);
    }
    return by_group(g, node, x);
}

/* int [b] -> fp32 [b,1,1,1,1] */
static th_value for_each_row(th_graph *g, th_value x)
{
    return th_reshape(g, th_copy(g, x, TH_F32), TH_SHAPE(th_dim(x, 0), 1, 1, 1, 1));
}

static th_value by_position(th_graph *g, th_value x)
{
    return th_permute(g, x, TH_SHAPE(0, 3, 1, 2, 4));
}

/* 1 where two packed tokens are of rows that start at the same place. */
static th_value same_row(th_graph *g, th_value positions)
{
    int64_t count = th_dim(positions, 0);
    th_value starts = th_sub(g, th_iota(g, count), th_copy(g, positions, TH_F32));
    th_value apart = th_sub(g, th_reshape(g, starts, TH_SHAPE(count, 1)), starts);
    return th_select(g, apart, th_scalar(g, 0), th_scalar(g, 1));
}

/* 1 where a key is in the query's own row, from its first token on, or in the prefix that the row
 * shares. The causal mask hides later rows. */
static th_value row_or_prefix(th_graph *g, th_value positions, th_value prefixes)
{
    int64_t count = th_dim(positions, 0);
    th_value pairs = th_copy(g, prefixes, TH_F32), keys = th_iota(g, count);
    th_value first = th_slice(g, pairs, 1, 0, 1), length = th_slice(g, pairs, 1, 1, 1);
    th_value starts = th_sub(g, keys, th_copy(g, positions, TH_F32));
    starts = th_add(g, th_reshape(g, starts, TH_SHAPE(count, 1)), length);
    th_value in_prefix =
        th_sub(g, th_less(g, keys, th_add(g, first, length)), th_less(g, keys, first));
    return th_select(g, th_less(g, keys, starts), in_prefix, th_scalar(g, 1));
}

/* Each query's place among the keys, as a column; if cached, one for each row. */
static th_value query_places(th_graph *g, const th_node *node)
{
    int64_t queries = th_dim(node->inputs[TH_ATTENTION_QUERY], 1);
    th_value places = th_reshape(g, th_iota(g, queries), TH_SHAPE(queries, 1));
    th_value offset = node->inputs[TH_ATTENTION_OFFSET];
    if (node->flags & TH_ATTENTION_CACHED)
        return th_add(g, places, for_each_row(g, offset));
    return offset ? th_add(g, places, th_copy(g, offset, TH_F32)) : places;
}

/* [q,k]: how far each key is ahead of each query. A shared prefix lies at some distance from its
 * row, so there only the positions can tell. */
static th_value keys_ahead(th_graph *g, const th_node *node)
{
    const th_value *in = node->inputs;
    int64_t queries = th_dim(in[TH_ATTENTION_QUERY], 1);
    if (node->flags & TH_ATTENTION_SHARED_PREFIX) {
        th_value positions = th_copy(g, in[TH_ATTENTION_POSITIONS], TH_F32);
        return th_sub(g, positions, th_reshape(g, positions, TH_SHAPE(queries, 1)));
    }
    return th_sub(g, th_iota(g, th_dim(in[TH_ATTENTION_KEY], 1)), query_places(g, node));
}

/* 1 where a query sees a key. */
static th_value visible(th_graph *g, const th_node *node)
{
    const th_value *in = node->inputs;
    th_value keys = th_iota(g, th_dim(in[TH_ATTENTION_KEY], 1)), seen = th_scalar(g, 1);
    if (node->flags & TH_ATTENTION_CAUSAL)
        seen = th_less(g, keys, th_shift(g, query_places(g, node), 1));
    if (node->flags & TH_ATTENTION_WINDOW) {
        th_value ahead = keys_ahead(g, node);
        if (node->flags & TH_ATTENTION_TWO_SIDED)
            seen = th_less(g, ahead, th_scalar(g, node->numbers[2]));
        seen = th_mul(g, seen, th_less(g, th_scalar(g, -node->numbers[2]), ahead));
    }
    if (node->flags & TH_ATTENTION_SHARED_PREFIX)
        seen = th_mul(g, seen,
                      row_or_prefix(g, in[TH_ATTENTION_POSITIONS], in[TH_ATTENTION_PREFIXES]));
    else if (node->flags & TH_ATTENTION_PACKED)
        seen = th_mul(g, seen, same_row(g, in[TH_ATTENTION_POSITIONS]));
    if (node->flags & TH_ATTENTION_CACHED) {
        th_value slots = for_each_row(g, in[TH_ATTENTION_SLOTS]);
        th_value count = th_scalar(g, (double)th_dim(in[TH_ATTENTION_KEY], 0));
        seen = th_mul(g, seen,
                      th_sub(g, th_less(g, slots, count), th_less(g, slots, th_scalar(g, 0))));
    }
    if (!in[TH_ATTENTION_KEY_COUNT])
        return seen;
    return th_mul(g, seen, th_less(g, keys, for_each_row(g, in[TH_ATTENTION_KEY_COUNT])));
}

/* int [q,k]: where each score finds its number in one head's [tokens, n] of a bias. `input` says
 * whether that is the queries' or the keys'. */
static th_value bias_places(th_graph *g, const th_node *node, int input)
{
    th_value buckets = node->inputs[TH_ATTENTION_BUCKETS], bias = node->inputs[input];
    int64_t distances = th_dim(buckets, 0), reach = distances / 2;
    int64_t tokens = th_dim(bias, 2), count = th_dim(bias, 3);
    if (tokens * count > 1 << 24) /* fp32 counts exactly up to here */
        return th_graph_fail(g,
                             "attention: %lld tokens with %lld buckets are too many for a backend "
                             "without a kernel for the bias; lower micro_batch_size",
                             (long long)tokens, (long long)count);
    th_value at = th_shift(g, keys_ahead(g, node), (double)reach);
    th_value last = th_scalar(g, (double)(distances - 1));
    at = th_select(g, th_less(g, at, last), zero_unless(g, th_less(g, th_scalar(g, 0), at), at),
                   last);
    th_value column = th_reshape(g, th_copy(g, buckets, TH_F32), TH_SHAPE(distances, 1));
    th_value bucket = th_reshape(g, th_gather(g, column, th_copy(g, at, TH_I32)), at->shape);
    th_value starts = th_scale(g, th_iota(g, tokens), (double)count);
    if (input == TH_ATTENTION_QUERY_BIAS)
        starts = th_reshape(g, starts, TH_SHAPE(tokens, 1));
    return th_copy(g, th_add(g, starts, bucket), TH_I32);
}

/* [b,h,tokens,n] -> the shape [tokens * n, b * h] */
static th_shape bias_table(th_value bias)
{
    return TH_SHAPE(th_dim(bias, 2) * th_dim(bias, 3), th_dim(bias, 0) * th_dim(bias, 1));
}

static th_value add_bias(th_graph *g, const th_node *node, int input, th_value s)
{
    th_value bias = node->inputs[input];
    if (!bias)
        return s;
    th_value table = th_reshape(g, th_permute(g, bias, TH_SHAPE(2, 3, 0, 1)), bias_table(bias));
    th_value picked = th_gather(g, table, bias_places(g, node, input));
    return th_add(g, s, th_reshape(g, th_permute(g, picked, TH_SHAPE(2, 0, 1)), s->shape));
}

static th_value bias_gradient(th_graph *g, const th_node *node, int input, th_value ds)
{
    th_shape table = bias_table(node->inputs[input]);
    ds = th_reshape(g, ds, TH_SHAPE(table.dims[1], th_dim(ds, -2), th_dim(ds, -1)));
    th_value sums = th_scatter_add(g, th_zeros(g, table), bias_places(g, node, input),
                                   th_permute(g, ds, TH_SHAPE(1, 2, 0)));
    return th_reshape(g, th_transpose(g, sums), node->inputs[input]->shape);
}

/* Scaled and capped. */
static th_value dot_products(th_graph *g, const th_node *node)
{
    th_value query = by_group(g, node, node->inputs[TH_ATTENTION_QUERY]);
    th_value key = by_row(g, node, TH_ATTENTION_KEY);
    th_value s = th_scale(g, th_matmul(g, query, th_transpose(g, key)), node->numbers[0]);
    return node->flags & TH_ATTENTION_SOFT_CAP ? soft_capped(g, s, node->numbers[3]) : s;
}

/* s: the dot products */
static th_value scores(th_graph *g, const th_node *node, th_value s)
{
    s = add_bias(g, node, TH_ATTENTION_KEY_BIAS, add_bias(g, node, TH_ATTENTION_QUERY_BIAS, s));
    if (!(node->flags & TH_ATTENTION_ALIBI))
        return s;
    th_value ahead = keys_ahead(g, node);
    th_value minus_distance =
        th_select(g, th_less(g, ahead, th_scalar(g, 0)), ahead, th_scale(g, ahead, -1));
    th_value slopes = th_reshape(g, node->inputs[TH_ATTENTION_SLOPES],
                                 TH_SHAPE(th_dim(s, 1), th_dim(s, 2), 1, 1));
    return th_add(g, s, th_mul(g, slopes, minus_distance));
}

/* -> [b,h,q,k] */
static th_value attention_random(th_graph *g, const th_node *node)
{
    const th_value *in = node->inputs;
    th_value key = in[TH_ATTENTION_RANDOM_KEY], rows = in[TH_ATTENTION_RANDOM_ROWS],
             query = in[TH_ATTENTION_QUERY];
    int64_t queries = th_dim(query, 1), heads = th_dim(query, 2),
            keys = th_dim(in[TH_ATTENTION_KEY], 1);
    if (!(node->flags & TH_ATTENTION_PACKED))
        return graph_random(g, key, rows, TH_SHAPE(th_dim(query, 0), heads, queries, keys));
    th_value drawn = graph_random(g, key, rows, TH_SHAPE(queries, heads, keys));
    th_value by_position = th_transpose(g, th_reshape(g, drawn, TH_SHAPE(queries * heads, keys)));
    th_value by_key = th_gather(g, by_position, in[TH_ATTENTION_POSITIONS]);
    return th_permute(g, th_reshape(g, by_key, TH_SHAPE(keys, queries, heads)), TH_SHAPE(2, 1, 0));
}

static th_value attention_dropout(th_graph *g, const th_node *node, th_value p)
{
    if (!(node->flags & TH_ATTENTION_DROPOUT))
        return p;
    return drop_at_random(g, p, th_reshape(g, attention_random(g, node), p->shape),
                          node->numbers[1]);
}

static void lower_attention(th_graph *g, const th_node *node, th_value *results)
{
    th_value seen = visible(g, node);
    th_value s = th_select(g, seen, scores(g, node, dot_products(g, node)), th_scalar(g, -FLT_MAX));
    th_value top = th_largest(g, s, -1);
    th_value e = zero_unless(g, seen, th_exp(g, th_sub(g, s, top)));
    th_value sum = th_sum(g, e, -1); /* at least 1, or 0 if no key is seen */
    th_value p = th_div(g, e, th_select(g, sum, sum, th_scalar(g, 1)));
    th_value value = by_row(g, node, TH_ATTENTION_VALUE);
    results[0] = by_position(g, th_matmul(g, attention_dropout(g, node, p), value));
    results[1] = zero_unless(g, sum, th_add(g, top, th_log(g, sum)));
}

static void lower_attention_gradient(th_graph *g, const th_node *node, th_value *results)
{
    const th_value *in = node->inputs;
    th_value dy = by_group(g, node, in[TH_ATTENTION_RESULT_GRADIENT]);
    th_value along = th_sum(g, th_mul(g, dy, by_group(g, node, in[TH_ATTENTION_RESULT])), -1);
    th_value log_sum = th_reshape(g, in[TH_ATTENTION_LOG_SUM], along->shape);
    th_value products = dot_products(g, node);
    th_value p = th_exp(g, th_sub(g, scores(g, node, products), log_sum));
    p = zero_unless(g, visible(g, node), p);

    th_value dp = th_matmul(g, dy, th_transpose(g, by_group(g, node, in[TH_ATTENTION_VALUE])));
    th_value ds = th_mul(g, p, th_sub(g, attention_dropout(g, node, dp), along));
    for (int i = 0; i < 2 && node->outputs[TH_ATTENTION_DQUERY_BIAS + i]; i++)
        results[TH_ATTENTION_DQUERY_BIAS + i] =
            bias_gradient(g, node, TH_ATTENTION_QUERY_BIAS + i, ds);
    if (node->flags & TH_ATTENTION_SOFT_CAP)
        ds = th_mul(g, ds, soft_cap_slope(g, products, node->numbers[3]));
    ds = th_scale(g, ds, node->numbers[0]);

    th_value dq = th_matmul(g, ds, by_group(g, node, in[TH_ATTENTION_KEY]));
    th_value dk = th_matmul(g, th_transpose(g, ds), by_group(g, node, in[TH_ATTENTION_QUERY]));
    th_value dv = th_matmul(g, th_transpose(g, attention_dropout(g, node, p)), dy);
    results[0] = by_position(g, dq);
    results[1] = by_position(g, th_sum(g, dk, 2));
    results[2] = by_position(g, th_sum(g, dv, 2));
}

/* ---- Cost */

/* The mean over queries. Only the data knows how long packed rows are, so those count as none. */
static double keys_seen(const th_node *node)
{
    double keys = (double)th_dim(node->inputs[TH_ATTENTION_KEY], 1);
    if (node->flags & TH_ATTENTION_PACKED)
        return 0;
    double most = node->flags & TH_ATTENTION_WINDOW ? fmin(keys, node->numbers[2]) : keys;
    double one_side = most - most * (most - 1) / (2 * keys); /* with the query's own key */
    if (node->flags & TH_ATTENTION_TWO_SIDED)
        return 2 * one_side - 1;
    return node->flags & TH_ATTENTION_CAUSAL ? one_side : keys;
}

static double multiplications(const th_node *node)
{
    int matmuls = node->op == TH_OP_ATTENTION ? 2 : 4;
    return matmuls * elements(node->inputs[TH_ATTENTION_QUERY]) * keys_seen(node);
}

/* A row reads only its own slot of a KV cache. */
static double bytes_read(const th_node *node)
{
    const th_value *in = node->inputs;
    double share =
        (double)th_dim(in[TH_ATTENTION_QUERY], 0) / (double)th_dim(in[TH_ATTENTION_KEY], 0);
    double total = 0;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        total +=
            distinct_bytes(in[i]) * (i == TH_ATTENTION_KEY || i == TH_ATTENTION_VALUE ? share : 1);
    return total;
}

#define ATTENTION_INPUTS                                                                           \
    "query[b,q,h,d]", "key[b,k,g,d]", "value[b,k,g,d]", "int offset?", "int key_count[b]?",        \
        "int positions[q]?", "slopes[h]?", "int random_key[2]?", "int random_rows[b]?",            \
        "int prefixes[q,2]?", "int buckets[2r+1]?", "query_bias[b,h,q,n]?", "key_bias[b,h,k,n]?",  \
        "int slots[b]?"

static const th_flag_info attention_flags[] = {
    {"TH_ATTENTION_CAUSAL", "causal",
     "Query i sees only keys `j <= i + offset`. A null offset is 0."},
    {"TH_ATTENTION_DROPOUT", "dropout",
     "`p`, as `[b,h,q,k]`, goes through `dropout` at the rate `numbers[1]`, with `random_key` and "
     "`random_rows`. `log_sum` is not affected."},
    {"TH_ATTENTION_WINDOW", "window",
     "Comes with causal or two_sided. Query i sees only keys `j > i + offset - numbers[2]`."},
    {"TH_ATTENTION_PACKED", "packed",
     "b is 1 and q is k: many rows lie end to end, and `positions` gives each token's place in its "
     "row. Query i sees only keys with `j - positions[j] == i - positions[i]`. `offset` and "
     "`key_count` are null. For dropout, `random_rows` is `[q]`, the draw has the shape `[q,h,k]`, "
     "and key j takes number `positions[j]` of its line."},
    {"TH_ATTENTION_ALIBI", "alibi",
     "In head t, `slopes[t] * abs(i + offset - j)` is taken off the score of query i and key j, "
     "after `numbers[0]` has scaled it."},
    {"TH_ATTENTION_TWO_SIDED", "two_sided",
     "Comes with window, and never with causal. Query i sees only keys `j < i + offset + "
     "numbers[2]`."},
    {"TH_ATTENTION_SHARED_PREFIX", "shared_prefix",
     "Comes with packed and causal. With `s, n = prefixes[i]`, the row of token i goes on from the "
     "n "
     "tokens at s, which are the first of an earlier row that has no prefix itself. Its positions "
     "start "
     "at n; a row without a prefix has n = 0. In place of packed's rule, query i sees only keys "
     "with "
     "`j >= i - positions[i] + n` or `s <= j < s + n`. The window and ALiBi take `positions[i]` "
     "and "
     "`positions[j]` for i and j, so each row gets what it would with its own copy of the prefix."},
    {"TH_ATTENTION_BIAS", "bias",
     "With e the distance `j - i - offset`, as ALiBi takes it, clamped to the range from -r to r, "
     "and `c = buckets[r + e]`: in head t, the scaled score of query i and key j gains "
     "`query_bias[t,i,c]`, and `key_bias[t,j,c]` unless that is null. Buckets are from 0 to n - 1, "
     "in any order, but the distances of each are consecutive."},
    {"TH_ATTENTION_SOFT_CAP", "soft_cap",
     "Never with bias. With c for `numbers[3]`, a scaled dot product s becomes `c * tanh(s / c)`, "
     "before ALiBi. In the gradient, `ds` gains the factor `1 - tanh(s / c)^2`."},
    {"TH_ATTENTION_CACHED", "cached",
     "For decoding. Comes with causal, and never with dropout, packed, bias or `key_count`, nor in "
     "the gradient. Keys and values are `[s,k,g,d]`, for s slots, and `offset` is `[b]`. Row r "
     "takes `offset[r]`, and the keys and values of `slots[r]`. If that is negative or not below "
     "s, it sees no key."},
    {0},
};

const struct op attention_op = {
    .info = {"attention",
             {ATTENTION_INPUTS},
             {"y[b,q,h,d]", "log_sum[b,h,q]"},
             "Head t uses the keys and values of group `t / (h / g)`. The score of "
             "query i and key j is `numbers[0]` times their dot product. Over the keys "
             "that the query sees, `log_sum` is the log of the sum of `exp(score)`, "
             "`p = exp(score - log_sum)`, and y is the sum of `p * value`. It sees all "
             "keys but for the flags and `key_count`, which hides those from that "
             "number on. `key_count` and `offset` have no flag: a kernel that lacks "
             "them declines the node. A query that sees no key gives 0 in both outputs.",
             attention_flags},
    .gradient = differentiate,
    .lower = lower_attention,
    .multiplications = multiplications,
    .bytes_read = bytes_read,
};

const struct op attention_gradient_op = {
    .info = {"attention_gradient",
             {ATTENTION_INPUTS, "y[b,q,h,d]", "log_sum[b,h,q]", "dy[b,q,h,d]"},
             {"dquery[b,q,h,d]", "dkey[b,k,g,d]", "dvalue[b,k,g,d]", "dquery_bias[b,h,q,n]?",
              "dkey_bias[b,h,k,n]?"},
             "With p as in `attention`, `drop` its dropout, and `.` a dot "
             "product: `ds = numbers[0] * p * (drop(dy . value) - dy . y)`. "
             "`dquery` is the sum over keys of `ds * key`. `dkey` and `dvalue` "
             "are the sums of `ds * query` and of `drop(p) * dy`, over the "
             "queries and the group's heads. Each element of `dquery_bias` and `dkey_bias` is the "
             "sum of `ds / numbers[0]` over the scores that gained it. Both are null if neither "
             "bias is learned.",
             attention_flags},
    .lower = lower_attention_gradient,
    .multiplications = multiplications,
};
