/* A short causal convolution over each channel, and its gradient. */
#include "op.h"

enum { MAX_EXACT = 1 << 24 }; /* fp32 counts exactly up to here */

th_value th_causal_conv(th_graph *g, th_value x, th_value weight, th_value positions,
                        uint32_t flags)
{
    if (flags & ~(uint32_t)TH_CONV_SILU)
        return th_graph_fail(g, "causal_conv: the flags must be 0 or TH_CONV_SILU");
    th_node node = {.op = TH_OP_CAUSAL_CONV, .flags = flags};
    th_shape shape = TH_SHAPE(th_dim(x, 0), th_dim(x, 1), th_dim(x, 2));
    node.inputs[0] = dense_operand(g, node.op, "x", x, TH_F32, shape);
    node.inputs[1] = dense_operand(g, node.op, "the weight", weight, TH_F32,
                                   TH_SHAPE(th_dim(x, 2), th_dim(weight, 1)));
    node.inputs[2] =
        optional_operand(g, node.op, "positions", positions, TH_I32, TH_SHAPE(th_dim(x, 1)));
    if (positions && th_dim(x, 0) > 1)
        return th_graph_fail(g, "causal_conv: packed rows are a batch of 1");
    node.outputs[0] = graph_temporary(g, shape);
    return graph_node(g, node);
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    const th_value *x = node->inputs;
    th_node backward = {.op = TH_OP_CAUSAL_CONV_GRADIENT, .inputs = {x[0], x[1], x[2], dy}};
    add_gradient_node(b, node, backward, 2);
}

static th_value as_rows(th_graph *g, th_value x)
{
    return th_reshape(g, x, TH_SHAPE(th_dim(x, 0) * th_dim(x, 1), th_dim(x, 2)));
}

/* int [b,s,w]: the token that each tap reads, or -1 if that is before the sequence's start. */
static th_value tapped_tokens(th_graph *g, const th_node *node)
{
    const th_value *in = node->inputs;
    int64_t batch = th_dim(in[0], 0), length = th_dim(in[0], 1), taps = th_dim(in[1], 1);
    if (batch * length > MAX_EXACT)
        return th_graph_fail(g, "causal_conv: over %d tokens; lower micro_batch_size", MAX_EXACT);
    th_value places = in[2] ? th_copy(g, in[2], TH_F32) : th_iota(g, length);
    th_value back = th_sub(g, th_scalar(g, (double)(taps - 1)), th_iota(g, taps));
    th_value tokens = th_reshape(g, th_iota(g, batch * length), TH_SHAPE(batch, length, 1));
    th_value outside = th_less(g, th_reshape(g, places, TH_SHAPE(length, 1)), back);
    return th_copy(g, th_select(g, outside, th_scalar(g, -1), th_sub(g, tokens, back)), TH_I32);
}

/* windows: [b,s,w,c] -> [b,s,1,c], before any activation */
static th_value convolve(th_graph *g, th_value windows, th_value weight)
{
    return th_sum(g, th_mul(g, windows, th_transpose(g, weight)), 2);
}

static void lower_conv(th_graph *g, const th_node *node, th_value *results)
{
    th_value windows = th_gather(g, as_rows(g, node->inputs[0]), tapped_tokens(g, node));
    th_value y = convolve(g, windows, node->inputs[1]);
    results[0] = node->flags ? activation_in_primitives(g, y, TH_SILU) : y;
}

static void lower_conv_gradient(th_graph *g, const th_node *node, th_value *results)
{
    th_value rows = as_rows(g, node->inputs[0]), weight = node->inputs[1];
    th_value tokens = tapped_tokens(g, node), windows = th_gather(g, rows, tokens);
    th_value sums = convolve(g, windows, weight), dy = th_reshape(g, node->inputs[3], sums->shape);
    if (node->flags)
        dy = activation_gradient_in_primitives(g, sums, dy, TH_SILU);
    results[0] =
        th_scatter_add(g, th_zeros(g, rows->shape), tokens, th_mul(g, dy, th_transpose(g, weight)));
    th_shape by_token = TH_SHAPE(th_dim(rows, 0), th_dim(weight, 1), th_dim(weight, 0));
    results[1] = th_transpose(g, th_sum(g, th_reshape(g, th_mul(g, dy, windows), by_token), 0));
}

static const th_flag_info conv_flags[] = {{"TH_CONV_SILU", "silu", "y goes through SiLU."}, {0}};

const struct op causal_conv_op = {
    .info = {"causal_conv",
             {"x[b,s,c]", "weight[c,w]", "int positions[s]?"},
             {"y[b,s,c]"},
             "In each channel, `y[t]` is the sum of `weight[w - 1 - i] * x[t - i]` over i from 0 "
             "to the lesser of `w - 1` and t. With `positions`, b is 1 and holds packed rows, and "
             "i goes up to `positions[t]` in place of t.",
             conv_flags},
    .gradient = differentiate,
    .lower = lower_conv,
};

const struct op causal_conv_gradient_op = {
    .info = {"causal_conv_gradient",
             {"x[b,s,c]", "weight[c,w]", "int positions[s]?", "dy[b,s,c]"},
             {"dx[b,s,c]?", "dweight[c,w]?"},
             "The gradients of `causal_conv`. An output that nothing reads is null.",
             conv_flags},
    .lower = lower_conv_gradient,
    .optional_outputs = true,
};
