/* The Model Zoo's add_sink_tokens: a run of one token, weighing nothing, put into every sample. */
#ifndef PLUGINS_DATA_HDF5_SINKS_H
#define PLUGINS_DATA_HDF5_SINKS_H

#include "source.h"

/* All 0 if the input has none. */
struct sinks {
    int64_t token, count, start;
    int64_t growth; /* of a sample: the count, or 0 if samples keep their length */
};

extern const th_key sink_keys[];

th_status sinks_read(const th_config *params, struct sinks *sinks, th_error *error);
/* Once the length is settled. The model takes up to `longest` tokens. */
th_status sinks_check(const struct sinks *sinks, const struct reading *reading, int64_t longest,
                      th_error *error);
/* Copies one feature of a sample of `length` tokens, which grows on the way. */
void sinks_insert(const struct sinks *sinks, int feature, const int32_t *from, int64_t length,
                  int32_t *to);

#endif
