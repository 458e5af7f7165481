/* WordPiece: a word is its longest known start, and then the longest known pieces of the rest. */
#ifndef PIPELINE_WORDPIECE_H
#define PIPELINE_WORDPIECE_H

#include "known.h"
#include "vocabulary.h"

struct wordpiece {
    const struct vocabulary *vocabulary; /* null if the model is another */
    int32_t size;       /* ids from here on are added tokens, which the model does not know */
    int32_t unknown;    /* stands for a whole word that is too long, or that has no pieces */
    struct span prefix; /* of every piece but the first */
    int64_t most_characters, longest_token;
};

/* Call it before the added tokens join the vocabulary. */
th_status wordpiece_read(struct reader *reader, const json_t *model,
                         const struct vocabulary *vocabulary, struct wordpiece *wordpiece);
/* Fills in each token's bytes within a text. */
th_status wordpiece_decode(struct reader *reader, const struct wordpiece *wordpiece,
                           struct span *decoded);

/* What one thread needs for encoding. The owner frees the buffer. */
struct cutter {
    const struct wordpiece *wordpiece;
    struct buffer word;
};

/* An encoder for known_encode, whose context is a cutter. */
th_status wordpiece_encode(void *context, struct span word, th_ids *ids, th_error *error);

#endif
