/* The kernels that fill attention's plan. Their time and memory are linear in the length. */
#include "attention_plan.cuh"

/* Packed rows start in order, so a binary search finds the next one. */
DEVICE int end_of_row(const attention &a, int token)
{
    int start = token - a.positions[token], low = token + 1, high = a.keys;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (middle - a.positions[middle] == start)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The keys that the causal mask and the window allow to a query at this place among them. */
DEVICE range keys_near(const attention &a, int place)
{
    range keys = {0, a.keys};
    if (a.flags & TH_ATTENTION_CAUSAL)
        keys = intersect(keys, {0, place + 1});
    if (a.flags & TH_ATTENTION_WINDOW)
        keys = intersect(keys, {place - a.window + 1, place + a.window});
    return keys;
}

DEVICE view find_view(const attention &a, int batch, int query)
{
    if (slot_of(a, batch) < 0 || slot_of(a, batch) >= a.slot_count)
        return {};
    view v = {{}, keys_near(a, query + offset_of_row(a, batch))};
    if (a.key_count)
        v.row = intersect(v.row, {0, a.key_count[batch]});
    if (!a.positions)
        return v;
    int position = a.positions[query], shared = 0;
    if (a.prefixes) {
        int start = a.prefixes[2 * query];
        shared = a.prefixes[2 * query + 1];
        v.prefix = intersect(keys_near(a, start + position), {start, start + shared});
    }
    int end = a.flags & TH_ATTENTION_CAUSAL ? a.keys : end_of_row(a, query);
    v.row = intersect(v.row, {query - position + shared, end});
    return v;
}

/* A block is one warp, and plans one tile of queries. */
static __global__ void views_kernel(attention a, plan p)
{
    int batch = blockIdx.x / p.tiles, first = blockIdx.x % p.tiles * QUERY_TILE;
    range prefixes = {}, rows = {}, all = {0, a.keys};
    for (int i = threadIdx.x; i < QUERY_TILE; i += WARP) {
        view v = first + i < a.queries ? find_view(a, batch, first + i) : view{};
        p.views[(int64_t)blockIdx.x * QUERY_TILE + i] = v;
        prefixes = hull(prefixes, v.prefix);
        rows = hull(rows, v.row);
        all = intersect(all, v.row);
    }
    prefixes = across_lanes<hull>(prefixes);
    rows = across_lanes<hull>(rows);
    all = across_lanes<intersect>(all);
    range gap = is_empty(prefixes) ? range{} : range{prefixes.end, rows.first};
    if (threadIdx.x == 0)
        p.reaches[blockIdx.x] = {hull(prefixes, rows), gap, all};
}

constexpr int LANES_PER_QUERY = 4;

/* A block takes one tile of queries of one head. */
static __global__ void sums_kernel(attention a, plan p)
{
    int head = blockIdx.x % a.heads, tile = blockIdx.x / a.heads, batch = tile / p.tiles;
    int query = tile % p.tiles * QUERY_TILE + threadIdx.x / LANES_PER_QUERY;
    int lane = threadIdx.x % LANES_PER_QUERY;
    int64_t token = (int64_t)batch * a.queries + query;
    float along = 0;
    for (int column = 4 * lane; query < a.queries && column < a.size;
         column += 4 * LANES_PER_QUERY) {
        int64_t at = (int64_t)head * a.size + column;
        int count = at_most(4, a.size - column);
        quad y = load_quad(a.y, token * a.strides.y + at, count);
        quad dy = load_quad(a.dy, token * a.strides.dy + at, count);
        EACH_OF_FOUR (i)
            along += y.v[i] * dy.v[i];
    }
    along = sum_of_lanes(along, LANES_PER_QUERY);
    int64_t line = ((int64_t)batch * a.heads + head) * a.queries + query;
    if (lane == 0)
        *sums_of(a, p, batch, head, query) = {query < a.queries ? a.saved_log_sum[line] : 0, along};
}

int64_t attention_scratch(int64_t batch, int64_t heads, int64_t queries, bool backward)
{
    int64_t per_query = sizeof(view) + (backward ? heads * sizeof(query_sums) : 0);
    return batch * th_divide_up(queries, QUERY_TILE) * (QUERY_TILE * per_query + sizeof(reach));
}

plan launch_plan(queue q, const attention &a, bool backward)
{
    plan p = {(int)th_divide_up(a.queries, QUERY_TILE), (view *)a.scratch};
    int64_t tiles = (int64_t)a.batch * p.tiles;
    p.sums = (query_sums *)(p.views + tiles * QUERY_TILE);
    p.reaches = (reach *)(p.sums + (backward ? tiles * QUERY_TILE * a.heads : 0));
    launch(views_kernel, q, tiles, WARP, a, p);
    if (backward)
        launch(sums_kernel, q, tiles * a.heads, QUERY_TILE * LANES_PER_QUERY, a, p);
    return p;
}
