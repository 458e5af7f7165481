/* The primitives in plain loops: slow, and the standard that faster kernels are held to. A
 * composite's reference is its lowering, run on these. */
#ifndef TRAINHOST_REFERENCE_H
#define TRAINHOST_REFERENCE_H

#include <trainhost/plan.h>

/* Runs one primitive on host memory. Sums are kept in double precision. */
TH_API void th_reference_run(const th_node *node, const th_operands *operands);

#endif
