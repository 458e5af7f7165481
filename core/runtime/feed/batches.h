/* This process's part of each global batch, in order, read ahead on a thread. */
#ifndef CORE_FEED_BATCHES_H
#define CORE_FEED_BATCHES_H

#include "input.h"

/* The next sample: a place in one epoch's order. */
struct cursor {
    int64_t epoch, offset;
};

struct batch {
    int64_t global_rows;
    int64_t first, rows; /* this process's among them; it may have none */
    char **fields;       /* each dense, [rows, ...] */
    int64_t *samples;    /* of each row of the global batch */
    int64_t *indices;    /* this process's among them */
    int64_t *lengths;    /* [rows, sequences], if they are packed */
    int64_t *prefixes;   /* [rows]; null unless they are shared */
    double *totals;      /* the sum of each weights field, over the global batch */
    struct cursor next;
};

struct batches;

/* Starts reading `count` batches. */
th_status batches_start(const struct input *input, struct cursor from, int64_t count,
                        struct batches **batches, th_error *error);
/* The batch is valid until the next call. It ends in an all-reduce, so if one process fails, all
 * do. */
th_status batches_next(struct batches *batches, const struct batch **batch, th_error *error);
void batches_stop(struct batches *batches);

/* Where a process's rows start, in a global batch of so many. */
int64_t first_row_of(int rank, int64_t rows);

/* Writes each field as model_dir/stream/<train|eval>_<number>_[rank<rank>_]<field>.npy. */
th_status batch_save(const struct input *input, const struct batch *batch, const char *model_dir,
                     int64_t number, th_error *error);

#endif
