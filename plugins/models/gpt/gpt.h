/* A decoder-only transformer, as the Model Zoo's gpt2, gpt3 and llama define it. */
#ifndef PLUGINS_MODELS_GPT_GPT_H
#define PLUGINS_MODELS_GPT_GPT_H

#include "../common/mup.h"
#include "../common/positions.h"

struct th_model {
    int64_t vocabulary, hidden, layers;
    int64_t padding; /* a token, or -1 */
    struct positions positions;
    bool documents; /* a row holds several, which do not see each other */
    struct mup mup;
    th_rate_group rate_groups[6];
    bool tied, embedding_norm, output_bias;
    double embedding_dropout;
    th_norm_spec norm;
    th_attention_spec attention;
    th_feed_forward_spec ffn;
    th_initializer embedding_first, head_first;
};

/* ---- graph.c */

th_value gpt_forward(const th_model *m, th_graph *g, const th_tokens *given);
th_output_layer gpt_output_layer(const th_model *m, th_graph *g, th_value hidden);

/* ---- families/ */

extern const th_family gpt2_family, llama_family, mistral_family, qwen2_family, qwen3_family;

/* ---- presets.c */

extern const th_preset gpt_presets[];

/* ---- aliases.c */

extern const th_alias gpt_aliases[];

#endif
