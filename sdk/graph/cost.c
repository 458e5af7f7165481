/* The arithmetic and the traffic that a node or a graph needs. */
#include "internal.h"

#include <math.h>
#include <trainhost/trace.h>

static double elements(th_value x)
{
    return (double)th_elements(x->shape);
}

/* A broadcast element counts once. */
static double distinct_bytes(const th_value *values, int count)
{
    double total = 0;
    for (const th_value *x = values; x < values + count; x++) {
        double bytes = *x ? (double)th_type_bytes((*x)->type) : 0;
        for (int axis = 0; *x && axis < (*x)->shape.rank; axis++)
            bytes *= (*x)->strides[axis] ? (double)(*x)->shape.dims[axis] : 1;
        total += bytes;
    }
    return total;
}

/* The mean over queries. Only the data knows how long packed rows are, so those count as none. */
static double keys_seen(const th_node *node)
{
    double keys = (double)th_dim(node->inputs[TH_ATTENTION_KEY], 1);
    if (node->flags & TH_ATTENTION_PACKED)
        return 0;
    double most = node->flags & TH_ATTENTION_WINDOW ? fmin(keys, node->numbers[2]) : keys;
    return node->flags & TH_ATTENTION_CAUSAL ? most - most * (most - 1) / (2 * keys) : keys;
}

static double multiplications(const th_node *node)
{
    th_value x = node->inputs[0];
    switch (node->op) {
    case TH_OP_MATMUL:
    case TH_OP_LINEAR:
        return elements(node->outputs[0]) * (double)th_dim(x, -1);
    case TH_OP_ATTENTION:
        return 2 * elements(x) * keys_seen(node);
    case TH_OP_ATTENTION_GRADIENT:
        return 4 * elements(x) * keys_seen(node);
    case TH_OP_OUTPUT_LOSS:
        return elements(x) * (double)th_dim(node->inputs[1], 0) *
               (1 + !!node->outputs[TH_LOSS_DX] + !!node->outputs[TH_LOSS_DWEIGHT]);
    default:
        return 0;
    }
}

th_cost th_node_cost(const th_node *node)
{
    double written = distinct_bytes(node->outputs, TH_MAX_OUTPUTS);
    double read = node->op == TH_OP_GATHER ? written + distinct_bytes(node->inputs + 1, 1)
                                           : distinct_bytes(node->inputs, TH_MAX_INPUTS);
    return (th_cost){2 * multiplications(node), read + written};
}

double th_model_flops(th_graph *g, th_gradients gradients)
{
    drop_dead_nodes(g, gradients);
    double flops = 0;
    for (int n = 0; n < g->node_count && !graph_failed(g); n++)
        flops += th_node_cost(g->nodes[n]).flops;
    return flops;
}
