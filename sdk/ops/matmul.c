/* Batched matrix multiplication. */
#include "op.h"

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
    if (!expect_no_logit_cap(g, "matmul", a) || !expect_no_logit_cap(g, "matmul", b))
        return graph_poison(g);
    int64_t m = th_dim(a, -2), k = th_dim(a, -1), n = th_dim(b, -1);
    if (a->shape.rank < 2 || b->shape.rank < 2 || th_dim(b, -2) != k)
        return shape_mismatch(g, TH_OP_MATMUL, a, b,
                              "the shapes must be [..., m, k] and [..., k, n]");
    th_shape batch = a->shape;
    if (!broadcast_shape(&batch, b, 2))
        return shape_mismatch(g, TH_OP_MATMUL, a, b, "leading axes must be equal, or 1");
    th_node node = {.op = TH_OP_MATMUL, .inputs = {th_broadcast(g, a, with_matrix(batch, m, k))}};
    node.inputs[1] = th_broadcast(g, b, with_matrix(batch, k, n));
    node.outputs[0] = graph_temporary(g, with_matrix(batch, m, n));
    return graph_node(g, node);
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    add_gradient(b, x[0], th_matmul(g, dy, th_transpose(g, x[1])));
    add_gradient(b, x[1], th_matmul(g, th_transpose(g, x[0]), dy));
}

static void run_matmul(const th_node *node, const th_operands *at)
{
    th_value a = node->inputs[0], b = node->inputs[1];
    int rank = a->shape.rank;
    int64_t m = th_dim(a, -2), k = th_dim(a, -1), n = th_dim(b, -1);
    int64_t along = a->strides[rank - 1], down = b->strides[rank - 2];
    for (int64_t row = 0; row < th_elements(node->outputs[0]->shape) / n; row++) {
        const float *left = (const float *)at->inputs[0] + th_element_offset(a, row * k);
        const float *matrix = (const float *)at->inputs[1] + th_element_offset(b, row / m * k * n);
        for (int64_t column = 0; column < n; column++) {
            const float *right = matrix + column * b->strides[rank - 1];
            double sum = 0;
            for (int64_t i = 0; i < k; i++)
                sum += (double)left[i * along] * right[i * down];
            store_element(node, at, row * n + column, sum);
        }
    }
}

static double multiplications(const th_node *node)
{
    return elements(node->outputs[0]) * (double)th_dim(node->inputs[0], -1);
}

const struct op matmul_op = {
    .info = {"matmul",
             {"a[...,m,k]", "b[...,k,n]"},
             {"y[...,m,n]"},
             "`y[...,i,j]` is the sum over l of `a[...,i,l] * b[...,l,j]`, in any fixed "
             "order. All three have the same rank, from 2 to 6, and the same leading "
             "axes; an operand that is shared has a stride of 0 there."},
    .gradient = differentiate,
    .reference = run_matmul,
    .multiplications = multiplications,
};
