/* All of a run's inputs: the training's, and any number of evaluations. */
#include "../base/log.h"
#include "reference.h"

#include <string.h>

/* The first is part of `inputs`. Null for no memory. */
static struct input *add_evaluation(struct inputs *inputs)
{
    struct input *last = &inputs->eval;
    while (last->next)
        last = last->next;
    return last->params ? (last->next = th_arena_alloc(inputs->settings->arena, sizeof *last))
                        : last;
}

static void create_evaluation(struct inputs *inputs, th_config *params, bool held_out,
                              th_error *error)
{
    struct input *input = params ? add_evaluation(inputs) : NULL;
    if (!input)
        return;
    input->held_out = held_out;
    input_create(inputs, input, params, error);
}

/* The validation_split comes first, so that it chooses the best checkpoint. */
static void create_evaluations(struct inputs *inputs, bool splits, th_error *error)
{
    const struct settings *settings = inputs->settings;
    th_config *sets = th_config_get(settings->root, "eval_input")
                          ? th_config_find(settings->root, "eval_input")
                          : NULL;
    if (splits && !settings->synthetic) {
        bool adds_keys = sets && sets->type == TH_MAP && !th_config_get(sets, "data_dir");
        if (inputs->train.created)
            create_evaluation(inputs,
                              th_held_out_section(settings->arena, loaded_input(&inputs->train),
                                                  adds_keys ? sets : NULL),
                              true, error);
        if (!sets || adds_keys)
            return;
        log_line(TH_INFO, "Evaluation set 0 is the validation_split; eval_input follows it");
    }
    if (!sets || sets->type != TH_LIST || !sets->first) {
        create_evaluation(inputs, settings_section(settings, "eval_input", error), false, error);
        return;
    }
    for (th_config *set = sets->first; set; set = set->next)
        if (set->type == TH_MAP)
            create_evaluation(inputs, set, false, error);
        else
            th_config_fail(error, set, NULL, "expected the keys of an input");
}

void inputs_create(struct inputs *inputs, th_error *error)
{
    const struct settings *settings = inputs->settings;
    bool splits = has_validation_split(settings->root);
    if (settings_have(settings, "train_input", settings->trains, error))
        input_create(inputs, &inputs->train, settings_section(settings, "train_input", error),
                     error);
    inputs->relabelled = th_has_other_labels(inputs->learner, error);
    if (splits || settings_have(settings, "eval_input", settings->evaluates, error))
        create_evaluations(inputs, splits, error);
}

bool inputs_refused(const struct inputs *inputs)
{
    const struct input *first = inputs->train.params ? &inputs->train : &inputs->eval;
    return first->table && !first->created;
}

static void choose_objective(const struct inputs *inputs, struct input *input, th_error *error)
{
    const th_objective_table *own = inputs->learner->objective;
    const char *name = input->created && !input->training ? input->table->evaluator : NULL;
    if (name && !(own && strcmp(own->plugin.name, name) == 0))
        th_create_evaluator(inputs->learner, name, input->params, &input->evaluator, error);
    input->learner = input->evaluator ? input->evaluator : inputs->learner;
}

static void fit_model(const struct inputs *inputs, struct input *input, th_error *error)
{
    int64_t longest = inputs->learner->model.info.max_length;
    int64_t asked = th_config_integer(input->params, "max_sequence_length");
    if (asked > longest && longest > 0)
        th_config_fail(error, input->params, "max_sequence_length",
                       "%lld is more than the %lld positions that the model has; lower it, or give "
                       "the model more",
                       (long long)asked, (long long)longest);
    input->length = asked ? asked : longest;
    choose_objective(inputs, input, error);
    input->sequences = (int)th_max(1, input->learner->info.sequences);
    if (input->created && !inputs->settings->predicts)
        input_fit_prompts(input, error);
}

void inputs_fit_model(struct inputs *inputs, th_error *error)
{
    fit_model(inputs, &inputs->train, error);
    for (struct input *set = &inputs->eval; set; set = set->next)
        fit_model(inputs, set, error);
}

/* A step's batches are read as one, which runs in at least as many micro-batches. */
void inputs_accumulate(struct inputs *inputs, th_error *error)
{
    int64_t count = inputs->settings->grad_accum_steps;
    int64_t rows = inputs->train.batch_size;
    if (count == 1)
        return;
    if (rows > INT32_MAX / count) {
        th_config_fail(error, inputs->settings->optimizer, "grad_accum_steps",
                       "a step would have over %d rows; lower it", INT32_MAX);
        return;
    }
    inputs->train.batch_size *= count;
    log_line(TH_INFO, "With grad_accum_steps, a step takes %lld batches of %lld rows",
             (long long)count, (long long)rows);
}

void inputs_destroy(struct inputs *inputs)
{
    reference_free(inputs->reference);
    if (inputs->train.created)
        inputs->train.table->destroy(inputs->train.dataset);
    for (const struct input *set = &inputs->eval; set; set = set->next) {
        th_destroy_evaluator(set->evaluator);
        if (set->created)
            set->table->destroy(set->dataset);
    }
}
