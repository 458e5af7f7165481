/* Walking data_dir, or asking a hub for the files of a data set. */
#include "files.h"

#include "rows.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <trainhost/hub.h>

#define CACHE_PATTERN "*/+([0-9a-f]).tokens?(.tmp)" /* cache_dir may lie within the data */
#define HELD_OUT_PATTERN "?(*[!a-z])@(dev|val|valid|validation|eval|test)[!a-z]*"

enum { MAX_FOLDER_DEPTH = 16 };

struct walk {
    th_arena *arena;
    struct data_files *files;
    const char *pattern;
    struct stat model_dir; /* zeroed if there is none */
};

static th_status add_file(const struct walk *w, struct data_file file, th_error *error)
{
    struct data_files *files = w->files;
    struct data_file *items = th_arena_grow(w->arena, files->items, files->count, sizeof *items);
    if (!items)
        return th_out_of_memory(error);
    files->items = items;
    items[files->count++] = file;
    files->bytes += file.about.st_size;
    return TH_OK;
}

static th_status add_path(const struct walk *w, const char *path, int depth, th_error *error)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return th_fail_errno(error, errno == ENOENT ? TH_NOT_FOUND : TH_BAD_INPUT, path, "open");
    if (S_ISREG(about.st_mode)) {
        bool wanted = depth == 0 || (fnmatch(w->pattern, path, FNM_EXTMATCH | FNM_CASEFOLD) == 0 &&
                                     fnmatch(CACHE_PATTERN, path, FNM_EXTMATCH) != 0);
        return wanted && about.st_size > 0 ? add_file(w, (struct data_file){path, about}, error)
                                           : TH_OK;
    }
    if (!S_ISDIR(about.st_mode))
        return th_fail(error, TH_BAD_INPUT, "%s: is not a file or a folder; save it to a file",
                       path);
    if (about.st_dev == w->model_dir.st_dev && about.st_ino == w->model_dir.st_ino)
        return depth > 0 ? TH_OK
                         : th_fail(error, TH_BAD_INPUT,
                                   "%s is also model_dir; choose another with -o", path);
    if (depth == MAX_FOLDER_DEPTH)
        return th_fail(error, TH_BAD_INPUT, "%s: over %d folders deep; is a link in a loop?", path,
                       depth);
    const char **names;
    int count;
    TH_TRY(th_list_folder(w->arena, path, &names, &count, error));
    for (int i = 0; i < count; i++)
        TH_TRY(add_path(w, th_arena_printf(w->arena, "%s/%s", path, names[i]), depth + 1, error));
    return TH_OK;
}

/* An address goes to the hub of its scheme. Any hub may know a local folder as one of its data
 * sets, but release 0.1 read all of such a folder. */
static th_status ask_hubs(const th_host *host, const th_data_request *request, const char *location,
                          th_data_files *found, th_error *error)
{
    th_data_wish wish = {location, th_config_string(request->params, "split"),
                         request->training || request->held_out ? TH_FOR_TRAINING
                         : request->predicting                  ? TH_FOR_PREDICTION
                                                                : TH_FOR_EVALUATION,
                         request->model_dir};
    size_t scheme = strspn(location, "abcdefghijklmnopqrstuvwxyz0123456789");
    const th_plugin *plugin;
    if (scheme > 0 && strncmp(location + scheme, "://", 3) == 0) {
        th_path name = th_path_of("%.*s", (int)scheme, location);
        if (host->find(TH_PLUGIN_HUB, name.text, &plugin, error) == TH_OK &&
            ((const th_hub_table *)plugin)->find_data)
            return ((const th_hub_table *)plugin)->find_data(host, &wish, found, error);
        return th_fail(error, TH_BAD_INPUT,
                       "no hub serves data sets at %s://; download the files, or give "
                       "hf://datasets/owner/name",
                       name.text);
    }
    if ((th_path_exists(location) && !th_is_folder(location)) ||
        (request->from_first_release && !wish.split))
        return TH_OK;
    for (int i = 0; found->count == 0 && (plugin = host->installed(TH_PLUGIN_HUB, i)); i++)
        if (((const th_hub_table *)plugin)->find_data)
            TH_TRY(((const th_hub_table *)plugin)->find_data(host, &wish, found, error));
    return TH_OK;
}

/* Adds the files that a hub has found for a location, or else those that are there. */
static th_status add_location(const struct walk *w, const char *location, th_data_files found,
                              th_error *error)
{
    int before = w->files->count;
    for (int i = 0; i < found.count; i++)
        TH_TRY(add_path(w, found.paths[i], found.named ? 0 : 1, error));
    if (found.count == 0)
        TH_TRY(add_path(w, location, 0, error));
    if (w->files->count > before)
        return TH_OK;
    if (w->pattern[1] && (found.count > 0 ? !found.named : th_is_folder(location)))
        return th_fail(error, TH_BAD_INPUT, "%s has no file like %s; name the files themselves",
                       location, w->pattern);
    return th_fail(error, TH_BAD_INPUT, "%s is empty; give it some data", location);
}

th_status files_find(const th_host *host, const th_data_request *request, const char *pattern,
                     th_arena *arena, struct data_files *files, th_error *error)
{
    const th_config *paths = th_config_get(request->params, "data_dir");
    struct walk w = {arena, files, pattern};
    bool has_splits = false;
    *files = (struct data_files){0};
    if (stat(request->model_dir, &w.model_dir) != 0)
        w.model_dir = (struct stat){0};
    for (const th_config *path = th_config_first(paths); path; path = th_config_next(paths, path)) {
        th_data_files found = {0};
        th_error problem = {0};
        if (!path->text) /* the params may not have been checked yet */
            continue;
        bool asked = ask_hubs(host, request, path->text, &found, &problem) == TH_OK;
        if (!asked || add_location(&w, path->text, found, &problem) != TH_OK) {
            th_config_fail(error, path, NULL, "%s%s", problem.message,
                           asked && problem.status == TH_NOT_FOUND
                               ? "; paths count from the current folder"
                               : "");
            return problem.status;
        }
        has_splits |= found.count > 0;
    }
    if (th_config_get(request->params, "split") && !has_splits)
        return th_config_fail(error, request->params, "split",
                              "data_dir names files, which have no splits; leave the key out");
    return files->count ? TH_OK : th_config_fail(error, paths, NULL, "names no file");
}

th_status files_check_for_training(const th_config *params, const struct data_files *files,
                                   const char *path, th_error *error)
{
    const th_config *paths = th_config_get(params, "data_dir");
    if (!is_named(basename(path), HELD_OUT_PATTERN) || th_config_get(params, "split"))
        return TH_OK;
    bool in_folder = false, beside_training = false;
    for (const th_config *item = th_config_first(paths); item; item = th_config_next(paths, item))
        in_folder |= strncmp(item->text, path, strlen(item->text)) == 0 && th_is_folder(item->text);
    for (int i = 0; in_folder && !beside_training && i < files->count; i++)
        beside_training = strcasestr(basename(files->items[i].path), "train");
    if (!beside_training)
        return TH_OK;
    return th_config_fail(error, params, "data_dir",
                          "%s would be part of the training data, but is named as an evaluation's; "
                          "name the files to train on, and not their folder",
                          path);
}

th_status files_report(const struct data_files *files, th_arena *arena, th_data_info *info,
                       th_error *error)
{
    const char **paths = th_arena_alloc(arena, (size_t)files->count * sizeof *paths);
    if (!paths)
        return th_out_of_memory(error);
    for (int i = 0; i < files->count; i++)
        paths[i] = files->items[i].path;
    info->files = paths;
    info->file_count = files->count;
    return TH_OK;
}

const char *files_name(const struct data_files *files)
{
    return files->count == 1 ? files->items[0].path : "the data";
}
