/* Running a node on the host, for the cpu backend and the simulators: by cutting it into tasks for
 * the kernels. */
#ifndef BACKENDS_COMMON_NODES_NODES_H
#define BACKENDS_COMMON_NODES_NODES_H

#include "../kernels/gemm/gemm.h"
#include "../kernels/parallel.h"

#include <trainhost/fuse.h>
#include <trainhost/plan.h>
#include <trainhost/precision.h>

/* The elements in a task of a streaming op: enough to repay waking a thread. */
enum { TASK_ELEMENTS = 16384 };

#define ACTIVATIONS (TH_RELU | TH_GELU | TH_GELU_TANH | TH_SILU | TH_TANH)
#define ATTENTION_OPTIONS                                                                          \
    (TH_ATTENTION_CAUSAL | TH_ATTENTION_DROPOUT | TH_ATTENTION_WINDOW | TH_ATTENTION_PACKED |      \
     TH_ATTENTION_ALIBI | TH_ATTENTION_TWO_SIDED | TH_ATTENTION_BIAS | TH_ATTENTION_SOFT_CAP |     \
     TH_ATTENTION_SHARED_PREFIX)

#define LOSS_OPTIONS (TH_LOSS_SOFT_CAP | TH_LOSS_BY_ROW | TH_LOSS_TEACHER)

/* For a list of claims: the composites that run_node takes, but for TH_OP_OUTPUT_LOSS. */
// clang-format off
#define EXPERT_CLAIMS \
    {TH_OP_ROUTE, 0}, {TH_OP_GATHER_SUM, 0}, {TH_OP_GROUPED_LINEAR, TH_LINEAR_TRANSPOSED}, \
    {TH_OP_GROUPED_LINEAR_GRADIENT, 0}
#define NODE_CLAIMS \
    EXPERT_CLAIMS, \
    {TH_OP_LINEAR, 0}, {TH_OP_NORM, TH_NORM_RMS}, {TH_OP_NORM_GRADIENT, TH_NORM_RMS}, \
    {TH_OP_ACTIVATION, ACTIVATIONS}, {TH_OP_ACTIVATION_GRADIENT, ACTIVATIONS}, {TH_OP_DROPOUT, 0}, \
    {TH_OP_ATTENTION, ATTENTION_OPTIONS | TH_ATTENTION_CACHED}, \
    {TH_OP_ATTENTION_GRADIENT, ATTENTION_OPTIONS}, \
    {TH_OP_CAUSAL_CONV, TH_CONV_SILU}, {TH_OP_CAUSAL_CONV_GRADIENT, TH_CONV_SILU}, \
    {TH_OP_DELTA_RULE, 0}, {TH_OP_DELTA_RULE_GRADIENT, 0}, \
    {TH_OP_SUM_SQUARES, 0}, {TH_OP_ADAM, TH_ADAM_8BIT}, {TH_OP_ROPE, 0}, {TH_OP_SLICE, 0}, \
    {TH_OP_CONCATENATE, 0}, {TH_OP_SCATTER, 0}
/* More of them, for a backend that holds TH_Q8 and TH_NF4. */
#define QUANTIZED_CLAIMS \
    {TH_OP_LINEAR, TH_LINEAR_QUANTIZED | TH_LINEAR_TRANSPOSED}, \
    {TH_OP_GROUPED_LINEAR, TH_LINEAR_QUANTIZED | TH_LINEAR_TRANSPOSED}
#define COLLECTIVE_CLAIMS \
    {TH_OP_ALL_REDUCE, 0}, {TH_OP_REDUCE_SCATTER, 0}, {TH_OP_ALL_GATHER, 0}, {TH_OP_BROADCAST, 0}
// clang-format on

struct call {
    const th_node *node;
    th_operands at;
    const struct kernels *kernels;
    int threads;
    float *workspace;        /* shared by all nodes, so it holds nothing from one to the next */
    const struct team *team; /* for matmuls */
};

typedef void op_function(const struct call *call);
/* In floats. Sees only `node`, `kernels` and `threads`. */
typedef int64_t workspace_function(const struct call *call);

/* Any op but a collective. */
op_function run_node;
workspace_function node_workspace;
/* Its context is the team. */
th_bf16_function node_bf16_operands;

op_function run_causal_conv, run_delta_rule;
workspace_function causal_conv_workspace, delta_rule_workspace;
op_function run_elementwise, run_reduce, run_gather, run_scatter, run_matmul, run_linear, run_norm,
    run_norm_gradient, run_activation, run_dropout, run_rope, run_sum_squares, run_adam,
    run_attention, run_output_loss, run_concatenate;
workspace_function matmul_workspace, norm_workspace, rope_workspace, sum_squares_workspace,
    attention_workspace, output_loss_workspace;

op_function run_route, run_gather_sum, run_grouped;
workspace_function grouped_workspace;

/* Whether a grouped linear node has a single token's rows, as in decoding. */
static inline bool is_one_token(const th_node *node)
{
    return (float)th_dim(node->inputs[0], 0) == node->numbers[0];
}

/* The weight of a linear node, or of one group of a grouped one, as its matmul's b. */
struct matrix weight_matrix(const struct call *call, int64_t group);

/* Gives a matmul the node's output from element `at` on, with whatever has been fused into it. */
struct gemm with_result(const struct call *call, struct gemm p, int64_t at);

/* Whether a sum or maximum adds whole rows together, as a bias's gradient does. */
bool sums_rows(const th_node *node);

/* An operand from element `index` on; null if the node lacks it. */

static inline struct source input_at(const struct call *call, int input, int64_t index)
{
    th_value x = call->node->inputs[input];
    return source_at((struct source){call->at.inputs[input], x ? x->type : TH_F32}, index);
}

static inline struct sink output_at(const struct call *call, int output, int64_t index)
{
    th_value y = call->node->outputs[output];
    return sink_at((struct sink){call->at.outputs[output], y ? y->type : TH_F32}, index);
}

/* As read_floats, for elements that are `stride` apart. */
const float *read_strided(const struct call *call, struct source x, int64_t stride, int64_t count,
                          float *buffer);

/* Copies x, which lies at `from`, into dense memory. */
void copy_dense(const struct call *call, th_value x, const void *from, float *to);

/* sums[c] += x[r * stride + c], over all rows, on all threads. */
void add_rows(const struct call *call, float *sums, struct source x, int64_t rows, int64_t stride,
              int64_t width);

/* A task's part of `count` items. */
struct span {
    int64_t first, count;
};

static inline struct span span_of(int64_t task, int64_t each, int64_t count)
{
    return (struct span){task * each, th_min(each, count - task * each)};
}

/* For tasks that take columns: whole cache lines, and a task for each thread. */
static inline int64_t columns_per_task(int64_t width, int threads)
{
    return th_min(th_round_up(th_divide_up(width, threads), 16), 1024);
}

static inline int64_t rows_per_task(int64_t width)
{
    return th_divide_up(TASK_ELEMENTS, width);
}

#endif
