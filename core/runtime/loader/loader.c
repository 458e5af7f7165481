/* Searching for plugins. A file is opened once, and only when its kind is wanted. */
#include "loader.h"

#include "../base/context.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/private/loading.h>

struct plugins {
    th_arena arena;
    const th_plugin_file *opened;
    bool tries_all_first;
    bool scanned[PLUGIN_KINDS];
    const th_plugin_file *by_kind[PLUGIN_KINDS];
    th_plugin_file *last[PLUGIN_KINDS]; /* of each of those lists */
};

static struct plugins *plugins(void)
{
    return context()->shared->plugins;
}

static th_arena *arena(void)
{
    return &plugins()->arena;
}

/* Beside libtrainhost, so that an install can be moved. */
static const char *own_folder(void)
{
    Dl_info library;
    if (!dladdr(th_version(), &library) || !strrchr(library.dli_fname, '/'))
        return "";
    int length = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
    th_path folder = th_path_of("%.*s/trainhost", length, library.dli_fname), plain;
    /* The linker's path has "bin/.." in it, which users need not see. */
    return th_arena_printf(arena(), "%s",
                           realpath(folder.text, plain.text) ? plain.text : folder.text);
}

static const char *search_path(void)
{
    const char *extra = getenv("TRAINHOST_PLUGIN_PATH");
    return th_arena_printf(arena(), "%s:%s", extra ? extra : "", own_folder());
}

/* Takes the next folder off a search path. An empty entry does not mean the current folder. */
static const char *next_folder(const char **rest)
{
    *rest += strspn(*rest, ":");
    int length = (int)strcspn(*rest, ":");
    const char *folder = length ? th_arena_printf(arena(), "%.*s", length, *rest) : NULL;
    *rest += length;
    return folder;
}

/* The kind that a file's name announces, or -1. `name` gets the rest, without ".so". */
static int kind_of_file(const char *file, const char **name)
{
    int kind = PLUGIN_KINDS - 1;
    size_t prefix = strcspn(file, "-");
    for (; kind >= 0; kind--) {
        const char *word = th_plugin_kind_name((th_plugin_kind)kind);
        if (file[prefix] && strlen(word) == prefix && strncmp(file, word, prefix) == 0)
            break;
    }
    file += kind >= 0 ? prefix + 1 : 0;
    *name = th_arena_printf(arena(), "%.*s", (int)strcspn(file, "."), file);
    return kind;
}

static bool is_foreign(const char *folder)
{
    return strcmp(folder, own_folder()) != 0;
}

static const th_plugin_file *open_file(const char *path, bool try_first)
{
    static const th_plugin_file no_memory = {"", NULL, "", "out of memory", NULL};
    for (const th_plugin_file *known = plugins()->opened; known; known = known->next)
        if (strcmp(known->path, path) == 0)
            return known;
    th_plugin_file *file = th_arena_alloc(arena(), sizeof *file);
    if (!file)
        return &no_memory;
    *file =
        (th_plugin_file){.path = th_arena_printf(arena(), "%s", path), .next = plugins()->opened};
    file->table = th_load_plugin(host(), arena(), path, plugins()->tries_all_first || try_first,
                                 &file->problem);
    if (file->table)
        file->name = file->table->name;
    else
        kind_of_file(strrchr(path, '/') + 1, &file->name);
    return plugins()->opened = file;
}

static void add_to_kind(th_plugin_kind kind, th_plugin_file file)
{
    for (const th_plugin_file *known = plugins()->by_kind[kind]; known; known = known->next)
        if (strcmp(known->name, file.name) == 0)
            return;
    file.next = NULL;
    th_plugin_file *last = plugins()->last[kind],
                   *copy = th_arena_copy(arena(), &file, sizeof file);
    if (copy)
        *(last ? &last->next : &plugins()->by_kind[kind]) = plugins()->last[kind] = copy;
}

/* No scan for its true kind opens such a file, so this is the only place to say so. */
static th_plugin_file misnamed(const th_plugin_file *file, const char *name)
{
    const char *kind = th_plugin_kind_name(file->table->kind);
    return (th_plugin_file){file->path, NULL, name,
                            th_arena_printf(arena(),
                                            "it is a %s plugin; rename the file to %s-%s.so", kind,
                                            kind, name)};
}

static void scan_folder(th_plugin_kind kind, const char *folder)
{
    const char **files, *name;
    int count;
    if (th_list_folder(arena(), folder, &files, &count, &(th_error){0}) != TH_OK) {
        arena()->failed |= errno == ENOMEM;
        return;
    }
    for (int i = 0; i < count; i++) {
        const char *suffix = strrchr(files[i], '.');
        int announced = kind_of_file(files[i], &name);
        if (!suffix || strcmp(suffix, ".so") != 0 || (announced >= 0 && announced != (int)kind))
            continue;
        const th_plugin_file *file =
            open_file(th_path_of("%s/%s", folder, files[i]).text, is_foreign(folder));
        if (file->table && announced >= 0 && file->table->kind != kind)
            add_to_kind(kind, misnamed(file, name));
        /* A refused file of no stated kind is listed with the backends, where users can see it. */
        if (file->table ? file->table->kind == kind : announced >= 0 || kind == TH_PLUGIN_BACKEND)
            add_to_kind(kind, *file);
    }
}

bool th_host_ran_out(const th_host *of)
{
    return of->context->shared->plugins->arena.failed;
}

void th_survive_crashes(const th_host *of)
{
    of->context->shared->plugins->tries_all_first = true;
}

const th_plugin_file *loader_all(th_plugin_kind kind)
{
    const char *rest = plugins()->scanned[kind] ? "" : search_path();
    for (const char *folder; (folder = next_folder(&rest));)
        scan_folder(kind, folder);
    plugins()->scanned[kind] = true;
    return plugins()->by_kind[kind];
}

const char *loader_names(th_plugin_kind kind, const char *separator, bool aliases)
{
    const char *names = "";
    for (const th_plugin_file *file = loader_all(kind); file; file = file->next) {
        if (!file->table)
            continue;
        names = th_arena_printf(arena(), "%s%s%s", names, *names ? separator : "", file->name);
        for (const char *const *alias = file->table->aliases; aliases && *alias; alias++)
            names = th_arena_printf(arena(), "%s%s%s", names, separator, *alias);
    }
    return names;
}

static bool answers_to(const th_plugin_file *file, const char *name)
{
    for (int i = 0; file->table && file->table->aliases[i]; i++)
        if (strcasecmp(file->table->aliases[i], name) == 0)
            return true;
    return strcasecmp(file->name, name) == 0;
}

static th_path lower_case(const char *text, size_t length)
{
    th_path lower = th_path_of("%.*s", (int)length, text);
    for (char *letter = lower.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return lower;
}

/* Installed processors are in files such as data-text.so for TextDataProcessor, so the others need
 * not be opened. A folder of TRAINHOST_PLUGIN_PATH could override that. */
static const th_plugin_file *own_processor(const char *name)
{
    const char *suffix = strstr(name, "DataProcessor");
    if (!suffix || getenv("TRAINHOST_PLUGIN_PATH"))
        return NULL;
    th_path stem = lower_case(name, (size_t)(suffix - name));
    th_path path = th_path_of("%s/data-%s.so", own_folder(), stem.text);
    const th_plugin_file *file = th_path_exists(path.text) ? open_file(path.text, false) : NULL;
    return file && answers_to(file, name) ? file : NULL;
}

/* A file named for the plugin spares opening the others, some of which load large libraries. */
static const th_plugin_file *search(th_plugin_kind kind, const char *name)
{
    const char *rest = search_path();
    for (const char *folder; (folder = next_folder(&rest));) {
        th_path path = th_path_of("%s/%s-%s.so", folder, th_plugin_kind_name(kind), name);
        if (!th_path_exists(path.text))
            path = th_path_of("%s/%s-%s.so", folder, th_plugin_kind_name(kind),
                              lower_case(name, strlen(name)).text);
        if (th_path_exists(path.text))
            return open_file(path.text, is_foreign(folder));
    }
    const th_plugin_file *file = kind == TH_PLUGIN_DATA ? own_processor(name) : NULL;
    if (file)
        return file;
    file = loader_all(kind);
    while (file && !answers_to(file, name))
        file = file->next;
    return file;
}

th_status loader_find(th_plugin_kind kind, const char *name, const th_plugin **table,
                      th_error *error)
{
    th_status failure = kind == TH_PLUGIN_BACKEND ? TH_UNAVAILABLE : TH_BAD_INPUT;
    const char *suffix = strrchr(name, '.'), *what = th_plugin_kind_name(kind);
    const th_plugin_file *file = NULL;
    if (suffix && strcmp(suffix, ".so") == 0)
        file = open_file(th_path_of("%s%s", strchr(name, '/') ? "" : "./", name).text, false);
    else if (!(file = search(kind, name)) && strchr(name, '/') && th_path_exists(name))
        file = open_file(name, false);
    if (arena()->failed)
        return th_out_of_memory(error);
    const char *names = file ? "" : loader_names(kind, ", ", kind == TH_PLUGIN_MODEL);
    if (!file)
        return th_fail(
            error, failure,
            "no %s plugin for \"%s\"; those installed are: %s (TRAINHOST_PLUGIN_PATH adds "
            "folders to search)",
            what, name, *names ? names : "none");
    if (!file->table)
        return th_fail(error, failure, "cannot load %s plugin %s: %s, or choose another %s", what,
                       name, file->problem, kind == TH_PLUGIN_BACKEND ? what : "plugin");
    if (file->table->kind != kind)
        return th_fail(error, failure, "%s is a %s plugin, not a %s plugin; choose another",
                       file->path, th_plugin_kind_name(file->table->kind), what);
    *table = file->table;
    return TH_OK;
}

struct plugins *loader_create(void)
{
    return calloc(1, sizeof(struct plugins));
}

void loader_destroy(struct plugins *all)
{
    if (all)
        th_arena_free(&all->arena);
    free(all);
}
