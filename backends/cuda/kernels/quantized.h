/* The kernels that read int8 and NF4 blocks. The rules of kernels.h hold here too. */
#ifndef CUDA_QUANTIZED_H
#define CUDA_QUANTIZED_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A thread decodes this many neighbours at once. */
enum { OCTET = 8 };
enum { MOST_DIRECT_ROWS = 7 };

struct blocks {
    const void *data;
    th_type type;
    float nf4_values[16];
};

/* Writes the first `count` elements of x to y, from its element `first` on. */
void launch_expand(queue q, const struct blocks *x, int64_t count, struct target y, int64_t first);
/* As th_from_floats. */
void launch_quantize(queue q, const float *x, int64_t count, th_q8_block *y);

/* y[rows, columns] = x[rows, depth] weight[g][columns, depth]' + bias + addend, with the weight
 * decoded in registers. The depth is a multiple of OCTET. */
struct direct_matmul {
    struct source x, addend; /* the second may be null */
    struct blocks weight;
    const float *bias;   /* or null */
    const int32_t *ends; /* of the groups; null for one group, of at most MOST_DIRECT_ROWS */
    struct target y;
    int rows, groups, depth, columns;
};

void launch_direct_matmul(queue q, const struct direct_matmul *matmul);

#ifdef __cplusplus
}
#endif

#endif
