/* A decoder-only transformer, as the Model Zoo's gpt2, gpt3 and llama define it. */
#ifndef PLUGINS_MODELS_GPT_GPT_H
#define PLUGINS_MODELS_GPT_GPT_H

#include "../common/mup.h"
#include "../common/positions.h"

#include <trainhost/experts.h>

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
    const th_config *moe; /* moe_params, or null */
    th_experts_spec experts;
    th_balance_spec balance;
    th_initializer embedding_first, head_first;
};

/* ---- experts.c */

extern const th_key moe_keys[];

/* After the feed-forward layer has been read, with its initializers. */
void read_experts(const th_config *params, th_model *m, th_error *error);
bool has_experts(const th_model *m, int layer);
int count_expert_layers(const th_model *m);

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
