/* The checkpoint or published model that a run starts from. It is chosen before the model and the
 * data are created, since it gives them an architecture, a tokenizer and labels. */
#ifndef CORE_ORIGIN_ORIGIN_H
#define CORE_ORIGIN_ORIGIN_H

#include "../params/settings.h"

#include <trainhost/checkpoint.h>
#include <trainhost/private/learner.h>

struct origin {
    /* Set these first. `source` is zeroed, or else open, and is then the choice. */
    const struct settings *settings;
    th_checkpoint *source; /* only the chief opens it */

    th_error problem; /* why the choice could not be opened, to be reported once the log is open */
    bool own_failed;  /* that was model_dir's */
    bool resumed;     /* the source is model_dir's own newest, and of this stage */
    int64_t newest_step; /* in model_dir, when the choice was made */

    /* All processes know the rest. */
    const char *path;  /* of the checkpoint whose assets the host holds, or null */
    th_config *params; /* those in that checkpoint */
    bool own;          /* it is model_dir's */
    /* Its run began under release 0.1. Until it is resumed, its data's fingerprint is that
     * release's too. */
    bool from_first_release, has_first_fingerprint;
    bool missing; /* a dry run lacks the pretrained model or a tokenizer */
};

/* ---- origin.c */

/* Finds the checkpoint, and hands its assets to the host. It stays open if the run `loads` weights.
 * A model that is named by model.pretrained or by an address is opened later. */
th_status origin_choose(struct origin *origin, bool loads, th_error *error);
/* How many stages of a list model_dir's checkpoint is ahead of this run. */
int64_t origin_stages_ahead(const struct origin *origin);
/* Whether that checkpoint was written with the same value for a key. */
bool origin_has_same(const struct origin *origin, const th_config *section, const char *key);

/* ---- published.c */

/* Finds the model and the objective, and applies the preset or the pretrained model's keys. */
bool learner_find(th_learner *learner, struct origin *origin, th_error *error);
/* Reports a file that a key names and that cannot be read. A dry run goes on if it is missing. */
void origin_report(struct origin *origin, const th_config *section, const char *key,
                   const th_error *problem, th_error *error);

#endif
