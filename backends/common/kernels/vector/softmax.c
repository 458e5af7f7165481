/* The softmax of one row: its cross-entropy, its entropy, and its divergence from another. */
#include "vector.h"

static bool occurs(const float *x, int64_t count, float value)
{
    vec found = {0};
    EACH_VECTOR(count, found += choose(load_or(x + i, n, NAN) == value, splat(1), splat(0)));
    return sum_of_lanes(found) > 0;
}

void KERNEL(soft_cap)(float *logits, int64_t count, float cap)
{
    EACH_VECTOR(count,
                store(logits + i, cap * hyperbolic_tangent(load(logits + i, n) * (1 / cap)), n));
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
    float top = KERNEL(largest)(logits, count);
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

/* Zeros follow the first `count` lanes. */
INLINE vec first_lanes(vec x, int64_t count)
{
    if (count == LANES)
        return x;
    float lanes[LANES];
    store(lanes, x, LANES);
    return load(lanes, count);
}

float KERNEL(entropy)(const float *logits, int64_t count)
{
    float top = KERNEL(largest)(logits, count);
    vec sums = {0}, moments = {0};
    EACH_VECTOR(count, {
        vec shifted = load_or(logits + i, n, top) - top, e = first_lanes(exp_below_88(shifted), n);
        sums += e;
        moments += e * shifted;
    });
    float sum = sum_of_lanes(sums);
    return logf(sum) - sum_of_lanes(moments) / sum;
}

/* ---- Divergences. p is the teacher's softmax, and q the student's. */

/* A log-probability is (logit - top) * scale - log_sum. */
struct softmax {
    const float *logits;
    float top, scale, log_sum;
};

INLINE vec log_probabilities(struct softmax s, int64_t at, int64_t count)
{
    return (load_or(s.logits + at, count, s.top) - s.top) * s.scale - s.log_sum;
}

static struct softmax softmax_of(const float *logits, int64_t count, float temperature)
{
    struct softmax s = {logits, KERNEL(largest)(logits, count), 1 / temperature};
    vec sum = {0};
    EACH_VECTOR(count, sum += first_lanes(exp_below_88(log_probabilities(s, i, n)), n));
    s.log_sum = logf(sum_of_lanes(sum));
    return s;
}

/* For a normal x above 0, as 2^n m with m near 1. log m is 2 atanh((m - 1) / (m + 1)). */
INLINE vec logarithm(vec x)
{
    const int32_t root_of_half = 0x3F3504F3;
    ivec power = ((ivec)x - root_of_half) >> 23;
    vec m = (vec)((uvec)x - ((uvec)power << 23)), s = (m - 1) / (m + 1), z = s * s;
    vec series = 2 + z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
    return s * series + __builtin_convertvector(power, vec) * (float)M_LN2;
}

/* log(beta p + (1 - beta) q), even where both p and q round to 0. */
INLINE vec log_mixture(vec log_p, vec log_q, float beta)
{
    vec top = larger(log_p, log_q);
    return top +
           logarithm(beta * exp_below_88(log_p - top) + (1 - beta) * exp_below_88(log_q - top));
}

/* `slope` is the divergence's gradient by the student's logits over the temperature. */
INLINE void store_gradient(const struct row_pair *row, int64_t at, vec slope, int64_t count)
{
    if (row->cap != 0)
        slope *= soft_cap_slope(load(row->student + at, count), row->cap);
    store(row->teacher + at, slope * (row->weight / row->temperature), count);
}

static float forward_kl(const struct row_pair *row, struct softmax teacher, struct softmax student)
{
    vec sum = {0};
    EACH_VECTOR(row->count, {
        vec log_p = log_probabilities(teacher, i, n), log_q = log_probabilities(student, i, n);
        vec p = exp_below_88(log_p);
        sum += first_lanes(p * (log_p - log_q), n);
        if (row->gradient)
            store_gradient(row, i, exp_below_88(log_q) - p, n);
    });
    return sum_of_lanes(sum);
}

/* Reverse KL is the student's term alone, with the teacher in the mixture's place. Between the two
 * passes, the teacher's row holds log q - log m. */
static float mixed_kl(const struct row_pair *row, struct softmax teacher, struct softmax student)
{
    float beta = row->beta, share = beta == 1 ? 1 : 1 - beta;
    vec of_p = {0}, of_q = {0};
    EACH_VECTOR(row->count, {
        vec log_p = log_probabilities(teacher, i, n), log_q = log_probabilities(student, i, n);
        vec log_m = beta == 1 ? log_p : log_mixture(log_p, log_q, beta);
        if (beta != 1)
            of_p += first_lanes(exp_below_88(log_p) * (log_p - log_m), n);
        of_q += first_lanes(exp_below_88(log_q) * (log_q - log_m), n);
        store(row->teacher + i, log_q - log_m, n);
    });
    float from_q = sum_of_lanes(of_q);
    if (row->gradient)
        EACH_VECTOR(row->count, {
            vec q = exp_below_88(log_probabilities(student, i, n));
            store_gradient(row, i, share * q * (load(row->teacher + i, n) - from_q), n);
        });
    return beta * sum_of_lanes(of_p) + share * from_q;
}

float KERNEL(divergence)(const struct row_pair *row)
{
    struct softmax teacher = softmax_of(row->teacher, row->count, row->temperature);
    struct softmax student = softmax_of(row->student, row->count, row->temperature);
    return row->beta == 0 ? forward_kl(row, teacher, student) : mixed_kl(row, teacher, student);
}
