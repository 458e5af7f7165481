/* Llama. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "32000"},
    {"intermediate_size", "filter_size", "11008"},
    {"max_position_embeddings", "max_position_embeddings", "2048"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"mlp_bias", "use_ffn_bias", "false"},
    {0},
};

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    require_dividing_heads(family, is, params, error);
}

const th_family llama_family = {
    .model_type = "llama",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: false",
    .settings = TH_SETTINGS(llama_like_settings, settings),
    .modules = TH_MODULES(llama_like_modules),
    .classes = DECODER_CLASSES("Llama", "ForCausalLM"),
    .read = read_llama_like,
    .write = write_config,
    .written = DECODER_WRITTEN ATTENTION_BIASES,
    .fold = fold_factors,
};
