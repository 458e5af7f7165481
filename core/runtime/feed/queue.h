/* Batches in flight on the device. A batch goes as micro-batches; its results are handed on, in
 * order, once the device has finished the last. The host waits only when it has no ticket
 * left, or is told to. */
#ifndef CORE_FEED_QUEUE_H
#define CORE_FEED_QUEUE_H

#include "batches.h"

#include <trainhost/private/device.h>
#include <trainhost/private/optimizer.h>
#include <trainhost/private/rollouts.h>
#include <trainhost/reporter.h>

/* ---- queue.c */

/* A piece of this process's part of a batch. */
struct micro_batch {
    th_micro_batch rows; /* for th_fill_inputs */
    const struct input *input;
    const int64_t *samples;  /* of each row in this process's part */
    const struct size *size; /* the smallest that holds it */
    bool last;
    double flops;        /* of the batch, up to the end of this */
    int64_t taken;       /* the micro-batches so far, with this one */
    const th_cuts *cuts; /* null unless the objective has made the samples */
};

/* Stands before the first. `number` is the step, or the batch of an evaluation. */
struct micro_batch micro_batches_of(const struct input *input, const struct batch *batch,
                                    uint64_t seed, int64_t number);
/* False after the last. Every process has as many, even if its last has only padding. */
bool next_micro_batch(struct micro_batch *m);

enum { MAX_RESULTS = 32 };

struct outcome;
typedef th_status outcome_function(void *context, const struct outcome *outcome, th_error *error);

struct measure {
    double sum, weight;
};

/* What the caller knows of a batch before it runs. */
struct submission {
    int64_t number; /* the step, or the batch of an evaluation */
    th_update_time when;
    double learning_rate;
    outcome_function *done;
    void *context;
    double epoch;   /* how many are done after this step */
    int64_t tokens; /* in this process's rows */
    int64_t repeat; /* as in th_step */
    /* Or null. Set if the step fails on every process alike, and before its update. */
    bool *stopped_cleanly;
    th_showcase *showcase; /* takes the completions that the objective shows; or null */

    /* Set by step_submit. */
    int64_t rows;                              /* of the global batch, as it was read */
    struct measure measures[MAX_STEP_METRICS]; /* by th_objective_info.metrics */
};

struct outcome {
    struct submission submission;
    const th_program *program;
    int64_t rows, tokens; /* of all the processes */
    double flops;         /* the model's, over all the micro-batches */
    /* By the program's outputs: the sum over micro-batches, and the total of its weights field. */
    double values[MAX_RESULTS], weights[MAX_RESULTS];
    double loss, grad_norm;
    th_expert_load expert_load; /* zeros unless the program has that output */
};

struct queue;

th_status queue_create(const struct inputs *inputs, const struct device *device, const th_job *job,
                       struct queue **queue, th_error *error);
/* Close the device first: it may still hold the queue's blocks. */
void queue_free(struct queue *queue);

/* Queues the loss on each micro-batch that follows `m`. Their rows are copied. */
th_status queue_submit(struct queue *queue, struct micro_batch m, struct submission submission,
                       th_error *error);
/* Runs one program after all that is queued. Its outputs are valid until the next call. */
th_status queue_run_now(struct queue *queue, int program, const th_micro_batch *rows,
                        const char **outputs, th_error *error);
/* Runs this process's requests on the present weights. Nothing may be queued. */
th_status queue_generate(struct queue *queue, const th_open_tokenizer *tokenizer,
                         const th_requests *requests, th_arena *arena, th_completion *completions,
                         th_error *error);
/* Hands on what has finished; with `all`, waits for everything. */
th_status queue_collect(struct queue *queue, bool all, th_error *error);

/* ---- prompts.c */

/* As th_scheduler_run. Each process generates its part, and gets all the completions. */
th_status generate_all(struct queue *queue, const struct input *input, th_requests all,
                       th_arena *arena, th_completion *completions, th_error *error);

/* ---- step.c */

/* Runs any passes that the objective asks for, and queues the loss. The batch is copied, so it may
 * go at once. */
th_status step_submit(struct queue *queue, const th_job *job, const struct inputs *inputs,
                      const struct input *input, const struct batch *batch,
                      struct submission submission, th_error *error);
/* Runs one of the objective's passes on each micro-batch, apart from any step. */
th_status step_run_pass(struct queue *queue, const th_job *job, const struct inputs *inputs,
                        const struct input *input, const struct batch *batch, int pass,
                        const th_binding *bindings, th_error *error);

#endif
