/* Layer norm and RMS norm. The gradient finds each row's statistics again, which costs less than
 * fetching them. */
#include "vector.h"

struct statistics {
    float mean, inverse_deviation;
};

static struct statistics measure(const struct norm_rows *p, const float *x)
{
    int64_t width = p->width;
    float mean = p->rms ? 0 : KERNEL(sum)(x, width) / (float)width;
    vec squares = {0};
    EACH_VECTOR(width, {
        vec centred = load_or(x + i, n, mean) - mean;
        squares += centred * centred;
    });
    return (struct statistics){mean, 1 / sqrtf(sum_of_lanes(squares) / (float)width + p->epsilon)};
}

INLINE vec unit(const float *x, int64_t count, struct statistics row)
{
    return (load(x, count) - row.mean) * row.inverse_deviation;
}

void KERNEL(norm)(const struct norm_rows *rows)
{
    const struct norm_rows p = *rows;
    for (int64_t r = 0; r < p.rows; r++) {
        const float *x = p.x + r * p.width;
        float *y = p.y + r * p.width;
        struct statistics row = measure(&p, x);
        EACH_VECTOR(p.width, {
            vec scaled = unit(x + i, n, row) * load(p.gain + i, n);
            store(y + i, p.bias ? scaled + load(p.bias + i, n) : scaled, n);
        });
    }
}

void KERNEL(norm_gradient)(const struct norm_rows *rows)
{
    const struct norm_rows p = *rows;
    for (int64_t r = 0; r < p.rows; r++) {
        const float *x = p.x + r * p.width, *dy = p.dy + r * p.width;
        float *dx = p.dx + r * p.width;
        struct statistics row = measure(&p, x);
        vec sum = {0}, along = {0};
        EACH_VECTOR(p.width, {
            vec u = unit(x + i, n, row), d = load(dy + i, n), du = d * load(p.gain + i, n);
            sum += du;
            along += du * u;
            store(p.dgain + i, load(p.dgain + i, n) + d * u, n);
            store(p.dbias + i, load(p.dbias + i, n) + d, n);
        });
        float mean = p.rms ? 0 : sum_of_lanes(sum) / (float)p.width;
        float mean_along = sum_of_lanes(along) / (float)p.width;
        EACH_VECTOR(p.width, {
            vec du = load(dy + i, n) * load(p.gain + i, n);
            store(dx + i, (du - mean - unit(x + i, n, row) * mean_along) * row.inverse_deviation,
                  n);
        });
    }
}
