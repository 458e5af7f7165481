/* Vectors of LANES floats, on the compiler's vector types. The build sets LANES and ISA for each
 * instruction set. */
#ifndef BACKENDS_KERNELS_VECTOR_SIMD_H
#define BACKENDS_KERNELS_VECTOR_SIMD_H

#include "../kernels.h"

#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define PASTE(isa, name) isa##_##name
#define EXPAND_AND_PASTE(isa, name) PASTE(isa, name)
/* KERNEL(sum) is avx2_sum in the AVX2 build. */
#define KERNEL(name) EXPAND_AND_PASTE(ISA, name)

#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t ivec __attribute__((vector_size(LANES * 4)));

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
    vec result;
    if (count == LANES) {
        memcpy(&result, from, sizeof result);
        return result;
    }
    float lanes[LANES];
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane < count ? from[lane] : fill;
    memcpy(&result, lanes, sizeof result);
    return result;
}

INLINE vec load(const float *from, int64_t count)
{
    return load_or(from, count, 0);
}

INLINE void store(float *to, vec value, int64_t count)
{
    if (count == LANES) {
        memcpy(to, &value, sizeof value);
        return;
    }
    float lanes[LANES];
    memcpy(lanes, &value, sizeof lanes);
    memcpy(to, lanes, (size_t)count * sizeof *to);
}

INLINE vec choose(ivec mask, vec yes, vec no)
{
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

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

INLINE float largest_lane(vec x)
{
    float result = x[0];
    for (int lane = 1; lane < LANES; lane++)
        result = x[lane] > result ? x[lane] : result;
    return result;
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
    typedef uint32_t uvec __attribute__((vector_size(LANES * 4)));
    vec power = (vec)(((uvec)shifted + 127) << 23);
    return (vec)(~tiny & (ivec)(series * power));
}

INLINE vec exponential(vec x)
{
    ivec huge = x > 88.0F; /* take the last factor of e apart, so that 2^n stays in range */
    vec reduced = choose(huge, -larger(splat(-88), 1 - x), x);
    return exp_below_88(reduced) * choose(huge, splat((float)M_E), splat(1));
}

#endif
