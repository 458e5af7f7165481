/* Where a run starts and ends. Running a command again never loses work. */
#ifndef CORE_START_START_H
#define CORE_START_START_H

#include "../compile/compile.h"
#include "progress.h"

#include <trainhost/private/run_start.h>

/* What is checked against the source, and set from it. Only the chief does that. */
struct start {
    const struct settings *settings;
    struct origin *origin;
    const th_learner *learner;
    const struct inputs *inputs;
    struct compiler *compiler;
    struct progress *progress;

    unsigned states; /* what the run takes from the source */
    bool new_head;   /* the source is of another task on the same trunk */
};

/* ---- source.c */

/* The run as it stands now, for the SDK's comparisons with checkpoints. */
th_run_start describe_start(const struct start *start);
/* Checks that the origin's choice suits the model, or opens the published model to start from. */
th_status open_source(struct start *start, th_error *error);
/* Downloads a published source's weights. That takes long, so the data is checked first. */
th_status fetch_source(const struct start *start, th_error *error);
/* Lets the task's objective refuse the weights that a new training starts from. */
th_status check_starting_weights(const struct start *start, th_error *error);
/* Gives the loaded device its state. */
th_status load_source(struct start *start, th_error *error);
void log_source(const struct start *start);
/* Moves aside the checkpoints that this training is about to replace. */
th_status make_way(const struct start *start, th_error *error);

/* ---- position.c */

/* Checks the source against the job and the data, and sets the position. */
th_status plan_start(struct start *start, th_error *error);
/* The steps that training has still to take, or else the batches of one evaluation. -1 if a dry run
 * lacks what would tell. */
int64_t batches_left(const struct start *start);
/* Refuses a rerun that has no step left, if its settings would have given another result. */
th_status check_finished_alike(const struct start *start, th_error *error);

/* ---- best.c */

/* Finds the metric, and on a resume the best value so far. All processes call it. */
th_status best_start(struct start *start, th_error *error);

#endif
