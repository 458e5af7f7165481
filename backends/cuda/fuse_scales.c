/* Moving a multiplication by a constant, such as a LoRA adapter's scale, into the matmul before it
 * or those after it. cuBLASLt multiplies every product by a number anyway. */
#include "device.h"

/* What the node multiplies a bf16 temporary by, or 0 if it does anything else. */
static float scale_of(const th_rewriter *r, const th_node *node)
{
    if (node->op != TH_OP_MUL)
        return 0;
    th_value x = node->inputs[0], factor = node->inputs[1], y = node->outputs[0];
    const float *number = th_constant_data(r, factor);
    bool is_scalar = factor->type == TH_F32 && th_buffer_of(r, factor)->bytes == sizeof(float);
    return number && is_scalar && x->type == TH_BF16 && y->type == TH_BF16 &&
                   th_buffer_of(r, x)->space == TH_TEMPORARY && is_whole_temporary(r, y)
               ? *number
               : 0;
}

static bool can_scale(const th_node *node)
{
    return node && is_matmul(node) && node->numbers[MATMUL_SCALE] == 0 &&
           !TH_FUSED_ACTIVATION(node) && !node->outputs[TH_FUSED_ROW_SUMS];
}

static bool scale_writer(th_rewriter *r, const th_node *mul, float scale)
{
    th_value x = mul->inputs[0];
    const th_node *writer = th_writer_of(r, x);
    if (!can_scale(writer) || writer->inputs[2] || writer->inputs[TH_FUSED_ADDEND] ||
        !is_whole_temporary(r, x) || th_reader_count(r, x) > 1)
        return false;
    th_node with = *writer;
    with.numbers[MATMUL_SCALE] = scale;
    with.outputs[0] = th_same_view(r, writer->outputs[0], mul->outputs[0]);
    th_drop_node(r, mul);
    th_replace_node(r, writer, with);
    return true;
}

static th_tensor transposed(th_value x)
{
    th_tensor t = *x;
    for (int axis = 0; axis < 2; axis++) {
        t.shape.dims[axis] = x->shape.dims[1 - axis];
        t.strides[axis] = x->strides[1 - axis];
    }
    return t;
}

/* The matmul as it would read the mul's input, which may be columns of a merged matmul's result.
 * False unless it reads the mul's result once, as a factor, whole or transposed. */
static bool read_unscaled(const th_node *mul, th_node *matmul, th_tensor *factor)
{
    th_value y = mul->outputs[0];
    th_tensor x = terms_of(mul);
    int input = 0, uses = 0;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (matmul->inputs[i] && matmul->inputs[i]->buffer == y->buffer)
            input = i, uses++;
    th_value view = matmul->inputs[input];
    if (uses != 1 || input > (matmul->op == TH_OP_MATMUL) || view->shape.rank != 2)
        return false;
    th_tensor turned = transposed(view);
    bool is_same = th_is_dense(view) && th_same_shape(view->shape, x.shape);
    *factor = is_same ? x : transposed(&x);
    matmul->inputs[input] = factor;
    return is_same || (th_is_dense(&turned) && th_same_shape(turned.shape, x.shape));
}

static void scale_readers(th_rewriter *r, const th_node *mul, float scale)
{
    th_value y = mul->outputs[0];
    th_tensor factor;
    if (y->shape.rank < 2 || row_pitch(mul->inputs[0], 1) < th_dim(y, -1))
        return;
    for (int n = 0; n < th_reader_count(r, y); n++) {
        th_node reader = *th_reader_of(r, y, n);
        if (!can_scale(&reader) || !read_unscaled(mul, &reader, &factor))
            return;
    }
    while (th_reader_count(r, y) > 0 && !th_pass_arena(r)->failed) {
        const th_node *reader = th_reader_of(r, y, 0);
        th_node with = *reader;
        read_unscaled(mul, &with, &factor);
        with.numbers[MATMUL_SCALE] = scale;
        th_replace_node(r, reader, with);
    }
    th_drop_node(r, mul);
}

void fuse_scales(th_rewriter *r)
{
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node)) {
        float scale = scale_of(r, node);
        if (scale != 0 && !scale_writer(r, node, scale))
            scale_readers(r, node, scale);
    }
}
