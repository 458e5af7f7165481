/* Conversations for a language model, with the loss on the answers alone. A row is one sample, or
 * several if its template rewrites earlier turns. */
#include "../common/cache.h"
#include "../common/keys.h"
#include "../common/layouts.h"
#include "first_release.h"
#include "row.h"
#include "survey.h"

struct th_dataset {
    struct language data;
    struct chat_format format;
    struct names columns;
    struct chosen chosen;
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
    spool_close(&d->chosen.samples);
    language_destroy(d);
}

static th_status prepare(th_dataset *d, th_error *error)
{
    struct language *data = &d->data;
    d->columns = layout_columns(&data->stream.arena);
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

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    struct language *data = &d->data;
    bool resumes = data->request.from_first_release; /* which read only JSON of a folder */
    TH_TRY(language_match(data, fields, field_count, error));
    TH_TRY(language_find_files(data, resumes ? JSON_PATTERN : ROWS_PATTERN, error));
    for (int i = 0; i < data->files.count; i++)
        data->files.items[i].rows = true;
    struct recipe recipe = {data->host,      &data->request, &data->files, d->format.description,
                            sizeof(int32_t), d->columns,     convert_chat, &d->format};
    TH_TRY(cache_open(&recipe, &data->stream, error));
    if (d->format.assumed)
        data->host->log(TH_INFO,
                        "%s: the tokenizer has no chat template, so each prompt and its completion "
                        "are joined as they are; chat_template: chatml would set them apart",
                        th_config_path(data->request.params).text);
    else if (d->format.end >= 0)
        data->host->log(TH_INFO,
                        "%s: the template writes nothing after the last answer, so the end token "
                        "is added",
                        th_config_path(data->request.params).text);
    TH_TRY(survey_rows(data, &d->chosen, error));
    data->length = th_min(data->length, d->chosen.longest);
    *info = (th_data_info){d->chosen.count, d->chosen.fingerprint, .length = data->length};
    if (resumes)
        TH_TRY(compare_with_first_release(&d->format, d->chosen.notes, &data->stream.arena, info,
                                          error));
    return files_report(&data->files, &data->stream.arena, info, error);
}

static th_status sample_at(const th_dataset *d, int64_t index, struct sample *sample,
                           th_error *error)
{
    return spool_read(&d->chosen.samples, index * (int64_t)sizeof *sample, sizeof *sample, sample,
                      error);
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch;
    const struct language *data = &d->data;
    int32_t *inputs = buffers[data->numbers[INPUTS]], *labels = buffers[data->numbers[LABELS]];
    float *mask = buffers[data->numbers[MASK]];
    struct sample sample;
    TH_TRY(sample_at(d, index, &sample, error));
    int64_t given = th_min(sample.count, data->length);
    int64_t labelled = th_min(sample.count - 1, data->length);
    TH_TRY(stream_read(&data->stream, sample.start, given, inputs, error));
    TH_TRY(stream_read(&data->stream, sample.start + 1, labelled, labels, error));
    for (int64_t i = 0; i < data->length; i++) {
        mask[i] = i < labelled && labels[i] & TARGET ? 1 : 0;
        inputs[i] = i < given ? inputs[i] & ~TARGET : 0;
        labels[i] = i < labelled ? labels[i] & ~TARGET : 0;
    }
    return TH_OK;
}

/* A failure here comes again when the sample is read, and is reported then. */
static int64_t sample_length(const th_dataset *d, int64_t index)
{
    struct sample sample;
    th_error ignored = {0};
    return sample_at(d, index, &sample, &ignored) == TH_OK ? sample.fitting : d->data.length;
}

/* The last label comes one place after the last input. The first id is never a label. */
static th_status view_sample(const th_dataset *d, int64_t index, th_arena *arena,
                             th_sample_view *view, th_error *error)
{
    struct sample sample;
    TH_TRY(sample_at(d, index, &sample, error));
    int64_t count = th_max(th_min(sample.count, d->data.length), sample.fitting + 1);
    int32_t *ids = th_arena_alloc(arena, (size_t)count * sizeof *ids);
    bool *learned = th_arena_alloc(arena, (size_t)count * sizeof *learned);
    if (!ids || !learned)
        return th_out_of_memory(error);
    TH_TRY(stream_read(&d->data.stream, sample.start, count, ids, error));
    for (int64_t i = 0; i < count; i++) {
        learned[i] = i > 0 && ids[i] & TARGET;
        ids[i] &= ~TARGET;
    }
    *view = (th_sample_view){sample.row, count, ids, learned};
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "ChatDataProcessor",
         .summary = "Conversations, or instructions or questions with their answers.",
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
        .length = sample_length,
        .view = view_sample,
    };
    return &table.plugin;
}
