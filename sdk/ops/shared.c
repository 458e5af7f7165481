/* What the builders, gradients, lowerings and references of several ops have in common. */
#include "op.h"

#include <float.h>
#include <math.h>

th_value shape_mismatch(th_graph *g, th_op op, th_value a, th_value b, const char *rule)
{
    return th_graph_fail(g, "%s: %s and %s: %s", th_op_name(op), th_shape_text(a->shape).text,
                         th_shape_text(b->shape).text, rule);
}

bool broadcast_shape(th_shape *shape, th_value x, int kept)
{
    th_shape wide = {.rank = (int)th_max(shape->rank, x->shape.rank)};
    for (int back = 1; back <= wide.rank; back++) {
        int64_t mine = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
        int64_t theirs = back <= kept ? 1 : th_dim(x, -back);
        if (mine != theirs && mine != 1 && theirs != 1)
            return false;
        wide.dims[wide.rank - back] = th_max(mine, theirs);
    }
    *shape = wide;
    return true;
}

th_value dense_operand(th_graph *g, th_op op, const char *name, th_value x, th_type type,
                       th_shape shape)
{
    if (!graph_expect(g, th_op_name(op), name, x, type))
        return graph_poison(g);
    if (!th_same_shape(x->shape, shape))
        return th_graph_fail(g, "%s: %s is %s, but must be %s", th_op_name(op), name,
                             th_shape_text(x->shape).text, th_shape_text(shape).text);
    return th_dense(g, x);
}

th_value optional_operand(th_graph *g, th_op op, const char *name, th_value x, th_type type,
                          th_shape shape)
{
    return x ? dense_operand(g, op, name, x, type, shape) : NULL;
}

th_value operand_as_rows(th_graph *g, th_op op, th_value x)
{
    if (x->shape.rank == 0)
        return th_graph_fail(g, "%s: x is a scalar, but needs an axis", th_op_name(op));
    th_value dense = dense_operand(g, op, "x", x, TH_F32, x->shape);
    return th_reshape(g, dense, TH_SHAPE(th_elements(x->shape) / th_dim(x, -1), th_dim(x, -1)));
}

bool check_soft_cap(th_graph *g, const char *what, double cap)
{
    if (cap == 0 || (cap >= 4 * FLT_MIN && cap <= 1 / (4 * FLT_MIN)))
        return true;
    th_graph_fail(g, "%s: the soft cap is %g, but must be above 0 and within fp32's range", what,
                  cap);
    return false;
}

float logit_cap(const th_graph *g, th_value weight)
{
    bool in_pass = g->rewriter || g->context.source >= 0 || g->context.phase != TH_FORWARD;
    return in_pass || graph_failed(g) ? 0 : g->buffers[weight->buffer].logit_cap;
}

bool expect_no_logit_cap(th_graph *g, const char *builder, th_value x)
{
    if (logit_cap(g, x) == 0)
        return true;
    th_graph_fail(g, "%s: this weight's logits have a soft cap; call th_logits, which applies it",
                  builder);
    return false;
}

th_value *gradient_of(const struct backward *b, th_value x)
{
    return &b->gradients[value_of(x)->id];
}

void add_gradient(const struct backward *b, th_value x, th_value gradient)
{
    if (!x || !value_of(x)->differentiable)
        return;
    th_value *sum = gradient_of(b, x);
    *sum = *sum ? th_add(b->g, *sum, gradient) : gradient;
}

void add_gradient_node(const struct backward *b, const th_node *node, th_node backward, int count)
{
    backward.flags = node->flags;
    for (int i = 0; i < TH_COUNT(node->numbers); i++)
        backward.numbers[i] = node->numbers[i];
    for (int i = 0; i < count; i++) { /* a norm without a bias still has a place for its gradient */
        th_value x = node->inputs[i] ? node->inputs[i] : node->inputs[1];
        backward.outputs[i] = graph_temporary(b->g, x->shape);
    }
    graph_node(b->g, backward);
    for (int i = 0; i < count; i++)
        add_gradient(b, node->inputs[i], backward.outputs[i]);
}

th_value one_minus(th_graph *g, th_value x)
{
    return th_shift(g, th_scale(g, x, -1), 1);
}

th_value zero_unless(th_graph *g, th_value condition, th_value x)
{
    return th_select(g, condition, x, th_scalar(g, 0));
}

/* Near 0 the exponential's rounding, times the cap, would drown x, so a series serves there. */
th_value soft_capped(th_graph *g, th_value x, float cap)
{
    th_value u = th_scale(g, x, 1.0 / cap), square = th_mul(g, u, u);
    th_value series = th_shift(g, th_scale(g, square, -17.0 / 315), 2.0 / 15);
    series = th_shift(g, th_mul(g, square, th_shift(g, th_mul(g, square, series), -1.0 / 3)), 1);
    th_value rest = th_div(g, th_scalar(g, 2), th_shift(g, th_exp(g, th_scale(g, u, 2)), 1));
    return th_select(g, th_less(g, square, th_scalar(g, 0.04)), th_mul(g, x, series),
                     th_scale(g, one_minus(g, rest), cap));
}

th_value soft_cap_slope(th_graph *g, th_value capped, float cap)
{
    th_value share = th_scale(g, capped, 1.0 / cap);
    return one_minus(g, th_mul(g, share, share));
}

th_value rows_before(th_graph *g, th_value x, int64_t by)
{
    return th_gather(g, x, th_copy(g, th_shift(g, th_iota(g, th_dim(x, 0)), (double)-by), TH_I32));
}

/* By doubling: a matmul with a triangle would be quadratic, and mixed precision might round it. */
th_value running_sums(th_graph *g, th_value x)
{
    for (int64_t by = 1; by < th_dim(x, 0); by *= 2)
        x = th_add(g, x, rows_before(g, x, by));
    return x;
}

double load_element(const th_node *node, const th_operands *at, int input, int64_t index)
{
    th_value x = node->inputs[input];
    return th_read_element(x->type, at->inputs[input], th_element_offset(x, index));
}

void store_element(const th_node *node, const th_operands *at, int64_t index, double value)
{
    th_type type = node->outputs[0]->type;
    if (type == TH_F32)
        ((float *)at->outputs[0])[index] = (float)value;
    else if (type == TH_BF16)
        ((uint16_t *)at->outputs[0])[index] = th_float_to_bf16((float)value);
    else
        ((int32_t *)at->outputs[0])[index] = (int32_t)fmin(fmax(value, INT32_MIN), INT32_MAX);
}
