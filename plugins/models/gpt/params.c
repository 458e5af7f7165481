/* The GPT's keys, and its plugin table. */
#include "gpt.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define INITIALIZER TH_STRING | TH_MAP, .members = th_initializer_keys

static const th_key attention_keys[] = {
    {"num_kv_groups", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The heads of keys and values, which must divide num_heads; 1 if unset."},
    {0},
};

static const th_key keys[] = {
    SHAPE_KEYS("50257", "1024"),
    {"nonlinearity", CHOICE, "gelu",
     "gelu is the exact form, gelu_new and gelu_fast the tanh form. Those with glu are gated.",
     .choices = TH_PLAIN_ACTIVATIONS "|" TH_GATED_ACTIVATIONS},
    {"norm_type", CHOICE, "layernorm", "The norm before each layer, and at the end.",
     .choices = "layernorm|rmsnorm"},
    {"decay_norm_gains", TH_BOOL, 0, "true",
     .help = "Weight decay applies to rmsnorm's gains. It never does to layernorm's."},
    {"zero_centered_gamma", SWITCH, "false",
     .help = "A norm's gain is 1 + its weight, as in Gemma, so weight decay pulls it to 1."},
    LAYER_KEYS,
    LINEAR_ATTENTION_KEYS,
    POSITION_KEYS,
    {"use_vsl", TH_BOOL, 0, "false",
     .help = "Each row holds several documents. The input's key of this name sets it."},
    {"attention_module", CHOICE, "aiayn_attention",
     "multiquery_attention shares keys and values among heads.",
     .choices = "aiayn_attention|multiquery_attention"},
    {"extra_attention_params", TH_MAP, TH_KEY_IDENTITY, .help = "For multiquery_attention.",
     .members = attention_keys},
    {"attention_inner_dim", SIZE | TH_KEY_FINE_TUNABLE,
     .help = "num_heads times a head's size; hidden_size if unset.", .maximum = MAX_SIZE},
    {"attention_qk_norm_layer", CHOICE, .help = "A norm on each head of the queries and keys.",
     .choices = "layernorm|rmsnorm"},
    {"attention_qk_norm_eps", TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_CHANGES_OUTPUT, "1e-5",
     .help = "The epsilon of attention_qk_norm_layer."},
    {"attention_qk_norm_across_heads", SWITCH, "false",
     .help = "That norm is over all the heads at once, as in OLMo 2."},
    {"attn_output_gate", SWITCH, "false",
     .help = "Attention's result is multiplied by a sigmoid gate, as in Qwen3.5."},
    {"attention_logit_softcapping", FACTOR,
     .help = "A soft cap: attention's scores become cap * tanh(scores / cap)."},
    {"final_logit_softcapping", FACTOR, .help = "The same for the logits, after their factors."},
    {"logits_scaling", FACTOR, "1",
     .help = "Divides the logits over the vocabulary, as in Granite."},
    {"attention_sliding_window_length", SIZE,
     .help = "A token sees only this many, itself included.", .maximum = MAX_SIZE},
    {"share_embedding_weights", SWITCH | TH_KEY_ADJUSTABLE, "true",
     .help = "The output layer is the token table."},
    {"pad_token_id", TH_INTEGER,
     .help = "Looking this token up gives its embedding no gradient, as in transformers."},
    {"embedding_layer_norm", SWITCH, "false", .help = "A norm after the embeddings."},
    MUP_KEYS,
    {"output_logits_scale", FACTOR, .help = "Multiplies the logits: one of muP's old keys."},
    {"moe_params", TH_MAP, TH_KEY_IDENTITY,
     .help = "Makes the feed-forward layers mixtures of experts (MoE).", .members = moe_keys},
    {"use_ffn_bias", SWITCH, "true", .help = "Biases in the feed-forward layer."},
    {"use_bias_in_output", SWITCH, "false", .help = "A bias for the logits."},
    {"dropout_rate", RATE, "0.1", .help = "On each layer's output, before the residual sum."},
    {"embedding_dropout_rate", RATE, .help = "On the embeddings; dropout_rate if unset."},
    {"attention_dropout_rate", RATE,
     .help = "On attention's probabilities; dropout_rate if unset."},
    TRANSFORMER_KEYS,
    {"initializer", INITIALIZER, .help = "Replaces initializer_range for the blocks' matrices."},
    {"embedding_initializer", INITIALIZER,
     .help = "Replaces initializer_range for the embeddings."},
    {"output_layer_initializer", INITIALIZER,
     .help = "For a block's two output matrices. If unset: initializer, or else initializer_range "
             "over sqrt(2 layers)."},
    {"ffn_initializer", INITIALIZER, .help = "Replaces initializer in the feed-forward layer."},
    {"ffn_output_layer_initializer", INITIALIZER,
     .help = "Replaces output_layer_initializer in the feed-forward layer."},
    {0},
};

static th_initializer read_block_initializer(const th_config *params, const char *key,
                                             const th_model *m, th_initializer first,
                                             th_error *error)
{
    if (!th_config_get(params, key) || th_initializer_read(params, key, &first, error) != TH_OK)
        return first;
    if (m->mup.on && (first.deviation == 0 || first.fan_in + first.fan_out > 0))
        th_config_fail(error, params, key, "muP can scale only normal and truncated_normal");
    return first;
}

static void read_initializers(const th_config *params, th_model *m, th_error *error)
{
    double deviation = th_config_number(params, "initializer_range");
    th_initializer usual = m->embedding_first = th_truncated_normal(deviation);
    m->head_first = th_normal(deviation);
    th_initializer_read(params, "embedding_initializer", &m->embedding_first, error);

    bool given = th_config_get(params, "initializer");
    m->attention.first = read_block_initializer(params, "initializer", m, usual, error);
    m->ffn.first = read_block_initializer(params, "ffn_initializer", m, m->attention.first, error);
    th_initializer output =
        given ? m->attention.first : th_truncated_normal(deviation / sqrt(2 * (double)m->layers));
    m->attention.output_first = read_block_initializer(params, "output_layer_initializer", m,
                                                       m->mup.on ? usual : output, error);
    output = given && !th_config_get(params, "output_layer_initializer")
                 ? m->ffn.first
                 : m->attention.output_first;
    m->ffn.output_first = read_block_initializer(params, "ffn_output_layer_initializer", m,
                                                 m->mup.on ? usual : output, error);
    if (m->mup.on && th_config_bool(params, "mup_scales_initializers"))
        mup_narrow(&m->mup, m->layers, &m->attention, &m->ffn);
}

static void read_attention(const th_host *host, const th_config *params, th_model *m,
                           th_error *error)
{
    const th_config *extra = th_config_get(params, "extra_attention_params");
    int64_t groups = th_config_integer(extra, "num_kv_groups");
    bool shared = th_config_is(params, "attention_module", "multiquery_attention");
    m->attention.key_groups = shared ? th_max(1, groups) : m->attention.heads;
    if (groups && groups != m->attention.key_groups)
        th_config_fail(error, extra, "num_kv_groups",
                       "needs attention_module: multiquery_attention");
    else if (m->attention.heads % m->attention.key_groups != 0)
        th_config_fail(error, extra, "num_kv_groups",
                       "%lld does not divide num_heads (%lld); change one of them",
                       (long long)groups, (long long)m->attention.heads);
    if (m->attention.norm_across_heads && !th_config_get(params, "attention_qk_norm_layer"))
        th_config_fail(error, params, "attention_qk_norm_across_heads",
                       "needs attention_qk_norm_layer");
    const char *width =
        th_config_get(params, "attention_inner_dim") ? "attention_inner_dim" : "hidden_size";
    int64_t inner = th_config_integer(params, width);
    m->attention.head_size = inner / m->attention.heads;
    if (inner % m->attention.heads != 0)
        th_config_fail(error, params, th_config_written(params, "num_heads") ? "num_heads" : width,
                       "num_heads (%lld) does not divide %s (%lld); change one of them",
                       (long long)m->attention.heads, width, (long long)inner);
    else
        positions_read(host, params, m->attention.heads, m->attention.head_size, &m->positions,
                       error);
}

static th_norm_spec read_norm(const th_config *params, const char *type, const char *epsilon)
{
    bool rms = th_config_is(params, type, "rmsnorm");
    return (th_norm_spec){rms, th_config_number(params, epsilon),
                          rms && th_config_bool(params, "decay_norm_gains"),
                          .zero_centered = th_config_bool(params, "zero_centered_gamma")};
}

static void set_rate_groups(th_model *m)
{
    const th_rate_group groups[TH_COUNT(m->rate_groups)] = {
        {"embedding", "*embedding*weight", 1},
        {"decoder_kernel", "*decoder*dense*weight|*decoder*linear*weight", 1},
        {"decoder_attention", "*decoder*attn*dense*weight", 1 / m->mup.hidden},
        {"decoder_input_ffn", "*decoder*ffn.ffn.[!1]*weight", 1 / m->mup.hidden},
        {"decoder_output_ffn", "*decoder*ffn.ffn.[1]*weight", 1 / m->mup.filter},
    };
    memcpy(m->rate_groups, groups, sizeof groups);
}

static th_model read_plain_keys(const th_config *params)
{
    double dropout = th_config_number(params, "dropout_rate");
    th_model m = {
        .vocabulary = th_config_integer(params, "vocab_size"),
        .hidden = th_config_integer(params, "hidden_size"),
        .layers = th_config_integer(params, "num_hidden_layers"),
        .tied = th_config_bool(params, "share_embedding_weights"),
        .embedding_norm = th_config_bool(params, "embedding_layer_norm"),
        .output_bias = th_config_bool(params, "use_bias_in_output"),
        .padding = (int64_t)th_config_number_or(params, "pad_token_id", -1),
        .documents = th_config_bool(params, "use_vsl"),
        .embedding_dropout = th_config_number_or(params, "embedding_dropout_rate", dropout),
        .logits_divisor = th_config_number(params, "logits_scaling"),
        .logits_cap = th_config_number(params, "final_logit_softcapping"),
        .norm = read_norm(params, "norm_type", "layer_norm_epsilon"),
        .attention = {.heads = th_config_integer(params, "num_heads"),
                      .causal = true,
                      .window = th_config_integer(params, "attention_sliding_window_length"),
                      .projection_bias = th_config_bool(params, "use_projection_bias_in_attention"),
                      .output_bias = th_config_bool(params, "use_ffn_bias_in_attention"),
                      .dropout = th_config_number_or(params, "attention_dropout_rate", dropout),
                      .output_dropout = dropout,
                      .gated = th_config_bool(params, "attn_output_gate"),
                      .cap = th_config_number(params, "attention_logit_softcapping"),
                      .norm_across_heads =
                          th_config_bool(params, "attention_qk_norm_across_heads")},
        .ffn = {.width = th_config_integer(params, "filter_size"),
                .biased = th_config_bool(params, "use_ffn_bias"),
                .dropout = dropout},
    };
    m.ffn.activation = th_activation_named(th_config_string(params, "nonlinearity"), &m.ffn.gated);
    if (th_config_get(params, "attention_qk_norm_layer"))
        m.attention.head_norm =
            read_norm(params, "attention_qk_norm_layer", "attention_qk_norm_eps");
    return m;
}

static th_status create(const th_host *host, const th_config *params, th_model **model,
                        th_model_info *info, th_error *error)
{
    th_model m = read_plain_keys(params);
    read_attention(host, params, &m, error);
    if (error->status == TH_OK)
        read_layers(params, &m, error);
    m.mup = mup_read(host, params, m.attention.head_size, true, error);
    m.attention.scale = m.mup.scores;
    read_initializers(params, &m, error);
    if (error->status == TH_OK)
        read_linear_attention(params, &m, error);
    read_experts(params, &m, error);
    set_rate_groups(&m);
    if (error->status != TH_OK || !(*model = malloc(sizeof m))) {
        free(m.positions.factors);
        return error->status != TH_OK ? error->status : th_out_of_memory(error);
    }
    if (!th_config_get(params, "attention_qk_norm_layer") &&
        th_config_number(params, "attention_qk_norm_eps") != 1e-5)
        host->log(TH_WARNING,
                  "model.attention_qk_norm_eps has no effect without attention_qk_norm_layer");
    **model = m;
    const th_rotary *rotary = &m.positions.rotary;
    *info = (th_model_info){
        .max_length = m.positions.count,
        .vocabulary = m.vocabulary,
        .decodes = true,
        .packs = !m.documents,
        .shares_prefixes = !m.documents && !lists_type(m.layer_types, LINEAR_ATTENTION),
        .aliases = gpt_aliases,
        .family = nearest_family(&m, params),
        .head_size = m.attention.head_size,
        .rate_groups = (*model)->rate_groups,
        .output_weight = m.tied ? "model/embedding/tokens" : "model/head/weight",
        .rotary_size = rotary->turned,
        .cache_valid_length = rotary->long_factors ? (int64_t)rotary->original_length : 0,
        .embedding_factor = m.mup.embeddings,
        .score_factor = m.mup.scores,
        .hidden_factor = m.mup.logits,
        .rotary = m.positions.kind == ROTARY ? &(*model)->positions.rotary : NULL};
    return TH_OK;
}

static void destroy(th_model *model)
{
    free(model->positions.factors);
    free(model);
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"gpt3", "llama", NULL};
    /* Params that fit either kind of classifier mean an encoder. */
    static const th_task tasks[] = {{"causal_lm"},
                                    {"classify", .precedence = -3},
                                    {"tag", .precedence = -4},
                                    {"embed", .precedence = -4},
                                    {"rerank", .precedence = -4},
                                    {0}};
    static const th_model_table table = {
        {TH_PLUGIN_HEADER(th_model_table, TH_PLUGIN_MODEL), .name = "gpt2",
         .summary = "A causal transformer with pre-norm blocks.", .aliases = aliases, .keys = keys},
        .create = create,
        .destroy = destroy,
        .presets = gpt_presets,
        .families = gpt_families,
        .causal = true,
        .tasks = tasks,
        .forward = gpt_forward,
        .output_layer = gpt_output_layer,
    };
    return &table.plugin;
}
