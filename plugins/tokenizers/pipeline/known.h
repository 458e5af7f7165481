/* The ids of the words that one thread has met. When it is full, it forgets them all. */
#ifndef PIPELINE_KNOWN_H
#define PIPELINE_KNOWN_H

#include "text.h"

/* Or null. The caller frees it. */
struct known_words *known_create(void);

/* Null for a new word. No word is empty. */
const int32_t *known_find(struct known_words *known, struct span word, int64_t *count);
/* Takes a new word, unless it is too long to come again. */
void known_add(struct known_words *known, struct span word, const int32_t *ids, int64_t count);

#endif
