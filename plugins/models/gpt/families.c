/* The Hugging Face architectures that the GPT is. */
#include "../common/families.h"
#include "gpt.h"

#include <string.h>

/* ---- What all share */

static const char *const activations[][3] = {
    /* theirs, ours, ours with a gate */
    {"gelu", "gelu", "geglu"},
    {"gelu_new", "gelu_new"},
    {"gelu_fast", "gelu_fast"},
    {"relu", "relu", "reglu"},
    {"gelu_pytorch_tanh", "gelu_new"},
    {"silu", "silu", "swiglu"},
    {"swish", "silu", "swiglu"},
    {"swish", "swish"},
    {"linear", "linear", "liglu"},
    {"quick_gelu", "quick_gelu"},
    {"relu6", "relu6"},
    {"leaky_relu", "leaky_relu"},
    {"mish", "mish"},
    {"tanh", "tanh"},
    {"sigmoid", "sigmoid"},
    {"relu2", "squared_relu"}};

static void read_activation(th_arena *arena, const th_config *config, const char *key, bool gated,
                            th_config *params, th_error *error)
{
    for (int i = 0; i < TH_COUNT(activations); i++)
        if (th_config_is(config, key, activations[i][0]) && activations[i][1 + gated])
            th_config_putf(arena, params, "nonlinearity", "%s", activations[i][1 + gated]);
    if (th_config_get(config, key) && !th_config_get(params, "nonlinearity"))
        th_config_fail(error, config, key, "%s is not implemented; silu, gelu and relu are",
                       th_config_json(arena, th_config_get(config, key)));
}

static void write_activation(const th_family *family, const th_config *params, bool gated,
                             th_arena *arena, th_config *config, const char *key, th_error *error)
{
    for (int i = TH_COUNT(activations) - 1; i >= 0; i--)
        if (activations[i][1 + gated] &&
            th_config_is(params, "nonlinearity", activations[i][1 + gated]))
            th_config_putf(arena, config, key, "%s", activations[i][0]);
    if (!th_config_get(config, key))
        th_config_fail(error, params, "nonlinearity", "%s, which has %s gate, cannot express %s",
                       family->architecture, gated ? "a" : "no",
                       th_config_string(params, "nonlinearity"));
}

static void put_switch(th_arena *arena, th_config *map, const char *key, bool on)
{
    th_config_putf(arena, map, key, "%s", on ? "true" : "false");
}

static bool is_attention(const th_module *module, const char *name)
{
    return strcmp(module->ours, th_path_of("block/#/attention/%s", name).text) == 0;
}

/* ---- GPT-2 */

static const th_setting gpt2_settings[] = {
    {"vocab_size", "vocab_size", "50257"},
    {"n_positions", "max_position_embeddings", "1024"},
    {"n_embd", "hidden_size", "768"},
    {"n_layer", "num_hidden_layers", "12"},
    {"n_head", "num_heads", "12"},
    {"n_inner", "filter_size", "null"},
    {"resid_pdrop", "dropout_rate", "0.1"},
    {"layer_norm_epsilon", "layer_norm_epsilon", "1e-5"},
    {"initializer_range", "initializer_range", "0.02"},
    {"tie_word_embeddings", "share_embedding_weights", "true"},
    {"scale_attn_by_inverse_layer_idx", NULL, "false"},
    {"add_cross_attention", NULL, "false"},
    {0},
};

static const th_module gpt2_modules[] = {
    {"embedding/tokens", "wte", EMBEDDING | TH_MODULE_ESSENTIAL, .twin = "head"},
    {"embedding/positions", "wpe", EMBEDDING},
    {"block/#/attention_norm", "h.#.ln_1", 0, ""},
    {"block/#/attention/query", "h.#.attn.c_attn", TH_MODULE_TRANSPOSED, "", 0, 3},
    {"block/#/attention/key", "h.#.attn.c_attn", TH_MODULE_TRANSPOSED, "", 1, 3},
    {"block/#/attention/value", "h.#.attn.c_attn", TH_MODULE_TRANSPOSED, "", 2, 3},
    {"block/#/attention/output", "h.#.attn.c_proj", TH_MODULE_TRANSPOSED, ""},
    {"block/#/ffn_norm", "h.#.ln_2", 0, ""},
    {"block/#/ffn/up", "h.#.mlp.c_fc", TH_MODULE_TRANSPOSED, ""},
    {"block/#/ffn/down", "h.#.mlp.c_proj", TH_MODULE_TRANSPOSED, ""},
    {"final_norm", "ln_f", 0, ""},
    {"head", "lm_head", TH_MODULE_TABLE | TH_MODULE_UNPREFIXED, .twin = "embedding/tokens"},
    {0},
};

/* A rate that is the same as the others is left unset, so that dropout_rate: 0 turns all off. */
static void read_rate(th_arena *arena, const th_config *config, const char *theirs,
                      th_config *params, const char *ours)
{
    double rate = th_config_number_or(config, theirs, 0.1);
    if (rate != th_config_number(params, "dropout_rate"))
        th_config_putf(arena, params, ours, "%.17g", rate);
}

static void read_gpt2(const th_family *family, th_arena *arena, const th_config *config,
                      th_config *params, th_error *error)
{
    (void)family;
    if (!th_config_get(config, "activation_function"))
        th_config_putf(arena, params, "nonlinearity", "gelu_new");
    read_activation(arena, config, "activation_function", false, params, error);
    read_rate(arena, config, "embd_pdrop", params, "embedding_dropout_rate");
    read_rate(arena, config, "attn_pdrop", params, "attention_dropout_rate");
    if (!th_config_get(config, "n_inner"))
        th_config_putf(arena, params, "filter_size", "%.0f",
                       4 * th_config_number(config, "n_embd"));
    if (th_config_get(config, "scale_attn_weights") &&
        !th_config_bool(config, "scale_attn_weights"))
        th_config_putf(arena, params, "attention_type", "dot_product");
}

static void write_gpt2(const th_family *family, const th_model *is, const th_config *params,
                       th_arena *arena, th_config *config, th_error *error)
{
    write_activation(family, params, false, arena, config, "activation_function", error);
    th_config_putf(arena, config, "embd_pdrop", "%.17g", is->dropouts.embedding);
    th_config_putf(arena, config, "attn_pdrop", "%.17g", is->dropouts.attention);
    if (is->heads * is->head_size != is->hidden)
        th_config_fail(error, params, "attention_inner_dim", "%s needs it to be hidden_size",
                       family->architecture);
}

/* ---- Llama, and the three that differ from it in a bias, a norm or a window */

static const th_setting llama_like_settings[] = {
    {"hidden_size", "hidden_size", "4096"},
    {"num_hidden_layers", "num_hidden_layers", "32"},
    {"num_attention_heads", "num_heads", "32"},
    {"rms_norm_eps", "layer_norm_epsilon", "1e-6"},
    {"initializer_range", "initializer_range", "0.02"},
    {"tie_word_embeddings", "share_embedding_weights", "false"},
    {"pad_token_id", "pad_token_id", "null"},
    {"partial_rotary_factor", NULL, "1"},
    {0},
};

static const th_setting llama_settings[] = {
    {"vocab_size", "vocab_size", "32000"},
    {"intermediate_size", "filter_size", "11008"},
    {"max_position_embeddings", "max_position_embeddings", "2048"},
    {"mlp_bias", "use_ffn_bias", "false"},
    {0},
};

static const th_setting mistral_settings[] = {
    {"vocab_size", "vocab_size", "32000"},
    {"intermediate_size", "filter_size", "14336"},
    {"max_position_embeddings", "max_position_embeddings", "131072"},
    {"sliding_window", "attention_sliding_window_length", "4096"},
    {0},
};

static const th_setting qwen_settings[] = {
    {"vocab_size", "vocab_size", "151936"},
    {"intermediate_size", "filter_size", "22016"},
    {"max_position_embeddings", "max_position_embeddings", "32768"},
    {"use_sliding_window", NULL, "false"},
    {0},
};

static const th_setting qwen3_settings[] = {{"rms_norm_eps", "attention_qk_norm_eps", "1e-6"}, {0}};

static const th_module llama_like_modules[] = {
    {"embedding/tokens", "embed_tokens", EMBEDDING | TH_MODULE_ESSENTIAL, .twin = "head"},
    {"block/#/attention_norm", "layers.#.input_layernorm"},
    {"block/#/attention/query", "layers.#.self_attn.q_proj", TH_MODULE_HALVES, "attention_bias"},
    {"block/#/attention/key", "layers.#.self_attn.k_proj", TH_MODULE_HALVES, "attention_bias"},
    {"block/#/attention/value", "layers.#.self_attn.v_proj", 0, "attention_bias"},
    {"block/#/attention/output", "layers.#.self_attn.o_proj", 0, "attention_bias"},
    {"block/#/ffn_norm", "layers.#.post_attention_layernorm"},
    {"block/#/ffn/up", "layers.#.mlp.up_proj", 0, "mlp_bias"},
    {"block/#/ffn/gate", "layers.#.mlp.gate_proj", 0, "mlp_bias"},
    {"block/#/ffn/down", "layers.#.mlp.down_proj", 0, "mlp_bias"},
    {"final_norm", "norm"},
    {"head", "lm_head", TH_MODULE_TABLE | TH_MODULE_UNPREFIXED, .twin = "embedding/tokens"},
    {0},
};

static const th_module qwen2_modules[] = {
    {"block/#/attention/query", "layers.#.self_attn.q_proj", TH_MODULE_HALVES, ""},
    {"block/#/attention/key", "layers.#.self_attn.k_proj", TH_MODULE_HALVES, ""},
    {"block/#/attention/value", "layers.#.self_attn.v_proj", 0, ""},
    {0},
};

static const th_module qwen3_modules[] = {
    {"block/#/attention/query_norm", "layers.#.self_attn.q_norm", TH_MODULE_HALVES},
    {"block/#/attention/key_norm", "layers.#.self_attn.k_norm", TH_MODULE_HALVES},
    {0},
};

static bool has_bias_key(const th_family *family)
{
    return family == &gpt_families[LLAMA] || family == &gpt_families[QWEN3];
}

static void read_heads(const th_family *family, th_arena *arena, const th_config *config,
                       th_config *params)
{
    double heads = th_config_number(config, "num_attention_heads");
    double usual = family == &gpt_families[MISTRAL] ? 8
                   : family == &gpt_families[LLAMA] ? heads
                                                    : 32;
    double groups =
        th_config_number_or(config, "num_key_value_heads",
                            th_config_find(config, "num_key_value_heads") ? heads : usual);
    double size = th_config_number_or(config, "head_dim", family == &gpt_families[QWEN3] ? 128 : 0);
    if (groups != heads) {
        th_config_putf(arena, params, "attention_module", "multiquery_attention");
        th_config_putf(arena, params, "extra_attention_params", "{num_kv_groups: %g}", groups);
    }
    if (size != 0 && size * heads != th_config_number(config, "hidden_size"))
        th_config_putf(arena, params, "attention_inner_dim", "%.17g", size * heads);
}

static void read_llama_like(const th_family *family, th_arena *arena, const th_config *config,
                            th_config *params, th_error *error)
{
    if (!th_config_get(config, "hidden_act"))
        th_config_putf(arena, params, "nonlinearity", "swiglu");
    read_activation(arena, config, "hidden_act", true, params, error);
    read_heads(family, arena, config, params);
    rope_import(arena, config, params, error);
    if (th_config_number(config, "attention_dropout") != 0)
        th_config_putf(arena, params, "attention_dropout_rate", "%.17g",
                       th_config_number(config, "attention_dropout"));
    if (has_bias_key(family) && th_config_bool(config, "attention_bias")) {
        put_switch(arena, params, "use_projection_bias_in_attention", true);
        put_switch(arena, params, "use_ffn_bias_in_attention", true);
    }
    const th_config *types = th_config_get(config, "layer_types");
    for (const th_config *type = th_config_first(types); type; type = th_config_next(types, type))
        if (!type->text || strcmp(type->text, "full_attention") != 0) {
            th_config_fail(error, type, NULL, "only full_attention is implemented");
            break;
        }
}

static void write_llama_like(const th_family *family, const th_model *is, const th_config *params,
                             th_arena *arena, th_config *config, th_error *error)
{
    write_activation(family, params, true, arena, config, "hidden_act", error);
    th_config_putf(arena, config, "num_key_value_heads", "%lld", (long long)is->key_groups);
    th_config_putf(arena, config, "head_dim", "%lld", (long long)is->head_size);
    th_config_putf(arena, config, "attention_dropout", "%.17g", is->dropouts.attention);
    if (has_bias_key(family))
        put_switch(arena, config, "attention_bias",
                   is->projection_bias || is->attention_output_bias);
    if (is->positions.kind == ROTARY)
        rope_export(&is->positions.rotary, params, arena, config, error);
    if (family == &gpt_families[LLAMA] && is->hidden % is->heads != 0)
        th_config_fail(error, params, "num_heads", "%s needs it to divide hidden_size",
                       family->architecture);
}

/* Their classes have no factors of their own. A tied head takes on that of the embeddings. */
static double factor_of(const th_model *is, const th_module *module)
{
    if (is_attention(module, is->head_norm ? "query_norm" : "query"))
        return query_fold(&is->mup, is->head_size);
    if (strcmp(module->ours, "final_norm") == 0)
        return is->mup.logits / (is->tied ? is->mup.embeddings : 1);
    return strstr(module->ours, "embedding/") ? is->mup.embeddings : 1;
}

/* GPT-2's heads share no keys. */
static th_fold fold(const th_family *family, const th_model *is, const th_module *module)
{
    bool repeats = family == &gpt_families[GPT2] &&
                   (is_attention(module, "key") || is_attention(module, "value"));
    return (th_fold){factor_of(is, module), repeats ? is->heads / is->key_groups : 1};
}

#define WRITTEN                                                                                    \
    MUP_FOLDED "|output_logits_scale|nonlinearity|attention_module|extra_attention_params|"        \
               "attention_inner_dim|"                                                              \
               "rotary_dim|rope_theta|pos_scaling_type|pos_scaling_factor|pos_scaling_extra_args"
#define PROJECTION_BIAS "|use_projection_bias_in_attention"
#define ATTENTION_BIASES PROJECTION_BIAS "|use_ffn_bias_in_attention"

#define LLAMA_LIKE(keys)                                                                           \
    "model.",                                                                                      \
        "{name: llama, norm_type: rmsnorm, position_embedding_type: rotary, dropout_rate: 0, "     \
        "use_ffn_bias: false, use_ffn_bias_in_attention: false, " keys "}"
#define UNBIASED "use_projection_bias_in_attention: false"

const th_family gpt_families[] = {
    [GPT2] = {"gpt2", "GPT2LMHeadModel", "transformer.", "{}", SETTINGS(gpt2_settings),
              MODULES(gpt2_modules), read_gpt2, write_gpt2,
              WRITTEN ATTENTION_BIASES "|use_ffn_bias", fold, "CAUSAL_LM"},
    [LLAMA] = {"llama", "LlamaForCausalLM", LLAMA_LIKE(UNBIASED),
               SETTINGS(llama_like_settings, llama_settings), MODULES(llama_like_modules),
               read_llama_like, write_llama_like, WRITTEN ATTENTION_BIASES, fold, "CAUSAL_LM"},
    [MISTRAL] = {"mistral", "MistralForCausalLM", LLAMA_LIKE(UNBIASED),
                 SETTINGS(llama_like_settings, mistral_settings), MODULES(llama_like_modules),
                 read_llama_like, write_llama_like, WRITTEN, fold, "CAUSAL_LM"},
    [QWEN2] = {"qwen2", "Qwen2ForCausalLM", LLAMA_LIKE("use_projection_bias_in_attention: true"),
               SETTINGS(llama_like_settings, qwen_settings),
               MODULES(qwen2_modules, llama_like_modules), read_llama_like, write_llama_like,
               WRITTEN PROJECTION_BIAS, fold, "CAUSAL_LM"},
    [QWEN3] = {"qwen3", "Qwen3ForCausalLM",
               LLAMA_LIKE(UNBIASED ", attention_qk_norm_layer: rmsnorm"),
               SETTINGS(llama_like_settings, qwen_settings, qwen3_settings),
               MODULES(qwen3_modules, llama_like_modules), read_llama_like, write_llama_like,
               WRITTEN ATTENTION_BIASES, fold, "CAUSAL_LM"},
    {0},
};

const th_family *nearest_family(const th_model *is)
{
    if (is->positions.kind != ROTARY)
        return &gpt_families[GPT2];
    return &gpt_families[is->head_norm ? QWEN3 : is->window ? MISTRAL : LLAMA];
}
