/* A weight's first value: a pure function of the seed, the weight's name and the element. */
#ifndef TRAINHOST_INITIALIZER_H
#define TRAINHOST_INITIALIZER_H

#include <trainhost/config.h>

typedef enum th_distribution {
    TH_FILL, /* every element is `mean` */
    TH_UNIFORM,
    TH_NORMAL,
    TH_TRUNCATED_NORMAL,
    TH_IDENTITY /* ones on the diagonal */
} th_distribution;

/* All zeros gives a weight of zeros. */
typedef struct th_initializer {
    th_distribution distribution;
    double mean, deviation;
    double low, high; /* the bounds of the uniform and the truncated normal */
    /* If either is above 0, the deviation, or a uniform's bounds, are divided by the root of
     * fan_in * columns + fan_out * rows. */
    double fan_in, fan_out;
    int64_t rows, columns; /* the weight's, which the graph fills in */
    TH_RESERVED(4);
} th_initializer;

TH_API th_initializer th_filled(double value);
TH_API th_initializer th_uniform(double bound);
TH_API th_initializer th_normal(double deviation);
TH_API th_initializer th_truncated_normal(double deviation); /* cut at two deviations */

/* The members of a Model Zoo initializer, for a th_key. */
TH_API const th_key th_initializer_keys[];
/* Reads section[key], a name or a map; leaves `initializer` alone if the key is unset. */
TH_API th_status th_initializer_read(const th_config *section, const char *key,
                                     th_initializer *initializer, th_error *error);

/* Elements `first` to `first + count` of the named weight. Threads may call it at once. */
TH_API void th_initialize(const th_initializer *initializer, uint64_t seed, const char *name,
                          int64_t first, int64_t count, float *values);

#endif
