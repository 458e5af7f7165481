/* What the families of decoders share. */
#ifndef PLUGINS_MODELS_GPT_FAMILIES_SHARED_H
#define PLUGINS_MODELS_GPT_FAMILIES_SHARED_H

#include "../gpt.h"

/* The model keys that every family's `write` and `fold` answer for. */
#define DECODER_WRITTEN                                                                            \
    MUP_FOLDED "|output_logits_scale|nonlinearity|attention_module|extra_attention_params|"        \
               "attention_inner_dim|rotary_dim|rope_theta|pos_scaling_type|pos_scaling_factor|"    \
               "pos_scaling_extra_args|zero_centered_gamma"
#define ATTENTION_BIASES "|use_projection_bias_in_attention|use_ffn_bias_in_attention"

/* ---- shared.c */

extern const th_module lm_head[], score_head[], tag_head[], classifier_head[];
extern const th_setting tag_settings[];

/* Every decoder has the same heads. Its classes are named `stem` and an ending. Some have other
 * names for their language model, its output layer, or their tagger's. */
#define DECODER_CLASSES(stem, ending) DECODER_CLASSES_WITH(stem, stem ending, lm_head, tag_head)
#define DECODER_CLASSES_WITH(stem, language_model, head, tagger)                                   \
    ((const th_class[]){                                                                           \
        {language_model, "causal_lm", .modules = TH_MODULES(head)},                                \
        {stem "ForSequenceClassification", "classify", .modules = TH_MODULES(score_head)},         \
        {stem "ForTokenClassification", "tag", .settings = tag_settings,                           \
         .modules = TH_MODULES(tagger)},                                                           \
        {stem "ForSequenceClassification", "rerank", .modules = TH_MODULES(score_head)},           \
        {stem "Model", "embed"},                                                                   \
        {0},                                                                                       \
    })

/* Between the config's `key` and model.nonlinearity. */
void read_activation(th_arena *arena, const th_config *config, const char *key, bool gated,
                     th_config *params, th_error *error);
void write_activation(const th_family *family, const th_config *params, bool gated, th_arena *arena,
                      th_config *config, const char *key, th_error *error);
/* Whether the module is this layer of attention, such as "query". */
bool is_attention(const th_module *module, const char *name);
/* A rate that is the same as dropout_rate is left unset, so that dropout_rate: 0 turns all off. */
void read_rate(th_arena *arena, double rate, th_config *params, const char *ours);
/* For a class that needs num_heads to divide hidden_size, or to have no other size of head. */
void require_dividing_heads(const th_family *family, const th_model *is, const th_config *params,
                            th_error *error);
void require_usual_heads(const th_family *family, const th_model *is, const th_config *params,
                         th_error *error);

/* Folds in what our factors have beyond their class's own, on the embeddings and on attention's
 * scores. It also converts between plain gains and 1 + w. */
th_fold fold_beyond(const th_family *family, const th_model *is, const th_module *module,
                    double embeddings, double scores);
/* For a class with no factors of its own; and for one whose heads share no keys either. */
th_fold fold_factors(const th_family *family, const th_model *is, const th_module *module);
th_fold fold_and_repeat(const th_family *family, const th_model *is, const th_module *module);

/* ---- llama_like.c, for the families that differ from Llama in a bias, a norm or a window */

#define LLAMA_FIXED                                                                                \
    "name: llama\nnorm_type: rmsnorm\nposition_embedding_type: rotary\ndropout_rate: 0\n"          \
    "use_ffn_bias: false\nuse_ffn_bias_in_attention: false\n"

/* Of two rows for a key, the first gives its default. So a family's own table goes before these. */
extern const th_setting llama_like_settings[];
extern const th_module llama_like_modules[], head_norm_modules[], post_norm_modules[];

/* A family with rows for hidden_activation, attention_bias or partial_rotary_factor has those
 * converted as well. One with a row for layer_types reads that itself. */
void read_llama_like(const th_family *family, th_arena *arena, const th_config *config,
                     th_config *params, th_error *error);
void write_llama_like(const th_family *family, const th_model *is, const th_config *params,
                      th_arena *arena, th_config *config, th_error *error);

/* ---- moe.c, for the families of that kind with experts */

extern const th_setting moe_settings[];

/* From a key of the config, if it is set, to a member of moe_params. */
void copy_moe_key(th_arena *arena, const th_config *config, const char *theirs, th_config *params,
                  const char *ours);
/* The second also refuses what the family has no row for. */
void read_moe(const th_family *family, th_arena *arena, const th_config *config, th_config *params);
void write_moe(const th_family *family, const th_model *is, const th_config *params,
               th_arena *arena, th_config *config, th_error *error);

/* ---- qwen2.c */

extern const th_setting qwen_settings[], qwen_window_settings[];

void read_qwen(const th_family *family, th_arena *arena, const th_config *config, th_config *params,
               th_error *error);

/* ---- qwen3_moe.c */

extern const th_module qwen_expert_modules[];

/* ---- qwen3_5.c */

#define QWEN3_5_FIXED                                                                              \
    LLAMA_FIXED "use_projection_bias_in_attention: false\nattention_qk_norm_layer: rmsnorm\n"      \
                "attn_output_gate: true\nzero_centered_gamma: true\n"
#define QWEN3_5_WRITTEN                                                                            \
    DECODER_WRITTEN ATTENTION_BIASES                                                               \
        "|layer_types|linear_num_key_heads|linear_num_value_heads|"                                \
        "linear_key_head_dim|linear_value_head_dim|linear_conv_kernel_dim"

extern const th_setting qwen3_5_settings[];
extern const th_module qwen3_5_modules[];

/* Both come after those of the Llama-like keys. */
void read_hybrid_layers(th_arena *arena, const th_config *config, th_config *params,
                        th_error *error);
void write_hybrid_layers(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error);

/* ---- gemma2.c */

#define GEMMA_FIXED                                                                                \
    LLAMA_FIXED "use_projection_bias_in_attention: false\nnorm_first_sandwich: true\n"             \
                "zero_centered_gamma: true\n"

extern const th_setting gemma_settings[];
extern const th_module gemma_modules[];

/* Without layer_types, the last layer of every `period` has full attention. */
void read_gemma(const th_family *family, th_arena *arena, const th_config *config, int64_t period,
                th_config *params, th_error *error);
void write_gemma(const th_family *family, const th_model *is, const th_config *params,
                 th_arena *arena, th_config *config, th_error *error);
th_fold fold_gemma(const th_family *family, const th_model *is, const th_module *module);

/* ---- granite.c */

extern const th_setting granite_settings[];

void read_granite(const th_family *family, th_arena *arena, const th_config *config,
                  th_config *params, th_error *error);
void write_granite(const th_family *family, const th_model *is, const th_config *params,
                   th_arena *arena, th_config *config, th_error *error);
th_fold fold_granite(const th_family *family, const th_model *is, const th_module *module);

/* ---- rope.c */

/* Where a config keeps its RoPE. */
struct rope_source {
    const th_config *map;   /* rope_parameters or rope_scaling; or null */
    const th_config *theta; /* for a map without one; or null */
    const th_config *part;  /* likewise, the share of a head that rotates */
    bool partial;           /* their class can rotate a part of a head */
    bool only_longrope;     /* it has no other scaling, and takes su and yarn to mean that */
};

struct rope_source usual_rope(const th_family *family, const th_config *config);
/* After the params have their heads. */
void rope_import(th_arena *arena, const th_config *config, struct rope_source source,
                 th_config *params, th_error *error);
/* `part_key` is null if their class rotates whole heads. */
void rope_export(const th_rotary *rotary, const char *theta_key, const char *part_key,
                 const th_config *params, th_arena *arena, th_config *config, th_error *error);

/* ---- windows.c */

#define WINDOWS_WRITTEN "|layer_types|attention_sliding_window_length"

/* The layers that the params have, within the limits of that key. */
int64_t imported_layers(const th_config *params);
/* Puts the shortest start of a list that gives all of it by repeating. */
void put_repeating(th_arena *arena, th_config *params, const char *key, const th_config *list);
/* `usual` is a list of layer types that serves if the config has none; th_config_putf and
 * layer_type_name make one. `window` is the config's, or null if it is turned off. */
void read_windows(th_arena *arena, const th_config *config, const th_config *usual,
                  const th_config *window, th_config *params, th_error *error);
const char *layer_type_name(bool slides);
void write_layer_types(const th_model *is, th_arena *arena, th_config *config);
/* write_llama_like, for a class that has layer_types and use_sliding_window. */
void write_with_windows(const th_family *family, const th_model *is, const th_config *params,
                        th_arena *arena, th_config *config, th_error *error);

#endif
