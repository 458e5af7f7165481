/* One row of a chat file, as the cache keeps it: a header of ints, then the ids. */
#ifndef PLUGINS_DATA_CHAT_ROW_H
#define PLUGINS_DATA_CHAT_ROW_H

#include "../common/convert.h"

enum { ROW_LENGTH, ROW_FILE, ROW_LINE, ROW_HEADER };

/* Set in an id that the model is to learn to write. */
#define TARGET (INT32_C(1) << 30)

struct chat_format {
    const th_open_tokenizer *tokenizer;
    th_chat *chat;
    bool assumed; /* there is no template, so a prompt and its completion are simply joined */
    int32_t end;  /* follows the last answer, where the format has no closing; else -1 */
};

/* For a recipe; its context is the chat_format. */
th_status convert_chat(const void *format, json_t *row, struct row_place place, th_ids *ids,
                       th_error *error);

#endif
