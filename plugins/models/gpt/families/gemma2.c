/* Gemma 2: norms after the branches too, gains stored as 1 + w, soft caps, and a window in every
 * other layer. */
#include "shared.h"

#include <math.h>

const th_setting gemma_settings[] = {
    {"hidden_size", TH_CONVERTED, "2304"},
    {"num_hidden_layers", TH_CONVERTED, "26"},
    {"num_attention_heads", TH_CONVERTED, "8"},
    {"tie_word_embeddings", TH_CONVERTED, "true"},
    {"pad_token_id", TH_CONVERTED, "0"},
    {"intermediate_size", "filter_size", "9216"},
    {"num_key_value_heads", TH_CONVERTED, "4"},
    {"head_dim", TH_CONVERTED, "256"},
    {"hidden_activation", TH_CONVERTED, "gelu_pytorch_tanh"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"query_pre_attn_scalar", TH_CONVERTED, "256"},
    {"sliding_window", TH_CONVERTED, "4096"},
    {"layer_types", TH_CONVERTED, "null"},
    {"use_bidirectional_attention", NULL, "false"},
    {0},
};

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "256000"},
    {"max_position_embeddings", "max_position_embeddings", "8192"},
    {"attn_logit_softcapping", "attention_logit_softcapping", "50.0"},
    {"final_logit_softcapping", "final_logit_softcapping", "30.0"},
    {0},
};

const th_module gemma_modules[] = {
    {"block/#/ffn_norm", "layers.#.pre_feedforward_layernorm"},
    {0},
};

void read_gemma(const th_family *family, th_arena *arena, const th_config *config, int64_t period,
                th_config *params, th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    double scalar = th_config_number(config, "query_pre_attn_scalar");
    double head_size = th_config_number(config, "head_dim");
    if (!(scalar > 0 && head_size > 0))
        th_config_fail(error, config, scalar > 0 ? "head_dim" : "query_pre_attn_scalar",
                       "expected a number above 0");
    else if (scalar != head_size)
        th_config_putf(arena, params, "attention_logits_alpha", "%.17g", sqrt(head_size / scalar));
    th_config_putf(arena, params, "embeddings_scale", "%.17g",
                   sqrt(fmax(1, th_config_number(config, "hidden_size"))));
    th_config *usual = th_config_putf(arena, NULL, NULL, "[]");
    for (int64_t i = 0; i < imported_layers(params); i++)
        th_config_putf(arena, usual, NULL, "%s", layer_type_name((i + 1) % period != 0));
    read_windows(arena, config, usual, th_config_get(config, "sliding_window"), params, error);
}

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_gemma(family, arena, config, 2, params, error);
}

/* Scores are divided by its root. It must be whole, so the queries take any remainder. */
static double query_scalar(const th_model *is)
{
    return fmax(1, fmin(MAX_SIZE, round(pow(is->mup.scores, -2))));
}

void write_gemma(const th_family *family, const th_model *is, const th_config *params,
                 th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    require_dividing_heads(family, is, params, error);
    write_layer_types(is, arena, config);
    th_config_putf(arena, config, "query_pre_attn_scalar", "%.0f", query_scalar(is));
    /* transformers refuses a cap that is written as an integer. */
    if (is->attention.cap > 0)
        th_config_putf(arena, config, "attn_logit_softcapping", "%#.17g", is->attention.cap);
    if (is->logits_cap > 0)
        th_config_putf(arena, config, "final_logit_softcapping", "%#.17g", is->logits_cap);
}

th_fold fold_gemma(const th_family *family, const th_model *is, const th_module *module)
{
    return fold_beyond(family, is, module, sqrt((double)is->hidden), 1 / sqrt(query_scalar(is)));
}

const th_family gemma2_family = {
    .model_type = "gemma2",
    .prefix = "model.",
    .fixed = GEMMA_FIXED,
    .settings = TH_SETTINGS(settings, gemma_settings, llama_like_settings),
    .modules = TH_MODULES(gemma_modules, post_norm_modules, llama_like_modules),
    .classes = DECODER_CLASSES("Gemma2", "ForCausalLM"),
    .read = read_config,
    .write = write_gemma,
    .written = DECODER_WRITTEN WINDOWS_WRITTEN ATTENTION_BIASES,
    .fold = fold_gemma,
};
