/* DistilBERT: BERT under other names, with no token types. */
#include "shared.h"

static const th_setting settings[] = {
    {"dim", "hidden_size", "768"},
    {"n_layers", "num_hidden_layers", "6"},
    {"n_heads", "num_heads", "12"},
    {"hidden_dim", "filter_size", "3072"},
    {"activation", "encoder_nonlinearity", "gelu"},
    {"dropout", "dropout_rate", "0.1"},
    {"attention_dropout", "attention_dropout_rate", "0.1"},
    {0},
};

static const th_setting pooled_dropout[] = {{"seq_classif_dropout", "task_dropout", "0.2"}, {0}};
static const th_setting qa_dropout[] = {{"qa_dropout", "task_dropout", "0.1"}, {0}};

static const th_module blocks[] = {
    {"block/#/attention/query", "transformer.layer.#.attention.q_lin", 0, ""},
    {"block/#/attention/key", "transformer.layer.#.attention.k_lin", 0, ""},
    {"block/#/attention/value", "transformer.layer.#.attention.v_lin", 0, ""},
    {"block/#/attention/output", "transformer.layer.#.attention.out_lin", 0, ""},
    {"block/#/attention_norm", "transformer.layer.#.sa_layer_norm", 0, ""},
    {"block/#/ffn/up", "transformer.layer.#.ffn.lin1", 0, ""},
    {"block/#/ffn/down", "transformer.layer.#.ffn.lin2", 0, ""},
    {"block/#/ffn_norm", "transformer.layer.#.output_layer_norm", 0, ""},
    {0},
};

static const th_module mlm_head[] = {
    {"mlm/transform", "vocab_transform", TH_MODULE_UNPREFIXED, ""},
    {"mlm/norm", "vocab_layer_norm", TH_MODULE_UNPREFIXED, ""},
    {"mlm/head", "vocab_projector", TH_MODULE_UNPREFIXED | TH_MODULE_TABLE,
     .twin = "embedding/tokens"},
    {"mlm/head/bias", "vocab_projector.bias", WORD_BIAS},
    {0},
};

static const th_module pooler[] = {{"pooler", "pre_classifier", TASK_HEAD, ""}, {0}};

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_encoder(family, is, params, arena, config, error);
    if ((float)is->norm.epsilon != 1e-12F)
        th_config_fail(error, params, "layer_norm_epsilon", "%s needs 1e-12", family->architecture);
}

static const th_class classes[] = {
    {.architecture = "DistilBertForMaskedLM",
     .task = "masked_lm",
     .fixed = "disable_nsp: true",
     .settings = tied_head,
     .modules = TH_MODULES(mlm_head)},
    SEQUENCE_CLASSES(.architecture = "DistilBertForSequenceClassification",
                     .fixed = "pooler_nonlinearity: relu", .settings = pooled_dropout,
                     .modules = TH_MODULES(pooler, classifier_head)),
    {.architecture = "DistilBertModel", .task = "embed"},
    {.architecture = "DistilBertForQuestionAnswering",
     .task = "qa",
     .settings = qa_dropout,
     .modules = TH_MODULES(qa_head)},
    TAG_CLASS("DistilBert", NULL),
    {0},
};

const th_family distilbert_family = {
    .model_type = "distilbert",
    .prefix = "distilbert.",
    .fixed = "num_segments: 0\nlayer_norm_epsilon: 1e-12\nuse_dropout_after_attention: false",
    .settings = TH_SETTINGS(encoder_settings, settings, bert_vocabulary),
    .modules = TH_MODULES(embeddings, blocks),
    .classes = classes,
    .read = read_encoder,
    .write = write_config,
    .written = ENCODER_WRITTEN,
    .fold = fold_encoder,
};
