/* The `model` section: which plugin, which preset, and its keys. */
#include "../loader/host.h"
#include "../loader/loader.h"
#include "../log.h"
#include "keys.h"
#include "setup.h"

#include <string.h>

static const th_preset *preset_named(const th_model_table *table, const char *name)
{
    for (const th_preset *preset = table->presets; name && preset && preset->name; preset++)
        if (strcasecmp(preset->name, name) == 0)
            return preset;
    return NULL;
}

static int evidence_for(const th_model_table *table, const th_config *params)
{
    int score = preset_named(table, th_config_string(params, "preset")) ? 1000 : 0;
    score += table->presets && th_config_get(params, "preset");
    for (const th_config *value = params->first; value; value = value->next)
        score += th_key_find((const th_key *[]){table->plugin.keys, NULL}, value->key) != NULL;
    return score;
}

/* The plugin that declares the most of the section's keys, if one alone does. */
static const th_model_table *recognise(const th_config *params)
{
    const th_model_table *best = NULL;
    int best_score = 0;
    for (const struct loaded *file = loader_all(TH_PLUGIN_MODEL); file; file = file->next) {
        const th_model_table *table = (const th_model_table *)file->table;
        int score = table ? evidence_for(table, params) : 0;
        if (score >= best_score)
            best = score > best_score ? table : NULL;
        best_score = (int)th_max(score, best_score);
    }
    return best;
}

static bool choose_plugin(struct setup *setup, th_error *error)
{
    struct model *model = &setup->model;
    const char *name = th_config_string(model->params, "name");
    const th_plugin *plugin = NULL;
    th_error problem = {0};
    if (name && loader_find(TH_PLUGIN_MODEL, name, &plugin, &problem) != TH_OK)
        th_config_fail(error, model->params, "name", "%s", problem.message);
    model->table = name ? (const th_model_table *)plugin : recognise(model->params);
    if (name)
        return model->table != NULL;
    if (!model->table) {
        th_config_fail(error, model->params, "name",
                       "missing, and the other keys do not tell; set it to one of: %s",
                       loader_names(TH_PLUGIN_MODEL, ", ", true));
        return false;
    }
    name = model->table->plugin.name;
    log_line(TH_INFO, "model.name is not set; recognised %s from the model's keys", name);
    if (!th_config_get(model->params, "name"))
        th_config_put(model->params, "name", th_config_new(setup->arena, TH_STRING, name, NULL));
    return true;
}

static bool apply_preset(struct setup *setup, th_error *error)
{
    const struct model *model = &setup->model;
    const char *name = th_config_string(model->params, "preset"), *known = "";
    const th_preset *preset = preset_named(model->table, name);
    if (preset)
        model_add_defaults(setup, preset->params, "model.preset", error);
    if (preset || !name)
        return true;
    for (preset = model->table->presets; preset && preset->name; preset++)
        known = th_arena_printf(setup->arena, "%s%s%s", known, *known ? ", " : "", preset->name);
    th_config_fail(error, model->params, "preset", "%s has no preset \"%s\"; it has: %s",
                   model->table->plugin.name, name, *known ? known : "none");
    return true;
}

bool model_find(struct setup *setup, th_error *error)
{
    setup->model.params = setup_section(setup, "model", error);
    return setup->model.params && choose_plugin(setup, error) && apply_preset(setup, error);
}

void model_add_defaults(struct setup *setup, const char *yaml, const char *origin, th_error *error)
{
    const struct model *model = &setup->model;
    th_config *defaults = NULL;
    if (!model->table || th_config_parse(setup->arena, yaml, origin, &defaults, error) != TH_OK)
        return;
    for (const th_config *value = defaults->first; value && value->key; value = value->next) {
        if (th_config_get(model->params, value->key) ||
            !th_key_find((const th_key *[]){model->table->plugin.keys, NULL}, value->key))
            continue;
        th_config *copy = th_config_copy(setup->arena, value);
        if (copy)
            copy->file = NULL;
        th_config_put(model->params, value->key, copy);
    }
}

bool model_create(struct setup *setup, th_error *error)
{
    struct model *model = &setup->model;
    const th_key *tables[] = {model_keys, model->table->plugin.keys, NULL};
    if (!th_config_check(setup->arena, model->params, tables, error))
        return false;
    th_error problem = {0}; /* a plugin may judge by an error that is empty at the start */
    th_status status =
        model->table->create(&host, model->params, &model->handle, &model->info, &problem);
    if (status != TH_OK)
        th_fail(error, status, "%s", problem.message);
    return model->created = status == TH_OK;
}
