/* Gather, the two scatters, and concatenation. */
#include "nodes.h"

#include <string.h>

/* The row that id number i picks, or -1. */
static int64_t picked_row(const struct call *call, int64_t i)
{
    int32_t id = ((const int32_t *)call->at.inputs[1])[i * call->node->inputs[1]->strides[0]];
    return id >= 0 && id < th_dim(call->node->inputs[0], 0) ? id : -1;
}

static void gather_row(const struct call *call, struct sink y, int64_t row)
{
    th_value table = call->node->inputs[0];
    int64_t width = th_dim(table, 1);
    _Alignas(64) float buffer[BUFFER_FLOATS];
    for (int64_t column = 0; column < width; column += BUFFER_FLOATS) {
        int64_t count = th_min(BUFFER_FLOATS, width - column);
        struct source x = input_at(call, 0, row * table->strides[0] + column * table->strides[1]);
        write_floats(call->kernels, sink_at(y, column),
                     read_strided(call, x, table->strides[1], count, buffer), count);
    }
}

static void gather_task(const void *context, int64_t task)
{
    const struct call *call = context;
    int64_t width = th_dim(call->node->inputs[0], 1);
    struct span span = span_of(task, rows_per_task(width), th_dim(call->node->inputs[1], 0));
    for (int64_t i = span.first; i < span.first + span.count; i++) {
        struct sink y = output_at(call, 0, i * width);
        ASSUME_PRESENT(y.data);
        int64_t row = picked_row(call, i);
        if (row < 0)
            memset(y.data, 0, (size_t)(width * element_bytes(y.type)));
        else
            gather_row(call, y, row);
    }
}

void run_gather(const struct call *call)
{
    th_value y = call->node->outputs[0];
    parallel_for(call->threads, th_divide_up(th_dim(y, 0), rows_per_task(th_dim(y, 1))),
                 gather_task, call);
}

static int64_t scatter_columns(const struct call *call)
{
    th_value rows = call->node->inputs[2];
    return columns_per_task(th_dim(rows, 1),
                            th_elements(rows->shape) > TASK_ELEMENTS ? call->threads : 1);
}

/* Tasks take columns, so repeated ids are added in order. */
static void scatter_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value rows = call->node->inputs[2];
    int64_t width = th_dim(rows, 1), stride = rows->strides[1];
    struct span span = span_of(task, scatter_columns(call), width);
    for (int64_t i = 0; i < th_dim(rows, 0); i++) {
        int64_t row = picked_row(call, i);
        if (row < 0)
            continue;
        float *to = (float *)call->at.outputs[0] + row * width;
        const float *from = (const float *)call->at.inputs[2] + i * rows->strides[0];
        if (call->node->op == TH_OP_SCATTER)
            memcpy(to + span.first, from + span.first, (size_t)span.count * sizeof *to);
        else
            for (int64_t column = span.first; column < span.first + span.count; column++)
                to[column] += from[column * stride];
    }
}

void run_scatter(const struct call *call)
{
    th_value base = call->node->inputs[0];
    if (call->at.inputs[0] != call->at.outputs[0])
        copy_dense(call, base, call->at.inputs[0], call->at.outputs[0]);
    parallel_for(call->threads, th_divide_up(th_dim(base, 1), scatter_columns(call)), scatter_task,
                 call);
}

/* A task takes a span of the result, since there may be only one row. */
static void concatenate_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value y = call->node->outputs[0];
    struct span span = span_of(task, TASK_ELEMENTS, th_elements(y->shape));
    for (int64_t index = span.first, end = index + span.count, count; index < end; index += count) {
        int64_t row = index / th_dim(y, 1), column = index % th_dim(y, 1), width;
        int part = 0;
        for (; column >= (width = th_dim(call->node->inputs[part], 1)); part++)
            column -= width;
        count = th_min(width - column, end - index);
        memcpy((float *)call->at.outputs[0] + index,
               (const float *)call->at.inputs[part] + row * width + column,
               (size_t)count * sizeof(float));
    }
}

void run_concatenate(const struct call *call)
{
    int64_t count = th_elements(call->node->outputs[0]->shape);
    parallel_for(call->threads, th_divide_up(count, TASK_ELEMENTS), concatenate_task, call);
}
