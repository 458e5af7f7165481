/* A run from start to end. All that can refuse it comes before anything in model_dir changes. */
#include "run.h"

#include "../checkpoints/model_dir.h"
#include "../loader/host.h"
#include "../log.h"
#include "../stop.h"
#include "profile.h"
#include "queue.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A dry run turns one kind of failure into a warning. */
static th_status forgive(const struct run *run, th_status status, th_status kind, th_error *error)
{
    if (!run->setup.dry || status != kind)
        return status;
    log_line(TH_WARNING, "%s", error->message);
    th_error_clear(error);
    return TH_OK;
}

static th_status open_model_dir(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    if (setup->predicts)
        return TH_OK;
    if (th_path_exists(setup->model_dir) && !th_is_folder(setup->model_dir))
        return th_config_fail(error, setup->run, "model_dir", "%s is a file; name a folder",
                              setup->model_dir);
    if (th_config_bool(setup->run, "validate_only"))
        return TH_OK;
    if (setup->trains && !run->setup.dry)
        TH_TRY(claim_model_dir(setup->model_dir, &run->lock, error));
    return log_open(setup->model_dir, th_config_string(setup->run, "mode"), error);
}

static th_status load_input(struct run *run, struct input *input, th_error *error)
{
    TH_TRY(forgive(run, input_load(&run->setup, input, error), TH_NOT_FOUND, error));
    return lengths_count(&run->setup, input, error);
}

static th_status prepare(struct run *run, th_error *error)
{
    struct setup *setup = &run->setup;
    TH_TRY(open_model_dir(run, error));
    if (th_config_bool(setup->run, "profile"))
        profile_begin();
    TH_TRY(setup_open_device(setup, setup->run, error));
    TH_TRY(forgive(run, choose_source(run, error), TH_NOT_FOUND, error));
    if (setup->trains)
        TH_TRY(load_input(run, &setup->train, error));
    if (setup->evaluates)
        TH_TRY(load_input(run, &setup->eval, error));
    TH_TRY(compile_job(run, error));
    TH_TRY(forgive(run, check_run_fits(run, error), TH_BAD_INPUT, error));
    TH_TRY(forgive(run, plan_start(run, error), TH_NOT_FOUND, error));
    return best_start(run, error);
}

static th_status open_outputs(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    const th_plugin *backend = &setup->device.backend->plugin;
    th_path report = th_path_of("%s/compile_report.json", setup->model_dir);
    if (setup->trains || run->setup.dry || !th_path_exists(report.text)) /* keep the training's */
        TH_TRY(write_compile_report(run, report.text, error));
    th_run_info info = {.params = setup->root,
                        .model_dir = setup->model_dir,
                        .backend = backend->name,
                        .device = run->report.device,
                        .target = backend->aliases[0] ? backend->aliases[0] : backend->name,
                        .parameters = th_job_parameters(run->job),
                        .trains = setup->trains && !run->setup.dry,
                        .evaluates = setup->evaluates && !run->setup.dry,
                        .first_step = run->position.step,
                        .end_step = run->position.end_step,
                        .attachments = host_attachments()};
    return reporters_open(&run->reporters, setup->arena, info, error);
}

static th_status restore(struct run *run, th_error *error)
{
    return checkpoint_restore(&run->source, run->states, &run->setup.device, run->job,
                              run->setup.seed, error);
}

static th_status evaluate_checkpoint(struct run *run, const char *path, th_error *error)
{
    checkpoint_close(&run->source);
    th_status status = checkpoint_open(&run->source, path, error);
    if (status == TH_DAMAGED) {
        log_line(TH_WARNING, "%s; it is not evaluated", error->message);
        th_error_clear(error);
        return TH_OK;
    }
    TH_TRY(status);
    TH_TRY(check_same_model(run, &run->source, error));
    run->states = STATE_MODEL;
    run->position.step = run->source.facts.position.step;
    TH_TRY(match_source(run, error));
    log_line(TH_INFO, "Loading checkpoint %s", path);
    TH_TRY(restore(run, error));
    return evaluate(run, &(bool){false}, error);
}

/* eval_all's checkpoints: those of checkpoint_path's folder if it is set, else of model_dir. */
static th_status find_all(const struct run *run, const char **folder, struct checkpoint_list *list,
                          th_error *error)
{
    const struct setup *setup = &run->setup;
    const char *given = th_config_string(setup->run, "checkpoint_path");
    *folder = given ? given : setup->model_dir;
    TH_TRY(list_checkpoints(setup->arena, *folder, list, error));
    if (list->count == 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: mode eval_all needs a folder with checkpoints; name one with -o",
                       *folder);
    return TH_OK;
}

static th_status write_performance(struct run *run, double seconds, th_error *error)
{
    if (run->performance.samples == 0)
        return TH_OK;
    th_path folder = th_path_of("%s/performance", run->setup.model_dir);
    th_path path = th_path_of("%s/performance.json", folder.text);
    if (!run->setup.trains && th_path_exists(path.text)) /* keep the training's figures */
        path = th_path_of("%s/eval_performance.json", folder.text);
    TH_TRY(th_make_folder(folder.text, error));
    return performance_write(&run->performance, path.text, run->started, seconds,
                             run->report.peak_bytes, error);
}

static void log_end(const struct run *run, double seconds)
{
    const struct position *at = &run->position;
    best_log(run);
    if (stop_signal())
        log_line(TH_WARNING, "Stopped by signal %d (%s) at step %lld", stop_signal(),
                 strsignal(stop_signal()), (long long)at->step);
    else if (run->setup.trains)
        log_line(TH_INFO,
                 "Training completed successfully! Processed %lld sample(s) in %.2f seconds.",
                 (long long)run->performance.samples, seconds);
}

static th_status execute(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    const char *folder = NULL;
    struct checkpoint_list all = {0};
    if (setup->mode == MODE_EVAL_ALL)
        TH_TRY(find_all(run, &folder, &all, error));
    if (setup->mode == MODE_EVAL && !run->source.open)
        log_line(TH_WARNING,
                 "No checkpoint in %s and no checkpoint_path: evaluating initial weights",
                 setup->model_dir);
    TH_TRY(device_load(&setup->device, error));
    TH_TRY(queue_create(setup, run->job, &run->queue, error));
    if (setup->mode != MODE_EVAL_ALL)
        TH_TRY(restore(run, error));
    if (setup->predicts) {
        TH_TRY(evaluate(run, &(bool){false}, error));
        return setup->eval.table->predict(setup->eval.dataset, stdout, error);
    }

    stop_defer();
    if (setup->trains)
        TH_TRY(make_way(run, error));
    checkpoint_close(&run->source); /* or pruning could not free its space */
    TH_TRY(open_outputs(run, error));
    TH_TRY(profile_open(setup->model_dir, error));
    double began = th_seconds();
    if (setup->trains)
        TH_TRY(train(run, error));
    if (setup->mode == MODE_EVAL)
        TH_TRY(evaluate(run, &(bool){false}, error));
    for (int i = 0; i < all.count && !stop_signal(); i++)
        TH_TRY(evaluate_checkpoint(run, checkpoint_path(folder, all.steps[i]).text, error));
    if (all.count > 0 && run->performance.samples == 0 && !stop_signal())
        return th_fail(error, TH_DAMAGED, "%s: no checkpoint there is good", folder);
    double seconds = th_seconds() - began;
    TH_TRY(write_performance(run, seconds, error));
    TH_TRY(reporters_close(&run->reporters, error));
    TH_TRY(profile_end(error));
    log_end(run, seconds);
    return TH_OK;
}

static th_status carry_out(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    const struct position *at = &run->position;
    bool validates = th_config_bool(setup->run, "validate_only");
    if (!setup->model.created) {
        log_line(TH_WARNING,
                 "The model cannot be checked without its config; the other params are valid");
        return TH_OK;
    }
    TH_TRY(prepare(run, error));
    if (validates) {
        log_line(TH_INFO, "The params are valid: %s with %s parameters",
                 th_config_string(setup->model.params, "name"),
                 th_count_text(th_job_parameters(run->job)).text);
        return TH_OK;
    }
    if (run->setup.dry)
        return open_outputs(run, error);
    if (setup->trains && at->step >= at->end_step && !run->evaluation_due) {
        log_line(TH_INFO,
                 "Training is already complete at step %lld; raise the run's length to go on%s",
                 (long long)at->step, setup->evaluates ? ", or evaluate with --mode eval" : "");
        return TH_OK;
    }
    if (best_gives_up(run)) {
        best_log(run);
        log_line(TH_INFO, "Training is already complete; raise early_stopping_patience to go on");
        return TH_OK;
    }
    return execute(run, error);
}

static th_status run_or_predict(th_arena *arena, th_config *root, double started, bool predicts,
                                th_error *error)
{
    struct run *run = calloc(1, sizeof *run);
    if (!run)
        return th_out_of_memory(error);
    run->started = started;
    run->lock = -1;
    th_status status = setup_read(&run->setup, arena, root, predicts, error);
    if (status == TH_OK)
        status = carry_out(run, error);

    /* After a failure, a reporter's own would most likely repeat it. */
    th_status closed = reporters_close(&run->reporters, status == TH_OK ? error : &(th_error){0});
    profile_end(&(th_error){0});
    checkpoint_close(&run->source);
    setup_free(&run->setup);
    queue_free(run->queue);
    th_job_destroy(run->job);
    if (run->lock >= 0)
        close(run->lock);
    free(run);
    return status != TH_OK ? status : closed;
}

th_status run_params(th_arena *arena, th_config *root, double started, th_error *error)
{
    return run_or_predict(arena, root, started, false, error);
}

th_status predict_params(th_arena *arena, th_config *root, th_error *error)
{
    return run_or_predict(arena, root, th_seconds(), true, error);
}
