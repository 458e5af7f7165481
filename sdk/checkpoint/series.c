/* The checkpoints that the mode eval_all goes through. */
#include <trainhost/private/model_dir.h>

#include <glob.h>
#include <trainhost/files.h>

static void add_path(th_arena *arena, th_checkpoint_paths *all, const char *path)
{
    if ((all->names = th_arena_grow(arena, all->names, all->count, sizeof *all->names)))
        all->names[all->count++] = th_arena_printf(arena, "%s", path);
    else
        all->count = 0;
}

static th_status find_matches(th_arena *arena, const th_config *patterns, th_checkpoint_paths *all,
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

th_status th_find_checkpoints(const th_host *host, th_arena *arena, const char *given,
                              const th_config *patterns, const char *model_dir,
                              th_checkpoint_paths *all, th_error *error)
{
    th_checkpoint_list list = {0};
    all->origin = given ? given : patterns ? "checkpoint_paths" : model_dir;
    if (!given && patterns)
        TH_TRY(find_matches(arena, patterns, all, error));
    else if (given && th_path_exists(given) && !th_is_folder(given))
        add_path(arena, all, given);
    else
        TH_TRY(th_list_checkpoints(host, arena, all->origin, &list, error));
    for (int i = 0; i < list.count; i++)
        add_path(arena, all, th_checkpoint_path(all->origin, list.steps[i]).text);
    if (arena->failed)
        return th_out_of_memory(error);
    if (all->count > 0)
        return TH_OK;
    TH_TRY(th_refuse_foreign_checkpoints(host, all->origin, 0, INT64_MAX, error));
    return th_fail(error, TH_BAD_INPUT,
                   "%s: mode eval_all needs a folder with checkpoints; name one with -o",
                   all->origin);
}
