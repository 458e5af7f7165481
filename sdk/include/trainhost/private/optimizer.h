/* The `optimizer` section: update rules as graphs, groups of weights, and learning rates. */
#ifndef TRAINHOST_PRIVATE_OPTIMIZER_H
#define TRAINHOST_PRIVATE_OPTIMIZER_H

#include <trainhost/model.h>
#include <trainhost/private/sharing.h>

TH_API const th_key th_optimizer_keys[];
TH_API const th_key th_schedule_keys[];

/* Checks the section against both tables and for all that they cannot express, and adds its rule's
 * defaults. The other calls need it to have passed. `model` is null if there is none to check by.
 */
TH_API th_status th_optimizer_check(th_arena *arena, th_config *optimizer,
                                    const th_model_info *model, const th_host *host,
                                    th_error *error);

/* The output that holds the gradients' L2 norm, before clipping. */
#define TH_GRAD_NORM_OUTPUT "grad_norm"

/* How its state can be divided among processes. */
TH_API th_sharding th_optimizer_sharding(const th_config *optimizer);

/* Adds the collectives, clipping and the update. It fails if the section's patterns do not fit the
 * weights; other faults stay in the graph. */
TH_API th_status th_optimizer_build(th_graph *g, const th_config *optimizer,
                                    const th_model_info *model, th_gradients gradients,
                                    th_sharing sharing, th_error *error);

/* When an update comes. The counts differ if only one of them was loaded from a checkpoint. */
typedef struct th_update_time {
    int64_t updates_done;
    int64_t schedule_step, schedule_end; /* the schedule's steps so far, and when the run ends */
} th_update_time;

/* A checked section, in the form that steps use. It lives in the arena, and points into the
 * section.
 */
typedef struct th_schedule th_schedule;
TH_API th_status th_schedule_read(th_arena *arena, const th_config *optimizer,
                                  const th_schedule **schedule, th_error *error);

/* Writes the inputs that the update added. */
TH_API void th_optimizer_feed(const th_schedule *schedule, const th_program *program, void *inputs,
                              th_update_time when);

/* The rate to report: that of weights with no tag or scale, or else of the first scheduler. */
TH_API double th_learning_rate(const th_schedule *schedule, th_update_time when);
/* The highest of that rate and every other group's. */
TH_API double th_highest_rate(const th_schedule *schedule, th_update_time when);

typedef struct th_rates {
    double lowest, highest;
} th_rates;

/* Of th_highest_rate, over `steps` steps from `first` on, in a schedule that ends at `end`. */
TH_API th_rates th_probe_rates(const th_schedule *schedule, int64_t first, int64_t steps,
                               int64_t end);

#endif
