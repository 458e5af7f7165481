/* A node's operands, as the kernels take them. */
#include "device.h"

#include <string.h>

struct call call_of(th_device *d, const struct routine *r, int node)
{
    th_memory memory = {d->arena, d->outputs, d->inputs, r->constants, d->states};
    const th_node *chosen = r->program->nodes[node];
    struct call call = {d, chosen, th_locate(r->program, &r->plan, &memory, chosen), r, node};
    for (int o = 0; o < TH_MAX_OUTPUTS; o++) { /* see split_joined_outputs */
        th_value y = chosen->outputs[o];
        if (y && y->offset)
            call.at.outputs[o] = (char *)call.at.outputs[o] + th_bytes_of(y->type, y->offset);
    }
    return call;
}

struct source source_of(const struct call *call, int input)
{
    th_value x = call->node->inputs[input];
    return (struct source){call->at.inputs[input], x && x->type == TH_BF16};
}

struct target target_of(const struct call *call, int output)
{
    th_value y = call->node->outputs[output];
    if (y && y->type == TH_BF16)
        return (struct target){NULL, call->at.outputs[output]};
    return (struct target){call->at.outputs[output],
                           output == 0 ? call->at.outputs[BF16_COPY] : NULL};
}

th_tensor matrix(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride)
{
    return (th_tensor){.shape = TH_SHAPE(rows, columns), .strides = {row_stride, column_stride}};
}

th_tensor terms_of(const th_node *node)
{
    th_tensor x = *node->inputs[0];
    merge_axes(&x, 1, 1);
    return x;
}

void merge_axes(th_tensor *layouts, int count, int inner)
{
    th_tensor old[3];
    memcpy(old, layouts, (size_t)count * sizeof *old);
    th_shape shape = old[0].shape;
    int leading = shape.rank - inner, rank = 0;
    for (int axis = 0; axis < leading; axis++) {
        if (shape.dims[axis] == 1)
            continue;
        bool joins = rank > 0;
        for (int i = 0; joins && i < count; i++)
            joins = layouts[i].strides[rank - 1] == old[i].strides[axis] * shape.dims[axis];
        rank += !joins;
        for (int i = 0; i < count; i++) {
            int64_t *length = &layouts[i].shape.dims[rank - 1];
            *length = shape.dims[axis] * (joins ? *length : 1);
            layouts[i].strides[rank - 1] = old[i].strides[axis];
        }
    }
    for (int i = 0; i < count; i++) {
        if (rank == 0)
            layouts[i].shape.dims[0] = 1, layouts[i].strides[0] = 0;
        int to = (int)th_max(1, rank);
        for (int axis = leading; axis < shape.rank; axis++, to++) {
            layouts[i].shape.dims[to] = old[i].shape.dims[axis];
            layouts[i].strides[to] = old[i].strides[axis];
        }
        layouts[i].shape.rank = to;
    }
}
