/* Cutting a program into bundles: the shortest path through its nodes, where each run of them that
 * can be a bundle is an edge. Runs that are alike are sliced once, and only if they might win. */
#include "compiler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/text.h>

/* What is known of all runs with one hash. */
struct run {
    uint64_t hash; /* 0 for an empty entry */
    double seconds;
    bool possible;  /* else no longer run is either */
    bool exact;     /* else the seconds are a lower bound */
    int32_t bundle; /* in the recipe, counted from 1 */
};

struct compiler {
    struct survey survey;
    struct run *runs; /* a hash table */
    size_t run_capacity, run_count;
    struct schedule schedule;
    struct draft draft;
    double *to_end; /* by node: the seconds of the best path from it */
    int *lengths;   /* and its first run */
};

static struct run *entry_for(struct run *runs, size_t capacity, uint64_t hash)
{
    size_t at = (hash >> 32) % capacity;
    while (runs[at].hash && runs[at].hash != hash)
        at = (at + 1) % capacity;
    return &runs[at];
}

/* Entries stay where they are until the next call. */
static bool make_room(struct compiler *c)
{
    if (2 * (c->run_count + MAX_MEMBERS) <= c->run_capacity)
        return true;
    size_t capacity = 4 * (c->run_count + 64 * (size_t)MAX_MEMBERS);
    struct run *runs = calloc(capacity, sizeof *runs);
    if (!runs)
        return false;
    for (const struct run *run = c->runs; c->runs && run < c->runs + c->run_capacity; run++)
        if (run->hash)
            *entry_for(runs, capacity, run->hash) = *run;
    free(c->runs);
    c->runs = runs;
    c->run_capacity = capacity;
    return true;
}

/* Those from a node on, by length less 1. Returns how many are possible. */
static int list_runs(struct compiler *c, int first, struct run *runs[MAX_MEMBERS])
{
    int count = 0, most = (int)th_min(MAX_MEMBERS, c->survey.program->node_count - first);
    for (uint64_t hash = 0; count < most; count++) {
        hash =
            ((hash ^ hash >> 29 ^ c->survey.nodes[first + count].hash) * 0x9E3779B97F4A7C15U) | 1;
        struct run *run = runs[count] = entry_for(c->runs, c->run_capacity, hash);
        if (!run->hash) {
            bool possible = draft_rows(&c->survey, first, count + 1, false, &c->draft);
            *run = (struct run){hash, possible ? least_seconds_unsliced(&c->draft) : 0, possible};
            c->run_count++;
        }
        if (!run->possible)
            break;
    }
    return count;
}

static th_status refuse_node(const struct survey *s, int n, th_error *error)
{
    const th_node *node = s->program->nodes[n];
    return th_config_fail(error, s->chip->description.figures, "sram_mib",
                          "%s is too little for the %s of %s, whose result is %s; raise it, or "
                          "lower micro_batch_size",
                          th_bytes_text(s->chip->sram_bytes).text, th_op_name(node->op),
                          node->scope, th_shape_text(node->outputs[0]->shape).text);
}

/* The best path from a node, given those from all later ones. */
static th_status choose_run(struct compiler *c, int first, th_error *error)
{
    struct run *runs[MAX_MEMBERS];
    if (!make_room(c))
        return th_out_of_memory(error);
    const double *after = c->to_end + first + 1;
    int count = list_runs(c, first, runs), best = 0;
    while (count > 0) {
        for (int i = 0; i < count; i++)
            best = runs[i]->seconds + after[i] < runs[best]->seconds + after[best] ? i : best;
        if (runs[best]->exact)
            break;
        TH_TRY(best_bundle(&c->survey, first, best + 1, &c->schedule, &c->draft, error));
        runs[best]->seconds = c->draft.bundle.seconds;
        runs[best]->exact = true;
    }
    c->lengths[first] = best + 1;
    c->to_end[first] = after[best] + (count ? runs[best]->seconds : 0); /* else a collective */
    return isinf(c->to_end[first]) ? refuse_node(&c->survey, first, error) : TH_OK;
}

struct listed {
    struct bundle bundle;
    const struct task *tasks;
    const struct listed *previous;
};

static th_status list_bundle(struct compiler *c, int first, th_arena *scratch,
                             const struct listed **last, th_error *error)
{
    struct listed *listed = th_arena_alloc(scratch, sizeof *listed);
    TH_TRY(best_bundle(&c->survey, first, c->lengths[first], &c->schedule, &c->draft, error));
    if (!listed || !schedule_draft(&c->draft, &c->schedule))
        return th_out_of_memory(error);
    memcpy(&listed->bundle, &c->draft.bundle, sizeof listed->bundle);
    listed->bundle.first_task = *last ? (*last)->bundle.first_task + (*last)->bundle.task_count : 0;
    listed->tasks = th_arena_copy(scratch, c->schedule.tasks,
                                  (size_t)listed->bundle.task_count * sizeof(struct task));
    listed->previous = *last;
    *last = listed;
    return listed->tasks ? TH_OK : th_out_of_memory(error);
}

static th_status gather_bundles(const struct listed *last, th_arena *arena, struct recipe *r,
                                th_error *error)
{
    r->sizes.tasks = last ? last->bundle.first_task + last->bundle.task_count : 0;
    r->bundles = th_arena_alloc(arena, (size_t)r->sizes.bundles * sizeof *r->bundles);
    r->tasks = th_arena_alloc(arena, (size_t)r->sizes.tasks * sizeof *r->tasks);
    if (arena->failed)
        return th_out_of_memory(error);
    for (int64_t i = r->sizes.bundles; last; last = last->previous) {
        memcpy(&r->bundles[--i], &last->bundle, sizeof last->bundle);
        memcpy(r->tasks + last->bundle.first_task, last->tasks,
               (size_t)last->bundle.task_count * sizeof *r->tasks);
    }
    return TH_OK;
}

static th_status follow_path(struct compiler *c, th_arena *scratch, th_arena *arena,
                             struct recipe *r, th_error *error)
{
    int nodes = c->survey.program->node_count;
    const struct listed *last = NULL;
    if (!(r->steps = th_arena_alloc(arena, (size_t)nodes * sizeof *r->steps)))
        return th_out_of_memory(error);
    for (int first = 0; first < nodes; first += c->lengths[first]) {
        struct run *runs[MAX_MEMBERS];
        struct run *run = list_runs(c, first, runs) ? runs[c->lengths[first] - 1] : NULL;
        if (run && !run->bundle) {
            TH_TRY(list_bundle(c, first, scratch, &last, error));
            run->bundle = (int32_t)++r->sizes.bundles;
        }
        r->steps[r->sizes.steps++] = (struct step){first, run ? run->bundle - 1 : NONE};
    }
    return gather_bundles(last, arena, r, error);
}

static th_status compile(struct compiler *c, int64_t rows, th_arena *scratch, th_arena *arena,
                         struct recipe *recipe, th_error *error)
{
    int nodes = c->survey.program->node_count;
    c->to_end = th_arena_alloc(scratch, ((size_t)nodes + 1) * sizeof *c->to_end);
    c->lengths = th_arena_alloc(scratch, (size_t)nodes * sizeof *c->lengths);
    if (!survey_program(&c->survey, rows, scratch))
        return th_out_of_memory(error);
    for (int first = nodes - 1; first >= 0; first--)
        TH_TRY(choose_run(c, first, error));
    TH_TRY(follow_path(c, scratch, arena, recipe, error));
    return place_buffers(&c->survey, arena, recipe, error);
}

th_status recipe_compile(const struct chip *chip, const th_program *program, int64_t rows,
                         th_arena *arena, struct recipe *recipe, th_error *error)
{
    th_arena scratch = {0};
    struct compiler c = {{chip, program}};
    *recipe = (struct recipe){0};
    th_status status = compile(&c, rows, &scratch, arena, recipe, error);
    free(c.runs);
    free(c.schedule.tasks);
    free(c.schedule.ends);
    th_arena_free(&scratch);
    return status;
}
