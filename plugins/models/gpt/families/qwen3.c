/* Qwen3: Llama with a norm on each head of the queries and keys. */
#include "shared.h"

static const th_setting settings[] = {
    {"head_dim", TH_CONVERTED, "128"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"rms_norm_eps", "attention_qk_norm_eps", "1e-6"},
    {0},
};

const th_family qwen3_family = {
    .model_type = "qwen3",
    .prefix = "model.",
    .fixed =
        LLAMA_FIXED "use_projection_bias_in_attention: false\nattention_qk_norm_layer: rmsnorm",
    .settings = TH_SETTINGS(llama_like_settings, qwen_settings, qwen_window_settings, settings),
    .modules = TH_MODULES(head_norm_modules, llama_like_modules),
    .classes = DECODER_CLASSES("Qwen3", "ForCausalLM"),
    .read = read_qwen,
    .write = write_with_windows,
    .written = DECODER_WRITTEN WINDOWS_WRITTEN ATTENTION_BIASES,
    .fold = fold_factors,
};
