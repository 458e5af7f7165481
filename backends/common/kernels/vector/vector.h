/* One instruction set's kernels, as struct kernels describes them. */
#ifndef BACKENDS_COMMON_KERNELS_VECTOR_VECTOR_H
#define BACKENDS_COMMON_KERNELS_VECTOR_VECTOR_H

#include "words.h"

void KERNEL(convert)(struct sink y, struct source x, int64_t count);
void KERNEL(map)(th_op op, float *y, const float *const *x, int64_t count);
float KERNEL(sum)(const float *x, int64_t count);
float KERNEL(sum_squares)(const float *x, int64_t count);
float KERNEL(largest)(const float *x, int64_t count);
void KERNEL(add_rows)(float *sums, struct source x, int64_t rows, int64_t stride, int64_t width);
void KERNEL(activation)(uint32_t kind, float *y, const float *x, int64_t count);
void KERNEL(activation_gradient)(uint32_t kind, float *dx, const float *x, const float *dy,
                                 int64_t count);
void KERNEL(norm)(const struct norm_rows *rows);
void KERNEL(norm_gradient)(const struct norm_rows *rows);
void KERNEL(dropout)(th_random_run run, int64_t first, float rate, float *y, const float *x,
                     int64_t count);
void KERNEL(rope)(float *y, const float *x, const float *cos, const float *sin, float direction,
                  int64_t heads, int64_t pairs);
int64_t KERNEL(attention_workspace)(int64_t keys, int64_t size);
extern const struct attention_kernels KERNEL(attention), KERNEL(bf16_attention);
void KERNEL(cached_attention)(const struct cached_row *row, float *workspace);
void KERNEL(causal_conv)(const struct conv_strip *strip, float *workspace);
void KERNEL(causal_conv_gradient)(const struct conv_strip *strip, float *workspace);
int64_t KERNEL(delta_rule_workspace)(const struct delta_head *longest, bool gradient);
void KERNEL(delta_rule)(const struct delta_head *head, float *workspace);
void KERNEL(delta_rule_gradient)(const struct delta_head *head, float *workspace);
void KERNEL(soft_cap)(float *logits, int64_t count, float cap);
float KERNEL(entropy)(const float *logits, int64_t count);
float KERNEL(divergence)(const struct row_pair *row);
struct row_loss KERNEL(cross_entropy)(float *logits, int64_t count, int32_t label, float weight,
                                      float cap, bool gradient);
void KERNEL(adam)(const struct adam_step *step, int64_t first, int64_t count);

void KERNEL(dot_rows)(float *y, const float *x, struct source rows, int64_t count, int64_t stride,
                      int64_t width, const float *bias, const float *addend);
void KERNEL(dot_quantized)(float *y, const float *x, struct quantized rows, int64_t count,
                           int64_t width, const float *bias, const float *addend);
void KERNEL(dequantize)(float *y, struct quantized x, int64_t count);
extern const struct multiplier KERNEL(multiplier), KERNEL(rounding);

/* x = e^(x - shift), and the sum of that. */
INLINE float exp_and_sum(float *x, int64_t count, float shift)
{
    vec sum = {0};
    EACH_VECTOR(count, {
        vec e = exp_below_88(load_or(x + i, n, -INFINITY) - shift);
        store(x + i, e, n);
        sum += e;
    });
    return sum_of_lanes(sum);
}

/* The slope of cap * tanh(x / cap), given that value. */
INLINE vec soft_cap_slope(vec capped, float cap)
{
    vec share = capped * (1 / cap);
    return 1 - share * share;
}

/* ---- Matmuls small enough to stay in cache, with no packing and no call into a library */

enum { PANEL_WIDTH = 2 * LANES };

/* c[m,n] = a[m,k] b[k,n], or plus c, where a and b are words and k counts those. The rows of b and
 * c must have room for n rounded up to PANEL_WIDTH; what lies there in c is overwritten. */
struct small_gemm {
    int64_t m, n, k;
    const float *a;
    int64_t a_row, a_column;
    const float *b;
    int64_t b_row;
    float *c;
    int64_t c_row;
    bool accumulate;
};

void KERNEL(small_gemm)(struct small_gemm p);

/* An fp32 operand as words, in rows that are `stride` apart: one for each line if those lie along
 * k, and otherwise one for each word. It may overwrite the operand. */
void KERNEL(to_words)(float *to, int64_t stride, struct lines x);

#endif
