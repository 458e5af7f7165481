/* The rows of data_dir's files, whatever their form. */
#ifndef PLUGINS_DATA_TABLE_TABLE_H
#define PLUGINS_DATA_TABLE_TABLE_H

#include "../common/files.h"
#include "../common/selection.h"
#include "../common/sheet.h"
#include "columns.h"

#include <trainhost/labels.h>

struct row {
    const char *path;
    int64_t line;   /* as for place_text */
    int64_t number; /* from 0, among all the files' rows, the skipped ones too */
    const char *texts[2];
    struct names labels; /* one for each label column, or a list's items */
    /* Release 0.1 learned this row, and we do not. It only keeps its place among the others. */
    bool retired;
};

static inline bool row_is_wordless(const struct row *row)
{
    return !*row->texts[0] && !(row->texts[1] && *row->texts[1]);
}

/* The rows that have one label for each word. */
struct wordwise {
    int64_t rows;
    int count; /* of the first one's labels */
    bool vary; /* so they are not vectors of one size, which a text may match by chance */
    th_path first;
};

/* Starts zeroed, but for a selection that has begun. */
struct table {
    struct selection selection;
    struct data_files files;
    struct records rows;
    int64_t retired;    /* how many of them are */
    struct sheet sheet; /* all the cells of rows to predict on */
    struct columns columns;
    struct wordwise wordwise;
    bool lists;     /* a row's labels are a list of any length */
    bool positions; /* an integer may stand for the model's label at that position */
};

/* There is at least one row. A file that is not there is TH_NOT_FOUND. `known` are the starting
 * model's labels. */
th_status table_read(const th_host *host, const th_data_request *request, const th_labels *known,
                     th_arena *arena, struct table *table, th_error *error);
/* The same for a table that will be read again, so it logs nothing of the rows. */
th_status table_peek(const th_host *host, const th_data_request *request, th_arena *arena,
                     struct table *table, th_error *error);
void table_close(struct table *table);

th_status table_add(struct table *table, const struct row *row, th_error *error);

/* Reads ahead while rows are asked for in order. Starts zeroed; the owner frees `data`. */
struct cursor {
    char *data;
    int64_t capacity, held, used;
    int64_t next; /* the row that starts at `used` */
};

/* The row lasts until the cursor's next use. */
th_status table_row(const struct table *table, struct cursor *cursor, int64_t index,
                    const struct row **row, th_error *error);
/* All but the retired, in order, until one fails. A row's texts and labels last for the call. */
typedef th_status row_visitor(void *context, const struct row *row, th_error *error);
th_status table_visit(const struct table *table, row_visitor *visit, void *context,
                      th_error *error);

/* Notes for later tables whether the training data has given the labels' names. */
th_status table_keep_naming(const th_host *host, bool worded, th_error *error);

/* Adds "FILE:LINE: MESSAGE" to the error. */
th_status row_fail(th_error *error, const struct row *row, const char *format, ...) TH_PRINTF(3, 4);

#endif
