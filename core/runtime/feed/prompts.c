/* Inputs whose samples are prompts: checking them, and generating from them on the run's own
 * device and weights. */
#include "../replicas/replicas.h"
#include "queue.h"

/* ---- Loading */

void input_fit_prompts(struct input *input, th_error *error)
{
    const th_learner *learner = input->learner;
    const char *processor = input->table->plugin.name;
    input->rolls_out = learner->info.rolls_out && has_prompts(input);
    if (learner->info.rolls_out && !has_prompts(input))
        th_config_fail(error, input->params, "data_processor",
                       "the objective %s generates, and %s gives no prompts; leave it unset",
                       learner->objective->plugin.name, processor);
    else if (input->training && only_generates(input))
        th_config_fail(error, input->params, "data_processor",
                       "%s gives only prompts, so there is nothing to learn; use it in eval_input, "
                       "or choose an objective that generates",
                       processor);
    else if (has_prompts(input) && !learner->model.info.decodes)
        th_config_fail(error, input->params, "data_processor",
                       "%s needs a model that generates text, and this %s model does not",
                       processor, th_learner_name(learner));
    else if (input->rolls_out && !learner->model.info.packs)
        th_config_fail(error, learner->params, NULL,
                       "the objective %s needs packed sequences, which this model cannot take",
                       learner->objective->plugin.name);
}

static th_status check_prompt(struct input *input, int64_t index, th_arena *arena, th_error *error)
{
    th_prompt prompt = {0};
    TH_TRY(input->table->prompt(input->dataset, index, arena, &prompt, error));
    input->longest_completion = th_max(input->longest_completion, prompt.request.max_tokens);
    const th_objective_table *objective = input->learner->objective;
    return objective->check_prompt ? objective->check_prompt(input->learner->handle, &prompt, error)
                                   : TH_OK;
}

th_status input_check_prompts(struct input *input, th_error *error)
{
    for (int64_t index = 0; index < input->info.samples; index++) {
        th_arena arena = {0};
        th_status status = check_prompt(input, index, &arena, error);
        th_arena_free(&arena);
        TH_TRY(status);
    }
    return TH_OK;
}

int64_t rollout_prefix(const struct input *input)
{
    bool is_shared = shares_prefixes(input) && input->longest_completion > 0;
    return is_shared ? th_max(0, input->length - input->longest_completion - 1) : 0;
}

int64_t rollout_tokens(const struct input *input, int64_t sequences)
{
    int64_t prefix = rollout_prefix(input);
    return th_divide_up(sequences, input->sequences) * prefix +
           sequences * (input->length - prefix);
}

/* ---- Generating */

static th_status take_completions_of(int rank, th_completion *completions, int64_t count,
                                     th_arena *arena, th_error *error)
{
    bool is_own = rank == host_group.rank;
    int64_t bytes = 0;
    char *block = is_own ? th_pack_completions(arena, completions, count, &bytes) : NULL;
    TH_TRY(replicas_broadcast(&bytes, sizeof bytes, rank, error));
    if (!is_own)
        block = th_arena_alloc(arena, (size_t)bytes);
    TH_TRY(replicas_all_reduce(block ? TH_OK : th_out_of_memory(error), NULL, 0, error));
    TH_TRY(replicas_broadcast(block, bytes, rank, error));
    th_unpack_completions(block, completions, count);
    return TH_OK;
}

th_status generate_all(struct queue *queue, const struct input *input, th_requests all,
                       th_arena *arena, th_completion *completions, th_error *error)
{
    int64_t first = first_row_of(host_group.rank, all.count);
    th_requests own = all;
    own.items += first;
    own.count = first_row_of(host_group.rank + 1, all.count) - first;
    TH_TRY(queue_collect(queue, true, error));
    th_status status =
        queue_generate(queue, input->decoding_tokenizer, &own, arena, completions + first, error);
    TH_TRY(replicas_all_reduce(status, NULL, 0, error));
    for (int rank = 0; replicas_joined() && rank < th_min(host_group.count, all.count); rank++) {
        first = first_row_of(rank, all.count);
        TH_TRY(take_completions_of(rank, completions + first,
                                   first_row_of(rank + 1, all.count) - first, arena, error));
    }
    return TH_OK;
}
