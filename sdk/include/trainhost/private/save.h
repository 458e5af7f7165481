/* Writing the state on a device as a checkpoint. Each file appears whole and synced, or not at all.
 * State that holds a NaN or an infinity is refused. */
#ifndef TRAINHOST_PRIVATE_SAVE_H
#define TRAINHOST_PRIVATE_SAVE_H

#include <pthread.h>
#include <stdatomic.h>
#include <trainhost/checkpoint.h>
#include <trainhost/private/device.h>

/* Bytes that a plugin has asked the host to keep, such as a tokenizer. */
struct asset {
    const char *name;
    const void *data;
    size_t bytes;
    struct asset *next;
};

/* What goes into a checkpoint. */
typedef struct th_checkpoint_content {
    const struct device *device;
    const th_job *job;
    const struct asset *assets;
    const th_checkpoint_facts *facts;
} th_checkpoint_content;

TH_API th_status th_checkpoint_write(const char *path, th_checkpoint_content content,
                                     th_error *error);

typedef struct th_frozen_file {
    th_text name;
    int format;
} th_frozen_file;

/* Frozen weights are stored once, beside the checkpoints. This makes sure that the folder has their
 * file, which may share its bytes with another run's. With the kind TH_STATE_WEIGHT, it freezes the
 * trained weights' present values in the same way. */
TH_API th_status th_checkpoint_write_frozen(const char *folder, const struct device *device,
                                            const th_job *job, th_state_kind kind,
                                            th_frozen_file *file, th_error *error);

/* ---- Asynchronous checkpointing: the state is copied to a staging buffer in host memory, and a
 * thread writes the file from there while training goes on. That thread never calls the backend. */

/* Starts zeroed. */
typedef struct th_async_writer {
    bool writing;     /* a file has been begun, and not yet waited for */
    atomic_bool done; /* waiting for it would not block */

    bool prepared, prefaulting;
    pthread_t thread; /* it prefaults the buffer, or writes */
    char *staging;
    int64_t staging_bytes;
    struct writer *writer;
    th_path path;
    th_error error;
} th_async_writer;

/* For a save that is sure to come: allocates the staging buffer, and prefaults it on the thread. */
TH_API void th_async_prepare(const th_host *host, th_async_writer *async, const th_job *job);
/* As th_checkpoint_write, but it returns once the state is copied, with `writing` set. If the state
 * is small, or this machine has no memory for a copy, it writes the file before it returns. */
TH_API th_status th_async_write(const th_host *host, th_async_writer *async, const char *path,
                                th_checkpoint_content content, th_error *error);
/* Waits for the file, if one is being written. */
TH_API th_status th_async_wait(th_async_writer *async, th_error *error);
TH_API void th_async_free(th_async_writer *async);

#endif
