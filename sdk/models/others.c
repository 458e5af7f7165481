/* The other models that an objective holds, such as a teacher. Checkpoints keep only a fingerprint
 * of their weights, so each start reads them from their own sources. */
#include "tasks.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/private/restore.h>
#include <xxhash.h>

#define OTHERS_ASSET "others" /* for each, a line with its name and its fingerprint */
#define LABELS_KEY "labels"   /* beside its model keys: what a classifier's outputs stand for */

/* ---- Their architectures */

static const char *path_in(const th_config *value)
{
    if (value->type != TH_MAP)
        return value->text;
    const char *published = th_config_string(value, "pretrained");
    return published ? published : th_config_string(value, "checkpoint_path");
}

static bool is_published(const th_host *host, const char *path)
{
    return th_is_address(path) || (th_format_of(host, path) && !th_holds_training(host, path));
}

/* Any fault is left for create_others to report. */
static const char *task_of_source(const th_learner *l, const char *path)
{
    th_checkpoint source = {0};
    th_config *root = NULL;
    if (is_published(l->host, path))
        th_checkpoint_open_published(l->host, &source, path, (th_wish){0}, TH_PART_CONFIG,
                                     &(th_error){0});
    else
        th_checkpoint_peek(l->host, &source, path, true);
    if (source.open && source.facts.model)
        th_saved_params(l->host, l->arena, &source, &root, &(th_error){0});
    th_checkpoint_close(&source);
    return th_config_string(th_config_get(root, "objective"), "name");
}

const char *task_of_others(const th_learner *l, const th_objective_table *objective)
{
    const char *name = objective->other_models ? objective->other_models[0] : NULL;
    const th_config *value = name ? th_config_get(th_config_get(l->root, "objective"), name) : NULL;
    return value && path_in(value) ? task_of_source(l, path_in(value)) : NULL;
}

/* A published model's weights are downloaded only when they are loaded. */
static th_status open_source(const th_learner *l, const char *path, th_checkpoint *source,
                             th_error *error)
{
    const th_host *host = l->host;
    if (is_published(host, path))
        return th_checkpoint_open_published(
            host, source, path, (th_wish){.task = l->model.task->name}, TH_PART_CONFIG, error);
    TH_TRY(th_checkpoint_open_any(host, source, path, error));
    if (!source->facts.model)
        return th_fail(error, TH_BAD_INPUT, "trainhost did not write %s, so it names no model",
                       path);
    if (th_has_adapters(source))
        return th_fail(
            error, TH_BAD_INPUT,
            "%s has LoRA adapters; merge them with trainhost export, and name that folder", path);
    return TH_OK;
}

/* The source's params, under any model keys that the objective's key gives. */
static th_status read_params(const th_learner *l, th_learner *other, const th_config *value,
                             th_error *error)
{
    const th_checkpoint *source = other->source;
    TH_TRY(th_saved_params(l->host, l->arena, source, &other->root, error));
    other->params = th_config_find(other->root, "model");
    const char *task = th_config_string(th_config_get(other->root, "objective"), "name");
    if (!task || strcmp(task, l->model.task->name) != 0)
        return th_fail(error, TH_BAD_INPUT, "%s is trained for %s, and this model for %s",
                       source->path, task ? task : "a loss of its own", l->model.task->name);
    for (const th_config *key = value->type == TH_MAP ? value->first : NULL; key; key = key->next)
        if (strcmp(key->key, "pretrained") != 0 && strcmp(key->key, "checkpoint_path") != 0 &&
            strcmp(key->key, LABELS_KEY) != 0)
            th_config_put(other->params, key->key, th_config_copy(l->arena, key));
    return TH_OK;
}

static th_status create_other(const th_learner *l, const th_config *value, th_learner **created,
                              th_error *error)
{
    th_learner *other = th_arena_alloc(l->arena, sizeof *other);
    th_checkpoint *source = th_arena_alloc(l->arena, sizeof *source);
    if (!other || !source)
        return th_out_of_memory(error);
    *other = (th_learner){l->host, l->arena, .common_keys = l->common_keys,
                          .model = {.name = value->key}, .source = source};
    *created = other;
    if (!path_in(value))
        return th_fail(error, TH_BAD_INPUT,
                       "has no weights; give it pretrained or checkpoint_path");
    TH_TRY(open_source(l, path_in(value), source, error));
    TH_TRY(read_params(l, other, value, error));
    if ((th_choose_learner(other, NULL, error) && create_model(other, error)) ||
        error->status != TH_OK)
        return error->status;
    return th_out_of_memory(error);
}

static bool starts_from_adapters(const th_learner *l)
{
    th_checkpoint source = {0};
    th_checkpoint_peek(l->host, &source, l->start, true);
    if (!source.open)
        th_checkpoint_open_published(l->host, &source, l->start, (th_wish){0}, TH_PART_CONFIG,
                                     &(th_error){0});
    bool has_adapters = source.open && th_has_adapters(&source);
    th_checkpoint_close(&source);
    return has_adapters;
}

/* The key's value, or else the starting model if the objective asks for that. It stays out of the
 * params, so that only a training opens it. */
static th_status find_other(const th_learner *l, int number, const th_config **value,
                            th_error *error)
{
    const th_objective_table *table = l->objective;
    th_config *section = th_config_find(l->root, "objective");
    const char *key = table->other_models[number];
    *value = th_config_get(section, key);
    if (*value || number > 0 || !l->start || !table->needs_starting_model ||
        !table->needs_starting_model(section))
        return TH_OK;
    if (*l->start && starts_from_adapters(l))
        return th_config_fail(error, section, key,
                              "missing, and the starting model %s has LoRA adapters; merge them "
                              "with trainhost export, and name that folder here or start from it",
                              l->start);
    const th_config *lora = th_config_get(l->params, "lora_params");
    if (*l->start && lora && !th_config_first(th_config_get(lora, "modules_to_save")))
        return TH_OK;
    if (!*l->start)
        return th_config_fail(error, section, key,
                              "missing, and neither model.pretrained nor checkpoint_path gives "
                              "the starting model; name a checkpoint or a published model");
    th_config *start = th_config_new(l->arena, TH_STRING, l->start, NULL);
    if (!start)
        return th_out_of_memory(error);
    start->key = key;
    start->parent = section;
    *value = start;
    return TH_OK;
}

bool create_others(th_learner *l, bool data_unknown, th_error *error)
{
    const char *const *names = l->objective->other_models;
    bool sound = true;
    for (int i = 0; names && i < TH_MAX_OTHER_MODELS && names[i]; i++) {
        const th_config *value;
        sound &= find_other(l, i, &value, error) == TH_OK;
        th_error problem = {0};
        if (value && create_other(l, value, &l->others[i], &problem) == TH_OK && !data_unknown)
            check_agreement(l, l->others[i], th_config_get(value, LABELS_KEY), &problem);
        if (problem.status != TH_OK)
            th_config_fail(error, value, NULL, "%s", problem.message);
        else if (value) /* it reads the same batches */
            l->model.info.packs &= l->others[i]->model.info.packs;
        sound &= problem.status == TH_OK;
    }
    return sound;
}

/* ---- Their weights */

/* A weight's name within its model, as "block/0/ffn/up/weight"; null if it is not this model's. */
static const char *inner_name(const th_learner *other, const th_state *state)
{
    th_path prefix = th_path_of(TH_OTHER_SCOPE "%s/", other->model.name);
    size_t length = strlen(prefix.text);
    const char *name = th_scope_of(state);
    return th_is_weight(state) && strncmp(name, prefix.text, length) == 0 ? name + length : NULL;
}

/* Gives `alone` the model's weights under the names that its source has for them. */
static th_status list_weights(const th_learner *other, const th_job *job, th_job *alone,
                              th_error *error)
{
    th_graph *g = th_graph_create(alone);
    for (int i = 0; g && i < job->state_count; i++)
        if (inner_name(other, job->states[i]))
            th_weight(g, inner_name(other, job->states[i]), job->states[i]->shape, th_filled(0));
    th_status status = th_graph_status(g, error);
    th_graph_destroy(g);
    return status;
}

static th_status read_weight(const th_checkpoint *source, const th_state *state, float *values,
                             th_error *error)
{
    if (source->format)
        return source->format->read(source->import, state, values, &(int64_t){0}, error);
    const th_safetensors *file = &source->file;
    if (source->facts.frozen && !th_safetensors_find(file, state->name))
        file = &source->frozen;
    const th_stored_tensor *tensor = th_safetensors_find(file, state->name);
    if (!tensor || !th_same_shape(tensor->shape, state->shape))
        return th_fail(error, TH_BAD_INPUT,
                       "%s has no %s %s; leave out the keys that change its shape", source->path,
                       state->name, th_shape_text(state->shape).text);
    return th_safetensors_read_floats(file, tensor, 0, th_elements(state->shape), values, error);
}

struct loading {
    const th_job *job;
    const struct device *device;
    const char *head; /* as in th_objective_info */
    /* Of the weights, whatever the labels' order; and of the weights by label, in that order. */
    uint64_t fingerprint, labelling;
};

/* Whether the weight has a row for each label. */
static bool is_by_label(const char *head, const th_state *state)
{
    const char *name = head ? th_within_scope(th_scope_of(state), head) : NULL;
    return name && (strcmp(name, "weight") == 0 || strcmp(name, "bias") == 0);
}

/* Puts the rows in the order of the main model's labels, so that no objective need know of it. */
static th_status reorder_rows(const int *order, th_shape shape, float *values, th_error *error)
{
    int64_t rows = shape.dims[0], width = th_elements(shape) / rows;
    size_t bytes = (size_t)width * sizeof *values;
    float *stored = malloc((size_t)rows * bytes);
    if (!stored)
        return th_out_of_memory(error);
    memcpy(stored, values, (size_t)rows * bytes);
    for (int64_t i = 0; i < rows; i++)
        memcpy(values + i * width, stored + order[i] * width, bytes);
    free(stored);
    return TH_OK;
}

static void add_to_fingerprints(struct loading *loading, const th_state *state, const float *values)
{
    bool by_label = is_by_label(loading->head, state);
    int64_t count = th_elements(state->shape),
            width = by_label ? count / state->shape.dims[0] : count;
    uint64_t seed = XXH3_64bits(state->name, strlen(state->name));
    for (int64_t at = 0; at < count; at += width)
        loading->fingerprint +=
            XXH3_64bits_withSeed(values + at, (size_t)width * sizeof *values, seed);
    if (by_label)
        loading->labelling += XXH3_64bits_withSeed(values, (size_t)count * sizeof *values, seed);
}

static th_status load_weight(const th_learner *other, const th_state *state, int number,
                             struct loading *loading, th_error *error)
{
    int64_t count = th_elements(state->shape);
    float *values = calloc((size_t)count, sizeof *values);
    th_status status =
        values ? read_weight(other->source, state, values, error) : th_out_of_memory(error);
    if (status == TH_OK && values && other->label_order && is_by_label(loading->head, state))
        status = reorder_rows(other->label_order, state->shape, values, error);
    if (status == TH_OK) {
        add_to_fingerprints(loading, state, values);
        status = write_as_stored(loading->device, loading->job, number, values, error);
    }
    free(values);
    return status;
}

static th_status load_through(const th_learner *other, th_job *alone, struct loading *loading,
                              th_error *error)
{
    th_checkpoint *source = other->source;
    const th_job *job = loading->job;
    TH_TRY(list_weights(other, job, alone, error));
    if (source->format) {
        th_path folder;
        TH_TRY(th_fetch(other->host, source->path, TH_PART_WEIGHTS, &folder, error));
        TH_TRY(source->format->open(other->host, source->folder, &(th_built){&other->model, alone},
                                    true, &source->import, &source->fingerprint, error));
    }
    for (int i = 0, next = 0; i < job->state_count; i++)
        if (inner_name(other, job->states[i]))
            TH_TRY(load_weight(other, alone->states[next++], i, loading, error));
    return TH_OK;
}

static th_status load_other(const th_learner *other, struct loading *loading, th_error *error)
{
    th_checkpoint *source = other->source;
    th_job *alone = th_job_create();
    other->host->log(TH_INFO, "Loading the weights of objective.%s from %s", other->model.name,
                     source->path);
    th_status status = load_through(other, alone, loading, error);
    if (source->import) /* it points into the job */
        source->format->close(source->import);
    source->import = NULL;
    th_job_destroy(alone);
    return status;
}

th_status th_load_other_models(const th_learner *l, const struct device *device, const th_job *job,
                               bool resumes, th_error *error)
{
    const th_config *section = th_config_get(l->root, "objective");
    const char *kept = l->host->asset(OTHERS_ASSET, &(size_t){0}), *lines = "";
    for (int i = 0; i < TH_MAX_OTHER_MODELS; i++) {
        const th_learner *other = l->others[i];
        struct loading loading = {job, device, l->info.head};
        if (!other)
            continue;
        TH_TRY(load_other(other, &loading, error));
        th_path weights =
            th_path_of("%s %016llx", other->model.name, (unsigned long long)loading.fingerprint);
        th_path line =
            th_path_of("%s %016llx\n", weights.text, (unsigned long long)loading.labelling);
        if (resumes && !(kept && strstr(kept, weights.text)))
            return th_config_fail(error, section, other->model.name,
                                  "%s has other weights than this training has used so far; name "
                                  "those, or choose another model_dir with -o",
                                  other->source->path);
        if (resumes && kept && !strstr(kept, line.text))
            return th_config_fail(error, section, other->model.name,
                                  "its labels are in another order than this training has used so "
                                  "far; give them as before, or choose another model_dir with -o");
        lines = th_arena_printf(l->arena, "%s%s", lines, line.text);
    }
    if (resumes && kept && strlen(kept) != strlen(lines))
        return th_config_fail(error, section, NULL,
                              "lacks its %.*s, which this training has used so far; name it again, "
                              "or choose another model_dir with -o",
                              (int)strcspn(kept, " "), kept);
    return l->host->keep_asset(OTHERS_ASSET, *lines ? lines : NULL, strlen(lines), error);
}
