/* GPT-NeoX and Pythia: LayerNorm, partial RoPE, and attention beside the feed-forward layer. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "50432"},
    {"max_position_embeddings", "max_position_embeddings", "2048"},
    {"hidden_size", "hidden_size", "6144"},
    {"num_hidden_layers", "num_hidden_layers", "44"},
    {"num_attention_heads", "num_heads", "64"},
    {"intermediate_size", "filter_size", "24576"},
    {"hidden_dropout", "dropout_rate", "0.0"},
    {"layer_norm_eps", "layer_norm_epsilon", "1e-5"},
    {"initializer_range", "initializer_range", "0.02"},
    {"tie_word_embeddings", "share_embedding_weights", "false"},
    {"use_parallel_residual", "use_parallel_residual", "true"},
    {"attention_bias", TH_CONVERTED, "true"},
    {"rotary_pct", TH_CONVERTED, "0.25"},
    {"head_dim", NULL, "null"},
    {0},
};

#define QKV "layers.#.attention.query_key_value"
#define ROTATED (TH_MODULE_INTERLEAVED | TH_MODULE_HALVES)

static const th_module modules[] = {
    {"embedding/tokens", "embed_in", TH_MODULE_EMBEDDING | TH_MODULE_ESSENTIAL, .twin = "head"},
    {"block/#/attention_norm", "layers.#.input_layernorm", 0, ""},
    {"block/#/attention/query", QKV, ROTATED, "attention_bias", 0, 3},
    {"block/#/attention/key", QKV, ROTATED, "attention_bias", 1, 3},
    {"block/#/attention/value", QKV, TH_MODULE_INTERLEAVED, "attention_bias", 2, 3},
    {"block/#/attention/output", "layers.#.attention.dense", 0, "attention_bias"},
    {"block/#/ffn_norm", "layers.#.post_attention_layernorm", 0, ""},
    {"block/#/ffn/up", "layers.#.mlp.dense_h_to_4h", 0, ""},
    {"block/#/ffn/down", "layers.#.mlp.dense_4h_to_h", 0, ""},
    {"final_norm", "final_layer_norm", 0, ""},
    {0},
};

static const th_module head[] = {
    {"head", "embed_out", TH_MODULE_TABLE | TH_MODULE_UNPREFIXED, .twin = "embedding/tokens"},
    {0},
};

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_activation(arena, config, "hidden_act", false, params, error);
    read_rate(arena, th_config_number(config, "attention_dropout"), params,
              "attention_dropout_rate");
    if (!th_config_bool(config, "attention_bias")) {
        th_config_putf(arena, params, "use_projection_bias_in_attention", "false");
        th_config_putf(arena, params, "use_ffn_bias_in_attention", "false");
    }
    rope_import(arena, config,
                (struct rope_source){usual_rope(family, config).map,
                                     th_config_get(config, "rotary_emb_base"),
                                     th_config_get(config, "rotary_pct"), .partial = true},
                params, error);
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_activation(family, params, false, arena, config, "hidden_act", error);
    require_usual_heads(family, is, params, error);
    bool biased = is->attention.projection_bias || is->attention.output_bias;
    th_config_putf(arena, config, "attention_bias", "%s", biased ? "true" : "false");
    th_config_putf(arena, config, "attention_dropout", "%.17g", is->attention.dropout);
    if (is->positions.kind == ROTARY)
        rope_export(&is->positions.rotary, "rotary_emb_base", "rotary_pct", params, arena, config,
                    error);
}

const th_family gpt_neox_family = {
    .model_type = "gpt_neox",
    .prefix = "gpt_neox.",
    .fixed = "position_embedding_type: rotary",
    .settings = TH_SETTINGS(settings),
    .modules = TH_MODULES(modules),
    .classes = DECODER_CLASSES_WITH("GPTNeoX", "GPTNeoXForCausalLM", head, classifier_head),
    .read = read_config,
    .write = write_config,
    .written = DECODER_WRITTEN ATTENTION_BIASES "|use_ffn_bias",
    .fold = fold_and_repeat,
};
