/* The Precompiled normalizer: SentencePiece's map from characters to their replacements. */
#ifndef PIPELINE_CHARSMAP_H
#define PIPELINE_CHARSMAP_H

#include "../files/reader.h"

/* Its memory is the reader's arena. */
struct charsmap {
    const uint32_t *units; /* a double-array trie of the keys, in the layout of darts-clone */
    uint32_t count;
    const char *replacements; /* each ends in a NUL */
    bool keeps_ascii;         /* it has no key that is one printable ASCII character */
};

th_status charsmap_read(struct reader *reader, struct span base64, const struct charsmap **map);

/* Starts zeroed. */
struct substitution {
    int64_t start, end;
    struct span text; /* null if none was found */
    int64_t grapheme_end;
};

/* Moves to the next part that the map replaces. If none is left, it is an empty one at the end. */
void charsmap_next(const struct charsmap *map, struct span text, struct substitution *found);
void add_substituted(struct buffer *out, const struct charsmap *map, struct span text);

#endif
