/* Matmul and linear layers. */
#include "../kernels/product.h"
#include "ops.h"

static struct matrix matrix_of(th_value x, const float *data)
{
    return (struct matrix){data, x->strides[x->shape.rank - 2], x->strides[x->shape.rank - 1]};
}

/* The floats that an operand needs if OpenBLAS cannot read its strides. */
static int64_t copy_size(th_value x)
{
    bool readable = product_can_read(matrix_of(x, NULL), th_dim(x, -2), th_dim(x, -1));
    return readable ? 0 : th_elements(x->shape);
}

int64_t matmul_workspace(const struct call *call)
{
    return copy_size(call->node->inputs[0]) + copy_size(call->node->inputs[1]);
}

struct batch {
    th_tensor operands[2];
    struct product first;
    struct tiling tiling;
};

static void batch_task(const void *context, int64_t task)
{
    const struct batch *batch = context;
    struct product p = batch->first;
    int64_t number = task / batch->tiling.count;
    p.a.data += th_element_offset(&batch->operands[0], number * p.m * p.k);
    p.b.data += th_element_offset(&batch->operands[1], number * p.k * p.n);
    p.c += number * p.m * p.n;
    product_tile(&p, batch->tiling, task % batch->tiling.count);
}

void run_matmul(const struct call *call)
{
    struct batch batch;
    struct matrix matrices[2];
    float *spare = call->workspace;
    for (int i = 0; i < 2; i++) {
        th_value x = call->node->inputs[i];
        const float *data = call->at.inputs[i];
        batch.operands[i] = *x;
        if (copy_size(x)) {
            copy_dense(call, x, data, spare);
            batch.operands[i] = th_dense_tensor(TH_F32, x->shape);
            data = spare;
            spare += copy_size(x);
        }
        matrices[i] = matrix_of(&batch.operands[i], data);
    }
    th_value y = call->node->outputs[0];
    int64_t m = th_dim(y, -2), n = th_dim(y, -1), count = th_elements(y->shape) / (m * n);
    batch.first = (struct product){
        m, n, th_dim(call->node->inputs[0], -1), matrices[0], matrices[1], call->at.outputs[0], n};
    batch.tiling = product_tiling(&batch.first, count);
    parallel_for(call->threads, count * batch.tiling.count, batch_task, &batch);
}

void run_affine(const struct call *call, const float *x, int64_t rows, float *y, int64_t y_stride)
{
    int64_t out = th_dim(call->node->inputs[1], 0), in = th_dim(call->node->inputs[1], 1);
    struct matrix weight = {call->at.inputs[1], 1, in};
    product_run(
        &(struct product){rows, out, in, {x, in, 1}, weight, y, y_stride, call->at.inputs[2]},
        call->threads);
}

void run_linear(const struct call *call)
{
    th_value y = call->node->outputs[0];
    run_affine(call, call->at.inputs[0], th_dim(y, 0), call->at.outputs[0], th_dim(y, 1));
}
