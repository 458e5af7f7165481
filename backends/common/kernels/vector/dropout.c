/* Dropout, with the numbers of random.h drawn a vector of counters at a time. */
#include "vector.h"

#include <Random123/philox.h>

/* Each 64-bit lane works on one counter, and only its low half counts. */
typedef uint64_t wide __attribute__((vector_size(LANES * 4)));

/* A chain is one vector of counters. Several at once hide the latency of the multiplications. */
enum { WIDE_LANES = LANES / 2, CHAIN = 4 * WIDE_LANES, CHAINS = 4 };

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

/* From the low halves of two words' lanes to pairs, and from two vectors of pairs to fours. */
#define PAIR_LANE(lane, unused) ((lane) / 2 * 2 + (lane) % 2 * LANES)
#define FOUR_LANE(lane, from) ((from) + (lane) / 4 * 2 + (lane) % 2 + (lane) / 2 % 2 * LANES)

/* Random123's own function, which compilers do not vectorise, takes over twice as long. */
INLINE void draw(const th_random_run *run, int64_t first, int chains, ivec *words)
{
    wide x[CHAINS][4], numbers;
    for (int lane = 0; lane < WIDE_LANES; lane++)
        numbers[lane] = (uint64_t)lane;
    numbers += (uint64_t)first / 4;
#pragma GCC unroll 4
    for (int chain = 0; chain < chains; chain++, numbers += WIDE_LANES) {
        x[chain][0] = numbers;
        x[chain][1] = (wide){0} + run->counter[0];
        x[chain][2] = (wide){0} + run->counter[1];
        x[chain][3] = (wide){0} + run->counter[2];
    }
    uint32_t key0 = run->key[0], key1 = run->key[1];
#pragma GCC unroll 10
    for (int round = 0; round < philox4x32_rounds; round++) {
#pragma GCC unroll 4
        for (int chain = 0; chain < chains; chain++) {
            wide *c = x[chain], p = times(c[0], PHILOX_M4x32_0), q = times(c[2], PHILOX_M4x32_1);
            c[0] = q >> 32 ^ c[1] ^ (wide)(key0 + (uvec){0});
            c[2] = p >> 32 ^ c[3] ^ (wide)(key1 + (uvec){0});
            c[1] = q;
            c[3] = p;
        }
        key0 += PHILOX_W32_0;
        key1 += PHILOX_W32_1;
    }
#pragma GCC unroll 4
    for (int chain = 0; chain < chains; chain++) {
        ivec low = SHUFFLE((ivec)x[chain][0], (ivec)x[chain][1], EACH_LANE(PAIR_LANE, 0));
        ivec high = SHUFFLE((ivec)x[chain][2], (ivec)x[chain][3], EACH_LANE(PAIR_LANE, 0));
        words[2 * chain] = SHUFFLE(low, high, EACH_LANE(FOUR_LANE, 0));
        words[2 * chain + 1] = SHUFFLE(low, high, EACH_LANE(FOUR_LANE, LANES / 2));
    }
}

void KERNEL(dropout)(th_random_run run, int64_t first, float rate, float *y, const float *x,
                     int64_t count)
{
    int32_t threshold = (int32_t)ceilf(rate * 0x1p24F);
    float gain = 1 / (1 - rate);
    for (int64_t done = 0; done < count; done += CHAINS * CHAIN) {
        ivec words[2 * CHAINS];
        int64_t some = th_min(CHAINS * CHAIN, count - done);
        if (some > CHAINS / 2 * CHAIN)
            draw(&run, first + done, CHAINS, words);
        else
            draw(&run, first + done, CHAINS / 2, words);
        EACH_VECTOR(some, {
            ivec dropped = (ivec)((uvec)words[i / LANES] >> 8) < threshold;
            vec kept = x ? load(x + done + i, n) * gain : splat(gain);
            store(y + done + i, choose(dropped, splat(0), kept), n);
        });
    }
}
