/* Recognising a chat by its columns. */
#include "layouts.h"

#include "mapping.h"
#include "values.h"

#include <string.h>

/* A row that fits several has the first. */
static const struct layout layouts[] = {
    {"messages", CONVERSATION, "messages"},
    {"a prompt and a completion", PAIR, "prompt"},
    {"conversations", CONVERSATION, "conversations"},
    {"conversations", CONVERSATION, "conversation"},
    {"an instruction and its answer", PAIR, "instruction"},
    {"a question and its answer", PAIR, "question"},
    {"a query and its answer", PAIR, "query"},
    {"a problem and its solution", PAIR, "problem"},
    {"an input and its output", PAIR, "input"},
    {"chosen and rejected answers", PREFERENCE, "rejected"},
    {"chosen and rejected answers", PREFERENCE, "rejected_messages"},
};

/* Beside a solution or a response, an `answer` is only its final result. */
static const char *const answers[] = {"completion", "output", "response", "solution", "answer"};

static const char *const extras[] = {"context", "system",    "system_prompt",
                                     "history", "tools",     "label",
                                     "kto_tag", "functions", "chat_template_kwargs"};

const char *layout_answer(const th_config *params, json_t *row)
{
    const char *found = NULL;
    for (int i = 0; i < TH_COUNT(answers); i++) {
        if (params && mapping_has(params, answers[i]))
            return row_get(row, answers[i]) ? answers[i] : NULL;
        const json_t *value = row_get(row, answers[i]);
        if (value && (!found || (value_is_blank(row_get(row, found)) && !value_is_blank(value))))
            found = answers[i];
    }
    return found;
}

static bool fits(const th_config *params, json_t *row, const struct layout *layout)
{
    return row_get(row, layout->column) && (layout->kind != PAIR || layout_answer(params, row));
}

/* A table gives each row all columns, so a layout whose column is blank yields to a later one. An
 * `input` is a question only where there is no other. */
const struct layout *layout_of(const th_config *params, json_t *row)
{
    const struct layout *end = layouts + TH_COUNT(layouts), *blank = NULL;
    for (const struct layout *l = layouts; params && l < end; l++)
        if (mapping_has(params, l->column) && strcmp(l->column, "input") != 0)
            return fits(params, row, l) ? l : NULL;
    for (const struct layout *l = layouts; l < end; l++) {
        if (!fits(params, row, l))
            continue;
        if (!value_is_blank(row_get(row, l->column)))
            return l;
        blank = blank ? blank : l;
    }
    return blank;
}

/* A message lists only the first few. */
struct names layout_columns(th_arena *arena)
{
    struct names names = {0};
    names_add(arena, &names, answers[0]);
    for (const struct layout *l = layouts; l->kind != PREFERENCE; l++)
        names_add(arena, &names, l->column);
    for (int i = 1; i < TH_COUNT(answers); i++)
        names_add(arena, &names, answers[i]);
    for (int i = 0; i < TH_COUNT(extras); i++)
        names_add(arena, &names, extras[i]);
    return names;
}

/* ---- Preferences */

static const char *const preferences[][2] = {{"chosen", "rejected"},
                                             {"chosen_messages", "rejected_messages"},
                                             {"chosen_response", "rejected_response"}};

const char *const *layout_preferences(json_t *row)
{
    for (int i = 0; i < TH_COUNT(preferences); i++)
        if (row_get(row, preferences[i][0]) && row_get(row, preferences[i][1]))
            return preferences[i];
    return NULL;
}

/* Beside a `prompt`, `messages` is a copy of the chosen conversation, and so comes last. */
const struct layout *layout_of_prompt(const th_config *params, json_t *row)
{
    const struct layout *filled = NULL, *blank = NULL;
    for (const struct layout *l = layouts; l->kind != PREFERENCE; l++) {
        const json_t *value = row_get(row, l->column);
        if (value && mapping_has(params, l->column) && strcmp(l->column, "input") != 0)
            return l;
        if (!value_is_blank(value) && (!filled || filled == layouts))
            filled = l;
        blank = value && !blank ? l : blank;
    }
    return filled ? filled : blank;
}

static bool has_answered(const json_t *messages)
{
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const char *role = json_string_value(json_object_get(last, "role"));
    return role && strcmp(role, "assistant") == 0;
}

bool layout_means_preferences(const th_config *params, json_t *row)
{
    bool picks = mapping_has(params, "messages");
    for (int i = 0; i < TH_COUNT(answers); i++)
        picks |= mapping_has(params, answers[i]);
    picks |= !value_is_blank(row_get(row, "text")) || !value_is_blank(row_get(row, "completion")) ||
             has_answered(row_get(row, "messages"));
    return layout_preferences(row) && (!picks || mapping_has(params, "rejected"));
}

struct names preference_columns(th_arena *arena)
{
    struct names names = {0};
    names_add(arena, &names, "prompt");
    for (int i = 0; i < 2 * TH_COUNT(preferences); i++)
        names_add(arena, &names, preferences[i / 2][i % 2]);
    for (const struct layout *l = layouts; l->kind != PREFERENCE; l++)
        names_add(arena, &names, l->column);
    for (int i = 0; i < TH_COUNT(extras); i++)
        names_add(arena, &names, extras[i]);
    return names;
}
