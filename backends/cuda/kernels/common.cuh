/* What the kernels share. Most threads work on a quad: up to four neighbours in a line, which move
 * in one access where they are aligned. Every sum has an order that the shape fixes. */
#ifndef CUDA_COMMON_CUH
#define CUDA_COMMON_CUH

#include "kernels.h"

#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <math.h>
#include <string.h>

#define DEVICE static __device__ __forceinline__

constexpr int WARP = 32, BLOCK = 256, WARPS = BLOCK / WARP;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

/* A grid too large to launch becomes an empty one, which the runtime refuses. */
template <typename... Parameters, typename... Arguments>
static void launch_shared(void (*kernel)(Parameters...), queue q, int64_t blocks, int threads,
                          size_t shared_bytes, Arguments... arguments)
{
    cudaLaunchConfig_t config = {blocks <= INT32_MAX ? (unsigned)blocks : 0, (unsigned)threads,
                                 shared_bytes, q};
    cudaFuncAttributes unused; /* asking for them is NVIDIA's way to load a kernel */
    if (q)
        cudaLaunchKernelEx(&config, kernel, arguments...);
    else
        cudaFuncGetAttributes(&unused, (const void *)kernel);
}

template <typename... Parameters, typename... Arguments>
static void launch(void (*kernel)(Parameters...), queue q, int64_t blocks, int threads,
                   Arguments... arguments)
{
    launch_shared(kernel, q, blocks, threads, 0, arguments...);
}

/* With at least `count` threads. */
template <typename... Parameters, typename... Arguments>
static void launch_threads(void (*kernel)(Parameters...), queue q, int64_t count,
                           Arguments... arguments)
{
    int threads = (int)th_min(BLOCK, th_round_up(count, WARP));
    launch(kernel, q, th_divide_up(count, threads), threads, arguments...);
}

DEVICE int64_t thread_number()
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/* How much of a piece is left, if `left` is all that remains. */
DEVICE int at_most(int most, int64_t left)
{
    return left < most ? (int)left : most;
}

/* Where item `index` of the layout's leading axes starts. `inner` axes are left out. */
DEVICE int64_t offset_of(const th_tensor &layout, int inner, int64_t index)
{
    int64_t offset = 0;
#pragma unroll
    for (int axis = TH_MAX_RANK - 1; axis > 0; axis--) {
        if (axis < layout.shape.rank - inner) {
            offset += index % layout.shape.dims[axis] * layout.strides[axis];
            index /= layout.shape.dims[axis];
        }
    }
    return offset + index * layout.strides[0];
}

/* ---- Loads and stores */

struct quad {
    float v[4];
};

#define EACH_OF_FOUR(i) _Pragma("unroll") for (int i = 0; i < 4; i++)

/* A thread's quad, among lines of one length. */
struct place {
    int64_t line, column;
    int count;
};

DEVICE place find_place(int64_t length)
{
    int64_t quads = (length + 3) / 4, column = thread_number() % quads * 4;
    return {thread_number() / quads, column, at_most(4, length - column)};
}

DEVICE float load(source x, int64_t at)
{
    return x.bf16 ? __uint_as_float((uint32_t)((const uint16_t *)x.data)[at] << 16)
                  : ((const float *)x.data)[at];
}

/* Zeros follow the first `count`. */
DEVICE quad load_quad(source x, int64_t at, int count, int64_t stride = 1)
{
    if (count < 4 || stride != 1 || at % 4 != 0) {
        quad result;
        EACH_OF_FOUR (i)
            result.v[i] = i < count ? load(x, at + i * stride) : 0;
        return result;
    }
    if (x.bf16) {
        uint2 pairs = *(const uint2 *)((const uint16_t *)x.data + at);
        return {{__uint_as_float(pairs.x << 16), __uint_as_float(pairs.x & 0xFFFF0000),
                 __uint_as_float(pairs.y << 16), __uint_as_float(pairs.y & 0xFFFF0000)}};
    }
    float4 all = *(const float4 *)((const float *)x.data + at);
    return {{all.x, all.y, all.z, all.w}};
}

DEVICE quad load_quad(const float *x, int64_t at, int count)
{
    return x ? load_quad(source{x, false}, at, count) : quad{};
}

DEVICE uint32_t bf16_pair(float low, float high)
{
    __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    uint32_t bits;
    memcpy(&bits, &pair, sizeof bits);
    return bits;
}

DEVICE void store(target y, int64_t at, float value)
{
    if (y.fp32)
        y.fp32[at] = value;
    if (y.bf16)
        y.bf16[at] = (uint16_t)bf16_pair(value, 0);
}

DEVICE void store_quad(target y, int64_t at, int count, quad x)
{
    if (count < 4 || at % 4 != 0) {
        EACH_OF_FOUR (i)
            if (i < count)
                store(y, at + i, x.v[i]);
        return;
    }
    if (y.fp32)
        *(float4 *)(y.fp32 + at) = float4{x.v[0], x.v[1], x.v[2], x.v[3]};
    if (y.bf16)
        *(uint2 *)(y.bf16 + at) = uint2{bf16_pair(x.v[0], x.v[1]), bf16_pair(x.v[2], x.v[3])};
}

/* RoPE's rotation of a pair. The order of rounding is fixed, so every kernel gets the same bits. */
DEVICE float2 rotate(float x, float y, float cosine, float sine)
{
    return {fmaf(x, cosine, y * -sine), fmaf(y, cosine, x * sine)};
}

/* ---- Across threads. Each of them gets the result. */

/* Keeps a NaN. */
DEVICE float larger(float a, float b)
{
    return a > b || a != a ? a : b;
}

DEVICE float soft_capped(float x, float cap)
{
    return cap * tanhf(x * __fdividef(1, cap));
}

/* Its slope, given its result. That of a hidden score, minus infinity, is 0. */
DEVICE float soft_cap_slope(float capped, float cap)
{
    float share = capped * __fdividef(1, cap);
    return fmaxf(0, 1 - share * share);
}

DEVICE float sum_of_lanes(float x, int lanes = WARP)
{
    for (int apart = lanes / 2; apart > 0; apart /= 2)
        x += __shfl_xor_sync(ALL_LANES, x, apart);
    return x;
}

DEVICE float max_of_lanes(float x, int lanes = WARP)
{
    for (int apart = lanes / 2; apart > 0; apart /= 2)
        x = larger(x, __shfl_xor_sync(ALL_LANES, x, apart));
    return x;
}

/* ---- Random numbers */

/* Numbers 4 * group and on, of line [row, a, b] of random.h's draw. */
DEVICE quad random_quad(const draw &d, int64_t row, uint32_t a, uint32_t b, uint32_t group)
{
    uint32_t c[4] = {group, b, (uint32_t)d.rows[row], (uint32_t)d.key[1]};
    uint32_t k[2] = {(uint32_t)d.key[0], d.stream ^ a * 0x9E3779B9};
#pragma unroll
    for (int round = 0; round < 10; round++) {
        uint64_t p = (uint64_t)0xD2511F53 * c[0], q = (uint64_t)0xCD9E8D57 * c[2];
        c[0] = (uint32_t)(q >> 32) ^ c[1] ^ k[0];
        c[1] = (uint32_t)q;
        c[2] = (uint32_t)(p >> 32) ^ c[3] ^ k[1];
        c[3] = (uint32_t)p;
        k[0] += 0x9E3779B9;
        k[1] += 0xBB67AE85;
    }
    quad result;
    EACH_OF_FOUR (i)
        result.v[i] = (float)(c[i] >> 8) * 0x1p-24F;
    return result;
}

#endif
