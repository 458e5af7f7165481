/* Finding, checking and overriding a device's description. */
#include "description.h"

#include "cache.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

static th_path installed_path(const char *name)
{
    static const char anchor = 0;
    Dl_info plugin;
    const char *file = dladdr(&anchor, &plugin) ? plugin.dli_fname : "", *end = strrchr(file, '/');
    return th_path_of("%.*sdevices/%s.yaml", end ? (int)(end + 1 - file) : 0, file, name);
}

static bool is_installed(const struct catalogue *catalogue, const char *name)
{
    const char *const *known = catalogue->names;
    while (*known && strcmp(*known, name) != 0)
        known++;
    return *known != NULL;
}

/* The figures as a file must have them: all there. */
static const th_key *strict_keys(th_arena *arena, const struct catalogue *catalogue)
{
    const th_key *figures =
        th_key_find((const th_key *[]){catalogue->keys, NULL}, catalogue->first_figure);
    size_t count = 0;
    while (figures[count].name)
        count++;
    th_key *keys = th_arena_copy(arena, figures, (count + 1) * sizeof *keys);
    for (th_key *key = keys; key && key->name; key++)
        key->flags |= TH_KEY_REQUIRED;
    return keys;
}

static th_status check(th_arena *arena, th_config *figures, const th_key *keys, th_error *error)
{
    th_config_check(arena, figures, (const th_key *[]){keys, NULL}, error);
    for (const th_config *figure = figures->first; figure; figure = figure->next)
        if (!isfinite(figure->number))
            th_config_fail(error, figure, NULL, "expected a finite number");
    return arena->failed ? th_out_of_memory(error) : error->status;
}

static th_status load(th_arena *arena, const char *path, const th_key *keys, th_config **figures,
                      th_error *error)
{
    TH_TRY(th_config_load(arena, path, figures, error));
    if ((*figures)->type != TH_MAP)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: not a device's description, which has a \"key: value\" line for each "
                       "figure",
                       path);
    return check(arena, *figures, keys, error);
}

/* Neither the order of the lines nor the spelling of a number counts. */
static uint64_t hash_of(const th_config *figures, const th_key *keys)
{
    struct cache_key hash = {0};
    for (; keys->name; keys++) {
        double number = th_config_number(figures, keys->name);
        cache_mix(&hash, &number, sizeof number);
    }
    return hash.words[0];
}

static th_status refuse_name(th_arena *arena, const struct catalogue *catalogue,
                             const th_config *params, const char *name, th_error *error)
{
    const char *names = "";
    for (const char *const *known = catalogue->names; *known; known++)
        names = th_arena_printf(arena, "%s%s, ", names, *known);
    return th_config_fail(error, params, "device",
                          "there is no device or file %s; choose %sor a description file", name,
                          names);
}

static const char *bare_name(th_arena *arena, const char *path)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *ending = strrchr(name, '.');
    return th_arena_printf(arena, "%.*s",
                           ending && ending != name ? (int)(ending - name) : INT32_MAX, name);
}

th_status description_read(th_arena *arena, const struct catalogue *catalogue,
                           const th_config *params, const char *name,
                           struct description *description, th_error *error)
{
    const th_key *keys = strict_keys(arena, catalogue);
    if (!keys)
        return th_out_of_memory(error);
    name = name ? name : th_config_string(params, "device");
    bool installed = is_installed(catalogue, name);
    if (!installed && !th_path_exists(name))
        return refuse_name(arena, catalogue, params, name, error);

    th_config *figures, *shipped;
    TH_TRY(load(arena, installed ? installed_path(name).text : name, keys, &figures, error));
    for (const th_key *key = keys; key->name; key++)
        if (th_config_get(params, key->name))
            th_config_put(figures, key->name,
                          th_config_copy(arena, th_config_get(params, key->name)));
    TH_TRY(check(arena, figures, keys, error));

    name = bare_name(arena, name);
    *description = (struct description){name, figures, .hash = hash_of(figures, keys)};
    description->as_shipped =
        is_installed(catalogue, name) &&
        load(arena, installed_path(name).text, keys, &shipped, &(th_error){0}) == TH_OK &&
        hash_of(shipped, keys) == description->hash;
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status catalogue_list(const struct catalogue *catalogue, th_device_info *devices, int capacity,
                         int *count, th_error *error)
{
    th_arena arena = {0};
    struct description description = {0};
    *count = 0;
    for (const char *const *name = catalogue->names; *name && *count < capacity; name++) {
        if (description_read(&arena, catalogue, NULL, *name, &description, error) != TH_OK)
            break;
        th_device_info *info = &devices[(*count)++];
        snprintf(info->name, sizeof info->name, "simulated %s", *name);
        info->memory_bytes = catalogue->memory_bytes(description.figures);
    }
    th_arena_free(&arena);
    return error->status;
}
