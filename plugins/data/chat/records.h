/* Going through the rows in a token cache, each of which starts with the header of row.h. */
#ifndef PLUGINS_DATA_CHAT_RECORDS_H
#define PLUGINS_DATA_CHAT_RECORDS_H

#include "../common/language.h"
#include "../common/spool.h"
#include "../common/tally.h"
#include "row.h"

/* Starts zeroed, but for the first. */
struct cached_rows {
    struct language *data;
    struct spool starts;  /* of all rows, in the stream */
    unsigned *file_notes; /* for each file, the ROW_NOTES of all its rows together */

    th_ids row;            /* the one at hand, with its header */
    int64_t number, start; /* its place among all rows, and in the stream */
};

/* A split takes its rows at random, so the first to be seen need not be the first in the files. */
struct trouble {
    struct tally tally;
    int64_t row;
};

/* Finds the rows, and gives the dataset's selection their number. Close even after a failure. */
th_status cached_rows_open(struct cached_rows *rows, th_error *error);
void cached_rows_close(struct cached_rows *rows);
/* Makes the selection's row of this index the one at hand. */
th_status cached_row_read(struct cached_rows *rows, int64_t index, th_error *error);
/* "FILE:LINE" */
const char *cached_row_place(struct cached_rows *rows);
void cached_row_count_in(struct cached_rows *rows, struct trouble *trouble);

/* Fills in the header of the row that starts at `header` and ends with `ids`. */
th_status end_row(th_ids *ids, int64_t header, struct row_place place, unsigned notes,
                  th_error *error);

#endif
