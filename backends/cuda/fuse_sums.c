/* Moving the sum that gives a bias's gradient into the kernel that makes its terms, which saves
 * reading them again. These are the sums that no matmul's epilogue has taken. */
#include "device.h"

static bool has_summing_kernel(const th_node *node)
{
    if (node->op == TH_OP_ACTIVATION_GRADIENT)
        return !node->inputs[TH_FUSED_FACTOR] && th_is_dense(node->inputs[0]) &&
               th_is_dense(node->inputs[1]);
    return node->op == TH_OP_NORM_GRADIENT || node->op == TH_OP_DROPOUT;
}

/* Whether the terms are all of y, as [columns, rows]. */
static bool are_columns_of(th_tensor terms, th_value y)
{
    int64_t columns = y->shape.rank > 1 ? th_dim(y, -1) : 0;
    return terms.buffer == y->buffer && terms.shape.rank == 2 && terms.shape.dims[0] == columns &&
           terms.strides[0] == 1 && terms.strides[1] == columns &&
           th_elements(terms.shape) == th_elements(y->shape);
}

void fuse_column_sums(th_rewriter *r)
{
    for (const th_node *sum = th_first_node(r); sum; sum = th_next_node(r, sum)) {
        if (sum->op != TH_OP_SUM || th_buffer_of(r, sum->outputs[0])->space == TH_STATE)
            continue;
        const th_node *writer = th_writer_of(r, sum->inputs[0]);
        if (!writer || !has_summing_kernel(writer) || writer->outputs[COLUMN_SUMS] ||
            !are_columns_of(terms_of(sum), writer->outputs[0]))
            continue;
        th_node with = *writer;
        with.outputs[COLUMN_SUMS] = sum->outputs[0];
        th_drop_node(r, sum);
        th_replace_node(r, writer, with);
    }
}
