/* A small graph around each op and option, at any size. */
#ifndef TESTS_UNIT_CASES_H
#define TESTS_UNIT_CASES_H

#include "rig.h"

/* Three sizes that a case uses as it likes. */
struct sizes {
    int64_t a, b, c;
};

struct op_case {
    const char *name;
    th_value (*build)(th_graph *g, struct sizes s, uint32_t option);
    uint32_t option;
};

/* Ends with a null name. */
extern const struct op_case op_cases[];

/* Outputs "y", a "loss" that weighs each of its elements differently, and the gradient of each
 * weight under the weight's name. */
void build_case(th_graph *g, const struct op_case *op_case, struct sizes sizes);

#endif
