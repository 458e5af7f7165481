/* Each op's rows. */
#include "division.h"

#include <string.h>

enum { OUT = TH_MAX_INPUTS };

struct piece piece_of(const th_node *node)
{
    struct piece piece = {*node};
    for (int i = 0; i < OPERANDS; i++)
        if (operand_of(node, i))
            piece.operands[i] = *operand_of(node, i);
    return piece;
}

const th_node *piece_node(struct piece *piece)
{
    for (int i = 0; i < OPERANDS; i++)
        if (operand_of(&piece->node, i))
            *(i < OUT ? &piece->node.inputs[i] : &piece->node.outputs[i - OUT]) =
                &piece->operands[i];
    return &piece->node;
}

/* From its first element to just past its last. */
static int64_t extent_of(th_value x)
{
    int64_t last = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        last += (x->shape.dims[axis] - 1) * x->strides[axis];
    return last + 1;
}

/* WHOLE if the tensor has one element, however it is broadcast. */
static int8_t outermost(th_value x)
{
    int8_t best = WHOLE;
    for (int8_t axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.dims[axis] > 1 && x->strides[axis] > (best < 0 ? 0 : x->strides[best]))
            best = axis;
    return best;
}

static bool has(const struct division *d, int operand)
{
    return operand_of(&d->all.node, operand) != NULL;
}

static void cut_all(struct division *d, int8_t axis)
{
    memset(d->axes, axis, sizeof d->axes);
}

/* Joins the axis after `axis` to it, if every operand allows. Scalars are left as they are. */
static bool merge_next(struct division *d, int axis)
{
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < OPERANDS; i++) {
            th_tensor *x = &d->all.operands[i];
            int64_t *dims = x->shape.dims, *strides = x->strides;
            if (!has(d, i) || x->shape.rank == 0)
                continue;
            if (axis + 1 >= x->shape.rank ||
                (dims[axis + 1] > 1 && strides[axis] != strides[axis + 1] * dims[axis + 1]))
                return false;
            if (pass == 0)
                continue;
            strides[axis] = dims[axis + 1] > 1 ? strides[axis + 1] : strides[axis];
            dims[axis] *= dims[axis + 1];
            size_t after = (size_t)(--x->shape.rank - axis - 1) * sizeof *dims;
            memmove(dims + axis + 1, dims + axis + 2, after);
            memmove(strides + axis + 1, strides + axis + 2, after);
        }
    }
    return true;
}

/* Merged, a batch's rows divide as finely as those of a matmul beside it. */
static void divide_elementwise(struct division *d)
{
    int8_t axis = outermost(&d->all.operands[OUT]);
    while (axis != WHOLE && merge_next(d, axis))
        ;
    cut_all(d, axis);
}

static void divide_reduction(struct division *d)
{
    int8_t axis = outermost(&d->all.operands[0]);
    bool reduced = axis == d->all.operands[0].shape.rank - 1;
    d->axes[0] = (int8_t)(reduced && d->all.node.op == TH_OP_MAX ? WHOLE : axis);
    d->axes[OUT] = (int8_t)(reduced ? WHOLE : axis);
}

static void divide_matmul(struct division *d)
{
    int8_t axis = outermost(&d->all.operands[0]);
    int rank = d->all.operands[0].shape.rank;
    d->axes[0] = axis;
    d->axes[1] = (int8_t)(axis == rank - 1 ? rank - 2 : axis == rank - 2 ? WHOLE : axis);
    d->axes[OUT] = (int8_t)(axis == rank - 1 ? WHOLE : axis);
}

/* The operands whose first axis is the rows, as bits. */
static void cut_first_axis(struct division *d, unsigned inputs, unsigned outputs)
{
    for (int i = 0; i < OPERANDS; i++)
        d->axes[i] = (inputs | outputs << OUT) >> i & 1 ? 0 : WHOLE;
}

/* A loss that is a scalar has no axis, and so stays whole. */
static void divide_output_loss(struct division *d)
{
    cut_first_axis(d,
                   1 << TH_LOSS_X | 1 << TH_LOSS_LABELS | 1 << TH_LOSS_ROW_WEIGHTS |
                       1 << TH_LOSS_TEACHER_X | 1 << TH_LOSS_TEACHER_ROW_WEIGHTS,
                   1 << TH_LOSS_SUM | 1 << TH_LOSS_DX | 1 << TH_LOSS_ENTROPY);
}

static void divide_rope(struct division *d)
{
    cut_first_axis(d, 1, 1);
    if (d->all.operands[0].shape.dims[0] == 1) {
        d->axes[0] = d->axes[OUT] = 1;
        d->axes[1] = d->axes[2] = 0;
    }
}

static void find_axes(struct division *d)
{
    const unsigned attention_shares = 1 << TH_ATTENTION_OFFSET | 1 << TH_ATTENTION_SLOPES |
                                      1 << TH_ATTENTION_RANDOM_KEY | 1 << TH_ATTENTION_BUCKETS;
    switch (d->all.node.op) {
    case TH_OP_SUM:
    case TH_OP_MAX:
        divide_reduction(d);
        break;
    case TH_OP_MATMUL:
        divide_matmul(d);
        break;
    case TH_OP_ROPE:
        divide_rope(d);
        break;
    case TH_OP_SUM_SQUARES:
        d->all.operands[0] = th_dense_tensor(TH_F32, TH_SHAPE(extent_of(&d->all.operands[0])));
        d->all.operands[0].buffer = d->all.node.inputs[0]->buffer;
        d->all.operands[0].offset = d->all.node.inputs[0]->offset;
        cut_first_axis(d, 1, 0);
        break;
    case TH_OP_LINEAR:
    case TH_OP_NORM:
        cut_first_axis(d, 1, 1);
        break;
    case TH_OP_CONCATENATE:
        cut_all(d, 0);
        break;
    case TH_OP_NORM_GRADIENT:
    case TH_OP_DROPOUT:
        cut_first_axis(d, 1 | 1 << 2, 1);
        break;
    case TH_OP_GATHER:
    case TH_OP_GATHER_SUM:
    case TH_OP_RANDOM:
        cut_first_axis(d, 1 << 1, 1);
        break;
    case TH_OP_OUTPUT_LOSS:
        divide_output_loss(d);
        break;
    case TH_OP_ATTENTION:
    case TH_OP_ATTENTION_GRADIENT:
        if (d->all.node.flags & TH_ATTENTION_CACHED)
            cut_first_axis(d, 1 | 1 << TH_ATTENTION_OFFSET | 1 << TH_ATTENTION_SLOTS, 1 | 1 << 1);
        else if (!(d->all.node.flags & TH_ATTENTION_PACKED))
            cut_first_axis(d, ((1U << OUT) - 1) & ~attention_shares, (1U << TH_MAX_OUTPUTS) - 1);
        break;
    case TH_OP_CAUSAL_CONV: /* packed rows are one sample, and so do not divide */
    case TH_OP_CAUSAL_CONV_GRADIENT:
        cut_first_axis(d, 1 | 1 << 3, 1);
        break;
    case TH_OP_DELTA_RULE:
    case TH_OP_DELTA_RULE_GRADIENT:
        cut_all(d, 0);
        d->axes[TH_DELTA_POSITIONS] = WHOLE;
        break;
    case TH_OP_SCATTER_ADD:
    case TH_OP_SCATTER:
    case TH_OP_ROUTE:
    case TH_OP_GROUPED_LINEAR: /* only the data says where its groups end */
    case TH_OP_GROUPED_LINEAR_GRADIENT:
        break;
    default:
        if (!th_is_collective(d->all.node.op))
            divide_elementwise(d);
    }
}

/* Counts the rows. False if an operand's do not lie one after another. A slice may be some whole
 * rows of its buffer, or a part of each. */
static bool settle(struct division *d)
{
    for (int i = 0; i < OPERANDS; i++) {
        th_value x = &d->all.operands[i];
        int8_t axis = d->axes[i];
        if (!has(d, i) || axis >= x->shape.rank)
            d->axes[i] = WHOLE;
        else if (axis != WHOLE)
            d->rows = x->shape.dims[axis];
        if (d->axes[i] == WHOLE || x->strides[axis] == 0)
            continue;
        int64_t start = th_is_dense(x) ? 0 : x->offset;
        if (axis != outermost(x) || start + extent_of(x) > x->strides[axis] * d->rows)
            return false;
    }
    return true;
}

struct division divide_node(const th_node *node)
{
    struct division d = {piece_of(node), 1};
    cut_all(&d, WHOLE);
    find_axes(&d);
    if (!settle(&d) || d.rows == 1) {
        d = (struct division){piece_of(node), 1};
        cut_all(&d, WHOLE);
    }
    return d;
}

struct piece division_piece(const struct division *division, int64_t count)
{
    struct piece piece = division->all;
    for (int i = 0; i < OPERANDS; i++)
        if (division->axes[i] != WHOLE)
            piece.operands[i].shape.dims[division->axes[i]] = count;
    return piece;
}
