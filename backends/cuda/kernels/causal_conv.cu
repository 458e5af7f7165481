/* The short causal convolution before the delta rule. A thread takes four channels of one token. */
#include "columns.cuh"
#include "hybrid.h"

constexpr int PART_TOKENS = 256;

/* How many earlier tokens this one sees. */
DEVICE int64_t reach_of(const causal_conv &c, int64_t token)
{
    int64_t before = token % c.length;
    return c.positions && c.positions[token] < before ? c.positions[token] : before;
}

DEVICE void add_tap(quad &sum, const causal_conv &c, source x, place p, int64_t token, int64_t back)
{
    quad weight = load_quad({c.weight, false}, (p.column + 1) * c.taps - 1 - back, p.count, c.taps);
    quad term = load_quad(x, token * c.channels + p.column, p.count);
    EACH_OF_FOUR (i)
        sum.v[i] += weight.v[i] * term.v[i];
}

static __global__ void causal_conv_kernel(causal_conv c)
{
    place p = find_place(c.channels);
    if (p.line >= c.tokens)
        return;
    quad y = {};
    for (int64_t back = 0, reach = reach_of(c, p.line); back < c.taps && back <= reach; back++)
        add_tap(y, c, c.x, p, p.line - back, back);
    int64_t at = p.line * c.channels + p.column;
    quad dy = c.dy.data ? load_quad(c.dy, at, p.count) : quad{};
    EACH_OF_FOUR (i) {
        float gate = __fdividef(1, 1 + __expf(-y.v[i]));
        if (c.silu)
            y.v[i] = c.dy.data ? dy.v[i] * gate * (1 + y.v[i] * (1 - gate)) : y.v[i] * gate;
    }
    store_quad(c.y, at, p.count, y);
}

static __global__ void conv_dx_kernel(causal_conv c)
{
    place p = find_place(c.channels);
    if (p.line >= c.tokens)
        return;
    quad dx = {};
    for (int64_t back = 0; back < c.taps && p.line + back < c.tokens; back++)
        if (back <= reach_of(c, p.line + back))
            add_tap(dx, c, c.dy, p, p.line + back, back);
    store_quad(c.y, p.line * c.channels + p.column, p.count, dx);
}

/* A column is one of the weight's elements, so with four taps a thread has one channel. */
static __global__ void conv_dweight_kernel(causal_conv c, float *parts)
{
    reduce_columns<PART_TOKENS>(TH_OP_SUM, c.tokens, c.channels * c.taps, parts, [&](place p) {
        int64_t reach = reach_of(c, p.line);
        quad terms = {};
        EACH_OF_FOUR (i) {
            int64_t at = p.line * c.channels + (p.column + i) / c.taps;
            int64_t back = c.taps - 1 - (p.column + i) % c.taps;
            if (i < p.count && back <= reach)
                terms.v[i] = load(c.dy, at) * load(c.x, at - back * c.channels);
        }
        return terms;
    });
}

void launch_causal_conv(queue q, const causal_conv *c)
{
    launch_threads(causal_conv_kernel, q, c->tokens * th_divide_up(c->channels, 4), *c);
}

void launch_conv_dx(queue q, const causal_conv *c)
{
    launch_threads(conv_dx_kernel, q, c->tokens * th_divide_up(c->channels, 4), *c);
}

int64_t conv_parts(int64_t tokens)
{
    return th_divide_up(tokens, PART_TOKENS);
}

void launch_conv_dweight(queue q, const causal_conv *c, float *parts)
{
    launch(conv_dweight_kernel, q, column_blocks(conv_parts(c->tokens), c->channels * c->taps),
           BLOCK, *c, parts);
}
