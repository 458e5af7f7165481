/* The gated delta rule token by token, in fp32. It serves fp32 jobs and decoding.
 *
 * The columns of the state S do not depend on each other, so a few lanes keep each in registers.
 * The gradient scans them forwards and then backwards. That gives each token's residual and the
 * gradient of its write, with which the rows of S are independent too, and give dquery and dkey. */
#include "delta.cuh"

#include <type_traits>

constexpr int LANES = 8, THREADS = 128, LINES = THREADS / LANES;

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
        float y = dot(state, load_line<QUADS>(p.query.data, key_at(p, at, t), d));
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

/* One chunk of one head. The first head of a group sets the sums, and the others add to them. */
template <int QUADS>
DEVICE void add_dquery_and_dkey(const delta_rule &p, site at, own_line row, bool sets)
{
    int d = p.key_size, e = p.value_size;
    bool writes = row.is_real && leads_line();
    token_range tokens = chunk_tokens(p, at.chunk);
    auto state = load_line<QUADS>(p.states.fp32, state_at(p, at, at.chunk) + row.number, e, d);
    for (int t = tokens.first; t < tokens.end; t++) {
        int64_t own = key_at(p, at, t) + row.number, values = value_at(p, at, t);
        float beta = p.beta[gate_at(p, at, t)];
        scale(state, decay_of(p, at, t));
        float dkey = -beta * dot(state, load_line<QUADS>(p.dwrites.fp32, values, e));
        add(state, beta * load(p.key, own), load_line<QUADS>(p.residuals.fp32, values, e));
        float dquery = dot(state, load_line<QUADS>(p.dy.data, values, e));
        if (writes) {
            p.dquery[own] = sets ? dquery : p.dquery[own] + dquery;
            p.dkey[own] = sets ? dkey : p.dkey[own] + dkey;
        }
    }
    auto dstate = load_line<QUADS>(p.dstates.fp32, state_at(p, at, at.chunk) + row.number, e, d);
    for (int t = tokens.end - 1; t >= tokens.first; t--) {
        int64_t own = key_at(p, at, t) + row.number, values = value_at(p, at, t);
        float beta = p.beta[gate_at(p, at, t)];
        add(dstate, load(p.query, own), load_line<QUADS>(p.dy.data, values, e));
        float dkey = beta * dot(dstate, load_line<QUADS>(p.residuals.fp32, values, e));
        add(dstate, -beta * load(p.key, own), load_line<QUADS>(p.dwrites.fp32, values, e));
        scale(dstate, decay_of(p, at, t));
        if (writes)
            p.dkey[own] += dkey;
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

DEVICE float dot_by_warp(const void *x, const void *y, int64_t x_at, int64_t y_at, int size)
{
    float sum = 0;
    for (int i = threadIdx.x; i < size; i += WARP)
        sum += ((const float *)x)[x_at + i] * ((const float *)y)[y_at + i];
    return sum_of_lanes(sum);
}

/* A token's dlog_decay is <S, dS> after its decay, and so the next token's plus y dy - value
 * dvalue. Those terms may cancel, so each chunk starts anew from its stored states, and a decay
 * that is below their rounding gives 0. A warp takes one chunk of one head. */
static __global__ void recurrent_dgates_kernel(delta_rule p)
{
    site at = own_site(p.chunks, p.heads, 1);
    token_range tokens = chunk_tokens(p, at.chunk);
    int e = p.value_size;
    float dlog_decay =
        dot_by_warp(p.states.fp32, p.dstates.fp32, state_at(p, at, at.chunk + 1),
                    state_at(p, at, at.chunk), tokens.end < p.length ? e * p.key_size : 0);
    for (int t = tokens.end - 1; t >= tokens.first; t--) {
        int64_t own = value_at(p, at, t);
        dlog_decay += dot_by_warp(p.y.fp32, p.dy.data, own, own, e) -
                      dot_by_warp(p.value.data, p.dvalue.fp32, own, own, e);
        dlog_decay = decay_of(p, at, t) < FLT_EPSILON ? 0 : dlog_decay;
        float dbeta = dot_by_warp(p.residuals.fp32, p.dwrites.fp32, own, own, e);
        if (threadIdx.x == 0) {
            p.dlog_decay[gate_at(p, at, t)] = dlog_decay;
            p.dbeta[gate_at(p, at, t)] = dbeta;
        }
    }
}

/* Calls `use` with the number of quads that a lane holds of a vector of this size. */
template <typename Use> static void with_quads(int size, Use use)
{
    static_assert(MOST_RECURRENT_SIZE == 8 * LANES * 4);
    if (size <= LANES * 4)
        use(std::integral_constant<int, 1>());
    else if (size <= 4 * LANES * 4)
        use(std::integral_constant<int, 4>());
    else
        use(std::integral_constant<int, 8>());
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
    launch(recurrent_dgates_kernel, q, chunks * p->heads, WARP, *p);
}
