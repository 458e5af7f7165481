/* Each composite in primitives. These are the definitions: a kernel is right if it agrees. */
#include "../graph/internal.h"

#include <float.h>
#include <math.h>

static th_value mean_of_rows(th_graph *g, th_value x)
{
    return th_scale(g, th_sum(g, x, -1), 1.0 / (double)th_dim(x, -1));
}

static th_value one_minus(th_graph *g, th_value x)
{
    return th_shift(g, th_scale(g, x, -1), 1);
}

static th_value zero_unless(th_graph *g, th_value condition, th_value x)
{
    return th_select(g, condition, x, th_scalar(g, 0));
}

static th_value linear(th_graph *g, const th_value *in)
{
    th_value y = th_matmul(g, in[0], th_transpose(g, in[1]));
    return in[2] ? th_add(g, y, in[2]) : y;
}

/* ---- Norms */

static th_value normalised(th_graph *g, const th_node *node, th_value *deviation)
{
    th_value x = node->inputs[0];
    if (!(node->flags & TH_NORM_RMS))
        x = th_sub(g, x, mean_of_rows(g, x));
    *deviation = th_sqrt(g, th_shift(g, mean_of_rows(g, th_mul(g, x, x)), node->numbers[0]));
    return th_div(g, x, *deviation);
}

static th_value norm(th_graph *g, const th_node *node)
{
    th_value deviation, y = th_mul(g, normalised(g, node, &deviation), node->inputs[1]);
    return node->inputs[2] ? th_add(g, y, node->inputs[2]) : y;
}

static void norm_gradient(th_graph *g, const th_node *node, th_value *results)
{
    th_value deviation, unit = normalised(g, node, &deviation), dy = node->inputs[2];
    th_value dunit = th_mul(g, dy, node->inputs[1]);
    th_value dx = th_sub(g, dunit, th_mul(g, unit, mean_of_rows(g, th_mul(g, dunit, unit))));
    if (!(node->flags & TH_NORM_RMS))
        dx = th_sub(g, dx, mean_of_rows(g, dunit));
    results[0] = th_div(g, dx, deviation);
    results[1] = th_sum(g, th_mul(g, dy, unit), 0);
    results[2] = th_sum(g, dy, 0);
}

/* ---- Activations. GELU and SiLU are x * gate(x). */

#define GELU_SLOPE (2 * M_2_SQRTPI * M_SQRT1_2)
#define GELU_CUBIC 0.044715

static th_value sigmoid(th_graph *g, th_value x)
{
    return th_div(g, th_scalar(g, 1), th_shift(g, th_exp(g, th_scale(g, x, -1)), 1));
}

/* GELU_SLOPE * (1 + cubic * x * x) */
static th_value gelu_polynomial(th_graph *g, th_value x, double cubic)
{
    return th_shift(g, th_scale(g, th_mul(g, x, x), GELU_SLOPE * cubic), GELU_SLOPE);
}

static th_value gate(th_graph *g, th_value x, uint32_t kind)
{
    if (kind == TH_GELU)
        return th_shift(g, th_scale(g, th_erf(g, th_scale(g, x, M_SQRT1_2)), 0.5), 0.5);
    return sigmoid(g, kind == TH_SILU ? x : th_mul(g, x, gelu_polynomial(g, x, GELU_CUBIC)));
}

static th_value gate_slope(th_graph *g, th_value x, th_value open, uint32_t kind)
{
    if (kind == TH_GELU)
        return th_scale(g, th_exp(g, th_scale(g, th_mul(g, x, x), -0.5)),
                        M_2_SQRTPI * M_SQRT1_2 / 2);
    th_value slope = th_mul(g, open, one_minus(g, open));
    return kind == TH_SILU ? slope : th_mul(g, slope, gelu_polynomial(g, x, 3 * GELU_CUBIC));
}

static th_value activation(th_graph *g, th_value x, uint32_t kind)
{
    th_value zero = th_scalar(g, 0);
    if (kind == TH_RELU)
        return th_select(g, th_less(g, x, zero), zero, x); /* keeps a NaN */
    if (kind == TH_TANH)
        return th_shift(g, th_scale(g, sigmoid(g, th_scale(g, x, 2)), 2), -1);
    return th_mul(g, x, gate(g, x, kind));
}

static th_value activation_gradient(th_graph *g, th_value x, th_value dy, uint32_t kind)
{
    if (kind == TH_RELU)
        return zero_unless(g, th_less(g, th_scalar(g, 0), x), dy);
    if (kind == TH_TANH) {
        th_value y = activation(g, x, kind);
        return th_mul(g, dy, one_minus(g, th_mul(g, y, y)));
    }
    th_value open = gate(g, x, kind);
    return th_mul(g, dy, th_add(g, open, th_mul(g, x, gate_slope(g, x, open, kind))));
}

static th_value dropout(th_graph *g, th_value x, th_value random, float rate)
{
    th_value dropped = th_less(g, random, th_scalar(g, rate));
    return th_select(g, dropped, th_scalar(g, 0), th_scale(g, x, 1 / (1 - rate)));
}

/* A turn is cos times the pair, plus sin times the pair after a quarter turn. */
static th_value rope(th_graph *g, const th_value *in, float direction)
{
    th_value x = in[0];
    th_shape pairs = TH_SHAPE(th_dim(x, 0), th_dim(x, 1), th_dim(x, 2), th_dim(x, 3) / 2, 2);
    th_shape angles = TH_SHAPE(th_dim(x, 1), 1, th_dim(x, 3) / 2, 1);
    th_value quarter =
        th_constant(g, TH_F32, TH_SHAPE(2, 2), (float[]){0, direction, -direction, 0});
    th_value turned = th_matmul(g, th_reshape(g, x, TH_SHAPE(th_elements(pairs) / 2, 2)), quarter);
    turned = th_mul(g, th_reshape(g, turned, pairs), th_reshape(g, in[2], angles));
    return th_add(g, th_mul(g, th_reshape(g, x, pairs), th_reshape(g, in[1], angles)), turned);
}

/* ---- Attention, on [batch, group, head in group, position, ...] */

static th_value by_group(th_graph *g, const th_node *node, th_value x)
{
    int64_t groups = th_dim(node->inputs[TH_ATTENTION_KEY], 2);
    th_shape split =
        TH_SHAPE(th_dim(x, 0), th_dim(x, 1), groups, th_dim(x, 2) / groups, th_dim(x, 3));
    return th_permute(g, th_reshape(g, x, split), TH_SHAPE(0, 2, 3, 1, 4));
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

/* Each query's place among the keys, as a column. */
static th_value query_places(th_graph *g, const th_node *node)
{
    int64_t queries = th_dim(node->inputs[TH_ATTENTION_QUERY], 1);
    th_value places = th_reshape(g, th_iota(g, queries), TH_SHAPE(queries, 1));
    th_value offset = node->inputs[TH_ATTENTION_OFFSET];
    return offset ? th_add(g, places, th_copy(g, offset, TH_F32)) : places;
}

/* 1 where a query sees a key. */
static th_value visible(th_graph *g, const th_node *node)
{
    const th_value *in = node->inputs;
    int64_t batch = th_dim(in[TH_ATTENTION_QUERY], 0);
    th_value keys = th_iota(g, th_dim(in[TH_ATTENTION_KEY], 1)), seen = th_scalar(g, 1);
    if (node->flags & TH_ATTENTION_CAUSAL) {
        th_value ends = th_shift(g, query_places(g, node), 1);
        seen = th_less(g, keys, ends);
        if (node->flags & TH_ATTENTION_WINDOW)
            seen = th_mul(g, seen, th_less(g, th_shift(g, ends, -1.0 - node->numbers[2]), keys));
    }
    if (node->flags & TH_ATTENTION_PACKED)
        seen = th_mul(g, seen, same_row(g, in[TH_ATTENTION_POSITIONS]));
    if (!in[TH_ATTENTION_KEY_COUNT])
        return seen;
    th_value counts = th_copy(g, in[TH_ATTENTION_KEY_COUNT], TH_F32);
    return th_mul(g, seen, th_less(g, keys, th_reshape(g, counts, TH_SHAPE(batch, 1, 1, 1, 1))));
}

static th_value scores(th_graph *g, const th_node *node)
{
    th_value query = by_group(g, node, node->inputs[TH_ATTENTION_QUERY]);
    th_value key = by_group(g, node, node->inputs[TH_ATTENTION_KEY]);
    th_value s = th_scale(g, th_matmul(g, query, th_transpose(g, key)), node->numbers[0]);
    if (!(node->flags & TH_ATTENTION_ALIBI))
        return s;
    th_value ahead = th_sub(g, th_iota(g, th_dim(s, 4)), query_places(g, node));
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
    return dropout(g, p, th_reshape(g, attention_random(g, node), p->shape), node->numbers[1]);
}

static void attention(th_graph *g, const th_node *node, th_value *results)
{
    th_value seen = visible(g, node);
    th_value s = th_select(g, seen, scores(g, node), th_scalar(g, -FLT_MAX));
    th_value top = th_largest(g, s, -1);
    th_value e = zero_unless(g, seen, th_exp(g, th_sub(g, s, top)));
    th_value sum = th_sum(g, e, -1); /* at least 1, or 0 if no key is seen */
    th_value p = th_div(g, e, th_select(g, sum, sum, th_scalar(g, 1)));
    th_value value = by_group(g, node, node->inputs[TH_ATTENTION_VALUE]);
    results[0] = by_position(g, th_matmul(g, attention_dropout(g, node, p), value));
    results[1] = zero_unless(g, sum, th_add(g, top, th_log(g, sum)));
}

static void attention_gradient(th_graph *g, const th_node *node, th_value *results)
{
    const th_value *in = node->inputs;
    th_value dy = by_group(g, node, in[TH_ATTENTION_RESULT_GRADIENT]);
    th_value along = th_sum(g, th_mul(g, dy, by_group(g, node, in[TH_ATTENTION_RESULT])), -1);
    th_value log_sum = th_reshape(g, in[TH_ATTENTION_LOG_SUM], along->shape);
    th_value p = th_exp(g, th_sub(g, scores(g, node), log_sum));
    p = zero_unless(g, visible(g, node), p);

    th_value dp = th_matmul(g, dy, th_transpose(g, by_group(g, node, in[TH_ATTENTION_VALUE])));
    th_value ds = th_mul(g, p, th_sub(g, attention_dropout(g, node, dp), along));
    ds = th_scale(g, ds, node->numbers[0]);

    th_value dq = th_matmul(g, ds, by_group(g, node, in[TH_ATTENTION_KEY]));
    th_value dk = th_matmul(g, th_transpose(g, ds), by_group(g, node, in[TH_ATTENTION_QUERY]));
    th_value dv = th_matmul(g, th_transpose(g, attention_dropout(g, node, p)), dy);
    results[0] = by_position(g, dq);
    results[1] = by_position(g, th_sum(g, dk, 2));
    results[2] = by_position(g, th_sum(g, dv, 2));
}

/* ---- The output layer and its cross-entropy */

/* 1 for each row whose first largest logit is the label's. Earlier classes rank higher. */
static th_value is_correct(th_graph *g, th_value shifted, th_value target)
{
    int64_t classes = th_dim(shifted, -1);
    th_value rank = th_shift(g, th_scale(g, th_iota(g, classes), -1), (double)classes);
    th_value zero = th_scalar(g, 0);
    th_value ranks = th_select(g, th_less(g, shifted, zero), zero, rank);
    th_value labelled = th_sum(g, th_mul(g, target, ranks), -1);
    return one_minus(g, th_less(g, labelled, th_largest(g, ranks, -1)));
}

static void output_loss(th_graph *g, const th_node *node, th_value *results)
{
    const th_value *in = node->inputs;
    th_value logits = linear(g, in), target = th_one_hot(g, in[3], th_dim(logits, 1));
    th_value weights = th_reshape(g, in[4], TH_SHAPE(th_dim(logits, 0), 1));
    th_value shifted = th_sub(g, logits, th_largest(g, logits, -1));
    th_value picked = th_sum(g, zero_unless(g, target, shifted), -1);
    results[TH_LOSS_CORRECT] = th_sum_all(g, th_mul(g, weights, is_correct(g, shifted, target)));

    th_value e = th_exp(g, shifted), sum = th_sum(g, e, -1);
    results[TH_LOSS_SUM] = th_sum_all(g, th_mul(g, weights, th_sub(g, th_log(g, sum), picked)));
    th_value dlogits = th_mul(g, th_sub(g, th_div(g, e, sum), target), weights);
    results[TH_LOSS_DX] = th_matmul(g, dlogits, in[1]);
    results[TH_LOSS_DWEIGHT] = th_matmul(g, th_transpose(g, dlogits), in[0]);
    results[TH_LOSS_DBIAS] = th_sum(g, dlogits, 0);
}

static void adam(th_graph *g, const th_node *node, th_value *results)
{
    const th_value *in = node->inputs;
    const float *beta = node->numbers, *rest = node->numbers + 2;
    th_value weight = in[TH_ADAM_WEIGHT];
    th_value gradient = th_mul(g, in[TH_ADAM_GRADIENT], in[TH_ADAM_GRADIENT_SCALE]);
    gradient = th_add(g, gradient, th_mul(g, weight, in[TH_ADAM_L2]));
    th_value mean = th_scale(g, in[TH_ADAM_MEAN], beta[0]);
    mean = th_add(g, mean, th_scale(g, gradient, rest[0]));
    th_value variance = th_scale(g, in[TH_ADAM_VARIANCE], beta[1]);
    variance = th_add(g, variance, th_scale(g, th_mul(g, gradient, gradient), rest[1]));
    th_value change = th_div(g, mean, th_add(g, th_sqrt(g, variance), in[TH_ADAM_EPSILON]));
    change = th_mul(g, change, in[TH_ADAM_STEP_SIZE]);
    results[0] = th_sub(g, weight, th_add(g, change, th_mul(g, weight, in[TH_ADAM_DECAY])));
    results[1] = mean;
    results[2] = variance;
}

void lower_node(th_graph *g, const th_node *node, th_value *results)
{
    const th_value *in = node->inputs;
    switch (node->op) {
    case TH_OP_LINEAR:
        results[0] = linear(g, in);
        break;
    case TH_OP_NORM:
        results[0] = norm(g, node);
        break;
    case TH_OP_NORM_GRADIENT:
        norm_gradient(g, node, results);
        break;
    case TH_OP_ACTIVATION:
        results[0] = activation(g, in[0], node->flags);
        break;
    case TH_OP_ACTIVATION_GRADIENT:
        results[0] = activation_gradient(g, in[0], in[1], node->flags);
        break;
    case TH_OP_DROPOUT:
        results[0] =
            dropout(g, in[0], graph_random(g, in[1], in[2], in[0]->shape), node->numbers[0]);
        break;
    case TH_OP_ATTENTION:
        attention(g, node, results);
        break;
    case TH_OP_ATTENTION_GRADIENT:
        attention_gradient(g, node, results);
        break;
    case TH_OP_OUTPUT_LOSS:
        output_loss(g, node, results);
        break;
    case TH_OP_SUM_SQUARES:
        results[0] = th_sum_all(g, th_mul(g, in[0], in[0]));
        break;
    case TH_OP_ROPE:
        results[0] = rope(g, in, node->numbers[0]);
        break;
    case TH_OP_ADAM:
        adam(g, node, results);
        break;
    default:
        th_graph_fail(g, "%s has no lowering", th_op_name(node->op));
    }
}
