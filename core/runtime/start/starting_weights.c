/* Showing the task's objective the weights that a new training starts from. */
#include "../base/log.h"
#include "../replicas/replicas.h"
#include "start.h"

#include <stdlib.h>

struct starting_weights {
    th_start public;
    const struct start *start;
};

static th_status read_starting_weight(const th_start *weights, const th_state *state, float *values,
                                      th_error *error)
{
    const struct start *start = ((const struct starting_weights *)weights)->start;
    return th_checkpoint_read_weight(start->origin->source, state, start->settings->seed, values,
                                     error);
}

/* A source that does not match is reported later, with its remedy. */
static th_status ask_objective(const struct start *start, const th_job *job, th_ids *tokens,
                               th_error *error)
{
    th_checkpoint *source = start->origin->source;
    const th_learner *learner = start->learner;
    const struct input *train = &start->inputs->train;
    bool may_add = th_config_get(learner->params, "lora_params") &&
                   !th_has_trainable_tokens(learner) &&
                   (source->format || !th_has_adapters(source));
    th_start weights = {&learner->model,        job,
                        source->path,           read_starting_weight,
                        train->table,           train->dataset,
                        train->info.samples,    train->tokenizer,
                        may_add ? tokens : NULL};
    th_error mismatch = {0};
    th_status status =
        th_checkpoint_match(&context()->silent, source, &(th_built){&learner->model, job},
                            STATE_MODEL, MATCH_LOOSE, &mismatch);
    if (status == TH_OK)
        status = learner->introducer->check_start(
            host(), &(struct starting_weights){weights, start}.public, error);
    else
        status = status == TH_FAILED ? th_fail(error, status, "%s", mismatch.message) : TH_OK;
    th_checkpoint_unmatch(source);
    return status;
}

static th_status choose_tokens(const struct start *start, th_job *job, th_ids *found,
                               th_error *error)
{
    const struct origin *origin = start->origin;
    TH_TRY(learner_sketch(start->learner, job, input_request(&start->inputs->train, 1), error));
    if (is_chief() && origin->source->open && !origin->resumed)
        TH_TRY(ask_objective(start, job, found, error));
    const void *ids = found->items;
    size_t bytes = (size_t)found->count * sizeof *found->items;
    if (replicas_joined())
        TH_TRY(replicas_send(start->settings->arena, &ids, &bytes, error));
    th_ids tokens = {th_arena_copy(start->settings->arena, ids ? ids : "", bytes),
                     (int64_t)(bytes / sizeof *found->items)};
    if (tokens.count > 0 && tokens.items)
        th_train_tokens(start->learner, job, &tokens);
    return start->settings->arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status check_starting_weights(const struct start *start, th_error *error)
{
    const th_objective_table *objective = start->learner->introducer;
    if (!start->settings->trains || start->settings->dry || !objective || !objective->check_start)
        return TH_OK;
    th_job *job = th_job_create();
    th_ids found = {0};
    th_status status = job ? choose_tokens(start, job, &found, error) : th_out_of_memory(error);
    free(found.items);
    th_job_destroy(job);
    return status;
}
