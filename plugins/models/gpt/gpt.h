/* A decoder-only transformer, as the Model Zoo's gpt2, gpt3 and llama define it. */
#ifndef PLUGINS_MODELS_GPT_GPT_H
#define PLUGINS_MODELS_GPT_GPT_H

#include "rotary.h"

struct dropouts {
    double embedding, attention, residual;
};

struct th_model {
    int64_t vocabulary, positions, hidden, layers, heads, key_groups, filter;
    bool rotates; /* rotary positions, not learned ones */
    struct rotary rotary;
    bool tied, embedding_norm, gated;
    bool projection_bias, attention_output_bias, ffn_bias, output_bias;
    uint32_t norm, activation;
    double epsilon, attention_scale;
    struct dropouts dropouts;
    bool loss_per_token;
    double loss_weight;
    th_initializer embedding_first, inner_first, residual_first, head_first;
};

void gpt_build(const th_model *is, th_graph *g, th_build request);

#endif
