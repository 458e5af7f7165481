/* The mode eval_all: one evaluation for each of many checkpoints. */
#include "../base/log.h"
#include "../replicas/replicas.h"
#include "loop.h"

#include <glob.h>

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

th_status find_checkpoints(const struct loop *loop, struct paths *all, th_error *error)
{
    const struct settings *settings = loop->settings;
    const char *given = loop->origin->own ? NULL : settings->checkpoint_path;
    const th_config *patterns = th_config_get(settings->run, "checkpoint_paths");
    th_checkpoint_list list = {0};
    all->origin = given ? given : patterns ? "checkpoint_paths" : settings->model_dir;
    if (!given && patterns)
        TH_TRY(find_matches(settings->arena, patterns, all, error));
    else if (given && th_path_exists(given) && !th_is_folder(given))
        add_path(settings->arena, all, given);
    else
        TH_TRY(th_list_checkpoints(host(), settings->arena, all->origin, &list, error));
    for (int i = 0; i < list.count; i++)
        add_path(settings->arena, all, th_checkpoint_path(all->origin, list.steps[i]).text);
    if (settings->arena->failed)
        return th_out_of_memory(error);
    if (all->count > 0)
        return TH_OK;
    TH_TRY(th_refuse_foreign_checkpoints(host(), all->origin, 0, INT64_MAX, error));
    return th_fail(error, TH_BAD_INPUT,
                   "%s: mode eval_all needs a folder with checkpoints; name one with -o",
                   all->origin);
}

/* One that is damaged, or that a training has pruned meanwhile, leaves the source closed. If the
 * training has pruned all, its newest stands for them. */
static th_status open_for_evaluation(struct loop *loop, struct start *start, struct paths all,
                                     int index, th_error *error)
{
    const struct origin *origin = loop->origin;
    th_checkpoint_close(origin->source);
    th_status status = th_checkpoint_open(host(), origin->source, all.names[index], error);
    if (status == TH_NOT_FOUND && index == all.count - 1 && loop->performance.samples == 0 &&
        th_checkpoint_open_newest(host(), origin->source, all.origin, &(th_error){0}) == TH_OK &&
        origin->source->open) {
        status = TH_OK;
        th_error_clear(error);
    }
    if (status == TH_DAMAGED || status == TH_NOT_FOUND) {
        log_line(TH_WARNING, "%s; it is not evaluated", error->message);
        th_error_clear(error);
        return TH_OK;
    }
    TH_TRY(status);
    start->states = STATE_MODEL;
    th_run_start run = describe_start(start);
    TH_TRY(th_check_same_model(&run, run.source, error));
    TH_TRY(th_match_source(&run, error));
    log_line(TH_INFO, "Loading checkpoint %s", origin->source->path);
    return TH_OK;
}

th_status evaluate_all(struct loop *loop, struct start *start, struct paths all, th_error *error)
{
    TH_TRY(replicas_broadcast(&all.count, sizeof all.count, 0, error));
    for (int i = 0; i < all.count && !replicas_signal(); i++) {
        if (all.names)
            TH_TRY(open_for_evaluation(loop, start, all, i, error));
        int64_t step = loop->origin->source->open ? loop->origin->source->facts.position.step : -1;
        TH_TRY(replicas_broadcast(&step, sizeof step, 0, error));
        if (step < 0)
            continue;
        loop->progress->position.step = step;
        TH_TRY(load_source(start, error));
        note_weights(loop);
        TH_TRY(evaluate(loop, &(bool){false}, error));
    }
    if (is_chief() && loop->performance.samples == 0 && !replicas_signal())
        return th_fail(error, TH_DAMAGED, "%s: no checkpoint there is good", all.origin);
    return TH_OK;
}
