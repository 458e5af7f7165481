/* A CSV file's lines, each with its place in the file. */
#ifndef PLUGINS_DATA_BERT_CSV_FILE_H
#define PLUGINS_DATA_BERT_CSV_FILE_H

#include <stdio.h>
#include <trainhost/base.h>

struct lines {
    const char *path;
    FILE *stream;
    char *text;
    bool too_long;
    int64_t number, offset, bytes, next; /* `bytes` leaves out the line's end */
};

th_status open_lines(const char *path, struct lines *lines, th_error *error);
/* Skips blank ones. */
bool next_line(struct lines *lines);
/* If the lines ended before the file did, this says why. */
th_status check_end(const struct lines *lines, th_error *error);
/* Returns `status`. */
th_status close_lines(struct lines *lines, th_status status);

#endif
