/* What the processors of BERT's CSV files share. The files are checked once, and read in place
 * through an index in the token cache, so memory does not grow with them. */
#ifndef PLUGINS_DATA_BERT_CSV_ROWS_H
#define PLUGINS_DATA_BERT_CSV_ROWS_H

#include "../common/cache.h"
#include "../common/keys.h"
#include "../common/language.h"
#include "../common/pairs.h"
#include "cells.h"
#include "meta.h"

enum { MAX_COLUMNS = 7, MAX_FIELDS = 6 };

#define FOLDERS_KEY                                                                                \
    "data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,                                              \
        .help = "Folders of CSV files, each with its meta.dat."
#define NEXT_SENTENCE_KEY "disable_nsp", TH_BOOL, .help = "Sets the model's key of this name."

/* One row on its way to a sample. */
struct row {
    th_arena arena;
    struct cell cells[MAX_COLUMNS]; /* in the form's order */
    void *fields[MAX_FIELDS];       /* in the order of the offer, and zeroed */
    int64_t index, epoch;           /* the epoch is -1 while the row is only checked */
};

struct rows;

struct form {
    const char *columns[MAX_COLUMNS];
    int required; /* how many of the columns, from the first, a file must have */
    /* Runs on any thread. Its message leaves out the file and the line. */
    th_status (*fill)(const struct rows *rows, struct row *row, th_error *error);
};

/* The start of a processor's th_dataset. */
struct rows {
    struct language data;
    struct form form;
    const th_field *fields;
    int numbers[MAX_FIELDS], field_count;
    struct listing *listings;
    struct sheet *sheets; /* one for each file */
};

/* The second is for a dataset that has more after its rows. language_destroy frees either. */
th_status rows_create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                      char *model_defaults, th_error *error);
th_status rows_create_sized(const th_host *host, const th_data_request *request, size_t bytes,
                            th_dataset **dataset, char *model_defaults, th_error *error);
/* The offer starts with PAIR_OFFER. Sets the length and the vocabulary. */
th_status rows_match(struct rows *rows, const th_field *fields, int field_count,
                     const th_field *offered, int count, th_error *error);
/* Offers the fields of pre-training, with the next sentence's if the model takes it. */
th_status rows_match_masked(struct rows *rows, const th_field *fields, int field_count,
                            th_error *error);
th_status rows_load(struct rows *rows, struct form form, th_data_info *info, th_error *error);
th_status rows_read(const th_dataset *dataset, int64_t index, int64_t epoch, void *const *buffers,
                    th_error *error);
int64_t rows_length(const th_dataset *dataset, int64_t index);

static inline int64_t rows_limit(const struct rows *rows, int field)
{
    return rows->fields[rows->numbers[field]].limit;
}

/* Fills the pair's fields from lists of one size; `types` may have no text. Gives that size, and
 * how many tokens are not padding. */
th_status rows_fill_pair(const struct rows *rows, struct row *row, struct cell ids,
                         struct cell mask, struct cell types, int64_t *size, int64_t *tokens,
                         th_error *error);

#endif
