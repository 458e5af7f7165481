/* Attention of one query to a KV cache, as in decoding. It runs at the speed of memory, so it takes
 * several heads through a few keys at a time, and reads the cache once, in the order that it lies.
 */
#include "vector.h"

/* LANES keys or values. Past the last one, that is repeated. */
struct chunk {
    const float *first;
    int64_t stride, last;
};

INLINE struct chunk chunk_at(const struct cached_row *a, const float *all, int64_t key)
{
    return (struct chunk){all + key * a->key_stride, a->key_stride,
                          th_min(LANES, a->keys - key) - 1};
}

INLINE const float *line_of(struct chunk c, int64_t line)
{
    return c.first + th_min(line, c.last) * c.stride;
}

INLINE int64_t column_of(const struct cached_row *a, int64_t head)
{
    return (int64_t)((uint32_t)(a->first_head + head) / (uint32_t)a->heads_in_group) * a->size;
}

/* Each head fetches its share of the chunk that is two ahead; the values follow the keys. Always
 * inline: GCC drops a call that only prefetches, as one without effect. */
INLINE void fetch_share(const struct cached_row *a, int64_t key, int64_t head)
{
    int64_t first = column_of(a, 0), end = column_of(a, a->heads - 1) + a->size;
    for (int64_t line = head; line < LANES; line += a->heads) {
        int64_t ahead = key + 2 * LANES + line;
        if (ahead >= 2 * a->keys)
            return;
        const float *from = ahead < a->keys ? a->key + ahead * a->key_stride
                                            : a->value + (ahead - a->keys) * a->key_stride;
        for (int64_t column = first; column < end; column += 16)
            __builtin_prefetch(from + column, 0, 2);
    }
}

#define FOLD(x, side)                                                                              \
    _Pragma("GCC unroll 8") for (int row = 0; row < (side); row++)                                 \
    {                                                                                              \
        vec upper = (x)[row], lower = (x)[row + (side)];                                           \
        (x)[row] = SHUFFLE(upper, lower, EACH_LANE(UPPER_LANE, side)) +                            \
                   SHUFFLE(upper, lower, EACH_LANE(LOWER_LANE, side));                             \
    }

/* Lane i gets the sum of the lanes of x[i]. */
INLINE vec sums_of_lanes(vec x[LANES])
{
#if LANES > 8
    FOLD(x, 8)
#endif
#if LANES > 4
    FOLD(x, 4)
#endif
    FOLD(x, 2)
    FOLD(x, 1)
    return x[0];
}

INLINE vec dot_products(const float *query, struct chunk keys, int64_t size)
{
    vec held[LANES] = {0};
    EACH_VECTOR(size, {
        vec factor = load(query + i, n);
        _Pragma("GCC unroll 16") for (int line = 0; line < LANES; line++) held[line] +=
            factor * load(line_of(keys, line) + i, n);
    });
    return sums_of_lanes(held);
}

INLINE void add_values(float *y, const float *weights, struct chunk values, int64_t size)
{
    vec factors[LANES];
#pragma GCC unroll 16
    for (int line = 0; line < LANES; line++)
        factors[line] = splat(weights[line]);
    EACH_VECTOR(size, {
        vec sums[2] = {load(y + i, n)};
        _Pragma("GCC unroll 16") for (int line = 0; line < LANES; line++) sums[line % 2] +=
            factors[line] * load(line_of(values, line) + i, n);
        store(y + i, sums[0] + sums[1], n);
    });
}

/* Turns a head's dot products into probabilities, with zeros up to a whole vector. */
static void softmax(const struct cached_row *a, int64_t head, float *scores)
{
    int64_t count = th_round_up(a->keys, LANES);
    float slope = a->slopes ? a->slopes[a->first_head + head] : 0;
    ivec key = {EACH_LANE(LANE_NUMBER, 0)};
    vec tops = splat(-INFINITY);
    for (int64_t i = 0; i < count; i += LANES, key += LANES) {
        vec score = load(scores + i, LANES) * a->scale;
        if (a->cap != 0)
            score = a->cap * hyperbolic_tangent(score * (1 / a->cap));
        score -= slope * __builtin_convertvector((int32_t)a->place - key, vec);
        score = choose(key < (int32_t)a->keys, score, splat(-INFINITY));
        store(scores + i, score, LANES);
        tops = larger(score, tops);
    }
    float top = largest_lane(tops), sum = exp_and_sum(scores, count, top);
    for (int64_t i = 0; i < count; i += LANES)
        store(scores + i, load(scores + i, LANES) * (1 / sum), LANES);
    a->log_sum[head] = top + logf(sum);
}

void KERNEL(cached_attention)(const struct cached_row *row, float *workspace)
{
    const struct cached_row own = *row, *a = &own; /* which no store can then alias */
    float *scores = workspace;
    int64_t room = th_round_up(a->keys, LANES);
    memset(a->result, 0, (size_t)(a->heads * a->size) * sizeof(float));
    memset(a->log_sum, 0, (size_t)a->heads * sizeof(float));
    for (int64_t key = 0; key < a->keys; key += LANES) {
        for (int64_t head = 0; head < a->heads; head++) {
            struct chunk keys = chunk_at(a, a->key + column_of(a, head), key);
            fetch_share(a, key, head);
            store(scores + head * room + key,
                  dot_products(a->query + head * a->size, keys, a->size), LANES);
        }
    }
    for (int64_t head = 0; a->keys > 0 && head < a->heads; head++)
        softmax(a, head, scores + head * room);
    for (int64_t key = 0; key < a->keys; key += LANES) {
        for (int64_t head = 0; head < a->heads; head++) {
            struct chunk values = chunk_at(a, a->value + column_of(a, head), key);
            fetch_share(a, a->keys + key, head);
            add_values(a->result + head * a->size, scores + head * room + key, values, a->size);
        }
    }
}
