/* The output layer and its cross-entropy in one op, which computes its own gradients too. */
#include "op.h"

th_output_sums th_output_loss(th_graph *g, th_value x, th_value weight, th_value bias,
                              th_value labels, th_value weights)
{
    th_node node = affine_node(g, TH_OP_OUTPUT_LOSS, x, weight, bias);
    th_shape leading = x->shape, rows = TH_SHAPE(th_dim(node.inputs[0], 0));
    leading.rank -= leading.rank > 0;
    node.inputs[3] =
        th_reshape(g, dense_operand(g, node.op, "labels", labels, TH_I32, leading), rows);
    node.inputs[4] =
        th_reshape(g, dense_operand(g, node.op, "weights", weights, TH_F32, leading), rows);
    if (value_of(node.inputs[4])->differentiable)
        th_graph_fail(g, "output_loss: the weights of the rows must not be learned");
    node.numbers[0] = logit_cap(g, weight);
    node.flags = node.numbers[0] != 0 ? TH_LOSS_SOFT_CAP : 0U;
    node.outputs[TH_LOSS_SUM] = graph_temporary(g, TH_SCALAR);
    node.outputs[TH_LOSS_CORRECT] = graph_temporary(g, TH_SCALAR);
    for (int i = 0; i < 3; i++)
        if (node.inputs[i])
            node.outputs[TH_LOSS_DX + i] = graph_temporary(g, node.inputs[i]->shape);
    th_value loss = mark_layer(g, graph_node(g, node), (th_layer){.table_input = x});
    return (th_output_sums){loss, node.outputs[TH_LOSS_CORRECT]};
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    for (int i = 0; i < 3 && x[i]; i++) {
        th_value unit = node->outputs[TH_LOSS_DX + i];
        add_gradient(b, x[i], dy == b->seed ? unit : th_mul(g, unit, dy));
    }
}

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

static void lower_output_loss(th_graph *g, const th_node *node, th_value *results)
{
    const th_value *in = node->inputs;
    th_value logits = affine_in_primitives(g, in), target = th_one_hot(g, in[3], th_dim(logits, 1));
    if (node->flags & TH_LOSS_SOFT_CAP)
        logits = soft_capped(g, logits, node->numbers[0]);
    th_value weights = th_reshape(g, in[4], TH_SHAPE(th_dim(logits, 0), 1));
    th_value shifted = th_sub(g, logits, th_largest(g, logits, -1));
    th_value picked = th_sum(g, zero_unless(g, target, shifted), -1);
    results[TH_LOSS_CORRECT] = th_sum_all(g, th_mul(g, weights, is_correct(g, shifted, target)));

    th_value e = th_exp(g, shifted), sum = th_sum(g, e, -1);
    results[TH_LOSS_SUM] = th_sum_all(g, th_mul(g, weights, th_sub(g, th_log(g, sum), picked)));
    th_value dlogits = th_mul(g, th_sub(g, th_div(g, e, sum), target), weights);
    if (node->flags & TH_LOSS_SOFT_CAP)
        dlogits = th_mul(g, dlogits, soft_cap_slope(g, logits, node->numbers[0]));
    results[TH_LOSS_DX] = th_matmul(g, dlogits, in[1]);
    results[TH_LOSS_DWEIGHT] = th_matmul(g, th_transpose(g, dlogits), in[0]);
    results[TH_LOSS_DBIAS] = th_sum(g, dlogits, 0);
}

static double multiplications(const th_node *node)
{
    int matmuls = 1 + !!node->outputs[TH_LOSS_DX] + !!node->outputs[TH_LOSS_DWEIGHT];
    return elements(node->inputs[0]) * (double)th_dim(node->inputs[1], 0) * matmuls;
}

static const th_flag_info loss_flags[] = {
    {"TH_LOSS_SOFT_CAP", "soft_cap",
     "Each logit x first becomes `c * tanh(x / c)`, where c is `numbers[0]`."},
    {0},
};

const struct op output_loss_op = {
    .info = {"output_loss",
             {"x[n,c]", "weight[v,c]", "bias[v]?", "int labels[n]", "weights[n]"},
             {"loss?", "correct?", "dx[n,c]?", "dweight[v,c]?", "dbias[v]?"},
             "With `logits` the result of `linear`: `loss` is the sum over rows of "
             "`weights[i] * (log of the sum of exp(logits[i]) - "
             "logits[i,labels[i]])`. `correct` is the sum of the weights of the rows "
             "whose first largest logit is the label's. The other outputs are the "
             "gradients of `loss`. Labels are from 0 to v - 1. An output that "
             "nothing reads is null. Whole logits need never exist.",
             loss_flags},
    .gradient = differentiate,
    .lower = lower_output_loss,
    .multiplications = multiplications,
    .optional_outputs = true,
    .never_recomputed = true /* its gradients come with it, and it is often the costliest */,
};
