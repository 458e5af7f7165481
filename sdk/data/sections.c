/* Input sections that the user does not write: for --synthetic, validation_split and predictions.
 */
#include <trainhost/private/inputs.h>

#include <string.h>
#include <trainhost/files.h>

/* ---- Random samples that make the same model */

/* Its keys are still checked, so that the file runs once its data exists. A processor that is not
 * installed may be someone's Python. */
static const th_plugin *check_as_written(th_learner *learner, const th_key *common,
                                         th_config *params, th_error *error)
{
    const char *name = th_config_string(params, "data_processor");
    const th_plugin *plugin = NULL;
    if (!name || learner->host->find(TH_PLUGIN_DATA, name, &plugin, &(th_error){0}) != TH_OK)
        return NULL;
    const th_key *tables[] = {common, plugin->keys, NULL};
    th_config *copy = th_config_copy(learner->arena, params);
    if (!copy)
        return NULL;
    copy->parent = params->parent;
    copy->next = params->next;
    for (const th_key *const *table = tables; *table; table++)
        for (const th_key *key = *table; key->name; key++)
            if (key->flags & TH_KEY_REQUIRED && !th_config_get(copy, key->name))
                th_config_putf(learner->arena, copy, key->name, "1");
    th_config_check(learner->arena, copy, tables, error);
    return plugin;
}

/* The tokenizer gives the model its default vocabulary, so it stays if it is at hand. */
static void keep_tokenizer(th_learner *learner, th_config *params, const th_plugin *written)
{
    const th_config *given = th_config_get(params, "tokenizer");
    given = given ? given : th_config_get(params, "vocab_file");
    bool takes_one = written && th_key_find((const th_key *[]){written->keys, NULL}, "tokenizer");
    bool is_needed = !th_config_get(learner->params, "vocab_size");
    const char *name = given && given->text ? given->text : takes_one ? "bytes" : "";
    bool at_hand = th_path_exists(name) || th_is_address(name) || strcmp(name, "bytes") == 0;
    th_config_put(params, "tokenizer",
                  is_needed && at_hand ? th_config_new(learner->arena, TH_STRING, name, NULL)
                                       : NULL);
}

void th_make_synthetic(th_learner *learner, const th_key *common, th_config *params,
                       th_error *error)
{
    static const th_key of_real_data[] = {{"buckets"}, {"repeat"}, {"num_samples"}, {0}};
    const th_plugin *synthetic = NULL;
    if (th_config_is(params, "data_processor", TH_SYNTHETIC_PROCESSOR) ||
        learner->host->find(TH_PLUGIN_DATA, TH_SYNTHETIC_PROCESSOR, &synthetic, error) != TH_OK)
        return;
    keep_tokenizer(learner, params, check_as_written(learner, common, params, error));
    for (const th_config *value = params->first, *next; value; value = next) {
        next = value->next;
        if (value->type == TH_BOOL && value->integer) /* a switch that the model may share */
            th_add_model_defaults(learner,
                                  th_arena_printf(learner->arena, "{%s: true}", value->key),
                                  TH_SYNTHETIC_PROCESSOR, error);
        if (!th_key_find((const th_key *[]){common, synthetic->keys, NULL}, value->key) ||
            th_key_find((const th_key *[]){of_real_data, NULL}, value->key))
            th_config_put(params, value->key, NULL);
    }
    th_config_put(params, "data_processor",
                  th_config_new(learner->arena, TH_STRING, TH_SYNTHETIC_PROCESSOR, NULL));
}

/* ---- validation_split */

th_config *th_held_out_section(th_arena *arena, th_loaded_input train, th_config *written)
{
    const th_config *length = th_config_get(train.params, "max_sequence_length");
    if (written && length && !th_config_get(written, length->key)) /* predict looks for it there */
        th_config_put(written, length->key, th_config_copy(arena, length));
    th_config *params = th_config_copy(arena, written ? written : train.params);
    th_config *root = th_config_new(arena, TH_MAP, NULL, NULL);
    if (!params || !root)
        return NULL;
    if (!written)
        params->first = NULL;
    for (const th_config *value = train.params->first; value; value = value->next) {
        bool of_processor =
            th_key_find((const th_key *[]){train.table->plugin.keys, NULL}, value->key);
        if ((of_processor || value == length) && !th_config_get(params, value->key))
            th_config_put(params, value->key, th_config_copy(arena, value));
    }
    bool has_others = !written && th_config_get(train.params->parent, "eval_input");
    th_config_put(root, has_others ? "validation" : "eval_input", params);
    return params;
}

/* ---- Predictions */

static void put_unless_set(th_arena *arena, th_config *input, const th_config *value)
{
    if (value && !th_config_find(input, value->key))
        th_config_put(input, value->key, th_config_copy(arena, value));
}

/* So that the predictions are those which the evaluation scored. */
const th_config *th_trained_length(const th_config *params)
{
    const th_config *evaluated = th_config_first(th_config_get(params, "eval_input"));
    return th_config_get(evaluated ? evaluated : th_config_get(params, "train_input"),
                         "max_sequence_length");
}

/* As in any eval_input, the inherited keys come after its own. */
static void inherit_keys(th_arena *arena, const th_plugin *processor, const th_config *trained,
                         th_config *input)
{
    for (const th_config *value = trained->first; value; value = value->next) {
        const th_key *key = th_key_find((const th_key *[]){processor->keys, NULL}, value->key);
        if (key && key->flags & TH_KEY_INHERITED)
            put_unless_set(arena, input, value);
    }
}

th_status th_inherit_from_training(const th_host *host, th_arena *arena, const th_config *params,
                                   const char *origin, th_config *input, th_error *error)
{
    const th_config *trained = th_config_get(params, "train_input");
    const char *name = th_config_string(trained, "data_processor");
    const th_plugin *plugin;
    TH_TRY(th_find_installed(host, TH_PLUGIN_DATA, name ? name : "", origin, &plugin, error));
    const th_data_table *table = (const th_data_table *)plugin;
    if (table->predict && !table->prompt && !table->evaluator) /* else the file decides */ {
        put_unless_set(arena, input, th_config_get(trained, "data_processor"));
        inherit_keys(arena, plugin, trained, input);
    }
    return TH_OK;
}

/* Positions, and a list that stands for a header, describe only the training's own files. */
static bool maps_names(const th_config *columns)
{
    const th_config *entry = columns && columns->type == TH_MAP ? columns->first : NULL;
    return th_config_first(entry) && th_config_first(entry)->type != TH_INTEGER;
}

void th_inherit_for_prompts(th_arena *arena, const th_plugin *processor, const th_config *trained,
                            th_config *input)
{
    bool has_own = th_config_find(input, "columns");
    if (th_config_is(trained, "data_processor", processor->name))
        inherit_keys(arena, processor, trained, input);
    if (has_own)
        return;
    const th_config *given = th_config_get(trained, "columns");
    th_config *columns = maps_names(given) ? th_config_copy(arena, given) : NULL;
    if (columns)
        columns->file = NULL; /* as a default, so that a file need not have them */
    th_config_put(input, "columns", columns);
}
