/* A training, one step at a time. All processes make the same calls. */
#ifndef CORE_LOOP_TRAIN_H
#define CORE_LOOP_TRAIN_H

#include "saving.h"

/* Starts zeroed, but for the loop, which its saver needs too. */
struct trainer {
    struct loop *loop;
    struct saver saver;
    struct batches *batches;
    const struct batch *batch; /* that of the last step, which an objective may take again */
    struct meter meter;
    th_progress latest;                           /* of the last step that has finished */
    th_named_number metrics[TH_MAX_STEP_METRICS]; /* of `latest` */
    int64_t first_step, saved_step;               /* of this process */
    bool has_checkpoint;                          /* model_dir has that of saved_step */
    double saved_at;
};

/* Does all that comes before the first step, such as the baseline evaluation. */
th_status trainer_begin(struct trainer *t, th_error *error);
bool trainer_has_steps(const struct trainer *t);
/* Queues a step, and does the checkpoint and the evaluation that are due after it. */
th_status trainer_step(struct trainer *t, th_error *error);
/* Waits until the device has finished every step. */
th_status trainer_wait(struct trainer *t, th_error *error);
/* An evaluation and a checkpoint that the params do not ask for. */
th_status trainer_evaluate(struct trainer *t, th_error *error);
th_status trainer_save(struct trainer *t, th_error *error);
/* Waits, and saves the steps that no checkpoint has. */
th_status trainer_end(struct trainer *t, th_error *error);
/* Waits for the last checkpoint's file. Call it even after a failure. */
th_status trainer_close(struct trainer *t, th_error *error);

#endif
