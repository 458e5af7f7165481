/* The inner kernel on vector registers: fused multiply-adds, or AVX512-BF16's dot products. */
#include "blocks.h"

enum { WORDS_AHEAD = 384 / COLUMNS }; /* a panel streams from the second-level cache */

/* Unsigned counters need no check for overflow, so these loops unroll under the sanitizers too. */

INLINE void add_to(vec held[ROWS][VECTORS], const float *terms, int64_t stride)
{
#pragma GCC unroll 24
    for (unsigned i = 0; i < ROWS * VECTORS; i++)
        held[i / VECTORS][i % VECTORS] +=
            load(terms + i / VECTORS * stride + i % VECTORS * LANES, LANES);
}

INLINE void store_all(float *to, int64_t stride, vec held[ROWS][VECTORS])
{
#pragma GCC unroll 24
    for (unsigned i = 0; i < ROWS * VECTORS; i++)
        store(to + i / VECTORS * stride + i % VECTORS * LANES, held[i / VECTORS][i % VECTORS],
              LANES);
}

INLINE void round_all(uint16_t *to, int64_t stride, vec held[ROWS][VECTORS])
{
#pragma GCC unroll 24
    for (unsigned i = 0; i < ROWS * VECTORS; i++)
        store_bf16(to + i / VECTORS * stride + i % VECTORS * LANES, held[i / VECTORS][i % VECTORS],
                   LANES);
}

void KERNEL(multiply)(const struct patch *patch, const float *a, const float *b, int64_t words,
                      struct ahead source)
{
    struct ahead result = rows_of(patch);
    vec held[ROWS][VECTORS] = {0};
    for (int64_t line = 0; line < words / LINE; line++, a += STRIP_LINE - LINE) {
        fetch_ahead(&result, &source, line);
#pragma GCC unroll 4
        for (int word = 0; word < LINE; word++, a++, b += COLUMNS) {
            vec across[VECTORS];
#pragma GCC unroll 4
            for (unsigned v = 0; v < VECTORS; v++) {
                across[v] = load(b + v * LANES, LANES);
                if (v * LANES % LINE == 0)
                    __builtin_prefetch(b + WORDS_AHEAD * COLUMNS + v * LANES);
            }
#pragma GCC unroll 6
            for (unsigned row = 0; row < ROWS; row++) {
                vec down = spread(a + row * LINE);
#pragma GCC unroll 4
                for (unsigned v = 0; v < VECTORS; v++)
                    held[row][v] = multiply_add(held[row][v], down, across[v]);
            }
        }
    }
    if (patch->rows == ROWS && patch->width == COLUMNS) {
        if (patch->bias)
            add_to(held, patch->bias, 0);
        if (patch->addend)
            add_to(held, patch->addend, patch->stride);
        if (patch->bf16)
            round_all(patch->bf16, patch->bf16_stride, held);
        else
            store_all(patch->c, patch->stride, held);
        return;
    }
    _Alignas(64) float sums[ROWS * COLUMNS];
    store_all(sums, COLUMNS, held);
    KERNEL(add_sums)(patch, sums);
}

void KERNEL(begin_multiplying)(void)
{
}

void KERNEL(end_multiplying)(void)
{
}
