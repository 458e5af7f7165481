/* Activations and their slopes. */
#include "vector.h"

#define GELU_SLOPE ((float)(2 * M_2_SQRTPI * M_SQRT1_2))
#define GELU_CUBIC 0.044715F

struct point {
    vec value, slope;
};

INLINE vec sigmoid(vec x)
{
    return 1 / (1 + exp_below_88(-larger(splat(-80), x)));
}

/* The normal's tail by Abramowitz and Stegun 7.1.26, within 1e-7. It shares its exponential with
 * the density. */
INLINE struct point gelu(vec x)
{
    vec bell = exp_below_88(-0.5F * x * x);
    vec t = 1 / (1 + (float)(0.3275911 * M_SQRT1_2) * larger(x, -x));
    vec series = 1.421413741F + t * (-1.453152027F + t * 1.061405429F);
    vec tail = 0.5F * bell * t * (0.254829592F + t * (-0.284496736F + t * series));
    vec below = choose(x < 0, tail, 1 - tail);
    return (struct point){x * below, below + x * bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2)};
}

/* x * sigmoid(u), where u has the slope du. */
INLINE struct point gated(vec x, vec u, vec du)
{
    vec open = sigmoid(u);
    return (struct point){x * open, open + x * (open * (1 - open)) * du};
}

/* The compiler drops the half that a caller does not use. */
INLINE struct point at(uint32_t kind, vec x)
{
    if (kind == TH_RELU)
        return (struct point){larger(splat(0), x), choose(x > 0, splat(1), splat(0))};
    if (kind == TH_GELU)
        return gelu(x);
    if (kind == TH_GELU_TANH)
        return gated(x, x * (GELU_SLOPE + GELU_SLOPE * GELU_CUBIC * (x * x)),
                     GELU_SLOPE + 3 * GELU_SLOPE * GELU_CUBIC * (x * x));
    if (kind == TH_SILU)
        return gated(x, x, splat(1));
    vec y = 2 * sigmoid(2 * x) - 1;
    return (struct point){y, 1 - y * y};
}

INLINE void apply(uint32_t kind, float *y, const float *x, const float *dy, int64_t count)
{
    if (dy)
        EACH_VECTOR(count, store(y + i, at(kind, load(x + i, n)).slope * load(dy + i, n), n));
    else
        EACH_VECTOR(count, store(y + i, at(kind, load(x + i, n)).value, n));
}

/* Each kind gets a loop of its own, with the kind a constant in it. */
static void dispatch(uint32_t kind, float *y, const float *x, const float *dy, int64_t count)
{
    if (kind == TH_RELU)
        apply(TH_RELU, y, x, dy, count);
    else if (kind == TH_GELU)
        apply(TH_GELU, y, x, dy, count);
    else if (kind == TH_GELU_TANH)
        apply(TH_GELU_TANH, y, x, dy, count);
    else if (kind == TH_SILU)
        apply(TH_SILU, y, x, dy, count);
    else
        apply(TH_TANH, y, x, dy, count);
}

void KERNEL(activation)(uint32_t kind, float *y, const float *x, int64_t count)
{
    dispatch(kind, y, x, NULL, count);
}

void KERNEL(activation_gradient)(uint32_t kind, float *dx, const float *x, const float *dy,
                                 int64_t count)
{
    dispatch(kind, dx, x, dy, count);
}
