/* What index.c writes and line.c reads. A row is one line, as Python's literals have no line
 * breaks. */
#ifndef PLUGINS_DATA_BERT_CSV_LINE_H
#define PLUGINS_DATA_BERT_CSV_LINE_H

#include "rows.h"

/* The index has one more at its end, whose offset is the fingerprint. */
struct entry {
    int64_t offset;
    int32_t bytes, tokens;
};

th_status entry_read(const struct rows *rows, int64_t index, struct entry *entry, th_error *error);

struct sheet {
    int64_t start;           /* its first row, among all */
    int places[MAX_COLUMNS]; /* of the form's columns, or -1 */
    int width;
};

/* The messages of these two leave out the file and the line. A NUL follows the line. */
th_status line_split(th_arena *arena, const char *line, int64_t bytes, struct names *cells,
                     th_error *error);
th_status line_fill(const struct rows *rows, const struct sheet *sheet, const char *line,
                    int64_t bytes, struct row *row, th_error *error);

/* In bytes, by its number in the offer. */
size_t field_size(const struct rows *rows, int field);

#endif
