/* Looking up rows of a table, and adding to them. Each is the gradient of the other. */
#include "op.h"

/* The shape of the rows that `ids` pick from a table; false if the operands are wrong. */
static bool picked_shape(th_graph *g, th_op op, th_value table, th_value ids, th_shape *shape)
{
    if (!graph_expect(g, th_op_name(op), "the table", table, TH_F32) ||
        !graph_expect(g, th_op_name(op), "ids", ids, TH_I32))
        return false;
    if (table->shape.rank != 2 || ids->shape.rank == TH_MAX_RANK) {
        shape_mismatch(g, op, table, ids,
                       "the table must have two axes, and the ids room for one more");
        return false;
    }
    *shape = ids->shape;
    shape->dims[shape->rank++] = th_dim(table, 1);
    return true;
}

th_value th_gather(th_graph *g, th_value table, th_value ids)
{
    th_shape shape;
    if (!picked_shape(g, TH_OP_GATHER, table, ids, &shape))
        return graph_poison(g);
    int64_t count = th_elements(ids->shape);
    th_node node = {.op = TH_OP_GATHER, .inputs = {table, th_reshape(g, ids, TH_SHAPE(count))}};
    node.outputs[0] = graph_temporary(g, TH_SHAPE(count, th_dim(table, 1)));
    return th_reshape(g, graph_node(g, node), shape);
}

th_value th_scatter_add(th_graph *g, th_value base, th_value ids, th_value rows)
{
    th_shape shape;
    if (!picked_shape(g, TH_OP_SCATTER_ADD, base, ids, &shape) ||
        !graph_expect(g, "scatter_add", "rows", rows, TH_F32))
        return graph_poison(g);
    if (!th_same_shape(shape, rows->shape))
        return shape_mismatch(g, TH_OP_SCATTER_ADD, ids, rows,
                              "each id needs a row as wide as the base");
    int64_t count = th_elements(ids->shape);
    th_node node = {.op = TH_OP_SCATTER_ADD, .inputs = {base, th_reshape(g, ids, TH_SHAPE(count))}};
    node.inputs[2] = th_reshape(g, rows, TH_SHAPE(count, th_dim(base, 1)));
    node.outputs[0] = graph_temporary(g, base->shape);
    return graph_node(g, node);
}

th_value th_embed(th_graph *g, th_value table, th_value ids, int64_t padding)
{
    th_layer layer = {.table_input = ids, .padding = padding};
    th_value x = mark_layer(g, th_gather(g, table, ids), layer);
    if (padding < 0 || !value_of(x)->differentiable)
        return x;
    th_shape column = x->shape;
    column.dims[column.rank - 1] = 1;
    th_value other = th_shift(g, th_reshape(g, th_copy(g, ids, TH_F32), column), (double)-padding);
    return th_select(g, other, x, th_detach(g, x));
}

/* Scatters onto the table's gradient so far, so that a tied table needs no second copy. */
static void differentiate_gather(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    th_value *sum = gradient_of(b, x[0]);
    *sum = th_scatter_add(g, *sum ? *sum : th_zeros(g, x[0]->shape), x[1], dy);
}

static void differentiate_scatter_add(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    add_gradient(b, x[0], dy);
    add_gradient(b, x[2], th_gather(g, dy, x[1]));
}

static void run_gather(const th_node *node, const th_operands *at)
{
    int64_t rows = th_dim(node->inputs[0], 0), width = th_dim(node->inputs[0], 1);
    for (int64_t index = 0; index < th_elements(node->outputs[0]->shape); index++) {
        int64_t id = (int64_t)load_element(node, at, 1, index / width);
        bool inside = id >= 0 && id < rows;
        store_element(node, at, index,
                      inside ? load_element(node, at, 0, id * width + index % width) : 0);
    }
}

static void run_scatter_add(const th_node *node, const th_operands *at)
{
    float *result = at->outputs[0];
    int64_t rows = th_dim(node->inputs[0], 0), width = th_dim(node->inputs[0], 1);
    for (int64_t index = 0; index < rows * width; index++)
        result[index] = (float)load_element(node, at, 0, index);
    for (int64_t i = 0; i < th_dim(node->inputs[1], 0); i++) {
        int64_t id = (int64_t)load_element(node, at, 1, i);
        for (int64_t column = 0; id >= 0 && id < rows && column < width; column++)
            result[id * width + column] += (float)load_element(node, at, 2, i * width + column);
    }
}

/* Only the rows that it picks, not the whole table. */
static double gathered_bytes(const th_node *node)
{
    return distinct_bytes(node->outputs[0]) + distinct_bytes(node->inputs[1]);
}

const struct op gather_op = {
    .info = {"gather",
             {"table[r,c]", "int ids[n]"},
             {"y[n,c]"},
             "`y[i,j] = table[ids[i],j]`, or 0 if `ids[i]` is negative or not below r."},
    .gradient = differentiate_gather,
    .reference = run_gather,
    .bytes_read = gathered_bytes,
};

const struct op scatter_add_op = {
    .info = {"scatter_add",
             {"base[r,c]", "int ids[n]", "rows[n,c]"},
             {"y[r,c]"},
             "`y = base`, and then `y[ids[i],j] += rows[i,j]` for each i. Ids may repeat, and the "
             "order "
             "of such a sum is free, but the same in every run. An id that is negative or not "
             "below r adds nothing.",
             .overwrites = {INPUT(0)}},
    .gradient = differentiate_scatter_add,
    .reference = run_scatter_add,
};
