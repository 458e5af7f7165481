/* The composites that pass over their operands once: norms, activations, dropout, RoPE and Adam. */
#include "nodes.h"

#include <string.h>

static int64_t elements_of(const struct call *call)
{
    return th_elements(call->node->inputs[0]->shape);
}

static const float *input_at(const struct call *call, int input, int64_t index)
{
    return (const float *)call->at.inputs[input] + index;
}

static float *output_at(const struct call *call, int output, int64_t index)
{
    return (float *)call->at.outputs[output] + index;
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

int64_t norm_gradient_workspace(const struct call *call)
{
    return norm_tasks(call) * 2 * th_dim(call->node->inputs[0], 1);
}

static void norm_task(const void *context, int64_t task)
{
    const struct call *call = context;
    const th_node *node = call->node;
    struct span span = span_of(task, norm_task_rows(call), th_dim(node->inputs[0], 0));
    int64_t width = th_dim(node->inputs[0], 1), first = span.first * width;
    struct norm_rows rows = {span.count,
                             width,
                             node->numbers[0],
                             (node->flags & TH_NORM_RMS) != 0,
                             .x = input_at(call, 0, first),
                             .gain = call->at.inputs[1]};
    if (node->op == TH_OP_NORM) {
        rows.bias = call->at.inputs[2];
        rows.y = output_at(call, 0, first);
        call->kernels->norm(&rows);
        return;
    }
    rows.dy = input_at(call, 2, first);
    rows.dx = output_at(call, 0, first);
    rows.dgain = memset(call->workspace + task * 2 * width, 0, 2 * (size_t)width * sizeof(float));
    rows.dbias = rows.dgain + width;
    call->kernels->norm_gradient(&rows);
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
        add_rows(call, sums, call->workspace + i * width, norm_tasks(call), 2 * width, width);
    }
}

static void activation_task(const void *context, int64_t task)
{
    const struct call *call = context;
    struct span span = span_of(task, TASK_ELEMENTS, elements_of(call));
    const float *x = input_at(call, 0, span.first);
    float *y = output_at(call, 0, span.first);
    if (call->node->op == TH_OP_ACTIVATION)
        call->kernels->activation(call->node->flags, y, x, span.count);
    else
        call->kernels->activation_gradient(call->node->flags, y, x, input_at(call, 1, span.first),
                                           span.count);
}

void run_activation(const struct call *call)
{
    parallel_for(call->threads, th_divide_up(elements_of(call), TASK_ELEMENTS), activation_task,
                 call);
}

static void dropout_task(const void *context, int64_t task)
{
    const struct call *call = context;
    int64_t width = th_dim(call->node->inputs[0], -1);
    struct span span = span_of(task, rows_per_task(width), elements_of(call) / width);
    for (int64_t line = span.first; line < span.first + span.count; line++) {
        th_random_run run = th_random_line(call->at.inputs[1], call->node->stream,
                                           call->at.inputs[2], call->node->inputs[0]->shape, line);
        call->kernels->dropout(run, 0, call->node->numbers[0], output_at(call, 0, line * width),
                               input_at(call, 0, line * width), width);
    }
}

void run_dropout(const struct call *call)
{
    int64_t width = th_dim(call->node->inputs[0], -1);
    parallel_for(call->threads, th_divide_up(elements_of(call) / width, rows_per_task(width)),
                 dropout_task, call);
}

static void rope_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value x = call->node->inputs[0];
    int64_t heads = th_dim(x, 2), pairs = th_dim(x, 3) / 2, width = heads * 2 * pairs;
    struct span span = span_of(task, rows_per_task(width), elements_of(call) / width);
    for (int64_t token = span.first; token < span.first + span.count; token++) {
        int64_t angles = token % th_dim(x, 1) * pairs;
        call->kernels->rope(output_at(call, 0, token * width), input_at(call, 0, token * width),
                            input_at(call, 1, angles), input_at(call, 2, angles),
                            call->node->numbers[0], heads, pairs);
    }
}

void run_rope(const struct call *call)
{
    int64_t width = th_dim(call->node->inputs[0], 2) * th_dim(call->node->inputs[0], 3);
    parallel_for(call->threads, th_divide_up(elements_of(call) / width, rows_per_task(width)),
                 rope_task, call);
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
        .gradient_scale = *input_at(call, TH_ADAM_GRADIENT_SCALE, 0),
        .step_size = *input_at(call, TH_ADAM_STEP_SIZE, 0),
        .epsilon = *input_at(call, TH_ADAM_EPSILON, 0),
        .decay = *input_at(call, TH_ADAM_DECAY, 0),
        .l2 = *input_at(call, TH_ADAM_L2, 0),
        .weight = call->at.inputs[TH_ADAM_WEIGHT],
        .gradient = call->at.inputs[TH_ADAM_GRADIENT],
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
