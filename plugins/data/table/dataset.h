/* The dataset of TableDataProcessor and of RerankDataProcessor. The processor settles its labels,
 * samples.c makes and reads its samples, and classes.c counts and weighs them. */
#ifndef PLUGINS_DATA_TABLE_DATASET_H
#define PLUGINS_DATA_TABLE_DATASET_H

#include "../common/groups.h"
#include "../common/pairs.h"
#include "glue.h"
#include "results.h"

enum { LABELS = PAIR_FIELDS, WEIGHTS, FIELDS };

struct th_dataset {
    const th_host *host;
    th_data_request request;
    th_arena arena;
    const struct task *task; /* or null */
    struct problem asked;
    struct table table; /* its rows go once the samples are made */
    struct survey survey;
    th_labels labels;
    th_frame frame;
    int numbers[FIELDS];
    int64_t length;
    /* One for each sample, in place of the table's selection; or null. A group is a query. */
    struct grouped_row *ranked;
    int64_t ranked_count, query_count;
    struct records samples;
    int64_t *class_rows;    /* by label; null in a regression or a prediction */
    float *class_weights;   /* or null */
    struct results results; /* has an outcome for each sample, unless the data is for training */
};

static inline bool is_pair(const th_dataset *d)
{
    return d->table.columns.second > 0;
}

/* Checks the keys, and reads no data. */
th_status dataset_create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                         char *model_defaults, th_error *error);
void dataset_destroy(th_dataset *d);
th_status dataset_read(th_dataset *d, th_error *error);
/* The two halves of loading. The first reads the table, unless that is done, and matches the
 * model's fields. The second makes the samples, and lets the table's rows go. */
th_status dataset_open(th_dataset *d, const th_field *fields, int field_count, th_error *error);
th_status dataset_tokenize(th_dataset *d, const th_field *fields, th_data_info *info,
                           th_error *error);
/* For `recommend`, whose params are not yet checked against `keys`: whether the rows are pairs of
 * texts that each have the label 0 or 1. Data or keys with a fault are not; a file that is not
 * there is TH_NOT_FOUND. */
th_status dataset_has_judged_pairs(const th_host *host, const th_data_request *request,
                                   const th_key *keys, bool *judged, th_error *error);
th_status dataset_predict(const th_dataset *d, FILE *stream, th_error *error);
th_status dataset_predict_as(const th_dataset *d, const char *format, FILE *stream,
                             th_error *error);

/* Gives their number and their fingerprint. Ids must be below `vocabulary`. */
th_status samples_make(th_dataset *d, int64_t vocabulary, th_data_info *info, th_error *error);
th_status samples_read(const th_dataset *d, int64_t index, int64_t epoch, void *const *buffers,
                       th_error *error);
int64_t samples_length(const th_dataset *d, int64_t index);
th_status samples_view(const th_dataset *d, int64_t index, th_arena *arena, th_sample_view *view,
                       th_error *error);
th_status samples_observe(th_dataset *d, int64_t index, const float *logits, int64_t count,
                          th_error *error);

void classes_log(th_dataset *d);
th_status classes_weigh(th_dataset *d, const th_config *given, th_error *error);

#endif
