/* Preferences for a language model. A sample has two sequences: a prompt with its chosen answer,
 * and the same with its rejected one. All that follows the prompt is scored. */
#include "../chat/format.h"
#include "../common/cache.h"
#include "../common/keys.h"
#include "../common/layouts.h"
#include "survey.h"

#include <string.h>

struct th_dataset {
    struct language data;
    struct chat_format format;
    struct names columns;
    struct samples samples;
};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Files of rows, such as JSON Lines, CSV or Parquet, or folders of them."},
    {ROW_SUBSET_KEY},
    CHAT_FORMAT_KEYS,
    ROW_FILE_KEYS,
    {TOKENIZER_KEY},
    {CACHE_KEY},
    {0},
};

static void destroy(th_dataset *d)
{
    format_close(&d->format);
    spool_close(&d->samples.all);
    language_destroy(d);
}

static th_status prepare(th_dataset *d, th_error *error)
{
    struct language *data = &d->data;
    d->columns = preference_columns(&data->stream.arena);
    if (data->stream.arena.failed)
        return th_out_of_memory(error);
    TH_TRY(rows_check_keys(&(struct row_request){data->host, &data->request, d->columns}, error));
    return format_open(&d->format, data, error);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    TH_TRY(language_create(host, request, sizeof **dataset, dataset, error));
    th_status status = prepare(*dataset, error);
    if (status != TH_OK)
        destroy(*dataset);
    return status;
}

static th_status match_fields(struct language *data, const th_field *fields, int field_count,
                              th_error *error)
{
    TH_TRY(language_match(data, fields, field_count, error));
    if (fields->shape.rank != 2 || fields->shape.dims[0] != ANSWERS)
        return th_config_fail(error, data->request.params, "data_processor",
                              "gives pairs of answers, which this objective does not take; set "
                              "objective.name to dpo, or choose another data_processor");
    data->length /= ANSWERS;
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    struct language *data = &d->data;
    th_arena *arena = &data->stream.arena;
    TH_TRY(match_fields(data, fields, field_count, error));
    TH_TRY(language_find_files(data, ROWS_PATTERN, error));
    for (int i = 0; i < data->files.count; i++)
        data->files.items[i].rows = true;
    const char *description = th_arena_printf(arena, "preferences %s", d->format.description);
    if (arena->failed)
        return th_out_of_memory(error);
    struct recipe recipe = {data->host,      &data->request, &data->files,       description,
                            sizeof(int32_t), d->columns,     convert_preference, &d->format};
    TH_TRY(cache_open(&recipe, &data->stream, error));
    if (d->format.assumed)
        data->host->log(TH_INFO,
                        "%s: the tokenizer has no chat template, so each prompt and its answer are "
                        "joined as they are; chat_template: chatml would set them apart",
                        th_config_path(data->request.params).text);
    TH_TRY(survey_pairs(data, &d->samples, error));
    data->length = d->samples.longest - 1; /* a last token is only a label */
    *info = (th_data_info){d->samples.count, d->samples.fingerprint, .length = data->length};
    return files_report(&data->files, arena, info, error);
}

static th_status sample_at(const th_dataset *d, int64_t index, struct sample *sample,
                           th_error *error)
{
    return spool_read(&d->samples.all, index * (int64_t)sizeof *sample, sizeof *sample, sample,
                      error);
}

static th_status read_ids(const th_dataset *d, int64_t start, int64_t count, int32_t *ids,
                          th_error *error)
{
    TH_TRY(stream_read(&d->data.stream, start, count, ids, error));
    for (int64_t i = 0; i < count; i++)
        ids[i] &= ~TARGET;
    return TH_OK;
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch;
    const struct language *data = &d->data;
    struct sample sample;
    TH_TRY(sample_at(d, index, &sample, error));
    for (int f = 0; f < FIELDS; f++)
        memset(buffers[f], 0, (size_t)(ANSWERS * data->length) * sizeof(int32_t));
    for (int i = 0; i < ANSWERS; i++) {
        int64_t offset = i * data->length, count = sample.counts[i] - 1;
        int32_t *inputs = buffers[data->numbers[INPUTS]], *labels = buffers[data->numbers[LABELS]];
        float *mask = buffers[data->numbers[MASK]];
        TH_TRY(read_ids(d, sample.starts[i], count, inputs + offset, error));
        TH_TRY(read_ids(d, sample.starts[i] + 1, count, labels + offset, error));
        for (int64_t at = sample.prompt - 1; at < count; at++)
            mask[offset + at] = 1;
    }
    return TH_OK;
}

/* A failure in these two comes again when the sample is read, and is reported then. */
static int64_t sequence_length(const th_dataset *d, int64_t index, int sequence)
{
    struct sample sample;
    return sample_at(d, index, &sample, &(th_error){0}) == TH_OK ? sample.counts[sequence] - 1
                                                                 : d->data.length;
}

static int64_t prefix_length(const th_dataset *d, int64_t index)
{
    struct sample sample;
    return sample_at(d, index, &sample, &(th_error){0}) == TH_OK ? sample.prompt - 1 : 0;
}

/* One sequence follows the other, each with the prompt. */
static th_status view_sample(const th_dataset *d, int64_t index, th_arena *arena,
                             th_sample_view *view, th_error *error)
{
    struct sample sample;
    TH_TRY(sample_at(d, index, &sample, error));
    int64_t count = (int64_t)sample.counts[CHOSEN] + sample.counts[REJECTED];
    int32_t *ids = th_arena_alloc(arena, (size_t)count * sizeof *ids);
    bool *learned = th_arena_alloc(arena, (size_t)count * sizeof *learned);
    if (!ids || !learned)
        return th_out_of_memory(error);
    for (int64_t i = 0, offset = 0; i < ANSWERS; offset += sample.counts[i++]) {
        TH_TRY(read_ids(d, sample.starts[i], sample.counts[i], ids + offset, error));
        for (int64_t at = sample.prompt; at < sample.counts[i]; at++)
            learned[offset + at] = true;
    }
    *view = (th_sample_view){sample.row, count, ids, learned, "the first answer over the second"};
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = PREFERENCE_PROCESSOR,
         .summary = "Prompts, each with a chosen and a rejected answer.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
        .view = view_sample,
        .sequence_length = sequence_length,
        .prefix_length = prefix_length,
    };
    return &table.plugin;
}
