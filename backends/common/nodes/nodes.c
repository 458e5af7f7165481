/* Which function runs each op. */
#include "nodes.h"

#include <trainhost/reference.h>

static void run_reference(const struct call *call)
{
    th_reference_run(call->node, &call->at);
}

static const struct {
    op_function *run;
    workspace_function *workspace;
} ops[TH_OP_END] = {
    [TH_OP_COPY] = {run_elementwise},
    [TH_OP_GATHER] = {run_gather},
    [TH_OP_SCATTER_ADD] = {run_scatter},
    [TH_OP_SCATTER] = {run_scatter},
    [TH_OP_MATMUL] = {run_matmul, matmul_workspace},
    [TH_OP_SUM] = {run_reduce},
    [TH_OP_MAX] = {run_reduce},
    [TH_OP_ADD] = {run_elementwise},
    [TH_OP_MUL] = {run_elementwise},
    [TH_OP_DIV] = {run_elementwise},
    [TH_OP_EXP] = {run_elementwise},
    [TH_OP_LOG] = {run_elementwise},
    [TH_OP_SQRT] = {run_elementwise},
    [TH_OP_ERF] = {run_elementwise},
    [TH_OP_LESS] = {run_elementwise},
    [TH_OP_SELECT] = {run_elementwise},
    [TH_OP_RANDOM] = {run_reference}, /* the claimed composites draw their own */
    [TH_OP_ROUTE] = {run_route},
    [TH_OP_GATHER_SUM] = {run_gather_sum},
    [TH_OP_GROUPED_LINEAR] = {run_grouped, grouped_workspace},
    [TH_OP_GROUPED_LINEAR_GRADIENT] = {run_grouped, grouped_workspace},
    [TH_OP_LINEAR] = {run_linear, matmul_workspace},
    [TH_OP_NORM] = {run_norm, norm_workspace},
    [TH_OP_NORM_GRADIENT] = {run_norm_gradient, norm_workspace},
    [TH_OP_ACTIVATION] = {run_activation},
    [TH_OP_ACTIVATION_GRADIENT] = {run_activation},
    [TH_OP_DROPOUT] = {run_dropout},
    [TH_OP_ATTENTION] = {run_attention, attention_workspace},
    [TH_OP_ATTENTION_GRADIENT] = {run_attention, attention_workspace},
    [TH_OP_CAUSAL_CONV] = {run_causal_conv, causal_conv_workspace},
    [TH_OP_CAUSAL_CONV_GRADIENT] = {run_causal_conv, causal_conv_workspace},
    [TH_OP_DELTA_RULE] = {run_delta_rule, delta_rule_workspace},
    [TH_OP_DELTA_RULE_GRADIENT] = {run_delta_rule, delta_rule_workspace},
    [TH_OP_OUTPUT_LOSS] = {run_output_loss, output_loss_workspace},
    [TH_OP_SUM_SQUARES] = {run_sum_squares, sum_squares_workspace},
    [TH_OP_ADAM] = {run_adam},
    [TH_OP_ROPE] = {run_rope, rope_workspace},
    [TH_OP_CONCATENATE] = {run_concatenate},
};

void run_node(const struct call *call)
{
    ops[call->node->op].run(call);
}

int64_t node_workspace(const struct call *call)
{
    workspace_function *workspace = ops[call->node->op].workspace;
    return workspace ? workspace(call) : 0;
}
