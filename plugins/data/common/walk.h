/* Going through a file's rows in order, where a file of plain text may have a row on each line. */
#ifndef PLUGINS_DATA_COMMON_WALK_H
#define PLUGINS_DATA_COMMON_WALK_H

#include "sheet.h"

/* For fnmatch: the names of such files. */
#define LINES_OR_ROWS_PATTERN "@(*.txt" PACKED "|" ROWS_PATTERN ")"

struct walked_row {
    json_t *columns; /* after the key `columns`; a line of text is the column `text` */
    const char *path;
    int64_t line; /* as for place_text */
    bool padded;  /* as in a row_format */
    bool is_line; /* of plain text */
};

struct walk {
    struct row_request wanted;
    bool takes_lines;
    bool maps_present;   /* with mapping_apply_present */
    struct sheet *sheet; /* gets each row as the file has it; or null */
    th_status (*take)(void *context, struct walked_row row, th_error *error);
    void *context;
};

th_status walk_file(const struct walk *walk, const char *path, th_arena *arena, th_error *error);

#endif
