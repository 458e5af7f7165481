/* What outlives a step: weights and other state, and assigning to them. */
#include "internal.h"

th_value graph_state(th_graph *g, const char *name, th_state wanted)
{
    static const char *const groups[] = {"model", "optimizer", "scratch", "model"};
    const char *scope = g->context.scope;
    wanted.name = th_arena_printf(&g->arena, "%s/%s%s%s", groups[wanted.kind], scope,
                                  *scope ? "/" : "", name);
    if (!graph_check_shape(g, name, wanted.type, wanted.shape))
        return graph_poison(g);
    wanted.initializer.rows = wanted.shape.rank > 1 ? wanted.shape.dims[0] : 1;
    wanted.initializer.columns = th_elements(wanted.shape) / wanted.initializer.rows;
    wanted.bytes = th_bytes_of(wanted.type, th_elements(wanted.shape));
    int number = job_add_state(g->job, &wanted);
    g->arena.failed |= number < 0;
    while (g->state_count <= number && !graph_failed(g))
        GRAPH_APPEND(g, states, state_count, (struct state_use){0});
    if (graph_failed(g))
        return graph_poison(g);

    th_shape known = g->job->states[number]->shape;
    if (!th_same_shape(known, wanted.shape))
        return th_graph_fail(g, "%s is asked for as %s and again as %s", wanted.name,
                             th_shape_text(known).text, th_shape_text(wanted.shape).text);
    th_value old = g->states[number].old;
    if (old && old->type != wanted.type)
        return th_graph_fail(g, "%s is asked for as %s and again as %s", wanted.name,
                             th_type_name(old->type), th_type_name(wanted.type));
    if (!old) {
        th_value value = graph_buffer(g, TH_STATE, wanted.type, wanted.shape);
        if (graph_failed(g))
            return value;
        g->buffers[value->buffer].public.position = number;
        g->values[value_of(value)->id]->differentiable = wanted.kind == TH_STATE_WEIGHT;
        g->states[number].old = value;
    }
    return g->states[number].old;
}

th_value th_state_value(const th_graph *g, int state)
{
    return state >= 0 && state < g->state_count ? g->states[state].old : NULL;
}

const th_state *th_weight_behind(const th_graph *g, th_value x)
{
    const th_node *copy = value_of(x)->producer;
    if (copy && copy->op == TH_OP_COPY && copy->inputs[0]->type == TH_BF16)
        x = copy->inputs[0];
    const struct buffer *buffer = graph_failed(g) ? NULL : &g->buffers[x->buffer];
    if (!buffer || buffer->public.space != TH_STATE || buffer->whole != x)
        return NULL;
    const th_state *state = g->job->states[buffer->public.position];
    return th_is_weight(state) ? state : NULL;
}

th_value th_weight(th_graph *g, const char *name, th_shape shape, th_initializer first)
{
    return graph_state(g, name, (th_state){.shape = shape, .initializer = first, .decays = true});
}

th_value th_undecayed_weight(th_graph *g, const char *name, th_shape shape, th_initializer first)
{
    return graph_state(g, name, (th_state){.shape = shape, .initializer = first});
}

th_value th_stored_weight(th_graph *g, const char *name, th_shape shape, th_type type,
                          th_initializer first)
{
    if (type != TH_BF16 && type != TH_Q8 && type != TH_NF4)
        return th_graph_fail(g, "%s must be stored as TH_BF16, TH_Q8 or TH_NF4", name);
    th_state wanted = {.kind = TH_STATE_FROZEN, .type = type, .shape = shape, .initializer = first};
    return graph_copy(g, graph_state(g, name, wanted), TH_F32);
}

th_value th_zero_state(th_graph *g, th_state_kind kind, const char *name, th_shape shape)
{
    return graph_state(g, name, (th_state){.kind = kind, .shape = shape});
}

void th_assign(th_graph *g, th_value target, th_value value)
{
    if (!graph_expect(g, "assign", "the value", value, target->type))
        return;
    const struct buffer *buffer = &g->buffers[target->buffer];
    if (buffer->public.space != TH_STATE || buffer->whole != target) {
        th_graph_fail(g, "assign: the target is not a state");
        return;
    }
    struct state_use *use = &g->states[buffer->public.position];
    const char *name = g->job->states[buffer->public.position]->name;
    if (use->assigned)
        th_graph_fail(g, "assign: %s is assigned twice", name);
    if (!th_same_shape(target->shape, value->shape))
        th_graph_fail(g, "assign: %s is %s, but the value is %s", name,
                      th_shape_text(target->shape).text, th_shape_text(value->shape).text);
    use->assigned = graph_is_whole_temporary(g, value) ? value : graph_copy(g, value, value->type);
}
