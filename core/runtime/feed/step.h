/* What step.c and rollout.c share: the core's side of a th_step. */
#ifndef CORE_FEED_STEP_H
#define CORE_FEED_STEP_H

#include "queue.h"

struct step {
    th_step public;
    struct step *self; /* the objective has only a pointer to const */
    struct queue *queue;
    const th_job *job;
    const th_learner *learner;
    struct micro_batch before_first;
    struct submission submission;
    bool submitted; /* pass 0 has been queued */
    th_arena arena; /* lasts for the step */
};

static inline struct step *step_of(const th_step *public)
{
    return ((const struct step *)public)->self;
}

/* Fills in the part of `public` that is for an objective that rolls out. */
th_status offer_rollouts(struct step *step, th_error *error);

#endif
