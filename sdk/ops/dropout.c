/* Dropout. The backward pass draws the same numbers again, so no mask is kept. */
#include "op.h"

static th_value dropout(th_graph *g, th_value x, double rate, bool shared)
{
    if (rate == 0 || g->dropout_off)
        return x;
    if (!(rate > 0 && (float)rate < 1) || x->shape.rank < 2 || x->shape.rank > 4)
        return th_graph_fail(g, "dropout: needs a rate under 1, not %g, and 2 to 4 axes, not %s",
                             rate, th_shape_text(x->shape).text);
    th_node node = {.op = TH_OP_DROPOUT, .numbers = {(float)rate}};
    node.inputs[0] = dense_operand(g, node.op, "x", x, TH_F32, x->shape);
    if (shared) {
        node.inputs[1] = th_input(g, TH_RANDOM_KEY_INPUT, TH_I32, TH_SHAPE(2));
        node.inputs[2] = th_copy(g, th_iota(g, th_dim(x, 0)), TH_I32);
    } else {
        graph_random_inputs(g, th_dim(x, 0), &node.inputs[1], &node.inputs[2]);
    }
    node.outputs[0] = graph_temporary(g, x->shape);
    return graph_node(g, node);
}

th_value th_dropout(th_graph *g, th_value x, double rate)
{
    return dropout(g, x, rate, false);
}

th_value th_shared_dropout(th_graph *g, th_value x, double rate)
{
    return dropout(g, x, rate, true);
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    const th_value *x = node->inputs;
    add_gradient_node(b, node, (th_node){.op = TH_OP_DROPOUT, .inputs = {dy, x[1], x[2]}}, 1);
}

th_value drop_at_random(th_graph *g, th_value x, th_value random, float rate)
{
    th_value dropped = th_less(g, random, th_scalar(g, rate));
    return th_select(g, dropped, th_scalar(g, 0), th_scale(g, x, 1 / (1 - rate)));
}

static void lower_dropout(th_graph *g, const th_node *node, th_value *results)
{
    const th_value *in = node->inputs;
    results[0] =
        drop_at_random(g, in[0], graph_random(g, in[1], in[2], in[0]->shape), node->numbers[0]);
}

const struct op dropout_op = {
    .info = {"dropout",
             {"x[n,...]", RANDOM_INPUTS},
             {"y[n,...]"},
             "With r the result of `random` for this shape: `y = r < numbers[0] ? 0 : x "
             "/ (1 - numbers[0])`. It is its own gradient.",
             .overwrites = {INPUT(0)}},
    .gradient = differentiate,
    .lower = lower_dropout,
};
