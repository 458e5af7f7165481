/* Reducing the columns of a matrix by chunks of rows, whose terms a kernel may make as it goes. */
#ifndef CUDA_COLUMNS_CUH
#define CUDA_COLUMNS_CUH

#include "common.cuh"

constexpr int SLAB = WARP * 4; /* the columns of a block */

DEVICE float nothing(th_op op)
{
    return op == TH_OP_MAX ? -INFINITY : 0;
}

DEVICE float take(th_op op, float total, float term)
{
    return op == TH_OP_MAX ? larger(total, term) : total + term;
}

static inline int64_t column_blocks(int64_t chunks, int64_t columns)
{
    return chunks * th_divide_up(columns, SLAB);
}

/* Writes y[chunks, columns]. A block takes one chunk of one slab, and its warps take the rows in
 * turn. `terms_at` is called once for each place, and returns its quad. */
template <int CHUNK, typename Terms>
DEVICE void reduce_columns(th_op op, int64_t rows, int64_t columns, float *y, Terms terms_at)
{
    __shared__ float parts[WARPS][4][WARP];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int64_t slabs = (columns + SLAB - 1) / SLAB, chunk = blockIdx.x / slabs;
    int64_t column = blockIdx.x % slabs * SLAB + lane * 4, first = chunk * CHUNK;
    int count = column < columns ? at_most(4, columns - column) : 0;
    int terms = count ? at_most(CHUNK, rows - first) : 0;
    quad total;
    EACH_OF_FOUR (i)
        total.v[i] = nothing(op);
    for (int term = warp; term < terms; term += WARPS) {
        quad x = terms_at(place{first + term, column, count});
        EACH_OF_FOUR (i)
            total.v[i] = take(op, total.v[i], x.v[i]);
    }
    EACH_OF_FOUR (i)
        parts[warp][i][lane] = total.v[i];
    __syncthreads();
    if (warp > 0)
        return;
    for (int other = 1; other < WARPS; other++)
        EACH_OF_FOUR (i)
            total.v[i] = take(op, total.v[i], parts[other][i][lane]);
    store_quad({y, nullptr}, chunk * columns + column, count, total);
}

#endif
