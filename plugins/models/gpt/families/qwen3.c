/* Qwen3: Llama with a norm on each head of the queries and keys. */
#include "shared.h"

static const th_setting settings[] = {
    {"head_dim", TH_CONVERTED, "128"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"rms_norm_eps", "attention_qk_norm_eps", "1e-6"},
    {0},
};

static const th_module modules[] = {
    {"block/#/attention/query_norm", "layers.#.self_attn.q_norm", TH_MODULE_HALVES},
    {"block/#/attention/key_norm", "layers.#.self_attn.k_norm", TH_MODULE_HALVES},
    {0},
};

const th_family qwen3_family = {
    .model_type = "qwen3",
    .prefix = "model.",
    .fixed =
        LLAMA_FIXED "use_projection_bias_in_attention: false\nattention_qk_norm_layer: rmsnorm",
    .settings = TH_SETTINGS(llama_like_settings, qwen_settings, settings),
    .modules = TH_MODULES(modules, llama_like_modules),
    .classes = DECODER_CLASSES("Qwen3", "ForCausalLM"),
    .read = read_llama_like,
    .write = write_llama_like,
    .written = DECODER_WRITTEN "|use_projection_bias_in_attention|use_ffn_bias_in_attention",
    .fold = fold_factors,
};
