/* Dropout, with the numbers of random.h drawn a vector of counters at a time. */
#include "vector.h"

#include <Random123/philox.h>

enum { GROUPS = 16, PIECE = 4 * GROUPS };

/* A loop of fixed length over scalars, which the compiler turns into vectors. */
static void draw(const th_random_run *run, int64_t first, uint32_t *restrict words)
{
    philox4x32_key_t key = {{run->key[0], run->key[1]}};
    philox4x32_ctr_t base = {
        {(uint32_t)(first / 4), run->counter[0], run->counter[1], run->counter[2]}};
    for (int64_t group = 0; group < GROUPS; group++) {
        philox4x32_ctr_t counter = base;
        counter.v[0] += (uint32_t)group;
        counter = philox4x32(counter, key);
        for (int word = 0; word < 4; word++)
            words[4 * group + word] = counter.v[word];
    }
}

void KERNEL(dropout)(th_random_run run, float rate, float *y, const float *x, int64_t count)
{
    typedef uint32_t uvec __attribute__((vector_size(LANES * 4)));
    int32_t threshold = (int32_t)ceilf(rate * 0x1p24F);
    float gain = 1 / (1 - rate);
    for (int64_t done = 0; done < count; done += PIECE) {
        uint32_t words[PIECE];
        draw(&run, done, words);
        int64_t some = th_min(PIECE, count - done);
        EACH_VECTOR(some, {
            uvec drawn;
            memcpy(&drawn, words + i, sizeof drawn);
            ivec dropped = (ivec)(drawn >> 8) < threshold;
            store(y + done + i, choose(dropped, splat(0), load(x + done + i, n) * gain), n);
        });
    }
}
