/* One input: choosing, creating and loading its data processor. */
#include "input.h"
#include "../base/log.h"
#include "../loader/loader.h"
#include "../params/keys.h"

#include <string.h>

static void default_to(th_arena *arena, th_config *section, const char *key, const char *text)
{
    if (text && !th_config_get(section, key))
        th_config_put(section, key, th_config_new(arena, TH_STRING, text, NULL));
}

static bool find_processor(struct inputs *inputs, struct input *input, th_error *error)
{
    const th_model_table *model = inputs->learner->model.table;
    const char *name = th_config_string(input->params, "data_processor");
    input->inferred = !name && (input->training || !inputs->train.table || inputs->train.inferred);
    if (!name && inputs->train.table)
        name = th_config_string(inputs->train.params, "data_processor");
    if (!name && model)
        name = th_learner_processor(inputs->learner);
    if (!name && model && inputs->learner->model.keys) /* else the choice of objective failed */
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

static void read_keys(const struct inputs *inputs, struct input *input, th_error *error)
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
                              : inputs->settings->seed;
}

static void copy_inherited(th_arena *arena, const th_key *const *tables, const th_config *from,
                           th_config *to)
{
    for (const th_config *value = from ? from->first : NULL; value; value = value->next) {
        const th_key *key = th_key_find(tables, value->key);
        if (key && key->flags & TH_KEY_INHERITED && !th_config_get(to, key->name))
            th_config_put(to, key->name, th_config_copy(arena, value));
    }
}

/* Data with an evaluator of its own is of another kind, which the training's keys do not describe.
 */
static void inherit_keys(struct inputs *inputs, struct input *input)
{
    bool differs = input->table->evaluator && input->table != inputs->train.table;
    const th_key *tables[] = {input_keys, differs ? NULL : input->table->plugin.keys, NULL};
    if (inputs->train.created)
        copy_inherited(inputs->settings->arena, tables, inputs->train.params, input->params);
}

static bool have_same_names(const th_config *paths, const th_config *others)
{
    const th_config *a = th_config_first(paths), *b = th_config_first(others);
    while (a && b && a->text && b->text && strcmp(basename(a->text), basename(b->text)) == 0) {
        a = th_config_next(paths, a);
        b = th_config_next(others, b);
    }
    return !a && !b;
}

/* Only the data that a run of release 0.1 had is read by that release's rules. An evaluation's is
 * known by its name, since the folder may have moved. The training's has its fingerprint checked.
 */
static bool follows_first_release(const struct inputs *inputs, const struct input *input)
{
    static const char *const sections[] = {"train_input", "eval_input"};
    const th_config *paths = th_config_get(input->params, "data_dir");
    bool had = input->training;
    for (int i = 0; i < TH_COUNT(sections); i++) {
        const th_config *sets = th_config_get(inputs->origin->params, sections[i]);
        for (const th_config *set = th_config_first(sets); set; set = th_config_next(sets, set))
            had |= have_same_names(paths, th_config_get(set, "data_dir"));
    }
    return inputs->origin->from_first_release && had;
}

/* Only the first input has a say in the objective. */
static bool leaves_task_open(const struct inputs *inputs, const struct input *input)
{
    return inputs->learner->inferred &&
           (input->training || (input == &inputs->eval && !inputs->train.params));
}

static th_data_request request_of(const struct inputs *inputs, const struct input *input)
{
    const struct settings *settings = inputs->settings;
    return (th_data_request){
        input->params,
        input->training,
        settings->seed,
        settings->model_dir ? settings->model_dir : "", /* runconfig was faulty */
        input->tokenizer,
        inputs->learner->params,
        !(input->training ? settings->trains : settings->evaluates),
        settings->predicts,
        input->held_out,
        follows_first_release(inputs, input),
        .unframed = inputs->learner->model.table && inputs->learner->model.table->causal,
        .open_task = leaves_task_open(inputs, input)};
}

/* False if the processor takes one, and it cannot be had. */
static bool find_tokenizer(struct inputs *inputs, struct input *input, th_error *error)
{
    if (input->held_out)
        input->tokenizer = inputs->train.tokenizer;
    return input->tokenizer ||
           !th_key_find((const th_key *[]){input->table->plugin.keys, NULL}, "tokenizer") ||
           input_find_tokenizer(inputs, input, error);
}

/* Lets the model's usual processor pass the data on to one that suits it better. A run of release
 * 0.1 was not asked, and goes on with the one that it had. */
static th_status follow_recommendation(struct inputs *inputs, struct input *input, th_error *error)
{
    const char *earlier =
        th_config_string(th_config_get(inputs->origin->params, "train_input"), "data_processor");
    if (inputs->origin->from_first_release && earlier &&
        strcmp(earlier, input->table->plugin.name) == 0)
        return TH_OK;
    th_text reason = {""};
    th_data_request request = request_of(inputs, input);
    const char *name = NULL;
    TH_TRY(input->table->recommend(host(), &request, &name, &reason, error));
    const th_plugin *plugin = &input->table->plugin;
    if (name)
        TH_TRY(loader_find(TH_PLUGIN_DATA, name, &plugin, error));
    input->table = (const th_data_table *)plugin;
    if (*reason.text)
        log_line(TH_INFO, "%s: data_processor is %s, as %s", th_config_path(input->params).text,
                 plugin->name, reason.text);
    if (!request.open_task || !th_processor_implies_task(inputs->learner, plugin))
        return TH_OK;
    default_to(inputs->settings->arena, input->params, "data_processor", plugin->name);
    th_forget_choice(inputs->learner);
    return learner_find(inputs->learner, inputs->origin, error) ? TH_OK : TH_BAD_INPUT;
}

/* The processor that the task's usual one names for a section with these params, or null. Any fault
 * is for the one that is chosen to report. */
static const th_data_table *recommended(const struct inputs *inputs, const struct input *input,
                                        const th_config *params, th_text *reason)
{
    const th_plugin *usual, *found;
    const char *name = NULL;
    th_error ignored = {0};
    if (loader_find(TH_PLUGIN_DATA, inputs->learner->introducer->data_processor, &usual,
                    &ignored) != TH_OK)
        return NULL;
    th_data_request request = request_of(inputs, input);
    request.params = params;
    const th_data_table *table = (const th_data_table *)usual;
    if (!table->recommend || table->recommend(host(), &request, &name, reason, &ignored) != TH_OK ||
        !name || loader_find(TH_PLUGIN_DATA, name, &found, &ignored) != TH_OK)
        return NULL;
    return (const th_data_table *)found;
}

/* If the training's data had an evaluator of its own, predict reads a file of that kind by the
 * training's keys. Returns its processor then, and else `found`, which the file gave without them.
 */
static const th_data_table *follow_training(const struct inputs *inputs, struct input *input,
                                            const th_data_table *found, th_text *reason)
{
    const struct settings *settings = inputs->settings;
    const char *name = th_config_string(settings->trained_input, "data_processor");
    const th_plugin *plugin;
    if (!name || loader_find(TH_PLUGIN_DATA, name, &plugin, &(th_error){0}) != TH_OK)
        return found;
    const th_data_table *trained = (const th_data_table *)plugin;
    const th_key *tables[] = {plugin->keys, NULL};
    th_config *trial = trained->evaluator ? th_config_copy(settings->arena, input->params) : NULL;
    if (!trial)
        return found;
    copy_inherited(settings->arena, tables, settings->trained_input, trial);
    th_config *columns = th_config_find(trial, "columns");
    if (columns && !th_config_get(input->params, "columns"))
        columns->file = NULL; /* as a default, so that the file need not have them */
    if (found != trained && recommended(inputs, input, trial, reason) != trained)
        return found;
    copy_inherited(settings->arena, tables, settings->trained_input, input->params);
    return trained;
}

/* Whatever a language model is trained on, it may be evaluated on prompts, or on data that has an
 * evaluator of its own. */
static void look_for_evaluator(struct inputs *inputs, struct input *input)
{
    const th_objective_table *task = inputs->learner->introducer;
    th_text reason = {""};
    if (input->training || input->held_out || !task || !task->generates || !task->data_processor ||
        th_config_get(input->params, "data_processor") || !th_config_get(input->params, "data_dir"))
        return;
    const th_data_table *table = recommended(inputs, input, input->params, &reason);
    if (inputs->settings->predicts)
        table = follow_training(inputs, input, table, &reason);
    if (!table || (!table->evaluator && (!table->prompt || inputs->settings->predicts)))
        return;
    if (*reason.text)
        log_line(TH_INFO, "%s: data_processor is %s, as %s", th_config_path(input->params).text,
                 table->plugin.name, reason.text);
    default_to(inputs->settings->arena, input->params, "data_processor", table->plugin.name);
}

static bool check_keys(struct inputs *inputs, struct input *input, th_error *error)
{
    const struct settings *settings = inputs->settings;
    const th_key *tables[] = {input_keys, input->table->plugin.keys, NULL};
    bool sound = th_config_check(settings->arena, input->params, tables, error);
    if (!input->training &&
        input->table == inputs->train.table) /* by the same alias, which may change its defaults */
        default_to(settings->arena, input->params, "data_processor",
                   th_config_string(inputs->train.params, "data_processor"));
    default_to(settings->arena, input->params, "data_processor", input->table->plugin.name);
    read_keys(inputs, input, error);
    if (input->training || input->held_out || !th_config_get(input->params, "validation_split"))
        return sound;
    th_config_fail(error, input->params, "validation_split",
                   "holds out a share of the training data; move it to train_input");
    return false;
}

bool input_create(struct inputs *inputs, struct input *input, th_config *params, th_error *error)
{
    const struct settings *settings = inputs->settings;
    input->training = input == &inputs->train;
    input->params = params;
    if (params && settings->synthetic)
        th_make_synthetic(inputs->learner, input_keys, params, error);
    if (params)
        look_for_evaluator(inputs, input);
    if (!input->params || !find_processor(inputs, input, error))
        return false;
    if (!input->training) {
        default_to(settings->arena, input->params, "batch_size",
                   inputs->train.batch_size ? th_config_string(inputs->train.params, "batch_size")
                                            : NULL);
        inherit_keys(inputs, input);
    }
    bool asks = input->inferred && !input->held_out && input->table->recommend;
    bool has_tokenizer = !asks || find_tokenizer(inputs, input, error);
    if (asks && follow_recommendation(inputs, input, error) != TH_OK)
        return false;
    if (settings->predicts && !input->table->predict) {
        th_fail(error, TH_BAD_INPUT, NOTHING_TO_PREDICT);
        return false;
    }
    if (input->table->prompt)
        th_inherit_for_prompts(settings->arena, &input->table->plugin, settings->trained_input,
                               input->params);
    if (!check_keys(inputs, input, error) || !has_tokenizer ||
        !find_tokenizer(inputs, input, error))
        return false;
    if (!input->training && inputs->train.table && !inputs->train.created)
        return false; /* it would only repeat train_input's errors */

    if (input_take_kept_tokenizer(inputs, input, &input->tokenizer, error) != TH_OK)
        return false;
    input_grow_vocabulary(inputs, input);
    char defaults[TH_MODEL_DEFAULTS_BYTES] = "";
    th_data_request request = request_of(inputs, input);
    th_error problem = {0};
    th_status status = input->table->create(host(), &request, &input->dataset, defaults, &problem);
    if (status != TH_OK)
        th_fail(error, status, "%s", problem.message);
    const char *vocabulary = th_config_string(input->params, "vocab_size");
    if (vocabulary)
        th_add_model_defaults(inputs->learner, th_path_of("vocab_size: %s", vocabulary).text,
                              "the data", error);
    th_add_model_defaults(inputs->learner, defaults, input->table->plugin.name, error);
    input->created = status == TH_OK;
    return input->created &&
           input_take_kept_tokenizer(inputs, input, &input->decoding_tokenizer, error) == TH_OK;
}

th_status learner_sketch(const th_learner *learner, th_job *job, th_build request, th_error *error)
{
    th_graph *g = th_graph_create(job);
    th_status status = th_build_learner(learner, g, request, error);
    if (status == TH_OK)
        status = th_finish_program(g, "sketch", th_claims_all, NULL, error);
    th_graph_destroy(g);
    return status;
}

th_build input_request(const struct input *input, int64_t rows)
{
    return (th_build){input->training ? TH_TRAIN : TH_EVALUATE,
                      input->rolls_out ? input->batch_size : rows,
                      longest_row(input),
                      .sequences = input->sequences,
                      .batch_rows = input->batch_size,
                      .form = input->info.form,
                      .shared_prefixes = shares_prefixes(input)};
}

bool input_needs_step(const th_learner *learner, const struct input *input, int64_t rows)
{
    const th_objective_table *objective = learner->objective;
    return objective && objective->step && !only_generates(input) &&
           (!objective->needs_step ||
            objective->needs_step(learner->handle, input_request(input, rows)));
}

int input_step_metrics(const struct input *input, const th_data_metric **metrics)
{
    const th_learner *learner = input->learner;
    int count = 0;
    *metrics =
        input_needs_step(learner, input, input->micro_batch_size) ? learner->info.metrics : NULL;
    while (*metrics && count < MAX_STEP_METRICS && (*metrics)[count].name)
        count++;
    return count;
}

bool takes_batch_sum(const th_program *program)
{
    for (int i = 0; i < program->input_count; i++)
        if (program->inputs[i]->source == TH_FROM_BATCH_SUM)
            return true;
    return false;
}

static th_status find_fields(struct inputs *inputs, struct input *input, th_error *error)
{
    th_build request = input_request(input, th_min(2, input->batch_size));
    request.length = input->length;
    th_job *job = th_job_create();
    th_status status = learner_sketch(input->learner, job, request, error);
    if (status == TH_OK)
        status = th_list_fields(inputs->settings->arena, job->programs[0], request, &input->fields,
                                &input->field_count, error);
    input->sums_batch = status == TH_OK && takes_batch_sum(job->programs[0]);
    th_job_destroy(job);
    return status;
}

th_status input_open(struct inputs *inputs, struct input *input, th_error *error)
{
    TH_TRY(find_fields(inputs, input, error));
    if (inputs->origin->missing)
        return TH_OK;
    th_data_info info = {0};
    TH_TRY(input->table->load(input->dataset, input->fields, input->field_count, &info, error));
    input->info = info;
    if ((!info.length || info.length == input->length) && !info.sequences && !info.form)
        return TH_OK;
    input->length = info.length ? info.length : input->length;
    input->sequences = info.sequences ? (int)info.sequences : input->sequences;
    return find_fields(inputs, input, error);
}

th_status input_load(struct inputs *inputs, struct input *input, th_error *error)
{
    TH_TRY(input_open(inputs, input, error));
    if (inputs->origin->missing)
        return TH_OK;
    int64_t samples = input->info.samples;
    if (input->rolls_out)
        TH_TRY(input_check_prompts(input, error));
    if (samples < 1)
        return th_config_fail(error, input->params, NULL, "the data has no samples; give it more");
    if (input->training && input->batch_size == 1 && input->info.needs_larger_batch)
        return th_config_fail(error, input->params, "batch_size", "%s",
                              input->info.needs_larger_batch);
    if (input_batches(input, 0) == 0)
        return th_config_fail(error, input->params, "batch_size",
                              "the data has %lld sample%s, fewer than one batch of %lld; give it "
                              "more data, or lower batch_size",
                              (long long)samples, samples == 1 ? "" : "s",
                              (long long)input->batch_size);
    return TH_OK;
}

static int64_t row_length(const void *input, int64_t index)
{
    return input_row_length(input, index);
}

th_order input_order(const struct input *input, th_arena *arena)
{
    /* An evaluation weighs each sample once, so its order changes nothing. */
    bool buckets = input->training && tells_lengths(input);
    return th_order_create(
        arena, (th_order_settings){
                   input->info.samples, input->batch_size, input->shuffle, input->shuffle_seed,
                   th_config_integer(input->params, "shuffle_buffer"),
                   buckets ? th_config_get(input->params, "buckets") : NULL, row_length, input});
}

int64_t input_batches(const struct input *input, int64_t from)
{
    int64_t samples = th_max(0, input->info.samples - from);
    return input->drop_last ? samples / input->batch_size
                            : th_divide_up(samples, input->batch_size);
}

int64_t evaluation_batches(const struct settings *settings, const struct input *set)
{
    return th_min(input_batches(set, 0), settings->eval_steps ? settings->eval_steps : INT64_MAX);
}

int64_t evaluated_samples(const struct settings *settings, const struct input *set)
{
    return th_min(set->info.samples, evaluation_batches(settings, set) * set->batch_size);
}

const struct size *smallest_size(const struct input *input, double tokens)
{
    const struct size *size = input->sizes + input->size_count - 1;
    while (size > input->sizes && (double)size->tokens < tokens)
        size--;
    return size;
}

int64_t input_sequence_length(const struct input *input, int64_t index, int sequence)
{
    const th_data_table *table = input->table;
    int64_t length = table->sequence_length
                         ? table->sequence_length(input->dataset, index, sequence)
                         : table->length(input->dataset, index);
    return th_max(1, th_min(input->length, length));
}

int64_t input_prefix_length(const struct input *input, int64_t index)
{
    return th_max(0, input->table->prefix_length(input->dataset, index));
}

int64_t input_row_length(const struct input *input, int64_t index)
{
    int64_t tokens = 0;
    for (int sequence = 0; sequence < input->sequences; sequence++)
        tokens += input_sequence_length(input, index, sequence);
    return tokens;
}

static th_lengths *count_lengths(th_arena *arena, const struct input *input, bool shared)
{
    int64_t *lengths = th_arena_alloc(arena, (size_t)input->sequences * sizeof *lengths);
    th_lengths *all = th_new_lengths(arena, input->length, input->sequences, shared);
    for (int64_t index = 0; all && index < input->info.samples; index++) {
        for (int sequence = 0; sequence < input->sequences; sequence++)
            lengths[sequence] = input_sequence_length(input, index, sequence);
        th_count_sample(all, lengths, shared ? input_prefix_length(input, index) : 0);
    }
    return all;
}

/* Past cache_valid_length, a prefix's keys depend on how long the sequence that follows it is. */
static bool can_share(const th_instance *model, int64_t longest)
{
    int64_t valid = model->info.cache_valid_length;
    return model->info.shares_prefixes && (valid == 0 || longest <= valid);
}

static bool all_can_share(const th_learner *learner, int64_t longest)
{
    for (int i = 0; i < TH_MAX_OTHER_MODELS; i++)
        if (learner->others[i] && !can_share(&learner->others[i]->model, longest))
            return false;
    return can_share(&learner->model, longest);
}

/* Rollouts are always packed, and any of them may turn out as long as the input allows. */
static th_status assume_longest(struct inputs *inputs, struct input *input, th_error *error)
{
    th_arena *arena = inputs->settings->arena;
    bool shared = input->sequences > 1 && all_can_share(input->learner, input->length);
    int64_t *lengths = th_arena_alloc(arena, (size_t)input->sequences * sizeof *lengths);
    if (!(input->lengths = th_new_lengths(arena, input->length, input->sequences, shared)))
        return th_out_of_memory(error);
    for (int sequence = 0; sequence < input->sequences; sequence++)
        lengths[sequence] = input->length;
    th_count_sample(input->lengths, lengths, rollout_prefix(input));
    return TH_OK;
}

th_status input_count_lengths(struct inputs *inputs, struct input *input, th_error *error)
{
    if (has_prompts(input))
        return input->rolls_out ? assume_longest(inputs, input, error) : TH_OK;
    if (!tells_lengths(input) || !inputs->learner->model.info.packs || input->info.samples == 0)
        return TH_OK;
    bool has_prefixes = input->table->prefix_length && input->sequences > 1;
    if (!(input->lengths = count_lengths(inputs->settings->arena, input, has_prefixes)))
        return th_out_of_memory(error);
    if (!all_can_share(input->learner, input->lengths->longest))
        input->lengths->shared = NULL;
    return TH_OK;
}
