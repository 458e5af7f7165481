/* The rewriter's list of nodes, and its index from each buffer to its writer and readers. Every
 * edit keeps the index up to date. */
#include "rewriter.h"

#include "../graph/internal.h"

#include <string.h>

bool has_stopped(const th_rewriter *r)
{
    return r->arena.failed || (r->graph && graph_failed(r->graph));
}

/* ---- The index */

/* Returns an array with room for item number `count`, or null. */
static void *with_room(th_rewriter *r, void *items, int count, int *capacity, size_t item_bytes)
{
    if (count < *capacity)
        return items;
    void *larger = th_arena_alloc(&r->arena, (2 * (size_t)count + 2) * item_bytes);
    if (larger)
        *capacity = 2 * count + 2;
    return larger && count ? memcpy(larger, items, (size_t)count * item_bytes) : larger;
}

/* The builder makes a graph's buffers, so the index may not have reached one yet. */
static const struct storage *storage_of(const th_rewriter *r, th_value x)
{
    static const struct storage unused;
    return x->buffer < r->buffer_count ? &r->storages[x->buffer] : &unused;
}

static bool index_graph_buffers(th_rewriter *r)
{
    for (; r->buffer_count < r->graph->buffer_count; r->buffer_count++) {
        struct storage *storages =
            with_room(r, r->storages, r->buffer_count, &r->buffer_capacity, sizeof *storages);
        if (!storages)
            return false;
        r->storages = storages;
    }
    return true;
}

static void add_reader(th_rewriter *r, struct storage *s, struct entry *entry)
{
    struct entry **readers =
        with_room(r, s->readers, s->reader_count, &s->reader_capacity, sizeof(struct entry *));
    if (readers) {
        s->readers = readers;
        readers[s->reader_count++] = entry;
    }
}

static void remove_reader(struct storage *s, const struct entry *entry)
{
    int at = 0;
    while (s->readers[at] != entry)
        at++;
    s->reader_count--;
    memmove(s->readers + at, s->readers + at + 1,
            (size_t)(s->reader_count - at) * sizeof(struct entry *));
}

static void index_node(th_rewriter *r, struct entry *entry)
{
    if (r->graph && !index_graph_buffers(r))
        return;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (entry->node.inputs[i])
            add_reader(r, &r->storages[entry->node.inputs[i]->buffer], entry);
    for (int i = 0; i < TH_MAX_OUTPUTS; i++)
        if (entry->node.outputs[i])
            r->storages[entry->node.outputs[i]->buffer].writer = entry;
}

/* A buffer may already have its next writer, if that was inserted first. */
static void unindex_node(th_rewriter *r, const struct entry *entry)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (entry->node.inputs[i])
            remove_reader(&r->storages[entry->node.inputs[i]->buffer], entry);
    for (int i = 0; i < TH_MAX_OUTPUTS; i++)
        if (entry->node.outputs[i] && r->storages[entry->node.outputs[i]->buffer].writer == entry)
            r->storages[entry->node.outputs[i]->buffer].writer = NULL;
}

static void link_after(struct entry *previous, struct entry *entry)
{
    entry->previous = previous;
    entry->next = previous->next;
    entry->next->previous = previous->next = entry;
}

bool rewriter_open(th_rewriter *r, const th_program *program)
{
    int count = program->buffer_count;
    *r = (th_rewriter){.from = program, .buffer_count = count, .buffer_capacity = count};
    r->output_end = -1;
    r->ends.previous = r->ends.next = &r->ends;
    r->storages = th_arena_alloc(&r->arena, (size_t)count * sizeof *r->storages);
    struct entry *entries =
        th_arena_alloc(&r->arena, (size_t)program->node_count * sizeof *entries);
    for (int b = 0; b < count && !r->arena.failed; b++) {
        const th_buffer *buffer = r->storages[b].buffer = r->storages[b].original =
            program->buffers[b];
        if (buffer->space == TH_CONSTANT)
            r->storages[b].data = (const char *)program->constants + buffer->position;
        if (buffer->space == TH_STATE)
            r->state_count = th_max(r->state_count, buffer->position + 1);
    }
    for (int n = 0; n < program->node_count && !r->arena.failed; n++) {
        entries[n].node = *program->nodes[n];
        entries[n].original = program->nodes[n];
        entries[n].place = n;
        link_after(r->ends.previous, &entries[n]);
        index_node(r, &entries[n]);
    }
    return !r->arena.failed;
}

void rewriter_add_node(th_rewriter *r, th_node *node)
{
    struct entry *entry = has_stopped(r) ? NULL : th_arena_alloc(&r->arena, sizeof *entry);
    if (!entry)
        return;
    *entry = (struct entry){*node, .in_graph = node, .place = r->building->place};
    r->ends.place += r->building == &r->ends;
    link_after(r->building->previous, entry);
    index_node(r, entry);
}

/* ---- Looking */

const th_program *th_original_program(const th_rewriter *r)
{
    return r->from;
}

th_arena *th_pass_arena(th_rewriter *r)
{
    return &r->arena;
}

const th_node *th_next_node(const th_rewriter *r, const th_node *node)
{
    const struct entry *entry = entry_of(node)->next;
    while (entry->dropped)
        entry = entry->next;
    return entry == &r->ends || has_stopped(r) ? NULL : &entry->node;
}

const th_node *th_previous_node(const th_rewriter *r, const th_node *node)
{
    const struct entry *entry = entry_of(node)->previous;
    while (entry->dropped)
        entry = entry->previous;
    return entry == &r->ends || has_stopped(r) ? NULL : &entry->node;
}

const th_node *th_first_node(const th_rewriter *r)
{
    return th_next_node(r, &r->ends.node);
}

const th_node *th_last_node(const th_rewriter *r)
{
    return th_previous_node(r, &r->ends.node);
}

int th_node_place(const th_node *node)
{
    return entry_of(node)->place;
}

const th_buffer *th_buffer_of(const th_rewriter *r, th_value x)
{
    return r->graph ? &r->graph->buffers[x->buffer].public : r->storages[x->buffer].buffer;
}

const th_node *th_writer_of(const th_rewriter *r, th_value x)
{
    return (const th_node *)storage_of(r, x)->writer;
}

int th_reader_count(const th_rewriter *r, th_value x)
{
    return storage_of(r, x)->reader_count;
}

const th_node *th_reader_of(const th_rewriter *r, th_value x, int index)
{
    return &r->storages[x->buffer].readers[index]->node;
}

const void *th_constant_data(const th_rewriter *r, th_value x)
{
    return r->graph ? r->graph->buffers[x->buffer].data : r->storages[x->buffer].data;
}

static bool shares_memory(const th_rewriter *r, th_value written, const th_value *values, int count)
{
    const th_buffer *a = written ? th_buffer_of(r, written) : NULL;
    for (int i = 0; a && i < count; i++) {
        const th_buffer *b = values[i] ? th_buffer_of(r, values[i]) : NULL;
        if (b && (values[i]->buffer == written->buffer || th_same_state(a, b)))
            return true;
    }
    return false;
}

bool th_can_delay(const th_rewriter *r, const th_node *node, const th_node *later)
{
    for (const th_node *at = th_next_node(r, node); at != later; at = th_next_node(r, at)) {
        if (!at)
            return false;
        for (int o = 0; o < TH_MAX_OUTPUTS; o++)
            if (shares_memory(r, node->outputs[o], at->inputs, TH_MAX_INPUTS) ||
                shares_memory(r, node->outputs[o], at->outputs, TH_MAX_OUTPUTS) ||
                shares_memory(r, at->outputs[o], node->inputs, TH_MAX_INPUTS))
                return false;
    }
    return true;
}

/* ---- Values */

static th_value keep(th_rewriter *r, th_tensor tensor)
{
    th_value value = th_arena_copy(&r->arena, &tensor, sizeof tensor);
    return value ? value : &r->poison;
}

static void set_buffer(th_rewriter *r, int32_t number, th_buffer buffer)
{
    const th_buffer *copy = th_arena_copy(&r->arena, &buffer, sizeof buffer);
    if (copy)
        r->storages[number].buffer = copy;
}

static th_value new_value(th_rewriter *r, th_space space, int64_t position, th_tensor tensor)
{
    struct storage *storages =
        with_room(r, r->storages, r->buffer_count, &r->buffer_capacity, sizeof *storages);
    if (!storages)
        return &r->poison;
    r->storages = storages;
    int64_t bytes = th_bytes_of(tensor.type, th_elements(tensor.shape));
    set_buffer(r, r->buffer_count, (th_buffer){space, bytes, position});
    if (r->arena.failed)
        return &r->poison;
    tensor.buffer = r->buffer_count++;
    return keep(r, tensor);
}

th_value th_new_temporary(th_rewriter *r, th_type type, th_shape shape)
{
    if (r->graph)
        return graph_buffer(r->graph, TH_TEMPORARY, type, shape);
    return new_value(r, TH_TEMPORARY, 0, th_dense_tensor(type, shape));
}

th_value th_new_constant(th_rewriter *r, th_type type, th_shape shape, const void *data)
{
    if (r->graph)
        return th_constant(r->graph, type, shape, data);
    th_value x = new_value(r, TH_CONSTANT, 0, th_dense_tensor(type, shape));
    if (!r->arena.failed)
        r->storages[x->buffer].data =
            th_arena_copy(&r->arena, data, (size_t)th_buffer_of(r, x)->bytes);
    return x;
}

static int64_t end_of_outputs(const th_rewriter *r)
{
    int64_t end = 0;
    for (int b = 0; b < r->buffer_count; b++) {
        const th_buffer *buffer = r->storages[b].buffer;
        if (buffer->space == TH_OUTPUT)
            end = th_max(end, buffer->position + buffer->bytes);
    }
    return end;
}

th_value th_new_output(th_rewriter *r, const char *name, th_type type, th_shape shape)
{
    if (r->graph)
        return th_graph_fail(r->graph, "th_new_output is for a program; call th_output");
    int64_t offset =
        th_round_up(r->output_end < 0 ? end_of_outputs(r) : r->output_end, TH_BLOCK_ALIGNMENT);
    th_value x = new_value(r, TH_OUTPUT, offset, th_dense_tensor(type, shape));
    th_port port = {.name = th_arena_printf(&r->arena, "%s", name),
                    .type = type,
                    .shape = shape,
                    .offset = offset,
                    .bytes = th_buffer_of(r, x)->bytes};
    const th_port **ports =
        th_arena_grow(&r->arena, r->new_outputs, r->new_output_count, sizeof(th_port *));
    if (ports) {
        r->new_outputs = ports;
        ports[r->new_output_count++] = th_arena_copy(&r->arena, &port, sizeof port);
    }
    r->output_end = offset + port.bytes;
    return x;
}

/* A quantised value is always all of its buffer, but for the padding of the last block. */
static int64_t buffer_elements(th_rewriter *r, th_value x)
{
    return th_is_quantized(x->type) ? th_elements(x->shape)
                                    : th_count_of(x->type, th_buffer_of(r, x)->bytes);
}

th_value th_whole_buffer(th_rewriter *r, th_value x)
{
    if (r->graph)
        return th_reshape(r->graph, r->graph->buffers[x->buffer].whole,
                          TH_SHAPE(buffer_elements(r, x)));
    th_tensor whole = th_dense_tensor(x->type, TH_SHAPE(buffer_elements(r, x)));
    whole.buffer = x->buffer;
    return keep(r, whole);
}

th_value th_same_view(th_rewriter *r, th_value x, th_value storage)
{
    if (r->graph)
        return graph_same_view(r->graph, x, storage);
    th_tensor view = *x;
    view.type = storage->type;
    view.buffer = storage->buffer;
    return keep(r, view);
}

/* ---- Editing */

/* Copies those of the caller's values that are not among the `old` ones. */
static void keep_values(th_rewriter *r, th_value *values, const th_value *old, int count)
{
    for (int i = 0; i < count; i++)
        if (values[i] && values[i] != old[i])
            values[i] = keep(r, *values[i]);
}

static void set_node(th_rewriter *r, struct entry *entry, const th_node *near, th_node with)
{
    if (!with.scope) {
        with.scope = near->scope;
        with.phase = near->phase;
        with.source = near->source;
        with.stream = near->stream;
    }
    if (r->graph) {
        entry->in_graph = graph_keep_node(r->graph, &with);
        with.scope = entry->in_graph ? entry->in_graph->scope : "";
    } else {
        keep_values(r, with.inputs, near->inputs, TH_MAX_INPUTS);
        keep_values(r, with.outputs, near->outputs, TH_MAX_OUTPUTS);
    }
    entry->node = with;
    entry->original = NULL;
    entry->dropped = false;
    index_node(r, entry);
}

void th_drop_node(th_rewriter *r, const th_node *node)
{
    struct entry *entry = entry_of(node);
    if (!entry->dropped && !has_stopped(r)) {
        unindex_node(r, entry);
        entry->dropped = true;
    }
}

void th_replace_node(th_rewriter *r, const th_node *node, th_node with)
{
    th_drop_node(r, node);
    if (!has_stopped(r))
        set_node(r, entry_of(node), node, with);
}

static const th_node *insert(th_rewriter *r, struct entry *previous, const th_node *near,
                             th_node with)
{
    struct entry *entry = has_stopped(r) ? NULL : th_arena_alloc(&r->arena, sizeof *entry);
    if (!entry)
        return near;
    entry->place = th_node_place(near);
    link_after(previous, entry);
    set_node(r, entry, near, with);
    return &entry->node;
}

const th_node *th_insert_before(th_rewriter *r, const th_node *node, th_node with)
{
    return insert(r, entry_of(node)->previous, node, with);
}

const th_node *th_insert_after(th_rewriter *r, const th_node *node, th_node with)
{
    return insert(r, entry_of(node), node, with);
}

static bool is_needed(const th_rewriter *r, const th_node *node)
{
    for (int o = 0; o < TH_MAX_OUTPUTS; o++) {
        th_value y = node->outputs[o];
        if (y && (th_reader_count(r, y) > 0 || th_buffer_of(r, y)->space != TH_TEMPORARY ||
                  (r->graph && graph_holds(r->graph, y))))
            return true;
    }
    return false;
}

void th_drop_unused_nodes(th_rewriter *r)
{
    for (const th_node *node = th_last_node(r); node; node = th_previous_node(r, node))
        if (!is_needed(r, node))
            th_drop_node(r, node);
}

/* Points those of the values that view buffer `from` at `storage`. */
static void redirect(th_rewriter *r, th_value *values, int count, int32_t from, th_value storage)
{
    for (int i = 0; i < count; i++)
        if (values[i] && values[i]->buffer == from)
            values[i] = th_same_view(r, values[i], storage);
}

void th_redirect_readers(th_rewriter *r, th_value x, th_value storage)
{
    while (x->buffer != storage->buffer && th_reader_count(r, x) > 0 && !has_stopped(r)) {
        const th_node *reader = th_reader_of(r, x, 0);
        th_node with = *reader;
        redirect(r, with.inputs, TH_MAX_INPUTS, x->buffer, storage);
        th_replace_node(r, reader, with);
    }
}

/* The buffer keeps its number, so the index needs no change. */
void th_retype_buffer(th_rewriter *r, th_value x, th_type type)
{
    if (r->graph) {
        graph_retype_weight(r, x, type);
        return;
    }
    const struct storage *s = &r->storages[x->buffer];
    th_tensor retyped = {.type = type, .buffer = x->buffer};
    th_buffer buffer = *s->buffer;
    buffer.bytes = th_bytes_of(type, buffer_elements(r, x));
    set_buffer(r, x->buffer, buffer);
    for (int i = -1; i < s->reader_count; i++) {
        struct entry *user = i < 0 ? s->writer : s->readers[i];
        if (!user)
            continue;
        redirect(r, user->node.inputs, TH_MAX_INPUTS, retyped.buffer, &retyped);
        redirect(r, user->node.outputs, TH_MAX_OUTPUTS, retyped.buffer, &retyped);
        user->original = NULL;
    }
}

void th_move_buffer(th_rewriter *r, th_value x, th_space space, int state)
{
    if (r->graph) {
        th_graph_fail(r->graph, "th_move_buffer is for a program; call th_assign");
        return;
    }
    const th_buffer *buffer = th_buffer_of(r, x);
    if (buffer->space == TH_OUTPUT)
        r->output_end = -1;
    if (space == TH_STATE)
        r->state_count = th_max(r->state_count, state + 1);
    set_buffer(r, x->buffer, (th_buffer){space, buffer->bytes, space == TH_STATE ? state : 0});
}
