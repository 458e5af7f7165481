/* The output layer with its loss, a chunk of rows at a time: logits, loss, gradients. Rows that
 * weigh nothing, such as a chat's prompts, are left out. */
#include "nodes.h"

#include <string.h>

enum { LABELS = 3, WEIGHTS = 4 }; /* among the inputs */

struct chunk {
    const struct call *call;
    int64_t in, classes, stride;
    int64_t count;
    int32_t *rows;           /* which rows they are */
    float *logits, *x;       /* x turns into its gradient */
    float *losses, *correct; /* for all rows */
};

static int64_t logits_stride(const th_node *node)
{
    return th_round_up(th_dim(node->inputs[1], 0), 16);
}

/* Every chunk reads all the weights and their gradient, so few rows would be bound by memory. */
static int64_t most_rows(const th_node *node)
{
    enum { MIN_ROWS = 512, CACHED_FLOATS = 1 << 20 };
    int64_t width = logits_stride(node) + th_dim(node->inputs[0], 1);
    return th_min(th_dim(node->inputs[0], 0), th_max(MIN_ROWS, CACHED_FLOATS / width));
}

int64_t output_loss_workspace(const struct call *call)
{
    th_value x = call->node->inputs[0];
    return most_rows(call->node) * (logits_stride(call->node) + th_dim(x, 1)) + 3 * th_dim(x, 0);
}

static void softmax_task(const void *context, int64_t task)
{
    const struct chunk *chunk = context;
    const th_operands *at = &chunk->call->at;
    bool gradient =
        at->outputs[TH_LOSS_DX] || at->outputs[TH_LOSS_DWEIGHT] || at->outputs[TH_LOSS_DBIAS];
    const th_node *node = chunk->call->node;
    float cap = node->flags & TH_LOSS_SOFT_CAP ? node->numbers[0] : 0;
    struct span span = span_of(task, rows_per_task(chunk->stride), chunk->count);
    for (int64_t i = span.first; i < span.first + span.count; i++) {
        int64_t row = chunk->rows[i];
        float weight = ((const float *)at->inputs[WEIGHTS])[row];
        struct row_loss loss = chunk->call->kernels->cross_entropy(
            chunk->logits + i * chunk->stride, chunk->classes,
            ((const int32_t *)at->inputs[LABELS])[row], weight, cap, gradient);
        chunk->losses[row] = weight * loss.cross_entropy;
        chunk->correct[row] = loss.correct ? weight : 0;
    }
}

static void take_rows_task(const void *context, int64_t task)
{
    const struct chunk *chunk = context;
    struct span span = span_of(task, rows_per_task(chunk->in), chunk->count);
    for (int64_t i = span.first; i < span.first + span.count; i++)
        chunk->call->kernels->convert((struct sink){chunk->x + i * chunk->in},
                                      input_at(chunk->call, 0, chunk->rows[i] * chunk->in),
                                      chunk->in);
}

static void return_rows_task(const void *context, int64_t task)
{
    const struct chunk *chunk = context;
    struct span span = span_of(task, rows_per_task(chunk->in), chunk->count);
    for (int64_t i = span.first; i < span.first + span.count; i++)
        write_floats(chunk->call->kernels,
                     output_at(chunk->call, TH_LOSS_DX, chunk->rows[i] * chunk->in),
                     chunk->x + i * chunk->in, chunk->in);
}

static void each_row(const struct chunk *chunk, int64_t width, parallel_task *task)
{
    parallel_for(chunk->call->threads, th_divide_up(chunk->count, rows_per_task(width)), task,
                 chunk);
}

/* What the weight's gradient is added to, or null. It is the same memory as the gradient. */
static const float *sum_so_far(const struct call *call)
{
    const float *adds = call->at.inputs[TH_FUSED_CONDITION];
    return adds && *adds != 0 ? call->at.inputs[TH_FUSED_ADDEND] : NULL;
}

static void add_gradients(const struct chunk *chunk, bool first)
{
    const struct call *call = chunk->call;
    int64_t rows = chunk->count, in = chunk->in;
    float *dweight = call->at.outputs[TH_LOSS_DWEIGHT], *dbias = call->at.outputs[TH_LOSS_DBIAS];
    struct matrix dlogits = {chunk->logits, chunk->stride, 1}, x = {chunk->x, in, 1};
    struct matrix across = {chunk->logits, 1, chunk->stride};
    struct matrix weight = {call->at.inputs[1], in, 1, call->node->inputs[1]->type};
    if (dweight)
        gemm_run(call->team, &(struct gemm){chunk->classes, in, rows, across, x, dweight, in,
                                            .addend = first ? sum_so_far(call) : dweight});
    if (dbias)
        add_rows(call, dbias, (struct source){chunk->logits}, rows, chunk->stride, chunk->classes);
    if (!call->at.outputs[TH_LOSS_DX])
        return;
    gemm_run(call->team, &(struct gemm){rows, in, chunk->classes, dlogits, weight, chunk->x, in});
    each_row(chunk, in, return_rows_task);
}

static void run_chunk(const struct chunk *chunk, bool first)
{
    const struct call *call = chunk->call;
    struct matrix x = {chunk->x, chunk->in, 1};
    struct matrix weight = {call->at.inputs[1], 1, chunk->in, call->node->inputs[1]->type};
    each_row(chunk, chunk->in, take_rows_task);
    gemm_run(call->team, &(struct gemm){chunk->count, chunk->classes, chunk->in, x, weight,
                                        chunk->logits, chunk->stride, call->at.inputs[2]});
    each_row(chunk, chunk->stride, softmax_task);
    add_gradients(chunk, first);
}

static void clear(struct sink y, int64_t count)
{
    if (y.data)
        memset(y.data, 0, (size_t)(count * element_bytes(y.type)));
}

/* Lists the rows that weigh something, and clears what the others would have written. */
static int64_t pick_rows(const struct chunk *chunk, int64_t rows)
{
    const struct call *call = chunk->call;
    int64_t count = 0;
    for (int32_t row = 0; row < rows; row++) {
        chunk->losses[row] = chunk->correct[row] = 0;
        if (((const float *)call->at.inputs[WEIGHTS])[row] != 0)
            chunk->rows[count++] = row;
        else
            clear(output_at(call, TH_LOSS_DX, row * chunk->in), chunk->in);
    }
    clear(output_at(call, TH_LOSS_DBIAS, 0), chunk->classes);
    if (count == 0 && !sum_so_far(call))
        clear(output_at(call, TH_LOSS_DWEIGHT, 0), chunk->classes * chunk->in);
    return count;
}

void run_output_loss(const struct call *call)
{
    const th_node *node = call->node;
    int64_t rows = th_dim(node->inputs[0], 0), most = most_rows(node);
    struct chunk chunk = {call, th_dim(node->inputs[0], 1), th_dim(node->inputs[1], 0),
                          logits_stride(node), .logits = call->workspace};
    chunk.x = chunk.logits + most * chunk.stride;
    chunk.losses = chunk.x + most * chunk.in;
    chunk.correct = chunk.losses + rows;
    chunk.rows = (int32_t *)(chunk.correct + rows);
    int64_t picked = pick_rows(&chunk, rows);
    for (int64_t left = picked; left > 0; left -= chunk.count, chunk.rows += chunk.count) {
        chunk.count = th_divide_up(left, th_divide_up(left, most));
        run_chunk(&chunk, left == picked);
    }
    if (call->at.outputs[TH_LOSS_SUM])
        *(float *)call->at.outputs[TH_LOSS_SUM] = call->kernels->sum(chunk.losses, rows);
    if (call->at.outputs[TH_LOSS_CORRECT])
        *(float *)call->at.outputs[TH_LOSS_CORRECT] = call->kernels->sum(chunk.correct, rows);
}
