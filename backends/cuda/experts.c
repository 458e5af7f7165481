/* The nodes of a mixture of experts: routing, and the grouped linear layers. */
#include "kernels/experts.h"
#include "device.h"

/* With more rows for each expert, reading its weight once for each row costs more than a tile. */
enum { MOST_ROWS_BY_ROWS = 2 };

static struct grouped_matmul shape_of(const th_node *node)
{
    bool gradient = node->op == TH_OP_GROUPED_LINEAR_GRADIENT;
    return (struct grouped_matmul){
        gradient                             ? GROUPED_DWEIGHT
        : node->flags & TH_LINEAR_TRANSPOSED ? GROUPED_DX
                                             : GROUPED_FORWARD,
        .rows = (int)th_dim(node->inputs[0], 0), .groups = (int)th_dim(node->inputs[2], 0),
        .depth = (int)th_dim(node->inputs[0], 1), .columns = (int)th_dim(node->outputs[0], -1)};
}

bool grouped_has_few_rows(const th_node *node)
{
    return th_dim(node->inputs[0], 0) <= MOST_ROWS_BY_ROWS * th_dim(node->inputs[2], 0);
}

static enum grouped_kernel kernel_for(const th_device *d, const th_node *node)
{
    struct grouped_matmul p = shape_of(node);
    if (p.form == GROUPED_FORWARD && grouped_has_few_rows(node))
        return GROUPED_BY_ROWS;
    bool aligned = p.depth % 8 == 0 && p.columns % 8 == 0;
    return d->job->mixed_precision && aligned ? GROUPED_ON_TENSOR_CORES : GROUPED_IN_TILES;
}

bool grouped_has_tensor_cores(const th_device *d, const th_node *node)
{
    return kernel_for(d, node) == GROUPED_ON_TENSOR_CORES;
}

const char *why_grouped_is_slow(const th_device *d, const th_node *node)
{
    return kernel_for(d, node) == GROUPED_IN_TILES
               ? "tensor cores need widths, and a LoRA rank, that are multiples of 8"
               : NULL;
}

void queue_grouped_linear(const struct call *call)
{
    struct grouped_matmul p = shape_of(call->node);
    p.a = source_of(call, 0);
    p.b = source_of(call, 1);
    p.ends = call->at.inputs[2];
    p.addend = source_of(call, TH_FUSED_ADDEND);
    p.condition = call->at.inputs[TH_FUSED_CONDITION];
    p.y = target_of(call, 0);
    launch_grouped_matmul(call->device->stream, &p, kernel_for(call->device, call->node));
}

static int64_t choices_of(const th_node *route)
{
    return th_elements(route->outputs[TH_ROUTE_EXPERTS]->shape);
}

void queue_route(const struct call *call)
{
    void *const *out = call->at.outputs;
    th_value scores = call->node->inputs[0];
    struct route route = {
        call->at.inputs[0],     out[TH_ROUTE_EXPERTS],
        out[TH_ROUTE_ROWS],     out[TH_ROUTE_TOKENS],
        out[TH_ROUTE_ENDS],     th_dim(scores, 0),
        (int)th_dim(scores, 1), (int)(choices_of(call->node) / th_dim(scores, 0))};
    launch_route(call->device->stream, &route, call->device->workspace);
}

int64_t route_workspace(const th_node *node)
{
    return route_scratch(choices_of(node));
}

void queue_gather_sum(const struct call *call)
{
    const th_value *in = call->node->inputs;
    launch_gather_sum(call->device->stream,
                      &(struct gather_sum){source_of(call, 0), call->at.inputs[1],
                                           target_of(call, 0), th_dim(in[1], 0), th_dim(in[1], 1),
                                           th_dim(in[0], 1)});
}

/* The keys of the sort pass from each launch to the next. */
struct cost route_cost(const th_node *node)
{
    int launches = route_launches(choices_of(node));
    return (struct cost){
        launches, 0, th_node_cost(node).bytes + (double)((launches - 1) * route_workspace(node))};
}
