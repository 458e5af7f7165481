/* Elementwise primitives on any strides. An operand that is bf16, or does not lie in a line, is
 * gathered into a small buffer first, so the kernels see only dense runs of fp32. */
#include "nodes.h"

#include <trainhost/reference.h>

enum { MAX_OPERANDS = 3 };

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

const float *read_strided(const struct call *call, struct source x, int64_t stride, int64_t count,
                          float *buffer)
{
    ASSUME_PRESENT(x.data);
    const float *fp32 = x.data;
    const uint16_t *bf16 = x.data;
    if (stride == 1)
        return read_floats(call->kernels, x, count, buffer);
    if (x.type == TH_BF16)
        for (int64_t i = 0; i < count; i++)
            buffer[i] = th_bf16_to_float(bf16[i * stride]);
    else if (stride == 0)
        for (int64_t i = 0; i < count; i++)
            buffer[i] = *fp32;
    else
        for (int64_t i = 0; i < count; i++)
            buffer[i] = fp32[i * stride];
    return buffer;
}

static void map_run(const struct walk *w, int64_t index, int64_t count)
{
    const struct call *call = w->call;
    _Alignas(64) float buffers[MAX_OPERANDS][BUFFER_FLOATS];
    struct sink y = output_at(call, 0, index);
    float *result = floats_for(y, buffers[0]);
    const float *runs[MAX_OPERANDS] = {0};
    bool copies = call->node->op == TH_OP_COPY;
    for (int i = 0; i < w->operand_count; i++) {
        th_value x = &w->operands[i];
        runs[i] = read_strided(call, input_at(call, i, th_element_offset(x, index)),
                               x->strides[x->shape.rank - 1], count, copies ? result : buffers[i]);
    }
    if (!copies)
        call->kernels->map(call->node->op, result, runs, count);
    write_floats(call->kernels, y, copies ? runs[0] : result, count);
}

static void elementwise_task(const void *context, int64_t task)
{
    const struct walk *w = context;
    struct span span = span_of(task, TASK_ELEMENTS, w->elements);
    for (int64_t index = span.first, end = index + span.count, count; index < end; index += count) {
        count = th_min(th_min(BUFFER_FLOATS, w->width - index % w->width), end - index);
        map_run(w, index, count);
    }
}

static void expand_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value x = call->node->inputs[0];
    struct span span = span_of(task, TASK_ELEMENTS, th_elements(x->shape));
    call->kernels->dequantize((float *)call->at.outputs[0] + span.first,
                              (struct quantized){call->at.inputs[0], x->type, span.first},
                              span.count);
}

static bool is_float(th_value x)
{
    return x->type == TH_F32 || x->type == TH_BF16;
}

void run_elementwise(const struct call *call)
{
    const th_node *node = call->node;
    if (th_is_quantized(node->inputs[0]->type) && node->outputs[0]->type == TH_F32) {
        int64_t count = th_elements(node->inputs[0]->shape);
        parallel_for(call->threads, th_divide_up(count, TASK_ELEMENTS), expand_task, call);
        return;
    }
    if (!is_float(node->inputs[0]) || !is_float(node->outputs[0])) {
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
