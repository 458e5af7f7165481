/* From a row's columns to its two sequences. Each is a conversation in the model's chat format, or
 * else a text that is taken as it stands. docs/reference/preference-data.md lists the layouts. */
#include "row.h"

#include "transcript.h"

#include <stdlib.h>
#include <string.h>

/* One answer, with all that leads up to it. */
struct side {
    struct dialog dialog;
    json_t *row; /* a copy, since reading changes its messages */
    const char *column;
    json_t *answer, *messages; /* the column; and its messages, or null if it is a text */
};

struct pair {
    struct side sides[ANSWERS];
    const struct chat_format *format;
    const struct layout *prompt; /* null if no column asks */
    th_ids *ids;
    enum flaw flaw;
    th_error *error;
};

/* ---- Conversations */

static bool is_answer(const json_t *message)
{
    const char *role = message_role(message);
    return role && strcmp(role, "assistant") == 0;
}

/* Many files have a prompt, and repeat it in both answers' columns. */
static bool is_whole(const struct pair *p, struct side *s)
{
    const json_t *first = json_array_get(s->messages, 0);
    const char *role = message_role(first);
    if (!p->prompt)
        return true;
    if (!role || (strcmp(role, "user") != 0 && strcmp(role, "system") != 0))
        return false;
    const json_t *asked = messages_in(&s->dialog, row_get(s->row, p->prompt->column));
    return !is_answer(json_array_get(asked, json_array_size(asked) - 1)) ||
           json_equal(first, json_array_get(asked, 0));
}

/* `context` gets the number of messages before the answer, or -1 if the row does not say. */
static th_status read_side(const struct pair *p, struct side *s, int64_t *context)
{
    static const struct layout whole = {.kind = CONVERSATION, .column = "messages"};
    struct dialog *d = &s->dialog;
    *context = -1;
    if (is_whole(p, s)) {
        put(d, s->row, whole.column, s->messages);
        return dialog_begin(d, s->row, &whole);
    }
    TH_TRY(dialog_begin(d, s->row, p->prompt));
    *context = (int64_t)json_array_size(d->messages);
    if (!s->messages)
        return add_text(d, "assistant", s->answer, AS_LESSON);
    for (size_t i = 0; i < json_array_size(s->messages); i++)
        TH_TRY(add_message(d, parsed(d, json_array_get(s->messages, i)), AS_LESSON));
    return TH_OK;
}

/* A last message is never counted, so each side keeps an answer. */
static int64_t shared_messages(const json_t *a, const json_t *b)
{
    size_t count = 0;
    while (count + 1 < json_array_size(a) && count + 1 < json_array_size(b) &&
           json_equal(json_array_get(a, count), json_array_get(b, count)))
        count++;
    return (int64_t)count;
}

static th_status encode_side(struct pair *p, struct dialog *d, int64_t context)
{
    const th_conversation *parts;
    int count;
    for (size_t i = 0; i < json_array_size(d->messages); i++)
        d->learned[i] = (int64_t)i >= context && is_answer(json_array_get(d->messages, i));
    TH_TRY(th_chat_split(d->template->chat, d->conversation, d->learned, 0, &d->arena, &parts,
                         &count, p->error));
    if (count > 1)
        p->flaw = SPLIT;
    return encode_parts(d, parts, 1, p->ids);
}

static th_status add_conversations(struct pair *p)
{
    struct dialog *a = &p->sides[CHOSEN].dialog, *b = &p->sides[REJECTED].dialog;
    int64_t context, other;
    TH_TRY(read_side(p, &p->sides[CHOSEN], &context));
    TH_TRY(read_side(p, &p->sides[REJECTED], &other));
    if (a->arena.failed || b->arena.failed)
        return th_out_of_memory(p->error);
    if (context < 0 || other < 0)
        context = shared_messages(a->messages, b->messages);
    if (context == 0)
        p->flaw = json_array_size(a->messages) > 1 ? UNPAIRED : UNASKED;
    else if (p->prompt && other >= 0 && value_is_blank(row_get(p->sides->row, p->prompt->column)))
        p->flaw = UNASKED;
    else if (!is_answer(json_array_get(a->messages, (size_t)context)) ||
             !is_answer(json_array_get(b->messages, (size_t)context)))
        p->flaw = UNPAIRED;
    if (p->flaw)
        return TH_OK;
    TH_TRY(encode_side(p, a, context));
    return encode_side(p, b, context);
}

/* ---- Texts, as TRL takes them: each is tokenized whole, and its answer starts where its tokens
 * part from those of the prompt alone. */

struct text {
    const char *bytes;
    int64_t count;
};

static struct text text_in(const json_t *string)
{
    return (struct text){string ? json_string_value(string) : "",
                         (int64_t)json_string_length(string)};
}

/* A space before the first difference belongs to the answers' first word. */
static struct text common_start(struct text a, struct text b)
{
    int64_t count = 0;
    while (count < a.count && count < b.count && a.bytes[count] == b.bytes[count])
        count++;
    while (count > 0 && count < a.count && !starts_character(a.bytes[count]))
        count--;
    return (struct text){a.bytes, count - (count > 0 && a.bytes[count - 1] == ' ')};
}

/* Whether someone has applied the chat template to the text already. */
static bool is_formatted(const struct chat_format *format, struct text text)
{
    const char *closing = th_chat_closing(format->plain.chat), *start = format->usual.bos_token;
    return (start && *start && strncmp(text.bytes, start, strlen(start)) == 0) ||
           (closing[0] == '<' && strstr(text.bytes, closing));
}

static th_status append(th_ids *ids, int32_t id, th_error *error)
{
    if (!th_ids_reserve(ids, 1))
        return th_out_of_memory(error);
    ids->items[ids->count++] = id;
    return TH_OK;
}

static th_status encode_text(const struct pair *p, struct text text, th_ids *ids)
{
    const th_open_tokenizer *tokenizer = p->format->data->request.tokenizer;
    const char *start = tokenizer->info.bos_token;
    bool has_start = start && strncmp(text.bytes, start, strlen(start)) == 0;
    if (tokenizer->info.begin >= 0 && !has_start)
        TH_TRY(append(ids, tokenizer->info.begin, p->error));
    return tokenizer->table->encode(tokenizer->handle, text.bytes, text.count, 0, ids, p->error);
}

/* Appends a count and the ids, with one end token. */
static th_status encode_sequence(const struct pair *p, struct text text, int32_t end)
{
    th_ids *ids = p->ids;
    int64_t header = ids->count, bare = text.count;
    const char *first = th_chat_bare_content(p->format->plain.chat, true, text.bytes, &bare);
    TH_TRY(append(ids, 0, p->error));
    TH_TRY(encode_text(p, (struct text){text.bytes, first + bare - text.bytes}, ids));
    if (end >= 0)
        TH_TRY(append(ids, end, p->error));
    ids->items[header] = (int32_t)(ids->count - header - 1);
    return TH_OK;
}

static void mark_answer(int32_t *sequence, const th_ids *prompt)
{
    int32_t count = sequence[0], *ids = sequence + 1, at = 0;
    while (at + 1 < count && at < prompt->count && ids[at] == prompt->items[at])
        at++;
    if (count > 0)
        ids[at] |= TARGET;
}

static th_status add_texts(struct pair *p, struct text prompt, const struct text *texts)
{
    const struct chat_format *format = p->format;
    int32_t end = is_formatted(format, prompt) && format->stop >= 0
                      ? format->stop
                      : format->data->request.tokenizer->info.end;
    th_ids asked = {0};
    th_status status = encode_text(p, prompt, &asked);
    for (int i = 0; status == TH_OK && i < ANSWERS; i++) {
        int64_t start = p->ids->count;
        if ((status = encode_sequence(p, texts[i], end)) == TH_OK)
            mark_answer(p->ids->items + start, &asked);
    }
    free(asked.items);
    return status;
}

/* ---- Which of the two a row is */

static bool has_chat_format(const struct chat_format *format)
{
    return strcmp(format->usual.source, th_chat_built_in("plain")) != 0;
}

/* The column `prompt`, if it is a text with nothing that must be joined to it. */
static json_t *lone_prompt(struct pair *p)
{
    static const char *const companions[] = {"system", "system_prompt", "input", "history"};
    struct side *s = p->sides;
    json_t *prompt = row_get(s->row, "prompt");
    for (int i = 0; !has_chat_format(p->format) && i < TH_COUNT(companions); i++)
        if (!value_is_blank(row_get(s->row, companions[i])))
            return NULL;
    return strcmp(p->prompt->column, "prompt") == 0 && json_is_string(prompt) &&
                   !messages_in(&s->dialog, prompt)
               ? prompt
               : NULL;
}

/* Texts that have no prompt and share no start are likelier to have lost it than to need none. */
static th_status add_plain_answers(struct pair *p)
{
    json_t *given = p->prompt ? lone_prompt(p) : NULL;
    if (p->prompt && !given)
        return add_conversations(p);
    struct text prompt = text_in(given), texts[ANSWERS];
    bool chats = has_chat_format(p->format) && !is_formatted(p->format, prompt);
    if (!value_is_blank(given) && chats && !transcript_asks(prompt.bytes, prompt.count))
        return add_conversations(p);
    for (int i = 0; i < ANSWERS; i++) {
        struct side *s = &p->sides[i];
        struct dialog *d = &s->dialog;
        texts[i] =
            text_in(given ? joined(d, own(d, json_pack("[OO]", given, s->answer)), "") : s->answer);
        s->messages = chats ? transcript_messages(d, texts[i].bytes, texts[i].count) : NULL;
    }
    if (p->sides[CHOSEN].messages && p->sides[REJECTED].messages) {
        p->prompt = NULL;
        return add_conversations(p);
    }
    prompt = given ? prompt : common_start(texts[CHOSEN], texts[REJECTED]);
    if (given ? value_is_blank(given) : prompt.count == 0)
        p->flaw = UNASKED;
    return p->flaw ? TH_OK : add_texts(p, prompt, texts);
}

static th_status read_answer(struct pair *p, struct side *s, json_t *row)
{
    struct dialog *d = &s->dialog;
    if (!(s->row = own(d, json_deep_copy(row))))
        return th_out_of_memory(p->error);
    json_t *given = row_get(s->row, s->column);
    s->messages = messages_in(d, given);
    if (s->messages ? !json_array_size(s->messages) : value_is_blank(given))
        p->flaw = BLANK;
    if (s->messages || (s->answer = as_text(d, given)))
        return TH_OK;
    return th_fail(p->error, TH_BAD_INPUT,
                   "\"%s\" is neither a string nor messages; name a part of it in columns, as in "
                   "%s.text, or correct the row",
                   s->column, s->column);
}

static th_status add_pair(struct pair *p, json_t *row)
{
    const char *const *columns = layout_preferences(row);
    if (!columns)
        return th_fail(p->error, TH_BAD_INPUT,
                       "the row has no chosen and rejected answers; its keys are %s. Name them, as "
                       "in columns: {prompt: NAME, chosen: NAME, rejected: NAME}",
                       row_keys(row).text);
    for (int i = 0; i < ANSWERS; i++) {
        p->sides[i].column = columns[i];
        TH_TRY(read_answer(p, &p->sides[i], row));
    }
    if (p->flaw)
        return TH_OK;
    p->prompt = layout_of_prompt(p->format->data->request.params, row);
    int texts = !p->sides[CHOSEN].messages + !p->sides[REJECTED].messages;
    if (texts == 1 && !p->prompt)
        return th_fail(p->error, TH_BAD_INPUT,
                       "one answer is a text and the other is messages, and there is no "
                       "\"prompt\"" MEND_ROW);
    return texts == ANSWERS ? add_plain_answers(p) : add_conversations(p);
}

th_status convert_preference(const void *context, json_t *row, struct row_place place, th_ids *ids,
                             th_error *error)
{
    if (!th_ids_reserve(ids, ROW_HEADER))
        return th_out_of_memory(error);
    int64_t header = ids->count;
    th_error problem = {0};
    struct pair p = {.format = context, .ids = ids, .error = &problem};
    for (int i = 0; i < ANSWERS; i++)
        p.sides[i].dialog =
            (struct dialog){p.format, place.padded, &problem, .owned = json_array()};
    ids->count += ROW_HEADER;
    th_status status = add_pair(&p, row);
    bool exhausted = false;
    for (int i = 0; i < ANSWERS; i++) {
        exhausted |= p.sides[i].dialog.arena.failed;
        th_arena_free(&p.sides[i].dialog.arena);
        json_decref(p.sides[i].dialog.owned);
    }
    if (exhausted)
        return th_out_of_memory(error);
    if (status != TH_OK)
        return th_fail(error, status, "%s", problem.message);
    if (p.flaw)
        ids->count = header + ROW_HEADER;
    return end_row(ids, header, place, p.flaw, error);
}
