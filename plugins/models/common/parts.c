/* Layers that make their own weights, and the loss over tokens. */
#include "parts.h"

th_value bias(th_graph *g, bool wanted, int64_t size)
{
    return wanted ? th_undecayed_weight(g, "bias", TH_SHAPE(size), th_filled(0)) : NULL;
}

th_value linear(th_graph *g, const char *name, th_value x, int64_t out, bool biased,
                th_initializer first)
{
    th_enter(g, "%s", name);
    th_value weight = th_weight(g, "weight", TH_SHAPE(out, th_dim(x, -1)), first);
    return th_leave(g, th_linear(g, x, weight, bias(g, biased, out)));
}

th_value normalise(th_graph *g, struct norm how, const char *name, th_value x)
{
    int64_t size = th_dim(x, -1);
    th_enter(g, "%s", name);
    th_value gain =
        (how.decays ? th_weight : th_undecayed_weight)(g, "weight", TH_SHAPE(size), th_filled(1));
    return th_leave(
        g, th_norm(g, x, gain, bias(g, !how.rms, size), how.epsilon, how.rms ? TH_NORM_RMS : 0));
}

th_value dropout(th_graph *g, th_value x, double rate)
{
    th_enter(g, "dropout");
    return th_leave(g, th_dropout(g, x, rate));
}

th_value times(th_graph *g, th_value x, double factor)
{
    return x && factor != 1 ? th_scale(g, x, factor) : x;
}

th_shape token_shape(th_build request)
{
    return request.tokens ? TH_SHAPE(request.tokens, 1) : TH_SHAPE(request.rows, request.length);
}

th_value split_heads(th_graph *g, th_build request, th_value x, int64_t heads)
{
    int64_t tokens = request.tokens;
    return th_reshape(g, x,
                      TH_SHAPE(tokens ? 1 : th_dim(x, 0), tokens ? tokens : th_dim(x, 1), heads,
                               th_dim(x, -1) / heads));
}

th_value add_token_loss(th_graph *g, th_purpose purpose, struct token_loss loss, th_value x,
                        struct head head, th_value labels)
{
    th_value mask = th_weights_field(g, loss.mask, labels->shape);
    th_value share = th_scale(g, th_share(g, loss.mean_over), loss.weight);
    if (purpose == TH_TRAIN) {
        th_value weights = th_mul(g, mask, share);
        th_output_sums sums = th_output_loss(g, x, head.weight, head.bias, labels, weights);
        th_loss(g, sums.loss, loss.mean_over);
        return weights;
    }
    th_output_sums sums = th_output_loss(g, x, head.weight, head.bias, labels, mask);
    th_loss(g, th_mul(g, sums.loss, share), loss.mean_over);
    th_value per_token = th_share(g, loss.mask);
    th_metric(g, "accuracy", TH_ROLE_MEAN, th_mul(g, sums.correct, per_token), loss.mask);
    th_metric(g, "perplexity", TH_ROLE_EXP_MEAN, th_mul(g, sums.loss, per_token), loss.mask);
    return NULL;
}
