/* Tokens by text and by id. Its memory is the reader's arena. */
#ifndef PIPELINE_VOCABULARY_H
#define PIPELINE_VOCABULARY_H

#include "../files/reader.h"

/* Starts zeroed. */
struct vocabulary {
    int32_t size;          /* the largest id plus 1 */
    int32_t count;         /* of tokens */
    struct span *texts;    /* by id; an unused id's is null */
    uint32_t *slots, mask; /* a hash table of ids plus 1 */
    double *scores;        /* by id, of a Unigram model's pieces; or null */
};

/* `json` is an object of tokens and ids. It lies in a string of the arena. */
th_status vocabulary_read(struct reader *reader, struct span json, struct vocabulary *vocabulary);
/* The same for a list of at most `most` pairs of a piece and its score. */
th_status vocabulary_read_scored(struct reader *reader, struct span json, size_t most,
                                 struct vocabulary *vocabulary);
th_status vocabulary_add(struct reader *reader, struct vocabulary *vocabulary, struct span text,
                         int32_t id);
/* -1 if it has none. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span text);
/* The token that spells a byte, such as <0x0A>, or -1. */
int32_t vocabulary_byte(const struct vocabulary *vocabulary, int byte);

/* The mask of a hash table that holds this many and is at most half full. */
static inline uint32_t table_mask(size_t count)
{
    uint32_t mask = 1;
    while (mask < 2 * count)
        mask = 2 * mask + 1;
    return mask;
}

/* A slot has a number under the mask, and this above it, so that a wrong entry is seldom read. */
static inline uint32_t slot_tag(uint64_t hash, uint32_t mask)
{
    return (uint32_t)(hash >> 32) & ~mask;
}

#endif
