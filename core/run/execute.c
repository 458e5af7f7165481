/* A run that has been prepared, from loading the device to its last words. */
#include "../checkpoints/cerebras.h"
#include "../checkpoints/model_dir.h"
#include "../log.h"
#include "../replicas/replicas.h"
#include "../stop.h"
#include "profile.h"
#include "queue.h"
#include "run.h"

#include <glob.h>
#include <string.h>
#include <trainhost/system.h>

static th_path report_path(const struct run *run)
{
    return th_path_of("%s/compile_report.json", run->setup.model_dir);
}

bool reports_compile(const struct run *run)
{
    const struct setup *setup = &run->setup;
    return is_chief() && !setup->predicts &&
           (setup->trains || setup->dry || !th_path_exists(report_path(run).text));
}

th_status open_outputs(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    const th_plugin *backend = &setup->device.backend->plugin;
    if (reports_compile(run))
        TH_TRY(write_compile_report(run, report_path(run).text, error));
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

static th_status restore(void *context, const struct device *device, th_error *error)
{
    const struct run *run = context;
    return checkpoint_restore(&run->source, run->states, device, run->whole, run->setup.seed,
                              error);
}

/* A checkpoint that is damaged, or that a training has pruned meanwhile, leaves the source closed.
 */
static th_status open_for_evaluation(struct run *run, const char *path, th_error *error)
{
    checkpoint_close(&run->source);
    th_status status = checkpoint_open(&run->source, path, error);
    if (status == TH_DAMAGED || status == TH_NOT_FOUND) {
        log_line(TH_WARNING, "%s; it is not evaluated", error->message);
        th_error_clear(error);
        return TH_OK;
    }
    TH_TRY(status);
    TH_TRY(check_same_model(run, &run->source, error));
    run->states = STATE_MODEL;
    TH_TRY(match_source(run, error));
    log_line(TH_INFO, "Loading checkpoint %s", path);
    return TH_OK;
}

/* Only the chief has the names. */
struct paths {
    const char *origin, **names;
    int count;
};

static th_status evaluate_all(struct run *run, struct paths all, th_error *error)
{
    TH_TRY(replicas_broadcast(&all.count, sizeof all.count, 0, error));
    for (int i = 0; i < all.count && !replicas_signal(); i++) {
        if (all.names)
            TH_TRY(open_for_evaluation(run, all.names[i], error));
        int64_t step = run->source.open ? run->source.facts.position.step : -1;
        TH_TRY(replicas_broadcast(&step, sizeof step, 0, error));
        if (step < 0)
            continue;
        run->position.step = step;
        TH_TRY(with_state(run, restore, run, error));
        TH_TRY(evaluate(run, &(bool){false}, error));
    }
    if (is_chief() && run->performance.samples == 0 && !replicas_signal())
        return th_fail(error, TH_DAMAGED, "%s: no checkpoint there is good", all.origin);
    return TH_OK;
}

static void add_path(th_arena *arena, struct paths *all, const char *path)
{
    if ((all->names = th_arena_grow(arena, all->names, all->count, sizeof *all->names)))
        all->names[all->count++] = th_arena_printf(arena, "%s", path);
    else
        all->count = 0;
}

static th_status find_matches(th_arena *arena, const th_config *patterns, struct paths *all,
                              th_error *error)
{
    for (const th_config *item = th_config_first(patterns); item;
         item = th_config_next(patterns, item)) {
        glob_t found;
        int failed = glob(item->text, 0, NULL, &found);
        for (size_t i = 0; !failed && i < found.gl_pathc; i++)
            add_path(arena, all, found.gl_pathv[i]);
        globfree(&found);
        if (failed)
            th_config_fail(error, item, NULL, "no file matches %s", item->text);
    }
    return error->status;
}

/* For eval_all: checkpoint_path or those in it, else checkpoint_paths, else model_dir's. */
static th_status find_all(const struct setup *setup, struct paths *all, th_error *error)
{
    const char *given = th_config_string(setup->run, "checkpoint_path");
    const th_config *patterns = th_config_get(setup->run, "checkpoint_paths");
    struct checkpoint_list list = {0};
    all->origin = given ? given : patterns ? "checkpoint_paths" : setup->model_dir;
    if (!given && patterns)
        TH_TRY(find_matches(setup->arena, patterns, all, error));
    else if (given && th_path_exists(given) && !th_is_folder(given))
        add_path(setup->arena, all, given);
    else
        TH_TRY(list_checkpoints(setup->arena, all->origin, &list, error));
    for (int i = 0; i < list.count; i++)
        add_path(setup->arena, all, checkpoint_path(all->origin, list.steps[i]).text);
    if (setup->arena->failed)
        return th_out_of_memory(error);
    if (all->count > 0)
        return TH_OK;
    TH_TRY(refuse_cerebras_folder(all->origin, 0, INT64_MAX, error));
    return th_fail(error, TH_BAD_INPUT,
                   "%s: mode eval_all needs a folder with checkpoints; name one with -o",
                   all->origin);
}

static th_status write_performance(struct run *run, double seconds, th_error *error)
{
    if (run->performance.samples == 0 || !is_chief())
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
    if (!is_chief())
        return;
    best_log(run);
    log_both_rates(run, seconds);
    if (stop_signal())
        log_line(TH_WARNING, "Stopped by signal %d (%s) at step %lld", stop_signal(),
                 strsignal(stop_signal()), (long long)at->step);
    else if (run->setup.trains)
        log_line(TH_INFO,
                 "Training completed successfully! Processed %lld sample(s) in %.2f seconds.",
                 (long long)run->performance.samples, seconds);
}

/* From here on the run changes model_dir. */
static th_status begin_output(struct run *run, th_error *error)
{
    if (run->setup.trains)
        TH_TRY(make_way(run, error));
    checkpoint_close(&run->source); /* or pruning could not free its space */
    TH_TRY(open_outputs(run, error));
    return profile_open(run->setup.model_dir, error);
}

static th_status load_device(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    if (setup->mode == MODE_EVAL && !run->source.open && is_chief())
        log_line(TH_WARNING,
                 "No checkpoint in %s and no checkpoint_path: evaluating initial weights",
                 setup->model_dir);
    if (th_config_bool(setup->run, "hierarchical_allreduce"))
        TH_TRY(replicas_sum_by_host(error));
    log_hush(false);
    TH_TRY(device_load(&setup->device, error));
    TH_TRY(queue_create(setup, run->job, &run->queue, error));
    return setup->mode == MODE_EVAL_ALL ? TH_OK : with_state(run, restore, run, error);
}

th_status execute(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    struct paths all = {0};
    if (setup->mode == MODE_EVAL_ALL && is_chief())
        TH_TRY(find_all(setup, &all, error));
    TH_TRY(explain_job(run, error));
    TH_TRY(load_device(run, error));
    if (setup->predicts) {
        TH_TRY(evaluate(run, &(bool){false}, error));
        return setup->eval.table->predict(setup->eval.dataset, stdout, error);
    }

    stop_defer();
    TH_TRY(replicas_confer(TH_OK, NULL, 0, error));
    if (is_chief())
        TH_TRY(begin_output(run, error));
    double began = th_seconds();
    TH_TRY(setup->trains              ? train(run, error)
           : setup->mode == MODE_EVAL ? evaluate(run, &(bool){false}, error)
                                      : evaluate_all(run, all, error));
    double seconds = th_seconds() - began;
    TH_TRY(write_performance(run, seconds, error));
    TH_TRY(reporters_close(&run->reporters, error));
    TH_TRY(profile_end(error));
    log_end(run, seconds);
    return TH_OK;
}
