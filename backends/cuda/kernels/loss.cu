/* The losses of rows of logits: cross-entropy, and the divergence from a teacher. A block takes a
 * row, and reads it more than once. */
#include "common.cuh"

constexpr int WIDEST_BLOCK = 1024;

template <bool LARGEST> DEVICE float across_block(float x)
{
    __shared__ float parts[WIDEST_BLOCK / WARP];
    unsigned lane = threadIdx.x % WARP;
    x = LARGEST ? max_of_lanes(x) : sum_of_lanes(x);
    if (lane == 0)
        parts[threadIdx.x / WARP] = x;
    __syncthreads();
    x = lane < blockDim.x / WARP ? parts[lane] : LARGEST ? -INFINITY : 0;
    __syncthreads();
    return LARGEST ? max_of_lanes(x) : sum_of_lanes(x);
}

#define EACH_OWN_QUAD(column, count)                                                               \
    for (int column = threadIdx.x * 4; column < (count); column += blockDim.x * 4)

static int threads_for(int64_t classes)
{
    return (int)th_min(WIDEST_BLOCK, th_round_up(th_divide_up(classes, 16), WARP));
}

/* Of the block's row. Minus infinity past the classes. */
DEVICE quad load_logits(const logit_rows &l, int column)
{
    int count = at_most(4, l.classes - column);
    quad x = load_quad(l.values, blockIdx.x * l.pitch + column, count);
    quad bias = load_quad(l.bias, column, count);
    EACH_OF_FOUR (i)
        x.v[i] += bias.v[i];
    if (l.cap != 0)
        EACH_OF_FOUR (i)
            x.v[i] = soft_capped(x.v[i], l.cap);
    EACH_OF_FOUR (i)
        x.v[i] = i < count ? x.v[i] : -INFINITY;
    return x;
}

/* The largest logit so far, and the sum of exp((logit - top) * scale). */
struct softmax {
    float scale, top = -FLT_MAX, sum = 0;
};

DEVICE void take_in(softmax &s, quad x)
{
    float top = fmaxf(s.top, fmaxf(fmaxf(x.v[0], x.v[1]), fmaxf(x.v[2], x.v[3])));
    s.sum *= __expf((s.top - top) * s.scale);
    s.top = top;
    EACH_OF_FOUR (i)
        s.sum += __expf((x.v[i] - top) * s.scale);
}

DEVICE softmax of_whole_row(softmax own)
{
    float top = across_block<true>(own.top);
    return {own.scale, top, across_block<false>(own.sum * __expf((own.top - top) * own.scale))};
}

/* ---- Cross-entropy */

DEVICE float entropy(const logit_rows &l, softmax s)
{
    float moment = 0;
    EACH_OWN_QUAD (column, l.classes) {
        quad x = load_logits(l, column);
        EACH_OF_FOUR (i)
            moment += column + i < l.classes ? __expf(x.v[i] - s.top) * (x.v[i] - s.top) : 0;
    }
    return logf(s.sum) - across_block<false>(moment) / s.sum;
}

DEVICE void store_gradient(const cross_entropy &c, softmax s, int label, float weight)
{
    const logit_rows &l = c.logits, &other = c.other_gradient;
    float share = 1 / s.sum;
    EACH_OWN_QUAD (column, l.pitch) {
        quad x = load_logits(l, column), dx = {};
        if (column < other.classes)
            dx = load_quad(other.values, blockIdx.x * other.pitch + column,
                           at_most(4, other.classes - column));
        EACH_OF_FOUR (i)
            dx.v[i] += (__expf(x.v[i] - s.top) * share - (column + i == label ? 1 : 0)) * weight;
        if (l.cap != 0)
            EACH_OF_FOUR (i)
                dx.v[i] *= soft_cap_slope(x.v[i], l.cap);
        store_quad(c.gradient, blockIdx.x * l.pitch + column, at_most(4, l.pitch - column), dx);
    }
}

/* A label out of range is that of no class. */
static __global__ void __launch_bounds__(WIDEST_BLOCK) cross_entropy_kernel(cross_entropy c)
{
    int label = c.labels[blockIdx.x];
    bool known = label >= 0 && label < c.logits.classes;
    float weight = c.weights[blockIdx.x], labelled = known ? load_logits(c.logits, label).v[0] : 0;
    float ties = 0;
    softmax s = {1};
    EACH_OWN_QUAD (column, c.logits.classes) {
        quad x = load_logits(c.logits, column);
        take_in(s, x);
        if (c.correct)
            EACH_OF_FOUR (i)
                ties += x.v[i] == labelled && column + i < label ? 1 : 0;
    }
    s = of_whole_row(s);
    bool correct = c.correct && across_block<false>(ties) == 0 && known && labelled == s.top;
    float spread = c.entropies ? entropy(c.logits, s) : 0;
    if (threadIdx.x == 0) {
        float loss = weight * (logf(s.sum) - (known ? labelled - s.top : 0));
        c.losses[blockIdx.x] = loss;
        if (c.correct)
            c.correct[blockIdx.x] = correct ? weight : 0;
        if (c.entropies)
            c.entropies[blockIdx.x] = weight * spread;
        if (c.totals)
            c.totals[blockIdx.x] = loss + c.other_losses[blockIdx.x];
    }
    if (c.gradient.fp32 || c.gradient.bf16)
        store_gradient(c, s, label, weight);
}

void launch_cross_entropy(queue q, const cross_entropy *c)
{
    launch(cross_entropy_kernel, q, c->rows, threads_for(c->logits.pitch), *c);
}

/* ---- Divergences. p is the teacher's softmax, and q the student's. */

/* A log-probability is (logit - top) * scale - log_sum. */
struct log_softmax {
    float scale, top, log_sum;
};

DEVICE log_softmax softened(const logit_rows &l, float temperature)
{
    softmax s = {1 / temperature};
    EACH_OWN_QUAD (column, l.classes)
        take_in(s, load_logits(l, column));
    s = of_whole_row(s);
    return {s.scale, s.top, logf(s.sum)};
}

DEVICE quad log_probabilities(const logit_rows &l, log_softmax s, int column)
{
    quad x = load_logits(l, column);
    EACH_OF_FOUR (i)
        x.v[i] = (x.v[i] - s.top) * s.scale - s.log_sum;
    return x;
}

/* What both are compared with: q in forward KL, p in reverse KL, and else their mixture. */
DEVICE float log_mixture(float log_p, float log_q, float beta)
{
    if (beta == 0 || beta == 1)
        return beta == 0 ? log_q : log_p;
    float top = fmaxf(log_p, log_q);
    return top + logf(beta * __expf(log_p - top) + (1 - beta) * __expf(log_q - top));
}

static __global__ void __launch_bounds__(WIDEST_BLOCK) divergence_kernel(divergence d)
{
    log_softmax p = softened(d.teacher, d.temperature), q = softened(d.student, d.temperature);
    float weight = d.weights[blockIdx.x], beta = d.beta, from_p = 0, from_q = 0;
    int classes = (int)d.teacher.classes;
    EACH_OWN_QUAD (column, classes) {
        quad log_p = log_probabilities(d.teacher, p, column);
        quad log_q = log_probabilities(d.student, q, column);
        EACH_OF_FOUR (i) {
            float log_m = log_mixture(log_p.v[i], log_q.v[i], beta);
            if (column + i < classes && beta != 1)
                from_p += __expf(log_p.v[i]) * (log_p.v[i] - log_m);
            if (column + i < classes && beta != 0)
                from_q += __expf(log_q.v[i]) * (log_q.v[i] - log_m);
        }
    }
    from_p = across_block<false>(from_p);
    from_q = across_block<false>(from_q);
    float share_p = beta == 0 ? 1 : beta, share_q = beta == 1 ? 1 : 1 - beta;
    if (threadIdx.x == 0)
        d.losses[blockIdx.x] = weight * (share_p * from_p + share_q * from_q);
    if (!d.gradient)
        return;
    EACH_OWN_QUAD (column, classes) {
        quad log_p = log_probabilities(d.teacher, p, column);
        quad log_q = log_probabilities(d.student, q, column), dx;
        EACH_OF_FOUR (i) {
            float gap = log_q.v[i] - log_mixture(log_p.v[i], log_q.v[i], beta);
            float own = __expf(log_q.v[i]);
            dx.v[i] = beta == 0 ? own - __expf(log_p.v[i]) : share_q * own * (gap - from_q);
            dx.v[i] *= weight * q.scale;
        }
        store_quad(target{d.gradient, NULL}, blockIdx.x * d.teacher.pitch + column,
                   at_most(4, classes - column), dx);
    }
}

void launch_divergence(queue q, const divergence *d)
{
    launch(divergence_kernel, q, d->rows, threads_for(d->teacher.classes), *d);
}
