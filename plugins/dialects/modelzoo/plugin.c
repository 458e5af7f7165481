/* The params files of the Cerebras Model Zoo, releases 1.6 to 2.10. */
#include "zoo.h"

#include <string.h>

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
    return processor_declares(z, processor, value->key);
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

static void convert_keys(struct zoo *z)
{
    static const char *const sections[] = {"model", "optimizer", "train_input", "eval_input",
                                           "runconfig"};
    apply_rules(z, z->root, "/");
    apply_rules(z, th_config_find(th_config_get(z->root, "model"), "moe"), "moe");
    apply_rules(z, th_config_find(th_config_get(z->root, "model"), "moe_params"), "moe");
    if (z->is_gptj)
        apply_rules(z, th_config_find(z->root, "model"), "model(gptj)");
    if (z->task)
        apply_rules(z, th_config_find(z->root, "model"),
                    th_arena_printf(z->arena, "model(%s)", z->task->name));
    for (int i = 0; i < TH_COUNT(sections); i++)
        apply_rules(z, th_config_find(z->root, sections[i]), sections[i]);
    apply_rules(z, th_config_find(th_config_get(z->root, "model"), "lora_params"), "lora_params");
    th_config *phases = th_config_find(th_config_get(z->root, "optimizer"), "learning_rate");
    prefer_steps(z, phases);
    apply_rules(z, phases, "learning_rate");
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
    const th_config *batch = th_config_get(th_config_get(z->root, "train_input"), "batch_size");
    if (is_among("eval eval_all", th_config_string(run, "mode")) || !batch)
        return;
    if (th_config_bool(run, "enable_distributed") && batch->line)
        warn_of(z, batch,
                "with enable_distributed the Model Zoo gave this batch to each GPU, but here all "
                "replicas share it; multiply it by their number to train as before");
    const th_config *batches =
        th_config_get(th_config_get(z->root, "optimizer"), "grad_accum_steps");
    if (batches && batches->number > 1 && is_among("CSX", th_config_string(run, "target_device")))
        warn_of(z, batches,
                "the Model Zoo ignores this on CSX; set it to 1 for the batch that it had there");
}

/* Its files for BERT's tasks and for DPO name no checkpoint, and leave that to the command line. */
static bool fine_tunes(const struct zoo *z)
{
    const th_config *run = th_config_get(z->root, "runconfig");
    return z->has_zoo_data && (has_other_task(z) || z->is_dpo ||
                               th_config_bool(run, "disable_strict_checkpoint_loading"));
}

static th_status settle(th_translation *run, th_error *error)
{
    struct zoo z = {run, run->arena, run->root, error};
    TH_TRY(convert_dpo(&z));
    TH_TRY(convert_dpr(&z));
    TH_TRY(identify(&z));
    refuse_trainer_flag(&z);
    settle_fit(&z);
    check_fake_data(&z);
    convert_decoder(&z);
    convert_keys(&z);
    convert_values(&z);
    add_release_defaults(&z);
    warn_of_surprises(&z);
    run->fine_tunes = fine_tunes(&z);
    return error->status;
}

/* Release 1.8 has the wafer's strategy as a word after CSX. */
static void respell(th_arena *arena, const char **arguments)
{
    if (is_among("CSX", arguments[0]) && is_among("pipeline weight_streaming", arguments[1]))
        arguments[1] = th_arena_printf(arena, "--execution_strategy=%s", arguments[1]);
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
        .respell = respell,
        .refuse_checkpoint = refuse_checkpoint,
    };
    return &table.plugin;
}
