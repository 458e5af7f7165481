/* Reading a tokenizer's files and their JSON.
 *
 * A token may hold NUL, which Jansson refuses in a key. So in every tree here, a string has U+0001
 * and "0" for NUL, and U+0001 and "1" for U+0001. read_string and print_json undo that. */
#ifndef PIPELINE_READER_H
#define PIPELINE_READER_H

#include "../text/text.h"

#include <jansson.h>
#include <trainhost/arena.h>

/* Keeps its first failure, so that a caller may read several values and check once. */
struct reader {
    th_arena *arena; /* owns every text that is returned */
    const char *origin;
    th_error *error;
    th_status status;
};

/* Fails with "ORIGIN: ...". Both return the reader's status. */
th_status refuse(struct reader *reader, const char *format, ...) TH_PRINTF(2, 3);
th_status refuse_feature(struct reader *reader, const char *kind, const char *name);
/* Fails as out of memory unless `allocated`. */
th_status check_memory(struct reader *reader, bool allocated);

/* Fails unless it is UTF-8 without NUL or U+0001. A NUL follows it. */
th_status check_text(struct reader *reader, const char *path, struct span whole);
/* A file's text, without its byte order mark. */
th_status read_text(struct reader *reader, const char *path, const char **text);
/* The caller owns the object. `flags` are Jansson's. */
th_status parse_json(struct reader *reader, const char *origin, const char *text, size_t flags,
                     json_t **object);
th_status print_json(struct reader *reader, const json_t *object, const char **text);

/* Null if it is missing or is JSON's null. */
json_t *member(const json_t *object, const char *key);
/* The same, but it fails unless the member is of this type. */
json_t *typed_member(struct reader *reader, const json_t *object, const char *key, json_type type);
const char *name_member(struct reader *reader, const json_t *object, const char *key); /* or "" */
bool flag_member(struct reader *reader, const json_t *object, const char *key, bool otherwise);
/* Fails if there is none. */
struct span text_member(struct reader *reader, const json_t *object, const char *key);

/* The true text of a tree's string or key. It ends in a NUL. */
struct span read_string(struct reader *reader, const char *string);
/* A tree's string for a text, or null. */
json_t *make_string(struct span text);
struct span keep_text(struct reader *reader, struct span text);

enum { MAX_IDS = 1 << 24 };
/* -1 unless the value is a whole number under MAX_IDS. */
int32_t read_id(const json_t *value);

#endif
