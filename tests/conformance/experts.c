/* The trials of a mixture of experts' ops. */
#include "ops.h"

#include <math.h>

static th_node route_node(struct check *c, th_value scores, int64_t active)
{
    int64_t n = th_dim(scores, 0);
    return (th_node){TH_OP_ROUTE, .inputs = {scores},
                     .outputs = {result(c, TH_I32, TH_SHAPE(n, active)),
                                 result(c, TH_I32, TH_SHAPE(n, active)),
                                 result(c, TH_I32, TH_SHAPE(n * active, 1)),
                                 result(c, TH_I32, TH_SHAPE(th_dim(scores, 1)))}};
}

void route(struct check *c)
{
    /* Tokens, experts, and how many each token takes. */
    static const int64_t sizes[][3] = {{1, 1, 1},   {1, 32, 8},   {14, 5, 5},
                                       {87, 33, 3}, {9, 300, 10}, {LONG, 4, 2}};
    static const double edges[] = {NAN, -INFINITY, 0, -0.0, INFINITY, -INFINITY, NAN, 1, NAN};
    for (int i = 0; i < TH_COUNT(sizes); i++)
        add_trial(c, route_node(c, noise(c, TH_SHAPE(sizes[i][0], sizes[i][1]), 2), sizes[i][2]));
    add_trial(c, route_node(c, rounded(noise(c, TH_SHAPE(70, 9), 2), 1), 4)); /* with many ties */
    add_trial(c, route_node(c, cycle(c, TH_F32, TH_SHAPE(18, 4), edges, TH_COUNT(edges), 1), 3));
    add_trial(c, route_node(c, cycle(c, TH_F32, TH_SHAPE(40, 6), edges + 2, 1, 1), 2));
    judge_trials(c);
}

/* Dispatches if `copies`, and else combines. Token i has the rows i, i + tokens, and so on. */
static th_node gather_sum_node(struct check *c, int64_t tokens, int64_t active, int64_t width,
                               bool copies)
{
    int64_t m = tokens * active;
    th_value rows = draw(c, TH_I32, TH_SHAPE(tokens, active), DENSE, 0, 1);
    th_value owners = draw(c, TH_I32, TH_SHAPE(m, 1), DENSE, 0, 1);
    for (int64_t row = 0; row < m; row++) {
        set_element(rows, row % tokens * active + row / tokens, (double)row);
        set_element(owners, row, (double)(row % tokens));
    }
    return (th_node){TH_OP_GATHER_SUM,
                     .inputs = {noise(c, TH_SHAPE(copies ? tokens : m, width), 2),
                                copies ? owners : rows, copies ? rows : owners},
                     .outputs = {result(c, TH_F32, TH_SHAPE(copies ? m : tokens, width))}};
}

void gather_sum(struct check *c)
{
    static const int64_t sizes[][3] = {{1, 1, 1},   {1, 8, 70},   {87, 3, 33},
                                       {16, 2, 64}, {2, 3, LONG}, {LONGEST, 2, 1}};
    for (int i = 0; i < 2 * TH_COUNT(sizes); i++)
        add_trial(c, gather_sum_node(c, sizes[i / 2][0], sizes[i / 2][1], sizes[i / 2][2], i % 2));
    judge_trials(c);
}

/* `counts` has the rows of each group. */
static th_node grouped_node(struct check *c, th_shape counts, int64_t out, int64_t in)
{
    th_value ends = draw(c, TH_I32, TH_SHAPE(counts.rank), DENSE, 0, 1);
    th_shape weights = TH_SHAPE(counts.rank, out, in);
    int64_t m = 0;
    for (int group = 0; group < counts.rank; group++)
        set_element(ends, group, (double)(m += counts.dims[group]));
    th_node node = {c->which->op, c->which->option, {NULL, NULL, ends}, .numbers = {1}};
    bool forward = node.op == TH_OP_GROUPED_LINEAR && !(node.flags & TH_LINEAR_TRANSPOSED);
    node.inputs[0] = noise(c, TH_SHAPE(m, forward ? in : out), 2);
    if (node.op == TH_OP_GROUPED_LINEAR) {
        node.inputs[1] = noise(c, weights, 2);
        if (node.flags & TH_LINEAR_QUANTIZED)
            node.inputs[1] = quantized(c, node.inputs[1], m % 3 == 1 ? TH_Q8 : TH_NF4);
        node.outputs[0] = result(c, TH_F32, TH_SHAPE(m, forward ? out : in));
    } else {
        node.inputs[1] = noise(c, TH_SHAPE(m, in), 2);
        node.outputs[0] = result(c, TH_F32, weights);
    }
    return node;
}

void grouped_linear(struct check *c)
{
    add_trial(c, grouped_node(c, TH_SHAPE(1), 1, 1));
    th_node decoding = grouped_node(c, TH_SHAPE(0, 1, 0, 0, 1, 0), 67, 70);
    decoding.numbers[0] = 2;
    add_trial(c, decoding);
    add_trial(c, grouped_node(c, TH_SHAPE(14, 0, 33, 1, 2, 70), 19, 17));
    add_trial(c, grouped_node(c, TH_SHAPE(0, 0, 140, 0), 33, 5));
    add_trial(c, grouped_node(c, TH_SHAPE(32, 64, 32), 64, 32));
    add_trial(c, grouped_node(c, TH_SHAPE(129, 0, 3, 140), 136, 72)); /* for tensor cores */
    add_trial(c, grouped_node(c, TH_SHAPE(1, 2, 0, 300, 1, 64), 8, 264));
    add_trial(c, grouped_node(c, TH_SHAPE(3, 40), 130, 131));
    add_trial(c, grouped_node(c, TH_SHAPE(5, 1, 9), 1, 24));
    add_trial(c, grouped_node(c, TH_SHAPE(5, 1, 9), 24, 1));
    add_trial(c, grouped_node(c, TH_SHAPE(7, LONG, 0), 2, 3));
    add_trial(c, grouped_node(c, TH_SHAPE(2, 1), LONG, 2));
    add_trial(c, grouped_node(c, TH_SHAPE(2, 1), 2, LONG));
    judge_trials(c);
}

th_node realistic_experts(struct check *c)
{
    if (c->which->op == TH_OP_ROUTE)
        return route_node(c, noise(c, TH_SHAPE(1024, 32), 2), 8);
    if (c->which->op == TH_OP_GATHER_SUM)
        return gather_sum_node(c, 1024, 2, 768, false);
    return grouped_node(c, TH_SHAPE(300, 420, 180, 512, 380, 256), 512, 768);
}
