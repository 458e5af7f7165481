/* Random numbers and shuffles, on Random123's Philox. */
#include <Random123/philox.h>
#include <string.h>
#include <trainhost/random.h>
#include <xxhash.h>

/* Odd, so multiplying by it keeps distinct words distinct. */
#define SPREAD 0x9E3779B9U

enum { WORDS_AT_ONCE = 1024, SHUFFLE_ROUNDS = 8 };

uint32_t th_random_stream(const char *name)
{
    return XXH32(name, strlen(name), 0);
}

uint32_t th_random_seed(uint64_t seed)
{
    return (uint32_t)seed ^ (uint32_t)(seed >> 32) * SPREAD;
}

th_random_run th_random_run_at(const int32_t key[2], uint32_t stream, int32_t row, int64_t a,
                               int64_t b)
{
    return (th_random_run){{(uint32_t)key[0], stream ^ (uint32_t)a * SPREAD},
                           {(uint32_t)b, (uint32_t)row, (uint32_t)key[1]}};
}

th_random_run th_random_line(const int32_t key[2], uint32_t stream, const int32_t *rows,
                             th_shape shape, int64_t line)
{
    int64_t bs = shape.rank > 2 ? shape.dims[shape.rank - 2] : 1;
    int64_t as = shape.rank > 3 ? shape.dims[1] : 1;
    return th_random_run_at(key, stream, rows[line / (as * bs)], line / bs % as, line % bs);
}

static inline __attribute__((always_inline)) philox4x32_ctr_t draw(const th_random_run *run,
                                                                   int64_t group)
{
    philox4x32_ctr_t counter = {
        {(uint32_t)group, run->counter[0], run->counter[1], run->counter[2]}};
    return philox4x32(counter, ((philox4x32_key_t){{run->key[0], run->key[1]}}));
}

void th_random_words(th_random_run run, int64_t first, int64_t count, uint32_t *words)
{
    int64_t done = 0;
    for (; done < count && (first + done) % 4 != 0; done++)
        words[done] = draw(&run, (first + done) / 4).v[(first + done) % 4];
    for (; done + 4 <= count; done += 4)
        memcpy(words + done, draw(&run, (first + done) / 4).v, 4 * sizeof *words);
    for (; done < count; done++)
        words[done] = draw(&run, (first + done) / 4).v[(first + done) % 4];
}

void th_random_uniform(th_random_run run, int64_t first, int64_t count, float *values)
{
    uint32_t words[WORDS_AT_ONCE];
    for (int64_t done = 0; done < count; done += WORDS_AT_ONCE) {
        int64_t some = th_min(WORDS_AT_ONCE, count - done);
        th_random_words(run, first + done, some, words);
        for (int64_t i = 0; i < some; i++)
            values[done + i] = (float)(int32_t)(words[i] >> 8) * 0x1p-24F;
    }
}

/* A Feistel network permutes a power of four; a result out of range goes round again. */
int64_t th_shuffled(uint64_t seed, int64_t epoch, int64_t count, int64_t index)
{
    int half = 2;
    while (half < 31 && (INT64_C(1) << 2 * half) < count)
        half++;
    uint32_t mask = (UINT32_C(1) << half) - 1;
    th_random_run run = {{(uint32_t)seed, (uint32_t)(seed >> 32)}, {0, (uint32_t)epoch, SPREAD}};
    do {
        uint32_t left = (uint32_t)(index >> half), right = (uint32_t)index & mask;
        for (run.counter[0] = 0; run.counter[0] < SHUFFLE_ROUNDS; run.counter[0]++) {
            uint32_t mixed = (left + draw(&run, right).v[0]) & mask;
            left = right;
            right = mixed;
        }
        index = (int64_t)left << half | right;
    } while (index >= count);
    return index;
}
