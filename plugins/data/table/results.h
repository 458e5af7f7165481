/* What comes of a classifier's outputs: metrics, a figure and predictions. */
#ifndef PLUGINS_DATA_TABLE_RESULTS_H
#define PLUGINS_DATA_TABLE_RESULTS_H

#include "targets.h"

struct outcome {
    const float *targets;
    float *logits;
    bool observed;
    bool mismatched; /* it is of MNLI's second dev set */
};

struct results {
    const th_labels *labels;
    struct outcome *outcomes;
    int64_t count;
    bool two_sets; /* some are mismatched */
};

/* Of one label. */
struct tally {
    int64_t support, predicted, right;
};

static inline int likeliest(const float *logits, int count)
{
    int best = 0;
    for (int i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

th_status results_name_metrics(th_arena *arena, const struct results *results, th_data_info *info,
                               th_error *error);
/* The values of those metrics, over the outcomes that were observed. */
th_status results_score(const th_host *host, const struct results *results, double *values,
                        th_error *error);
void results_forget(struct results *results);
th_status results_predict(const struct results *results, FILE *stream, th_error *error);
/* The same for a sheet, whose context is the results. */
result_maker results_cells;

/* The confusion matrix, for rows that have one class each. */
th_status figure_attach(const th_host *host, const struct results *results,
                        const struct tally *tallies, th_error *error);

#endif
