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

/* A rate that is the same as the others is left unset, so that dropout_rate: 0 turns all off. */
static void read_rate(th_arena *arena, const th_config *config, const char *theirs,
                      th_config *params, const char *ours)
{
    double rate = th_config_number_or(config, theirs, 0.1);
    if (rate != th_config_number(params, "dropout_rate"))
        th_config_putf(arena, params, ours, "%.17g", rate);
}

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    (void)family;
    if (!th_config_get(config, "activation_function"))
        th_config_putf(arena, params, "nonlinearity", "gelu_new");
    read_activation(arena, config, "activation_function", false, params, error);
    read_rate(arena, config, "embd_pdrop", params, "embedding_dropout_rate");
    read_rate(arena, config, "attn_pdrop", params, "attention_dropout_rate");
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
    if (is->attention.heads * is->attention.head_size != is->hidden)
        th_config_fail(error, params, "attention_inner_dim", "%s needs it to be hidden_size",
                       family->architecture);
}

/* Its heads share no keys, so shared ones are repeated. */
static th_fold fold(const th_family *family, const th_model *is, const th_module *module)
{
    th_fold result = fold_factors(family, is, module);
    if (is_attention(module, "key") || is_attention(module, "value"))
        result.repeats = is->attention.heads / is->attention.key_groups;
    return result;
}

static const th_module classifier_head[] = {
    {"classifier", "classifier", TH_MODULE_UNPREFIXED | TH_MODULE_TASK, ""},
    {0},
};

const th_family gpt2_family = {
    .model_type = "gpt2",
    .prefix = "transformer.",
    .settings = TH_SETTINGS(settings),
    .modules = TH_MODULES(modules),
    .classes = DECODER_CLASSES_WITH("GPT2", "LMHeadModel", classifier_head),
    .read = read_config,
    .write = write_config,
    .written =
        DECODER_WRITTEN "|use_projection_bias_in_attention|use_ffn_bias_in_attention|use_ffn_bias",
    .fold = fold,
};
