/* The clock of a batch. Bundles follow one another, and collectives go on beside them. */
#include "model.h"

#include <stdlib.h>

/* A viewer takes a trace of this many spans with ease. */
enum { MOST_SPANS = 200000 };

static const char *const tracks[ENGINES] = {"DMA", "MME", "TPC", "NIC"};

struct timer {
    const struct model *model;
    struct timeline *timeline;
    th_trace *trace;
    int64_t spans_left;
    struct batch batch;
    struct clock links;
    double now;

    const th_program *program;
    const struct recipe *recipe;
    bool accumulates;
    double *collective_ends;
};

static void wait_for_links(struct timer *t, double until)
{
    t->batch.bound[NIC] += later(0, until - t->now);
    t->now = later(t->now, until);
}

/* Sharded gradients are DeepSpeed's, which on a Gaudi is run with overlap_comm off. */
static double use_links(struct timer *t, const th_node *node, const char *name, double seconds)
{
    double start = clock_take(&t->links, NIC, t->now, seconds);
    if (t->timeline)
        timeline_add(t->timeline, NIC, node->phase, start, seconds, seconds);
    if (t->trace)
        th_trace_add(t->trace, &(th_span){tracks[NIC], node, name, start, seconds});
    if (t->model->sharding >= GRADIENTS_SHARDED)
        wait_for_links(t, start + seconds);
    return start + seconds;
}

/* Sharded weights are gathered when they are used, and not after the update. */
static double send(struct timer *t, int n)
{
    const struct cluster *cluster = t->model->cluster;
    const th_node *node = t->program->nodes[n];
    bool spreads = node->op == TH_OP_ALL_GATHER || node->op == TH_OP_BROADCAST;
    if (spreads && t->model->sharding == WEIGHTS_SHARDED)
        return t->now;
    int passes = node->op == TH_OP_ALL_REDUCE || node->op == TH_OP_BROADCAST ? 2 : 1;
    th_value whole = spreads ? node->outputs[0] : node->inputs[0];
    double seconds = scatter_seconds(cluster, 4.0 * (double)th_elements(whole->shape)) +
                     (th_ends_bucket(t->program, n) ? scatter_latency(cluster) : 0);
    return use_links(t, node, NULL, passes * seconds);
}

/* The elements of the weights that the bundle reads, or of the summed gradients that it writes. */
static double state_elements(const struct timer *t, const struct step *step, bool weights)
{
    const struct bundle *b = &t->recipe->bundles[step->bundle];
    const th_node *const *nodes = t->program->nodes + step->node;
    double elements = 0;
    for (const struct slot *s = b->slots; s < b->slots + b->slot_count; s++) {
        const th_buffer *buffer = t->program->buffers[slot_value(s, nodes)->buffer];
        if (buffer->space != TH_STATE || nodes[s->member]->phase == TH_UPDATE ||
            weights != (s->operand < TH_MAX_INPUTS))
            continue;
        const th_state *state = t->model->job->states[buffer->position];
        elements += th_is_weight(state) == weights ? (double)th_elements(state->shape) : 0;
    }
    return elements;
}

static void move_shards(struct timer *t, const struct step *step, bool weights)
{
    const struct cluster *cluster = t->model->cluster;
    double bytes =
        state_elements(t, step, weights) * (weights && t->model->chip->mixed_precision ? 2 : 4);
    if (bytes > 0)
        use_links(t, t->program->nodes[step->node], weights ? "all_gather" : "reduce_scatter",
                  scatter_seconds(cluster, bytes) + scatter_latency(cluster));
}

static const th_node *first_of_stage(const struct bundle *b, const th_node *const *nodes, int stage)
{
    for (int m = 0; m < b->member_count; m++)
        if (b->members[m].stage == stage)
            return nodes[m];
    return first_of_stage(b, nodes, FINISH); /* the MME's part of attention */
}

/* Past the trace's limit, a bundle is one span on each engine. */
static void trace_bundle(struct timer *t, const struct bundle *b, const th_node *const *nodes)
{
    const struct task *tasks = t->recipe->tasks + b->first_task;
    double *ends =
        b->task_count <= t->spans_left ? malloc((size_t)b->task_count * sizeof *ends) : NULL;
    if (ends) {
        time_tasks(tasks, b->task_count, ends);
        t->spans_left -= b->task_count;
    }
    for (int i = 0; ends && i < b->task_count; i++) {
        const struct task *task = &tasks[i];
        const th_node *node = task->action == RUN ? first_of_stage(b, nodes, task->item)
                                                  : nodes[b->slots[task->item].member];
        const char *name = task->action == LOAD ? "load" : task->action == STORE ? "store" : NULL;
        th_trace_add(t->trace, &(th_span){tracks[task->engine], node, name,
                                          t->now + ends[i] - task->seconds, task->seconds});
    }
    for (int engine = 0; !ends && engine < NIC; engine++)
        if (b->busy[engine] > 0)
            th_trace_add(t->trace, &(th_span){tracks[engine], nodes[0], "all slices", t->now,
                                              b->busy[engine]});
    th_trace_add(t->trace, &(th_span){"bundles", nodes[0], nodes[0]->scope, t->now, b->seconds});
    free(ends);
}

static void time_bundle(struct timer *t, const struct step *step)
{
    const struct bundle *b = &t->recipe->bundles[step->bundle];
    const th_node *const *nodes = t->program->nodes + step->node;
    if (t->model->sharding == WEIGHTS_SHARDED)
        move_shards(t, step, true);
    int busiest = DMA;
    for (int engine = 0; engine < NIC; engine++) {
        t->batch.busy[engine] += b->busy[engine];
        busiest = b->busy[engine] > b->busy[busiest] ? engine : busiest;
        if (t->timeline)
            timeline_add(t->timeline, engine, nodes[0]->phase, t->now, b->seconds, b->busy[engine]);
    }
    if (t->trace)
        trace_bundle(t, b, nodes);
    t->batch.bound[busiest] += b->seconds;
    t->batch.bundles++;
    t->batch.slices += slice_count(b);
    t->now += b->seconds;
    if (t->accumulates && t->model->sharding >= GRADIENTS_SHARDED)
        move_shards(t, step, false);
}

static void time_program(struct timer *t)
{
    const struct chip *chip = t->model->chip;
    const struct recipe *r = t->recipe;
    t->now += chip->recipe_start + (double)t->program->input_bytes / chip->pcie_rate;
    int sent = 0;
    for (const struct step *step = r->steps; step < r->steps + r->sizes.steps; step++) {
        for (int i = step == r->steps ? 0 : step[-1].awaits; i < step->awaits; i++)
            wait_for_links(t, t->collective_ends[i]);
        if (step->bundle == NONE)
            t->collective_ends[sent++] = send(t, step->node);
        else
            time_bundle(t, step);
    }
    wait_for_links(t, clock_end(&t->links));
    t->now += (double)t->program->output_bytes / chip->pcie_rate;
}

static bool updates(const th_job *job, const th_program *program)
{
    for (int n = 0; n < program->node_count; n++) {
        const th_buffer *y = program->nodes[n]->outputs[0]
                                 ? program->buffers[program->nodes[n]->outputs[0]->buffer]
                                 : NULL;
        if (y && y->space == TH_STATE && th_is_weight(job->states[y->position]))
            return true;
    }
    return false;
}

/* The trace has one of the micro-batches that only accumulate, as they are all alike. */
th_status time_batch(const struct model *model, struct timeline *timeline, th_trace *trace,
                     struct batch *batch, th_error *error)
{
    const th_job *job = model->job;
    int64_t most_steps = 0;
    for (int i = 0; i < job->program_count; i++)
        most_steps = th_max(most_steps, model->recipes[i].sizes.steps);
    struct timer t = {model, timeline, .spans_left = MOST_SPANS,
                      .collective_ends = calloc((size_t)most_steps + 1, sizeof(double))};
    if (!t.collective_ends)
        return th_out_of_memory(error);
    for (int engine = 0; timeline && engine < ENGINES; engine++)
        timeline->tracks[engine] = tracks[engine];
    for (int last = 0; last < 2; last++) {
        for (int i = 0; i < job->program_count; i++) {
            t.program = job->programs[i];
            t.recipe = &model->recipes[i];
            t.accumulates = !updates(job, t.program);
            int64_t runs = t.accumulates == last  ? 0
                           : job->workload.duties ? job->workload.duties[i].runs
                                                  : 1;
            for (; runs > 0; runs--) {
                t.trace = runs == 1 ? trace : NULL;
                time_program(&t);
            }
        }
    }
    free(t.collective_ends);
    t.batch.seconds = t.now;
    t.batch.busy[NIC] = t.links.busy[NIC];
    *batch = t.batch;
    return TH_OK;
}
