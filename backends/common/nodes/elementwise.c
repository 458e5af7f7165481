/* Elementwise primitives on any strides. An operand that does not lie in a line is gathered into a
 * small buffer first, so the kernels see only dense runs. */
#include "nodes.h"

#include <trainhost/reference.h>

enum { MAX_OPERANDS = 3, RUN = 1024 };

struct walk {
    const struct call *call;
    int operand_count;
    th_tensor operands[MAX_OPERANDS]; /* with contiguous axes merged */
    int64_t elements, width;
};

static bool axes_merge(const struct walk *w, int kept, int axis)
{
    for (int i = 0; i < w->operand_count; i++) {
        const th_tensor *x = &w->operands[i];
        if (x->strides[kept] != x->strides[axis] * x->shape.dims[axis])
            return false;
    }
    return true;
}

static void merge_axes(struct walk *w)
{
    th_shape shape = w->operands[0].shape;
    int rank = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 1)
            continue;
        bool merges = rank > 0 && axes_merge(w, rank - 1, axis);
        rank += !merges;
        for (int i = 0; i < w->operand_count; i++) {
            th_tensor *x = &w->operands[i];
            x->shape.dims[rank - 1] = shape.dims[axis] * (merges ? x->shape.dims[rank - 1] : 1);
            x->strides[rank - 1] = x->strides[axis];
        }
    }
    for (int i = 0; i < w->operand_count; i++)
        w->operands[i].shape = rank ? w->operands[i].shape : TH_SHAPE(1);
    for (int i = 0; i < w->operand_count; i++)
        w->operands[i].shape.rank = rank ? rank : 1;
    w->width = th_dim(&w->operands[0], -1);
}

static const float *dense_run(th_value x, const void *data, int64_t index, int64_t count,
                              float *buffer)
{
    int64_t offset = th_element_offset(x, index), stride = x->strides[x->shape.rank - 1];
    const float *from = (const float *)data + offset;
    if (stride == 1)
        return from;
    if (stride == 0)
        for (int64_t i = 0; i < count; i++)
            buffer[i] = *from;
    else
        for (int64_t i = 0; i < count; i++)
            buffer[i] = from[i * stride];
    return buffer;
}

static void elementwise_task(const void *context, int64_t task)
{
    const struct walk *w = context;
    const struct call *call = w->call;
    float buffers[MAX_OPERANDS][RUN];
    struct span span = span_of(task, TASK_ELEMENTS, w->elements);
    for (int64_t index = span.first, count; index < span.first + span.count; index += count) {
        count = th_min(th_min(RUN, w->width - index % w->width), span.first + span.count - index);
        const float *runs[MAX_OPERANDS] = {0};
        for (int i = 0; i < w->operand_count; i++)
            runs[i] = dense_run(&w->operands[i], call->at.inputs[i], index, count, buffers[i]);
        call->kernels->map(call->node->op, (float *)call->at.outputs[0] + index, runs, count);
    }
}

static void widen_task(const void *context, int64_t task)
{
    const struct call *call = context;
    struct span span = span_of(task, TASK_ELEMENTS, th_elements(call->node->inputs[0]->shape));
    const uint16_t *restrict from = (const uint16_t *)call->at.inputs[0] + span.first;
    uint32_t *restrict to = (uint32_t *)call->at.outputs[0] + span.first;
    for (int64_t i = 0; i < span.count; i++)
        to[i] = (uint32_t)from[i] << 16;
}

void run_elementwise(const struct call *call)
{
    const th_node *node = call->node;
    th_value x = node->inputs[0];
    if (x->type == TH_BF16 && node->outputs[0]->type == TH_F32 && th_is_dense(x)) {
        parallel_for(call->threads, th_divide_up(th_elements(x->shape), TASK_ELEMENTS), widen_task,
                     call);
        return;
    }
    if (node->inputs[0]->type != TH_F32 || node->outputs[0]->type != TH_F32) {
        th_reference_run(node, &call->at); /* other casts are of ids and positions, and small */
        return;
    }
    struct walk w = {.call = call, .elements = th_elements(node->outputs[0]->shape)};
    for (; w.operand_count < MAX_OPERANDS && node->inputs[w.operand_count]; w.operand_count++)
        w.operands[w.operand_count] = *node->inputs[w.operand_count];
    merge_axes(&w);
    parallel_for(call->threads, th_divide_up(w.elements, TASK_ELEMENTS), elementwise_task, &w);
}

void copy_dense(const struct call *call, th_value x, const void *from, float *to)
{
    th_tensor dense = th_dense_tensor(TH_F32, x->shape);
    th_node node = {.op = TH_OP_COPY, .inputs = {x}, .outputs = {&dense}};
    run_elementwise(&(struct call){&node, {{from}, {to}}, call->kernels, call->threads, NULL});
}
