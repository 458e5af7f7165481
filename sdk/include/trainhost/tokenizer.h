/* A tokenizer turns text into ids and back. Data processors and `generate` find one by name. */
#ifndef TRAINHOST_TOKENIZER_H
#define TRAINHOST_TOKENIZER_H

#include <trainhost/plugin.h>

typedef struct th_tokenizer th_tokenizer; /* each plugin defines its own */

/* The checkpoint asset that holds the name of the training data's tokenizer plugin. */
#define TH_TOKENIZER_ASSET "tokenizer"

typedef struct th_tokenizer_table {
    th_plugin plugin;

    th_status (*create)(const th_host *host, th_tokenizer **tokenizer, th_error *error);
    void (*destroy)(th_tokenizer *tokenizer);
    int64_t (*vocab_size)(const th_tokenizer *tokenizer);
    /* `ids` has room for one id a byte. Returns how many there are. Safe on any thread. */
    int64_t (*encode)(const th_tokenizer *tokenizer, const char *text, int64_t bytes, int32_t *ids);
    /* The bytes of one token, which belong to the tokenizer. */
    const char *(*decode)(const th_tokenizer *tokenizer, int32_t id, int64_t *bytes);
} th_tokenizer_table;

#endif
