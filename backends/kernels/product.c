/* OpenBLAS's own threading changes the bits with the thread count, so it runs single-threaded here,
 * on one tile at a time. It reads its settings from the environment as it loads, which is why it is
 * opened at run time rather than linked. */
#include "product.h"

#include "kernels.h"
#include "parallel.h"

#include <cblas.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libopenblas.so.0"

static struct {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_sgemv) *sgemv;
    __typeof__(openblas_get_corename) *core_name;
    __typeof__(openblas_set_num_threads) *set_threads;
} blas;

/* Older releases take a processor that they do not know for a Prescott, at a sixth of the speed. */
static const char *fitting_core(void)
{
#ifdef __x86_64__
    if (kernels_named("avx512"))
        return "SkylakeX";
    if (kernels_named("avx2"))
        return __builtin_cpu_is("amd") ? "Zen" : "Haswell";
#endif
    return NULL;
}

/* Leaves the environment as it was, for the programs that this one starts. */
static void *open_library(void)
{
    const char *core = getenv("OPENBLAS_CORETYPE") ? NULL : fitting_core();
    bool no_pool = !getenv("OPENBLAS_NUM_THREADS");
    if (core)
        setenv("OPENBLAS_CORETYPE", core, 1);
    if (no_pool)
        setenv("OPENBLAS_NUM_THREADS", "1", 1);
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (core)
        unsetenv("OPENBLAS_CORETYPE");
    if (no_pool)
        unsetenv("OPENBLAS_NUM_THREADS");
    return library;
}

static bool find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

th_status product_load(const char **core, th_error *error)
{
    if (!blas.sgemm) {
        void *library = open_library();
        if (!library || !find(library, "openblas_get_corename", &blas.core_name) ||
            !find(library, "openblas_set_num_threads", &blas.set_threads) ||
            !find(library, "cblas_sgemv", &blas.sgemv) ||
            !find(library, "cblas_sgemm", &blas.sgemm))
            return th_fail(error, TH_UNAVAILABLE, "%s; install OpenBLAS", dlerror());
        blas.set_threads(1);
    }
    *core = blas.core_name();
    return TH_OK;
}

/* The distance between rows, if each row lies in one piece; else 0. */
static int64_t leading_stride(int64_t row_stride, int64_t column_stride, int64_t rows,
                              int64_t columns)
{
    int64_t stride = rows == 1 ? columns : row_stride;
    bool usable = (columns == 1 || column_stride == 1) && stride >= columns && stride <= INT32_MAX;
    return usable ? stride : 0;
}

struct layout {
    enum CBLAS_TRANSPOSE order;
    int stride;
};

static struct layout layout_of(struct matrix x, int64_t rows, int64_t columns)
{
    int64_t stride = leading_stride(x.row_stride, x.column_stride, rows, columns);
    if (stride)
        return (struct layout){CblasNoTrans, (int)stride};
    return (struct layout){CblasTrans,
                           (int)leading_stride(x.column_stride, x.row_stride, columns, rows)};
}

bool product_can_read(struct matrix x, int64_t rows, int64_t columns)
{
    return layout_of(x, rows, columns).stride != 0;
}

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
    int64_t work = th_max(t.rows, 8) * t.columns * k; /* a thin product is bound by memory */
    return area > MEDIUM_AREA || (t.count * batch == 1 && work > 1 << 19);
}

struct tiling product_tiling(const struct product *p, int64_t batch)
{
    struct tiling t = {p->m, p->n, 1, 1};
    while (should_split(t, p->k, batch)) {
        int64_t *side = t.rows >= t.columns ? &t.rows : &t.columns;
        *side = th_round_up(th_divide_up(*side, 2), 16);
        t.down = th_divide_up(p->m, t.rows);
        t.count = t.down * th_divide_up(p->n, t.columns);
    }
    return t;
}

void product_tile(const struct product *p, struct tiling tiling, int64_t tile)
{
    int64_t top = tile % tiling.down * tiling.rows, left = tile / tiling.down * tiling.columns;
    int m = (int)th_min(tiling.rows, p->m - top), n = (int)th_min(tiling.columns, p->n - left);
    int k = (int)p->k;
    const float *a = p->a.data + top * p->a.row_stride, *b = p->b.data + left * p->b.column_stride;
    float *c = p->c + top * p->c_stride + left;
    /* OpenBLAS always adds to c, and its own way of clearing it first is slow. */
    for (int row = 0; !p->accumulate && row < m; row++) {
        if (p->bias)
            memcpy(c + row * p->c_stride, p->bias + left, (size_t)n * sizeof *c);
        else
            memset(c + row * p->c_stride, 0, (size_t)n * sizeof *c);
    }

    struct layout a_layout = layout_of(p->a, p->m, p->k), b_layout = layout_of(p->b, p->k, p->n);
    if (p->m == 1 && a_layout.order == CblasNoTrans && b_layout.order == CblasTrans)
        blas.sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, b, b_layout.stride, a, 1, 1, c, 1);
    else
        blas.sgemm(CblasRowMajor, a_layout.order, b_layout.order, m, n, k, 1, a, a_layout.stride, b,
                   b_layout.stride, 1, c, (int)p->c_stride);
}

struct tiled {
    const struct product *product;
    struct tiling tiling;
};

static void tile_task(const void *context, int64_t task)
{
    const struct tiled *tiled = context;
    product_tile(tiled->product, tiled->tiling, task);
}

void product_run(const struct product *product, int threads)
{
    struct tiled tiled = {product, product_tiling(product, 1)};
    parallel_for(threads, tiled.tiling.count, tile_task, &tiled);
}
