/* Reading and writing int8 blocks, for the quantised weights' kernels and for Adam's. */
#ifndef CUDA_QUANTIZED_CUH
#define CUDA_QUANTIZED_CUH

#include "common.cuh"

/* The neighbouring threads whose quads make a block. */
constexpr int BLOCK_LANES = TH_QUANTIZED_BLOCK / 4;

/* Rounded as a division is, for every int8, in three instructions. */
DEVICE float over_127(float code)
{
    constexpr float inverse = 1.0F / 127;
    float rough = code * inverse;
    return fmaf(fmaf(rough, -127, code), inverse, rough);
}

/* `at` is a multiple of 4. */
DEVICE quad load_q8_quad(const th_q8_block *blocks, uint64_t at)
{
    const th_q8_block &block = blocks[at / TH_QUANTIZED_BLOCK];
    uint32_t codes = *(const uint32_t *)(block.codes + at % TH_QUANTIZED_BLOCK);
    float scale = block.scale;
    quad result;
    EACH_OF_FOUR (i)
        result.v[i] = scale * over_127((int8_t)(codes >> 8 * i));
    return result;
}

/* The largest magnitude in the block that x is a quad of. Every thread of the warp calls it. */
DEVICE float block_scale(quad x)
{
    float largest = 0;
    EACH_OF_FOUR (i)
        largest = larger(fabsf(x.v[i]), largest);
    return max_of_lanes(largest, BLOCK_LANES);
}

DEVICE void store_q8_quad(th_q8_block *blocks, uint64_t at, float scale, const int (&codes)[4])
{
    th_q8_block &block = blocks[at / TH_QUANTIZED_BLOCK];
    uint32_t packed = 0;
    EACH_OF_FOUR (i)
        packed |= (uint32_t)(codes[i] & 0xFF) << 8 * i;
    *(uint32_t *)(block.codes + at % TH_QUANTIZED_BLOCK) = packed;
    if (at % TH_QUANTIZED_BLOCK == 0)
        block.scale = scale;
}

#endif
