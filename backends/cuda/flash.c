/* Attention on our own kernels: flash attention on tensor cores where they take the node, and
 * otherwise the fp32 kernels. */
#include "device.h"
#include "kernels/attention.h"

#include <math.h>

/* An axis of length 1 may have any stride. */
int64_t token_stride(th_value x)
{
    if (!x)
        return 0;
    return th_dim(x, 1) > 1 ? x->strides[1] : th_dim(x, 0) > 1 ? x->strides[0] : 0;
}

static bool suits_tensor_cores(th_value x)
{
    return x->type == TH_BF16 && th_dim(x, 3) % 8 == 0 && th_dim(x, 3) <= FLASH_LARGEST_HEAD &&
           token_stride(x) % 8 == 0 && token_stride(x) <= FLASH_LARGEST_STRIDE;
}

static bool has_flash_attention(const th_device *d, const th_node *node)
{
    const th_value *in = node->inputs, *out = node->outputs;
    const th_value heads[] = {in[TH_ATTENTION_QUERY],
                              in[TH_ATTENTION_KEY],
                              in[TH_ATTENTION_VALUE],
                              in[TH_ATTENTION_RESULT],
                              in[TH_ATTENTION_RESULT_GRADIENT],
                              out[0],
                              node->op == TH_OP_ATTENTION ? NULL : out[1],
                              out[2]};
    bool suits = !d->choices.no_flash && !(node->flags & TH_ATTENTION_BIAS &&
                                           th_dim(heads[0], 3) > FLASH_LARGEST_BIASED_HEAD);
    for (int i = 0; suits && i < TH_COUNT(heads); i++)
        suits = !heads[i] || heads[i]->shape.rank != 4 || suits_tensor_cores(heads[i]);
    return suits;
}

bool always_runs_on_flash(const th_device *d, const th_node *node)
{
    return is_attention(node) && has_flash_attention(d, node) &&
           fused_attention_workspace(d, node) == 0;
}

/* If the self-test has turned flash attention off, it has also said why. */
bool attention_has_tensor_cores(const th_device *d, const th_node *node)
{
    return has_flash_attention(d, node) || fused_attention_workspace(d, node) > 0;
}

void count_slow_attention(th_device *d)
{
    const char *cause = d->choices.no_flash ? ""
                                            : "tensor cores need a head size that is a multiple of "
                                              "8, up to 256 (128 with a learned bias)";
    for (const struct routine *r = d->routines; r < d->routines + d->routine_count; r++) {
        for (int n = 0; n < r->program->node_count; n++) {
            const th_node *node = r->program->nodes[n];
            if (is_attention(node) && node->inputs[TH_ATTENTION_QUERY]->type == TH_BF16 &&
                !attention_has_tensor_cores(d, node))
                count_fallback(d, node->op, cause);
        }
    }
}

int64_t own_attention_workspace(const th_node *node)
{
    th_value query = node->inputs[TH_ATTENTION_QUERY];
    return attention_scratch(th_dim(query, 0), th_dim(query, 2), th_dim(query, 1),
                             node->op == TH_OP_ATTENTION_GRADIENT);
}

/* All but the results. */
static struct attention describe(const struct call *call)
{
    const th_node *node = call->node;
    const th_value *in = node->inputs;
    const void *const *at = call->at.inputs;
    th_value query = in[TH_ATTENTION_QUERY], key = in[TH_ATTENTION_KEY];
    return (struct attention){
        .query = source_of(call, TH_ATTENTION_QUERY),
        .key = source_of(call, TH_ATTENTION_KEY),
        .value = source_of(call, TH_ATTENTION_VALUE),
        .y = source_of(call, TH_ATTENTION_RESULT),
        .dy = source_of(call, TH_ATTENTION_RESULT_GRADIENT),
        .strides = {token_stride(query), token_stride(key), token_stride(in[TH_ATTENTION_VALUE]),
                    token_stride(in[TH_ATTENTION_RESULT]),
                    token_stride(in[TH_ATTENTION_RESULT_GRADIENT])},
        .saved_log_sum = at[TH_ATTENTION_LOG_SUM],
        .offset = at[TH_ATTENTION_OFFSET],
        .key_count = at[TH_ATTENTION_KEY_COUNT],
        .positions = at[TH_ATTENTION_POSITIONS],
        .prefixes = at[TH_ATTENTION_PREFIXES],
        .slots = at[TH_ATTENTION_SLOTS],
        .slopes = at[TH_ATTENTION_SLOPES],
        .cosines = at[ROPE_COSINES],
        .sines = at[ROPE_SINES],
        .draw = {at[TH_ATTENTION_RANDOM_KEY], at[TH_ATTENTION_RANDOM_ROWS], node->stream,
                 node->numbers[1]},
        .batch = (int)th_dim(query, 0),
        .queries = (int)th_dim(query, 1),
        .keys = (int)th_dim(key, 1),
        .heads = (int)th_dim(query, 2),
        .groups = (int)th_dim(key, 2),
        .size = (int)th_dim(query, 3),
        .window = (int)fminf(node->numbers[2], 0x1p30F),
        .slot_count = (int)th_dim(key, 0),
        .flags = node->flags,
        .scale = node->numbers[0],
        .cap = node->numbers[3],
        .scratch = call->device->workspace,
    };
}

static void describe_bias(const struct call *call, struct attention *a)
{
    const th_value *in = call->node->inputs;
    a->bias.buckets = call->at.inputs[TH_ATTENTION_BUCKETS];
    a->bias.query = call->at.inputs[TH_ATTENTION_QUERY_BIAS];
    a->bias.key = call->at.inputs[TH_ATTENTION_KEY_BIAS];
    a->bias.dquery = call->at.outputs[TH_ATTENTION_DQUERY_BIAS];
    a->bias.dkey = call->at.outputs[TH_ATTENTION_DKEY_BIAS];
    a->bias.reach = (int)th_dim(in[TH_ATTENTION_BUCKETS], 0) / 2;
    a->bias.count = (int)th_dim(in[TH_ATTENTION_QUERY_BIAS], 3);
}

void queue_own_attention(const struct call *call)
{
    bool forward = call->node->op == TH_OP_ATTENTION;
    bool flash = has_flash_attention(call->device, call->node);
    struct attention a = describe(call);
    for (int i = 0; i < (forward ? 1 : 3); i++) {
        a.results[i] = target_of(call, i);
        a.strides.results[i] = token_stride(call->node->outputs[i]);
    }
    if (a.flags & TH_ATTENTION_BIAS)
        describe_bias(call, &a);
    a.log_sum = forward ? call->at.outputs[1] : NULL;
    if (a.slots && a.queries == 1 && a.size <= DECODE_LARGEST_HEAD)
        launch_decoding_attention(call->device->stream, &a);
    else if (forward)
        (flash ? launch_flash_attention : launch_attention)(call->device->stream, &a);
    else
        (flash ? launch_flash_attention_gradient : launch_attention_gradient)(call->device->stream,
                                                                              &a);
}
