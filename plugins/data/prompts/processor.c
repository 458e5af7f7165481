/* Prompts for a language model to complete: in predict, in an evaluation that generates, and in a
 * training that makes its own samples. Each row is one sample. */
#include "../common/choice_columns.h"
#include "../common/keys.h"
#include "../common/layouts.h"
#include "../common/lost.h"
#include "../common/tally.h"
#include "dataset.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/format.h>
#include <trainhost/prompting.h>
#include <xxhash.h>

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Files of rows, such as JSON Lines, CSV or Parquet, or with a text on each line; or "
             "folders of them."},
    {ROW_SUBSET_KEY},
    {"chat", TH_BOOL, TH_KEY_INHERITED,
     .help = "Whether a prompt goes in the chat template, as the user's message. If unset, a "
             "prompt, a question or a line of text does if there is a template, and the column "
             "text does not."},
    {"system", TH_STRING, TH_KEY_INHERITED, .help = "The system message of rows that have none."},
    {"tools", TH_STRING, TH_KEY_INHERITED,
     .help = "A JSON file with the list of tools, for rows that have none."},
    CHAT_FORMAT_KEYS,
    TH_STOPPING_KEYS(TH_KEY_INHERITED),
    TH_SAMPLING_KEYS,
    ROW_FILE_KEYS,
    {TOKENIZER_KEY},
    {0},
};

static void destroy(th_dataset *d)
{
    format_close(&d->format);
    json_decref(d->tools);
    records_close(&d->rows);
    records_close(&d->completions);
    sheet_close(&d->sheet);
    free(d->samples);
    language_destroy(d);
}

/* ---- The keys */

static th_status check_keys(const th_data_request *request, th_error *error)
{
    static const th_key sampling[] = {TH_SAMPLING_KEYS};
    const th_config *params = request->params;
    const char *system = th_config_string(params, "system");
    for (int i = 0; request->training && i < TH_COUNT(sampling); i++)
        if (th_config_get(params, sampling[i].name))
            return th_config_fail(error, params, sampling[i].name,
                                  "a training samples as its objective says; leave it out here");
    if (request->predicting && th_config_get(params, "data_subset"))
        return th_config_fail(error, params, "data_subset",
                              "would part the results from their rows; leave it out");
    if (!request->predicting && th_config_integer(params, "max_tokens") == 0)
        return th_config_fail(error, params, "max_tokens", "leaves no room to answer; raise it");
    if (system && th_utf8_length(system, (int64_t)strlen(system)) < (int64_t)strlen(system))
        return th_config_fail(error, params, "system",
                              "is not UTF-8; convert it with iconv -t UTF-8");
    if (!th_config_get(params, "chat") || th_config_bool(params, "chat"))
        return TH_OK;
    const char *key = system ? "system" : th_config_get(params, "tools") ? "tools" : NULL;
    return key ? th_config_fail(error, params, key, "is for chats, but chat is false; keep one")
               : TH_OK;
}

static th_status prepare(th_dataset *d, th_error *error)
{
    struct language *data = &d->data;
    const th_config *params = data->request.params;
    /* A training on preferences or on choices hands its key `columns` on too. */
    struct names others = preference_columns(&data->stream.arena);
    names_split(&data->stream.arena, &others, CHOICE_COLUMNS, " ");
    d->columns = layout_columns(&data->stream.arena);
    for (int i = 0; i < others.count; i++)
        if (names_find(&data->stream.arena, d->columns, others.items[i]) < 0)
            names_add(&data->stream.arena, &d->columns, others.items[i]);
    names_add(&data->stream.arena, &d->columns, "text");
    if (data->stream.arena.failed)
        return th_out_of_memory(error);
    TH_TRY(rows_check_keys(&(struct row_request){data->host, &data->request, d->columns}, error));
    d->format.is_optional = true;
    TH_TRY(format_open(&d->format, data, error));
    const char *key = th_config_bool(params, "chat")    ? "chat"
                      : th_config_get(params, "system") ? "system"
                      : th_config_get(params, "tools")  ? "tools"
                                                        : NULL;
    if (key && d->format.assumed)
        return th_config_fail(error, params, key,
                              "the model has no chat template; leave it out, or set chat_template "
                              "to one of " TH_CHAT_BUILT_INS ", or to a Jinja file");
    return TH_OK;
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(check_keys(request, error));
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    TH_TRY(language_create(host, request, sizeof **dataset, dataset, error));
    th_status status = prepare(*dataset, error);
    if (status != TH_OK)
        destroy(*dataset);
    return status;
}

/* predict samples as generate does. An evaluation is greedy, unless its keys ask for sampling. */
static th_status read_settings(th_dataset *d, th_error *error)
{
    const th_host *host = d->data.host;
    const th_data_request *request = &d->data.request;
    th_arena *arena = &d->data.stream.arena;
    th_config *params = th_config_copy(arena, request->params);
    if (!params)
        return th_out_of_memory(error);
    params->parent = request->params->parent; /* for its name in messages */
    if (request->predicting)
        TH_TRY(th_take_model_settings(host, arena, host->asset(TH_GENERATION_ASSET, &(size_t){0}),
                                      params, error));
    else if (!th_config_get(params, "temperature") && !th_config_get(params, "top_k") &&
             !th_config_get(params, "top_p"))
        th_config_putf(arena, params, "temperature", "0");
    d->for_text.sampling.seed = d->for_chat.sampling.seed = request->seed;
    TH_TRY(th_read_generation(arena, params, NULL, &d->for_text, error));
    TH_TRY(th_read_generation(arena, params, th_chat_closing(d->format.plain.chat), &d->for_chat,
                              error));
    const char *tools = th_config_string(params, "tools");
    return tools ? th_read_tools(tools, &d->tools, error) : TH_OK;
}

static th_status match_fields(th_dataset *d, const th_field *fields, int count, th_error *error)
{
    const th_data_request *request = &d->data.request;
    const th_field *ids = fields;
    while (ids < fields + count && strcmp(ids->name, "input_ids") != 0)
        ids++;
    if (ids == fields + count || ids->shape.rank < 1)
        return th_config_fail(error, request->params, "data_processor",
                              "prompts are for a language model; choose another");
    d->fields = fields;
    d->field_count = count;
    d->data.length = d->field_length = ids->shape.dims[ids->shape.rank - 1];
    d->data.vocabulary = ids->limit;
    if (request->predicting && request->tokenizer->assumed &&
        ids->limit > request->tokenizer->info.vocab_size) /* its text would be nonsense */
        return th_fail(error, TH_BAD_INPUT,
                       "the model has no tokenizer for its %s tokens; name the one that made its "
                       "data with --tokenizer",
                       th_count_text(ids->limit).text);
    return TH_OK;
}

/* ---- Choosing the samples. predict owes every row a completion, so it loses none. */

struct survey {
    struct tally blank, too_long, cramped, unanswered, numberless;
    struct unknown_tokens unknown;
    int64_t longest, chats;
    uint64_t fingerprint;
};

static void count_in(th_dataset *d, struct tally *tally, const struct row *row)
{
    if (tally->count++ == 0)
        tally->first = row_place(d, row, &d->data.stream.arena);
}

/* predict cuts a long prompt, and an evaluation skips it, only if the user has given a length. A
 * validation split is a part of the training's data, and loses rows as that does. */
static th_status check_length(const th_dataset *d, const struct row *row, th_arena *arena,
                              th_error *error)
{
    const th_data_request *request = &d->data.request;
    long long length = d->data.length, count = row->about.count;
    if (count < length + request->predicting || request->training || request->held_out ||
        th_config_written(request->params, "max_sequence_length"))
        return TH_OK;
    return th_fail(
        error, TH_BAD_INPUT,
        request->predicting
            ? "%s: the prompt has %lld tokens, and the model's context has %lld; shorten it, or "
              "give --max_sequence_length %lld to cut its start"
            : "%s: the prompt has %lld tokens, which leaves no room to answer in the model's "
              "context of %lld; shorten it, or set max_sequence_length: %lld to skip such rows",
        row_place(d, row, arena), count, length, length);
}

static th_status consider_row(th_dataset *d, int64_t number, th_arena *arena, struct survey *s,
                              th_error *error)
{
    const struct language *data = &d->data;
    bool predicting = data->request.predicting;
    struct row row;
    TH_TRY(row_at(d, number, arena, &row, error));
    int64_t count = row.about.count, room = data->length - count;
    TH_TRY(check_row_ids(&data->request, data->files.items[row.about.file].path, row.about.line,
                         row.ids, count, data->vocabulary, error));
    TH_TRY(check_length(d, &row, arena, error));
    if (predicting && room < 0)
        count_in(d, &s->too_long, &row);
    if (!predicting && (row.about.is_blank || room < 1)) {
        count_in(d, row.about.is_blank ? &s->blank : &s->too_long, &row);
        return TH_OK;
    }
    if (room < d->for_text.max_tokens)
        count_in(d, &s->cramped, &row);
    if (!row.about.answers)
        count_in(d, &s->unanswered, &row);
    else if (!expects_number(&row))
        count_in(d, &s->numberless, &row);
    count_unknown_tokens(data->request.tokenizer, row.ids, count, &s->unknown);
    s->longest = th_max(s->longest, count);
    s->chats += row.about.is_chat;
    s->fingerprint = XXH3_64bits_withSeed(row.ids, (size_t)(row.answers - (const char *)row.ids),
                                          s->fingerprint);
    d->samples[d->sample_count++] = (struct sample){number, count};
    return TH_OK;
}

static th_status check_losses(const th_dataset *d, const struct survey *s, th_error *error)
{
    const struct language *data = &d->data;
    int64_t rows = selection_size(&data->selection);
    if (d->sample_count == rows)
        return TH_OK;
    th_path cause =
        s->too_long.count > s->blank.count
            ? th_path_of("their prompts leave no room to answer within "
                         "max_sequence_length, %lld; the first is %s. Raise that length",
                         (long long)data->length, s->too_long.first)
            : th_path_of("their prompts are blank; the first is %s. If another column "
                         "asks, name it, as in columns: {prompt: NAME}",
                         s->blank.first);
    if (d->sample_count == 0)
        return th_config_fail(error, data->request.params, NULL, "all rows are lost: %s",
                              cause.text);
    return check_lost_rows(data->host, &data->request, rows - d->sample_count, rows, cause.text,
                           error);
}

static void log_survey(const th_dataset *d, const struct survey *s)
{
    const th_host *host = d->data.host;
    const th_data_request *request = &d->data.request;
    const th_config *params = request->params;
    long long length = d->data.length;
    host->log(TH_INFO, "%s: %s prompts of up to %s tokens, %s of them in the chat template",
              th_config_path(params).text, th_count_text(d->sample_count).text,
              th_count_text(s->longest).text, th_count_text(s->chats).text);
    if (request->predicting) {
        if (s->too_long.count)
            host->log(TH_WARNING,
                      "The model sees only the last %lld tokens of %lld prompt(s); the first is %s",
                      length, (long long)s->too_long.count, s->too_long.first);
        return;
    }
    tally_warn(host, params, s->blank, "row(s) are skipped, as their prompt is blank");
    tally_warn(
        host, params, s->too_long,
        th_path_of("row(s) are skipped, as their prompt fills max_sequence_length, %lld", length)
            .text);
    tally_warn(host, params, s->cramped,
               th_path_of("row(s) have room for fewer than max_tokens within "
                          "max_sequence_length, %lld",
                          length)
                   .text);
    if (!request->training && d->has_numbers)
        tally_warn(host, params, s->numberless,
                   "row(s) have no number in their answer, so number_match leaves them out");
    if (!request->training && d->has_answers)
        tally_warn(host, params, s->unanswered,
                   "row(s) have no answer, so exact_match leaves them out");
    else if (!request->training)
        host->log(TH_INFO,
                  "%s: no row has an answer, so there is no exact_match; name their column, as in "
                  "columns: {answer: NAME}",
                  th_config_path(params).text);
}

static th_status choose_samples(th_dataset *d, struct survey *s, th_error *error)
{
    const struct language *data = &d->data;
    int64_t rows = selection_size(&data->selection);
    if (!(d->samples = calloc((size_t)rows, sizeof *d->samples)))
        return th_out_of_memory(error);
    for (int64_t i = 0; i < rows; i++) {
        th_arena arena = {0};
        th_status status = consider_row(d, selection_row(&data->selection, i), &arena, s, error);
        th_arena_free(&arena);
        TH_TRY(status);
    }
    d->has_answers = s->unanswered.count < d->sample_count;
    d->has_numbers = 2 * s->numberless.count < d->sample_count - s->unanswered.count;
    TH_TRY(check_losses(d, s, error));
    TH_TRY(check_unknown_tokens(data->host, &data->request, s->unknown, error));
    log_survey(d, s);
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    static const th_data_metric metrics[] = {{"exact_match"}, {"number_match"}};
    struct language *data = &d->data;
    struct survey survey = {0};
    TH_TRY(match_fields(d, fields, field_count, error));
    TH_TRY(read_settings(d, error));
    TH_TRY(read_rows(d, error));
    TH_TRY(choose_samples(d, &survey, error));
    data->length =
        th_min(data->length, survey.longest + th_min(data->length, d->for_text.max_tokens));
    *info = (th_data_info){d->sample_count, survey.fingerprint, d->has_answers + d->has_numbers,
                           metrics, data->length};
    return files_report(&data->files, &data->stream.arena, info, error);
}

/* ---- The samples */

/* In predict, a context that outgrows the model goes on from its last half, as in generate. */
static int64_t most_tokens(const th_dataset *d, int64_t index)
{
    int64_t most = d->for_text.max_tokens;
    return d->data.request.predicting ? most
                                      : th_min(most, d->data.length - d->samples[index].tokens);
}

static th_status give_prompt(const th_dataset *d, int64_t index, th_arena *arena, th_prompt *prompt,
                             th_error *error)
{
    int64_t number = d->samples[index].row;
    struct row row;
    TH_TRY(row_at(d, number, arena, &row, error));
    *prompt = (th_prompt){row.about.is_chat ? d->for_chat : d->for_text,
                          number,
                          row_place(d, &row, arena),
                          row.text,
                          row.about.answers ? row.answers : NULL,
                          row.columns};
    prompt->request.prompt = row.ids;
    prompt->request.prompt_tokens = row.about.count;
    prompt->request.max_tokens = most_tokens(d, index);
    prompt->request.sampling.key[0] = (uint32_t)number;
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static int64_t sample_length(const th_dataset *d, int64_t index)
{
    return th_min(d->data.length,
                  d->samples[index].tokens + th_min(d->data.length, most_tokens(d, index)));
}

/* Each sequence has the prompt, and nothing to learn. Ids and floats are of one size. */
static void fill_field(const th_dataset *d, const th_field *field, const struct row *row,
                       int32_t *values)
{
    int64_t length = d->data.length, count = th_elements(field->shape);
    if (field->axis == TH_PER_TOKEN)
        count = count / d->field_length * length;
    memset(values, 0, (size_t)count * sizeof *values);
    int shift = strcmp(field->name, "labels") == 0;
    if (field->axis != TH_PER_TOKEN || !(shift || strcmp(field->name, "input_ids") == 0))
        return;
    for (int64_t start = 0; start < count; start += length)
        memcpy(values + start, row->ids + shift,
               (size_t)th_min(length, row->about.count - shift) * sizeof *values);
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch;
    th_arena arena = {0};
    struct row row;
    th_status status = row_at(d, d->samples[index].row, &arena, &row, error);
    for (int f = 0; status == TH_OK && f < d->field_count; f++)
        fill_field(d, &d->fields[f], &row, buffers[f]);
    th_arena_free(&arena);
    return status;
}

static th_status view_sample(const th_dataset *d, int64_t index, th_arena *arena,
                             th_sample_view *view, th_error *error)
{
    int64_t number = d->samples[index].row;
    struct row row;
    TH_TRY(row_at(d, number, arena, &row, error));
    *view = (th_sample_view){number, row.about.count, row.ids};
    const char *next = row.answers;
    for (int i = 0; i < row.about.answers; i++, next = strchr(next, '\0') + 1)
        view->target = i ? th_arena_printf(arena, "%s | %s", view->target, next) : next;
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "PromptDataProcessor",
         .summary = "Prompts or conversations for a language model to complete.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
        .length = sample_length,
        .score = results_score,
        .predict = results_lines,
        .view = view_sample,
        .output_formats = sheet_formats,
        .predict_as = results_sheet,
        .prompt = give_prompt,
        .complete = results_complete,
    };
    return &table.plugin;
}
