/* What the check on first use runs. */
#ifndef CUDA_CASES_H
#define CUDA_CASES_H

#include "kernels/attention.h"

#include <trainhost/backend.h>
#include <trainhost/graph.h>

/* Every int32 input is below this, so it can be an id or a label. */
enum { CLASSES = 50 };

struct check_case {
    const char *name;
    void (*build)(th_graph *g); /* its outputs and states are compared */
    /* The composites that it tests, and that are lowered if it fails. Without any, it tests
     * primitives. */
    th_op ops[6];
    /* A failure takes away only these. RoPE in flash attention leaves flash attention itself. */
    bool uses_cudnn, uses_epilogues, uses_merges, uses_flash, uses_rope_in_flash;
    probe_function *probe; /* in place of a graph */
};

/* Ends with a null name. Those of single instructions come first, then those of primitives. */
extern const struct check_case check_cases[];

/* Runs a case on a device of its own, and says why it is `wrong`, if it is. A failure is that of a
 * case that could not be run. */
th_status run_case(const th_device *model, const struct check_case *c, th_text *wrong,
                   th_error *error);
/* The same for a case with a probe. */
th_status run_probe(probe_function *probe, th_text *wrong, th_error *error);

#endif
