/* Reading a checkpoint: one safetensors file of saved state, with checksums. A published model's
 * folder can stand in for one. The manual's internals give the format. */
#ifndef TRAINHOST_CHECKPOINT_H
#define TRAINHOST_CHECKPOINT_H

#include <trainhost/format.h>
#include <trainhost/hub.h>
#include <trainhost/safetensors.h>

/* The newest. A file has the oldest format that can hold it: 2 adds fp16 and quantised tensors. */
#define TH_CHECKPOINT_FORMAT 2

/* Where a run stands. With the state, it is all that a resume needs. */
typedef struct th_position {
    int64_t step; /* updates done */
    int64_t optimizer_step, schedule_step;
    int64_t epoch, epoch_offset; /* the next sample, in that epoch's order */
    int64_t epoch_samples;
    int64_t first_step, first_epoch; /* where this model_dir's training began */
    int64_t end_step;
    int64_t micro_batch_size, recompute, processes; /* what `auto` chose, and for how many */
    int64_t evaluations; /* in this model_dir, with this step's if it has one */
    TH_RESERVED(8);
} th_position;

typedef struct th_checkpoint_facts {
    th_position position;
    const char *model; /* the plugin's own name */
    uint64_t data_fingerprint;
    th_config *params;
    const char *frozen; /* the name of the file beside it that has the frozen weights, or null */
    /* In checkpoint_best.mdl: what it was chosen by, and the evaluation data's fingerprint. */
    const char *best_metric;
    double best_value;
    uint64_t best_fingerprint;
    uint64_t best_samples; /* the fingerprint of the samples evaluated; 0 from release 0.1 */
    int64_t format;        /* to write one: that of its frozen weights, or 0 */
    TH_RESERVED(7);
} th_checkpoint_facts;

/* Starts zeroed, and can be closed at any time. */
typedef struct th_checkpoint {
    const char *path;
    th_safetensors file, frozen;
    bool open;
    bool foreign; /* plain safetensors or a published model: weights, and no position */
    const char *writer_version;
    th_checkpoint_facts facts;
    const char *missing; /* a tensor that the checksums list and the file lacks, or null */

    /* Set by whoever matches it to a job. */
    bool misshapen;       /* a weight has another shape */
    const char *unwanted; /* tensors whose names start so count as neither there nor missing */

    /* For a published model. */
    const th_format_table *format;
    const char *folder;
    th_published published;
    th_import *import; /* once it has been matched */
    uint64_t fingerprint;
    TH_RESERVED(16);
} th_checkpoint;

/* ---- Opening. After a failure the checkpoint is closed. */

/* Opens a file, and verifies all of it. */
TH_API th_status th_checkpoint_open(const th_host *host, th_checkpoint *checkpoint,
                                    const char *path, th_error *error);
/* A folder's newest good checkpoint, with a warning for each damaged one after it. If the folder
 * has no checkpoints at all, this succeeds and `checkpoint` is not open. */
TH_API th_status th_checkpoint_open_newest(const th_host *host, th_checkpoint *checkpoint,
                                           const char *model_dir, th_error *error);
/* The same, but a damaged newest checkpoint is a failure. */
TH_API th_status th_checkpoint_open_very_newest(const th_host *host, th_checkpoint *checkpoint,
                                                const char *model_dir, th_error *error);
/* A published model's folder or address, with these TH_PART_ bits of it downloaded. */
TH_API th_status th_checkpoint_open_published(const th_host *host, th_checkpoint *checkpoint,
                                              const char *address, th_wish wish, unsigned parts,
                                              th_error *error);
/* Whatever a user may name: a file, a model_dir (its best or newest), or a published model. */
TH_API th_status th_checkpoint_open_any(const th_host *host, th_checkpoint *checkpoint,
                                        const char *path, th_error *error);
/* Quickly: verifies only the facts and the assets of a file, or of a folder's newest, or if asked
 * its best. The checkpoint stays closed unless trainhost wrote it and it is good so far. */
TH_API void th_checkpoint_peek(const th_host *host, th_checkpoint *checkpoint, const char *path,
                               bool best);
TH_API void th_checkpoint_close(th_checkpoint *checkpoint);

/* Hands the checkpoint's assets to the host. */
TH_API th_status th_checkpoint_restore_assets(const th_host *host, const th_checkpoint *checkpoint,
                                              th_error *error);

/* ---- Folders */

TH_API th_path th_checkpoint_path(const char *model_dir, int64_t step);
TH_API th_path th_best_checkpoint_path(const char *model_dir);

typedef struct th_checkpoint_list {
    int count;
    int64_t *steps; /* rising */
} th_checkpoint_list;

/* A folder that does not exist has none. Another trainer's files do not count. */
TH_API th_status th_list_checkpoints(const th_host *host, th_arena *arena, const char *model_dir,
                                     th_checkpoint_list *list, th_error *error);
/* The highest step among them, or -1. */
TH_API int64_t th_newest_step(const th_host *host, const char *model_dir);
/* Refuses a folder in which another trainer has a checkpoint of a step from `first` to `last`. */
TH_API th_status th_refuse_foreign_checkpoints(const th_host *host, const char *folder,
                                               int64_t first, int64_t last, th_error *error);

/* Whether a training has begun in the folder. */
TH_API bool th_holds_training(const th_host *host, const char *model_dir);
/* The format of the published model in a folder, or null. */
TH_API const th_format_table *th_format_of(const th_host *host, const char *folder);

#endif
