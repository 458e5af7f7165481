/* MultipleChoiceDataProcessor's dataset. read.c takes questions from the files, labels.c finds
 * their right choices, hellaswag.c cleans that data set's texts, samples.c tokenizes them, and
 * results.c scores and predicts. All of it follows lm-evaluation-harness, so that the figures can
 * be compared with published ones. */
#ifndef PLUGINS_DATA_CHOICES_DATASET_H
#define PLUGINS_DATA_CHOICES_DATASET_H

#include "../common/files.h"
#include "../common/lost.h"
#include "../common/selection.h"
#include "../common/sheet.h"
#include "../common/tally.h"

enum { INPUT_IDS, LOSS_MASK, NEXT_IDS, RIGHT_CHOICE, CHOICE_FIELDS };
enum { ACC, ACC_NORM, CHOICE_METRICS };
/* The ways to read a label, in the order of label_format's values. */
enum { AS_TEXT, FROM_0, FROM_1, AS_LETTER, LABEL_FORMATS };

/* One row's texts, as they are scored. */
struct question {
    const char *path;
    int64_t line; /* as for place_text */
    const char *prompt;
    struct names choices;
    int labels[LABEL_FORMATS]; /* the choice that each reading gives, or -1; 0 when predicting */
};

/* A record of `samples`. */
struct sample {
    int64_t offset, count; /* of the prompt's ids, in `ids` */
    int64_t first_choice;  /* in `choices` */
    int choice_count, labels[LABEL_FORMATS];
    int label; /* set by samples_get, as only the last row may settle the format */
    bool cut;  /* some choice leaves no room for the whole prompt */
};

/* A record of `choices`. */
struct choice {
    int64_t offset, count; /* of its ids */
    int64_t characters;
};

struct th_dataset {
    const th_host *host;
    th_data_request request;
    th_arena arena;
    int numbers[CHOICE_FIELDS];
    int64_t length, vocabulary;
    int sequences;

    struct data_files files;
    struct selection selection;
    struct spool samples, choices, ids; /* of all the files' rows */
    struct unknown_tokens unknown;
    struct tally cut, unprompted;

    int label_format;
    const char *ruled_out[LABEL_FORMATS];             /* the first row that it does not fit */
    const char *differ[LABEL_FORMATS][LABEL_FORMATS]; /* the first row that two read differently */

    int64_t observed, right[CHOICE_METRICS];
    struct sheet sheet;   /* all the cells of rows to predict on */
    struct records texts; /* and each of their choices, with its NUL */
    struct spool scores;  /* [rows, sequences] */
};

/* ---- read.c */

struct row_request wanted_rows(th_dataset *d);
th_status read_questions(th_dataset *d, th_error *error);

/* ---- labels.c */

/* Fills in q->labels. `names` are what the row calls its choices, if it says. */
th_status labels_read(th_dataset *d, struct question *q, const char *label, struct names names,
                      bool is_hellaswag, th_arena *scratch, th_error *error);
/* Once all have been read: sets label_format. */
th_status labels_settle(th_dataset *d, th_error *error);

/* ---- hellaswag.c */

/* The length of a text without the white space at its end, as Python's rstrip has it. */
size_t stripped_length(const char *text);
const char *hellaswag_clean(th_arena *arena, const char *text);
/* The activity and the context, cleaned. */
const char *hellaswag_prompt(th_arena *arena, json_t *row);

/* ---- samples.c */

th_status samples_add(th_dataset *d, const struct question *q, th_arena *scratch, th_error *error);
/* Once all have been added. */
th_status samples_describe(th_dataset *d, th_data_info *info, th_error *error);
th_status samples_get(const th_dataset *d, int64_t index, struct sample *sample, th_error *error);
th_status samples_choice(const th_dataset *d, const struct sample *sample, int number,
                         struct choice *choice, th_error *error);
th_status samples_read(const th_dataset *d, int64_t index, int64_t epoch, void *const *buffers,
                       th_error *error);
int64_t samples_length(const th_dataset *d, int64_t index, int sequence);
int64_t samples_prefix(const th_dataset *d, int64_t index);
th_status samples_view(const th_dataset *d, int64_t index, th_arena *arena, th_sample_view *view,
                       th_error *error);

/* ---- results.c */

extern const th_data_metric choice_metrics[CHOICE_METRICS];

th_status results_observe(th_dataset *d, int64_t index, const float *scores, int64_t count,
                          th_error *error);
th_status results_score(th_dataset *d, double *values, th_error *error);
th_status results_lines(const th_dataset *d, FILE *stream, th_error *error);
th_status results_sheet(const th_dataset *d, const char *format, FILE *stream, th_error *error);

#endif
