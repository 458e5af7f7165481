/* From a row's JSON to a conversation, its ids, and which of those are answers. */
#include "row.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/json.h>

#define ROLES "|system|user|assistant|tool|developer|ipython|"

/* Content may be a list of parts, as OpenAI's API has it. */
static th_status join_parts(json_t *message, size_t number, th_error *error)
{
    const json_t *parts = json_object_get(message, "content");
    char *text = NULL;
    size_t bytes = 0;
    FILE *joined = open_memstream(&text, &bytes);
    bool all_text = true;
    for (size_t i = 0; joined && i < json_array_size(parts); i++) {
        const json_t *part = json_object_get(json_array_get(parts, i), "text");
        if ((all_text &= json_is_string(part)))
            fwrite(json_string_value(part), 1, json_string_length(part), joined);
    }
    bool made = joined && fclose(joined) == 0 &&
                json_object_set_new(message, "content", json_stringn(text, bytes)) == 0;
    free(text);
    if (!all_text)
        return th_fail(error, TH_BAD_INPUT, "message %zu has a part that is not text; remove it",
                       number);
    return made ? TH_OK : th_out_of_memory(error);
}

static th_status check_message(json_t *message, size_t number, th_error *error)
{
    const char *role = json_string_value(json_object_get(message, "role"));
    const json_t *content = json_object_get(message, "content"),
                 *weight = json_object_get(message, "weight");
    if (!role)
        return th_fail(
            error, TH_BAD_INPUT,
            "message %zu has no \"role\"; write each as {\"role\": ..., \"content\": ...}", number);
    if (strchr(role, '|') || !strstr(ROLES, th_path_of("|%s|", role).text))
        return th_fail(error, TH_BAD_INPUT,
                       "message %zu has the role \"%.40s\"; use system, user, assistant or tool",
                       number, role);
    if (weight && !json_is_null(weight) &&
        !(json_is_number(weight) &&
          (json_number_value(weight) == 0 || json_number_value(weight) == 1)))
        return th_fail(error, TH_BAD_INPUT,
                       "message %zu has a \"weight\" other than 0 or 1; correct it", number);
    if (json_is_array(content))
        return join_parts(message, number, error);
    if (json_is_string(content) || ((!content || json_is_null(content)) &&
                                    json_array_size(json_object_get(message, "tool_calls"))))
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "message %zu has no string as its \"content\"; correct or remove the row",
                   number);
}

/* A key's value is one message of the role, or a list of messages. */
static th_status add_messages(json_t *messages, const json_t *row, const char *key,
                              const char *role, th_error *error)
{
    json_t *value = json_object_get(row, key);
    if (!json_is_array(value) && !(role && json_is_string(value)))
        return th_fail(error, TH_BAD_INPUT,
                       "\"%s\" is %s a list of messages; correct or remove the row", key,
                       role ? "neither a string nor" : "not");
    int failed = json_is_array(value)
                     ? json_array_extend(messages, value)
                     : json_array_append_new(
                           messages, json_pack("{s:s, s:O}", "role", role, "content", value));
    return failed ? th_out_of_memory(error) : TH_OK;
}

static bool has(const json_t *row, const char *key)
{
    return json_object_get(row, key) && !json_is_null(json_object_get(row, key));
}

/* `learned` gets the first message whose answer counts: those in a prompt do not. */
static th_status gather(const struct chat_format *format, json_t *row, json_t *messages,
                        size_t *learned, th_error *error)
{
    bool listed = has(row, "messages");
    if (!listed && !(json_object_get(row, "prompt") && json_object_get(row, "completion")))
        return th_fail(
            error, TH_BAD_INPUT,
            "the row needs \"messages\", or \"prompt\" and \"completion\"; its keys are %s",
            row_keys(row).text);
    if (format->assumed && (listed || json_is_array(json_object_get(row, "prompt"))))
        return th_fail(error, TH_BAD_INPUT,
                       "messages need a chat format, and the tokenizer has none; set chat_template "
                       "to one of " TH_CHAT_BUILT_INS ", or to a Jinja file");
    const json_t *system = json_object_get(row, "system");
    if (has(row, "system") && !json_is_string(system))
        return th_fail(error, TH_BAD_INPUT, "\"system\" is not a string; correct it");
    if (json_string_length(system))
        TH_TRY(add_messages(messages, row, "system", "system", error));
    TH_TRY(
        add_messages(messages, row, listed ? "messages" : "prompt", listed ? NULL : "user", error));
    *learned = listed ? 0 : json_array_size(messages);
    if (!listed)
        TH_TRY(add_messages(messages, row, "completion", "assistant", error));
    for (size_t i = 0; i < json_array_size(messages); i++)
        TH_TRY(check_message(json_array_get(messages, i), i + 1, error));
    return json_array_size(messages)
               ? TH_OK
               : th_fail(error, TH_BAD_INPUT, "the row has no messages; remove it");
}

static th_status render(const struct chat_format *format, json_t *row, json_t *messages,
                        th_arena *arena, th_conversation *conversation, th_error *error)
{
    json_t *whole = json_pack("{s:O, s:O*}", "messages", messages, "tools",
                              has(row, "tools") ? json_object_get(row, "tools") : NULL);
    char *text = whole ? th_json_text(whole, JSON_COMPACT) : NULL;
    th_status status = text ? th_chat_render(format->chat, text, false, arena, conversation, error)
                            : th_out_of_memory(error);
    free(text);
    json_decref(whole);
    return status;
}

/* How many of the ids lie wholly in the text's first bytes. `splits` is set if the next one starts
 * there. */
static th_status ids_before(const th_open_tokenizer *tokenizer, const char *text, int64_t bytes,
                            const int32_t *ids, int64_t count, int64_t *before, bool *splits,
                            th_error *error)
{
    th_ids start = {0};
    th_status status = tokenizer->table->encode(tokenizer->handle, text, bytes, 0, &start, error);
    for (*before = 0;
         *before < th_min(count, start.count) && (ids[*before] & ~TARGET) == start.items[*before];)
        ++*before;
    *splits = *before < th_min(count, start.count);
    free(start.items);
    return status;
}

static th_status mark_answer(const th_open_tokenizer *tokenizer,
                             const th_conversation *conversation, th_answer answer, int32_t *ids,
                             int64_t count, th_error *error)
{
    int64_t first, end;
    bool splits;
    TH_TRY(ids_before(tokenizer, conversation->text, answer.first, ids, count, &first, &splits,
                      error));
    TH_TRY(ids_before(tokenizer, conversation->text, answer.end, ids, count, &end, &splits, error));
    for (int64_t i = first; i < end + splits; i++)
        ids[i] |= TARGET;
    return TH_OK;
}

static th_status encode(const struct chat_format *format, const th_conversation *conversation,
                        const json_t *messages, size_t learned, th_ids *ids, th_error *error)
{
    const th_open_tokenizer *tokenizer = format->tokenizer;
    int64_t start = ids->count;
    bool ends_with_answer = false;
    TH_TRY(tokenizer->table->encode(tokenizer->handle, conversation->text, conversation->bytes, 0,
                                    ids, error));
    for (int i = 0; i < conversation->answer_count; i++) {
        th_answer answer = conversation->answers[i];
        const json_t *weight =
            json_object_get(json_array_get(messages, (size_t)answer.message), "weight");
        if ((size_t)answer.message < learned ||
            (json_is_number(weight) && json_number_value(weight) == 0))
            continue;
        TH_TRY(mark_answer(tokenizer, conversation, answer, ids->items + start, ids->count - start,
                           error));
        ends_with_answer = (size_t)answer.message + 1 == json_array_size(messages);
    }
    if (!th_ids_reserve(ids, 1))
        return th_out_of_memory(error);
    if (format->end >= 0 && ends_with_answer)
        ids->items[ids->count++] = format->end | TARGET;
    return TH_OK;
}

th_status convert_chat(const void *format, json_t *row, struct row_place place, th_ids *ids,
                       th_error *error)
{
    if (!th_ids_reserve(ids, ROW_HEADER))
        return th_out_of_memory(error);
    int64_t header = ids->count;
    ids->count += ROW_HEADER;
    json_t *messages = json_array();
    th_arena arena = {0};
    th_conversation conversation = {0};
    size_t learned = 0;
    th_status status = gather(format, row, messages, &learned, error);
    if (status == TH_OK)
        status = render(format, row, messages, &arena, &conversation, error);
    if (status == TH_OK)
        status = encode(format, &conversation, messages, learned, ids, error);
    ids->items[header + ROW_LENGTH] = (int32_t)(ids->count - header - ROW_HEADER);
    ids->items[header + ROW_FILE] = place.file;
    ids->items[header + ROW_LINE] = (int32_t)place.line;
    th_arena_free(&arena);
    json_decref(messages);
    return status;
}
