/* What the families of encoders share. */
#ifndef PLUGINS_MODELS_BERT_FAMILIES_SHARED_H
#define PLUGINS_MODELS_BERT_FAMILIES_SHARED_H

#include "../bert.h"

/* Flags of modules */
enum {
    TASK_HEAD = TH_MODULE_UNPREFIXED | TH_MODULE_TASK,
    WORD_BIAS = TH_MODULE_UNPREFIXED | TH_MODULE_TABLE | TH_MODULE_BARE | TH_MODULE_THEIRS_BARE
};

/* The model keys that every family's `write` and `fold` answer for. */
#define ENCODER_WRITTEN                                                                            \
    "use_projection_bias_in_attention|use_ffn_bias_in_attention|use_ffn_bias|use_ffn_bias_in_mlm|" \
    "use_output_bias_in_mlm|pooler_nonlinearity|mlm_nonlinearity|" MUP_FOLDED

/* The rows of a ...ForSequenceClassification, which with one output is a reranker. */
#define SEQUENCE_CLASSES(...)                                                                      \
    {.task = "classify", __VA_ARGS__},                                                             \
    {                                                                                              \
        .task = "rerank", __VA_ARGS__                                                              \
    }

extern const th_setting encoder_settings[], bert_like_settings[], bert_vocabulary[];
extern const th_setting two_token_types[], tied_head[], classifier_dropout[];
extern const th_module embeddings[], token_types[], bert_like_attention[], bert_like_ffn[];
extern const th_module classifier_head[], qa_head[];
/* For the bare ...Model class, if that has a pooler. */
extern const th_module unused_pooler[];

/* The class for `tag`, in a family whose tagger is one linear layer. `table` has its settings, or
 * is null. */
// clang-format off
#define TAG_CLASS(stem, table) \
    {stem "ForTokenClassification", "tag", .settings = (table), \
     .modules = TH_MODULES(classifier_head)}
// clang-format on

/* Whether transformers knows it by the same name. */
bool is_common_activation(const char *activation);
/* Refuses an activation that is not implemented. */
void read_encoder(const th_family *family, th_arena *arena, const th_config *config,
                  th_config *params, th_error *error);
/* Refuses activations that the class cannot express, and writes the number of token types. */
void write_encoder(const th_family *family, const th_model *is, const th_config *params,
                   th_arena *arena, th_config *config, th_error *error);
th_fold fold_encoder(const th_family *family, const th_model *is, const th_module *module);

/* ---- roberta.c: what MPNet has of RoBERTa */

extern const th_module roberta_mlm_head[], two_layer_classifier[];

void read_roberta(const th_family *family, th_arena *arena, const th_config *config,
                  th_config *params, th_error *error);
void write_roberta(const th_family *family, const th_model *is, const th_config *params,
                   th_arena *arena, th_config *config, th_error *error);

#endif
