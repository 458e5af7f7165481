/* Where a run starts and ends. Running a command again never loses work. */
#ifndef CORE_START_START_H
#define CORE_START_START_H

#include "../compile/compile.h"

#include <trainhost/private/run_start.h>

struct best {
    const char *metric; /* null unless the run keeps a best checkpoint */
    bool rises;         /* higher is better */
    int set;            /* the first evaluation set that has the metric */
    int64_t patience;   /* early_stopping_patience, or 0 */
    bool known, unsaved;
    double value;
    th_position position;
    bool has_baseline;
    double baseline; /* the metric before the first step */
};

/* How far a run has come: set at its start, and advanced by its loop. It travels to the other
 * processes as bytes, but for the best's metric. */
struct progress {
    th_position position;
    bool evaluation_due; /* at this step, and not yet done */
    bool ending_due; /* the run that wrote the source was cut off before it pruned and reported */
    bool starts_afresh; /* no earlier results in model_dir lead up to this training */
    bool baseline_due;  /* the evaluation before its first step, which is not yet done */
    bool weights_moved; /* a step of this training has had a rate above 0 */
    struct best best;
};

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
/* Gives the loaded device its state. */
th_status load_source(struct start *start, th_error *error);
void log_source(const struct start *start);
/* Moves aside the checkpoints that this training is about to replace. */
th_status set_old_checkpoints_aside(const struct start *start, th_error *error);

/* ---- starting_weights.c */

/* Lets the task's objective look at the weights that a new training with LoRA starts from. It may
 * refuse them, or have more rows trained, so this comes before compiling. All ranks call it. */
th_status check_starting_weights(const struct start *start, th_error *error);

/* ---- position.c */

/* Checks the source against the job and the data, and sets the position. */
th_status plan_start(struct start *start, th_error *error);
/* An objective may take several steps on each batch. The second gives how many of those lie behind
 * `at`, whose place in the data moves on only after the last. */
int64_t steps_per_batch(const th_learner *learner);
int64_t repeats_done(const th_learner *learner, const th_position *at);
/* The steps that training has still to take, or else the batches of one evaluation. -1 if a dry run
 * lacks what would tell. */
int64_t batches_left(const struct start *start);
/* Refuses a rerun that has no step left, if its settings would have given another result. */
th_status check_finished_run(const struct start *start, th_error *error);

/* ---- best.c */

/* Finds the metric, and on a resume the best value so far. All processes call it. */
th_status best_start(struct start *start, th_error *error);
const struct input *best_set(const struct best *best, const struct inputs *inputs);
void best_consider(struct progress *progress, const th_evaluation *result);
/* Whether early_stopping_patience has run out. */
bool stops_early(const struct progress *progress);
void best_log(const struct progress *progress, const char *model_dir);

#endif
