/* Matmuls on tensor cores. A block of four warps keeps tiles of bf16 in shared memory. Each warp
 * owns 16 rows of every result, and keeps them in its registers, in fp32. */
#ifndef CUDA_FRAGMENTS_CUH
#define CUDA_FRAGMENTS_CUH

#include "ptx.cuh"

constexpr int THREADS = 4 * WARP, OWN_ROWS = 4 * 16;

#define UNROLLED(i, count) _Pragma("unroll") for (unsigned i = 0; i < (count); i++)

DEVICE unsigned lane()
{
    return threadIdx.x % WARP;
}

DEVICE unsigned warp_row()
{
    return threadIdx.x / WARP * 16;
}

/* ---- Tiles in shared memory */

/* The chunks of 8 elements that a row takes: a power of two, which the threads share evenly. */
template <int COLUMNS> constexpr unsigned ROW_CHUNKS = COLUMNS == 96 ? 16 : COLUMNS / 8;

/* A row is chunks of 8 elements. Each row has them in another order (a swizzle), so that the eight
 * rows that ldmatrix reads together lie in different banks. */
template <int ROWS, int COLUMNS> struct alignas(128) bf16_tile {
    static constexpr unsigned CHUNKS = ROW_CHUNKS<COLUMNS>;
    uint4 chunks[ROWS][CHUNKS];

    __device__ __forceinline__ uint4 *at(unsigned row, unsigned chunk)
    {
        unsigned swizzle = CHUNKS >= 8 ? row % 8 : row / 2 % 4;
        return &chunks[row][chunk / 8 * 8 + (chunk % 8 ^ swizzle)];
    }
};

/* Part of a matrix of bf16 in device memory. A tile may be larger. */
struct bf16_rows {
    uint16_t *first;
    int stride, rows, columns;
};

/* Starts to fill the tile, with zeros where the matrix ends. */
template <int ROWS, int COLUMNS> DEVICE void fetch(bf16_tile<ROWS, COLUMNS> &tile, bf16_rows from)
{
    constexpr unsigned CHUNKS = ROW_CHUNKS<COLUMNS>, AT_ONCE = THREADS / CHUNKS;
    unsigned row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
    int rows_left = 8 * (int)chunk < from.columns ? from.rows - (int)row : 0;
    const uint16_t *own = from.first + (row * from.stride + 8 * chunk);
    UNROLLED (i, ROWS / AT_ONCE) {
        copy_async(tile.at(row + i * AT_ONCE, chunk), own, (int)(i * AT_ONCE) < rows_left);
        own += AT_ONCE * from.stride;
    }
}

/* ---- Results in registers */

/* This thread's part of the warp's [16, COLUMNS]: some columns of an upper and of a lower row. */
template <int COLUMNS> struct fragment {
    static constexpr unsigned COUNT = COLUMNS / 2;
    float v[COUNT];
};

/* Where element e of a fragment lies: in the upper row (0) or the lower (1), and in the block. */

DEVICE unsigned half_of(unsigned e)
{
    return e / 2 % 2;
}

DEVICE unsigned row_of(unsigned e)
{
    return warp_row() + half_of(e) * 8 + lane() / 4;
}

DEVICE unsigned column_of(unsigned e)
{
    return e / 4 * 8 + lane() % 4 * 2 + e % 2;
}

constexpr int LANES_PER_ROW = 4;

/* Writes the block's result, by way of a tile that is no longer needed, so that each store is 16
 * bytes. Every thread calls it, after a barrier that follows the tile's last use. */
template <int COLUMNS, int SIZE>
DEVICE void store_rows(bf16_rows to, const fragment<COLUMNS> &x, bf16_tile<OWN_ROWS, SIZE> &tile)
{
    UNROLLED (pair, x.COUNT / 2) {
        unsigned e = 2 * pair;
        ((uint32_t *)tile.at(row_of(e), e / 4))[lane() % 4] = bf16_pair(x.v[e], x.v[e + 1]);
    }
    __syncthreads();
    constexpr unsigned CHUNKS = ROW_CHUNKS<COLUMNS>, AT_ONCE = THREADS / CHUNKS;
    UNROLLED (i, OWN_ROWS / AT_ONCE) {
        int row = i * AT_ONCE + threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        if (row < to.rows && 8 * chunk < to.columns)
            *(uint4 *)(to.first + row * to.stride + 8 * chunk) = *tile.at(row, chunk);
    }
}

/* ---- Matmuls */

/* The warp's rows of a tile, as the left side of many matmuls. If there are registers to spare,
 * they are HELD there, and otherwise loaded each time. */
template <int SIZE, bool HELD> struct own_rows {
    bf16_tile<OWN_ROWS, SIZE> &tile;
    uint32_t squares[HELD ? SIZE / 16 : 1][4];

    __device__ __forceinline__ explicit own_rows(bf16_tile<OWN_ROWS, SIZE> &tile) : tile(tile)
    {
        if constexpr (HELD)
            UNROLLED (k, SIZE / 16)
                load(squares[k], k);
    }

    __device__ __forceinline__ void load(uint32_t (&to)[4], unsigned k)
    {
        load_matrices(to, tile.at(warp_row() + lane() % 16, 2 * k + lane() / 16));
    }

    /* Columns 16 * k and on. */
    __device__ __forceinline__ auto &square(unsigned k)
    {
        if constexpr (!HELD)
            load(squares[0], k);
        return squares[HELD ? k : 0];
    }
};

/* x y': the dot product of each of the warp's rows with each row of y. */
template <int ROWS, int SIZE, bool HELD>
DEVICE fragment<ROWS> dots(own_rows<SIZE, HELD> &x, bf16_tile<ROWS, SIZE> &y)
{
    fragment<ROWS> result = {};
    UNROLLED (k, SIZE / 16) {
        auto &a = x.square(k);
        UNROLLED (n, ROWS / 16) {
            uint32_t b[4];
            load_matrices(b, y.at(16 * n + lane() / 16 * 8 + lane() % 8, 2 * k + lane() / 8 % 2));
            mma(&result.v[8 * n], a, b[0], b[1]);
            mma(&result.v[8 * n + 4], a, b[2], b[3]);
        }
    }
    return result;
}

/* sum += weights y, for the columns of y from `column` on. mma's results have the layout of its
 * left operand, so the weights go from one matmul to the next without leaving their registers. */
template <int COLUMNS, int ROWS, int SIZE>
DEVICE void add_weighted(fragment<COLUMNS> &sum, const fragment<ROWS> &weights,
                         bf16_tile<ROWS, SIZE> &y, unsigned column = 0)
{
    UNROLLED (k, ROWS / 16) {
        uint32_t a[4];
        UNROLLED (i, 4)
            a[i] = bf16_pair(weights.v[8 * k + 2 * i], weights.v[8 * k + 2 * i + 1]);
        UNROLLED (n, COLUMNS / 16) {
            uint32_t b[4];
            load_transposed(b, y.at(16 * k + lane() % 16, column / 8 + 2 * n + lane() / 16));
            mma(&sum.v[8 * n], a, b[0], b[1]);
            mma(&sum.v[8 * n + 4], a, b[2], b[3]);
        }
    }
}

template <int COLUMNS> DEVICE void multiply_by(fragment<COLUMNS> &x, float factor)
{
    UNROLLED (e, x.COUNT)
        x.v[e] *= factor;
}

#endif
