/* A graph's life, its first error, its scopes, and the making of values and nodes. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/random.h>

/* 32 TiB. Far beyond any device, and small enough that sums of sizes stay within 64 bits. */
#define MAX_TENSOR_BYTES 0x1p45
#define MAX_GRAPH_BUFFERS (1 << 22)

struct outer_scope {
    const char *scope;
    struct outer_scope *outer;
};

th_graph *th_graph_create(th_job *job)
{
    th_graph *g = job ? calloc(1, sizeof *g) : NULL;
    if (g) {
        g->job = job;
        g->first_new_state = job->state_count;
        g->context = (struct context){"", TH_FORWARD, -1};
    }
    return g;
}

void th_graph_destroy(th_graph *g)
{
    if (g)
        th_arena_free(&g->arena);
    free(g);
}

const th_job *th_graph_job(const th_graph *g)
{
    return g->job;
}

th_value th_graph_fail(th_graph *g, const char *format, ...)
{
    if (!graph_failed(g)) {
        char cause[1024];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(cause, sizeof cause, format, arguments);
        va_end(arguments);
        const char *scope = g->context.scope;
        th_fail(&g->error, TH_BAD_INPUT, "cannot build the model: %s%s%s", scope,
                scope[0] ? ": " : "", cause);
    }
    return graph_poison(g);
}

th_status th_graph_status(const th_graph *g, th_error *error)
{
    if (!g || g->arena.failed)
        return th_out_of_memory(error);
    return g->error.status ? th_fail(error, g->error.status, "%s", g->error.message) : TH_OK;
}

void th_enter(th_graph *g, const char *format, ...)
{
    char name[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    struct outer_scope *outer = th_arena_alloc(&g->arena, sizeof *outer);
    if (!outer)
        return;
    *outer = (struct outer_scope){g->context.scope, g->outer};
    g->outer = outer;
    g->context.scope =
        th_arena_printf(&g->arena, "%s%s%s", outer->scope, outer->scope[0] ? "/" : "", name);
}

th_value th_leave(th_graph *g, th_value result)
{
    if (!g->outer)
        return th_graph_fail(g, "th_leave without a th_enter");
    g->context.scope = g->outer->scope;
    g->outer = g->outer->outer;
    return result;
}

const char *th_within_scope(const char *name, const char *scope)
{
    size_t length = scope ? strlen(scope) : 0;
    if (length == 0)
        return name;
    if (strncmp(name, scope, length) != 0 || (name[length] && name[length] != '/'))
        return NULL;
    return name + length + (name[length] == '/');
}

bool graph_expect(th_graph *g, const char *op, const char *operand, th_value x, th_type type)
{
    if (!x)
        th_graph_fail(g, "%s: %s is null", op, operand);
    else if (x->type != type)
        th_graph_fail(g, "%s: %s is %s %s, but must be %s", op, operand, th_type_name(x->type),
                      th_shape_text(x->shape).text, th_type_name(type));
    return x && !graph_failed(g);
}

bool graph_find_axis(th_graph *g, const char *op, th_value x, int *axis)
{
    int rank = x->shape.rank;
    if (*axis < -rank || *axis >= rank)
        th_graph_fail(g, "%s: %s has no axis %d", op, th_shape_text(x->shape).text, *axis);
    *axis += *axis < 0 ? rank : 0;
    return !graph_failed(g);
}

bool graph_check_shape(th_graph *g, const char *what, th_type type, th_shape shape)
{
    double bytes = (double)th_bytes_of(type, TH_QUANTIZED_BLOCK) / TH_QUANTIZED_BLOCK;
    if (shape.rank < 0 || shape.rank > TH_MAX_RANK)
        th_graph_fail(g, "%s has %d axes; the most is %d", what, shape.rank, TH_MAX_RANK);
    for (int axis = 0; axis < shape.rank && !graph_failed(g); axis++) {
        if (shape.dims[axis] < 1)
            th_graph_fail(g, "%s %s has an empty axis", what, th_shape_text(shape).text);
        bytes *= (double)shape.dims[axis];
    }
    if (bytes > MAX_TENSOR_BYTES)
        th_graph_fail(g, "%s %s is too large for any memory; make the model or the batch smaller",
                      what, th_shape_text(shape).text);
    return !graph_failed(g);
}

struct value *graph_value(th_graph *g, th_tensor tensor)
{
    struct value *value = graph_failed(g) ? NULL : th_arena_alloc(&g->arena, sizeof *value);
    if (!value)
        return NULL;
    *value = (struct value){.tensor = tensor, .id = g->value_count, .scope = g->context.scope};
    GRAPH_APPEND(g, values, value_count, value);
    return graph_failed(g) ? NULL : value;
}

th_value graph_buffer(th_graph *g, th_space space, th_type type, th_shape shape)
{
    if (g->buffer_count == MAX_GRAPH_BUFFERS)
        return th_graph_fail(g, "the graph has over %d tensors", MAX_GRAPH_BUFFERS);
    if (!graph_check_shape(g, "a tensor", type, shape))
        return graph_poison(g);
    struct value *value = graph_value(g, th_dense_tensor(type, shape));
    if (!value)
        return graph_poison(g);
    value->tensor.buffer = g->buffer_count;
    struct buffer buffer = {.public = {space, th_bytes_of(type, th_elements(shape)), 0},
                            .whole = &value->tensor};
    GRAPH_APPEND(g, buffers, buffer_count, buffer);
    return graph_failed(g) ? graph_poison(g) : &value->tensor;
}

th_value graph_temporary(th_graph *g, th_shape shape)
{
    return graph_buffer(g, TH_TEMPORARY, TH_F32, shape);
}

th_value graph_copy(th_graph *g, th_value x, th_type type)
{
    th_value y = graph_buffer(g, TH_TEMPORARY, type, x->shape);
    return graph_node(g, (th_node){.op = TH_OP_COPY, .inputs = {x}, .outputs = {y}});
}

bool graph_is_dense_part(const th_graph *g, th_value x)
{
    return !graph_failed(g) && th_is_dense(x) &&
           th_bytes_of(x->type, th_elements(x->shape)) < g->buffers[x->buffer].public.bytes;
}

bool graph_is_whole_temporary(const th_graph *g, th_value x)
{
    return !graph_failed(g) && g->buffers[x->buffer].public.space == TH_TEMPORARY &&
           th_is_dense(x) && !graph_is_dense_part(g, x);
}

static bool carries_gradient(const th_node *node)
{
    if (node->outputs[0]->type == TH_I32)
        return false;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (node->inputs[i] && value_of(node->inputs[i])->differentiable)
            return true;
    return false;
}

th_node **graph_take_nodes(th_graph *g, int *count)
{
    *count = g->node_count;
    g->node_count = 0; /* the next append starts a new array */
    return g->nodes;
}

void graph_list_node(th_graph *g, th_node *node)
{
    if (g->take_node)
        g->take_node(g->rewriter, node);
    else
        GRAPH_APPEND(g, nodes, node_count, node);
}

void graph_set_producer(th_graph *g, const th_node *node)
{
    struct value *first = g->values[value_of(node->outputs[0])->id];
    first->producer = node;
    first->differentiable = carries_gradient(node);
}

void graph_adopt_node(th_graph *g, th_node *node)
{
    if (graph_failed(g))
        return;
    node->scope = g->context.scope;
    node->phase = g->context.phase;
    node->source = g->context.source >= 0 ? g->context.source : g->sources++;
    node->stream = th_random_stream(node->scope);
    graph_set_producer(g, node);
    graph_list_node(g, node);
}

th_value graph_node(th_graph *g, th_node node)
{
    graph_adopt_node(g, th_arena_copy(&g->arena, &node, sizeof node));
    return graph_failed(g) ? graph_poison(g) : node.outputs[0];
}
