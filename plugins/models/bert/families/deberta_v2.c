/* DeBERTa-v3, whose model_type is deberta-v2: BERT with disentangled attention. */
#include "shared.h"

#include <string.h>

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "128100"},
    {"pad_token_id", "pad_token_id", "0"},
    {"hidden_size", "hidden_size", "1536"},
    {"num_hidden_layers", "num_hidden_layers", "24"},
    {"num_attention_heads", "num_heads", "24"},
    {"intermediate_size", "filter_size", "6144"},
    {"hidden_act", "encoder_nonlinearity", "gelu"},
    {"hidden_dropout_prob", "dropout_rate", "0.1"},
    {"attention_probs_dropout_prob", "attention_dropout_rate", "0.1"},
    {"layer_norm_eps", "layer_norm_epsilon", "1e-7"},
    {"type_vocab_size", "num_segments", "0"},
    {"position_biased_input", TH_CONVERTED, "true"},
    {"position_buckets", TH_CONVERTED, "-1"},
    {"max_relative_positions", TH_CONVERTED, "-1"},
    {"conv_kernel_size", NULL, "0"},
    {0},
};

static const th_setting pooler_settings[] = {{"pooler_hidden_act", "pooler_nonlinearity", "gelu"},
                                             {"pooler_dropout", "pooler_dropout_rate", "0.0"},
                                             {"cls_dropout", "task_dropout", "null"},
                                             {0}};

static const th_module blocks[] = {
    {"relative/table", "encoder.rel_embeddings", TH_MODULE_BARE | TH_MODULE_ESSENTIAL},
    {"relative/norm", "encoder.LayerNorm", 0, ""},
    {"block/#/attention/query", "encoder.layer.#.attention.self.query_proj", 0, ""},
    {"block/#/attention/key", "encoder.layer.#.attention.self.key_proj", 0, ""},
    {"block/#/attention/value", "encoder.layer.#.attention.self.value_proj", 0, ""},
    {"block/#/attention/output", "encoder.layer.#.attention.output.dense", 0, ""},
    {"block/#/attention_norm", "encoder.layer.#.attention.output.LayerNorm", 0, ""},
    {0},
};

/* Microsoft's files have the second names. transformers 5 loads only the first, its `legacy` form.
 */
static const th_module mlm_head[] = {
    {"mlm/transform", "cls.predictions.transform.dense", TH_MODULE_UNPREFIXED, "",
     .also = "lm_predictions.lm_head.dense"},
    {"mlm/norm", "cls.predictions.transform.LayerNorm", TH_MODULE_UNPREFIXED, "",
     .also = "lm_predictions.lm_head.LayerNorm"},
    {"mlm/head", "cls.predictions.decoder", TH_MODULE_UNPREFIXED | TH_MODULE_TABLE,
     .twin = "embedding/tokens"},
    {"mlm/head/bias", "cls.predictions.bias", WORD_BIAS, .also = "lm_predictions.lm_head.bias"},
    {0},
};

static const th_module pooler[] = {{"pooler", "pooler.dense", TASK_HEAD, ""}, {0}};

/* The options of attention that every published v3 model has. None is their default. */
static const char *const required[][2] = {{"relative_attention", "true"},
                                          {"share_att_key", "true"},
                                          {"norm_rel_ebd", "layer_norm"},
                                          {"pos_att_type", "p2c|c2p"}};

/* Whether a value, or an item of a list, has the word among its own, as in "P2C | c2p". */
static bool has_word(const th_config *value, const char *word, size_t length)
{
    for (const th_config *item = th_config_first(value); item; item = th_config_next(value, item))
        for (const char *at = item->text; at && *at; at += strcspn(at, "| ")) {
            at += strspn(at, "| ");
            if (strcspn(at, "| ") == length && strncasecmp(at, word, length) == 0)
                return true;
        }
    return false;
}

static void require_words(const th_config *config, const char *key, const char *words,
                          th_error *error)
{
    for (const char *word = words; *word; word += strspn(word, "|")) {
        size_t length = strcspn(word, "|");
        if (!has_word(th_config_get(config, key), word, length)) {
            th_config_fail(error, config, key, "only %s is implemented, as DeBERTa-v3 has it",
                           words);
            return;
        }
        word += length;
    }
}

static void require_size(const th_config *config, const char *key, double size, const char *source,
                         th_error *error)
{
    if (th_config_number_or(config, key, size) != size)
        th_config_fail(error, config, key, "only %g, %s, is implemented", size, source);
}

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_encoder(family, arena, config, params, error);
    for (int i = 0; i < TH_COUNT(required); i++)
        require_words(config, required[i][0], required[i][1], error);
    double hidden = th_config_number(config, "hidden_size");
    double heads = th_config_number(config, "num_attention_heads");
    require_size(config, "embedding_size", hidden, "the hidden_size", error);
    require_size(config, "pooler_hidden_size", hidden, "the hidden_size", error);
    if (heads > 0)
        require_size(config, "attention_head_size", hidden / heads, "a head's share of hidden_size",
                     error);
    double buckets = th_config_number(config, "position_buckets");
    double distance = th_config_number(config, "max_relative_positions");
    if (buckets > 0) /* theirs counts those of one direction */
        th_config_putf(arena, params, "relative_buckets", "%.17g", 2 * buckets);
    th_config_putf(arena, params, "relative_max_distance", "%.17g",
                   distance < 1 ? th_config_number(config, "max_position_embeddings") : distance);
    th_config_putf(arena, params, "position_embedding_type", "%s",
                   th_config_bool(config, "position_biased_input") ? "learned" : "none");
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_encoder(family, is, params, arena, config, error);
    for (int i = 0; i < TH_COUNT(required); i++)
        th_config_putf(arena, config, required[i][0], "%s", required[i][1]);
    th_config_putf(arena, config, "type_vocab_size", "%lld", (long long)is->segments);
    th_config_putf(arena, config, "position_buckets", "%lld",
                   is->relative.logarithmic ? (long long)is->relative.buckets / 2 : -1);
    th_config_putf(arena, config, "max_relative_positions", "%lld",
                   (long long)is->relative.max_distance);
    th_config_putf(arena, config, "position_biased_input", "%s",
                   is->positions.kind == LEARNED ? "true" : "false");
    if (is->positions.kind != LEARNED && is->positions.kind != NO_POSITIONS)
        th_config_fail(error, params, "position_embedding_type", "%s needs learned or none",
                       family->architecture);
    if (!th_find_setting(family, "pooler_dropout", NULL))
        return;
    const char *activation = th_config_string(params, "pooler_nonlinearity");
    activation = activation ? activation : th_config_string(params, "encoder_nonlinearity");
    if (!is_common_activation(activation))
        th_config_fail(error, params, "pooler_nonlinearity", "%s cannot express %s",
                       family->architecture, activation);
    th_config_putf(arena, config, "pooler_hidden_act", "%s", activation);
    th_config_putf(arena, config, "pooler_dropout", "%#.17g", is->pooler_dropout);
}

/* Their classes can do without token types. */
static th_fold fold(const th_family *family, const th_model *is, const th_module *module)
{
    th_fold result = fold_encoder(family, is, module);
    if (strcmp(module->ours, "embedding/segments") == 0)
        result.zeros = TH_SCALAR;
    return result;
}

static const th_class classes[] = {
    {.architecture = "DebertaV2ForMaskedLM",
     .task = "masked_lm",
     .fixed = "disable_nsp: true",
     .settings = tied_head,
     .modules = TH_MODULES(mlm_head)},
    SEQUENCE_CLASSES(.architecture = "DebertaV2ForSequenceClassification",
                     .settings = pooler_settings, .modules = TH_MODULES(pooler, classifier_head)),
    {.architecture = "DebertaV2Model", .task = "embed"},
    {.architecture = "DebertaV2ForQuestionAnswering", .task = "qa", .modules = TH_MODULES(qa_head)},
    TAG_CLASS("DebertaV2", NULL),
    {0},
};

const th_family deberta_v2_family = {
    .model_type = "deberta-v2",
    .prefix = "deberta.",
    .fixed = "relative_attention: disentangled",
    .settings = TH_SETTINGS(encoder_settings, settings),
    .modules = TH_MODULES(embeddings, token_types, blocks, bert_like_ffn),
    .classes = classes,
    .read = read_config,
    .write = write_config,
    .written = ENCODER_WRITTEN "|position_embedding_type|relative_buckets|relative_max_distance",
    .fold = fold,
};
