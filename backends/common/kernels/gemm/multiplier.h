/* Matmuls on one thread. A multiplier is one way to compute them: a library's, or one
 * instruction set's. gemm.h cuts a matmul into tiles for it. */
#ifndef BACKENDS_COMMON_KERNELS_GEMM_MULTIPLIER_H
#define BACKENDS_COMMON_KERNELS_GEMM_MULTIPLIER_H

#include "../kernels.h"

/* One of the strides is 1. A matmul's b may be quantised, and is then dense. */
struct matrix {
    const void *data;
    int64_t row_stride, column_stride;
    th_type type;
    int64_t first; /* if it is quantised: the elements of the blocks that come before it */
};

/* What is done to finished rows of c while they are still in cache, in this order. Each operand has
 * c's shape, and may be null. */
struct epilogue {
    int64_t stride;
    struct source addend;
    uint32_t activation;
    struct source slope_at; /* c is multiplied by the activation's slope here */
    /* Takes c, usually to round it to bf16 once its sums are complete. c is then only scratch
     * memory, of gemm_scratch floats for each thread, and the matmul has no addend of its own.
     */
    struct sink result;
    struct sink activated; /* takes the activation of c */
};

/* c[m,n] = a[m,k] b[k,n] + bias[n] + addend[m,n], in fp32. The addend has c's stride. */
struct gemm {
    int64_t m, n, k;
    struct matrix a, b;
    float *c;
    int64_t c_stride;
    const float *bias;   /* or null */
    const float *addend; /* or null; it may be c itself */
    struct epilogue epilogue;
    const struct kernels *kernels; /* for the epilogue; gemm_tile sets it */
    bool packs_one_row;            /* a lone row then gets the bits that it would among others */
};

struct multiplier {
    const char *name;
    int bits; /* that it keeps of each operand */
    /* Each element is summed in an order that k alone fixes, so any tiling gives the same bits.
     * Tiles are best made of these units. Both are 0 for a multiplier that gives no such promise.
     */
    int64_t unit_rows, unit_columns;
    /* It packs b in blocks this deep, in 32-bit words, and a in strips of so many words. */
    int64_t (*block_depth)(int64_t k);
    int64_t strip_words;
    /* `packed` has room for a strip, and a block of n columns, rounded up to the unit. */
    void (*run)(const struct gemm *gemm, float *packed);
    /* For fewer bits than fp32's: attention whose matmuls round as these do. */
    const struct attention_kernels *attention;
    /* Null, or `run` for a few rows, with the same bits. The rows of a and the columns of b lie
     * along k. `packed` has room for all of a, with both its sides rounded up to 16. */
    void (*run_thin)(const struct gemm *gemm, float *packed);
};

static inline const float *moved(const float *data, int64_t by)
{
    return data ? data + by : NULL;
}

/* The matrix from this element on. */
static inline struct source matrix_at(struct matrix x, int64_t row, int64_t column)
{
    return source_at((struct source){x.data, x.type},
                     row * x.row_stride + column * x.column_stride);
}

static inline struct quantized quantized_matrix_at(struct matrix x, int64_t row, int64_t column)
{
    return (struct quantized){x.data, x.type,
                              x.first + row * x.row_stride + column * x.column_stride};
}

static inline bool has_epilogue(const struct gemm *p)
{
    return p->epilogue.addend.data || p->epilogue.activation || p->epilogue.result.data;
}

/* A multiplier calls this for the rows from `top` on, once it has finished their sums at `c`. */
void run_epilogue(const struct gemm *p, float *c, int64_t top, int64_t rows);

/* The others belong to their kernels. OpenBLAS alone cannot read bf16. */
extern const struct multiplier avx512bf16_multiplier, amx_multiplier, openblas_multiplier;

/* Loads OpenBLAS, once for the process. Gives the name of the kernels that it chose. */
th_status openblas_load(const char **core, th_error *error);
/* Whether OpenBLAS can read a matrix as it lies. Every other multiplier then can too. */
bool gemm_can_read(struct matrix x, int64_t rows, int64_t columns);

/* The one for "amx" or "avx512". Null if the processor lacks it, or the system refuses it. */
const struct multiplier *bf16_multiplier_named(const char *name);

#endif
