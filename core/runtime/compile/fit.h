/* What the ways of choosing a micro-batch share. */
#ifndef CORE_COMPILE_FIT_H
#define CORE_COMPILE_FIT_H

#include "compile.h"

/* What may be changed to save memory or time. An evaluation's set that is `auto` may always be
 * split. */
struct auto_choices {
    bool split_training, recompute;
};

/* Whether the params leave its micro-batch to us. */
bool is_auto(const struct input *input);

/* The micro-batch that the user wrote, or the largest that `auto` considers. */
int64_t first_rows(const struct compiler *compiler, const struct input *input);
/* The rows in each of the fewest equal micro-batches of at most `most` rows. */
int64_t equal_rows(const struct input *input, int64_t most);
/* After a compile of the main input alone that did not fit: no more rows than this can. */
int64_t most_rows_that_may_fit(const struct compiler *compiler);

/* Sets the KV cache's slots to those that the user wrote, or the most that are of use. */
void reset_slots(struct compiler *compiler);
/* False if they are not for the training, or else for the evaluations, to choose. */
bool halve_slots(struct compiler *compiler, bool for_training);
/* After a compile: leaves a training's cache at most half of the memory that the weights and the
 * optimizer do not take. The micro-batch has no say, so a resume comes to the same. True if there
 * are fewer slots now. */
bool limit_slots(struct compiler *compiler);

/* The quickest way to learn whether fit_job would succeed: it may leave a slower choice. */
th_status fit_quickly(struct compiler *compiler, th_error *error);

/* Sets the main input's micro-batch, and `recomputes`, to those with the best modelled time, or to
 * the most frugal if nothing fits. The job is still to be compiled. To explore is to try sizes down
 * to one row, and log them. */
th_status choose_fastest(struct compiler *compiler, struct auto_choices may, bool explores,
                         th_error *error);

#endif
