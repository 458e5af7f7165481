/* The columns of a tagger's rows. */
#ifndef PLUGINS_DATA_TAG_COLUMNS_H
#define PLUGINS_DATA_TAG_COLUMNS_H

#include "../common/names.h"

#include <jansson.h>

/* The names that a row has them by; null for those that it lacks. */
struct columns {
    const char *words, *tags;
    const char *text, *entities;
    const char *sentence; /* in a table with a row for each word: which sentence that is in */
};

/* Of a row that the key `columns` has been applied to. A column called label or labels is given
 * both as tags and as entities, since only its values tell. */
struct columns columns_of(const th_config *params, json_t *row);

/* Whether a file's column, by its own name, tells the sentences. */
bool is_sentence_column(const th_config *params, const char *name);

/* Those that the key `columns` may name, and all that mark a header. */
struct names columns_ours(void);
struct names columns_known(th_arena *arena);

#endif
