/* OLMo 2: Llama with its norms after the branches, and one on the whole of the queries and keys. */
#include "shared.h"

static const th_setting settings[] = {
    {"pad_token_id", TH_CONVERTED, "1"},
    {"vocab_size", "vocab_size", "50304"},
    {"intermediate_size", "filter_size", "11008"},
    {"max_position_embeddings", "max_position_embeddings", "2048"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"rms_norm_eps", "attention_qk_norm_eps", "1e-5"},
    {0},
};

const th_family olmo2_family = {
    .model_type = "olmo2",
    .prefix = "model.",
    .fixed = LLAMA_FIXED "use_projection_bias_in_attention: false\nnorm_after: true\n"
                         "attention_qk_norm_layer: rmsnorm\nattention_qk_norm_across_heads: true",
    .settings = TH_SETTINGS(settings, llama_like_settings),
    .modules = TH_MODULES(post_norm_modules, head_norm_modules, llama_like_modules),
    .classes = DECODER_CLASSES("Olmo2", "ForCausalLM"),
    .read = read_llama_like,
    .write = write_llama_like,
    .written = DECODER_WRITTEN ATTENTION_BIASES,
    .fold = fold_factors,
    .classless_tasks = "tag",
};
