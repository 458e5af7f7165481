/* One wrapper for each slot of a reporter's table. */
#include "reporters.h"

#include "../base/log.h"
#include "../loader/loader.h"

struct open_reporter {
    const th_reporter_table *table;
    th_reporter *handle;
    th_run_info with_stable_path;
    struct open_reporter *next;
};

/* An evaluation leaves a report of the whole training as it is. */
static bool is_left_out(const struct reporters *reporters, const th_reporter_table *table)
{
    return reporters->dir->beside_training && reporters->run.evaluates &&
           table->describes_whole_run;
}

/* Reporters get the folder's name, which follows it when it moves, unless they ask for a path that
 * no move can overtake. */
static th_status open_one(struct reporters *reporters, struct open_reporter *reporter,
                          th_error *error)
{
    bool stable = reporter->table->wants_stable_path;
    reporter->with_stable_path = reporters->run;
    reporter->with_stable_path.model_dir = reporters->dir->stable_path.text;
    return reporter->table->open(host(), stable ? &reporter->with_stable_path : &reporters->run,
                                 &reporter->handle, error);
}

static void report_span(const struct reporters *reporters, const th_span *span)
{
    for (const struct open_reporter *r = reporters->first; r; r = r->next)
        if (r->table->span)
            r->table->span(r->handle, span);
}

th_status reporters_open(struct reporters *reporters, struct output_dir *dir, th_arena *arena,
                         th_run_info run, th_error *error)
{
    *reporters = (struct reporters){run, dir, output_dir_report_name(dir)};
    reporters->run.beside_training = dir->beside_training;
    reporters->run.reports = dir->reports.text;
    context()->take_span = report_span;
    context()->reporters = reporters;
    if (dir->beside_training && !run.evaluates)
        reporters->run.model_dir = reporters->model_dir.text;
    struct open_reporter **end = &reporters->first;
    for (const th_plugin_file *file = loader_all(TH_PLUGIN_REPORTER); file; file = file->next) {
        if (!file->table) {
            log_line(TH_WARNING, "cannot load reporter plugin %s: %s", file->name, file->problem);
            continue;
        }
        if (is_left_out(reporters, (const th_reporter_table *)file->table))
            continue;
        struct open_reporter *reporter = th_arena_alloc(arena, sizeof *reporter);
        if (!reporter)
            return th_out_of_memory(error);
        reporter->table = (const th_reporter_table *)file->table;
        TH_TRY(open_one(reporters, reporter, error));
        *end = reporter;
        end = &reporter->next;
    }
    return th_host_ran_out(host()) ? th_out_of_memory(error) : TH_OK; /* or results would be lost */
}

th_status reporters_close(struct reporters *reporters, th_error *error)
{
    th_status status = reporters->first ? output_dir_follow(reporters->dir, error) : TH_OK;
    for (const struct open_reporter *r = reporters->first; r; r = r->next) {
        th_status closed = r->table->close(r->handle, error);
        status = status != TH_OK ? status : closed;
    }
    reporters->first = NULL;
    return status;
}

th_status report_progress(const struct reporters *reporters, const th_progress *progress,
                          th_error *error)
{
    if (reporters->first && progress->logged)
        TH_TRY(output_dir_follow(reporters->dir, error));
    for (const struct open_reporter *r = reporters->first; r; r = r->next) {
        if (r->table->progress)
            r->table->progress(r->handle, progress);
        if (r->table->step && progress->logged && !progress->evaluating)
            TH_TRY(r->table->step(r->handle, progress, error));
    }
    return TH_OK;
}

th_status report_evaluation(const struct reporters *reporters, const th_evaluation *result,
                            th_error *error)
{
    for (const struct open_reporter *r = reporters->first; r; r = r->next)
        if (r->table->evaluation)
            TH_TRY(r->table->evaluation(r->handle, result, error));
    return TH_OK;
}

th_status report_checkpoint(const struct reporters *reporters, const char *path, int64_t step,
                            th_error *error)
{
    for (const struct open_reporter *r = reporters->first; r; r = r->next)
        if (r->table->checkpoint)
            TH_TRY(r->table->checkpoint(r->handle, path, step, error));
    return TH_OK;
}

th_status report_summary(const struct reporters *reporters, const th_run_summary *summary,
                         th_error *error)
{
    for (const struct open_reporter *r = reporters->first; r; r = r->next)
        if (r->table->summary)
            TH_TRY(r->table->summary(r->handle, summary, error));
    return TH_OK;
}

th_status reporters_sync(const struct reporters *reporters, th_error *error)
{
    for (const struct open_reporter *r = reporters->first; r; r = r->next)
        if (r->table->sync)
            TH_TRY(r->table->sync(r->handle, error));
    return TH_OK;
}
