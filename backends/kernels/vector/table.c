/* One instruction set's table. */
#include "vector.h"

#define QUOTE(word) #word
#define EXPAND_AND_QUOTE(word) QUOTE(word)

const struct kernels KERNEL(kernels) = {
    .name = EXPAND_AND_QUOTE(ISA),
    .map = KERNEL(map),
    .sum = KERNEL(sum),
    .sum_squares = KERNEL(sum_squares),
    .largest = KERNEL(largest),
    .add_rows = KERNEL(add_rows),
    .activation = KERNEL(activation),
    .activation_gradient = KERNEL(activation_gradient),
    .norm = KERNEL(norm),
    .norm_gradient = KERNEL(norm_gradient),
    .dropout = KERNEL(dropout),
    .rope = KERNEL(rope),
    .attention_workspace = KERNEL(attention_workspace),
    .attention = KERNEL(attention),
    .attention_gradient = KERNEL(attention_gradient),
    .cross_entropy = KERNEL(cross_entropy),
    .adam = KERNEL(adam),
};
