/* The Model Zoo's HDF5 files for DPO. `data` is [pairs, 6, length]: the ids, the loss mask and the
 * labels of the prompt with its chosen answer, and then the same with the rejected one. */
#include "../common/files.h"
#include "../common/keys.h"
#include "../common/vocabulary.h"
#include "order.h"
#include "shard.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/progress.h>
#include <xxhash.h>

enum { IDS, MASK, LABELS, FIELDS, ANSWERS = 2, FEATURES = ANSWERS * FIELDS };

static const th_field offered[FIELDS] = {
    {"input_ids", TH_ROLE_IDS}, {"attention_mask", TH_ROLE_WEIGHTS}, {"labels", TH_ROLE_IDS}};
static const th_field features[FEATURES] = {{"chosen_input_ids"},        {"chosen_attention_mask"},
                                            {"chosen_labels"},           {"rejected_input_ids"},
                                            {"rejected_attention_mask"}, {"rejected_labels"}};

struct member {
    struct shard shard;
    int rows[FEATURES]; /* where a stored pair has each */
};

struct pair {
    const struct member *member;
    int64_t number;           /* in that file */
    int32_t lengths[ANSWERS]; /* up to the last token that is learned */
    int32_t prefix;
};

struct th_dataset {
    const th_host *host;
    th_data_request request;
    th_arena arena;
    struct pair *pairs;
    int64_t pair_count, length, vocabulary;
    int numbers[FIELDS];
};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Folders of *.h5 files from the Model Zoo's preprocessing for DPO, or the files."},
    {"features_list", TH_STRING | TH_LIST,
     .help = "The names of a sample's six rows, unless data_params.json lists them."},
    {"shuffle", TH_BOOL, 0, "false", .help = "A new order each epoch."},
    {PAST_TOKENIZER_KEY},
    {0},
};

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    if (!request->tokenizer->assumed)
        TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    if (!(*dataset = malloc(sizeof **dataset)))
        return th_out_of_memory(error);
    **dataset = (th_dataset){host, *request};
    return TH_OK;
}

static void destroy(th_dataset *d)
{
    shards_close();
    th_arena_free(&d->arena);
    free(d);
}

/* ---- One pair */

/* Room for a pair in our order, [FEATURES, length], and then for the same as it is stored. */
static int32_t *new_values(const th_dataset *d)
{
    return calloc((size_t)d->length * 2 * FEATURES, sizeof(int32_t));
}

static int32_t *row_of(const th_dataset *d, int32_t *values, int answer, int field)
{
    return values + (answer * FIELDS + field) * d->length;
}

static int64_t learned_length(const th_dataset *d, const int32_t *mask)
{
    int64_t length = d->length;
    while (length > 0 && !mask[length - 1])
        length--;
    return length;
}

/* Padding, and a label that weighs nothing, may be any number there. Here they are 0. */
static th_status read_values(const th_dataset *d, const struct pair *pair, int32_t *values,
                             th_error *error)
{
    const struct member *m = pair->member;
    int32_t *stored = values + FEATURES * d->length;
    TH_TRY(shard_read(&m->shard, pair->number, 1, stored, error));
    for (int f = 0; f < FEATURES; f++)
        memcpy(values + f * d->length, stored + m->rows[f] * d->length,
               (size_t)d->length * sizeof *values);
    for (int answer = 0; answer < ANSWERS; answer++) {
        const int32_t *mask = row_of(d, values, answer, MASK);
        for (int64_t i = learned_length(d, mask); i < d->length; i++)
            row_of(d, values, answer, IDS)[i] = 0;
        for (int64_t i = 0; i < d->length; i++)
            if (!mask[i])
                row_of(d, values, answer, LABELS)[i] = 0;
    }
    return TH_OK;
}

static th_path place_of(const struct pair *pair)
{
    return th_path_of("%s, sample %lld", pair->member->shard.path, (long long)pair->number);
}

static th_status check_values(const th_dataset *d, const struct pair *pair, const int32_t *values,
                              th_error *error)
{
    for (int f = 0; f < FEATURES; f++) {
        bool is_mask = f % FIELDS == MASK;
        int64_t limit = is_mask ? 2 : d->vocabulary;
        for (int64_t i = 0; i < d->length; i++) {
            int32_t value = values[f * d->length + i];
            if (value < 0 || value >= limit)
                return th_fail(error, TH_BAD_INPUT,
                               "%s, position %lld: %s has %d, and the model takes 0 to %lld; %s",
                               place_of(pair).text, (long long)i, features[f].name, value,
                               (long long)limit - 1,
                               is_mask || value < 0
                                   ? "correct the data"
                                   : id_remedy(&d->request, limit,
                                               "correct the data, or raise model.vocab_size"));
        }
    }
    return TH_OK;
}

/* The prefix is what both sequences start with, before either has a token to learn. */
static th_status measure(const th_dataset *d, int32_t *values, struct pair *pair, th_error *error)
{
    for (int answer = 0; answer < ANSWERS; answer++)
        if (!(pair->lengths[answer] = (int32_t)learned_length(d, row_of(d, values, answer, MASK))))
            return th_fail(error, TH_BAD_INPUT,
                           "%s: %s is 0 throughout, so that answer is empty; remove the pair",
                           place_of(pair).text, features[answer * FIELDS + MASK].name);
    int32_t i = 0;
    while (!row_of(d, values, 0, MASK)[i] && !row_of(d, values, 1, MASK)[i] &&
           row_of(d, values, 0, IDS)[i] == row_of(d, values, 1, IDS)[i])
        i++;
    pair->prefix = i;
    return TH_OK;
}

/* ---- Loading */

static th_status read_features_list(const th_config *params, int *rows, th_error *error)
{
    const th_config *list = th_config_get(params, "features_list");
    for (int f = 0; f < FEATURES; f++) {
        const th_config *item = th_config_first(list);
        rows[f] = list ? 0 : f;
        for (; item && strcmp(item->text, features[f].name) != 0; item = th_config_next(list, item))
            rows[f]++;
        if (list && !item)
            return th_config_fail(error, list, NULL, "lacks %s; list all six rows, or leave it out",
                                  features[f].name);
    }
    return TH_OK;
}

static th_status describe_file(th_dataset *d, const char *path, int64_t longest, struct member *m,
                               th_error *error)
{
    const struct shard *s = &m->shard;
    const char *slash = strrchr(path, '/');
    th_path folder = slash ? th_path_of("%.*s", (int)(slash - path), path) : th_path_of(".");
    *m = (struct member){{path, .name = "data"}};
    TH_TRY(read_features_list(d->request.params, m->rows, error));
    TH_TRY(shard_describe(&m->shard, error));
    TH_TRY(order_features(folder.text, features, FEATURES, "DPO", m->rows, error));
    bool fits = s->features == FEATURES && !s->texts;
    for (int f = 0; f < FEATURES; f++)
        fits &= m->rows[f] < FEATURES;
    if (!fits)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: \"data\" must be [samples, 6, length]; write the file with the Model "
                       "Zoo's preprocessing, in the mode dpo",
                       path);
    if (s->length < 1 || s->length > longest)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: its sequences have %lld tokens, and the model takes 1 to %lld; prepare "
                       "the data for that, or raise model.max_position_embeddings",
                       path, (long long)s->length, (long long)longest);
    if (d->length && s->length != d->length)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: its sequences have %lld tokens, and in the files before %lld; prepare "
                       "all files with one length",
                       path, (long long)s->length, (long long)d->length);
    d->length = s->length;
    if (s->count < 0 || s->count > INT32_MAX)
        return th_fail(error, TH_BAD_INPUT, "%s: claims an impossible size; copy it again", path);
    d->pair_count += s->count;
    return TH_OK;
}

struct survey {
    int32_t *values;
    uint64_t hash;
    int64_t identical; /* pairs whose two answers are */
    const struct pair *first_identical;
};

static th_status survey_pair(const th_dataset *d, struct pair *pair, struct survey *s,
                             th_error *error)
{
    size_t half = (size_t)(FIELDS * d->length) * sizeof *s->values;
    TH_TRY(read_values(d, pair, s->values, error));
    TH_TRY(check_values(d, pair, s->values, error));
    TH_TRY(measure(d, s->values, pair, error));
    s->hash = XXH3_64bits_withSeed(s->values, ANSWERS * half, s->hash);
    if (memcmp(s->values, row_of(d, s->values, 1, IDS), half) == 0 && s->identical++ == 0)
        s->first_identical = pair;
    return TH_OK;
}

/* Reads every pair once, since packing needs their lengths. */
static th_status survey_all(th_dataset *d, const struct member *m, struct survey *s,
                            th_error *error)
{
    d->pairs = th_arena_alloc(&d->arena, (size_t)d->pair_count * sizeof *d->pairs);
    if (!d->pairs || !(s->values = new_values(d)))
        return th_out_of_memory(error);
    th_progress_bar bar = th_bar_start(d->host, "Reading", 0, d->pair_count);
    th_status status = TH_OK;
    for (int64_t i = 0, number = 0; status == TH_OK && i < d->pair_count; i++, number++) {
        for (; number == m->shard.count; m++)
            number = 0;
        d->pairs[i] = (struct pair){m, number};
        status = survey_pair(d, &d->pairs[i], s, error);
        th_bar_show(&bar, i + 1);
    }
    th_bar_end(&bar);
    free(s->values);
    return status;
}

/* The Model Zoo trains on identical answers too, so they stay, and the batches are the same. */
static th_status report(const th_dataset *d, const struct survey *s, th_error *error)
{
    const th_config *params = d->request.params;
    if (s->identical == d->pair_count)
        return th_config_fail(error, params, "data_dir",
                              "has no pair whose two answers differ; prepare the data again");
    d->host->log(TH_INFO, "%s: %s pairs of up to %lld tokens", th_config_path(params).text,
                 th_count_text(d->pair_count).text, (long long)d->length);
    if (s->first_identical)
        d->host->log(TH_WARNING,
                     "%s: the chosen and the rejected answer are identical, which teaches nothing; "
                     "that is so in %s pair(s)",
                     place_of(s->first_identical).text, th_count_text(s->identical).text);
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    const th_config *params = d->request.params;
    TH_TRY(th_match_fields(params, fields, field_count, offered, FIELDS, d->numbers, error));
    const th_field *ids = &fields[d->numbers[IDS]];
    if (ids->shape.rank != 2 || ids->shape.dims[0] != ANSWERS)
        return th_config_fail(error, params, "data_processor",
                              "gives pairs of answers; set objective.name to dpo");
    d->vocabulary = ids->limit;
    struct data_files files = {0};
    TH_TRY(files_find(d->host, &d->request, "*.h5", &d->arena, &files, error));
    struct member *members = th_arena_alloc(&d->arena, (size_t)files.count * sizeof *members);
    if (!members)
        return th_out_of_memory(error);
    int64_t longest =
        th_max(ids->shape.dims[1], th_config_integer(d->request.model, "max_position_embeddings"));
    for (int i = 0; i < files.count; i++)
        TH_TRY(describe_file(d, files.items[i].path, longest, &members[i], error));
    struct survey survey = {0};
    if (d->pair_count)
        TH_TRY(survey_all(d, members, &survey, error));
    TH_TRY(report(d, &survey, error));
    *info = (th_data_info){d->pair_count, survey.hash, .length = d->length, .concurrent = true};
    return files_report(&files, &d->arena, info, error);
}

/* ---- Samples */

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch;
    int32_t *values = new_values(d);
    if (!values)
        return th_out_of_memory(error);
    th_status status = read_values(d, &d->pairs[index], values, error);
    int32_t *ids = buffers[d->numbers[IDS]], *labels = buffers[d->numbers[LABELS]];
    float *mask = buffers[d->numbers[MASK]];
    for (int answer = 0; status == TH_OK && answer < ANSWERS; answer++)
        for (int64_t i = 0; i < d->length; i++) {
            *ids++ = row_of(d, values, answer, IDS)[i];
            *mask++ = (float)row_of(d, values, answer, MASK)[i];
            *labels++ = row_of(d, values, answer, LABELS)[i];
        }
    free(values);
    return status;
}

static int64_t sequence_length(const th_dataset *d, int64_t index, int sequence)
{
    return d->pairs[index].lengths[sequence];
}

static int64_t prefix_length(const th_dataset *d, int64_t index)
{
    return d->pairs[index].prefix;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "DpoHDF5DataProcessor",
         .summary = "The Model Zoo's HDF5 pairs of a chosen and a rejected answer, for DPO.",
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
        .sequence_length = sequence_length,
        .prefix_length = prefix_length,
    };
    return &table.plugin;
}
