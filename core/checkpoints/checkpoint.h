/* A checkpoint: one safetensors file of the saved state, with checksums. docs/checkpoints.md gives
 * the format. */
#ifndef CORE_CHECKPOINTS_CHECKPOINT_H
#define CORE_CHECKPOINTS_CHECKPOINT_H

#include "../loader/device.h"

#include <trainhost/safetensors.h>

/* Where a run stands. With the state, it is all that a resume needs. */
struct position {
    int64_t step; /* updates done */
    int64_t optimizer_step, schedule_step;
    int64_t epoch, epoch_offset; /* the next sample, in that epoch's order */
    int64_t epoch_samples;
    int64_t first_step, first_epoch; /* where this model_dir's training began */
    int64_t end_step;
    int64_t micro_batch_size;
};

struct checkpoint_facts {
    struct position position;
    const char *model; /* the plugin's own name */
    uint64_t data_fingerprint;
    th_config *params;
};

struct checkpoint {
    th_safetensors file;
    bool open;
    bool foreign; /* plain safetensors: weights, and no facts */
    const char *writer_version;
    struct checkpoint_facts facts;
    const char *missing; /* a tensor that the checksums list and the file lacks, or null */
};

enum {
    STATE_MODEL = 1 << 0,
    STATE_OPTIMIZER = 1 << 1,
    STATE_SCHEDULE = 1 << 2,
    STATE_DATA = 1 << 3,
    STATE_STEP = 1 << 4,
    STATE_ALL = (1 << 5) - 1
};

/* ---- write.c */

/* Atomic and synced. Refuses state that holds a NaN or infinity. */
th_status checkpoint_write(const char *path, const struct device *device, const th_job *job,
                           const struct checkpoint_facts *facts, th_error *error);

/* ---- read.c */

/* Opens a file and verifies all of it. After a failure it is closed. */
th_status checkpoint_open(struct checkpoint *checkpoint, const char *path, th_error *error);
/* Opens a folder's newest good checkpoint, warning of damaged ones. If the folder has no
 * checkpoints at all, this succeeds and `checkpoint` is not open. */
th_status checkpoint_open_newest(struct checkpoint *checkpoint, const char *model_dir,
                                 th_error *error);
/* A file, or a folder's newest: CHECKPOINT as the commands take it. */
th_status checkpoint_open_any(struct checkpoint *checkpoint, const char *path, th_error *error);
void checkpoint_close(struct checkpoint *checkpoint);

/* ---- restore.c */

/* The load_checkpoint_states key, as STATE_ bits. */
th_status checkpoint_read_states(const th_config *run, unsigned *states, th_error *error);
/* Checks that the checkpoint's tensors are the job's, in the groups that `states` picks. */
th_status checkpoint_match(const struct checkpoint *checkpoint, const th_job *job, unsigned states,
                           bool strict, th_error *error);
/* Gives each state its value: from a checkpoint that matches, or else its initial one. `checkpoint`
 * need not be open. */
th_status checkpoint_restore(const struct checkpoint *checkpoint, unsigned states,
                             const struct device *device, const th_job *job, uint64_t seed,
                             th_error *error);
/* Hands the checkpoint's assets to the host. */
th_status checkpoint_restore_assets(const struct checkpoint *checkpoint, th_error *error);

#endif
