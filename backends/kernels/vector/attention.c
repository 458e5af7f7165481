/* Attention, a block of queries at a time. A block's scores stay in cache and stop at the last key
 * that it sees; the whole score matrix never exists, and the gradient computes it again. */
#include "vector.h"

enum { BLOCK = 24 };

/* One thread's workspace. Rows are padded for small_product. */
struct panels {
    int64_t size, keys;                       /* the lengths of rows */
    float *keys_across, *values_across;       /* [size, keys] */
    float *keys_or_values, *dkeys, *dvalues;  /* [keys, size] */
    float *scores, *dscores;                  /* [BLOCK, keys] */
    float *queries, *dresults, *block_result; /* [BLOCK, size] */
    float *mask;                              /* [keys] */
};

/* One more cache line keeps long rows from falling into the same cache sets. */
static int64_t key_row_length(int64_t keys)
{
    return th_round_up(keys, 32) + 16;
}

int64_t KERNEL(attention_workspace)(int64_t keys, int64_t size)
{
    int64_t across = key_row_length(keys), down = th_round_up(size, PANEL_WIDTH);
    return 5 * across * down + (2 * BLOCK + 1) * across + 3 * down * BLOCK;
}

static struct panels lay_out(const struct attention_group *a, float *workspace)
{
    struct panels p = {.size = th_round_up(a->size, PANEL_WIDTH), .keys = key_row_length(a->keys)};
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
    return p;
}

static int64_t keys_seen_by(const struct attention_group *a, int64_t query)
{
    return th_max(0, th_min(a->visible_keys, a->first_end + query));
}

static void copy_rows(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t width, float factor)
{
    for (int64_t row = 0; row < rows; row++, to += to_stride, from += from_stride)
        EACH_VECTOR(width, store(to + i, load(from + i, n) * factor, n));
}

/* Columns past `width` hold whatever was there. They only ever reach unused columns of a result. */
static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t width)
{
    enum { AT_ONCE = 16 };
    for (int64_t top = 0; top < rows; top += AT_ONCE) {
        int64_t some = th_min(AT_ONCE, rows - top);
        for (int64_t column = 0; column < width; column++)
            for (int64_t row = top; row < top + some; row++)
                to[column * to_stride + row] = from[row * from_stride + column];
    }
}

static th_random_run random_run(const struct attention_group *a, int64_t head, int64_t query)
{
    head += a->first_head;
    return a->packed ? th_random_run_at(a->random_key, a->stream, a->random_rows[query], 0, head)
                     : th_random_run_at(a->random_key, a->stream, *a->random_rows, head, query);
}

/* c[rows, keys] = x[rows, size] across[size, keys] */
static void against_keys(const struct attention_group *a, const struct panels *p, float *c,
                         const float *x, const float *across, int64_t rows, int64_t keys)
{
    KERNEL(small_product)
    ((struct small_product){rows, keys, a->size, x, p->size, 1, across, p->keys, c, p->keys,
                            false});
}

/* block_result[rows, size] = x[rows, keys] keys_or_values[keys, size] */
static void over_keys(const struct attention_group *a, const struct panels *p, const float *x,
                      int64_t rows, int64_t keys)
{
    KERNEL(small_product)
    ((struct small_product){rows, a->size, keys, x, p->keys, 1, p->keys_or_values, p->size,
                            p->block_result, p->size, false});
}

/* c[keys, size] += x[rows, keys]' y[rows, size] */
static void over_queries(const struct attention_group *a, const struct panels *p, float *c,
                         const float *x, const float *y, int64_t rows, int64_t keys)
{
    KERNEL(small_product)
    ((struct small_product){keys, a->size, rows, x, 1, p->keys, y, p->size, c, p->size, true});
}

/* Hides the keys that the query does not see. Returns how many scores to work on: whole vectors. */
static int64_t mask_row(const struct attention_group *a, float *scores, int64_t query, int64_t keys)
{
    int64_t first = a->first_end + query - a->window, seen = keys_seen_by(a, query);
    int64_t whole = first < seen ? th_round_up(seen, LANES) : 0;
    for (int64_t key = 0; key < th_min(first, whole); key++)
        scores[key] = -INFINITY;
    for (int64_t key = seen; key < whole; key++)
        scores[key] = -INFINITY;
    for (int64_t key = whole; key < keys; key += LANES)
        store(scores + key, splat(0), LANES);
    return whole;
}

static void forward_block(const struct attention_group *a, const struct panels *p, int64_t head,
                          int64_t first, int64_t rows)
{
    int64_t keys = keys_seen_by(a, first + rows - 1), at = first * a->query_stride + head * a->size;
    float inverse_sums[BLOCK];
    copy_rows(p->queries, p->size, a->query + at, a->query_stride, rows, a->size, a->scale);
    against_keys(a, p, p->scores, p->queries, p->keys_across, rows, keys);
    for (int64_t row = 0; row < rows; row++) {
        float *scores = p->scores + row * p->keys;
        int64_t count = mask_row(a, scores, first + row, keys);
        float top = KERNEL(largest)(scores, count);
        float sum = KERNEL(exp_and_sum)(scores, count, top);
        a->log_sum[head * a->log_sum_stride + first + row] = count ? top + logf(sum) : 0;
        inverse_sums[row] = count ? 1 / sum : 0;
        if (a->dropout > 0)
            KERNEL(dropout)(random_run(a, head, first + row), a->dropout, scores, scores, count);
    }
    over_keys(a, p, p->scores, rows, keys);
    for (int64_t row = 0; row < rows; row++)
        copy_rows(a->result + at + row * a->query_stride, 0, p->block_result + row * p->size, 0, 1,
                  a->size, inverse_sums[row]);
}

void KERNEL(attention)(const struct attention_group *a, float *workspace)
{
    struct panels p = lay_out(a, workspace);
    int64_t keys = keys_seen_by(a, a->queries - 1);
    transpose(p.keys_across, p.keys, a->key, a->key_stride, keys, a->size);
    copy_rows(p.keys_or_values, p.size, a->value, a->key_stride, keys, a->size, 1);
    for (int64_t head = 0; head < a->heads; head++)
        for (int64_t first = 0; first < a->queries; first += BLOCK)
            forward_block(a, &p, head, first, th_min(BLOCK, a->queries - first));
}

static float dot(const float *x, const float *y, int64_t count)
{
    vec sum = {0};
    EACH_VECTOR(count, sum += load(x + i, n) * load(y + i, n));
    return sum_of_lanes(sum);
}

/* Turns a row of scores into probabilities after dropout, and the gradient of those into that of
 * the scores. */
static void backward_row(const struct attention_group *a, const struct panels *p, int64_t head,
                         int64_t query, int64_t row, int64_t keys)
{
    float *scores = p->scores + row * p->keys, *dscores = p->dscores + row * p->keys;
    int64_t count = mask_row(a, scores, query, keys), seen = th_min(count, keys_seen_by(a, query));
    int64_t at = query * a->query_stride + head * a->size;
    memset(dscores + seen, 0, (size_t)(th_round_up(keys, LANES) - seen) * sizeof *dscores);
    float along = dot(a->dresult + at, a->saved_result + at, a->size);
    float log_sum = a->saved_log_sum[head * a->log_sum_stride + query];
    bool drops = a->dropout > 0;
    for (int64_t key = 0; drops && key < count; key += LANES)
        store(p->mask + key, splat(1), LANES);
    if (drops)
        KERNEL(dropout)(random_run(a, head, query), a->dropout, p->mask, p->mask, count);
    for (int64_t key = 0; key < count; key += LANES) {
        vec probability = exp_below_88(load(scores + key, LANES) - log_sum);
        vec kept = drops ? load(p->mask + key, LANES) : splat(1);
        store(dscores + key, probability * (load(dscores + key, LANES) * kept - along), LANES);
        store(scores + key, probability * kept, LANES);
    }
}

static void backward_block(const struct attention_group *a, const struct panels *p, int64_t head,
                           int64_t first, int64_t rows)
{
    int64_t keys = keys_seen_by(a, first + rows - 1), at = first * a->query_stride + head * a->size;
    copy_rows(p->queries, p->size, a->query + at, a->query_stride, rows, a->size, a->scale);
    copy_rows(p->dresults, p->size, a->dresult + at, a->query_stride, rows, a->size, 1);
    against_keys(a, p, p->scores, p->queries, p->keys_across, rows, keys);
    against_keys(a, p, p->dscores, p->dresults, p->values_across, rows, keys);
    for (int64_t row = 0; row < rows; row++)
        backward_row(a, p, head, first + row, row, keys);
    over_queries(a, p, p->dvalues, p->scores, p->dresults, rows, keys);
    over_queries(a, p, p->dkeys, p->dscores, p->queries, rows, keys);
    over_keys(a, p, p->dscores, rows, keys);
    copy_rows(a->dquery + at, a->query_stride, p->block_result, p->size, rows, a->size, a->scale);
}

void KERNEL(attention_gradient)(const struct attention_group *a, float *workspace)
{
    struct panels p = lay_out(a, workspace);
    int64_t keys = keys_seen_by(a, a->queries - 1);
    transpose(p.keys_across, p.keys, a->key, a->key_stride, keys, a->size);
    transpose(p.values_across, p.keys, a->value, a->key_stride, keys, a->size);
    copy_rows(p.keys_or_values, p.size, a->key, a->key_stride, keys, a->size, 1);
    memset(p.dkeys, 0, (size_t)(a->keys * p.size) * sizeof(float));
    memset(p.dvalues, 0, (size_t)(a->keys * p.size) * sizeof(float));
    for (int64_t head = 0; head < a->heads; head++)
        for (int64_t first = 0; first < a->queries; first += BLOCK)
            backward_block(a, &p, head, first, th_min(BLOCK, a->queries - first));
    copy_rows(a->dkey, a->key_stride, p.dkeys, p.size, a->keys, a->size, 1);
    copy_rows(a->dvalue, a->key_stride, p.dvalues, p.size, a->keys, a->size, 1);
}
