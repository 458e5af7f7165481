/* How a learner relates to the checkpoint or published model that it starts from. */
#include "../data/labels.h"
#include "tasks.h"

#include <string.h>

#define FAMILY_ASSET "family" /* its model_type, architecture and task, with spaces between */

const char *th_saved_name(const th_model_table *model, const th_task *task)
{
    return task && task->alias ? task->alias : model->plugin.name;
}

/* The params of release 0.1 have no `objective` section, so there the name tells. */
const char *th_saved_task(const th_model_table *model, const char *name, const th_config *root)
{
    const th_config *section = th_config_get(root, "objective");
    const char *task = th_config_string(section, th_config_get(section, "task") ? "task" : "name");
    const th_task *by_alias = th_find_task(model, name);
    if (model->build)
        return NULL;
    return task ? task : by_alias ? by_alias->name : model->tasks->name;
}

th_kinship th_kinship_with(const th_learner *l, const char *name, const th_config *root)
{
    const th_model_table *model = l->model.table;
    if (!name || (strcmp(name, model->plugin.name) != 0 && !th_find_task(model, name)))
        return TH_UNRELATED;
    const char *task = th_saved_task(model, name, root);
    return !task || strcasecmp(task, l->model.task->name) == 0 ? TH_SAME_TASK : TH_SAME_TRUNK;
}

/* An objective that was named by its path may have moved, so it cannot be told from another. */
const char *th_other_objective(const th_learner *l, const th_checkpoint_facts *saved)
{
    const char *name = th_config_string(th_config_get(saved->params, "objective"), "name");
    name = name ? name : th_saved_task(l->model.table, saved->model, NULL);
    const th_plugin *plugin = NULL;
    if (!l->objective || strchr(name, '/'))
        return NULL;
    th_find_installed(l->host, TH_PLUGIN_OBJECTIVE, name, "", &plugin, &(th_error){0});
    return strcmp(plugin ? plugin->name : name, l->objective->plugin.name) == 0 ? NULL : name;
}

static bool is_installed(const th_host *host, th_plugin_kind kind, const char *name)
{
    const th_plugin *plugin;
    for (int i = 0; (plugin = host->installed(kind, i)); i++)
        if (is_called(plugin, name))
            return true;
    return false;
}

th_status th_find_installed(const th_host *host, th_plugin_kind kind, const char *name,
                            const char *origin, const th_plugin **table, th_error *error)
{
    if (name[0] == '/' || strchr(name, '.') ||
        (strchr(name, '/') && !is_installed(host, kind, name)))
        return th_fail(error, TH_BAD_INPUT, "%s: names the plugin %s by path, so it is not loaded",
                       origin, name);
    return host->find(kind, name, table, error);
}

static bool are_tags(const th_labels *labels)
{
    return strcmp(labels->problem_type, TH_TAGGING) == 0;
}

static th_config *saved_model_keys(th_arena *arena, const th_checkpoint *source)
{
    const th_config *saved = th_config_get(source->facts.params, "model");
    const th_labels *labels = &source->published.labels;
    th_config *keys = saved && saved->type == TH_MAP ? th_config_copy(arena, saved)
                                                     : th_config_new(arena, TH_MAP, NULL, NULL);
    th_config_put(keys, "name", th_config_new(arena, TH_STRING, source->facts.model, NULL));
    th_config_put(keys, "pretrained", NULL);
    th_config_put(keys, "preset", NULL);
    if (!source->format && !th_config_get(keys, "lora_params")) /* it was for a teacher */
        th_config_put(keys, "quantize", NULL);
    if (labels->count)
        th_config_putf(arena, keys, "num_labels", "%d", labels->count);
    if (labels->count && !are_tags(labels))
        th_config_put(keys, "problem_type",
                      th_config_new(arena, TH_STRING, labels->problem_type, NULL));
    return keys;
}

/* A family fixes keys for all its classes, and some exist only for other tasks. */
static void drop_keys_of_other_tasks(const th_host *host, const th_model_table *model,
                                     const th_task *task, th_config *keys)
{
    for (const th_config *value = keys ? keys->first : NULL, *next; value; value = next) {
        next = value->next;
        if (th_find_model_key(host, model, NULL, value->key) &&
            !th_find_model_key(host, model, task, value->key))
            th_config_put(keys, value->key, NULL);
    }
}

th_status th_saved_params(const th_host *host, th_arena *arena, const th_checkpoint *source,
                          th_config **root, th_error *error)
{
    const th_plugin *plugin = NULL;
    th_status status =
        th_find_installed(host, TH_PLUGIN_MODEL, source->facts.model, source->path, &plugin, error);
    if (!plugin)
        return status;
    const char *task =
        th_saved_task((const void *)plugin, source->facts.model, source->facts.params);
    *root = th_config_new(arena, TH_MAP, NULL, source->path);
    th_config_put(*root, "model", saved_model_keys(arena, source));
    if (source->format)
        drop_keys_of_other_tasks(host, source->published.model,
                                 th_find_task(source->published.model, task),
                                 th_config_find(*root, "model"));
    if (task) {
        TH_TRY(th_find_installed(host, TH_PLUGIN_OBJECTIVE, task, source->path, &plugin, error));
        th_config_put(th_config_putf(arena, *root, "objective", "{}"), "name",
                      th_config_new(arena, TH_STRING, task, NULL));
    }
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

/* ---- Families */

th_status th_keep_generation(const th_host *host, const th_published *published, th_error *error)
{
    const char *text = published->generation;
    return host->keep_asset(TH_GENERATION_ASSET, text, text ? strlen(text) : 0, error);
}

th_status th_keep_published(const th_host *host, const th_published *published, th_arena *arena,
                            th_error *error)
{
    const char *keys = th_config_json(arena, published->params);
    const char *family = th_arena_printf(arena, "%s %s %s", published->family->model_type,
                                         published->family->architecture, published->family->task);
    th_labels kept;
    TH_TRY(th_labels_get(host, arena, &kept, error));
    if (kept.count == 0 && published->labels.count > 0)
        TH_TRY(th_labels_keep(host, &published->labels, error));
    TH_TRY(th_keep_generation(host, published, error));
    TH_TRY(host->keep_asset(TH_PRETRAINED_ASSET, keys, strlen(keys), error));
    return host->keep_asset(FAMILY_ASSET, family, strlen(family), error);
}

/* The class that the asset names, or null. Earlier releases did not keep its task. */
static const th_class *kept_class(const th_host *host, const th_family *family)
{
    const char *kept = host->asset(FAMILY_ASSET, &(size_t){0}), *space = strchr(kept, ' ');
    for (const th_class *each = family->classes; space && each->architecture; each++)
        if (strcmp(each->architecture, space + 1) == 0 ||
            strcmp(th_path_of("%s %s", each->architecture, each->task).text, space + 1) == 0)
            return each;
    return NULL;
}

const th_family *th_kept_family(const th_host *host, const th_model_table *model, const char **task)
{
    const char *kept = host->asset(FAMILY_ASSET, &(size_t){0});
    for (const th_family *const *family = model->families; kept && family && *family; family++) {
        if (strcmp((*family)->model_type, th_path_of("%.*s", (int)strcspn(kept, " "), kept).text) !=
            0)
            continue;
        const th_class *which = kept_class(host, *family);
        *task = which ? which->task : NULL;
        return *family;
    }
    return NULL;
}

static bool has_fixed_keys(const th_learner *l, const th_class *which)
{
    const th_config *fixed =
        which->fixed ? th_config_putf(l->arena, NULL, NULL, "%s", which->fixed) : NULL;
    for (const th_config *value = fixed ? fixed->first : NULL; value; value = value->next)
        if (!th_config_equal(value, th_config_get(l->params, value->key)))
            return false;
    return true;
}

static bool serves_task(const th_learner *l, const th_class *which)
{
    return !l->model.task || strcmp(which->task, l->model.task->name) == 0;
}

const th_family *class_for(const th_learner *l, const th_family *family)
{
    const th_class *chosen = NULL;
    for (const th_class *each = family ? family->classes : NULL; each && each->architecture; each++)
        if (serves_task(l, each) && (!chosen || has_fixed_keys(l, each)))
            chosen = each;
    return chosen ? th_join_class(l->arena, family, chosen) : NULL;
}

const th_family *imported_class(const th_learner *l)
{
    const th_family *family = th_kept_family(l->host, l->model.table, &(const char *){NULL});
    const th_class *which = family ? kept_class(l->host, family) : NULL;
    return which && serves_task(l, which) ? th_join_class(l->arena, family, which)
                                          : class_for(l, family);
}

/* ---- Labels */

bool th_has_other_labels(const th_learner *l, th_error *error)
{
    const th_labels *before = &l->first_labels;
    th_labels now;
    if (before->count == 0 || th_labels_get(l->host, l->arena, &now, error) != TH_OK)
        return false;
    bool other = now.count != before->count || are_tags(&now) != are_tags(before);
    for (int i = 0; !other && i < now.count; i++)
        other = strcmp(before->names[i], now.names[i]) != 0 && !is_placeholder(before->names[i], i);
    return other;
}
