/* Matrix products on one thread. A multiplier is one way to compute them: a library's, or one
 * instruction set's. product.h cuts a product into tiles for it. */
#ifndef BACKENDS_COMMON_KERNELS_PRODUCT_MULTIPLIER_H
#define BACKENDS_COMMON_KERNELS_PRODUCT_MULTIPLIER_H

#include "../kernels.h"

/* One of the strides is 1. */
struct matrix {
    const float *data;
    int64_t row_stride, column_stride;
};

/* c[m,n] = a[m,k] b[k,n] + bias[n] + addend[m,n]. All that has c's shape has its stride too. */
struct product {
    int64_t m, n, k;
    struct matrix a, b;
    float *c;
    int64_t c_stride;
    const float *bias;   /* or null */
    const float *addend; /* or null; it may be c itself */

    /* With an activation, its result for c goes to `activated`. Or else c is multiplied by its
     * slope at `slope_at`. Either happens while c is still in cache. */
    uint32_t activation;
    const struct kernels *kernels;
    float *activated;
    const float *slope_at;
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
    void (*run)(const struct product *product, float *packed);
    /* For fewer bits than fp32's: attention whose products round as these do. */
    const struct attention_kernels *attention;
};

static inline const float *moved(const float *data, int64_t by)
{
    return data ? data + by : NULL;
}

/* A multiplier calls this for rows that it has finished. */
static inline void activate_rows(const struct product *p, int64_t top, int64_t rows)
{
    for (int64_t at = top * p->c_stride; p->activation && rows > 0; rows--, at += p->c_stride) {
        /* The other operand is not in cache, and its rows are too short for the processor to see
         * coming. */
        const float *other = p->activated ? p->activated : p->slope_at;
        for (int64_t i = 0; rows > 1 && i < p->n; i += 16)
            __builtin_prefetch(other + at + p->c_stride + i);
        if (p->activated)
            p->kernels->activation(p->activation, p->activated + at, p->c + at, p->n);
        else
            p->kernels->activation_gradient(p->activation, p->c + at, p->slope_at + at, p->c + at,
                                            p->n);
    }
}

/* The others belong to their kernels. */
extern const struct multiplier avx512bf16_multiplier, amx_multiplier, openblas_multiplier;

/* Loads OpenBLAS, once for the process. Gives the name of the kernels that it chose. */
th_status openblas_load(const char **core, th_error *error);
/* Whether OpenBLAS can read a matrix as it lies. Every other multiplier then can too. */
bool product_can_read(struct matrix x, int64_t rows, int64_t columns);

/* The one for "amx" or "avx512". Null if the processor lacks it, or the system refuses it. */
const struct multiplier *bf16_multiplier_named(const char *name);

#endif
