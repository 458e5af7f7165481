/* Attention in fp32, without tensor cores, a tile of scores at a time, so that none is stored. A
 * block owns a tile of results: 64 queries or keys of one head, by 64 of the head's columns. So
 * each result has one writer, and the gradient finds the scores twice, by queries and by keys. */
#include "attention_bias.cuh"
#include "tiles.cuh"

static_assert(TILE == QUERY_TILE);

struct shared_memory {
    tiles t;
    tile_mask<TILE, TILE> mask;
};

struct share {
    int batch, head, first, column; /* `first` is a query or a key; `head` may be a group */
};

static int64_t share_count(const attention *a, int heads, int length)
{
    return (int64_t)a->batch * heads * th_divide_up(length, TILE) * th_divide_up(a->size, TILE);
}

DEVICE share find_share(const attention &a, int heads, int length)
{
    int across = (a.size + TILE - 1) / TILE, down = (length + TILE - 1) / TILE;
    int line = blockIdx.x / across / down, number = blockIdx.x;
    return {line / heads, line % heads, number / across % down * TILE, number % across * TILE};
}

/* ---- Where things are */

/* Tokens of one head of x[batch, length, heads, size], from one on. */
struct tokens {
    int64_t start, stride;
    int count;
};

DEVICE tokens queries_at(const attention &a, int64_t stride, corner at)
{
    return {((int64_t)at.batch * a.queries + at.query) * stride + (int64_t)at.head * a.size, stride,
            at_most(TILE, a.queries - at.query)};
}

/* Those before `end`, of the head's group. */
DEVICE tokens keys_at(const attention &a, int64_t stride, corner at, int end)
{
    int64_t group = at.head / (a.heads / a.groups);
    return {((int64_t)slot_of(a, at.batch) * a.keys + at.key) * stride + group * a.size, stride,
            at_most(TILE, end - at.key)};
}

/* ---- Matmuls */

/* [queries, keys] */
DEVICE patch dots(tiles &t, const attention &a, source x, tokens queries, source y, tokens keys)
{
    return multiply(t, {x, queries.start, queries.stride, 1, queries.count},
                    {y, keys.start, keys.stride, 1, keys.count}, a.size);
}

/* Adds tokens of x, weighted by p[queries, keys], which is summed over its keys or its queries. */
template <bool OVER_KEYS>
DEVICE void add_weighted(patch &sum, tiles &t, const attention &a, const patch &p, source x,
                         tokens from, int column)
{
    EACH_OF_FOUR (i) {
        if (OVER_KEYS)
            t.left[patch_column() + i][patch_row() / 4] =
                float4{p.rows[0].v[i], p.rows[1].v[i], p.rows[2].v[i], p.rows[3].v[i]};
        else
            t.left[patch_row() + i][patch_column() / 4] = as_vector(p.rows[i]);
    }
    stage(t.right, {x, from.start + column, 1, from.stride, at_most(TILE, a.size - column)}, 0,
          from.count);
    accumulate(sum, t, from.count);
}

DEVICE void store_patch(const attention &a, target y, tokens to, int column, const patch &sum)
{
    column += patch_column();
    EACH_OF_FOUR (i)
        if (patch_row() + i < to.count)
            store_quad(y, to.start + (patch_row() + i) * to.stride + column,
                       at_most(4, a.size - column), sum.rows[i]);
}

/* The scores of a tile, with minus infinity for those not seen. It fills the mask too. */
DEVICE patch find_scores(shared_memory &m, const attention &a, const plan &p, corner at, int end)
{
    fill_mask(m.mask, a, p, at);
    patch s = dots(m.t, a, a.query, queries_at(a, a.strides.query, at), a.key,
                   keys_at(a, a.strides.key, at, end));
    EACH_OF_FOUR (i) {
        EACH_OF_FOUR (j) {
            int query = patch_row() + i, key = patch_column() + j;
            float score = s.rows[i].v[j] * a.scale;
            if (a.flags & TH_ATTENTION_SOFT_CAP)
                score = soft_capped(score, a.cap);
            score -= alibi_of(a, m.mask, at.head, query, key);
            if (a.flags & TH_ATTENTION_BIAS && m.mask.sees(query, key))
                score += bias_of(a, m.mask, at, query, key);
            s.rows[i].v[j] = m.mask.sees(query, key) ? score : -INFINITY;
        }
    }
    return s;
}

/* ---- Forward */

/* A query's softmax so far. Each of the threads that share the query has a part of the sum. */
struct softmax {
    float top = -FLT_MAX, sum = 0;
};

/* Turns scores into weights, and rescales what was summed under the old top. */
DEVICE void take_scores(softmax &s, quad &scores, quad &y)
{
    float top = s.top;
    EACH_OF_FOUR (j)
        top = larger(top, scores.v[j]);
    top = max_of_lanes(top, SIDE);
    float shrink = __expf(s.top - top);
    s = {top, s.sum * shrink};
    EACH_OF_FOUR (j) {
        y.v[j] *= shrink;
        scores.v[j] = __expf(scores.v[j] - top);
        s.sum += scores.v[j];
    }
}

static __global__ void __launch_bounds__(BLOCK, 2) attention_kernel(attention a, plan p)
{
    __shared__ shared_memory m;
    share s = find_share(a, a.heads, a.queries);
    reach r = reach_of(p, s.batch, s.first);
    corner at = {s.batch, s.head, s.first, r.any.first};
    patch y = {};
    softmax rows[4];
    for (; at.key < r.any.end; at.key = next_key(r, at.key, TILE)) {
        patch weights = find_scores(m, a, p, at, r.any.end);
        EACH_OF_FOUR (i) {
            take_scores(rows[i], weights.rows[i], y.rows[i]);
            EACH_OF_FOUR (j)
                if (!m.mask.keeps(patch_row() + i, patch_column() + j))
                    weights.rows[i].v[j] = 0;
        }
        add_weighted<true>(y, m.t, a, weights, a.value, keys_at(a, a.strides.value, at, r.any.end),
                           s.column);
    }
    float *log_sum = a.log_sum + ((int64_t)s.batch * a.heads + s.head) * a.queries;
    EACH_OF_FOUR (i) {
        float sum = sum_of_lanes(rows[i].sum, SIDE), share = sum != 0 ? kept_scale(a) / sum : 0;
        EACH_OF_FOUR (j)
            y.rows[i].v[j] *= share;
        int query = s.first + patch_row() + i;
        if (s.column + patch_column() == 0 && query < a.queries)
            log_sum[query] = sum != 0 ? rows[i].top + logf(sum) : 0;
    }
    store_patch(a, a.results[0], queries_at(a, a.strides.results[0], at), s.column, y);
}

void launch_attention(queue q, const attention *a)
{
    plan p = launch_plan(q, *a, false);
    launch(attention_kernel, q, share_count(a, a->heads, a->queries), BLOCK, *a, p);
}

/* ---- Backward */

/* For one tile: the weights after dropout, and the gradient of the dot products. */
DEVICE void find_gradient(shared_memory &m, const attention &a, const plan &p, corner at, int end,
                          patch &weights, patch &ds)
{
    weights = find_scores(m, a, p, at, end);
    ds = dots(m.t, a, a.dy, queries_at(a, a.strides.dy, at), a.value,
              keys_at(a, a.strides.value, at, end));
    EACH_OF_FOUR (i) {
        query_sums sums = *sums_of(a, p, at.batch, at.head, at.query + patch_row() + i);
        EACH_OF_FOUR (j) {
            int query = patch_row() + i, key = patch_column() + j;
            float score = weights.rows[i].v[j], weight = __expf(score - sums.log_sum);
            float keep = m.mask.keeps(query, key) ? kept_scale(a) : 0;
            ds.rows[i].v[j] = a.scale * weight * (keep * ds.rows[i].v[j] - sums.along);
            if (a.flags & TH_ATTENTION_SOFT_CAP)
                ds.rows[i].v[j] *=
                    soft_cap_slope(score + alibi_of(a, m.mask, at.head, query, key), a.cap);
            weights.rows[i].v[j] = keep * weight;
        }
    }
}

/* Follows the add_weighted of ds, which leaves that in the left tile, with a column for each token
 * that the block owns. Of the blocks that share those tokens, the first takes their bias. */
template <owner OWNER>
DEVICE void add_bias_gradient(shared_memory &m, const attention &a, corner at, int column)
{
    if (!bias_gradient_of<OWNER>(a) || column > 0)
        return;
    if (threadIdx.x < TILE) {
        bias_sum<OWNER> sum;
        float unscale = 1 / a.scale;
        sum.take(a, m.mask, at, TILE, true,
                 [&](unsigned i) { return ((float *)m.t.left[i])[threadIdx.x] * unscale; });
        sum.finish(true);
    }
    __syncthreads();
}

static __global__ void __launch_bounds__(BLOCK, 2) by_queries_kernel(attention a, plan p)
{
    __shared__ shared_memory m;
    share s = find_share(a, a.heads, a.queries);
    reach r = reach_of(p, s.batch, s.first);
    corner at = {s.batch, s.head, s.first, r.any.first};
    patch dquery = {}, weights, ds;
    for (; at.key < r.any.end; at.key = next_key(r, at.key, TILE)) {
        find_gradient(m, a, p, at, r.any.end, weights, ds);
        add_weighted<true>(dquery, m.t, a, ds, a.key, keys_at(a, a.strides.key, at, r.any.end),
                           s.column);
        add_bias_gradient<BY_QUERIES>(m, a, at, s.column);
    }
    store_patch(a, a.results[0], queries_at(a, a.strides.results[0], at), s.column, dquery);
}

static __global__ void __launch_bounds__(BLOCK, 1) by_keys_kernel(attention a, plan p)
{
    __shared__ shared_memory m;
    share s = find_share(a, a.groups, a.keys);
    int heads = a.heads / a.groups;
    range queries = queries_that_see(a, p, s.batch, {s.first, s.first + TILE});
    patch dkey = {}, dvalue = {}, weights, ds;
    for (int query = queries.first; query < queries.end; query += TILE) {
        for (int head = s.head * heads; head < (s.head + 1) * heads; head++) {
            corner at = {s.batch, head, query, s.first};
            find_gradient(m, a, p, at, a.keys, weights, ds);
            add_weighted<false>(dvalue, m.t, a, weights, a.dy, queries_at(a, a.strides.dy, at),
                                s.column);
            add_weighted<false>(dkey, m.t, a, ds, a.query, queries_at(a, a.strides.query, at),
                                s.column);
            add_bias_gradient<BY_KEYS>(m, a, at, s.column);
        }
    }
    corner own = {s.batch, s.head * heads, 0, s.first};
    store_patch(a, a.results[1], keys_at(a, a.strides.results[1], own, a.keys), s.column, dkey);
    store_patch(a, a.results[2], keys_at(a, a.strides.results[2], own, a.keys), s.column, dvalue);
}

void launch_attention_gradient(queue q, const attention *a)
{
    plan p = launch_plan(q, *a, true);
    clear_bias_gradients(q, *a);
    launch(by_queries_kernel, q, share_count(a, a->heads, a->queries), BLOCK, *a, p);
    launch(by_keys_kernel, q, share_count(a, a->groups, a->keys), BLOCK, *a, p);
}
