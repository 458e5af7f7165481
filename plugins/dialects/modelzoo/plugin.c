/* The params files of the Cerebras Model Zoo, releases 1.6 to 2.10. */
#include "zoo.h"

#include <stdlib.h>
#include <string.h>

#define ROOT_VARIABLE "$MODELZOO_ROOT"

static th_status arrange(th_translation *run, const th_config *options, th_error *error)
{
    const char *part = th_config_string(options, "config");
    if (part && !th_config_find(th_config_get(run->root, part), "model"))
        return th_config_fail(error, run->root, part, "--config names it, but it has no model");
    if (part)
        run->root = th_config_copy(run->arena, th_config_get(run->root, part));
    if (!th_config_find(run->root, "trainer"))
        return TH_OK;
    return arrange_trainers(run, options, error);
}

static bool is_declared(const struct zoo *z, const char *place, const th_config *value)
{
    if (strcmp(place, "model") == 0)
        return model_declares(z, value->key);
    if (!is_among("*_input", place))
        return false;
    const char *name = th_config_string(value->parent, "data_processor");
    if (!name && is_among("eval_input", place))
        name = th_config_string(th_config_get(z->root, "train_input"), "data_processor");
    const th_plugin *processor = installed_plugin(z, TH_PLUGIN_DATA, name);
    if (name && !is_among("MNIST*", name) && !is_zoo_processor(name))
        return processor != NULL;
    return declares(z, TH_PLUGIN_DATA, processor, value->key);
}

/* To a map, or to each of a list. A phase's place is named after its scheduler. */
static void apply_rules(struct zoo *z, th_config *map, const char *place)
{
    const char *scheduler = th_config_string(map, "scheduler");
    if (scheduler)
        place = th_arena_printf(z->arena, "%s(%s)", place, scheduler);
    for (th_config *value = map ? map->first : NULL, *next; value; value = next) {
        next = value->next;
        if (!value->key)
            apply_rules(z, value, place);
        else if (has_rule(section_rules, place, value->key) && !is_declared(z, place, value))
            apply_rule(z, section_rules, place, value);
    }
}

static void expand_root(struct zoo *z, th_config *value)
{
    for (th_config *child = value->first; child; child = child->next)
        expand_root(z, child);
    if (!value->text || strncmp(value->text, ROOT_VARIABLE, strlen(ROOT_VARIABLE)) != 0)
        return;
    const char *folder = getenv(&ROOT_VARIABLE[1]);
    if (folder)
        value->text =
            th_arena_printf(z->arena, "%s%s", folder, value->text + strlen(ROOT_VARIABLE));
    else if (!th_config_bool(th_config_get(z->root, "runconfig"), "synthetic"))
        warn_of(z, value, "set the variable MODELZOO_ROOT to a checkout's src/cerebras/modelzoo");
}

static void convert_experts(struct zoo *z, th_config *model)
{
    static const char *const names[] = {"moe", "moe_params"};
    for (int i = 0; i < TH_COUNT(names); i++) {
        const th_config *mixture = th_config_get(model, names[i]);
        if (model_declares(z, names[i]))
            continue;
        if (mixture && (mixture->type != TH_MAP || th_config_number(mixture, "num_experts") > 1))
            th_config_fail(z->error, mixture, NULL, "mixtures of experts are not supported");
        if (th_config_find(model, names[i]))
            th_config_put(model, names[i], NULL);
    }
}

static void convert_init_method(struct zoo *z, th_config *run)
{
    const th_config *method = th_config_find(run, "init_method");
    if (!method)
        return;
    th_config *address =
        is_among("tcp://*", method->text) ? th_config_copy(z->arena, method) : NULL;
    if (address) {
        address->text += strlen("tcp://");
        th_config_put(run, "dist_addr", address);
    } else if (method->type != TH_NULL && !is_among("env://", method->text)) {
        th_config_fail(z->error, method, NULL, "expected env:// or tcp://HOST:PORT");
    }
    th_config_put(run, "init_method", NULL);
}

/* Releases 1.x turn clipping off with a 0. */
static void drop_zero(th_config *optimizer, const char *key)
{
    const th_config *limit = th_config_get(optimizer, key);
    if (limit && limit->line && limit->type & (TH_INTEGER | TH_NUMBER) && limit->number == 0)
        th_config_put(optimizer, key, NULL);
}

/* The limits of a search for the best size are for Cerebras's compiler. */
static void convert_search(struct zoo *z, th_config *input)
{
    for (th_config *set = input && input->type == TH_LIST ? input->first : NULL; set;
         set = set->next)
        convert_search(z, set);
    const th_config *micro = th_config_get(input, "micro_batch_size");
    if (th_config_find(micro, "explore"))
        th_config_put(input, "micro_batch_size", value_like(z, micro, "explore"));
}

/* Python's logging has other names for some levels. */
static void convert_levels(struct zoo *z, th_config *run)
{
    static const char *const twins[][2] = {
        {"WARN", "WARNING"}, {"FATAL", "CRITICAL"}, {"NOTSET", "0"}};
    static const char *const keys[] = {"logging", "chief_logging_level", "streamer_logging_level"};
    for (int k = 0; k < TH_COUNT(keys); k++)
        for (int i = 0; i < TH_COUNT(twins); i++)
            if (is_among(twins[i][0], th_config_string(run, keys[k])))
                th_config_put(run, keys[k],
                              value_like(z, th_config_get(run, keys[k]), twins[i][1]));
}

/* There it is for one input, and here for all. */
static void check_fake_data(struct zoo *z)
{
    const th_config *run = th_config_get(z->root, "runconfig");
    const th_config *train = th_config_get(z->root, "train_input");
    const th_config *sets = th_config_get(z->root, "eval_input");
    const char *mode = th_config_string(run, "mode");
    bool trains_on_fakes = th_config_bool(train, "use_fake_data");
    if (!train || th_config_bool(run, "synthetic"))
        return;
    for (const th_config *set = th_config_first(sets); set; set = th_config_next(sets, set)) {
        if (th_config_bool(set, "use_fake_data") == trains_on_fakes)
            continue;
        if (trains_on_fakes && !is_among("train", mode))
            warn_of(z, th_config_get(train, "use_fake_data"),
                    "makes the evaluation's samples random too");
        if (!trains_on_fakes && !is_among("eval eval_all", mode))
            th_config_fail(
                z->error, set, "use_fake_data",
                "would make the training's samples random too; remove it, or give --synthetic");
    }
}

/* A file's own trainer is gone by now, so this one is a flag's. */
static void refuse_trainer_flag(struct zoo *z)
{
    const th_config *value = th_config_find(z->root, "trainer");
    while (value && !value->file)
        value = value->first;
    if (value)
        th_config_fail(z->error, value, NULL,
                       "the file has no trainer; give the key's path in the five sections, as in "
                       "runconfig.max_steps");
}

static void warn_of_surprises(struct zoo *z)
{
    const th_config *run = th_config_get(z->root, "runconfig");
    const th_config *model = th_config_get(z->root, "model");
    const th_config *batch = th_config_get(th_config_get(z->root, "train_input"), "batch_size");
    if (is_among("eval eval_all", th_config_string(run, "mode")) || !batch)
        return;
    if (th_config_bool(run, "enable_distributed") && batch->line)
        warn_of(z, batch,
                "with enable_distributed the Model Zoo gave this batch to each GPU, but here all "
                "replicas share it; multiply it by their number to train as before");
    bool fine_tunes = z->has_zoo_data && z->model && is_among("bert/*", z->model->name);
    if (!fine_tunes || th_config_get(run, "checkpoint_path") || th_config_get(model, "pretrained"))
        return;
    th_remark *warning = remark(z, TH_WARNING,
                                "This file is for fine-tuning, but it starts from random weights; "
                                "give --checkpoint_path, or set model.pretrained");
    if (warning)
        warning->without_checkpoint = true;
}

static th_status settle(th_translation *run, th_error *error)
{
    static const char *const sections[] = {"model", "optimizer", "train_input", "eval_input",
                                           "runconfig"};
    struct zoo z = {run, run->arena, run->root, error};
    TH_TRY(identify(&z));
    refuse_trainer_flag(&z);
    check_fake_data(&z);
    apply_rules(&z, z.root, "/");
    for (int i = 0; i < TH_COUNT(sections); i++)
        apply_rules(&z, th_config_find(z.root, sections[i]), sections[i]);
    th_config *model = th_config_find(z.root, "model");
    th_config *optimizer = th_config_find(z.root, "optimizer");
    apply_rules(&z, th_config_find(model, "lora_params"), "lora_params");
    prefer_steps(&z, th_config_find(optimizer, "learning_rate"));
    apply_rules(&z, th_config_find(optimizer, "learning_rate"), "learning_rate");
    convert_experts(&z, model);
    join_pairs(&z, optimizer);
    drop_zero(optimizer, "max_gradient_norm");
    drop_zero(optimizer, "max_gradient_value");
    convert_search(&z, th_config_find(z.root, "train_input"));
    convert_search(&z, th_config_find(z.root, "eval_input"));
    convert_init_method(&z, th_config_find(z.root, "runconfig"));
    convert_levels(&z, th_config_find(z.root, "runconfig"));
    expand_root(&z, z.root);
    add_release_defaults(&z);
    warn_of_surprises(&z);
    return error->status;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_dialect_table table = {
        {TH_PLUGIN_HEADER(th_dialect_table, TH_PLUGIN_DIALECT), .name = "modelzoo",
         .summary = "Reads the params and flags of the Cerebras Model Zoo.", .keys = release_keys},
        .arrange = arrange,
        .settle = settle,
        .describe = describe,
        .flags = zoo_flags,
    };
    return &table.plugin;
}
