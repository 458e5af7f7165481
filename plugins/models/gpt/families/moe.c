/* The config keys that the mixtures of experts share. */
#include "shared.h"

#include <string.h>

const th_setting moe_settings[] = {
    {"output_router_logits", TH_CONVERTED, "false"},
    {"router_aux_loss_coef", TH_CONVERTED, "0.001"},
    {0},
};

static const char *experts_key(const th_family *family)
{
    return th_find_setting(family, "num_experts", NULL) ? "num_experts" : "num_local_experts";
}

void copy_moe_key(th_arena *arena, const th_config *config, const char *theirs, th_config *params,
                  const char *ours)
{
    th_config *moe = th_config_find(params, "moe_params");
    if (!moe)
        moe = th_config_putf(arena, params, "moe_params", "{}");
    if (moe && th_config_get(config, theirs))
        th_config_put(moe, ours, th_config_copy(arena, th_config_get(config, theirs)));
}

/* transformers takes the number of experts by either name, and adds the balancing loss only if it
 * outputs the routers' logits. */
void read_moe(const th_family *family, th_arena *arena, const th_config *config, th_config *params)
{
    const char *usual = experts_key(family);
    const char *other = strcmp(usual, "num_experts") == 0 ? "num_local_experts" : "num_experts";
    copy_moe_key(arena, config, th_config_get(config, other) ? other : usual, params,
                 "num_experts");
    copy_moe_key(arena, config, "num_experts_per_tok", params, "top_k");
    if (th_config_integer(config, "num_experts_per_tok") == 1) /* it normalises even then */
        th_config_putf(arena, th_config_find(params, "moe_params"),
                       "expert_weighting_normalization", "true");
    if (th_config_bool(config, "output_router_logits"))
        copy_moe_key(arena, config, "router_aux_loss_coef", params, "load_balancing_loss_coef");
}

static void refuse(const th_family *family, const th_model *is, const char *key, const char *needed,
                   th_error *error)
{
    th_config_fail(error, is->moe, key, "%s cannot express it; it needs %s", family->architecture,
                   needed);
}

static void write_shared_expert(const th_family *family, const th_model *is, th_arena *arena,
                                th_config *config, th_error *error)
{
    const th_experts_spec *e = &is->experts;
    const th_setting *width = th_find_setting(family, "shared_expert_intermediate_size", NULL);
    if (e->shared != (width ? 1 : 0))
        refuse(family, is, "num_shared_experts", width ? "1" : "0", error);
    else if (width && !e->shared_gate)
        refuse(family, is, "shared_expert_gate", "true", error);
    else if (width)
        th_config_putf(arena, config, width->theirs, "%lld",
                       (long long)(e->shared_width ? e->shared_width : e->ffn.width));
}

/* output_router_logits stays off, as generating with it on fails in some releases. */
void write_moe(const th_family *family, const th_model *is, const th_config *params,
               th_arena *arena, th_config *config, th_error *error)
{
    if (!is->moe) {
        th_config_fail(error, params, "moe_params", "%s needs it", family->architecture);
        return;
    }
    const th_experts_spec *e = &is->experts;
    th_config_putf(arena, config, experts_key(family), "%lld", (long long)e->experts);
    th_config_putf(arena, config, "num_experts_per_tok", "%lld", (long long)e->active);
    if (is->balance.weight > 0)
        th_config_putf(arena, config, "router_aux_loss_coef", "%#.17g", is->balance.weight);
    write_shared_expert(family, is, arena, config, error);
    if (e->null_bias > 0)
        refuse(family, is, "null_expert_bias", "0", error);
    bool own_width = th_find_setting(family, "moe_intermediate_size", NULL);
    th_config_putf(arena, config, own_width ? "moe_intermediate_size" : "intermediate_size", "%lld",
                   (long long)e->ffn.width);
    if (th_find_setting(family, "norm_topk_prob", NULL))
        return;
    if (!e->normalized)
        refuse(family, is, "expert_weighting_normalization", "true", error);
    if (count_expert_layers(is) < is->layers)
        refuse(family, is,
               th_config_get(is->moe, "mlp_only_layers") ? "mlp_only_layers"
                                                         : "decoder_sparse_step",
               "experts in every layer", error);
}
