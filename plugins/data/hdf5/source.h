/* The HDF5 files of one data_dir, as one list of samples. */
#ifndef PLUGINS_DATA_HDF5_SOURCE_H
#define PLUGINS_DATA_HDF5_SOURCE_H

#include "shard.h"

#include <trainhost/data.h>

/* Only packed sequences have the last two. A model takes the positions, which imply the spans. */
enum { INPUTS, MASK, LABELS, POSITIONS, SPANS, FEATURES };
extern const th_field features[FEATURES];

/* What all of an input's sources have in common. */
struct reading {
    const th_host *host;
    const th_config *params;
    bool streaming; /* the processor is GptHDF5DataProcessor */
    bool packed;    /* use_vsl */
    int64_t length; /* of a sample */
    int64_t limits[FEATURES];
    const char *id_remedy; /* for a token past its limit */
};

struct member {
    struct shard shard;
    int64_t start;      /* of its samples or tokens, among the source's */
    int rows[FEATURES]; /* where a sample has each */
};

struct source {
    struct member *members; /* none is empty */
    int member_count;
    th_subset subset;
    int64_t total, samples; /* without the subset, and with it */
};

/* Finds and describes the files. `keys` has data_dir, and the subset must have been read. */
th_status source_open(const struct reading *reading, const th_config *keys, th_arena *arena,
                      struct source *source, th_error *error);
/* Once the length is settled. */
th_status source_count(const struct reading *reading, const th_config *keys, struct source *source,
                       th_error *error);
/* Fills [FEATURES, length] values; those for the model are within their limits. Safe on any thread.
 */
th_status source_read(const struct reading *reading, const struct source *source, int64_t index,
                      int32_t *values, th_error *error);

#endif
