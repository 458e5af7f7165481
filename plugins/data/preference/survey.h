/* Which of the cached rows a section takes as pairs, and what is wrong with the others. */
#ifndef PLUGINS_DATA_PREFERENCE_SURVEY_H
#define PLUGINS_DATA_PREFERENCE_SURVEY_H

#include "row.h"

struct sample {
    int64_t row;             /* in the order of the files */
    int64_t starts[ANSWERS]; /* of each sequence's ids, in the stream */
    int32_t counts[ANSWERS]; /* of those that fit the model, with the prompt's */
    int64_t prompt;          /* its ids; at least 1, and fewer than either count */
};

struct samples {
    struct spool all;
    int64_t count, longest;
    uint64_t fingerprint;
};

/* Logs what it finds, and refuses data of which too much is lost. `samples` starts zeroed. */
th_status survey_pairs(struct language *data, struct samples *samples, th_error *error);

#endif
