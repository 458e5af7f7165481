/* From a row to its prompt's tokens and its answers. A prompt is written as a training on the same
 * row would write it: chats and questions in the chat template, and a `text` as it is. */
#include "../chat/dialog.h"
#include "../common/walk.h"
#include "dataset.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>
#include <trainhost/prompting.h>

struct prompt_reader {
    th_dataset *d;
    const th_config *params;
    int file;
    th_ids ids;

    /* Of the row at hand. */
    struct dialog dialog;
    struct row_header record;
    const char *columns;
    json_t *text, *answers;
};

/* ---- Answers */

/* A list has several that are right, unless it is of messages, where the last is the answer. */
static void add_answers(struct prompt_reader *r, json_t *given)
{
    struct dialog *d = &r->dialog;
    if (message_role(json_array_get(given, 0)))
        given = json_array_get(given, json_array_size(given) - 1);
    if (message_role(given))
        given = member(given, "content") ? member(given, "content") : member(given, "value");
    bool has_several = json_is_string(json_array_get(given, 0));
    for (size_t i = 0; i < (has_several ? json_array_size(given) : 1); i++) {
        json_t *answer = has_several ? json_array_get(given, i) : given;
        if (!value_is_blank(answer))
            add(d, r->answers, json_is_string(answer) ? answer : as_json_text(d, answer));
    }
}

/* Beside a solution, an `answer` is its final result, which is what a completion can match. */
static json_t *answer_in(const struct prompt_reader *r, json_t *row)
{
    const char *column = layout_answer(r->params, row);
    bool is_named = column && mapping_has(r->params, column) && !mapping_has(r->params, "answer");
    if (!is_named && !value_is_blank(row_get(row, "answer")))
        column = "answer";
    return column ? row_get(row, column) : NULL;
}

/* ---- The prompt */

static th_status encode_text(struct prompt_reader *r, json_t *text)
{
    if (!(r->text = text))
        return th_out_of_memory(r->dialog.error);
    r->record.is_blank = value_is_blank(text);
    return th_encode_prompt(r->d->data.request.tokenizer, json_string_value(text),
                            (int64_t)json_string_length(text), false, &r->ids, r->dialog.error);
}

static bool has_role(const json_t *message, const char *role)
{
    return message_role(message) && strcmp(message_role(message), role) == 0;
}

static json_t *last_message(const struct dialog *d)
{
    return json_array_get(d->messages, json_array_size(d->messages) - 1);
}

/* Takes a last message of the assistant's out of the conversation, and gives its content. */
static json_t *take_last_answer(struct dialog *d)
{
    if (!has_role(last_message(d), "assistant"))
        return NULL;
    json_t *content = own(d, json_incref(member(last_message(d), "content")));
    json_array_remove(d->messages, json_array_size(d->messages) - 1);
    return content;
}

static void add_system_message(struct prompt_reader *r)
{
    struct dialog *d = &r->dialog;
    const char *system = th_config_string(r->params, "system");
    if (!system || has_role(json_array_get(d->messages, 0), "system"))
        return;
    json_t *message = json_pack("{s:s, s:s}", "role", "system", "content", system);
    d->arena.failed |= json_array_insert_new(d->messages, 0, message) != 0;
}

/* `begun` is the start of the answer, or null. */
static th_status encode_chat(struct prompt_reader *r, const json_t *begun)
{
    struct dialog *d = &r->dialog;
    th_conversation made = {""};
    char *json = d->arena.failed ? NULL : th_json_text(d->conversation, JSON_COMPACT);
    th_status status =
        json ? th_chat_render(d->template->chat, json, true, &d->arena, &made, d->error)
             : th_out_of_memory(d->error);
    free(json);
    TH_TRY(status);
    const char *tool = th_first_tool(member(d->conversation, "tools"));
    if (tool && !memmem(made.text, (size_t)made.bytes, tool, strlen(tool)))
        return th_fail(d->error, TH_BAD_INPUT, "tools: " TH_TOOLS_LEFT_OUT);
    if (begun) {
        made.text = th_arena_printf(&d->arena, "%s%s", made.text, json_string_value(begun));
        made.bytes = (int64_t)strlen(made.text);
    }
    r->record.is_chat = true;
    return th_encode_prompt(r->d->data.request.tokenizer, made.text, made.bytes, true, &r->ids,
                            d->error);
}

static bool refuses_chats(const th_config *params)
{
    return th_config_get(params, "chat") && !th_config_bool(params, "chat");
}

/* A conversation's last answer is the one to compare with. A prompt's is one to go on with. */
static th_status encode_dialog(struct prompt_reader *r, json_t *row, const struct layout *layout)
{
    struct dialog *d = &r->dialog;
    json_t *own_tools = parsed(d, row_get(row, "tools"));
    if (r->d->tools &&
        (is_absent(own_tools) || (json_is_array(own_tools) && !json_array_size(own_tools))))
        put(d, row, "tools", own(d, json_deep_copy(r->d->tools)));
    TH_TRY(dialog_begin(d, row, layout));
    json_t *last = take_last_answer(d), *begun = layout->kind == PAIR ? last : NULL;
    if (!begun && !json_array_size(r->answers))
        add_answers(r, last);
    if (!json_array_size(d->messages))
        TH_TRY(add_text(d, "user", own(d, json_string("")), AS_CONTEXT));
    r->text = member(last_message(d), "content");
    r->record.is_blank = json_array_size(d->messages) == 1 && value_is_blank(r->text);
    add_system_message(r);
    bool is_text = json_array_size(d->messages) == 1 && !begun && !member(d->conversation, "tools");
    if (is_text && (r->d->format.assumed || refuses_chats(r->params)))
        return encode_text(r, r->text);
    if (refuses_chats(r->params))
        return th_fail(d->error, TH_BAD_INPUT,
                       "the row has several messages, or tools, but chat is false; leave that out");
    return encode_chat(r, begun);
}

static bool asks_for_chats(const th_config *params)
{
    static const char *const keys[] = {"system", "tools", "chat_template", TH_CHAT_VARIABLES_KEY};
    bool implied = false;
    for (int i = 0; i < TH_COUNT(keys); i++)
        implied |= th_config_get(params, keys[i]) != NULL;
    return th_config_get(params, "chat") ? th_config_bool(params, "chat") : implied;
}

/* A row that could be trained on is read as it would be then. */
static const struct layout *layout_in(const struct prompt_reader *r, json_t *row)
{
    const struct layout *trained = layout_preferences(row) ? NULL : layout_of(r->params, row);
    return trained && trained->kind == CONVERSATION &&
                   !value_is_blank(row_get(row, trained->column))
               ? trained
               : layout_of_prompt(r->params, row);
}

static th_status encode_row(struct prompt_reader *r, json_t *row, bool is_line)
{
    struct dialog *d = &r->dialog;
    json_t *text = row_get(row, "text");
    const struct layout *layout = text && mapping_has(r->params, "text") ? NULL : layout_in(r, row);
    if (!layout && !text)
        return th_fail(d->error, TH_BAD_INPUT,
                       "the row has no prompt; its columns are %s. Say which to complete, as in "
                       "columns: {prompt: NAME} or {messages: NAME}",
                       row_keys(row).text);
    add_answers(r, answer_in(r, row));
    if (layout)
        return encode_dialog(r, row, layout);
    if (json_is_array(text) || json_is_object(text))
        return th_fail(d->error, TH_BAD_INPUT, "\"text\" is not a string" MEND_ROW);
    /* A line of a text file is a prompt, where a column named text is one to go on with. */
    bool is_message = is_line && !r->d->format.assumed && !refuses_chats(r->params);
    if (!is_message && !asks_for_chats(r->params))
        return encode_text(r, as_text(d, text));
    put(d, row, "prompt", text);
    return encode_dialog(r, row, &(struct layout){.kind = PAIR, .column = "prompt"});
}

/* ---- Records */

static th_status keep_text(struct prompt_reader *r, const char *text, th_error *error)
{
    return spool_add(&r->d->rows.content, text, (int64_t)strlen(text) + 1, error);
}

static th_status keep_row(struct prompt_reader *r, th_error *error)
{
    struct spool *content = &r->d->rows.content;
    r->record.count = (int32_t)r->ids.count;
    r->record.answers = (int32_t)json_array_size(r->answers);
    TH_TRY(spool_add(content, &r->record, sizeof r->record, error));
    TH_TRY(spool_add(content, r->ids.items, r->ids.count * (int64_t)sizeof(int32_t), error));
    TH_TRY(keep_text(r, json_string_value(r->text), error));
    TH_TRY(keep_text(r, r->columns, error));
    for (size_t i = 0; i < json_array_size(r->answers); i++)
        TH_TRY(keep_text(r, json_string_value(json_array_get(r->answers, i)), error));
    return records_end(&r->d->rows, error);
}

static th_status take_row(void *context, struct walked_row row, th_error *error)
{
    struct prompt_reader *r = context;
    struct dialog *d = &r->dialog;
    th_error problem = {0};
    char *columns = th_json_text(row.columns, JSON_COMPACT); /* before the dialog reshapes them */
    *d = (struct dialog){&r->d->format, row.padded, &problem, .owned = json_array()};
    memset(&r->record, 0, sizeof r->record);
    r->record.line = row.line;
    r->record.file = r->file;
    r->columns = columns;
    r->answers = own(d, json_array());
    th_status status = encode_row(r, row.columns, row.is_line);
    if (!columns || d->arena.failed)
        status = th_out_of_memory(error);
    else if (status != TH_OK)
        th_fail(error, status, "%s: %s", place_text(row.path, row.line).text, problem.message);
    else
        status = keep_row(r, error);
    free(columns);
    th_arena_free(&d->arena);
    json_decref(d->owned);
    return status;
}

static th_status read_files(struct prompt_reader *r, th_error *error)
{
    th_dataset *d = r->d;
    struct language *data = &d->data;
    th_arena *arena = &data->stream.arena;
    struct walk walk = {{data->host, &data->request, d->columns, JSON_ALLOW_NUL,
                         .keeps_blank_rows = data->request.predicting,
                         .needs_mapped = th_config_written(r->params, "columns")},
                        .takes_lines = true,
                        .maps_present = true,
                        .sheet = data->request.predicting ? &d->sheet : NULL,
                        .take = take_row,
                        .context = r};
    TH_TRY(language_find_files(data, LINES_OR_ROWS_PATTERN, error));
    for (; r->file < data->files.count; r->file++) {
        int64_t before = d->rows.count;
        TH_TRY(walk_file(&walk, data->files.items[r->file].path, arena, error));
        TH_TRY(selection_add_rows(arena, &data->selection, d->rows.count - before, error));
    }
    return selection_check(&data->selection, files_name(&data->files), error);
}

th_status read_rows(th_dataset *d, th_error *error)
{
    struct prompt_reader r = {d, d->data.request.params};
    th_status status = read_files(&r, error);
    free(r.ids.items);
    return status;
}

th_status row_at(const th_dataset *d, int64_t number, th_arena *arena, struct row *row,
                 th_error *error)
{
    int64_t offset, bytes;
    TH_TRY(records_locate(&d->rows, number, &offset, &bytes, error));
    struct row_header *record = th_arena_alloc(arena, (size_t)bytes);
    if (!record)
        return th_out_of_memory(error);
    TH_TRY(spool_read(&d->rows.content, offset, bytes, record, error));
    *row = (struct row){*record, (const int32_t *)(record + 1)};
    row->text = (const char *)(row->ids + record->count);
    row->columns = strchr(row->text, '\0') + 1;
    row->answers = strchr(row->columns, '\0') + 1;
    return TH_OK;
}

const char *row_place(const th_dataset *d, const struct row *row, th_arena *arena)
{
    const char *path = d->data.files.items[row->about.file].path;
    return th_arena_printf(arena, "%s", place_text(path, row->about.line).text);
}
