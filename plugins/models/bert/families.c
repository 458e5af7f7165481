/* The Hugging Face architectures that BERT is: three encoders, each under three heads. */
#include "../common/families.h"
#include "bert.h"

#include <string.h>
#include <trainhost/labels.h>

/* ---- Configs */

static const th_setting shared_settings[] = {
    {"max_position_embeddings", "max_position_embeddings", "512"},
    {"initializer_range", "initializer_range", "0.02"},
    {"position_embedding_type", NULL, "absolute"},
    {"is_decoder", NULL, "false"},
    {"add_cross_attention", NULL, "false"},
    {0},
};

static const th_setting bert_like_settings[] = {
    {"hidden_size", "hidden_size", "768"},
    {"num_hidden_layers", "num_hidden_layers", "12"},
    {"num_attention_heads", "num_heads", "12"},
    {"intermediate_size", "filter_size", "3072"},
    {"hidden_act", "encoder_nonlinearity", "gelu"},
    {"hidden_dropout_prob", "dropout_rate", "0.1"},
    {"attention_probs_dropout_prob", "attention_dropout_rate", "0.1"},
    {"type_vocab_size", "num_segments", "2"},
    {"layer_norm_eps", "layer_norm_epsilon", "1e-12"},
    {0},
};

static const th_setting bert_settings[] = {
    {"vocab_size", "vocab_size", "30522"}, {"pad_token_id", "pad_token_id", "0"}, {0}};
static const th_setting roberta_settings[] = {
    {"vocab_size", "vocab_size", "50265"}, {"pad_token_id", "pad_token_id", "1"}, {0}};

static const th_setting distilbert_settings[] = {
    {"dim", "hidden_size", "768"},
    {"n_layers", "num_hidden_layers", "6"},
    {"n_heads", "num_heads", "12"},
    {"hidden_dim", "filter_size", "3072"},
    {"activation", "encoder_nonlinearity", "gelu"},
    {"dropout", "dropout_rate", "0.1"},
    {"attention_dropout", "attention_dropout_rate", "0.1"},
    {0},
};

static const th_setting tied[] = {{"tie_word_embeddings", NULL, "true"}, {0}};
static const th_setting classifier_dropout[] = {{"classifier_dropout", "task_dropout", "null"},
                                                {0}};
static const th_setting distilbert_classifier_dropout[] = {
    {"seq_classif_dropout", "task_dropout", "0.2"}, {0}};
static const th_setting distilbert_qa_dropout[] = {{"qa_dropout", "task_dropout", "0.1"}, {0}};

static bool is_type(const th_family *family, const char *type)
{
    return strcmp(family->model_type, type) == 0;
}

static bool is_common(const char *activation)
{
    return strstr("|" COMMON_ACTIVATIONS "|", th_path_of("|%s|", activation).text);
}

/* RoBERTa counts the unused rows of its table among the positions. */
static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    const char *key = is_type(family, "distilbert") ? "activation" : "hidden_act",
               *activation = th_config_string(config, key);
    if (is_type(family, "roberta"))
        th_config_putf(arena, params, "max_position_embeddings", "%.17g",
                       th_config_number(config, "max_position_embeddings") -
                           th_config_number(config, "pad_token_id") - 1);
    if (activation && !is_common(activation))
        th_config_fail(error, config, key,
                       "%s is not implemented; gelu, gelu_new, relu and silu are", activation);
}

static void check_activations(const th_family *family, const th_model *is, const th_config *params,
                              th_error *error)
{
    bool distilled = is_type(family, "distilbert"), own = !is_type(family, "bert");
    const char *activation = th_config_string(params, "encoder_nonlinearity");
    if (!is_common(activation))
        th_config_fail(error, params, "encoder_nonlinearity", "%s cannot express %s",
                       family->architecture, activation);
    if ((is->next_sentence || is->labels) &&
        is->pooler_activation != (distilled ? TH_RELU : TH_TANH))
        th_config_fail(error, params, "pooler_nonlinearity",
                       "the pooler of %s is always %s, and this one is not; train with that value",
                       family->architecture, distilled ? "relu" : "tanh");
    if (is->transform_activation &&
        is->transform_activation != (own && !distilled ? TH_GELU : is->activation))
        th_config_fail(error, params, "mlm_nonlinearity", "%s needs %s", family->architecture,
                       own && !distilled ? "gelu" : "encoder_nonlinearity's value");
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    static const char *const problems[] = {TH_SINGLE_LABEL, TH_MULTI_LABEL, TH_REGRESSION};
    check_activations(family, is, params, error);
    th_config_putf(arena, config, "max_position_embeddings", "%lld",
                   (long long)is->positions.count);
    if (!is_type(family, "distilbert"))
        th_config_putf(arena, config, "type_vocab_size", "%lld",
                       is->segments ? (long long)is->segments : 2);
    else if ((float)is->norm.epsilon != 1e-12F)
        th_config_fail(error, params, "layer_norm_epsilon", "%s needs 1e-12", family->architecture);
    if (is->labels) {
        th_config_putf(arena, config, "num_labels", "%lld", (long long)is->labels);
        th_config_putf(arena, config, "problem_type", "%s", problems[is->problem]);
    }
}

/* ---- Tensors */

#define HEAD (TH_MODULE_UNPREFIXED | TH_MODULE_TASK)
#define WORD_BIAS (TH_MODULE_UNPREFIXED | TH_MODULE_TABLE | TH_MODULE_BARE | TH_MODULE_THEIRS_BARE)

static const th_module embeddings[] = {
    {"embedding/tokens", "embeddings.word_embeddings", EMBEDDING | TH_MODULE_ESSENTIAL,
     .twin = "mlm/head"},
    {"embedding/positions", "embeddings.position_embeddings", EMBEDDING},
    {"embedding/norm", "embeddings.LayerNorm", 0, ""},
    {0},
};

static const th_module bert_like_blocks[] = {
    {"embedding/segments", "embeddings.token_type_embeddings", EMBEDDING},
    {"block/#/attention/query", "encoder.layer.#.attention.self.query", 0, ""},
    {"block/#/attention/key", "encoder.layer.#.attention.self.key", 0, ""},
    {"block/#/attention/value", "encoder.layer.#.attention.self.value", 0, ""},
    {"block/#/attention/output", "encoder.layer.#.attention.output.dense", 0, ""},
    {"block/#/attention_norm", "encoder.layer.#.attention.output.LayerNorm", 0, ""},
    {"block/#/ffn/up", "encoder.layer.#.intermediate.dense", 0, ""},
    {"block/#/ffn/down", "encoder.layer.#.output.dense", 0, ""},
    {"block/#/ffn_norm", "encoder.layer.#.output.LayerNorm", 0, ""},
    {0},
};

static const th_module distilbert_blocks[] = {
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

static const th_module bert_pooler[] = {{"pooler", "pooler.dense", 0, ""}, {0}};

static const th_module bert_mlm[] = {
    {"mlm/transform", "cls.predictions.transform.dense", TH_MODULE_UNPREFIXED, ""},
    {"mlm/norm", "cls.predictions.transform.LayerNorm", TH_MODULE_UNPREFIXED, ""},
    {"mlm/head", "cls.predictions.decoder", TH_MODULE_UNPREFIXED | TH_MODULE_TABLE,
     .twin = "embedding/tokens"},
    {"mlm/head/bias", "cls.predictions.bias", WORD_BIAS},
    {"nsp", "cls.seq_relationship", TH_MODULE_UNPREFIXED, ""},
    {0},
};

static const th_module roberta_mlm[] = {
    {"mlm/transform", "lm_head.dense", TH_MODULE_UNPREFIXED, ""},
    {"mlm/norm", "lm_head.layer_norm", TH_MODULE_UNPREFIXED, ""},
    {"mlm/head", "lm_head.decoder", TH_MODULE_UNPREFIXED | TH_MODULE_TABLE,
     .twin = "embedding/tokens"},
    {"mlm/head/bias", "lm_head.bias", WORD_BIAS},
    {0},
};

static const th_module distilbert_mlm[] = {
    {"mlm/transform", "vocab_transform", TH_MODULE_UNPREFIXED, ""},
    {"mlm/norm", "vocab_layer_norm", TH_MODULE_UNPREFIXED, ""},
    {"mlm/head", "vocab_projector", TH_MODULE_UNPREFIXED | TH_MODULE_TABLE,
     .twin = "embedding/tokens"},
    {"mlm/head/bias", "vocab_projector.bias", WORD_BIAS},
    {0},
};

static const th_module classifier[] = {{"classifier", "classifier", HEAD, ""}, {0}};
static const th_module roberta_classifier[] = {
    {"pooler", "classifier.dense", HEAD, ""}, {"classifier", "classifier.out_proj", HEAD, ""}, {0}};
static const th_module distilbert_pooler[] = {{"pooler", "pre_classifier", HEAD, ""}, {0}};
static const th_module qa[] = {{"qa", "qa_outputs", HEAD, ""}, {0}};

/* Their classes have no factors of their own. The tied head takes on that of the embeddings. */
static double factor_of(const th_model *is, const char *ours)
{
    if (strcmp(ours, "block/#/attention/query") == 0)
        return query_fold(&is->mup, is->hidden / is->heads);
    if (strcmp(ours, "mlm/norm") == 0)
        return is->mup.logits / is->mup.embeddings;
    if (strcmp(ours, "mlm/head/bias") == 0 || strcmp(ours, "nsp") == 0)
        return is->mup.logits;
    return strstr(ours, "embedding/") && !strstr(ours, "norm") ? is->mup.embeddings : 1;
}

/* Their classes always have token types and the words' bias. */
static th_fold fold(const th_family *family, const th_model *is, const th_module *module)
{
    th_fold result = {factor_of(is, module->ours), 1};
    (void)family;
    if (strcmp(module->ours, "embedding/segments") == 0 && is->segments == 0)
        result.zeros = TH_SHAPE(2, is->hidden);
    if (strcmp(module->ours, "mlm/head/bias") == 0 && !is->output_bias)
        result.zeros = TH_SHAPE(is->vocabulary);
    return result;
}

/* ---- Families */

#define WRITTEN                                                                                    \
    "use_projection_bias_in_attention|use_ffn_bias_in_attention|use_ffn_bias|use_ffn_bias_in_mlm|" \
    "use_output_bias_in_mlm|pooler_nonlinearity|mlm_nonlinearity|num_labels|"                      \
    "problem_type|" MUP_FOLDED

/* Each takes its class's ending, PEFT's task, more fixed keys, a table of settings, and its head's
 * tables. */
#define BERT_FOR(ending, task, keys, settings, ...)                                                \
    {                                                                                              \
        "bert", "BertFor" ending, "bert.", "{pooler_nonlinearity: tanh, " keys "}",                \
            SETTINGS(shared_settings, bert_like_settings, bert_settings, settings),                \
            MODULES(embeddings, bert_like_blocks, __VA_ARGS__), read_config, write_config,         \
            WRITTEN, fold, task                                                                    \
    }
#define ROBERTA_FOR(ending, task, keys, settings, ...)                                             \
    {                                                                                              \
        "roberta", "RobertaFor" ending, "roberta.",                                                \
            "{mask_padding_in_positional_embed: true, pooler_nonlinearity: tanh, " keys "}",       \
            SETTINGS(shared_settings, bert_like_settings, roberta_settings, settings),             \
            MODULES(embeddings, bert_like_blocks, __VA_ARGS__), read_config, write_config,         \
            WRITTEN, fold, task                                                                    \
    }
#define DISTILBERT_FOR(ending, task, keys, settings, ...)                                          \
    {                                                                                              \
        "distilbert", "DistilBertFor" ending, "distilbert.",                                       \
            "{num_segments: 0, layer_norm_epsilon: 1e-12, use_dropout_after_attention: "           \
            "false, " keys "}",                                                                    \
            SETTINGS(shared_settings, distilbert_settings, bert_settings, settings),               \
            MODULES(embeddings, distilbert_blocks, __VA_ARGS__), read_config, write_config,        \
            WRITTEN, fold, task                                                                    \
    }

const th_family pretraining_families[] = {
    [BERT] = BERT_FOR("PreTraining", NULL, "", tied, bert_pooler, bert_mlm),
    [ROBERTA] = ROBERTA_FOR("MaskedLM", NULL, "disable_nsp: true, mlm_nonlinearity: gelu", tied,
                            roberta_mlm),
    [DISTILBERT] = DISTILBERT_FOR("MaskedLM", NULL, "disable_nsp: true", tied, distilbert_mlm),
    [BERT_WITHOUT_NSP] =
        BERT_FOR("MaskedLM", NULL, "disable_nsp: true", tied, bert_pooler, bert_mlm),
    {0},
};

const th_family classifier_families[] = {
    [BERT] = BERT_FOR("SequenceClassification", TH_TASK_LABELS, "", classifier_dropout, bert_pooler,
                      classifier),
    [ROBERTA] =
        ROBERTA_FOR("SequenceClassification", TH_TASK_LABELS, "use_dropout_before_pooler: true",
                    classifier_dropout, roberta_classifier),
    [DISTILBERT] =
        DISTILBERT_FOR("SequenceClassification", TH_TASK_LABELS, "pooler_nonlinearity: relu",
                       distilbert_classifier_dropout, distilbert_pooler, classifier),
    {0},
};

const th_family qa_families[] = {
    [BERT] = BERT_FOR("QuestionAnswering", "QUESTION_ANS", "", NULL, qa),
    [ROBERTA] = ROBERTA_FOR("QuestionAnswering", "QUESTION_ANS", "", NULL, qa),
    [DISTILBERT] =
        DISTILBERT_FOR("QuestionAnswering", "QUESTION_ANS", "", distilbert_qa_dropout, qa),
    {0},
};

int nearest_kind(const th_model *is)
{
    return is->first_position ? ROBERTA : BERT;
}
