/* Rows of uneven length are packed end to end, and a micro-batch runs the smallest of a few
 * programs that holds its tokens. Their sizes follow from the data's lengths alone. */
#ifndef TRAINHOST_PRIVATE_PACKING_H
#define TRAINHOST_PRIVATE_PACKING_H

#include <trainhost/arena.h>

enum { MAX_SIZES = 40 };

/* A histogram of the lengths of a dataset's sequences. */
typedef struct th_lengths {
    int64_t *counts; /* by length, from 0 to the longest */
    int64_t longest, samples;
    int sequences; /* in each sample */
    /* Null unless each sample's prefix is packed once. Then it counts the samples by the tokens
     * that they take up, from 0 to the largest. */
    int64_t *shared;
    int64_t largest;
} th_lengths;

/* How many of its first tokens one of a sample's sequences takes from the first sequence that
 * is not empty. */
static inline int64_t th_shared_tokens(const int64_t *lengths, int64_t prefix, int sequence)
{
    int first = 0;
    while (first < sequence && lengths[first] == 0)
        first++;
    return sequence > first && prefix < th_min(lengths[first], lengths[sequence]) ? prefix : 0;
}

/* An empty one, for sequences of up to `length` tokens. Null for no memory. */
TH_API th_lengths *th_new_lengths(th_arena *arena, int64_t length, int sequences, bool shared);
/* Adds a sample, given the length of each whole sequence. */
TH_API void th_count_sample(th_lengths *all, const int64_t *lengths, int64_t prefix);
/* The tokens in a mean sample. */
TH_API double th_mean_length(const th_lengths *lengths);
/* As they would be if no sequence were longer than `most`. Check the arena's `failed` afterwards.
 */
TH_API th_lengths *th_cut_lengths(th_arena *arena, const th_lengths *lengths, int64_t most);
/* Gives the tokens of the programs for micro-batches of `rows` rows, falling, and returns their
 * count. Rows that are sorted into `buckets` need a wider range. */
TH_API int th_packed_sizes(const th_lengths *lengths, int64_t rows, bool buckets,
                           int64_t sizes[MAX_SIZES]);

#endif
