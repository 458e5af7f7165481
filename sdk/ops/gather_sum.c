/* Copying tokens to their experts' rows, and summing those rows again. Each is the gradient of the
 * other, and neither needs a scatter. */
#include "op.h"

#include <trainhost/experts.h>

static th_value gather_sum(th_graph *g, th_value table, th_value ids, th_value inverse)
{
    th_shape shape = TH_SHAPE(th_dim(inverse, 0), th_dim(table, -1));
    th_node node = {TH_OP_GATHER_SUM, .inputs = {NULL, ids, inverse}};
    node.inputs[0] = dense_operand(g, node.op, "the table", table, TH_F32, shape);
    node.outputs[0] = graph_temporary(g, TH_SHAPE(th_dim(ids, 0), th_dim(table, -1)));
    return graph_node(g, node);
}

th_value th_dispatch(th_graph *g, th_routes routes, th_value x)
{
    return gather_sum(g, x, routes.tokens, routes.rows);
}

th_value th_combine(th_graph *g, th_routes routes, th_value x)
{
    return gather_sum(g, x, routes.rows, routes.tokens);
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    add_gradient(b, node->inputs[0], gather_sum(b->g, dy, node->inputs[2], node->inputs[1]));
}

static void lower_gather_sum(th_graph *g, const th_node *node, th_value *results)
{
    th_value rows = th_gather(g, node->inputs[0], node->inputs[1]);
    results[0] = th_reshape(g, th_sum(g, rows, 1), node->outputs[0]->shape);
}

static double bytes_read(const th_node *node)
{
    return distinct_bytes(node->inputs[0]) + distinct_bytes(node->inputs[1]);
}

const struct op gather_sum_op = {
    .info =
        {"gather_sum",
         {"table[r,c]", "int ids[n,k]", "int inverse[r,j]"},
         {"y[n,c]"},
         "`y[i]` is the sum over l of `table[ids[i,l]]`, and every id is in range. `inverse[a]` "
         "lists the i that take row a. A kernel need not read it: the gradient is a "
         "`gather_sum` with the two lists swapped."},
    .gradient = differentiate,
    .lower = lower_gather_sum,
    .bytes_read = bytes_read,
};
