/* What the families of decoders share. */
#ifndef PLUGINS_MODELS_GPT_FAMILIES_SHARED_H
#define PLUGINS_MODELS_GPT_FAMILIES_SHARED_H

#include "../gpt.h"

/* The model keys that every family's `write` and `fold` answer for. */
#define DECODER_WRITTEN                                                                            \
    MUP_FOLDED "|output_logits_scale|nonlinearity|attention_module|extra_attention_params|"        \
               "attention_inner_dim|rotary_dim|rope_theta|pos_scaling_type|pos_scaling_factor|"    \
               "pos_scaling_extra_args"

/* ---- shared.c */

extern const th_module lm_head[], score_head[], tag_head[];
extern const th_setting tag_settings[];

/* Every decoder has the same heads. Its classes are named `stem` and an ending. GPT-2 alone has
 * other names for its language model and its tagger's layer. */
#define DECODER_CLASSES(stem, language_model) DECODER_CLASSES_WITH(stem, language_model, tag_head)
#define DECODER_CLASSES_WITH(stem, language_model, tagger)                                         \
    ((const th_class[]){                                                                           \
        {stem language_model, "causal_lm", .modules = TH_MODULES(lm_head)},                        \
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
th_fold fold_factors(const th_family *family, const th_model *is, const th_module *module);

/* ---- llama_like.c, for the families that differ from Llama in a bias, a norm or a window */

#define LLAMA_FIXED                                                                                \
    "name: llama\nnorm_type: rmsnorm\nposition_embedding_type: rotary\ndropout_rate: 0\n"          \
    "use_ffn_bias: false\nuse_ffn_bias_in_attention: false\n"

extern const th_setting llama_like_settings[];
extern const th_module llama_like_modules[];

void read_llama_like(const th_family *family, th_arena *arena, const th_config *config,
                     th_config *params, th_error *error);
void write_llama_like(const th_family *family, const th_model *is, const th_config *params,
                      th_arena *arena, th_config *config, th_error *error);

/* ---- moe.c, for the families of that kind with experts */

extern const th_setting moe_settings[];

/* From a key of the config, if it is set, to a member of moe_params. */
void copy_moe_key(th_arena *arena, const th_config *config, const char *theirs, th_config *params,
                  const char *ours);
/* They include read_llama_like and write_llama_like. */
void read_moe(const th_family *family, th_arena *arena, const th_config *config, th_config *params,
              th_error *error);
void write_moe(const th_family *family, const th_model *is, const th_config *params,
               th_arena *arena, th_config *config, th_error *error);

/* ---- qwen2.c */

extern const th_setting qwen_settings[];

/* ---- rope.c */

void rope_import(th_arena *arena, const th_config *config, th_config *params, th_error *error);
void rope_export(const th_rotary *rotary, const th_config *params, th_arena *arena,
                 th_config *config, th_error *error);

#endif
