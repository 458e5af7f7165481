/* Flash attention's backward pass. With p the probabilities, which are found again from log_sum:
 *
 *     ds = p * (drop(dy v') - dy . y)     dq = scale ds k     dk = scale ds' q     dv = drop(p)' dy
 *
 * FlashAttention-2 adds up dq with atomics, in an order that varies. Here one kernel owns queries
 * and another owns keys. Both find ds, but each result has one writer, and so repeats bit for bit.
 */
#include "flash.cuh"

/* Turns masked dot products into probabilities, and the gradient of those into ds. `sums` has an
 * entry for each query of the tile. */
template <owner OWNER, variant VARIANT, int STEP, typename Mask>
DEVICE void softmax_gradient(fragment<STEP> &s, fragment<STEP> &ds, const query_sums *sums,
                             const Mask &mask, const attention &a, int head)
{
    apply_dropout<OWNER>(ds, mask, a, kept_scale(a));
    UNROLLED (e, s.COUNT) {
        query_sums query = sums[query_of<OWNER>(e)];
        float slope = 1;
        if constexpr (VARIANT == CAPPED) {
            float alibi = alibi_of(a, mask, head, query_of<OWNER>(e), key_of<OWNER>(e));
            slope = soft_cap_slope(s.v[e] * a.scale + alibi, a.cap);
        }
        s.v[e] = fast_exp2(s.v[e] * (a.scale * LOG2_E) - query.log_sum * LOG2_E);
        ds.v[e] = s.v[e] * (ds.v[e] - query.along) * slope;
    }
}

template <int QUERIES>
DEVICE void fetch_sums(query_sums (&to)[QUERIES], const attention &a, const plan &p, corner at)
{
    unsigned query = 2 * threadIdx.x;
    if (query < QUERIES)
        copy_async(&to[query], sums_of(a, p, at.batch, at.head, at.query) + query, true);
}

/* A tile of ds, for the gradient of a bias. The spare column spreads the rows over the banks. */
template <int STEP, variant VARIANT> struct ds_memory {
};

template <int STEP> struct ds_memory<STEP, BIASED> {
    float ds[OWN_ROWS][STEP + 1];
};

/* Only the keys of a shared prefix meet the same distance twice. */
template <owner OWNER> DEVICE bool revisits_buckets(const attention &a)
{
    return OWNER == BY_KEYS && a.prefixes;
}

/* Four lanes hold each row of ds, and one thread is to sum it. */
template <owner OWNER, int STEP, typename Mask>
DEVICE void sum_bias(bias_sum<OWNER> &sum, ds_memory<STEP, BIASED> &shared,
                     const fragment<STEP> &ds, const Mask &mask, const attention &a, corner at)
{
    if (!bias_gradient_of<OWNER>(a))
        return;
    UNROLLED (e, ds.COUNT)
        shared.ds[row_of(e)][column_of(e)] = ds.v[e];
    __syncthreads();
    if (threadIdx.x < OWN_ROWS)
        sum.take(a, mask, at, STEP, revisits_buckets<OWNER>(a),
                 [&](unsigned i) { return shared.ds[threadIdx.x][i]; });
}

/* ---- The gradient of the queries */

template <int SIZE, variant VARIANT>
struct dquery_memory : ds_memory<BACKWARD_STEP<SIZE>, VARIANT> {
    bf16_tile<OWN_ROWS, SIZE> queries, dy;
    key_stage<BACKWARD_STEP<SIZE>, SIZE> stages[2];
    query_sums sums[OWN_ROWS];
};

template <int SIZE, variant VARIANT>
static __global__ void __launch_bounds__(THREADS, 2) flash_dquery_kernel(attention a, plan p)
{
    constexpr int STEP = BACKWARD_STEP<SIZE>;
    auto &shared = dynamic_shared<dquery_memory<SIZE, VARIANT>>();
    query_block block = own_queries(a, p);
    const corner &at = block.at;
    const reach &r = block.keys;
    fetch(shared.dy, query_rows(a, a.dy.data, a.strides.dy, at));
    fetch_sums(shared.sums, a, p, at);
    load_first_tiles(shared.queries, shared.stages[0], a, p, block);

    own_rows<SIZE, SIZE <= 128> queries(shared.queries), dy(shared.dy);
    fragment<SIZE> dquery = {};
    bias_sum<BY_QUERIES> dbias;
    for (int key = r.any.first, turn = 0; key < r.any.end; key = next_key(r, key, STEP)) {
        auto &stage = shared.stages[turn];
        fetch_keys(shared.stages[turn ^= 1], a, p, block, next_key(r, key, STEP));
        fragment<STEP> s = dots(queries, stage.keys);
        apply_cap<VARIANT>(s, a);
        if (needs_mask(a, r, {key, key + STEP}))
            apply_mask<BY_QUERIES, VARIANT>(s, stage.mask, a, {at.batch, at.head, at.query, key});
        fragment<STEP> ds = dots(dy, stage.values);
        softmax_gradient<BY_QUERIES, VARIANT>(s, ds, shared.sums, stage.mask, a, at.head);
        add_weighted(dquery, ds, stage.keys);
        if constexpr (VARIANT == BIASED)
            sum_bias(dbias, shared, ds, stage.mask, a, {at.batch, at.head, at.query, key});
        apply_rope(shared.stages[turn].keys, a, ROPE_KEY, {next_key(r, key, STEP), r.any.end});
        swap_stages();
    }
    dbias.finish(revisits_buckets<BY_QUERIES>(a));
    multiply_by(dquery, a.scale);
    undo_rope(dquery, a, ROPE_DQUERY, {at.query, a.queries});
    __syncthreads();
    store_rows(query_rows(a, a.results[0].bf16, a.strides.results[0], at), dquery, shared.queries);
}

/* ---- The gradients of the keys and values */

/* The registers hold no more columns of the two than this, so two blocks share a wider head. */
template <int SIZE> constexpr int OWN_COLUMNS = SIZE < 128 ? SIZE : 128;

template <int STEP, int SIZE> struct query_stage {
    bf16_tile<STEP, SIZE> queries, dy;
    query_sums sums[STEP];
    tile_mask<STEP, OWN_ROWS> mask;
};

template <int SIZE, variant VARIANT> struct dkey_memory : ds_memory<BACKWARD_STEP<SIZE>, VARIANT> {
    bf16_tile<OWN_ROWS, SIZE> keys, values;
    query_stage<BACKWARD_STEP<SIZE>, SIZE> stages[2];
};

/* Starts to fill a stage, and says whether it has a mask. */
template <int STEP, int SIZE>
DEVICE bool fetch_queries(query_stage<STEP, SIZE> &stage, const attention &a, const plan &p,
                          corner at)
{
    fetch(stage.queries, query_rows(a, a.query.data, a.strides.query, at));
    fetch(stage.dy, query_rows(a, a.dy.data, a.strides.dy, at));
    fetch_sums(stage.sums, a, p, at);
    bool masked = needs_mask(a, reach_of(p, at.batch, at.query), {at.key, at.key + OWN_ROWS});
    if (masked)
        fill_mask(stage.mask, a, p, at);
    return masked;
}

/* A block goes through the queries of each head that shares its keys. */
DEVICE corner next_queries(corner at, range queries, int step)
{
    if (at.query + step < queries.end)
        return {at.batch, at.head, at.query + step, at.key};
    return {at.batch, at.head + 1, queries.first, at.key};
}

DEVICE bf16_rows from_column(bf16_rows x, int column)
{
    return {x.first + column, x.stride, x.rows, x.columns - column};
}

template <int SIZE, variant VARIANT>
static __global__ void __launch_bounds__(THREADS, 2) flash_dkey_kernel(attention a, plan p)
{
    constexpr int STEP = BACKWARD_STEP<SIZE>, COLUMNS = OWN_COLUMNS<SIZE>, PARTS = SIZE / COLUMNS;
    auto &shared = dynamic_shared<dkey_memory<SIZE, VARIANT>>();
    int tiles = (a.keys + OWN_ROWS - 1) / OWN_ROWS, line = blockIdx.x / PARTS / tiles;
    int key = blockIdx.x / PARTS % tiles * OWN_ROWS, column = blockIdx.x % PARTS * COLUMNS;
    int batch = line / a.groups, group = line % a.groups, heads = a.heads / a.groups;
    auto own = [&](const void *x, int64_t stride) {
        return key_rows(a, x, stride, batch, group, {key, a.keys});
    };
    fetch(shared.keys, own(a.key.data, a.strides.key));
    fetch(shared.values, own(a.value.data, a.strides.value));
    range queries = queries_that_see(a, p, batch, {key, key + OWN_ROWS});
    corner at = {batch, group * heads, queries.first, key};
    int end_head = is_empty(queries) ? 0 : at.head + heads;
    bool masked = at.head < end_head && fetch_queries(shared.stages[0], a, p, at);
    apply_rope(shared.keys, a, ROPE_KEY, {key, a.keys});
    if (at.head < end_head)
        apply_rope(shared.stages[0].queries, a, ROPE_QUERY, {at.query, a.queries});
    swap_stages();

    own_rows<SIZE, SIZE <= 64> keys(shared.keys), values(shared.values);
    fragment<COLUMNS> dkey = {}, dvalue = {};
    bias_sum<BY_KEYS> dbias;
    static_assert(VARIANT != BIASED || PARTS == 1);
    for (int turn = 0; at.head < end_head; turn ^= 1) {
        auto &stage = shared.stages[turn];
        corner next = next_queries(at, queries, STEP);
        bool next_masked =
            next.head < end_head && fetch_queries(shared.stages[turn ^ 1], a, p, next);
        fragment<STEP> s = dots(keys, stage.queries);
        apply_cap<VARIANT>(s, a);
        if (masked)
            apply_mask<BY_KEYS, VARIANT>(s, stage.mask, a, at);
        fragment<STEP> ds = dots(values, stage.dy);
        softmax_gradient<BY_KEYS, VARIANT>(s, ds, stage.sums, stage.mask, a, at.head);
        add_weighted(dkey, ds, stage.queries, column);
        apply_dropout<BY_KEYS>(s, stage.mask, a);
        add_weighted(dvalue, s, stage.dy, column);
        if constexpr (VARIANT == BIASED)
            sum_bias(dbias, shared, ds, stage.mask, a, at);
        if (next.head < end_head)
            apply_rope(shared.stages[turn ^ 1].queries, a, ROPE_QUERY, {next.query, a.queries});
        swap_stages();
        at = next;
        masked = next_masked;
    }
    dbias.finish(revisits_buckets<BY_KEYS>(a));
    multiply_by(dkey, a.scale);
    undo_rope(dkey, a, ROPE_DKEY, {key, a.keys}, column);
    multiply_by(dvalue, kept_scale(a));
    __syncthreads();
    store_rows(from_column(own(a.results[1].bf16, a.strides.results[1]), column), dkey,
               shared.keys);
    store_rows(from_column(own(a.results[2].bf16, a.strides.results[2]), column), dvalue,
               shared.values);
}

void launch_flash_attention_gradient(queue q, const attention *a)
{
    plan p = launch_plan(q, *a, true);
    int64_t query_tiles = (int64_t)a->batch * a->heads * p.tiles;
    int64_t key_tiles = (int64_t)a->batch * a->groups * th_divide_up(a->keys, OWN_ROWS);
    clear_bias_gradients(q, *a);
    with_variant(*a, [&](auto size, auto kind) {
        launch_flash<dquery_memory<size, kind>>(flash_dquery_kernel<size, kind>, q, query_tiles, *a,
                                                p);
        launch_flash<dkey_memory<size, kind>>(flash_dkey_kernel<size, kind>, q,
                                              key_tiles * (size / OWN_COLUMNS<size>), *a, p);
    });
}
