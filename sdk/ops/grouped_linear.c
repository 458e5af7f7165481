/* A linear layer with a weight for each group of rows, as a mixture of experts has. */
#include "op.h"

#include <trainhost/experts.h>

th_value th_grouped_linear(th_graph *g, th_routes routes, th_value x, th_value weight)
{
    int64_t rows = th_dim(routes.tokens, 0), out = th_dim(weight, -2), in = th_dim(x, -1);
    th_node node = {TH_OP_GROUPED_LINEAR, .numbers = {(float)th_dim(routes.rows, 1)}};
    node.inputs[0] = dense_operand(g, node.op, "x", x, TH_F32, TH_SHAPE(rows, in));
    node.inputs[1] = dense_operand(g, node.op, "the weight", weight, TH_F32,
                                   TH_SHAPE(th_dim(routes.ends, 0), out, in));
    node.inputs[2] = routes.ends;
    node.outputs[0] = graph_temporary(g, TH_SHAPE(rows, out));
    const th_state *state = graph_failed(g) ? NULL : th_weight_behind(g, weight);
    if (state)
        job_note_experts(state, th_dim(routes.rows, 1));
    return mark_layer(g, graph_node(g, node), (th_layer){x});
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    if (!(node->flags & TH_LINEAR_QUANTIZED)) {
        th_node dweight = {TH_OP_GROUPED_LINEAR_GRADIENT, .inputs = {dy, x[0], x[2]},
                           .outputs = {graph_temporary(g, x[1]->shape)},
                           .numbers = {node->numbers[0]}};
        add_gradient(b, x[1], graph_node(g, dweight));
    }
    th_node dx = {TH_OP_GROUPED_LINEAR, node->flags | TH_LINEAR_TRANSPOSED,
                  .inputs = {dy, widened_again(g, x[1]), x[2]},
                  .outputs = {graph_temporary(g, x[0]->shape)}, .numbers = {node->numbers[0]}};
    add_gradient(b, x[0], graph_node(g, dx));
}

/* ---- The lowerings cut each group into blocks of the groups' mean size, and multiply those as a
 * batch. However the rows fall, that is under twice the work that they need. */

struct blocks {
    th_value groups; /* int [blocks]; out of range for a block that is not needed */
    th_value rows;   /* int [blocks, size]; -1 past a group's end */
};

static struct blocks cut_into_blocks(th_graph *g, th_value group_ends, int64_t rows)
{
    int64_t groups = th_dim(group_ends, 0), size = th_divide_up(rows, groups);
    int64_t count = (rows + groups * (size - 1)) / size;
    if (rows > MOST_LOWERED_ROWS)
        th_graph_fail(g, "grouped_linear: there are too many rows; lower micro_batch_size");
    th_value ends = th_reshape(g, th_copy(g, group_ends, TH_F32), TH_SHAPE(groups, 1));
    th_value starts = rows_before(g, ends, 1);
    th_value needed = th_shift(g, th_sub(g, ends, starts), (double)size - 0.5);
    needed = th_copy(g, th_copy(g, th_scale(g, needed, 1 / (double)size), TH_I32), TH_F32);
    th_value block_ends = running_sums(g, needed);

    th_value numbers = th_reshape(g, th_iota(g, count), TH_SHAPE(count, 1));
    th_value is_after = th_less(g, th_transpose(g, block_ends), th_shift(g, numbers, 0.5));
    th_value group = th_copy(g, th_reshape(g, th_sum(g, is_after, 1), TH_SHAPE(count)), TH_I32);
    th_value within = th_sub(g, numbers, th_gather(g, rows_before(g, block_ends, 1), group));
    th_value first = th_add(g, th_gather(g, starts, group), th_scale(g, within, (double)size));
    th_value row = th_add(g, first, th_iota(g, size));
    row = th_select(g, th_less(g, row, th_gather(g, ends, group)), row, th_scalar(g, -1));
    return (struct blocks){group, th_copy(g, row, TH_I32)};
}

static void lower_grouped_linear(th_graph *g, const th_node *node, th_value *results)
{
    th_value x = node->inputs[0], weight = node->inputs[1];
    int64_t out = th_dim(weight, 1), in = th_dim(weight, 2);
    struct blocks blocks = cut_into_blocks(g, node->inputs[2], th_dim(x, 0));
    if (node->flags & TH_LINEAR_QUANTIZED)
        weight = th_copy(g, weight, TH_F32);
    weight = th_reshape(g, weight, TH_SHAPE(th_dim(weight, 0), out * in));
    weight = th_reshape(g, th_gather(g, weight, blocks.groups),
                        TH_SHAPE(th_dim(blocks.groups, 0), out, in));
    th_value y = th_matmul(g, th_gather(g, x, blocks.rows),
                           node->flags & TH_LINEAR_TRANSPOSED ? weight : th_transpose(g, weight));
    results[0] = th_scatter_add(g, th_zeros(g, node->outputs[0]->shape), blocks.rows, y);
}

static void lower_gradient(th_graph *g, const th_node *node, th_value *results)
{
    th_value dy = node->inputs[0], x = node->inputs[1], ends = node->inputs[2];
    int64_t each = th_dim(dy, 1) * th_dim(x, 1);
    struct blocks blocks = cut_into_blocks(g, ends, th_dim(x, 0));
    th_value terms =
        th_matmul(g, th_transpose(g, th_gather(g, dy, blocks.rows)), th_gather(g, x, blocks.rows));
    th_value sums = th_scatter_add(g, th_zeros(g, TH_SHAPE(th_dim(ends, 0), each)), blocks.groups,
                                   th_reshape(g, terms, TH_SHAPE(th_dim(terms, 0), each)));
    results[0] = th_reshape(g, sums, node->outputs[0]->shape);
}

static double multiplications(const th_node *node)
{
    return elements(node->outputs[0]) * (double)th_dim(node->inputs[0], 1);
}

static double gradient_multiplications(const th_node *node)
{
    return elements(node->inputs[0]) * (double)th_dim(node->inputs[1], 1);
}

/* With fewer rows than groups, as in decoding, most of the weights go unread. */
static double bytes_read(const th_node *node)
{
    th_value weight = node->inputs[1];
    int64_t groups = th_dim(weight, 0), used = th_min(groups, th_dim(node->inputs[0], 0));
    double bytes = distinct_bytes(weight) * (double)used / (double)groups;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        bytes += i == 1 ? 0 : distinct_bytes(node->inputs[i]);
    return bytes;
}

static const th_flag_info grouped_flags[] = {
    {"TH_LINEAR_QUANTIZED", "quantized",
     "The weight is `TH_Q8` or `TH_NF4`, as in `linear`. Its blocks run on from one group to the "
     "next."},
    {"TH_LINEAR_TRANSPOSED", "transposed",
     "x is `[m,out]`, and a group gives `x weight[g]`. This is the gradient of x."},
    {0},
};

const struct op grouped_linear_op = {
    .info =
        {"grouped_linear",
         {"x[m,in]", "weight[e,out,in]", "int ends[e]"},
         {"y[m,out]"},
         "Group g is the rows from `ends[g-1]`, or 0, up to `ends[g]`. It may be empty, and the "
         "last group ends at m. For a row i of group g, `y[i,o]` is the sum over j of `x[i,j] * "
         "weight[g,o,j]`. `numbers[0]` is how many of the rows each token has, and does not "
         "change the result.",
         grouped_flags},
    .gradient = differentiate,
    .lower = lower_grouped_linear,
    .multiplications = multiplications,
    .bytes_read = bytes_read,
};

const struct op grouped_linear_gradient_op = {
    .info =
        {"grouped_linear_gradient",
         {"dy[m,out]", "x[m,in]", "int ends[e]"},
         {"dweight[e,out,in]"},
         "`dweight[g,o,j]` is the sum over the rows i of group g of `dy[i,o] * x[i,j]`, or 0 if "
         "it has none."},
    .lower = lower_gradient,
    .multiplications = gradient_multiplications,
};
