/* Choosing the mode and the count of replicas. */
#ifndef BACKENDS_WSE_COMPILER_H
#define BACKENDS_WSE_COMPILER_H

#include "../common/sim/cache.h"
#include "plan.h"

enum mode { PIPELINE, STREAMING, MODES, AUTO = MODES };

struct request {
    struct wafer wafer;
    enum mode mode;
    int systems;
    int replicas; /* -1 for the best number */
    int parcel_tokens;
};

/* The search's result. The cache keeps it, and the kernels' rectangles after it. */
struct verdict {
    enum mode mode;
    int copies;
    int most_replicas;              /* that fit, if those asked for do not */
    struct outcome outcomes[MODES]; /* zeros for a mode that was not tried */
};

/* Starts zeroed, and must not move. */
struct compiled {
    th_arena arena;
    struct flows flows;
    struct verdict verdict;
    struct plan plan;
    bool cached;
};

/* A job that does not fit is no failure, and one that does is verified. `cache` may be null; `key`
 * stands for the wafer. The request and the job must outlive the result. */
th_status compile_job(const struct request *request, const th_job *job, struct cache *cache,
                      struct cache_key key, struct compiled *compiled, th_error *error);
void compiled_free(struct compiled *compiled);

/* Its layout, and its placement if it has one. */
th_status verify_plan(const struct plan *plan, th_error *error);

#endif
