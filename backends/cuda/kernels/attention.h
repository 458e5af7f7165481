/* Our own attention kernels, as the host code calls them. The rules of kernels.h hold. */
#ifndef CUDA_ATTENTION_H
#define CUDA_ATTENTION_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* More flags, for flash attention alone: RoPE is applied to these operands as they are loaded, and
 * its inverse to these gradients before they are stored. */
enum { ROPE_QUERY = 1 << 24, ROPE_KEY = 1 << 25, ROPE_DQUERY = 1 << 26, ROPE_DKEY = 1 << 27 };

/* Operands are [batch, length, heads, size], and dense but for the stride from token to token, so
 * that they can be slices of one merged projection. */
struct attention {
    struct source query, key, value, y, dy;
    struct target results[3];
    struct {
        int64_t query, key, value, y, dy, results[3];
    } strides;
    float *log_sum;             /* the forward pass writes it, */
    const float *saved_log_sum; /* and the backward pass reads it */
    const int32_t *offset, *key_count, *positions, *prefixes, *slots;
    const float *slopes;
    struct {
        const int32_t *buckets; /* [2 reach + 1] */
        const float *query, *key;
        float *dquery, *dkey;
        int reach, count;
    } bias;
    const float *cosines, *sines; /* RoPE's: [length, size / 2] */
    struct draw draw;
    int batch, queries, keys, heads, groups, size, window, slot_count;
    uint32_t flags;
    float scale, cap;
    void *scratch;
};

/* ---- attention_plan.cu */

int64_t attention_scratch(int64_t batch, int64_t heads, int64_t queries, bool backward); /* bytes */

/* ---- attention.cu: in fp32, for operands of either type and heads of any size */

void launch_attention(queue q, const struct attention *attention);
void launch_attention_gradient(queue q, const struct attention *attention);

/* ---- attention_decode.cu: for TH_ATTENTION_CACHED with one query a row */

enum { DECODE_LARGEST_HEAD = 256 };

void launch_decoding_attention(queue q, const struct attention *attention);

/* ---- flash_forward.cu and flash_backward.cu: on tensor cores. Operands and results are bf16, and
 * the head size and the strides are multiples of 8. */

enum { FLASH_LARGEST_HEAD = 256, FLASH_LARGEST_BIASED_HEAD = 128, FLASH_LARGEST_STRIDE = 1 << 24 };

void launch_flash_attention(queue q, const struct attention *attention);
void launch_flash_attention_gradient(queue q, const struct attention *attention);

/* ---- probes.cu: each tries one instruction of ptx.cuh, and counts each lane's wrong values */

enum { PROBE_LANES = 32 };

struct probe_memory {
    uint32_t words[PROBE_LANES][4]; /* for a probe's own use */
    int32_t wrong[PROBE_LANES];
};

typedef void probe_function(queue q, struct probe_memory *memory);
probe_function probe_copy_async, probe_load_matrices, probe_load_transposed, probe_mma, probe_exp2;

#ifdef __cplusplus
}
#endif

#endif
