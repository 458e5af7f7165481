/* The training loop. */
#include "train.h"
#include "../base/log.h"
#include "../replicas/replicas.h"

#include <math.h>
#include <trainhost/system.h>

enum { SECONDS_BETWEEN_CHECKPOINTS = 30 * 60 };

static bool is_due(const struct loop *loop, int64_t step, int64_t every)
{
    return step == loop->progress->position.end_step || (every > 0 && step % every == 0);
}

static bool is_logged(const struct loop *loop, int64_t step)
{
    return is_due(loop, step, loop->settings->log_steps);
}

static int64_t steps_between_evaluations(const struct loop *loop)
{
    const th_config *given = th_config_get(loop->settings->run, "eval_frequency");
    if (!given || given->type == TH_INTEGER || given->number > 1)
        return given ? (int64_t)given->number : 0;
    double steps =
        (double)(loop->progress->position.end_step - loop->progress->position.first_step);
    return (int64_t)ceil(given->number * steps - 1e-9);
}

static bool saves_at_all(const struct loop *loop)
{
    return loop->settings->checkpoint_steps != 0;
}

static bool checkpoint_is_due(const struct trainer *t)
{
    const struct loop *loop = t->loop;
    int64_t every = th_max(0, loop->settings->checkpoint_steps);
    return saves_at_all(loop) &&
           (is_due(loop, loop->progress->position.step, every) ||
            (!every && replicas_clock() - t->saved_at > SECONDS_BETWEEN_CHECKPOINTS));
}

/* Before the last step. A run that has no such save needs no room for a copy. */
static bool checkpoint_is_ahead(const struct trainer *t)
{
    const th_position *at = &t->loop->progress->position;
    int64_t every = th_max(0, t->loop->settings->checkpoint_steps);
    if (every)
        return th_round_up(at->step, every) < at->end_step;
    return saves_at_all(t->loop) &&
           replicas_clock() - t->saved_at > 0.9 * SECONDS_BETWEEN_CHECKPOINTS;
}

static int list_metrics(const struct loop *loop, const struct outcome *outcome,
                        th_named_number *metrics)
{
    int count = list_measures(&loop->inputs->train, outcome->submission.measures, metrics);
    for (int i = 0; i < outcome->program->output_count; i++) {
        const th_port *port = outcome->program->outputs[i];
        double mean = outcome->values[i];
        if (port->role == TH_ROLE_MEAN || port->role == TH_ROLE_EXP_MEAN)
            metrics[count++] =
                (th_named_number){port->name, port->role == TH_ROLE_MEAN ? mean : exp(mean)};
    }
    return count;
}

static th_status step_done(void *context, const struct outcome *outcome, th_error *error)
{
    struct trainer *t = context;
    struct loop *loop = t->loop;
    int64_t step = outcome->submission.number;
    double norm = outcome->grad_norm;
    double worst = isfinite(outcome->loss) ? norm : outcome->loss;
    if (!isfinite(worst))
        return th_fail(error, TH_FAILED,
                       "step %lld: the %s is %s, so training stops and that step is not saved; "
                       "lower the learning rate, add a warm-up, or set max_gradient_norm",
                       (long long)step, isfinite(outcome->loss) ? "gradient" : "loss",
                       isnan(worst) ? "NaN" : "infinite");
    th_progress progress = {.logged = is_logged(loop, step),
                            .step = step,
                            .done = step,
                            .total = loop->progress->position.end_step,
                            .loss = outcome->loss,
                            .learning_rate = outcome->submission.learning_rate,
                            .grad_norm = norm,
                            .epoch = outcome->submission.epoch,
                            .metric_count = list_metrics(loop, outcome, t->metrics),
                            .metrics = t->metrics};
    th_meter_step(&t->meter, outcome->rows, outcome->tokens, outcome->flops, &progress);
    th_performance_count(&loop->performance, outcome->rows, outcome->flops);
    t->latest = progress;
    progress.expert_load = outcome->expert_load.tokens ? &outcome->expert_load : NULL;
    return report_progress(&loop->reporters, &progress, error);
}

static th_status next_batch(struct trainer *t, th_error *error)
{
    const struct loop *loop = t->loop;
    int64_t step = t->loop->progress->position.step;
    if (!t->batch || repeats_done(loop->learner, &loop->progress->position) == 0)
        TH_TRY(batches_next(t->batches, &t->batch, error));
    if (step - t->first_step < loop->settings->save_stream)
        return batch_save(&loop->inputs->train, t->batch, loop->settings->model_dir, step + 1,
                          error);
    return TH_OK;
}

/* As num_epochs counts them, once the batch has been trained on. */
static double epochs_after(const struct loop *loop, const struct batch *batch)
{
    const th_position *at = &loop->progress->position;
    int64_t each = loop->settings->steps_per_epoch, repeats = steps_per_batch(loop->learner);
    if (each)
        return (double)(at->step + 1 - at->first_step) /
               (double)(repeats * th_max(1, each / loop->settings->grad_accum_steps));
    double unfinished = 1 - (double)(repeats_done(loop->learner, at) + 1) / (double)repeats;
    double left = ((double)input_batches(&loop->inputs->train, batch->next.offset) + unfinished) /
                  (double)input_batches(&loop->inputs->train, 0);
    return (double)(batch->next.epoch - at->first_epoch + 1) - left;
}

/* Padding does not count. Samples that are no sequences have a length of 0. */
static int64_t tokens_in(const struct input *input, const struct batch *batch)
{
    if (!tells_lengths(input) || !input->length)
        return batch->rows * input->sequences * input->length;
    int64_t tokens = 0;
    for (int64_t row = 0; row < batch->rows; row++)
        tokens += input_row_length(input, batch->indices[row]);
    return tokens;
}

static th_status start_step(struct trainer *t, bool *stopped_cleanly, th_error *error)
{
    const struct batch *batch = t->batch;
    const struct loop *loop = t->loop;
    th_position *at = &t->loop->progress->position;
    th_update_time when = {at->optimizer_step, at->schedule_step,
                           at->schedule_step + (at->end_step - at->step)};
    struct submission submission = {at->step + 1,
                                    when,
                                    th_learning_rate(loop->settings->schedule, when),
                                    step_done,
                                    t,
                                    epochs_after(t->loop, batch),
                                    tokens_in(&loop->inputs->train, batch),
                                    .repeat = repeats_done(loop->learner, at),
                                    .stopped_cleanly = stopped_cleanly};
    TH_TRY(step_submit(loop->queue, loop->compiler->job, loop->inputs, &loop->inputs->train, batch,
                       submission, error));
    loop->progress->weights_moved |= th_highest_rate(loop->settings->schedule, when) > 0;
    at->step++;
    at->optimizer_step++;
    at->schedule_step++;
    if (repeats_done(loop->learner, at) == 0) { /* until then, a resume reads the batch again */
        at->epoch = batch->next.epoch;
        at->epoch_offset = batch->next.offset;
    }
    t->loop->progress->evaluation_due =
        loop->settings->evaluates && is_due(t->loop, at->step, steps_between_evaluations(t->loop));
    at->evaluations += t->loop->progress->evaluation_due;
    return TH_OK;
}

static bool goes_on(const struct loop *loop)
{
    return loop->progress->position.step < loop->progress->position.end_step && !replicas_signal();
}

static th_status save(struct trainer *t, bool in_background, th_error *error)
{
    double began = th_seconds();
    TH_TRY(saver_save(&t->saver, SAVE_NEWEST, in_background, error));
    log_line(TH_VERBOSE, "Training waited %.3f s for the save", th_seconds() - began);
    t->saved_step = t->loop->progress->position.step;
    t->has_checkpoint = true;
    t->saved_at = replicas_clock();
    return TH_OK;
}

static th_status save_if_unsaved(struct trainer *t, th_error *error)
{
    bool is_unsaved = t->loop->progress->position.step > t->saved_step && saves_at_all(t->loop);
    return is_unsaved ? save(t, goes_on(t->loop), error) : TH_OK;
}

static th_status evaluate_for_best(struct loop *loop, bool *finished, th_error *error)
{
    th_status status = evaluate(loop, finished, error);
    if (loop->judged)
        best_consider(loop->progress, loop->judged);
    return replicas_all_reduce(status, NULL, 0, error);
}

static th_status evaluate_now(struct trainer *t, th_error *error)
{
    struct loop *loop = t->loop;
    bool finished;
    th_status status = evaluate_for_best(loop, &finished, error);
    if (status == TH_OK && loop->progress->best.unsaved)
        status = saver_save(&t->saver, SAVE_BEST, goes_on(loop), error);
    loop->progress->best.unsaved = false;
    if (status != TH_OK) /* the training itself is sound */
        save_if_unsaved(t, error);
    if (status != TH_OK || !finished)
        return status;
    loop->progress->evaluation_due = false;
    return t->saved_step == loop->progress->position.step ? saver_clear_pending(&t->saver, error)
                                                          : TH_OK;
}

/* Rates leave out the time since `paused`. */
static void resume_clocks(struct trainer *t, double paused)
{
    t->meter.origin += th_seconds() - paused;
    th_performance_restart(&t->loop->performance);
}

static th_status pause_training(struct trainer *t, bool saves, th_error *error)
{
    struct loop *loop = t->loop;
    double paused = th_seconds();
    if (saves)
        TH_TRY(save(t, goes_on(loop), error));
    if (loop->progress->evaluation_due && !replicas_signal())
        TH_TRY(evaluate_now(t, error));
    resume_clocks(t, paused);
    return TH_OK;
}

/* It comes before any checkpoint, so a resume never has to repeat it. `baseline_due` stays set if a
 * signal cuts it short. */
static th_status evaluate_baseline(struct trainer *t, th_error *error)
{
    struct loop *loop = t->loop;
    if (!loop->progress->baseline_due)
        return TH_OK;
    bool finished;
    TH_TRY(evaluate_for_best(loop, &finished, error));
    loop->progress->baseline_due = !finished;
    t->meter = th_meter_start();
    return TH_OK;
}

th_status trainer_begin(struct trainer *t, th_error *error)
{
    struct loop *loop = t->loop;
    const th_position *at = &loop->progress->position;
    t->meter = th_meter_start();
    t->first_step = t->saved_step = at->step;
    t->has_checkpoint = loop->origin->resumed;
    t->saved_at = replicas_clock();
    int64_t steps = th_max(0, at->end_step - at->step);
    if (steps)
        log_line(TH_INFO, "Training from step %lld to %lld, on %s samples", (long long)at->step,
                 (long long)at->end_step, th_count_text(at->epoch_samples).text);
    TH_TRY(batches_start(&loop->inputs->train, (struct cursor){at->epoch, at->epoch_offset}, steps,
                         &t->batches, error));
    if (!loop->progress->evaluation_due)
        TH_TRY(saver_clear_pending(&t->saver, error));
    TH_TRY(evaluate_baseline(t, error));
    bool saves = !loop->origin->resumed && loop->settings->save_initial_checkpoint;
    return pause_training(t, saves && !loop->progress->baseline_due, error);
}

bool trainer_has_steps(const struct trainer *t)
{
    return goes_on(t->loop) && !stops_early(t->loop->progress);
}

th_status trainer_step(struct trainer *t, th_error *error)
{
    struct loop *loop = t->loop;
    th_status status = next_batch(t, error);
    bool stopped_cleanly = status != TH_OK;
    if (status == TH_OK)
        status = start_step(t, &stopped_cleanly, error);
    if (stopped_cleanly)
        TH_TRY(trainer_end(t, error)); /* the steps so far are still worth saving */
    TH_TRY(status);
    bool saves = checkpoint_is_due(t), pauses = saves || loop->progress->evaluation_due;
    TH_TRY(queue_collect(loop->queue, pauses || is_logged(loop, loop->progress->position.step),
                         error));
    th_performance_mark(&loop->performance);
    TH_TRY(saver_poll(&t->saver, error));
    if (checkpoint_is_ahead(t))
        saver_prepare(&t->saver);
    return pauses ? pause_training(t, saves, error) : TH_OK;
}

th_status trainer_wait(struct trainer *t, th_error *error)
{
    TH_TRY(queue_collect(t->loop->queue, true, error));
    th_performance_mark(&t->loop->performance);
    return TH_OK;
}

th_status trainer_evaluate(struct trainer *t, th_error *error)
{
    TH_TRY(trainer_wait(t, error));
    double paused = th_seconds();
    th_status status =
        replicas_all_reduce(evaluate(t->loop, &(bool){false}, error), NULL, 0, error);
    if (status != TH_OK) /* the training itself is sound */
        save_if_unsaved(t, error);
    resume_clocks(t, paused);
    return status;
}

th_status trainer_save(struct trainer *t, th_error *error)
{
    TH_TRY(trainer_wait(t, error));
    double paused = th_seconds();
    bool is_saved = t->has_checkpoint && t->saved_step == t->loop->progress->position.step;
    TH_TRY(is_saved ? saver_wait(&t->saver, error) : save(t, false, error));
    resume_clocks(t, paused);
    return TH_OK;
}

th_status trainer_end(struct trainer *t, th_error *error)
{
    TH_TRY(trainer_wait(t, error));
    return save_if_unsaved(t, error);
}

th_status trainer_close(struct trainer *t, th_error *error)
{
    batches_stop(t->batches);
    t->batches = NULL;
    t->batch = NULL;
    return saver_close(&t->saver, error);
}
