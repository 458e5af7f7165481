/* The list of families, and which of them a model is nearest to. */
#include "shared.h"

extern const th_family gpt2_family, llama_family, mistral_family, qwen2_family, qwen3_family;
extern const th_family mixtral_family, qwen3_moe_family;

const th_family *const gpt_families[] = {
    &gpt2_family,  &llama_family,   &mistral_family,   &qwen2_family,
    &qwen3_family, &mixtral_family, &qwen3_moe_family, NULL,
};

const th_family *nearest_family(const th_model *m)
{
    if (m->moe)
        return m->attention.head_norm.epsilon > 0 ? &qwen3_moe_family : &mixtral_family;
    if (m->positions.kind != ROTARY)
        return &gpt2_family;
    if (m->attention.head_norm.epsilon > 0)
        return &qwen3_family;
    return m->attention.window ? &mistral_family : &llama_family;
}
