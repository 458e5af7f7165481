/* Moving RoPE into flash attention: the rotation of the queries and keys to where it loads them,
 * and the inverse to where it stores their gradients. A rope may cover the values' heads too,
 * unturned, as th_merge_matmuls leaves it. */
#include "device.h"
#include "kernels/attention.h"

/* A tile is rotated again by each block that reads it. That work grows with the square of the
 * length, and by a count of instructions it passes the cost of a separate kernel near this one. */
enum { LONGEST_ROW = 512 };

static bool is_bf16_temporary(const th_rewriter *r, th_value x)
{
    return x->type == TH_BF16 && is_whole_temporary(r, x);
}

static bool same_start(th_value a, th_value b)
{
    return a->buffer == b->buffer && a->offset == b->offset;
}

/* The kernels read four angles at once. */
static bool can_take_angles(const th_rewriter *r, const th_node *attention, const th_node *rope)
{
    for (int i = 0; i < 2; i++) {
        th_value angles = rope->inputs[1 + i], taken = attention->inputs[ROPE_COSINES + i];
        const th_node *writer = th_writer_of(r, angles);
        if (angles->offset % 4 != 0 || th_buffer_of(r, angles)->space == TH_STATE ||
            (taken && !same_start(taken, angles)) ||
            (writer && th_node_place(writer) >= th_node_place(attention)))
            return false;
    }
    return true;
}

static th_node with_angles(const th_node *attention, const th_node *rope)
{
    th_node with = *attention;
    with.inputs[ROPE_COSINES] = rope->inputs[1];
    with.inputs[ROPE_SINES] = rope->inputs[2];
    return with;
}

/* Some of a rope's columns, which are attention's queries, keys or values, or their gradient. */
struct columns {
    th_shape shape; /* [batch, length, heads, size] */
    int64_t first;
};

/* The kernels can turn all of the queries or all of the keys, and none of the values. */
static bool suits(const th_node *rope, int operand, struct columns c)
{
    th_shape all = rope->inputs[0]->shape;
    int64_t size = all.dims[3], end = c.first + c.shape.dims[2] * size;
    int64_t turned = (all.dims[2] - (int64_t)rope->numbers[TH_UNTURNED_HEADS]) * size;
    if (c.shape.rank != 4 || c.shape.dims[0] != all.dims[0] || c.shape.dims[1] != all.dims[1] ||
        c.shape.dims[3] != size || c.first % size != 0)
        return false;
    return operand == TH_ATTENTION_VALUE ? c.first >= turned
                                         : operand < TH_ATTENTION_VALUE && end <= turned;
}

/* ---- Forward */

static bool reads(const th_node *node, int input, th_value x)
{
    return node->inputs[input] && node->inputs[input]->buffer == x->buffer;
}

static bool can_rotate_inputs(const th_node *attention, const th_node *rope)
{
    th_value y = rope->outputs[0];
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = attention->inputs[i];
        if (reads(attention, i, y) && !(suits(rope, i, (struct columns){x->shape, x->offset}) &&
                                        token_stride(x) == th_dim(y, 2) * th_dim(y, 3)))
            return false;
    }
    return !(attention->flags & ROPE_QUERY && reads(attention, TH_ATTENTION_QUERY, y)) &&
           !(attention->flags & ROPE_KEY && reads(attention, TH_ATTENTION_KEY, y));
}

/* Packed rows are taken to be of one length. */
static bool has_short_rows(const th_node *attention, int64_t rows)
{
    int64_t packed = attention->flags & TH_ATTENTION_PACKED ? th_max(1, rows) : 1;
    return th_dim(attention->inputs[TH_ATTENTION_KEY], 1) <= LONGEST_ROW * packed;
}

static void fuse_into_readers(const th_device *d, th_rewriter *r, const th_node *rope, int64_t rows)
{
    th_value y = rope->outputs[0];
    for (int n = 0; n < th_reader_count(r, y); n++) {
        const th_node *reader = th_reader_of(r, y, n);
        if (!always_runs_on_flash(d, reader) || !has_short_rows(reader, rows) ||
            !can_take_angles(r, reader, rope) || !can_rotate_inputs(reader, rope))
            return;
    }
    while (th_reader_count(r, y) > 0 && !th_pass_arena(r)->failed) {
        const th_node *reader = th_reader_of(r, y, 0);
        th_node with = with_angles(reader, rope);
        for (int i = TH_ATTENTION_QUERY; i <= TH_ATTENTION_VALUE; i++) {
            if (!reads(reader, i, y))
                continue;
            with.inputs[i] = th_same_view(r, reader->inputs[i], rope->inputs[0]);
            with.flags |= (const uint32_t[]){ROPE_QUERY, ROPE_KEY, 0}[i];
        }
        th_replace_node(r, reader, with);
    }
    th_drop_node(r, rope);
}

/* ---- Backward */

static void fuse_into_writer(const th_device *d, th_rewriter *r, const th_node *rope)
{
    th_value x = rope->inputs[0];
    const th_node *writer = th_writer_of(r, x);
    if (!writer || writer->op != TH_OP_ATTENTION_GRADIENT || !always_runs_on_flash(d, writer) ||
        th_reader_count(r, x) > 1 || !can_take_angles(r, writer, rope))
        return;
    th_node with = with_angles(writer, rope);
    bool joined = writer->flags & TH_JOINED;
    for (int i = TH_ATTENTION_QUERY; i <= TH_ATTENTION_VALUE; i++) {
        int output = joined ? 0 : i;
        th_value gradient = writer->outputs[output];
        if (!gradient || gradient->buffer != x->buffer)
            continue;
        uint32_t flag = (const uint32_t[]){ROPE_DQUERY, ROPE_DKEY, 0}[i];
        int64_t first = joined ? (int64_t)writer->numbers[TH_JOINED_COLUMNS + i] : 0;
        if (with.flags & flag || !suits(rope, i, (struct columns){writer->inputs[i]->shape, first}))
            return;
        with.flags |= flag;
        with.outputs[output] = th_same_view(r, gradient, rope->outputs[0]);
    }
    th_drop_node(r, rope);
    th_replace_node(r, writer, with);
}

void fuse_rope(const th_device *d, th_rewriter *r, int64_t rows)
{
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node)) {
        if (node->op != TH_OP_ROPE || !is_bf16_temporary(r, node->inputs[0]) ||
            !is_bf16_temporary(r, node->outputs[0]))
            continue;
        if (node->numbers[0] > 0)
            fuse_into_readers(d, r, node, rows);
        else
            fuse_into_writer(d, r, node);
    }
}
