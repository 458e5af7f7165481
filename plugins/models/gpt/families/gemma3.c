/* Gemma 3: Gemma 2 with a norm on queries and keys in place of their soft cap, and a RoPE base of
 * their own for the sliding layers. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "262208"},
    {"max_position_embeddings", "max_position_embeddings", "131072"},
    {"rms_norm_eps", "attention_qk_norm_eps", "1e-6"},
    {"final_logit_softcapping", "final_logit_softcapping", "null"},
    {"attn_logit_softcapping", NULL, "null"},
    {"sliding_window_pattern", TH_CONVERTED, "6"},
    {"rope_theta", TH_CONVERTED, "1000000.0"},
    {"rope_local_base_freq", TH_CONVERTED, "10000.0"},
    {0},
};

/* transformers 5 has a map of rope_parameters for each type of layer. */
static void read_ropes(const th_family *family, th_arena *arena, const th_config *config,
                       th_config *params, th_error *error)
{
    const th_config *maps = th_config_get(config, "rope_parameters");
    const th_config *full = th_config_get(maps, "full_attention");
    const th_config *sliding = th_config_get(maps, "sliding_attention");
    const th_config *scaling = th_config_get(config, "rope_scaling");
    if (maps && !full && !sliding)
        th_config_fail(error, maps, NULL, "expected full_attention and sliding_attention");
    else if (scaling && (full || !th_config_get(scaling, "rope_type")))
        th_config_fail(error, scaling, NULL, "needs a rope_type, and no rope_parameters beside it");
    else if (full) {
        struct rope_source source = usual_rope(family, config);
        source.map = full;
        rope_import(arena, config, source, params, error);
    }
    th_config *local = th_config_putf(arena, NULL, NULL, "{}");
    rope_import(arena, config,
                (struct rope_source){sliding, th_config_get(config, "rope_local_base_freq")}, local,
                error);
    if (th_config_get(local, "pos_scaling_type"))
        th_config_fail(error, sliding, NULL, "only the rope_type default is implemented");
    if (th_config_get(params, "attention_sliding_window_length"))
        th_config_put(params, "rope_local_base_freq",
                      th_config_copy(arena, th_config_get(local, "rope_theta")));
}

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    int64_t period = th_config_integer(config, "sliding_window_pattern");
    if (period < 1 && !th_config_get(config, "layer_types"))
        th_config_fail(error, config, "sliding_window_pattern", "expected an integer above 0");
    read_gemma(family, arena, config, th_max(1, period), params, error);
    if (error->status == TH_OK)
        read_ropes(family, arena, config, params, error);
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_gemma(family, is, params, arena, config, error);
    const th_rotary *rotary = &is->positions.rotary;
    if (is->attention.window && is->local_theta == 0 && th_config_get(config, "rope_scaling"))
        th_config_fail(error, params, "rope_local_base_freq",
                       "%s needs it, as it stretches only the positions of full attention",
                       family->architecture);
    th_config_putf(arena, config, "rope_local_base_freq", "%#.17g",
                   is->local_theta > 0 ? is->local_theta : rotary->theta);
}

const th_family gemma3_family = {
    .model_type = "gemma3_text",
    .prefix = "model.",
    .fixed = GEMMA_FIXED "attention_qk_norm_layer: rmsnorm",
    .settings = TH_SETTINGS(settings, gemma_settings, llama_like_settings),
    .modules = TH_MODULES(gemma_modules, post_norm_modules, head_norm_modules, llama_like_modules),
    .classes = DECODER_CLASSES_WITH("Gemma3Text", "Gemma3ForCausalLM", lm_head, tag_head),
    .read = read_config,
    .write = write_config,
    .written = DECODER_WRITTEN WINDOWS_WRITTEN ATTENTION_BIASES "|rope_local_base_freq",
    .fold = fold_gemma,
    .classless_tasks = "tag",
    .multimodal_type = "gemma3",
    .multimodal_prefix = "model.language_model.",
};
