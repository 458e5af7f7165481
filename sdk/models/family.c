/* Looking up a module's names in a family's tables. */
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
