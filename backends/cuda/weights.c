/* Where the weights that matmuls read are kept. The SDK's passes cast a trained weight, and stack
 * the weights of a merged matmul, in every program that needs them. Here a cast becomes a state of
 * the backend's own, which is written only where the weight is: by the optimizer, or by
 * write_state. A stack needs no work at all, as its parts are laid end to end. */
#include "device.h"

static const th_buffer *buffer_of(const th_program *program, th_value x)
{
    return program->buffers[x->buffer];
}

static bool is_whole(const th_buffer *buffer, th_value x)
{
    return th_is_dense(x) && th_bytes_of(x->type, th_elements(x->shape)) == buffer->bytes;
}

/* The state that the node casts to a bf16 temporary, or -1. */
static int cast_state(const th_program *program, const th_node *node)
{
    th_value x = node->inputs[0], y = node->outputs[0];
    if (node->op != TH_OP_COPY || x->type != TH_F32 || y->type != TH_BF16)
        return -1;
    const th_buffer *from = buffer_of(program, x);
    return from->space == TH_STATE && is_whole(from, x) &&
                   buffer_of(program, y)->space == TH_TEMPORARY
               ? (int)from->position
               : -1;
}

/* How many whole states the node puts end to end in a bf16 temporary; 0 if it does anything else.
 */
static int stacked_states(const th_program *program, const th_node *node, int *states)
{
    th_value y = node->outputs[0];
    if (node->op != TH_OP_CONCATENATE || y->type != TH_BF16 || th_dim(y, 0) != 1 ||
        buffer_of(program, y)->space != TH_TEMPORARY)
        return 0;
    int count = 0;
    for (; node->inputs[count]; count++) {
        const th_buffer *part = buffer_of(program, node->inputs[count]);
        if (part->space != TH_STATE || !is_whole(part, node->inputs[count]) ||
            th_dim(node->inputs[count], 1) % 8 != 0)
            return 0;
        states[count] = (int)part->position;
    }
    return count;
}

/* The store that always has a state's bf16 form, or null. */
static struct store *bf16_store(const th_device *d, int state)
{
    struct store *store = &d->stores[state];
    if (d->job->states[state]->type == TH_BF16)
        return store->is_written ? NULL : store;
    return store->copy ? &d->stores[store->copy] : NULL;
}

/* The stack that the node would make, or 0. */
static int find_stack(const th_device *d, const th_program *program, const th_node *node)
{
    int states[TH_MAX_INPUTS], count = stacked_states(program, node, states), stack = 0;
    int64_t offset = 0;
    for (int i = 0; i < count; i++) {
        const struct store *part = bf16_store(d, states[i]);
        if (!part || part->offset != offset || (i > 0 && part->stack != stack))
            return 0;
        stack = part->stack;
        offset += part->bytes;
    }
    return stack;
}

/* A weight lies in one stack at most. Any other that has it is made by its concatenate node. */
static void add_stack(th_device *d, const th_program *program, const th_node *node)
{
    int states[TH_MAX_INPUTS], count = stacked_states(program, node, states);
    for (int i = 0; i < count; i++)
        if (!bf16_store(d, states[i]) || bf16_store(d, states[i])->stack)
            return;
    struct store *stack = &d->stores[d->store_count];
    for (int i = 0; i < count; i++) {
        struct store *part = bf16_store(d, states[i]);
        part->stack = d->store_count;
        part->offset = stack->bytes;
        stack->bytes += part->bytes;
    }
    d->store_count += count > 0;
}

static void note_uses(th_device *d, const th_program *program)
{
    for (int n = 0; n < program->node_count; n++) {
        const th_node *node = program->nodes[n];
        int states[TH_MAX_INPUTS] = {cast_state(program, node)};
        int count = states[0] >= 0 ? 1 : stacked_states(program, node, states);
        for (int i = 0; i < count; i++)
            d->stores[states[i]].is_cast = node->inputs[i]->type == TH_F32;
        for (int o = 0; o < TH_MAX_OUTPUTS; o++)
            if (node->outputs[o] && buffer_of(program, node->outputs[o])->space == TH_STATE)
                d->stores[buffer_of(program, node->outputs[o])->position].is_written = true;
    }
}

/* A job that trains nothing gets no copies, as it holds each cast for just one matmul. */
th_status plan_states(th_device *d, th_error *error)
{
    const th_job *job = d->job;
    d->stores = th_arena_alloc(&d->compiled, 3 * (size_t)job->state_count * sizeof *d->stores);
    if (!d->stores)
        return th_out_of_memory(error);
    for (int i = 0; i < d->routine_count; i++)
        note_uses(d, d->routines[i].program);
    d->store_count = job->state_count;
    for (int i = 0; i < job->state_count; i++) {
        struct store *store = &d->stores[i];
        store->bytes = job->states[i]->bytes;
        if (job->states[i]->kind == TH_STATE_WEIGHT && store->is_cast && store->is_written) {
            store->copy = d->store_count++;
            d->stores[store->copy].bytes = store->bytes / 2;
        }
    }
    for (const struct routine *r = d->routines; r < d->routines + d->routine_count; r++)
        for (int n = 0; n < r->program->node_count; n++)
            add_stack(d, r->program, r->program->nodes[n]);
    return TH_OK;
}

/* ---- Rewriting a program */

static th_value new_state_value(th_rewriter *r, int state, th_shape shape)
{
    th_value x = th_new_temporary(r, TH_BF16, shape);
    th_move_buffer(r, x, TH_STATE, state);
    return x;
}

static int copy_of(const th_device *d, const th_rewriter *r, th_value x)
{
    const th_buffer *buffer = x ? th_buffer_of(r, x) : NULL;
    return buffer && buffer->space == TH_STATE && buffer->position < d->job->state_count
               ? d->stores[buffer->position].copy
               : 0;
}

/* The store that already has what a cast or a concatenate makes, or 0. None has a weight's new
 * value.
 */
static int find_store(const th_device *d, const th_rewriter *r, const th_node *node)
{
    const th_program *program = th_original_program(r);
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (node->inputs[i] && th_writer_of(r, node->inputs[i]))
            return 0;
    int state = cast_state(program, node);
    return state >= 0 ? d->stores[state].copy : find_stack(d, program, node);
}

/* Returns the place of the last node that reads a copy. */
static int read_copies(const th_device *d, th_rewriter *r)
{
    int last = -1;
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node)) {
        int store = find_store(d, r, node);
        if (!store)
            continue;
        th_value y = node->outputs[0];
        for (int i = 0; i < th_reader_count(r, y); i++)
            last = (int)th_max(last, th_node_place(th_reader_of(r, y, i)));
        th_drop_node(r, node);
        th_move_buffer(r, y, TH_STATE, store);
    }
    return last;
}

/* Any other writer than Adam is followed by a cast. That goes last, where it waits for no
 * collective that could still run behind other nodes. */
static void write_copies(const th_device *d, th_rewriter *r, int last_read)
{
    for (const th_node *node = th_last_node(r); node; node = th_previous_node(r, node)) {
        for (int o = 0; o < TH_MAX_OUTPUTS; o++) {
            int copy = copy_of(d, r, node->outputs[o]);
            if (!copy)
                continue;
            th_value weight = th_whole_buffer(r, node->outputs[o]);
            th_value cast = new_state_value(r, copy, weight->shape);
            th_node with = *node;
            with.outputs[BF16_COPY] = cast;
            if (node->op == TH_OP_ADAM && o == 0 && th_node_place(node) > last_read)
                th_replace_node(r, node, with);
            else
                th_insert_after(r, th_last_node(r),
                                (th_node){TH_OP_COPY, .inputs = {weight}, .outputs = {cast}});
        }
    }
}

/* A bf16 state can be given the zero rows that the output layer pads its classes with. */
static void pad_weight(const th_device *d, th_rewriter *r, const th_node *node, int input,
                       uint32_t flag)
{
    th_value weight = node->inputs[input];
    if (!weight || weight->type != TH_BF16)
        return;
    const th_buffer *buffer = th_buffer_of(r, weight);
    if (buffer->space != TH_STATE || !is_whole(buffer, weight) || d->stores[buffer->position].stack)
        return;
    struct store *store = &d->stores[buffer->position];
    if (node->inputs[TH_LOSS_X]->type == TH_BF16)
        store->bytes = th_max(store->bytes, padded_output_weight_bytes(weight));
    th_node padded = *node;
    padded.flags |= flag;
    th_replace_node(r, node, padded);
}

static void pad_output_layers(const th_device *d, th_rewriter *r)
{
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node)) {
        if (node->op != TH_OP_OUTPUT_LOSS)
            continue;
        pad_weight(d, r, node, TH_LOSS_WEIGHT, PADDED_WEIGHT);
        pad_weight(d, r, node, TH_LOSS_TEACHER_WEIGHT, PADDED_TEACHER_WEIGHT);
    }
}

void use_weight_copies(const th_device *d, th_rewriter *r)
{
    write_copies(d, r, read_copies(d, r));
    pad_output_layers(d, r);
}

/* Pieces need not be aligned, so the cast starts a little earlier. */
th_status refresh_weight_copy(th_device *d, int state, int64_t offset, int64_t bytes,
                              th_error *error)
{
    if (!d->stores[state].copy)
        return TH_OK;
    int64_t first = offset / ALIGNMENT * ALIGNMENT / 4, end = (offset + bytes) / 4;
    queue_copy(d, (struct source){(float *)d->states[state] + first},
               (struct target){NULL, (uint16_t *)d->states[d->stores[state].copy] + first},
               end - first);
    return runtime_status(cudaGetLastError(), "the cast of a weight", error);
}
