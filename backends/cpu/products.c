/* Matmul, linear layers, and the output layer with its loss. */
#include "../kernels/product.h"
#include "ops.h"

#include <string.h>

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

/* y = x weight' + bias, for some rows of x. */
static void affine(const struct call *call, struct span rows, float *y, int64_t y_stride)
{
    int64_t out = th_dim(call->node->inputs[1], 0), in = th_dim(call->node->inputs[1], 1);
    struct matrix x = {(const float *)call->at.inputs[0] + rows.first * in, in, 1};
    struct matrix weight = {call->at.inputs[1], 1, in};
    product_run(&(struct product){rows.count, out, in, x, weight, y, y_stride, call->at.inputs[2]},
                call->threads);
}

void run_linear(const struct call *call)
{
    th_value y = call->node->outputs[0];
    affine(call, (struct span){0, th_dim(y, 0)}, call->at.outputs[0], th_dim(y, 1));
}

/* ---- The output layer goes a chunk of rows at a time: logits, loss, gradients. */

struct chunk {
    const struct call *call;
    struct span rows;
    int64_t classes, stride;
    float *logits, *losses, *correct; /* the last two for all rows */
};

static int64_t logits_stride(const th_node *node)
{
    return th_round_up(th_dim(node->inputs[1], 0), 16);
}

/* Every chunk reads all the weights and their gradient, so few rows would be bound by memory. */
static int64_t chunk_rows(const th_node *node)
{
    enum { MIN_ROWS = 512, CACHED_FLOATS = 1 << 20 };
    int64_t rows = th_dim(node->inputs[0], 0);
    int64_t most = th_max(MIN_ROWS, CACHED_FLOATS / logits_stride(node));
    return th_divide_up(rows, th_divide_up(rows, most));
}

int64_t output_loss_workspace(const struct call *call)
{
    const th_node *node = call->node;
    return chunk_rows(node) * logits_stride(node) + 2 * th_dim(node->inputs[0], 0);
}

static void softmax_task(const void *context, int64_t task)
{
    const struct chunk *chunk = context;
    const th_operands *at = &chunk->call->at;
    bool gradient =
        at->outputs[TH_LOSS_DX] || at->outputs[TH_LOSS_DWEIGHT] || at->outputs[TH_LOSS_DBIAS];
    struct span span = span_of(task, rows_per_task(chunk->stride), chunk->rows.count);
    for (int64_t i = span.first; i < span.first + span.count; i++) {
        int64_t row = chunk->rows.first + i;
        float weight = ((const float *)at->inputs[4])[row];
        struct row_loss loss = chunk->call->kernels->cross_entropy(
            chunk->logits + i * chunk->stride, chunk->classes,
            ((const int32_t *)at->inputs[3])[row], weight, gradient);
        chunk->losses[row] = weight * loss.cross_entropy;
        chunk->correct[row] = loss.correct ? weight : 0;
    }
}

static void chunk_gradients(const struct chunk *chunk)
{
    const struct call *call = chunk->call;
    int64_t rows = chunk->rows.count, in = th_dim(call->node->inputs[0], 1);
    float *dx = call->at.outputs[TH_LOSS_DX], *dweight = call->at.outputs[TH_LOSS_DWEIGHT];
    float *dbias = call->at.outputs[TH_LOSS_DBIAS];
    struct matrix dlogits = {chunk->logits, chunk->stride, 1};
    struct matrix across = {chunk->logits, 1, chunk->stride}, weight = {call->at.inputs[1], in, 1};
    struct matrix x = {(const float *)call->at.inputs[0] + chunk->rows.first * in, in, 1};
    bool first = chunk->rows.first == 0;
    if (dx)
        product_run(&(struct product){rows, in, chunk->classes, dlogits, weight,
                                      dx + chunk->rows.first * in, in},
                    call->threads);
    if (dweight)
        product_run(
            &(struct product){chunk->classes, in, rows, across, x, dweight, in, NULL, !first},
            call->threads);
    if (dbias && first)
        memset(dbias, 0, (size_t)chunk->classes * sizeof *dbias);
    if (dbias)
        add_rows(call, dbias, chunk->logits, rows, chunk->stride, chunk->classes);
}

void run_output_loss(const struct call *call)
{
    const th_node *node = call->node;
    int64_t rows = th_dim(node->inputs[0], 0), each = chunk_rows(node);
    struct chunk chunk = {.call = call,
                          .classes = th_dim(node->inputs[1], 0),
                          .stride = logits_stride(node),
                          .logits = call->workspace};
    chunk.losses = chunk.logits + each * chunk.stride;
    chunk.correct = chunk.losses + rows;
    for (int64_t number = 0; number * each < rows; number++) {
        chunk.rows = span_of(number, each, rows);
        affine(call, chunk.rows, chunk.logits, chunk.stride);
        parallel_for(call->threads, th_divide_up(chunk.rows.count, rows_per_task(chunk.stride)),
                     softmax_task, &chunk);
        chunk_gradients(&chunk);
    }
    if (call->at.outputs[TH_LOSS_SUM])
        *(float *)call->at.outputs[TH_LOSS_SUM] = call->kernels->sum(chunk.losses, rows);
    if (call->at.outputs[TH_LOSS_CORRECT])
        *(float *)call->at.outputs[TH_LOSS_CORRECT] = call->kernels->sum(chunk.correct, rows);
}
