/* The norms, which need sums along a row. They read a row more than once, but only the first time
 * from memory. */
#include "common.cuh"

/* unit = (x - mean) * scale. With u = dy * gain: dx = (u - unit * along - shift) * scale. */
struct moments {
    float mean, scale, along, shift;
};

/* Called by a whole warp. */
template <bool GRADIENT> DEVICE moments find_moments(const norm_rows &n, int64_t start)
{
    int64_t first = threadIdx.x % WARP * 4;
    float sum = 0, squares = 0, along = 0, shift = 0, columns = (float)n.columns;
    for (int64_t column = first; !n.rms && column < n.columns; column += WARP * 4) {
        quad x = load_quad(n.x, start + column, at_most(4, n.columns - column));
        sum += (x.v[0] + x.v[1]) + (x.v[2] + x.v[3]);
    }
    float mean = sum_of_lanes(sum) / columns;
    for (int64_t column = first; column < n.columns; column += WARP * 4) {
        int count = at_most(4, n.columns - column);
        quad x = load_quad(n.x, start + column, count);
        quad dy = GRADIENT ? load_quad(n.dy, start + column, count) : quad{};
        quad gain = GRADIENT ? load_quad(n.gain, column, count) : quad{};
        EACH_OF_FOUR (i) {
            float centred = i < count ? x.v[i] - mean : 0, u = dy.v[i] * gain.v[i];
            squares += centred * centred;
            along += u * centred;
            shift += u;
        }
    }
    float scale = 1 / sqrtf(sum_of_lanes(squares) / columns + n.epsilon);
    if (!GRADIENT)
        return {mean, scale, 0, 0};
    return {mean, scale, sum_of_lanes(along) * scale / columns,
            n.rms ? 0 : sum_of_lanes(shift) / columns};
}

/* Each thread later reads back only the quads that it has written. So the norm is that of the sum
 * as it is stored, which is what its gradient will see. */
DEVICE source add_residual(const norm_rows &n, int64_t start)
{
    for (int64_t column = threadIdx.x % WARP * 4; column < n.columns; column += WARP * 4) {
        int count = at_most(4, n.columns - column);
        quad x = load_quad(n.x, start + column, count);
        quad addend = load_quad(n.addend, start + column, count);
        EACH_OF_FOUR (i)
            x.v[i] += addend.v[i];
        store_quad(n.sum, start + column, count, x);
    }
    return n.sum.fp32 ? source{n.sum.fp32, false} : source{n.sum.bf16, true};
}

/* A warp takes a row. */
static __global__ void norm_kernel(norm_rows n)
{
    int64_t row = thread_number() / WARP, start = row * n.columns;
    if (row >= n.rows)
        return;
    if (n.addend.data)
        n.x = add_residual(n, start);
    moments m = find_moments<false>(n, start);
    for (int64_t column = threadIdx.x % WARP * 4; column < n.columns; column += WARP * 4) {
        int count = at_most(4, n.columns - column);
        quad x = load_quad(n.x, start + column, count), gain = load_quad(n.gain, column, count);
        quad y = load_quad(n.bias, column, count);
        EACH_OF_FOUR (i)
            y.v[i] += (x.v[i] - m.mean) * m.scale * gain.v[i];
        store_quad(n.y, start + column, count, y);
    }
}

void launch_norm(queue q, const norm_rows *n)
{
    launch_threads(norm_kernel, q, n->rows * WARP, *n);
}

/* A quad of columns of each of the sums over rows. */
struct alignas(16) quad_sums {
    quad dgain, dbias, dx;
};

/* Writes dx for a quad of one row, and adds the row to the sums. */
DEVICE void finish_quad(const norm_rows &n, moments m, int64_t at, int count, quad gain,
                        quad_sums &sums)
{
    quad dx = n.addend.data ? load_quad(n.addend, at, count) : quad{};
    quad x = load_quad(n.x, at, count), dy = load_quad(n.dy, at, count);
    EACH_OF_FOUR (i) {
        float unit = (x.v[i] - m.mean) * m.scale;
        dx.v[i] += (dy.v[i] * gain.v[i] - unit * m.along - m.shift) * m.scale;
        sums.dgain.v[i] += dy.v[i] * unit;
        sums.dbias.v[i] += dy.v[i];
        sums.dx.v[i] += dx.v[i];
    }
    store_quad(n.y, at, count, dx);
}

DEVICE void store_sums(norm_sums parts, int64_t at, int count, const quad_sums &sums)
{
    store_quad({parts.dgain, nullptr}, at, count, sums.dgain);
    store_quad({parts.dbias, nullptr}, at, count, sums.dbias);
    store_quad({parts.dx, nullptr}, at, count, sums.dx);
}

/* A block takes strips of rows. First each warp has a row, and then each thread has some columns.
 */
static __global__ void __launch_bounds__(BLOCK, 4)
    norm_gradient_kernel(norm_rows n, norm_sums parts)
{
    __shared__ moments strip[WARPS];
    int warp = threadIdx.x / WARP;
    bool begun = false;
    for (int64_t first = blockIdx.x * WARPS; first < n.rows; first += gridDim.x * WARPS) {
        if (first + warp < n.rows) {
            moments m = find_moments<true>(n, (first + warp) * n.columns);
            if (threadIdx.x % WARP == 0)
                strip[warp] = m;
        }
        __syncthreads();
        for (int64_t column = threadIdx.x * 4; column < n.columns; column += BLOCK * 4) {
            int64_t at = blockIdx.x * n.columns + column;
            int count = at_most(4, n.columns - column);
            quad_sums sums = {load_quad(begun ? parts.dgain : nullptr, at, count),
                              load_quad(begun ? parts.dbias : nullptr, at, count),
                              load_quad(begun ? parts.dx : nullptr, at, count)};
            quad gain = load_quad(n.gain, column, count);
            for (int row = 0; row < at_most(WARPS, n.rows - first); row++)
                finish_quad(n, strip[row], (first + row) * n.columns + column, count, gain, sums);
            store_sums(parts, at, count, sums);
        }
        __syncthreads();
        begun = true;
    }
}

/* Rows as short as a head, as in the norm of queries and keys, would leave most of those threads
 * without columns. Here each warp finishes its own rows, and keeps its own sums until the end. */
constexpr int NARROW_COLUMNS = 256;

static __global__ void __launch_bounds__(BLOCK, 4)
    narrow_norm_gradient_kernel(norm_rows n, norm_sums parts)
{
    __shared__ quad_sums of_warps[WARPS][NARROW_COLUMNS / 4];
    int warp = threadIdx.x / WARP, first = threadIdx.x % WARP * 4;
    for (int column = first; column < n.columns; column += WARP * 4)
        of_warps[warp][column / 4] = {};
    for (int64_t row = blockIdx.x * WARPS + warp; row < n.rows; row += gridDim.x * WARPS) {
        moments m = find_moments<true>(n, row * n.columns);
        for (int column = first; column < n.columns; column += WARP * 4) {
            int count = at_most(4, n.columns - column);
            quad_sums sums = of_warps[warp][column / 4];
            finish_quad(n, m, row * n.columns + column, count, load_quad(n.gain, column, count),
                        sums);
            of_warps[warp][column / 4] = sums;
        }
    }
    __syncthreads();
    int column = threadIdx.x * 4;
    if (column >= n.columns)
        return;
    quad_sums sums = {};
    for (const auto &own : of_warps) {
        EACH_OF_FOUR (i) {
            sums.dgain.v[i] += own[threadIdx.x].dgain.v[i];
            sums.dbias.v[i] += own[threadIdx.x].dbias.v[i];
            sums.dx.v[i] += own[threadIdx.x].dx.v[i];
        }
    }
    store_sums(parts, blockIdx.x * n.columns + column, at_most(4, n.columns - column), sums);
}

/* Four blocks for each multiprocessor of an H100, and the same on any other GPU. */
int64_t norm_parts(int64_t rows)
{
    return th_min(4 * 132, th_divide_up(rows, WARPS));
}

void launch_norm_gradient(queue q, const norm_rows *n, norm_sums parts)
{
    launch(n->columns <= NARROW_COLUMNS ? narrow_norm_gradient_kernel : norm_gradient_kernel, q,
           norm_parts(n->rows), BLOCK, *n, parts);
}
