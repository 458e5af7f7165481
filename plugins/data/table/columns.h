/* Which of a table's columns hold the texts and the labels. */
#ifndef PLUGINS_DATA_TABLE_COLUMNS_H
#define PLUGINS_DATA_TABLE_COLUMNS_H

#include "../common/names.h"

#include <trainhost/config.h>

struct columns {
    struct names texts, labels;
};

struct wishes {
    const th_config *params;
    struct names trained; /* the training data's text columns, if they are known */
    bool labelled;
};

/* The names that mark a line as the header. */
struct names columns_expected(th_arena *arena, const struct wishes *wishes);

/* Gives names as the header spells them. The message leaves out the file and the line. */
th_status columns_choose(th_arena *arena, const struct wishes *wishes, struct names header,
                         struct columns *columns, th_error *error);

#endif
