/* What kinds of value a table's label columns hold. */
#ifndef PLUGINS_DATA_TABLE_SURVEY_H
#define PLUGINS_DATA_TABLE_SURVEY_H

#include "table.h"

/* With a decimal point or comma. NaN for anything else. */
double label_number(const char *text);
/* The same, or 1 and 0 for true and false. */
double label_flag(const char *text);

enum { WORD, NUMERAL, FRACTION, NEGATIVE, NOT_FLAG, GROUPED, COMMA, POINT, KINDS };

/* A label for a message. Of its row, it has only the file and the line. */
struct example {
    struct row row;
    char text[81];
};

struct survey {
    const struct table *table;
    struct {
        int64_t count;
        struct example first;
    } kinds[KINDS];
    int64_t values, trues; /* all of them, and those that are 1 or true */
    double largest;
    struct example largest_label;
    struct row first_row; /* its file, its line and its count of labels */
    int width;            /* the values in each row, or 0 if that varies */
};

th_status survey_take(const struct table *table, struct survey *survey, th_error *error);
/* Adds "FILE:LINE: the label "TEXT" CAUSE" to the error. */
th_status example_fail(const struct example *example, const char *cause, th_error *error);

#endif
