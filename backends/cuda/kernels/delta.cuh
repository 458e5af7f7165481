/* What the delta rule's kernels share: where things are, and how packed rows are divided. */
#ifndef CUDA_DELTA_CUH
#define CUDA_DELTA_CUH

#include "common.cuh"
#include "hybrid.h"

constexpr int CHUNK = DELTA_CHUNK;

/* What a block works on. A part is some of the state's rows or columns. */
struct site {
    int batch, chunk, head, part;
};

DEVICE site own_site(int chunks, int heads, int parts)
{
    int rest = blockIdx.x / parts;
    return {rest / heads / chunks, rest / heads % chunks, rest % heads, (int)(blockIdx.x % parts)};
}

/* A scan goes through whole sequences. Packed ones run side by side: there is a block for each
 * chunk, which takes those that start in it. */
static __host__ __device__ inline int scans_of(const delta_rule &p)
{
    return p.positions ? p.chunks : 1;
}

DEVICE bool starts_sequence(const delta_rule &p, int token)
{
    return token == 0 ? !p.first_state : p.positions && p.positions[token] == 0;
}

/* The first start from `token` on, or `end` if there is none before that. The warp searches. */
DEVICE int next_start(const delta_rule &p, int token, int end)
{
    for (; token < end; token += WARP) {
        int own = token + threadIdx.x % WARP;
        unsigned found = __ballot_sync(ALL_LANES, own < end && starts_sequence(p, own));
        if (found)
            return token + __ffs(found) - 1;
    }
    return end;
}

struct token_range {
    int first, end;

    __device__ __forceinline__ bool has(int token) const
    {
        return token >= first && token < end;
    }
};

DEVICE token_range chunk_tokens(const delta_rule &p, int chunk)
{
    return {chunk * CHUNK, at_most(p.length, (int64_t)(chunk + 1) * CHUNK)};
}

/* It may be empty. */
DEVICE token_range scanned_tokens(const delta_rule &p, site at)
{
    if (!p.positions)
        return {0, p.length};
    token_range chunk = chunk_tokens(p, at.chunk);
    int first = next_start(p, chunk.first, chunk.end);
    return first < chunk.end ? token_range{first, next_start(p, chunk.end, p.length)}
                             : token_range{};
}

/* ---- Offsets: of a token's decay and beta, its value, its query and key, and a chunk's state */

DEVICE int64_t gate_at(const delta_rule &p, site at, int token)
{
    return ((int64_t)at.batch * p.length + token) * p.heads + at.head;
}

DEVICE int64_t value_at(const delta_rule &p, site at, int token)
{
    return gate_at(p, at, token) * p.value_size;
}

DEVICE int64_t key_at(const delta_rule &p, site at, int token)
{
    int group = at.head / (p.heads / p.groups);
    return (((int64_t)at.batch * p.length + token) * p.groups + group) * p.key_size;
}

DEVICE int64_t chunk_number(const delta_rule &p, site at, int chunk)
{
    return ((int64_t)at.batch * p.chunks + chunk) * p.heads + at.head;
}

DEVICE int64_t state_at(const delta_rule &p, site at, int chunk)
{
    return chunk_number(p, at, chunk) * p.value_size * p.key_size;
}

#endif
