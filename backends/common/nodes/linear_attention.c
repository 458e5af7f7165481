/* The ops of linear attention. The convolution has a task for each strip of channels, and the delta
 * rule one for each head of each sequence. No sum is shared, so the cut changes no bit. */
#include "nodes.h"

static const float *floats_in(const struct call *call, int input, int64_t index)
{
    return input_at(call, input, index).data;
}

static float *floats_out(const struct call *call, int output, int64_t index)
{
    return output_at(call, output, index).data;
}

/* ---- The convolution */

static int64_t strip_width(const struct call *call)
{
    return columns_per_task(th_dim(call->node->inputs[0], 2), call->threads);
}

static int64_t strip_workspace(const struct call *call)
{
    return (2 * th_dim(call->node->inputs[1], 1) + 1) * strip_width(call);
}

int64_t causal_conv_workspace(const struct call *call)
{
    return call->threads * strip_workspace(call);
}

static void strip_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value x = call->node->inputs[0];
    struct span channels = span_of(task, strip_width(call), th_dim(x, 2));
    int64_t taps = th_dim(call->node->inputs[1], 1);
    struct conv_strip strip = {.tokens = th_dim(x, 0) * th_dim(x, 1),
                               .length = th_dim(x, 1),
                               .width = channels.count,
                               .stride = th_dim(x, 2),
                               .taps = taps,
                               .activation = call->node->flags & TH_CONV_SILU ? TH_SILU : 0,
                               .positions = call->at.inputs[2],
                               .x = floats_in(call, 0, channels.first),
                               .weight = floats_in(call, 1, channels.first * taps),
                               .dy = floats_in(call, 3, channels.first),
                               .dweight = floats_out(call, 1, channels.first * taps)};
    strip.y = strip.dx = floats_out(call, 0, channels.first);
    float *workspace = call->workspace + parallel_thread() * strip_workspace(call);
    (strip.dy ? call->kernels->causal_conv_gradient : call->kernels->causal_conv)(&strip,
                                                                                  workspace);
}

void run_causal_conv(const struct call *call)
{
    th_value x = call->node->inputs[0];
    parallel_for(th_elements(x->shape) < TASK_ELEMENTS ? 1 : call->threads,
                 th_divide_up(th_dim(x, 2), strip_width(call)), strip_task, call);
}

/* ---- The delta rule */

static bool is_gradient(const struct call *call)
{
    return call->node->op == TH_OP_DELTA_RULE_GRADIENT;
}

/* The sizes of a head that spans a whole row of the batch. */
static struct delta_head head_sizes(const struct call *call)
{
    th_value key = call->node->inputs[TH_DELTA_KEY], value = call->node->inputs[TH_DELTA_VALUE];
    return (struct delta_head){.length = th_dim(key, 1),
                               .key_size = th_dim(key, 3),
                               .value_size = th_dim(value, 3),
                               .key_stride = th_dim(key, 2) * th_dim(key, 3),
                               .value_stride = th_dim(value, 2) * th_dim(value, 3),
                               .gate_stride = th_dim(value, 2)};
}

static int64_t head_workspace(const struct call *call)
{
    struct delta_head longest = head_sizes(call);
    return call->kernels->delta_rule_workspace(&longest, is_gradient(call));
}

/* The kernels' own, and then the starts of the sequences. */
int64_t delta_rule_workspace(const struct call *call)
{
    th_value key = call->node->inputs[TH_DELTA_KEY];
    return call->threads * head_workspace(call) +
           th_dim(key, call->node->inputs[TH_DELTA_POSITIONS] ? 1 : 0) + 1;
}

struct sequences {
    const struct call *call;
    int32_t *starts; /* each one's first token, and the end of the last */
    int64_t count;
    int64_t tasks; /* of each */
};

static void run_head(const struct sequences *all, int64_t sequence, int64_t head)
{
    const struct call *call = all->call;
    struct delta_head h = head_sizes(call);
    int64_t heads = h.gate_stride, shared = heads * h.key_size / h.key_stride;
    int64_t first = all->starts[sequence], gate_at = first * heads + head;
    int64_t key_at = first * h.key_stride + head / shared * h.key_size;
    int64_t value_at = gate_at * h.value_size;
    float *workspace = call->workspace + parallel_thread() * head_workspace(call);
    h.length = all->starts[sequence + 1] - first;
    h.query = floats_in(call, TH_DELTA_QUERY, key_at);
    h.key = floats_in(call, TH_DELTA_KEY, key_at);
    h.value = floats_in(call, TH_DELTA_VALUE, value_at);
    h.log_decay = floats_in(call, TH_DELTA_LOG_DECAY, gate_at);
    h.beta = floats_in(call, TH_DELTA_BETA, gate_at);
    if (!is_gradient(call)) {
        int64_t state_at = (sequence * heads + head) * h.key_size * h.value_size;
        h.first_state = floats_in(call, TH_DELTA_STATE, state_at);
        h.last_state = floats_out(call, 1, state_at);
        h.result = floats_out(call, 0, value_at);
        call->kernels->delta_rule(&h, workspace);
        return;
    }
    h.dresult = floats_in(call, TH_DELTA_RESULT_GRADIENT, value_at);
    h.dquery = floats_out(call, TH_DELTA_QUERY, key_at);
    h.dkey = floats_out(call, TH_DELTA_KEY, key_at);
    h.dvalue = floats_out(call, TH_DELTA_VALUE, value_at);
    h.dlog_decay = floats_out(call, TH_DELTA_LOG_DECAY, gate_at);
    h.dbeta = floats_out(call, TH_DELTA_BETA, gate_at);
    h.adds = head % shared > 0;
    call->kernels->delta_rule_gradient(&h, workspace);
}

static void heads_task(const void *context, int64_t task)
{
    const struct sequences *all = context;
    int64_t each = th_dim(all->call->node->inputs[TH_DELTA_VALUE], 2) / all->tasks;
    for (int64_t i = 0; i < each; i++)
        run_head(all, task / all->tasks, task % all->tasks * each + i);
}

/* For the gradient, one task takes all the heads that add to the same queries and keys. */
void run_delta_rule(const struct call *call)
{
    th_value key = call->node->inputs[TH_DELTA_KEY], value = call->node->inputs[TH_DELTA_VALUE];
    const int32_t *positions = call->at.inputs[TH_DELTA_POSITIONS];
    struct sequences all = {call,
                            (int32_t *)(call->workspace + call->threads * head_workspace(call)),
                            .tasks = th_dim(is_gradient(call) ? key : value, 2)};
    int64_t tokens = th_dim(key, 0) * th_dim(key, 1), step = positions ? 1 : th_dim(key, 1);
    for (int64_t token = 0; token < tokens; token += step)
        if (token == 0 || !positions || positions[token] == 0)
            all.starts[all.count++] = (int32_t)token;
    all.starts[all.count] = (int32_t)tokens;
    bool small = th_elements(value->shape) * th_dim(key, 3) < 2 * TASK_ELEMENTS;
    parallel_for(small ? 1 : call->threads, all.count * all.tasks, heads_task, &all);
}
