/* The table of ops, and the questions that it answers. */
#include "op.h"

#include <trainhost/fuse.h>

extern const struct op copy_op, gather_op, scatter_add_op, scatter_op, matmul_op, sum_op, max_op,
    add_op, mul_op, div_op, exp_op, log_op, sqrt_op, erf_op, less_op, select_op, random_op,
    linear_op, norm_op, norm_gradient_op, activation_op, activation_gradient_op, dropout_op,
    attention_op, attention_gradient_op, output_loss_op, sum_squares_op, adam_op, rope_op, slice_op,
    concatenate_op, all_reduce_op, reduce_scatter_op, all_gather_op, broadcast_op;
extern const struct op route_op, gather_sum_op, grouped_linear_op, grouped_linear_gradient_op;
extern const struct op causal_conv_op, causal_conv_gradient_op, delta_rule_op,
    delta_rule_gradient_op;

static const struct op *const ops[TH_OP_END] = {
    [TH_OP_COPY] = &copy_op,
    [TH_OP_GATHER] = &gather_op,
    [TH_OP_SCATTER_ADD] = &scatter_add_op,
    [TH_OP_SCATTER] = &scatter_op,
    [TH_OP_MATMUL] = &matmul_op,
    [TH_OP_SUM] = &sum_op,
    [TH_OP_MAX] = &max_op,
    [TH_OP_ADD] = &add_op,
    [TH_OP_MUL] = &mul_op,
    [TH_OP_DIV] = &div_op,
    [TH_OP_EXP] = &exp_op,
    [TH_OP_LOG] = &log_op,
    [TH_OP_SQRT] = &sqrt_op,
    [TH_OP_ERF] = &erf_op,
    [TH_OP_LESS] = &less_op,
    [TH_OP_SELECT] = &select_op,
    [TH_OP_RANDOM] = &random_op,
    [TH_OP_LINEAR] = &linear_op,
    [TH_OP_NORM] = &norm_op,
    [TH_OP_NORM_GRADIENT] = &norm_gradient_op,
    [TH_OP_ACTIVATION] = &activation_op,
    [TH_OP_ACTIVATION_GRADIENT] = &activation_gradient_op,
    [TH_OP_DROPOUT] = &dropout_op,
    [TH_OP_ATTENTION] = &attention_op,
    [TH_OP_ATTENTION_GRADIENT] = &attention_gradient_op,
    [TH_OP_OUTPUT_LOSS] = &output_loss_op,
    [TH_OP_SUM_SQUARES] = &sum_squares_op,
    [TH_OP_ADAM] = &adam_op,
    [TH_OP_ROPE] = &rope_op,
    [TH_OP_SLICE] = &slice_op,
    [TH_OP_CONCATENATE] = &concatenate_op,
    [TH_OP_ROUTE] = &route_op,
    [TH_OP_GATHER_SUM] = &gather_sum_op,
    [TH_OP_GROUPED_LINEAR] = &grouped_linear_op,
    [TH_OP_GROUPED_LINEAR_GRADIENT] = &grouped_linear_gradient_op,
    [TH_OP_CAUSAL_CONV] = &causal_conv_op,
    [TH_OP_CAUSAL_CONV_GRADIENT] = &causal_conv_gradient_op,
    [TH_OP_DELTA_RULE] = &delta_rule_op,
    [TH_OP_DELTA_RULE_GRADIENT] = &delta_rule_gradient_op,
    [TH_OP_ALL_REDUCE] = &all_reduce_op,
    [TH_OP_REDUCE_SCATTER] = &reduce_scatter_op,
    [TH_OP_ALL_GATHER] = &all_gather_op,
    [TH_OP_BROADCAST] = &broadcast_op,
};

const struct op *op_of(const th_node *node)
{
    return ops[node->op];
}

const th_op_info *th_describe_op(th_op op)
{
    return (unsigned)op < TH_OP_END && ops[op] ? &ops[op]->info : NULL;
}

const char *th_op_name(th_op op)
{
    return th_describe_op(op) ? ops[op]->info.name : "unknown";
}

const char *th_phase_name(th_phase phase)
{
    return phase == TH_FORWARD ? "forward" : phase == TH_BACKWARD ? "backward" : "update";
}

bool th_is_primitive(th_op op)
{
    return op <= TH_OP_RANDOM;
}

bool th_is_collective(th_op op)
{
    return op >= TH_OP_ALL_REDUCE && op <= TH_OP_BROADCAST;
}

bool th_can_reuse(const th_node *node, int output, int32_t buffer)
{
    uint32_t overwrites = op_of(node)->info.overwrites[output];
    if ((node->op == TH_OP_LINEAR || node->op == TH_OP_MATMUL || is_grouped(node)) && output == 0)
        overwrites |= INPUT(TH_FUSED_ADDEND);
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = node->inputs[i];
        if (!x || x->buffer != buffer)
            continue;
        if (!(overwrites & INPUT(i)) || !th_is_dense(x) || x->offset ||
            x->type != node->outputs[output]->type)
            return false;
    }
    return true;
}

void th_reference_run(const th_node *node, const th_operands *operands)
{
    op_of(node)->reference(node, operands);
}

double distinct_bytes(th_value x)
{
    int64_t count = 1;
    for (int axis = 0; x && axis < x->shape.rank; axis++)
        count *= x->strides[axis] ? x->shape.dims[axis] : 1;
    return x ? (double)th_bytes_of(x->type, count) : 0;
}

static double total_bytes(const th_value *values, int count)
{
    double total = 0;
    for (int i = 0; i < count; i++)
        total += distinct_bytes(values[i]);
    return total;
}

th_cost th_node_cost(const th_node *node)
{
    const struct op *op = op_of(node);
    double read = op->bytes_read ? op->bytes_read(node) : total_bytes(node->inputs, TH_MAX_INPUTS);
    return (th_cost){.flops = op->multiplications ? 2 * op->multiplications(node) : 0,
                     .bytes = read + total_bytes(node->outputs, TH_MAX_OUTPUTS)};
}
