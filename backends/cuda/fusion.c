/* Which of the SDK's fused and merged nodes there are kernels for. */
#include "device.h"

/* Rows and slices must start at a multiple of 16 bytes, in bf16 too. */
enum { UNIT = 8 };

/* ---- th_fuse_program */

/* cuBLASLt's GELU is the tanh form. It sums the rows of a factor that lies as a linear layer's
 * gradient does. */
static bool has_epilogue(const th_device *d, const th_node *node)
{
    th_value y = node->outputs[0];
    if (!d->choices.epilogues || !uses_tensor_cores(d, node) || y->shape.rank != 2 ||
        th_dim(y, 1) % UNIT != 0)
        return false;
    if (node->outputs[TH_FUSED_ROW_SUMS])
        return node->inputs[0]->strides[0] == 1 && th_dim(y, 0) % UNIT == 0;
    return TH_FUSED_ACTIVATION(node) == TH_GELU_TANH &&
           !(node->inputs[TH_FUSED_SLOPE_AT] && node->inputs[2]);
}

bool has_fused_kernel(void *device, const th_node *node)
{
    if (is_matmul(node))
        return (!TH_FUSED_ACTIVATION(node) && !node->outputs[TH_FUSED_ROW_SUMS]) ||
               has_epilogue(device, node);
    return node->op == TH_OP_OUTPUT_LOSS || is_grouped(node) || !node->inputs[TH_FUSED_CONDITION];
}

/* ---- th_merge_matmuls */

int64_t row_pitch(th_value x, int inner)
{
    th_tensor rows = *x;
    merge_axes(&rows, 1, inner);
    int64_t width = 1;
    for (int axis = rows.shape.rank - 1; axis > 0; width *= rows.shape.dims[axis--])
        if (rows.shape.dims[axis] > 1 && rows.strides[axis] != width)
            return 0;
    return rows.shape.rank != inner + 1 ? 0 : rows.shape.dims[0] > 1 ? rows.strides[0] : width;
}

/* Whether the first `count` inputs are aligned rows of their `inner` last axes, and the rest dense.
 */
static bool reads_rows(const th_node *node, int count, int inner)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = node->inputs[i];
        if (!x || (th_is_dense(x) && x->offset % UNIT == 0))
            continue;
        if (i >= count || x->offset % UNIT != 0 || row_pitch(x, inner) % UNIT != 0 ||
            row_pitch(x, inner) == 0)
            return false;
    }
    return true;
}

/* The input that a gradient's output has the shape of. */
static th_value input_like(const th_node *node, int output)
{
    if (node->op == TH_OP_ATTENTION_GRADIENT)
        return output < 3 ? node->inputs[TH_ATTENTION_QUERY + output] : NULL;
    return output < 2 ? node->inputs[output == 0 ? 0 : TH_FUSED_FACTOR] : NULL;
}

static int row_axes(const th_node *node)
{
    return is_attention(node) ? 2 : 1;
}

static bool can_join(const th_node *node)
{
    if (node->op != TH_OP_ATTENTION_GRADIENT && node->op != TH_OP_ACTIVATION_GRADIENT)
        return false;
    for (int o = 0; input_like(node, o); o++) {
        th_value x = input_like(node, o);
        int64_t width = th_dim(x, -1) * (is_attention(node) ? th_dim(x, -2) : 1);
        if (width % UNIT != 0 || th_elements(x->shape) != th_dim(node->outputs[0], 0) * width)
            return false;
    }
    return true;
}

static bool multiplies_slices(const th_node *node)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = node->inputs[i];
        if (x && i != TH_FUSED_CONDITION &&
            (x->offset % UNIT != 0 || (i < 2 ? x->type != TH_BF16 : !th_is_dense(x))))
            return false;
    }
    return node->op == TH_OP_MATMUL || th_is_dense(node->inputs[1]);
}

bool has_merged_kernel(void *device, const th_node *node)
{
    (void)device;
    if (node->flags & TH_JOINED && !can_join(node))
        return false;
    switch (node->op) {
    case TH_OP_MATMUL:
    case TH_OP_LINEAR:
        return multiplies_slices(node);
    case TH_OP_ACTIVATION:
    case TH_OP_ACTIVATION_GRADIENT:
    case TH_OP_ATTENTION:
    case TH_OP_ATTENTION_GRADIENT:
        return reads_rows(node, 3, row_axes(node));
    case TH_OP_ROPE:
    case TH_OP_CONCATENATE:
        return reads_rows(node, 0, 1);
    case TH_OP_MUL:
    case TH_OP_SUM:
        return node->inputs[0]->offset % UNIT == 0 &&
               (!node->inputs[1] || node->inputs[1]->offset % UNIT == 0);
    default:
        return false;
    }
}

static th_value joined_part(const th_node *node, int output, th_arena *arena)
{
    th_value whole = node->outputs[0];
    th_tensor part = th_dense_tensor(whole->type, input_like(node, output)->shape);
    part.buffer = whole->buffer;
    part.offset = (int64_t)node->numbers[TH_JOINED_COLUMNS + output];
    int64_t stride = th_dim(whole, 1);
    for (int axis = part.shape.rank - row_axes(node) - 1; axis >= 0;
         stride *= part.shape.dims[axis--])
        part.strides[axis] = stride;
    return th_arena_copy(arena, &part, sizeof part);
}

const th_program *split_joined_outputs(const th_program *program, th_arena *arena)
{
    th_program split = *program;
    const th_node **nodes = th_arena_alloc(arena, (size_t)split.node_count * sizeof(th_node *));
    for (int n = 0; nodes && n < split.node_count; n++) {
        nodes[n] = program->nodes[n];
        if (!(nodes[n]->flags & TH_JOINED))
            continue;
        th_node node = *nodes[n];
        node.flags &= ~(uint32_t)TH_JOINED;
        for (int o = 0; input_like(&node, o); o++)
            node.outputs[o] = joined_part(nodes[n], o, arena);
        nodes[n] = th_arena_copy(arena, &node, sizeof node);
    }
    split.nodes = nodes;
    program = th_arena_copy(arena, &split, sizeof split);
    return arena->failed ? NULL : program;
}
