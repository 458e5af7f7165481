/* Quantised weights: expanding one for a matmul of many rows, and multiplying few rows by the
 * blocks themselves. */
#include "quantized.cuh"
#include "quantized.h"

struct octet {
    quad halves[2];
};

/* In shared memory each value has a bank of its own, while constant memory would serve a warp's
 * different codes one at a time. Every thread calls it. */
DEVICE const float *share_nf4_values(const blocks &x)
{
    __shared__ float values[16];
    if (threadIdx.x < 16)
        values[threadIdx.x] = x.nf4_values[threadIdx.x];
    __syncthreads();
    return values;
}

/* `at` is a multiple of OCTET. */
template <th_type TYPE> DEVICE octet load_octet(const void *data, const float *values, uint64_t at)
{
    if constexpr (TYPE == TH_Q8) {
        const th_q8_block *x = (const th_q8_block *)data;
        return {{load_q8_quad(x, at), load_q8_quad(x, at + 4)}};
    } else {
        const th_nf4_block &block = ((const th_nf4_block *)data)[at / TH_QUANTIZED_BLOCK];
        uint32_t codes = *(const uint32_t *)(block.codes + at % TH_QUANTIZED_BLOCK / 2);
        float scale = block.scale;
        octet result;
#pragma unroll
        for (int i = 0; i < OCTET; i++) /* a byte's first code is in its high bits */
            result.halves[i / 4].v[i % 4] = scale * values[codes >> 4 * (i ^ 1) & 15];
        return result;
    }
}

/* ---- Conversions */

template <th_type TYPE>
static __global__ void expand_kernel(const __grid_constant__ blocks x, int64_t count, target y,
                                     int64_t first)
{
    const float *values = share_nf4_values(x);
    int64_t at = thread_number() * OCTET;
    if (at >= count)
        return;
    octet w = load_octet<TYPE>(x.data, values, at);
    const float *low = w.halves[0].v, *high = w.halves[1].v;
    if (!y.fp32 && first % OCTET == 0 && at + OCTET <= count) {
        *(uint4 *)(y.bf16 + first + at) =
            uint4{bf16_pair(low[0], low[1]), bf16_pair(low[2], low[3]), bf16_pair(high[0], high[1]),
                  bf16_pair(high[2], high[3])};
        return;
    }
    store_quad(y, first + at, at_most(4, count - at), w.halves[0]);
    store_quad(y, first + at + 4, at_most(4, count - at - 4), w.halves[1]);
}

void launch_expand(queue q, const blocks *x, int64_t count, target y, int64_t first)
{
    launch_threads(x->type == TH_Q8 ? expand_kernel<TH_Q8> : expand_kernel<TH_NF4>, q,
                   th_divide_up(count, OCTET), *x, count, y, first);
}

static __global__ void quantize_kernel(const float *x, int64_t count, th_q8_block *y)
{
    int64_t at = thread_number() * 4;
    quad values = at < count ? load_quad(x, at, at_most(4, count - at)) : quad{};
    float scale = block_scale(values);
    int codes[4];
    EACH_OF_FOUR (i)
        codes[i] = scale > 0 && scale <= FLT_MAX ? (int)rintf(values.v[i] / scale * 127) : 0;
    if (at / TH_QUANTIZED_BLOCK * TH_QUANTIZED_BLOCK < count)
        store_q8_quad(y, at, scale, codes);
}

void launch_quantize(queue q, const float *x, int64_t count, th_q8_block *y)
{
    launch_threads(quantize_kernel, q, th_divide_up(count, TH_QUANTIZED_BLOCK) * BLOCK_LANES, x,
                   count, y);
}

/* ---- Few rows. A warp takes one column of up to ROWS rows, so they share its decoding. */

/* The first group that ends after the row. */
DEVICE int group_of(const direct_matmul &p, int row)
{
    int low = 0, high = p.groups - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (p.ends[middle] > row)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

DEVICE float add_dot(float sum, quad a, quad b)
{
    EACH_OF_FOUR (i)
        sum = fmaf(a.v[i], b.v[i], sum);
    return sum;
}

template <th_type TYPE, int ROWS>
static __global__ void direct_kernel(const __grid_constant__ direct_matmul p)
{
    const float *values = share_nf4_values(p.weight);
    int64_t warp = thread_number() / WARP, column = warp % p.columns, top = warp / p.columns * ROWS;
    if (top >= p.rows)
        return;
    int rows = at_most(ROWS, p.rows - top), lane = threadIdx.x % WARP;
    int64_t weight = ((int64_t)group_of(p, (int)top) * p.columns + column) * p.depth;
    float sums[ROWS] = {};
#pragma unroll 2
    for (int term = lane * OCTET; term < p.depth; term += WARP * OCTET) {
        octet w = load_octet<TYPE>(p.weight.data, values, weight + term);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            if (row >= rows)
                continue;
            int64_t at = (top + row) * p.depth + term;
            sums[row] = add_dot(sums[row], load_quad(p.x, at, 4), w.halves[0]);
            sums[row] = add_dot(sums[row], load_quad(p.x, at + 4, 4), w.halves[1]);
        }
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        float sum = sum_of_lanes(sums[row]);
        int64_t at = (top + row) * p.columns + column;
        if (lane == 0 && row < rows)
            store(p.y, at,
                  sum + (p.bias ? p.bias[column] : 0) + (p.addend.data ? load(p.addend, at) : 0));
    }
}

template <int ROWS> static void launch_direct(queue q, const direct_matmul &p)
{
    launch_threads(p.weight.type == TH_Q8 ? direct_kernel<TH_Q8, ROWS>
                                          : direct_kernel<TH_NF4, ROWS>,
                   q, th_divide_up(p.rows, ROWS) * p.columns * WARP, p);
}

void launch_direct_matmul(queue q, const direct_matmul *p)
{
    if (p->ends || p->rows == 1)
        launch_direct<1>(q, *p);
    else
        launch_direct<MOST_DIRECT_ROWS>(q, *p);
}
