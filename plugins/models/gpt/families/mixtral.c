/* Mixtral: Mistral with a mixture of experts in every layer. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "32000"},
    {"intermediate_size", "filter_size", "14336"},
    {"max_position_embeddings", "max_position_embeddings", "131072"},
    {"rms_norm_eps", "layer_norm_epsilon", "1e-5"},
    {"rope_theta", TH_CONVERTED, "1000000.0"},
    {"num_key_value_heads", TH_CONVERTED, "8"},
    {"sliding_window", "attention_sliding_window_length", "null"},
    {"num_local_experts", TH_CONVERTED, "8"},
    {"num_experts_per_tok", TH_CONVERTED, "2"},
    {"router_jitter_noise", NULL, "0"},
    {0},
};

#define EXPERT "layers.#.block_sparse_moe.experts.@."
#define STACKED "layers.#.mlp.experts."

static const th_module modules[] = {
    {"block/#/moe/router", "layers.#.block_sparse_moe.gate", .also = "layers.#.mlp.gate"},
    {"block/#/moe/gate", EXPERT "w1", .part = 0, .parts = 2, .stacked = STACKED "gate_up_proj"},
    {"block/#/moe/up", EXPERT "w3", .part = 1, .parts = 2, .stacked = STACKED "gate_up_proj"},
    {"block/#/moe/down", EXPERT "w2", .stacked = STACKED "down_proj"},
    {0},
};

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    read_moe(family, arena, config, params);
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    write_moe(family, is, params, arena, config, error);
}

const th_family mixtral_family = {
    .model_type = "mixtral",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: false",
    .settings = TH_SETTINGS(settings, moe_settings, llama_like_settings),
    .modules = TH_MODULES(modules, llama_like_modules),
    .classes = DECODER_CLASSES("Mixtral", "ForCausalLM"),
    .read = read_config,
    .write = write_config,
    .written = DECODER_WRITTEN "|moe_params",
    .fold = fold_factors,
};
