/* Flash attention's forward pass: y = softmax(q k') v, with an online softmax, so that no score is
 * stored. */
#include "flash.cuh"

/* One query's softmax so far, with scores in units of log 2. The threads that share the query have
 * the same top, and each has a part of the sum. */
struct online_softmax {
    float top = -FLT_MAX, sum = 0;
};

/* Turns dot products into weights, and rescales what was summed under the old top. */
template <int STEP, int SIZE>
DEVICE void take_scores(online_softmax (&rows)[2], fragment<STEP> &s, fragment<SIZE> &y,
                        float scale)
{
    float tops[2] = {-INFINITY, -INFINITY}, shrink[2];
    UNROLLED (e, s.COUNT)
        tops[half_of(e)] = fmaxf(tops[half_of(e)], s.v[e]);
    UNROLLED (half, 2) {
        float top = fmaxf(rows[half].top, max_of_lanes(tops[half], LANES_PER_ROW) * scale);
        shrink[half] = fast_exp2(rows[half].top - top);
        rows[half] = {top, rows[half].sum * shrink[half]};
    }
    UNROLLED (e, s.COUNT) {
        s.v[e] = fast_exp2(s.v[e] * scale - rows[half_of(e)].top);
        rows[half_of(e)].sum += s.v[e];
    }
    UNROLLED (e, y.COUNT)
        y.v[e] *= shrink[half_of(e)];
}

/* Divides by the softmax's sum, and writes its log. A query that saw no key gets zeros. */
template <int SIZE>
DEVICE void normalize(fragment<SIZE> &y, const online_softmax (&rows)[2], const attention &a,
                      corner at)
{
    float *log_sum = a.log_sum + ((int64_t)at.batch * a.heads + at.head) * a.queries, factors[2];
    UNROLLED (half, 2) {
        float sum = sum_of_lanes(rows[half].sum, LANES_PER_ROW);
        factors[half] = sum != 0 ? kept_scale(a) / sum : 0;
        int query = at.query + row_of(2 * half);
        if (column_of(0) == 0 && query < a.queries)
            log_sum[query] = sum != 0 ? rows[half].top * (1 / LOG2_E) + logf(sum) : 0;
    }
    UNROLLED (e, y.COUNT)
        y.v[e] *= factors[half_of(e)];
}

template <int SIZE> struct forward_memory {
    bf16_tile<OWN_ROWS, SIZE> queries;
    key_stage<FORWARD_STEP<SIZE>, SIZE> stages[2];
};

template <int SIZE, variant VARIANT>
static __global__ void __launch_bounds__(THREADS, SIZE <= 64 && VARIANT == PLAIN ? 3 : 2)
    flash_forward_kernel(attention a, plan p)
{
    constexpr int STEP = FORWARD_STEP<SIZE>;
    auto &shared = dynamic_shared<forward_memory<SIZE>>();
    query_block block = own_queries(a, p);
    const corner &at = block.at;
    const reach &r = block.keys;
    load_first_tiles(shared.queries, shared.stages[0], a, p, block);

    own_rows<SIZE, SIZE <= 128> queries(shared.queries);
    fragment<SIZE> y = {};
    online_softmax rows[2];
    for (int key = r.any.first, turn = 0; key < r.any.end; key = next_key(r, key, STEP)) {
        auto &stage = shared.stages[turn];
        fetch_keys(shared.stages[turn ^= 1], a, p, block, next_key(r, key, STEP));
        fragment<STEP> s = dots(queries, stage.keys);
        apply_cap<VARIANT>(s, a);
        if (needs_mask(a, r, {key, key + STEP}))
            apply_mask<BY_QUERIES, VARIANT>(s, stage.mask, a, {at.batch, at.head, at.query, key});
        take_scores(rows, s, y, a.scale * LOG2_E);
        apply_dropout<BY_QUERIES>(s, stage.mask, a);
        add_weighted(y, s, stage.values);
        apply_rope(shared.stages[turn].keys, a, ROPE_KEY, {next_key(r, key, STEP), r.any.end});
        swap_stages();
    }
    normalize(y, rows, a, at);
    __syncthreads();
    store_rows(query_rows(a, a.results[0].bf16, a.strides.results[0], at), y, shared.queries);
}

void launch_flash_attention(queue q, const attention *a)
{
    plan p = launch_plan(q, *a, false);
    with_variant(*a, [&](auto size, auto kind) {
        launch_flash<forward_memory<size>>(flash_forward_kernel<size, kind>, q,
                                           (int64_t)a->batch * a->heads * p.tiles, *a, p);
    });
}
