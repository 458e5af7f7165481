/* Tapping a program's values, and replaying its nodes on them. An input is tapped just before its
 * node and an output just after, so no life grows, and kernels work in place as they really do. */
#include "copier.h"

struct tapper {
    th_taps *taps;
    th_arena *arena;
    th_window *windows;
    int64_t window_bytes;
    th_claim_function *claims;
    void *context;
    struct copier copier;
    int *port; /* by buffer: its tap in this window, plus 1 */
};

/* What the node would write to the state or the outputs goes to a temporary. Where it would work
 * in place on a state, it works in place on a copy. */
static void add_harmless(struct copier *c, const th_node *node)
{
    for (int o = 0; o < TH_MAX_OUTPUTS && !c->arena->failed; o++) {
        const th_buffer *written =
            node->outputs[o] ? c->from->buffers[node->outputs[o]->buffer] : NULL;
        if (!written || written->space == TH_TEMPORARY)
            continue;
        th_buffer temporary = {TH_TEMPORARY, written->bytes, 0};
        copier_replace(c, node->outputs[o]->buffer, temporary);
        for (int i = 0; i < TH_MAX_INPUTS && written->space == TH_STATE; i++) {
            th_value x = node->inputs[i];
            const th_buffer *read = x ? c->from->buffers[x->buffer] : NULL;
            if (read && read->space == TH_STATE && read->position == written->position) {
                int32_t old = copier_number(c, x->buffer);
                copier_replace(c, x->buffer, temporary);
                copier_copy(c, node, x->type, old, copier_number(c, x->buffer));
            }
        }
    }
    copier_node(c, node);
}

static void tap(struct tapper *t, const th_node *node, const th_value *values, int count,
                int64_t *offsets)
{
    struct copier *c = &t->copier;
    for (int i = 0; i < count; i++) {
        th_value x = values[i];
        if (x && !t->port[x->buffer]) {
            int32_t output = copier_output(c, x->type, c->from->buffers[x->buffer]->bytes);
            copier_copy(c, node, x->type, copier_number(c, x->buffer), output);
            t->port[x->buffer] = c->to.output_count;
        }
        if (x && !t->arena->failed)
            offsets[i] = c->outputs[t->port[x->buffer] - 1]->offset;
    }
}

static th_value replayed_input(const struct tapper *t, th_graph *g, th_value x)
{
    if (!x || graph_failed(g))
        return NULL;
    th_tensor tensor = *x;
    tensor.buffer = g->inputs[t->port[x->buffer] - 1].value->buffer;
    struct value *value = graph_value(g, tensor);
    return value ? &value->tensor : NULL;
}

static void replay_node(const struct tapper *t, th_graph *g, th_probe *probe)
{
    const th_node *node = probe->node;
    th_node again = *node;
    g->context = (struct context){node->scope, node->phase, node->source};
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        again.inputs[i] = replayed_input(t, g, node->inputs[i]);
    again.outputs[0] = graph_temporary(g, TH_SCALAR); /* a builder needs one, read or not */
    for (int i = 0; i < TH_MAX_OUTPUTS; i++)
        if (node->outputs[i])
            again.outputs[i] =
                graph_buffer(g, TH_TEMPORARY, node->outputs[i]->type, node->outputs[i]->shape);
    graph_node(g, again);
    for (int i = 0; i < TH_MAX_OUTPUTS; i++) {
        if (node->outputs[i])
            th_output(g, "expected", again.outputs[i]);
        if (node->outputs[i] && !graph_failed(g))
            probe->expected[i] = g->outputs[g->output_count - 1].public.offset;
    }
}

/* Ports are laid out in the order made, so the inputs get the offsets of the taps. */
static th_status add_replay(const struct tapper *t, const th_program *tapped, th_probe *probes,
                            int count, th_error *error)
{
    th_graph *g = th_graph_create(t->taps->replays);
    for (int i = 0; g && i < tapped->output_count; i++)
        th_input(g, tapped->outputs[i]->name, tapped->outputs[i]->type, tapped->outputs[i]->shape);
    for (int i = 0; g && i < count; i++)
        replay_node(t, g, &probes[i]);
    th_status status = th_finish_program(g, "replay", t->claims, t->context, error);
    th_graph_destroy(g);
    return status;
}

/* Adds the window that starts at node `*next`, and moves that on. */
static th_status add_window(struct tapper *t, int program, th_probe *probes, int *next,
                            th_error *error)
{
    struct copier *c = &t->copier;
    int first = *next;
    for (int i = 0; i < c->from->buffer_count; i++)
        t->port[i] = 0;
    for (int n = 0; n < first; n++)
        add_harmless(c, c->from->nodes[n]);
    for (; *next < c->from->node_count && c->to.output_bytes < t->window_bytes; ++*next) {
        th_probe *probe = &probes[*next];
        *probe = (th_probe){c->from->nodes[*next], *next};
        tap(t, probe->node, probe->node->inputs, TH_MAX_INPUTS, probe->inputs);
        add_harmless(c, probe->node);
        tap(t, probe->node, probe->node->outputs, TH_MAX_OUTPUTS, probe->outputs);
    }
    th_taps *taps = t->taps;
    th_window window = {program, taps->tapped->program_count, *next - first, probes + first};
    const th_program *tapped = copier_finish(c);
    t->windows = th_arena_grow(t->arena, t->windows, taps->window_count, sizeof window);
    if (!job_add_program(taps->tapped, tapped))
        return th_out_of_memory(error);
    t->windows[taps->window_count++] = window;
    taps->windows = t->windows;
    return add_replay(t, tapped, probes + first, window.probe_count, error);
}

/* A window has its program's rows, and no part in a batch. */
static void keep_workload(const th_job *job, const th_taps *taps)
{
    const th_duty *own = job->workload.duties;
    size_t count = (size_t)taps->tapped->program_count;
    th_duty *duties = own ? th_arena_alloc(job_arena(taps->tapped), count * sizeof *duties) : NULL;
    if (!duties)
        return;
    for (int i = 0; i < job->program_count; i++)
        duties[i] = own[i];
    for (int i = 0; i < taps->window_count; i++)
        duties[taps->windows[i].tapped].rows = own[taps->windows[i].program].rows;
    taps->tapped->workload = job->workload;
    taps->tapped->workload.duties = duties;
}

th_status th_tap_job(const th_job *job, int64_t bytes, th_claim_function *claims, void *context,
                     th_taps *taps, th_error *error)
{
    *taps = (th_taps){copy_states(job), th_job_create()};
    if (!taps->tapped || !taps->replays)
        return th_out_of_memory(error);
    struct tapper t = {taps, job_arena(taps->tapped), NULL, th_max(1, bytes), claims, context};
    for (int i = 0; i < job->program_count; i++)
        job_add_program(taps->tapped, job->programs[i]);
    for (int i = 0; i < job->program_count; i++) {
        const th_program *program = job->programs[i];
        th_probe *probes = th_arena_alloc(t.arena, (size_t)program->node_count * sizeof *probes);
        t.copier = copier_create(taps->tapped, program);
        t.port = th_arena_alloc(t.arena, (size_t)program->buffer_count * sizeof *t.port);
        for (int next = 0; next < program->node_count && !t.arena->failed;)
            TH_TRY(add_window(&t, i, probes, &next, error));
    }
    if (!t.arena->failed)
        keep_workload(job, taps);
    return t.arena->failed ? th_out_of_memory(error) : TH_OK;
}
