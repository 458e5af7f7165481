/* Matmuls take their operands as 32-bit words: one fp32, or two bf16 that are neighbours along k.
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

/* Each line of an operand is a row of a or a column of b. */
struct lines {
    struct source from;
    int64_t count, depth;     /* the depth in elements */
    int64_t stride, k_stride; /* one of them is 1 */
    bool rounds;              /* to bf16, though a word holds fp32 */
};

/* With `whole`, the count is known to be at least LANES. */
INLINE vec load_some(struct source from, int64_t at, int64_t count, bool whole)
{
    return whole || count >= LANES ? load_from(from, at, LANES)
           : count > 0             ? load_from(from, at, count)
                                   : splat(0);
}

/* LANES words of one line, which lies along k. Whatever lies past an edge is zero. */
INLINE vec words_along(const struct lines *x, int64_t line, int64_t word, bool whole)
{
    int64_t k = word * PER_WORD, at = line * x->stride + k;
    int64_t count = whole || line < x->count ? x->depth - k : 0;
#if PER_WORD == 2
    if (whole && x->from.type == TH_BF16) { /* it is stored as words */
        vec words;
        memcpy(&words, (const uint16_t *)x->from.data + at, sizeof words);
        return words;
    }
    return (vec)_mm512_cvtne2ps_pbh(load_some(x->from, at + LANES, count - LANES, whole),
                                    load_some(x->from, at, count, whole));
#else
    vec words = load_some(x->from, at, count, whole);
    return x->rounds ? rounded(words) : words;
#endif
}

/* One word each of LANES lines, which lie side by side. */
INLINE vec words_across(const struct lines *x, int64_t line, int64_t word, bool whole)
{
    int64_t k = word * PER_WORD, at = k * x->k_stride + line, count = x->count - line;
    vec first = load_some(x->from, at, k < x->depth ? count : 0, whole);
#if PER_WORD == 2
    vec second = load_some(x->from, at + x->k_stride, k + 1 < x->depth ? count : 0, whole);
    if (x->from.type == TH_BF16)
        return (vec)((uvec)first >> 16 | (uvec)second);
#define PAIR_OF(lane, unused) ((lane) | ((lane) + LANES) << 16)
    return (vec)_mm512_permutexvar_epi16((__m512i)(ivec){EACH_LANE(PAIR_OF, 0)},
                                         (__m512i)_mm512_cvtne2ps_pbh(second, first));
#else
    return x->rounds ? rounded(first) : first;
#endif
}

/* As bits, since a word of two bf16 is no number. */
INLINE vec spread(const void *word)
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
