/* The mask of one tile of scores, in shared memory: which are seen, which dropout keeps, and the
 * positions for a bias. The block fills it together, so that each random number is drawn once,
 * whichever thread holds the score. */
#ifndef CUDA_ATTENTION_MASK_CUH
#define CUDA_ATTENTION_MASK_CUH

#include "attention_plan.cuh"

constexpr int WORD_KEYS = 16;
constexpr uint32_t BY_DISTANCE = TH_ATTENTION_ALIBI | TH_ATTENTION_BIAS;

template <int QUERIES, int KEYS> struct alignas(16) tile_mask {
    /* The low half of a word says which of 16 keys are seen, and the high half which are kept. */
    uint32_t words[QUERIES][KEYS / WORD_KEYS];
    float query_positions[QUERIES], key_positions[KEYS];

    __device__ __forceinline__ bool sees(unsigned query, unsigned key) const
    {
        return words[query][key / WORD_KEYS] >> key % WORD_KEYS & 1;
    }

    __device__ __forceinline__ bool keeps(unsigned query, unsigned key) const
    {
        return words[query][key / WORD_KEYS] >> key % WORD_KEYS & 1 << WORD_KEYS;
    }

    __device__ __forceinline__ float ahead(unsigned query, unsigned key) const
    {
        return key_positions[key] - query_positions[query];
    }

    __device__ __forceinline__ float distance(unsigned query, unsigned key) const
    {
        return fabsf(ahead(query, key));
    }
};

/* The first query and key of a tile of scores. */
struct corner {
    int batch, head, query, key;
};

DEVICE float kept_scale(const attention &a)
{
    return a.flags & TH_ATTENTION_DROPOUT ? 1 / (1 - a.draw.rate) : 1;
}

/* What ALiBi takes off a score. */
template <typename Mask>
DEVICE float alibi_of(const attention &a, const Mask &mask, int head, unsigned query, unsigned key)
{
    return a.flags & TH_ATTENTION_ALIBI ? a.slopes[head] * mask.distance(query, key) : 0;
}

/* A key's number in its row, or in the prefix that it belongs to. */
DEVICE int position_of(const attention &a, int key)
{
    return a.positions && key < a.keys ? a.positions[key] : key;
}

/* A bit for each of up to 16 keys of one row, from the first on. */
DEVICE uint32_t draw_kept(const attention &a, corner at, range keys)
{
    unsigned position = position_of(a, keys.first), skipped = position % 4;
    uint32_t kept = 0;
#pragma unroll 1
    for (unsigned bit = 0; bit < skipped + (keys.end - keys.first); bit += 4) {
        bool packed = a.positions;
        quad numbers = random_quad(a.draw, packed ? at.query : at.batch, packed ? 0 : at.head,
                                   packed ? at.head : at.query, (position + bit) / 4);
        EACH_OF_FOUR (i)
            kept |= (uint32_t)(numbers.v[i] >= a.draw.rate) << (bit + i);
    }
    return kept >> skipped;
}

DEVICE uint32_t mask_word(const attention &a, const plan &p, corner at)
{
    view v = p.views[(int64_t)at.batch * p.tiles * QUERY_TILE + at.query];
    uint32_t word = 0;
#pragma unroll 1
    for (int part = is_empty(v.prefix); part < 2; part++) {
        range keys = intersect(part ? v.row : v.prefix, {at.key, at.key + WORD_KEYS});
        if (is_empty(keys))
            continue;
        uint32_t seen = (1U << (keys.end - keys.first)) - 1;
        uint32_t kept = a.flags & TH_ATTENTION_DROPOUT ? seen & draw_kept(a, at, keys) : seen;
        word |= (seen | kept << WORD_KEYS) << (keys.first - at.key);
    }
    return word;
}

/* Most tiles of a long row are seen whole, and then neither fill nor read their mask. */
DEVICE bool needs_mask(const attention &a, const reach &r, range keys)
{
    return a.flags & (TH_ATTENTION_DROPOUT | BY_DISTANCE) || !contains(r.all, keys);
}

/* Every thread calls it, and may read the mask after the next barrier. */
template <int QUERIES, int KEYS>
DEVICE void fill_mask(tile_mask<QUERIES, KEYS> &mask, const attention &a, const plan &p, corner at)
{
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < QUERIES * KEYS / WORD_KEYS; i += blockDim.x) {
        int query = i % QUERIES, word = i / QUERIES;
        mask.words[query][word] =
            mask_word(a, p, {at.batch, at.head, at.query + query, at.key + word * WORD_KEYS});
    }
    if (!(a.flags & BY_DISTANCE))
        return;
    int i = threadIdx.x, offset = offset_of_row(a, at.batch);
    if (i < QUERIES)
        mask.query_positions[i] = (float)(position_of(a, at.query + i) + offset);
    if (i < KEYS)
        mask.key_positions[i] = (float)position_of(a, at.key + i);
}

#endif
