/* Keys that belong to another objective than the run's. */
#include "tasks.h"

static const th_plugin *objective_with(const th_host *host, const char *key)
{
    const th_objective_table *each;
    for (int i = 0; (each = (const void *)host->installed(TH_PLUGIN_OBJECTIVE, i)); i++)
        if (key_in(each->plugin.keys, key) || key_in(each->model_keys, key))
            return &each->plugin;
    return NULL;
}

static void check_section(const th_learner *l, th_config *section, const th_key *common,
                          const th_key *own, th_error *error)
{
    for (const th_config *value = section->first, *next; value; value = next) {
        next = value->next;
        bool is_known = key_in(common, value->key) || key_in(own, value->key);
        const th_plugin *owner = is_known ? NULL : objective_with(l->host, value->key);
        if (!owner || owner == &l->objective->plugin || owner == &l->introducer->plugin)
            continue;
        th_config_fail(error, value, NULL,
                       "is a key of the objective %s, and this run's is %s; remove it", owner->name,
                       l->objective->plugin.name);
        th_config_put(section, value->key, NULL);
    }
}

void th_refuse_other_objectives_keys(const th_learner *l, th_error *error)
{
    if (!l->objective)
        return;
    check_section(l, l->params, l->common_keys, l->model.keys, error);
    check_section(l, th_config_find(l->root, "objective"), th_objective_keys,
                  l->objective->plugin.keys, error);
}
