/* Reading quantised blocks, a vector at a time. */
#ifndef BACKENDS_COMMON_KERNELS_VECTOR_QUANTIZED_H
#define BACKENDS_COMMON_KERNELS_VECTOR_QUANTIZED_H

#include "simd.h"

enum { BLOCK = TH_QUANTIZED_BLOCK };

/* Sixteen NF4 codes are two 32-bit words. They are cheapest to spread over the lanes in turns, so
 * lanes hold the elements 0, 8, 1, 9 and so on. */
#if LANES == 16 && defined(__AVX512F__)
#define NF4_ELEMENT(lane, unused) ((lane) % 2 * 8 + (lane) / 2)
#define NF4_LANE(element, unused) ((element) % 8 * 2 + (element) / 8)
#else
#define NF4_ELEMENT(lane, unused) (lane)
#define NF4_LANE(element, unused) (element)
#endif
#define NF4_SHIFT(lane, unused) (((NF4_ELEMENT(lane, 0) % 8) ^ 1) * 4)

/* The values of LANES codes before their scale, in the order of NF4_ELEMENT. The permutations look
 * only at an index's lowest bits. */
INLINE vec nf4_values(const uint8_t *codes)
{
#if LANES == 16 && defined(__AVX512F__)
    int64_t bits;
    memcpy(&bits, codes, sizeof bits);
    uvec index = (uvec)_mm512_set1_epi64(bits) >> (uvec){EACH_LANE(NF4_SHIFT, 0)};
    return _mm512_permutexvar_ps((__m512i)index, load(th_nf4_values, LANES));
#elif LANES == 8 && defined(__AVX2__)
    uint32_t bits;
    memcpy(&bits, codes, sizeof bits);
    uvec index = (bits + (uvec){0}) >> (uvec){EACH_LANE(NF4_SHIFT, 0)};
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(th_nf4_values, 8), (__m256i)index),
                            _mm256_permutevar8x32_ps(load(th_nf4_values + 8, 8), (__m256i)index),
                            (vec)(index << 28));
#else
#define NF4_VALUE(lane, from) th_nf4_values[(from)[(lane) / 2] >> ((lane) % 2 ? 0 : 4) & 15]
    return (vec){EACH_LANE(NF4_VALUE, codes)};
#endif
}

INLINE vec q8_codes(const int8_t *codes)
{
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)codes)));
#elif LANES == 8 && defined(__AVX2__)
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)codes)));
#else
#define Q8_CODE(lane, from) (float)(from)[lane]
    return (vec){EACH_LANE(Q8_CODE, codes)};
#endif
}

/* codes / 127. With 1 / 127 in two parts, a fused multiply-add rounds each code as dividing does.
 */
INLINE vec q8_fractions(vec codes)
{
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_fmadd_ps(codes, splat(0x1.020408p-7F), codes * 0x1.020408p-35F);
#elif LANES == 8 && defined(__FMA__)
    return _mm256_fmadd_ps(codes, splat(0x1.020408p-7F), codes * 0x1.020408p-35F);
#else
    return codes / 127;
#endif
}

INLINE int64_t block_bytes(th_type type)
{
    return type == TH_NF4 ? sizeof(th_nf4_block) : sizeof(th_q8_block);
}

/* The block that holds x's first element. */
INLINE const void *first_block(struct quantized x)
{
    return (const char *)x.blocks + (int64_t)((uint64_t)x.first / BLOCK) * block_bytes(x.type);
}

/* LANES elements of a block, from a multiple of LANES on. */
INLINE vec block_values(const void *block, th_type type, unsigned at)
{
    const th_q8_block *q8 = block;
    const th_nf4_block *nf4 = block;
    if (type == TH_Q8)
        return q8->scale * q8_fractions(q8_codes(q8->codes + at));
    vec values = nf4_values(nf4->codes + at / 2);
    return nf4->scale * SHUFFLE(values, values, EACH_LANE(NF4_LANE, 0));
}

/* Takes a whole block where it can, and else a vector or the part of one. */
INLINE void dequantize_as(float *y, struct quantized x, int64_t count)
{
    for (int64_t some; count > 0; count -= some, y += some, x.first += some) {
        const void *block = first_block(x);
        unsigned at = (unsigned)x.first % BLOCK, skipped = at % LANES;
        if (at == 0 && count >= BLOCK) {
            some = BLOCK;
#pragma GCC unroll 4
            for (unsigned i = 0; i < BLOCK; i += LANES)
                store(y + i, block_values(block, x.type, i), LANES);
            continue;
        }
        float lanes[LANES];
        some = th_min(LANES - skipped, count);
        store(some == LANES ? y : lanes, block_values(block, x.type, at - skipped), LANES);
        if (some < LANES)
            memcpy(y, lanes + skipped, (size_t)some * sizeof *y);
    }
}

/* Each type gets a loop of its own, with the type a constant in it. */
INLINE void dequantize(float *y, struct quantized x, int64_t count)
{
    if (x.type == TH_NF4)
        dequantize_as(y, (struct quantized){x.blocks, TH_NF4, x.first}, count);
    else
        dequantize_as(y, (struct quantized){x.blocks, TH_Q8, x.first}, count);
}

#endif
