/* Byte-pair encoding: a word starts as its characters, and the pair of least rank merges first. */
#ifndef PIPELINE_BPE_H
#define PIPELINE_BPE_H

#include "../files/bulk.h"
#include "known.h"
#include "vocabulary.h"

#include <trainhost/tokenizer.h>

struct merge {
    int32_t left, right, result;
};

enum { COMMON_CHARACTERS = 0x144 }; /* those of a byte-level vocabulary */

/* Its memory is the reader's arena. */
struct bpe {
    /* The caller sets these three. */
    const struct vocabulary *vocabulary;
    bool spells_bytes; /* words come as bytes, yet to be spelled as characters */
    struct span mark;  /* what stands for a space, if anything does */

    int32_t size;          /* ids from here on are added tokens, which the model does not know */
    struct merge *merges;  /* by rank, which starts from 1 */
    uint32_t *slots, mask; /* a hash table of ranks */
    bool ignore_merges, byte_fallback, fuse_unknown;
    struct span unknown; /* null if a character that the vocabulary lacks is dropped */
    int32_t character_ids[COMMON_CHARACTERS], byte_ids[256];
    int32_t spelled_ids[256]; /* of the character that spells each byte */
    bool cuts_at_marks;       /* a word may be encoded in parts, each from a mark on... */
    bool joins_mark[256];     /* ...unless the byte before is one of these */
};

/* Call it before the added tokens join the vocabulary. */
th_status bpe_read(struct reader *reader, const json_t *model, const struct bulk *bulk,
                   struct bpe *bpe);

static inline uint64_t pair_hash(int32_t left, int32_t right)
{
    return mix((uint64_t)left * MAX_IDS + (uint64_t)right);
}

/* The pair's slot, which is 0 if they do not merge. */
static inline uint32_t *bpe_slot(const struct bpe *bpe, int32_t left, int32_t right)
{
    uint64_t hash = pair_hash(left, right);
    for (uint64_t place = hash;; place++) {
        uint32_t *slot = &bpe->slots[place & bpe->mask];
        const struct merge *merge = &bpe->merges[*slot & bpe->mask];
        if (!*slot || ((*slot & ~bpe->mask) == slot_tag(hash, bpe->mask) && merge->left == left &&
                       merge->right == right))
            return slot;
    }
}

/* What one thread needs for encoding, and the words that it remembers. */
struct merger {
    const struct bpe *bpe;
    struct known_words *known;
    struct buffer spelled, symbols, heap;
};

bool merger_open(struct merger *merger, const struct bpe *bpe);
void merger_close(struct merger *merger);

/* The words are as known_encode takes them. */
th_status bpe_encode(struct merger *merger, const struct span *words, int count, th_ids *ids,
                     th_error *error);

/* How many bytes of a spelled word the token at `at` stands for. `searched` starts from 0 for each
 * word, and keeps how far unknown characters have been sought. */
int64_t bpe_width(const struct bpe *bpe, int32_t id, struct span word, int64_t at,
                  int64_t *searched);

#endif
