/* The rows of data_dir's files, whatever their form. */
#ifndef PLUGINS_DATA_TABLE_TABLE_H
#define PLUGINS_DATA_TABLE_TABLE_H

#include "../common/spool.h"
#include "columns.h"

#include <trainhost/data.h>

struct row {
    const char *path;
    int64_t line;
    const char *texts[2];
    struct names labels; /* one for each label column, or a list's items */
};

/* The owner closes the records. */
struct table {
    struct records rows;
    struct columns columns;
    bool lists;     /* a row's labels are a list of any length */
    bool positions; /* an integer may stand for the model's label at that position */
};

/* There is at least one row. A file that is not there is TH_NOT_FOUND. */
th_status table_read(const th_host *host, const th_data_request *request, th_arena *arena,
                     struct table *table, th_error *error);

th_status table_add(struct table *table, const struct row *row, th_error *error);
/* Replaces `*row`, which is null or from an earlier call. Free it even after a failure. */
th_status table_row(const struct table *table, int64_t index, struct row **row, th_error *error);
/* In order, until one fails. A row's texts and labels last for the call. */
typedef th_status row_visitor(void *context, const struct row *row, th_error *error);
th_status table_visit(const struct table *table, row_visitor *visit, void *context,
                      th_error *error);

/* Notes for later tables whether the training data has given the labels' names. */
th_status table_keep_naming(const th_host *host, bool worded, th_error *error);

/* Adds "FILE:LINE: MESSAGE" to the error. */
th_status row_fail(th_error *error, const struct row *row, const char *format, ...) TH_PRINTF(3, 4);

#endif
