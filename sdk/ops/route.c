/* Choosing each token's experts, and sorting the choices so that each expert's lie together. */
#include "op.h"

#include <math.h>
#include <trainhost/experts.h>

static th_value indices(th_graph *g, th_shape shape)
{
    return graph_buffer(g, TH_TEMPORARY, TH_I32, shape);
}

th_routes th_route(th_graph *g, th_value scores, int64_t active)
{
    int64_t n = th_dim(scores, 0), experts = th_dim(scores, -1);
    th_node node = {TH_OP_ROUTE};
    node.inputs[0] = dense_operand(g, node.op, "scores", scores, TH_F32, TH_SHAPE(n, experts));
    if (active < 1 || active > experts)
        th_graph_fail(g, "route: a token cannot take %lld of %lld experts", (long long)active,
                      (long long)experts);
    else if (n > INT32_MAX / active)
        th_graph_fail(g, "route: there are too many tokens; lower micro_batch_size");
    th_routes routes = {indices(g, TH_SHAPE(n, active)), indices(g, TH_SHAPE(n, active)),
                        indices(g, TH_SHAPE(n * active, 1)), indices(g, TH_SHAPE(experts))};
    node.outputs[TH_ROUTE_EXPERTS] = routes.experts;
    node.outputs[TH_ROUTE_ROWS] = routes.rows;
    node.outputs[TH_ROUTE_TOKENS] = routes.tokens;
    node.outputs[TH_ROUTE_ENDS] = routes.ends;
    graph_node(g, node);
    return routes;
}

/* [n,1]: the first of each row's highest scores, among those that are not taken. */
static th_value next_choice(th_graph *g, th_value scores, th_value taken)
{
    int64_t experts = th_dim(scores, 1);
    th_value best = th_largest(g, th_select(g, taken, th_scalar(g, -INFINITY), scores), 1);
    th_value passed_over = th_add(g, taken, th_less(g, scores, best));
    th_value negated = th_select(g, passed_over, th_scalar(g, (double)-experts),
                                 th_scale(g, th_iota(g, experts), -1));
    return th_scale(g, th_largest(g, negated, 1), -1);
}

static void lower_route(th_graph *g, const th_node *node, th_value *results)
{
    th_value scores = node->inputs[0], lowest = th_scalar(g, -INFINITY);
    int64_t n = th_dim(scores, 0), e = th_dim(scores, 1), k = th_dim(node->outputs[0], 1);
    if (n * k > MOST_LOWERED_ROWS) {
        th_graph_fail(g, "route: there are too many tokens; lower micro_batch_size");
        return;
    }
    scores = th_select(g, th_less(g, lowest, scores), scores, lowest); /* for NaN */
    th_value taken = th_zeros(g, scores->shape), choices = th_zeros(g, TH_SHAPE(n, k));
    for (int64_t round = 0; round < k; round++) {
        th_value choice = next_choice(g, scores, taken);
        th_value hot = th_one_hot(g, th_copy(g, th_reshape(g, choice, TH_SHAPE(n)), TH_I32), e);
        taken = th_add(g, taken, hot);
        th_value is_filled = th_less(g, th_iota(g, k), th_scalar(g, (double)round));
        choices = th_select(g, is_filled, choices, choice);
    }
    th_value experts = results[TH_ROUTE_EXPERTS] = th_copy(g, choices, TH_I32);

    th_value counts = th_transpose(g, th_sum(g, taken, 0)), ends = running_sums(g, counts);
    th_value before_first = th_transpose(g, th_shift(g, th_sub(g, ends, counts), -1));
    th_value places = th_add(g, running_sums(g, taken), before_first);
    places = th_mul(g, th_one_hot(g, experts, e), th_reshape(g, places, TH_SHAPE(n, 1, e)));
    th_value rows = th_copy(g, th_reshape(g, th_sum(g, places, -1), TH_SHAPE(n, k)), TH_I32);
    th_value owners = th_reshape(g, th_iota(g, n), TH_SHAPE(n, 1, 1));
    th_value tokens = th_scatter_add(g, th_zeros(g, TH_SHAPE(n * k, 1)), rows,
                                     th_broadcast(g, owners, TH_SHAPE(n, k, 1)));
    results[TH_ROUTE_ROWS] = rows;
    results[TH_ROUTE_TOKENS] = th_copy(g, tokens, TH_I32);
    results[TH_ROUTE_ENDS] = th_copy(g, th_reshape(g, ends, TH_SHAPE(e)), TH_I32);
}

const struct op route_op = {
    .info =
        {"route",
         {"scores[n,e]"},
         {"int experts[n,k]", "int rows[n,k]", "int tokens[m,1]", "int ends[e]"},
         "`experts[i]` lists the columns of the k highest of `scores[i]`, the highest first. Of "
         "equal scores the earlier comes first, and NaN counts as -infinity. The m = n k choices "
         "are then sorted by expert, and those of one expert by i. `rows[i,j]` is the place of "
         "a choice in that order, `tokens[rows[i,j]] = i`, and `ends[g]` counts the choices of "
         "experts 0 to g."},
    .lower = lower_route,
    .never_recomputed = true, /* scores that were rounded otherwise could choose other experts */
};
