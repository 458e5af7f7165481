/* ModernBERT's keys, presets and tasks, and its plugin table. */
#include "../common/keys.h"
#include "modernbert.h"

#include <math.h>
#include <stdlib.h>

static const th_key keys[] = {
    SHAPE_KEYS("50368", "8192"),
    {"encoder_nonlinearity", CHOICE, "gelu", "On the gate of the feed-forward layer.",
     .choices = TH_COMMON_ACTIVATIONS},
    {"global_attn_every_n_layers", SIZE, "3",
     "The first block and each nth after it see all tokens. The rest are local.", .maximum = 4096},
    {"local_attention", SIZE, "128",
     "A token in a local block sees half this many tokens on either side.", .maximum = MAX_SIZE},
    {"global_rope_theta", FACTOR | TH_KEY_ADJUSTABLE, "160000",
     .help = "RoPE's base in the global blocks."},
    {"local_rope_theta", FACTOR | TH_KEY_ADJUSTABLE, "10000",
     .help = "RoPE's base in the local blocks."},
    {"pad_token_id", TH_INTEGER, TH_KEY_NOT_NEGATIVE,
     .help = "Looking this token up gives its embedding no gradient.", .maximum = MAX_SIZE},
    {"layer_norm_epsilon", TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_CHANGES_OUTPUT, "1e-5",
     .help = "Added to the variance in a norm."},
    {"norm_bias", SWITCH, "false", .help = "A bias in each norm."},
    {"attention_bias", SWITCH, "false", .help = "Biases in attention's four linear layers."},
    {"use_ffn_bias", SWITCH, "false", .help = "Biases in the feed-forward layer."},
    {"classifier_pooling", CHOICE | TH_KEY_FINE_TUNABLE, "mean",
     "What stands for a text in classify and rerank: the mean of its tokens, or the first.",
     .choices = "mean|cls"},
    {"classifier_activation", CHOICE | TH_KEY_FINE_TUNABLE, "gelu",
     "In the dense layer before a task's output layer.", .choices = TH_COMMON_ACTIVATIONS},
    {"classifier_bias", SWITCH | TH_KEY_FINE_TUNABLE, "false",
     .help = "A bias in that dense layer."},
    {"dropout_rate", RATE, "0", .help = "Inside the feed-forward layer."},
    {"attention_dropout_rate", RATE, "0", .help = "On attention's probabilities and its output."},
    {"embedding_dropout_rate", RATE, "0", .help = "On the embeddings."},
    {"initializer_range", TH_NUMBER, TH_KEY_POSITIVE, "0.02",
     .help = "The deviation of the truncated normal that weights start from."},
    {0},
};

static const th_key pretraining_keys[] = {
    {"share_embedding_weights", SWITCH, "true", .help = "The output layer is the token table."},
    {"use_output_bias_in_mlm", SWITCH, "true", .help = "A bias for the masked words' logits."},
    {"disable_nsp", SWITCH, "true", .help = "ModernBERT has no next-sentence task."},
    {0},
};

#define PUBLISHED "vocab_size: 50368, max_position_embeddings: 8192, "

static const th_preset presets[] = {
    {"modernbert-base",
     "{" PUBLISHED "hidden_size: 768, num_hidden_layers: 22, num_heads: 12, filter_size: 1152}"},
    {"modernbert-large",
     "{" PUBLISHED "hidden_size: 1024, num_hidden_layers: 28, num_heads: 16, filter_size: 2624}"},
    {0},
};

static th_model read_keys(const th_config *params)
{
    int64_t hidden = th_config_integer(params, "hidden_size");
    int64_t heads = th_config_integer(params, "num_heads");
    int64_t layers = th_config_integer(params, "num_hidden_layers");
    double deviation = th_config_number(params, "initializer_range");
    double attention_rate = th_config_number(params, "attention_dropout_rate");
    bool attention_bias = th_config_bool(params, "attention_bias");
    th_initializer first = th_truncated_normal(deviation);
    th_initializer output_first = th_truncated_normal(deviation / sqrt(2 * (double)layers));
    return (th_model){
        .vocabulary = th_config_integer(params, "vocab_size"),
        .padding = (int64_t)th_config_number_or(params, "pad_token_id", -1),
        .hidden = hidden,
        .layers = layers,
        .norm = {.epsilon = th_config_number(params, "layer_norm_epsilon"),
                 .unbiased = !th_config_bool(params, "norm_bias")},
        .attention = {.heads = heads,
                      .head_size = hidden / heads,
                      .projection_bias = attention_bias,
                      .output_bias = attention_bias,
                      .dropout = attention_rate,
                      .output_dropout = attention_rate,
                      .first = first,
                      .output_first = output_first},
        .ffn = {.width = th_config_integer(params, "filter_size"),
                .activation =
                    th_activation_named(th_config_string(params, "encoder_nonlinearity"), NULL),
                .gated = true,
                .biased = th_config_bool(params, "use_ffn_bias"),
                .inner_dropout = th_config_number(params, "dropout_rate"),
                .first = first,
                .output_first = output_first},
        .global_every = th_config_integer(params, "global_attn_every_n_layers"),
        .local_window = th_config_integer(params, "local_attention") / 2 + 1,
        .global_theta = th_config_number(params, "global_rope_theta"),
        .local_theta = th_config_number(params, "local_rope_theta"),
        .embedding_dropout = th_config_number(params, "embedding_dropout_rate"),
        .head_activation =
            th_activation_named(th_config_string(params, "classifier_activation"), NULL),
        .head_bias = th_config_bool(params, "classifier_bias"),
        .pools_mean = th_config_is(params, "classifier_pooling", "mean"),
        .tied = th_config_bool(params, "share_embedding_weights"),
        .output_bias = th_config_bool(params, "use_output_bias_in_mlm"),
    };
}

static th_status check(const th_model *m, const th_config *params, th_error *error)
{
    if (m->hidden % (2 * m->attention.heads) != 0)
        th_config_fail(
            error, params, th_config_written(params, "num_heads") ? "num_heads" : "hidden_size",
            "num_heads (%lld) must divide hidden_size (%lld) into heads of an even size; "
            "change one of them",
            (long long)m->attention.heads, (long long)m->hidden);
    if (m->padding >= m->vocabulary)
        th_config_fail(error, params, "pad_token_id",
                       "is past the vocabulary of %lld; give the tokenizer's",
                       (long long)m->vocabulary);
    if (th_config_get(params, "disable_nsp") && !th_config_bool(params, "disable_nsp"))
        th_config_fail(error, params, "disable_nsp",
                       "ModernBERT has no next-sentence task; leave the key out");
    return error->status;
}

static th_status create(const th_host *host, const th_config *params, th_model **model,
                        th_model_info *info, th_error *error)
{
    (void)host;
    th_model m = read_keys(params);
    TH_TRY(check(&m, params, error));
    if (!(*model = malloc(sizeof m)))
        return th_out_of_memory(error);
    **model = m;
    *info = (th_model_info){.max_length = th_config_integer(params, "max_position_embeddings"),
                            .vocabulary = m.vocabulary,
                            .token_types = 2, /* an encoder's data has them, though none is read */
                            .packs = true,
                            .family = &modernbert_family,
                            .head_size = m.attention.head_size};
    return TH_OK;
}

static th_status create_for_tokens(const th_host *host, const th_config *params, th_model **model,
                                   th_model_info *info, th_error *error)
{
    *model = NULL;
    th_status status = create(host, params, model, info, error);
    if (*model)
        (*model)->heads_tokens = true;
    return status;
}

static void destroy(th_model *model)
{
    free(model);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_task tasks[] = {
        {"masked_lm", .keys = pretraining_keys},
        {"classify", .precedence = -1},
        {"qa", .create = create_for_tokens, .precedence = -1},
        {"tag", .create = create_for_tokens, .precedence = -2},
        {"embed", .precedence = -2},
        {"rerank", .precedence = -2},
        {0},
    };
    static const th_family *const families[] = {&modernbert_family, NULL};
    static const th_model_table table = {
        {TH_PLUGIN_HEADER(th_model_table, TH_PLUGIN_MODEL), .name = "modernbert",
         .summary = "A transformer encoder with pre-norm blocks, RoPE and local attention.",
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .presets = presets,
        .families = families,
        .precedence = -10, /* keys that the other transformers have too mean one of them */
        .tasks = tasks,
        .forward = modernbert_forward,
        .output_layer = modernbert_output_layer,
        .pool = modernbert_pool,
        .task_layer = modernbert_task_layer,
    };
    return &table.plugin;
}
