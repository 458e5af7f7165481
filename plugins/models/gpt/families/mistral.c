/* Mistral: Llama with a sliding window, and never a bias. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "32000"},
    {"intermediate_size", "filter_size", "14336"},
    {"max_position_embeddings", "max_position_embeddings", "131072"},
    {"num_key_value_heads", TH_CONVERTED, "8"},
    {"sliding_window", "attention_sliding_window_length", "4096"},
    {0},
};

const th_family mistral_family = {
    .model_type = "mistral",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: false",
    .settings = TH_SETTINGS(llama_like_settings, settings),
    .modules = TH_MODULES(llama_like_modules),
    .classes = DECODER_CLASSES("Mistral", "ForCausalLM"),
    .read = read_llama_like,
    .write = write_llama_like,
    .written = DECODER_WRITTEN,
    .fold = fold_factors,
};
