/* Attention of one query a row to a KV cache, in fp32. Its time goes on reading the cache, and a
 * tile of queries would be all but empty. So a block takes one head of one row, and its threads
 * form teams that take the keys in turn, each with a softmax of its own. */
#include "attention_plan.cuh"

constexpr int QUADS = DECODE_LARGEST_HEAD / (4 * WARP); /* of a head, for each thread */
constexpr int FEWEST_LANES = 8, AT_ONCE = 4;            /* keys that a team has in flight */

/* A team's softmax so far, and this thread's columns of its weighted values. */
struct partial {
    float top = -FLT_MAX, sum = 0;
    quad y[QUADS] = {};
};

struct team {
    int number, count;
    int lane, lanes;
};

DEVICE int column_of(team t, int i)
{
    return 4 * (t.lane + i * t.lanes);
}

/* This thread's columns of the head that starts at `at`, or zeros. */
DEVICE void load_head(quad *to, const attention &a, team t, source x, int64_t at, bool wanted)
{
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        to[i] =
            load_quad(x, at + column_of(t, i), wanted ? at_most(4, a.size - column_of(t, i)) : 0);
}

DEVICE float dot_of(const quad *query, const quad *key, team t)
{
    float dot = 0;
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        EACH_OF_FOUR (j)
            dot += query[i].v[j] * key[i].v[j];
    return sum_of_lanes(dot, t.lanes);
}

DEVICE void take_key(partial &s, float score, const quad *value)
{
    float top = larger(s.top, score), shrink = __expf(s.top - top), weight = __expf(score - top);
    s.top = top;
    s.sum = s.sum * shrink + weight;
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        EACH_OF_FOUR (j)
            s.y[i].v[j] = s.y[i].v[j] * shrink + weight * value[i].v[j];
}

/* All teams go round equally often, since those of a warp shuffle together. */
DEVICE partial take_keys(const attention &a, team t, int batch, int head, range keys)
{
    int64_t first = (int64_t)slot_of(a, batch) * a.keys;
    int64_t column = (int64_t)(head / (a.heads / a.groups)) * a.size;
    float slope = a.flags & TH_ATTENTION_ALIBI ? a.slopes[head] : 0;
    int place = offset_of_row(a, batch);
    quad query[QUADS], key[AT_ONCE][QUADS], value[AT_ONCE][QUADS];
    load_head(query, a, t, a.query, batch * a.strides.query + (int64_t)head * a.size, true);
    partial s;
    for (int start = keys.first; start < keys.end; start += AT_ONCE * t.count) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            int at = start + i * t.count + t.number;
            load_head(key[i], a, t, a.key, (first + at) * a.strides.key + column, at < keys.end);
            load_head(value[i], a, t, a.value, (first + at) * a.strides.value + column,
                      at < keys.end);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            int at = start + i * t.count + t.number;
            float score = dot_of(query, key[i], t) * a.scale;
            if (a.flags & TH_ATTENTION_SOFT_CAP)
                score = soft_capped(score, a.cap);
            if (at < keys.end)
                take_key(s, score - slope * (float)(place - at), value[i]);
        }
    }
    return s;
}

static __global__ void __launch_bounds__(BLOCK) decode_kernel(attention a, plan p, int lanes)
{
    __shared__ float tops[BLOCK / FEWEST_LANES], sums[BLOCK / FEWEST_LANES];
    __shared__ float ys[BLOCK * QUADS * 4]; /* [teams, size] */
    int batch = blockIdx.x / a.heads, head = blockIdx.x % a.heads, thread = threadIdx.x;
    team t = {thread / lanes, BLOCK / lanes, thread % lanes, lanes};
    partial s = take_keys(a, t, batch, head, p.views[(int64_t)batch * QUERY_TILE].row);
    if (t.lane == 0) {
        tops[t.number] = s.top;
        sums[t.number] = s.sum;
    }
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        EACH_OF_FOUR (j)
            if (column_of(t, i) + j < a.size)
                ys[t.number * a.size + column_of(t, i) + j] = s.y[i].v[j];
    __syncthreads();
    if (thread >= a.size)
        return;
    float top = -FLT_MAX, sum = 0, y = 0;
    for (int i = 0; i < t.count; i++)
        top = larger(top, tops[i]);
    for (int i = 0; i < t.count; i++) {
        float shrink = __expf(tops[i] - top);
        sum += sums[i] * shrink;
        y += ys[i * a.size + thread] * shrink;
    }
    store(a.results[0], batch * a.strides.results[0] + (int64_t)head * a.size + thread,
          sum != 0 ? y / sum : 0);
    if (thread == 0)
        a.log_sum[blockIdx.x] = sum != 0 ? top + logf(sum) : 0;
}

void launch_decoding_attention(queue q, const attention *a)
{
    static_assert(DECODE_LARGEST_HEAD <= BLOCK);
    int lanes = FEWEST_LANES;
    while (lanes * QUADS * 4 < a->size)
        lanes *= 2;
    plan p = launch_plan(q, *a, false);
    launch(decode_kernel, q, (int64_t)a->batch * a->heads, BLOCK, *a, p, lanes);
}
