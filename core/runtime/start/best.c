/* best_metric and early stopping. checkpoint_best.mdl is their only record: it holds the best
 * value, and how many evaluations had been made by then. */
#include "../base/log.h"
#include "start.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* transformers and TensorBoard put "eval_" or "eval/" before the name. */
static const char *wanted_metric(const th_config *params)
{
    const char *name = th_config_string(params, "best_metric");
    if (!name)
        return th_config_get(params, "early_stopping_patience") ? "loss" : NULL;
    return strncmp(name, "eval", 4) == 0 && (name[4] == '_' || name[4] == '/') ? name + 5 : name;
}

enum { MOST_LISTED = 12 };

/* Gives one of a set's metrics that no graph computes, and returns their count. */
static int host_metrics(const struct input *set, int number, th_data_metric *metric)
{
    const th_data_metric *measured;
    int steps = input_step_metrics(set, &measured);
    int count = steps + (set->rolls_out ? 0 : set->info.metric_count);
    if (number < count)
        *metric = number < steps ? measured[number] : set->info.metrics[number - steps];
    return count;
}

static bool is_declared_falling(const th_learner *learner, const char *name)
{
    for (const th_data_metric *metric = learner->info.metrics; metric && metric->name; metric++)
        if (strcmp(metric->name, name) == 0)
            return metric->falls;
    return false;
}

/* Takes the metric if the set has it. Returns those that it has, each after a comma. */
static const char *look_in_set(struct start *start, const struct input *set, const char *name)
{
    const struct settings *settings = start->settings;
    struct progress *progress = start->progress;
    const th_program *program =
        has_prompts(set) ? &(th_program){0} : start->compiler->job->programs[set->sizes[0].program];
    const th_port *port = th_find_output(program, name);
    const char *known = has_prompts(set) ? "" : ", loss";
    for (int i = 0; i < program->output_count; i++)
        if (program->outputs[i]->role > TH_ROLE_LOSS)
            known = th_arena_printf(settings->arena, "%s, %s", known, program->outputs[i]->name);
    th_data_metric metric = {0};
    for (int i = 0, count; i < (count = host_metrics(set, i, &metric)); i++) {
        if (i < MOST_LISTED || i + 1 == count)
            known = th_arena_printf(settings->arena, "%s%s, %s", known,
                                    i > MOST_LISTED ? ", ..." : "", metric.name);
        if (strcmp(metric.name, name) == 0)
            progress->best = (struct best){name, .rises = !metric.falls};
    }
    if (!progress->best.metric && port && port->role >= TH_ROLE_LOSS)
        progress->best = (struct best){name, .rises = port->role == TH_ROLE_MEAN &&
                                                      !is_declared_falling(set->learner, name)};
    return known;
}

static th_status find_metric(struct start *start, const char *name, th_error *error)
{
    const struct settings *settings = start->settings;
    struct best *best = &start->progress->best;
    const char *sets = "";
    int number = 0;
    for (const struct input *set = &start->inputs->eval; set; set = set->next, number++) {
        const char *known = look_in_set(start, set, name);
        if (best->metric || set->info.samples == 0) { /* a dry run may lack data */
            best->set = number;
            if (best->metric && number > 0)
                log_line(TH_INFO, "The best checkpoint goes by %s on set %d", name, number);
            return TH_OK;
        }
        sets = th_arena_printf(settings->arena, "%s; %s has %s", sets,
                               start->inputs->eval.next ? th_path_of("set %d", number).text : "it",
                               *known ? known + strlen(", ")
                                      : "none, as it only generates: give its rows an answer");
    }
    return th_config_fail(error, settings->run, "best_metric", "the evaluation has no metric %s%s",
                          name, sets);
}

const struct input *best_set(const struct best *best, const struct inputs *inputs)
{
    const struct input *set = &inputs->eval;
    for (int i = 0; i < best->set; i++)
        set = set->next;
    return set;
}

static th_status load_best(struct start *start, th_error *error)
{
    struct progress *progress = start->progress;
    th_checkpoint kept;
    th_path path = th_best_checkpoint_path(start->settings->model_dir);
    th_error problem = {0};
    if (!start->origin->resumed || !th_path_exists(path.text))
        return TH_OK;
    th_status status = th_checkpoint_open(host(), &kept, path.text, &problem);
    if (status == TH_DAMAGED) {
        log_line(TH_WARNING, "%s, so it is set aside", problem.message);
        return TH_OK;
    }
    if (status != TH_OK)
        return th_fail(error, status, "%s", problem.message);
    const th_checkpoint_facts *facts = &kept.facts;
    const struct input *set = best_set(&progress->best, start->inputs);
    th_run_start run = describe_start(start);
    bool whole = !set->drop_last && !start->settings->eval_steps;
    progress->best.known =
        facts->best_metric && strcmp(facts->best_metric, progress->best.metric) == 0 &&
        th_best_has_samples(&run, &kept, loaded_input(set), set->samples_fingerprint, whole);
    progress->best.value = facts->best_value;
    progress->best.position = facts->position;
    if (!progress->best.known)
        log_line(TH_WARNING,
                 "%s was chosen by another metric or on other samples, so further training sets it "
                 "aside",
                 path.text);
    th_checkpoint_close(&kept);
    return TH_OK;
}

th_status best_start(struct start *start, th_error *error)
{
    const struct settings *settings = start->settings;
    const char *name = wanted_metric(settings->run);
    const char *key =
        th_config_get(settings->run, "best_metric") ? "best_metric" : "early_stopping_patience";
    if (!name || !settings->trains)
        return TH_OK;
    if (!start->inputs->eval.params)
        return th_config_fail(error, settings->run, key, "needs evaluations; add an eval_input");
    if (!settings->evaluates) {
        log_line(TH_WARNING, "runconfig.%s has no effect in mode train, which does not evaluate",
                 key);
        return TH_OK;
    }
    th_data_metric first = {name};
    if (has_prompts(&start->inputs->eval) && !th_config_get(settings->run, "best_metric"))
        host_metrics(&start->inputs->eval, 0, &first); /* prompts have no loss to go by */
    TH_TRY(find_metric(start, first.name, error));
    start->progress->best.patience = settings->early_stopping_patience;
    if (!th_config_get(settings->run, "eval_frequency"))
        log_line(TH_WARNING,
                 "runconfig.%s has only the last evaluation to go by; set eval_frequency", key);
    return settings->dry ? TH_OK : load_best(start, error);
}

static double gain(const struct best *best, double value, double before)
{
    return best->rises ? value - before : before - value;
}

void best_consider(struct progress *progress, const th_evaluation *result)
{
    struct best *best = &progress->best;
    for (int i = 0; best->metric && i < result->metric_count; i++) {
        /* The device sums in fp32, so two equal accuracies may differ in their last bits. */
        double value = result->metrics[i].value, noise = 4 * FLT_EPSILON * fabs(value);
        if (strcmp(result->metrics[i].name, best->metric) != 0)
            continue;
        if (result->baseline) {
            best->has_baseline = true;
            best->baseline = value;
        } else if (!best->known && !progress->weights_moved) {
            log_line(TH_INFO, "The rate has been 0 so far, so these are still the starting "
                              "weights, which are never the best");
        } else if (!best->known || gain(best, value, best->value) > noise) {
            best->known = best->unsaved = true;
            best->value = value;
            best->position = progress->position;
        }
    }
}

bool stops_early(const struct progress *progress)
{
    int64_t patience = progress->best.patience;
    return patience && progress->best.known && !progress->evaluation_due &&
           progress->position.evaluations - progress->best.position.evaluations >= patience;
}

void best_log(const struct progress *progress, const char *model_dir)
{
    const struct best *best = &progress->best;
    if (stops_early(progress) && progress->position.step < progress->position.end_step)
        log_line(
            TH_INFO, "Stopped early at step %lld: the last %lld evaluation(s) brought no better %s",
            (long long)progress->position.step,
            (long long)(progress->position.evaluations - best->position.evaluations), best->metric);
    if (best->known)
        log_line(TH_INFO, "The best %s is %.6g, at step %lld, kept in %s", best->metric,
                 best->value, (long long)best->position.step,
                 th_best_checkpoint_path(model_dir).text);
    if (best->known && best->has_baseline && gain(best, best->value, best->baseline) <= 0)
        log_line(TH_WARNING, "That is no better than the baseline, %.6g, of the starting weights",
                 best->baseline);
}
