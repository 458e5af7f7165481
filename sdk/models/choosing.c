/* Which model and objective the params mean, and the defaults that follow from that. */
#include "tasks.h"

#include <string.h>
#include <trainhost/lora.h>

const th_key th_objective_keys[] = {
    {"name", TH_STRING,
     .help = "An objective plugin's name or path. If unset, it follows from model.name, the "
             "pretrained model and the data."},
    {"task", TH_STRING,
     .help = "For an objective that can train several kinds of head: which, such as classify. If "
             "unset, its teacher's."},
    {0},
};

static void put_default(const th_learner *l, th_config *section, const char *key, const char *text)
{
    if (!th_config_get(section, key))
        th_config_put(section, key, th_config_new(l->arena, TH_STRING, text, NULL));
}

static const th_plugin *find_named(const th_learner *l, th_plugin_kind kind,
                                   const th_config *section, th_error *error)
{
    const char *name = th_config_string(section, "name");
    const th_plugin *plugin = NULL;
    th_error problem = {0};
    if (name && l->host->find(kind, name, &plugin, &problem) != TH_OK)
        th_config_fail(error, section, "name", "%s", problem.message);
    return plugin;
}

static const th_config *objective_section(const th_learner *l)
{
    return th_config_get(l->root, "objective");
}

th_wish th_learner_wish(const th_learner *l)
{
    if (l->model.table)
        return (th_wish){l->model.table->plugin.name, l->model.task ? l->model.task->name : NULL};
    th_error ignored = {0};
    const th_plugin *model = find_named(l, TH_PLUGIN_MODEL, l->params, &ignored);
    const th_objective_table *objective =
        (const void *)find_named(l, TH_PLUGIN_OBJECTIVE, objective_section(l), &ignored);
    const th_task *by_alias =
        model ? th_find_task((const void *)model, th_config_string(l->params, "name")) : NULL;
    const char *task = objective ? objective->task : NULL;
    task = task ? task : th_config_string(objective_section(l), "task");
    if (!task && by_alias)
        task = by_alias->name;
    if (!task && objective)
        task = task_of_others(l, objective);
    const th_config *input = th_config_get(l->root, "train_input");
    return (th_wish){.model = model ? model->name : NULL,
                     .task = task,
                     .params = l->params,
                     .input =
                         input ? input : th_config_first(th_config_get(l->root, "eval_input"))};
}

/* ---- The model */

static const th_task *best_task(const th_host *host, const th_model_table *model, th_wish wish)
{
    const th_task *best = model->tasks;
    for (const th_task *task = best ? best + 1 : NULL; task && task->name; task++)
        if (th_fitness(host, model, task, wish) > th_fitness(host, model, best, wish))
            best = task;
    return best;
}

/* The one model that fits best, if the section has any of its keys. */
static const th_model_table *recognise(const th_host *host, th_wish wish)
{
    const th_model_table *best = NULL, *model;
    int64_t best_score = 0;
    for (int i = 0; (model = (const void *)host->installed(TH_PLUGIN_MODEL, i)); i++) {
        const th_task *task = best_task(host, model, wish);
        if (model_evidence(host, model, task, wish.params) == 0)
            continue;
        int64_t score = th_fitness(host, model, task, wish);
        if (score >= best_score)
            best = score > best_score ? model : NULL;
        best_score = th_max(score, best_score);
    }
    return best;
}

static const char *listed(const th_learner *l, const char *list, const char *item)
{
    return th_arena_printf(l->arena, "%s%s%s", list, *list ? ", " : "", item);
}

static const char *model_names(const th_learner *l)
{
    const char *names = "";
    const th_plugin *plugin;
    for (int i = 0; (plugin = l->host->installed(TH_PLUGIN_MODEL, i)); i++) {
        names = listed(l, names, plugin->name);
        for (const char *const *alias = plugin->aliases; *alias; alias++)
            names = listed(l, names, *alias);
    }
    return names;
}

/* A key that no model has may be why none was recognised, as a misspelt `pretrained` is. */
static void report_unknown_keys(const th_learner *l, th_error *error)
{
    th_config *unknown = th_config_copy(l->arena, l->params);
    const th_model_table *model;
    if (!unknown)
        return;
    unknown->parent = l->params->parent;
    for (int i = 0; (model = (const void *)l->host->installed(TH_PLUGIN_MODEL, i)); i++)
        for (const th_config *value = l->params->first; value; value = value->next)
            if (th_find_model_key(l->host, model, NULL, value->key))
                th_config_put(unknown, value->key, NULL);
    th_config_check(l->arena, unknown, (const th_key *[]){l->common_keys, NULL}, error);
}

static const th_model_table *choose_model(th_learner *l, th_wish wish, th_error *error)
{
    if (th_config_string(l->params, "name"))
        return (const void *)find_named(l, TH_PLUGIN_MODEL, l->params, error);
    const th_model_table *model = recognise(l->host, wish);
    if ((l->recognised = model != NULL))
        return model;
    report_unknown_keys(l, error);
    th_config_fail(error, l->params, "name",
                   "missing, and the other keys do not tell; set it to one of: %s", model_names(l));
    return NULL;
}

/* ---- The task and the objective */

static const char *reason_for_task(const th_learner *l, th_wish wish)
{
    const th_model_table *model = l->model.table;
    const th_task *task = l->model.task, *usual = model->tasks;
    if (wish.task)
        return th_arena_printf(l->arena, "model.name is %s", task->alias);
    if (wish.published_task && strcmp(wish.published_task, task->name) == 0 && task == usual)
        return "the pretrained model has that head";
    if (task == usual)
        return "that is the model's usual one";
    if (model_evidence(l->host, model, task, wish.params) >
        model_evidence(l->host, model, usual, wish.params))
        return "the model section has its keys";
    if (data_evidence(l->host, model, task, wish.input) >
        data_evidence(l->host, model, usual, wish.input))
        return "the data is of that kind";
    return "the pretrained model has that head";
}

/* A task that the model does not list has no keys or alias of the model's. */
static const th_task *choose_task(const th_learner *l, th_wish wish)
{
    const th_model_table *model = l->model.table;
    const th_task *task =
        wish.task ? th_find_task(model, wish.task) : best_task(l->host, model, wish);
    return task ? task : th_arena_copy(l->arena, &(th_task){wish.task}, sizeof *task);
}

/* model.name may be an alias that means a task, and `objective` may name one twice. */
static bool is_consistent(const th_learner *l, const th_config *section, th_error *error)
{
    const char *name = th_config_string(l->params, "name"), *task = l->model.task->name;
    const th_task *by_alias = th_find_task(l->model.table, name);
    if (by_alias && by_alias != l->model.task)
        th_config_fail(error, l->params, "name",
                       "%s is for %s, but the objective is for %s; write %s", name, by_alias->name,
                       task, l->model.table->plugin.name);
    else if (th_config_get(section, "task") && !th_config_is(section, "task", task))
        th_config_fail(error, section, "task", "%s trains only for %s; leave the key out",
                       l->objective->plugin.name, task);
    else
        return true;
    return false;
}

/* The objective that shares the task and has this data processor as its own, as dpo does; or null.
 * Prompts imply none, since any language model can be evaluated on them. */
static const char *objective_for_data(const th_learner *l, const char *processor)
{
    const char *task = l->model.task->name;
    const th_plugin *data = NULL;
    const th_objective_table *objective;
    if (!processor || l->host->find(TH_PLUGIN_DATA, processor, &data, &(th_error){0}) != TH_OK ||
        ((const th_data_table *)data)->prompt)
        return NULL;
    const char *usual = usual_processor(l->host, l->model.table, l->model.task);
    if (!usual || strcmp(usual, data->name) == 0)
        return NULL;
    for (int i = 0; (objective = (const void *)l->host->installed(TH_PLUGIN_OBJECTIVE, i)); i++)
        if (objective->task && strcmp(objective->task, task) == 0 && objective->data_processor &&
            strcmp(objective->data_processor, data->name) == 0)
            return objective->plugin.name;
    return NULL;
}

static void infer_objective(th_learner *l, th_config *section, th_wish wish)
{
    const char *by_data = objective_for_data(l, th_config_string(wish.input, "data_processor"));
    l->inferred = by_data                          ? "the data is of that kind"
                  : th_config_get(section, "task") ? "objective.task is that"
                                                   : reason_for_task(l, wish);
    put_default(l, section, "name", by_data ? by_data : l->model.task->name);
}

static bool choose_objective(th_learner *l, th_wish wish, th_error *error)
{
    if (!objective_section(l))
        th_config_put(l->root, "objective", th_config_new(l->arena, TH_MAP, NULL, NULL));
    th_config *section = th_config_find(l->root, "objective");
    if (!(l->model.task = choose_task(l, wish)) || !section)
        return false;
    const char *task = l->model.task->name;
    if (!th_config_get(section, "name"))
        infer_objective(l, section, wish);
    if (!th_config_string(section, "name"))
        th_config_check(l->arena, section, (const th_key *[]){th_objective_keys, NULL}, error);
    if (!(l->objective = (const void *)find_named(l, TH_PLUGIN_OBJECTIVE, section, error)))
        return false;
    bool introduces = strcmp(l->objective->plugin.name, task) == 0;
    if (!(l->introducer = introduces ? l->objective : introducer_of(l->host, l->model.task))) {
        th_config_fail(error, section, "task", "no installed objective introduces %s", task);
        return false;
    }
    if (!th_config_is(section, "name", task)) /* so that a checkpoint says which head it has */
        put_default(l, section, "task", task);
    return is_consistent(l, section, error);
}

static bool refuse_objective(const th_learner *l, th_error *error)
{
    bool is_given = th_config_length(objective_section(l)) > 0;
    if (is_given)
        th_config_fail(error, l->root, "objective",
                       "the model %s has a loss of its own; remove this section",
                       l->model.table->plugin.name);
    return !is_given;
}

/* ---- Keys */

static const th_key *gather_keys(const th_learner *l)
{
    const th_key *tables[] = {l->model.table->plugin.keys,
                              l->model.task ? l->model.task->keys : NULL,
                              l->introducer ? l->introducer->model_keys : NULL};
    th_key *all = NULL;
    int count = 0;
    for (int i = 0; i < TH_COUNT(tables); i++)
        for (const th_key *key = tables[i]; key && key->name; key++) {
            if (!(all = th_arena_grow(l->arena, all, count, sizeof *all)))
                return NULL;
            all[count++] = *key;
        }
    return th_arena_grow(l->arena, all, count, sizeof *all);
}

/* The keys of a task's head may be written under `objective`, but are kept in `model`. */
static void move_head_keys(const th_learner *l, th_error *error)
{
    th_config *section = th_config_find(l->root, "objective");
    for (const th_key *key = l->introducer->model_keys; key && key->name; key++) {
        const th_config *value = th_config_get(section, key->name);
        const th_config *other = th_config_get(l->params, key->name);
        th_config *copy = value ? th_config_copy(l->arena, value) : NULL;
        if (!copy)
            continue;
        if (other && !th_config_equal(value, other))
            th_config_fail(error, value, NULL, "contradicts model.%s; keep one", key->name);
        copy->spelling = th_arena_printf(l->arena, "objective.%s", key->name);
        th_config_put(l->params, key->name, copy);
        th_config_put(section, key->name, NULL);
    }
}

/* The user may give one member of a map such as moe_params, and keep the others. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tables of keys */
static void fill_map(th_arena *arena, th_config *map, const th_key *keys, const th_config *defaults)
{
    for (const th_config *value = defaults ? defaults->first : NULL; value && value->key;
         value = value->next) {
        const th_key *key = key_in(keys, value->key);
        th_config *given = th_config_find(map, value->key);
        if (key && given && given->type == TH_MAP && th_has_identity_members(key))
            fill_map(arena, given, key->members, value);
        if (!key || th_config_get(map, value->key))
            continue;
        th_config *copy = th_config_copy(arena, value);
        if (copy)
            copy->file = NULL;
        th_config_put(map, value->key, copy);
    }
}

static void add_defaults(const th_learner *l, const th_config *defaults)
{
    fill_map(l->arena, l->params, l->model.keys, defaults);
}

/* The user may give one of an adapter's settings, such as its dropout, and keep the others. */
static void add_published_adapter(const th_learner *l, const th_config *published)
{
    const th_config *adapter = th_config_get(published, "lora_params");
    if (adapter && !th_config_get(l->params, "lora_params"))
        th_config_putf(l->arena, l->params, "lora_params", "{}");
    th_config *given = th_config_find(l->params, "lora_params");
    if (adapter && given && given->type == TH_MAP)
        fill_map(l->arena, given, th_lora_keys, adapter);
}

void th_add_model_defaults(th_learner *l, const char *yaml, const char *origin, th_error *error)
{
    th_config *defaults = NULL;
    if (!l->model.keys || th_config_parse(l->arena, yaml, origin, &defaults, error) != TH_OK)
        return;
    if (!l->data_vocabulary)
        l->data_vocabulary = th_config_integer(defaults, "vocab_size");
    add_defaults(l, defaults);
}

/* ---- Presets */

static bool are_all_given(const char *keys, const th_config *params, const th_config *more)
{
    for (int length; *keys; keys += length + (keys[length] != '\0')) {
        length = (int)strcspn(keys, "|");
        th_path key = th_path_of("%.*s", length, keys);
        if (!th_config_find(params, key.text) && !th_config_find(more, key.text))
            return false;
    }
    return true;
}

/* The architecture that model.name implies, as llama does. `chosen` is model.preset's keys, or
 * null. A checkpoint of the same name keeps the values that it has: in release 0.1 a name implied
 * none. */
static void apply_preset_of_name(const th_learner *l, const th_config *chosen)
{
    const char *name = th_config_string(l->params, "name");
    const th_preset *preset = preset_named(l->model.table, name);
    if (!preset || !preset->defining_keys ||
        are_all_given(preset->defining_keys, l->params, chosen))
        return;
    const th_config *earlier = th_config_get(l->earlier, "model");
    const th_config *defaults = th_config_putf(l->arena, NULL, NULL, "%s", preset->params);
    th_config *missing = th_config_new(l->arena, TH_MAP, NULL, NULL);
    for (const th_config *value = defaults ? defaults->first : NULL; value; value = value->next) {
        const th_config *kept =
            th_config_is(earlier, "name", name) ? th_config_get(earlier, value->key) : NULL;
        if (!th_config_find(l->params, value->key))
            th_config_put(missing, value->key, th_config_copy(l->arena, kept ? kept : value));
    }
    add_defaults(l, missing);
    l->host->log(TH_INFO, "model.name: %s gives the defaults %s", name,
                 th_config_json(l->arena, missing));
}

static const char *preset_names(const th_learner *l, const th_model_table *model, const char *names)
{
    for (const th_preset *preset = model->presets; preset && preset->name; preset++)
        names = listed(l, names, preset->name);
    return names;
}

static void refuse_preset(const th_learner *l, const char *name, th_error *error)
{
    const char *known = l->recognised ? "" : preset_names(l, l->model.table, "");
    const th_plugin *plugin;
    for (int i = 0; l->recognised && (plugin = l->host->installed(TH_PLUGIN_MODEL, i)); i++)
        known = preset_names(l, (const void *)plugin, known);
    if (l->recognised)
        th_config_fail(error, l->params, "preset", "there is no preset \"%s\"; there are: %s", name,
                       known);
    else
        th_config_fail(error, l->params, "preset", "%s has no preset \"%s\"; it has: %s",
                       th_config_string(l->params, "name"), name, *known ? known : "none");
}

static bool apply_preset(th_learner *l, th_error *error)
{
    const char *name = th_config_string(l->params, "preset");
    const th_preset *preset = preset_named(l->model.table, name);
    th_config *defaults = NULL;
    if (name && !preset) {
        refuse_preset(l, name, error);
        return false;
    }
    if (preset)
        th_config_parse(l->arena, preset->params, "model.preset", &defaults, error);
    apply_preset_of_name(l, defaults);
    add_defaults(l, defaults);
    return true;
}

/* ---- All together */

/* Whether model.name means an architecture, as llama does, that the published model lacks. A
 * checkpoint of that name goes on as it began. */
static bool name_contradicts(const th_learner *l, const th_model_table *model,
                             const th_config *published)
{
    const char *name = th_config_string(l->params, "name");
    const th_preset *preset = preset_named(model, name);
    return preset && preset->defining_keys && !th_config_is(published, "name", name) &&
           !th_config_is(th_config_get(l->earlier, "model"), "name", name);
}

/* Gives the plugin that the published keys name, unless the params name another that has the same
 * family. */
static const th_model_table *choose_published(th_learner *l, const th_config *published,
                                              th_wish *wish, th_error *error)
{
    const th_config *named = th_config_get(l->params, "name") ? l->params : published;
    const th_model_table *model = (const void *)find_named(l, TH_PLUGIN_MODEL, named, error);
    if (!model || (th_kept_family(l->host, model, &wish->published_task) &&
                   !name_contradicts(l, model, published)))
        return model;
    const th_model_table *own = (const void *)find_named(l, TH_PLUGIN_MODEL, published, error);
    const th_family *family = own ? th_kept_family(l->host, own, &(const char *){NULL}) : NULL;
    th_config_fail(error, l->params, "name", "%s is a %s model; leave the name out",
                   th_config_string(l->params, "pretrained"),
                   family ? family->model_type : th_config_string(published, "name"));
    return NULL;
}

static void name_model(const th_learner *l, const th_config *published)
{
    const char *name = th_config_string(published, "name");
    bool is_plain =
        name && !th_find_task(l->model.table, name) && !(l->model.task && l->model.task->alias);
    put_default(l, l->params, "name",
                is_plain ? name : th_saved_name(l->model.table, l->model.task));
}

bool th_choose_learner(th_learner *l, const th_config *published, th_error *error)
{
    const th_config *section = objective_section(l);
    if (section && section->type != TH_MAP) {
        th_config_fail(error, section, NULL, "expected a section, as in objective: {name: %s}",
                       section->text ? section->text : "NAME");
        return false;
    }
    th_wish wish = th_learner_wish(l);
    l->written = th_config_copy(l->arena, l->root);
    const th_model_table *model =
        published ? choose_published(l, published, &wish, error) : choose_model(l, wish, error);
    l->model = (th_instance){l->model.name, model, .params = l->params};
    if (!model || !(model->build ? refuse_objective(l, error) : choose_objective(l, wish, error)) ||
        !(l->model.keys = gather_keys(l)))
        return false;
    name_model(l, published);
    if (l->introducer)
        move_head_keys(l, error);
    add_defaults(l, published);
    add_published_adapter(l, published);
    fill_map(l->arena, l->params, l->common_keys, published);
    th_labels_get(l->host, l->arena, &l->first_labels, error);
    return published || apply_preset(l, error);
}

void th_forget_choice(th_learner *l)
{
    th_config_put(l->root, "model", th_config_copy(l->arena, th_config_get(l->written, "model")));
    th_config_put(l->root, "objective",
                  th_config_copy(l->arena, th_config_get(l->written, "objective")));
    *l = (th_learner){l->host,        l->arena,  l->root, th_config_find(l->root, "model"),
                      l->common_keys, l->earlier};
}

const char *th_learner_processor(const th_learner *l)
{
    if (!l->objective || !l->introducer)
        return l->model.table ? l->model.table->data_processor : NULL;
    return l->objective->data_processor ? l->objective->data_processor
                                        : l->introducer->data_processor;
}

bool th_processor_implies_task(const th_learner *l, const th_plugin *processor)
{
    const th_model_table *model = l->model.table;
    for (const th_task *task = l->inferred ? model->tasks : NULL; task && task->name; task++) {
        const char *usual = usual_processor(l->host, model, task);
        if (task != l->model.task && usual && strcmp(usual, processor->name) == 0)
            return strcmp(th_learner_processor(l), usual) != 0;
    }
    return l->inferred && objective_for_data(l, processor->name);
}
