/* A decoder-only transformer, as the Model Zoo's gpt2, gpt3 and llama define it. */
#ifndef PLUGINS_MODELS_GPT_GPT_H
#define PLUGINS_MODELS_GPT_GPT_H

#include "../common/activations.h"
#include "../common/mup.h"
#include "../common/positions.h"

/* The Model Zoo's name for the weights of the loss. It hides nothing from attention. */
#define LOSS_MASK "attention_mask"

struct dropouts {
    double embedding, attention, residual;
};

struct th_model {
    int64_t vocabulary, hidden, layers, heads, head_size, key_groups, filter;
    int64_t padding; /* a token, or -1 */
    int64_t window;  /* 0 for none */
    struct positions positions;
    bool documents; /* a row holds several, which do not see each other */
    struct mup mup;
    th_rate_group rate_groups[6];
    bool tied, embedding_norm, gated;
    bool projection_bias, attention_output_bias, ffn_bias, output_bias;
    bool head_norm; /* on each head of the queries and keys */
    struct norm norm, per_head;
    uint32_t activation;
    struct dropouts dropouts;
    struct token_loss loss;
    th_initializer embedding_first, head_first;
    struct block_initializers first;
};

/* ---- graph.c */

void gpt_build(const th_model *is, th_graph *g, th_build request);

/* ---- families.c, and its part rope.c */

enum { GPT2, LLAMA, MISTRAL, QWEN2, QWEN3 };
extern const th_family gpt_families[];
const th_family *nearest_family(const th_model *is);

void rope_import(th_arena *arena, const th_config *config, th_config *params, th_error *error);
void rope_export(const struct rotary *rotary, const th_config *params, th_arena *arena,
                 th_config *config, th_error *error);

/* ---- aliases.c */

extern const th_alias gpt_aliases[];

#endif
