/* Qwen3.5: Qwen3 with linear attention in most layers, a gate on the others' attention, partial
 * RoPE, and gains stored as 1 + w. On text, its multimodal RoPE is the plain one. */
#include "shared.h"

#include <string.h>

const th_setting qwen3_5_settings[] = {
    {"vocab_size", "vocab_size", "248320"},
    {"max_position_embeddings", "max_position_embeddings", "32768"},
    {"rms_norm_eps", "attention_qk_norm_eps", "1e-6"},
    {"num_attention_heads", TH_CONVERTED, "16"},
    {"head_dim", TH_CONVERTED, "256"},
    {"attention_bias", TH_CONVERTED, "false"},
    {"partial_rotary_factor", TH_CONVERTED, "0.25"},
    {"layer_types", TH_CONVERTED, "null"},
    {"full_attention_interval", TH_CONVERTED, "4"},
    {"linear_num_key_heads", TH_CONVERTED, "16"},
    {"linear_num_value_heads", TH_CONVERTED, "32"},
    {"linear_key_head_dim", TH_CONVERTED, "128"},
    {"linear_value_head_dim", TH_CONVERTED, "128"},
    {"linear_conv_kernel_dim", TH_CONVERTED, "4"},
    {"attn_output_gate", NULL, "true"},
    {0},
};

static const th_setting settings[] = {
    {"intermediate_size", "filter_size", "12288"},
    {"num_key_value_heads", TH_CONVERTED, "4"},
    {0},
};

#define OURS "block/#/linear_attention/"
#define THEIRS "layers.#.linear_attn."
#define PARAMETER (TH_MODULE_BARE | TH_MODULE_THEIRS_BARE | TH_MODULE_ESSENTIAL)

const th_module qwen3_5_modules[] = {
    {"block/#/attention/query", "layers.#.self_attn.q_proj", TH_MODULE_HALVES | TH_MODULE_GATED,
     "attention_bias"},
    {OURS "qkv", THEIRS "in_proj_qkv"},
    {OURS "conv", THEIRS "conv1d", TH_MODULE_ESSENTIAL},
    {OURS "step", THEIRS "in_proj_a"},
    {OURS "step_bias", THEIRS "dt_bias", PARAMETER},
    {OURS "log_rate", THEIRS "A_log", PARAMETER},
    {OURS "beta", THEIRS "in_proj_b"},
    {OURS "norm", THEIRS "norm"},
    {OURS "gate", THEIRS "in_proj_z"},
    {OURS "output", THEIRS "out_proj"},
    {0},
};

static const th_key linear_keys[] = {LINEAR_ATTENTION_KEYS};

static const char *type_name(bool linear)
{
    return linear ? "linear_attention" : "full_attention";
}

static bool is_type(const th_config *item, bool linear)
{
    return item->type == TH_STRING && strcmp(item->text, type_name(linear)) == 0;
}

/* Without layer_types, the last layer of every full_attention_interval has full attention. */
static const th_config *their_layer_types(th_arena *arena, const th_config *config, int64_t layers,
                                          th_error *error)
{
    const th_config *given = th_config_get(config, "layer_types");
    if (given && (given->type != TH_LIST || th_config_length(given) != layers))
        th_config_fail(error, given, NULL, "expected one for each of the num_hidden_layers");
    if (given)
        return given;
    int64_t interval = th_config_integer(config, "full_attention_interval");
    if (interval < 1)
        th_config_fail(error, config, "full_attention_interval", "expected an integer above 0");
    th_config *usual = th_config_putf(arena, NULL, NULL, "[]");
    for (int64_t i = 0; i < layers && interval > 0; i++)
        th_config_putf(arena, usual, NULL, "%s", type_name((i + 1) % interval != 0));
    return usual;
}

void read_hybrid_layers(th_arena *arena, const th_config *config, th_config *params,
                        th_error *error)
{
    const th_config *types = their_layer_types(arena, config, imported_layers(params), error);
    bool any_linear = false;
    for (const th_config *item = types ? types->first : NULL; item; item = item->next) {
        any_linear |= is_type(item, true);
        if (!is_type(item, true) && !is_type(item, false)) {
            th_config_fail(error, config, "layer_types",
                           "%s is not implemented; full_attention and linear_attention are",
                           th_config_json(arena, item));
            return;
        }
    }
    if (!any_linear)
        return;
    put_repeating(arena, params, "layer_types", types);
    for (const th_key *key = linear_keys; key < linear_keys + TH_COUNT(linear_keys); key++)
        th_config_put(params, key->name, th_config_copy(arena, th_config_get(config, key->name)));
    if (!th_config_is(params, "nonlinearity", "swiglu")) /* it is their convolution's too */
        th_config_fail(error, config, "hidden_act", "only silu is implemented");
}

void write_hybrid_layers(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    const struct linear_attention *spec = &is->linear_attention;
    const int64_t sizes[TH_COUNT(linear_keys)] = {spec->key_heads, spec->value_heads,
                                                  spec->key_size, spec->value_size, spec->taps};
    for (int i = 0; i < TH_COUNT(sizes); i++)
        th_config_putf(arena, config, linear_keys[i].name, "%lld", (long long)sizes[i]);
    th_config *types = th_config_putf(arena, config, "layer_types", "[]");
    for (int i = 0; i < is->layers; i++)
        th_config_putf(arena, types, NULL, "%s",
                       type_name(layer_of(is, i).type == LINEAR_ATTENTION));
    if (lists_type(is->layer_types, LINEAR_ATTENTION) &&
        !th_config_is(params, "nonlinearity", "swiglu"))
        th_config_fail(error, params, "nonlinearity", "%s needs swiglu", family->architecture);
}

static void read_config(const th_family *family, th_arena *arena, const th_config *config,
                        th_config *params, th_error *error)
{
    read_llama_like(family, arena, config, params, error);
    read_hybrid_layers(arena, config, params, error);
}

static void write_config(const th_family *family, const th_model *is, const th_config *params,
                         th_arena *arena, th_config *config, th_error *error)
{
    write_llama_like(family, is, params, arena, config, error);
    write_hybrid_layers(family, is, params, arena, config, error);
}

const th_family qwen3_5_family = {
    .model_type = "qwen3_5_text",
    .prefix = "model.",
    .fixed = QWEN3_5_FIXED,
    .settings = TH_SETTINGS(settings, qwen3_5_settings, llama_like_settings),
    .modules = TH_MODULES(qwen3_5_modules, head_norm_modules, llama_like_modules),
    .classes = DECODER_CLASSES_WITH("Qwen3_5Text", "Qwen3_5ForCausalLM", lm_head, tag_head),
    .read = read_config,
    .write = write_config,
    .written = QWEN3_5_WRITTEN,
    .fold = fold_factors,
    .classless_tasks = "tag",
    .multimodal_type = "qwen3_5",
    .multimodal_prefix = "model.language_model.",
};
