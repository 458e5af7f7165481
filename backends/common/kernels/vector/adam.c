/* The Adam update, clipping and decay included, in one pass. */
#include "vector.h"

enum { BLOCK_VECTORS = TH_QUANTIZED_BLOCK / LANES };

typedef int8_t code_vec __attribute__((vector_size(LANES), aligned(1), may_alias));

/* Updates the `n` weights from `at` on, and their moments. */
INLINE void update(const struct adam_step *s, int64_t at, int64_t n, vec *mean, vec *variance)
{
    vec weight = load(s->weight + at, n);
    vec gradient = load(s->gradient + at, n) * s->gradient_scale + weight * s->l2;
    *mean = s->beta1 * *mean + s->rest1 * gradient;
    *variance = s->beta2 * *variance + s->rest2 * (gradient * gradient);
    vec change = *mean / (square_root(*variance) + s->epsilon);
    store(s->new_weight + at, weight - (s->step_size * change + s->decay * weight), n);
}

/* ---- 8-bit moments, as TH_ADAM_8BIT defines them */

INLINE vec magnitude(vec x)
{
    return (vec)((uvec)x & 0x7FFFFFFF);
}

INLINE vec load_roots(const th_q8_block *block, int vector)
{
    ivec codes = __builtin_convertvector(((const code_vec *)block->codes)[vector], ivec);
    return block->scale * (__builtin_convertvector(codes, vec) / 127);
}

INLINE void store_roots(th_q8_block *block, const vec *roots, float dither, bool keeps_above_zero)
{
    vec largest = {0}, broken = {0}; /* 0 times a number that is not finite is NaN */
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        largest = larger(magnitude(roots[v]), largest);
        broken += 0 * roots[v];
    }
    float scale = block->scale = largest_lane(largest) + sum_of_lanes(broken);
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        vec share = scale > 0 ? magnitude(roots[v]) / scale : (vec){0};
        ivec codes = __builtin_convertvector(share * 127 + dither, ivec), negative = roots[v] < 0;
        if (keeps_above_zero) /* a true comparison is -1 */
            codes -= (codes == 0) & (roots[v] > 0);
        ((code_vec *)block->codes)[v] =
            __builtin_convertvector((codes ^ negative) - negative, code_vec);
    }
}

INLINE void update_block(const struct adam_step *s, int64_t block, float dither)
{
    vec mean_roots[BLOCK_VECTORS], variance_roots[BLOCK_VECTORS];
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        vec mean = load_roots((const th_q8_block *)s->mean + block, v);
        vec variance = load_roots((const th_q8_block *)s->variance + block, v);
        mean *= magnitude(mean);
        variance *= variance;
        variance *= variance;
        update(s, (block * BLOCK_VECTORS + v) * LANES, LANES, &mean, &variance);
        vec root = square_root(magnitude(mean));
        mean_roots[v] = choose(mean < 0, -root, root);
        variance_roots[v] = square_root(square_root(variance));
    }
    store_roots((th_q8_block *)s->new_mean + block, mean_roots, dither, false);
    store_roots((th_q8_block *)s->new_variance + block, variance_roots, dither, true);
}

void KERNEL(adam)(const struct adam_step *step, int64_t first, int64_t count)
{
    const struct adam_step s = *step;
    if (s.dither) {
        for (int64_t at = first; at < first + count; at += TH_QUANTIZED_BLOCK)
            update_block(&s, at / TH_QUANTIZED_BLOCK, *s.dither);
        return;
    }
    EACH_VECTOR(count, {
        int64_t at = first + i;
        vec mean = load((const float *)s.mean + at, n);
        vec variance = load((const float *)s.variance + at, n);
        update(&s, at, n, &mean, &variance);
        store((float *)s.new_mean + at, mean, n);
        store((float *)s.new_variance + at, variance, n);
    });
}
