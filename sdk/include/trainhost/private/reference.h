/* The reference of an objective that has a pass `on_starting_weights`: that pass's output for each
 * sample so far, and a file of the weights that the training began with, for any other sample. */
#ifndef TRAINHOST_PRIVATE_REFERENCE_H
#define TRAINHOST_PRIVATE_REFERENCE_H

#include <trainhost/private/feeding.h>
#include <trainhost/private/learner.h>
#include <trainhost/private/save.h>

/* The number of that pass, or 0 if the objective has none. */
static inline int th_reference_pass(const th_learner *l)
{
    for (int pass = 1; pass < th_pass_count(l); pass++)
        if (l->info.passes[pass - 1].on_starting_weights)
            return pass;
    return 0;
}

/* ---- data/sample_cache.c: a few bytes for each sample, found by its content */

/* Starts zeroed, but for the first. */
typedef struct th_sample_cache {
    int64_t value_bytes;
    int64_t count, capacity;
    char *records; /* each a key and its value */
} th_sample_cache;

/* Of one of this process's rows. It does not depend on the row's place or padding. */
TH_API uint64_t th_sample_key(const th_rows *rows, int64_t row, uint64_t seed);
/* The value, or null. It lasts until the cache changes. */
TH_API const void *th_cache_find(const th_sample_cache *cache, uint64_t key);
/* A key that is there already keeps its value. */
TH_API th_status th_cache_add(th_sample_cache *cache, uint64_t key, const void *value,
                              th_error *error);
/* Leaves it empty, and ready for use. */
TH_API void th_cache_clear(th_sample_cache *cache);
/* The records in the order of their keys, so that equal caches give equal bytes. Null for no
 * memory. */
TH_API const void *th_cache_pack(const th_sample_cache *cache, th_arena *arena, size_t *bytes);
TH_API th_status th_cache_unpack(th_sample_cache *cache, const void *data, size_t bytes,
                                 th_error *error);

/* ---- checkpoint/reference.c */

/* What checkpoints hold of it. */
typedef struct th_saved_reference {
    const char *objective; /* null if there is no reference */
    const char *file;      /* of the starting weights, beside the checkpoint; or "" */
    const void *outputs;   /* from th_cache_pack */
    size_t bytes;
} th_saved_reference;

/* Gives it to the checkpoints from now on. */
TH_API th_status th_keep_reference(const th_host *host, th_saved_reference reference,
                                   th_error *error);
/* The checkpoint need not be open. The result lives in the arena. */
TH_API th_status th_read_reference(const th_checkpoint *checkpoint, th_arena *arena,
                                   th_saved_reference *reference, th_error *error);

/* Gives the device the weights in a file of th_checkpoint_write_frozen beside the checkpoint. Other
 * state stays as it is. */
TH_API th_status th_load_starting_weights(const th_host *host, const th_checkpoint *checkpoint,
                                          const char *name, const struct device *device,
                                          const th_job *job, th_error *error);
/* The path that a file of this name has beside the checkpoint. */
TH_API th_path th_path_beside(const th_checkpoint *checkpoint, const char *name);

#endif
