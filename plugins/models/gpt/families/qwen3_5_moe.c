/* Qwen3.5-MoE: Qwen3.5 with experts in every layer, and a shared one that has a gate. */
#include "shared.h"

static const th_setting settings[] = {
    {"hidden_size", TH_CONVERTED, "2048"},
    {"num_hidden_layers", TH_CONVERTED, "40"},
    {"num_key_value_heads", TH_CONVERTED, "2"},
    {"num_experts", TH_CONVERTED, "256"},
    {"num_experts_per_tok", TH_CONVERTED, "8"},
    {"moe_intermediate_size", "filter_size", "512"},
    {"shared_expert_intermediate_size", TH_CONVERTED, "512"},
    {0},
};

#define OURS "block/#/moe/shared/0/"
#define THEIRS "layers.#.mlp.shared_expert"

static const th_module modules[] = {
    {OURS "ffn/gate", THEIRS ".gate_proj"},
    {OURS "ffn/up", THEIRS ".up_proj"},
    {OURS "ffn/down", THEIRS ".down_proj"},
    {OURS "gate", THEIRS "_gate"},
    {0},
};

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    read_moe(family, arena, config, params);
    copy_moe_key(arena, config, "shared_expert_intermediate_size", params,
                 "shared_expert_filter_size");
    th_config_putf(arena, th_config_find(params, "moe_params"), "num_shared_experts", "1");
    th_config_putf(arena, th_config_find(params, "moe_params"), "shared_expert_gate", "true");
    read_hybrid_layers(arena, config, params, error);
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    write_moe(family, is, params, arena, config, error);
    write_hybrid_layers(family, is, params, arena, config, error);
}

const th_family qwen3_5_moe_family = {
    .model_type = "qwen3_5_moe_text",
    .prefix = "model.",
    .fixed = QWEN3_5_FIXED,
    .settings = TH_SETTINGS(settings, qwen3_5_settings, moe_settings, llama_like_settings),
    .modules = TH_MODULES(modules, qwen_expert_modules, qwen3_5_modules, head_norm_modules,
                          llama_like_modules),
    .classes = DECODER_CLASSES_WITH("Qwen3_5MoeText", "Qwen3_5MoeForCausalLM", lm_head, tag_head),
    .read = read_config,
    .write = write_config,
    .written = QWEN3_5_WRITTEN "|moe_params",
    .fold = fold_factors,
    .classless_tasks = "classify|rerank|tag",
    .multimodal_type = "qwen3_5_moe",
    .multimodal_prefix = "model.language_model.",
};
