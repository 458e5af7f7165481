/* Granite MoE: Granite with a mixture of experts in every layer. */
#include "shared.h"

static const th_setting settings[] = {
    {"num_local_experts", TH_CONVERTED, "8"},
    {"num_experts_per_tok", TH_CONVERTED, "2"},
    {0},
};

#define MOE "layers.#.block_sparse_moe."

static const th_module modules[] = {
    {"block/#/moe/router", MOE "router.layer", .also = MOE "router"},
    {"block/#/moe/gate", MOE "input_linear", .part = 0, .parts = 2,
     .stacked = MOE "experts.gate_up_proj"},
    {"block/#/moe/up", MOE "input_linear", .part = 1, .parts = 2,
     .stacked = MOE "experts.gate_up_proj"},
    {"block/#/moe/down", MOE "output_linear", .stacked = MOE "experts.down_proj"},
    {0},
};

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_granite(family, arena, config, params, error);
    read_moe(family, arena, config, params);
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_granite(family, is, params, arena, config, error);
    write_moe(family, is, params, arena, config, error);
}

const th_family granitemoe_family = {
    .model_type = "granitemoe",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: false",
    .settings = TH_SETTINGS(settings, moe_settings, granite_settings, llama_like_settings),
    .modules = TH_MODULES(modules, llama_like_modules),
    .classes = DECODER_CLASSES("GraniteMoe", "ForCausalLM"),
    .read = read_config,
    .write = write_config,
    .written = DECODER_WRITTEN ATTENTION_BIASES "|moe_params",
    .fold = fold_granite,
    .classless_tasks = "classify|tag|rerank",
};
