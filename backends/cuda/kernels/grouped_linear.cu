/* The experts' matmuls, all groups in one launch. One block makes each result, so sums have a fixed
 * order, and an expert that has no rows is never read. */
#include "experts.h"
#include "tensor_matmul.cuh"
#include "tiles.cuh"

constexpr int WIDE_TILE = 2 * OWN_ROWS; /* the side of a block's result on tensor cores */
/* Blocks that run together go down this many tiles before they go across, so that both factors are
 * found in the L2 cache. */
constexpr int STRIP = 8;

DEVICE int start_of(const grouped_matmul &p, int group)
{
    return group > 0 ? p.ends[group - 1] : 0;
}

/* The last group for which `first` is at most `number`. It must not fall as groups go on. */
template <typename First> DEVICE int find_group(const grouped_matmul &p, int number, First first)
{
    int low = 0, high = p.groups - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (first(middle) <= number)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

DEVICE bool has_addend(const grouped_matmul &p)
{
    return p.addend.data && (!p.condition || *p.condition != 0);
}

/* ---- Few rows: a warp takes one result */

static __global__ void grouped_rows_kernel(grouped_matmul p)
{
    int64_t own = thread_number() / WARP, row = own / p.columns;
    if (row >= p.rows)
        return;
    int64_t group = find_group(p, (int)row, [&](int g) { return start_of(p, g); });
    int64_t weight = (group * p.columns + own % p.columns) * p.depth;
    float sum = 0;
#pragma unroll 4
    for (int term = lane() * 4; term < p.depth; term += WARP * 4) {
        int count = at_most(4, p.depth - term);
        quad a = load_quad(p.a, row * p.depth + term, count);
        quad b = load_quad(p.b, weight + term, count);
        EACH_OF_FOUR (i)
            sum += a.v[i] * b.v[i];
    }
    sum = sum_of_lanes(sum);
    if (lane() == 0)
        store(p.y, own, sum + (has_addend(p) ? load(p.addend, own) : 0));
}

/* ---- Tiles */

/* Each group's rows start a tile. Group g's tiles are numbered from start / side + g on, which
 * leaves room for all of them, and some numbers unused. */
static __host__ __device__ inline int tiles_down(const grouped_matmul &p, int side)
{
    return p.form == GROUPED_DWEIGHT ? p.groups * ((p.depth + side - 1) / side)
                                     : p.rows / side + p.groups;
}

static __host__ __device__ inline int tiles_across(const grouped_matmul &p, int side)
{
    return (p.columns + side - 1) / side;
}

/* A block's tile of y, and where that and its factors start. It has no rows if it is unused. */
struct tile_work {
    int64_t a, b, y;
    int rows, columns, terms;
};

DEVICE tile_work find_work(const grouped_matmul &p, int side)
{
    int in_strip = STRIP * tiles_across(p, side), top = blockIdx.x / in_strip * STRIP;
    int height = at_most(STRIP, tiles_down(p, side) - top), rest = blockIdx.x % in_strip;
    int down = top + rest % height;
    int64_t column = rest / height * side, columns = p.columns, depth = p.depth;
    if (p.form == GROUPED_DWEIGHT) {
        int each = tiles_down(p, side) / p.groups, group = down / each, row = down % each * side;
        int start = start_of(p, group);
        return {start * depth + row,
                start * columns + column,
                (group * depth + row) * columns + column,
                at_most(side, depth - row),
                at_most(side, columns - column),
                p.ends[group] - start};
    }
    auto first_tile = [&](int g) { return start_of(p, g) / side + g; };
    int group = find_group(p, down, first_tile);
    int row = start_of(p, group) + (down - first_tile(group)) * side;
    return {row * depth,
            group * depth * columns + column * (p.form == GROUPED_FORWARD ? depth : 1),
            row * columns + column,
            at_most(side, p.ends[group] - row),
            at_most(side, columns - column),
            p.depth};
}

/* An expert without rows adds nothing to a gradient that is summed in place. */
DEVICE bool is_idle(const grouped_matmul &p, const tile_work &w)
{
    return w.rows <= 0 || (w.terms == 0 && has_addend(p) && p.addend.data == p.y.fp32 && !p.y.bf16);
}

static __global__ void __launch_bounds__(BLOCK, 2) grouped_tiles_kernel(grouped_matmul p)
{
    __shared__ tiles t;
    tile_work w = find_work(p, TILE);
    if (is_idle(p, w))
        return;
    panel a = p.form == GROUPED_DWEIGHT ? panel{p.a, w.a, 1, p.depth, w.rows}
                                        : panel{p.a, w.a, p.depth, 1, w.rows};
    panel b = p.form == GROUPED_FORWARD ? panel{p.b, w.b, p.depth, 1, w.columns}
                                        : panel{p.b, w.b, 1, p.columns, w.columns};
    patch sum = multiply(t, a, b, w.terms);
    int count = at_most(4, w.columns - patch_column());
    EACH_OF_FOUR (i) {
        if (patch_row() + i >= w.rows)
            continue;
        int64_t at = w.y + (int64_t)(patch_row() + i) * p.columns + patch_column();
        quad y = has_addend(p) ? load_quad(p.addend, at, count) : quad{};
        EACH_OF_FOUR (j)
            y.v[j] += sum.rows[i].v[j];
        store_quad(p.y, at, count, y);
    }
}

/* ---- On tensor cores */

template <summed LEFT, summed RIGHT> union grouped_memory {
    matmul_stages<LEFT, RIGHT, 2, WIDE_TILE> stages;
    /* Half of the result, on its way to whole rows. The spare quads spread it over the banks. */
    float4 results[OWN_ROWS][WIDE_TILE / 4 + 2];
};

template <summed AXIS>
DEVICE bf16_rows factor(source x, int64_t at, int stride, int kept, int terms)
{
    return {(uint16_t *)x.data + at, stride, AXIS == OVER_ROWS ? terms : kept,
            AXIS == OVER_ROWS ? kept : terms};
}

template <summed LEFT, summed RIGHT>
static __global__ void __launch_bounds__(THREADS, 2) grouped_mma_kernel(grouped_matmul p)
{
    auto &shared = dynamic_shared<grouped_memory<LEFT, RIGHT>>();
    tile_work w = find_work(p, WIDE_TILE);
    if (is_idle(p, w))
        return;
    fragment<WIDE_TILE> sum[2] = {};
    stream_matmul(
        sum, shared.stages, factor<LEFT>(p.a, w.a, p.depth, w.rows, w.terms),
        factor<RIGHT>(p.b, w.b, RIGHT == OVER_ROWS ? p.columns : p.depth, w.columns, w.terms));
    bool adds = has_addend(p);
    UNROLLED (band, 2) {
        UNROLLED (pair, sum[band].COUNT / 2)
            ((float2 *)shared.results[row_of(2 * pair)])[column_of(2 * pair) / 2] =
                float2{sum[band].v[2 * pair], sum[band].v[2 * pair + 1]};
        __syncthreads();
        int rows =
            (int)lane() * 4 < w.columns ? at_most(OWN_ROWS, w.rows - (int)band * OWN_ROWS) : 0;
        for (int row = threadIdx.x / WARP; row < rows; row += THREADS / WARP) {
            int64_t at = w.y + (int64_t)(band * OWN_ROWS + row) * p.columns + lane() * 4;
            float4 x = shared.results[row][lane()];
            quad y = adds ? load_quad(p.addend, at, 4) : quad{};
            store_quad(p.y, at, 4, {{x.x + y.v[0], x.y + y.v[1], x.z + y.v[2], x.w + y.v[3]}});
        }
        __syncthreads();
    }
}

static int64_t count_tiles(const grouped_matmul &p, int side)
{
    return (int64_t)tiles_down(p, side) * tiles_across(p, side);
}

template <summed LEFT, summed RIGHT> static void launch_mma(queue q, const grouped_matmul &p)
{
    launch_tiled<grouped_memory<LEFT, RIGHT>>(grouped_mma_kernel<LEFT, RIGHT>, q,
                                              count_tiles(p, WIDE_TILE), p);
}

void launch_grouped_matmul(queue q, const grouped_matmul *p, grouped_kernel kernel)
{
    if (kernel == GROUPED_BY_ROWS)
        launch_threads(grouped_rows_kernel, q, (int64_t)p->rows * p->columns * WARP, *p);
    else if (kernel == GROUPED_IN_TILES)
        launch(grouped_tiles_kernel, q, count_tiles(*p, TILE), BLOCK, *p);
    else if (p->form == GROUPED_FORWARD)
        launch_mma<OVER_COLUMNS, OVER_COLUMNS>(q, *p);
    else if (p->form == GROUPED_DX)
        launch_mma<OVER_COLUMNS, OVER_ROWS>(q, *p);
    else
        launch_mma<OVER_ROWS, OVER_ROWS>(q, *p);
}
