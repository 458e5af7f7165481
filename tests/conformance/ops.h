/* What the files of trials share. A function that takes only a check, and returns nothing, is a
 * case. A realistic node is one of the case's op and flags, of a size that a real model has. */
#ifndef TESTS_CONFORMANCE_OPS_H
#define TESTS_CONFORMANCE_OPS_H

#include "trial.h"

/* A composite is tried long in each of its axes in turn, and thin in the others. LONG is past what
 * a GPU's block holds, and LONGEST past 16 bits and a GPU's grid. */
enum { LONG = 4201, LONGEST = 66001 };

/* ---- elementwise.c */

enum { ODD_SHAPES = 9 };
extern const th_shape odd_shapes[ODD_SHAPES];
th_node elementwise_node(struct check *c, th_shape shape, const enum layout *layouts);
void elementwise(struct check *c);
void conversions(struct check *c);
void expansions(struct check *c);
void many_elements(struct check *c);

/* ---- primitives.c and composites.c */

th_node realistic_primitive(struct check *c);
th_node realistic_composite(struct check *c);
th_node linear_node(struct check *c, int64_t rows, int64_t in, int64_t out, bool biased);

/* ---- slices.c */

th_node concatenate_node(struct check *c, int64_t rows, th_shape widths);
void concatenate(struct check *c);
void slices(struct check *c);

/* ---- attention.c */

void attention(struct check *c);
void cached_attention(struct check *c);
void mixed_attention(struct check *c);
/* Not a case: it adds trials with every option, and their gradients. */
void add_busiest_attention(struct check *c);
th_node realistic_attention(struct check *c);

/* ---- experts.c */

void route(struct check *c);
void gather_sum(struct check *c);
void grouped_linear(struct check *c);
th_node realistic_experts(struct check *c);

/* ---- linear_attention.c */

void causal_conv(struct check *c);
void delta_rule(struct check *c);
th_node realistic_linear_attention(struct check *c);

/* ---- loss.c */

/* Sizes: rows, width and classes. Values are few enough multiples of `unit` that the logits are
 * exact on any device, so which is largest is never in doubt. `wanted` has a bit for each output.
 */
th_node loss_node(struct check *c, th_shape sizes, bool biased, float unit, unsigned wanted);
void output_loss(struct check *c);

#endif
