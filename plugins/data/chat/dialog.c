/* From a row's columns to its messages. docs/reference/chat-data.md lists the layouts. */
#include "dialog.h"

#include <string.h>

#define NEEDS_FORMAT                                                                               \
    "messages need a chat format, and the tokenizer has none; set chat_template to one "           \
    "of " TH_CHAT_BUILT_INS ", or to a Jinja file"

static const th_config *params_of(const struct dialog *d)
{
    return d->format->data->request.params;
}

/* A column that is missing, blank or an empty list gives null. */
static json_t *filled(json_t *row, const char *name)
{
    json_t *value = row_get(row, name);
    bool empty = json_is_string(value) ? strcmp(json_string_value(value), "[]") == 0
                                       : json_is_array(value) && !json_array_size(value);
    return empty || is_absent(value) ? NULL : value;
}

/* ---- Rows that are not to be learned */

/* 1 for a good answer, 0 for a bad one, and -1 for a label that is no verdict. */
static int verdict_of(const json_t *label)
{
    static const char *const words[][2] = {
        {"no", "yes"},
        {"n", "y"},
        {"f", "t"},
        {"bad", "good"},
        {"rejected", "chosen"},
        {"undesirable", "desirable"},
        {"-1", "+1"},
        {"-1.0", "+1.0"},
    };
    for (int i = 0; json_is_string(label) && i < TH_COUNT(words); i++)
        for (int good = 0; good < 2; good++)
            if (strcasecmp(json_string_value(label), words[i][good]) == 0)
                return good;
    return json_number_value(label) == -1 ? 0 : truth_of(label);
}

static bool repeats_answer(struct dialog *d, json_t *row, const json_t *label)
{
    const char *column = layout_answer(params_of(d), row);
    const char *answer = column ? json_string_value(as_text(d, row_get(row, column))) : NULL;
    return answer && strcasecmp(answer, value_text(&d->arena, label)) == 0;
}

/* A `label` of 0 or "no" may be one of several classes, which only the whole file can tell. */
static unsigned note_label(struct dialog *d, json_t *row)
{
    const json_t *tag = filled(row, "kto_tag") ? filled(row, "kto_tag") : filled(row, "kto_label");
    const json_t *label = tag ? tag : filled(row, "label");
    int verdict = label ? verdict_of(label) : 1;
    if (verdict != 0)
        return verdict < 0 ? NOTE_OTHER_LABEL : 0;
    bool is_false = json_is_false(label) ||
                    (json_is_string(label) && strcasestr(json_string_value(label), "false"));
    if (tag || is_false)
        return NOTE_BAD;
    return repeats_answer(d, row, label) ? 0 : NOTE_ZERO_LABEL;
}

static th_status check_media(struct dialog *d, json_t *row)
{
    static const char *const keys[] = {"images", "image", "audios", "audio", "videos", "video"};
    for (int i = 0; i < TH_COUNT(keys); i++) {
        if (!filled(row, keys[i]) || truth_of(row_get(row, keys[i])) == 0)
            continue;
        if (!d->format->data->request.from_first_release)
            return th_fail(d->error, TH_BAD_INPUT,
                           "the row has \"%s\", and only text can be learned; remove such rows, or "
                           "the column if the answers do not depend on it",
                           keys[i]);
        d->notes |= NOTE_INCOMPLETE;
    }
    return TH_OK;
}

/* The remedy names the row's own columns. */
static th_status refuse_preference(struct dialog *d, json_t *row)
{
    static const char *const prompts[] = {"conversations", "messages", "prompt", "instruction",
                                          "question",      "query",    "input"};
    const char *chosen = row_get(row, "chosen_messages") ? "chosen_messages" : "chosen",
               *prompt = NULL;
    for (int i = 0; !prompt && i < TH_COUNT(prompts); i++)
        prompt = filled(row, prompts[i]) ? prompts[i] : NULL;
    bool whole = !prompt || json_array_size(as_list(d, row_get(row, chosen))) > 1;
    return th_fail(
        d->error, TH_BAD_INPUT,
        "the row is a preference pair, with a chosen and a rejected answer; for DPO, leave "
        "out data_processor and set objective.name to dpo, or to learn the chosen ones alone, set "
        "columns: {%s: %s}",
        whole ? "messages" : th_arena_printf(&d->arena, "prompt: %s, completion", prompt), chosen);
}

/* ---- The columns */

static th_status add_variables(struct dialog *d, json_t *row)
{
    json_t *given = filled(row, TH_CHAT_VARIABLES_KEY), *variables = parsed(d, given);
    if (!given)
        return TH_OK;
    if (!json_is_object(variables))
        return th_fail(d->error, TH_BAD_INPUT,
                       "\"" TH_CHAT_VARIABLES_KEY "\" is not a JSON object" MEND_ROW);
    remove_padding(d, given);
    d->notes |= NOTE_VARIABLES;
    d->arena.failed |= json_object_update(d->conversation, variables) != 0;
    return TH_OK;
}

/* `first` is the row's first message, which may repeat the column. */
static th_status add_system(struct dialog *d, json_t *row, const json_t *first)
{
    json_t *system = row_get(row, "system");
    if (!json_string_length(system) && filled(row, "system_prompt")) {
        system = row_get(row, "system_prompt");
        d->notes |= NOTE_RESHAPED;
    }
    if (!(system = as_text(d, system)))
        return th_fail(d->error, TH_BAD_INPUT, "\"system\" is not a string; correct it");
    const char *role = message_role(first);
    bool has_one = role && strcmp(role, "system") == 0;
    if (has_one && (json_equal(system, member(first, "content")) ||
                    json_equal(system, member(first, "value")))) {
        d->notes |= NOTE_RESHAPED;
        return TH_OK;
    }
    return json_string_length(system) ? add_text(d, "system", system, AS_CONTEXT) : TH_OK;
}

static th_status add_messages(struct dialog *d, const json_t *list, enum reading reading)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        TH_TRY(add_message(d, parsed(d, json_array_get(list, i)), reading));
    return TH_OK;
}

static th_status read_conversation(struct dialog *d, json_t *row, const char *column)
{
    json_t *list = as_list(d, row_get(row, column));
    if (!list && !filled(row, column))
        return TH_OK;
    if (!list)
        return th_fail(d->error, TH_BAD_INPUT, "\"%s\" is not a list of messages" MEND_ROW, column);
    if (d->format->assumed)
        return th_fail(d->error, TH_BAD_INPUT, NEEDS_FORMAT);
    TH_TRY(add_system(d, row, json_array_get(list, 0)));
    return add_messages(d, list, AS_LESSON);
}

/* A string counts only if every item in it has a role that is known, since a text may well be other
 * JSON. */
json_t *messages_in(struct dialog *d, json_t *value)
{
    json_t *held = parsed(d, value);
    json_t *list =
        message_role(held) && held == value ? own(d, json_pack("[O]", held)) : as_list(d, held);
    if (!json_is_string(value)) /* a list of plain texts has no messages */
        return json_is_string(parsed(d, json_array_get(list, 0))) ? NULL : list;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!message_role(json_array_get(list, i)))
            return NULL;
    return json_array_size(list) ? list : NULL;
}

/* Alpaca's earlier exchanges, which LLaMA-Factory learns too. */
static th_status add_history(struct dialog *d, json_t *given)
{
    const json_t *history = as_list(d, given);
    bool sound = history;
    for (size_t i = 0; sound && i < json_array_size(history); i++) {
        json_t *pair = json_array_get(history, i);
        if (json_is_object(pair)) {
            TH_TRY(add_message(d, pair, AS_LESSON));
        } else if ((sound = json_array_size(pair) == 2)) {
            TH_TRY(add_text(d, "user", json_array_get(pair, 0), AS_CONTEXT));
            TH_TRY(add_text(d, "assistant", json_array_get(pair, 1), AS_LESSON));
        }
    }
    d->notes |= NOTE_RESHAPED;
    return sound ? TH_OK
                 : th_fail(d->error, TH_BAD_INPUT,
                           "\"history\" is not a list of [question, answer] pairs" MEND_ROW);
}

static th_status refuse_text(struct dialog *d, const char *column)
{
    return th_fail(d->error, TH_BAD_INPUT,
                   "\"%s\" is neither a string nor a list of messages; name a part of it in "
                   "columns, as in %s.text, or correct the row",
                   column, column);
}

/* A `prompt` is whole as it stands, so other columns join it only if the key `columns` says so. */
static json_t *companion(const struct dialog *d, json_t *row, const char *column, const char *name)
{
    bool joins = strcmp(column, "prompt") != 0 || mapping_has(params_of(d), name);
    return joins && strcmp(column, name) != 0 ? row_get(row, name) : NULL;
}

/* Without its choices, an answer such as B would be learned as a guess. */
static th_status check_choices(struct dialog *d, json_t *row, const char *column)
{
    static const char *const keys[] = {"choices", "options"};
    for (int i = 0; i < TH_COUNT(keys); i++)
        if (companion(d, row, column, keys[i]) && filled(row, keys[i]))
            return th_fail(d->error, TH_BAD_INPUT,
                           "the row has \"%s\", which would be lost; join them to the question "
                           "with columns: {prompt: [%s, %s]}, or leave them out with {prompt: %s}",
                           keys[i], column, keys[i], column);
    return TH_OK;
}

/* An instruction may be the same for all rows, with what is asked in a column of its own. Where it
 * already has that text, the column is only its source. */
static const char *asked_column(json_t *row, const char *column)
{
    static const char *const keys[] = {"question", "query", "problem"};
    const char *instruction = json_string_value(row_get(row, column));
    for (int i = 0; instruction && strcmp(column, "instruction") == 0 && i < TH_COUNT(keys); i++) {
        const char *text = json_string_value(filled(row, keys[i]));
        if (text)
            return strstr(instruction, text) ? column : keys[i];
    }
    return column;
}

/* A prompt that has its input already is whole. Release 0.1 took every prompt so. */
static json_t *input_of_prompt(const struct dialog *d, json_t *row)
{
    json_t *input = row_get(row, "input");
    const char *prompt = json_string_value(row_get(row, "prompt"));
    bool lacks = prompt && json_is_string(input) && !strstr(prompt, json_string_value(input));
    return lacks && !d->format->data->request.from_first_release &&
                   !mapping_has(params_of(d), "prompt")
               ? input
               : NULL;
}

/* As LLaMA-Factory joins an instruction and its input. */
static th_status add_question(struct dialog *d, json_t *row, const char *column)
{
    const char *names[] = {column, asked_column(row, column), "input", "context", "passage"};
    json_t *texts = own(d, json_array());
    TH_TRY(check_choices(d, row, column));
    for (int i = 0; i < TH_COUNT(names); i++) {
        json_t *value = i ? companion(d, row, column, names[i]) : row_get(row, column);
        if (!value && strcmp(column, "prompt") == 0 && strcmp(names[i], "input") == 0)
            value = input_of_prompt(d, row);
        json_t *text = value ? as_text(d, value) : NULL;
        if (value && !text)
            return refuse_text(d, names[i]);
        if (json_string_length(text))
            add(d, texts, text);
    }
    /* An empty prompt asks for a text from nothing, but any other question is missing. */
    if (!json_array_size(texts) && !json_array_size(d->messages) && strcmp(column, "prompt") != 0)
        d->notes |= NOTE_UNASKED;
    return add_text(d, "user", joined(d, texts, "\n"), AS_CONTEXT);
}

/* A row with a blank answer is left without one, and so is skipped. */
static th_status add_answer(struct dialog *d, json_t *row)
{
    const char *column = layout_answer(params_of(d), row);
    json_t *given = row_get(row, column), *list = messages_in(d, given);
    const char *role = message_role(json_array_get(list, 0));
    if (list &&
        (list == given || (role && strcmp(role, "user") != 0 && strcmp(role, "system") != 0))) {
        d->notes |= list == given ? 0 : NOTE_PARSED;
        return add_messages(d, list, AS_LESSON);
    }
    if (value_is_blank(given)) {
        d->notes |= NOTE_BLANK;
        return TH_OK;
    }
    json_t *text = as_text(d, given);
    return text ? add_text(d, "assistant", text, AS_LESSON) : refuse_text(d, column);
}

static th_status read_question(struct dialog *d, json_t *row, const char *column)
{
    json_t *list = messages_in(d, row_get(row, column)), *history = filled(row, "history");
    if (list && d->format->assumed)
        return th_fail(d->error, TH_BAD_INPUT, NEEDS_FORMAT);
    d->notes |= list && list != row_get(row, column) ? NOTE_PARSED : 0;
    TH_TRY(add_system(d, row, json_array_get(list, 0)));
    json_t *earliest = json_array_get(as_list(d, history), 0);
    bool has_turns = json_array_size(earliest) == 2 || message_role(earliest);
    if (history && (companion(d, row, column, "history") || has_turns))
        TH_TRY(add_history(d, history));
    return list ? add_messages(d, list, AS_CONTEXT) : add_question(d, row, column);
}

th_status dialog_begin(struct dialog *d, json_t *row, const struct layout *layout)
{
    d->template = &d->format->plain;
    d->conversation = own(d, json_object());
    d->messages = own(d, json_array());
    TH_TRY(check_media(d, row));
    TH_TRY(add_variables(d, row));
    TH_TRY(add_tools(d, row, strncmp(layout->column, "conversation", 12) == 0));
    put(d, d->conversation, "messages", d->messages);
    return (layout->kind == PAIR ? read_question : read_conversation)(d, row, layout->column);
}

static bool ends_with_answer(const struct dialog *d)
{
    size_t count = json_array_size(d->messages);
    return count && d->learned[count - 1];
}

th_status dialog_read(struct dialog *d, json_t *row)
{
    const struct layout *layout = layout_of(params_of(d), row);
    if (!layout)
        return th_fail(d->error, TH_BAD_INPUT,
                       "the row has no columns that are known to hold a chat; its keys are %s. "
                       "Name them, as in columns: {prompt: NAME, completion: NAME} or "
                       "{messages: NAME}",
                       row_keys(row).text);
    if (layout->kind == PREFERENCE)
        return refuse_preference(d, row);
    if ((d->notes |= note_label(d, row)) & NOTE_BAD)
        return TH_OK;
    TH_TRY(dialog_begin(d, row, layout));
    if (layout->kind == PAIR)
        TH_TRY(add_answer(d, row));
    return !ends_with_answer(d) && filled(row, "rejected") ? refuse_preference(d, row) : TH_OK;
}
