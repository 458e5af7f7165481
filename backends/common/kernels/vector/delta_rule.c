/* The gated delta rule for one head of one sequence, in chunks of small matmuls. The equations and
 * their letters are at the top of sdk/ops/delta_rule.c.
 *
 * The gradient computes the states again. It first keeps one for each segment of chunks, and then
 * those of one segment at a time, so its workspace hardly grows with the length. */
#include "vector.h"

enum { CHUNK = 32, SEGMENT = 16 * CHUNK };

/* The workspace, and the chunk that it holds. A "stack" has a row for each of the chunk's keys, and
 * then one for each of its queries. */
struct work {
    const struct delta_head *head;
    int64_t d, e;         /* the sizes of a key and of a value */
    int64_t d_row, e_row; /* and the strides of such rows */
    int64_t first, count; /* the chunk's tokens */
    float *stack;         /* K and Q */
    float *scaled;        /* a stack: those times a decay */
    float *scores;        /* a stack: L and Q K' * D */
    float *decay;         /* D */
    float *from_start;    /* p */
    float *written;       /* U */
    float *values;        /* a stack of rows like values */
    float *transposed;
    float *state, *misses; /* S, and -E; for the gradient, those of a segment's chunks */
    /* The gradient's alone */
    float *dstack, *dscores, *dwritten, *dstate, *dlogs;
    float *checkpoints; /* the state after each segment */
};

/* Gives the floats that it takes. `memory` may be null, to learn only that. */
static int64_t lay_out(struct work *w, const struct delta_head *h, bool gradient, float *memory)
{
    int64_t d_row = th_round_up(h->key_size, PANEL_WIDTH);
    int64_t e_row = th_round_up(h->value_size, PANEL_WIDTH), state = h->key_size * e_row;
    int64_t chunks = gradient ? th_divide_up(th_min(h->length, SEGMENT), CHUNK) : 1;
    *w = (struct work){h, h->key_size, h->value_size, d_row, e_row};
    const struct {
        float **part;
        int64_t floats;
    } parts[] = {{&w->stack, 2 * CHUNK * d_row},
                 {&w->scaled, 2 * CHUNK * d_row},
                 {&w->scores, 2 * CHUNK * CHUNK},
                 {&w->decay, CHUNK * CHUNK},
                 {&w->from_start, CHUNK},
                 {&w->written, CHUNK * e_row},
                 {&w->values, 2 * CHUNK * e_row},
                 {&w->transposed, th_max(d_row, CHUNK) * th_max(e_row, CHUNK)},
                 {&w->state, chunks * state},
                 {&w->misses, chunks * CHUNK * e_row},
                 {&w->dstack, gradient * 2 * CHUNK * d_row},
                 {&w->dscores, gradient * 2 * CHUNK * CHUNK},
                 {&w->dwritten, gradient * CHUNK * e_row},
                 {&w->dstate, gradient * state},
                 {&w->dlogs, gradient * CHUNK},
                 {&w->checkpoints, gradient * ((h->length - 1) / SEGMENT) * state}};
    int64_t used = 0;
    for (int i = 0; i < TH_COUNT(parts); used += th_round_up(parts[i++].floats, 16))
        *parts[i].part = memory ? memory + used : NULL;
    return used;
}

int64_t KERNEL(delta_rule_workspace)(const struct delta_head *longest, bool gradient)
{
    struct work w;
    return lay_out(&w, longest, gradient, NULL);
}

/* ---- Rows and matrices */

INLINE void scale(float *y, const float *x, float factor, int64_t count)
{
    EACH_VECTOR(count, store(y + i, load(x + i, n) * factor, n));
}

INLINE void add_scaled(float *y, const float *x, float factor, int64_t count)
{
    EACH_VECTOR(count, store(y + i, load(y + i, n) + load(x + i, n) * factor, n));
}

INLINE float dot(const float *a, const float *b, int64_t count)
{
    vec sum = {0};
    EACH_VECTOR(count, sum += load(a + i, n) * load(b + i, n));
    return sum_of_lanes(sum);
}

static void clear(float *y, int64_t count)
{
    memset(y, 0, (size_t)count * sizeof *y);
}

/* y gets whole vectors, in rows that are `y_row` apart. */
static void transpose(float *y, int64_t y_row, const float *x, int64_t x_row, int64_t rows,
                      int64_t columns)
{
    for (int64_t top = 0; top < rows; top += LANES)
        for (int64_t left = 0; left < columns; left += LANES) {
            vec square[LANES];
#pragma GCC unroll 16
            for (int64_t i = 0; i < LANES; i++)
                square[i] = top + i < rows ? load(x + (top + i) * x_row + left, LANES) : splat(0);
            transpose_square(square);
#pragma GCC unroll 16
            for (int64_t i = 0; i < LANES; i++)
                store(y + (left + i) * y_row + top, square[i], LANES);
        }
}

enum { SET = 0, ADD = 1, A_TRANSPOSED = 2 };

/* c[m,n] = a[m,k] b[k,n]. The rows of b and of c are `row` apart. */
static void multiply(int how, float *c, const float *a, int64_t a_row, const float *b, int64_t row,
                     int64_t m, int64_t k, int64_t n)
{
    bool turned = how & A_TRANSPOSED;
    KERNEL(small_gemm)
    ((struct small_gemm){m, n, k, a, turned ? 1 : a_row, turned ? a_row : 1, b, row, c, row,
                         (how & ADD) != 0});
}

/* ---- One chunk */

static float beta_of(const struct work *w, int64_t i)
{
    return w->head->beta[(w->first + i) * w->head->gate_stride];
}

/* r, which is D's last row. */
static const float *to_end(const struct work *w)
{
    return w->decay + (w->count - 1) * CHUNK;
}

/* As products of the tokens' own, which can only underflow. */
static void find_decays(const struct work *w)
{
    float reach = 1;
    clear(w->decay, CHUNK);
    for (int64_t i = 0; i < w->count; i++) {
        float *row = w->decay + i * CHUNK;
        float own = expf(w->head->log_decay[(w->first + i) * w->head->gate_stride]);
        if (i > 0)
            scale(row, row - CHUNK, own, CHUNK);
        row[i] = 1;
        w->from_start[i] = reach *= own;
    }
}

/* Multiplies a stack of `rows` scores by D, and leaves the keys' half without its diagonal. */
static void apply_decays(const struct work *w, float *scores, int64_t rows)
{
    for (int64_t r = 0; r < rows; r++) {
        const float *decay = w->decay + (r < w->count ? r : r - w->count) * CHUNK;
        float *row = scores + r * CHUNK;
        EACH_VECTOR(w->count, store(row + i, load(row + i, n) * load(decay + i, n), n));
        if (r < w->count)
            row[r] = 0;
    }
}

/* Returns the rows of the stack. */
static int64_t load_chunk(struct work *w, int64_t first, bool queries)
{
    const struct delta_head *h = w->head;
    int64_t count = th_min(CHUNK, h->length - first), rows = queries ? 2 * count : count;
    w->first = first;
    w->count = count;
    for (int64_t i = 0; i < count; i++) {
        int64_t at = (first + i) * h->key_stride;
        scale(w->stack + i * w->d_row, h->key + at, 1, w->d);
        if (queries)
            scale(w->stack + (count + i) * w->d_row, h->query + at, 1, w->d);
    }
    find_decays(w);
    transpose(w->transposed, CHUNK, w->stack, w->d_row, count, w->d);
    multiply(SET, w->scores, w->stack, w->d_row, w->transposed, CHUNK, rows, w->d, count);
    apply_decays(w, w->scores, rows);
    return rows;
}

/* r K */
static void scale_keys_to_end(const struct work *w)
{
    for (int64_t i = 0; i < w->count; i++)
        scale(w->scaled + i * w->d_row, w->stack + i * w->d_row, to_end(w)[i], w->d);
}

/* The stack times p. */
static void scale_from_start(const struct work *w, int64_t rows)
{
    for (int64_t r = 0; r < rows; r++)
        scale(w->scaled + r * w->d_row, w->stack + r * w->d_row,
              w->from_start[r < w->count ? r : r - w->count], w->d);
}

/* Gives -E and U by forward substitution, and Y if `result` is not null. A null state is 0. */
static void run_chunk(struct work *w, int64_t first, const float *state, float *misses,
                      float *result)
{
    const struct delta_head *h = w->head;
    int64_t rows = load_chunk(w, first, result != NULL), count = w->count, e_row = w->e_row;
    if (state) {
        scale_from_start(w, rows);
        multiply(SET, w->values, w->scaled, w->d_row, state, e_row, rows, w->d, w->e);
    } else {
        clear(w->values, rows * e_row);
    }
    for (int64_t t = 0; t < count; t++) {
        const float *value = h->value + (first + t) * h->value_stride;
        float *predicted = w->values + t * e_row, *miss = misses + t * e_row;
        multiply(ADD, predicted, w->scores + t * CHUNK, CHUNK, w->written, e_row, 1, t, w->e);
        EACH_VECTOR(w->e, store(miss + i, load(predicted + i, n) - load(value + i, n), n));
        scale(w->written + t * e_row, miss, -beta_of(w, t), w->e);
    }
    if (!result)
        return;
    float *y = w->values + count * e_row;
    multiply(ADD, y, w->scores + count * CHUNK, CHUNK, w->written, e_row, count, count, w->e);
    for (int64_t t = 0; t < count; t++)
        scale(result + (first + t) * h->value_stride, y + t * e_row, 1, w->e);
}

/* The state after the chunk that has just run. `next` may be `state`. */
static void advance(const struct work *w, const float *state, float *next)
{
    if (state)
        scale(next, state, w->from_start[w->count - 1], w->d * w->e_row);
    scale_keys_to_end(w);
    multiply(A_TRANSPOSED | (state ? ADD : SET), next, w->scaled, w->d_row, w->written, w->e_row,
             w->d, w->count, w->e);
}

void KERNEL(delta_rule)(const struct delta_head *h, float *workspace)
{
    struct work w;
    lay_out(&w, h, false, workspace);
    for (int64_t i = 0; h->first_state && i < w.d; i++)
        scale(w.state + i * w.e_row, h->first_state + i * w.e, 1, w.e);
    for (int64_t first = 0; first < h->length; first += CHUNK) {
        const float *state = first > 0 || h->first_state ? w.state : NULL;
        run_chunk(&w, first, state, w.misses, h->result);
        if (first + CHUNK < h->length || h->last_state)
            advance(&w, state, w.state);
    }
    for (int64_t i = 0; h->last_state && i < w.d; i++)
        scale(h->last_state + i * w.e, w.state + i * w.e_row, 1, w.e);
}

/* ---- One chunk's gradient. `values` holds the gradient of what the stack reads from the state:
 * -dV for the keys, and dY for the queries. `dnext`, that of the next state, is null for 0. */

/* Gives dV and dbeta, by back substitution. */
static void substitute_back(const struct work *w, const float *misses, const float *dnext)
{
    const struct delta_head *h = w->head;
    int64_t count = w->count, e_row = w->e_row;
    float *dy = w->values + count * e_row;
    for (int64_t t = 0; t < count; t++) {
        scale(dy + t * e_row, h->dresult + (w->first + t) * h->value_stride, 1, w->e);
        scale(w->written + t * e_row, misses + t * e_row, -beta_of(w, t), w->e);
    }
    multiply(A_TRANSPOSED, w->dwritten, w->scores + count * CHUNK, CHUNK, dy, e_row, count, count,
             w->e);
    if (dnext) {
        scale_keys_to_end(w);
        multiply(ADD, w->dwritten, w->scaled, w->d_row, dnext, e_row, count, w->d, w->e);
    }
    for (int64_t t = count - 1; t >= 0; t--) {
        float *dwritten = w->dwritten + t * e_row, *dread = w->values + t * e_row;
        multiply(ADD | A_TRANSPOSED, dwritten, w->scores + (t + 1) * CHUNK + t, CHUNK,
                 dread + e_row, e_row, 1, count - 1 - t, w->e);
        scale(dread, dwritten, -beta_of(w, t), w->e);
        scale(h->dvalue + (w->first + t) * h->value_stride, dread, -1, w->e);
        h->dbeta[(w->first + t) * h->gate_stride] = -dot(dwritten, misses + t * e_row, w->e);
    }
}

/* Sets dstack and dlogs. A token's decay is a factor of D[i,j] for j < token <= i. */
static void through_scores(const struct work *w)
{
    int64_t count = w->count;
    float from_later[CHUNK] = {0};
    transpose(w->transposed, CHUNK, w->written, w->e_row, count, w->e);
    multiply(SET, w->dscores, w->values, w->e_row, w->transposed, CHUNK, 2 * count, w->e, count);
    for (int64_t t = count - 1; t >= 0; t--) {
        vec sum = {0};
        EACH_VECTOR(t, {
            int64_t key = t * CHUNK + i, query = key + count * CHUNK;
            vec column = load(from_later + i, n) +
                         load(w->dscores + key, n) * load(w->scores + key, n) +
                         load(w->dscores + query, n) * load(w->scores + query, n);
            store(from_later + i, column, n);
            sum += column;
        });
        w->dlogs[t] = sum_of_lanes(sum);
    }
    apply_decays(w, w->dscores, 2 * count);
    multiply(SET, w->dstack, w->dscores, CHUNK, w->stack, w->d_row, 2 * count, count, w->d);
    multiply(ADD | A_TRANSPOSED, w->dstack, w->dscores, CHUNK, w->stack, w->d_row, count, 2 * count,
             w->d);
}

/* Adds `factor` times a row of `scaled` to dstack's, and returns the gradient of its log. */
static float add_to_dstack(const struct work *w, int64_t row, float factor)
{
    int64_t at = row * w->d_row;
    add_scaled(w->dstack + at, w->scaled + at, factor, w->d);
    return factor * dot(w->stack + at, w->scaled + at, w->d);
}

static void through_writes(const struct work *w, const float *dnext)
{
    float from_earlier = 0;
    transpose(w->transposed, w->d_row, dnext, w->e_row, w->d, w->e);
    multiply(SET, w->scaled, w->written, w->e_row, w->transposed, w->d_row, w->count, w->e, w->d);
    for (int64_t t = 0; t < w->count; t++) {
        w->dlogs[t] += from_earlier;
        from_earlier += add_to_dstack(w, t, to_end(w)[t]);
    }
}

/* Also takes dstate back to before the chunk. */
static void through_reads(const struct work *w, const float *state, const float *dnext)
{
    int64_t count = w->count;
    float from_later = 0, across = w->from_start[count - 1];
    for (int64_t i = 0; dnext && i < w->d; i++) {
        from_later += across * dot(dnext + i * w->e_row, state + i * w->e_row, w->e);
        scale(w->dstate + i * w->e_row, dnext + i * w->e_row, across, w->e);
    }
    transpose(w->transposed, w->d_row, state, w->e_row, w->d, w->e);
    multiply(SET, w->scaled, w->values, w->e_row, w->transposed, w->d_row, 2 * count, w->e, w->d);
    for (int64_t t = count - 1; t >= 0; t--) {
        from_later += add_to_dstack(w, t, w->from_start[t]);
        from_later += add_to_dstack(w, count + t, w->from_start[t]);
        w->dlogs[t] += from_later;
    }
    scale_from_start(w, 2 * count);
    multiply(A_TRANSPOSED | (dnext ? ADD : SET), w->dstate, w->scaled, w->d_row, w->values,
             w->e_row, w->d, 2 * count, w->e);
}

static void chunk_gradient(struct work *w, int64_t first, const float *state, const float *misses)
{
    const struct delta_head *h = w->head;
    const float *dnext = first + CHUNK < h->length ? w->dstate : NULL;
    load_chunk(w, first, true);
    substitute_back(w, misses, dnext);
    through_scores(w);
    if (dnext)
        through_writes(w, dnext);
    if (state)
        through_reads(w, state, dnext);
    for (int64_t t = 0; t < w->count; t++) {
        float *sums[] = {h->dkey, h->dquery};
        for (int64_t half = 0; half < 2; half++)
            (h->adds ? add_scaled : scale)(sums[half] + (first + t) * h->key_stride,
                                           w->dstack + (half * w->count + t) * w->d_row, 1, w->d);
        h->dlog_decay[(first + t) * h->gate_stride] = w->dlogs[t];
    }
}

/* ---- Segments */

/* Where the state before a chunk is kept; null for the first, which is 0. */
static float *state_before(const struct work *w, int64_t token)
{
    int64_t size = w->d * w->e_row;
    if (token % SEGMENT)
        return w->state + token % SEGMENT / CHUNK * size;
    return token ? w->checkpoints + (token / SEGMENT - 1) * size : NULL;
}

static float *misses_of(const struct work *w, int64_t token)
{
    return w->misses + token % SEGMENT * w->e_row;
}

static void run_tokens(struct work *w, int64_t first, int64_t end)
{
    for (; first < end; first += CHUNK) {
        run_chunk(w, first, state_before(w, first), misses_of(w, first), NULL);
        if (first + CHUNK < end)
            advance(w, state_before(w, first), state_before(w, first + CHUNK));
    }
}

void KERNEL(delta_rule_gradient)(const struct delta_head *h, float *workspace)
{
    struct work w;
    lay_out(&w, h, true, workspace);
    run_tokens(&w, 0, h->length); /* which leaves the last segment in place */
    for (int64_t first = (h->length - 1) / CHUNK * CHUNK; first >= 0; first -= CHUNK) {
        int64_t end = first + CHUNK;
        if (end % SEGMENT == 0 && end < h->length)
            run_tokens(&w, end - SEGMENT, end);
        chunk_gradient(&w, first, state_before(&w, first), misses_of(&w, first));
    }
}
