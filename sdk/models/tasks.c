/* A model's tasks: their keys, and how well each fits what the params say. */
#include "tasks.h"

#include <string.h>

const th_task *th_find_task(const th_model_table *model, const char *name)
{
    for (const th_task *task = model->tasks; name && task && task->name; task++)
        if (strcasecmp(task->name, name) == 0 || (task->alias && !strcasecmp(task->alias, name)))
            return task;
    return NULL;
}

bool is_called(const th_plugin *plugin, const char *name)
{
    for (const char *const *alias = plugin->aliases; *alias; alias++)
        if (strcasecmp(*alias, name) == 0)
            return true;
    return strcasecmp(plugin->name, name) == 0;
}

const th_objective_table *introducer_of(const th_host *host, const th_task *task)
{
    const th_plugin *plugin = NULL;
    if (task)
        host->find(TH_PLUGIN_OBJECTIVE, task->name, &plugin, &(th_error){0});
    return (const th_objective_table *)plugin;
}

const th_key *key_in(const th_key *keys, const char *name)
{
    return th_key_find((const th_key *[]){keys, NULL}, name);
}

const th_key *th_find_model_key(const th_host *host, const th_model_table *model,
                                const th_task *task, const char *name)
{
    const th_key *key = key_in(model->plugin.keys, name);
    for (const th_task *each = task ? task : model->tasks; !key && each && each->name;
         each = task ? NULL : each + 1) {
        const th_objective_table *introducer = introducer_of(host, each);
        key = key_in(each->keys, name);
        key = key || !introducer ? key : key_in(introducer->model_keys, name);
    }
    return key;
}

const th_preset *preset_named(const th_model_table *model, const char *name)
{
    for (const th_preset *preset = model->presets; name && preset && preset->name; preset++)
        if (strcasecmp(preset->name, name) == 0)
            return preset;
    return NULL;
}

int model_evidence(const th_host *host, const th_model_table *model, const th_task *task,
                   const th_config *params)
{
    int count = preset_named(model, th_config_string(params, "preset")) ? 1000 : 0;
    count += model->presets && th_config_get(params, "preset");
    for (const th_config *value = params ? params->first : NULL; value; value = value->next)
        count += value->key && th_find_model_key(host, model, task, value->key);
    return count;
}

const char *usual_processor(const th_host *host, const th_model_table *model, const th_task *task)
{
    const th_objective_table *introducer = introducer_of(host, task);
    return introducer ? introducer->data_processor : model->data_processor;
}

int data_evidence(const th_host *host, const th_model_table *model, const th_task *task,
                  const th_config *input)
{
    const char *usual = usual_processor(host, model, task);
    const char *named = th_config_string(input, "data_processor");
    const th_plugin *processor = NULL;
    if (!usual || !input || host->find(TH_PLUGIN_DATA, usual, &processor, &(th_error){0}) != TH_OK)
        return 0;
    if (named)
        return is_called(processor, named);
    int count = 0;
    for (const th_config *value = input->first; value; value = value->next)
        count += value->key && key_in(processor->keys, value->key);
    return count;
}

/* Each kind of evidence outweighs all that follow it. */
int64_t th_fitness(const th_host *host, const th_model_table *model, const th_task *task,
                   th_wish wish)
{
    enum { RANKS = 1 << 11 };
    bool is_named = wish.model && strcmp(wish.model, model->plugin.name) == 0;
    const int evidence[] = {
        2 * is_named + (task && wish.task && strcmp(wish.task, task->name) == 0),
        model_evidence(host, model, task, wish.params),
        wish.task ? 0 : data_evidence(host, model, task, wish.input),
        2 * (is_named && task == model->tasks) +
            (task && wish.published_task && strcmp(wish.published_task, task->name) == 0),
        RANKS / 2 + model->precedence + (task ? task->precedence : 0),
    };
    int64_t score = 0;
    for (int i = 0; i < TH_COUNT(evidence); i++)
        score = score * RANKS + th_max(0, th_min(RANKS - 1, evidence[i]));
    return score;
}
