/* A reranker's rows, by query. Rows with the same text for it belong together, wherever they stand.
 */
#ifndef PLUGINS_DATA_TABLE_RERANK_QUERIES_H
#define PLUGINS_DATA_TABLE_RERANK_QUERIES_H

#include "../dataset.h"

/* Gives the dataset its ranked rows, in the files' order. validation_split and data_subset take
 * whole queries, each as part of the first file that has it. */
th_status queries_select(th_dataset *d, th_error *error);
/* Refuses training labels that are all 0 or all 1. */
th_status queries_check_labels(const th_dataset *d, th_error *error);

/* If each query has one passage, any model ranks them perfectly. */
static inline bool queries_can_rank(const th_dataset *d)
{
    return d->ranked_count > d->query_count;
}

enum { QUERY_METRICS = 3 };
extern const th_data_metric query_metrics[QUERY_METRICS];
/* Their values, over the outcomes that were observed. */
th_status queries_score(const th_dataset *d, double *values, th_error *error);

#endif
