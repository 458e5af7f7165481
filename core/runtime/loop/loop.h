/* Running a compiled job: evaluations, and what the training shares with them. */
#ifndef CORE_LOOP_LOOP_H
#define CORE_LOOP_LOOP_H

#include "../feed/queue.h"
#include "../start/start.h"
#include "reporters.h"

#include <trainhost/private/model_dir.h>
#include <trainhost/private/throughput.h>

/* Starts zeroed, but for the first seven. */
struct loop {
    const struct settings *settings;
    const struct origin *origin;
    const th_learner *learner;
    struct inputs *inputs;
    struct compiler *compiler;
    struct progress *progress;
    struct output_dir *dir; /* model_dir, which only the chief opens */

    struct queue *queue;
    struct reporters reporters;
    struct performance performance;
    struct {
        th_path name;
        uint64_t lineage; /* the same for the checkpoints of one training */
    } weights;            /* those that were loaded */
    bool eval_streamed;
    const th_evaluation *result; /* the last evaluation's on its first set, or null */
    const th_evaluation *judged; /* likewise, on the set that chooses the best */
    th_arena results;            /* holds those */
};

/* ---- evaluate.c */

/* On the chief: sets the evaluations' fingerprints, `weights`, `starts_afresh` and `baseline_due`.
 * `states` are those that are taken from the source. */
th_status plan_evaluations(struct loop *loop, unsigned states, th_error *error);
/* Sets `weights` from the source. */
void record_weights(struct loop *loop);

/* Names the means of what the objective's step has measured, and returns their count. */
int list_measures(const struct input *input, const struct measure *measures,
                  th_named_number *metrics);

/* One pass over each eval_input. `finished` is false if a signal cut it short. */
th_status evaluate(struct loop *loop, bool *finished, th_error *error);

/* ---- prepare_reference.c */

/* For an objective with a pass on the starting weights. Call it once the source is loaded, and
 * while it is still open. If the run `may_save`, model_dir gets a file of those weights. */
th_status prepare_reference(struct loop *loop, struct start *start, bool may_save, th_error *error);

/* ---- completing.c */

/* Generates from an evaluation's prompts, and gives the completions to its data processor. The
 * meter counts those that are done, which are all of them unless a signal came. */
th_status evaluate_prompts(struct loop *loop, const struct input *set, struct meter *meter,
                           th_showcase *showcase, th_error *error);
/* Shows the progress on a terminal. False once a signal has come. */
bool show_generation(int64_t done, int64_t all);

/* ---- eval_all.c */

/* Loads each checkpoint through `start`, and evaluates it. */
th_status evaluate_all(struct loop *loop, struct start *start, th_checkpoint_paths all,
                       th_error *error);

#endif
