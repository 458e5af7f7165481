/* Qwen2: Llama with biases for query, key and value, and a window in its later layers. */
#include "shared.h"

const th_setting qwen_settings[] = {
    {"vocab_size", "vocab_size", "151936"},
    {"intermediate_size", "filter_size", "22016"},
    {"max_position_embeddings", "max_position_embeddings", "32768"},
    {"num_key_value_heads", TH_CONVERTED, "32"},
    {0},
};

const th_setting qwen_window_settings[] = {
    {"use_sliding_window", TH_CONVERTED, "false"},
    {"sliding_window", TH_CONVERTED, "4096"},
    {"max_window_layers", TH_CONVERTED, "28"},
    {"layer_types", TH_CONVERTED, "null"},
    {0},
};

static const th_module modules[] = {
    {"block/#/attention/query", "layers.#.self_attn.q_proj", TH_MODULE_HALVES, ""},
    {"block/#/attention/key", "layers.#.self_attn.k_proj", TH_MODULE_HALVES, ""},
    {"block/#/attention/value", "layers.#.self_attn.v_proj", 0, ""},
    {0},
};

void read_qwen(const th_family *family, th_arena *arena, const th_config *config, th_config *params,
               th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    const th_config *window = th_config_bool(config, "use_sliding_window")
                                  ? th_config_get(config, "sliding_window")
                                  : NULL;
    th_config *usual = th_config_putf(arena, NULL, NULL, "[]");
    for (int64_t i = 0; i < imported_layers(params); i++)
        th_config_putf(
            arena, usual, NULL, "%s",
            layer_type_name(window && i >= th_config_integer(config, "max_window_layers")));
    read_windows(arena, config, usual, window, params, error);
}

const th_family qwen2_family = {
    .model_type = "qwen2",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: true",
    .settings = TH_SETTINGS(llama_like_settings, qwen_settings, qwen_window_settings),
    .modules = TH_MODULES(modules, llama_like_modules),
    .classes = DECODER_CLASSES("Qwen2", "ForCausalLM"),
    .read = read_qwen,
    .write = write_with_windows,
    .written = DECODER_WRITTEN WINDOWS_WRITTEN "|use_projection_bias_in_attention",
    .fold = fold_factors,
};
