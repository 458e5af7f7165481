/* The tables, as of llama.cpp b9222. */
#include "architectures.h"

#define MODULES(...) ((const struct module *const[]){__VA_ARGS__, NULL})
#define ATTENTION "block/#/attention/"
#define LINEAR "block/#/linear_attention/"
#define SHARED "block/#/moe/shared/0/"

static const struct module usual[] = {
    {"embedding/tokens", "token_embd", BARE | EMBEDDING},
    {"embedding/positions", "position_embd", BARE | EMBEDDING | EXACT | POSITIONS},
    {"block/#/attention_norm", "blk.#.attn_norm", GAIN},
    {ATTENTION "query", "blk.#.attn_q", ROTATED | QUERY, QKV_BIAS},
    {ATTENTION "key", "blk.#.attn_k", ROTATED, QKV_BIAS},
    {ATTENTION "value", "blk.#.attn_v", 0, QKV_BIAS},
    {ATTENTION "query_norm", "blk.#.attn_q_norm", GAIN | ROTATED | QUERY_NORM},
    {ATTENTION "key_norm", "blk.#.attn_k_norm", GAIN | ROTATED},
    {ATTENTION "output", "blk.#.attn_output", 0, OUTPUT_BIAS},
    {"block/#/attention_post_norm", "blk.#.post_attention_norm", GAIN},
    {"block/#/ffn_norm", "blk.#.ffn_norm", GAIN},
    {"block/#/ffn/gate", "blk.#.ffn_gate", 0, FFN_BIAS},
    {"block/#/ffn/up", "blk.#.ffn_up", 0, FFN_BIAS},
    {"block/#/ffn/down", "blk.#.ffn_down", 0, FFN_BIAS},
    {"block/#/moe/router", "blk.#.ffn_gate_inp", EXACT},
    {"block/#/moe/gate", "blk.#.ffn_gate_exps", 0, FFN_BIAS},
    {"block/#/moe/up", "blk.#.ffn_up_exps", 0, FFN_BIAS},
    {"block/#/moe/down", "blk.#.ffn_down_exps", 0, FFN_BIAS},
    {"block/#/ffn_post_norm", "blk.#.post_ffw_norm", GAIN},
    {"final_norm", "output_norm", GAIN | FINAL_NORM},
    {"head", "output"},
    {0},
};

static const struct module fused_attention[] = {
    {ATTENTION "query", "blk.#.attn_qkv", ROTATED | QUERY, QKV_BIAS},
    {ATTENTION "key", "blk.#.attn_qkv", JOINED | ROTATED, QKV_BIAS},
    {ATTENTION "value", "blk.#.attn_qkv", JOINED, QKV_BIAS},
    {0},
};

static const struct module fused_ffn[] = {
    {"block/#/ffn/gate", "blk.#.ffn_up", 0, FFN_BIAS},
    {"block/#/ffn/up", "blk.#.ffn_up", JOINED, FFN_BIAS},
    {0},
};

static const struct module hybrid[] = {
    {ATTENTION "query", "blk.#.attn_q", ROTATED | GATED, QKV_BIAS},
    {LINEAR "qkv", "blk.#.attn_qkv", VALUE_ROWS},
    {LINEAR "conv", "blk.#.ssm_conv1d", VALUE_ROWS | EXACT},
    {LINEAR "step", "blk.#.ssm_alpha", HEAD_ROWS},
    {LINEAR "step_bias", "blk.#.ssm_dt.bias", HEAD_ROWS | BARE | WHOLE_NAME},
    {LINEAR "log_rate", "blk.#.ssm_a", HEAD_ROWS | BARE | WHOLE_NAME | NEGATIVE_EXP},
    {LINEAR "beta", "blk.#.ssm_beta", HEAD_ROWS},
    {LINEAR "norm", "blk.#.ssm_norm"},
    {LINEAR "gate", "blk.#.attn_gate", VALUE_ROWS},
    {LINEAR "output", "blk.#.ssm_out", VALUE_COLUMNS},
    {"block/#/ffn_norm", "blk.#.post_attention_norm", GAIN},
    {SHARED "gate", "blk.#.ffn_gate_inp_shexp", EXACT},
    {SHARED "ffn/gate", "blk.#.ffn_gate_shexp", 0, FFN_BIAS},
    {SHARED "ffn/up", "blk.#.ffn_up_shexp", 0, FFN_BIAS},
    {SHARED "ffn/down", "blk.#.ffn_down_shexp", 0, FFN_BIAS},
    {0},
};

static const struct module encoder[] = {
    {"embedding/segments", "token_types", BARE | EMBEDDING | EXACT | TOKEN_TYPES},
    {"embedding/norm", "token_embd_norm"},
    {"block/#/attention_norm", "blk.#.attn_output_norm"},
    {"block/#/ffn_norm", "blk.#.layer_output_norm"},
    {0},
};

/* llama.cpp has only the tanh form of GELU, and takes it for the exact one too. */
#define GELU "[gelu, gelu_new, gelu_fast]\n"
#define ROTARY "position_embedding_type: rotary\n"
#define RMS ROTARY "norm_type: rmsnorm\n"
#define LLAMA RMS "nonlinearity: swiglu\n"
#define QK_NORM "attention_qk_norm_layer: rmsnorm\n"
#define GEMMA RMS "nonlinearity: [geglu_tanh, geglu]\nnorm_first_sandwich: true\n"
#define QWEN3_5 LLAMA QK_NORM "attn_output_gate: true\n"

#define LIKE_LLAMA (QKV_BIAS | OUTPUT_BIAS | FREE_HEAD_SIZE | ROPE_FREQS | LONGROPE)
#define LIKE_QWEN3 (QKV_BIAS | FREE_HEAD_SIZE | ROPE_HALVES)
#define LIKE_QWEN3_5                                                                               \
    (FREE_HEAD_SIZE | ROPE_HALVES | PARTIAL_ROPE | LINEAR_ATTENTION | OLLAMA_ENGINE)

#define LINEAR_KEYS                                                                                \
    "linear_num_key_heads|linear_num_value_heads|linear_key_head_dim|linear_value_head_dim|"       \
    "linear_conv_kernel_dim"

/* A model that its family's architecture cannot express gets the first here that can. */
const struct architecture architectures[] = {
    {"llama", "llama|mistral", LIKE_LLAMA | FFN_BIAS, LLAMA, "", MODULES(usual)},
    {"llama", "mixtral", LIKE_LLAMA | EXPERTS, LLAMA, "moe_params", MODULES(usual)},
    {"granite", "granite", LIKE_LLAMA | FFN_BIAS | MULTIPLIERS, LLAMA, "residual_multiplier",
     MODULES(usual)},
    {"granitemoe", "granitemoe", LIKE_LLAMA | EXPERTS | MULTIPLIERS, LLAMA,
     "residual_multiplier|moe_params", MODULES(usual)},
    {"smollm3", "smollm3", QKV_BIAS | FREE_HEAD_SIZE, LLAMA, "", MODULES(usual),
     .no_rope_period = 4},
    {"qwen2", "qwen2", QKV_BIAS | ROPE_HALVES, LLAMA, "", MODULES(usual)},
    {"qwen3", "qwen3", LIKE_QWEN3 | OLLAMA_ENGINE, LLAMA QK_NORM, "", MODULES(usual)},
    {"qwen3moe", "qwen3_moe", LIKE_QWEN3 | EXPERTS | OLLAMA_ENGINE, LLAMA QK_NORM, "moe_params",
     MODULES(usual)},
    {"qwen35", "qwen3_5_text", LIKE_QWEN3_5, QWEN3_5, LINEAR_KEYS, MODULES(hybrid, usual)},
    {"qwen35moe", "qwen3_5_moe_text", LIKE_QWEN3_5 | EXPERTS | SHARED_EXPERT, QWEN3_5,
     LINEAR_KEYS "|moe_params", MODULES(hybrid, usual)},
    {"gemma2", "gemma2", LIKE_QWEN3 | SCALED_EMBEDDINGS | ATTENTION_CAP | TIED_HEAD | NEEDS_WINDOW,
     GEMMA, "attention_logit_softcapping|final_logit_softcapping", MODULES(usual),
     .window_period = 2, .large_layers = 46},
    {"gemma3", "gemma3_text", LIKE_QWEN3 | SCALED_EMBEDDINGS | LOCAL_ROPE | OLLAMA_ENGINE,
     GEMMA QK_NORM, "final_logit_softcapping|rope_local_base_freq", MODULES(usual),
     .window_period = 6, .large_layers = 62},
    {"olmo2", "olmo2", ROPE_HALVES | NEEDS_HEAD,
     LLAMA QK_NORM "attention_qk_norm_across_heads: true\nnorm_after: true", "", MODULES(usual)},
    {"phi3", "phi3", QKV_BIAS | ROPE_HALVES | PARTIAL_ROPE | LONGROPE, LLAMA, "",
     MODULES(fused_attention, fused_ffn, usual)},
    {"gpt2", "gpt2", ALL_BIASES | NEEDS_BIASES, "nonlinearity: " GELU, "",
     MODULES(fused_attention, usual)},
    {"gptneox", "gpt_neox",
     ALL_BIASES | NEEDS_BIASES | NEEDS_HEAD | ROPE_HALVES | PARTIAL_ROPE | PARALLEL_RESIDUAL,
     ROTARY "nonlinearity: " GELU, "use_parallel_residual", MODULES(fused_attention, usual)},
    {"bert", "bert|distilbert|roberta|xlm-roberta", ALL_BIASES | NEEDS_BIASES | ENCODER,
     "encoder_nonlinearity: " GELU, "num_segments|mask_padding_in_positional_embed|disable_nsp",
     MODULES(encoder, usual)},
    {0},
};
