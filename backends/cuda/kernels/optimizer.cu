/* The optimizer's kernels. Each takes many tensors at once, whose table travels in the kernel's
 * arguments. A block works on one of them. */
#include "quantized.cuh"

/* Which tensor a block works on, and its place among that tensor's blocks. */
struct share {
    int tensor;
    int64_t block, blocks;
};

/* Tensor i has the blocks from starts[i] up to starts[i + 1]. */
template <int MOST> struct division {
    uint32_t starts[MOST + 1];

    __device__ __forceinline__ share own() const
    {
        int i = 0;
        while (starts[i + 1] <= blockIdx.x)
            i++;
        return {i, blockIdx.x - starts[i], starts[i + 1] - starts[i]};
    }
};

/* ---- Adam */

constexpr int ADAM_BLOCK_ELEMENTS = 16 * BLOCK;

struct moments {
    quad mean, variance;
};

struct adam_step {
    const adam &a;
    const float *beta, *rest;
    float scale, step, epsilon, decay, l2;
};

/* Updates a quad of weights, and gives their new moments. */
DEVICE moments update(const adam_step &s, int64_t at, int count, moments m)
{
    quad weight = load_quad(s.a.inputs[TH_ADAM_WEIGHT], at, count);
    quad gradient = load_quad(s.a.inputs[TH_ADAM_GRADIENT], at, count);
    EACH_OF_FOUR (i) {
        float g = gradient.v[i] * s.scale + weight.v[i] * s.l2;
        m.mean.v[i] = s.beta[0] * m.mean.v[i] + s.rest[0] * g;
        m.variance.v[i] = s.beta[1] * m.variance.v[i] + s.rest[1] * (g * g);
        weight.v[i] -=
            s.step * (m.mean.v[i] / (sqrtf(m.variance.v[i]) + s.epsilon)) + s.decay * weight.v[i];
    }
    store_quad(s.a.weight, at, count, weight);
    return m;
}

DEVICE void update_in_fp32(const adam_step &s, int64_t first, int64_t end)
{
    for (int64_t at = first + threadIdx.x * 4; at < end; at += BLOCK * 4) {
        int count = at_most(4, end - at);
        moments m = update(s, at, count,
                           {load_quad(s.a.inputs[TH_ADAM_MEAN], at, count),
                            load_quad(s.a.inputs[TH_ADAM_VARIANCE], at, count)});
        store_quad({(float *)s.a.mean, nullptr}, at, count, m.mean);
        store_quad({(float *)s.a.variance, nullptr}, at, count, m.variance);
    }
}

/* As TH_ADAM_8BIT defines them. */
DEVICE moments update_roots(const adam_step &s, int64_t at)
{
    moments m = {load_q8_quad((const th_q8_block *)s.a.inputs[TH_ADAM_MEAN], at),
                 load_q8_quad((const th_q8_block *)s.a.inputs[TH_ADAM_VARIANCE], at)};
    EACH_OF_FOUR (i) {
        float square = m.variance.v[i] * m.variance.v[i];
        m.mean.v[i] *= fabsf(m.mean.v[i]);
        m.variance.v[i] = square * square;
    }
    m = update(s, at, 4, m);
    EACH_OF_FOUR (i) {
        m.mean.v[i] = copysignf(sqrtf(fabsf(m.mean.v[i])), m.mean.v[i]);
        m.variance.v[i] = sqrtf(sqrtf(m.variance.v[i]));
    }
    return m;
}

DEVICE void store_roots(void *blocks, int64_t at, quad roots, float scale, float dither,
                        bool keeps_above_zero)
{
    int codes[4];
    EACH_OF_FOUR (i) {
        int code = scale > 0 ? __float2int_rz(fabsf(roots.v[i]) / scale * 127 + dither) : 0;
        code += keeps_above_zero && code == 0 && roots.v[i] > 0;
        codes[i] = roots.v[i] < 0 ? -code : code;
    }
    store_q8_quad((th_q8_block *)blocks, at, scale, codes);
}

/* Threads past the end go round too, as whole warps look for the scales. */
DEVICE void update_in_8_bits(const adam_step &s, int64_t first, int64_t end)
{
    float dither = *s.a.inputs[TH_ADAM_DITHER];
    for (; first < end; first += BLOCK * 4) {
        int64_t at = first + threadIdx.x * 4;
        moments roots = at < end ? update_roots(s, at) : moments{};
        float mean_scale = block_scale(roots.mean), variance_scale = block_scale(roots.variance);
        if (at < end) {
            store_roots(s.a.mean, at, roots.mean, mean_scale, dither, false);
            store_roots(s.a.variance, at, roots.variance, variance_scale, dither, true);
        }
    }
}

static __global__ void adam_kernel(const __grid_constant__ adam_batch batch,
                                   const __grid_constant__ division<MOST_ADAM_TENSORS> blocks)
{
    static_assert(sizeof batch + sizeof blocks <= 4096, "the limit of a kernel's arguments");
    share own = blocks.own();
    const adam &a = batch.tensors[own.tensor];
    adam_step s = {a,
                   batch.numbers,
                   batch.numbers + 2,
                   *a.inputs[TH_ADAM_GRADIENT_SCALE],
                   *a.inputs[TH_ADAM_STEP_SIZE],
                   *a.inputs[TH_ADAM_EPSILON],
                   *a.inputs[TH_ADAM_DECAY],
                   *a.inputs[TH_ADAM_L2]};
    int64_t first = own.block * ADAM_BLOCK_ELEMENTS;
    int64_t end = first + at_most(ADAM_BLOCK_ELEMENTS, a.count - first);
    if (a.inputs[TH_ADAM_DITHER])
        update_in_8_bits(s, first, end);
    else
        update_in_fp32(s, first, end);
}

void launch_adam(queue q, const adam_batch *batch)
{
    division<MOST_ADAM_TENSORS> blocks = {};
    for (int i = 0; i < batch->count; i++)
        blocks.starts[i + 1] =
            blocks.starts[i] + (uint32_t)th_divide_up(batch->tensors[i].count, ADAM_BLOCK_ELEMENTS);
    launch(adam_kernel, q, blocks.starts[batch->count], BLOCK, *batch, blocks);
}

/* ---- The sum of squares. Each block leaves one part, and a last block adds those. */

constexpr int SQUARES_BLOCK_ELEMENTS = 64 * BLOCK;

/* Thread 0 gets it. */
DEVICE float sum_of_block(float x)
{
    __shared__ float sums[WARPS];
    x = sum_of_lanes(x);
    if (threadIdx.x % WARP == 0)
        sums[threadIdx.x / WARP] = x;
    __syncthreads();
    for (int warp = 1; threadIdx.x == 0 && warp < WARPS; warp++)
        x += sums[warp];
    return x;
}

static __global__ void squares_kernel(const __grid_constant__ squares_batch batch,
                                      const __grid_constant__ division<MOST_SQUARED_TENSORS> blocks,
                                      float *parts)
{
    share s = blocks.own();
    const float *x = batch.tensors[s.tensor].x;
    int64_t count = batch.tensors[s.tensor].count;
    quad sums = {};
    for (int64_t at = (s.block * BLOCK + threadIdx.x) * 4; at < count; at += s.blocks * BLOCK * 4) {
        quad terms = load_quad(x, at, at_most(4, count - at));
        EACH_OF_FOUR (i)
            sums.v[i] += terms.v[i] * terms.v[i];
    }
    float sum = sum_of_block((sums.v[0] + sums.v[1]) + (sums.v[2] + sums.v[3]));
    if (threadIdx.x == 0)
        parts[blockIdx.x] = sum;
}

static __global__ void squares_total_kernel(const float *parts, uint32_t count, const float *addend,
                                            float *y)
{
    float sum = 0;
    for (uint32_t at = threadIdx.x; at < count; at += BLOCK)
        sum += parts[at];
    sum = sum_of_block(sum);
    if (threadIdx.x == 0)
        *y = addend ? *addend + sum : sum;
}

void launch_sum_squares(queue q, const squares_batch *batch, float *y, float *scratch)
{
    division<MOST_SQUARED_TENSORS> blocks = {};
    for (int i = 0; i < batch->count; i++) {
        int64_t wanted = th_divide_up(batch->tensors[i].count, SQUARES_BLOCK_ELEMENTS);
        blocks.starts[i + 1] = blocks.starts[i] + (uint32_t)th_min(wanted, MOST_SQUARES_PARTS);
    }
    uint32_t parts = blocks.starts[batch->count];
    launch(squares_kernel, q, parts, BLOCK, *batch, blocks, scratch);
    launch(squares_total_kernel, q, 1, BLOCK, (const float *)scratch, parts, batch->addend, y);
}
