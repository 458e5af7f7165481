/* Softmax and cross-entropy of one row. */
#include "vector.h"

static bool occurs(const float *x, int64_t count, float value)
{
    vec found = {0};
    EACH_VECTOR(count, found += choose(load_or(x + i, n, NAN) == value, splat(1), splat(0)));
    return sum_of_lanes(found) > 0;
}

/* Returns the largest. A NaN is left for the sum to find. */
static float cap_logits(float *logits, int64_t count, float cap)
{
    vec top = splat(-INFINITY);
    EACH_VECTOR(count, {
        vec capped = cap * hyperbolic_tangent(load_or(logits + i, n, -INFINITY) * (1 / cap));
        store(logits + i, capped, n);
        top = larger(capped, top);
    });
    return largest_lane(top);
}

/* As exp_and_sum, but each exponential is stored times the cap's slope. */
static float capped_exp_and_sum(float *x, int64_t count, float shift, float cap)
{
    vec sum = {0};
    EACH_VECTOR(count, {
        vec capped = load_or(x + i, n, -INFINITY), e = exp_below_88(capped - shift);
        store(x + i, e * soft_cap_slope(capped, cap), n);
        sum += e;
    });
    return sum_of_lanes(sum);
}

struct row_loss KERNEL(cross_entropy)(float *logits, int64_t count, int32_t label, float weight,
                                      float cap, bool gradient)
{
    bool labelled = label >= 0 && label < count, capped = cap != 0;
    float top = capped ? cap_logits(logits, count, cap) : KERNEL(largest)(logits, count);
    float picked = labelled ? logits[label] - top : 0;
    bool correct = labelled && picked == 0 && !occurs(logits, label, top);
    float slope = labelled && capped ? soft_cap_slope(splat(logits[label]), cap)[0] : 1;
    float sum =
        capped ? capped_exp_and_sum(logits, count, top, cap) : exp_and_sum(logits, count, top);
    if (gradient) {
        float factor = weight / sum;
        EACH_VECTOR(count, store(logits + i, load(logits + i, n) * factor, n));
        if (labelled)
            logits[label] -= weight * slope;
    }
    return (struct row_loss){logf(sum) - picked, correct};
}
