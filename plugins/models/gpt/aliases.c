/* What the Model Zoo calls a GPT's weights. */
#include "gpt.h"

#define TABLES "model.embedding_layer."
#define LAYER "model.transformer_decoder.layers.#."

const th_alias gpt_aliases[] = {
    {"embedding/tokens", TABLES "word_embeddings.weight"},
    {"embedding/positions", TABLES "position_embeddings.embed.weight"},
    {"embedding/norm", "model.embedding_ln_f"},
    {"block/#/attention_norm", LAYER "norm1"},
    {"block/#/attention/query", LAYER "self_attn.proj_q_dense_layer"},
    {"block/#/attention/key", LAYER "self_attn.proj_k_dense_layer"},
    {"block/#/attention/value", LAYER "self_attn.proj_v_dense_layer"},
    {"block/#/attention/query_norm", LAYER "self_attn.q_norm"},
    {"block/#/attention/key_norm", LAYER "self_attn.k_norm"},
    {"block/#/attention/output", LAYER "self_attn.proj_output_dense_layer"},
    /* The Model Zoo has no linear attention. These put its matrices in attention's rate group. */
    {"block/#/linear_attention/qkv", LAYER "self_attn.proj_qkv_dense_layer"},
    {"block/#/linear_attention/step", LAYER "self_attn.proj_step_dense_layer"},
    {"block/#/linear_attention/beta", LAYER "self_attn.proj_beta_dense_layer"},
    {"block/#/linear_attention/gate", LAYER "self_attn.proj_gate_dense_layer"},
    {"block/#/linear_attention/output", LAYER "self_attn.proj_output_dense_layer"},
    {"block/#/attention_post_norm", LAYER "norm1_post"},
    {"block/#/ffn_norm", LAYER "norm3"},
    {"block/#/ffn_post_norm", LAYER "norm3_post"},
    {"block/#/ffn/up", LAYER "ffn.ffn.0.linear_layer"},
    {"block/#/ffn/gate", LAYER "ffn.ffn.0.linear_layer_for_glu"},
    {"block/#/ffn/down", LAYER "ffn.ffn.1.linear_layer"},
    {"block/#/moe/router", LAYER "ffn.gate"},
    /* It has a module for each expert. These names keep all of them in the dense layer's groups. */
    {"block/#/moe/up", LAYER "ffn.experts.ffn.ffn.0.linear_layer"},
    {"block/#/moe/gate", LAYER "ffn.experts.ffn.ffn.0.linear_layer_for_glu"},
    {"block/#/moe/down", LAYER "ffn.experts.ffn.ffn.1.linear_layer"},
    {"block/#/moe/shared/#/ffn/up", LAYER "ffn.experts.ffn.ffn.0.linear_layer"},
    {"block/#/moe/shared/#/ffn/gate", LAYER "ffn.experts.ffn.ffn.0.linear_layer_for_glu"},
    {"block/#/moe/shared/#/ffn/down", LAYER "ffn.experts.ffn.ffn.1.linear_layer"},
    {"final_norm", "model.ln_f"},
    {"head", "model.lm_head"},
    {0},
};
