/* The nodes of a linear-attention layer: the causal convolution and the gated delta rule. */
#include "kernels/hybrid.h"
#include "device.h"

/* Hands out the workspace. Without memory, it only counts. */
struct scratch {
    char *memory;
    int64_t bytes;
};

static void *take(struct scratch *s, int64_t bytes)
{
    void *piece = s->memory ? s->memory + s->bytes : NULL;
    s->bytes += th_round_up(bytes, ALIGNMENT);
    return piece;
}

static struct target take_like(struct scratch *s, th_value x, int64_t count)
{
    void *piece = take(s, th_bytes_of(x->type, count));
    return x->type == TH_BF16 ? (struct target){NULL, piece} : (struct target){piece};
}

/* ---- The convolution */

enum { CONV_POSITIONS = 2, CONV_DY };

struct conv_scratch {
    struct target dsums; /* the gradient from before the activation */
    float *parts, *reduction;
};

static int64_t conv_tokens(const th_node *node)
{
    return th_dim(node->inputs[0], 0) * th_dim(node->inputs[0], 1);
}

static th_tensor conv_parts_layout(const th_node *node)
{
    int64_t count = th_elements(node->inputs[1]->shape);
    return matrix(count, conv_parts(conv_tokens(node)), 1, count);
}

static struct conv_scratch take_for_conv(struct scratch *s, const th_node *node)
{
    struct conv_scratch c = {0};
    th_value dy = node->inputs[CONV_DY];
    if (dy && node->flags & TH_CONV_SILU)
        c.dsums = take_like(s, dy, th_elements(dy->shape));
    if (dy && node->outputs[1]) {
        c.parts = take(s, 4 * th_elements(conv_parts_layout(node).shape));
        c.reduction = take(s, 4 * reduce_scratch(conv_parts_layout(node)));
    }
    return c;
}

void queue_causal_conv(const struct call *call)
{
    const th_node *node = call->node;
    cudaStream_t stream = call->device->stream;
    struct conv_scratch s = take_for_conv(&(struct scratch){call->device->workspace}, node);
    bool forward = node->op == TH_OP_CAUSAL_CONV;
    struct causal_conv conv = {.x = source_of(call, 0),
                               .dy = source_of(call, CONV_DY),
                               .weight = call->at.inputs[1],
                               .positions = call->at.inputs[CONV_POSITIONS],
                               .y = forward ? target_of(call, 0) : s.dsums,
                               .tokens = conv_tokens(node),
                               .length = th_dim(node->inputs[0], 1),
                               .channels = th_dim(node->inputs[1], 0),
                               .taps = th_dim(node->inputs[1], 1),
                               .silu = node->flags & TH_CONV_SILU};
    if (forward || conv.silu)
        launch_causal_conv(stream, &conv);
    if (forward)
        return;
    if (conv.silu)
        conv.dy.data = conv.dy.bf16 ? (void *)s.dsums.bf16 : s.dsums.fp32;
    if (node->outputs[1]) {
        launch_conv_dweight(stream, &conv, s.parts);
        launch_reduce(stream, TH_OP_SUM, (struct source){s.parts}, conv_parts_layout(node),
                      call->at.outputs[1], s.reduction);
    }
    conv.y = target_of(call, 0);
    if (node->outputs[0])
        launch_conv_dx(stream, &conv);
}

/* ---- The delta rule */

static struct delta_rule sizes_of(const th_node *node)
{
    th_value key = node->inputs[TH_DELTA_KEY], value = node->inputs[TH_DELTA_VALUE];
    return (struct delta_rule){.batch = (int)th_dim(key, 0),
                               .length = (int)th_dim(key, 1),
                               .chunks = (int)th_divide_up(th_dim(key, 1), DELTA_CHUNK),
                               .groups = (int)th_dim(key, 2),
                               .heads = (int)th_dim(value, 2),
                               .key_size = (int)th_dim(key, 3),
                               .value_size = (int)th_dim(value, 3)};
}

bool has_delta_kernel(const th_node *node)
{
    struct delta_rule p = sizes_of(node);
    return p.key_size <= MOST_RECURRENT_SIZE &&
           (node->op == TH_OP_DELTA_RULE || p.value_size <= MOST_RECURRENT_SIZE);
}

/* Its state stays in fp32 from token to token. */
static bool decodes(const th_node *node)
{
    return node->op == TH_OP_DELTA_RULE && (node->inputs[TH_DELTA_STATE] || node->outputs[1]);
}

const char *why_delta_is_slow(const th_node *node)
{
    struct delta_rule p = sizes_of(node);
    return decodes(node) ||
                   (p.key_size % 8 == 0 && p.value_size % 8 == 0 && p.key_size <= MOST_CHUNKED_SIZE)
               ? NULL
               : "tensor cores need head sizes that are multiples of 8, and keys of at most 128";
}

bool delta_has_tensor_cores(const th_device *d, const th_node *node)
{
    return d->job->mixed_precision && !decodes(node) && !why_delta_is_slow(node);
}

/* The precision pass has given bf16 to just those that have tensor cores. */
static bool is_chunked(const th_node *node)
{
    return node->inputs[TH_DELTA_VALUE]->type == TH_BF16;
}

static struct delta_rule take_for_delta(struct scratch *s, const th_node *node)
{
    struct delta_rule p = sizes_of(node);
    th_value value = node->inputs[TH_DELTA_VALUE];
    int64_t values = th_elements(value->shape), chunks = (int64_t)p.batch * p.chunks * p.heads;
    if (is_chunked(node))
        p.prepared = take(s, chunks * DELTA_CHUNK_BYTES);
    if (node->op == TH_OP_DELTA_RULE)
        return p;
    if (!is_chunked(node))
        p.dlog_decay_by_row = take(s, 4 * (values / p.value_size) * p.key_size);
    p.residuals = take_like(s, value, values);
    p.dwrites = take_like(s, value, values);
    p.states = take_like(s, value, chunks * p.key_size * p.value_size);
    p.dstates = take_like(s, value, chunks * p.key_size * p.value_size);
    return p;
}

void queue_delta_rule(const struct call *call)
{
    const th_node *node = call->node;
    cudaStream_t stream = call->device->stream;
    struct delta_rule p = take_for_delta(&(struct scratch){call->device->workspace}, node);
    p.query = source_of(call, TH_DELTA_QUERY);
    p.key = source_of(call, TH_DELTA_KEY);
    p.value = source_of(call, TH_DELTA_VALUE);
    p.dy = source_of(call, TH_DELTA_RESULT_GRADIENT);
    p.log_decay = call->at.inputs[TH_DELTA_LOG_DECAY];
    p.beta = call->at.inputs[TH_DELTA_BETA];
    p.positions = call->at.inputs[TH_DELTA_POSITIONS];
    p.first_state = call->at.inputs[TH_DELTA_STATE];
    if (node->op == TH_OP_DELTA_RULE) {
        p.y = target_of(call, 0);
        p.last_state = call->at.outputs[1];
        (is_chunked(node) ? launch_chunked_delta : launch_recurrent_delta)(stream, &p);
        return;
    }
    p.dquery = call->at.outputs[TH_DELTA_QUERY];
    p.dkey = call->at.outputs[TH_DELTA_KEY];
    p.dvalue = target_of(call, TH_DELTA_VALUE);
    p.dlog_decay = call->at.outputs[TH_DELTA_LOG_DECAY];
    p.dbeta = call->at.outputs[TH_DELTA_BETA];
    (is_chunked(node) ? launch_chunked_delta_gradient : launch_recurrent_delta_gradient)(stream,
                                                                                         &p);
}

/* ---- Both */

int64_t hybrid_workspace(const th_node *node)
{
    struct scratch s = {0};
    if (is_delta_rule(node))
        take_for_delta(&s, node);
    else
        take_for_conv(&s, node);
    return s.bytes;
}

static int count_launches(const th_node *node)
{
    switch (node->op) {
    case TH_OP_DELTA_RULE:
        return is_chunked(node) ? 2 : 1;
    case TH_OP_DELTA_RULE_GRADIENT:
        return 4;
    case TH_OP_CAUSAL_CONV_GRADIENT:
        return (node->flags & TH_CONV_SILU ? 1 : 0) + (node->outputs[0] ? 1 : 0) +
               (node->outputs[1] ? 1 + reduce_launches(conv_parts_layout(node)) : 0);
    default:
        return 1;
    }
}

/* The workspace is written once, and read once. */
struct cost hybrid_cost(const th_node *node)
{
    th_cost cost = th_node_cost(node);
    return (struct cost){count_launches(node), cost.flops,
                         cost.bytes + 2 * (double)hybrid_workspace(node)};
}
