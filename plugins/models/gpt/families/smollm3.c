/* SmolLM3: Llama with some layers that have no RoPE, and may have a window. */
#include "shared.h"

static const th_setting settings[] = {
    {"hidden_size", TH_CONVERTED, "2048"},
    {"num_hidden_layers", TH_CONVERTED, "36"},
    {"num_attention_heads", TH_CONVERTED, "16"},
    {"tie_word_embeddings", TH_CONVERTED, "true"},
    {"pad_token_id", TH_CONVERTED, "128004"},
    {"vocab_size", "vocab_size", "128256"},
    {"intermediate_size", "filter_size", "11008"},
    {"max_position_embeddings", "max_position_embeddings", "32768"},
    {"num_key_value_heads", TH_CONVERTED, "4"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"mlp_bias", "use_ffn_bias", "false"},
    {"rope_theta", TH_CONVERTED, "2000000.0"},
    {"no_rope_layer_interval", TH_CONVERTED, "4"},
    {"layer_types", TH_CONVERTED, "null"},
    {0},
};

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    const th_config *given = th_config_get(config, "no_rope_layers"),
                    *item = th_config_first(given);
    const th_config *window = th_config_get(config, "sliding_window");
    int64_t interval = th_config_integer(config, "no_rope_layer_interval");
    if (given ? th_config_length(given) < imported_layers(params) : interval < 1) {
        th_config_fail(error, config, given ? "no_rope_layers" : "no_rope_layer_interval",
                       "expected %s",
                       given ? "one for each of the num_hidden_layers" : "an integer above 0");
        return;
    }
    th_config *ropes = th_config_putf(arena, NULL, NULL, "[]");
    th_config *usual = th_config_putf(arena, NULL, NULL, "[]");
    bool slides = window && th_config_bool(config, "use_sliding_window");
    for (int64_t i = 0; i < imported_layers(params); i++) {
        bool rotates = item ? item->integer != 0 : (i + 1) % th_max(1, interval) != 0;
        th_config_putf(arena, ropes, NULL, "%d", rotates);
        th_config_putf(arena, usual, NULL, "%s", layer_type_name(slides && !rotates));
        item = item ? th_config_next(given, item) : NULL;
    }
    put_repeating(arena, params, "no_rope_layers", ropes);
    read_windows(arena, config, usual, window, params, error);
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_with_windows(family, is, params, arena, config, error);
    th_config *ropes = th_config_putf(arena, config, "no_rope_layers", "[]");
    for (int i = 0; i < is->layers; i++)
        th_config_putf(arena, ropes, NULL, "%d", layer_of(is, i).rotates);
}

const th_family smollm3_family = {
    .model_type = "smollm3",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: false",
    .settings = TH_SETTINGS(settings, llama_like_settings),
    .modules = TH_MODULES(llama_like_modules),
    .classes = DECODER_CLASSES("SmolLM3", "ForCausalLM"),
    .read = read_config,
    .write = write_config,
    .written = DECODER_WRITTEN WINDOWS_WRITTEN ATTENTION_BIASES "|no_rope_layers",
    .fold = fold_factors,
};
