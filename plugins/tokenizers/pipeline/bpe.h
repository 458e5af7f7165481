/* Byte-pair encoding: a word starts as its characters, and the pair of least rank merges first. */
#ifndef PIPELINE_BPE_H
#define PIPELINE_BPE_H

#include "bulk.h"
#include "known.h"
#include "vocabulary.h"

#include <trainhost/tokenizer.h>

struct merge {
    int32_t left, right, result;
    uint32_t rank; /* from 1; 0 in an empty slot */
};

enum { COMMON_CHARACTERS = 0x144 }; /* those of a byte-level vocabulary */

/* Its memory is the reader's arena. */
struct bpe {
    /* The caller sets these three. */
    const struct vocabulary *vocabulary;
    bool spells_bytes; /* words come as bytes, yet to be spelled as characters */
    struct span mark;  /* what stands for a space, if anything does */

    int32_t size; /* ids from here on are added tokens, which the model does not know */
    struct merge *merges;
    uint64_t mask;
    bool ignore_merges, byte_fallback, fuse_unknown;
    struct span unknown; /* null if a character that the vocabulary lacks is dropped */
    int32_t character_ids[COMMON_CHARACTERS], byte_ids[256];
    bool cuts_at_marks;   /* a word may be encoded in parts, each from a mark on... */
    bool joins_mark[256]; /* ...unless the byte before is one of these */
};

/* Call it before the added tokens join the vocabulary. */
th_status bpe_read(struct reader *reader, const json_t *model, const struct bulk *bulk,
                   struct bpe *bpe);

/* The pair's slot, which is empty if they do not merge. */
static inline struct merge *bpe_slot(const struct bpe *bpe, int32_t left, int32_t right)
{
    uint64_t pair = (uint64_t)left << 32 | (uint32_t)right;
    for (uint64_t hash = mix(pair);; hash++) {
        struct merge *slot = &bpe->merges[hash & bpe->mask];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

/* What one thread needs for encoding, and the words that it remembers. */
struct merger {
    struct known_words *known;
    struct buffer spelled, symbols, heap;
};

bool merger_open(struct merger *merger);
void merger_close(struct merger *merger);

th_status bpe_encode(const struct bpe *bpe, struct merger *merger, struct span word, th_ids *ids,
                     th_error *error);

#endif
