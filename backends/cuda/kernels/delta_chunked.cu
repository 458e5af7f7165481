/* The gated delta rule in chunks of 64 tokens, on tensor cores.
 *
 * In a chunk that starts with the state S, let D[i,j] be the decay from token j to token i, and L
 * the part of D * (K K') below the diagonal. With `before` and `after` for the decay from the
 * chunk's start to a token, and from there to its end:
 *
 *     residuals R = (I + L beta)^-1 (V - before K S)        writes U = beta R
 *     Y = before Q S + (D * (Q K')) U                       next S = before[63] S + K' after U
 *
 * The inverses and scores need no S, so all chunks are prepared at once. The scans then keep S' in
 * registers, in fp32, where each warp has 16 of its rows and needs nothing of the others. The
 * gradient scans both ways, and then takes all chunks at once again. */
#include "delta.cuh"
#include "tensor_matmul.cuh"

constexpr int SIZE = MOST_CHUNKED_SIZE;
static_assert(CHUNK == OWN_ROWS);

typedef bf16_tile<CHUNK, SIZE> head_tile;
typedef bf16_tile<CHUNK, CHUNK> square_tile;
typedef float fp32_square[CHUNK][CHUNK + 1]; /* the spare column spreads a column over the banks */

struct gates {
    float beta[CHUNK], before[CHUNK], after[CHUNK];
};

struct prepared_chunk {
    uint16_t forward_inverse[CHUNK][CHUNK];  /* (I + L beta)^-1 */
    uint16_t backward_inverse[CHUNK][CHUNK]; /* (I + beta L)^-1 */
    uint16_t scores[CHUNK][CHUNK];           /* D * (Q K') */
    gates g;
};
static_assert(sizeof(prepared_chunk) == DELTA_CHUNK_BYTES);

DEVICE prepared_chunk &prepared_at(const delta_rule &p, site at)
{
    return ((prepared_chunk *)p.prepared)[chunk_number(p, at, at.chunk)];
}

DEVICE bf16_rows key_rows(const delta_rule &p, source x, site at)
{
    return {(uint16_t *)x.data + key_at(p, at, at.chunk * CHUNK), p.groups * p.key_size,
            p.length - at.chunk * CHUNK, p.key_size};
}

DEVICE bf16_rows value_rows(const delta_rule &p, const void *x, site at)
{
    return {(uint16_t *)x + value_at(p, at, at.chunk * CHUNK), p.heads * p.value_size,
            p.length - at.chunk * CHUNK, p.value_size};
}

/* Element e of a fragment, from the pair of bf16 that has it. */
DEVICE float widened(uint32_t pair, unsigned e)
{
    return __uint_as_float(e % 2 ? pair & 0xFFFF0000 : pair << 16);
}

/* ---- Decays */

/* The exponential of this is 0 in fp32, so it also stands for the start of a sequence. */
constexpr float LEAST_LOG_DECAY = -128;

struct decays {
    double sums[CHUNK]; /* of the logs so far; fp32 would lose their small differences */
    gates g;

    /* 0 above the diagonal. */
    __device__ __forceinline__ float between(unsigned i, unsigned j) const
    {
        return j <= i ? __expf((float)(sums[i] - sums[j])) : 0;
    }
};

/* Tokens past the end neither decay nor write. It also waits for what is being fetched. */
DEVICE void find_decays(decays &d, const delta_rule &p, site at)
{
    unsigned own = threadIdx.x;
    int token = at.chunk * CHUNK + own;
    if (own < CHUNK) {
        bool is_real = token < p.length;
        d.g.beta[own] = is_real ? p.beta[gate_at(p, at, token)] : 0;
        d.g.after[own] = !is_real ? 0
                         : starts_sequence(p, token)
                             ? LEAST_LOG_DECAY
                             : larger(p.log_decay[gate_at(p, at, token)], LEAST_LOG_DECAY);
    }
    __syncthreads();
    if (own < CHUNK) {
        double sum = 0;
        for (unsigned i = 0; i <= own; i++)
            sum += d.g.after[i];
        d.sums[own] = sum;
    }
    __syncthreads();
    if (own < CHUNK) {
        d.g.before[own] = __expf((float)d.sums[own]);
        d.g.after[own] = d.between(CHUNK - 1, own);
    }
    wait_for_copies();
    __syncthreads();
}

/* ---- Preparing a chunk */

struct prepare_memory {
    head_tile queries, keys;
    float lower[CHUNK][CHUNK]; /* L */
    decays d;
};

/* A thread finds one column of T = (I + beta L)^-1, by forward substitution. The other inverse is
 * I - L T beta. */
DEVICE void invert(prepared_chunk &chunk, const prepare_memory &shared, unsigned j)
{
    float column[CHUNK];
    UNROLLED (i, CHUNK) {
        float sum = 0, identity = i == j ? 1 : 0;
        UNROLLED (m, CHUNK)
            if (m < i)
                sum += shared.lower[i][m] * column[m];
        column[i] = identity - shared.d.g.beta[i] * sum;
        chunk.backward_inverse[i][j] = (uint16_t)bf16_pair(column[i], 0);
        chunk.forward_inverse[i][j] = (uint16_t)bf16_pair(identity - sum * shared.d.g.beta[j], 0);
    }
}

static __global__ void __launch_bounds__(THREADS) prepare_chunks_kernel(delta_rule p)
{
    auto &shared = dynamic_shared<prepare_memory>();
    site at = own_site(p.chunks, p.heads, 1);
    prepared_chunk &chunk = prepared_at(p, at);
    fetch(shared.queries, key_rows(p, p.query, at));
    fetch(shared.keys, key_rows(p, p.key, at));
    find_decays(shared.d, p, at);

    own_rows<SIZE, false> queries(shared.queries), keys(shared.keys);
    fragment<CHUNK> scores = dots(queries, shared.keys), overlaps = dots(keys, shared.keys);
    UNROLLED (e, scores.COUNT) {
        float decay = shared.d.between(row_of(e), column_of(e));
        chunk.scores[row_of(e)][column_of(e)] = (uint16_t)bf16_pair(decay * scores.v[e], 0);
        shared.lower[row_of(e)][column_of(e)] = decay * overlaps.v[e];
    }
    __syncthreads();
    if (threadIdx.x < CHUNK)
        invert(chunk, shared, threadIdx.x);
    else
        for (unsigned i = threadIdx.x - CHUNK; i < 3 * CHUNK; i += CHUNK)
            ((float *)&chunk.g)[i] = ((const float *)&shared.d.g)[i];
}

/* ---- The scans. A fragment's rows are a value's elements, and its columns are tokens, or a key's
 * elements. A chunk may hold tokens of other scans: their decay to ours is 0. */

struct scan_memory {
    head_tile queries, keys;
    square_tile inverse, scores, values, results; /* the last two by token */
    gates g;
};

static __host__ __device__ inline int parts_of(const delta_rule &p)
{
    return (p.value_size + OWN_ROWS - 1) / OWN_ROWS;
}

DEVICE bf16_rows value_part(const delta_rule &p, const void *x, site at)
{
    return terms_from<OVER_COLUMNS>(value_rows(p, x, at), at.part * OWN_ROWS);
}

/* Call it when the last chunk's tiles are free. The values are dy's in a scan backwards. */
DEVICE void fetch_chunk(scan_memory &shared, const delta_rule &p, site at, bool forward)
{
    prepared_chunk &chunk = prepared_at(p, at);
    fetch(shared.queries, key_rows(p, p.query, at));
    fetch(shared.keys, key_rows(p, p.key, at));
    fetch(shared.values, value_part(p, forward ? p.value.data : p.dy.data, at));
    fetch(shared.inverse,
          {forward ? chunk.forward_inverse[0] : chunk.backward_inverse[0], CHUNK, CHUNK, CHUNK});
    fetch(shared.scores, {chunk.scores[0], CHUNK, CHUNK, CHUNK});
    if (threadIdx.x < sizeof(gates) / sizeof(uint4))
        copy_async((uint4 *)&shared.g + threadIdx.x, (uint4 *)&chunk.g + threadIdx.x, true);
    wait_for_copies();
    __syncthreads();
}

DEVICE fragment<CHUNK> read_values(scan_memory &shared)
{
    fragment<CHUNK> x;
    UNROLLED (k, CHUNK / 16) {
        uint32_t pairs[4];
        load_left<OVER_ROWS>(pairs, shared.values, warp_row(), k);
        UNROLLED (e, 8)
            x.v[8 * k + e] = widened(pairs[e / 2], e);
    }
    return x;
}

/* Writes only the scan's own tokens. A barrier must come before the next call. */
DEVICE void write_values(scan_memory &shared, bf16_rows y, token_range own,
                         const fragment<CHUNK> &x)
{
    bool odd = row_of(0) % 2; /* two rows trade halves, so that each thread has one token's pair */
    UNROLLED (pair, x.COUNT / 2) {
        unsigned e = 2 * pair, row = row_of(e);
        float traded = __shfl_xor_sync(ALL_LANES, odd ? x.v[e] : x.v[e + 1], LANES_PER_ROW);
        ((uint32_t *)shared.results.at(column_of(e) + odd, row / 8))[row % 8 / 2] =
            odd ? bf16_pair(traded, x.v[e + 1]) : bf16_pair(x.v[e], traded);
    }
    __syncthreads();
    constexpr int PIECES = square_tile::CHUNKS;
    int piece = threadIdx.x % PIECES;
#pragma unroll 1
    for (int token = threadIdx.x / PIECES; token < CHUNK; token += THREADS / PIECES)
        if (own.has(token) && 8 * piece < y.columns)
            *(uint4 *)(y.first + token * y.stride + 8 * piece) = *shared.results.at(token, piece);
}

DEVICE void store_state(uint16_t *states, const delta_rule &p, site at, const fragment<SIZE> &state)
{
    UNROLLED (half, 2) {
        int row = at.part * OWN_ROWS + row_of(2 * half);
        uint16_t *own = states + state_at(p, at, at.chunk) + row * p.key_size + column_of(0);
        UNROLLED (n, SIZE / 8)
            if (row < p.value_size && 8 * (int)n < p.key_size)
                *(uint32_t *)(own + 8 * n) =
                    bf16_pair(state.v[4 * n + 2 * half], state.v[4 * n + 2 * half + 1]);
    }
}

DEVICE void scale_tokens(fragment<CHUNK> &x, const float (&factors)[CHUNK], float sign = 1)
{
    UNROLLED (e, x.COUNT)
        x.v[e] *= sign * factors[column_of(e)];
}

DEVICE token_range within(token_range tokens, int chunk)
{
    return {tokens.first - chunk * CHUNK, tokens.end - chunk * CHUNK};
}

/* For the gradient, it keeps the residuals and the chunks' first states, and makes no y. */
template <bool FOR_GRADIENT>
static __global__ void __launch_bounds__(THREADS) chunked_delta_kernel(delta_rule p)
{
    auto &shared = dynamic_shared<scan_memory>();
    site at = own_site(scans_of(p), p.heads, parts_of(p));
    token_range tokens = scanned_tokens(p, at);
    fragment<SIZE> state = {};
    for (; at.chunk * CHUNK < tokens.end; at.chunk++) {
        token_range own = within(tokens, at.chunk);
        if (FOR_GRADIENT && own.has(0))
            store_state(p.states.bf16, p, at, state);
        fetch_chunk(shared, p, at, true);

        fragment<CHUNK> y = {}, recalled = {}, writes = {};
        if (!FOR_GRADIENT)
            add_dots(y, state, shared.queries);
        add_dots(recalled, state, shared.keys);
        scale_tokens(recalled, shared.g.before);
        fragment<CHUNK> errors = read_values(shared);
        UNROLLED (e, errors.COUNT)
            errors.v[e] -= recalled.v[e];
        add_dots(writes, errors, shared.inverse);
        if (FOR_GRADIENT)
            write_values(shared, value_part(p, p.residuals.bf16, at), own, writes);
        scale_tokens(writes, shared.g.beta);
        if (!FOR_GRADIENT) {
            scale_tokens(y, shared.g.before);
            add_dots(y, writes, shared.scores);
            write_values(shared, value_part(p, p.y.bf16, at), own, y);
        }
        scale_tokens(writes, shared.g.after);
        multiply_by(state, shared.g.before[CHUNK - 1]);
        add_weighted(state, writes, shared.keys);
        __syncthreads();
    }
}

static __global__ void __launch_bounds__(THREADS) chunked_dvalue_kernel(delta_rule p)
{
    auto &shared = dynamic_shared<scan_memory>();
    site at = own_site(scans_of(p), p.heads, parts_of(p));
    token_range tokens = scanned_tokens(p, at);
    fragment<SIZE> dstate = {};
    int first = at.chunk;
    for (at.chunk = (tokens.end + CHUNK - 1) / CHUNK - 1; at.chunk >= first; at.chunk--) {
        token_range own = within(tokens, at.chunk);
        if (tokens.has(chunk_tokens(p, at.chunk).end - 1))
            store_state(p.dstates.bf16, p, at, dstate);
        fetch_chunk(shared, p, at, false);

        fragment<CHUNK> direct = {}, dwrites = {}; /* without and with what later writes add */
        add_dots(direct, dstate, shared.keys);
        scale_tokens(direct, shared.g.after);
        fragment<CHUNK> dy = read_values(shared);
        add_weighted(direct, dy, shared.scores);
        scale_tokens(dy, shared.g.before);
        multiply_by(dstate, shared.g.before[CHUNK - 1]);
        add_weighted(dstate, dy, shared.queries);
        add_weighted(dwrites, direct, shared.inverse);
        write_values(shared, value_part(p, p.dwrites.bf16, at), own, dwrites);
        scale_tokens(dwrites, shared.g.beta);
        __syncthreads();
        write_values(shared, value_part(p, p.dvalue.bf16, at), own, dwrites);
        scale_tokens(dwrites, shared.g.before, -1);
        add_weighted(dstate, dwrites, shared.keys);
        __syncthreads();
    }
}

/* ---- The other gradients. A fragment's rows are a chunk's tokens. */

struct gradient_memory {
    head_tile queries, keys;
    square_tile dscores, doverlaps; /* the gradients of Q K' and of K K' */
    union {
        matmul_stages<OVER_COLUMNS, OVER_COLUMNS, 1, CHUNK> by_tokens;
        matmul_stages<OVER_COLUMNS, OVER_ROWS, 1, SIZE> by_state;
        fp32_square dlogs; /* the gradient of log D */
    };
    decays d;
    float dbefore[CHUNK], dafter[CHUNK], dwhole[THREADS / WARP]; /* of their logs */
};

/* The gradient of D * (x K'), where x is Q or K, comes from `dx` times the writes. This stores that
 * of x K', and adds to that of log D. */
template <bool OF_KEYS>
DEVICE void differentiate_scores(gradient_memory &shared, const delta_rule &p, site at,
                                 fragment<CHUNK> &dlogs)
{
    fragment<CHUNK> sums[1] = {}, &dx = sums[0];
    stream_matmul(sums, shared.by_tokens, value_rows(p, OF_KEYS ? p.dwrites.bf16 : p.dy.data, at),
                  value_rows(p, p.residuals.bf16, at));
    own_rows<SIZE, false> x(OF_KEYS ? shared.keys : shared.queries);
    fragment<CHUNK> products = dots(x, shared.keys);
    UNROLLED (e, dx.COUNT) {
        unsigned i = row_of(e), j = column_of(e);
        int token = at.chunk * CHUNK + i;
        if (OF_KEYS && i == j && token < p.length)
            p.dbeta[gate_at(p, at, token)] = dx.v[e];
        dx.v[e] *= shared.d.between(i, j) * shared.d.g.beta[j];
        if (OF_KEYS)
            dx.v[e] *= i == j ? 0 : -shared.d.g.beta[i];
        dlogs.v[e] += dx.v[e] * products.v[e];
    }
    UNROLLED (pair, dx.COUNT / 2)
        pair_at(OF_KEYS ? shared.doverlaps : shared.dscores, 2 * pair) =
            bf16_pair(dx.v[2 * pair], dx.v[2 * pair + 1]);
}

/* Token t's decay is a factor of D[i,j] for j < t <= i. Thread t gets the sum over those. */
DEVICE float sum_dlogs(fp32_square &square, const fragment<CHUNK> &dlogs)
{
    unsigned own = threadIdx.x;
    UNROLLED (e, dlogs.COUNT)
        square[row_of(e)][column_of(e) + 1] = dlogs.v[e];
    __syncthreads();
    float sum = 0;
    for (unsigned t = 0; t <= own && own < CHUNK; t++)
        square[own][t] = sum += t > 0 ? square[own][t] : 0;
    __syncthreads();
    sum = 0;
    for (unsigned i = own; i < CHUNK; i++)
        sum += square[i][own];
    __syncthreads();
    return sum;
}

/* x S', or x dS', with each row times its `factor`. Each row's dot product with that of `like` is
 * added to `dlogs`. */
template <typename Factor>
DEVICE void through_state(fragment<SIZE> (&y)[1], gradient_memory &shared, const delta_rule &p,
                          site at, const void *x, uint16_t *states, Factor factor, head_tile &like,
                          float (&dlogs)[CHUNK])
{
    y[0] = {};
    stream_matmul(y, shared.by_state, value_rows(p, x, at),
                  {states + state_at(p, at, at.chunk), p.key_size, p.value_size, p.key_size});
    float factors[2] = {factor(row_of(0)), factor(row_of(2))}, sums[2] = {};
    UNROLLED (e, y[0].COUNT) {
        y[0].v[e] *= factors[half_of(e)];
        sums[half_of(e)] += y[0].v[e] * widened(pair_at(like, e), e);
    }
    UNROLLED (half, 2) {
        float sum = sum_of_lanes(sums[half], LANES_PER_ROW);
        if (column_of(0) == 0)
            dlogs[row_of(2 * half)] += sum;
    }
}

DEVICE void add_to_keys(float *sums, const delta_rule &p, site at, const fragment<SIZE> &x,
                        bool sets)
{
    UNROLLED (half, 2) {
        int token = at.chunk * CHUNK + row_of(2 * half);
        float *row = sums + key_at(p, at, token);
        UNROLLED (n, SIZE / 8) {
            unsigned e = 4 * n + 2 * half;
            if (token >= p.length || (int)column_of(e) >= p.key_size)
                continue;
            float2 *pair = (float2 *)(row + column_of(e)), old = sets ? float2{} : *pair;
            *pair = float2{old.x + x.v[e], old.y + x.v[e + 1]};
        }
    }
}

/* The decay of the whole chunk multiplies S. */
DEVICE void find_dwhole(gradient_memory &shared, const delta_rule &p, site at)
{
    int64_t start = state_at(p, at, at.chunk);
    float sum = 0;
    for (int first = threadIdx.x * 4; first < p.key_size * p.value_size; first += THREADS * 4) {
        quad state = load_quad({p.states.bf16, true}, start + first, 4);
        quad dstate = load_quad({p.dstates.bf16, true}, start + first, 4);
        EACH_OF_FOUR (i)
            sum += state.v[i] * dstate.v[i];
    }
    sum = sum_of_lanes(sum);
    if (lane() == 0)
        shared.dwhole[threadIdx.x / WARP] = sum * shared.d.g.before[CHUNK - 1];
}

/* One chunk of one head. The first head of a group sets dquery and dkey, and the others add. */
DEVICE void differentiate_chunk(gradient_memory &shared, const delta_rule &p, site at, bool sets)
{
    const gates &g = shared.d.g;
    unsigned own = threadIdx.x;
    if (own < CHUNK)
        shared.dbefore[own] = shared.dafter[own] = 0;
    find_decays(shared.d, p, at);
    find_dwhole(shared, p, at);
    fragment<CHUNK> dlogs = {};
    differentiate_scores<false>(shared, p, at, dlogs);
    differentiate_scores<true>(shared, p, at, dlogs);
    float dlog_decay = sum_dlogs(shared.dlogs, dlogs);

    fragment<SIZE> y[1];
    through_state(
        y, shared, p, at, p.dy.data, p.states.bf16, [&](unsigned i) { return g.before[i]; },
        shared.queries, shared.dbefore);
    add_matmul<OVER_COLUMNS, OVER_ROWS, CHUNK>(y, shared.dscores, shared.keys);
    add_to_keys(p.dquery, p, at, y[0], sets);

    through_state(
        y, shared, p, at, p.dwrites.bf16, p.states.bf16,
        [&](unsigned i) { return -g.before[i] * g.beta[i]; }, shared.keys, shared.dbefore);
    add_matmul<OVER_COLUMNS, OVER_ROWS, CHUNK>(y, shared.doverlaps, shared.keys);
    add_to_keys(p.dkey, p, at, y[0], sets);

    through_state(
        y, shared, p, at, p.residuals.bf16, p.dstates.bf16,
        [&](unsigned i) { return g.after[i] * g.beta[i]; }, shared.keys, shared.dafter);
    add_matmul<OVER_ROWS, OVER_ROWS, CHUNK>(y, shared.dscores, shared.queries);
    add_matmul<OVER_ROWS, OVER_ROWS, CHUNK>(y, shared.doverlaps, shared.keys);
    add_to_keys(p.dkey, p, at, y[0], false);

    __syncthreads();
    if (own < CHUNK && at.chunk * CHUNK + (int)own < p.length) {
        for (unsigned i = 0; i < CHUNK; i++)
            dlog_decay += i >= own ? shared.dbefore[i] : shared.dafter[i];
        for (float part : shared.dwhole)
            dlog_decay += part;
        p.dlog_decay[gate_at(p, at, at.chunk * CHUNK + own)] = dlog_decay;
    }
    __syncthreads();
}

static __global__ void __launch_bounds__(THREADS) chunked_dkey_kernel(delta_rule p)
{
    auto &shared = dynamic_shared<gradient_memory>();
    site at = own_site(p.chunks, p.groups, 1);
    int sharers = p.heads / p.groups;
    at.head *= sharers;
    fetch(shared.queries, key_rows(p, p.query, at));
    fetch(shared.keys, key_rows(p, p.key, at));
#pragma unroll 1
    for (int i = 0; i < sharers; i++, at.head++)
        differentiate_chunk(shared, p, at, i == 0);
}

/* ---- Launches */

static void launch_preparation(queue q, const delta_rule &p)
{
    launch_tiled<prepare_memory>(prepare_chunks_kernel, q, (int64_t)p.batch * p.chunks * p.heads,
                                 p);
}

static void launch_scan(void (*kernel)(delta_rule), queue q, const delta_rule &p)
{
    launch_tiled<scan_memory>(kernel, q, (int64_t)p.batch * scans_of(p) * p.heads * parts_of(p), p);
}

void launch_chunked_delta(queue q, const delta_rule *p)
{
    launch_preparation(q, *p);
    launch_scan(chunked_delta_kernel<false>, q, *p);
}

void launch_chunked_delta_gradient(queue q, const delta_rule *p)
{
    launch_preparation(q, *p);
    launch_scan(chunked_delta_kernel<true>, q, *p);
    launch_scan(chunked_dvalue_kernel, q, *p);
    launch_tiled<gradient_memory>(chunked_dkey_kernel, q, (int64_t)p->batch * p->chunks * p->groups,
                                  *p);
}
