/* Showing the task's objective the weights that a new training starts from. */
#include "../base/log.h"
#include "../replicas/replicas.h"
#include "start.h"

#include <stdlib.h>
#include <trainhost/format.h>
#include <trainhost/lora.h>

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

static bool may_add_rows(const struct start *start)
{
    const th_checkpoint *source = start->origin->source;
    return th_config_get(start->learner->params, "lora_params") &&
           !th_has_trainable_tokens(start->learner) && (source->format || !th_has_adapters(source));
}

static bool objective_looks(const th_learner *learner)
{
    return learner->introducer && learner->introducer->check_start;
}

/* They all start from the same row, so any task must train them to tell them apart. */
static th_status list_new_tokens(const struct start *start, const th_job *job, th_ids *tokens,
                                 th_error *error)
{
    const char *added = host()->asset(TH_NEW_TOKENS_ASSET, &(size_t){0});
    if (!added || !may_add_rows(start) || th_find_state(job, TH_EMBEDDING_WEIGHT) < 0)
        return TH_OK;
    char *rest;
    int64_t first = strtoll(added, &rest, 10), count = strtoll(rest, NULL, 10);
    if (!th_ids_reserve(tokens, count))
        return th_out_of_memory(error);
    for (int64_t i = 0; i < count; i++)
        tokens->items[tokens->count++] = (int32_t)(first + i);
    return TH_OK;
}

/* A source that does not match is reported later, with its remedy. */
static th_status ask_objective(const struct start *start, const th_job *job, th_ids *tokens,
                               th_error *error)
{
    th_checkpoint *source = start->origin->source;
    const th_learner *learner = start->learner;
    const struct input *train = &start->inputs->train;
    bool may_add = may_add_rows(start);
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
        TH_TRY(objective_looks(start->learner) ? ask_objective(start, job, found, error)
                                               : list_new_tokens(start, job, found, error));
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
    const th_learner *learner = start->learner;
    if (!start->settings->trains || start->settings->dry ||
        !(objective_looks(learner) || th_config_get(learner->params, "new_tokens")))
        return TH_OK;
    th_job *job = th_job_create();
    th_ids found = {0};
    th_status status = job ? choose_tokens(start, job, &found, error) : th_out_of_memory(error);
    free(found.items);
    th_job_destroy(job);
    return status;
}
