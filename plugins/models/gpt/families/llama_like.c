/* The tables and config keys that Llama shares with the families derived from it. */
#include "shared.h"

#include <math.h>
#include <string.h>

const th_setting llama_like_settings[] = {
    {"hidden_size", "hidden_size", "4096"},
    {"num_hidden_layers", "num_hidden_layers", "32"},
    {"num_attention_heads", "num_heads", "32"},
    {"rms_norm_eps", "layer_norm_epsilon", "1e-6"},
    {"initializer_range", "initializer_range", "0.02"},
    {"tie_word_embeddings", "share_embedding_weights", "false"},
    {"pad_token_id", "pad_token_id", "null"},
    {0},
};

const th_module llama_like_modules[] = {
    {"embedding/tokens", "embed_tokens", TH_MODULE_EMBEDDING | TH_MODULE_ESSENTIAL, .twin = "head"},
    {"block/#/attention_norm", "layers.#.input_layernorm"},
    {"block/#/attention/query", "layers.#.self_attn.q_proj", TH_MODULE_HALVES, "attention_bias"},
    {"block/#/attention/key", "layers.#.self_attn.k_proj", TH_MODULE_HALVES, "attention_bias"},
    {"block/#/attention/value", "layers.#.self_attn.v_proj", 0, "attention_bias"},
    {"block/#/attention/output", "layers.#.self_attn.o_proj", 0, "attention_bias"},
    {"block/#/ffn_norm", "layers.#.post_attention_layernorm"},
    {"block/#/ffn/up", "layers.#.mlp.up_proj", 0, "mlp_bias"},
    {"block/#/ffn/gate", "layers.#.mlp.gate_proj", 0, "mlp_bias"},
    {"block/#/ffn/down", "layers.#.mlp.down_proj", 0, "mlp_bias"},
    {"final_norm", "norm"},
    {0},
};

const th_module head_norm_modules[] = {
    {"block/#/attention/query_norm", "layers.#.self_attn.q_norm", TH_MODULE_HALVES},
    {"block/#/attention/key_norm", "layers.#.self_attn.k_norm", TH_MODULE_HALVES},
    {0},
};

const th_module post_norm_modules[] = {
    {"block/#/attention_post_norm", "layers.#.post_attention_layernorm"},
    {"block/#/ffn_post_norm", "layers.#.post_feedforward_layernorm"},
    {0},
};

/* Where the family's rows give no default, both follow from the heads. */
static void read_heads(th_arena *arena, const th_config *config, th_config *params, th_error *error)
{
    double heads = th_config_number(config, "num_attention_heads");
    double groups = th_config_number_or(config, "num_key_value_heads", heads);
    double size = th_config_number_or(config, "head_dim", 0);
    if (size == 0 && heads >= 1 && fmod(th_config_number(config, "hidden_size"), heads) != 0)
        th_config_fail(error, config, "num_attention_heads",
                       "does not divide hidden_size; add head_dim");
    if (groups != heads) {
        th_config_putf(arena, params, "attention_module", "multiquery_attention");
        th_config_putf(arena, params, "extra_attention_params", "{num_kv_groups: %g}", groups);
    }
    if (size != 0 && size * heads != th_config_number(config, "hidden_size"))
        th_config_putf(arena, params, "attention_inner_dim", "%.17g", size * heads);
}

/* Their one key stands for two of ours. */
static bool has_attention_bias(const th_family *family)
{
    return th_find_setting(family, "attention_bias", NULL);
}

static const char *activation_key(const th_family *family)
{
    return th_find_setting(family, "hidden_activation", NULL) ? "hidden_activation" : "hidden_act";
}

void read_llama_like(const th_family *family, th_arena *arena, const th_config *config,
                     th_config *params, th_error *error)
{
    if (!th_config_get(config, activation_key(family)))
        th_config_putf(arena, params, "nonlinearity", "swiglu");
    read_activation(arena, config, activation_key(family), true, params, error);
    read_heads(arena, config, params, error);
    if (has_attention_bias(family) && th_config_bool(config, "attention_bias")) {
        th_config_putf(arena, params, "use_projection_bias_in_attention", "true");
        th_config_putf(arena, params, "use_ffn_bias_in_attention", "true");
    }
    rope_import(arena, config, usual_rope(family, config), params, error);
    read_rate(arena, th_config_number(config, "attention_dropout"), params,
              "attention_dropout_rate");
    if (th_find_setting(family, "layer_types", NULL))
        return;
    const th_config *types = th_config_get(config, "layer_types");
    for (const th_config *type = th_config_first(types); type; type = th_config_next(types, type))
        if (!type->text || strcmp(type->text, "full_attention") != 0) {
            th_config_fail(error, type, NULL, "only full_attention is implemented");
            break;
        }
}

void write_llama_like(const th_family *family, const th_model *is, const th_config *params,
                      th_arena *arena, th_config *config, th_error *error)
{
    write_activation(family, params, true, arena, config, activation_key(family), error);
    th_config_putf(arena, config, "num_key_value_heads", "%lld",
                   (long long)is->attention.key_groups);
    th_config_putf(arena, config, "head_dim", "%lld", (long long)is->attention.head_size);
    th_config_putf(arena, config, "attention_dropout", "%.17g", is->attention.dropout);
    const th_setting *part = th_find_setting(family, "partial_rotary_factor", NULL);
    if (is->positions.kind == ROTARY)
        rope_export(&is->positions.rotary, "rope_theta", part ? part->theirs : NULL, params, arena,
                    config, error);
    bool biased = is->attention.projection_bias || is->attention.output_bias;
    if (has_attention_bias(family))
        th_config_putf(arena, config, "attention_bias", "%s", biased ? "true" : "false");
}
