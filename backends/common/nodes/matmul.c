/* Matmul and linear layers, with whatever has been fused into them. */
#include "nodes.h"

static struct matrix matrix_of(th_value x, const void *data)
{
    return (struct matrix){data, x->strides[x->shape.rank - 2], x->strides[x->shape.rank - 1],
                           x->type};
}

/* The floats that an operand needs if it cannot be read as it lies. */
static int64_t copy_size(th_value x)
{
    bool readable = gemm_can_read(matrix_of(x, NULL), th_dim(x, -2), th_dim(x, -1));
    return readable ? 0 : th_elements(x->shape);
}

/* A bf16 result is summed in fp32 first, at the start of the workspace. */
static int64_t scratch_size(const struct call *call)
{
    th_value y = call->node->outputs[0];
    return y->type == TH_BF16 ? call->threads * gemm_scratch(th_dim(y, -2), th_dim(y, -1)) : 0;
}

int64_t matmul_workspace(const struct call *call)
{
    return scratch_size(call) + copy_size(call->node->inputs[0]) + copy_size(call->node->inputs[1]);
}

struct gemm with_result(const struct call *call, struct gemm p, int64_t at)
{
    struct sink y = output_at(call, 0, at);
    p.c = y.data;
    p.c_stride = p.n;
    p.epilogue = (struct epilogue){.stride = p.n,
                                   .activation = TH_FUSED_ACTIVATION(call->node),
                                   .slope_at = input_at(call, TH_FUSED_SLOPE_AT, at),
                                   .activated = output_at(call, TH_FUSED_ACTIVATED, at)};
    if (y.type == TH_BF16) {
        p.c = call->workspace;
        p.epilogue.result = y;
    }
    const float *adds = call->at.inputs[TH_FUSED_CONDITION];
    struct source addend =
        !adds || *adds != 0 ? input_at(call, TH_FUSED_ADDEND, at) : (struct source){0};
    if (y.type == TH_F32 && addend.type == TH_F32)
        p.addend = addend.data;
    else
        p.epilogue.addend = addend;
    return p;
}

static struct gemm gemm_of(const struct call *call, struct matrix a, struct matrix b)
{
    th_value y = call->node->outputs[0];
    struct gemm p = {th_dim(y, -2),
                     th_dim(y, -1),
                     th_dim(call->node->inputs[0], -1),
                     a,
                     b,
                     .bias = call->at.inputs[2]};
    return with_result(call, p, 0);
}

struct batch {
    const struct team *team;
    th_tensor operands[2];
    struct gemm first;
    struct tiling tiling;
};

static void batch_task(const void *context, int64_t task)
{
    const struct batch *batch = context;
    struct gemm p = batch->first;
    int64_t number = task / batch->tiling.count;
    p.a.data =
        source_at(matrix_at(p.a, 0, 0), th_element_offset(&batch->operands[0], number * p.m * p.k))
            .data;
    p.b.data =
        source_at(matrix_at(p.b, 0, 0), th_element_offset(&batch->operands[1], number * p.k * p.n))
            .data;
    if (p.epilogue.result.data)
        p.epilogue.result = sink_at(p.epilogue.result, number * p.m * p.n);
    else
        p.c += number * p.m * p.n;
    gemm_tile(batch->team, &p, batch->tiling, task % batch->tiling.count);
}

void run_matmul(const struct call *call)
{
    struct batch batch = {call->team};
    struct matrix matrices[2];
    float *spare = call->workspace + scratch_size(call);
    for (int i = 0; i < 2; i++) {
        th_value x = call->node->inputs[i];
        const void *data = call->at.inputs[i];
        batch.operands[i] = *x;
        if (copy_size(x)) {
            copy_dense(call, x, data, spare);
            batch.operands[i] = th_dense_tensor(TH_F32, x->shape);
            data = spare;
            spare += copy_size(x);
        }
        matrices[i] = matrix_of(&batch.operands[i], data);
    }
    batch.first = gemm_of(call, matrices[0], matrices[1]);
    int64_t count = th_elements(call->node->outputs[0]->shape) / (batch.first.m * batch.first.n);
    batch.tiling = gemm_tiling(call->team, &batch.first, count);
    parallel_for(gemm_threads(call->team, &batch.first, count), count * batch.tiling.count,
                 batch_task, &batch);
}

struct matrix weight_matrix(const struct call *call, int64_t group)
{
    th_value weight = call->node->inputs[1];
    int64_t in = th_dim(weight, -1), first = group * th_dim(weight, -2) * in;
    bool transposed = call->node->flags & TH_LINEAR_TRANSPOSED;
    struct matrix b = {call->at.inputs[1], transposed ? in : 1, transposed ? 1 : in, weight->type};
    if (th_is_quantized(weight->type))
        b.first = first;
    else
        b.data = input_at(call, 1, first).data;
    return b;
}

void run_linear(const struct call *call)
{
    th_value x = call->node->inputs[0];
    struct gemm gemm = gemm_of(call, (struct matrix){call->at.inputs[0], th_dim(x, 1), 1, x->type},
                               weight_matrix(call, 0));
    gemm_run(call->team, &gemm);
}
