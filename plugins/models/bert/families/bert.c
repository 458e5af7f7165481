/* BERT. */
#include "shared.h"

static const th_module pooler[] = {{"pooler", "pooler.dense", 0, ""}, {0}};

static const th_module pretraining_heads[] = {
    {"mlm/transform", "cls.predictions.transform.dense", TH_MODULE_UNPREFIXED, ""},
    {"mlm/norm", "cls.predictions.transform.LayerNorm", TH_MODULE_UNPREFIXED, ""},
    {"mlm/head", "cls.predictions.decoder", TH_MODULE_UNPREFIXED | TH_MODULE_TABLE,
     .twin = "embedding/tokens"},
    {"mlm/head/bias", "cls.predictions.bias", WORD_BIAS},
    {"nsp", "cls.seq_relationship", TH_MODULE_UNPREFIXED, ""},
    {0},
};

static const th_class classes[] = {
    {.architecture = "BertForPreTraining",
     .task = "masked_lm",
     .settings = tied_head,
     .modules = TH_MODULES(pooler, pretraining_heads)},
    {.architecture = "BertForMaskedLM",
     .task = "masked_lm",
     .fixed = "disable_nsp: true",
     .settings = tied_head,
     .modules = TH_MODULES(pooler, pretraining_heads)},
    SEQUENCE_CLASSES(.architecture = "BertForSequenceClassification",
                     .settings = classifier_dropout,
                     .modules = TH_MODULES(pooler, classifier_head)),
    {.architecture = "BertModel", .task = "embed", .modules = TH_MODULES(unused_pooler)},
    {.architecture = "BertForQuestionAnswering", .task = "qa", .modules = TH_MODULES(qa_head)},
    TAG_CLASS("Bert", classifier_dropout),
    {0},
};

const th_family bert_family = {
    .model_type = "bert",
    .prefix = "bert.",
    .fixed = "pooler_nonlinearity: tanh",
    .settings = TH_SETTINGS(encoder_settings, bert_like_settings, two_token_types, bert_vocabulary),
    .modules = TH_MODULES(embeddings, token_types, bert_like_attention, bert_like_ffn),
    .classes = classes,
    .read = read_encoder,
    .write = write_encoder,
    .written = ENCODER_WRITTEN,
    .fold = fold_encoder,
};
