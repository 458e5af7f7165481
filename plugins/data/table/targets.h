/* What a table's labels mean, and the numbers that the model gets for them. */
#ifndef PLUGINS_DATA_TABLE_TARGETS_H
#define PLUGINS_DATA_TABLE_TARGETS_H

#include "survey.h"

#include <string.h>
#include <trainhost/labels.h>

/* A problem type that only these files know: one label, a relevance from 0 to 1. */
#define RERANKING "reranking"

/* What the user's `model` section says: null and 0 where it is silent. */
struct problem {
    const char *type;
    int64_t count;
};

static inline bool labels_are(const th_labels *labels, const char *problem_type)
{
    return strcmp(labels->problem_type, problem_type) == 0;
}

static inline bool labels_are_numbers(const th_labels *labels)
{
    return labels_are(labels, TH_REGRESSION) || labels_are(labels, RERANKING);
}

/* A row's targets are its class, or else a number for each label. */
static inline int64_t targets_width(const th_labels *labels)
{
    return labels_are(labels, TH_SINGLE_LABEL) ? 1 : labels->count;
}

/* Replaces the labels with the table's, unless they cover those. */
th_status labels_choose(th_arena *arena, const struct survey *survey, struct problem asked,
                        th_labels *labels, th_error *error);
/* Names them 0, 1, 2... */
th_status labels_number(th_arena *arena, th_labels *labels, th_error *error);
/* The label with this name, in any case; or -1. */
int labels_find(const th_labels *labels, const char *text);

struct encoder {
    const struct survey *survey;
    const th_labels *labels;
    bool vector;    /* a row has a number for each label, not the names of those that apply */
    bool positions; /* its integers stand for the labels at those positions */
};

struct encoder encoder_of(const struct survey *survey, const th_labels *labels);
th_status targets_encode(const struct encoder *encoder, const struct row *row, float *targets,
                         th_error *error);
/* For people: the names that apply, or the numbers. */
const char *targets_text(th_arena *arena, const th_labels *labels, const float *targets);
/* That every row can be encoded, whatever data_subset takes. */
th_status targets_check(const struct survey *survey, const th_labels *labels, th_error *error);

#endif
