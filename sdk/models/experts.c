/* A feed-forward layer of experts: a router picks a few of them for each token, and weighs them. */
#include "balance.h"

/* What the three linear layers of the experts share. */
struct experts {
    const th_experts_spec *spec;
    th_routes routes;
};

static th_value softmax(th_graph *g, th_value x)
{
    th_value powers = th_exp(g, th_sub(g, x, th_detach(g, th_largest(g, x, -1))));
    return th_div(g, powers, th_sum(g, powers, -1));
}

/* x: [tokens, active, 1], a number for each choice -> [rows, 1] */
static th_value sort_choices(th_graph *g, th_routes routes, th_value x)
{
    return th_scatter_add(g, th_zeros(g, routes.tokens->shape), routes.rows, x);
}

static th_value experts_of_rows(th_graph *g, th_routes routes)
{
    th_shape choices = TH_SHAPE(th_dim(routes.rows, 0), th_dim(routes.rows, 1), 1);
    th_value sorted =
        sort_choices(g, routes, th_reshape(g, th_copy(g, routes.experts, TH_F32), choices));
    return th_copy(g, th_reshape(g, sorted, TH_SHAPE(th_dim(sorted, 0))), TH_I32);
}

static th_value linear(th_graph *g, const struct experts *e, const char *name, th_value x,
                       int64_t out, th_initializer first)
{
    th_enter(g, "%s", name);
    if (first.distribution == TH_IDENTITY)
        th_graph_fail(g, "experts cannot start from the initializer eye; choose a random one");
    first.fan_in /= (double)out; /* the graph takes the first axis for the rows */
    first.fan_out *= (double)out / (double)e->spec->experts;
    th_value weight = th_weight(g, "weight", TH_SHAPE(e->spec->experts, out, th_dim(x, -1)), first);
    th_value y = th_grouped_linear(g, e->routes, x, weight);
    if (!e->spec->ffn.biased)
        return th_leave(g, y);
    /* One vector, or Muon and Adafactor would take the experts' biases for a matrix. */
    th_value bias =
        th_reshape(g, th_bias(g, true, e->spec->experts * out), TH_SHAPE(e->spec->experts, out));
    return th_leave(g, th_add(g, y, th_gather(g, bias, experts_of_rows(g, e->routes))));
}

/* Sets the routes, and returns the weight of each row, [rows, 1]. x: [tokens, hidden] */
static th_value route(th_graph *g, struct experts *e, th_value x, th_balance *balance,
                      int64_t layer)
{
    const th_experts_spec *spec = e->spec;
    int64_t tokens = th_dim(x, 0);
    th_enter(g, "router");
    th_value weight =
        th_weight(g, "weight", TH_SHAPE(spec->experts, th_dim(x, 1)), spec->router_first);
    th_value logits = th_logits(g, x, weight, NULL), probabilities = softmax(g, logits);
    e->routes = th_route(g, logits, spec->active);
    th_value chosen = th_one_hot(g, e->routes.experts, spec->experts);
    if (balance)
        note_routing(g, balance, layer, probabilities, chosen);
    probabilities = th_reshape(g, probabilities, TH_SHAPE(tokens, 1, spec->experts));
    th_value weights = th_sum(g, th_mul(g, chosen, probabilities), -1);
    if (spec->normalized)
        weights = th_div(g, weights, th_shift(g, th_sum(g, weights, 1), spec->null_bias));
    return th_leave(g, sort_choices(g, e->routes, weights));
}

/* x: [rows, hidden]. The last layer is linear, so without a bias the weights can apply on whichever
 * side of it is narrower. */
static th_value run_experts(th_graph *g, const struct experts *e, th_value x, th_value weights)
{
    const th_feed_forward_spec *ffn = &e->spec->ffn;
    int64_t hidden = th_dim(x, 1);
    th_value up = linear(g, e, "up", x, ffn->width, ffn->first);
    if (ffn->gated) {
        th_value gate = linear(g, e, "gate", x, ffn->width, ffn->first);
        x = th_mul(g, up, th_activate(g, gate, ffn->activation));
    } else {
        x = th_activate(g, up, ffn->activation);
    }
    if (ffn->width <= hidden && !ffn->biased)
        return linear(g, e, "down", th_mul(g, x, weights), hidden, ffn->output_first);
    return th_mul(g, linear(g, e, "down", x, hidden, ffn->output_first), weights);
}

static th_value shared_expert(th_graph *g, const th_experts_spec *spec, const th_tokens *tokens,
                              th_value x)
{
    th_feed_forward_spec ffn = spec->ffn;
    ffn.width = spec->shared_width ? spec->shared_width : ffn.width;
    ffn.dropout = ffn.inner_dropout = 0;
    th_value y = th_feed_forward_layer(g, &ffn, tokens, x);
    if (!spec->shared_gate)
        return y;
    th_value gate = th_linear_layer(g, "gate", x, 1, false, spec->router_first);
    return th_mul(g, y, th_activate(g, gate, th_activation_named("sigmoid", NULL)));
}

th_value th_experts_layer(th_graph *g, const th_experts_spec *spec, const th_tokens *tokens,
                          th_value x, th_balance *balance, int64_t layer)
{
    int64_t hidden = th_dim(x, -1);
    struct experts e = {spec};
    th_enter(g, "moe");
    th_value y = th_reshape(g, x, TH_SHAPE(th_elements(x->shape) / hidden, hidden));
    th_value weights = route(g, &e, y, balance, layer);
    y = run_experts(g, &e, th_dispatch(g, e.routes, y), weights);
    y = th_reshape(g, th_combine(g, e.routes, y), x->shape);

    for (int number = 0; number < spec->shared; number++) {
        th_enter(g, "shared/%d", number);
        y = th_leave(g, th_add(g, y, shared_expert(g, spec, tokens, x)));
    }
    bool training = tokens->request.purpose == TH_TRAIN;
    return th_leave(g, th_dropout_layer(g, y, training ? spec->ffn.dropout : 0));
}
