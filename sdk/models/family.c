/* Joining a family with one of its classes, and looking up modules in its tables. */
#include <stdlib.h>
#include <string.h>
#include <trainhost/family.h>

th_path th_module_name(const char *pattern, int number)
{
    int before = (int)strcspn(pattern, "#");
    return pattern[before] ? th_path_of("%.*s%d%s", before, pattern, number, pattern + before + 1)
                           : th_path_of("%s", pattern);
}

static bool matches(const char *pattern, const char *name, int *number)
{
    size_t before = strcspn(pattern, "#");
    if (strncmp(pattern, name, before) != 0)
        return false;
    *number = (int)strtol(name + before, NULL, 10);
    return strcmp(th_module_name(pattern, *number).text, name) == 0;
}

const th_module *th_find_module(const th_family *family, const char *ours, int *number)
{
    for (int i = 0; family && family->modules[i]; i++)
        for (const th_module *module = family->modules[i]; module->ours; module++)
            if (matches(module->ours, ours, number))
                return module;
    return NULL;
}

const th_setting *th_find_setting(const th_family *family, const char *theirs, const char *ours)
{
    for (const th_setting *const *table = family->settings; *table; table++)
        for (const th_setting *row = *table; row->theirs; row++)
            if (theirs ? strcmp(row->theirs, theirs) == 0
                       : row->ours && strcmp(row->ours, ours) == 0)
                return row;
    return NULL;
}

/* Two lists of tables, each null or ending with a null, as one. */
static void *joined(th_arena *arena, const void *first, const void *second)
{
    const void *const *lists[] = {first, second};
    const void **all = NULL;
    int count = 0;
    for (int i = 0; i < TH_COUNT(lists); i++)
        for (const void *const *table = lists[i]; table && *table; table++) {
            if (!(all = th_arena_grow(arena, all, count, sizeof *all)))
                return NULL;
            all[count++] = *table;
        }
    return th_arena_grow(arena, all, count, sizeof *all);
}

const th_family *th_join_class(th_arena *arena, const th_family *family, const th_class *which)
{
    th_family whole = *family;
    whole.architecture = which->architecture;
    whole.task = which->task;
    whole.fixed = family->fixed || which->fixed
                      ? th_arena_printf(arena, "%s\n%s", family->fixed ? family->fixed : "",
                                        which->fixed ? which->fixed : "")
                      : "{}";
    whole.settings = joined(arena, family->settings, TH_SETTINGS(which->settings));
    whole.modules = joined(arena, family->modules, which->modules);
    return arena->failed ? NULL : th_arena_copy(arena, &whole, sizeof whole);
}
