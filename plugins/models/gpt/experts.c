/* The keys of a mixture of experts, and which layers have one. */
#include "gpt.h"

enum { MAX_EXPERTS = 1 << 12 };

const th_key moe_keys[] = {
    {"num_experts", SIZE | TH_KEY_REQUIRED, .help = "In each layer.", .maximum = MAX_EXPERTS},
    {"top_k", SIZE, "1", .help = "How many of them each token goes through."},
    {"expert_filter_size", SIZE, .help = "An expert's width; filter_size if unset.",
     .maximum = MAX_SIZE},
    {"expert_weighting_normalization", SWITCH,
     .help = "The chosen experts' probabilities are divided by their sum. True if unset, unless "
             "top_k is 1 with no null_expert_bias."},
    {"null_expert_bias", TH_NUMBER, TH_KEY_NOT_NEGATIVE | TH_KEY_IDENTITY, "0",
     .help = "Is added to that sum."},
    {"num_shared_experts", TH_INTEGER, TH_KEY_NOT_NEGATIVE | TH_KEY_IDENTITY, "0",
     .help = "Further experts, which every token goes through.", .maximum = 64},
    {"shared_expert_filter_size", SIZE, .help = "Their width; that of the others if unset.",
     .maximum = MAX_SIZE},
    {"shared_expert_gate", SWITCH, "false",
     .help = "Their output is multiplied by a sigmoid gate, as in Qwen3.5-MoE."},
    {"decoder_sparse_step", SIZE, "1",
     .help = "Only one layer in so many has experts: the last of them."},
    {"mlp_only_layers", TH_INTEGER | TH_LIST, TH_KEY_NOT_NEGATIVE | TH_KEY_IDENTITY,
     .help = "Layers, from 0, that have none in any case."},
    {"load_balancing_loss_coef", TH_NUMBER, TH_KEY_NOT_NEGATIVE, "0",
     .help = "The weight of the auxiliary loss that evens out the experts' load in training."},
    {"load_balancing_scope", TH_STRING, 0, "batch",
     "That loss is over the global batch, as in transformers, or over each sequence.",
     .choices = "batch|sequence"},
    {"gate_initializer", TH_STRING | TH_MAP, .members = th_initializer_keys,
     .help = "For the router. If unset: initializer, or else initializer_range."},
    {0},
};

bool has_experts(const th_model *m, int layer)
{
    if (!m->moe || (layer + 1) % th_config_integer(m->moe, "decoder_sparse_step") != 0)
        return false;
    const th_config *dense = th_config_get(m->moe, "mlp_only_layers");
    for (const th_config *item = th_config_first(dense); item; item = th_config_next(dense, item))
        if (item->integer == layer)
            return false;
    return true;
}

int count_expert_layers(const th_model *m)
{
    int count = 0;
    for (int layer = 0; layer < m->layers; layer++)
        count += has_experts(m, layer);
    return count;
}

/* A lone probability divided by itself is always 1, which gives the router no gradient. */
static bool is_normalized(const th_config *moe)
{
    if (th_config_get(moe, "expert_weighting_normalization"))
        return th_config_bool(moe, "expert_weighting_normalization");
    return th_config_integer(moe, "top_k") > 1 || th_config_number(moe, "null_expert_bias") > 0;
}

static void check_experts(const th_model *m, th_error *error)
{
    const th_experts_spec *e = &m->experts;
    if (e->active > e->experts)
        th_config_fail(error, m->moe, "top_k", "%lld is more than num_experts (%lld); lower it",
                       (long long)e->active, (long long)e->experts);
    if (e->null_bias > 0 && !e->normalized)
        th_config_fail(error, m->moe, "null_expert_bias",
                       "needs expert_weighting_normalization: true");
    if (!e->shared && (e->shared_width || e->shared_gate))
        th_config_fail(error, m->moe,
                       e->shared_gate ? "shared_expert_gate" : "shared_expert_filter_size",
                       "needs num_shared_experts");
    if (count_expert_layers(m) == 0)
        th_config_fail(error, m->moe, NULL,
                       "none of the %lld layers has experts; change decoder_sparse_step or "
                       "mlp_only_layers",
                       (long long)m->layers);
}

void read_experts(const th_config *params, th_model *m, th_error *error)
{
    const th_config *moe = m->moe = th_config_get(params, "moe_params");
    if (!moe)
        return;
    m->experts = (th_experts_spec){
        .experts = th_config_integer(moe, "num_experts"),
        .active = th_config_integer(moe, "top_k"),
        .shared = th_config_integer(moe, "num_shared_experts"),
        .shared_width = th_config_integer(moe, "shared_expert_filter_size"),
        .shared_gate = th_config_bool(moe, "shared_expert_gate"),
        .ffn = m->ffn,
        .normalized = is_normalized(moe),
        .null_bias = th_config_number(moe, "null_expert_bias"),
        .router_first = th_truncated_normal(th_config_number(params, "initializer_range"))};
    if (th_config_get(moe, "expert_filter_size"))
        m->experts.ffn.width = th_config_integer(moe, "expert_filter_size");
    if (error->status == TH_OK) /* or a faulty initializer would be reported twice */
        th_initializer_read(params, "initializer", &m->experts.router_first, error);
    th_initializer_read(moe, "gate_initializer", &m->experts.router_first, error);
    m->balance = (th_balance_spec){m->layers, th_config_number(moe, "load_balancing_loss_coef"),
                                   th_config_is(moe, "load_balancing_scope", "sequence")};
    check_experts(m, error);
}
