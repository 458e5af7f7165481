/* What the passes of flash attention share. The algorithm is FlashAttention-2's (Dao, 2023).
 *
 * A block owns 64 queries or keys of one head, and steps through the other side. While it works on
 * one stage of shared memory, cp.async fills the other, so a step has one barrier. Each kernel is
 * compiled for a few head sizes; a smaller head is padded with zeros. Those for a learned bias or a
 * soft cap are compiled apart, so that the others do not pay for it in registers and shared memory.
 */
#ifndef CUDA_FLASH_CUH
#define CUDA_FLASH_CUH

#include "attention_bias.cuh"
#include "fragments.cuh"

#include <type_traits>

static_assert(OWN_ROWS == QUERY_TILE);

constexpr float LOG2_E = 1.442695041F;

/* The tokens in a step: as many as fit in the registers, and in sm_89's shared memory. */
template <int SIZE> constexpr int FORWARD_STEP = SIZE <= 128 ? 64 : 32;
template <int SIZE> constexpr int BACKWARD_STEP = SIZE <= 64 ? 64 : SIZE <= 128 ? 32 : 16;
constexpr size_t MOST_SHARED_BYTES = 99 << 10;

enum variant { PLAIN, BIASED, CAPPED };

/* Calls `launcher` with the variant and the first of the sizes that holds the head, as constants.
 */
template <variant VARIANT, int SIZE, int... LARGER, typename Launcher>
static void with_size(const attention &a, Launcher launcher)
{
    if constexpr (sizeof...(LARGER) > 0) {
        if (a.size > SIZE)
            return with_size<VARIANT, LARGER...>(a, launcher);
    }
    launcher(std::integral_constant<int, SIZE>(), std::integral_constant<variant, VARIANT>());
}

template <typename Launcher> static void with_variant(const attention &a, Launcher launcher)
{
    if (a.flags & TH_ATTENTION_BIAS)
        with_size<BIASED, 64, FLASH_LARGEST_BIASED_HEAD>(a, launcher);
    else if (a.flags & TH_ATTENTION_SOFT_CAP)
        with_size<CAPPED, 64, 128, FLASH_LARGEST_HEAD>(a, launcher);
    else
        with_size<PLAIN, 32, 64, 96, 128, FLASH_LARGEST_HEAD>(a, launcher);
}

template <typename Shared>
static void launch_flash(void (*kernel)(attention, plan), queue q, int64_t blocks,
                         const attention &a, const plan &p)
{
    static_assert(sizeof(Shared) <= MOST_SHARED_BYTES);
    cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         sizeof(Shared));
    launch_shared(kernel, q, blocks, THREADS, sizeof(Shared), a, p);
}

/* ---- Where things are */

/* The head of the corner in x[batch, queries, heads, size], from its query on. */
DEVICE bf16_rows query_rows(const attention &a, const void *x, int64_t stride, corner at)
{
    int64_t token = (int64_t)at.batch * a.queries + at.query;
    return {(uint16_t *)x + token * stride + at.head * a.size, (int)stride, a.queries - at.query,
            a.size};
}

/* One group of x[batch, keys, groups, size]. */
DEVICE bf16_rows key_rows(const attention &a, const void *x, int64_t stride, int batch, int group,
                          range keys)
{
    int64_t token = (int64_t)batch * a.keys + keys.first;
    return {(uint16_t *)x + token * stride + group * a.size, (int)stride, keys.end - keys.first,
            a.size};
}

/* ---- RoPE */

DEVICE uint32_t rotate_bf16(uint32_t pair, float cosine, float sine)
{
    float2 y =
        rotate(__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000), cosine, sine);
    return bf16_pair(y.x, y.y);
}

/* If the node has that flag, rotates a tile that is being filled with these tokens. Each thread
 * takes the chunks that it has fetched itself, so this needs no barrier of its own. */
template <int ROWS, int SIZE>
DEVICE void apply_rope(bf16_tile<ROWS, SIZE> &tile, const attention &a, uint32_t flag, range tokens)
{
    constexpr unsigned CHUNKS = ROW_CHUNKS<SIZE>, AT_ONCE = THREADS / CHUNKS;
    int chunk = threadIdx.x % CHUNKS;
    if (!(a.flags & flag) || is_empty(tokens) || 8 * chunk >= a.size)
        return;
    wait_for_copies();
    UNROLLED (i, ROWS / AT_ONCE) {
        int row = i * AT_ONCE + threadIdx.x / CHUNKS;
        /* Rows past the end are zeros, so any angle will do. */
        int token = tokens.first + row < tokens.end ? tokens.first + row : tokens.first;
        int64_t angle = (int64_t)token * (a.size / 2) + 4 * chunk;
        float4 c = *(const float4 *)(a.cosines + angle), s = *(const float4 *)(a.sines + angle);
        uint4 x = *tile.at(row, chunk);
        *tile.at(row, chunk) = {rotate_bf16(x.x, c.x, s.x), rotate_bf16(x.y, c.y, s.y),
                                rotate_bf16(x.z, c.z, s.z), rotate_bf16(x.w, c.w, s.w)};
    }
}

/* If the node has that flag, rotates back the gradient of these tokens, from that column on. */
template <int COLUMNS>
DEVICE void undo_rope(fragment<COLUMNS> &x, const attention &a, uint32_t flag, range tokens,
                      int first_column = 0)
{
    if (!(a.flags & flag))
        return;
    UNROLLED (pair, x.COUNT / 2) {
        unsigned e = 2 * pair;
        int token = tokens.first + row_of(e), column = first_column + column_of(e);
        if (token >= tokens.end || column >= a.size)
            continue;
        int64_t angle = (int64_t)token * (a.size / 2) + column / 2;
        float2 y = rotate(x.v[e], x.v[e + 1], a.cosines[angle], -a.sines[angle]);
        x.v[e] = y.x;
        x.v[e + 1] = y.y;
    }
}

/* ---- A block that owns queries */

struct query_block {
    corner at;
    int group;
    reach keys;
};

/* The last queries go first, since under a causal mask they take longest. */
DEVICE query_block own_queries(const attention &a, const plan &p)
{
    int line = blockIdx.x / p.tiles, tile = p.tiles - 1 - blockIdx.x % p.tiles;
    corner at = {line / a.heads, line % a.heads, tile * QUERY_TILE};
    return {at, at.head / (a.heads / a.groups), reach_of(p, at.batch, at.query)};
}

template <int STEP, int SIZE> struct key_stage {
    bf16_tile<STEP, SIZE> keys, values;
    tile_mask<OWN_ROWS, STEP> mask;
};

/* Starts to fill a stage, unless the keys have run out. Those past the reach may be an unwritten
 * part of a KV cache, so they are not read. */
template <int STEP, int SIZE>
DEVICE void fetch_keys(key_stage<STEP, SIZE> &stage, const attention &a, const plan &p,
                       const query_block &block, int key)
{
    const auto &[at, group, r] = block;
    if (key >= r.any.end)
        return;
    range keys = {key, r.any.end};
    fetch(stage.keys, key_rows(a, a.key.data, a.strides.key, at.batch, group, keys));
    fetch(stage.values, key_rows(a, a.value.data, a.strides.value, at.batch, group, keys));
    if (needs_mask(a, r, {key, key + STEP}))
        fill_mask(stage.mask, a, p, {at.batch, at.head, at.query, key});
}

/* After this, the stage that was being filled may be read, and the other one filled. */
DEVICE void swap_stages()
{
    wait_for_copies();
    __syncthreads();
}

/* Starts a block on its queries and its first keys, and ends whatever else is being fetched. */
template <int STEP, int SIZE>
DEVICE void load_first_tiles(bf16_tile<OWN_ROWS, SIZE> &queries, key_stage<STEP, SIZE> &stage,
                             const attention &a, const plan &p, const query_block &block)
{
    fetch(queries, query_rows(a, a.query.data, a.strides.query, block.at));
    fetch_keys(stage, a, p, block, block.keys.any.first);
    apply_rope(queries, a, ROPE_QUERY, {block.at.query, a.queries});
    apply_rope(stage.keys, a, ROPE_KEY, block.keys.any);
    swap_stages();
}

/* ---- Scores. They are [queries, keys] in a block that owns queries, and otherwise transposed. */

template <owner OWNER> DEVICE unsigned query_of(unsigned e)
{
    return OWNER == BY_QUERIES ? row_of(e) : column_of(e);
}

template <owner OWNER> DEVICE unsigned key_of(unsigned e)
{
    return OWNER == BY_QUERIES ? column_of(e) : row_of(e);
}

/* The soft cap, for dot products that are not yet scaled. It takes under half of tanhf's
 * instructions, and is within 1e-4: near 0, where the quotient would cancel, tanh(u) is u. */
template <variant VARIANT, int STEP> DEVICE void apply_cap(fragment<STEP> &s, const attention &a)
{
    if constexpr (VARIANT == CAPPED) {
        float cap = __fdividef(a.cap, a.scale), to_exponent = __fdividef(2 * LOG2_E, cap);
        UNROLLED (e, s.COUNT) {
            float capped = cap - __fdividef(2 * cap, 1 + fast_exp2(s.v[e] * to_exponent));
            s.v[e] = fabsf(s.v[e]) < cap / 128 ? s.v[e] : capped;
        }
    }
}

/* Adds the biases to dot products that are not yet scaled, and hides those that are not seen. */
template <owner OWNER, variant VARIANT, int STEP, typename Mask>
DEVICE void apply_mask(fragment<STEP> &s, const Mask &mask, const attention &a, corner at)
{
    if constexpr (VARIANT == BIASED) {
        float unscale = __fdividef(1, a.scale);
        UNROLLED (e, s.COUNT)
            if (mask.sees(query_of<OWNER>(e), key_of<OWNER>(e)))
                s.v[e] += unscale * bias_of(a, mask, at, query_of<OWNER>(e), key_of<OWNER>(e));
    }
    if (a.flags & TH_ATTENTION_ALIBI) {
        float slope = __fdividef(a.slopes[at.head], a.scale);
        UNROLLED (e, s.COUNT)
            s.v[e] -= slope * mask.distance(query_of<OWNER>(e), key_of<OWNER>(e));
    }
    UNROLLED (e, s.COUNT)
        s.v[e] = mask.sees(query_of<OWNER>(e), key_of<OWNER>(e)) ? s.v[e] : -INFINITY;
}

/* Clears what dropout drops, and multiplies the rest by a factor. */
template <owner OWNER, int STEP, typename Mask>
DEVICE void apply_dropout(fragment<STEP> &x, const Mask &mask, const attention &a, float factor = 1)
{
    if (a.flags & TH_ATTENTION_DROPOUT)
        UNROLLED (e, x.COUNT)
            x.v[e] = mask.keeps(query_of<OWNER>(e), key_of<OWNER>(e)) ? x.v[e] * factor : 0;
}

#endif
