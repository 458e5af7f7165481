/* RoBERTa: BERT whose positions count from the padding token. XLM-RoBERTa is the same model under
 * other names, with a multilingual tokenizer. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "50265"}, {"pad_token_id", "pad_token_id", "1"}, {0}};
static const th_setting xlm_settings[] = {
    {"vocab_size", "vocab_size", "30522"}, {"pad_token_id", "pad_token_id", "1"}, {0}};

const th_module roberta_mlm_head[] = {
    {"mlm/transform", "lm_head.dense", TH_MODULE_UNPREFIXED, ""},
    {"mlm/norm", "lm_head.layer_norm", TH_MODULE_UNPREFIXED, ""},
    {"mlm/head", "lm_head.decoder", TH_MODULE_UNPREFIXED | TH_MODULE_TABLE,
     .twin = "embedding/tokens"},
    {"mlm/head/bias", "lm_head.bias", WORD_BIAS},
    {0},
};

const th_module two_layer_classifier[] = {{"pooler", "classifier.dense", TASK_HEAD, ""},
                                          {"classifier", "classifier.out_proj", TASK_HEAD, ""},
                                          {0}};

/* Its config counts the unused rows of the table among the positions. */
void read_roberta(const th_family *family, th_arena *arena, const th_config *config,
                  th_config *params, th_error *error)
{
    read_encoder(family, arena, config, params, error);
    th_config_putf(arena, params, "max_position_embeddings", "%.17g",
                   th_config_number(config, "max_position_embeddings") -
                       th_config_number(config, "pad_token_id") - 1);
}

void write_roberta(const th_family *family, const th_model *is, const th_config *params,
                   th_arena *arena, th_config *config, th_error *error)
{
    write_encoder(family, is, params, arena, config, error);
    th_config_putf(arena, config, "max_position_embeddings", "%lld",
                   (long long)is->positions.count);
}

// clang-format off
#define CLASSES(stem) { \
    {.architecture = stem "ForMaskedLM", .task = "masked_lm", \
     .fixed = "disable_nsp: true\nmlm_nonlinearity: gelu", .settings = tied_head, \
     .modules = TH_MODULES(roberta_mlm_head)}, \
    SEQUENCE_CLASSES(.architecture = stem "ForSequenceClassification", \
                     .fixed = "use_dropout_before_pooler: true", .settings = classifier_dropout, \
                     .modules = TH_MODULES(two_layer_classifier)), \
    {.architecture = stem "Model", .task = "embed", .modules = TH_MODULES(unused_pooler)}, \
    {.architecture = stem "ForQuestionAnswering", .task = "qa", .modules = TH_MODULES(qa_head)}, \
    TAG_CLASS(stem, classifier_dropout), \
    {0}}

#define FAMILY(type, stem, vocabulary) { \
    .model_type = (type), \
    .prefix = "roberta.", \
    .fixed = "mask_padding_in_positional_embed: true\npooler_nonlinearity: tanh", \
    .settings = TH_SETTINGS(encoder_settings, bert_like_settings, two_token_types, vocabulary), \
    .modules = TH_MODULES(embeddings, token_types, bert_like_attention, bert_like_ffn), \
    .classes = (const th_class[])CLASSES(stem), \
    .read = read_roberta, \
    .write = write_roberta, \
    .written = ENCODER_WRITTEN, \
    .fold = fold_encoder}
// clang-format on

const th_family roberta_family = FAMILY("roberta", "Roberta", settings);
const th_family xlm_roberta_family = FAMILY("xlm-roberta", "XLMRoberta", xlm_settings);
