/* Phi-3 and Phi-4: Llama with fused projections, partial RoPE and LongRoPE. */
#include "shared.h"

#define ORIGINAL "original_max_position_embeddings"

static const th_setting settings[] = {
    {"hidden_size", TH_CONVERTED, "3072"},
    {"rms_norm_eps", TH_CONVERTED, "1e-5"},
    {"pad_token_id", TH_CONVERTED, "32000"},
    {"vocab_size", "vocab_size", "32064"},
    {"intermediate_size", "filter_size", "8192"},
    {"max_position_embeddings", "max_position_embeddings", "4096"},
    {ORIGINAL, TH_CONVERTED, "4096"},
    {"partial_rotary_factor", TH_CONVERTED, "1"},
    {"sliding_window", "attention_sliding_window_length", "null"},
    {"resid_pdrop", "dropout_rate", "0.0"},
    {0},
};

static const th_module modules[] = {
    {"block/#/attention/query", "layers.#.self_attn.qkv_proj", TH_MODULE_HALVES, NULL, 0, 3},
    {"block/#/attention/key", "layers.#.self_attn.qkv_proj", TH_MODULE_HALVES, NULL, 1, 3},
    {"block/#/attention/value", "layers.#.self_attn.qkv_proj", 0, NULL, 2, 3},
    {"block/#/ffn/gate", "layers.#.mlp.gate_up_proj", 0, NULL, 0, 2},
    {"block/#/ffn/up", "layers.#.mlp.gate_up_proj", 0, NULL, 1, 2},
    {0},
};

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    read_rate(arena, 0, params, "embedding_dropout_rate"); /* their class ignores embd_pdrop */
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    if (is->positions.rotary.scaling == TH_LONGROPE_SCALING) {
        th_config_putf(arena, config, ORIGINAL, "%.0f", is->positions.rotary.original_length);
        require_usual_heads(family, is, params, error);
    } else if (th_config_get(config, "rope_scaling")) {
        th_config_fail(error, params, "pos_scaling_type",
                       "%s, the class for this rotary_dim, stretches positions only by longrope",
                       family->architecture);
    }
}

const th_family phi3_family = {
    .model_type = "phi3",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: false",
    .settings = TH_SETTINGS(settings, llama_like_settings),
    .modules = TH_MODULES(modules, llama_like_modules),
    .classes = DECODER_CLASSES("Phi3", "ForCausalLM"),
    .read = read_config,
    .write = write_config,
    .written = DECODER_WRITTEN,
    .fold = fold_factors,
};
