/* Running a pass on a forward graph, whose values also record how they were made. The backward pass
 * follows those records from the last value to the first, so when a pass ends, both nodes and
 * values are listed anew. */
#include "../graph/internal.h"
#include "rewriter.h"

#include <string.h>

static struct value *own_value(const th_graph *g, th_value x)
{
    return g->values[value_of(x)->id];
}

/* ---- What the rewriter's own calls do differently in a graph */

th_node *graph_keep_node(th_graph *g, const th_node *node)
{
    th_node *kept = th_arena_copy(&g->arena, node, sizeof *node);
    if (kept) {
        kept->scope = th_arena_printf(&g->arena, "%s", node->scope);
        graph_set_producer(g, kept);
    }
    return kept;
}

/* Repeats the chain of views that led to x, so that its gradient reaches `storage`. */
th_value graph_same_view(th_graph *g, th_value x, th_value storage)
{
    const struct value *old = value_of(x);
    if (!th_is_dense(storage) || storage->offset)
        return th_graph_fail(g, "a pass has taken a strided value or a slice as storage");
    if (x == g->buffers[x->buffer].whole)
        return th_reshape(g, storage, x->shape);
    th_value base = old->view ? graph_same_view(g, old->base, storage) : NULL;
    struct value *view = graph_value(g, *x);
    if (!view)
        return graph_poison(g);
    view->tensor.type = storage->type;
    view->tensor.buffer = storage->buffer;
    view->view = old->view;
    view->order = old->order;
    view->base = base;
    view->differentiable = base && value_of(base)->differentiable;
    return &view->tensor;
}

bool graph_holds(const th_graph *g, th_value x)
{
    for (int i = 0; i < g->state_count; i++)
        if (g->states[i].assigned && g->states[i].assigned->buffer == x->buffer)
            return true;
    return g->loss && g->loss->buffer == x->buffer;
}

/* ---- Building */

th_graph *th_build_before(th_rewriter *r, const th_node *node, const char *scope)
{
    th_graph *g = r->graph;
    r->building = entry_of(node);
    g->context.scope = scope ? th_arena_printf(&g->arena, "%s", scope) : node->scope;
    return g;
}

/* ---- Layers and weights */

th_layer th_layer_of(const th_rewriter *r, const th_node *node)
{
    const th_graph *g = r->graph;
    bool is_linear = node->op == TH_OP_LINEAR || node->op == TH_OP_GROUPED_LINEAR ||
                     node->op == TH_OP_OUTPUT_LOSS;
    th_layer layer =
        is_linear || node->op == TH_OP_GATHER ? value_of(node->outputs[0])->layer : (th_layer){0};
    const th_state *weight =
        layer.takes_adapter ? th_weight_behind(g, node->inputs[is_linear ? 1 : 0]) : NULL;
    if (weight && g->states[th_find_state(g->job, weight->name)].takes_no_adapter)
        layer.takes_adapter = false;
    return layer;
}

void th_set_layer(th_rewriter *r, const th_node *node, th_layer layer)
{
    if (!has_stopped(r))
        own_value(r->graph, node->outputs[0])->layer = layer;
}

static bool is_used_by_program(th_rewriter *r, int state)
{
    const th_job *job = r->graph->job;
    if (state >= r->graph->first_new_state)
        return false;
    if (!r->states_in_use) {
        r->states_in_use = th_arena_alloc(&r->arena, (size_t)job->state_count * sizeof(bool));
        for (int i = 0; r->states_in_use && i < job->program_count; i++)
            for (int b = 0; b < job->programs[i]->buffer_count; b++)
                if (job->programs[i]->buffers[b]->space == TH_STATE)
                    r->states_in_use[job->programs[i]->buffers[b]->position] = true;
    }
    return r->states_in_use && r->states_in_use[state];
}

/* A finished program would go on using the state as it was. */
static void change_state(th_rewriter *r, int number, th_type type)
{
    th_graph *g = r->graph;
    th_state state = *g->job->states[number];
    if (state.kind == TH_STATE_FROZEN && state.type == type)
        return;
    if (is_used_by_program(r, number)) {
        th_graph_fail(g,
                      "%s is used in another way by an earlier program; freeze and store it "
                      "in the same way in each graph of a job",
                      state.name);
        return;
    }
    state.kind = TH_STATE_FROZEN;
    state.type = type;
    state.bytes = th_bytes_of(type, th_elements(state.shape));
    th_job_put_state(g->job, &state);
}

/* th_embed stops the padding's gradient with select(is_token, x, detach(x)). With a frozen table,
 * that is just x. */
static void bypass_padding_select(th_rewriter *r, const th_node *gather)
{
    th_value x = gather->outputs[0];
    for (int i = 0; i < th_reader_count(r, x); i++) {
        const th_node *node = th_reader_of(r, x, i);
        if (node->op == TH_OP_SELECT && node->inputs[1]->buffer == x->buffer &&
            node->inputs[2]->buffer == x->buffer &&
            graph_is_whole_temporary(r->graph, node->inputs[1]) &&
            graph_is_whole_temporary(r->graph, node->inputs[2])) {
            th_redirect_readers(r, node->outputs[0], node->inputs[1]);
            return;
        }
    }
}

void th_freeze_weight(th_rewriter *r, int state, bool takes_adapter)
{
    th_graph *g = r->graph;
    if (has_stopped(r) || !th_state_value(g, state))
        return;
    struct state_use *use = &g->states[state];
    const th_state *weight = g->job->states[state];
    if (!th_is_weight(weight) || use->assigned)
        th_graph_fail(g, "%s is %s, so it cannot be frozen", weight->name,
                      use->assigned ? "assigned" : "not a weight");
    use->takes_no_adapter |= !takes_adapter;
    own_value(g, use->old)->differentiable = false;
    change_state(r, state, weight->type);
    for (int i = 0; i < th_reader_count(r, use->old); i++)
        if (th_reader_of(r, use->old, i)->op == TH_OP_GATHER)
            bypass_padding_select(r, th_reader_of(r, use->old, i));
}

/* The values change in place, as the nodes and the model's code share them. */
void graph_retype_weight(th_rewriter *r, th_value x, th_type type)
{
    th_graph *g = r->graph;
    struct buffer *buffer = &g->buffers[x->buffer];
    const th_state *weight = th_weight_behind(g, buffer->whole);
    if (buffer->public.space != TH_STATE || !weight || weight->kind != TH_STATE_FROZEN) {
        th_graph_fail(g, "in a graph, th_retype_buffer takes only a frozen weight");
        return;
    }
    change_state(r, (int)buffer->public.position, type);
    buffer->public.bytes = weight->bytes;
    own_value(g, buffer->whole)->tensor.type = type;
    for (int n = 0; n < th_reader_count(r, x); n++) {
        const th_value *inputs = th_reader_of(r, x, n)->inputs;
        for (int i = 0; i < TH_MAX_INPUTS; i++)
            if (inputs[i] && inputs[i]->buffer == x->buffer)
                own_value(g, inputs[i])->tensor.type = type;
    }
}

/* ---- Ending the pass */

/* The values that the graph had before the pass keep their order, which is that of the sums in the
 * backward pass. A new one goes where it is first needed. */
struct lister {
    th_rewriter *r;
    struct value **values; /* as they were, with those of the pass from `old_count` on */
    int old_count, count, next;
    bool *written; /* by buffer */
};

enum { UNLISTED = -1 };

static void list_value(struct lister *l, th_value x)
{
    th_graph *g = l->r->graph;
    union {
        th_value shown;
        struct value *own;
    } value = {x};
    if (!x || value.own->id != UNLISTED)
        return;
    if (value.own->view) {
        list_value(l, value.own->base);
        value.own->differentiable = value_of(value.own->base)->differentiable;
    }
    if (!th_writer_of(l->r, x))
        value.own->producer = NULL;
    value.own->id = g->value_count;
    GRAPH_APPEND(g, values, value_count, value.own);
}

static void list_ready_values(struct lister *l, int end)
{
    for (; l->next < end; l->next++) {
        th_value x = &l->values[l->next]->tensor;
        if (th_writer_of(l->r, x) && !l->written[x->buffer])
            return;
        list_value(l, x);
    }
}

static void refuse(th_graph *g, const th_node *node, const char *fault)
{
    th_graph_fail(g, "a pass has broken the graph: the %s %s", th_op_name(node->op), fault);
}

static bool is_unwritten(const struct lister *l, th_value x)
{
    return x && th_buffer_of(l->r, x)->space == TH_TEMPORARY && !l->written[x->buffer];
}

static void list_node(struct lister *l, th_node *node)
{
    th_graph *g = l->r->graph;
    g->context.scope = node->scope;
    list_ready_values(l, l->old_count);
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        if (is_unwritten(l, node->inputs[i]))
            refuse(g, node, "reads a value that nothing has written");
        list_value(l, node->inputs[i]);
    }
    for (int o = 0; o < TH_MAX_OUTPUTS; o++) {
        if (!node->outputs[o])
            continue;
        if (l->written[node->outputs[o]->buffer])
            refuse(g, node, "writes a value that has been written already");
        l->written[node->outputs[o]->buffer] = true;
        list_value(l, node->outputs[o]);
    }
    graph_adopt_node(g, node);
}

static void list_anew(th_rewriter *r, int old_count)
{
    th_graph *g = r->graph;
    struct lister l = {r, g->values, old_count, g->value_count,
                       .written = th_arena_alloc(&r->arena, (size_t)g->buffer_count)};
    if (has_stopped(r))
        return;
    for (int id = 0; id < l.count; id++)
        l.values[id]->id = UNLISTED;
    g->value_count = g->node_count = g->sources = 0; /* the next appends start new arrays */
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node))
        list_node(&l, entry_of(node)->in_graph);
    list_ready_values(&l, l.count);
    g->context.scope = "";
    bool lost = is_unwritten(&l, g->loss);
    for (int i = 0; i < g->state_count; i++)
        lost |= is_unwritten(&l, g->states[i].assigned);
    if (lost)
        th_graph_fail(g, "a pass has dropped the node that gives the loss, or a state's new value");
}

/* Only states that no other graph or program knows can be given new numbers. */
static void sort_new_states(th_graph *g)
{
    int first = g->first_new_state, count = g->job->state_count - first, found = 0;
    int *order = th_arena_alloc(&g->arena, (size_t)count * sizeof *order);
    struct state_use *uses = th_arena_alloc(&g->arena, (size_t)count * sizeof *uses);
    for (int id = 0; id < g->value_count && !graph_failed(g); id++) {
        const struct buffer *buffer = &g->buffers[g->values[id]->tensor.buffer];
        if (buffer->public.space == TH_STATE && buffer->public.position >= first &&
            buffer->whole == &g->values[id]->tensor) {
            order[found] = (int)buffer->public.position;
            uses[found++] = g->states[buffer->public.position];
        }
    }
    if (graph_failed(g) || found < count)
        return;
    for (int i = 0; i < count; i++) {
        g->states[first + i] = uses[i];
        g->buffers[uses[i].old->buffer].public.position = first + i;
    }
    g->arena.failed |= !job_reorder_states(g->job, first, order);
}

void th_rewrite_graph(th_graph *g, th_pass *pass, void *context)
{
    if (g->node_count > 0 && g->nodes[g->node_count - 1]->phase != TH_FORWARD)
        th_graph_fail(g, "a pass over a graph, such as freezing or LoRA, must come before "
                         "th_differentiate");
    if (g->take_node)
        th_graph_fail(g, "a pass over a graph cannot run inside another");
    if (graph_failed(g))
        return;
    struct context outer = g->context;
    int value_count = g->value_count, state_count = g->job->state_count;
    th_rewriter r = {.graph = g};
    r.building = r.ends.previous = r.ends.next = &r.ends;
    for (int n = 0; n < g->node_count; n++)
        rewriter_add_node(&r, g->nodes[n]);

    th_error error = {0};
    g->take_node = rewriter_add_node;
    g->rewriter = &r;
    th_status status = pass(&r, context, &error);
    g->take_node = NULL;
    if (status != TH_OK && !graph_failed(g))
        th_fail(&g->error, status, "%s", error.message);

    list_anew(&r, value_count);
    g->arena.failed |= r.arena.failed;
    th_arena_free(&r.arena);
    g->context = outer;
    if (g->job->state_count > state_count)
        sort_new_states(g);
}
