/* The matmul for any strides, and for whatever else cuBLASLt declines. */
#include "tiles.cuh"

struct sizes {
    int64_t m, n, k, a_row, a_column, b_row, b_column;
};

static __global__ void __launch_bounds__(BLOCK, 2) gemm_kernel(gemm p, sizes s)
{
    __shared__ tiles t;
    int64_t across = (s.n + TILE - 1) / TILE, down = (s.m + TILE - 1) / TILE;
    int64_t item = blockIdx.x / across / down;
    int64_t row = blockIdx.x / across % down * TILE, column = blockIdx.x % across * TILE;
    panel a = {p.a, offset_of(p.a_layout, 2, item) + row * s.a_row, s.a_row, s.a_column,
               at_most(TILE, s.m - row)};
    panel b = {p.b, offset_of(p.b_layout, 2, item) + column * s.b_column, s.b_column, s.b_row,
               at_most(TILE, s.n - column)};
    patch sum = multiply(t, a, b, s.k);
    row += patch_row();
    column += patch_column();
    int count = at_most(4, s.n - column);
    quad bias = p.bias.data ? load_quad(p.bias, column, count) : quad{};
    EACH_OF_FOUR (i) {
        if (row + i >= s.m)
            continue;
        int64_t at = (item * s.m + row + i) * s.n + column;
        quad y = p.addend ? load_quad(source{p.addend, !p.y.fp32}, at, count) : quad{};
        EACH_OF_FOUR (j)
            y.v[j] += sum.rows[i].v[j] * (p.scale != 0 ? p.scale : 1) + bias.v[j];
        store_quad(p.y, at, count, y);
    }
}

void launch_gemm(queue q, const gemm *p)
{
    const th_tensor &a = p->a_layout, &b = p->b_layout;
    int row = a.shape.rank - 2, column = row + 1;
    sizes s = {a.shape.dims[row], b.shape.dims[column], a.shape.dims[column], a.strides[row],
               a.strides[column], b.strides[row],       b.strides[column]};
    int64_t items = th_elements(a.shape) / (s.m * s.k);
    launch(gemm_kernel, q, items * th_divide_up(s.m, TILE) * th_divide_up(s.n, TILE), BLOCK, *p, s);
}
