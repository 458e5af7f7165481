/* Matmul and linear layers, with whatever has been fused into them. */
#include "nodes.h"

static struct matrix matrix_of(th_value x, const float *data)
{
    return (struct matrix){data, x->strides[x->shape.rank - 2], x->strides[x->shape.rank - 1]};
}

/* The floats that an operand needs if it cannot be read as it lies. */
static int64_t copy_size(th_value x)
{
    bool readable = product_can_read(matrix_of(x, NULL), th_dim(x, -2), th_dim(x, -1));
    return readable ? 0 : th_elements(x->shape);
}

int64_t matmul_workspace(const struct call *call)
{
    return copy_size(call->node->inputs[0]) + copy_size(call->node->inputs[1]);
}

static struct product product_of(const struct call *call, struct matrix a, struct matrix b)
{
    const void *const *in = call->at.inputs;
    th_value y = call->node->outputs[0];
    const float *adds = in[FUSED_ADDS];
    return (struct product){th_dim(y, -2),
                            th_dim(y, -1),
                            th_dim(call->node->inputs[0], -1),
                            a,
                            b,
                            call->at.outputs[0],
                            th_dim(y, -1),
                            .bias = in[2],
                            .addend = !adds || *adds != 0 ? in[FUSED_ADDEND] : NULL,
                            .activation = call->node->flags,
                            .activated = call->at.outputs[FUSED_ACTIVATED],
                            .slope_at = in[FUSED_SLOPE_AT]};
}

struct batch {
    const struct team *team;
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
    product_tile(batch->team, &p, batch->tiling, task % batch->tiling.count);
}

void run_matmul(const struct call *call)
{
    struct batch batch = {call->team};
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
    batch.first = product_of(call, matrices[0], matrices[1]);
    int64_t count = th_elements(call->node->outputs[0]->shape) / (batch.first.m * batch.first.n);
    batch.tiling = product_tiling(call->team, &batch.first, count);
    parallel_for(product_threads(call->team, &batch.first, count), count * batch.tiling.count,
                 batch_task, &batch);
}

void run_linear(const struct call *call)
{
    int64_t in = th_dim(call->node->inputs[1], 1);
    struct product product = product_of(call, (struct matrix){call->at.inputs[0], in, 1},
                                        (struct matrix){call->at.inputs[1], 1, in});
    product_run(call->team, &product);
}
