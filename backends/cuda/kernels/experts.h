/* The kernels of a mixture of experts. The rules of kernels.h hold here too. Only the device knows
 * the sizes of the groups, so each launch is shaped for any. */
#ifndef CUDA_EXPERTS_H
#define CUDA_EXPERTS_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- route.cu */

struct route {
    const float *scores;
    int32_t *choices, *rows, *row_tokens, *ends; /* as th_route_output has them */
    int64_t tokens;
    int experts, top_k;
};

void launch_route(queue q, const struct route *route, void *scratch);
int64_t route_scratch(int64_t choices); /* in bytes */
int route_launches(int64_t choices);

struct gather_sum {
    struct source table;
    const int32_t *ids; /* [rows, terms] */
    struct target y;
    int64_t rows, terms, columns;
};

void launch_gather_sum(queue q, const struct gather_sum *sum);

/* ---- grouped_linear.cu */

enum grouped_form {
    GROUPED_FORWARD, /* y[rows, columns] = a[rows, depth] b[g][columns, depth]' */
    GROUPED_DX,      /* y[rows, columns] = a[rows, depth] b[g][depth, columns] */
    GROUPED_DWEIGHT  /* y[g][depth, columns] = a[rows, depth]' b[rows, columns] */
};

enum grouped_kernel {
    GROUPED_BY_ROWS,        /* for GROUPED_FORWARD with few rows, as in decoding */
    GROUPED_IN_TILES,       /* sums fp32 products */
    GROUPED_ON_TENSOR_CORES /* a and b are bf16; depth and columns are multiples of 8 */
};

struct grouped_matmul {
    enum grouped_form form;
    struct source a, b, addend; /* the last may be null */
    const float *condition;     /* if this is there and 0, the addend is not read */
    const int32_t *ends;
    struct target y;
    int rows, groups, depth, columns;
};

void launch_grouped_matmul(queue q, const struct grouped_matmul *matmul,
                           enum grouped_kernel kernel);

#ifdef __cplusplus
}
#endif

#endif
