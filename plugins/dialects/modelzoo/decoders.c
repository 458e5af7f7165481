/* The Model Zoo builds all its decoders from two classes, GPT-2's and GPT-J's. Here both are the
 * model gpt2, and releases.c has GPT-J's defaults. */
#include "zoo.h"

#define LIKE_GPT2 "bloom btlm gemma2 jais mistral mixtral mpt santacoder starcoder"
#define LIKE_GPTJ "gptj gpt-neox falcon"
#define ALTERNATES "sliding_window_every_other_decoder_layer"

/* Before release 2.4 a file has no name, but only GPT-J's class has these keys. */
static bool has_gptj_keys(const struct zoo *z, const th_config *model)
{
    return th_config_find(model, "residual_dropout_rate") ||
           (z->has_zoo_data && th_config_find(model, "use_untied_layer_norm") &&
            !th_config_find(model, "use_parallel_residual"));
}

/* In the Model Zoo these names change nothing, so `name: mistral` alone would train a GPT-2. */
static bool is_bare_name(const struct zoo *z, const th_config *model)
{
    return !z->has_zoo_data && !key_among(model, "nonlinearity preset pretrained");
}

th_status identify_decoder(struct zoo *z, th_config *model, th_config *name)
{
    z->is_gptj = name ? is_among(LIKE_GPTJ, name->text) : has_gptj_keys(z, model);
    if (!z->is_gptj && !(name && is_among(LIKE_GPT2, name->text)))
        return TH_OK;
    if (!z->is_gptj && is_bare_name(z, model))
        return th_config_fail(z->error, name, NULL,
                              "%s is the Model Zoo's name for a gpt2 whose keys give the "
                              "architecture; give those keys, a preset or a pretrained model",
                              name->text);
    if (name) {
        name->text = "gpt2";
    } else {
        th_config_putf(z->arena, model, "name", "gpt2");
        remark(z, TH_INFO, "model.name is not set; recognised gptj from its keys");
    }
    return TH_OK;
}

static void convert_windows(struct zoo *z, th_config *model)
{
    const th_config *alternates = th_config_get(model, ALTERNATES);
    const th_config *pattern = th_config_get(model, ALTERNATES "_pattern");
    if (!alternates || alternates->type != TH_BOOL || !th_config_bool(model, ALTERNATES) ||
        !model_declares(z, "layer_types"))
        return;
    if (pattern && !is_among("full_attention_first sliding_window_first", pattern->text))
        th_config_fail(z->error, pattern, NULL,
                       "expected full_attention_first or sliding_window_first");
    if (!th_config_get(model, "attention_sliding_window_length"))
        th_config_fail(z->error, alternates, NULL, "needs attention_sliding_window_length");
    put_copy(z, model, "layer_types",
             value_like(z, alternates,
                        pattern && is_among("sliding_window_first", pattern->text)
                            ? "[sliding_attention, full_attention]"
                            : "[full_attention, sliding_attention]"));
    th_config_put(model, ALTERNATES, NULL);
    th_config_put(model, ALTERNATES "_pattern", NULL);
}

static bool is_mixture(const th_config *experts)
{
    return experts->type != TH_MAP || th_config_number(experts, "num_experts") +
                                              th_config_number(experts, "num_shared_experts") >
                                          1;
}

/* The Model Zoo balances the experts within each sequence, and normalises even a lone weight. */
static void convert_experts(struct zoo *z, th_config *model, const char *key)
{
    th_config *experts = th_config_find(model, key);
    bool is_theirs = is_among("moe", key) || z->has_zoo_data;
    if (!experts || (!is_theirs && model_declares(z, "moe_params")))
        return;
    if (experts->type == TH_NULL || !is_mixture(experts)) {
        th_config_put(model, key, NULL);
        return;
    }
    if (z->is_gptj || !model_declares(z, "moe_params"))
        th_config_fail(z->error, experts, NULL,
                       "experts are not supported in this model; remove the key");
    if (th_config_get(model, "mup_base_hidden_size"))
        th_config_fail(z->error, model, "mup_base_hidden_size",
                       "is not supported with moe, as the experts' learning rates then depend on "
                       "the Model Zoo's kernels; use muP's old keys");
    if (th_config_get(model, "initializer") && th_config_get(experts, "gate_initializer"))
        th_config_fail(z->error, experts, "gate_initializer",
                       "the Model Zoo starts the router from initializer instead; remove it");
    if (experts->type == TH_MAP && !th_config_get(experts, "load_balancing_scope"))
        th_config_putf(z->arena, experts, "load_balancing_scope", "sequence");
    if (experts->type == TH_MAP && !th_config_get(experts, "expert_weighting_normalization"))
        th_config_putf(z->arena, experts, "expert_weighting_normalization", "true");
}

void convert_decoder(struct zoo *z)
{
    th_config *model = th_config_find(z->root, "model");
    convert_windows(z, model);
    convert_experts(z, model, "moe_params");
    convert_experts(z, model, "moe");
    if (z->has_zoo_data && is_among("longrope", th_config_string(model, "pos_scaling_type")))
        th_config_fail(z->error, model, "pos_scaling_type",
                       "the Model Zoo's longrope, which is not transformers', is not supported");
    if (z->is_gptj && is_among("alibi", th_config_string(model, "position_embedding_type")))
        th_config_fail(z->error, model, "position_embedding_type",
                       "the Model Zoo's GPT-J has no alibi; choose rotary");
}
