/* One matmul for the linear layers that share an input, and one for that input's gradient. */
#include "merger.h"

/* The layers of one input lie within this many nodes, with their adapters between them. */
enum { NEIGHBOURHOOD = 48 };

static int output_count(const th_node *node)
{
    int count = 0;
    for (int o = 0; o < TH_MAX_OUTPUTS; o++)
        count += node->outputs[o] != NULL;
    return count;
}

/* ---- Gathering the parts */

/* Only a backend's own pass expands a quantised weight to bf16, so only one that can is asked to
 * do the same in a concatenate. */
th_value state_behind(const struct merger *m, th_value x)
{
    const th_node *cast = th_writer_of(m->f.r, x);
    bool is_bf16 = x->type == TH_BF16;
    if (cast && cast->op == TH_OP_COPY && is_whole(m, x, TH_TEMPORARY))
        x = cast->inputs[0];
    bool can_stack = is_bf16 || !th_is_quantized(x->type);
    return is_whole(m, x, TH_STATE) && !th_writer_of(m->f.r, x) && can_stack ? x : NULL;
}

static int64_t state_number(const struct merger *m, th_value x)
{
    return th_buffer_of(m->f.r, x)->position;
}

/* Adapters go with adapters, and frozen weights with frozen ones. */
static bool are_alike(const struct merger *m, const struct part *a, const struct part *b)
{
    const th_state *const *states = m->job->states;
    return states[state_number(m, a->weight)]->kind == states[state_number(m, b->weight)]->kind &&
           a->weight->type == b->weight->type && !a->bias == !b->bias &&
           a->node->inputs[0]->type == b->node->inputs[0]->type &&
           a->node->inputs[1]->type == b->node->inputs[1]->type &&
           a->node->outputs[0]->type == b->node->outputs[0]->type &&
           th_dim(a->node->inputs[1], 1) == th_dim(b->node->inputs[1], 1);
}

/* Takes the node as a part, if it is like those so far. */
static void add_part(struct merger *m, const th_node *node, th_value columns)
{
    th_value bias = node->inputs[2];
    struct part part = {
        node,    state_behind(m, node->inputs[1]), bias ? state_behind(m, bias) : NULL,
        columns, .adapter = adapter_of(m, node),   .width = th_dim(columns, 1)};
    if (m->count == MOST_PARTS || !part.weight || (bias && !part.bias) ||
        !is_whole(m, columns, TH_TEMPORARY) || (m->count > 0 && !are_alike(m, m->parts, &part)))
        return;
    EACH_PART (p, m)
        if (p->columns->buffer == columns->buffer ||
            state_number(m, p->weight) == state_number(m, part.weight))
            return;
    int at = m->count++;
    for (; at > 0 && state_number(m, m->parts[at - 1].weight) > state_number(m, part.weight); at--)
        m->parts[at] = m->parts[at - 1];
    m->parts[at] = part;
    m->rows = th_dim(columns, 0);
    m->width = 0;
    for (int i = 0; i < m->count; i++) {
        m->parts[i].first = m->width;
        m->width += m->parts[i].width;
    }
}

/* ---- Slices of the whole */

bool slice_of_whole(const struct merger *m, const struct part *p, th_value whole, th_tensor *view)
{
    int64_t last = view->offset;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        int64_t *stride = &view->strides[axis];
        if (*stride % p->width == 0)
            *stride = *stride / p->width * m->width;
        else
            last += *stride * (view->shape.dims[axis] - 1);
    }
    view->buffer = whole->buffer;
    view->offset += p->first;
    return last < p->width;
}

/* The reader as it would be, whose slices are put in `views`. */
static bool read_slices(const struct merger *m, th_value whole, th_node *reader, th_tensor *views)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        EACH_PART (p, m) {
            if (!reader->inputs[i] || reader->inputs[i]->buffer != p->columns->buffer)
                continue;
            views[i] = *reader->inputs[i];
            reader->inputs[i] = &views[i];
            if (!slice_of_whole(m, p, whole, &views[i]))
                return false;
        }
    }
    return true;
}

bool readers_take_slices(const struct merger *m, th_value whole)
{
    th_tensor views[TH_MAX_INPUTS];
    EACH_PART (p, m) {
        for (int n = 0; n < th_reader_count(m->f.r, p->columns); n++) {
            th_node reader = *th_reader_of(m->f.r, p->columns, n);
            if (!read_slices(m, whole, &reader, views) || !is_accepted(m, &reader))
                return false;
        }
    }
    return true;
}

void give_readers_slices(const struct merger *m, th_value whole)
{
    th_tensor views[TH_MAX_INPUTS];
    EACH_PART (p, m) {
        while (th_reader_count(m->f.r, p->columns) > 0 && !th_pass_arena(m->f.r)->failed) {
            const th_node *reader = th_reader_of(m->f.r, p->columns, 0);
            th_node with = *reader;
            read_slices(m, whole, &with, views);
            th_replace_node(m->f.r, reader, with);
        }
    }
}

/* ---- RoPE. One node turns the queries' and the keys' heads, and leaves the values'. */

static bool is_plain_rope(const struct merger *m, const th_node *node, const struct part *p)
{
    return node && node->op == TH_OP_ROPE && output_count(node) == 1 &&
           is_whole(m, node->inputs[0], TH_TEMPORARY) &&
           is_whole(m, node->outputs[0], TH_TEMPORARY) &&
           node->inputs[0]->type == node->outputs[0]->type &&
           th_reader_count(m->f.r, node->inputs[0]) == 1 &&
           th_dim(node->inputs[0], 2) * th_dim(node->inputs[0], 3) == p->width;
}

static bool same_angles(const th_node *a, const th_node *b)
{
    for (int i = 1; i <= 2; i++)
        if (a->inputs[i]->buffer != b->inputs[i]->buffer ||
            a->inputs[i]->offset != b->inputs[i]->offset ||
            !th_same_shape(a->inputs[i]->shape, b->inputs[i]->shape))
            return false;
    return a->numbers[0] == b->numbers[0];
}

static bool is_ready(const struct merger *m, th_value x, const th_node *at)
{
    const th_node *writer = th_writer_of(m->f.r, x);
    return !writer || distance(writer, at) > 0;
}

/* The whole on its way from the node that makes it to the parts' readers. */
struct route {
    th_value made, read; /* one value, unless there is a rope */
    th_node rope;
    th_tensor heads[2];
};

static bool plan_route(const struct merger *m, const th_node *maker, struct route *route)
{
    th_shape shape = TH_SHAPE(m->rows, m->width);
    route->made = route->read = th_new_temporary(m->f.r, m->parts[0].columns->type, shape);
    const th_node *rope = m->parts[0].rope;
    int64_t turned = 0;
    EACH_PART (p, m) {
        if (p->rope && (!rope || p->first != turned || !same_angles(p->rope, rope)))
            return false;
        turned += p->rope ? p->width : 0;
    }
    if (!rope)
        return readers_take_slices(m, route->read);
    th_shape heads = rope->inputs[0]->shape;
    int64_t size = heads.dims[3];
    heads.dims[2] = m->width / size;
    route->read = th_new_temporary(m->f.r, route->made->type, shape);
    route->heads[0] = dense_view(route->made, heads);
    route->heads[1] = dense_view(route->read, heads);
    route->rope = *rope;
    route->rope.inputs[0] = &route->heads[0];
    route->rope.outputs[0] = &route->heads[1];
    route->rope.numbers[TH_UNTURNED_HEADS] = (float)(int)((m->width - turned) / size);
    return m->width % size == 0 && is_ready(m, rope->inputs[1], maker) &&
           is_ready(m, rope->inputs[2], maker) && is_accepted(m, &route->rope) &&
           readers_take_slices(m, route->read);
}

static void take_route(const struct merger *m, const th_node *maker, const struct route *route)
{
    EACH_PART (p, m)
        if (p->rope)
            th_drop_node(m->f.r, p->rope);
    if (m->parts[0].rope)
        th_insert_after(m->f.r, maker, route->rope);
    give_readers_slices(m, route->read);
}

/* ---- The stacked weight */

/* Inserts the node that writes `stack`: the parts' weights, or their biases, end to end. */
static void insert_stack(const struct merger *m, const th_node *reader, int input, th_value stack)
{
    th_tensor views[MOST_PARTS], y = dense_view(stack, TH_SHAPE(1, th_elements(stack->shape)));
    th_node node = {TH_OP_CONCATENATE, .outputs = {&y}};
    for (int i = 0; i < m->count; i++) {
        th_value state = input == 2 && m->parts[i].bias ? m->parts[i].bias : m->parts[i].weight;
        views[i] = dense_view(state, TH_SHAPE(1, th_elements(state->shape)));
        node.inputs[i] = &views[i];
    }
    th_insert_before(m->f.r, reader, node);
}

static th_node with_stacks(const struct merger *m, const th_node *node)
{
    th_node merged = *node;
    th_value weight = node->inputs[1], bias = node->inputs[2];
    merged.inputs[1] =
        th_new_temporary(m->f.r, weight->type, TH_SHAPE(m->width, th_dim(weight, 1)));
    if (bias)
        merged.inputs[2] = th_new_temporary(m->f.r, bias->type, TH_SHAPE(m->width));
    return merged;
}

static void put_merged(const struct merger *m, const th_node *node, th_node merged)
{
    for (int i = 1; i <= 2 && merged.inputs[i]; i++)
        insert_stack(m, node, i, merged.inputs[i]);
    th_replace_node(m->f.r, node, merged);
}

/* ---- Forward */

bool is_plain_linear(const th_node *node)
{
    return node->op == TH_OP_LINEAR && !node->flags && !th_fused_name(node) &&
           output_count(node) == 1;
}

static bool same_input(const th_node *a, const th_node *b)
{
    th_value x = a->inputs[0], y = b->inputs[0];
    return x->buffer == y->buffer && x->offset == y->offset && th_same_shape(x->shape, y->shape) &&
           th_is_dense(x) && th_is_dense(y);
}

static bool is_layer(const struct merger *m, const th_node *node)
{
    return is_plain_linear(node) || adapter_of(m, node);
}

/* Any part's adapter, or null. */
static const th_node *some_adapter(const struct merger *m)
{
    EACH_PART (p, m)
        if (p->adapter)
            return p->adapter;
    return NULL;
}

/* The merged node takes the place of the first part. With adapters it must wait for them, and takes
 * that of the last. Null if a part's result is read before then. */
static const th_node *place_of_merged(const struct merger *m, const th_node *first)
{
    if (!some_adapter(m))
        return first;
    const th_node *last = first;
    EACH_PART (p, m)
        last = distance(last, p->node) > 0 ? p->node : last;
    EACH_PART (p, m)
        for (int n = 0; n < th_reader_count(m->f.r, p->columns); n++)
            if (distance(last, th_reader_of(m->f.r, p->columns, n)) <= 0)
                return NULL;
    return last;
}

static void merge_forward(struct merger *m, const th_node *first)
{
    th_rewriter *r = m->f.r;
    m->count = 0;
    add_part(m, first, first->outputs[0]);
    for (const th_node *node = th_next_node(r, first);
         m->count > 0 && node && distance(first, node) <= NEIGHBOURHOOD;
         node = th_next_node(r, node))
        if (is_layer(m, node) && same_input(first, node))
            add_part(m, node, node->outputs[0]);
    if (m->count < 2)
        return;
    for (struct part *p = m->parts; p < m->parts + m->count; p++) {
        if (th_reader_count(r, p->columns) && is_plain_rope(m, th_reader_of(r, p->columns, 0), p)) {
            p->rope = th_reader_of(r, p->columns, 0);
            p->columns = p->rope->outputs[0];
        }
    }
    const th_node *at = place_of_merged(m, first), *adapter = some_adapter(m);
    struct route route;
    if (!at || !plan_route(m, at, &route))
        return;
    th_node merged = with_stacks(m, first);
    merged.outputs[0] = route.made;
    th_value change =
        adapter ? th_new_temporary(r, adapter->outputs[0]->type, route.made->shape) : NULL;
    merged.inputs[TH_FUSED_ADDEND] = change;
    if (!is_accepted(m, &merged) || (change && !merge_adapters(m, at, change)))
        return;
    EACH_PART (p, m)
        th_drop_node(r, p->node);
    put_merged(m, at, merged);
    take_route(m, at, &route);
}

/* ---- Backward. The parts are links in a chain of addends, and the merged node replaces the last.
 */

static bool is_link(const th_node *node)
{
    return node && node->op == TH_OP_MATMUL && !node->flags && output_count(node) == 1 &&
           node->outputs[0]->shape.rank == 2 && !node->inputs[TH_FUSED_CONDITION];
}

static const th_node *previous_link(const struct merger *m, const th_node *node)
{
    th_value addend = node->inputs[TH_FUSED_ADDEND];
    if (!addend || !is_whole(m, addend, TH_TEMPORARY) || th_reader_count(m->f.r, addend) > 1)
        return NULL;
    const th_node *writer = th_writer_of(m->f.r, addend);
    return is_link(writer) && writer->outputs[0]->type == node->outputs[0]->type &&
                   th_same_shape(writer->outputs[0]->shape, node->outputs[0]->shape)
               ? writer
               : NULL;
}

/* Each part but the last hands its own addend on to the next link. */
static void unlink_parts(const struct merger *m, const th_node *last)
{
    EACH_PART (p, m) {
        if (p->node == last)
            continue;
        const th_node *next = th_reader_of(m->f.r, p->node->outputs[0], 0);
        th_node with = *next;
        with.inputs[TH_FUSED_ADDEND] = p->node->inputs[TH_FUSED_ADDEND];
        th_drop_node(m->f.r, p->node);
        th_replace_node(m->f.r, next, with);
    }
}

static th_value before_rope(const struct part *p)
{
    return p->rope ? p->rope->inputs[0] : p->columns;
}

/* Has the node that makes all the parts write them side by side. Returns that whole, or null. */
static th_value join_at_source(struct merger *m)
{
    th_rewriter *r = m->f.r;
    for (struct part *p = m->parts; p < m->parts + m->count; p++)
        if (is_plain_rope(m, th_writer_of(r, p->columns), p))
            p->rope = th_writer_of(r, p->columns);
    const th_node *source = th_writer_of(r, before_rope(m->parts));
    if (!source || output_count(source) != m->count)
        return NULL;
    th_node joined = *source;
    joined.flags |= TH_JOINED;
    EACH_PART (p, m) {
        int o = 0;
        while (o < m->count &&
               !(source->outputs[o] && source->outputs[o]->buffer == before_rope(p)->buffer))
            o++;
        if (o == m->count)
            return NULL;
        joined.outputs[o] = NULL;
        joined.numbers[TH_JOINED_COLUMNS + o] = (float)p->first;
    }
    struct route route;
    if (!plan_route(m, source, &route))
        return NULL;
    joined.outputs[0] = route.made;
    if (!is_accepted(m, &joined))
        return NULL;
    th_replace_node(r, source, joined);
    take_route(m, source, &route);
    return route.read;
}

static th_value join_by_copy(const struct merger *m, const th_node *last, th_value whole)
{
    th_node node = {TH_OP_CONCATENATE, .outputs = {whole}};
    for (int i = 0; i < m->count; i++)
        node.inputs[i] = m->parts[i].columns;
    if (THIN * m->width > th_dim(last->outputs[0], 1) || !is_accepted(m, &node))
        return NULL;
    th_insert_before(m->f.r, last, node);
    return whole;
}

static void merge_backward(struct merger *m, const th_node *last)
{
    m->count = 0;
    add_part(m, last, last->inputs[0]);
    for (const th_node *node = last; m->count > 0 && (node = previous_link(m, node));)
        if (distance(node, last) <= NEIGHBOURHOOD)
            add_part(m, node, node->inputs[0]);
    if (m->count < 2)
        return;
    th_node merged = with_stacks(m, last);
    th_value whole = th_new_temporary(m->f.r, last->inputs[0]->type, TH_SHAPE(m->rows, m->width));
    merged.inputs[0] = whole;
    if (!is_accepted(m, &merged))
        return;
    merged.inputs[0] = join_at_source(m);
    if (!merged.inputs[0] && !(merged.inputs[0] = join_by_copy(m, last, whole)))
        return;
    unlink_parts(m, last);
    merged.inputs[TH_FUSED_ADDEND] = last->inputs[TH_FUSED_ADDEND];
    put_merged(m, last, merged);
}

static th_status merge(th_rewriter *r, void *merger, th_error *error)
{
    (void)error;
    struct merger *m = merger;
    m->f.r = r;
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node))
        if (is_layer(m, node))
            merge_forward(m, node);
    for (const th_node *node = th_last_node(r); node; node = th_previous_node(r, node))
        if (is_link(node) && node->phase == TH_BACKWARD && th_is_dense(node->inputs[1]))
            merge_backward(m, node);
    th_drop_unused_nodes(r);
    return TH_OK;
}

th_status th_merge_matmuls(const th_program *program, const th_job *job, th_claim_function *accepts,
                           void *context, th_arena *arena, const th_program **result,
                           th_error *error)
{
    return th_rewrite_program(program, merge, &(struct merger){{accepts, context}, job}, arena,
                              result, error);
}
