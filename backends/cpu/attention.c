/* Attention: a task for each head of each row of the batch, packed or not. */
#include "ops.h"

#include <string.h>

static th_value operand(const struct call *call, int input)
{
    return call->node->inputs[input];
}

static int64_t heads_in_group(const struct call *call)
{
    return th_dim(operand(call, TH_ATTENTION_QUERY), 2) /
           th_dim(operand(call, TH_ATTENTION_KEY), 2);
}

static int64_t thread_workspace(const struct call *call)
{
    th_value key = operand(call, TH_ATTENTION_KEY);
    return call->kernels->attention_workspace(th_dim(key, 1), th_dim(key, 3));
}

/* Heads that share keys each get gradients of their own, [b,k,h,d], which are added up after. */
static int64_t unshared_floats(const struct call *call)
{
    bool shares = call->node->op == TH_OP_ATTENTION_GRADIENT && heads_in_group(call) > 1;
    return shares ? th_elements(operand(call, TH_ATTENTION_KEY)->shape) * heads_in_group(call) : 0;
}

/* which: 0 for the keys', and 1 for the values'. */
static float *unshared(const struct call *call, int which)
{
    if (!unshared_floats(call))
        return call->at.outputs[1 + which];
    return call->workspace + call->threads * thread_workspace(call) + which * unshared_floats(call);
}

int64_t attention_workspace(const struct call *call)
{
    return call->threads * thread_workspace(call) + 2 * unshared_floats(call);
}

static struct attention_head describe(const struct call *call, int64_t row, int64_t head)
{
    const th_node *node = call->node;
    th_value query = operand(call, TH_ATTENTION_QUERY), key = operand(call, TH_ATTENTION_KEY);
    const int32_t *offset = call->at.inputs[TH_ATTENTION_OFFSET];
    const int32_t *counts = call->at.inputs[TH_ATTENTION_KEY_COUNT];
    const int32_t *rows = call->at.inputs[TH_ATTENTION_RANDOM_ROWS];
    const int32_t *positions = call->at.inputs[TH_ATTENTION_POSITIONS];
    int64_t queries = th_dim(query, 1), keys = th_dim(key, 1), size = th_dim(key, 3), length = 1;
    while (positions && row + length < queries && positions[row + length] != 0)
        length++;
    keys = positions ? length : keys;
    return (struct attention_head){
        .queries = positions ? length : queries,
        .keys = keys,
        .size = size,
        .query_stride = th_dim(query, 2) * size,
        .key_stride = th_dim(key, 2) * size,
        .visible_keys = counts ? th_min(counts[row], keys) : keys,
        .first_end = node->flags & TH_ATTENTION_CAUSAL ? (offset ? *offset : 0) + INT64_C(1) : keys,
        .window = node->flags & TH_ATTENTION_WINDOW ? (int64_t)node->numbers[2] : INT64_MAX / 2,
        .scale = node->numbers[0],
        .dropout = node->flags & TH_ATTENTION_DROPOUT ? node->numbers[1] : 0,
        .random_key = call->at.inputs[TH_ATTENTION_RANDOM_KEY],
        .stream = node->stream,
        .random_rows = rows ? rows + row : NULL,
        .packed = positions != NULL,
        .head = head,
    };
}

struct heads {
    const struct call *call;
    int64_t count;
    int64_t parts; /* of each head's queries */
};

/* Each packed token has its tasks, but only a row's first does the work. */
static void head_task(const void *context, int64_t task)
{
    const struct heads *heads = context;
    const struct call *call = heads->call;
    const void *const *in = call->at.inputs;
    void *const *out = call->at.outputs;
    const int32_t *positions = in[TH_ATTENTION_POSITIONS];
    int64_t row = task / heads->parts / heads->count, head = task / heads->parts % heads->count;
    if (positions && positions[row] != 0)
        return;
    struct attention_head a = describe(call, row, head);
    int64_t all = th_dim(operand(call, TH_ATTENTION_QUERY), 1),
            first_key = row * (positions ? 1 : a.keys);
    int64_t query_at = row * (positions ? 1 : all) * a.query_stride + head * a.size;
    int64_t key_at = first_key * a.key_stride + head / heads_in_group(call) * a.size;
    int64_t log_sum_at = positions ? head * all + row : (row * heads->count + head) * all;
    float *workspace = call->workspace + parallel_thread() * thread_workspace(call);

    a.query = (const float *)in[TH_ATTENTION_QUERY] + query_at;
    a.key = (const float *)in[TH_ATTENTION_KEY] + key_at;
    a.value = (const float *)in[TH_ATTENTION_VALUE] + key_at;
    if (call->node->op == TH_OP_ATTENTION) {
        int64_t each = th_round_up(th_divide_up(a.queries, heads->parts), ATTENTION_BLOCK);
        a.first_query = task % heads->parts * each;
        a.end_query = th_min(a.queries, a.first_query + each);
        a.result = (float *)out[0] + query_at;
        a.log_sum = (float *)out[1] + log_sum_at;
        if (a.first_query < a.end_query)
            call->kernels->attention(&a, workspace);
        return;
    }
    a.saved_result = (const float *)in[TH_ATTENTION_RESULT] + query_at;
    a.saved_log_sum = (const float *)in[TH_ATTENTION_LOG_SUM] + log_sum_at;
    a.dresult = (const float *)in[TH_ATTENTION_RESULT_GRADIENT] + query_at;
    a.dquery = (float *)out[0] + query_at;
    a.dkey = unshared(call, 0) + first_key * a.query_stride + head * a.size;
    a.dvalue = unshared(call, 1) + first_key * a.query_stride + head * a.size;
    call->kernels->attention_gradient(&a, workspace);
}

static void add_heads_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value key = operand(call, TH_ATTENTION_KEY);
    int64_t size = th_dim(key, 3), heads = heads_in_group(call);
    struct span span = span_of(task, rows_per_task(heads * size), th_elements(key->shape) / size);
    for (int which = 0; which < 2; which++) {
        float *sums = (float *)call->at.outputs[1 + which] + span.first * size;
        const float *parts = unshared(call, which) + span.first * heads * size;
        memset(sums, 0, (size_t)(span.count * size) * sizeof *sums);
        for (int64_t i = 0; i < span.count; i++)
            call->kernels->add_rows(sums + i * size, parts + i * heads * size, heads, size, size);
    }
}

void run_attention(const struct call *call)
{
    th_value query = operand(call, TH_ATTENTION_QUERY), key = operand(call, TH_ATTENTION_KEY);
    int64_t rows = th_dim(query, call->node->flags & TH_ATTENTION_PACKED ? 1 : 0);
    struct heads heads = {call, th_dim(query, 2), 1};
    /* A large team shares heads too; but not their gradients, which would mean sharing sums. */
    if (call->node->op == TH_OP_ATTENTION && call->threads > 2)
        heads.parts = th_divide_up(2 * (int64_t)call->threads, rows * heads.count);
    bool small = th_elements(query->shape) * th_dim(key, 1) < 2 * TASK_ELEMENTS;
    parallel_for(small ? 1 : call->threads, rows * heads.count * heads.parts, head_task, &heads);
    int64_t size = th_dim(key, 3);
    if (unshared_floats(call))
        parallel_for(call->threads,
                     th_divide_up(th_elements(key->shape) / size,
                                  rows_per_task(heads_in_group(call) * size)),
                     add_heads_task, call);
}
