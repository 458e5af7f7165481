/* BERT's encoder, as the Model Zoo defines it, with its pooler and its layer for masked words. */
#ifndef PLUGINS_MODELS_BERT_BERT_H
#define PLUGINS_MODELS_BERT_BERT_H

#include "../common/mup.h"
#include "../common/positions.h"

struct relative {
    enum { NOT_RELATIVE, RELATIVE_BIAS, DISENTANGLED } kind;
    int64_t buckets;      /* of both directions together */
    bool logarithmic;     /* else each distance has its own */
    int64_t max_distance; /* from about here on, all share the last */
};

struct th_model {
    int64_t vocabulary, first_position, segments, padding;
    int64_t hidden, layers;
    th_norm_spec norm;
    th_attention_spec attention;
    th_feed_forward_spec ffn;
    struct positions positions;
    struct relative relative;
    struct mup mup;
    th_rate_group rate_groups[6];
    th_initializer first; /* of the weights outside the blocks and the pooler */
    double embedding_dropout, pooler_dropout;
    uint32_t pooler_activation;

    /* The output layer of a task, which in pre-training is that of the next sentence */
    th_initializer task_first;
    bool task_bias;

    /* The output layer for masked words */
    bool tied, transform_bias, output_bias;
    uint32_t transform_activation;
};

/* ---- graph.c */

th_value bert_forward(const th_model *m, th_graph *g, const th_tokens *tokens);
th_output_layer bert_output_layer(const th_model *m, th_graph *g, th_value hidden);
th_value bert_pool(const th_model *m, th_graph *g, const th_tokens *tokens, th_value hidden);
th_output_layer bert_task_layer(const th_model *m, th_graph *g, th_value x, int64_t outputs);

/* ---- relative.c */

void read_relative(const th_config *params, struct relative *is, th_error *error);
/* Gives the attention layers of one graph their relative positions, if they have any. */
void add_relative(th_graph *g, const th_model *m, const th_tokens *tokens,
                  th_attention_spec *attention);

/* ---- families/ */

extern const th_family bert_family, roberta_family, xlm_roberta_family, distilbert_family;
extern const th_family mpnet_family, deberta_v2_family;

/* ---- aliases.c */

extern const th_alias pretraining_aliases[], task_aliases[];

#endif
