/* The kernels of a linear-attention layer: the causal convolution and the gated delta rule. The
 * rules of kernels.h hold here too. */
#ifndef CUDA_HYBRID_H
#define CUDA_HYBRID_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- causal_conv.cu */

struct causal_conv {
    struct source x, dy;
    const float *weight;
    const int32_t *positions; /* or null */
    struct target y;          /* or dx */
    int64_t tokens, length, channels, taps;
    bool silu;
};

/* With a dy, y gets the gradient of the sum before the activation. */
void launch_causal_conv(queue q, const struct causal_conv *conv);
/* In these two, dy is that gradient. The parts are [conv_parts(tokens), channels * taps]. */
void launch_conv_dx(queue q, const struct causal_conv *conv);
void launch_conv_dweight(queue q, const struct causal_conv *conv, float *parts);
int64_t conv_parts(int64_t tokens);

/* ---- The delta rule. A token's residual is value - key S, and its write is beta times that. */

enum { DELTA_CHUNK = 64, MOST_RECURRENT_SIZE = 256, MOST_CHUNKED_SIZE = 128 };
/* What a chunk's tokens alone settle: three [chunk, chunk] in bf16 and three [chunk] in fp32. */
enum { DELTA_CHUNK_BYTES = 3 * DELTA_CHUNK * (2 * DELTA_CHUNK + 4) };

struct delta_rule {
    struct source query, key, value, dy; /* all in one type */
    const float *log_decay, *beta, *first_state;
    const int32_t *positions;
    struct target y, dvalue;
    float *last_state, *dquery, *dkey, *dlog_decay, *dbeta;
    int batch, length, chunks, groups, heads, key_size, value_size;

    /* The gradient's scratch, in the inputs' type. The first two are shaped like the values. The
     * others are [batch, chunks, heads, value_size, key_size]: S' at each chunk's start, and its
     * gradient at each chunk's end. */
    struct target residuals, dwrites, states, dstates;
    float *dlog_decay_by_row; /* for the recurrent kernels: [batch, length, heads, key_size] */
    void *prepared; /* for the chunked kernels: DELTA_CHUNK_BYTES for each chunk of each head */
};

/* delta_recurrent.cu: token by token, in fp32. */
void launch_recurrent_delta(queue q, const struct delta_rule *rule);
void launch_recurrent_delta_gradient(queue q, const struct delta_rule *rule);

/* delta_chunked.cu: on tensor cores. Sizes are multiples of 8, and there is no first or last state.
 */
void launch_chunked_delta(queue q, const struct delta_rule *rule);
void launch_chunked_delta_gradient(queue q, const struct delta_rule *rule);

#ifdef __cplusplus
}
#endif

#endif
