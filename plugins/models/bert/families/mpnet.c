/* MPNet: RoBERTa with T5's bias by relative position, and no token types. */
#include "shared.h"

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "30527"},
    /* Their classes have these values, whatever the config says. */
    {"pad_token_id", NULL, "1"},
    {"relative_attention_num_buckets", NULL, "32"},
    {0},
};

static const th_module blocks[] = {
    {"relative/table", "encoder.relative_attention_bias", TH_MODULE_BARE | TH_MODULE_ESSENTIAL},
    {"block/#/attention/query", "encoder.layer.#.attention.attn.q", 0, ""},
    {"block/#/attention/key", "encoder.layer.#.attention.attn.k", 0, ""},
    {"block/#/attention/value", "encoder.layer.#.attention.attn.v", 0, ""},
    {"block/#/attention/output", "encoder.layer.#.attention.attn.o", 0, ""},
    {"block/#/attention_norm", "encoder.layer.#.attention.LayerNorm", 0, ""},
    {0},
};

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_roberta(family, is, params, arena, config, error);
    if (is->padding != 1)
        th_config_fail(error, params, "pad_token_id", "%s needs 1", family->architecture);
    if (is->relative.buckets != 32)
        th_config_fail(error, params, "relative_buckets", "%s needs 32", family->architecture);
    if (is->relative.max_distance != 128)
        th_config_fail(error, params, "relative_max_distance", "%s needs 128",
                       family->architecture);
}

static const th_class classes[] = {
    {.architecture = "MPNetForMaskedLM",
     .task = "masked_lm",
     .fixed = "disable_nsp: true\nmlm_nonlinearity: gelu",
     .settings = tied_head,
     .modules = TH_MODULES(roberta_mlm_head)},
    SEQUENCE_CLASSES(.architecture = "MPNetForSequenceClassification",
                     .fixed = "use_dropout_before_pooler: true",
                     .modules = TH_MODULES(two_layer_classifier)),
    {.architecture = "MPNetModel", .task = "embed", .modules = TH_MODULES(unused_pooler)},
    {.architecture = "MPNetForQuestionAnswering", .task = "qa", .modules = TH_MODULES(qa_head)},
    TAG_CLASS("MPNet", NULL),
    {0},
};

const th_family mpnet_family = {
    .model_type = "mpnet",
    .prefix = "mpnet.",
    .fixed = "relative_attention: bias\nnum_segments: 0\npad_token_id: 1\n"
             "mask_padding_in_positional_embed: true\npooler_nonlinearity: tanh",
    .settings = TH_SETTINGS(encoder_settings, bert_like_settings, settings),
    .modules = TH_MODULES(embeddings, blocks, bert_like_ffn),
    .classes = classes,
    .read = read_roberta,
    .write = write_config,
    .written = ENCODER_WRITTEN "|relative_buckets|relative_max_distance",
    .fold = fold_encoder,
};
