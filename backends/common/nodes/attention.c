/* Attention: a task for each head of each row of the batch, packed or not. Where heads are few,
 * several tasks share each. No sum is shared, so the cut changes no bit. */
#include "nodes.h"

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

/* One query a row, with no option that only training has. */
static bool decodes(const th_node *node)
{
    enum { OTHERS = TH_ATTENTION_DROPOUT | TH_ATTENTION_PACKED | TH_ATTENTION_BIAS };
    return node->op == TH_OP_ATTENTION && th_dim(node->inputs[TH_ATTENTION_QUERY], 1) == 1 &&
           node->flags & TH_ATTENTION_CAUSAL && !(node->flags & OTHERS);
}

static int64_t thread_workspace(const struct call *call)
{
    th_value key = operand(call, TH_ATTENTION_KEY);
    if (decodes(call->node))
        return th_dim(operand(call, TH_ATTENTION_QUERY), 2) * th_round_up(th_dim(key, 1), 16);
    return call->kernels->attention_workspace(th_dim(key, 1), th_dim(key, 3));
}

/* One query is bound by memory, and gains nothing by bf16. */
static const struct attention_kernels *kernels_for(const struct call *call)
{
    const struct attention_kernels *bf16 = call->team->multiplier->attention;
    return bf16 && th_dim(operand(call, TH_ATTENTION_QUERY), 1) > 1 ? bf16
                                                                    : call->kernels->attention;
}

/* Heads that share keys each get gradients of their own, [b,k,h,d], which are added up after. Rows
 * that share a prefix add to these too, since they are fp32. */
static int64_t unshared_floats(const struct call *call)
{
    bool shares = call->node->op == TH_OP_ATTENTION_GRADIENT &&
                  (heads_in_group(call) > 1 || call->node->flags & TH_ATTENTION_SHARED_PREFIX);
    return shares ? th_elements(operand(call, TH_ATTENTION_KEY)->shape) * heads_in_group(call) : 0;
}

/* which: 0 for the keys', and 1 for the values'. */
static float *unshared(const struct call *call, int which)
{
    return call->workspace + call->threads * thread_workspace(call) + which * unshared_floats(call);
}

/* Where one head's gradient of its keys or values goes. */
static struct sink head_gradient(const struct call *call, int which, int64_t index)
{
    return unshared_floats(call) ? (struct sink){unshared(call, which) + index}
                                 : output_at(call, 1 + which, index);
}

/* The kernels' own, the unshared gradients, and the starts of packed rows. */
int64_t attention_workspace(const struct call *call)
{
    bool packed = call->node->flags & TH_ATTENTION_PACKED;
    return call->threads * thread_workspace(call) + 2 * unshared_floats(call) +
           (packed ? th_dim(operand(call, TH_ATTENTION_QUERY), 1) + 1 : 0);
}

struct heads {
    const struct call *call;
    int64_t rows, count;
    int64_t parts, tasks; /* of each head */
    int32_t *starts;      /* if packed: each row's first token, and the end of the last */
    int64_t longest;      /* of the rows, with any prefix */
    int64_t last_sharer;  /* the last row that shares a prefix, or 0 */
};

/* The tokens of an earlier row that a packed token's row goes on from. */
static struct span prefix_of(const struct call *call, int64_t token)
{
    const int32_t *pairs = call->at.inputs[TH_ATTENTION_PREFIXES];
    return pairs ? (struct span){pairs[2 * token], pairs[2 * token + 1]} : (struct span){0};
}

static void find_packed_rows(struct heads *heads, int64_t tokens)
{
    const int32_t *positions = heads->call->at.inputs[TH_ATTENTION_POSITIONS];
    heads->longest = 1;
    heads->rows = heads->starts[0] = 0;
    for (int32_t end = 1; end <= tokens; end++) {
        if (end < tokens && positions[end] != prefix_of(heads->call, end).count)
            continue;
        int64_t start = heads->starts[heads->rows], shared = prefix_of(heads->call, start).count;
        heads->longest = th_max(heads->longest, shared + end - start);
        heads->last_sharer = shared ? heads->rows : heads->last_sharer;
        heads->starts[++heads->rows] = end;
    }
}

/* The rows that a gradient's tasks can take apart, were all as long as the longest. */
static int64_t separate_rows(const struct heads *heads, int64_t tokens)
{
    int64_t rows = tokens / heads->longest, holders = 0;
    if (heads->call->node->op == TH_OP_ATTENTION || !heads->last_sharer)
        return rows;
    for (int64_t row = 0; row < heads->last_sharer; row++)
        holders += prefix_of(heads->call, heads->starts[row]).count == 0;
    return th_min(rows, holders);
}

/* Each part copies its head's keys, which only so many queries repay. */
static struct heads cut_heads(const struct call *call)
{
    enum { FEWEST_QUERIES = 2 * ATTENTION_BLOCK };
    th_value query = operand(call, TH_ATTENTION_QUERY);
    struct heads heads = {call, th_dim(query, 0), th_dim(query, 2), .longest = th_dim(query, 1)};
    int64_t tokens = heads.rows * heads.longest;
    if (call->node->flags & TH_ATTENTION_PACKED) {
        heads.starts = (int32_t *)(call->workspace + attention_workspace(call)) - (tokens + 1);
        find_packed_rows(&heads, tokens);
    }
    int64_t threads_each = call->threads / (separate_rows(&heads, tokens) * heads.count);
    heads.parts = th_max(1, th_min(threads_each, heads.longest / FEWEST_QUERIES));
    heads.tasks = heads.parts * (call->node->op == TH_OP_ATTENTION || heads.parts == 1 ? 1 : 2);
    return heads;
}

/* Which of the keys and values a row that is not packed uses; -1 for none. */
static int64_t slot_of(const struct call *call, int64_t row)
{
    const int32_t *slots = call->at.inputs[TH_ATTENTION_SLOTS];
    if (!slots)
        return row;
    return slots[row] >= 0 && slots[row] < th_dim(operand(call, TH_ATTENTION_KEY), 0) ? slots[row]
                                                                                      : -1;
}

/* If packed, `row` is the first token of a row of this length. Otherwise the length is 0. */
static struct attention_head describe(const struct call *call, int64_t row, int64_t length)
{
    const th_node *node = call->node;
    th_value query = operand(call, TH_ATTENTION_QUERY), key = operand(call, TH_ATTENTION_KEY);
    const int32_t *offset = call->at.inputs[TH_ATTENTION_OFFSET];
    const int32_t *counts = call->at.inputs[TH_ATTENTION_KEY_COUNT];
    const int32_t *rows = call->at.inputs[TH_ATTENTION_RANDOM_ROWS];
    struct span prefix = length ? prefix_of(call, row) : (struct span){0};
    int64_t keys = length ? prefix.count + length : th_dim(key, 1), size = th_dim(key, 3);
    int64_t place = offset ? offset[node->flags & TH_ATTENTION_CACHED ? row : 0] : prefix.count;
    int64_t window = node->flags & TH_ATTENTION_WINDOW ? (int64_t)node->numbers[2] : INT64_MAX / 2;
    int64_t ahead = node->flags & TH_ATTENTION_TWO_SIDED ? window - 1 : 0;
    bool bounded = node->flags & (TH_ATTENTION_CAUSAL | TH_ATTENTION_TWO_SIDED);
    return (struct attention_head){
        .queries = length ? length : th_dim(query, 1),
        .keys = keys,
        .size = size,
        .query_stride = th_dim(query, 2) * size,
        .key_stride = th_dim(key, 2) * size,
        .visible_keys = counts                   ? th_min(counts[row], keys)
                        : slot_of(call, row) < 0 ? 0
                                                 : keys,
        .first_end = bounded ? place + ahead + 1 : keys,
        .window = window + ahead,
        .offset = place,
        .prefix = prefix.count,
        .gap = row - prefix.count - prefix.first,
        .scale = node->numbers[0],
        .dropout = node->flags & TH_ATTENTION_DROPOUT ? node->numbers[1] : 0,
        .cap = node->flags & TH_ATTENTION_SOFT_CAP ? node->numbers[3] : 0,
        .kernels = call->kernels,
        .random_key = call->at.inputs[TH_ATTENTION_RANDOM_KEY],
        .stream = node->stream,
        .random_rows = rows ? rows + row : NULL,
        .packed = length != 0,
    };
}

/* The places are those of the head's first query and key in [b,h,q] and [b,h,k]. */
static struct attention_bias describe_bias(const struct call *call, int64_t query_at,
                                           int64_t key_at)
{
    int64_t reach = th_dim(operand(call, TH_ATTENTION_BUCKETS), 0) / 2;
    int64_t count = th_dim(operand(call, TH_ATTENTION_QUERY_BIAS), 3);
    return (struct attention_bias){
        .buckets = (const int32_t *)call->at.inputs[TH_ATTENTION_BUCKETS] + reach,
        .reach = reach,
        .count = count,
        .query = input_at(call, TH_ATTENTION_QUERY_BIAS, query_at * count).data,
        .key = input_at(call, TH_ATTENTION_KEY_BIAS, key_at * count).data,
        .dquery = output_at(call, TH_ATTENTION_DQUERY_BIAS, query_at * count).data,
        .dkey = output_at(call, TH_ATTENTION_DKEY_BIAS, key_at * count).data,
    };
}

/* A shared head has a task for the queries' gradient in each part, and one for the keys' and
 * values'. Both compute the scores, which makes about half as much work again. Rows that share a
 * prefix must cut it at the same places. */
static void run_gradient_part(const struct heads *heads, struct attention_head a, float *workspace)
{
    const struct call *call = heads->call;
    if (a.part < a.parts) {
        a.dkey.data = a.dvalue.data = a.bias.dkey = NULL;
    } else {
        int64_t each =
            th_round_up(th_divide_up(heads->last_sharer ? heads->longest : a.keys, a.parts), 16);
        int64_t skipped = (a.part - a.parts) * each;
        if (skipped >= a.keys)
            return;
        skip_keys(&a, skipped);
        a.keys = th_min(each, a.keys);
        a.visible_keys = th_min(a.visible_keys, a.keys);
        a.dquery.data = a.bias.dquery = NULL;
        a.part = 0;
        a.parts = 1;
    }
    kernels_for(call)->gradient(&a, workspace);
}

static void run_head(const struct heads *heads, int64_t row, int64_t task)
{
    const struct call *call = heads->call;
    const void *const *in = call->at.inputs;
    const int32_t *starts = heads->starts;
    struct attention_head a = starts ? describe(call, starts[row], starts[row + 1] - starts[row])
                                     : describe(call, row, 0);
    a.head = task / heads->tasks % heads->count;
    a.part = task % heads->tasks;
    a.parts = heads->parts;
    if (call->node->flags & TH_ATTENTION_ALIBI)
        a.slope = ((const float *)in[TH_ATTENTION_SLOPES])[a.head];
    int64_t all = th_dim(operand(call, TH_ATTENTION_QUERY), 1);
    int64_t first_key = starts ? starts[row] - a.prefix : th_max(0, slot_of(call, row)) * a.keys;
    int64_t query_at = (starts ? starts[row] : row * all) * a.query_stride + a.head * a.size;
    int64_t key_at = first_key * a.key_stride + a.head / heads_in_group(call) * a.size;
    int64_t log_sum_at = starts ? a.head * all + starts[row] : (row * heads->count + a.head) * all;
    float *workspace = call->workspace + parallel_thread() * thread_workspace(call);

    if (call->node->flags & TH_ATTENTION_BIAS)
        a.bias =
            describe_bias(call, log_sum_at,
                          starts ? log_sum_at - a.prefix : (row * heads->count + a.head) * a.keys);
    a.query = input_at(call, TH_ATTENTION_QUERY, query_at);
    a.key = input_at(call, TH_ATTENTION_KEY, key_at);
    a.value = input_at(call, TH_ATTENTION_VALUE, key_at);
    if (call->node->op == TH_OP_ATTENTION) {
        a.result = output_at(call, 0, query_at);
        a.log_sum = (float *)call->at.outputs[1] + log_sum_at;
        if (a.part * ATTENTION_BLOCK < a.queries)
            kernels_for(call)->forward(&a, workspace);
        return;
    }
    a.saved_result = input_at(call, TH_ATTENTION_RESULT, query_at);
    a.saved_log_sum = (const float *)in[TH_ATTENTION_LOG_SUM] + log_sum_at;
    a.dresult = input_at(call, TH_ATTENTION_RESULT_GRADIENT, query_at);
    a.dquery = output_at(call, 0, query_at);
    a.dkey = head_gradient(call, 0, first_key * a.query_stride + a.head * a.size);
    a.dvalue = head_gradient(call, 1, first_key * a.query_stride + a.head * a.size);
    if (a.parts > 1)
        run_gradient_part(heads, a, workspace);
    else
        kernels_for(call)->gradient(&a, workspace);
}

/* Rows that share a prefix add to its gradient, so they follow the row that holds it, in its task.
 */
static void head_task(const void *context, int64_t task)
{
    const struct heads *heads = context;
    const struct call *call = heads->call;
    int64_t row = task / heads->tasks / heads->count;
    if (call->node->op == TH_OP_ATTENTION || !heads->last_sharer) {
        run_head(heads, row, task);
        return;
    }
    if (prefix_of(call, heads->starts[row]).count)
        return;
    run_head(heads, row, task);
    for (int64_t later = row + 1; later <= heads->last_sharer; later++) {
        struct span prefix = prefix_of(call, heads->starts[later]);
        if (prefix.count && prefix.first == heads->starts[row])
            run_head(heads, later, task);
    }
}

/* y[size] = the sum of parts[heads, size] */
static void add_heads(const struct call *call, struct sink y, const float *parts, int64_t heads,
                      int64_t size)
{
    _Alignas(64) float buffer[BUFFER_FLOATS];
    for (int64_t done = 0; done < size; done += BUFFER_FLOATS) {
        int64_t count = th_min(BUFFER_FLOATS, size - done);
        float *sums = memset(floats_for(sink_at(y, done), buffer), 0, (size_t)count * sizeof *sums);
        call->kernels->add_rows(sums, (struct source){parts + done}, heads, size, count);
        write_floats(call->kernels, sink_at(y, done), sums, count);
    }
}

static void add_heads_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value key = operand(call, TH_ATTENTION_KEY);
    int64_t size = th_dim(key, 3), heads = heads_in_group(call);
    struct span span = span_of(task, rows_per_task(heads * size), th_elements(key->shape) / size);
    for (int which = 0; which < 2; which++) {
        const float *parts = unshared(call, which);
        for (int64_t i = span.first; i < span.first + span.count; i++)
            add_heads(call, output_at(call, 1 + which, i * size), parts + i * heads * size, heads,
                      size);
    }
}

/* Whole rows of the KV cache are read fastest, so a row is cut only to give each thread a task. */
static int64_t decoded_heads(const struct call *call)
{
    th_value query = operand(call, TH_ATTENTION_QUERY);
    return th_divide_up(th_dim(query, 2), th_divide_up(call->threads, th_dim(query, 0)));
}

static void decode_task(const void *context, int64_t task)
{
    const struct call *call = context;
    int64_t heads = th_dim(operand(call, TH_ATTENTION_QUERY), 2);
    int64_t parts = th_divide_up(heads, decoded_heads(call)), row = task / parts;
    struct span span = span_of(task % parts, decoded_heads(call), heads);
    struct attention_head a = describe(call, row, 0);
    int64_t end = th_max(0, th_min(a.visible_keys, a.first_end));
    int64_t first = th_min(end, th_max(0, a.first_end - a.window));
    int64_t key_at = (th_max(0, slot_of(call, row)) * a.keys + first) * a.key_stride;
    int64_t head_at = row * heads + span.first;
    struct cached_row cached = {.first_head = span.first,
                                .heads = span.count,
                                .heads_in_group = heads_in_group(call),
                                .size = a.size,
                                .keys = end - first,
                                .key_stride = a.key_stride,
                                .place = a.offset - first,
                                .scale = a.scale,
                                .cap = a.cap,
                                .slopes = call->at.inputs[TH_ATTENTION_SLOPES],
                                .key = input_at(call, TH_ATTENTION_KEY, key_at).data,
                                .value = input_at(call, TH_ATTENTION_VALUE, key_at).data,
                                .query = input_at(call, TH_ATTENTION_QUERY, head_at * a.size).data,
                                .result = output_at(call, 0, head_at * a.size).data,
                                .log_sum = output_at(call, 1, head_at).data};
    call->kernels->cached_attention(&cached,
                                    call->workspace + parallel_thread() * thread_workspace(call));
}

void run_attention(const struct call *call)
{
    th_value query = operand(call, TH_ATTENTION_QUERY), key = operand(call, TH_ATTENTION_KEY);
    bool small = th_elements(query->shape) * th_dim(key, 1) < 2 * TASK_ELEMENTS;
    int threads = small ? 1 : call->threads;
    if (decodes(call->node)) {
        int64_t parts = th_divide_up(th_dim(query, 2), decoded_heads(call));
        parallel_for(threads, th_dim(query, 0) * parts, decode_task, call);
        return;
    }
    struct heads heads = cut_heads(call);
    parallel_for(threads, heads.rows * heads.count * heads.tasks, head_task, &heads);
    int64_t size = th_dim(key, 3);
    if (unshared_floats(call))
        parallel_for(call->threads,
                     th_divide_up(th_elements(key->shape) / size,
                                  rows_per_task(heads_in_group(call) * size)),
                     add_heads_task, call);
}
