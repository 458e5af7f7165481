/* One wrapper for each slot of a reporter's table. */
#include "reporters.h"

#include "../loader/host.h"
#include "../loader/loader.h"
#include "../log.h"

struct open_reporter {
    const th_reporter_table *table;
    th_reporter *handle;
    struct open_reporter *next;
};

th_status reporters_open(struct reporters *reporters, th_arena *arena, th_run_info run,
                         th_error *error)
{
    *reporters = (struct reporters){.run = run};
    struct open_reporter **end = &reporters->first;
    for (const struct loaded *file = loader_all(TH_PLUGIN_REPORTER); file; file = file->next) {
        if (!file->table) {
            log_line(TH_WARNING, "cannot load reporter plugin %s: %s", file->name, file->problem);
            continue;
        }
        struct open_reporter *reporter = th_arena_alloc(arena, sizeof *reporter);
        if (!reporter)
            return th_out_of_memory(error);
        reporter->table = (const th_reporter_table *)file->table;
        TH_TRY(reporter->table->open(&host, &reporters->run, &reporter->handle, error));
        *end = reporter;
        end = &reporter->next;
    }
    return loader_ran_out() ? th_out_of_memory(error) : TH_OK; /* or results would be lost */
}

th_status reporters_close(struct reporters *reporters, th_error *error)
{
    th_status status = TH_OK;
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

th_status reporters_sync(const struct reporters *reporters, th_error *error)
{
    for (const struct open_reporter *r = reporters->first; r; r = r->next)
        if (r->table->sync)
            TH_TRY(r->table->sync(r->handle, error));
    return TH_OK;
}
