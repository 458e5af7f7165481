/* Choosing an export's format, and what it must not be asked for, whatever that is. */
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/checkpoint.h>
#include <trainhost/files.h>
#include <trainhost/private/checkpoint.h>
#include <unistd.h>

/* The format knows a base by its weights. These are the folders that are known by their paths: the
 * one that is exported, and those that the params name, which is all that release 0.1 kept. */
static th_status check_target(const th_host *host, const char *to, const th_config *params,
                              const char *exported, th_error *error)
{
    const char *bases[] = {th_config_string(th_config_get(params, "model"), "pretrained"),
                           th_config_string(th_config_get(params, "runconfig"), "checkpoint_path")};
    int folder = th_format_of(host, to) ? open(to, O_PATH | O_CLOEXEC) : -1;
    if (folder < 0)
        return TH_OK;
    const char *role = exported && th_is_same_file(folder, exported) ? "is being exported" : NULL;
    for (int i = 0; i < TH_COUNT(bases); i++)
        if (bases[i] && th_is_same_file(folder, bases[i]) && !th_holds_training(host, to))
            role = "this one was tuned from";
    close(folder);
    if (!role)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: is the model that %s; choose another folder, or add --overwrite", to, role);
}

/* Whether the path, which need not exist yet, is part of a repository in the hub's cache. */
static bool is_in_download_cache(const char *target)
{
    th_path path = th_path_of("%s", target), real;
    const char *existing = path.text;
    while (!realpath(existing, real.text)) {
        if (strlen(existing) <= 1)
            return false;
        existing = dirname(path.text);
    }
    return fnmatch("*/@(models|datasets)--*/@(snapshots|blobs)?(/*)", real.text, FNM_EXTMATCH) == 0;
}

/* A plugin that cannot load may be the one that was meant, if its name is the extension. */
static th_status find_format(const th_host *host, const char *path, const th_format_table **found,
                             th_error *error)
{
    const char *dot = strrchr(path, '.');
    for (const th_plugin_file *file = dot ? host->files(TH_PLUGIN_FORMAT) : NULL; file;
         file = file->next) {
        const th_format_table *format = (const th_format_table *)file->table;
        if (!format && strcasecmp(dot + 1, file->name) == 0) {
            th_fail(error, TH_BAD_INPUT, "cannot load format plugin %s: %s", file->name,
                    file->problem);
            return TH_BAD_INPUT;
        }
        if (format && format->extension && strcasecmp(dot, format->extension) == 0) {
            *found = format;
            return TH_OK;
        }
    }
    const th_plugin *usual;
    TH_TRY(host->find(TH_PLUGIN_FORMAT, "default", &usual, error));
    *found = (const th_format_table *)usual;
    return TH_OK;
}

static th_status choose_dtype(const th_format_table *format, th_export *request, th_arena *arena,
                              th_error *error)
{
    const char *rest = format->dtypes ? format->dtypes : "float32|float16|bfloat16", *list = "";
    while (*rest) {
        const char *dtype = th_arena_printf(arena, "%.*s", (int)strcspn(rest, "|"), rest);
        if (arena->failed)
            return th_out_of_memory(error);
        if (!request->dtype || strcasecmp(request->dtype, dtype) == 0) {
            request->dtype = dtype;
            return TH_OK;
        }
        rest += strlen(dtype) + (rest[strlen(dtype)] == '|');
        list = th_arena_printf(arena, "%s%s%s", list, !*list ? "" : *rest ? ", " : " or ", dtype);
    }
    return th_fail(error, TH_BAD_INPUT, "dtype: expected %s for a %s %s, not %s", list,
                   format->plugin.name, format->extension ? "file" : "folder", request->dtype);
}

th_status th_plan_export(const th_host *host, th_export *request, const th_config *params,
                         const char *exported, th_arena *arena, const th_format_table **format,
                         th_error *error)
{
    const char *path = request->path;
    if (!path || !*path)
        return th_fail(error, TH_BAD_INPUT, "an export needs the name of a folder");
    TH_TRY(find_format(host, path, format, error));
    TH_TRY(choose_dtype(*format, request, arena, error));
    if ((*format)->extension && th_is_folder(path))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is a folder, and a %s export is a file; choose another name", path,
                       (*format)->plugin.name);
    if ((*format)->extension && request->shard_bytes)
        return th_fail(error, TH_BAD_INPUT, "max_shard_size: a %s export is one file; leave it out",
                       (*format)->plugin.name);
    if (is_in_download_cache(path))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is in the download cache, where it would pass for the hub's model; "
                       "choose another folder",
                       path);
    return request->overwrite ? TH_OK : check_target(host, path, params, exported, error);
}
