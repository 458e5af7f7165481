/* The list of families, and which of them a model is nearest to. */
#include "shared.h"

extern const th_family gpt2_family, llama_family, mistral_family, qwen2_family, qwen3_family;
extern const th_family granitemoe_family, mixtral_family, qwen3_moe_family;
extern const th_family gemma2_family, gemma3_family, gpt_neox_family, granite_family, olmo2_family,
    phi3_family, smollm3_family;
extern const th_family qwen3_5_family, qwen3_5_moe_family;

const th_family *const gpt_families[] = {
    &gpt2_family,    &llama_family,       &mistral_family,
    &qwen2_family,   &qwen3_family,       &gemma2_family,
    &gemma3_family,  &gpt_neox_family,    &granite_family,
    &olmo2_family,   &phi3_family,        &smollm3_family,
    &mixtral_family, &qwen3_moe_family,   &granitemoe_family,
    &qwen3_5_family, &qwen3_5_moe_family, NULL,
};

/* Of the families that are Llama but for their positions and windows. */
static const th_family *nearest_llama(const th_model *m, bool may_fuse)
{
    const th_rotary *rotary = &m->positions.rotary;
    bool biased = m->attention.projection_bias || m->attention.output_bias || m->ffn.biased;
    if (may_fuse && !biased && rotary->turned < rotary->head_size)
        return &phi3_family;
    if (m->rope_layers || m->layer_types || (m->attention.window && biased))
        return &smollm3_family;
    return m->attention.window ? &mistral_family : &llama_family;
}

static const th_family *nearest_mixture(const th_model *m)
{
    if (m->attention.head_norm.epsilon > 0)
        return &qwen3_moe_family;
    bool biased = m->attention.projection_bias || m->attention.output_bias;
    return m->wiring.residual != 1 || m->logits_divisor != 1 || biased ? &granitemoe_family
                                                                       : &mixtral_family;
}

const th_family *nearest_family(const th_model *m, const th_config *params)
{
    /* Fused projections share one LoRA A, and go by other names. Params that give a Llama partial
     * RoPE or LayerNorm keep Llama's adapters, which their checkpoints hold. */
    bool may_fuse = !th_config_get(params, "lora_params");
    if (m->attention.gated || lists_type(m->layer_types, LINEAR_ATTENTION))
        return m->moe ? &qwen3_5_moe_family : &qwen3_5_family;
    if (m->moe)
        return nearest_mixture(m);
    if (m->positions.kind != ROTARY)
        return &gpt2_family;
    if (m->wiring.parallel || (may_fuse && !m->norm.rms && !m->ffn.gated))
        return &gpt_neox_family;
    if (!m->wiring.norm_before)
        return &olmo2_family;
    if (m->wiring.norm_after)
        return m->attention.head_norm.epsilon > 0 ? &gemma3_family : &gemma2_family;
    if (m->attention.head_norm.epsilon > 0)
        return &qwen3_family;
    if (m->wiring.residual != 1 || m->logits_divisor != 1)
        return &granite_family;
    return nearest_llama(m, may_fuse);
}
