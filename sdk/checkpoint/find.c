/* From what a user names to a checkpoint: a file, a model_dir, or a published model. */
#include "internal.h"

#include <string.h>
#include <trainhost/private/learner.h>

/* What is asked of a folder's checkpoints, from the newest down. */
enum search { NEWEST_GOOD, VERY_NEWEST, NEWEST_ASSETS };

static th_status open_newest_of(const th_host *host, th_checkpoint *checkpoint,
                                const char *model_dir, th_checkpoint_list list, enum search search,
                                th_error *error)
{
    for (int i = list.count - 1; i >= 0; i--) {
        th_path path = th_checkpoint_path(model_dir, list.steps[i]);
        th_error problem = {0};
        if (search == NEWEST_ASSETS) {
            peek_file(host, checkpoint, path.text);
            if (checkpoint->open || !th_path_exists(path.text))
                return checkpoint->open ? TH_OK : TH_NOT_FOUND;
            continue;
        }
        th_status status = th_checkpoint_open(host, checkpoint, path.text, &problem);
        if (status == TH_OK)
            return TH_OK;
        if (status != TH_DAMAGED || search == VERY_NEWEST)
            return th_fail(error, status, "%s", problem.message);
        if (i == 0)
            return th_fail(error, status,
                           "%s, and no other checkpoint there is good; restore one, or choose "
                           "another folder",
                           problem.message);
        host->log(TH_WARNING, "%s; trying the checkpoint before it", problem.message);
    }
    return TH_OK;
}

/* A training may prune what has just been listed, so this tries for as long as newer ones come. */
static th_status search_folder(const th_host *host, th_checkpoint *checkpoint,
                               const char *model_dir, enum search search, th_error *error)
{
    *checkpoint = (th_checkpoint){0};
    for (int64_t tried = -1;;) {
        th_arena arena = {0};
        th_error problem = {0};
        th_checkpoint_list list;
        th_status status = th_list_checkpoints(host, &arena, model_dir, &list, &problem);
        if (status == TH_OK)
            status = open_newest_of(host, checkpoint, model_dir, list, search, &problem);
        int64_t newest = list.count > 0 ? list.steps[list.count - 1] : -1;
        th_arena_free(&arena);
        if (status != TH_NOT_FOUND || newest == tried)
            return status == TH_OK ? TH_OK : th_fail(error, status, "%s", problem.message);
        tried = newest;
    }
}

th_status th_checkpoint_open_newest(const th_host *host, th_checkpoint *checkpoint,
                                    const char *model_dir, th_error *error)
{
    return search_folder(host, checkpoint, model_dir, NEWEST_GOOD, error);
}

th_status th_checkpoint_open_very_newest(const th_host *host, th_checkpoint *checkpoint,
                                         const char *model_dir, th_error *error)
{
    return search_folder(host, checkpoint, model_dir, VERY_NEWEST, error);
}

void th_checkpoint_peek(const th_host *host, th_checkpoint *checkpoint, const char *path, bool best)
{
    if (!th_is_folder(path))
        peek_file(host, checkpoint, path);
    else if (best)
        peek_file(host, checkpoint, th_best_checkpoint_path(path).text);
    if (!checkpoint->open)
        search_folder(host, checkpoint, path, NEWEST_ASSETS, &(th_error){0});
}

const th_format_table *th_format_of(const th_host *host, const char *folder)
{
    for (const th_plugin_file *file = host->files(TH_PLUGIN_FORMAT); file; file = file->next) {
        const th_format_table *format = (const th_format_table *)file->table;
        if (!format)
            host->log(TH_WARNING, "cannot load format plugin %s: %s", file->name, file->problem);
        else if (format->holds && format->holds(folder))
            return format;
    }
    return NULL;
}

static th_status describe(const th_host *host, th_checkpoint *checkpoint, const char *address,
                          th_wish wish, th_error *error)
{
    th_arena *arena = &checkpoint->file.arena;
    TH_TRY(checkpoint->format->describe(host, checkpoint->folder, wish, arena,
                                        &checkpoint->published, error));
    checkpoint->path = th_arena_printf(arena, "%s", address);
    const th_model_table *model = checkpoint->published.model;
    const char *task = checkpoint->published.family->task;
    checkpoint->facts.model = th_saved_name(model, th_find_task(model, task));
    checkpoint->facts.params = th_config_new(arena, TH_MAP, NULL, checkpoint->path);
    th_config_put(checkpoint->facts.params, "model", checkpoint->published.params);
    th_config_putf(arena, checkpoint->facts.params, "objective", "{name: %s}", task);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status th_checkpoint_open_published(const th_host *host, th_checkpoint *checkpoint,
                                       const char *address, th_wish wish, unsigned parts,
                                       th_error *error)
{
    th_path folder;
    *checkpoint = (th_checkpoint){0};
    /* The config comes first, so that a model which is refused costs no download. */
    TH_TRY(th_fetch(host, address, TH_PART_CONFIG, &folder, error));
    if (!th_path_exists(folder.text))
        return th_fail(error, TH_NOT_FOUND,
                       "%s: no such folder; a model on the Hugging Face Hub is hf://owner/name",
                       address);
    if (!(checkpoint->format = th_format_of(host, folder.text)))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is not a folder with a config.json; name a Hugging Face model, or give "
                       "a checkpoint as --checkpoint_path",
                       address);
    checkpoint->open = checkpoint->foreign = true;
    checkpoint->folder = th_arena_printf(&checkpoint->file.arena, "%s", folder.text);
    th_status status = describe(host, checkpoint, address, wish, error);
    parts |= checkpoint->published.parts;
    if (status == TH_OK && parts != TH_PART_CONFIG)
        status = th_fetch(host, address, parts, &folder, error);
    if (status != TH_OK)
        th_checkpoint_close(checkpoint);
    return status;
}

th_status th_checkpoint_open_any(const th_host *host, th_checkpoint *checkpoint, const char *path,
                                 th_error *error)
{
    if (th_is_address(path))
        return th_checkpoint_open_published(host, checkpoint, path, (th_wish){0}, TH_PART_WEIGHTS,
                                            error);
    if (!th_path_exists(path) && path[0] != '/' && strchr(path, '/') && !strchr(path, '.'))
        return th_fail(error, TH_NOT_FOUND,
                       "%s: no such file or folder; a model on the Hugging Face Hub is hf://%s",
                       path, path);
    if (!th_is_folder(path))
        return th_checkpoint_open(host, checkpoint, path, error);
    th_error problem = {0};
    bool has_best =
        th_checkpoint_open(host, checkpoint, th_best_checkpoint_path(path).text, &problem) == TH_OK;
    if (problem.status == TH_DAMAGED)
        return th_fail(error, TH_DAMAGED, "%s; restore it, or name another checkpoint in %s",
                       problem.message, path);
    if (!has_best && problem.status != TH_NOT_FOUND)
        return th_fail(error, problem.status, "%s", problem.message);
    if (!has_best)
        TH_TRY(th_checkpoint_open_newest(host, checkpoint, path, error));
    if (!checkpoint->open && th_format_of(host, path))
        return th_checkpoint_open_published(host, checkpoint, path, (th_wish){0}, TH_PART_WEIGHTS,
                                            error);
    if (!checkpoint->open)
        TH_TRY(th_refuse_foreign_checkpoints(host, path, 0, INT64_MAX, error));
    if (!checkpoint->open)
        return th_fail(error, TH_NOT_FOUND,
                       "%s: has no checkpoint_<step>.mdl; name a checkpoint, a model_dir or a "
                       "Hugging Face folder",
                       path);
    host->log(TH_INFO, "The %s checkpoint in %s is %s, of step %lld", has_best ? "best" : "newest",
              path, checkpoint->path, (long long)checkpoint->facts.position.step);
    return TH_OK;
}
