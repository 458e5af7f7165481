/* Running a pass, and making a program of what it leaves. Nodes and buffers that did not change are
 * shared with the original, so a small pass over a large program copies little. */
#include "../graph/internal.h"
#include "rewriter.h"

#include <string.h>

struct exporter {
    th_rewriter *r;
    const th_node *first, *last;
    bool whole; /* it is the pass's result, not a part */
    th_arena *arena;
    th_program program;
    th_arena scratch;
    int32_t *used;     /* the buffers in use; as many as the program's buffer_count */
    bool *overwritten; /* by state */
};

static struct storage *used_storage(const struct exporter *e, int index)
{
    return &e->r->storages[e->used[index]];
}

static const th_node *next_exported(const struct exporter *e, const th_node *node)
{
    return node == e->last ? NULL : th_next_node(e->r, node);
}

/* ---- Finding the buffers in use, and checking their order */

static th_status refuse(const struct exporter *e, const th_node *node, const char *fault,
                        th_error *error)
{
    return th_fail(error, TH_FAILED, "a pass has broken program %s: the %s in \"%s\" %s",
                   e->program.name, th_op_name(node->op), node->scope, fault);
}

static struct use *mark_used(struct exporter *e, th_value x)
{
    struct use *use = &e->r->storages[x->buffer].use;
    if (!use->used) {
        int32_t *used = th_arena_grow(&e->scratch, e->used, e->program.buffer_count, sizeof *used);
        if (!used)
            return NULL;
        e->used = used;
        used[e->program.buffer_count++] = x->buffer;
        use->used = true;
    }
    return use;
}

static th_status note_reads(struct exporter *e, const th_node *node, th_error *error)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        struct use *use = node->inputs[i] ? mark_used(e, node->inputs[i]) : NULL;
        if (!use || use->written)
            continue;
        const th_buffer *buffer = th_buffer_of(e->r, node->inputs[i]);
        use->read_old = true;
        if (buffer->space == TH_TEMPORARY)
            return refuse(e, node, "reads a value that nothing has written", error);
        if (buffer->space == TH_STATE && e->overwritten[buffer->position])
            return refuse(e, node, "reads a state that has been overwritten", error);
    }
    return TH_OK;
}

static th_status note_writes(struct exporter *e, const th_node *node, th_error *error)
{
    for (int o = 0; o < TH_MAX_OUTPUTS; o++) {
        struct use *use = node->outputs[o] ? mark_used(e, node->outputs[o]) : NULL;
        if (!use)
            continue;
        const th_buffer *buffer = th_buffer_of(e->r, node->outputs[o]);
        if (use->written || use->read_old)
            return refuse(e, node, "writes a value that has been written or read already", error);
        use->written = true;
        if (buffer->space == TH_STATE)
            e->overwritten[buffer->position] = true;
    }
    return TH_OK;
}

/* ---- Copying */

/* A buffer keeps its number if it can. Those past the new count fill the holes. */
static void number_buffers(const struct exporter *e)
{
    for (int i = 0, hole = 0; i < e->program.buffer_count; i++) {
        bool keeps = e->used[i] < e->program.buffer_count;
        while (!keeps && e->r->storages[hole].use.used)
            hole++;
        used_storage(e, i)->use.number = keeps ? e->used[i] : hole++;
    }
}

static bool can_share_constants(const struct exporter *e)
{
    for (int i = 0; i < e->program.buffer_count; i++)
        if (used_storage(e, i)->data && !used_storage(e, i)->original)
            return false;
    return e->whole;
}

static void export_constants(struct exporter *e)
{
    char *block = th_arena_alloc(e->arena, (size_t)e->program.constant_bytes);
    for (int i = 0; i < e->program.buffer_count && !e->arena->failed; i++) {
        const struct storage *s = used_storage(e, i);
        if (s->data)
            memcpy(block + e->program.buffers[s->use.number]->position, s->data,
                   (size_t)s->buffer->bytes);
    }
    e->program.constants = block;
}

static void export_buffers(struct exporter *e)
{
    const th_buffer **buffers =
        th_arena_alloc(e->arena, (size_t)e->program.buffer_count * sizeof(th_buffer *));
    bool repacks = !can_share_constants(e);
    if (repacks)
        e->program.constant_bytes = 0;
    for (int i = 0; buffers && i < e->program.buffer_count; i++) {
        const struct storage *s = used_storage(e, i);
        th_buffer buffer = *s->buffer;
        bool moves = repacks && buffer.space == TH_CONSTANT;
        if (moves) {
            buffer.position = e->program.constant_bytes;
            e->program.constant_bytes += th_round_up(buffer.bytes, TH_BLOCK_ALIGNMENT);
        }
        buffers[s->use.number] = s->buffer == s->original && !moves
                                     ? s->original
                                     : th_arena_copy(e->arena, &buffer, sizeof buffer);
    }
    e->program.buffers = buffers;
    if (repacks)
        export_constants(e);
}

/* Values in the rewriter's own memory (`owned`) are always copied. Returns whether any was. */
static bool export_values(const struct exporter *e, th_value *values, int count, bool owned)
{
    bool copied = false;
    for (int i = 0; i < count; i++) {
        int32_t number = values[i] ? e->r->storages[values[i]->buffer].use.number : 0;
        if (!values[i] || (!owned && number == values[i]->buffer))
            continue;
        th_tensor tensor = *values[i];
        tensor.buffer = number;
        values[i] = th_arena_copy(e->arena, &tensor, sizeof tensor);
        copied = true;
    }
    return copied;
}

static const th_node *export_node(const struct exporter *e, const th_node *handle)
{
    const th_node *original = ((const struct entry *)handle)->original;
    th_node node = *handle;
    bool copied = export_values(e, node.inputs, TH_MAX_INPUTS, !original);
    copied |= export_values(e, node.outputs, TH_MAX_OUTPUTS, !original);
    if (original && !copied)
        return original;
    if (!original) /* the scope may be the pass's own text */
        node.scope = th_arena_copy(e->arena, node.scope, strlen(node.scope) + 1);
    return th_arena_copy(e->arena, &node, sizeof node);
}

static void export_nodes(struct exporter *e)
{
    const th_node **nodes =
        th_arena_alloc(e->arena, (size_t)e->program.node_count * sizeof(th_node *));
    e->program.nodes = nodes;
    for (const th_node *node = e->first; nodes && node; node = next_exported(e, node))
        *nodes++ = export_node(e, node);
}

/* The port of an input or output buffer. A new one may be at the offset of one that is gone. */
static const th_port *export_port(const struct exporter *e, const struct storage *s)
{
    const th_program *from = e->r->from;
    const th_port *const *port = s->buffer->space == TH_INPUT ? from->inputs
                                 : s->original                ? from->outputs
                                                              : e->r->new_outputs;
    while ((*port)->offset != s->buffer->position)
        port++;
    if (s->original)
        return *port;
    th_port copy = **port;
    copy.name = th_arena_printf(e->arena, "%s", copy.name);
    return th_arena_copy(e->arena, &copy, sizeof copy);
}

/* The ports that the nodes use, in order of offset. */
static const th_port *const *export_ports(const struct exporter *e, th_space space, int *count,
                                          int64_t *bytes)
{
    const th_port **ports = NULL;
    *bytes = *count = 0;
    for (int i = 0; i < e->program.buffer_count; i++) {
        const struct storage *s = used_storage(e, i);
        if (s->buffer->space != space)
            continue;
        const th_port *port = export_port(e, s);
        ports = th_arena_grow(e->arena, ports, *count, sizeof(th_port *));
        if (e->arena->failed)
            return NULL;
        int at = (*count)++;
        for (; at > 0 && ports[at - 1]->offset > port->offset; at--)
            ports[at] = ports[at - 1];
        ports[at] = port;
        *bytes = th_max(*bytes, th_round_up(port->offset + port->bytes, TH_BLOCK_ALIGNMENT));
    }
    return ports;
}

static th_status export_program(struct exporter *e, const th_program **result, th_error *error)
{
    th_program *program = &e->program;
    for (const th_node *node = e->first; node; node = next_exported(e, node)) {
        TH_TRY(note_reads(e, node, error));
        TH_TRY(note_writes(e, node, error));
        program->node_count++;
    }
    if (e->scratch.failed)
        return th_out_of_memory(error);
    number_buffers(e);
    export_buffers(e);
    export_nodes(e);
    if (!e->whole)
        program->inputs = export_ports(e, TH_INPUT, &program->input_count, &program->input_bytes);
    program->outputs = export_ports(e, TH_OUTPUT, &program->output_count, &program->output_bytes);
    *result = th_arena_copy(e->arena, program, sizeof *program);
    return e->arena->failed ? th_out_of_memory(error) : TH_OK;
}

static th_status export_range(struct exporter e, const th_program **result, th_error *error)
{
    e.program = *e.r->from;
    e.program.node_count = e.program.buffer_count = 0;
    e.overwritten = th_arena_alloc(&e.scratch, (size_t)e.r->state_count * sizeof *e.overwritten);
    th_status status = e.scratch.failed || e.r->arena.failed ? th_out_of_memory(error)
                                                             : export_program(&e, result, error);
    for (int i = 0; i < e.program.buffer_count; i++)
        used_storage(&e, i)->use = (struct use){0};
    th_arena_free(&e.scratch);
    return status;
}

th_status th_extract_program(th_rewriter *r, const th_node *first, const th_node *last,
                             th_arena *arena, const th_program **result, th_error *error)
{
    if (r->graph)
        return th_fail(error, TH_FAILED, "th_extract_program is for a program, not a graph");
    return export_range((struct exporter){r, first, last, false, arena}, result, error);
}

/* ---- Running passes */

th_status th_rewrite_program(const th_program *program, th_pass *pass, void *context,
                             th_arena *arena, const th_program **result, th_error *error)
{
    th_rewriter r;
    th_status status =
        rewriter_open(&r, program) ? pass(&r, context, error) : th_out_of_memory(error);
    if (status == TH_OK && r.arena.failed)
        status = th_out_of_memory(error);
    if (status == TH_OK && result)
        status = export_range((struct exporter){&r, th_first_node(&r), NULL, true, arena}, result,
                              error);
    th_arena_free(&r.arena);
    return status;
}

th_job *th_job_derive(const th_job *job)
{
    th_job *derived = th_job_create();
    if (!derived)
        return NULL;
    *derived = *job;
    derived->state_count = derived->program_count = 0;
    for (int i = 0; i < job->state_count; i++)
        if (job_add_state(derived, job->states[i]) < 0) {
            th_job_destroy(derived);
            return NULL;
        }
    return derived;
}

int th_job_put_state(th_job *job, const th_state *state)
{
    int number = job_add_state(job, state);
    if (number >= 0) {
        union {
            const th_state *shared;
            th_state *own;
        } kept = {job->states[number]};
        const char *name = kept.own->name;
        *kept.own = *state;
        kept.own->name = name;
    }
    return number;
}

th_status th_rewrite_job(const th_job *from, th_pass *pass, void *context, th_job *to,
                         th_error *error)
{
    for (int i = 0; i < from->program_count; i++) {
        const th_program *program = NULL;
        TH_TRY(
            th_rewrite_program(from->programs[i], pass, context, job_arena(to), &program, error));
        if (!job_add_program(to, program))
            return th_out_of_memory(error);
    }
    return TH_OK;
}
