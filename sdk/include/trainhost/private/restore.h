/* Giving the state on a device its values: from a checkpoint, a published model, another device, or
 * the initializers. */
#ifndef TRAINHOST_PRIVATE_RESTORE_H
#define TRAINHOST_PRIVATE_RESTORE_H

#include <trainhost/checkpoint.h>
#include <trainhost/private/device.h>

/* ---- From a checkpoint or a published model */

/* What load_checkpoint_states can name. */
enum {
    STATE_MODEL = 1 << 0,
    STATE_OPTIMIZER = 1 << 1,
    STATE_SCHEDULE = 1 << 2,
    STATE_DATA = 1 << 3,
    STATE_STEP = 1 << 4,
    STATE_ALL = (1 << 5) - 1
};

enum match {
    MATCH_LOOSE,  /* missing and extra tensors are warnings */
    MATCH_SUBSET, /* extra tensors are warnings */
    MATCH_START,  /* only adapters, or a published model's weights, may be missing */
    MATCH_WHOLE,
    /* As whole, for a job built from the checkpoint's own params to use its model. That lacks any
     * weights that the objective added for training. */
    MATCH_USE
};

/* Whether it was trained with LoRA. Frozen weights do not tell, as an objective may freeze some. */
static inline bool th_has_adapters(const th_checkpoint *checkpoint)
{
    return th_config_get(th_config_get(checkpoint->facts.params, "model"), "lora_params") != NULL;
}

/* Checks that the checkpoint's tensors are the job's, in the groups that `states` picks. */
TH_API th_status th_checkpoint_match(const th_host *host, th_checkpoint *checkpoint,
                                     const th_built *built, unsigned states, enum match match,
                                     th_error *error);
/* Call it before the job goes, if the checkpoint is to stay open. */
TH_API void th_checkpoint_unmatch(th_checkpoint *checkpoint);
/* All of a weight as fp32: from a checkpoint that matches, or else its initial value. */
TH_API th_status th_checkpoint_read_weight(const th_checkpoint *checkpoint, const th_state *state,
                                           uint64_t seed, float *values, th_error *error);
/* Gives each state its value: from a checkpoint that matches, or else its initial one. `checkpoint`
 * need not be open. */
TH_API th_status th_checkpoint_restore(const th_host *host, const th_checkpoint *checkpoint,
                                       unsigned states, const struct device *device,
                                       const th_job *job, uint64_t seed, th_error *error);
/* Adds a published model to TH_ANCESTORS_ASSET, the list of those that the weights descend from. */
TH_API th_status th_add_ancestor(const th_host *host, uint64_t fingerprint, th_error *error);

/* Gives a state all its values, which are converted to its type on all the cores. */
th_status write_as_stored(const struct device *device, const th_job *job, int state,
                          const float *values, th_error *error);

/* ---- A model's weights, wherever they are: in a checkpoint, or on the device of a run */

struct weights {
    th_checkpoint *checkpoint; /* or null, and then the next two have them */
    const struct device *device;
    const th_job *job;
    int64_t step;
};

/* Checks that they have every weight of a job. It comes before the other two. */
TH_API th_status th_weights_match(const th_host *host, const struct weights *weights,
                                  const th_built *built, th_error *error);
/* All of one weight, as fp32. */
TH_API th_status th_weights_read(const struct weights *weights, const th_state *state,
                                 float *values, th_error *error);
/* Copies them to a loaded device. */
TH_API th_status th_weights_load(const th_host *host, const struct weights *weights,
                                 const struct device *device, const th_job *job, th_error *error);

#endif
