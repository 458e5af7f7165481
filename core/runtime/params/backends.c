/* The choice of backend, and the sections of backends. */
#include "../base/log.h"
#include "../loader/loader.h"
#include "keys.h"
#include "settings.h"

#include <string.h>

static bool is_installed_backend(const char *name)
{
    const th_plugin_file *file = loader_all(TH_PLUGIN_BACKEND);
    while (file && strcmp(file->name, name) != 0)
        file = file->next;
    return file != NULL;
}

th_status find_backend(const th_config *options, const th_plugin **plugin, th_error *error)
{
    const char *name = th_config_string(options, "backend");
    if (!name)
        name = th_config_string(options, "target_device");
    if (!name)
        name = th_key_find((const th_key *[]){run_keys, NULL}, "target_device")->fallback;
    return loader_find(TH_PLUGIN_BACKEND, name, plugin, error);
}

th_status backend_section(const struct settings *settings, const th_plugin *plugin,
                          th_config **section, th_error *error)
{
    *section = settings_section(settings, plugin->name, error);
    if (th_config_check(settings->arena, *section, (const th_key *[]){plugin->keys, NULL}, error) ||
        error->status != TH_OK)
        return error->status;
    return th_out_of_memory(error);
}

/* A backend that cannot be found is reported when it is opened, with its own exit status. */
void check_backend_sections(const struct settings *settings, th_error *error)
{
    const th_plugin *plugin;
    if (find_backend(settings->run, &plugin, &(th_error){0}) != TH_OK)
        return;
    backend_section(settings, plugin, &(th_config *){NULL}, error);
    th_params_layout layout = params_layout();
    for (const th_config *value = settings->root->first; value; value = value->next) {
        if (error->status != TH_OK ||
            th_key_find((const th_key *[]){section_keys, NULL}, value->key) ||
            strcmp(value->key, plugin->name) == 0 || is_installed_backend(value->key))
            continue;
        if (value->line == 0 && value->file && strchr(value->file, '.')) /* --SECTION.KEY */
            th_fail(
                error, TH_BAD_INPUT,
                "%s: %s is not a section or an installed backend; give the key's whole path, as "
                "in --model.lora_params.r",
                value->file, value->key);
        else
            th_check_unused_section(&layout, value, plugin, error);
    }
}

/* ---- Keys that are written in runconfig, or as flags, and belong to a backend */

static const th_key *inherited_key(const th_plugin *backend, const char *name)
{
    const th_key *key = backend ? th_key_find((const th_key *[]){backend->keys, NULL}, name) : NULL;
    return key && key->flags & TH_KEY_INHERITED ? key : NULL;
}

const th_key *th_counting_key(const th_plugin *backend)
{
    const th_key *key = backend->keys;
    while (key->name && !(key->flags & TH_KEY_COUNTS_DEVICES))
        key++;
    return key->name ? key : NULL;
}

static bool is_flag(const th_config *value)
{
    return value->file && value->line == 0;
}

static bool differ(th_arena *arena, const th_config *a, const th_config *b)
{
    return strcmp(th_config_json(arena, a), th_config_json(arena, b)) != 0;
}

/* A flag wins over the file. Two flags must agree, and so must two counts of devices; otherwise the
 * backend's own section wins, since runconfig serves all backends. */
static void move_to_backend(const struct settings *settings, const th_plugin *backend, bool in_use,
                            const th_config *value, th_error *error)
{
    th_config *section = settings_section(settings, backend->name, error);
    const th_config *own = th_config_get(section, value->key);
    bool counts = inherited_key(backend, value->key)->flags & TH_KEY_COUNTS_DEVICES;
    if (!own || (is_flag(value) && !is_flag(own)))
        th_config_put(section, value->key, th_config_copy(settings->arena, value));
    else if (in_use && is_flag(value) == is_flag(own) && (counts || is_flag(own)) &&
             differ(settings->arena, value, own))
        th_config_fail(error, own, NULL, "is %s, but runconfig.%s is %s; give only one of them",
                       th_config_json(settings->arena, own), value->key,
                       th_config_json(settings->arena, value));
}

/* One file serves all hardware, and no such key changes the result. But someone who types a flag,
 * or asks for several devices, expects something to happen. */
static void warn_if_unused(const th_plugin *used, const th_plugin *owner, const th_key *key,
                           const th_config *value)
{
    if (key->flags & TH_KEY_COUNTS_DEVICES && value->number > 1)
        log_line(TH_WARNING,
                 "%s counts the devices of backend %s, and has no effect on %s; there, "
                 "num_replicas shares out the same batch",
                 key->name, owner->name, used->name);
    else if (is_flag(value))
        log_line(TH_WARNING, "%s is for backend %s, and has no effect on %s", key->name,
                 owner->name, used->name);
}

/* This opens every backend, so it is the last resort. False if none takes the key. */
static bool move_to_other_backends(const struct settings *settings, const th_plugin *used,
                                   const th_config *value, th_error *error)
{
    bool taken = false;
    for (const th_plugin_file *file = loader_all(TH_PLUGIN_BACKEND); file; file = file->next) {
        const th_key *key = inherited_key(file->table, value->key);
        if (!key)
            continue;
        move_to_backend(settings, file->table, false, value, error);
        if (used && !taken)
            warn_if_unused(used, file->table, key, value);
        taken = true;
    }
    return taken;
}

void move_keys_to_backends(struct settings *settings, const th_key *const *tables, th_error *error)
{
    for (th_config *value = settings->run->first, *next; value; value = next) {
        next = value->next;
        if (th_key_find(tables, value->key))
            continue;
        const th_plugin *used = NULL;
        find_backend(settings->run, &used, &(th_error){0});
        if (used && inherited_key(used, value->key))
            move_to_backend(settings, used, true, value, error);
        else if (!move_to_other_backends(settings, used, value, error))
            continue;
        th_config_put(settings->run, value->key, NULL);
    }
}

th_status check_has_devices(const th_backend *backend, th_error *error)
{
    th_error problem = {0};
    return th_backend_devices(backend, &(th_device_info){0}, 1, &(int){0}, &problem) ==
                   TH_UNAVAILABLE
               ? th_fail(error, TH_UNAVAILABLE, "%s", problem.message)
               : TH_OK;
}

th_status th_check_backend_for(const th_host *of, const char *model, const th_config *options,
                               bool runs, th_error *error)
{
    const th_plugin *plugin;
    if (!model || !th_is_address(model))
        return TH_OK;
    struct caller caller = context_enter(of->context);
    th_status status = find_backend(options, &plugin, error);
    if (status == TH_OK && runs)
        status = check_has_devices((const th_backend *)plugin, error);
    return context_leave(caller, status);
}
