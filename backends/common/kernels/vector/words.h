/* Products take their operands as 32-bit words: one fp32, or two bf16 that are neighbours along k.
 * That is the layout of both bf16 instruction sets, for which the build sets BF16_DOT or
 * BF16_TILES. */
#ifndef BACKENDS_COMMON_KERNELS_VECTOR_WORDS_H
#define BACKENDS_COMMON_KERNELS_VECTOR_WORDS_H

#include "simd.h"

#if defined(BF16_DOT) || defined(BF16_TILES)
#define PER_WORD 2
#else
#define PER_WORD 1
#endif

/* To the nearest bf16. */
INLINE vec rounded(vec x)
{
    uvec bits = (uvec)x, nearest = bits + 0x7FFF + (bits >> 16 & 1);
    return (vec)((uvec)choose(x >= -INFINITY, (vec)nearest, splat(NAN)) & 0xFFFF0000);
}

/* Each line of an operand is a row of a or a column of b. */
struct lines {
    const float *data;
    int64_t count, depth;     /* the depth in elements */
    int64_t stride, k_stride; /* one of them is 1 */
    bool rounds;              /* to bf16, though a word holds fp32 */
};

/* With `whole`, the count is known to be at least LANES. */
INLINE vec load_some(const float *from, int64_t at, int64_t count, bool whole)
{
    return whole || count >= LANES ? load(from + at, LANES)
           : count > 0             ? load(from + at, count)
                                   : splat(0);
}

/* LANES words of one line, which lies along k. Whatever lies past an edge is zero. */
INLINE vec words_along(const struct lines *x, int64_t line, int64_t word, bool whole)
{
    int64_t k = word * PER_WORD, at = line * x->stride + k;
    int64_t count = whole || line < x->count ? x->depth - k : 0;
    vec first = load_some(x->data, at, count, whole);
#if PER_WORD == 2
    return (vec)_mm512_cvtne2ps_pbh(load_some(x->data, at + LANES, count - LANES, whole), first);
#else
    return x->rounds ? rounded(first) : first;
#endif
}

/* One word each of LANES lines, which lie side by side. */
INLINE vec words_across(const struct lines *x, int64_t line, int64_t word, bool whole)
{
    int64_t k = word * PER_WORD, at = k * x->k_stride + line, count = x->count - line;
    vec first = load_some(x->data, at, k < x->depth ? count : 0, whole);
#if PER_WORD == 2
    vec second = load_some(x->data, at + x->k_stride, k + 1 < x->depth ? count : 0, whole);
#define PAIR_OF(lane, unused) ((lane) | ((lane) + LANES) << 16)
    return (vec)_mm512_permutexvar_epi16((__m512i)(ivec){EACH_LANE(PAIR_OF, 0)},
                                         (__m512i)_mm512_cvtne2ps_pbh(second, first));
#else
    return x->rounds ? rounded(first) : first;
#endif
}

/* As bits, since a word of two bf16 is no number. */
INLINE vec spread(const float *word)
{
    int32_t bits;
    memcpy(&bits, word, sizeof bits);
    return (vec)(bits + (ivec){0});
}

INLINE vec multiply_add(vec sum, vec a, vec b)
{
#if PER_WORD == 2
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
    return sum + a * b;
#endif
}

#endif
