/* Cells that hold Python literals: numbers, and lists of numbers or of strings. The messages name
 * the column, and leave out the file and the line. */
#ifndef PLUGINS_DATA_BERT_CSV_CELLS_H
#define PLUGINS_DATA_BERT_CSV_CELLS_H

#include "../common/names.h"

struct cell {
    const char *column;
    const char *text; /* null if the file has no such column */
};

struct numbers {
    int32_t *items;
    int64_t count;
};

/* Whole numbers from 0 up to, but not, the limit. A lone number is a list of one. */
th_status cell_numbers(th_arena *arena, struct cell cell, int64_t limit, struct numbers *numbers,
                       th_error *error);
/* The same, if there are just `count`, as `model` has. */
th_status cell_numbers_like(th_arena *arena, struct cell cell, int64_t limit, struct cell model,
                            int64_t count, struct numbers *numbers, th_error *error);
th_status cell_number(th_arena *arena, struct cell cell, int64_t limit, int32_t *number,
                      th_error *error);
th_status cell_strings(th_arena *arena, struct cell cell, struct names *strings, th_error *error);

/* Null if memory has run out. */
const char *lowercased(th_arena *arena, const char *text);

#endif
