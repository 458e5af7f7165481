/* Listing, pruning and moving checkpoints. */
#include "model_dir.h"

#include "../log.h"
#include "cerebras.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "checkpoint_"

th_path checkpoint_path(const char *model_dir, int64_t step)
{
    return th_path_of("%s/" PREFIX "%lld.mdl", model_dir, (long long)step);
}

th_path best_checkpoint_path(const char *model_dir)
{
    return th_path_of("%s/" PREFIX "best.mdl", model_dir);
}

/* The step in a name that is exactly a checkpoint's; else -1. */
static int64_t step_in(const char *name)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return -1;
    long long step = strtoll(name + strlen(PREFIX), NULL, 10);
    return step >= 0 && strcmp(name, th_path_of(PREFIX "%lld.mdl", step).text) == 0 ? step : -1;
}

static int by_step(const void *a, const void *b)
{
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

th_status list_checkpoints(th_arena *arena, const char *model_dir, struct checkpoint_list *list,
                           th_error *error)
{
    const char **names;
    int count;
    *list = (struct checkpoint_list){0};
    if (!th_is_folder(model_dir))
        return TH_OK;
    TH_TRY(th_list_folder(arena, model_dir, &names, &count, error));
    if (!(list->steps = th_arena_alloc(arena, (size_t)count * sizeof *list->steps)))
        return th_out_of_memory(error);
    for (int i = 0; i < count; i++)
        if (step_in(names[i]) >= 0 &&
            !is_cerebras_checkpoint(th_path_of("%s/%s", model_dir, names[i]).text))
            list->steps[list->count++] = step_in(names[i]);
    qsort(list->steps, (size_t)list->count, sizeof *list->steps, by_step);
    return TH_OK;
}

th_status prune_checkpoints(const char *model_dir, int64_t keep, th_error *error)
{
    th_arena arena = {0};
    struct checkpoint_list list;
    th_status status = list_checkpoints(&arena, model_dir, &list, error);
    for (int i = 0; status == TH_OK && list.steps && i < list.count - keep; i++) {
        th_path path = checkpoint_path(model_dir, list.steps[i]);
        log_line(TH_VERBOSE, "Deleting %s", path.text);
        if (unlink(path.text) != 0 && errno != ENOENT)
            status = th_fail_errno(error, TH_FAILED, path.text, "delete");
    }
    th_arena_free(&arena);
    return status;
}

static th_path marker_path(const char *model_dir, enum debt debt)
{
    return th_path_of("%s/.%s_owed", model_dir, debt == DEBT_EVALUATION ? "evaluation" : "ending");
}

th_status mark_owed(const char *model_dir, enum debt debt, int64_t step, th_error *error)
{
    th_path path = marker_path(model_dir, debt);
    if (step < 0)
        return unlink(path.text) == 0 || errno == ENOENT
                   ? TH_OK
                   : th_fail_errno(error, TH_FAILED, path.text, "delete");
    th_draft marker;
    TH_TRY(th_draft_open(&marker, path.text, error));
    fprintf(marker.stream, "%lld\n", (long long)step);
    return th_draft_commit(&marker, error);
}

th_status find_owed(const char *model_dir, enum debt debt, int64_t step, bool *owed,
                    th_error *error)
{
    th_path path = marker_path(model_dir, debt);
    *owed = false;
    FILE *marker = fopen(path.text, "re");
    if (!marker)
        return errno == ENOENT ? TH_OK : th_fail_errno(error, TH_FAILED, path.text, "open");
    char line[32];
    *owed = fgets(line, sizeof line, marker) && strtoll(line, NULL, 10) == step;
    th_status status = ferror(marker) ? th_fail_errno(error, TH_FAILED, path.text, "read") : TH_OK;
    fclose(marker);
    return status;
}

static th_status copy_metrics(const char *model_dir, const char *folder, th_error *error)
{
    FILE *from = fopen(th_path_of("%s/metrics.jsonl", model_dir).text, "re");
    if (!from)
        return TH_OK;
    th_draft copy;
    th_status status = th_draft_open(&copy, th_path_of("%s/metrics.jsonl", folder).text, error);
    for (int c; status == TH_OK && (c = getc(from)) != EOF;)
        putc(c, copy.stream);
    fclose(from);
    return status == TH_OK ? th_draft_commit(&copy, error) : status;
}

static th_status link_frozen(const char *model_dir, const char *folder, th_error *error)
{
    th_arena arena = {0};
    const char **names;
    int count;
    th_status status = th_list_folder(&arena, model_dir, &names, &count, error);
    for (int i = 0; status == TH_OK && i < count; i++) {
        th_path from = th_path_of("%s/%s", model_dir, names[i]);
        if (strncmp(names[i], FROZEN_PREFIX, strlen(FROZEN_PREFIX)) == 0 &&
            link(from.text, th_path_of("%s/%s", folder, names[i]).text) != 0)
            log_line(TH_WARNING, "The checkpoints in %s may need a copy of %s", folder, from.text);
    }
    th_arena_free(&arena);
    return status;
}

static th_status move_aside(const char *model_dir, struct checkpoint_list list, int64_t from,
                            bool with_best, th_error *error)
{
    struct stat metrics;
    bool has_metrics =
        stat(th_path_of("%s/metrics.jsonl", model_dir).text, &metrics) == 0 && metrics.st_size > 0;
    bool has_checkpoints = list.count > 0 && list.steps[list.count - 1] >= from;
    th_path best = best_checkpoint_path(model_dir);
    bool moves_best = with_best && th_path_exists(best.text);
    if (!has_checkpoints && !moves_best && !(from == 0 && has_metrics))
        return TH_OK;
    th_path folder;
    TH_TRY(th_make_dated_folder(th_path_of("%s/replaced", model_dir).text, &folder, error));
    TH_TRY(copy_metrics(model_dir, folder.text, error));
    TH_TRY(link_frozen(model_dir, folder.text, error));
    if (moves_best && rename(best.text, best_checkpoint_path(folder.text).text) != 0)
        return th_fail_errno(error, TH_FAILED, best.text, "move");
    for (int i = 0; i < list.count; i++) {
        th_path path = checkpoint_path(model_dir, list.steps[i]);
        if (list.steps[i] >= from &&
            rename(path.text, checkpoint_path(folder.text, list.steps[i]).text) != 0)
            return th_fail_errno(error, TH_FAILED, path.text, "move");
    }
    log_line(TH_WARNING, "What this run replaces is kept in %s%s", folder.text,
             moves_best ? ", with the best checkpoint, which it does not compare with" : "");
    return TH_OK;
}

th_status set_checkpoints_aside(const char *model_dir, int64_t from, bool with_best,
                                th_error *error)
{
    th_arena arena = {0};
    struct checkpoint_list list;
    th_status status = list_checkpoints(&arena, model_dir, &list, error);
    if (status == TH_OK)
        status = move_aside(model_dir, list, from, with_best, error);
    th_arena_free(&arena);
    return status;
}
