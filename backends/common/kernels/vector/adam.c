/* The Adam update, clipping and decay included, in one pass. */
#include "vector.h"

void KERNEL(adam)(const struct adam_step *step, int64_t first, int64_t count)
{
    const struct adam_step s = *step;
    EACH_VECTOR(count, {
        int64_t at = first + i;
        vec weight = load(s.weight + at, n);
        vec gradient = load(s.gradient + at, n) * s.gradient_scale + weight * s.l2;
        vec mean = s.beta1 * load(s.mean + at, n) + s.rest1 * gradient;
        vec variance = s.beta2 * load(s.variance + at, n) + s.rest2 * (gradient * gradient);
        vec change = mean / (square_root(variance) + s.epsilon);
        store(s.new_weight + at, weight - (s.step_size * change + s.decay * weight), n);
        store(s.new_mean + at, mean, n);
        store(s.new_variance + at, variance, n);
    });
}
