/* Attention, a block of queries at a time. A block's scores stay in cache and cover only the keys
 * that it sees; the whole score matrix never exists, and the gradient computes it again. */
#include "vector.h"

enum { BLOCK = ATTENTION_BLOCK };

/* One thread's workspace. Rows are padded for small_gemm. */
struct panels {
    int64_t size, keys;                       /* the lengths of rows */
    float *keys_across, *values_across;       /* [size, keys] */
    float *keys_or_values, *dkeys, *dvalues;  /* [keys, size] */
    float *scores, *dscores;                  /* [BLOCK, keys] */
    float *queries, *dresults, *block_result; /* [BLOCK, size] */
    float *mask, *cap_slopes;                 /* [keys] */
    float *long_words, *short_words;          /* [BLOCK, keys] and [BLOCK, size], if bf16 */
    int32_t *buckets;                         /* [keys + BLOCK] */
    bool bf16;                                /* matmuls round their operands to bf16 */
};

/* One more cache line keeps long rows from falling into the same cache sets. */
static int64_t key_row_length(int64_t keys)
{
    return th_round_up(keys, 32) + 16;
}

int64_t KERNEL(attention_workspace)(int64_t keys, int64_t size)
{
    int64_t across = key_row_length(keys), row = th_round_up(size, PANEL_WIDTH);
    return 5 * across * row + (3 * BLOCK + 4) * across + 4 * row * BLOCK;
}

static struct panels lay_out(const struct attention_head *a, float *workspace, bool bf16)
{
    struct panels p = {
        .size = th_round_up(a->size, PANEL_WIDTH), .keys = key_row_length(a->keys), .bf16 = bf16};
    p.keys_across = workspace;
    p.keys_or_values = p.keys_across + p.size * p.keys;
    p.values_across = p.keys_or_values + p.size * p.keys;
    p.dkeys = p.values_across + p.size * p.keys;
    p.dvalues = p.dkeys + p.size * p.keys;
    p.scores = p.dvalues + p.size * p.keys;
    p.dscores = p.scores + BLOCK * p.keys;
    p.queries = p.dscores + BLOCK * p.keys;
    p.dresults = p.queries + BLOCK * p.size;
    p.block_result = p.dresults + BLOCK * p.size;
    p.mask = p.block_result + BLOCK * p.size;
    p.cap_slopes = p.mask + p.keys;
    p.long_words = p.cap_slopes + p.keys;
    p.short_words = p.long_words + BLOCK * p.keys;
    p.buckets = (int32_t *)(p.short_words + BLOCK * p.size);
    return p;
}

static int64_t keys_seen_by(const struct attention_head *a, int64_t query)
{
    return th_max(0, th_min(a->visible_keys, a->first_end + query));
}

/* Narrows the head, and its panels, to start near the first key in this query's window. Whole
 * vectors are skipped, so each sum keeps its order. */
static void skip_to_window(struct attention_head *a, struct panels *p, int64_t query)
{
    int64_t first = th_min(keys_seen_by(a, query), a->first_end + query - a->window);
    int64_t skipped = first / 32 * 32;
    if (skipped <= 0)
        return;
    skip_keys(a, skipped);
    p->keys_across += skipped;
    p->values_across += skipped;
    p->keys_or_values += skipped / PER_WORD * p->size;
    p->dkeys += skipped * p->size;
    p->dvalues += skipped * p->size;
}

/* Operands enter and leave the workspace, which is fp32, through this and through transpose. */
INLINE void copy_rows(struct sink to, int64_t to_stride, struct source from, int64_t from_stride,
                      int64_t rows, int64_t width, float factor)
{
    for (int64_t row = 0; row < rows; row++)
        EACH_VECTOR(width, store_to(to, row * to_stride + i,
                                    load_from(from, row * from_stride + i, n) * factor, n));
}

static void read_rows(const struct attention_head *a, const struct panels *p, float *to,
                      struct source from, int64_t stride, int64_t rows, float factor)
{
    copy_rows((struct sink){to}, p->size, from, stride, rows, a->size, factor);
}

/* To the rows of a result from row `first` on. */
static void write_rows(const struct attention_head *a, const struct panels *p, struct sink to,
                       int64_t first, const float *from, int64_t rows, float factor)
{
    copy_rows(sink_at(to, first * a->query_stride), a->query_stride, (struct source){from}, p->size,
              rows, a->size, factor);
}

/* Writes whole squares, for which the workspace has room. */
static void transpose(float *to, int64_t to_stride, struct source from, int64_t from_stride,
                      int64_t rows, int64_t width)
{
    for (int64_t top = 0; top < rows; top += LANES) {
        EACH_VECTOR(width, {
            vec square[LANES];
            _Pragma("GCC unroll 16") for (int row = 0; row < LANES; row++) square[row] =
                load_from(from, th_min(top + row, rows - 1) * from_stride + i, n);
            transpose_square(square);
            _Pragma("GCC unroll 16") for (int row = 0; row < LANES; row++)
                store(to + (i + row) * to_stride + top, square[row], LANES);
        });
    }
}

/* A head's rows lie far apart, where the processor's own prefetching does not follow. Always
 * inline: GCC drops a call that only prefetches, as one without effect. */
INLINE void fetch_block(const struct attention_head *a, const void *rows, th_type type,
                        int64_t first)
{
    int64_t each = element_bytes(type);
    for (int64_t row = first; row < th_min(first + BLOCK, a->queries); row++)
        for (int64_t byte = 0; byte < a->size * each; byte += 64)
            __builtin_prefetch((const char *)rows + row * a->query_stride * each + byte, 0, 2);
}

INLINE void fetch_next_block(const struct attention_head *a, struct source rows, int64_t first)
{
    fetch_block(a, rows.data, rows.type, first + a->parts * BLOCK);
}

static th_random_run random_run(const struct attention_head *a, int64_t query)
{
    return a->packed ? th_random_run_at(a->random_key, a->stream, a->random_rows[query], 0, a->head)
                     : th_random_run_at(a->random_key, a->stream, *a->random_rows, a->head, query);
}

/* x[rows, width] as words that run along its rows, or down its columns. They go to `room`, with
 * x's stride, unless x will do as it is. */

static const float *along(const struct panels *p, float *room, const float *x, int64_t stride,
                          int64_t rows, int64_t width)
{
    if (p->bf16)
        KERNEL(to_words)(room, stride, (struct lines){{x}, rows, width, stride, 1, true});
    return p->bf16 ? room : x;
}

static const float *down(const struct panels *p, float *room, const float *x, int64_t stride,
                         int64_t rows, int64_t width)
{
    if (p->bf16)
        KERNEL(to_words)(room, stride, (struct lines){{x}, width, rows, 1, stride, true});
    return p->bf16 ? room : x;
}

static int64_t words_in(int64_t depth)
{
    return th_divide_up(depth, PER_WORD);
}

/* A head's keys or values, for against_keys and for over_keys. */

static void take_across(const struct attention_head *a, const struct panels *p, float *to,
                        struct source from, int64_t keys)
{
    int64_t shared = th_min(a->prefix, keys), stride = a->key_stride;
    if (shared)
        transpose(to, p->keys, source_at(from, -a->gap * stride), stride, shared, a->size);
    transpose(to + shared, p->keys, source_at(from, shared * stride), stride, keys - shared,
              a->size);
    down(p, to, to, p->keys, a->size, keys);
}

static void take_rows(const struct attention_head *a, const struct panels *p, struct source from,
                      int64_t keys)
{
    int64_t shared = th_min(a->prefix, keys), stride = a->key_stride;
    float *to = p->keys_or_values;
    if (shared)
        read_rows(a, p, to, source_at(from, -a->gap * stride), stride, shared, 1);
    read_rows(a, p, to + shared * p->size, source_at(from, shared * stride), stride, keys - shared,
              1);
    down(p, to, to, p->size, keys, a->size);
}

/* The gradient of the keys or of the values. */
static void give_rows(const struct attention_head *a, const struct panels *p, struct sink to,
                      const float *from, int64_t keys)
{
    int64_t shared = th_min(a->prefix, keys);
    for (int64_t key = 0; key < shared; key++) {
        float *sums = (float *)to.data + (key - a->gap) * a->query_stride;
        EACH_VECTOR(a->size,
                    store(sums + i, load(sums + i, n) + load(from + key * p->size + i, n), n));
    }
    write_rows(a, p, to, shared, from + shared * p->size, keys - shared, 1);
}

/* c[rows, keys] = x[rows, size] across[size, keys] */
static void against_keys(const struct attention_head *a, const struct panels *p, float *c,
                         const float *x, const float *across, int64_t rows, int64_t keys)
{
    x = along(p, p->short_words, x, p->size, rows, a->size);
    KERNEL(small_gemm)
    ((struct small_gemm){rows, keys, words_in(a->size), x, p->size, 1, across, p->keys, c, p->keys,
                         false});
}

/* block_result[rows, size] = x[rows, keys] keys_or_values[keys, size] */
static void over_keys(const struct attention_head *a, const struct panels *p, const float *x,
                      int64_t rows, int64_t keys)
{
    x = along(p, p->long_words, x, p->keys, rows, keys);
    KERNEL(small_gemm)
    ((struct small_gemm){rows, a->size, words_in(keys), x, p->keys, 1, p->keys_or_values, p->size,
                         p->block_result, p->size, false});
}

/* c[keys, size] += x[rows, keys]' y[rows, size] */
static void over_queries(const struct attention_head *a, const struct panels *p, float *c,
                         const float *x, const float *y, int64_t rows, int64_t keys)
{
    x = down(p, p->long_words, x, p->keys, rows, keys);
    y = down(p, p->short_words, y, p->size, rows, a->size);
    KERNEL(small_gemm)
    ((struct small_gemm){keys, a->size, words_in(rows), x, 1, p->keys, y, p->size, c, p->size,
                         true});
}

/* The keys that a query sees, and how many scores to work on: whole vectors, or 0 if it sees none.
 */
struct sight {
    int32_t first, end;
    int64_t count;
};

/* Clears the scores past the count, which the block's matmuls still read. */
INLINE struct sight sight_of(const struct attention_head *a, int64_t query, float *scores,
                             int64_t keys)
{
    int64_t end = keys_seen_by(a, query),
            first = th_min(end, th_max(0, a->first_end + query - a->window));
    int64_t count = first < end ? th_round_up(end, LANES) : 0;
    for (int64_t key = count; key < keys; key += LANES)
        store(scores + key, splat(0), LANES);
    return (struct sight){(int32_t)first, (int32_t)end, count};
}

/* x where the query sees the key, else `hidden`. */
INLINE vec if_seen(struct sight sight, int64_t key, vec x, float hidden)
{
    if (key >= sight.first && key + LANES <= sight.end)
        return x;
    ivec keys = (int32_t)key + (ivec){EACH_LANE(LANE_NUMBER, 0)};
    return choose((keys >= sight.first) & (keys < sight.end), x, splat(hidden));
}

/* `slopes` gets the cap's slope at each score, unless it is null. */
INLINE void cap_scores(const struct attention_head *a, float *scores, float *slopes, int64_t count)
{
    float cap = a->cap;
    for (int64_t key = 0; cap != 0 && key < count; key += LANES) {
        vec share = hyperbolic_tangent(load(scores + key, LANES) * (1 / cap));
        store(scores + key, cap * share, LANES);
        if (slopes)
            store(slopes + key, 1 - share * share, LANES);
    }
}

INLINE void add_alibi(const struct attention_head *a, int64_t query, float *scores, int64_t count)
{
    if (a->slope == 0)
        return;
    vec ahead = (float)(a->skipped_keys - a->offset - query) + (vec){EACH_LANE(LANE_NUMBER, 0)};
    for (int64_t key = 0; key < count; key += LANES, ahead += (float)LANES)
        store(scores + key, load(scores + key, LANES) - a->slope * larger(ahead, -ahead), LANES);
}

/* The buckets of a block's scores, indexed by key - row. */
static const int32_t *find_buckets(const struct attention_head *a, const struct panels *p,
                                   int64_t first, int64_t rows, int64_t keys)
{
    int64_t nearest = a->skipped_keys - a->offset - first - (rows - 1), reach = a->bias.reach;
    for (int64_t i = 0; i < keys + rows - 1; i++)
        p->buckets[i] = a->bias.buckets[th_max(-reach, th_min(reach, nearest + i))];
    return p->buckets + rows - 1;
}

/* Where a key's part of the bias starts. */
static int64_t key_bias_at(const struct attention_head *a, int64_t key)
{
    return (key < a->prefix ? key - a->gap : key) * a->bias.count;
}

static void add_bias(const struct attention_head *a, const struct panels *p, int64_t first,
                     int64_t rows, int64_t keys)
{
    if (!a->bias.buckets)
        return;
    const int32_t *buckets = find_buckets(a, p, first, rows, keys);
    int64_t count = a->bias.count, stride = p->keys;
    float *restrict scores = p->scores;
    for (int64_t row = 0; row < rows; row++) {
        const float *own = a->bias.query + (first + row) * count;
        for (int64_t key = 0; key < keys; key++)
            scores[row * stride + key] += own[buckets[key - row]];
    }
    for (int64_t key = 0; a->bias.key && key < keys; key++) {
        const float *own = a->bias.key + key_bias_at(a, key);
        for (int64_t row = 0; row < rows; row++)
            scores[row * stride + key] += own[buckets[key - row]];
    }
}

/* Neighbouring keys often share a bucket, and so wait for each other's sums. A few rows at a time
 * hide that wait, while more would fall into the same cache sets. */
static void add_bias_gradient(const struct attention_head *a, const struct panels *p, int64_t first,
                              int64_t rows, int64_t keys)
{
    enum { AT_ONCE = 6 };
    if (!a->bias.dquery && !a->bias.dkey)
        return;
    const int32_t *buckets = find_buckets(a, p, first, rows, keys);
    int64_t count = a->bias.count, stride = p->keys;
    const float *dscores = p->dscores;
    if (a->bias.dquery) {
        float *sums =
            memset(a->bias.dquery + first * count, 0, (size_t)(rows * count) * sizeof *sums);
        for (int64_t top = 0; top < rows; top += AT_ONCE)
            for (int64_t key = 0; key < keys; key++)
                for (int64_t row = top; row < th_min(top + AT_ONCE, rows); row++)
                    sums[row * count + buckets[key - row]] += dscores[row * stride + key];
    }
    for (int64_t key = 0; a->bias.dkey && key < keys; key++) {
        float *sums = a->bias.dkey + key_bias_at(a, key);
        for (int64_t row = 0; row < rows; row++)
            sums[buckets[key - row]] += dscores[row * stride + key];
    }
}

/* Turns the block's scores into probabilities, but for a factor that it gives for each row. Each
 * stage goes through all the rows, so that one row's latency hides behind the next. */
static void softmax(const struct attention_head *a, const struct panels *p, int64_t first,
                    int64_t rows, int64_t keys, float *factors)
{
    struct sight sights[BLOCK];
    float tops[BLOCK];
    add_bias(a, p, first, rows, keys);
    for (int64_t row = 0; row < rows; row++) {
        float *scores = p->scores + row * p->keys;
        struct sight sight = sights[row] = sight_of(a, first + row, scores, keys);
        cap_scores(a, scores, NULL, sight.count);
        add_alibi(a, first + row, scores, sight.count);
        vec top = splat(-INFINITY);
        for (int64_t key = 0; key < sight.count; key += LANES) {
            vec score = if_seen(sight, key, load(scores + key, LANES), -INFINITY);
            store(scores + key, score, LANES);
            top = larger(score, top);
        }
        tops[row] = largest_lane(top);
    }
    for (int64_t row = 0; row < rows; row++)
        factors[row] = exp_and_sum(p->scores + row * p->keys, sights[row].count, tops[row]);
    for (int64_t row = 0; row < rows; row++) {
        float *scores = p->scores + row * p->keys;
        int64_t count = sights[row].count;
        a->log_sum[first + row] = count ? tops[row] + logf(factors[row]) : 0;
        factors[row] = count ? 1 / factors[row] : 0;
        if (a->dropout > 0)
            a->kernels->dropout(random_run(a, first + row), a->skipped_keys, a->dropout, scores,
                                scores, count);
    }
}

static void forward_block(const struct attention_head *a, const struct panels *p, int64_t first,
                          int64_t rows)
{
    int64_t keys = keys_seen_by(a, first + rows - 1), at = first * a->query_stride;
    float factors[BLOCK];
    read_rows(a, p, p->queries, source_at(a->query, at), a->query_stride, rows, a->scale);
    fetch_block(a, a->result.data, a->result.type, first);
    against_keys(a, p, p->scores, p->queries, p->keys_across, rows, keys);
    fetch_next_block(a, a->query, first);
    softmax(a, p, first, rows, keys, factors);
    over_keys(a, p, p->scores, rows, keys);
    for (int64_t row = 0; row < rows; row++)
        write_rows(a, p, a->result, first + row, p->block_result + row * p->size, 1, factors[row]);
}

static void forward(const struct attention_head *a, struct panels p)
{
    struct attention_head rest = *a;
    skip_to_window(&rest, &p, 0); /* a prompt may follow a long KV cache */
    int64_t keys = keys_seen_by(&rest, a->queries - 1);
    take_across(&rest, &p, p.keys_across, rest.key, keys);
    take_rows(&rest, &p, rest.value, keys);
    for (int64_t first = a->part * BLOCK; first < a->queries; first += a->parts * BLOCK) {
        skip_to_window(&rest, &p, first);
        forward_block(&rest, &p, first, th_min(BLOCK, a->queries - first));
    }
}

static float dot(const float *x, struct source y, int64_t count)
{
    vec sum = {0};
    EACH_VECTOR(count, sum += load(x + i, n) * load_from(y, i, n));
    return sum_of_lanes(sum);
}

/* Turns a row of scores into probabilities after dropout, and the gradient of those into that of
 * the scores. */
static void backward_row(const struct attention_head *a, const struct panels *p, int64_t query,
                         int64_t row, int64_t keys)
{
    float *scores = p->scores + row * p->keys, *dscores = p->dscores + row * p->keys;
    struct sight sight = sight_of(a, query, scores, keys);
    sight_of(a, query, dscores, keys);
    cap_scores(a, scores, p->cap_slopes, sight.count);
    add_alibi(a, query, scores, sight.count);
    float mean_slope = dot(p->dresults + row * p->size,
                           source_at(a->saved_result, query * a->query_stride), a->size);
    float log_sum = a->saved_log_sum[query];
    bool drops = a->dropout > 0, capped = a->cap != 0;
    if (drops)
        a->kernels->dropout(random_run(a, query), a->skipped_keys, a->dropout, p->mask, NULL,
                            sight.count);
    for (int64_t key = 0; key < sight.count; key += LANES) {
        vec probability = if_seen(sight, key, exp_below_88(load(scores + key, LANES) - log_sum), 0);
        vec kept = drops ? load(p->mask + key, LANES) : splat(1);
        vec slope = load(dscores + key, LANES) * kept - mean_slope;
        if (capped)
            slope *= load(p->cap_slopes + key, LANES);
        store(dscores + key, probability * if_seen(sight, key, slope, 0), LANES);
        store(scores + key, probability * kept, LANES);
    }
}

static void backward_block(const struct attention_head *a, const struct panels *p, int64_t first,
                           int64_t rows)
{
    int64_t keys = keys_seen_by(a, first + rows - 1), stride = a->query_stride, at = first * stride;
    if (!keys && !a->dquery.data)
        return;
    read_rows(a, p, p->queries, source_at(a->query, at), stride, rows, a->scale);
    read_rows(a, p, p->dresults, source_at(a->dresult, at), stride, rows, 1);
    fetch_block(a, a->saved_result.data, a->saved_result.type, first);
    against_keys(a, p, p->scores, p->queries, p->keys_across, rows, keys);
    if (a->dquery.data)
        fetch_block(a, a->dquery.data, a->dquery.type, first);
    against_keys(a, p, p->dscores, p->dresults, p->values_across, rows, keys);
    add_bias(a, p, first, rows, keys);
    for (int64_t row = 0; row < rows; row++)
        backward_row(a, p, first + row, row, keys);
    add_bias_gradient(a, p, first, rows, keys);
    fetch_next_block(a, a->query, first);
    if (a->dvalue.data)
        over_queries(a, p, p->dvalues, p->scores, p->dresults, rows, keys);
    fetch_next_block(a, a->dresult, first);
    if (a->dkey.data)
        over_queries(a, p, p->dkeys, p->dscores, p->queries, rows, keys);
    if (!a->dquery.data)
        return;
    over_keys(a, p, p->dscores, rows, keys);
    write_rows(a, p, a->dquery, first, p->block_result, rows, a->scale);
}

static void backward(const struct attention_head *a, struct panels p)
{
    int64_t keys = keys_seen_by(a, a->queries - 1);
    take_across(a, &p, p.keys_across, a->key, keys);
    if (a->dquery.data)
        take_rows(a, &p, a->key, keys);
    take_across(a, &p, p.values_across, a->value, keys);
    int64_t summed = a->dkey.data ? a->keys : 0;
    memset(p.dkeys, 0, (size_t)(summed * p.size) * sizeof(float));
    memset(p.dvalues, 0, (size_t)(summed * p.size) * sizeof(float));
    if (a->bias.dkey && a->prefix < a->keys)
        memset(a->bias.dkey + key_bias_at(a, a->prefix), 0,
               (size_t)((a->keys - a->prefix) * a->bias.count) * sizeof(float));
    struct attention_head rest = *a;
    struct panels window = p;
    for (int64_t first = a->part * BLOCK; first < a->queries; first += a->parts * BLOCK) {
        skip_to_window(&rest, &window, first);
        backward_block(&rest, &window, first, th_min(BLOCK, a->queries - first));
    }
    give_rows(a, &p, a->dkey, p.dkeys, summed);
    give_rows(a, &p, a->dvalue, p.dvalues, summed);
}

static void bf16_forward(const struct attention_head *a, float *workspace)
{
    forward(a, lay_out(a, workspace, true));
}

static void bf16_gradient(const struct attention_head *a, float *workspace)
{
    backward(a, lay_out(a, workspace, true));
}

const struct attention_kernels KERNEL(bf16_attention) = {bf16_forward, bf16_gradient};

#if PER_WORD == 1
static void full_forward(const struct attention_head *a, float *workspace)
{
    forward(a, lay_out(a, workspace, false));
}

static void full_gradient(const struct attention_head *a, float *workspace)
{
    backward(a, lay_out(a, workspace, false));
}

const struct attention_kernels KERNEL(attention) = {full_forward, full_gradient};
#endif
