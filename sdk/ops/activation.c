/* Activation functions, and their gradient. GELU and SiLU are x * gate(x). */
#include "op.h"

#include <math.h>

#define GELU_SLOPE (2 * M_2_SQRTPI * M_SQRT1_2)
#define GELU_CUBIC 0.044715

th_value th_activation(th_graph *g, th_value x, uint32_t kind)
{
    if (kind == 0 || kind > TH_TANH || (kind & (kind - 1)))
        return th_graph_fail(g, "activation: %u is not one of TH_RELU, TH_GELU...", kind);
    th_node node = {.op = TH_OP_ACTIVATION, .flags = kind};
    node.inputs[0] = dense_operand(g, node.op, "x", x, TH_F32, x->shape);
    node.outputs[0] = graph_temporary(g, x->shape);
    return graph_node(g, node);
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    const th_value *x = node->inputs;
    add_gradient_node(b, node, (th_node){.op = TH_OP_ACTIVATION_GRADIENT, .inputs = {x[0], dy}}, 1);
}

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

th_value activation_in_primitives(th_graph *g, th_value x, uint32_t kind)
{
    th_value zero = th_scalar(g, 0);
    if (kind == TH_RELU)
        return th_select(g, th_less(g, x, zero), zero, x); /* keeps a NaN */
    if (kind == TH_TANH)
        return th_shift(g, th_scale(g, sigmoid(g, th_scale(g, x, 2)), 2), -1);
    return th_mul(g, x, gate(g, x, kind));
}

th_value activation_gradient_in_primitives(th_graph *g, th_value x, th_value dy, uint32_t kind)
{
    if (kind == TH_RELU)
        return zero_unless(g, th_less(g, th_scalar(g, 0), x), dy);
    if (kind == TH_TANH) {
        th_value y = activation_in_primitives(g, x, kind);
        return th_mul(g, dy, one_minus(g, th_mul(g, y, y)));
    }
    th_value open = gate(g, x, kind);
    return th_mul(g, dy, th_add(g, open, th_mul(g, x, gate_slope(g, x, open, kind))));
}

static void lower_activation(th_graph *g, const th_node *node, th_value *results)
{
    results[0] = activation_in_primitives(g, node->inputs[0], node->flags);
}

static void lower_activation_gradient(th_graph *g, const th_node *node, th_value *results)
{
    results[0] =
        activation_gradient_in_primitives(g, node->inputs[0], node->inputs[1], node->flags);
}

static const th_flag_info activation_flags[] = {
    {"TH_RELU", "relu", "`f(x) = x < 0 ? 0 : x`, which keeps a NaN. Its slope is 1 where `0 < x`."},
    {"TH_GELU", "gelu", "`f(x) = x * (1 + erf(x / sqrt(2))) / 2`"},
    {"TH_GELU_TANH", "gelu_tanh", "`f(x) = x * (1 + tanh(sqrt(2/pi) * (x + 0.044715 * x^3))) / 2`"},
    {"TH_SILU", "silu", "`f(x) = x / (1 + exp(-x))`"},
    {"TH_TANH", "tanh", "`f(x) = tanh(x)`"},
    {0},
};

const struct op activation_op = {
    .info = {"activation", UNARY, .meaning = "`y = f(x)`. Exactly one flag names f.",
             .flags = activation_flags},
    .gradient = differentiate,
    .lower = lower_activation,
};

const struct op activation_gradient_op = {
    .info = {"activation_gradient",
             {"x", "dy"},
             {"dx"},
             "`dx = dy * f'(x)`, for the f of `activation`. It is finite far "
             "from 0 too, as at x = -90.",
             activation_flags,
             {INPUT(0) | INPUT(1)}},
    .lower = lower_activation_gradient,
};
