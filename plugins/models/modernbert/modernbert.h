/* ModernBERT: an encoder with pre-norm blocks, RoPE, GeGLU, and local attention in most layers. */
#ifndef PLUGINS_MODELS_MODERNBERT_MODERNBERT_H
#define PLUGINS_MODELS_MODERNBERT_MODERNBERT_H

#include <trainhost/blocks.h>

struct th_model {
    int64_t vocabulary, padding; /* -1 for no padding token */
    int64_t hidden, layers;
    th_norm_spec norm;
    th_attention_spec attention; /* of a global layer */
    th_feed_forward_spec ffn;
    int64_t global_every, local_window;
    double global_theta, local_theta;
    double embedding_dropout;

    /* The prediction head, which comes before the output layer of every task but `embed` */
    uint32_t head_activation;
    bool head_bias;
    bool heads_tokens; /* the task has an output for each token, so `forward` ends with the head */
    bool pools_mean;   /* else the first token stands for its sequence */

    /* The output layer for masked words */
    bool tied, output_bias;
};

/* ---- graph.c */

th_value modernbert_forward(const th_model *m, th_graph *g, const th_tokens *tokens);
th_output_layer modernbert_output_layer(const th_model *m, th_graph *g, th_value hidden);
th_value modernbert_pool(const th_model *m, th_graph *g, const th_tokens *tokens, th_value hidden);
th_output_layer modernbert_task_layer(const th_model *m, th_graph *g, th_value x, int64_t outputs);

/* ---- family.c */

extern const th_family modernbert_family;

#endif
