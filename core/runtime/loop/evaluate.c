/* The evaluation loop. Each metric is a mean over all the samples, however they fall in batches. */
#include "../base/log.h"
#include "../replicas/replicas.h"
#include "loop.h"

#include <float.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/system.h>
#include <xxhash.h>

struct evaluator {
    struct loop *loop;
    const struct input *input;
    int set, set_count;
    struct meter meter;
    int64_t batches;
    double sums[MAX_RESULTS], weights[MAX_RESULTS];
    struct measure measures[MAX_STEP_METRICS];
    th_showcase showcase;
    double samples_per_sec;
};

/* ---- Which weights and samples the results are of */

static uint64_t hash_place(const char *path)
{
    th_path real;
    path = realpath(path, real.text) ? real.text : path;
    return XXH3_64bits(path, strlen(path));
}

/* The checkpoints in a folder are one training's. A published model stands alone. */
void record_weights(struct loop *loop)
{
    const th_checkpoint *source = loop->origin->source;
    loop->weights.name = th_path_of("%s", source->open ? source->path : "initial");
    th_path copy = loop->weights.name;
    loop->weights.lineage =
        hash_place(source->open && !source->foreign ? dirname(copy.text) : copy.text);
}

static th_status fingerprint_samples(const struct loop *loop, struct input *set, th_error *error)
{
    th_arena arena = {0};
    th_evaluated seen = {set->learner,
                         loaded_input(set),
                         set->dataset,
                         set->fields,
                         set->field_count,
                         input_order(set, &arena),
                         evaluated_samples(loop->settings, set)};
    th_status status = th_fingerprint_samples(&arena, &seen, &set->samples_fingerprint, error);
    th_arena_free(&arena);
    return status;
}

th_status plan_evaluations(struct loop *loop, unsigned states, th_error *error)
{
    const struct settings *settings = loop->settings;
    struct progress *progress = loop->progress;
    if (settings->dry || settings->predicts || !is_chief())
        return TH_OK;
    record_weights(loop);
    bool from_own =
        progress->position.step > 0 && loop->weights.lineage == hash_place(settings->model_dir);
    progress->starts_afresh = settings->trains && !loop->origin->resumed && !from_own;
    for (struct input *set = &loop->inputs->eval; set && settings->evaluates; set = set->next)
        TH_TRY(fingerprint_samples(loop, set, error));
    bool fine_tunes = loop->origin->source->open && states & STATE_MODEL;
    progress->baseline_due = progress->starts_afresh && settings->evaluates &&
                             (th_config_get(settings->run, "eval_on_start")
                                  ? th_config_bool(settings->run, "eval_on_start")
                                  : fine_tunes);
    return TH_OK;
}

/* ---- Evaluating */

static bool is_logged(const struct evaluator *e, int64_t batch)
{
    return batch == e->batches || batch % e->loop->settings->log_steps == 0;
}

static th_status batch_done(void *context, const struct outcome *outcome, th_error *error)
{
    struct evaluator *e = context;
    struct loop *loop = e->loop;
    if (!isfinite(outcome->loss))
        return th_fail(error, TH_FAILED, "step %lld: the loss of evaluation batch %lld is %s",
                       (long long)loop->progress->position.step,
                       (long long)outcome->submission.number,
                       isnan(outcome->loss) ? "NaN" : "infinite");
    for (int i = 0; i < outcome->program->output_count; i++) {
        e->sums[i] += outcome->values[i] * outcome->weights[i];
        e->weights[i] += outcome->weights[i];
    }
    for (int i = 0; i < MAX_STEP_METRICS; i++) {
        e->measures[i].sum += outcome->submission.measures[i].sum;
        e->measures[i].weight += outcome->submission.measures[i].weight;
    }
    th_progress progress = {.evaluating = true,
                            .logged = is_logged(e, outcome->submission.number),
                            .step = loop->progress->position.step,
                            .done = outcome->submission.number,
                            .total = e->batches,
                            .loss = outcome->loss};
    th_meter_step(&e->meter, outcome->rows, outcome->tokens, outcome->flops, &progress);
    e->samples_per_sec = progress.mean_samples_per_sec;
    if (!loop->settings->trains)
        th_performance_count(&loop->performance, outcome->rows, outcome->flops);
    return report_progress(&loop->reporters, &progress, error);
}

int list_measures(const struct input *input, const struct measure *measures,
                  th_named_number *metrics)
{
    const th_data_metric *declared;
    int count = 0;
    for (int i = 0, all = input_step_metrics(input, &declared); i < all; i++)
        if (measures[i].weight != 0)
            metrics[count++] =
                (th_named_number){declared[i].name, measures[i].sum / measures[i].weight};
    return count;
}

/* The loss and the metrics of the graph. Prompts have those only if the objective has made samples
 * of them. Returns their count. */
static int list_outputs(const struct evaluator *e, th_named_number *metrics)
{
    bool has_samples = !has_prompts(e->input);
    for (int i = 0; i < MAX_RESULTS; i++)
        has_samples |= e->weights[i] != 0;
    if (!has_samples)
        return 0;
    const th_program *program = e->loop->compiler->job->programs[e->input->sizes[0].program];
    metrics[0].name = "loss";
    int count = 1;
    for (int i = 0; i < program->output_count; i++) {
        const th_port *port = program->outputs[i];
        double mean = e->weights[i] != 0 ? e->sums[i] / e->weights[i] : 0;
        if (port->role == TH_ROLE_LOSS)
            metrics[0].value += mean;
        else if (port->role == TH_ROLE_MEAN)
            metrics[count++] = (th_named_number){port->name, mean};
        else if (port->role == TH_ROLE_EXP_MEAN)
            metrics[count++] = (th_named_number){port->name, fmin(exp(mean), DBL_MAX)};
    }
    return count;
}

/* Adds the data processor's metrics. It may attach a figure too, as completions are. */
static th_status add_scores(const struct evaluator *e, th_arena *arena, th_named_number *metrics,
                            int *count, th_error *error)
{
    struct loop *loop = e->loop;
    const struct input *input = e->input;
    bool scores = input->table->score && !input->rolls_out;
    double *values = th_arena_alloc(arena, (size_t)input->info.metric_count * sizeof *values);
    if (!values)
        return th_out_of_memory(error);
    context()->caption =
        th_path_of("Step %lld, on %s", (long long)loop->progress->position.step,
                   th_data_name(loaded_input(input), loop->settings->synthetic).text);
    th_path title = e->set ? th_path_of("Completions of set %d", e->set) : (th_path){"Completions"};
    th_status status = th_showcase_attach(&e->showcase, host(), title.text, error);
    if (status == TH_OK && scores)
        status = input->table->score(input->dataset, values, error);
    context()->caption = (th_path){""};
    TH_TRY(status);
    for (int i = 0; scores && i < input->info.metric_count; i++)
        metrics[(*count)++] = (th_named_number){input->info.metrics[i].name, values[i]};
    loop->reporters.run.attachments = host_attachments();
    return TH_OK;
}

/* All but the metrics and the data's name. */
static th_evaluation describe(const struct evaluator *e)
{
    const struct loop *loop = e->loop;
    bool standalone = !loop->settings->trains;
    return (th_evaluation){
        .step = loop->progress->position.step,
        .samples = e->meter.samples,
        .samples_per_sec = e->samples_per_sec,
        .set = e->set,
        .set_count = e->set_count,
        .on_training_data = e->input->on_training_data,
        .weights =
            standalone || loop->progress->baseline_due ? loop->weights.name.text : "training",
        .series = e->input->samples_fingerprint ^ (standalone ? loop->weights.lineage : 0),
        .baseline = loop->progress->baseline_due,
        .standalone = standalone};
}

static th_status report(const struct evaluator *e, th_arena *arena, th_error *error)
{
    struct loop *loop = e->loop;
    size_t most = 1 + MAX_RESULTS + MAX_STEP_METRICS + (size_t)e->input->info.metric_count;
    th_named_number *metrics = th_arena_alloc(arena, most * sizeof *metrics);
    if (!metrics)
        return th_out_of_memory(error);
    int count = list_outputs(e, metrics);
    count += list_measures(e->input, e->measures, metrics + count);
    TH_TRY(add_scores(e, arena, metrics, &count, error));
    th_evaluation result = describe(e);
    result.data = th_arena_printf(
        arena, "%s", th_data_name(loaded_input(e->input), loop->settings->synthetic).text);
    result.metrics = metrics;
    result.metric_count = count;
    const th_evaluation *kept = th_arena_copy(arena, &result, sizeof result);
    if (arena->failed)
        return th_out_of_memory(error);
    TH_TRY(report_evaluation(&loop->reporters, kept, error));
    th_showcase_log(&e->showcase, host());
    if (e->set == 0)
        loop->result = kept;
    if (e->set == loop->progress->best.set)
        loop->judged = kept;
    if (result.standalone && e->batches < input_batches(e->input, 0))
        log_line(TH_INFO,
                 "eval_steps cut that to %lld of its %lld samples; --eval_steps null takes all",
                 (long long)result.samples, (long long)e->input->info.samples);
    log_line(TH_INFO,
             "Evaluation completed successfully! Processed %lld sample(s) in %.2f seconds.",
             (long long)result.samples, th_seconds() - e->meter.origin);
    return TH_OK;
}

static th_status run_batches(struct evaluator *e, struct batches *batches, th_error *error)
{
    struct loop *loop = e->loop;
    int64_t streamed = loop->eval_streamed ? 0 : loop->settings->save_stream;
    loop->eval_streamed = true;
    th_performance_restart(&loop->performance);
    for (int64_t number = 1; number <= e->batches && !replicas_signal(); number++) {
        const struct batch *batch;
        TH_TRY(batches_next(batches, &batch, error));
        if (number <= streamed)
            TH_TRY(batch_save(e->input, batch, loop->settings->model_dir, number, error));
        struct submission submission = {
            .number = number, .done = batch_done, .context = e, .showcase = &e->showcase};
        TH_TRY(step_submit(loop->queue, loop->compiler->job, loop->inputs, e->input, batch,
                           submission, error));
        TH_TRY(queue_collect(loop->queue, is_logged(e, number), error));
        th_performance_mark(&loop->performance);
    }
    return queue_collect(loop->queue, true, error);
}

static th_status run_set(struct evaluator *e, th_error *error)
{
    if (only_generates(e->input)) {
        TH_TRY(evaluate_prompts(e->loop, e->input, &e->meter, &e->showcase, error));
        e->samples_per_sec = (double)e->meter.samples / (th_seconds() - e->meter.origin);
        return TH_OK;
    }
    struct batches *batches;
    TH_TRY(batches_start(e->input, (struct cursor){0, 0}, e->batches, &batches, error));
    th_status status = run_batches(e, batches, error);
    batches_stop(batches);
    return status;
}

static th_status evaluate_set(struct evaluator e, bool *finished, th_error *error)
{
    const struct settings *settings = e.loop->settings;
    e.batches = evaluation_batches(settings, e.input);
    e.showcase.table = e.input->table;
    e.showcase.dataset = e.input->dataset;
    e.showcase.scored = settings->predicts ? NULL : &e.input->info;
    th_status status = run_set(&e, error);
    *finished = status == TH_OK && e.meter.samples == evaluated_samples(settings, e.input);
    if (*finished && !settings->predicts)
        status = report(&e, &e.loop->results, error);
    th_arena_free(&e.showcase.arena);
    return status;
}

th_status evaluate(struct loop *loop, bool *finished, th_error *error)
{
    th_arena_free(&loop->results);
    loop->result = loop->judged = NULL;
    int count = 0, number = 0;
    for (const struct input *set = &loop->inputs->eval; set; set = set->next)
        count++;
    *finished = true;
    for (const struct input *set = &loop->inputs->eval; set && *finished; set = set->next)
        TH_TRY(evaluate_set((struct evaluator){loop, set, number++, count, th_meter_start()},
                            finished, error));
    return TH_OK;
}
