/* Which keys each query sees. A small kernel turns all the masking options into a plan, so that the
 * attention kernels deal only in ranges of keys, and can skip the tiles that no query sees. */
#ifndef CUDA_ATTENTION_PLAN_CUH
#define CUDA_ATTENTION_PLAN_CUH

#include "attention.h"
#include "common.cuh"

constexpr int QUERY_TILE = 64;

/* Empty unless first < end. */
struct range {
    int first, end;
};

/* The keys that one query sees. */
struct alignas(16) view {
    range prefix, row;
};

/* The keys that a tile of queries sees. */
struct reach {
    range any; /* no query sees a key outside it */
    range gap; /* nor one inside this, between a shared prefix and the rows */
    range all; /* every query sees these */
};

/* What the backward pass needs of one query of one head. */
struct alignas(8) query_sums {
    float log_sum, along; /* the second is dy . y */
};

/* The queries are padded to whole tiles with ones that see nothing. */
struct plan {
    int tiles;
    view *views;      /* [batch, queries] */
    query_sums *sums; /* [batch, heads, queries], in the backward pass */
    reach *reaches;   /* [batch, tiles] */
};

/* Queues the kernels that fill it, in the attention's scratch. */
plan launch_plan(queue q, const attention &a, bool backward);

/* Which of the keys and values a row uses. */
DEVICE int slot_of(const attention &a, int batch)
{
    return a.slots ? a.slots[batch] : batch;
}

/* The place of a row's first query among its keys. */
DEVICE int offset_of_row(const attention &a, int batch)
{
    return a.offset ? a.offset[a.slots ? batch : 0] : 0;
}

DEVICE range intersect(range a, range b)
{
    return {a.first > b.first ? a.first : b.first, a.end < b.end ? a.end : b.end};
}

DEVICE bool is_empty(range a)
{
    return a.first >= a.end;
}

DEVICE bool contains(range outer, range inner)
{
    return outer.first <= inner.first && inner.end <= outer.end;
}

/* The smallest range that holds both. */
DEVICE range hull(range a, range b)
{
    if (is_empty(a) || is_empty(b))
        return is_empty(a) ? b : a;
    return {a.first < b.first ? a.first : b.first, a.end > b.end ? a.end : b.end};
}

/* Each lane gets the hull or the intersection of the ranges of all. */
template <range COMBINE(range, range)> DEVICE range across_lanes(range a)
{
    for (int apart = WARP / 2; apart > 0; apart /= 2)
        a = COMBINE(a, {__shfl_xor_sync(ALL_LANES, a.first, apart),
                        __shfl_xor_sync(ALL_LANES, a.end, apart)});
    return a;
}

DEVICE reach reach_of(const plan &p, int batch, int query)
{
    return p.reaches[(int64_t)batch * p.tiles + query / QUERY_TILE];
}

DEVICE query_sums *sums_of(const attention &a, const plan &p, int batch, int head, int query)
{
    return p.sums + ((int64_t)batch * a.heads + head) * p.tiles * QUERY_TILE + query;
}

/* The first key of the next tile that is worth a visit. */
DEVICE int next_key(const reach &r, int key, int step)
{
    key += step;
    return contains(r.gap, {key, key + 1}) ? r.gap.end : key;
}

/* From the first tile of queries that sees any of the keys to the last. Whole warps call it. */
DEVICE range queries_that_see(const attention &a, const plan &p, int batch, range keys)
{
    range found = {};
    for (int query = threadIdx.x % WARP * QUERY_TILE; query < a.queries;
         query += WARP * QUERY_TILE) {
        reach r = reach_of(p, batch, query);
        if (!is_empty(intersect(r.any, keys)) && !contains(r.gap, keys))
            found = hull(found, {query, query + QUERY_TILE});
    }
    return intersect(across_lanes<hull>(found), {0, a.queries});
}

#endif
