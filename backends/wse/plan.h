/* A job compiled for one mode, with its modelled time. All times are of one batch. */
#ifndef BACKENDS_WSE_PLAN_H
#define BACKENDS_WSE_PLAN_H

#include "../common/sim/pictures.h"
#include "floorplan.h"
#include "schedule.h"

#include <trainhost/trace.h>

/* What a batch asks of one copy's kernel. */
struct load {
    double cycles, idle_cycles; /* summed over its PEs; it idles as a pipeline fills and drains */
    double bytes_in, bytes_out;
    double compute_seconds, transmission_seconds;
};

struct outcome {
    double seconds;
    int64_t peak_bytes, limit_bytes; /* of the wafer, or of the servers if those are fuller */
};

static inline bool fits(struct outcome outcome)
{
    return outcome.peak_bytes <= outcome.limit_bytes;
}

/* Set `wafer` and the layout's first members, and zero the rest. It lives in the layout's arena. */
struct plan {
    const struct wafer *wafer;
    struct layout layout;
    struct outcome outcome;
    double compute_seconds, transmission_seconds;
    double mean_cycles; /* of a copy; the loads are of the first, whose share is the longest */
    const char *bottleneck;
    struct load *loads; /* by kernel */

    /* Pipelined, and valid if it fits. */
    struct rectangle *kernels;
    struct route *routes;
    int route_count;
};

/* `known`, if it is not null, has the kernels' rectangles from an earlier compile. */
th_status plan_pipeline(struct plan *plan, const struct rectangle *known, th_error *error);
/* Refuses rectangles that overlap, leave their region, or cannot hold their kernel's memory. */
th_status verify_placement(const struct plan *plan, th_error *error);
void trace_pipeline(const struct plan *plan, th_trace *trace);

th_status plan_streaming(struct plan *plan, th_error *error);
/* Fills in a zeroed timeline, and the trace if it is not null. */
th_status trace_streaming(const struct plan *plan, struct timeline *timeline, th_trace *trace,
                          th_error *error);

/* The PEs that one copy's kernel has. */
static inline int64_t kernel_pes(const struct plan *plan, int kernel)
{
    return plan->layout.streams ? wafer_pes(plan->wafer) : area_of(plan->kernels[kernel]);
}

/* Of one copy's share. */
static inline double step_cycles(const struct plan *plan, const struct schedule *s,
                                 const struct step *step)
{
    double cycles = node_cycles(plan->wafer, s->flow->program->nodes[step->node],
                                plan->layout.flows->job->mixed_precision, s->flow->samples);
    return step->pace == ONCE ? cycles : cycles * (double)s->share / (double)s->flow->units;
}

/* A step's work in all copies, as a multiple of that in the first. */
static inline double step_copies(const struct plan *plan, const struct schedule *s,
                                 const struct step *step)
{
    return step->pace == ONCE ? plan->layout.copies : (double)s->flow->units / (double)s->share;
}

/* What a move or a sum carries for one copy. */
static inline double step_bytes(const struct schedule *s, const struct step *step)
{
    const struct site *site = &s->sites[step->sites[step->place < 0 ? FROM : TO]];
    double bytes = (double)held_bytes(s, site);
    return step->pace == ONCE ? bytes : bytes * (double)s->share / (double)s->flow->units;
}

#endif
