/* Cutting a matmul into tiles. No sum is ever shared between two. */
#include "gemm.h"

#include "../parallel.h"

#include <stdatomic.h>
#include <unistd.h>

/* Packing an element costs about as much as this many multiplications by it. */
enum { A_COST = 16, B_COST = 32 };

static int64_t second_level_cache(void)
{
    static _Atomic int64_t bytes;
    if (!bytes) {
        int64_t found = sysconf(_SC_LEVEL2_CACHE_SIZE);
        bytes = found > 0 ? th_min(th_max(found, 256 << 10), 2 << 20) : 512 << 10;
    }
    return bytes;
}

/* A block takes a little over half the cache, which it shares with a strip and the result. The
 * smallest cache holds any multiplier's deepest panel. */
static int64_t block_words(void)
{
    return second_level_cache() / 4 * 9 / 16;
}

int64_t gemm_room(const struct multiplier *m)
{
    return m->unit_rows ? th_round_up(m->strip_words + block_words(), 1024) : 0;
}

/* Enough for a tile of some thousand rows, so that packing b again for the next costs little. */
enum { MOST_SCRATCH = 1 << 20 };

static int64_t scratch_stride(int64_t columns)
{
    return th_round_up(columns, 16);
}

int64_t gemm_scratch(int64_t m, int64_t n)
{
    return th_min(m * scratch_stride(n), MOST_SCRATCH);
}

/* One row times weights is bound by memory, so not worth packing. Nor do a few rows repay expanding
 * quantised weights: each takes its turn at a tile that stays in cache. */
static bool goes_by_row(const struct gemm *p)
{
    return p->m <= (th_is_quantized(p->b.type) ? 4 : 1) && !p->packs_one_row &&
           p->a.type == TH_F32 && p->a.column_stride == 1 && p->b.row_stride == 1;
}

/* A few rows times dense weights, if those rows stay in cache. Its results are transposed, which
 * only long sums repay: not those of a LoRA adapter's second matrix. */
static bool is_thin(const struct multiplier *m, const struct gemm *p)
{
    enum { MOST_ROWS = 128 };
    return m->run_thin && p->m <= MOST_ROWS && p->k >= 2 * th_max(p->m, 16) &&
           p->a.column_stride == 1 && p->b.row_stride == 1 && p->b.column_stride == p->k &&
           th_round_up(p->m, 16) * th_round_up(p->k, 16) <= gemm_room(m);
}

int gemm_threads(const struct team *team, const struct gemm *p, int64_t batch)
{
    enum { WORK_FOR_A_THREAD = 1 << 18 }; /* some microseconds */
    double work = (double)(p->m + 8) * (double)p->n * (double)p->k * (double)batch;
    return work < 2.0 * WORK_FOR_A_THREAD ? 1 : team->threads;
}

static struct tiling tiles_of(const struct gemm *p, int64_t rows, int64_t columns)
{
    int64_t down = th_divide_up(p->m, rows);
    return (struct tiling){rows, columns, down, down * th_divide_up(p->n, columns)};
}

/* ---- Where the tiles change the bits, the shape alone must fix them */

/* Each tile packs its own operands, so large tiles waste less, but small ones feed more cores. */
static bool should_split(struct tiling t, int64_t k, int64_t batch)
{
    enum { LARGE_AREA = 512 * 768, MEDIUM_AREA = 256 * 256, SMALL_SIDE = 64, ENOUGH_TILES = 8 };
    int64_t area = t.rows * t.columns;
    if (area > LARGE_AREA)
        return true;
    if (t.count * batch >= ENOUGH_TILES || th_max(t.rows, t.columns) < 2 * SMALL_SIDE)
        return false;
    /* A small result is halved once, if there are some microseconds of work in it. */
    int64_t work = th_max(t.rows, 8) * t.columns * k; /* a thin matmul is bound by memory */
    return area > MEDIUM_AREA || (t.count * batch == 1 && work > 1 << 19);
}

static struct tiling tiles_by_shape(const struct gemm *p, int64_t batch)
{
    struct tiling t = tiles_of(p, p->m, p->n);
    while (should_split(t, p->k, batch)) {
        int64_t *side = t.rows >= t.columns ? &t.rows : &t.columns;
        *side = th_round_up(th_divide_up(*side, 2), 16);
        t = tiles_of(p, t.rows, t.columns);
    }
    return t;
}

/* ---- Elsewhere, they suit the cache and the team */

static int64_t share(int64_t count, int64_t parts, int64_t unit)
{
    return th_round_up(th_divide_up(count, parts), unit);
}

/* Of the cuts that give each thread one tile or a few, that whose busiest thread ends first. */
static struct tiling tiles_for_team(const struct multiplier *m, const struct gemm *p,
                                    int64_t threads)
{
    int64_t widest = block_words() / m->block_depth(p->k) / m->unit_columns * m->unit_columns;
    int64_t fewest = th_divide_up(p->n, widest), least = INT64_MAX;
    struct tiling best = {0};
    for (int64_t across = fewest; across < fewest + threads; across++) {
        for (int64_t rounds = 1; rounds <= 3; rounds++) {
            int64_t down = th_max(1, rounds * threads / across);
            struct tiling t =
                tiles_of(p, share(p->m, down, m->unit_rows), share(p->n, across, m->unit_columns));
            int64_t cost = th_divide_up(t.count, threads) *
                           (t.rows * t.columns + A_COST * t.rows + B_COST * t.columns);
            best = cost < least ? t : best;
            least = th_min(cost, least);
        }
    }
    return best;
}

/* Each tile packs all the rows. A thread gets several only if they are wide enough to repay that.
 */
static struct tiling thin_tiles(const struct gemm *p, int64_t threads)
{
    enum { WIDEST = 1536, UNIT = 48 /* whole bands of the kernel, and whole cache lines */ };
    return tiles_of(p, p->m, share(p->n, threads * th_divide_up(p->n, threads * WIDEST), UNIT));
}

/* Cuts each tile into even pieces whose sums fit a thread's scratch memory. */
static struct tiling fit_scratch(const struct gemm *p, struct tiling t, int64_t unit)
{
    if (t.rows < 1 || t.columns < 1)
        return t;
    int64_t most = MOST_SCRATCH / scratch_stride(t.columns) / unit * unit;
    return tiles_of(p, share(t.rows, th_divide_up(t.rows, most), unit), t.columns);
}

struct tiling gemm_tiling(const struct team *team, const struct gemm *p, int64_t batch)
{
    int64_t streamed = th_is_quantized(p->b.type) ? 1 << 17 : 1 << 15; /* elements for a task */
    if (goes_by_row(p))
        return tiles_of(p, p->m, th_round_up(th_divide_up(streamed, p->k), 16));
    if (!team->multiplier->unit_rows)
        return tiles_by_shape(p, batch);
    int64_t threads = th_divide_up(gemm_threads(team, p, batch), batch);
    if (is_thin(team->multiplier, p))
        return thin_tiles(p, threads);
    struct tiling t = tiles_for_team(team->multiplier, p, threads);
    return p->epilogue.result.data ? fit_scratch(p, t, team->multiplier->unit_rows) : t;
}

/* ---- Running a tile */

static void finish_run(const struct gemm *p, float *c, int64_t at, int64_t count)
{
    const struct epilogue *e = &p->epilogue;
    const struct kernels *kernels = p->kernels;
    _Alignas(64) float buffer[BUFFER_FLOATS];
    if (e->addend.data) {
        const float *terms[3] = {c, read_floats(kernels, source_at(e->addend, at), count, buffer)};
        kernels->map(TH_OP_ADD, c, terms, count);
    }
    if (e->slope_at.data) {
        const float *x = read_floats(kernels, source_at(e->slope_at, at), count, buffer);
        kernels->activation_gradient(e->activation, c, x, c, count);
    }
    if (e->result.data)
        write_floats(kernels, sink_at(e->result, at), c, count);
    if (e->activated.data) {
        float *y = floats_for(sink_at(e->activated, at), buffer);
        kernels->activation(e->activation, y, c, count);
        write_floats(kernels, sink_at(e->activated, at), y, count);
    }
}

void run_epilogue(const struct gemm *p, float *c, int64_t top, int64_t rows)
{
    if (!has_epilogue(p))
        return;
    for (int64_t row = top; row < top + rows; row++, c += p->c_stride)
        for (int64_t left = 0; left < p->n; left += BUFFER_FLOATS)
            finish_run(p, c + left, row * p->epilogue.stride + left,
                       th_min(BUFFER_FLOATS, p->n - left));
}

static struct epilogue epilogue_at(struct epilogue e, int64_t top, int64_t left)
{
    int64_t at = top * e.stride + left;
    e.addend = source_at(e.addend, at);
    e.slope_at = source_at(e.slope_at, at);
    e.result = sink_at(e.result, at);
    e.activated = sink_at(e.activated, at);
    return e;
}

static void run_by_row(const struct gemm *p)
{
    for (int64_t row = 0; row < p->m; row++) {
        float *c = p->c + row * p->c_stride;
        const float *x = matrix_at(p->a, row, 0).data,
                    *addend = moved(p->addend, row * p->c_stride);
        if (th_is_quantized(p->b.type))
            p->kernels->dot_quantized(c, x, quantized_matrix_at(p->b, 0, 0), p->n, p->k, p->bias,
                                      addend);
        else
            p->kernels->dot_rows(c, x, matrix_at(p->b, 0, 0), p->n, p->b.column_stride, p->k,
                                 p->bias, addend);
    }
    run_epilogue(p, p->c, 0, p->m);
}

void gemm_tile(const struct team *team, const struct gemm *p, struct tiling tiling, int64_t tile)
{
    int64_t top = tile % tiling.down * tiling.rows, left = tile / tiling.down * tiling.columns;
    int64_t at = top * p->c_stride + left;
    struct gemm part = *p;
    part.m = th_min(tiling.rows, p->m - top);
    part.n = th_min(tiling.columns, p->n - left);
    part.a.data = matrix_at(p->a, top, 0).data;
    if (th_is_quantized(p->b.type))
        part.b.first = quantized_matrix_at(p->b, 0, left).first;
    else
        part.b.data = matrix_at(p->b, 0, left).data;
    part.bias = moved(p->bias, left);
    part.addend = moved(p->addend, at);
    part.epilogue = epilogue_at(p->epilogue, top, left);
    part.kernels = team->kernels;
    if (p->epilogue.result.data) {
        part.c += parallel_thread() * gemm_scratch(p->m, p->n);
        part.c_stride = scratch_stride(part.n);
    } else {
        part.c += at;
    }
    const struct multiplier *m = team->multiplier;
    if (goes_by_row(p))
        run_by_row(&part);
    else
        (is_thin(m, p) ? m->run_thin : m->run)(&part,
                                               team->packed + parallel_thread() * gemm_room(m));
}

struct tiled {
    const struct team *team;
    const struct gemm *gemm;
    struct tiling tiling;
};

static void tile_task(const void *context, int64_t task)
{
    const struct tiled *tiled = context;
    gemm_tile(tiled->team, tiled->gemm, tiled->tiling, task);
}

void gemm_run(const struct team *team, const struct gemm *gemm)
{
    struct tiled tiled = {team, gemm, gemm_tiling(team, gemm, 1)};
    parallel_for(gemm_threads(team, gemm, 1), tiled.tiling.count, tile_task, &tiled);
}
