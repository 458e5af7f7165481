/* Qwen3-MoE: Qwen3 with many narrow experts, in all its layers or in some. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "151936"},
    {"hidden_size", "hidden_size", "2048"},
    {"intermediate_size", "filter_size", "6144"},
    {"num_hidden_layers", "num_hidden_layers", "24"},
    {"max_position_embeddings", "max_position_embeddings", "32768"},
    {"rms_norm_eps", "attention_qk_norm_eps", "1e-6"},
    {"num_key_value_heads", TH_CONVERTED, "4"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"use_sliding_window", TH_CONVERTED, "false"},
    {"sliding_window", TH_CONVERTED, "4096"},
    {"num_experts", TH_CONVERTED, "128"},
    {"num_experts_per_tok", TH_CONVERTED, "8"},
    {"moe_intermediate_size", TH_CONVERTED, "768"},
    {"norm_topk_prob", TH_CONVERTED, "false"},
    {"decoder_sparse_step", TH_CONVERTED, "1"},
    {"mlp_only_layers", TH_CONVERTED, "null"},
    {0},
};

#define EXPERT "layers.#.mlp.experts.@."
#define STACKED "layers.#.mlp.experts."

const th_module qwen_expert_modules[] = {
    {"block/#/moe/router", "layers.#.mlp.gate"},
    {"block/#/moe/gate", EXPERT "gate_proj", .part = 0, .parts = 2,
     .stacked = STACKED "gate_up_proj"},
    {"block/#/moe/up", EXPERT "up_proj", .part = 1, .parts = 2, .stacked = STACKED "gate_up_proj"},
    {"block/#/moe/down", EXPERT "down_proj", .stacked = STACKED "down_proj"},
    {0},
};

static void require_experts(const th_config *config, const th_config *params, th_error *error)
{
    th_model model = {.layers = imported_layers(params),
                      .moe = th_config_get(params, "moe_params")};
    if (th_config_integer(model.moe, "decoder_sparse_step") > 0 && count_expert_layers(&model) == 0)
        th_config_fail(
            error, config, "decoder_sparse_step",
            "with mlp_only_layers, it leaves no layer with experts; set model_type to qwen3");
}

/* Unlike Qwen3's, its window is for all the layers. */
static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    read_moe(family, arena, config, params);
    copy_moe_key(arena, config, "moe_intermediate_size", params, "expert_filter_size");
    copy_moe_key(arena, config, "norm_topk_prob", params, "expert_weighting_normalization");
    copy_moe_key(arena, config, "decoder_sparse_step", params, "decoder_sparse_step");
    if (th_config_first(th_config_get(config, "mlp_only_layers")))
        copy_moe_key(arena, config, "mlp_only_layers", params, "mlp_only_layers");
    require_experts(config, params, error);
    if (th_config_bool(config, "use_sliding_window"))
        th_config_put(params, "attention_sliding_window_length",
                      th_config_copy(arena, th_config_get(config, "sliding_window")));
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    write_moe(family, is, params, arena, config, error);
    th_config_putf(arena, config, "norm_topk_prob", is->experts.normalized ? "true" : "false");
    th_config_put(config, "decoder_sparse_step",
                  th_config_copy(arena, th_config_get(is->moe, "decoder_sparse_step")));
    th_config *list = th_config_putf(arena, config, "mlp_only_layers", "[]");
    const th_config *dense = th_config_get(is->moe, "mlp_only_layers");
    for (const th_config *item = th_config_first(dense); item; item = th_config_next(dense, item))
        th_config_putf(arena, list, NULL, "%lld", (long long)item->integer);
    th_config_putf(arena, config, "use_sliding_window", is->attention.window ? "true" : "false");
    if (is->attention.window)
        th_config_putf(arena, config, "sliding_window", "%lld", (long long)is->attention.window);
}

const th_family qwen3_moe_family = {
    .model_type = "qwen3_moe",
    .prefix = "model.",
    .fixed =
        LLAMA_FIXED "use_projection_bias_in_attention: false\nattention_qk_norm_layer: rmsnorm",
    .settings = TH_SETTINGS(settings, moe_settings, llama_like_settings),
    .modules = TH_MODULES(qwen_expert_modules, head_norm_modules, llama_like_modules),
    .classes = DECODER_CLASSES("Qwen3Moe", "ForCausalLM"),
    .read = read_config,
    .write = write_config,
    .written = DECODER_WRITTEN ATTENTION_BIASES "|attention_sliding_window_length|moe_params",
    .fold = fold_factors,
};
