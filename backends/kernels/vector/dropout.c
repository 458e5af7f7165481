/* Dropout, with the numbers of random.h drawn a vector of counters at a time. */
#include "vector.h"

#include <Random123/philox.h>

/* Each 64-bit lane works on one counter, and only its low half counts. */
typedef uint64_t wide __attribute__((vector_size(LANES * 4)));

enum { WIDE_LANES = LANES / 2, CHAINS = 4, PIECE = 4 * WIDE_LANES * CHAINS };

INLINE wide times(wide x, uint32_t factor)
{
#if LANES == 16 && defined(__AVX512F__)
    return (wide)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
#elif LANES == 8 && defined(__AVX2__)
    return (wide)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#else
    return (x & UINT32_MAX) * factor;
#endif
}

/* Random123's own function, which compilers do not vectorise, takes over twice as long. */
static void draw(const th_random_run *run, int64_t first, uint64_t *restrict pairs)
{
    wide x[CHAINS][4], numbers;
    for (int lane = 0; lane < WIDE_LANES; lane++)
        numbers[lane] = (uint64_t)(first / 4 + lane);
    for (int chain = 0; chain < CHAINS; chain++, numbers += WIDE_LANES) {
        x[chain][0] = numbers;
        for (int word = 1; word < 4; word++)
            x[chain][word] = (wide){0} + run->counter[word - 1];
    }
    wide key0 = (wide){0} + run->key[0], key1 = (wide){0} + run->key[1];
    for (int round = 0; round < philox4x32_rounds; round++) {
#pragma GCC unroll 4
        for (int chain = 0; chain < CHAINS; chain++) {
            wide *c = x[chain], p = times(c[0], PHILOX_M4x32_0), q = times(c[2], PHILOX_M4x32_1);
            c[0] = q >> 32 ^ c[1] ^ key0;
            c[2] = p >> 32 ^ c[3] ^ key1;
            c[1] = q;
            c[3] = p;
        }
        key0 += PHILOX_W32_0;
        key1 += PHILOX_W32_1;
    }
    for (int chain = 0; chain < CHAINS; chain++) {
        wide low = (x[chain][0] & UINT32_MAX) | x[chain][1] << 32;
        wide high = (x[chain][2] & UINT32_MAX) | x[chain][3] << 32;
#pragma GCC unroll 8
        for (int lane = 0; lane < WIDE_LANES; lane++) {
            *pairs++ = low[lane];
            *pairs++ = high[lane];
        }
    }
}

void KERNEL(dropout)(th_random_run run, float rate, float *y, const float *x, int64_t count)
{
    int32_t threshold = (int32_t)ceilf(rate * 0x1p24F);
    float gain = 1 / (1 - rate);
    for (int64_t done = 0; done < count; done += PIECE) {
        uint64_t pairs[PIECE / 2];
        draw(&run, done, pairs);
        int64_t some = th_min(PIECE, count - done);
        EACH_VECTOR(some, {
            uvec drawn;
            memcpy(&drawn, pairs + i / 2, sizeof drawn);
            ivec dropped = (ivec)(drawn >> 8) < threshold;
            store(y + done + i,
                  choose(dropped, splat(0), (x ? load(x + done + i, n) : splat(1)) * gain), n);
        });
    }
}
