/* A run that has been prepared, from loading the device to its last log line. */
#include "../feed/reference.h"
#include "internal.h"

#include <fcntl.h>
#include <string.h>
#include <trainhost/experts.h>
#include <trainhost/private/restore.h>
#include <trainhost/system.h>
#include <unistd.h>

/* ---- Reports */

/* Whether the compile report is this run's to write: an evaluation keeps the training's. */
static bool reports_compile(const th_session *s)
{
    th_path report = th_path_of("%s/compile_report.json", s->dir.reports.text);
    return s->dir.open && (s->settings.trains || s->settings.dry || !th_path_exists(report.text));
}

static th_status open_outputs(th_session *s, th_error *error)
{
    const struct settings *settings = &s->settings;
    const th_plugin *backend = &s->compiler.device.backend->plugin;
    if (s->dir.beside_training && settings->dry)
        log_line(TH_INFO, "%s holds a training, so the reports go to %s", settings->model_dir,
                 s->dir.reports.text);
    th_run_info info = {.params = settings->root,
                        .model_dir = settings->model_dir,
                        .model = th_learner_name(&s->learner),
                        .backend = backend->name,
                        .device = s->compiler.report.device,
                        .target = backend->aliases[0] ? backend->aliases[0] : backend->name,
                        .parameters = th_job_parameters(s->compiler.job),
                        .active_parameters = th_job_active_parameters(s->compiler.job),
                        .trains = settings->trains && !settings->dry,
                        .evaluates = settings->evaluates && !settings->dry,
                        .first_step = s->progress.position.step,
                        .end_step = s->progress.position.end_step,
                        .attachments = host_attachments(),
                        .starts_afresh = s->progress.starts_afresh,
                        .compilation = reports_compile(s) ? &s->compiler.described : NULL};
    return reporters_open(&s->loop.reporters, &s->dir, settings->arena, info, error);
}

th_status session_explain(th_session *s, th_error *error)
{
    TH_TRY(th_explain_job(host(), &s->compiler.device, &s->compiler.described, !s->settings.dry,
                          reports_compile(s) ? s->dir.reports.text : NULL, error));
    return s->settings.dry ? open_outputs(s, error) : TH_OK;
}

static th_status summarize(th_session *s, double seconds, th_error *error)
{
    th_run_summary summary =
        th_performance_summary(&s->loop.performance, context()->shared->started, seconds);
    summary.planned_peak_bytes = s->compiler.report.peak_bytes;
    return summary.samples > 0 ? report_summary(&s->loop.reporters, &summary, error) : TH_OK;
}

static void log_end(const th_session *s, double seconds)
{
    long long step = s->progress.position.step, samples = s->loop.performance.samples;
    if (!is_chief())
        return;
    best_log(&s->progress, s->settings.model_dir);
    th_log_both_rates(host(), &s->compiler.described, samples, seconds);
    int signal = th_stop_signal(host());
    if (signal)
        log_line(TH_WARNING, "Stopped by signal %d (%s) at step %lld", signal, strsignal(signal),
                 step);
    else if (s->settings.trains && trainer_has_steps(&s->trainer))
        log_line(TH_INFO, "Closed at step %lld; the same params go on from there", step);
    else if (s->settings.trains)
        log_line(TH_INFO,
                 "Training completed successfully! Processed %lld sample(s) in %.2f seconds.",
                 samples, seconds);
}

/* ---- The beginning */

th_status session_load(th_session *s, th_error *error)
{
    if (s->loaded)
        return TH_OK;
    if (!s->can_run)
        return th_fail(error, TH_BAD_INPUT, "the session %s, so it has nothing to run",
                       s->is_saved       ? "has a saved model and no params"
                       : s->settings.dry ? "only checks its params"
                                         : "is of a stage or a process that is not needed");
    s->loaded = true;
    if (s->settings.mode == MODE_EVAL_ALL && is_chief())
        TH_TRY(th_find_checkpoints(host(), s->settings.arena,
                                   s->origin.own ? NULL : s->settings.checkpoint_path,
                                   th_config_get(s->settings.run, "checkpoint_paths"),
                                   s->settings.model_dir, &s->checkpoints, error));
    TH_TRY(session_explain(s, error));
    log_mute(false);
    TH_TRY(th_device_load(&s->compiler.device, error));
    TH_TRY(queue_create(&s->inputs, &s->compiler.device, s->compiler.job, &s->loop.queue, error));
    TH_TRY(
        reference_create(&s->inputs, &s->compiler.device, s->compiler.job, s->loop.queue, error));
    return s->settings.mode == MODE_EVAL_ALL ? TH_OK : load_source(&s->start, error);
}

/* The checkpoint that checkpoint_path names may be one of model_dir's own. It is never pruned, and
 * it gets a second name, which outlasts a later command that lacks the key. */
static th_status protect_source(const th_session *s, th_pruner *pruner, th_error *error)
{
    const char *given = s->settings.checkpoint_path, *model_dir = s->dir.stable_path.text;
    const th_checkpoint *source = s->origin.source;
    if (given && !s->origin.resumed && source->open && !source->format) {
        TH_TRY(th_step_of_file(host(), model_dir, source->file.file, &pruner->spared, error));
        return pruner->spared < 0 ? TH_OK
                                  : th_back_up_checkpoint(host(), model_dir, pruner->spared, error);
    }
    int file = given ? open(given, O_PATH | O_CLOEXEC) : -1;
    if (file < 0)
        return TH_OK;
    th_status status = th_step_of_file(host(), model_dir, file, &pruner->spared, error);
    close(file);
    return status;
}

static th_status take_over_model_dir(th_session *s, th_error *error)
{
    const char *model_dir = s->dir.stable_path.text;
    const th_position *at = &s->progress.position;
    th_pruner *pruner = &s->trainer.saver.pruner;
    *pruner = (th_pruner){model_dir, s->settings.max_checkpoints, -1};
    log_link(model_dir);
    TH_TRY(set_old_checkpoints_aside(&s->start, error));
    TH_TRY(protect_source(s, pruner, error));
    if (s->origin.source->format)
        TH_TRY(th_add_ancestor(host(), s->origin.source->fingerprint, error));
    if (s->progress.ending_due)
        TH_TRY(th_prune_checkpoints(host(), pruner, at->step, error));
    return th_mark_pending(model_dir, PENDING_ENDING, at->end_step, error);
}

/* From here on the run changes model_dir. */
static th_status begin_output(th_session *s, th_error *error)
{
    TH_TRY(output_dir_choose_reports(&s->dir, error));
    if (s->settings.trains)
        TH_TRY(take_over_model_dir(s, error));
    th_checkpoint_close(s->origin.source); /* or pruning could not free its space */
    return open_outputs(s, error);
}

/* A program that uses the library can ask for a checkpoint at any time. */
static bool may_save(const th_session *s)
{
    return s->settings.checkpoint_steps != 0 || s->progress.best.metric || s->own_host;
}

static th_status begin(th_session *s, th_error *error)
{
    if (s->begun)
        return TH_OK;
    TH_TRY(session_load(s, error));
    s->begun = true;
    th_defer_signals(host());
    TH_TRY(replicas_all_reduce(TH_OK, NULL, 0, error));
    if (s->settings.mode != MODE_EVAL_ALL)
        TH_TRY(prepare_reference(&s->loop, &s->start, may_save(s), error));
    if (is_chief())
        TH_TRY(begin_output(s, error));
    s->began = th_seconds();
    return s->settings.trains ? trainer_begin(&s->trainer, error) : TH_OK;
}

/* ---- The end */

th_status session_end(th_session *s, th_error *error)
{
    const th_position *at = &s->progress.position;
    if (s->has_work && (s->progress.evaluation_due || s->progress.ending_due) &&
        !trainer_has_steps(&s->trainer))
        TH_TRY(begin(s, error)); /* an earlier run was cut off after its last step */
    if (!s->begun || s->ended)
        return TH_OK;
    s->ended = true;
    if (s->settings.trains) {
        TH_TRY(trainer_end(&s->trainer, error));
        TH_TRY(trainer_close(&s->trainer, error));
    }
    double seconds = th_seconds() - s->began;
    TH_TRY(summarize(s, seconds, error));
    TH_TRY(reporters_close(&s->loop.reporters, error));
    log_end(s, seconds);
    /* After a signal in the last step the exit status asks for a rerun, which must not add
     * num_steps more. */
    if (!s->settings.trains || !is_chief() || (th_stop_signal(host()) && at->step >= at->end_step))
        return TH_OK;
    return th_mark_pending(s->dir.stable_path.text, PENDING_ENDING, -1, error);
}

/* ---- The interface */

static th_status evaluate_present(th_session *s, const void *unused, th_error *error)
{
    (void)unused;
    TH_TRY(begin(s, error));
    if (s->settings.trains)
        return trainer_evaluate(&s->trainer, error);
    return s->settings.mode == MODE_EVAL ? evaluate(&s->loop, &(bool){false}, error)
                                         : evaluate_all(&s->loop, &s->start, s->checkpoints, error);
}

static th_status run_to_end(th_session *s, const void *unused, th_error *error)
{
    if (!s->has_work)
        return TH_OK;
    TH_TRY(s->settings.trains ? begin(s, error) : evaluate_present(s, unused, error));
    while (s->settings.trains && trainer_has_steps(&s->trainer))
        TH_TRY(trainer_step(&s->trainer, error));
    return session_end(s, error);
}

static th_status step(th_session *s, const void *waits, th_error *error)
{
    TH_TRY(begin(s, error));
    if (trainer_has_steps(&s->trainer)) /* a pending evaluation may have stopped it early */
        TH_TRY(trainer_step(&s->trainer, error));
    return waits ? trainer_wait(&s->trainer, error) : TH_OK;
}

static th_status save(th_session *s, const void *unused, th_error *error)
{
    (void)unused;
    TH_TRY(begin(s, error));
    return trainer_save(&s->trainer, error);
}

th_status th_session_run(th_session *session, th_error *error)
{
    return session_call(session, run_to_end, NULL, true, error);
}

bool th_session_has_steps(th_session *session)
{
    if (!session->has_work || !session->settings.trains || session->ended ||
        session->failure.status != TH_OK)
        return false;
    struct caller caller = context_enter(session->context);
    bool has_steps = trainer_has_steps(&session->trainer);
    context_leave(caller, TH_OK);
    return has_steps;
}

th_status th_session_step(th_session *session, th_progress *progress, th_error *error)
{
    /* A signal may have come since the caller asked, so it is no error. */
    const th_position *at = &session->progress.position;
    if (!session->settings.trains)
        return th_fail(error, TH_BAD_INPUT,
                       "the session does not train; open one from params in a training mode");
    if (!session->has_work || session->ended || at->step >= at->end_step ||
        stops_early(&session->progress))
        return th_fail(error, TH_BAD_INPUT, "the session has no step left to take");
    TH_TRY(session_call(session, step, progress, true, error));
    if (progress)
        *progress = session->trainer.latest;
    return TH_OK;
}

th_status th_session_evaluate(th_session *session, const th_evaluation **result, th_error *error)
{
    if (!session->can_run || !session->settings.evaluates)
        return th_fail(error, TH_BAD_INPUT,
                       "the session has nothing to evaluate; it needs params with an eval_input, "
                       "and a mode other than train");
    TH_TRY(session_call(session, evaluate_present, NULL, true, error));
    if (result)
        *result = session->loop.result;
    return TH_OK;
}

th_status th_session_save(th_session *session, th_error *error)
{
    if (!session->can_run || !session->settings.trains)
        return th_fail(error, TH_BAD_INPUT,
                       "the session does not train, so it has nothing to save");
    return session_call(session, save, NULL, true, error);
}
