/* A register-blocked product for attention's blocks, where a BLAS call would spend its time
 * packing. */
#include "vector.h"

/* With two vectors a row, the sums and operands just fill 16 registers. */
enum { ROWS = 6 };

INLINE void block(const struct small_product *p, int64_t top, int64_t left, int rows)
{
    vec sums[ROWS][2] = {0};
    const float *a = p->a + top * p->a_row, *b = p->b + left;
    int64_t a_row = p->a_row, a_column = p->a_column, b_row = p->b_row;
    for (int64_t k = p->k; k > 0; k--, a += a_column, b += b_row) {
        vec first = load(b, LANES), second = load(b + LANES, LANES);
#pragma GCC unroll 6
        for (int row = 0; row < rows; row++) {
            sums[row][0] += a[row * a_row] * first;
            sums[row][1] += a[row * a_row] * second;
        }
    }
    float *c = p->c + top * p->c_row + left;
    int64_t c_row = p->c_row;
    bool accumulate = p->accumulate;
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++, c += c_row) {
        store(c, accumulate ? sums[row][0] + load(c, LANES) : sums[row][0], LANES);
        store(c + LANES, accumulate ? sums[row][1] + load(c + LANES, LANES) : sums[row][1], LANES);
    }
}

void KERNEL(small_product)(struct small_product p)
{
    for (int64_t left = 0; left < p.n; left += PANEL_WIDTH) {
        int64_t top = 0;
        for (; top + ROWS <= p.m; top += ROWS)
            block(&p, top, left, ROWS);
        if (top + 4 <= p.m) {
            block(&p, top, left, 4);
            top += 4;
        }
        for (; top < p.m; top++)
            block(&p, top, left, 1);
    }
}
