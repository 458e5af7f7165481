/* Matrix products on OpenBLAS, in tiles that the shape alone fixes. */
#ifndef BACKENDS_KERNELS_PRODUCT_H
#define BACKENDS_KERNELS_PRODUCT_H

#include <trainhost/base.h>

struct matrix {
    const float *data;
    int64_t row_stride, column_stride;
};

/* c[m,n] = a[m,k] b[k,n], plus the bias in each row, or plus c itself. */
struct product {
    int64_t m, n, k;
    struct matrix a, b;
    float *c;
    int64_t c_stride;
    const float *bias;
    bool accumulate;
};

struct tiling {
    int64_t rows, columns; /* of one tile */
    int64_t down, count;   /* tiles in a column of them, and in all */
};

/* Loads OpenBLAS, once for the process. Gives the name of the kernels that it chose. */
th_status product_load(const char **core, th_error *error);

/* Whether OpenBLAS can read a matrix as it lies. */
bool product_can_read(struct matrix x, int64_t rows, int64_t columns);

/* For one of `batch` products that run side by side. */
struct tiling product_tiling(const struct product *product, int64_t batch);
void product_tile(const struct product *product, struct tiling tiling, int64_t tile);

/* All the tiles, on a team of threads. */
void product_run(const struct product *product, int threads);

#endif
