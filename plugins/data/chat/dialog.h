/* A row of any layout as one conversation, in the form that transformers gives to a template. */
#ifndef PLUGINS_DATA_CHAT_DIALOG_H
#define PLUGINS_DATA_CHAT_DIALOG_H

#include "../common/layouts.h"
#include "format.h"
#include "row.h"

#define MEND_ROW "; correct or remove the row"

struct dialog {
    const struct chat_format *format;
    bool pads; /* the file gives a null for each field that only other rows' objects have */
    th_error *error;
    th_arena arena; /* it has failed, too, when Jansson has run out of memory */
    json_t *owned;  /* a list that keeps alive the values made for this row */

    const struct template *template;
    json_t *conversation, *messages;
    bool *learned;      /* for each message */
    int calls, results; /* of tools, so far */
    unsigned notes;
};

/* dialog.c: fills the dialog, unless the row is a bad answer. */
th_status dialog_read(struct dialog *d, json_t *row);
/* Fills it from a layout's own column: a whole conversation, or a pair without its answer. */
th_status dialog_begin(struct dialog *d, json_t *row, const struct layout *layout);
/* The messages of a prompt or a completion, or null if it is a text. */
json_t *messages_in(struct dialog *d, json_t *value);

/* message.c */
enum reading { AS_CONTEXT, AS_LESSON };
th_status add_message(struct dialog *d, json_t *message, enum reading reading);
th_status add_text(struct dialog *d, const char *role, json_t *content, enum reading reading);
/* The usual name of a message's role; or null if the value is no message. */
const char *message_role(const json_t *message);

/* tools.c */
th_status add_tools(struct dialog *d, json_t *row, bool nests);
/* Adds a call, a list of calls, or either as JSON in a string, to a message's list. */
th_status add_calls(struct dialog *d, json_t *calls, json_t *given, bool nests);
void name_result(struct dialog *d, json_t *message);

/* encode.c: appends, for each part, the number of its ids and those ids. */
th_status encode_parts(struct dialog *d, const th_conversation *parts, int count, th_ids *ids);

/* json.c. All take nulls, and give null once memory has run out. The dialog owns what they give. */
json_t *own(struct dialog *d, json_t *value);
void put(struct dialog *d, json_t *object, const char *key, json_t *value);
void add(struct dialog *d, json_t *list, json_t *value);
/* The member, unless it is null. */
json_t *member(const json_t *object, const char *key);
/* Blank, or one of the words that programs write in a table for no value. */
bool is_absent(const json_t *value);
/* The list or object that a string holds; or else the value itself. */
json_t *parsed(struct dialog *d, json_t *value);
/* A list; a string that holds one; or an object of lists, which is how Arrow may keep a list of
 * objects. Null for anything else. */
json_t *as_list(struct dialog *d, json_t *value);
/* A string as it is, "" for nothing, and a number or a truth value as its text; or else null. */
json_t *as_text(struct dialog *d, json_t *value);
json_t *as_json_text(struct dialog *d, json_t *value);
json_t *joined(struct dialog *d, const json_t *texts, const char *separator);
/* 1 or 0 for the ways to write true and false, such as "False" and 1.0; or else -1. */
int truth_of(const json_t *value);
/* From objects at any depth, if the file pads them. */
void remove_padding(struct dialog *d, json_t *value);

#endif
