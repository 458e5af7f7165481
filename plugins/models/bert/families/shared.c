/* The tables and checks that the families of encoders share. */
#include "shared.h"

#include <string.h>

const th_setting encoder_settings[] = {
    {"max_position_embeddings", "max_position_embeddings", "512"},
    {"initializer_range", "initializer_range", "0.02"},
    {"position_embedding_type", NULL, "absolute"},
    {"is_decoder", NULL, "false"},
    {"add_cross_attention", NULL, "false"},
    {0},
};

const th_setting bert_like_settings[] = {
    {"hidden_size", "hidden_size", "768"},
    {"num_hidden_layers", "num_hidden_layers", "12"},
    {"num_attention_heads", "num_heads", "12"},
    {"intermediate_size", "filter_size", "3072"},
    {"hidden_act", "encoder_nonlinearity", "gelu"},
    {"hidden_dropout_prob", "dropout_rate", "0.1"},
    {"attention_probs_dropout_prob", "attention_dropout_rate", "0.1"},
    {"layer_norm_eps", "layer_norm_epsilon", "1e-12"},
    {0},
};

const th_setting bert_vocabulary[] = {
    {"vocab_size", "vocab_size", "30522"}, {"pad_token_id", "pad_token_id", "0"}, {0}};
const th_setting two_token_types[] = {{"type_vocab_size", "num_segments", "2"}, {0}};
const th_setting tied_head[] = {{"tie_word_embeddings", NULL, "true"}, {0}};
const th_setting classifier_dropout[] = {{"classifier_dropout", "task_dropout", "null"}, {0}};

const th_module embeddings[] = {
    {"embedding/tokens", "embeddings.word_embeddings", TH_MODULE_EMBEDDING | TH_MODULE_ESSENTIAL,
     .twin = "mlm/head"},
    {"embedding/positions", "embeddings.position_embeddings", TH_MODULE_EMBEDDING},
    {"embedding/norm", "embeddings.LayerNorm", 0, ""},
    {0},
};

const th_module token_types[] = {
    {"embedding/segments", "embeddings.token_type_embeddings", TH_MODULE_EMBEDDING}, {0}};

const th_module bert_like_attention[] = {
    {"block/#/attention/query", "encoder.layer.#.attention.self.query", 0, ""},
    {"block/#/attention/key", "encoder.layer.#.attention.self.key", 0, ""},
    {"block/#/attention/value", "encoder.layer.#.attention.self.value", 0, ""},
    {"block/#/attention/output", "encoder.layer.#.attention.output.dense", 0, ""},
    {"block/#/attention_norm", "encoder.layer.#.attention.output.LayerNorm", 0, ""},
    {0},
};

const th_module bert_like_ffn[] = {
    {"block/#/ffn/up", "encoder.layer.#.intermediate.dense", 0, ""},
    {"block/#/ffn/down", "encoder.layer.#.output.dense", 0, ""},
    {"block/#/ffn_norm", "encoder.layer.#.output.LayerNorm", 0, ""},
    {0},
};

const th_module classifier_head[] = {{"classifier", "classifier", TASK_HEAD, ""}, {0}};
const th_module qa_head[] = {{"qa", "qa_outputs", TASK_HEAD, ""}, {0}};
const th_module unused_pooler[] = {{"unused_pooler", "pooler.dense", TH_MODULE_UNUSED, ""}, {0}};

bool is_common_activation(const char *activation)
{
    return strstr("|" TH_COMMON_ACTIVATIONS "|", th_path_of("|%s|", activation).text);
}

void read_encoder(const th_family *family, th_arena *arena, const th_config *config,
                  th_config *params, th_error *error)
{
    (void)arena, (void)params;
    const char *key = th_find_setting(family, NULL, "encoder_nonlinearity")->theirs;
    const char *activation = th_config_string(config, key);
    if (activation && !is_common_activation(activation))
        th_config_fail(error, config, key,
                       "%s is not implemented; gelu, gelu_new, relu and silu are", activation);
}

/* The layer for masked words has the encoder's own, unless the class fixes another. */
static void check_activations(const th_family *family, const th_model *is, const th_config *params,
                              th_arena *arena, th_error *error)
{
    const th_config *fixed = th_config_putf(arena, NULL, NULL, "%s", family->fixed);
    const char *pooler = th_config_string(fixed, "pooler_nonlinearity");
    const char *transform = th_config_string(fixed, "mlm_nonlinearity");
    const char *activation = th_config_string(params, "encoder_nonlinearity");
    bool has_masked_words = th_find_module(family, "mlm/head", &(int){0});
    bool pools = has_masked_words ? !th_config_bool(params, "disable_nsp")
                                  : th_find_module(family, "pooler", &(int){0}) != NULL;
    if (!is_common_activation(activation))
        th_config_fail(error, params, "encoder_nonlinearity", "%s cannot express %s",
                       family->architecture, activation);
    if (pools && pooler && is->pooler_activation != th_activation_named(pooler, NULL))
        th_config_fail(error, params, "pooler_nonlinearity",
                       "the pooler of %s is always %s, and this one is not; train with that value",
                       family->architecture, pooler);
    if (has_masked_words &&
        is->transform_activation != th_activation_named(transform ? transform : activation, NULL))
        th_config_fail(error, params, "mlm_nonlinearity", "%s needs %s", family->architecture,
                       transform ? transform : "encoder_nonlinearity's value");
}

void write_encoder(const th_family *family, const th_model *is, const th_config *params,
                   th_arena *arena, th_config *config, th_error *error)
{
    check_activations(family, is, params, arena, error);
    /* A class with token types always has them, so a model without is given two rows of zeros. */
    if (th_find_setting(family, "type_vocab_size", NULL))
        th_config_putf(arena, config, "type_vocab_size", "%lld",
                       is->segments ? (long long)is->segments : 2);
}

/* Their classes have no factors of their own. The tied head takes on that of the embeddings. */
static double factor_of(const th_model *is, const char *ours)
{
    if (strcmp(ours, "block/#/attention/query") == 0)
        return query_fold(&is->mup, is->attention.head_size);
    if (strcmp(ours, "mlm/norm") == 0)
        return is->mup.logits / is->mup.embeddings;
    if (strcmp(ours, "mlm/head/bias") == 0 || strcmp(ours, "nsp") == 0)
        return is->mup.logits;
    return strstr(ours, "embedding/") && !strstr(ours, "norm") ? is->mup.embeddings : 1;
}

/* Their classes always have token types and the words' bias. */
th_fold fold_encoder(const th_family *family, const th_model *is, const th_module *module)
{
    th_fold result = {factor_of(is, module->ours), 1};
    (void)family;
    if (strcmp(module->ours, "embedding/segments") == 0 && is->segments == 0)
        result.zeros = TH_SHAPE(2, is->hidden);
    if (strcmp(module->ours, "mlm/head/bias") == 0 && !is->output_bias)
        result.zeros = TH_SHAPE(is->vocabulary);
    return result;
}
