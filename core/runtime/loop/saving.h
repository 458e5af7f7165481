/* A training's checkpoints. At most one is being written, so they reach the disk in order. */
#ifndef CORE_LOOP_SAVING_H
#define CORE_LOOP_SAVING_H

#include "loop.h"

#include <trainhost/private/model_dir.h>
#include <trainhost/private/save.h>

enum save { SAVE_NEWEST, SAVE_BEST };

/* Starts zeroed, but for the loop. */
struct saver {
    struct loop *loop;
    th_pruner pruner;
    th_frozen_file frozen; /* zeroed until model_dir has it */
    th_async_writer async;
    /* Of the last save. */
    enum save kind;
    int64_t step;
    bool goes_on, clears_pending;
};

/* Call it when a save is coming, after which training will go on. */
void saver_prepare(struct saver *s);
/* The queue must be empty, so that every step so far is known to be finite. If training `goes_on`,
 * the file may be finished later. */
th_status saver_save(struct saver *s, enum save kind, bool goes_on, th_error *error);
/* If a file has been finished meanwhile: logs and reports it, and prunes. */
th_status saver_poll(struct saver *s, th_error *error);
/* The same, but it waits for the file. */
th_status saver_wait(struct saver *s, th_error *error);
/* Clears the marker of a pending evaluation, once any best checkpoint that it found is on disk. */
th_status saver_clear_pending(struct saver *s, th_error *error);
/* Waits for the last file. */
th_status saver_close(struct saver *s, th_error *error);

#endif
