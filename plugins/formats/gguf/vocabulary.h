/* A tokenizer in the terms of llama.cpp, which has a few fixed algorithms where a tokenizer.json
 * has a pipeline. */
#ifndef PLUGINS_FORMATS_GGUF_VOCABULARY_H
#define PLUGINS_FORMATS_GGUF_VOCABULARY_H

#include "runner.h"

#include <jansson.h>
#include <string.h>

#define SPACE_MARK "\u2581" /* how SentencePiece spells a space */

/* The specification's numbers. */
enum token_type { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

struct token {
    const char *text; /* null for an id that the tokenizer does not have */
    enum token_type type;
    double score;
    const json_t *added; /* its entry in added_tokens, or null */
};

/* Where the tokenizer puts a space: before the start of a text, and after each added token. */
enum prefix {
    PREFIX_NEVER,
    PREFIX_ALWAYS,
    PREFIX_UNLESS_PRESENT,
    PREFIX_AT_START /* unless present, and not after an added token */
};

/* Starts zeroed, but for the first two. The owner calls vocabulary_free. */
struct vocabulary {
    const struct exported *model;
    const th_open_tokenizer *tokenizer;
    json_t *definition;   /* the tokenizer.json */
    json_t *ids;          /* by the text that the definition has */
    struct token *tokens; /* one for each row of the model's token table */
    int64_t count;

    /* What choose_algorithm finds. */
    const char *algorithm; /* tokenizer.ggml.model */
    const char *splitting; /* tokenizer.ggml.pre, for byte-level BPE */
    const json_t *merges;  /* null for none */
    const char *charsmap;  /* in base64; or null */
    enum prefix prefix;
    bool scored, joins_spaces;
};

th_status vocabulary_read(struct vocabulary *v, th_error *error);
/* Gives each id a text of its own, as llama.cpp requires. */
th_status vocabulary_complete(struct vocabulary *v, th_error *error);
void vocabulary_free(struct vocabulary *v);

/* -1 if the model has no such token, or the text is null. */
int32_t id_of(const struct vocabulary *v, const char *text);
th_status refuse_tokenizer(const struct vocabulary *v, th_error *error, const char *format, ...)
    TH_PRINTF(3, 4);
/* For what only unusual text shows, and published models could not do without. */
void tell_of_difference(const struct vocabulary *v, const char *difference);

/* algorithms.c: finds the one that gives the tokenizer's ids, and spells the tokens for it. */
th_status choose_algorithm(struct vocabulary *v, th_error *error);

/* "" if the object has no such string. */
static inline const char *string_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline bool flag_of(const json_t *object, const char *key, bool otherwise)
{
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

static inline bool says(const json_t *object, const char *key, const char *text)
{
    return strcmp(string_of(object, key), text) == 0;
}

#endif
