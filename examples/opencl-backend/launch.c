/* Passing arguments to a kernel, and putting it in the queue. */
#include "launch.h"

enum { GRID_WIDTH = 255 }; /* in groups */

/* As in kernels.cl. */
struct view {
    cl_long start, rank, dims[TH_MAX_RANK], strides[TH_MAX_RANK];
};

void begin(struct call *c, enum kernel kernel)
{
    c->kernel = c->device->kernels.all[kernel];
    c->argument = 0;
}

static void pass(struct call *c, const void *value, size_t bytes)
{
    if (c->code == CL_SUCCESS)
        c->code = clSetKernelArg(c->kernel, c->argument++, bytes, value);
}

void pass_long(struct call *c, cl_long value)
{
    pass(c, &value, sizeof value);
}

void pass_float(struct call *c, cl_float value)
{
    pass(c, &value, sizeof value);
}

struct place place_of(const struct call *c, th_value x)
{
    return x->buffer == SCRATCH ? (struct place){c->device->layout.scratch} : c->places[x->buffer];
}

/* Passes x's block, or null without an x. Returns the element of the block at which x starts. */
static cl_long pass_block(struct call *c, th_value x)
{
    pass(c, x ? &place_of(c, x).block->memory : NULL, sizeof(cl_mem));
    return x ? place_of(c, x).offset / th_type_bytes(x->type) : 0;
}

void pass_dense(struct call *c, th_value x)
{
    pass_long(c, pass_block(c, x));
}

/* Joins the axes that run on from one another, since each axis but one costs a division. */
void pass_strided(struct call *c, th_value x)
{
    struct view view = {pass_block(c, x), 1, {1}};
    for (int axis = x ? x->shape.rank - 1 : -1; axis >= 0; axis--) {
        int64_t last = view.rank - 1, dim = x->shape.dims[axis], stride = x->strides[axis];
        if (view.dims[last] == 1) {
            view.dims[last] = dim;
            view.strides[last] = stride;
        } else if (dim == 1 || stride == view.dims[last] * view.strides[last]) {
            view.dims[last] *= dim;
        } else {
            view.dims[view.rank] = dim;
            view.strides[view.rank++] = stride;
        }
    }
    pass(c, &view, sizeof view);
}

static cl_event *next_event(struct timing *timing)
{
    if (!timing->first)
        return &timing->first;
    if (timing->last)
        clReleaseEvent(timing->last);
    timing->last = NULL;
    return &timing->last;
}

/* The groups form a grid, with a few to spare, because GPUs count the items along one axis in 32
 * bits. PoCL compiles each kernel a second time for an axis of 65,535 items or more. */
void launch(struct call *c, int64_t groups)
{
    int64_t height = th_divide_up(groups, GRID_WIDTH), width = th_divide_up(groups, height);
    size_t local[] = {(size_t)c->device->kernels.group, 1};
    size_t global[] = {(size_t)width * local[0], (size_t)height};
    if (c->code == CL_SUCCESS)
        c->code = clEnqueueNDRangeKernel(c->device->queue, c->kernel, 2, NULL, global, local, 0,
                                         NULL, c->timing ? next_event(c->timing) : NULL);
}

void launch_items(struct call *c, int64_t count)
{
    pass_long(c, count);
    launch(c, th_divide_up(count, c->device->kernels.group));
}
