/* Vectors of LANES floats, on the compiler's vector types. The build sets LANES and ISA for each
 * instruction set. */
#ifndef BACKENDS_COMMON_KERNELS_VECTOR_SIMD_H
#define BACKENDS_COMMON_KERNELS_VECTOR_SIMD_H

#include "../kernels.h"

#include <math.h>
#include <string.h>
#ifdef __AVX__ /* it takes longer to read than most kernels take to compile */
#include <immintrin.h>
#endif

#define PASTE(isa, name) isa##_##name
#define EXPAND_AND_PASTE(isa, name) PASTE(isa, name)
/* KERNEL(sum) is avx2_sum in the AVX2 build. */
#define KERNEL(name) EXPAND_AND_PASTE(ISA, name)

#define QUOTE(word) #word
#define EXPAND_AND_QUOTE(word) QUOTE(word)
#define ISA_NAME EXPAND_AND_QUOTE(ISA)

#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t ivec __attribute__((vector_size(LANES * 4)));
typedef uint32_t uvec __attribute__((vector_size(LANES * 4)));
/* A vector anywhere in memory. Unlike a memcpy, it leaves the sanitizers no variable to guard. */
typedef float loose_vec __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

/* Runs the statement on each whole vector of `count` elements, then on the rest. In it, `i` is the
 * first element and `n` how many there are: a constant for the whole vectors. */
#define EACH_VECTOR(count, ...)                                                                    \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (const int64_t n = LANES; i + n <= (count); i += n) {                                  \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if (i < (count)) {                                                                         \
            const int64_t n = (count)-i;                                                           \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE vec splat(float value)
{
    return value - (vec){0};
}

/* Lanes past `count` hold `fill`. */
INLINE vec load_or(const float *from, int64_t count, float fill)
{
    if (count == LANES)
        return *(const loose_vec *)from;
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_mask_loadu_ps(splat(fill), (__mmask16)((1U << count) - 1), from);
#else
    float lanes[LANES];
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane < count ? from[lane] : fill;
    return *(const loose_vec *)lanes;
#endif
}

INLINE vec load(const float *from, int64_t count)
{
    return load_or(from, count, 0);
}

INLINE void store(float *to, vec value, int64_t count)
{
    if (count == LANES) {
        *(loose_vec *)to = value;
        return;
    }
#if LANES == 16 && defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#else
    float lanes[LANES];
    *(loose_vec *)lanes = value;
    memcpy(to, lanes, (size_t)count * sizeof *to);
#endif
}

INLINE vec choose(ivec mask, vec yes, vec no)
{
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

/* ---- bf16, which is the upper half of an fp32 */

typedef uint16_t half_vec __attribute__((vector_size(LANES * 2), aligned(2), may_alias));

/* The upper half of each lane is the nearest bf16, and the lower half is left over. */
INLINE uvec round_upper_half(vec x)
{
    uvec bits = (uvec)x, nearest = bits + 0x7FFF + (bits >> 16 & 1);
    return (uvec)choose(x >= -INFINITY, (vec)nearest, splat(NAN));
}

/* To the nearest bf16. */
INLINE vec rounded(vec x)
{
    return (vec)(round_upper_half(x) & 0xFFFF0000);
}

INLINE vec load_bf16(const uint16_t *from, int64_t count)
{
#if LANES == 16 && defined(__AVX512F__)
    __m256i stored = _mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from);
    return (vec)((uvec)_mm512_cvtepu16_epi32(stored) << 16);
#else
    half_vec stored = {0};
    memcpy(&stored, from, (size_t)count * sizeof *from);
#if LANES == 8 && defined(__AVX2__) /* GCC would take four instructions for this one */
    return (vec)((uvec)_mm256_cvtepu16_epi32((__m128i)stored) << 16);
#else
    return (vec)(__builtin_convertvector(stored, uvec) << 16);
#endif
#endif
}

INLINE void store_bf16(uint16_t *to, vec value, int64_t count)
{
    half_vec stored = __builtin_convertvector(round_upper_half(value) >> 16, half_vec);
    memcpy(to, &stored, (size_t)count * sizeof *to);
}

/* From element `at` on, in either type. */

INLINE vec load_from(struct source x, int64_t at, int64_t count)
{
    ASSUME_PRESENT(x.data);
    return x.type == TH_BF16 ? load_bf16((const uint16_t *)x.data + at, count)
                             : load((const float *)x.data + at, count);
}

INLINE void store_to(struct sink y, int64_t at, vec value, int64_t count)
{
    if (y.type == TH_BF16)
        store_bf16((uint16_t *)y.data + at, value, count);
    else
        store((float *)y.data + at, value, count);
}

/* ---- Arithmetic */

/* a if it is larger, else b: so b if either is NaN. */
INLINE vec larger(vec a, vec b)
{
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif LANES == 8 && defined(__AVX__)
    return _mm256_max_ps(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE vec square_root(vec x)
{
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_sqrt_ps(x);
#elif LANES == 8 && defined(__AVX__)
    return _mm256_sqrt_ps(x);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = sqrtf(x[lane]);
    return x;
#endif
}

INLINE float sum_of_lanes(vec x)
{
    typedef float quad __attribute__((vector_size(16)));
    quad parts[LANES / 4];
    memcpy(parts, &x, sizeof x);
    for (int part = 1; part < LANES / 4; part++)
        parts[0] += parts[part];
    return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

/* f(0, x), f(1, x)... for each lane. */
#define FOUR_LANES(f, x, from) f((from), x), f((from) + 1, x), f((from) + 2, x), f((from) + 3, x)
#if LANES == 4
#define EACH_LANE(f, x) FOUR_LANES(f, x, 0)
#elif LANES == 8
#define EACH_LANE(f, x) FOUR_LANES(f, x, 0), FOUR_LANES(f, x, 4)
#else
#define EACH_LANE(f, x)                                                                            \
    FOUR_LANES(f, x, 0), FOUR_LANES(f, x, 4), FOUR_LANES(f, x, 8), FOUR_LANES(f, x, 12)
#endif

/* Picks lanes by constant numbers, where b's follow a's. */
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif

#define LANE_NUMBER(lane, unused) (lane)
#define PARTNER_LANE(lane, distance) (((lane) ^ (distance)) % LANES)

INLINE float largest_lane(vec x)
{
    x = larger(x, SHUFFLE(x, x, EACH_LANE(PARTNER_LANE, 1)));
    x = larger(x, SHUFFLE(x, x, EACH_LANE(PARTNER_LANE, 2)));
    x = larger(x, SHUFFLE(x, x, EACH_LANE(PARTNER_LANE, 4)));
    return larger(x, SHUFFLE(x, x, EACH_LANE(PARTNER_LANE, 8)))[0];
}

/* Swaps the two off-diagonal quarters of each square of twice `side`. */
#define UPPER_LANE(lane, side) ((lane) & (side) ? LANES + (lane) - (side) : (lane))
#define LOWER_LANE(lane, side) ((lane) & (side) ? LANES + (lane) : (lane) + (side))
#define SWAP_QUARTERS(x, side)                                                                     \
    _Pragma("GCC unroll 16") for (int row = 0; row < LANES; row++)                                 \
    {                                                                                              \
        if (!(row & (side))) {                                                                     \
            vec upper = (x)[row], lower = (x)[row + (side)];                                       \
            (x)[row] = SHUFFLE(upper, lower, EACH_LANE(UPPER_LANE, side));                         \
            (x)[row + (side)] = SHUFFLE(upper, lower, EACH_LANE(LOWER_LANE, side));                \
        }                                                                                          \
    }

INLINE void transpose_square(vec x[LANES])
{
    SWAP_QUARTERS(x, 1)
    SWAP_QUARTERS(x, 2)
#if LANES > 4
    SWAP_QUARTERS(x, 4)
#endif
#if LANES > 8
    SWAP_QUARTERS(x, 8)
#endif
}

/* e^x = 2^n e^r, with a Taylor series for |r| <= ln(2) / 2. Within 2 ulp up to x = 88; 0 below -87;
 * NaN for NaN. */
INLINE vec exp_below_88(vec x)
{
    const float round_by_adding = 0x1.8p23F, ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
    ivec tiny = x < -87.0F;
    vec shifted = x * (float)M_LOG2E + round_by_adding, n = shifted - round_by_adding;
    vec r = x - n * ln2_high - n * ln2_low;
    vec series = 1.0F / 720 + r * (1.0F / 5040);
    series = 1.0F / 24 + r * (1.0F / 120 + r * series);
    series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * series)));
    vec power = (vec)(((uvec)shifted + 127) << 23);
    return (vec)(~tiny & (ivec)(series * power));
}

/* tanh(x) = m / (m + 2), where m = e^2x - 1. The series leaves out its 1, so that a small x keeps
 * its precision. Within 3 ulp; NaN for NaN. */
INLINE vec hyperbolic_tangent(vec x)
{
    const float round_by_adding = 0x1.8p23F;
    x = 2 * larger(splat(-10), -larger(splat(-10), -x));
    vec shifted = x * (float)M_LOG2E + round_by_adding;
    vec r = x - (shifted - round_by_adding) * (float)M_LN2;
    vec series = 1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040));
    series = r + r * r * (0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * series)));
    vec power = (vec)(((uvec)shifted + 127) << 23), m = series * power + (power - 1);
    return m / (m + 2);
}

INLINE vec exponential(vec x)
{
    ivec huge = x > 88.0F; /* take the last factor of e apart, so that 2^n stays in range */
    vec reduced = choose(huge, -larger(splat(-88), 1 - x), x);
    return exp_below_88(reduced) * choose(huge, splat((float)M_E), splat(1));
}

#endif
