/* Quantised weights outside a packed matmul: expanding them, and multiplying one row by them, as in
 * decoding. The latter applies each block's scale to its sum, and never forms the weights. */
#include "quantized.h"
#include "vector.h"

enum { AT_ONCE = 8 };

void KERNEL(dequantize)(float *y, struct quantized x, int64_t count)
{
    dequantize(y, x, count);
}

/* `factors` are BLOCK elements of x, in the order of the block's lanes. */
INLINE vec dot_block(const void *block, th_type type, const vec *factors)
{
    const th_q8_block *q8 = block;
    const th_nf4_block *nf4 = block;
    vec sum = {0};
#pragma GCC unroll 16
    for (unsigned i = 0; i < BLOCK; i += LANES) {
        vec values = type == TH_NF4 ? nf4_values(nf4->codes + i / 2) : q8_codes(q8->codes + i);
        sum = i ? sum + values * factors[i / LANES] : values * factors[0];
    }
    return sum * (type == TH_NF4 ? nf4->scale : q8->scale);
}

/* `count` rows of whole blocks. */
INLINE void dot_some(float *sums, const float *x, const char *blocks, th_type type, int64_t width,
                     int count)
{
    int64_t row_bytes = width / BLOCK * block_bytes(type);
    vec held[AT_ONCE] = {0}, factors[BLOCK / LANES];
    for (const float *end = x + width; x < end; x += BLOCK, blocks += block_bytes(type)) {
#pragma GCC unroll 16
        for (unsigned i = 0; i < BLOCK / LANES; i++) {
            vec some = load(x + i * LANES, LANES);
            factors[i] = type == TH_NF4 ? SHUFFLE(some, some, EACH_LANE(NF4_ELEMENT, 0)) : some;
        }
#pragma GCC unroll 8
        for (int row = 0; row < count; row++) {
            __builtin_prefetch(blocks + (row + count) * row_bytes, 0, 2);
            held[row] += dot_block(blocks + row * row_bytes, type, factors);
        }
    }
    for (int row = 0; row < count; row++)
        sums[row] = sum_of_lanes(held[row]) / (type == TH_Q8 ? 127.0F : 1.0F);
}

/* A row that shares blocks with its neighbours. */
static float dot_expanded(const float *x, struct quantized row, int64_t width)
{
    enum { RUN = 4 * BLOCK };
    _Alignas(64) float values[RUN] = {0};
    vec sum = {0};
    for (int64_t done = 0; done < width; done += RUN) {
        int64_t some = th_min(RUN, width - done);
        KERNEL(dequantize)(values, quantized_at(row, done), some);
        EACH_VECTOR(some, sum += load(values + i, n) * load(x + done + i, n));
    }
    return sum_of_lanes(sum);
}

INLINE void dot_rows(float *y, const float *x, struct quantized rows, int64_t count, int64_t width,
                     const float *bias, const float *addend)
{
    bool whole_blocks = width % BLOCK == 0 && rows.first % BLOCK == 0;
    for (int64_t done = 0, some; done < count; done += some) {
        float sums[AT_ONCE];
        struct quantized row = quantized_at(rows, done * width);
        some = whole_blocks && count - done >= AT_ONCE ? AT_ONCE : 1;
        if (!whole_blocks)
            sums[0] = dot_expanded(x, row, width);
        else if (some == AT_ONCE)
            dot_some(sums, x, first_block(row), rows.type, width, AT_ONCE);
        else
            dot_some(sums, x, first_block(row), rows.type, width, 1);
        for (int64_t i = done; i < done + some; i++)
            y[i] = sums[i - done] + (bias ? bias[i] : 0) + (addend ? addend[i] : 0);
    }
}

void KERNEL(dot_quantized)(float *y, const float *x, struct quantized rows, int64_t count,
                           int64_t width, const float *bias, const float *addend)
{
    if (rows.type == TH_NF4)
        dot_rows(y, x, (struct quantized){rows.blocks, TH_NF4, rows.first}, count, width, bias,
                 addend);
    else
        dot_rows(y, x, (struct quantized){rows.blocks, TH_Q8, rows.first}, count, width, bias,
                 addend);
}
