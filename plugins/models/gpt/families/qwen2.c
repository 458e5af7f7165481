/* Qwen2: Llama with biases for query, key and value. */
#include "shared.h"

const th_setting qwen_settings[] = {
    {"vocab_size", "vocab_size", "151936"},
    {"intermediate_size", "filter_size", "22016"},
    {"max_position_embeddings", "max_position_embeddings", "32768"},
    {"num_key_value_heads", TH_CONVERTED, "32"},
    {"use_sliding_window", NULL, "false"},
    {0},
};

static const th_module modules[] = {
    {"block/#/attention/query", "layers.#.self_attn.q_proj", TH_MODULE_HALVES, ""},
    {"block/#/attention/key", "layers.#.self_attn.k_proj", TH_MODULE_HALVES, ""},
    {"block/#/attention/value", "layers.#.self_attn.v_proj", 0, ""},
    {0},
};

const th_family qwen2_family = {
    .model_type = "qwen2",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: true",
    .settings = TH_SETTINGS(llama_like_settings, qwen_settings),
    .modules = TH_MODULES(modules, llama_like_modules),
    .classes = DECODER_CLASSES("Qwen2", "ForCausalLM"),
    .read = read_llama_like,
    .write = write_llama_like,
    .written = DECODER_WRITTEN "|use_projection_bias_in_attention",
    .fold = fold_factors,
};
