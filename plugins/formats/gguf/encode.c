/* Floats to GGUF's types, with the rounding of ggml's reference quantisers. The loops compare the
 * floats' bits as integers, which the compiler can vectorise. */
#include "encode.h"

#include <math.h>
#include <string.h>
#include <trainhost/system.h>
#include <trainhost/tensor.h>

enum { BLOCK = 32, SCALE_BYTES = 2 };
enum { INFINITE = 0x7F800000, BEYOND_HALF = 0x477FF000 /* 65520 */ };

static inline int32_t bits_of(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(int32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* These order as the magnitudes do, with a NaN above all. */
static inline int32_t magnitude_bits(float value)
{
    return bits_of(value) & INT32_MAX;
}

static inline int32_t largest_bits(const float *values, int64_t count)
{
    int32_t largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = magnitude_bits(values[i]) > largest ? magnitude_bits(values[i]) : largest;
    return largest;
}

static bool to_float32(const float *values, int64_t count, uint8_t *bytes)
{
    memcpy(bytes, values, (size_t)count * sizeof *values);
    return largest_bits(values, count) < INFINITE;
}

static bool to_float16(const float *values, int64_t count, uint8_t *bytes)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(bytes + 2 * i, &(uint16_t){th_float_to_f16(values[i])}, 2);
    return largest_bits(values, count) < BEYOND_HALF;
}

static bool to_bfloat16(const float *values, int64_t count, uint8_t *bytes)
{
    th_from_floats(TH_BF16, values, count, bytes);
    return largest_bits(values, count) < INFINITE;
}

/* Starts a block. `inverse` is 0 if the scale is too small to have one. */
static bool put_scale(float scale, uint8_t *block, float *inverse)
{
    memcpy(block, &(uint16_t){th_float_to_f16(scale)}, SCALE_BYTES);
    *inverse = scale != 0 && isfinite(1 / scale) ? 1 / scale : 0;
    return magnitude_bits(scale) < BEYOND_HALF;
}

/* A value is scale * code. Halves round away from zero. */
static bool to_q8_0(const float *restrict values, int64_t count, uint8_t *restrict bytes)
{
    for (; count > 0; count -= BLOCK, values += BLOCK, bytes += SCALE_BYTES + BLOCK) {
        float inverse;
        if (!put_scale(float_of(largest_bits(values, BLOCK)) / 127, bytes, &inverse))
            return false;
        for (int i = 0; i < BLOCK; i++) {
            float exact = values[i] * inverse;
            bytes[SCALE_BYTES + i] = (uint8_t)((int32_t)(2 * exact) - (int32_t)exact);
        }
    }
    return true;
}

/* A value is scale * (code - 8), and the first of the largest has the code 0. The low halves of the
 * bytes hold the first half of the block. */
static bool to_q4_0(const float *restrict values, int64_t count, uint8_t *restrict bytes)
{
    for (; count > 0; count -= BLOCK, values += BLOCK, bytes += SCALE_BYTES + BLOCK / 2) {
        int32_t largest = largest_bits(values, BLOCK), first = BLOCK;
        for (int i = 0; i < BLOCK; i++) {
            int32_t place = magnitude_bits(values[i]) == largest ? i : BLOCK;
            first = place < first ? place : first;
        }
        float inverse;
        if (!put_scale(values[first] / -8, bytes, &inverse))
            return false;
        uint8_t codes[BLOCK];
        for (int i = 0; i < BLOCK; i++) {
            int32_t code = (int32_t)(values[i] * inverse + 8.5F);
            codes[i] = (uint8_t)(code < 15 ? code : 15);
        }
        for (int i = 0; i < BLOCK / 2; i++)
            bytes[SCALE_BYTES + i] = (uint8_t)(codes[i] | codes[BLOCK / 2 + i] << 4);
    }
    return true;
}

const struct encoding encodings[ENCODINGS] = {
    [FLOAT32] = {"float32", 0, 0, 1, 4, to_float32},
    [FLOAT16] = {"float16", 1, 1, 1, 2, to_float16},
    [BFLOAT16] = {"bfloat16", 30, 32, 1, 2, to_bfloat16},
    [Q8_0] = {"q8_0", 8, 7, BLOCK, SCALE_BYTES + BLOCK, to_q8_0},
    [Q4_0] = {"q4_0", 2, 2, BLOCK, SCALE_BYTES + BLOCK / 2, to_q4_0},
};

int64_t encoded_bytes(const struct encoding *type, int64_t count)
{
    return count / type->block * type->block_bytes;
}

bool encode_in_parallel(const struct encoding *type, const float *values, int64_t count,
                        uint8_t *bytes)
{
    enum { PIECE = 1 << 14 };
    bool fits = true;
#pragma omp parallel for num_threads(th_usable_threads()) reduction(&& : fits) if (count > PIECE)
    for (int64_t first = 0; first < count; first += PIECE)
        fits = type->encode(values + first, th_min(PIECE, count - first),
                            bytes + encoded_bytes(type, first)) &&
               fits;
    return fits;
}
