/* validation_split and data_subset for rows that must stay together, such as those of one query. */
#ifndef PLUGINS_DATA_COMMON_GROUPS_H
#define PLUGINS_DATA_COMMON_GROUPS_H

#include <trainhost/data.h>

struct grouped_row {
    int64_t index, group;
    const char *path; /* one pointer for all the rows of a file */
};

struct groups {
    const char *name; /* for messages, such as "queries" */
    struct grouped_row *rows;
    int64_t row_count, count;
};

/* The rows come with a hash as their `group`. Those that the section takes remain, in order, with
 * the group's number there. A group counts as part of the first file that has it. */
th_status groups_select(const th_data_request *request, const char *files, struct groups *groups,
                        th_error *error);
/* By group, and then by index. */
void groups_sort(struct grouped_row *rows, int64_t count);

#endif
