/* Matmuls on tensor cores whose factors may lie either way round, in shared or in device memory. */
#ifndef CUDA_TENSOR_MATMUL_CUH
#define CUDA_TENSOR_MATMUL_CUH

#include "fragments.cuh"

/* Which of a factor's axes is summed over: x y' sums over the columns of both. */
enum summed { OVER_COLUMNS, OVER_ROWS };

/* For a kernel whose dynamic shared memory is a `Shared`. */
template <typename Shared, typename... Arguments>
static void launch_tiled(void (*kernel)(Arguments...), queue q, int64_t blocks,
                         Arguments... arguments)
{
    static_assert(sizeof(Shared) <= 99 << 10, "sm_89 has no more");
    cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         sizeof(Shared));
    launch_shared(kernel, q, blocks, THREADS, sizeof(Shared), arguments...);
}

/* Where elements e and e + 1 of a fragment lie in a tile. */
template <int COLUMNS> DEVICE uint32_t &pair_at(bf16_tile<OWN_ROWS, COLUMNS> &tile, unsigned e)
{
    return ((uint32_t *)tile.at(row_of(e), e / 4))[lane() % 4];
}

/* ---- From shared memory */

/* Terms 16 * k and on, for 16 of the result's rows from `row` on. */
template <summed AXIS, typename Tile>
DEVICE void load_left(uint32_t (&a)[4], Tile &x, unsigned row, unsigned k)
{
    if constexpr (AXIS == OVER_COLUMNS)
        load_matrices(a, x.at(row + lane() % 16, 2 * k + lane() / 16));
    else
        load_transposed(a, x.at(16 * k + lane() / 16 * 8 + lane() % 8, row / 8 + lane() / 8 % 2));
}

/* The same terms, for the result's columns 16 * n and on. */
template <summed AXIS, typename Tile>
DEVICE void load_right(uint32_t (&b)[4], Tile &y, unsigned n, unsigned k)
{
    if constexpr (AXIS == OVER_COLUMNS)
        load_matrices(b, y.at(16 * n + lane() / 16 * 8 + lane() % 8, 2 * k + lane() / 8 % 2));
    else
        load_transposed(b, y.at(16 * k + lane() % 16, 2 * n + lane() / 16));
}

/* Adds DEPTH terms. The result has OWN_ROWS rows in each of its BANDS. */
template <summed LEFT, summed RIGHT, int DEPTH, int BANDS, int COLUMNS, typename X, typename Y>
DEVICE void add_matmul(fragment<COLUMNS> (&sum)[BANDS], X &x, Y &y)
{
    UNROLLED (k, DEPTH / 16) {
        uint32_t a[BANDS][4], b[4];
        UNROLLED (band, BANDS)
            load_left<LEFT>(a[band], x, band * OWN_ROWS + warp_row(), k);
        UNROLLED (n, COLUMNS / 16) {
            load_right<RIGHT>(b, y, n, k);
            UNROLLED (band, BANDS) {
                mma(&sum[band].v[8 * n], a[band], b[0], b[1]);
                mma(&sum[band].v[8 * n + 4], a[band], b[2], b[3]);
            }
        }
    }
}

/* sum += x y', where x is an earlier result. add_weighted is the same for x y. */
template <int ROWS, int SIZE>
DEVICE void add_dots(fragment<ROWS> &sum, const fragment<SIZE> &x, bf16_tile<ROWS, SIZE> &y)
{
    UNROLLED (k, SIZE / 16) {
        uint32_t a[4], b[4];
        UNROLLED (i, 4)
            a[i] = bf16_pair(x.v[8 * k + 2 * i], x.v[8 * k + 2 * i + 1]);
        UNROLLED (n, ROWS / 16) {
            load_right<OVER_COLUMNS>(b, y, n, k);
            mma(&sum.v[8 * n], a, b[0], b[1]);
            mma(&sum.v[8 * n + 4], a, b[2], b[3]);
        }
    }
}

/* ---- From device memory. The next terms arrive while these are multiplied. */

constexpr int STAGE_TERMS = 64;

template <summed AXIS, int KEPT>
using factor_tile =
    bf16_tile<AXIS == OVER_ROWS ? STAGE_TERMS : KEPT, AXIS == OVER_ROWS ? KEPT : STAGE_TERMS>;

template <summed LEFT, summed RIGHT, int BANDS, int COLUMNS> struct matmul_stages {
    factor_tile<LEFT, BANDS * OWN_ROWS> left[2];
    factor_tile<RIGHT, COLUMNS> right[2];
};

template <summed AXIS> DEVICE bf16_rows terms_from(bf16_rows x, int first)
{
    if constexpr (AXIS == OVER_ROWS)
        return {x.first + (int64_t)first * x.stride, x.stride, x.rows - first, x.columns};
    else
        return {x.first + first, x.stride, x.rows, x.columns - first};
}

/* Every thread calls it. It leaves the stages free. */
template <summed LEFT, summed RIGHT, int BANDS, int COLUMNS>
DEVICE void stream_matmul(fragment<COLUMNS> (&sum)[BANDS],
                          matmul_stages<LEFT, RIGHT, BANDS, COLUMNS> &stages, bf16_rows x,
                          bf16_rows y)
{
    int terms = LEFT == OVER_ROWS ? x.rows : x.columns;
#pragma unroll 1
    for (int next = 0, turn = 0; next < terms + STAGE_TERMS; next += STAGE_TERMS, turn ^= 1) {
        if (next < terms) {
            fetch(stages.left[turn], terms_from<LEFT>(x, next));
            fetch(stages.right[turn], terms_from<RIGHT>(y, next));
        }
        if (next > 0)
            add_matmul<LEFT, RIGHT, STAGE_TERMS>(sum, stages.left[!turn], stages.right[!turn]);
        wait_for_copies();
        __syncthreads();
    }
}

#endif
