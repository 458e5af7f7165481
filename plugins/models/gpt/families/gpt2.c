/* GPT-2. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "50257"},
    {"n_positions", "max_position_embeddings", "1024"},
    {"n_embd", "hidden_size", "768"},
    {"n_layer", "num_hidden_layers", "12"},
    {"n_head", "num_heads", "12"},
    {"n_inner", "filter_size", "null"},
    {"resid_pdrop", "dropout_rate", "0.1"},
    {"layer_norm_epsilon", "layer_norm_epsilon", "1e-5"},
    {"initializer_range", "initializer_range", "0.02"},
    {"tie_word_embeddings", "share_embedding_weights", "true"},
    {"scale_attn_by_inverse_layer_idx", NULL, "false"},
    {"add_cross_attention", NULL, "false"},
    {0},
};

static const th_module modules[] = {
    {"embedding/tokens", "wte", TH_MODULE_EMBEDDING | TH_MODULE_ESSENTIAL, .twin = "head"},
    {"embedding/positions", "wpe", TH_MODULE_EMBEDDING},
    {"block/#/attention_norm", "h.#.ln_1", 0, ""},
    {"block/#/attention/query", "h.#.attn.c_attn", TH_MODULE_TRANSPOSED, "", 0, 3},
    {"block/#/attention/key", "h.#.attn.c_attn", TH_MODULE_TRANSPOSED, "", 1, 3},
    {"block/#/attention/value", "h.#.attn.c_attn", TH_MODULE_TRANSPOSED, "", 2, 3},
    {"block/#/attention/output", "h.#.attn.c_proj", TH_MODULE_TRANSPOSED, ""},
    {"block/#/ffn_norm", "h.#.ln_2", 0, ""},
    {"block/#/ffn/up", "h.#.mlp.c_fc", TH_MODULE_TRANSPOSED, ""},
    {"block/#/ffn/down", "h.#.mlp.c_proj", TH_MODULE_TRANSPOSED, ""},
    {"final_norm", "ln_f", 0, ""},
    {0},
};

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    (void)family;
    if (!th_config_get(config, "activation_function"))
        th_config_putf(arena, params, "nonlinearity", "gelu_new");
    read_activation(arena, config, "activation_function", false, params, error);
    read_rate(arena, th_config_number_or(config, "embd_pdrop", 0.1), params,
              "embedding_dropout_rate");
    read_rate(arena, th_config_number_or(config, "attn_pdrop", 0.1), params,
              "attention_dropout_rate");
    if (!th_config_get(config, "n_inner"))
        th_config_putf(arena, params, "filter_size", "%.0f",
                       4 * th_config_number(config, "n_embd"));
    if (th_config_get(config, "scale_attn_weights") &&
        !th_config_bool(config, "scale_attn_weights"))
        th_config_putf(arena, params, "attention_type", "dot_product");
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_activation(family, params, false, arena, config, "activation_function", error);
    th_config_putf(arena, config, "embd_pdrop", "%.17g", is->embedding_dropout);
    th_config_putf(arena, config, "attn_pdrop", "%.17g", is->attention.dropout);
    require_usual_heads(family, is, params, error);
}

const th_family gpt2_family = {
    .model_type = "gpt2",
    .prefix = "transformer.",
    .settings = TH_SETTINGS(settings),
    .modules = TH_MODULES(modules),
    .classes = DECODER_CLASSES_WITH("GPT2", "GPT2LMHeadModel", lm_head, classifier_head),
    .read = read_config,
    .write = write_config,
    .written = DECODER_WRITTEN ATTENTION_BIASES "|use_ffn_bias",
    .fold = fold_and_repeat,
};
