/* trainhost predict CHECKPOINT FILE: an evaluation with no model_dir, whose params come from the
 * checkpoint and the flags. */
#include "../loader/loader.h"
#include "../log.h"
#include "../params/flags.h"
#include "../params/keys.h"
#include "../run/run.h"
#include "commands.h"

#include <string.h>

/* The command's own keys, and those of every data processor that predicts. */
static const th_key *const *flag_tables(th_arena *arena)
{
    const th_key **tables = th_arena_grow(arena, NULL, 0, sizeof(th_key *));
    int count = 0;
    if (tables)
        tables[count++] = predict_keys;
    for (const struct loaded *file = loader_all(TH_PLUGIN_DATA); tables && file; file = file->next)
        if (file->table && ((const th_data_table *)file->table)->predict &&
            (tables = th_arena_grow(arena, tables, count, sizeof(th_key *))))
            tables[count++] = file->table->keys;
    return tables ? th_arena_grow(arena, tables, count, sizeof(th_key *)) : NULL;
}

static void put_text(th_arena *arena, th_config *map, const char *key, const char *text)
{
    th_config_put(map, key, th_config_new(arena, TH_STRING, text, "trainhost"));
}

/* What the training said of how its data is read. */
static th_status recall_input(th_arena *arena, const struct checkpoint *checkpoint,
                              th_config *input, th_error *error)
{
    const th_config *trained = th_config_get(checkpoint->facts.params, "train_input");
    const char *name = th_config_string(trained, "data_processor");
    const th_plugin *plugin;
    TH_TRY(
        loader_find_installed(TH_PLUGIN_DATA, name ? name : "", checkpoint->path, &plugin, error));
    bool predicts = ((const th_data_table *)plugin)->predict;
    if (predicts)
        put_text(arena, input, "data_processor", name);
    for (const th_config *value = trained->first; value; value = value->next) {
        const th_key *key = th_key_find((const th_key *[]){plugin->keys, NULL}, value->key);
        if (predicts && key && key->flags & TH_KEY_INHERITED)
            th_config_put(input, value->key, th_config_copy(arena, value));
    }
    /* So that the predictions are those which the evaluation scored. */
    const th_config *evaluated =
        th_config_first(th_config_get(checkpoint->facts.params, "eval_input"));
    const th_config *length = th_config_get(evaluated ? evaluated : trained, "max_sequence_length");
    if (length)
        th_config_put(input, length->key, th_config_copy(arena, length));
    return TH_OK;
}

static th_status recall_params(th_arena *arena, const struct checkpoint *checkpoint,
                               const char *path, th_config *root, th_error *error)
{
    if (checkpoint->format) {
        put_text(arena, th_config_putf(arena, root, "model", "{}"), "pretrained", path);
        return TH_OK;
    }
    if (checkpoint->foreign)
        return th_fail(error, TH_BAD_INPUT, "%s: trainhost did not write it, so it names no model",
                       path);
    const th_plugin *plugin;
    th_config *model = th_config_copy(arena, th_config_get(checkpoint->facts.params, "model"));
    TH_TRY(loader_find_installed(TH_PLUGIN_MODEL, checkpoint->facts.model, path, &plugin, error));
    put_text(arena, model, "name", plugin->name);
    th_config_put(model, "pretrained", NULL);
    th_config_put(model, "preset", NULL);
    th_config_put(root, "model", model);
    put_text(arena, th_config_find(root, "runconfig"), "checkpoint_path", checkpoint->path);
    return recall_input(arena, checkpoint, th_config_find(root, "eval_input"), error);
}

th_status command_predict(th_arena *arena, char **arguments, th_error *error)
{
    struct flag_rules rules = {flag_tables(arena), .operand = "CHECKPOINT", .needs_operand = true,
                               .second_operand = "FILE"};
    struct flags flags;
    struct checkpoint checkpoint;
    th_config *root = th_config_putf(arena, NULL, NULL,
                                     "{eval_input: {batch_size: 32}, runconfig: {mode: eval, "
                                     "autoload_last_checkpoint: false, logging: WARNING}}");
    if (!rules.tables || !root)
        return th_out_of_memory(error);
    root->file = "trainhost predict";
    TH_TRY(flags_parse(arena, arguments, &rules, &flags, error));
    log_set_level(th_config_find(root, "runconfig"));
    TH_TRY(checkpoint_open_any(&checkpoint, flags.operand, error));
    recall_params(arena, &checkpoint, flags.operand, root, error);
    th_config *input = th_config_find(root, "eval_input");
    put_text(arena, input, "data_dir", flags.second_operand);
    for (const struct override *flag = flags.overrides; flag; flag = flag->next) {
        bool of_the_run = th_key_find((const th_key *[]){run_keys, NULL}, flag->path);
        if (strncmp(flag->path, "set.", strlen("set.")) == 0)
            th_config_set(arena, root, flag->path + strlen("set."), flag->value, error);
        else
            th_config_put(of_the_run ? th_config_find(root, "runconfig") : input, flag->path,
                          flag->value);
    }
    if (error->status == TH_OK)
        predict_params(arena, root, error);
    checkpoint_close(&checkpoint); /* the params point into it */
    return error->status;
}
