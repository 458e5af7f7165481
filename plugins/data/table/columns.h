/* Which of a table's columns hold the texts and the labels. */
#ifndef PLUGINS_DATA_TABLE_COLUMNS_H
#define PLUGINS_DATA_TABLE_COLUMNS_H

#include "../common/names.h"

#include <trainhost/data.h>

/* A row has one text or a pair, and each is joined from one or more columns. */
struct columns {
    struct names texts, labels;
    int second; /* where the columns of a pair's second text start; 0 if there is one text */
};

// clang-format off
#define USUAL_PAIRS                                                                    \
    {"sentence1", "sentence2"}, {"#1 String", "#2 String"}, {"premise", "hypothesis"}, \
    {"question", "sentence"}, {"question1", "question2"}
// clang-format on

/* What a processor's tables are like. Each plugin that reads them defines this. */
extern const struct table_kind {
    const char *(*texts)[2]; /* the names of a text, or of a pair, that need no key */
    int text_count;
    const char *usual; /* the main ones, for a message */
    bool needs_pair;   /* and a labelled row needs both its texts */
} table_kind;

struct wishes {
    const th_data_request *request;
    struct names classes;   /* the starting model's labels */
    struct columns trained; /* the training data's texts, if they are known */
};

/* Checks the keys that say how files are read, and which columns. */
th_status columns_check_keys(const th_host *host, const th_data_request *request, th_error *error);

/* The names that mark a line as the header. */
struct names columns_expected(th_arena *arena, const struct wishes *wishes);

/* Gives names as the header spells them. The message leaves out the file and the line. */
th_status columns_choose(th_arena *arena, const struct wishes *wishes, struct names header,
                         struct columns *columns, th_error *error);

/* The training data's text columns go into checkpoints, so that other files need no keys. */
th_status columns_keep(const th_host *host, th_arena *arena, const struct columns *columns,
                       th_error *error);
th_status columns_recall(const th_host *host, th_arena *arena, struct columns *columns,
                         th_error *error);

#endif
