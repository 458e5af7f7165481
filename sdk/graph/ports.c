/* Where a graph meets the outside: constants, inputs and outputs. */
#include "internal.h"

#include <string.h>
#include <trainhost/private/learner.h>

static th_value constant(th_graph *g, th_type type, th_shape shape, void **data)
{
    th_value value = graph_buffer(g, TH_CONSTANT, type, shape);
    *data = NULL;
    if (!graph_failed(g)) {
        struct buffer *buffer = &g->buffers[value->buffer];
        buffer->data = *data = th_arena_alloc(&g->arena, (size_t)buffer->public.bytes);
    }
    return value;
}

th_value th_constant(th_graph *g, th_type type, th_shape shape, const void *data)
{
    void *copy;
    th_value value = constant(g, type, shape, &copy);
    if (copy)
        memcpy(copy, data, (size_t)th_bytes_of(type, th_elements(shape)));
    return value;
}

th_value th_scalar(th_graph *g, double value)
{
    return th_constant(g, TH_F32, TH_SCALAR, &(float){(float)value});
}

th_value th_iota(th_graph *g, int64_t count)
{
    if (count > 1 << 24)
        return th_graph_fail(g, "iota: fp32 cannot count to %lld", (long long)count);
    void *data;
    th_value value = constant(g, TH_F32, TH_SHAPE(count), &data);
    for (int64_t i = 0; data && i < count; i++)
        ((float *)data)[i] = (float)i;
    return value;
}

/* Puts the port at the end of its block. */
static struct port make_port(th_graph *g, th_space space, const struct port *previous, th_port port)
{
    th_value value = graph_buffer(g, space, port.type, port.shape);
    port.name = th_arena_printf(&g->arena, "%s", port.name);
    port.field = port.field ? th_arena_printf(&g->arena, "%s", port.field) : NULL;
    if (previous)
        port.offset =
            th_round_up(previous->public.offset + previous->public.bytes, TH_BLOCK_ALIGNMENT);
    if (!graph_failed(g)) {
        g->buffers[value->buffer].public.position = port.offset;
        port.bytes = g->buffers[value->buffer].public.bytes;
    }
    return (struct port){port, value};
}

static const struct port *find_input(const th_graph *g, const char *name)
{
    for (int i = 0; i < g->input_count; i++)
        if (strcmp(g->inputs[i].public.name, name) == 0)
            return &g->inputs[i];
    return NULL;
}

static th_value input(th_graph *g, th_port wanted)
{
    const struct port *known = find_input(g, wanted.name);
    if (known &&
        (known->public.type != wanted.type || known->public.role != wanted.role ||
         known->public.axis != wanted.axis || !th_same_shape(known->public.shape, wanted.shape)))
        return th_graph_fail(g, "input %s is asked for as %s and again as %s, or in another role",
                             wanted.name, th_shape_text(known->public.shape).text,
                             th_shape_text(wanted.shape).text);
    if (known)
        return known->value;
    struct port port =
        make_port(g, TH_INPUT, g->input_count ? &g->inputs[g->input_count - 1] : NULL, wanted);
    GRAPH_APPEND(g, inputs, input_count, port);
    return port.value;
}

/* In place of TH_RANDOM_ROWS_INPUT, for a value with one row for a sample's several sequences. */
#define RANDOM_SAMPLES_INPUT "random/samples"

/* The names that are reserved for inputs which the core makes. */
static const struct {
    const char *name;
    th_port_source source;
} reserved_inputs[] = {
    {TH_POSITIONS_INPUT, TH_FROM_POSITIONS},     {TH_STARTS_INPUT, TH_FROM_STARTS},
    {TH_LENGTHS_INPUT, TH_FROM_LENGTHS},         {TH_RANDOM_KEY_INPUT, TH_FROM_RANDOM_KEY},
    {TH_RANDOM_ROWS_INPUT, TH_FROM_RANDOM_ROWS}, {TH_RANDOM_TOKENS_INPUT, TH_FROM_RANDOM_TOKENS},
    {TH_CONTINUES_INPUT, TH_FROM_CONTINUES},     {RANDOM_SAMPLES_INPUT, TH_FROM_RANDOM_ROWS},
    {TH_PREFIXES_INPUT, TH_FROM_PREFIXES},
};

th_value th_input(th_graph *g, const char *name, th_type type, th_shape shape)
{
    th_port port = {.name = name, .type = type, .shape = shape};
    for (int i = 0; i < TH_COUNT(reserved_inputs); i++)
        if (strcmp(name, reserved_inputs[i].name) == 0)
            port.source = reserved_inputs[i].source;
    return input(g, port);
}

th_value th_sample_input(th_graph *g, const char *name, th_shape shape)
{
    return input(g, (th_port){.name = name, .type = TH_F32, .shape = shape, .axis = TH_PER_SAMPLE});
}

th_value graph_row_numbers(th_graph *g, int64_t rows)
{
    const char *name = rows == g->packed_tokens ? TH_RANDOM_TOKENS_INPUT
                       : rows == g->samples     ? RANDOM_SAMPLES_INPUT
                                                : TH_RANDOM_ROWS_INPUT;
    return th_input(g, name, TH_I32, TH_SHAPE(rows));
}

void graph_random_inputs(th_graph *g, int64_t rows, th_value *key, th_value *row_numbers)
{
    *key = th_input(g, TH_RANDOM_KEY_INPUT, TH_I32, TH_SHAPE(2));
    *row_numbers = graph_row_numbers(g, rows);
}

th_value th_packed_positions(th_graph *g, int64_t tokens)
{
    g->packed_tokens = tokens;
    return th_input(g, TH_POSITIONS_INPUT, TH_I32, TH_SHAPE(tokens));
}

/* Its shape is the port's. */
static th_value field_input(th_graph *g, th_field field)
{
    if (field.shape.rank < 1)
        return th_graph_fail(g, "field %s has no axis of rows", field.name);
    bool is_own = strcmp(field.name, TH_SAMPLE_WEIGHT) == 0;
    return input(g, (th_port){.name = field.name,
                              .role = field.role,
                              .type = field.role == TH_ROLE_IDS ? TH_I32 : TH_F32,
                              .shape = field.shape,
                              .limit = field.limit,
                              .source = is_own ? TH_FROM_SAMPLE_WEIGHTS : TH_FROM_DATA,
                              .axis = field.axis});
}

th_shape th_token_shape(th_build request)
{
    return request.tokens ? TH_SHAPE(request.tokens, 1)
                          : TH_SHAPE(th_sequence_count(request), request.length);
}

th_value th_batch_field(th_graph *g, th_build request, th_field field)
{
    if (field.axis != TH_PER_SAMPLE && field.axis != TH_PER_TOKEN)
        return th_graph_fail(g, "field %s needs TH_PER_SAMPLE or TH_PER_TOKEN", field.name);
    th_shape whole = field.axis == TH_PER_TOKEN ? th_token_shape(request) : TH_SHAPE(request.rows);
    if (whole.rank + field.shape.rank > TH_MAX_RANK)
        return th_graph_fail(g, "field %s has over %d axes", field.name, TH_MAX_RANK);
    for (int axis = 0; axis < field.shape.rank; axis++)
        whole.dims[whole.rank++] = field.shape.dims[axis];
    field.shape = whole;
    g->samples = request.sequences > 1 ? request.rows : 0;
    if (field.axis == TH_PER_TOKEN && request.tokens)
        field.axis = TH_PER_PACKED_TOKEN;
    return field_input(g, field);
}

th_value th_token_ids(th_graph *g, th_build request, const char *name, int64_t limit)
{
    return th_batch_field(g, request,
                          (th_field){name, TH_ROLE_IDS, TH_SCALAR, limit, TH_PER_TOKEN});
}

th_value th_token_weights(th_graph *g, th_build request, const char *name)
{
    return th_batch_field(g, request,
                          (th_field){name, TH_ROLE_WEIGHTS, TH_SCALAR, 0, TH_PER_TOKEN});
}

th_value th_features_field(th_graph *g, const char *name, th_shape shape)
{
    return field_input(g, (th_field){name, TH_ROLE_FEATURES, shape, 0, TH_PER_SAMPLE});
}

th_value th_ids_field(th_graph *g, const char *name, th_shape shape, int64_t limit)
{
    return field_input(g, (th_field){name, TH_ROLE_IDS, shape, limit, TH_PER_SAMPLE});
}

th_value th_weights_field(th_graph *g, const char *name, th_shape shape)
{
    return field_input(g, (th_field){name, TH_ROLE_WEIGHTS, shape, 0, TH_PER_SAMPLE});
}

static void expect_weights(th_graph *g, const char *name)
{
    const struct port *port = find_input(g, name);
    if (strcmp(name, TH_SAMPLE_WEIGHT) != 0 && (!port || port->public.role != TH_ROLE_WEIGHTS))
        th_graph_fail(g, "%s is not a weights field; declare it with th_weights_field first", name);
}

th_value th_share(th_graph *g, const char *field)
{
    expect_weights(g, field);
    return input(g, (th_port){.name = th_arena_printf(&g->arena, "share/%s", field),
                              .role = TH_ROLE_SHARE,
                              .source = TH_FROM_SHARE,
                              .field = field});
}

th_value th_batch_sum(th_graph *g, th_build request, th_value x)
{
    if (request.purpose != TH_TRAIN || request.pass != 0)
        return th_graph_fail(g, "th_batch_sum is only for the loss of a training");
    if (!graph_expect(g, "th_batch_sum", "x", x, TH_F32))
        return graph_poison(g);
    if (request.rows >= request.batch_rows)
        return th_detach(g, x);
    int number = 0;
    for (int i = 0; i < g->input_count; i++)
        number += g->inputs[i].part != NULL;
    th_value sum = input(g, (th_port){.name = th_arena_printf(&g->arena, "batch_sum/%d", number),
                                      .shape = x->shape,
                                      .source = TH_FROM_BATCH_SUM});
    if (!graph_failed(g))
        g->inputs[g->input_count - 1].part = x;
    return sum;
}

static void output(th_graph *g, const char *name, th_role role, th_value value, const char *field)
{
    if (field)
        expect_weights(g, field);
    bool is_scalar = field || role == TH_ROLE_LOSS;
    if (is_scalar && graph_expect(g, name, "its value", value, TH_F32) && value->shape.rank != 0)
        th_graph_fail(g, "%s is %s, but must be a scalar", name, th_shape_text(value->shape).text);
    if (graph_failed(g))
        return;
    th_port wanted = {
        .name = name, .role = role, .type = value->type, .shape = value->shape, .field = field};
    struct port port =
        make_port(g, TH_OUTPUT, g->output_count ? &g->outputs[g->output_count - 1] : NULL, wanted);
    GRAPH_APPEND(g, outputs, output_count, port);
    graph_node(g, (th_node){.op = TH_OP_COPY, .inputs = {value}, .outputs = {port.value}});
}

void th_output(th_graph *g, const char *name, th_value value)
{
    output(g, name, TH_ROLE_PLAIN, value, NULL);
}

void th_output_batch_sums(th_graph *g)
{
    g->output_count = 0;
    for (int i = 0; i < g->input_count; i++)
        if (g->inputs[i].part)
            th_output(g, g->inputs[i].public.name, g->inputs[i].part);
}

void th_sample_output(th_graph *g, const char *name, th_value value)
{
    th_output(g, name, value);
    if (!graph_failed(g))
        g->outputs[g->output_count - 1].public.axis = TH_PER_SAMPLE;
}

void th_metric(th_graph *g, const char *name, th_role role, th_value part, const char *field)
{
    output(g, name, role, part, field);
}

void th_loss(th_graph *g, th_value term, const char *field)
{
    output(g, "loss", TH_ROLE_LOSS, term, field);
    if (g->loss)
        term = graph_node(g, (th_node){TH_OP_ADD, .inputs = {g->loss, term},
                                       .outputs = {graph_temporary(g, TH_SCALAR)}});
    g->loss = term;
}
