/* One matmul for the LoRA adapters of layers that are merged. Each adapter is t B', with t of few
 * columns. Side by side, those are [t1 t2 t3] times a matrix with the Bs on its diagonal. Its zeros
 * cost little, as so shallow a matmul is bound by writing its result. */
#include "merger.h"

#include <string.h>

const th_node *adapter_of(const struct merger *m, const th_node *node)
{
    th_value addend = node->inputs[TH_FUSED_ADDEND];
    if (node->op != TH_OP_LINEAR || node->flags || !addend || node->inputs[TH_FUSED_CONDITION] ||
        !is_whole(m, addend, TH_TEMPORARY) || th_reader_count(m->f.r, addend) > 1)
        return NULL;
    const th_node *writer = th_writer_of(m->f.r, addend);
    return writer && is_plain_linear(writer) && !writer->inputs[2] &&
                   th_same_shape(writer->outputs[0]->shape, node->outputs[0]->shape) &&
                   state_behind(m, writer->inputs[1])
               ? writer
               : NULL;
}

/* ---- The adapters' inputs, as the parts of a merger of their own */

static bool are_alike(const th_node *a, const th_node *b)
{
    return th_same_shape(a->inputs[0]->shape, b->inputs[0]->shape) &&
           a->inputs[0]->type == b->inputs[0]->type && a->inputs[1]->type == b->inputs[1]->type &&
           a->outputs[0]->type == b->outputs[0]->type;
}

static bool gather_inputs(const struct merger *m, struct merger *inputs)
{
    *inputs = (struct merger){m->f, m->job, .rows = m->rows};
    EACH_PART (p, m) {
        if (!p->adapter)
            continue;
        th_value t = p->adapter->inputs[0];
        inputs->parts[inputs->count++] =
            (struct part){p->adapter, .columns = t, .first = inputs->width, .width = th_dim(t, 1)};
        inputs->width += th_dim(t, 1);
        if (!are_alike(inputs->parts[0].node, p->adapter))
            return false;
    }
    return inputs->count > 0 && THIN * inputs->width <= th_dim(m->parts[0].node->inputs[0], 1);
}

/* Whether x is this part of a buffer that has all the parts side by side. */
static bool is_slice(const struct merger *m, const struct part *p, th_value x, th_value whole)
{
    th_tensor wanted = th_dense_tensor(x->type, x->shape);
    bool same = slice_of_whole(m, p, whole, &wanted) && x->buffer == whole->buffer &&
                x->offset == wanted.offset && th_elements(x->shape) == m->rows * p->width &&
                th_buffer_of(m->f.r, x)->bytes == th_bytes_of(x->type, m->rows * m->width);
    for (int axis = 0; axis < x->shape.rank; axis++)
        same &= x->shape.dims[axis] == 1 || x->strides[axis] == wanted.strides[axis];
    return same;
}

/* They are so if the As were merged, and alpha / r is 1. */
static bool are_side_by_side(const struct merger *m)
{
    EACH_PART (p, m)
        if (!is_slice(m, p, p->columns, m->parts[0].columns))
            return false;
    return true;
}

/* The constant that the node multiplies by, or null. */
static const float *scale_of(const struct merger *m, const th_node *node)
{
    th_value factor = node && node->op == TH_OP_MUL ? node->inputs[1] : NULL;
    return factor && factor->type == TH_F32 && th_buffer_of(m->f.r, factor)->bytes == sizeof(float)
               ? th_constant_data(m->f.r, factor)
               : NULL;
}

/* If each part scales its slice of the merged As' result alike, one mul makes the whole. */
static bool scale_together(const struct merger *m, th_value whole)
{
    th_rewriter *r = m->f.r;
    const th_node *first = th_writer_of(r, m->parts[0].columns);
    EACH_PART (p, m) {
        const th_node *mul = th_writer_of(r, p->columns);
        if (!scale_of(m, mul) || *scale_of(m, mul) != *scale_of(m, first) ||
            !is_whole(m, p->columns, TH_TEMPORARY) || distance(first, mul) < 0 ||
            !is_slice(m, p, mul->inputs[0], first->inputs[0]))
            return false;
    }
    th_tensor x = dense_view(first->inputs[0], whole->shape);
    th_tensor factor = {.type = TH_F32, .shape = whole->shape, .buffer = first->inputs[1]->buffer};
    th_node mul = {TH_OP_MUL, .inputs = {&x, &factor}, .outputs = {whole}};
    if (!is_accepted(m, &mul) || !readers_take_slices(m, whole))
        return false;
    th_insert_before(r, first, mul);
    give_readers_slices(m, whole);
    return true;
}

static bool copy_together(const struct merger *m, const th_node *at, th_value whole)
{
    th_node node = {TH_OP_CONCATENATE, .outputs = {whole}};
    for (int i = 0; i < m->count; i++)
        node.inputs[i] = m->parts[i].columns;
    if (!is_accepted(m, &node))
        return false;
    th_insert_before(m->f.r, at, node);
    return true;
}

/* ---- The Bs on a diagonal: their stack [width, rank], repeated for each adapter and masked */

struct kept_constant {
    th_value value;
    struct kept_constant *next;
};

/* Each block of a model asks for the same ones. `data` is null if memory has run out. */
static th_value constant_of(struct merger *m, th_type type, th_shape shape, const void *data)
{
    th_rewriter *r = m->f.r;
    struct kept_constant *kept = data ? m->constants : NULL;
    for (; kept && !th_pass_arena(r)->failed; kept = kept->next)
        if (kept->value->type == type && th_same_shape(kept->value->shape, shape) &&
            memcmp(th_constant_data(r, kept->value), data,
                   (size_t)th_bytes_of(type, th_elements(shape))) == 0)
            return kept->value;
    kept = th_arena_alloc(th_pass_arena(r), sizeof *kept);
    if (!kept || !data)
        return th_new_temporary(r, type, shape);
    *kept = (struct kept_constant){th_new_constant(r, type, shape, data), m->constants};
    return (m->constants = kept)->value;
}

static void *zeros(const struct merger *m, th_type type, th_shape shape)
{
    return th_arena_alloc(th_pass_arena(m->f.r), (size_t)th_bytes_of(type, th_elements(shape)));
}

/* [width, adapters]: 1 where the row is one of that adapter's. */
static th_value diagonal_mask(struct merger *m, th_type type, int adapters)
{
    th_shape shape = TH_SHAPE(m->width, adapters);
    char *mask = zeros(m, type, shape);
    int column = 0;
    EACH_PART (p, m) {
        for (int64_t row = p->first; mask && p->adapter && row < p->first + p->width; row++)
            th_from_floats(type, &(float){1}, 1, mask + th_bytes_of(type, row * adapters + column));
        column += p->adapter != NULL;
    }
    return constant_of(m, type, shape, mask);
}

struct diagonal {
    th_node stack, mask; /* the mask has no outputs if there is just one adapter */
    th_tensor parts[MOST_PARTS], repeated, factors;
    th_value result;
};

static bool plan_diagonal(struct merger *m, const struct merger *inputs, struct diagonal *d)
{
    th_type type = inputs->parts[0].node->inputs[1]->type;
    int64_t rank = inputs->parts[0].width, count = inputs->count;
    d->result = th_new_temporary(m->f.r, type, TH_SHAPE(1, m->width * rank));
    d->stack = (th_node){TH_OP_CONCATENATE, .outputs = {d->result}};
    for (int i = 0; i < m->count; i++) {
        const struct part *p = &m->parts[i];
        th_shape shape = TH_SHAPE(1, p->width * rank);
        th_value b = p->adapter ? state_behind(m, p->adapter->inputs[1])
                                : constant_of(m, type, shape, zeros(m, type, shape));
        d->parts[i] = dense_view(b, shape);
        d->stack.inputs[i] = &d->parts[i];
    }
    if (count == 1)
        return is_accepted(m, &d->stack);
    th_shape shape = TH_SHAPE(m->width, count, rank);
    d->repeated = (th_tensor){
        .type = type, .shape = shape, .strides = {rank, 0, 1}, .buffer = d->result->buffer};
    d->factors = (th_tensor){.type = type,
                             .shape = shape,
                             .strides = {count, 1, 0},
                             .buffer = diagonal_mask(m, type, inputs->count)->buffer};
    d->result = th_new_temporary(m->f.r, type, shape);
    d->mask = (th_node){TH_OP_MUL, .inputs = {&d->repeated, &d->factors}, .outputs = {d->result}};
    return is_accepted(m, &d->stack) && is_accepted(m, &d->mask);
}

bool merge_adapters(struct merger *m, const th_node *at, th_value change)
{
    th_rewriter *r = m->f.r;
    struct merger inputs;
    struct diagonal diagonal = {0};
    if (!gather_inputs(m, &inputs) || !plan_diagonal(m, &inputs, &diagonal))
        return false;
    th_value t = inputs.parts[0].columns;
    bool is_joined = are_side_by_side(&inputs);
    th_shape shape = TH_SHAPE(m->rows, inputs.width);
    th_tensor x = dense_view(is_joined ? t : th_new_temporary(r, t->type, shape), shape);
    th_tensor weight = dense_view(diagonal.result, TH_SHAPE(m->width, inputs.width));
    th_node merged = *inputs.parts[0].node;
    merged.inputs[0] = &x;
    merged.inputs[1] = &weight;
    merged.outputs[0] = change;
    if (!is_accepted(m, &merged) ||
        !(is_joined || scale_together(&inputs, &x) || copy_together(&inputs, at, &x)))
        return false;
    th_insert_before(r, at, diagonal.stack);
    if (diagonal.mask.outputs[0])
        th_insert_before(r, at, diagonal.mask);
    th_insert_before(r, at, merged);
    return true;
}
