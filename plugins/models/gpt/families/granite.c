/* Granite: Llama with multipliers on the embeddings, the scores, the branches and the logits. */
#include "shared.h"

const th_setting granite_settings[] = {
    {"vocab_size", "vocab_size", "32000"},
    {"intermediate_size", "filter_size", "11008"},
    {"max_position_embeddings", "max_position_embeddings", "2048"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"embedding_multiplier", "embeddings_scale", "1.0"},
    {"attention_multiplier", TH_CONVERTED, "1.0"},
    {"residual_multiplier", "residual_multiplier", "1.0"},
    {"logits_scaling", "logits_scaling", "1.0"},
    {0},
};

static const th_setting settings[] = {
    {"mlp_bias", "use_ffn_bias", "false"},
    {0},
};

void read_granite(const th_family *family, th_arena *arena, const th_config *config,
                  th_config *params, th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    th_config_putf(arena, params, "attention_type", "dot_product");
    th_config_put(params, "attention_logits_alpha",
                  th_config_copy(arena, th_config_get(config, "attention_multiplier")));
}

void write_granite(const th_family *family, const th_model *is, const th_config *params,
                   th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    th_config_putf(arena, config, "attention_multiplier", "%#.17g", is->mup.scores);
}

th_fold fold_granite(const th_family *family, const th_model *is, const th_module *module)
{
    return fold_beyond(family, is, module, is->mup.embeddings, is->mup.scores);
}

const th_family granite_family = {
    .model_type = "granite",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: false",
    .settings = TH_SETTINGS(settings, granite_settings, llama_like_settings),
    .modules = TH_MODULES(llama_like_modules),
    .classes = DECODER_CLASSES("Granite", "ForCausalLM"),
    .read = read_granite,
    .write = write_granite,
    .written = DECODER_WRITTEN ATTENTION_BIASES,
    .fold = fold_granite,
    .classless_tasks = "classify|tag|rerank",
};
