/* The types that elements are stored in, and conversions between them. */
#include <math.h>
#include <string.h>
#include <trainhost/tensor.h>

enum { BLOCK = TH_QUANTIZED_BLOCK };

static const struct {
    const char *name;
    int64_t elements, bytes; /* of a block */
} types[] = {
    [TH_F32] = {"fp32", 1, sizeof(float)},           [TH_BF16] = {"bf16", 1, sizeof(uint16_t)},
    [TH_I32] = {"int32", 1, sizeof(int32_t)},        [TH_Q8] = {"int8", BLOCK, sizeof(th_q8_block)},
    [TH_NF4] = {"nf4", BLOCK, sizeof(th_nf4_block)},
};

int64_t th_bytes_of(th_type type, int64_t count)
{
    return th_divide_up(count, types[type].elements) * types[type].bytes;
}

int64_t th_count_of(th_type type, int64_t bytes)
{
    return bytes / types[type].bytes * types[type].elements;
}

int64_t th_type_bytes(th_type type)
{
    return types[type].bytes;
}

bool th_is_quantized(th_type type)
{
    return types[type].elements > 1;
}

const char *th_type_name(th_type type)
{
    return types[type].name;
}

/* ---- 16-bit floats */

float th_bf16_to_float(uint16_t value)
{
    uint32_t bits = (uint32_t)value << 16;
    float result;
    memcpy(&result, &bits, sizeof result);
    return result;
}

uint16_t th_float_to_bf16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) /* rounding could turn a NaN into infinity */
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

float th_f16_to_float(uint16_t value)
{
    uint32_t bits = (uint32_t)(value & 0x7FFF) << 13;
    float size;
    memcpy(&size, &bits, sizeof size);
    if ((value & 0x7C00) == 0x7C00)
        size = value & 0x3FF ? NAN : INFINITY;
    else /* the exponent's bias is 15, not 127 */
        size = value & 0x7C00 ? size * 0x1p112F : (float)(value & 0x3FF) * 0x1p-24F;
    return value & 0x8000 ? -size : size;
}

uint16_t th_float_to_f16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF;
    if (!(fabsf(value) < 65520))
        return (uint16_t)(sign | (isnan(value) ? 0x7E00 : 0x7C00));
    if (fabsf(value) < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)lrintf(fabsf(value) * 0x1p24F));
    return (uint16_t)(sign | (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13);
}

/* ---- Quantised blocks */

/* Quantiles of the normal distribution, from the QLoRA paper (Dettmers et al., 2023). */
const float th_nf4_values[16] = {-1.0F,         -0.696192801F, -0.525073051F,  -0.394917488F,
                                 -0.284441382F, -0.18477343F,  -0.0910500363F, 0.0F,
                                 0.0795802996F, 0.160930201F,  0.246112302F,   0.337915242F,
                                 0.440709829F,  0.562617004F,  0.722956836F,   1.0F};

/* NaN if any value is, so that a broken weight stays visibly broken. */
static float largest_magnitude(const float values[BLOCK])
{
    int32_t bits[BLOCK], largest = 0; /* without its sign, a float orders as its bits do */
    memcpy(bits, values, sizeof bits);
    for (int i = 0; i < BLOCK; i++)
        largest = (bits[i] & INT32_MAX) > largest ? bits[i] & INT32_MAX : largest;
    float result;
    memcpy(&result, &largest, sizeof result);
    return result;
}

static th_q8_block quantize_q8(const float values[BLOCK])
{
    th_q8_block block = {largest_magnitude(values)};
    for (int i = 0; i < BLOCK && block.scale > 0 && isfinite(block.scale); i++)
        block.codes[i] = (int8_t)lrintf(values[i] / block.scale * 127);
    return block;
}

/* The nearest value, or the lower of two that are as near. A branch here could not be predicted. */
static inline unsigned nf4_code(const float midpoints[15], float x)
{
    unsigned code = 8U * (x > midpoints[7]);
    code += 4U * (x > midpoints[code + 3]);
    code += 2U * (x > midpoints[code + 1]);
    return code + (x > midpoints[code]);
}

static th_nf4_block quantize_nf4(const float values[BLOCK])
{
    th_nf4_block block = {largest_magnitude(values)};
    /* As in bitsandbytes, whose codes would differ a little from those of a division. */
    float inverse = 1 / fmaxf(block.scale, 1e-38F), midpoints[15];
    for (int i = 0; i < TH_COUNT(midpoints); i++)
        midpoints[i] = (th_nf4_values[i] + th_nf4_values[i + 1]) / 2;
    for (int i = 0; i < BLOCK; i += 2)
        block.codes[i / 2] = (uint8_t)(nf4_code(midpoints, values[i] * inverse) << 4 |
                                       nf4_code(midpoints, values[i + 1] * inverse));
    return block;
}

/* ---- Any type */

static inline float float_at(th_type type, const void *data, int64_t index)
{
    if (type == TH_Q8) {
        const th_q8_block *block = (const th_q8_block *)data + index / BLOCK;
        return block->scale * ((float)block->codes[index % BLOCK] / 127);
    }
    if (type == TH_NF4) {
        const th_nf4_block *block = (const th_nf4_block *)data + index / BLOCK;
        unsigned pair = block->codes[index % BLOCK / 2];
        return block->scale * th_nf4_values[index % 2 ? pair & 15 : pair >> 4];
    }
    return type == TH_BF16 ? th_bf16_to_float(((const uint16_t *)data)[index])
                           : ((const float *)data)[index];
}

double th_read_element(th_type type, const void *data, int64_t index)
{
    if (type == TH_I32)
        return ((const int32_t *)data)[index];
    return float_at(type, data, index);
}

void th_to_floats(th_type type, const void *data, int64_t count, float *values)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = float_at(type, data, i);
}

/* Each block is read before it is written, and shrinks, so `data` may be `values`. */
void th_from_floats(th_type type, const float *values, int64_t count, void *data)
{
    if (type == TH_F32 && data == values)
        return;
    for (int64_t first = 0; first < count; first += BLOCK) {
        int64_t length = th_min(BLOCK, count - first);
        union {
            float floats[BLOCK];
            uint16_t halves[BLOCK];
            th_q8_block q8;
            th_nf4_block nf4;
        } from = {{0}}, to;
        memcpy(from.floats, values + first, (size_t)length * sizeof *values);
        if (type == TH_Q8)
            to.q8 = quantize_q8(from.floats);
        else if (type == TH_NF4)
            to.nf4 = quantize_nf4(from.floats);
        else if (type == TH_BF16)
            for (int i = 0; i < BLOCK; i++)
                to.halves[i] = th_float_to_bf16(from.floats[i]);
        else
            to = from;
        memcpy((char *)data + th_bytes_of(type, first), &to, (size_t)th_bytes_of(type, length));
    }
}
