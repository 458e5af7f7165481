/* The gated delta rule token by token, in fp32. It serves fp32 jobs and decoding.
 *
 * The columns of the state S do not depend on each other, so a few lanes keep each in registers.
 * The gradient scans them forwards and then backwards. That gives each token's residual and the
 * gradient of its write, with which the rows of S are independent too, and give the rest. */
#include "delta.cuh"

#include <type_traits>

constexpr int LANES = 16, THREADS = 128, LINES = THREADS / LANES;

DEVICE bool leads_line()
{
    return threadIdx.x % LANES == 0;
}

/* This thread's part of a vector, such as a row or column of S. Zeros follow the vector's end. */
template <int QUADS> struct line {
    quad q[QUADS];
};

#define EACH_QUAD(n, first)                                                                        \
    _Pragma("unroll") for (int n = 0, first = threadIdx.x % LANES * 4; n < QUADS;                  \
                           n++, first += LANES * 4)

template <int QUADS>
DEVICE line<QUADS> load_line(const void *x, int64_t at, int size, int64_t stride = 1)
{
    line<QUADS> result;
    EACH_QUAD (n, first)
        result.q[n] = load_quad({x, false}, at + first * stride, at_most(4, size - first), stride);
    return result;
}

template <int QUADS>
DEVICE void store_line(float *y, int64_t at, int size, const line<QUADS> &x, int64_t stride = 1)
{
    EACH_QUAD (n, first)
        EACH_OF_FOUR (i)
            if (first + i < size)
                y[at + (first + i) * stride] = x.q[n].v[i];
}

template <int QUADS> DEVICE float dot(const line<QUADS> &x, const line<QUADS> &y)
{
    quad sums = {};
    EACH_QUAD (n, first)
        EACH_OF_FOUR (i)
            sums.v[i] += x.q[n].v[i] * y.q[n].v[i];
    return sum_of_lanes(sums.v[0] + sums.v[1] + (sums.v[2] + sums.v[3]), LANES);
}

template <int QUADS> DEVICE void add(line<QUADS> &sum, float factor, const line<QUADS> &x)
{
    EACH_QUAD (n, first)
        EACH_OF_FOUR (i)
            sum.q[n].v[i] += factor * x.q[n].v[i];
}

template <int QUADS> DEVICE void scale(line<QUADS> &x, float factor)
{
    EACH_QUAD (n, first)
        EACH_OF_FOUR (i)
            x.q[n].v[i] *= factor;
}

DEVICE float decay_of(const delta_rule &p, site at, int token)
{
    return starts_sequence(p, token) ? 0 : expf(p.log_decay[gate_at(p, at, token)]);
}

/* A line past the last one repeats it, so that its lanes can shuffle, and writes nothing. */
struct own_line {
    int number;
    bool is_real, warp_is_idle;
};

DEVICE own_line find_line(site at, int lines)
{
    int first = at.part * LINES, own = first + threadIdx.x / LANES;
    return {at_most(lines - 1, own), own < lines,
            first + (int)(threadIdx.x / WARP) * (WARP / LANES) >= lines};
}

static __host__ __device__ inline int parts_of(int lines)
{
    return (lines + LINES - 1) / LINES;
}

template <int QUADS>
static __global__ void __launch_bounds__(THREADS) recurrent_delta_kernel(delta_rule p)
{
    site at = own_site(scans_of(p), p.heads, parts_of(p.value_size));
    own_line column = find_line(at, p.value_size);
    if (column.warp_is_idle)
        return;
    int d = p.key_size, stored = column.is_real ? d : 0;
    int64_t carried = ((int64_t)at.batch * p.heads + at.head) * d * p.value_size + column.number;
    auto state = load_line<QUADS>(p.first_state, carried, p.first_state ? stored : 0, p.value_size);
    token_range tokens = scanned_tokens(p, at);
    for (int t = tokens.first; t < tokens.end; t++) {
        if (p.states.fp32 && t % CHUNK == 0)
            store_line(p.states.fp32, state_at(p, at, t / CHUNK) + column.number * d, stored,
                       state);
        int64_t own = value_at(p, at, t) + column.number;
        auto key = load_line<QUADS>(p.key.data, key_at(p, at, t), d);
        scale(state, decay_of(p, at, t));
        float residual = load(p.value, own) - dot(state, key);
        add(state, p.beta[gate_at(p, at, t)] * residual, key);
        float y = p.y.fp32 ? dot(state, load_line<QUADS>(p.query.data, key_at(p, at, t), d)) : 0;
        if (column.is_real && leads_line()) {
            store(p.y, own, y);
            store(p.residuals, own, residual);
        }
    }
    if (p.last_state && tokens.end == p.length)
        store_line(p.last_state, carried, stored, state, p.value_size);
}

template <int QUADS>
static __global__ void __launch_bounds__(THREADS) recurrent_dvalue_kernel(delta_rule p)
{
    site at = own_site(scans_of(p), p.heads, parts_of(p.value_size));
    own_line column = find_line(at, p.value_size);
    if (column.warp_is_idle)
        return;
    int d = p.key_size;
    line<QUADS> dstate = {};
    token_range tokens = scanned_tokens(p, at);
    for (int t = tokens.end - 1; t >= tokens.first; t--) {
        if (t + 1 == chunk_tokens(p, t / CHUNK).end)
            store_line(p.dstates.fp32, state_at(p, at, t / CHUNK) + column.number * d,
                       column.is_real ? d : 0, dstate);
        int64_t own = value_at(p, at, t) + column.number;
        auto key = load_line<QUADS>(p.key.data, key_at(p, at, t), d);
        add(dstate, load(p.dy, own), load_line<QUADS>(p.query.data, key_at(p, at, t), d));
        float dwrite = dot(dstate, key), dvalue = p.beta[gate_at(p, at, t)] * dwrite;
        add(dstate, -dvalue, key);
        scale(dstate, decay_of(p, at, t));
        if (column.is_real && leads_line()) {
            store(p.dwrites, own, dwrite);
            store(p.dvalue, own, dvalue);
        }
    }
}

/* A row of S after these tokens. */
template <int QUADS>
DEVICE line<QUADS> advance(line<QUADS> state, const delta_rule &p, site at, int row,
                           token_range tokens)
{
#pragma unroll 1
    for (int t = tokens.first; t < tokens.end; t++) {
        scale(state, decay_of(p, at, t));
        add(state, p.beta[gate_at(p, at, t)] * load(p.key, key_at(p, at, t) + row),
            load_line<QUADS>(p.residuals.fp32, value_at(p, at, t), p.value_size));
    }
    return state;
}

/* One chunk of one head. The first head of a group sets the sums, and the others add to them.
 *
 * A decay's gradient needs S on the way back. Undoing a token would divide by its decay, so S is
 * computed again, from a state that is kept for each STRIDE tokens. */
template <int QUADS>
DEVICE void add_dquery_and_dkey(const delta_rule &p, site at, own_line row, bool sets)
{
    constexpr int STRIDE = 8;
    int d = p.key_size, e = p.value_size;
    bool writes = row.is_real && leads_line();
    token_range tokens = chunk_tokens(p, at.chunk);
    int64_t stored = state_at(p, at, at.chunk) + row.number;
    line<QUADS> dstate = load_line<QUADS>(p.dstates.fp32, stored, e, d), kept = {};
    for (int t = tokens.end - 1; t >= tokens.first; t--) {
        if (t + 1 == tokens.end || (t + 1) % STRIDE == 0)
            kept = advance(load_line<QUADS>(p.states.fp32, stored, e, d), p, at, row.number,
                           {tokens.first, t - t % STRIDE});
        auto state = advance(kept, p, at, row.number, {t - t % STRIDE, t});
        int64_t own = key_at(p, at, t) + row.number, values = value_at(p, at, t);
        float beta = p.beta[gate_at(p, at, t)], key = load(p.key, own), decay = decay_of(p, at, t);
        scale(state, decay);

        auto dy = load_line<QUADS>(p.dy.data, values, e);
        auto residuals = load_line<QUADS>(p.residuals.fp32, values, e);
        float dquery = dot(state, dy) + beta * key * dot(residuals, dy);
        add(dstate, load(p.query, own), dy);
        float dkey = beta * dot(dstate, residuals);
        auto dwrites = load_line<QUADS>(p.dwrites.fp32, values, e);
        dkey -= beta * dot(state, dwrites);
        add(dstate, -beta * key, dwrites);
        float dlog_decay = dot(dstate, state);
        scale(dstate, decay);
        if (writes) {
            p.dquery[own] = sets ? dquery : p.dquery[own] + dquery;
            p.dkey[own] = sets ? dkey : p.dkey[own] + dkey;
            p.dlog_decay_by_row[gate_at(p, at, t) * d + row.number] = dlog_decay;
        }
    }
}

template <int QUADS>
static __global__ void __launch_bounds__(THREADS) recurrent_dkey_kernel(delta_rule p)
{
    site at = own_site(p.chunks, p.groups, parts_of(p.key_size));
    own_line row = find_line(at, p.key_size);
    int sharers = p.heads / p.groups;
    for (int i = 0; i < sharers && !row.warp_is_idle; i++)
        add_dquery_and_dkey<QUADS>(p, {at.batch, at.chunk, at.head * sharers + i}, row, i == 0);
}

/* A warp takes one token of one head. */
static __global__ void recurrent_dgates_kernel(delta_rule p)
{
    int64_t own = thread_number() / WARP;
    if (own >= (int64_t)p.batch * p.length * p.heads)
        return;
    float dlog_decay = 0, dbeta = 0;
    for (int i = threadIdx.x % WARP; i < p.key_size; i += WARP)
        dlog_decay += p.dlog_decay_by_row[own * p.key_size + i];
    for (int i = threadIdx.x % WARP; i < p.value_size; i += WARP)
        dbeta += p.residuals.fp32[own * p.value_size + i] * p.dwrites.fp32[own * p.value_size + i];
    dlog_decay = sum_of_lanes(dlog_decay);
    dbeta = sum_of_lanes(dbeta);
    if (threadIdx.x % WARP == 0) {
        p.dlog_decay[own] = dlog_decay;
        p.dbeta[own] = dbeta;
    }
}

/* Calls `use` with the number of quads that a lane holds of a vector of this size. */
template <typename Use> static void with_quads(int size, Use use)
{
    static_assert(MOST_RECURRENT_SIZE == 4 * LANES * 4);
    if (size <= LANES * 4)
        use(std::integral_constant<int, 1>());
    else if (size <= 2 * LANES * 4)
        use(std::integral_constant<int, 2>());
    else
        use(std::integral_constant<int, 4>());
}

static int64_t scan_blocks(const delta_rule &p)
{
    return (int64_t)p.batch * scans_of(p) * p.heads * parts_of(p.value_size);
}

void launch_recurrent_delta(queue q, const delta_rule *p)
{
    with_quads(p->key_size, [&](auto quads) {
        launch(recurrent_delta_kernel<quads>, q, scan_blocks(*p), THREADS, *p);
    });
}

void launch_recurrent_delta_gradient(queue q, const delta_rule *p)
{
    int64_t chunks = (int64_t)p->batch * p->chunks;
    launch_recurrent_delta(q, p);
    with_quads(p->key_size, [&](auto quads) {
        launch(recurrent_dvalue_kernel<quads>, q, scan_blocks(*p), THREADS, *p);
    });
    with_quads(p->value_size, [&](auto quads) {
        launch(recurrent_dkey_kernel<quads>, q, chunks * p->groups * parts_of(p->key_size), THREADS,
               *p);
    });
    launch_threads(recurrent_dgates_kernel, q, (int64_t)p->batch * p->length * p->heads * WARP, *p);
}
