/* One HDF5 file of the Model Zoo's. Only this part calls libhdf5, one thread at a time. */
#ifndef PLUGINS_DATA_HDF5_SHARD_H
#define PLUGINS_DATA_HDF5_SHARD_H

#include <trainhost/base.h>

enum form {
    CORPUS,  /* `data` is [tokens] */
    SAMPLES, /* `data` is [samples, features, length] */
    EXAMPLES /* release 1.6: each sample is a dataset `example_N` of [features, length] */
};

struct shard {
    const char *path;
    enum form form;
    int64_t count; /* of tokens or samples */
    int64_t features, length;
    int64_t stated; /* the attribute n_examples, or -1 */
    /* Null, or the dataset of SAMPLES to read in place of `data`. Such a one may have several texts
     * in a sample, [samples, features, texts, length]; else `texts` is 0. */
    const char *name;
    int64_t texts;
};

/* Fills in all but the path and the name. */
th_status shard_describe(struct shard *shard, th_error *error);
/* Reads `count` tokens of a corpus, or else one sample. The file may stay open, and the shard must
 * then stay where it is until shards_close. */
th_status shard_read(const struct shard *shard, int64_t first, int64_t count, int32_t *values,
                     th_error *error);
void shards_close(void);

#endif
