/* Attention: a task for each row of the batch, packed or not, and group of keys. */
#include "ops.h"

static int64_t thread_workspace(const struct call *call)
{
    th_value key = call->node->inputs[TH_ATTENTION_KEY];
    return call->kernels->attention_workspace(th_dim(key, 1), th_dim(key, 3));
}

int64_t attention_workspace(const struct call *call)
{
    return call->threads * thread_workspace(call);
}

static struct attention_group describe(const struct call *call, int64_t row, int64_t group)
{
    const th_node *node = call->node;
    th_value query = node->inputs[TH_ATTENTION_QUERY], key = node->inputs[TH_ATTENTION_KEY];
    const int32_t *offset = call->at.inputs[TH_ATTENTION_OFFSET];
    const int32_t *counts = call->at.inputs[TH_ATTENTION_KEY_COUNT];
    const int32_t *rows = call->at.inputs[TH_ATTENTION_RANDOM_ROWS];
    int64_t keys = th_dim(key, 1), size = th_dim(key, 3), heads = th_dim(query, 2) / th_dim(key, 2);
    return (struct attention_group){
        .queries = th_dim(query, 1),
        .keys = keys,
        .heads = heads,
        .size = size,
        .query_stride = th_dim(query, 2) * size,
        .key_stride = th_dim(key, 2) * size,
        .log_sum_stride = th_dim(query, 1),
        .visible_keys = counts ? th_min(counts[row], keys) : keys,
        .first_end = node->flags & TH_ATTENTION_CAUSAL ? (offset ? *offset : 0) + INT64_C(1) : keys,
        .window = node->flags & TH_ATTENTION_WINDOW ? (int64_t)node->numbers[2] : INT64_MAX / 2,
        .scale = node->numbers[0],
        .dropout = node->flags & TH_ATTENTION_DROPOUT ? node->numbers[1] : 0,
        .random_key = call->at.inputs[TH_ATTENTION_RANDOM_KEY],
        .stream = node->stream,
        .random_rows = rows ? rows + row : NULL,
        .packed = node->flags & TH_ATTENTION_PACKED,
        .first_head = group * heads,
    };
}

/* Each packed token has its tasks, but only a row's first does the work. */
static void group_task(const void *context, int64_t task)
{
    const struct call *call = context;
    const int32_t *positions = call->at.inputs[TH_ATTENTION_POSITIONS];
    int64_t groups = th_dim(call->node->inputs[TH_ATTENTION_KEY], 2), row = task / groups,
            group = task % groups;
    if (positions && positions[row] != 0)
        return;
    struct attention_group a = describe(call, row, group);
    int64_t query_at = row * (positions ? 1 : a.queries) * a.query_stride + a.first_head * a.size;
    int64_t key_at = row * (positions ? 1 : a.keys) * a.key_stride + group * a.size;
    int64_t log_sum_at = positions ? a.first_head * a.queries + row : task * a.heads * a.queries;
    if (positions) {
        int64_t length = 1;
        while (row + length < a.queries && positions[row + length] != 0)
            length++;
        a.queries = a.keys = a.visible_keys = length;
    }
    const void *const *in = call->at.inputs;
    void *const *out = call->at.outputs;
    float *workspace = call->workspace + parallel_thread() * thread_workspace(call);

    a.query = (const float *)in[TH_ATTENTION_QUERY] + query_at;
    a.key = (const float *)in[TH_ATTENTION_KEY] + key_at;
    a.value = (const float *)in[TH_ATTENTION_VALUE] + key_at;
    if (call->node->op == TH_OP_ATTENTION) {
        a.result = (float *)out[0] + query_at;
        a.log_sum = (float *)out[1] + log_sum_at;
        call->kernels->attention(&a, workspace);
        return;
    }
    a.saved_result = (const float *)in[TH_ATTENTION_RESULT] + query_at;
    a.saved_log_sum = (const float *)in[TH_ATTENTION_LOG_SUM] + log_sum_at;
    a.dresult = (const float *)in[TH_ATTENTION_RESULT_GRADIENT] + query_at;
    a.dquery = (float *)out[0] + query_at;
    a.dkey = (float *)out[1] + key_at;
    a.dvalue = (float *)out[2] + key_at;
    call->kernels->attention_gradient(&a, workspace);
}

void run_attention(const struct call *call)
{
    th_value key = call->node->inputs[TH_ATTENTION_KEY];
    int64_t rows = th_dim(key, call->node->flags & TH_ATTENTION_PACKED ? 1 : 0);
    parallel_for(call->threads, rows * th_dim(key, 2), group_task, call);
}
