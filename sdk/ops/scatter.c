/* Replacing rows of a table, as a KV cache does. */
#include "op.h"

th_value th_scatter(th_graph *g, th_value base, th_value ids, th_value rows)
{
    int64_t count = th_elements(ids->shape), width = th_dim(base, 1);
    if (th_dim(rows, -1) != width || th_elements(rows->shape) != count * width)
        return shape_mismatch(g, TH_OP_SCATTER, ids, rows,
                              "each id needs a row as wide as the base");
    th_node node = {.op = TH_OP_SCATTER};
    node.inputs[0] =
        dense_operand(g, node.op, "the base", base, TH_F32, TH_SHAPE(th_dim(base, 0), width));
    node.inputs[1] = dense_operand(g, node.op, "ids", th_reshape(g, ids, TH_SHAPE(count)), TH_I32,
                                   TH_SHAPE(count));
    node.inputs[2] = operand_as_rows(g, node.op, rows);
    node.outputs[0] = graph_temporary(g, base->shape);
    return graph_node(g, node);
}

/* Subtracting the old rows would touch less memory, but could not get rid of a NaN. */
static void lower(th_graph *g, const th_node *node, th_value *results)
{
    th_value base = node->inputs[0], ids = node->inputs[1];
    th_value ones = th_broadcast(g, th_scalar(g, 1), TH_SHAPE(th_dim(ids, 0), 1));
    th_value named = th_scatter_add(g, th_zeros(g, TH_SHAPE(th_dim(base, 0), 1)), ids, ones);
    th_value fresh = th_scatter_add(g, th_zeros(g, base->shape), ids, node->inputs[2]);
    results[0] = th_select(g, named, fresh, base);
}

const struct op scatter_op = {
    .info = {"scatter",
             {"base[r,c]", "int ids[n]", "rows[n,c]"},
             {"y[r,c]"},
             "`y = base`, and then `y[ids[i],j] = rows[i,j]` for each i. An id that is negative or "
             "not below r writes nothing. No other id repeats.",
             .overwrites = {INPUT(0)}},
    .lower = lower,
};
