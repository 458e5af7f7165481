/* Building from composites. ops.h says what each computes. */
#ifndef TRAINHOST_LAYERS_H
#define TRAINHOST_LAYERS_H

#include <trainhost/graph.h>

/* x: [..., in]; weight: [out, in]; bias: [out] or null. */
TH_API th_value th_linear(th_graph *g, th_value x, th_value weight, th_value bias);
/* The same for an output layer, which LoRA leaves alone, as it does that of th_output_loss. */
TH_API th_value th_logits(th_graph *g, th_value x, th_value weight, th_value bias);
/* From now on, th_logits and th_output_loss give this weight's logits a soft cap: each x becomes
 * cap * tanh(x / cap). th_linear and th_matmul, which would not, refuse it. 0 does nothing. */
TH_API void th_cap_logits(th_graph *g, th_value weight, double cap);
/* th_gather, but looking up the id `padding` gives the table no gradient. -1 for none. */
TH_API th_value th_embed(th_graph *g, th_value table, th_value ids, int64_t padding);
/* th_scatter_add, but the rows replace the base's, and no id in range repeats. No gradient. */
TH_API th_value th_scatter(th_graph *g, th_value base, th_value ids, th_value rows);
/* Over the last axis. flags: 0 or TH_NORM_RMS. bias may be null. */
TH_API th_value th_norm(th_graph *g, th_value x, th_value gain, th_value bias, double epsilon,
                        uint32_t flags);
/* kind: TH_RELU, TH_GELU... */
TH_API th_value th_activation(th_graph *g, th_value x, uint32_t kind);
/* x: [rows, ...]. A rate of 0 returns x. The scope picks the stream, as for th_random. */
TH_API th_value th_dropout(th_graph *g, th_value x, double rate);
/* The same for an x that is no part of the batch, such as a table. Every sample of a step gets the
 * same mask, and a row's does not depend on how many rows there are. */
TH_API th_value th_shared_dropout(th_graph *g, th_value x, double rate);
TH_API th_value th_sum_squares(th_graph *g, th_value x);

/* x: [batch, length, heads, size]; cos and sin: [length, size / 2], and not learned. */
TH_API th_value th_rope(th_graph *g, th_value x, th_value cos, th_value sin);

typedef struct th_attention_options {
    double scale;
    double dropout;
    bool causal;
    th_value offset;    /* int scalar, or null for 0 */
    th_value key_count; /* int [batch], or null for all */
    th_value positions; /* for a batch of 1 that is packed, as th_packed_positions; or null */
    int64_t window;     /* a query sees only keys less than this far away; or 0 for all */
    th_value slopes;    /* ALiBi's, [heads] and not learned; or null */
    /* For packed causal rows, int [queries, 2]: for each token, the first token and the length of a
     * prefix that its row shares with an earlier one, or zeros. Its positions go on from there. */
    th_value prefixes;
    /* A learned bias by relative position. `buckets` is int [2r + 1], from 0 to n - 1: the bucket
     * of each distance from -r to r, which is the key's place minus the query's. Greater distances
     * count as -r or r, and those of one bucket are consecutive. A scaled score gains the query's
     * number for its bucket, and the key's. */
    th_value buckets;
    th_value query_bias; /* [batch, heads, queries, n]; broadcast a table that all queries share */
    th_value key_bias;   /* [batch, heads, keys, n], or null */
    double cap;          /* a soft cap: a score s becomes cap * tanh(s / cap); or 0 for none */
    /* For decoding, int [batch]: which of the keys and values [slots, keys, groups, size] each row
     * uses. It needs causal, and an offset for each row, int [batch]. It has no gradient. */
    th_value slots;
    TH_RESERVED(3);
} th_attention_options;

/* query: [batch, queries, heads, size]; key and value: [batch, keys, groups, size]. */
TH_API th_value th_attention(th_graph *g, th_value query, th_value key, th_value value,
                             th_attention_options options);

/* A causal depthwise convolution. x: [batch, length, channels]; weight: [channels, taps].
 * `positions` is as in th_attention_options. flags: 0 or TH_CONV_SILU. */
TH_API th_value th_causal_conv(th_graph *g, th_value x, th_value weight, th_value positions,
                               uint32_t flags);

/* The gated delta rule. `inputs` is in the order of th_delta_input, up to the first state, which
 * has no gradient. `last_state` may be null. */
TH_API th_value th_delta_rule(th_graph *g, const th_value *inputs, th_value *last_state);

/* An output layer with its input. Its logits are x weight' + bias, but they are left to the
 * objective, since a loss can be had without ever holding all of them. */
typedef struct th_output_layer {
    th_value x, weight;
    th_value bias; /* or null */
    /* A soft cap on the logits, or 0. The core passes it to th_cap_logits, so an objective that
     * calls th_logits or th_output_loss need do nothing about it. */
    double cap;
    TH_RESERVED(3);
} th_output_layer;

typedef struct th_output_sums {
    th_value loss;    /* the sum of weight * cross-entropy */
    th_value correct; /* the sum of the weights of the rows predicted rightly */
} th_output_sums;

/* x: [..., in]; labels and weights: [...]. It costs least when `loss` is a term of the training
 * loss as it is, so put any factor into the weights. */
TH_API th_output_sums th_output_loss(th_graph *g, th_value x, th_value weight, th_value bias,
                                     th_value labels, th_value weights);

typedef struct th_log_probs {
    th_value of_labels; /* weight * log softmax(logits / temperature)[label] */
    th_value entropy;   /* weight * the entropy of that softmax; it has no gradient */
} th_log_probs;

/* A number for each token, without holding whole logits. layer.x: [..., in]; labels, weights and
 * both results: [...]. Give the tokens that do not count a weight of 0: they cost nothing on the
 * host. The soft cap comes before the temperature. */
TH_API th_log_probs th_token_log_probs(th_graph *g, th_output_layer layer, th_value labels,
                                       th_value weights, double temperature);

/* The models may differ in width, vocabulary, bias and soft cap. The teacher gets no gradient, and
 * its output layer no adapter. */
typedef struct th_distillation {
    th_output_layer student, teacher; /* each x: [..., its own width] */
    th_value labels, label_weights;   /* [...]: for the cross-entropy, as in th_output_loss */
    th_value teacher_weights;         /* [...]: for the divergence */
    /* The rest apply to the divergence alone. */
    double temperature; /* divides both models' capped logits; the loss gets no factor from it */
    /* As in TRL. With p for the teacher and q for the student, 0 is KL(p | q) and 1 is KL(q | p).
     * Between them it is beta KL(p | m) + (1 - beta) KL(q | m), for m = beta p + (1 - beta) q. */
    double beta;
    int64_t classes; /* both softmaxes are over so many, the first; 0 for all that both have */
    TH_RESERVED(4);
} th_distillation;

/* Sums over the rows. Only `loss` has a gradient. */
typedef struct th_distillation_sums {
    th_value loss;          /* the next two, added */
    th_value cross_entropy; /* of label_weights * cross-entropy */
    th_value divergence;    /* of teacher_weights * divergence */
    th_value correct;       /* of the label_weights of the rows predicted rightly */
} th_distillation_sums;

/* The student's logits are computed once for both terms, and whole logits never exist. As with
 * th_output_loss, put any factor into the weights. */
TH_API th_distillation_sums th_distillation_loss(th_graph *g, th_distillation spec);

/* Assigns both moments, and returns the new weight. `inputs` is in the order of th_adam_input. It
 * ends before TH_ADAM_DITHER, unless the moments are TH_Q8. */
TH_API th_value th_adam(th_graph *g, const th_value *inputs, double beta1, double beta2);

#endif
