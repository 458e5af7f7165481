/* A short causal convolution, on a strip of channels. */
#include "vector.h"

/* How many taps of a token stay inside its sequence. */
static int64_t taps_at(const struct conv_strip *p, int64_t token)
{
    int64_t place = p->positions ? th_min(p->positions[token], token) : token % p->length;
    return th_min(p->taps, place + 1);
}

/* [taps, width], the token's own tap first. */
static void load_taps(const struct conv_strip *p, float *taps)
{
    for (int64_t back = 0; back < p->taps; back++)
        for (int64_t c = 0; c < p->width; c++)
            taps[back * p->width + c] = p->weight[(c + 1) * p->taps - 1 - back];
}

static void convolve(const struct conv_strip *p, const float *taps, int64_t token, float *y)
{
    const float *x = p->x + token * p->stride;
    int64_t count = taps_at(p, token), width = p->width, stride = p->stride;
    EACH_VECTOR(width, {
        vec sum = {0};
        for (int64_t back = 0; back < count; back++)
            sum += load(taps + back * width + i, n) * load(x - back * stride + i, n);
        store(y + i, sum, n);
    });
}

void KERNEL(causal_conv)(const struct conv_strip *p, float *workspace)
{
    load_taps(p, workspace);
    for (int64_t token = 0; token < p->tokens; token++) {
        float *y = p->y + token * p->stride;
        convolve(p, workspace, token, y);
        if (p->activation)
            KERNEL(activation)(p->activation, y, y, p->width);
    }
}

/* y += a * b */
static void add_products(float *y, const float *a, const float *b, int64_t count)
{
    EACH_VECTOR(count, store(y + i, load(y + i, n) + load(a + i, n) * load(b + i, n), n));
}

void KERNEL(causal_conv_gradient)(const struct conv_strip *p, float *workspace)
{
    int64_t width = p->width;
    float *taps = workspace, *dtaps = taps + p->taps * width, *sums = dtaps + p->taps * width;
    load_taps(p, taps);
    memset(dtaps, 0, (size_t)(p->taps * width) * sizeof *dtaps);
    for (int64_t token = 0; token < p->tokens; token++) {
        const float *dy = p->dy + token * p->stride;
        if (p->activation) {
            convolve(p, taps, token, sums);
            KERNEL(activation_gradient)(p->activation, sums, sums, dy, width);
            dy = sums;
        }
        if (p->dx)
            memset(p->dx + token * p->stride, 0, (size_t)width * sizeof *p->dx);
        for (int64_t back = taps_at(p, token) - 1; back >= 0; back--) {
            int64_t at = (token - back) * p->stride;
            if (p->dx)
                add_products(p->dx + at, dy, taps + back * width, width);
            if (p->dweight)
                add_products(dtaps + back * width, dy, p->x + at, width);
        }
    }
    for (int64_t back = 0; p->dweight && back < p->taps; back++)
        for (int64_t c = 0; c < width; c++)
            p->dweight[(c + 1) * p->taps - 1 - back] = dtaps[back * width + c];
}
