/* Softmax and cross-entropy of one row. */
#include "vector.h"

static bool occurs(const float *x, int64_t count, float value)
{
    vec found = {0};
    EACH_VECTOR(count, found += choose(load_or(x + i, n, NAN) == value, splat(1), splat(0)));
    return sum_of_lanes(found) > 0;
}

struct row_loss KERNEL(cross_entropy)(float *logits, int64_t count, int32_t label, float weight,
                                      bool gradient)
{
    bool labelled = label >= 0 && label < count;
    float top = KERNEL(largest)(logits, count), picked = labelled ? logits[label] - top : 0;
    bool correct = labelled && picked == 0 && !occurs(logits, label, top);
    float sum = exp_and_sum(logits, count, top);
    if (gradient) {
        float factor = weight / sum;
        EACH_VECTOR(count, store(logits + i, load(logits + i, n) * factor, n));
        if (labelled)
            logits[label] -= weight;
    }
    return (struct row_loss){logf(sum) - picked, correct};
}
