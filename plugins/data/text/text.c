/* Text for a language model: plain files as they are, or documents in JSON Lines. */
#include "../common/cache.h"
#include "../common/keys.h"
#include "../common/reader.h"
#include "masked.h"

#include <fnmatch.h>
#include <string.h>

struct th_dataset {
    struct language data;
    const char *text_key;
    bool masks;
    struct masking masking;
};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Files, or folders of them, joined in order. They may be gzip or zstd."},
    {TOKEN_SUBSET_KEY},
    {"text_key", TH_STRING, TH_KEY_INHERITED,
     .help = "Where a row of JSON Lines has its document; text if unset."},
    {TOKENIZER_KEY},
    {CACHE_KEY},
    {"masked_lm_prob", TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_INHERITED,
     .help = "For bert: the share of tokens that is masked; 0.15 if unset.", .maximum = 1},
    {"max_predictions_per_seq", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_INHERITED,
     .help = "For bert: the most that are masked in a sample."},
    {DYNAMIC_SCALE_KEY},
    {0},
};

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    const char *text_key = th_config_string(request->params, "text_key");
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    TH_TRY(th_pass_to_model(request, "dynamic_mlm_scale", model_defaults, error));
    TH_TRY(language_create(host, request, sizeof **dataset, dataset, error));
    (*dataset)->text_key = text_key ? text_key : "text";
    return TH_OK;
}

static th_status convert_document(const void *dataset, json_t *row, struct row_place place,
                                  th_ids *ids, th_error *error)
{
    (void)place;
    const th_dataset *d = dataset;
    const th_open_tokenizer *tokenizer = d->data.request.tokenizer;
    const json_t *text = json_object_get(row, d->text_key);
    if (!text)
        return th_fail(error, TH_BAD_INPUT,
                       "the row has no \"%s\"; its keys are %s. Set text_key, or for chats "
                       "data_processor: ChatDataProcessor",
                       d->text_key, row_keys(row).text);
    if (!json_is_string(text))
        return th_fail(error, TH_BAD_INPUT, "\"%s\" is not a string; correct or remove the row",
                       d->text_key);
    TH_TRY(tokenizer->table->encode(tokenizer->handle, json_string_value(text),
                                    (int64_t)json_string_length(text), 0, ids, error));
    if (!th_ids_reserve(ids, 1))
        return th_out_of_memory(error);
    ids->items[ids->count++] = tokenizer->info.end;
    return TH_OK;
}

struct survey {
    bool documents, crlf;
    int64_t offset; /* of the last file's text; see reader_offset */
};

static bool is_named(const struct data_file *file, const char *pattern)
{
    return fnmatch(pattern, file->path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static th_status look_at(const th_dataset *d, struct data_file *file, struct survey *found,
                         th_error *error)
{
    struct reader *reader;
    char head[4096] = "";
    int64_t got;
    th_status status = reader_open(file->path, &reader, error);
    if (status == TH_OK &&
        (status = reader_read(reader, head, sizeof head - 1, &got, error)) == TH_OK)
        found->offset = reader_offset(reader);
    reader_close(reader);
    TH_TRY(status);
    if (is_named(file, "*.bin"))
        return th_fail(
            error, TH_BAD_INPUT,
            "%s: is named as token ids are; set data_processor: TokenDataProcessor, or rename it",
            file->path);
    bool may_be_lines =
        th_config_get(d->data.request.params, "text_key") || !is_named(file, "*.txt?(.*)");
    file->lines = is_named(file, LINES_PATTERN) ||
                  (may_be_lines && strncmp(head + strspn(head, " \r\n"), "{\"", 2) == 0);
    found->documents |= file->lines;
    if (!file->lines && !found->crlf && (found->crlf = strchr(head, '\r')))
        d->data.host->log(TH_WARNING,
                          "%s: has CR or CRLF line ends, which the model learns as they are; "
                          "dos2unix converts them",
                          file->path);
    return TH_OK;
}

static th_status open_cache(th_dataset *d, bool documents, th_error *error)
{
    struct language *data = &d->data;
    const th_open_tokenizer *tokenizer = data->request.tokenizer;
    int64_t size = tokenizer->info.vocab_size;
    if (documents && tokenizer->info.end < 0)
        return th_config_fail(error, data->request.params, "tokenizer",
                              "%s has no end token to put after each document; put a "
                              "tokenizer_config.json with an eos_token beside it",
                              tokenizer->origin);
    if (documents)
        TH_TRY(th_keep_endings(data->host, &data->request, NULL, tokenizer->info.end, error));
    struct recipe recipe = {
        data->host,
        &data->request,
        &data->files,
        th_arena_printf(&data->stream.arena, "text %d %s", tokenizer->info.end, d->text_key),
        size <= 1 << 8    ? 1
        : size <= 1 << 16 ? 2
                          : 4,
        JSON_DECODE_INT_AS_REAL,
        convert_document,
        d};
    return cache_open(&recipe, &data->stream, error);
}

static th_status match_fields(th_dataset *d, const th_field *fields, int field_count,
                              th_error *error)
{
    static const char *const masking_keys[] = {"masked_lm_prob", "max_predictions_per_seq",
                                               "dynamic_mlm_scale"};
    if ((d->masks = masking_is_wanted(fields, field_count)))
        return masking_match(&d->masking, &d->data, fields, field_count, error);
    for (int i = 0; i < TH_COUNT(masking_keys); i++)
        if (th_config_get(d->data.request.params, masking_keys[i]))
            return th_config_fail(error, d->data.request.params, masking_keys[i],
                                  "this model masks no words; leave the key out");
    return language_match(&d->data, fields, field_count, error);
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    struct language *data = &d->data;
    TH_TRY(match_fields(d, fields, field_count, error));
    TH_TRY(language_find_files(data, "*", error));
    struct survey found = {0};
    int64_t *offsets =
        th_arena_alloc(&data->stream.arena, (size_t)data->files.count * sizeof *offsets);
    if (!offsets)
        return th_out_of_memory(error);
    /* Where a token is a byte, plain files are their own tokens. */
    bool in_place = data->request.tokenizer->info.raw_bytes;
    for (int i = 0; i < data->files.count; i++) {
        TH_TRY(look_at(d, &data->files.items[i], &found, error));
        in_place &= (offsets[i] = found.offset) >= 0 && !found.documents;
    }
    if (!found.documents && data->request.training &&
        th_config_get(data->request.params, "text_key"))
        return th_config_fail(error, data->request.params, "text_key",
                              "%s is not JSON Lines; leave the key out", files_name(&data->files));
    for (int i = 0; in_place && i < data->files.count; i++) {
        const struct data_file *file = &data->files.items[i];
        TH_TRY(stream_add(&data->stream,
                          (struct segment){file->path, offsets[i], file->about.st_size - offsets[i],
                                           1, .is_text = true},
                          error));
    }
    if (!in_place)
        TH_TRY(open_cache(d, found.documents, error));
    return windows_load(data, info, error);
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    return d->masks ? masking_read(&d->masking, &d->data, index, epoch, buffers, error)
                    : windows_read(d, index, epoch, buffers, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "TextDataProcessor",
         .summary = "Plain text or JSON Lines, for a language model.", .keys = keys},
        .create = create,
        .destroy = language_destroy,
        .load = load,
        .read = read_sample,
    };
    return &table.plugin;
}
