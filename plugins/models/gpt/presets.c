/* Named decoders: the shapes of published models, for sizing a run with no download. */
#include "gpt.h"

/* clang-format off */
#define SHAPE(vocabulary, positions, hidden, layers, heads, filter) \
    "vocab_size: " #vocabulary ", max_position_embeddings: " #positions ", hidden_size: " #hidden \
    ", num_hidden_layers: " #layers ", num_heads: " #heads ", filter_size: " #filter ", "
#define GROUPS(count) \
    "attention_module: multiquery_attention, extra_attention_params: {num_kv_groups: " #count "}, "
#define UNTIED "share_embedding_weights: false, "

#define ROTARY_KEYS \
    "norm_type: rmsnorm, position_embedding_type: rotary, dropout_rate: 0, " \
    "use_ffn_bias_in_attention: false, use_ffn_bias: false, "
#define LLAMA ROTARY_KEYS "nonlinearity: swiglu, use_projection_bias_in_attention: false, "
#define HEAD_NORM "attention_qk_norm_layer: rmsnorm, attention_qk_norm_eps: 1e-6, "
#define QWEN3 LLAMA HEAD_NORM "layer_norm_epsilon: 1e-6, rope_theta: 1000000, "
#define QWEN3_5 \
    LLAMA HEAD_NORM UNTIED "layer_norm_epsilon: 1e-6, rope_theta: 10000000, rotary_dim: 64, " \
    "zero_centered_gamma: true, attn_output_gate: true, " \
    "layer_types: [linear_attention, linear_attention, linear_attention, full_attention], " \
    "linear_num_key_heads: 16, linear_num_value_heads: 32, linear_key_head_dim: 128, " \
    "linear_value_head_dim: 128, linear_conv_kernel_dim: 4, "
#define OLMO2 \
    LLAMA HEAD_NORM UNTIED "attention_qk_norm_across_heads: true, norm_after: true, " \
    "layer_norm_epsilon: 1e-6, rope_theta: 500000, "
#define GRANITE \
    LLAMA "embeddings_scale: 12, residual_multiplier: 0.22, attention_type: dot_product, " \
    "attention_logits_alpha: 0.015625, "
#define PYTHIA \
    UNTIED "position_embedding_type: rotary, use_parallel_residual: true, dropout_rate: 0, "

/* Gemma multiplies its embeddings by the root of hidden_size. */
#define GEMMA(root) \
    ROTARY_KEYS "nonlinearity: geglu_tanh, use_projection_bias_in_attention: false, " \
    "zero_centered_gamma: true, norm_first_sandwich: true, layer_norm_epsilon: 1e-6, " \
    "embeddings_scale: " #root ", "
#define GEMMA2(root) \
    GEMMA(root) "attention_logit_softcapping: 50, final_logit_softcapping: 30, " \
    "attention_sliding_window_length: 4096, layer_types: [sliding_attention, full_attention], "
#define GEMMA3(root) \
    GEMMA(root) HEAD_NORM GROUPS(1) "attention_inner_dim: 1024, rope_theta: 1000000, " \
    "rope_local_base_freq: 10000, attention_sliding_window_length: 512, " \
    "layer_types: [sliding_attention, sliding_attention, sliding_attention, sliding_attention, " \
    "sliding_attention, full_attention], "

const th_preset gpt_presets[] = {
    {"gpt-mini", "{" SHAPE(256, 256, 256, 4, 4, 1024) "}"},
    {"gpt2-124m", "{" SHAPE(50257, 1024, 768, 12, 12, 3072) "}"},
    {"gpt2-355m", "{" SHAPE(50257, 1024, 1024, 24, 16, 4096) "}"},
    {"gpt2-774m", "{" SHAPE(50257, 1024, 1280, 36, 20, 5120) "}"},
    {"gpt2-1558m", "{" SHAPE(50257, 1024, 1600, 48, 25, 6400) "}"},

    {"llama", "{" LLAMA "}", .defining_keys = "norm_type|nonlinearity|position_embedding_type"},
    {"llama-135m", "{" LLAMA SHAPE(49152, 2048, 576, 30, 9, 1536) GROUPS(3) "}"},
    {"llama-7b", "{" LLAMA SHAPE(32000, 2048, 4096, 32, 32, 11008) UNTIED "}"},
    {"llama3-8b", "{" LLAMA SHAPE(128256, 8192, 4096, 32, 32, 14336) GROUPS(8) UNTIED
     "rope_theta: 500000}"},
    {"llama3-70b", "{" LLAMA SHAPE(128256, 8192, 8192, 80, 64, 28672) GROUPS(8) UNTIED
     "rope_theta: 500000}"},

    {"mistral-7b", "{" LLAMA SHAPE(32000, 32768, 4096, 32, 32, 14336) GROUPS(8) UNTIED
     "attention_sliding_window_length: 4096}"},
    {"mixtral-8x7b", "{" LLAMA SHAPE(32000, 32768, 4096, 32, 32, 14336) GROUPS(8) UNTIED
     "rope_theta: 1000000, moe_params: {num_experts: 8, top_k: 2}}"},

    {"qwen2.5-7b", "{" ROTARY_KEYS SHAPE(152064, 131072, 3584, 28, 28, 18944) GROUPS(4) UNTIED
     "nonlinearity: swiglu, layer_norm_epsilon: 1e-6, rope_theta: 1000000}"},
    {"qwen3-0.6b", "{" QWEN3 SHAPE(151936, 40960, 1024, 28, 16, 3072) GROUPS(8)
     "attention_inner_dim: 2048}"},
    {"qwen3-8b", "{" QWEN3 SHAPE(151936, 40960, 4096, 36, 32, 12288) GROUPS(8) UNTIED "}"},
    {"qwen3-30b-a3b", "{" QWEN3 SHAPE(151936, 40960, 2048, 48, 32, 6144) GROUPS(4) UNTIED
     "attention_inner_dim: 4096, "
     "moe_params: {num_experts: 128, top_k: 8, expert_filter_size: 768, "
     "expert_weighting_normalization: true}}"},
    {"qwen3.5-9b", "{" QWEN3_5 SHAPE(248320, 262144, 4096, 32, 16, 12288) GROUPS(4) "}"},
    {"qwen3.5-35b-a3b", "{" QWEN3_5 SHAPE(248320, 262144, 2048, 40, 16, 512) GROUPS(2)
     "attention_inner_dim: 4096, moe_params: {num_experts: 256, top_k: 8, "
     "num_shared_experts: 1, shared_expert_filter_size: 512, shared_expert_gate: true}}"},

    {"gemma2-2b", "{" GEMMA2(48) SHAPE(256000, 8192, 2304, 26, 8, 9216) GROUPS(4)
     "attention_inner_dim: 2048}"},
    {"gemma2-9b", "{" GEMMA2(59.86651818838306) SHAPE(256000, 8192, 3584, 42, 16, 14336) GROUPS(8)
     "attention_inner_dim: 4096}"},
    {"gemma3-270m", "{" GEMMA3(25.298221281347036) SHAPE(262144, 32768, 640, 18, 4, 2048) "}"},
    {"gemma3-1b", "{" GEMMA3(33.94112549695428) SHAPE(262144, 32768, 1152, 26, 4, 6912) "}"},

    {"phi3-mini", "{" LLAMA SHAPE(32064, 4096, 3072, 32, 32, 8192) UNTIED
     "attention_sliding_window_length: 2047}"},
    {"phi4-14b", "{" LLAMA SHAPE(100352, 16384, 5120, 40, 40, 17920) GROUPS(10) UNTIED
     "rope_theta: 250000}"},

    {"smollm3-3b", "{" LLAMA SHAPE(128256, 65536, 2048, 36, 16, 11008) GROUPS(4)
     "layer_norm_epsilon: 1e-6, rope_theta: 5000000, no_rope_layers: [1, 1, 1, 0]}"},

    {"granite3-2b", "{" GRANITE SHAPE(49155, 131072, 2048, 40, 32, 8192) GROUPS(8)
     "logits_scaling: 8, rope_theta: 5000000}"},
    {"granite3-1b-a400m", "{" GRANITE SHAPE(49155, 131072, 1024, 24, 16, 512) GROUPS(8)
     "logits_scaling: 6, rope_theta: 1500000, layer_norm_epsilon: 1e-6, "
     "moe_params: {num_experts: 32, top_k: 8}}"},

    {"olmo2-1b", "{" OLMO2 SHAPE(100352, 4096, 2048, 16, 16, 8192) "}"},
    {"olmo2-7b", "{" OLMO2 SHAPE(100352, 4096, 4096, 32, 32, 11008) "}"},

    {"pythia-70m", "{" PYTHIA SHAPE(50304, 2048, 512, 6, 8, 2048) "rotary_dim: 16}"},
    {"pythia-6.9b", "{" PYTHIA SHAPE(50432, 2048, 4096, 32, 32, 16384) "rotary_dim: 32}"},
    {0},
};
/* clang-format on */
