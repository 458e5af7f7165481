/* A file's name and its first lines say whether it has rows, and their columns what the rows are.
 */
#include "kinds.h"

#include "../common/choice_columns.h"
#include "../common/files.h"
#include "../common/layouts.h"
#include "../common/pair_columns.h"
#include "../common/reranking.h"
#include "../common/rows.h"
#include "../common/tagged.h"

#include <string.h>
#include <trainhost/prompting.h>

#define CHAT_PROCESSOR "ChatDataProcessor"
#define PROMPT_PROCESSOR "PromptDataProcessor"
#define TABLE_PROCESSOR "TableDataProcessor"

enum { HEAD_BYTES = 1 << 14 };

const char *text_column(const th_config *params)
{
    const char *given = th_config_string(params, "text_key");
    return given ? given : "text";
}

/* Those of chats and preferences too, so that their header is found and a misspelt one is set
 * right. */
static struct names known_columns(th_arena *arena, const th_config *params, bool predicting)
{
    struct names names = {0}, others[] = {layout_columns(arena), preference_columns(arena)};
    names_add(arena, &names, text_column(params));
    if (predicting)
        names_split(arena, &names, CHOICE_COLUMNS, " ");
    for (int kind = 0; kind < TH_COUNT(others); kind++)
        for (int i = 0; i < others[kind].count; i++)
            names_add(arena, &names, others[kind].items[i]);
    return names;
}

th_status check_row_keys(const th_host *host, const th_data_request *request, th_error *error)
{
    th_arena arena = {0};
    struct row_request wanted = {host, request,
                                 known_columns(&arena, request->params, request->predicting)};
    th_status status = arena.failed ? th_out_of_memory(error) : rows_check_keys(&wanted, error);
    th_arena_free(&arena);
    return status;
}

/* A spreadsheet saves a table as .txt too. Prose does not start with the names of our columns. */
static th_status check_for_header(const th_config *params, const char *head, bool *found,
                                  th_error *error)
{
    th_arena arena = {0};
    struct names known = known_columns(&arena, params, false);
    const char *first = head + strspn(head, " \r\n");
    const char *line = th_arena_printf(&arena, "%.*s", (int)strcspn(first, "\n"), first);
    /* Most files are prose, which the first line alone shows. */
    struct header header = find_header(&arena, line, '\0', known);
    if (header.known)
        header = find_header(&arena, head, '\0', known);
    bool failed = arena.failed;
    *found = header.known && header.even && !header.titled;
    th_arena_free(&arena);
    return failed ? th_out_of_memory(error) : TH_OK;
}

static th_status judge_head(const th_config *params, const char *path, const char *head,
                            struct file_kind *kind, th_error *error)
{
    bool told = th_config_get(params, "text_key") || th_config_get(params, "columns");
    bool json = is_named(path, JSON_PATTERN) ||
                ((told || !is_named(path, "*.txt?(.*)")) && starts_as_json(head));
    if (th_config_is(params, "delimiter", "none"))
        return TH_OK;
    kind->delimited =
        !json && (is_named(path, DELIMITED_PATTERN) || th_config_get(params, "delimiter") ||
                  mapping_denies_header(params));
    if (!json && !kind->delimited)
        TH_TRY(check_for_header(params, head, &kind->delimited, error));
    kind->rows = json || kind->delimited;
    return TH_OK;
}

th_status find_kind(const th_host *host, const th_data_request *request, const char *path,
                    struct file_kind *kind, th_error *error)
{
    struct reader *reader;
    char head[HEAD_BYTES] = "";
    int64_t got;
    th_status status = reader_open(host, request->params, path, &reader, error);
    if (status == TH_OK)
        *kind =
            (struct file_kind){reader_packing(reader).contained, .offset = reader_offset(reader)};
    if (status == TH_OK && !kind->rows)
        status = reader_read(reader, head, sizeof head - 1, &got, error);
    reader_close(reader);
    if (status != TH_OK || kind->rows)
        return status;
    if (is_named(path, "*.bin"))
        return th_fail(
            error, TH_BAD_INPUT,
            "%s: is named as token ids are; set data_processor: TokenDataProcessor, or rename it",
            path);
    kind->has_carriage_return = strchr(head, '\r');
    return judge_head(request->params, path, head, kind, error);
}

th_status refuse_columns(json_t *row, const char *text_key, th_error *error)
{
    if (layout_of(NULL, row))
        return th_fail(error, TH_BAD_INPUT,
                       "the row has no \"%s\"; its columns are %s. For chats, set "
                       "data_processor: " CHAT_PROCESSOR,
                       text_key, row_keys(row).text);
    return th_fail(error, TH_BAD_INPUT,
                   "the row has no \"%s\"; its columns are %s. Say which to learn from, with "
                   "columns: {%s: NAME} for documents or {prompt: NAME, completion: NAME} for "
                   "chats. If the file has no header, name its columns in order, as in columns: "
                   "[instruction, input, output]; or set delimiter: none to read the file as prose",
                   text_key, row_keys(row).text, text_key);
}

/* Of the first file that has rows; null if there is none. */
static th_status read_first_row(const th_host *host, const th_data_request *request, json_t **row,
                                th_error *error)
{
    th_arena arena = {0};
    struct data_files files = {0};
    struct row_request wanted = {host, request,
                                 known_columns(&arena, request->params, request->predicting)};
    th_status status = arena.failed ? th_out_of_memory(error)
                                    : files_find(host, request, "*", &arena, &files, error);
    for (int i = 0; status == TH_OK && !*row && i < files.count; i++) {
        struct file_kind kind = {0};
        status = find_kind(host, request, files.items[i].path, &kind, error);
        if (status == TH_OK && kind.rows)
            status = rows_peek(&wanted, files.items[i].path, row, error);
    }
    th_arena_free(&arena);
    return status;
}

/* The key that only a chat can have, or null. */
static const char *chat_key(const th_config *params)
{
    const th_config *columns = th_config_get(params, "columns");
    if (columns && columns->type == TH_MAP && columns->first &&
        !mapping_has(params, text_column(params)))
        return "columns";
    return th_config_get(params, "chat_template")          ? "chat_template"
           : th_config_get(params, "chat_template_kwargs") ? "chat_template_kwargs"
                                                           : NULL;
}

/* It names the columns that no layout reads, since one of them may be what the user wants learned.
 */
static void describe_columns(const struct layout *layout, json_t *row, th_text *reason)
{
    th_arena arena = {0};
    struct names known = layout_columns(&arena), unread = {0};
    for (void *item = json_object_iter(row); item; item = json_object_iter_next(row, item))
        if (names_find(&arena, known, json_object_iter_key(item)) < 0)
            names_add(&arena, &unread, json_object_iter_key(item));
    const char *text =
        th_arena_printf(&arena, "the rows have %s%s%s", layout->description,
                        unread.count ? "; not read: " : "", names_text(&arena, unread));
    int64_t bytes = th_utf8_length(text, (int64_t)strnlen(text, sizeof reason->text - 1));
    snprintf(reason->text, sizeof reason->text, "%.*s", (int)bytes, text);
    th_arena_free(&arena);
}

/* Many files of chats also have each as a finished text, in some other model's format. A model with
 * a format of its own is better served by the chats. */
static bool has_chats(const th_data_request *request, json_t *row, th_text *reason)
{
    const th_config *params = request->params;
    const struct layout *layout = row ? layout_of(params, row) : NULL;
    bool has_text = row_get(row, "text"), chats = chat_key(params);
    chats |=
        layout && (!has_text || (request->tokenizer && request->tokenizer->info.chat_template));
    if (chats && layout)
        describe_columns(layout, row, reason);
    else if (chats)
        snprintf(reason->text, sizeof reason->text, "%s is for chats", chat_key(params));
    else if (has_text)
        snprintf(reason->text, sizeof reason->text, "the rows have the column text");
    return chats;
}

/* Whether a row, read with no key `columns`, is of the kind that this one describes. */
static bool fits_choice_columns(const th_config *columns, json_t *row)
{
    if (columns->type == TH_LIST) /* it names them all, and the label may be missing */
        return (int)json_object_size(row) >= th_max(2, th_config_length(columns) - 1);
    const th_config *entry =
        th_config_get(columns, th_config_get(columns, "choices") ? "choices" : "endings");
    const th_config *source = th_config_first(entry);
    if (!source)
        return row_get(row, "choices") || row_get(row, "endings");
    const th_config *second = th_config_next(entry, source); /* a row has two choices at least */
    return row && mapping_source(row, second ? second : source);
}

/* The file need not have the columns that only the training named. */
static bool lacks_trained_columns(const th_host *host, const th_data_request *request)
{
    const th_config *columns = th_config_get(request->params, "columns");
    if (!columns || th_config_written(request->params, "columns"))
        return false;
    th_arena arena = {0};
    th_config *params = th_config_copy(&arena, request->params);
    th_data_request bare = *request;
    json_t *row = NULL;
    th_config_put(params, "columns", th_config_new(&arena, TH_NULL, "", NULL));
    bare.params = params;
    bool lacks = !arena.failed && read_first_row(host, &bare, &row, &(th_error){0}) == TH_OK &&
                 !fits_choice_columns(columns, row);
    json_decref(row);
    th_arena_free(&arena);
    return lacks;
}

/* A decoder picks among a row's choices, and completes any other row. */
static th_status recommend_predictor(const th_host *host, const th_data_request *request,
                                     const char **name, th_error *error)
{
    th_error problem = {0};
    json_t *row = NULL;
    if (request->unframed && check_row_keys(host, request, &problem) == TH_OK)
        read_first_row(host, request, &row, &problem);
    bool picks = has_choices(request->params, row) && !lacks_trained_columns(host, request);
    *name = picks ? CHOICES_PROCESSOR : PROMPT_PROCESSOR;
    json_decref(row);
    return problem.status == TH_FAILED ? th_fail(error, TH_FAILED, "%s", problem.message) : TH_OK;
}

/* Rows with answers could give a loss too, so only a key can say that an evaluation generates. */
static const char *generation_key(const th_config *params)
{
    static const th_key keys[] = {TH_STOPPING_KEYS(0), TH_SAMPLING_KEYS};
    for (int i = 0; i < TH_COUNT(keys); i++)
        if (th_config_get(params, keys[i].name))
            return keys[i].name;
    return NULL;
}

th_status recommend_processor(const th_host *host, const th_data_request *request,
                              const char **name, th_text *reason, th_error *error)
{
    th_error problem = {0};
    json_t *row = NULL;
    if (request->predicting)
        return recommend_predictor(host, request, name, error);
    if (!request->training && generation_key(request->params)) {
        *name = PROMPT_PROCESSOR;
        snprintf(reason->text, sizeof reason->text, "%s is for generating",
                 generation_key(request->params));
        return TH_OK;
    }
    if (th_config_get(request->params, "text_key"))
        return TH_OK;
    TH_TRY(recommend_tagging(host, request, name, reason, error));
    if (*name || mapping_has(request->params, "text"))
        return TH_OK;
    if (check_row_keys(host, request, &problem) == TH_OK &&
        read_first_row(host, request, &row, &problem) != TH_FAILED &&
        has_chats(request, row, reason))
        *name = CHAT_PROCESSOR;
    /* A labelled `text` may be meant as prose, but seldom for a published encoder. */
    bool tunes_encoder = !request->unframed && th_config_get(request->model, "pretrained");
    if (!*name && request->open_task && row_get(row, "label") &&
        (tunes_encoder || !row_get(row, "text"))) {
        *name = TABLE_PROCESSOR;
        snprintf(reason->text, sizeof reason->text, "the rows have a label");
    }
    if (request->open_task && reranking_suits(request, row))
        reranking_recommend(name, reason);
    const char *embeds = request->open_task ? reason_to_embed(request->params, row) : NULL;
    if (embeds) {
        *name = EMBEDDING_PROCESSOR;
        snprintf(reason->text, sizeof reason->text, "%s", embeds);
    }
    if (request->open_task && request->unframed && !request->from_first_release &&
        layout_means_preferences(request->params, row)) {
        *name = PREFERENCE_PROCESSOR;
        snprintf(reason->text, sizeof reason->text, "the rows have chosen and rejected answers");
    }
    if (request->unframed && !request->from_first_release &&
        (request->open_task || !request->training) && has_choices(request->params, row)) {
        *name = CHOICES_PROCESSOR;
        snprintf(reason->text, sizeof reason->text, "the rows have choices");
    }
    json_decref(row);
    return problem.status == TH_FAILED ? th_fail(error, TH_FAILED, "%s", problem.message) : TH_OK;
}
