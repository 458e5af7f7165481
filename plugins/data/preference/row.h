/* One row of preferences, as the cache keeps it: a chat's header, and then for the chosen answer
 * and for the rejected one the number of ids and those ids, the prompt's included. The first TARGET
 * marks where the answer starts. */
#ifndef PLUGINS_DATA_PREFERENCE_ROW_H
#define PLUGINS_DATA_PREFERENCE_ROW_H

#include "../chat/records.h"

enum { CHOSEN, REJECTED, ANSWERS };

/* Why a row is skipped. Up to IDENTICAL, it is the row's ROW_NOTES, and the row has no ids. */
enum flaw { SOUND, BLANK, UNASKED, UNPAIRED, SPLIT, IDENTICAL, LONG_PROMPT, TOO_LONG, FLAWS };

/* For a recipe; its context is the chat_format. */
th_status convert_preference(const void *context, json_t *row, struct row_place place, th_ids *ids,
                             th_error *error);

#endif
