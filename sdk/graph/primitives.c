/* Nodes of primitives, with their shapes checked as they are made. */
#include "internal.h"

static th_value mismatch(th_graph *g, th_op op, th_value a, th_value b, const char *rule)
{
    return th_graph_fail(g, "%s: %s and %s: %s", th_op_name(op), th_shape_text(a->shape).text,
                         th_shape_text(b->shape).text, rule);
}

/* Widens `shape` to cover x too, as NumPy would, leaving the last `kept` axes alone. */
static bool widen(th_shape *shape, th_value x, int kept)
{
    th_shape wide = {.rank = (int)th_max(shape->rank, x->shape.rank)};
    for (int back = 1; back <= wide.rank; back++) {
        int64_t mine = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
        int64_t theirs = back <= kept ? 1 : th_dim(x, -back);
        if (mine != theirs && mine != 1 && theirs != 1)
            return false;
        wide.dims[wide.rank - back] = th_max(mine, theirs);
    }
    *shape = wide;
    return true;
}

static th_value elementwise(th_graph *g, th_op op, int count, const th_value *operands)
{
    th_shape shape = TH_SCALAR;
    for (int i = 0; i < count; i++) {
        if (!graph_expect(g, th_op_name(op), "an operand", operands[i], TH_F32))
            return graph_poison(g);
        if (!widen(&shape, operands[i], 0))
            return mismatch(g, op, operands[0], operands[i], "axes must be equal, or 1");
    }
    th_node node = {.op = op};
    for (int i = 0; i < count; i++)
        node.inputs[i] = th_broadcast(g, operands[i], shape);
    node.outputs[0] = graph_temporary(g, shape);
    return graph_node(g, node);
}

th_value th_add(th_graph *g, th_value a, th_value b)
{
    return elementwise(g, TH_OP_ADD, 2, (th_value[]){a, b});
}

th_value th_mul(th_graph *g, th_value a, th_value b)
{
    return elementwise(g, TH_OP_MUL, 2, (th_value[]){a, b});
}

th_value th_div(th_graph *g, th_value a, th_value b)
{
    return elementwise(g, TH_OP_DIV, 2, (th_value[]){a, b});
}

th_value th_less(th_graph *g, th_value a, th_value b)
{
    return elementwise(g, TH_OP_LESS, 2, (th_value[]){a, b});
}

th_value th_exp(th_graph *g, th_value x)
{
    return elementwise(g, TH_OP_EXP, 1, &x);
}

th_value th_log(th_graph *g, th_value x)
{
    return elementwise(g, TH_OP_LOG, 1, &x);
}

th_value th_sqrt(th_graph *g, th_value x)
{
    return elementwise(g, TH_OP_SQRT, 1, &x);
}

th_value th_erf(th_graph *g, th_value x)
{
    return elementwise(g, TH_OP_ERF, 1, &x);
}

th_value th_select(th_graph *g, th_value condition, th_value a, th_value b)
{
    return elementwise(g, TH_OP_SELECT, 3, (th_value[]){condition, a, b});
}

th_value th_copy(th_graph *g, th_value x, th_type type)
{
    th_value y = graph_buffer(g, TH_TEMPORARY, type, x->shape);
    return graph_node(g, (th_node){.op = TH_OP_COPY, .inputs = {x}, .outputs = {y}});
}

/* The shape of the rows that `ids` pick from a table; false if the operands are wrong. */
static bool picked_shape(th_graph *g, th_op op, th_value table, th_value ids, th_shape *shape)
{
    if (!graph_expect(g, th_op_name(op), "the table", table, TH_F32) ||
        !graph_expect(g, th_op_name(op), "ids", ids, TH_I32))
        return false;
    if (table->shape.rank != 2 || ids->shape.rank == TH_MAX_RANK) {
        mismatch(g, op, table, ids, "the table must have two axes, and the ids room for one more");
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
        return mismatch(g, TH_OP_SCATTER_ADD, ids, rows, "each id needs a row as wide as the base");
    int64_t count = th_elements(ids->shape);
    th_node node = {.op = TH_OP_SCATTER_ADD, .inputs = {base, th_reshape(g, ids, TH_SHAPE(count))}};
    node.inputs[2] = th_reshape(g, rows, TH_SHAPE(count, th_dim(base, 1)));
    node.outputs[0] = graph_temporary(g, base->shape);
    return graph_node(g, node);
}

static th_shape with_matrix(th_shape batch, int64_t rows, int64_t columns)
{
    batch.dims[batch.rank - 2] = rows;
    batch.dims[batch.rank - 1] = columns;
    return batch;
}

th_value th_matmul(th_graph *g, th_value a, th_value b)
{
    if (!graph_expect(g, "matmul", "a", a, TH_F32) || !graph_expect(g, "matmul", "b", b, TH_F32))
        return graph_poison(g);
    int64_t m = th_dim(a, -2), k = th_dim(a, -1), n = th_dim(b, -1);
    if (a->shape.rank < 2 || b->shape.rank < 2 || th_dim(b, -2) != k)
        return mismatch(g, TH_OP_MATMUL, a, b, "the shapes must be [..., m, k] and [..., k, n]");
    th_shape batch = a->shape;
    if (!widen(&batch, b, 2))
        return mismatch(g, TH_OP_MATMUL, a, b, "leading axes must be equal, or 1");
    th_node node = {.op = TH_OP_MATMUL, .inputs = {th_broadcast(g, a, with_matrix(batch, m, k))}};
    node.inputs[1] = th_broadcast(g, b, with_matrix(batch, k, n));
    node.outputs[0] = graph_temporary(g, with_matrix(batch, m, n));
    return graph_node(g, node);
}

/* The primitive reduces the last axis, so move this one there. */
static th_value reduce(th_graph *g, th_op op, th_value x, int axis)
{
    if (!graph_expect(g, th_op_name(op), "x", x, TH_F32))
        return graph_poison(g);
    int rank = x->shape.rank;
    if (axis < -rank || axis >= rank)
        return th_graph_fail(g, "%s: %s has no axis %d", th_op_name(op),
                             th_shape_text(x->shape).text, axis);
    axis += axis < 0 ? rank : 0;
    if (x->shape.dims[axis] == 1)
        return x;
    th_shape order = {.rank = rank}, rest = {.rank = rank - 1}, kept = x->shape;
    for (int i = 0; i < rank - 1; i++) {
        order.dims[i] = i + (i >= axis);
        rest.dims[i] = x->shape.dims[order.dims[i]];
    }
    order.dims[rank - 1] = axis;
    kept.dims[axis] = 1;
    th_node node = {.op = op, .inputs = {th_permute(g, x, order)}};
    node.outputs[0] = graph_temporary(g, rest);
    return th_reshape(g, graph_node(g, node), kept);
}

th_value th_sum(th_graph *g, th_value x, int axis)
{
    return reduce(g, TH_OP_SUM, x, axis);
}

th_value th_largest(th_graph *g, th_value x, int axis)
{
    return reduce(g, TH_OP_MAX, x, axis);
}

th_value graph_random(th_graph *g, th_value key, th_value rows, th_shape shape)
{
    th_value y = graph_temporary(g, shape);
    return graph_node(g, (th_node){.op = TH_OP_RANDOM, .inputs = {key, rows}, .outputs = {y}});
}

th_value th_random(th_graph *g, th_shape shape)
{
    if (shape.rank < 2 || shape.rank > 4)
        return th_graph_fail(g, "random: %s must have 2 to 4 axes", th_shape_text(shape).text);
    th_value key, rows;
    graph_random_inputs(g, shape.dims[0], &key, &rows);
    return graph_random(g, key, rows, shape);
}

th_value th_scale(th_graph *g, th_value x, double factor)
{
    return factor == 1 ? x : th_mul(g, x, th_scalar(g, factor));
}

th_value th_shift(th_graph *g, th_value x, double term)
{
    return th_add(g, x, th_scalar(g, term));
}

th_value th_sub(th_graph *g, th_value a, th_value b)
{
    return th_add(g, a, th_scale(g, b, -1));
}

/* An axis at a time, so that even a plain fp32 loop stays accurate on a large tensor. */
th_value th_sum_all(th_graph *g, th_value x)
{
    for (int axis = x->shape.rank - 1; axis >= 0; axis--)
        x = th_sum(g, x, axis);
    return th_reshape(g, x, TH_SCALAR);
}

th_value th_zeros(th_graph *g, th_shape shape)
{
    return th_broadcast(g, th_scalar(g, 0), shape);
}

th_value th_one_hot(th_graph *g, th_value ids, int64_t count)
{
    if (!graph_expect(g, "one_hot", "ids", ids, TH_I32))
        return graph_poison(g);
    if (ids->shape.rank == TH_MAX_RANK)
        return th_graph_fail(g, "one_hot: %s has no room for an axis",
                             th_shape_text(ids->shape).text);
    th_shape column = ids->shape;
    column.dims[column.rank++] = 1;
    th_value id = th_reshape(g, th_copy(g, ids, TH_F32), column), classes = th_iota(g, count);
    th_value up_to_id = th_less(g, classes, th_shift(g, id, 0.5));
    return th_mul(g, up_to_id, th_less(g, th_shift(g, id, -0.5), classes));
}
