/* `grpo`: reinforcement learning by group relative policy optimization.
 *
 * A step draws a group of completions for each prompt, and scores them. It then makes those that
 * beat their group's mean more likely, and the others less. With num_iterations, the next steps
 * learn from the same completions. */
#include "objective.h"

#include <stdlib.h>
#include <trainhost/group.h>

enum { FLAT_BATCHES_TO_WARN = 5 };

static const th_key keys[] = {
    {"reward", TH_STRING | TH_MAP | TH_LIST, TH_KEY_REQUIRED,
     .help = "A built-in reward's name, a map such as {command: [python3, reward.py]}, or a list "
             "of these, which are added up.",
     .choices = BUILT_IN_REWARDS, .members = reward_keys},
    {"generations", TH_INTEGER, TH_KEY_POSITIVE, "8",
     .help = "The completions that are drawn for each prompt.", .maximum = 1024},
    {"temperature", TH_NUMBER, TH_KEY_POSITIVE, "1",
     .help = "Divides the logits, in the training's sampling and in its loss."},
    {"top_k", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "Draws from only so many of the likeliest tokens."},
    {"top_p", TH_NUMBER, TH_KEY_POSITIVE, "1",
     .help = "Draws from the likeliest tokens that make up this share.", .maximum = 1},
    {"num_iterations", TH_INTEGER, TH_KEY_POSITIVE, "1",
     .help =
         "The steps that are taken on each batch of completions. Clipping acts from the second.",
     .maximum = 1024},
    {"epsilon", TH_NUMBER, TH_KEY_BELOW_ONE, "0.2",
     .help = "Clips the ratio of a token's probability to that with which it was drawn, at 1 - "
             "epsilon and 1 + epsilon."},
    {"epsilon_high", TH_NUMBER, TH_KEY_NOT_NEGATIVE,
     .help = "Another epsilon for the upper bound."},
    {"importance_sampling_level", TH_STRING, 0, "token",
     .help = "Whether each token has a ratio, or each completion, as in GSPO.",
     .choices = "token|sequence"},
    {"beta", TH_NUMBER, TH_KEY_NOT_NEGATIVE, "0",
     .help = "The weight of the KL divergence from the reference model."},
    {"reference", TH_STRING | TH_MAP,
     .help = "For beta: a checkpoint or a published model. If unset, the starting model; under "
             "LoRA, the model with its adapters off."},
    {"loss", TH_STRING, 0, "dapo",
     .help = "The mean is over the batch's tokens (dapo), over each completion's and then the "
             "completions (grpo), or over max_tokens for each completion (dr_grpo).",
     .choices = "dapo|grpo|dr_grpo"},
    {"scale_rewards", TH_STRING, 0, "group",
     .help = "Whose standard deviation divides the advantages.", .choices = "group|batch|none"},
    {"mask_truncated_completions", TH_BOOL, 0, "false",
     .help = "Completions that max_tokens cut off are scored, but not learned from."},
    {"log_completions", TH_BOOL, 0, "false",
     .help = "Writes the training's completions and rewards to completions.jsonl in model_dir."},
    {0},
};

/* ---- The step */

static bool is_chief(const th_objective *o)
{
    return o->host->group()->rank == 0;
}

/* One process scores for all, so a command runs once, and all get the same rewards. Null after a
 * failure. */
static struct groups *score_groups(th_objective *o, const th_step *step, int each,
                                   const th_completion *completions, th_arena *arena,
                                   th_error *error)
{
    size_t bytes = (size_t)(step->rows * each) * sizeof(struct score);
    struct score *scores = th_arena_alloc(arena, bytes);
    th_status status = scores ? TH_OK : th_out_of_memory(error);
    if (scores && is_chief(o))
        status = rewards_score(o->rewards, step, each, completions, scores, error);
    if (step->broadcast(step, status, scores, (int64_t)bytes, error) != TH_OK)
        return NULL;
    struct groups *groups = groups_create(o, step, each, completions, scores, arena);
    if (!groups)
        th_out_of_memory(error);
    return groups;
}

/* Such a run would look healthy, with a loss of 0. */
static void warn_of_flat_rewards(th_objective *o, const struct groups *groups)
{
    o->flat_batches++;
    for (int64_t i = 0; i < groups->rows * groups->each; i++)
        o->flat_batches = groups->sequences[i].advantage != 0 ? 0 : o->flat_batches;
    if (o->flat_batches == FLAT_BATCHES_TO_WARN && is_chief(o))
        o->host->log(TH_WARNING,
                     "In the last %d batches, all the completions of each prompt had the same "
                     "reward, so they taught nothing. If it is low, read them with "
                     "objective.log_completions, and give easier prompts or partial rewards",
                     FLAT_BATCHES_TO_WARN);
}

static th_status train_afresh(th_objective *o, const th_step *step, th_arena *arena,
                              th_error *error)
{
    int each = (int)step->sequences;
    const th_completion *completions;
    TH_TRY(step->generate(step, &o->sampling, each, &completions, error));
    struct groups *groups = score_groups(o, step, each, completions, arena, error);
    if (!groups)
        return error->status;
    warn_of_flat_rewards(o, groups);
    if (th_config_bool(o->params, "log_completions")) {
        th_status logged =
            is_chief(o) ? log_completions(o, step, groups, completions, error) : TH_OK;
        TH_TRY(step->broadcast(step, logged, NULL, 0, error));
    }
    groups_measure(o, step, groups);
    return update(o, step, groups, true, arena, error);
}

static th_status train(th_objective *o, const th_step *step, th_arena *arena, th_error *error)
{
    struct groups *groups = groups_recall(o, step, arena);
    if (!groups)
        return arena->failed ? th_out_of_memory(error) : train_afresh(o, step, arena, error);
    groups_measure(o, step, groups);
    return update(o, step, groups, false, arena, error);
}

/* It decodes as its input says. Greedy completions would all be alike, so then one is enough. */
static th_status evaluate(th_objective *o, const th_step *step, th_arena *arena, th_error *error)
{
    int each = step->prompts[0].request.sampling.temperature > 0 ? (int)step->sequences : 1;
    const th_completion *completions;
    TH_TRY(step->generate(step, NULL, each, &completions, error));
    const struct groups *groups = score_groups(o, step, each, completions, arena, error);
    if (!groups)
        return error->status;
    groups_measure(o, step, groups);
    for (int64_t row = 0; row < step->rows; row++)
        step->show(step, row, &completions[row * each],
                   th_arena_printf(arena, "reward %g", groups->sequences[row * each].score.total));
    TH_TRY(step->replace(step, &(th_rollouts){0}, error));
    return step->run(step, LOSS_PASS, NULL, error);
}

static th_status take_step(th_objective *o, const th_step *step, th_error *error)
{
    th_arena arena = {0};
    th_status status = (step->purpose == TH_TRAIN ? train : evaluate)(o, step, &arena, error);
    th_arena_free(&arena);
    return status;
}

/* ---- The plugin */

static bool needs_starting_model(const th_config *params)
{
    return th_config_number(params, "beta") > 0;
}

static void check_settings(const th_objective *o, th_error *error)
{
    const th_instance *model = o->model;
    if (!model->info.decodes)
        th_config_fail(error, o->params, "name",
                       "grpo needs a model that generates text, and %s does not; choose a decoder",
                       model->table->plugin.name);
    if (th_config_integer(o->params, "generations") < 2)
        th_config_fail(error, o->params, "generations",
                       "a completion is compared with the others of its prompt; give at least 2");
    if (o->reference && o->beta == 0)
        th_config_fail(
            error, o->params, "reference",
            "is only for the KL term; set objective.beta, such as 0.04, or leave it out");
}

static void name_metrics(th_objective *o)
{
    o->metrics[REWARD] = (th_data_metric){"reward"};
    o->metrics[REWARD_STD] = (th_data_metric){"reward_std"};
    o->metrics[EQUAL_GROUPS] = (th_data_metric){"frac_reward_zero_std", .falls = true};
    o->metrics[COMPLETION_LENGTH] = (th_data_metric){"completion_length", .falls = true};
    o->metrics[TRUNCATED] = (th_data_metric){"truncated", .falls = true};
    for (int i = 0, count = rewards_count(o->rewards); count > 1 && i < count; i++) {
        char *name = o->metric_names[i].text;
        snprintf(name, sizeof(th_text), "reward_%s", reward_name(o->rewards, i));
        o->metrics[COMMON_METRICS + i].name = name;
    }
}

static void destroy(th_objective *o)
{
    rewards_destroy(o->rewards);
    if (o->log)
        fclose(o->log);
    free(o);
}

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    static const th_step_pass passes[] = {{"log_probs"}, {0}};
    const th_config *params = request->params;
    th_objective *o = malloc(sizeof *o);
    if (!o)
        return th_out_of_memory(error);
    *o = (th_objective){host,
                        params,
                        request->model,
                        request->others[0],
                        .sampling = {th_config_number(params, "temperature"),
                                     th_config_integer(params, "top_k"),
                                     th_config_number(params, "top_p")},
                        .beta = th_config_number(params, "beta"),
                        .iterations = th_config_integer(params, "num_iterations")};
    check_settings(o, error);
    rewards_create(host, th_config_get(params, "reward"), &o->rewards, error);
    if (error->status != TH_OK) {
        destroy(o);
        return error->status;
    }
    name_metrics(o);
    *objective = o;
    *info = (th_objective_info){.sequences = (int)th_config_integer(params, "generations"),
                                .passes = o->iterations > 1 || o->beta > 0 ? passes : NULL,
                                .no_dropout = true,
                                .rolls_out = true,
                                .repeats = o->iterations,
                                .metrics = o->metrics};
    return TH_OK;
}

static th_status check_prompt(const th_objective *o, const th_prompt *prompt, th_error *error)
{
    return rewards_check(o->rewards, prompt, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const other_models[] = {"reference", NULL};
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "grpo",
         .summary = "Reinforcement learning: a language model learns from rewards for its answers.",
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .build = build_pass,
        .task = "causal_lm",
        .data_processor = "PromptDataProcessor",
        .other_models = other_models,
        .step = take_step,
        .check_prompt = check_prompt,
        .needs_starting_model = needs_starting_model,
    };
    return &table.plugin;
}
