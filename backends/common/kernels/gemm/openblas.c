/* The multiplier for any processor.
 *
 * OpenBLAS's own threading changes the bits with the thread count, so it runs single-threaded here,
 * on one tile at a time. It reads its settings from the environment as it loads, which is why it is
 * opened at run time rather than linked. */
#include "multiplier.h"

#include <cblas.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libopenblas.so.0"

static struct {
    __typeof__(cblas_sgemm) *sgemm;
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

th_status openblas_load(const char **core, th_error *error)
{
    if (!blas.sgemm) {
        void *library = open_library();
        if (!library || !find(library, "openblas_get_corename", &blas.core_name) ||
            !find(library, "openblas_set_num_threads", &blas.set_threads) ||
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

bool gemm_can_read(struct matrix x, int64_t rows, int64_t columns)
{
    return layout_of(x, rows, columns).stride != 0;
}

/* OpenBLAS always adds to c, and its own way of clearing it first is slow. */
static void start_row(const struct gemm *p, int64_t row)
{
    float *c = p->c + row * p->c_stride;
    const float *addend = p->addend ? p->addend + row * p->c_stride : NULL;
    const float *only = addend ? addend : p->bias;
    if (addend && p->bias)
        for (int64_t i = 0; i < p->n; i++)
            c[i] = addend[i] + p->bias[i];
    else if (!only)
        memset(c, 0, (size_t)p->n * sizeof *c);
    else if (only != c)
        memcpy(c, only, (size_t)p->n * sizeof *c);
}

/* c += a b, where b is `depth` by `width`, and is that part of the matmul's from (k, left) on. */
static void add_product(const struct gemm *p, struct matrix b, int64_t k, int64_t left,
                        int64_t depth, int64_t width)
{
    struct layout of_a = layout_of(p->a, p->m, p->k), of_b = layout_of(b, depth, width);
    blas.sgemm(CblasRowMajor, of_a.order, of_b.order, (int)p->m, (int)width, (int)depth, 1,
               matrix_at(p->a, 0, k).data, of_a.stride, b.data, of_b.stride, 1, p->c + left,
               (int)p->c_stride);
}

/* OpenBLAS gets a square at a time, expanded. */
static void add_quantized_product(const struct gemm *p)
{
    enum { SIDE = 2 * TH_QUANTIZED_BLOCK };
    _Alignas(64) float square[SIDE * SIDE];
    bool along_k = p->b.row_stride == 1;
    struct matrix b = {square, along_k ? 1 : SIDE, along_k ? SIDE : 1};
    for (int64_t left = 0; left < p->n; left += SIDE) {
        for (int64_t k = 0; k < p->k; k += SIDE) {
            int64_t width = th_min(SIDE, p->n - left), depth = th_min(SIDE, p->k - k);
            for (int64_t i = 0; i < (along_k ? width : depth); i++)
                p->kernels->dequantize(square + i * SIDE,
                                       along_k ? quantized_matrix_at(p->b, k, left + i)
                                               : quantized_matrix_at(p->b, k + i, left),
                                       along_k ? depth : width);
            add_product(p, b, k, left, depth, width);
        }
    }
}

static void run(const struct gemm *p, float *packed)
{
    (void)packed;
    for (int64_t row = 0; row < p->m; row++)
        start_row(p, row);
    if (th_is_quantized(p->b.type))
        add_quantized_product(p);
    else
        add_product(p, p->b, 0, 0, p->k, p->n);
    run_epilogue(p, p->c, 0, p->m);
}

const struct multiplier openblas_multiplier = {"OpenBLAS", 24, .run = run};
