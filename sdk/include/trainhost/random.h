/* Counter-based random numbers. Nothing here has state, so a number depends on what it is for and
 * never on what was drawn before it.
 *
 * Philox4x32-10 turns a counter c[4] and a key k[2] into four words, which are c after ten rounds:
 *     p = 0xD2511F53 * c[0], q = 0xCD9E8D57 * c[2]        in 64 bits; all else wraps at 32
 *     c = {high(q) ^ c[1] ^ k[0], low(q), high(p) ^ c[3] ^ k[1], low(p)}
 *     k = {k[0] + 0x9E3779B9, k[1] + 0xBB67AE85}
 *
 * TH_OP_RANDOM has the inputs {seed, step} and rows. Element [r, a, b, i] of its output is the top
 * 24 bits, over 2^24, of word i % 4 of Philox with
 *     c = {i / 4, b, rows[r], step}
 *     k = {seed, node->stream ^ (a * 0x9E3779B9)}
 * An output of rank 3 is [r, b, i], with a = 0. One of rank 2 is [r, i], with a = b = 0. */
#ifndef TRAINHOST_RANDOM_H
#define TRAINHOST_RANDOM_H

#include <trainhost/tensor.h>

/* A run of numbers: number i is word i % 4 of Philox with this key and the counter
 * {i / 4, counter[0], counter[1], counter[2]}. */
typedef struct th_random_run {
    uint32_t key[2];
    uint32_t counter[3];
} th_random_run;

TH_API uint32_t th_random_stream(const char *name);
/* A 64-bit seed as one word of a key. */
TH_API uint32_t th_random_seed(uint64_t seed);

/* The run along the last axis of TH_OP_RANDOM's output, where `row` is rows[r]. */
TH_API th_random_run th_random_run_at(const int32_t key[2], uint32_t stream, int32_t row, int64_t a,
                                      int64_t b);

/* The same, for line number `line` along the last axis of an output of this shape. */
TH_API th_random_run th_random_line(const int32_t key[2], uint32_t stream, const int32_t *rows,
                                    th_shape shape, int64_t line);

TH_API void th_random_words(th_random_run run, int64_t first, int64_t count, uint32_t *words);
/* The top 24 bits of each word, over 2^24. */
TH_API void th_random_uniform(th_random_run run, int64_t first, int64_t count, float *values);

/* Where `index` goes in a shuffle of 0 to count - 1. Needs no memory, whatever the count. */
TH_API int64_t th_shuffled(uint64_t seed, int64_t epoch, int64_t count, int64_t index);

#endif
