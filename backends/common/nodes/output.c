/* The output layer with its loss, a chunk of rows at a time: logits, loss, gradients. Rows that
 * weigh nothing, such as a chat's prompts, are left out. */
#include "nodes.h"

#include <string.h>

/* A chunk's rows in the model's output layer, or in its teacher's. */
struct layer {
    int input;                   /* the number of its x; the weight and the bias follow */
    int64_t in, classes, stride; /* all 0 for a teacher that is absent */
    float cap;
    float *logits, *x; /* the model's turn into their gradients */
};

struct chunk {
    const struct call *call;
    struct layer model, teacher;
    int64_t count;
    int32_t *rows;                         /* which rows they are */
    float *losses, *correct, *divergences; /* for all rows, and weighted */
};

static struct layer layer_of(const th_node *node, int input, int64_t classes, float cap)
{
    return (struct layer){input, th_dim(node->inputs[input], 1), classes, th_round_up(classes, 16),
                          cap};
}

static struct chunk empty_chunk(const struct call *call)
{
    const th_node *node = call->node;
    float cap = node->flags & TH_LOSS_SOFT_CAP ? node->numbers[TH_LOSS_CAP] : 0;
    struct chunk chunk = {call,
                          layer_of(node, TH_LOSS_X, th_dim(node->inputs[TH_LOSS_WEIGHT], 0), cap)};
    if (node->flags & TH_LOSS_TEACHER)
        chunk.teacher =
            layer_of(node, TH_LOSS_TEACHER_X, (int64_t)node->numbers[TH_LOSS_SHARED_CLASSES],
                     node->numbers[TH_LOSS_TEACHER_CAP]);
    return chunk;
}

static int64_t row_floats(const struct chunk *chunk)
{
    return chunk->model.stride + chunk->model.in + chunk->teacher.stride + chunk->teacher.in;
}

/* Every chunk reads all the weights and their gradient, so few rows would be bound by memory. A
 * teacher doubles the room that a row takes, so there are then half as many. */
static int64_t most_rows(const struct chunk *chunk)
{
    enum { MIN_ROWS = 512, CACHED_FLOATS = 1 << 20 };
    int64_t fewest = chunk->teacher.classes ? MIN_ROWS / 2 : MIN_ROWS;
    return th_min(th_dim(chunk->call->node->inputs[TH_LOSS_X], 0),
                  th_max(fewest, CACHED_FLOATS / row_floats(chunk)));
}

int64_t output_loss_workspace(const struct call *call)
{
    struct chunk chunk = empty_chunk(call);
    return most_rows(&chunk) * row_floats(&chunk) + 4 * th_dim(call->node->inputs[TH_LOSS_X], 0);
}

static void divide_workspace(struct chunk *chunk, int64_t rows)
{
    int64_t most = most_rows(chunk);
    chunk->model.logits = chunk->call->workspace;
    chunk->teacher.logits = chunk->model.logits + most * chunk->model.stride;
    chunk->model.x = chunk->teacher.logits + most * chunk->teacher.stride;
    chunk->teacher.x = chunk->model.x + most * chunk->model.in;
    chunk->losses = chunk->teacher.x + most * chunk->teacher.in;
    chunk->correct = chunk->losses + rows;
    chunk->divergences = chunk->correct + rows;
    chunk->rows = (int32_t *)(chunk->divergences + rows);
}

/* ---- One row: number `i` of the chunk */

/* 0 if the node lacks that input. */
static float weight_of(const struct call *call, int input, int64_t row)
{
    const float *weights = call->at.inputs[input];
    return weights ? weights[row] : 0;
}

static bool learns(const struct call *call)
{
    void *const *outputs = call->at.outputs;
    return outputs[TH_LOSS_DX] || outputs[TH_LOSS_DWEIGHT] || outputs[TH_LOSS_DBIAS];
}

static float *capped_logits(const struct chunk *chunk, const struct layer *layer, int64_t i)
{
    float *logits = layer->logits + i * layer->stride;
    if (layer->cap != 0)
        chunk->call->kernels->soft_cap(logits, layer->classes, layer->cap);
    return logits;
}

/* Turns the logits into their gradient. */
static void take_cross_entropy(const struct chunk *chunk, int64_t i, float *logits)
{
    const struct call *call = chunk->call;
    int64_t row = chunk->rows[i], classes = chunk->model.classes;
    float weight = weight_of(call, TH_LOSS_ROW_WEIGHTS, row);
    float *entropies = call->at.outputs[TH_LOSS_ENTROPY];
    if (weight == 0) { /* only the teacher counts here */
        memset(logits, 0, (size_t)classes * sizeof *logits);
        return;
    }
    if (entropies)
        entropies[row] = weight * call->kernels->entropy(logits, classes);
    int32_t label = ((const int32_t *)call->at.inputs[TH_LOSS_LABELS])[row];
    struct row_loss loss = call->kernels->cross_entropy(logits, classes, label, weight,
                                                        chunk->model.cap, learns(call));
    chunk->losses[row] = weight * loss.cross_entropy;
    chunk->correct[row] = loss.correct ? weight : 0;
}

/* Returns its gradient, which takes the place of the teacher's logits; or null if there is none. */
static const float *take_divergence(const struct chunk *chunk, int64_t i, const float *logits)
{
    const struct call *call = chunk->call;
    float weight = weight_of(call, TH_LOSS_TEACHER_ROW_WEIGHTS, chunk->rows[i]);
    if (weight == 0)
        return NULL;
    struct row_pair pair = {.student = logits,
                            .teacher = capped_logits(chunk, &chunk->teacher, i),
                            .count = chunk->teacher.classes,
                            .weight = weight,
                            .temperature = call->node->numbers[TH_LOSS_TEMPERATURE],
                            .beta = call->node->numbers[TH_LOSS_BETA],
                            .cap = chunk->model.cap,
                            .gradient = learns(call)};
    chunk->divergences[chunk->rows[i]] = weight * call->kernels->divergence(&pair);
    return pair.gradient ? pair.teacher : NULL;
}

/* ---- One chunk */

static void softmax_task(const void *context, int64_t task)
{
    const struct chunk *chunk = context;
    struct span span = span_of(task, rows_per_task(chunk->model.stride), chunk->count);
    for (int64_t i = span.first; i < span.first + span.count; i++) {
        float *logits = capped_logits(chunk, &chunk->model, i);
        const float *from_teacher = take_divergence(chunk, i, logits);
        take_cross_entropy(chunk, i, logits);
        if (from_teacher)
            chunk->call->kernels->map(TH_OP_ADD, logits,
                                      (const float *[]){logits, from_teacher, NULL},
                                      chunk->teacher.classes);
    }
}

static void take_row(const struct chunk *chunk, const struct layer *layer, int64_t i)
{
    chunk->call->kernels->convert((struct sink){layer->x + i * layer->in},
                                  input_at(chunk->call, layer->input, chunk->rows[i] * layer->in),
                                  layer->in);
}

static void take_rows_task(const void *context, int64_t task)
{
    const struct chunk *chunk = context;
    struct span span = span_of(task, rows_per_task(chunk->model.in), chunk->count);
    for (int64_t i = span.first; i < span.first + span.count; i++) {
        take_row(chunk, &chunk->model, i);
        if (chunk->teacher.classes)
            take_row(chunk, &chunk->teacher, i);
    }
}

static void return_rows_task(const void *context, int64_t task)
{
    const struct chunk *chunk = context;
    int64_t in = chunk->model.in;
    struct span span = span_of(task, rows_per_task(in), chunk->count);
    for (int64_t i = span.first; i < span.first + span.count; i++)
        write_floats(chunk->call->kernels, output_at(chunk->call, TH_LOSS_DX, chunk->rows[i] * in),
                     chunk->model.x + i * in, in);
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
    const struct layer *l = &chunk->model;
    int64_t rows = chunk->count, in = l->in;
    float *dweight = call->at.outputs[TH_LOSS_DWEIGHT], *dbias = call->at.outputs[TH_LOSS_DBIAS];
    struct matrix dlogits = {l->logits, l->stride, 1}, x = {l->x, in, 1};
    struct matrix across = {l->logits, 1, l->stride};
    struct matrix weight = {call->at.inputs[TH_LOSS_WEIGHT], in, 1,
                            call->node->inputs[TH_LOSS_WEIGHT]->type};
    if (dweight)
        gemm_run(call->team, &(struct gemm){l->classes, in, rows, across, x, dweight, in,
                                            .addend = first ? sum_so_far(call) : dweight});
    if (dbias)
        add_rows(call, dbias, (struct source){l->logits}, rows, l->stride, l->classes);
    if (!call->at.outputs[TH_LOSS_DX])
        return;
    gemm_run(call->team, &(struct gemm){rows, in, l->classes, dlogits, weight, l->x, in});
    each_row(chunk, in, return_rows_task);
}

static void compute_logits(const struct chunk *chunk, const struct layer *l)
{
    const struct call *call = chunk->call;
    struct matrix x = {l->x, l->in, 1};
    struct matrix weight = {call->at.inputs[l->input + 1], 1, l->in,
                            call->node->inputs[l->input + 1]->type};
    gemm_run(call->team, &(struct gemm){chunk->count, l->classes, l->in, x, weight, l->logits,
                                        l->stride, call->at.inputs[l->input + 2]});
}

static void run_chunk(const struct chunk *chunk, bool first)
{
    each_row(chunk, chunk->model.in, take_rows_task);
    compute_logits(chunk, &chunk->model);
    if (chunk->teacher.classes)
        compute_logits(chunk, &chunk->teacher);
    each_row(chunk, chunk->model.stride, softmax_task);
    add_gradients(chunk, first);
}

/* ---- All rows */

static void clear(struct sink y, int64_t count)
{
    if (y.data)
        memset(y.data, 0, (size_t)(count * element_bytes(y.type)));
}

/* Lists the rows that weigh something, and clears what the others would have written. */
static int64_t pick_rows(const struct chunk *chunk, int64_t rows)
{
    const struct call *call = chunk->call;
    int64_t count = 0, in = chunk->model.in;
    for (int32_t row = 0; row < rows; row++) {
        chunk->losses[row] = chunk->correct[row] = chunk->divergences[row] = 0;
        if (weight_of(call, TH_LOSS_ROW_WEIGHTS, row) != 0 ||
            weight_of(call, TH_LOSS_TEACHER_ROW_WEIGHTS, row) != 0)
            chunk->rows[count++] = row;
        else
            clear(output_at(call, TH_LOSS_DX, row * in), in);
    }
    clear(output_at(call, TH_LOSS_ENTROPY, 0), rows);
    clear(output_at(call, TH_LOSS_DBIAS, 0), chunk->model.classes);
    if (count == 0 && !sum_so_far(call))
        clear(output_at(call, TH_LOSS_DWEIGHT, 0), chunk->model.classes * in);
    return count;
}

static void give(const struct call *call, int output, const float *values, int64_t count)
{
    if (call->at.outputs[output])
        memcpy(call->at.outputs[output], values, (size_t)count * sizeof *values);
}

static void give_losses(const struct chunk *chunk, int64_t rows)
{
    const struct call *call = chunk->call;
    float cross_entropy = call->kernels->sum(chunk->losses, rows);
    float divergence = call->kernels->sum(chunk->divergences, rows);
    float correct = call->kernels->sum(chunk->correct, rows), loss = cross_entropy + divergence;
    if (call->node->flags & TH_LOSS_BY_ROW)
        give(call, TH_LOSS_SUM, chunk->losses, rows);
    else
        give(call, TH_LOSS_SUM, &loss, 1);
    give(call, TH_LOSS_CORRECT, &correct, 1);
    give(call, TH_LOSS_CROSS_ENTROPY, &cross_entropy, 1);
    give(call, TH_LOSS_DIVERGENCE, &divergence, 1);
}

void run_output_loss(const struct call *call)
{
    struct chunk chunk = empty_chunk(call);
    int64_t rows = th_dim(call->node->inputs[TH_LOSS_X], 0), most = most_rows(&chunk);
    divide_workspace(&chunk, rows);
    int64_t picked = pick_rows(&chunk, rows);
    for (int64_t left = picked; left > 0; left -= chunk.count, chunk.rows += chunk.count) {
        chunk.count = th_divide_up(left, th_divide_up(left, most));
        run_chunk(&chunk, left == picked);
    }
    give_losses(&chunk, rows);
}
