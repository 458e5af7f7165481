/* The sizes that packing and the inner kernel share. The build sets ISA and LANES, and for bf16
 * BF16_DOT or BF16_TILES.
 *
 * Operands are packed as 32-bit words: one fp32, or two bf16 that are neighbours along k. That is
 * the layout of both bf16 instruction sets, so one driver serves all three. */
#ifndef BACKENDS_KERNELS_PRODUCT_BLOCKS_H
#define BACKENDS_KERNELS_PRODUCT_BLOCKS_H

#include "../vector/simd.h"
#include "multiplier.h"

#if defined(BF16_DOT) || defined(BF16_TILES)
#define PER_WORD 2
#else
#define PER_WORD 1
#endif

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

/* Each line of an operand is a row of a or a column of b. */
struct lines {
    const float *data;
    int64_t count, depth;     /* the depth in elements */
    int64_t stride, k_stride; /* one of them is 1 */
    bool rounds;              /* to bf16, though a word holds fp32 */
};

/* To [words / LINE][STRIP][LINE]. A kernel then reads it in order. */
void KERNEL(pack_strip)(float *to, struct lines a, int64_t words);
/* To panels of [words][COLUMNS]. */
void KERNEL(pack_block)(float *to, struct lines b, int64_t words);

/* Cache lines for the kernel to ask for as it goes, so that they are there when they are needed. */
struct ahead {
    uintptr_t at;
    int64_t step;
};

/* sums[ROWS][COLUMNS] = a b, from rows of a strip and one panel. `result` steps over the rows of
 * the result, and `source` over a run of the next strip. */
void KERNEL(multiply)(float *sums, const float *a, const float *b, int64_t words,
                      struct ahead result, struct ahead source);

/* Around a thread's calls of that. */
void KERNEL(begin_multiplying)(void);
void KERNEL(end_multiplying)(void);

INLINE void fetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* The kernel's share of the fetching, for one line of words. */
INLINE void fetch_ahead(struct ahead *result, struct ahead *source, int64_t line)
{
    for (int i = 0; i < PER_WORD; i++, source->at += (uintptr_t)source->step)
        fetch(source->at);
    for (int i = 0; i < (ROWS + 15) / 16 && line * ((ROWS + 15) / 16) < ROWS; i++) {
        for (int word = 0; word < COLUMNS; word += LINE)
            fetch(result->at + (uintptr_t)word * sizeof(float));
        result->at += (uintptr_t)result->step;
    }
}

#endif
