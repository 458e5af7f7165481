/* The sizes that packing and the inner kernel share. One driver serves fp32 and both bf16
 * instruction sets. */
#ifndef BACKENDS_COMMON_KERNELS_GEMM_BLOCKS_H
#define BACKENDS_COMMON_KERNELS_GEMM_BLOCKS_H

#include "../vector/words.h"
#include "multiplier.h"

/* The inner kernel holds ROWS by VECTORS sums in registers. */
#ifdef BF16_TILES
enum { ROWS = 32, VECTORS = 2, STRIP = 32, DEPTH = 384 };
#elif LANES == 16
enum { ROWS = 6, VECTORS = 4, STRIP = 48, DEPTH = 384 };
#else
enum { ROWS = 6, VECTORS = 2, STRIP = 24, DEPTH = 256 };
#endif

enum {
    COLUMNS = VECTORS * LANES,
    LINE = 16, /* the words of a cache line. Depths are padded to it with zeros. */
    STRIP_LINE = STRIP * LINE,
};

/* In words. Blocks are of even depth, as a thin last one would cost a whole pass over c. */
static inline int64_t block_depth(int64_t k)
{
    return th_round_up(th_divide_up(k, th_divide_up(k, DEPTH * PER_WORD) * PER_WORD), LINE);
}

INLINE int64_t padded_words(int64_t depth)
{
    return th_round_up(th_divide_up(depth, PER_WORD), LINE);
}

/* A multiplier's run_thin. AMX has none. */
void KERNEL(thin_gemm)(const struct gemm *p, float *packed, bool rounds);

/* To [words / LINE][STRIP][LINE]. A kernel then reads it in order. */
void KERNEL(pack_strip)(float *to, struct lines a, int64_t words);
/* To panels of [words][COLUMNS]. */
void KERNEL(pack_block)(float *to, struct lines b, int64_t words);
/* The same for quantised lines, which are at `from`. */
void KERNEL(pack_quantized)(float *to, struct lines b, struct quantized from, int64_t words);

/* Cache lines for the kernel to ask for as it goes, so that they are there when they are needed. */
struct ahead {
    uintptr_t at;
    int64_t step;
    int bytes; /* at each step, where it steps over rows of a patch */
};

/* The part of the result that one call of the kernel writes, at most ROWS by COLUMNS. */
struct patch {
    float *c;
    const float *bias, *addend; /* or null */
    int64_t stride, rows, width;
    /* If not null, this takes the result in place of c, straight from the registers. */
    uint16_t *bf16;
    int64_t bf16_stride;
};

/* patch = a b + bias + addend, from rows of a strip and one panel. `source` steps over a run of the
 * next strip. */
void KERNEL(multiply)(const struct patch *patch, const float *a, const float *b, int64_t words,
                      struct ahead source);
/* The same, from sums[ROWS][COLUMNS] that the kernel could not add in its registers. */
void KERNEL(add_sums)(const struct patch *patch, const float *sums);

/* Around a thread's calls of that. */
void KERNEL(begin_multiplying)(void);
void KERNEL(end_multiplying)(void);

INLINE void fetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE struct ahead rows_of(const struct patch *patch)
{
    if (patch->bf16 && !patch->addend)
        return (struct ahead){(uintptr_t)patch->bf16, patch->bf16_stride * 2, COLUMNS * 2};
    return (struct ahead){(uintptr_t)(patch->addend ? patch->addend : patch->c), patch->stride * 4,
                          COLUMNS * 4};
}

/* The kernel's share of the fetching, for one line of words. */
INLINE void fetch_ahead(struct ahead *result, struct ahead *source, int64_t line)
{
    for (int i = 0; i < PER_WORD; i++, source->at += (uintptr_t)source->step)
        fetch(source->at);
    for (int i = 0; i < (ROWS + 15) / 16 && line * ((ROWS + 15) / 16) < ROWS; i++) {
        for (int byte = 0; byte < COLUMNS * 4; byte += LINE * 4)
            fetch(result->at + (uintptr_t)(byte < result->bytes ? byte : 0));
        result->at += (uintptr_t)result->step;
    }
}

#endif
