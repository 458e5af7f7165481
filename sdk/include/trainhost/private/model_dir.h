/* What a training does to its model_dir, besides writing checkpoints. */
#ifndef TRAINHOST_PRIVATE_MODEL_DIR_H
#define TRAINHOST_PRIVATE_MODEL_DIR_H

#include <trainhost/checkpoint.h>

/* ---- The lock, which lets one training at a time use the folder */

typedef struct th_open_folder {
    int descriptor;
    const char *path; /* leads to it even if it is renamed */
    const char *name; /* for messages */
} th_open_folder;

/* The lock lasts until it is released, or the process ends. Taking it also deletes the half-written
 * files of a run that was killed. `lock` gets a file descriptor. */
TH_API th_status th_lock_model_dir(const th_host *host, th_open_folder folder, int *lock,
                                   th_error *error);
TH_API void th_unlock_model_dir(const char *model_dir, int lock);

/* ---- replaced/, which keeps what a new training would otherwise overwrite */

/* Gives a checkpoint a second name in a new folder there, where nothing deletes it. */
TH_API th_status th_back_up_checkpoint(const th_host *host, const char *model_dir, int64_t step,
                                       th_error *error);
/* Moves checkpoints from step `from` on, and if asked the best, into a new folder there, with a
 * copy of metrics.jsonl and links to the frozen weights. From step 0, that copy is made even if
 * there are no checkpoints. */
TH_API th_status th_set_checkpoints_aside(const th_host *host, const char *model_dir, int64_t from,
                                          bool with_best, th_error *error);

/* ---- Pending work. It comes after a checkpoint, so the checkpoint cannot show whether it was
 * done. A marker file tells a resumed run. */

enum pending {
    PENDING_EVALUATION, /* of that step */
    PENDING_ENDING /* of a run that is to end at that step: pruning, and closing the reporters */
};

/* Step -1 clears the marker. */
TH_API th_status th_mark_pending(const char *model_dir, enum pending work, int64_t step,
                                 th_error *error);
TH_API th_status th_find_pending(const char *model_dir, enum pending work, int64_t step,
                                 bool *found, th_error *error);

/* ---- max_checkpoints: deleting all of a training's checkpoints but the newest */

/* It remembers the folder's checkpoints, so a save costs the same however many there are. It starts
 * zeroed, but for the first three. */
typedef struct th_pruner {
    const char *model_dir;
    int64_t keep;   /* 0 keeps all */
    int64_t spared; /* the step of a checkpoint that is never deleted, or -1 */

    th_arena arena;
    th_checkpoint_list list;
    int deleted; /* how many of the list, from its start */
    int room;    /* for steps to be added to the list; with none, the folder is listed again */
} th_pruner;

/* Call it after each save, with its step. */
TH_API th_status th_prune_checkpoints(const th_host *host, th_pruner *pruner, int64_t saved,
                                      th_error *error);
TH_API void th_pruner_free(th_pruner *pruner);
/* The step of the checkpoint that is this open file, or -1. */
TH_API th_status th_step_of_file(const th_host *host, const char *model_dir, int file,
                                 int64_t *step, th_error *error);

/* ---- The mode eval_all */

typedef struct th_checkpoint_paths {
    const char *origin, **names;
    int count;
} th_checkpoint_paths;

/* The file `given` or those in that folder; else those that match the patterns; else model_dir's.
 * The first two may be null. Fails if there are none. */
TH_API th_status th_find_checkpoints(const th_host *host, th_arena *arena, const char *given,
                                     const th_config *patterns, const char *model_dir,
                                     th_checkpoint_paths *all, th_error *error);

#endif
