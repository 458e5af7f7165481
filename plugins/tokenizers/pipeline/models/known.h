/* The ids of the words that one thread has met. When it is full, it forgets them all. */
#ifndef PIPELINE_KNOWN_H
#define PIPELINE_KNOWN_H

#include "../text/text.h"

#include <trainhost/tokenizer.h>

/* Or null. The caller frees it. */
struct known_words *known_create(void);

enum { WORD_BATCH = 64 };

/* Adds a new word's ids. */
struct encoder {
    th_status (*encode)(void *context, struct span word, th_ids *ids, th_error *error);
    void *context;
};

/* Adds the ids of 1 to WORD_BATCH words, which lie in order in one text. None is empty. */
th_status known_encode(struct known_words *known, const struct span *words, int count,
                       struct encoder encoder, th_ids *ids, th_error *error);

#endif
