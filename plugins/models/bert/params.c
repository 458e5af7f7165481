/* BERT's keys, presets and tasks, and its plugin table. */
#include "bert.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const th_key keys[] = {
    SHAPE_KEYS("30522", "512"),
    {"encoder_nonlinearity", CHOICE, "gelu", "In the feed-forward layer. gelu is the exact form.",
     .choices = TH_PLAIN_ACTIVATIONS},
    POSITION_KEYS,
    {"relative_attention", CHOICE,
     .help = "Relative positions, beside position_embedding_type: T5's and MPNet's learned bias, "
             "or DeBERTa's disentangled attention.",
     .choices = "bias|disentangled"},
    {"relative_buckets", SIZE,
     .help = "The buckets of distances, in both directions together. If unset, 32 for a bias, and "
             "one for each distance if disentangled.",
     .maximum = MAX_SIZE},
    {"relative_max_distance", SIZE,
     .help = "Distances from about this one on share a bucket; 128 if unset.",
     .maximum = MAX_SIZE / 2},
    MUP_KEYS,
    {"num_segments", TH_INTEGER, TH_KEY_NOT_NEGATIVE | TH_KEY_IDENTITY | TH_KEY_FINE_TUNABLE,
     .help = "Token types; 2 if unset, or none with disable_nsp.", .maximum = MAX_SIZE},
    {"pad_token_id", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "0",
     "Looking this token up gives its embedding no gradient.", .maximum = MAX_SIZE},
    {"mask_padding_in_positional_embed", SWITCH, "false",
     .help = "Positions count from pad_token_id + 1, as in RoBERTa."},
    {"use_ffn_bias", SWITCH, "true",
     .help = "Biases in the feed-forward layer, the pooler and the next-sentence head."},
    {"dropout_rate", RATE, "0.1", .help = "On the embeddings and each layer's output."},
    {"attention_dropout_rate", RATE, "0.1", .help = "On attention's probabilities."},
    {"use_dropout_after_attention", TH_BOOL, 0, "true",
     .help = "False spares attention's output from dropout_rate, as DistilBERT does."},
    TRANSFORMER_KEYS,
    {0},
};

/* clang-format off */
#define POOLER_KEY \
    {"pooler_nonlinearity", CHOICE | TH_KEY_FINE_TUNABLE, \
     .help = "encoder_nonlinearity if unset. Only tanh exports to Hugging Face's BERT.", \
     .choices = TH_PLAIN_ACTIVATIONS}
/* clang-format on */

static const th_key pretraining_keys[] = {
    POOLER_KEY,
    {"mlm_nonlinearity", CHOICE | TH_KEY_FINE_TUNABLE,
     .help = "In the masked words' hidden layer; encoder_nonlinearity if unset.",
     .choices = TH_PLAIN_ACTIVATIONS},
    {"share_embedding_weights", SWITCH, "true", .help = "The output layer is the token table."},
    {"use_ffn_bias_in_mlm", SWITCH, "true", .help = "A bias in the masked words' hidden layer."},
    {"use_output_bias_in_mlm", SWITCH, "true", .help = "A bias for the masked words' logits."},
    {0},
};

static const th_key classifier_keys[] = {
    POOLER_KEY,
    {"embedding_dropout_rate", RATE, .help = "On the embeddings; dropout_rate if unset."},
    {"use_dropout_before_pooler", TH_BOOL, 0, "false",
     .help = "task_dropout applies before the pooler too, as in RoBERTa."},
    {"pooler_dropout_rate", RATE, .help = "Another rate before the pooler, as in DeBERTa."},
    {0},
};

/* The Model Zoo has the last two in its model. Its data processor reads them here. */
static const th_key tagger_keys[] = {
    {"embedding_dropout_rate", RATE, .help = "On the embeddings; dropout_rate if unset."},
    {"label_vocab_file", TH_STRING,
     .help = "For BertTokenClassifierDataProcessor, if the input does not name it."},
    {"include_padding_in_loss", TH_BOOL, TH_KEY_SCALES_LOSS, "false",
     .help = "For BertTokenClassifierDataProcessor: the loss is the mean over all positions."},
    {0},
};

#define PUBLISHED                                                                                  \
    "vocab_size: 30522, max_position_embeddings: 512, layer_norm_epsilon: 1e-12, "                 \
    "pooler_nonlinearity: tanh, "

static const th_preset presets[] = {
    {"bert-mini",
     "{" PUBLISHED "hidden_size: 256, num_hidden_layers: 4, num_heads: 4, filter_size: 1024}"},
    {"bert-base",
     "{" PUBLISHED "hidden_size: 768, num_hidden_layers: 12, num_heads: 12, filter_size: 3072}"},
    {"bert-large",
     "{" PUBLISHED "hidden_size: 1024, num_hidden_layers: 24, num_heads: 16, filter_size: 4096}"},
    {"xlm-roberta-base",
     "{vocab_size: 250002, num_segments: 1, pad_token_id: 1, disable_nsp: true, "
     "mask_padding_in_positional_embed: true, pooler_nonlinearity: tanh, "
     "use_dropout_before_pooler: true}"},
    {"mpnet-base",
     "{vocab_size: 30527, relative_attention: bias, num_segments: 0, pad_token_id: 1, "
     "mask_padding_in_positional_embed: true, disable_nsp: true, pooler_nonlinearity: tanh, "
     "use_dropout_before_pooler: true}"},
    {"deberta-v3-base",
     "{vocab_size: 128100, relative_attention: disentangled, relative_buckets: 512, "
     "relative_max_distance: 512, position_embedding_type: none, num_segments: 0, "
     "disable_nsp: true, layer_norm_epsilon: 1e-7}"},
    {0},
};

static th_model read_keys(const th_config *params)
{
    int64_t padding = th_config_integer(params, "pad_token_id");
    int64_t hidden = th_config_integer(params, "hidden_size");
    int64_t heads = th_config_integer(params, "num_heads");
    double rate = th_config_number(params, "dropout_rate");
    const char *activation = th_config_string(params, "encoder_nonlinearity");
    const char *pooler = th_config_string(params, "pooler_nonlinearity");
    double before_pooler = th_config_bool(params, "use_dropout_before_pooler")
                               ? th_config_number_or(params, "task_dropout", rate)
                               : 0;
    th_initializer first = th_truncated_normal(th_config_number(params, "initializer_range"));
    return (th_model){
        .vocabulary = th_config_integer(params, "vocab_size"),
        .first_position =
            th_config_bool(params, "mask_padding_in_positional_embed") ? padding + 1 : 0,
        .segments = (int64_t)th_config_number_or(params, "num_segments",
                                                 th_config_bool(params, "disable_nsp") ? 0 : 2),
        .padding = padding,
        .hidden = hidden,
        .layers = th_config_integer(params, "num_hidden_layers"),
        .norm = {.epsilon = th_config_number(params, "layer_norm_epsilon")},
        .attention = {.heads = heads,
                      .head_size = hidden / heads,
                      .projection_bias = th_config_bool(params, "use_projection_bias_in_attention"),
                      .output_bias = th_config_bool(params, "use_ffn_bias_in_attention"),
                      .dropout = th_config_number(params, "attention_dropout_rate"),
                      .output_dropout =
                          th_config_bool(params, "use_dropout_after_attention") ? rate : 0,
                      .first = first,
                      .output_first = first},
        .ffn = {.width = th_config_integer(params, "filter_size"),
                .activation = th_activation_named(activation, NULL),
                .biased = th_config_bool(params, "use_ffn_bias"),
                .dropout = rate,
                .first = first,
                .output_first = first},
        .first = first,
        .embedding_dropout = th_config_number_or(params, "embedding_dropout_rate", rate),
        .pooler_dropout = th_config_number_or(params, "pooler_dropout_rate", before_pooler),
        .pooler_activation = th_activation_named(pooler ? pooler : activation, NULL),
        .task_first = th_normal(0.02),
        .task_bias = true,
    };
}

static void apply_mup(const th_host *host, const th_config *params, bool scales_logits, th_model *m,
                      th_error *error)
{
    m->mup = mup_read(host, params, m->attention.head_size, scales_logits, error);
    /* A disentangled score is the sum of three dot products. */
    m->attention.scale = m->mup.scores / (m->relative.kind == DISENTANGLED ? sqrt(3) : 1);
    if (m->mup.on && th_config_bool(params, "mup_scales_initializers"))
        mup_narrow(&m->mup, m->layers, &m->attention, &m->ffn);
    const th_rate_group groups[TH_COUNT(m->rate_groups)] = {
        {"embedding", "*embedding_layer*weight", 1},
        {"encoder_attention", "*transformer_encoder*attn*dense*weight", 1 / m->mup.hidden},
        {"encoder_input_ffn", "*transformer_encoder*ffn.ffn.[!1]*weight", 1 / m->mup.hidden},
        {"encoder_output_ffn", "*transformer_encoder*ffn.ffn.[1]*weight", 1 / m->mup.filter},
        {"pooler", "*pooler*weight", 1 / m->mup.hidden},
    };
    memcpy(m->rate_groups, groups, sizeof groups);
}

static const th_family *nearest_family(const th_model *m)
{
    if (m->relative.kind != NOT_RELATIVE)
        return m->relative.kind == DISENTANGLED ? &deberta_v2_family : &mpnet_family;
    return m->first_position ? &roberta_family : &bert_family;
}

static th_status create_encoder(const th_host *host, const th_config *params, bool scales_logits,
                                th_model **model, th_model_info *info, th_error *error)
{
    th_model m = read_keys(params);
    if (m.hidden % m.attention.heads != 0)
        return th_config_fail(
            error, params, th_config_written(params, "num_heads") ? "num_heads" : "hidden_size",
            "num_heads (%lld) does not divide hidden_size (%lld); change one of them",
            (long long)m.attention.heads, (long long)m.hidden);
    if (m.padding >= m.vocabulary)
        return th_config_fail(error, params, "pad_token_id",
                              "is past the vocabulary of %lld; give the tokenizer's",
                              (long long)m.vocabulary);
    positions_read(host, params, m.attention.heads, m.attention.head_size, &m.positions, error);
    if (m.first_position && m.positions.kind != LEARNED)
        th_config_fail(error, params, "mask_padding_in_positional_embed",
                       "needs position_embedding_type: learned");
    m.positions.count += m.first_position;
    read_relative(params, &m.relative, error);
    apply_mup(host, params, scales_logits, &m, error);
    if (error->status != TH_OK || !(*model = malloc(sizeof m))) {
        free(m.positions.factors);
        return error->status != TH_OK ? error->status : th_out_of_memory(error);
    }
    **model = m;
    *info = (th_model_info){.max_length = m.positions.count - m.first_position,
                            .vocabulary = m.vocabulary,
                            .token_types = th_max(2, m.segments),
                            .task_dropout = m.ffn.dropout,
                            .packs = true,
                            .family = nearest_family(&m),
                            .head_size = m.attention.head_size,
                            .aliases = task_aliases,
                            .rate_groups = (*model)->rate_groups,
                            .embedding_factor = m.mup.embeddings,
                            .score_factor = m.attention.scale,
                            .hidden_factor = 1};
    return TH_OK;
}

static th_status create(const th_host *host, const th_config *params, th_model **model,
                        th_model_info *info, th_error *error)
{
    return create_encoder(host, params, false, model, info, error);
}

/* muP scales the logits of pre-training alone. */
static th_status create_for_pretraining(const th_host *host, const th_config *params,
                                        th_model **model, th_model_info *info, th_error *error)
{
    *model = NULL;
    th_status status = create_encoder(host, params, true, model, info, error);
    th_model *m = *model;
    if (!m)
        return status;
    const char *activation = th_config_string(params, "mlm_nonlinearity");
    m->tied = th_config_bool(params, "share_embedding_weights");
    m->transform_bias = th_config_bool(params, "use_ffn_bias_in_mlm");
    m->output_bias = th_config_bool(params, "use_output_bias_in_mlm");
    m->transform_activation =
        activation ? th_activation_named(activation, NULL) : m->ffn.activation;
    m->task_first = m->first;
    m->task_bias = m->ffn.biased;
    info->aliases = pretraining_aliases;
    return TH_OK;
}

static void destroy(th_model *model)
{
    free(model->positions.factors);
    free(model);
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"bert/classifier", "bert/qa", "bert/token_classifier",
                                          NULL};
    static const th_task tasks[] = {
        {"masked_lm", .keys = pretraining_keys, .create = create_for_pretraining},
        {"classify", .alias = "bert/classifier", .keys = classifier_keys, .precedence = -1},
        {"embed", .precedence = -2},
        {"rerank", .keys = classifier_keys, .precedence = -2},
        {"qa", .alias = "bert/qa", .precedence = -1},
        {"tag", .alias = "bert/token_classifier", .keys = tagger_keys, .precedence = -2},
        {0},
    };
    static const th_family *const families[] = {&bert_family,
                                                &roberta_family,
                                                &xlm_roberta_family,
                                                &distilbert_family,
                                                &mpnet_family,
                                                &deberta_v2_family,
                                                NULL};
    static const th_model_table table = {
        {TH_PLUGIN_HEADER(th_model_table, TH_PLUGIN_MODEL), .name = "bert",
         .summary = "A transformer encoder with post-norm blocks.", .aliases = aliases,
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .presets = presets,
        .families = families,
        .precedence = -1,
        .tasks = tasks,
        .forward = bert_forward,
        .output_layer = bert_output_layer,
        .pool = bert_pool,
        .task_layer = bert_task_layer,
    };
    return &table.plugin;
}
