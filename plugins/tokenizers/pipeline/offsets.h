/* From the origins of a word's bytes to the offsets of its tokens. */
#ifndef PIPELINE_OFFSETS_H
#define PIPELINE_OFFSETS_H

#include "stages.h"

/* What one call of locate needs. The owner frees the buffers. */
struct locator {
    const struct stages *stages;
    struct span text;
    th_ids *offsets;
    bool started; /* a token has been located */
    struct buffer spelled, origins;
};

/* Each adds two offsets for each token, or returns false if memory has run out. */
bool locate_added(struct locator *locator, struct piece match);
bool locate_word(struct locator *locator, struct piece word, const int32_t *ids, int64_t count);
/* For a model that tells which part of the word each token stands for. */
bool locate_extents(struct locator *locator, struct piece word, const int32_t *ids,
                    const struct extent *extents, int64_t count);

#endif
