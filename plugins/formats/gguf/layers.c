/* How the layers differ. We list each one's kind, where llama.cpp has a period: the last of every
 * so many layers is the exception. */
#include "network.h"

#include <string.h>

enum { MAX_EXPERTS = 512 }; /* llama.cpp's */

typedef bool layer_test(const struct network *n, int layer);

/* A list repeats over the layers. Null if there is none. */
static const th_config *item_for(const struct network *n, const char *key, int layer)
{
    const th_config *list = th_config_get(n->params, key), *item = th_config_first(list);
    for (int i = 0; item && i < layer; i++)
        item = th_config_next(list, item) ? th_config_next(list, item) : th_config_first(list);
    return item;
}

static bool slides(const struct network *n, int layer)
{
    const th_config *type = item_for(n, "layer_types", layer);
    return type ? strcmp(type->text, "sliding_attention") == 0
                : th_config_get(n->params, "attention_sliding_window_length") != NULL;
}

static bool is_linear(const struct network *n, int layer)
{
    const th_config *type = item_for(n, "layer_types", layer);
    return type && strcmp(type->text, "linear_attention") == 0;
}

static bool rotates(const struct network *n, int layer)
{
    const th_config *item = item_for(n, "no_rope_layers", layer);
    return !item || item->integer;
}

/* With a period of 1 no layer passes the test, and with 0 all do. */
static bool has_period(const struct network *n, layer_test *test, int period)
{
    for (int layer = 0; layer < n->layers; layer++)
        if (test(n, layer) != (period == 0 || (layer + 1) % period != 0))
            return false;
    return true;
}

/* It ends at the first layer that fails the test. -1 if the layers follow none. */
static int period_of(const struct network *n, layer_test *test)
{
    int layer = 0;
    while (layer < n->layers && test(n, layer))
        layer++;
    return has_period(n, test, layer + 1) ? layer + 1 : -1;
}

static void describe_windows(struct network *n)
{
    const char *key = "attention_sliding_window_length";
    n->has_sliding_layers = !has_period(n, slides, 1);
    int64_t window = n->has_sliding_layers ? th_config_integer(n->params, key) : n->context;
    if (!n->is->window_period) {
        limit_context(n, window, key, "it has no sliding window");
        return;
    }
    if (has(n, OLLAMA_ENGINE) && !has_period(n, slides, n->is->window_period))
        n->unlike_in_ollama = "layer_types";
    if (!n->has_sliding_layers && !has(n, NEEDS_WINDOW))
        return;
    int period = n->is->window_period;
    if (n->has_sliding_layers && !has_period(n, slides, period))
        period = period_of(n, slides);
    if (period < 0)
        refuse(n, n->params, "layer_types", "full attention at even intervals, after the others");
    if (period > n->layers) /* llama.cpp crashes unless some layer has full attention */
        n->blocks = period = (int)n->layers + 1;
    put_uint32(&n->metadata, key_of(n, "attention.sliding_window"), window);
    if (period != n->is->window_period)
        put_uint32(&n->metadata, key_of(n, "attention.sliding_window_pattern"), period);
}

static int64_t size_or(const th_config *map, const char *key, int64_t fallback)
{
    return th_config_get(map, key) ? th_config_integer(map, key) : fallback;
}

static void describe_linear_attention(struct network *n)
{
    struct metadata *m = &n->metadata;
    int period = period_of(n, is_linear);
    if (period < 2 || period > n->layers)
        refuse(n, n->params, "layer_types",
               "linear attention, with full attention at even intervals after it");
    int64_t key_size = size_or(n->params, "linear_key_head_dim", n->info->head_size);
    n->key_heads = size_or(n->params, "linear_num_key_heads", n->heads);
    n->value_heads = size_or(n->params, "linear_num_value_heads", n->key_heads);
    n->value_size = size_or(n->params, "linear_value_head_dim", key_size);
    if (n->value_size != key_size)
        refuse(n, n->params, "linear_value_head_dim", "it to be linear_key_head_dim");
    put_uint32(m, key_of(n, "full_attention_interval"), period);
    put_uint32(m, key_of(n, "ssm.conv_kernel"), size_or(n->params, "linear_conv_kernel_dim", 4));
    put_uint32(m, key_of(n, "ssm.state_size"), key_size);
    put_uint32(m, key_of(n, "ssm.group_count"), n->key_heads);
    put_uint32(m, key_of(n, "ssm.time_step_rank"), n->value_heads);
    put_uint32(m, key_of(n, "ssm.inner_size"), n->value_heads * n->value_size);
}

static void check_experts(const struct network *n, const th_config *moe)
{
    bool shared = has(n, SHARED_EXPERT), has_dense_layer = false;
    for (int layer = 0; layer < n->layers; layer++)
        has_dense_layer |= !state_of(n, th_module_name("block/#/moe/router", layer).text, "weight");
    if (has_dense_layer)
        refuse(n, moe,
               th_config_integer(moe, "decoder_sparse_step") > 1 ? "decoder_sparse_step"
                                                                 : "mlp_only_layers",
               "experts in every layer");
    if (th_config_integer(moe, "num_experts") > MAX_EXPERTS)
        refuse(n, moe, "num_experts", "at most %d", MAX_EXPERTS);
    if (th_config_get(moe, "expert_weighting_normalization")
            ? !th_config_bool(moe, "expert_weighting_normalization")
            : th_config_integer(moe, "top_k") == 1)
        refuse(n, moe, "expert_weighting_normalization", "true");
    if (th_config_number(moe, "null_expert_bias") != 0)
        refuse(n, moe, "null_expert_bias", "0");
    if (th_config_integer(moe, "num_shared_experts") != shared)
        refuse(n, moe, "num_shared_experts", "%d", shared);
    else if (shared && !th_config_bool(moe, "shared_expert_gate"))
        refuse(n, moe, "shared_expert_gate", "true");
}

static void describe_feed_forward(struct network *n)
{
    struct metadata *m = &n->metadata;
    const th_config *moe = th_config_get(n->params, "moe_params");
    int64_t width = size_or(moe, "expert_filter_size", th_config_integer(n->params, "filter_size"));
    put_uint32(m, key_of(n, "feed_forward_length"), width);
    if (!has(n, EXPERTS))
        return;
    if (!moe) {
        refuse(n, n->params, "moe_params", "experts");
        return;
    }
    check_experts(n, moe);
    put_uint32(m, key_of(n, "expert_count"), th_config_integer(moe, "num_experts"));
    put_uint32(m, key_of(n, "expert_used_count"), th_config_integer(moe, "top_k"));
    put_uint32(m, key_of(n, "expert_feed_forward_length"), width);
    if (has(n, SHARED_EXPERT))
        put_uint32(m, key_of(n, "expert_shared_feed_forward_length"),
                   size_or(moe, "shared_expert_filter_size", width));
}

void describe_layers(struct network *n)
{
    n->blocks = n->layers;
    describe_windows(n);
    put_uint32(&n->metadata, key_of(n, "block_count"), n->blocks);
    if (!has_period(n, rotates, n->is->no_rope_period))
        refuse(n, n->params, "no_rope_layers", "RoPE in %s",
               n->is->no_rope_period ? "all but every fourth layer" : "every layer");
    if (has(n, LINEAR_ATTENTION))
        describe_linear_attention(n);
    else if (!has_period(n, is_linear, 1))
        refuse(n, n->params, "layer_types", "layers without linear attention");
    describe_feed_forward(n);
}
