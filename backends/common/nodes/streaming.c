/* The composites that pass over their operands once: norms, activations, dropout, RoPE and Adam. */
#include "nodes.h"

#include <string.h>

static int64_t elements_of(const struct call *call)
{
    return th_elements(call->node->inputs[0]->shape);
}

static const float *fp32_input(const struct call *call, int input)
{
    return call->at.inputs[input];
}

/* ---- Norms and RoPE need whole rows, so their buffers for bf16 are in the workspace. */

static int64_t buffer_workspace(const struct call *call, int64_t floats)
{
    return call->threads * th_round_up(floats, 16);
}

static float *thread_buffer(const struct call *call, int64_t floats)
{
    return call->workspace + parallel_thread() * th_round_up(floats, 16);
}

/* The gradient keeps two partial sums for each task, so the tasks are limited. */
static int64_t norm_task_rows(const struct call *call)
{
    enum { MAX_TASKS = 128 };
    th_value x = call->node->inputs[0];
    return th_max(rows_per_task(th_dim(x, 1)), th_divide_up(th_dim(x, 0), MAX_TASKS));
}

static int64_t norm_tasks(const struct call *call)
{
    return th_divide_up(th_dim(call->node->inputs[0], 0), norm_task_rows(call));
}

/* A kernel gets as many rows at once as fill a buffer. There is one for x and one for dy. */
static int64_t norm_buffer_floats(const struct call *call)
{
    return th_round_up(BUFFER_FLOATS, th_dim(call->node->inputs[0], 1));
}

/* The tasks' partial sums, [tasks, 2, width], follow the buffers. */
static int64_t norm_sums_at(const struct call *call, int64_t task)
{
    return buffer_workspace(call, 2 * norm_buffer_floats(call)) +
           task * 2 * th_dim(call->node->inputs[0], 1);
}

int64_t norm_workspace(const struct call *call)
{
    return norm_sums_at(call, call->node->op == TH_OP_NORM ? 0 : norm_tasks(call));
}

/* The kernels may write over x, as they read each element last for its own result. */
static void normalize(const struct call *call, struct norm_rows rows, int64_t at, float *x_buffer,
                      float *dy_buffer)
{
    int64_t count = rows.rows * rows.width;
    struct sink y = output_at(call, 0, at);
    rows.x = read_floats(call->kernels, input_at(call, 0, at), count, x_buffer);
    rows.y = rows.dx = floats_for(y, x_buffer);
    if (call->node->op == TH_OP_NORM) {
        call->kernels->norm(&rows);
    } else {
        rows.dy = read_floats(call->kernels, input_at(call, 2, at), count, dy_buffer);
        call->kernels->norm_gradient(&rows);
    }
    write_floats(call->kernels, y, rows.y, count);
}

static void norm_task(const void *context, int64_t task)
{
    const struct call *call = context;
    const th_node *node = call->node;
    struct span span = span_of(task, norm_task_rows(call), th_dim(node->inputs[0], 0));
    int64_t width = th_dim(node->inputs[0], 1), floats = norm_buffer_floats(call);
    struct norm_rows rows = {.width = width,
                             .epsilon = node->numbers[0],
                             .rms = (node->flags & TH_NORM_RMS) != 0,
                             .gain = fp32_input(call, 1)};
    if (node->op == TH_OP_NORM) {
        rows.bias = fp32_input(call, 2);
    } else {
        rows.dgain = call->workspace + norm_sums_at(call, task);
        rows.dbias = rows.dgain + width;
        memset(rows.dgain, 0, 2 * (size_t)width * sizeof(float));
    }
    float *buffers = thread_buffer(call, 2 * floats);
    for (int64_t row = span.first, end = row + span.count; row < end; row += rows.rows) {
        rows.rows = th_min(floats / width, end - row);
        normalize(call, rows, row * width, buffers, buffers + floats);
    }
}

void run_norm(const struct call *call)
{
    parallel_for(call->threads, norm_tasks(call), norm_task, call);
}

void run_norm_gradient(const struct call *call)
{
    int64_t width = th_dim(call->node->inputs[0], 1);
    run_norm(call);
    for (int i = 0; i < 2; i++) {
        float *sums = memset(call->at.outputs[1 + i], 0, (size_t)width * sizeof(float));
        add_rows(call, sums, (struct source){call->workspace + norm_sums_at(call, 0) + i * width},
                 norm_tasks(call), 2 * width, width);
    }
}

int64_t rope_workspace(const struct call *call)
{
    th_value x = call->node->inputs[0];
    return buffer_workspace(call, th_dim(x, 2) * th_dim(x, 3));
}

static void rope_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value x = call->node->inputs[0];
    int64_t heads = th_dim(x, 2), pairs = th_dim(x, 3) / 2, width = heads * 2 * pairs;
    float *buffer = thread_buffer(call, width);
    struct span span = span_of(task, rows_per_task(width), elements_of(call) / width);
    for (int64_t token = span.first; token < span.first + span.count; token++) {
        int64_t angles = token % th_dim(x, 1) * pairs, at = token * width;
        float *y = floats_for(output_at(call, 0, at), buffer);
        call->kernels->rope(y, read_floats(call->kernels, input_at(call, 0, at), width, buffer),
                            fp32_input(call, 1) + angles, fp32_input(call, 2) + angles,
                            call->node->numbers[0], heads, pairs);
        write_floats(call->kernels, output_at(call, 0, at), y, width);
    }
}

void run_rope(const struct call *call)
{
    int64_t width = th_dim(call->node->inputs[0], 2) * th_dim(call->node->inputs[0], 3);
    parallel_for(call->threads, th_divide_up(elements_of(call) / width, rows_per_task(width)),
                 rope_task, call);
}

/* ---- The others */

static void activation_task(const void *context, int64_t task)
{
    const struct call *call = context;
    const struct kernels *kernels = call->kernels;
    _Alignas(64) float buffers[2][BUFFER_FLOATS];
    struct span span = span_of(task, TASK_ELEMENTS, elements_of(call));
    for (int64_t at = span.first, end = at + span.count; at < end; at += BUFFER_FLOATS) {
        int64_t count = th_min(BUFFER_FLOATS, end - at);
        const float *x = read_floats(kernels, input_at(call, 0, at), count, buffers[0]);
        const float *dy = read_floats(kernels, input_at(call, 1, at), count, buffers[1]);
        float *y = floats_for(output_at(call, 0, at), buffers[0]);
        if (call->node->op == TH_OP_ACTIVATION)
            kernels->activation(call->node->flags, y, x, count);
        else
            kernels->activation_gradient(call->node->flags, y, x, dy, count);
        write_floats(kernels, output_at(call, 0, at), y, count);
    }
}

static void write_product(const struct call *call, struct sink y, const float *a, const float *b,
                          int64_t count, float *buffer)
{
    float *product = floats_for(y, buffer);
    call->kernels->map(TH_OP_MUL, product, (const float *[]){a, b, NULL}, count);
    write_floats(call->kernels, y, product, count);
}

/* What lies between the activation and its mul stays in the cache. */
static void gate_task(const void *context, int64_t task)
{
    const struct call *call = context;
    const struct kernels *kernels = call->kernels;
    _Alignas(64) float buffers[3][BUFFER_FLOATS], between[BUFFER_FLOATS];
    struct span span = span_of(task, TASK_ELEMENTS, elements_of(call));
    for (int64_t at = span.first, end = at + span.count; at < end; at += BUFFER_FLOATS) {
        int64_t count = th_min(BUFFER_FLOATS, end - at);
        const float *x = read_floats(kernels, input_at(call, 0, at), count, buffers[0]);
        const float *dy = read_floats(kernels, input_at(call, 1, at), count, buffers[1]);
        const float *factor =
            read_floats(kernels, input_at(call, TH_FUSED_FACTOR, at), count, buffers[2]);
        kernels->activation(call->node->flags, between, x, count);
        if (call->node->op == TH_OP_ACTIVATION) {
            write_product(call, output_at(call, 0, at), between, factor, count, between);
            continue;
        }
        write_product(call, output_at(call, TH_FUSED_DFACTOR, at), between, dy, count, between);
        kernels->map(TH_OP_MUL, between, (const float *[]){dy, factor, NULL}, count);
        float *dx = floats_for(output_at(call, 0, at), between);
        kernels->activation_gradient(call->node->flags, dx, x, between, count);
        write_floats(kernels, output_at(call, 0, at), dx, count);
    }
}

void run_activation(const struct call *call)
{
    parallel_for(call->threads, th_divide_up(elements_of(call), TASK_ELEMENTS),
                 call->node->inputs[TH_FUSED_FACTOR] ? gate_task : activation_task, call);
}

static void drop_line(const struct call *call, th_random_run run, int64_t start, int64_t width)
{
    _Alignas(64) float buffer[BUFFER_FLOATS];
    for (int64_t done = 0; done < width; done += BUFFER_FLOATS) {
        int64_t count = th_min(BUFFER_FLOATS, width - done);
        const float *x = read_floats(call->kernels, input_at(call, 0, start + done), count, buffer);
        float *y = floats_for(output_at(call, 0, start + done), buffer);
        call->kernels->dropout(run, done, call->node->numbers[0], y, x, count);
        write_floats(call->kernels, output_at(call, 0, start + done), y, count);
    }
}

static void dropout_task(const void *context, int64_t task)
{
    const struct call *call = context;
    int64_t width = th_dim(call->node->inputs[0], -1);
    struct span span = span_of(task, rows_per_task(width), elements_of(call) / width);
    for (int64_t line = span.first; line < span.first + span.count; line++) {
        th_random_run run = th_random_line(call->at.inputs[1], call->node->stream,
                                           call->at.inputs[2], call->node->inputs[0]->shape, line);
        drop_line(call, run, line * width, width);
    }
}

void run_dropout(const struct call *call)
{
    int64_t width = th_dim(call->node->inputs[0], -1);
    parallel_for(call->threads, th_divide_up(elements_of(call) / width, rows_per_task(width)),
                 dropout_task, call);
}

/* An element moves seven floats here, so a large team may take smaller tasks. */
static int64_t adam_task_elements(const struct call *call)
{
    int64_t share = th_round_up(th_divide_up(elements_of(call), call->threads), TASK_ELEMENTS / 8);
    return elements_of(call) > TASK_ELEMENTS ? th_min(share, TASK_ELEMENTS) : TASK_ELEMENTS;
}

static void adam_task(const void *context, int64_t task)
{
    const struct call *call = context;
    const float *numbers = call->node->numbers;
    struct adam_step step = {
        numbers[0],
        numbers[1],
        numbers[2],
        numbers[3],
        .gradient_scale = *fp32_input(call, TH_ADAM_GRADIENT_SCALE),
        .step_size = *fp32_input(call, TH_ADAM_STEP_SIZE),
        .epsilon = *fp32_input(call, TH_ADAM_EPSILON),
        .decay = *fp32_input(call, TH_ADAM_DECAY),
        .l2 = *fp32_input(call, TH_ADAM_L2),
        .weight = call->at.inputs[TH_ADAM_WEIGHT],
        .gradient = call->at.inputs[TH_ADAM_GRADIENT],
        .dither = call->at.inputs[TH_ADAM_DITHER],
        .mean = call->at.inputs[TH_ADAM_MEAN],
        .variance = call->at.inputs[TH_ADAM_VARIANCE],
        .new_weight = call->at.outputs[0],
        .new_mean = call->at.outputs[1],
        .new_variance = call->at.outputs[2],
    };
    struct span span = span_of(task, adam_task_elements(call), elements_of(call));
    call->kernels->adam(&step, span.first, span.count);
}

void run_adam(const struct call *call)
{
    parallel_for(call->threads, th_divide_up(elements_of(call), adam_task_elements(call)),
                 adam_task, call);
}
