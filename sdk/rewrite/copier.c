/* A new program has only the buffers, ports and constants that its nodes use. */
#include "copier.h"

#include <string.h>

#define APPEND(c, array, count, item)                                                              \
    do {                                                                                           \
        void *grown = th_arena_grow((c)->arena, (c)->array, (c)->to.count, sizeof(void *));        \
        if (grown) {                                                                               \
            (c)->array = grown;                                                                    \
            (c)->array[(c)->to.count++] = th_arena_copy((c)->arena, &(item), sizeof(item));        \
        }                                                                                          \
    } while (0)

th_job *copy_states(const th_job *job)
{
    th_job *copy = th_job_create();
    if (copy) {
        copy->copies = job->copies;
        copy->mixed_precision = job->mixed_precision;
    }
    for (int i = 0; copy && i < job->state_count; i++)
        job_add_state(copy, job->states[i]);
    return copy;
}

struct copier copier_create(th_job *job, const th_program *from)
{
    th_arena *arena = job_arena(job);
    return (struct copier){arena, from,
                           th_arena_alloc(arena, (size_t)from->buffer_count * sizeof(int32_t))};
}

int32_t copier_buffer(struct copier *c, th_buffer buffer)
{
    APPEND(c, buffers, buffer_count, buffer);
    return c->to.buffer_count - 1;
}

void copier_replace(struct copier *c, int32_t old, th_buffer buffer)
{
    int32_t number = copier_buffer(c, buffer);
    if (!c->arena->failed)
        c->numbers[old] = number + 1;
}

static void add_port(struct copier *c, th_space space, th_port port)
{
    int64_t end = th_round_up(port.offset + port.bytes, TH_BLOCK_ALIGNMENT);
    if (space == TH_INPUT) {
        APPEND(c, inputs, input_count, port);
        c->to.input_bytes = th_max(c->to.input_bytes, end);
    } else {
        APPEND(c, outputs, output_count, port);
        c->to.output_bytes = th_max(c->to.output_bytes, end);
    }
}

int32_t copier_output(struct copier *c, th_type type, int64_t bytes)
{
    th_port port = {.name = th_arena_printf(c->arena, "tap/%d", c->to.output_count),
                    .type = type,
                    .shape = TH_SHAPE(bytes / th_type_bytes(type)),
                    .offset = c->to.output_bytes,
                    .bytes = bytes};
    add_port(c, TH_OUTPUT, port);
    return copier_buffer(c, (th_buffer){TH_OUTPUT, bytes, port.offset});
}

static void keep_port(struct copier *c, th_buffer buffer)
{
    const th_port *const *port = buffer.space == TH_INPUT ? c->from->inputs : c->from->outputs;
    while ((*port)->offset != buffer.position)
        port++;
    add_port(c, buffer.space, **port);
}

int32_t copier_number(struct copier *c, int32_t old)
{
    if (!c->arena->failed && !c->numbers[old]) {
        th_buffer buffer = *c->from->buffers[old];
        if (buffer.space == TH_INPUT || buffer.space == TH_OUTPUT)
            keep_port(c, buffer);
        if (buffer.space == TH_CONSTANT) {
            buffer.position = c->to.constant_bytes;
            c->to.constant_bytes += th_round_up(buffer.bytes, TH_BLOCK_ALIGNMENT);
        }
        copier_replace(c, old, buffer);
    }
    return c->arena->failed ? 0 : c->numbers[old] - 1;
}

static th_value renumbered(struct copier *c, th_value value)
{
    if (!value)
        return NULL;
    th_tensor tensor = *value;
    tensor.buffer = copier_number(c, value->buffer);
    return th_arena_copy(c->arena, &tensor, sizeof tensor);
}

void copier_node(struct copier *c, const th_node *node)
{
    th_node copy = *node;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        copy.inputs[i] = renumbered(c, node->inputs[i]);
    for (int i = 0; i < TH_MAX_OUTPUTS; i++)
        copy.outputs[i] = renumbered(c, node->outputs[i]);
    APPEND(c, nodes, node_count, copy);
}

void copier_copy(struct copier *c, const th_node *like, th_type type, int32_t from, int32_t to)
{
    if (c->arena->failed)
        return;
    th_tensor x = th_dense_tensor(type, TH_SHAPE(c->buffers[from]->bytes / th_type_bytes(type)));
    th_tensor y = x;
    x.buffer = from;
    y.buffer = to;
    th_node copy = {.op = TH_OP_COPY,
                    .inputs = {th_arena_copy(c->arena, &x, sizeof x)},
                    .outputs = {th_arena_copy(c->arena, &y, sizeof y)},
                    .scope = like->scope,
                    .phase = like->phase,
                    .source = like->source};
    APPEND(c, nodes, node_count, copy);
}

const th_program *copier_finish(struct copier *c)
{
    char *constants = th_arena_alloc(c->arena, (size_t)c->to.constant_bytes);
    for (int old = 0; old < c->from->buffer_count && !c->arena->failed; old++) {
        const th_buffer *buffer = c->from->buffers[old];
        if (c->numbers[old] && buffer->space == TH_CONSTANT)
            memcpy(constants + c->buffers[c->numbers[old] - 1]->position,
                   (const char *)c->from->constants + buffer->position, (size_t)buffer->bytes);
        c->numbers[old] = 0;
    }
    th_program program = c->to;
    program.name = c->from->name;
    program.nodes = c->nodes;
    program.buffers = c->buffers;
    program.inputs = c->inputs;
    program.outputs = c->outputs;
    program.constants = constants;
    c->to = (th_program){0}; /* the next append starts a new array */
    return c->arena->failed ? NULL : th_arena_copy(c->arena, &program, sizeof program);
}
