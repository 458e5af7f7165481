/* The linear layer. */
#include "op.h"

#include <trainhost/lora.h>

th_node affine_node(th_graph *g, th_op op, th_value x, th_value weight, th_value bias)
{
    int64_t out = th_dim(weight, 0);
    th_node node = {.op = op, .inputs = {operand_as_rows(g, op, x)}};
    node.inputs[1] =
        dense_operand(g, op, "the weight", weight, TH_F32, TH_SHAPE(out, th_dim(x, -1)));
    node.inputs[2] = optional_operand(g, op, "the bias", bias, TH_F32, TH_SHAPE(out));
    return node;
}

/* The quantised value that x is expanded from, or null. */
static th_value quantized_source(th_value x)
{
    const th_node *copy = value_of(x)->producer;
    return copy && copy->op == TH_OP_COPY && th_is_quantized(copy->inputs[0]->type)
               ? copy->inputs[0]
               : NULL;
}

static th_value linear(th_graph *g, th_value x, th_value weight, th_value bias)
{
    th_node node = affine_node(g, TH_OP_LINEAR, x, weight, bias);
    if (graph_failed(g))
        return graph_poison(g);
    if (quantized_source(weight)) {
        node.inputs[1] = quantized_source(weight);
        node.flags = TH_LINEAR_QUANTIZED;
    }
    th_shape shape = x->shape;
    shape.dims[shape.rank - 1] = th_dim(weight, 0);
    node.outputs[0] = graph_temporary(g, TH_SHAPE(th_dim(node.inputs[0], 0), th_dim(weight, 0)));
    return th_reshape(g, graph_node(g, node), shape);
}

void th_cap_logits(th_graph *g, th_value weight, double cap)
{
    if (cap != 0 && check_soft_cap(g, "the logits", cap) && !graph_failed(g))
        g->buffers[weight->buffer].logit_cap = (float)cap;
}

th_value th_logits(th_graph *g, th_value x, th_value weight, th_value bias)
{
    th_value y = mark_layer(g, linear(g, x, weight, bias), (th_layer){.table_input = x});
    double cap = logit_cap(g, weight);
    return cap == 0 ? y : th_scale(g, th_activation(g, th_scale(g, y, 1 / cap), TH_TANH), cap);
}

th_value mark_layer(th_graph *g, th_value y, th_layer layer)
{
    layer.takes_adapter = !g->adapters_off;
    if (!graph_failed(g))
        g->values[value_of(g->buffers[y->buffer].whole)->id]->layer = layer;
    return y;
}

th_value th_linear(th_graph *g, th_value x, th_value weight, th_value bias)
{
    th_value y = linear(g, x, weight, bias);
    return expect_no_logit_cap(g, "linear", weight) ? mark_layer(g, y, (th_layer){x}) : y;
}

void th_use_adapters(th_graph *g, bool on)
{
    g->adapters_off = !on;
}

/* Keeping a narrow weight's wide copy until the backward pass would take more than was saved. */
th_value widened_again(th_graph *g, th_value weight)
{
    const th_node *copy = value_of(weight)->producer;
    return copy && th_weight_behind(g, weight) ? th_copy(g, copy->inputs[0], TH_F32) : weight;
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    if (x[2])
        add_gradient(b, x[2], th_reshape(g, th_sum(g, dy, 0), x[2]->shape));
    if (node->flags & TH_LINEAR_QUANTIZED) { /* the weight is frozen */
        th_node backward = {TH_OP_LINEAR, node->flags ^ TH_LINEAR_TRANSPOSED, .inputs = {dy, x[1]},
                            .outputs = {graph_temporary(g, x[0]->shape)}};
        add_gradient(b, x[0], graph_node(g, backward));
        return;
    }
    add_gradient(b, x[1], th_matmul(g, th_transpose(g, dy), x[0]));
    add_gradient(b, x[0], th_matmul(g, dy, widened_again(g, x[1])));
}

th_value affine_in_primitives(th_graph *g, const th_value *inputs)
{
    th_value y = th_matmul(g, inputs[0], th_transpose(g, inputs[1]));
    return inputs[2] ? th_add(g, y, inputs[2]) : y;
}

static void lower_linear(th_graph *g, const th_node *node, th_value *results)
{
    th_value weight = node->inputs[1];
    if (node->flags & TH_LINEAR_QUANTIZED)
        weight = th_copy(g, weight, TH_F32);
    if (node->flags & TH_LINEAR_TRANSPOSED)
        weight = th_transpose(g, weight);
    results[0] = affine_in_primitives(g, (th_value[]){node->inputs[0], weight, node->inputs[2]});
}

static double multiplications(const th_node *node)
{
    return elements(node->outputs[0]) * (double)th_dim(node->inputs[0], -1);
}

static const th_flag_info linear_flags[] = {
    {"TH_LINEAR_QUANTIZED", "quantized",
     "The weight is `TH_Q8` or `TH_NF4`, and stands for what `copy` would expand it to. Its blocks "
     "run on from one row to the next. It has no gradient, and that of x is a `linear` with both "
     "flags."},
    {"TH_LINEAR_TRANSPOSED", "transposed",
     "Comes with quantized. The weight is `[in,out]`, and the sum is of `x[i,j] * weight[j,o]`."},
    {0},
};

const struct op linear_op = {
    .info = {"linear",
             {"x[n,in]", "weight[out,in]", "bias[out]?"},
             {"y[n,out]"},
             "`y[i,o]` is `bias[o]` plus the sum over j of `x[i,j] * weight[o,j]`. Its "
             "gradients are `matmul` and `sum` nodes.",
             linear_flags},
    .gradient = differentiate,
    .lower = lower_linear,
    .multiplications = multiplications,
};
