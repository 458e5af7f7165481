/* Unigram: a word becomes the pieces whose scores have the greatest sum. */
#ifndef PIPELINE_UNIGRAM_H
#define PIPELINE_UNIGRAM_H

#include "known.h"
#include "vocabulary.h"

/* Its memory is the reader's arena. */
struct unigram {
    const struct vocabulary *vocabulary; /* null if the model is another */
    int32_t size;    /* ids from here on are added tokens, which the model does not know */
    int32_t unknown; /* stands for a run of characters that have no pieces; or -1 */
    double unknown_score;
    bool byte_fallback;
    int32_t byte_ids[256];
    /* A Bloom filter of the pieces and their starts. It stands in for a trie, which would take
     * longer to build than all the rest of loading. */
    uint8_t *filter;
    int filter_shift;
    int64_t longest_piece;
};

/* Call it before the added tokens join the vocabulary. */
th_status unigram_read(struct reader *reader, const json_t *model,
                       const struct vocabulary *vocabulary, struct unigram *unigram);

/* The part of a word that a token stands for. */
struct extent {
    int64_t start, end;
};

/* What one thread needs for encoding. The owner frees the buffers. */
struct lattice {
    const struct unigram *unigram;
    struct buffer nodes;
    struct buffer extents; /* of the last word's tokens */
};

/* An encoder for known_encode, whose context is a lattice. */
th_status unigram_encode(void *context, struct span word, th_ids *ids, th_error *error);
/* Sets the lattice's extents for a word whose ids, from `first` on, are known. */
th_status unigram_measure(struct lattice *lattice, struct span word, th_ids *ids, int64_t first,
                          th_error *error);

#endif
