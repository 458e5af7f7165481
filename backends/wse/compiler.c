/* Each candidate is compiled in full, and the best is kept. */
#include "compiler.h"

#include <string.h>

static void plan_free(struct plan *plan)
{
    th_arena_free(&plan->layout.arena);
    *plan = (struct plan){0};
}

void compiled_free(struct compiled *compiled)
{
    plan_free(&compiled->plan);
    th_arena_free(&compiled->arena);
    *compiled = (struct compiled){0};
}

/* In place of the last. */
static th_status make_plan(const struct request *request, struct compiled *c, enum mode mode,
                           int copies, const struct rectangle *known, th_error *error)
{
    plan_free(&c->plan);
    c->plan = (struct plan){&request->wafer,
                            {&c->flows, mode == STREAMING, copies, request->parcel_tokens}};
    return mode == STREAMING ? plan_streaming(&c->plan, error)
                             : plan_pipeline(&c->plan, known, error);
}

static int64_t samples_per_run(const struct flows *flows)
{
    int64_t samples = 1;
    for (int i = 0; i < flows->job->program_count; i++)
        samples = th_max(samples, flows->each[i].runs > 0 ? flows->each[i].samples : 1);
    return samples;
}

/* Only counts that shorten the longest share can be faster. Once the wafer is full, more replicas
 * only spend longer filling their pipelines. */
static th_status find_best_count(const struct request *request, struct compiled *c, th_error *error)
{
    const double hopeless = 1.5;
    struct outcome *best = &c->verdict.outcomes[PIPELINE];
    int64_t samples = th_min(samples_per_run(&c->flows), INT32_MAX), share = samples;
    while (share > 1 && fits(c->plan.outcome) &&
           c->plan.outcome.seconds < hopeless * best->seconds) {
        int copies = (int)th_divide_up(samples, share - 1);
        share = th_divide_up(samples, copies);
        TH_TRY(make_plan(request, c, PIPELINE, copies, NULL, error));
        if (fits(c->plan.outcome) && c->plan.outcome.seconds < best->seconds) {
            *best = c->plan.outcome;
            c->verdict.copies = copies;
        }
    }
    return TH_OK;
}

static th_status find_most_that_fit(const struct request *request, struct compiled *c,
                                    th_error *error)
{
    int *most = &c->verdict.most_replicas;
    for (int too_many = c->verdict.copies; too_many - *most > 1;) {
        int middle = *most + (too_many - *most) / 2;
        TH_TRY(make_plan(request, c, PIPELINE, middle, NULL, error));
        *(fits(c->plan.outcome) ? most : &too_many) = middle;
    }
    return TH_OK;
}

static th_status try_pipeline(const struct request *request, struct compiled *c, int replicas,
                              th_error *error)
{
    c->verdict.copies = (int)th_max(1, replicas);
    TH_TRY(make_plan(request, c, PIPELINE, c->verdict.copies, NULL, error));
    c->verdict.outcomes[PIPELINE] = c->plan.outcome;
    if (!fits(c->plan.outcome))
        return find_most_that_fit(request, c, error);
    return replicas == -1 ? find_best_count(request, c, error) : TH_OK;
}

/* The faster, or else the one that fits, or else the one that comes nearer to fitting. */
static bool is_better(struct outcome a, struct outcome b)
{
    if (fits(a) || fits(b))
        return fits(a) && (!fits(b) || a.seconds < b.seconds);
    return (double)a.peak_bytes / (double)a.limit_bytes <
           (double)b.peak_bytes / (double)b.limit_bytes;
}

static th_status search(const struct request *request, struct compiled *c, th_error *error)
{
    struct verdict *verdict = &c->verdict;
    int replicas = c->flows.job->workload.trains ? request->replicas : 1;
    verdict->mode = request->systems > 1                    ? STREAMING
                    : request->mode == AUTO && replicas > 1 ? PIPELINE
                                                            : request->mode;
    if (verdict->mode != STREAMING)
        TH_TRY(try_pipeline(request, c, replicas, error));
    if (verdict->mode != PIPELINE) {
        TH_TRY(make_plan(request, c, STREAMING, request->systems, NULL, error));
        verdict->outcomes[STREAMING] = c->plan.outcome;
    }
    if (verdict->mode == AUTO)
        verdict->mode = is_better(verdict->outcomes[PIPELINE], verdict->outcomes[STREAMING])
                            ? PIPELINE
                            : STREAMING;
    if (verdict->mode == STREAMING)
        verdict->copies = request->systems;
    if (c->plan.layout.streams == (verdict->mode == STREAMING) &&
        c->plan.layout.copies == verdict->copies)
        return TH_OK;
    return make_plan(request, c, verdict->mode, verdict->copies, NULL, error);
}

th_status verify_plan(const struct plan *plan, th_error *error)
{
    if (!fits(plan->outcome))
        return TH_OK;
    TH_TRY(verify_layout(&plan->layout, error));
    return plan->layout.streams ? TH_OK : verify_placement(plan, error);
}

static struct cache_key key_of(const struct request *request, const struct flows *flows,
                               struct cache_key key)
{
    const th_job *job = flows->job;
    int64_t options[] = {request->mode,          request->systems,     request->replicas,
                         request->parcel_tokens, job->mixed_precision, job->workload.trains};
    cache_mix(&key, options, sizeof options);
    for (int i = 0; i < job->state_count; i++)
        cache_mix(&key, (int64_t[]){job->states[i]->kind, job->states[i]->bytes, flows->homes[i]},
                  3 * sizeof(int64_t));
    for (const struct flow *flow = flows->each; flow < flows->each + job->program_count; flow++) {
        cache_mix_program(&key, flow->program);
        cache_mix(&key, (int64_t[]){flow->runs, flow->samples, flow->units}, 3 * sizeof(int64_t));
        cache_mix(&key, flow->kernels, (size_t)flow->program->node_count * sizeof(int));
    }
    return key;
}

struct entry {
    struct verdict verdict;
    struct rectangle kernels[];
};

static size_t entry_bytes(const struct flows *flows)
{
    return sizeof(struct entry) + (size_t)flows->kernel_count * sizeof(struct rectangle);
}

static bool recall(const struct request *request, struct compiled *c, struct cache *cache,
                   struct cache_key key)
{
    size_t bytes;
    th_error ignored = {0};
    const struct entry *entry = cache_get(cache, key, &c->arena, &bytes);
    if (!entry || bytes != entry_bytes(&c->flows) || entry->verdict.copies < 1 ||
        make_plan(request, c, entry->verdict.mode, entry->verdict.copies, entry->kernels,
                  &ignored) != TH_OK ||
        verify_plan(&c->plan, &ignored) != TH_OK)
        return false;
    c->verdict = entry->verdict;
    return true;
}

static void remember(struct compiled *c, struct cache *cache, struct cache_key key)
{
    size_t bytes = entry_bytes(&c->flows);
    struct entry *entry = th_arena_alloc(&c->arena, bytes);
    if (!entry)
        return;
    entry->verdict = c->verdict;
    if (c->plan.kernels)
        memcpy(entry->kernels, c->plan.kernels, bytes - sizeof *entry);
    cache_put(cache, key, entry, bytes);
}

th_status compile_job(const struct request *request, const th_job *job, struct cache *cache,
                      struct cache_key key, struct compiled *compiled, th_error *error)
{
    TH_TRY(trace_flows(&compiled->arena, job, &compiled->flows, error));
    if (cache) {
        key = key_of(request, &compiled->flows, key);
        compiled->cached = recall(request, compiled, cache, key);
    }
    if (compiled->cached)
        return TH_OK;
    TH_TRY(search(request, compiled, error));
    TH_TRY(verify_plan(&compiled->plan, error));
    if (cache)
        remember(compiled, cache, key);
    return TH_OK;
}
