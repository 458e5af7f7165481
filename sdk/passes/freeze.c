/* Freezing weights, and storing frozen ones in a narrower type. It uses the installed SDK alone. */
#include <trainhost/passes.h>
#include <trainhost/rewrite.h>

struct request {
    th_graph *g;
    const char *scope;
};

static bool is_in_scope(const void *scope, const th_state *state)
{
    return th_is_weight(state) && th_within_scope(th_scope_of(state), scope);
}

static th_status freeze(th_rewriter *r, void *context, th_error *error)
{
    (void)error;
    const struct request *request = context;
    const th_job *job = th_graph_job(request->g);
    bool found = false;
    for (int i = 0; i < job->state_count; i++) {
        if (is_in_scope(request->scope, job->states[i])) {
            th_freeze_weight(r, i, false);
            found = true;
        }
    }
    if (!found)
        th_graph_fail(request->g,
                      "no weight is in the scope \"%s\"; freeze it once the model is built, and "
                      "name it without \"model/\"",
                      request->scope);
    return TH_OK;
}

void th_freeze(th_graph *g, const char *scope)
{
    th_rewrite_graph(g, freeze, &(struct request){g, scope});
}

/* ---- Narrow storage */

struct narrowing {
    th_graph *g;
    th_type type;
    th_state_filter *chosen;
    const void *context;
};

static bool is_layer_weight(const th_rewriter *r, th_value x)
{
    for (int i = 0; i < th_reader_count(r, x); i++) {
        const th_node *reader = th_reader_of(r, x, i);
        if (th_layer_of(r, reader).input && reader->inputs[1]->buffer == x->buffer)
            return true;
    }
    return false;
}

/* A linear node reads a quantised weight as it is. Any other reader gets a wide copy of its own, so
 * that none lives long. `narrowed` is by state. */
static void widen_inputs(th_rewriter *r, const th_node *node, const bool *narrowed)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = node->inputs[i];
        const th_buffer *buffer = x ? th_buffer_of(r, x) : NULL;
        if (!buffer || buffer->space != TH_STATE || !narrowed[buffer->position])
            continue;
        th_graph *g = th_build_before(r, node, NULL);
        th_value stored = th_state_value(g, (int)buffer->position);
        th_node with = *node;
        bool is_linear = node->op == TH_OP_LINEAR || node->op == TH_OP_GROUPED_LINEAR;
        if (is_linear && i == 1 && x == stored && th_is_quantized(x->type))
            with.flags |= TH_LINEAR_QUANTIZED;
        else
            with.inputs[i] = th_same_view(r, x, th_copy(g, stored, TH_F32));
        th_replace_node(r, node, with);
    }
}

static th_status store_frozen(th_rewriter *r, void *context, th_error *error)
{
    const struct narrowing *request = context;
    const th_job *job = th_graph_job(request->g);
    bool *narrowed = th_arena_alloc(th_pass_arena(r), (size_t)job->state_count * sizeof *narrowed);
    if (!narrowed)
        return th_out_of_memory(error);
    for (int i = 0; i < job->state_count; i++) {
        const th_state *state = job->states[i];
        th_value x = th_state_value(request->g, i);
        narrowed[i] = x && x->type == TH_F32 && x->shape.rank >= 2 &&
                      state->kind == TH_STATE_FROZEN && request->chosen(request->context, state) &&
                      (!th_is_quantized(request->type) || state->type == request->type ||
                       is_layer_weight(r, x));
        if (narrowed[i])
            th_retype_buffer(r, x, request->type);
    }
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node))
        widen_inputs(r, node, narrowed);
    return TH_OK;
}

void th_store_frozen_where(th_graph *g, th_type type, th_state_filter *chosen, const void *context)
{
    if (type == TH_BF16 || type == TH_Q8 || type == TH_NF4)
        th_rewrite_graph(g, store_frozen, &(struct narrowing){g, type, chosen, context});
    else if (type != TH_F32)
        th_graph_fail(g, "frozen weights can be stored as TH_F32, TH_BF16, TH_Q8 or TH_NF4");
}

void th_store_frozen(th_graph *g, const char *scope, th_type type)
{
    th_store_frozen_where(g, type, is_in_scope, scope);
}
