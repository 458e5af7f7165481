/* Mixtures of experts: the ops that send each token through a few of many linear layers, and the
 * layer that is made of them. No token is ever dropped. */
#ifndef TRAINHOST_EXPERTS_H
#define TRAINHOST_EXPERTS_H

#include <trainhost/blocks.h>
#include <trainhost/text.h>

/* ---- Ops */

/* The outputs of TH_OP_ROUTE. A row is one token on its way through one expert. */
typedef struct th_routes {
    th_value experts, rows, tokens, ends;
} th_routes;

/* scores: [tokens, experts]. Each token takes the `active` highest. */
TH_API th_routes th_route(th_graph *g, th_value scores, int64_t active);
/* x: [tokens, width] -> [rows, width]: a token's copy for each of its experts. */
TH_API th_value th_dispatch(th_graph *g, th_routes routes, th_value x);
/* x: [rows, width] -> [tokens, width]: the sum of each token's rows. */
TH_API th_value th_combine(th_graph *g, th_routes routes, th_value x);
/* x: [rows, in]; weight: [experts, out, in]. LoRA may adapt it, as it does th_linear. */
TH_API th_value th_grouped_linear(th_graph *g, th_routes routes, th_value x, th_value weight);

/* ---- Counting parameters */

/* th_job_parameters, less the weight matrices of the experts that a token does not go through. */
TH_API int64_t th_job_active_parameters(const th_job *job);
/* "1,200 parameters", and then " (300 active)" if those are fewer. */
TH_API th_text th_parameters_text(int64_t all, int64_t active);

/* ---- The load-balancing loss, and the count of each expert's tokens */

/* The loss is weight * experts * the sum over experts of f * p. f is the share of tokens that chose
 * the expert, and p its mean probability, each over all the layers. */
typedef struct th_balance_spec {
    int64_t layers; /* of the model, with any that have no experts */
    double weight;  /* 0 for no loss */
    /* f and p are of each sequence's unmasked tokens, and the loss is a mean over sequences.
     * Otherwise they are of the global batch, without its padding. */
    bool by_sequence;
    TH_RESERVED(4);
} th_balance_spec;

typedef struct th_balance th_balance; /* it belongs to the graph */

/* Call these around a model's layers. The first gives null unless the graph is the loss of a
 * training. The second adds the loss, and the output TH_EXPERT_LOAD_OUTPUT; it takes null too. */
TH_API th_balance *th_begin_balance(th_graph *g, const th_balance_spec *spec,
                                    const th_tokens *tokens);
TH_API void th_end_balance(th_graph *g, const th_balance *balance);

/* ---- The layer */

typedef struct th_experts_spec {
    int64_t experts, active;
    int64_t shared;           /* further experts, which take every token with a weight of 1 */
    th_feed_forward_spec ffn; /* of each expert; `dropout` is on their sum, and there is no other */
    /* An expert's weight is its probability, by a softmax over all. If `normalized`, that is
     * divided by the sum of the chosen ones' and of null_bias. */
    bool normalized;
    double null_bias;
    th_initializer router_first;
    int64_t shared_width; /* 0 for that of the others */
    bool shared_gate;     /* a shared expert's weight is not 1, but a sigmoid of the token */
    TH_RESERVED(8);
} th_experts_spec;

/* In place of th_feed_forward_layer. In the scope "moe": router; up, any gate, and down, whose
 * weights are [experts, out, in]; and "shared/N/ffn". `balance` may be null. */
TH_API th_value th_experts_layer(th_graph *g, const th_experts_spec *spec, const th_tokens *tokens,
                                 th_value x, th_balance *balance, int64_t layer);

#endif
