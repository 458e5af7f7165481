/* The output of an objective's pass `on_starting_weights`, for each sample. Every process has all
 * of them, and makes the same calls. */
#ifndef CORE_FEED_REFERENCE_H
#define CORE_FEED_REFERENCE_H

#include "queue.h"

#include <trainhost/private/reference.h>

struct reference {
    const struct inputs *inputs;
    const struct device *device;
    const th_job *job;
    struct queue *queue;
    int pass;
    th_sample_cache outputs;
    th_text file;   /* of the trained weights as they started; or "" */
    th_text frozen; /* the source's file of the other weights; or "" */

    /* The trained weights as they started, and room for them as they are. Both are null unless
     * outputs are computed as the batches come. */
    char *starting, *present;

    /* For the batch at hand. */
    uint64_t *keys, *gathered_keys;
    th_binding bindings[2];
    th_arena arena;
};

/* Sets inputs->reference, if the objective has such a pass and an input runs it. */
th_status reference_create(struct inputs *inputs, const struct device *device, const th_job *job,
                           struct queue *queue, th_error *error);
void reference_free(struct reference *r);

/* Whether the input's loss takes the output. `r` may be null. */
bool reference_serves(const struct reference *r, const struct input *input);
/* Makes this the batch at hand, and says whether the outputs of all its samples are known. */
th_status reference_look_up(struct reference *r, const struct input *input,
                            const struct batch *batch, bool *known, th_error *error);
/* Computes those of the batch at hand. The device must have the starting weights. */
th_status reference_compute(struct reference *r, const struct input *input,
                            const struct batch *batch, th_error *error);
/* Copies the starting weights from the device, so that reference_bind can compute what it lacks. */
th_status reference_hold_weights(struct reference *r, th_error *error);
/* Gives the bindings for the batch's loss, which last until the next call. */
th_status reference_bind(struct reference *r, const struct input *input, const struct batch *batch,
                         const th_binding **bindings, th_error *error);
/* Gives the outputs so far to the next checkpoint. With a null `r`, checkpoints get none. */
th_status reference_keep(const struct reference *r, th_error *error);

#endif
