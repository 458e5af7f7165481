/* ModernBERT in Hugging Face's folders. */
#include "modernbert.h"

#include <string.h>

static const th_setting settings[] = {
    {"vocab_size", "vocab_size", "50368"},
    {"pad_token_id", "pad_token_id", "50283"},
    {"max_position_embeddings", "max_position_embeddings", "8192"},
    {"hidden_size", "hidden_size", "768"},
    {"num_hidden_layers", "num_hidden_layers", "22"},
    {"num_attention_heads", "num_heads", "12"},
    {"intermediate_size", "filter_size", "1152"},
    {"hidden_activation", "encoder_nonlinearity", "gelu"},
    {"global_attn_every_n_layers", "global_attn_every_n_layers", "3"},
    {"local_attention", "local_attention", "128"},
    {"global_rope_theta", "global_rope_theta", "160000"},
    {"local_rope_theta", "local_rope_theta", "10000"},
    {"rope_scaling", NULL, "null"},
    {"norm_eps", "layer_norm_epsilon", "1e-5"},
    {"norm_bias", "norm_bias", "false"},
    {"attention_bias", "attention_bias", "false"},
    {"mlp_bias", "use_ffn_bias", "false"},
    {"classifier_pooling", "classifier_pooling", "cls"},
    {"classifier_activation", "classifier_activation", "gelu"},
    {"classifier_bias", "classifier_bias", "false"},
    {"mlp_dropout", "dropout_rate", "0"},
    {"attention_dropout", "attention_dropout_rate", "0"},
    {"embedding_dropout", "embedding_dropout_rate", "0"},
    {"initializer_range", "initializer_range", "0.02"},
    {0},
};

static const th_setting mlm_settings[] = {
    {"tie_word_embeddings", "share_embedding_weights", "true"},
    {"decoder_bias", "use_output_bias_in_mlm", "true"},
    {0},
};

static const th_setting task_settings[] = {{"classifier_dropout", "task_dropout", "0"}, {0}};

static const th_module trunk[] = {
    {"embedding/tokens", "embeddings.tok_embeddings", TH_MODULE_EMBEDDING | TH_MODULE_ESSENTIAL,
     .twin = "mlm/head"},
    {"embedding/norm", "embeddings.norm", 0, "norm_bias"},
    {"block/#/attention_norm", "layers.#.attn_norm", 0, "norm_bias"},
    {"block/#/attention/query", "layers.#.attn.Wqkv", TH_MODULE_HALVES, "attention_bias", 0, 3},
    {"block/#/attention/key", "layers.#.attn.Wqkv", TH_MODULE_HALVES, "attention_bias", 1, 3},
    {"block/#/attention/value", "layers.#.attn.Wqkv", 0, "attention_bias", 2, 3},
    {"block/#/attention/output", "layers.#.attn.Wo", 0, "attention_bias"},
    {"block/#/ffn_norm", "layers.#.mlp_norm", 0, "norm_bias"},
    {"block/#/ffn/gate", "layers.#.mlp.Wi", 0, "mlp_bias", 0, 2},
    {"block/#/ffn/up", "layers.#.mlp.Wi", 0, "mlp_bias", 1, 2},
    {"block/#/ffn/down", "layers.#.mlp.Wo", 0, "mlp_bias"},
    {"final_norm", "final_norm", 0, "norm_bias"},
    {0},
};

static const th_module prediction[] = {
    {"prediction/transform", "head.dense", TH_MODULE_UNPREFIXED, "classifier_bias"},
    {"prediction/norm", "head.norm", TH_MODULE_UNPREFIXED, "norm_bias"},
    {0},
};

enum {
    WORDS = TH_MODULE_UNPREFIXED | TH_MODULE_TABLE,
    TASK = TH_MODULE_UNPREFIXED | TH_MODULE_TASK
};

static const th_module mlm_head[] = {
    {"mlm/head", "decoder", WORDS, .twin = "embedding/tokens"},
    {"mlm/head/bias", "decoder.bias", WORDS | TH_MODULE_BARE | TH_MODULE_THEIRS_BARE},
    {0},
};

static const th_module classifier[] = {{"classifier", "classifier", TASK, ""}, {0}};
static const th_module qa_head[] = {{"qa", "classifier", TASK, ""}, {0}};

/* Newer configs list each layer's kind, and give RoPE's base by kind. */
#define GLOBAL "full_attention"
#define LOCAL "sliding_attention"

static void read_layer_types(th_arena *arena, const th_config *types, th_config *params,
                             th_error *error)
{
    int every = 0, layer = 0;
    for (const th_config *type = th_config_first(types); type;
         type = th_config_next(types, type), layer++) {
        const char *kind = type->type == TH_STRING ? type->text : "";
        if (!every && strcmp(kind, GLOBAL) == 0)
            every = layer;
        if (strcmp(kind, !layer || (every && layer % every == 0) ? GLOBAL : LOCAL) != 0) {
            th_config_fail(error, types, NULL,
                           "is not implemented; only " GLOBAL " in the first layer and in every "
                           "nth, with " LOCAL " between, is");
            return;
        }
    }
    if (layer)
        th_config_putf(arena, params, "global_attn_every_n_layers", "%d", every ? every : layer);
}

static void read_rope(th_arena *arena, const th_config *rope, const char *ours, th_config *params,
                      th_error *error)
{
    if (th_config_get(rope, "rope_type") && !th_config_is(rope, "rope_type", "default"))
        th_config_fail(error, rope, "rope_type", "%s is not implemented; only default is",
                       th_config_json(arena, th_config_get(rope, "rope_type")));
    if (th_config_get(rope, "rope_theta"))
        th_config_put(params, ours, th_config_copy(arena, th_config_get(rope, "rope_theta")));
}

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    (void)family;
    const th_config *ropes = th_config_get(config, "rope_parameters");
    read_layer_types(arena, th_config_get(config, "layer_types"), params, error);
    read_rope(arena, th_config_get(ropes, GLOBAL), "global_rope_theta", params, error);
    read_rope(arena, th_config_get(ropes, LOCAL), "local_rope_theta", params, error);
    if (!th_config_get(params, "local_rope_theta")) /* a null means the global layers' base */
        th_config_put(params, "local_rope_theta",
                      th_config_copy(arena, th_config_get(params, "global_rope_theta")));
}

/* transformers wants floats for the bases, and takes no null for the rate. */
static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    (void)error;
    th_config_putf(arena, config, "global_rope_theta", "%#.17g", is->global_theta);
    th_config_putf(arena, config, "local_rope_theta", "%#.17g", is->local_theta);
    if (th_find_setting(family, "classifier_dropout", NULL))
        th_config_putf(arena, config, "classifier_dropout", "%.17g",
                       th_config_number_or(params, "task_dropout", 0));
}

static const th_class classes[] = {
    {"ModernBertForMaskedLM", "masked_lm", "disable_nsp: true", mlm_settings,
     TH_MODULES(prediction, mlm_head)},
    {"ModernBertForSequenceClassification", "classify", .settings = task_settings,
     .modules = TH_MODULES(prediction, classifier)},
    {"ModernBertForSequenceClassification", "rerank", .settings = task_settings,
     .modules = TH_MODULES(prediction, classifier)},
    {"ModernBertForQuestionAnswering", "qa", .settings = task_settings,
     .modules = TH_MODULES(prediction, qa_head)},
    {"ModernBertForTokenClassification", "tag", .settings = task_settings,
     .modules = TH_MODULES(prediction, classifier)},
    {"ModernBertModel", "embed"},
    {0},
};

const th_family modernbert_family = {
    .model_type = "modernbert",
    .prefix = "model.",
    .settings = TH_SETTINGS(settings),
    .modules = TH_MODULES(trunk),
    .classes = classes,
    .read = read_config,
    .write = write_config,
};
