/* The sets of columns in which files hold chats. */
#ifndef PLUGINS_DATA_COMMON_LAYOUTS_H
#define PLUGINS_DATA_COMMON_LAYOUTS_H

#include "names.h"

#include <jansson.h>
#include <trainhost/config.h>

enum layout_kind {
    CONVERSATION, /* the column is a list of messages */
    PAIR,         /* the column asks, and another answers */
    PREFERENCE    /* a better and a worse answer, which another processor takes */
};

struct layout {
    const char *description; /* follows "the rows have" */
    enum layout_kind kind;
    const char *column;
};

/* The layout of a row's columns, or null. One that the key `columns` maps to comes first. `params`
 * may be null. */
const struct layout *layout_of(const th_config *params, json_t *row);

/* The name of the column that holds a pair's answer, or null. */
const char *layout_answer(const th_config *params, json_t *row);

/* Every column that some layout has. */
struct names layout_columns(th_arena *arena);

/* ---- Preferences */

#define PREFERENCE_PROCESSOR "PreferenceDataProcessor"

/* The names of a row's two columns with the chosen and the rejected answer, or null. */
const char *const *layout_preferences(json_t *row);
/* The layout whose column has their prompt, or null if they have it themselves. */
const struct layout *layout_of_prompt(const th_config *params, json_t *row);
/* Whether the row has preferences, and neither it nor the key `columns` gives a text or an answer
 * for supervised tuning. */
bool layout_means_preferences(const th_config *params, json_t *row);
/* Every column that such a row may have. */
struct names preference_columns(th_arena *arena);

#endif
