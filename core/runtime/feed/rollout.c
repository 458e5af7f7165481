/* The part of a th_step with which an objective generates, and makes its own samples. */
#include "step.h"

#include "../replicas/replicas.h"

static th_status blame(const struct step *step, th_status status, const char *fault,
                       th_error *error)
{
    return th_fail(error, status, "the objective %s is faulty: it %s",
                   step->learner->objective->plugin.name, fault);
}

/* A training's draws go by the step and the place in the global batch. An evaluation's go by the
 * prompt alone, so two evaluations differ only through the weights. */
static th_generation request_for(const th_step *step, const th_sampling *sampling, int64_t row,
                                 int answer)
{
    th_generation request = step->prompts[row].request;
    th_sampling own = request.sampling;
    bool trains = step->purpose == TH_TRAIN;
    request.sampling = sampling ? *sampling : own;
    request.sampling.seed = own.seed;
    request.sampling.key[0] = trains ? (uint32_t)row : own.key[0];
    request.sampling.key[1] = (uint32_t)answer;
    request.sampling.key[2] = trains ? (uint32_t)step->number : 0;
    return request;
}

static th_status generate(const th_step *public, const th_sampling *sampling, int each,
                          const th_completion **completions, th_error *error)
{
    struct step *step = step_of(public);
    if (each < 1 || each > public->sequences || step->submitted)
        return blame(step, TH_FAILED, "generates after pass 0, or not 1 to `sequences` times",
                     error);
    int64_t count = public->rows * each;
    th_generation *requests = th_arena_alloc(&step->arena, (size_t)count * sizeof *requests);
    th_completion *made = th_arena_alloc(&step->arena, (size_t)count * sizeof *made);
    if (!requests || !made)
        return th_out_of_memory(error);
    for (int64_t i = 0; i < count; i++)
        requests[i] = request_for(public, sampling, i / each, (int)(i % each));
    *completions = made;
    return generate_all(step->queue, step->before_first.input, (th_requests){requests, count},
                        &step->arena, made, error);
}

static th_status replace(const th_step *public, const th_rollouts *rollouts, th_error *error)
{
    struct step *step = step_of(public);
    struct micro_batch *m = &step->before_first;
    const struct input *input = m->input;
    if (rollouts->rows < 0 || rollouts->rows > public->rows)
        return blame(step, TH_FAILED, "gives more rows than the batch has", error);
    th_rows batch = {input->fields, input->field_count, input->sequences};
    th_error fault = {0};
    if (th_copy_rollouts(&step->arena, rollouts, input->length, shares_prefixes(input), &batch,
                         &fault) != TH_OK)
        return step->arena.failed ? th_out_of_memory(error)
                                  : blame(step, fault.status, fault.message, error);
    m->cuts = th_cut_rollouts(&step->arena, &batch, input->sizes[0].tokens, host_group.rank,
                              host_group.count);
    if (!m->cuts)
        return th_out_of_memory(error);
    m->rows.batch = batch;
    m->rows.first = 0;
    m->rows.count = batch.count;
    m->rows.slots = input->batch_size;
    step->submission.tokens = m->cuts->tokens;
    return TH_OK;
}

static th_status broadcast(const th_step *public, th_status status, void *data, int64_t bytes,
                           th_error *error)
{
    struct step *step = step_of(public);
    status = replicas_all_reduce(status, NULL, 0, error);
    if (status != TH_OK && !step->submitted && step->submission.stopped_cleanly)
        *step->submission.stopped_cleanly = true;
    return status == TH_OK && bytes > 0 ? replicas_broadcast(data, bytes, 0, error) : status;
}

static void show(const th_step *public, int64_t row, const th_completion *completion,
                 const char *verdict)
{
    th_showcase *showcase = step_of(public)->submission.showcase;
    if (showcase && row >= 0 && row < public->rows)
        th_showcase_offer(showcase, public->samples[row], &public->prompts[row], completion,
                          verdict);
}

th_status offer_rollouts(struct step *step, th_error *error)
{
    th_step *public = &step->public;
    const struct input *input = step->before_first.input;
    th_prompt *prompts = th_arena_alloc(&step->arena, (size_t) public->rows * sizeof *prompts);
    if (!prompts)
        return th_out_of_memory(error);
    for (int64_t row = 0; row < public->rows; row++)
        TH_TRY(input->table->prompt(input->dataset, public->samples[row], &step->arena,
                                    &prompts[row], error));
    public->length = input->length;
    public->prompts = prompts;
    public->generate = generate;
    public->replace = replace;
    public->broadcast = broadcast;
    public->show = show;
    return TH_OK;
}
