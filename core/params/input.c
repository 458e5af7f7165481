/* The train_input and eval_input sections. */
#include "../loader/host.h"
#include "../loader/loader.h"
#include "../loader/tokenizers.h"
#include "keys.h"
#include "setup.h"

static void default_to(th_arena *arena, th_config *section, const char *key, const char *text)
{
    if (text && !th_config_get(section, key))
        th_config_put(section, key, th_config_new(arena, TH_STRING, text, NULL));
}

static bool find_processor(struct setup *setup, struct input *input, th_error *error)
{
    const th_model_table *model = setup->model.table;
    const char *name = th_config_string(input->params, "data_processor");
    if (!name && setup->train.table)
        name = th_config_string(setup->train.params, "data_processor");
    if (!name && model)
        name = model->data_processor;
    if (!name && model)
        th_config_fail(error, input->params, "data_processor", "missing; set it to one of: %s",
                       loader_names(TH_PLUGIN_DATA, ", ", false));
    const th_plugin *plugin = NULL;
    th_error problem = {0};
    if (name && loader_find(TH_PLUGIN_DATA, name, &plugin, &problem) != TH_OK &&
        th_config_get(input->params, "data_processor"))
        th_config_fail(error, input->params, "data_processor", "%s", problem.message);
    else if (problem.status != TH_OK)
        th_fail(error, problem.status, "%s", problem.message);
    input->table = (const th_data_table *)plugin;
    return plugin != NULL;
}

/* A switch that is on for training alone, unless it is written. */
static bool training_switch(const struct input *input, const char *key)
{
    return th_config_get(input->params, key) ? th_config_bool(input->params, key) : input->training;
}

static void read_keys(const struct setup *setup, struct input *input, th_error *error)
{
    const th_config *params = input->params;
    const th_config *drop = th_config_get(params, "drop_last");
    const th_config *synonym = th_config_get(params, "drop_last_batch");
    if (drop && synonym && !th_config_equal(drop, synonym))
        th_config_fail(error, synonym, NULL, "contradicts drop_last; keep one");
    input->drop_last = training_switch(input, drop ? "drop_last" : "drop_last_batch");
    input->shuffle = training_switch(input, "shuffle");
    input->batch_size = th_config_integer(params, "batch_size");
    input->shuffle_seed = th_config_get(params, "shuffle_seed")
                              ? (uint64_t)th_config_integer(params, "shuffle_seed")
                              : setup->seed;
}

bool input_create(struct setup *setup, struct input *input, const char *section, th_error *error)
{
    input->training = input == &setup->train;
    input->params = setup_section(setup, section, error);
    if (!input->params || !find_processor(setup, input, error))
        return false;
    if (!input->training)
        default_to(setup->arena, input->params, "batch_size",
                   setup->train.batch_size ? th_config_string(setup->train.params, "batch_size")
                                           : NULL);
    const th_key *tables[] = {input_keys, input->table->plugin.keys, NULL};
    bool sound = th_config_check(setup->arena, input->params, tables, error);
    default_to(setup->arena, input->params, "data_processor", input->table->plugin.name);
    read_keys(setup, input, error);
    if (!sound)
        return false;

    char defaults[TH_MODEL_DEFAULTS_BYTES] = "";
    th_data_request request = {input->params, input->training, setup->seed, setup->model_dir};
    const char *named = th_config_string(input->params, "tokenizer");
    if ((named ? tokenizer_open(named, &request.tokenizer, error)
               : tokenizer_assumed(&request.tokenizer, error)) != TH_OK)
        return false;
    th_error problem = {0};
    th_status status = input->table->create(&host, &request, &input->dataset, defaults, &problem);
    if (status != TH_OK)
        th_fail(error, status, "%s", problem.message);
    model_add_defaults(setup, defaults, input->table->plugin.name, error);
    return input->created = status == TH_OK;
}

void input_fit_model(const struct setup *setup, struct input *input, th_error *error)
{
    int64_t longest = setup->model.info.max_length;
    int64_t asked = th_config_integer(input->params, "max_sequence_length");
    if (asked > longest && longest > 0)
        th_config_fail(error, input->params, "max_sequence_length",
                       "%lld is more than the %lld positions that the model has; lower it, or give "
                       "the model more",
                       (long long)asked, (long long)longest);
    input->length = asked ? asked : longest;
}

th_status input_load(struct input *input, th_error *error)
{
    TH_TRY(
        input->table->load(input->dataset, input->fields, input->field_count, &input->info, error));
    int64_t samples = input->info.samples;
    if (samples < 1)
        return th_config_fail(error, input->params, NULL, "the data has no samples; give it more");
    if (input_batches(input, 0) == 0)
        return th_config_fail(error, input->params, "batch_size",
                              "the data has %lld sample%s, fewer than one batch of %lld; give it "
                              "more data, or lower batch_size",
                              (long long)samples, samples == 1 ? "" : "s",
                              (long long)input->batch_size);
    return TH_OK;
}

int64_t input_batches(const struct input *input, int64_t from)
{
    int64_t samples = th_max(0, input->info.samples - from);
    return input->drop_last ? samples / input->batch_size
                            : th_divide_up(samples, input->batch_size);
}
