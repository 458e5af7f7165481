/* The Model Zoo's HDF5 files for DPR. `data_0` has the questions, [samples, 3, length], and
 * `data_1` their passages, [samples, 3, passages, length], of which the first is the positive. The
 * three features are the ids, the mask and the token types. */
#include "../common/files.h"
#include "../common/keys.h"
#include "../common/texts.h"
#include "shard.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { FEATURES = PAIR_FIELDS, MOST_PASSAGES = 1 << 12, PROBED_SAMPLES = 1024 };

struct member {
    struct shard questions, passages;
    int64_t start; /* of its samples, among those of all the files */
};

struct th_dataset {
    const th_host *host;
    th_data_request request;
    th_arena arena;
    struct member *members;
    int member_count;
    int64_t samples, length, sequences;
    int numbers[TEXT_FIELDS];
};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Folders of *.h5 files from the Model Zoo's convert_dpr_dataset.py, or the files."},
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

static th_status add_file(th_dataset *d, const char *path, int64_t longest, th_error *error)
{
    struct member *m = &d->members[d->member_count];
    const struct shard *q = &m->questions, *p = &m->passages;
    *m = (struct member){{path, .name = "data_0"}, {path, .name = "data_1"}, d->samples};
    TH_TRY(shard_describe(&m->questions, error));
    TH_TRY(shard_describe(&m->passages, error));
    if (q->features != FEATURES || p->features != FEATURES || q->texts != 0 || p->texts < 1 ||
        p->texts > MOST_PASSAGES || q->count != p->count || q->length != p->length)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: data_0 must be [samples, 3, length], and data_1 [samples, 3, passages, "
                       "length]; write the file with convert_dpr_dataset.py",
                       path);
    if (q->length < 1 || q->length > longest)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: its texts have %lld tokens, and the model takes 1 to %lld; prepare the "
                       "data for that, or raise model.max_position_embeddings",
                       path, (long long)q->length, (long long)longest);
    if (d->length && (q->length != d->length || 1 + p->texts != d->sequences))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: a sample has %lld passage(s) of %lld tokens, and in the files before "
                       "%lld of %lld; prepare them all alike",
                       path, (long long)p->texts, (long long)q->length, (long long)d->sequences - 1,
                       (long long)d->length);
    d->length = q->length;
    d->sequences = 1 + p->texts;
    d->samples += q->count;
    d->member_count += q->count > 0;
    return TH_OK;
}

/* -> [FEATURES, length] of the question, and then [FEATURES, passages, length]. Free it even after
 * a failure. */
static th_status read_values(const th_dataset *d, int64_t index, int32_t **values, th_error *error)
{
    const struct member *m = d->members;
    for (int count = d->member_count; count > 1; count -= count / 2)
        m += m[count / 2].start <= index ? count / 2 : 0;
    if (!(*values = calloc((size_t)(FEATURES * d->sequences * d->length), sizeof **values)))
        return th_out_of_memory(error);
    TH_TRY(shard_read(&m->questions, index - m->start, 1, *values, error));
    return shard_read(&m->passages, index - m->start, 1, *values + FEATURES * d->length, error);
}

/* Hashes the count, and samples that are spread evenly. */
static th_status probe(const th_dataset *d, uint64_t *hash, th_error *error)
{
    size_t bytes = (size_t)(FEATURES * d->sequences * d->length) * sizeof(int32_t);
    th_status status = TH_OK;
    *hash = (uint64_t)d->samples;
    for (int64_t i = 0; status == TH_OK && i < d->samples;
         i += th_divide_up(d->samples, PROBED_SAMPLES)) {
        int32_t *values = NULL;
        if ((status = read_values(d, i, &values, error)) == TH_OK)
            *hash = XXH3_64bits_withSeed(values, bytes, *hash);
        free(values);
    }
    return status;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    struct data_files files = {0};
    TH_TRY(texts_match_fields(d->request.params, fields, field_count, d->numbers, error));
    TH_TRY(files_find(d->host, &d->request, "*.h5", &d->arena, &files, error));
    if (!(d->members = th_arena_alloc(&d->arena, (size_t)files.count * sizeof *d->members)))
        return th_out_of_memory(error);
    const th_shape *shape = &fields[d->numbers[PAIR_IDS]].shape;
    int64_t longest = th_max(shape->dims[shape->rank - 1],
                             th_config_integer(d->request.model, "max_position_embeddings"));
    for (int i = 0; i < files.count; i++)
        TH_TRY(add_file(d, files.items[i].path, longest, error));
    *info = (th_data_info){d->samples, .length = d->length, .concurrent = true,
                           .sequences = d->sequences};
    if (d->sequences == 2)
        info->needs_larger_batch =
            th_arena_printf(&d->arena, "a batch of one sample of %s has no negatives; raise it",
                            files_name(&files));
    d->host->log(TH_INFO, "%s: %s questions, each with %lld passage(s) of %lld tokens",
                 th_config_path(d->request.params).text, th_count_text(d->samples).text,
                 (long long)d->sequences - 1, (long long)d->length);
    TH_TRY(files_report(&files, &d->arena, info, error));
    return probe(d, &info->fingerprint, error);
}

/* A text ends where its mask first is 0. `stride` leads from one feature to the next. */
static void fill_text(const th_dataset *d, int64_t place, const int32_t *ids, int64_t stride,
                      void *const *buffers)
{
    int64_t count = 1, start = place * d->length;
    while (count < d->length && ids[stride + count])
        count++;
    for (int64_t i = 0; i < d->length; i++) {
        ((int32_t *)buffers[d->numbers[PAIR_IDS]])[start + i] = i < count ? ids[i] : 0;
        ((float *)buffers[d->numbers[PAIR_MASK]])[start + i] = i < count ? 1 : 0;
        if (d->numbers[PAIR_TYPES] >= 0)
            ((int32_t *)buffers[d->numbers[PAIR_TYPES]])[start + i] =
                i < count ? ids[2 * stride + i] : 0;
    }
    struct text_facts facts = {XXH3_64bits(ids, (size_t)count * sizeof *ids), .weight = 1};
    texts_write_facts(d->numbers, buffers, place, facts);
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch;
    int32_t *values = NULL;
    th_status status = read_values(d, index, &values, error);
    if (status == TH_OK && values) {
        fill_text(d, 0, values, d->length, buffers);
        for (int64_t i = 1; i < d->sequences; i++)
            fill_text(d, i, values + (FEATURES + i - 1) * d->length, (d->sequences - 1) * d->length,
                      buffers);
        *(float *)buffers[d->numbers[ROW_WEIGHT]] = 1;
        *(float *)buffers[d->numbers[ROW_SCORE]] = 0;
    }
    free(values);
    return status;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "DPRHDF5DataProcessor",
         .summary = "The Model Zoo's HDF5 questions and passages, for an embedding model.",
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
    };
    return &table.plugin;
}
