/* Metrics of a ranking, as means over queries: nDCG, MRR, MAP and recall. */
#ifndef PLUGINS_DATA_COMMON_RANKING_H
#define PLUGINS_DATA_COMMON_RANKING_H

#include <trainhost/base.h>

enum { RANKING_CUTOFF = 10 };

/* Sums over queries. Starts zeroed. */
struct ranking {
    double ndcg, mrr, recall; /* within the cutoff */
    double first_recall;      /* within the first place */
    double average_precision; /* with no cutoff */
    int64_t queries;
};

/* Adds a query, unless none of its candidates is relevant. A relevance is 0 or above, and is nDCG's
 * gain. Of equal scores the less relevant ranks first, so that a constant earns nothing. */
void ranking_add(struct ranking *sums, const float *scores, const float *relevance, int64_t count);
void ranking_merge(struct ranking *sums, const struct ranking *more);
/* The means; zeros if there are no queries. */
struct ranking ranking_means(const struct ranking *sums);

/* Spearman's rank correlation, where ties share their mean rank; 0 if either side is constant. */
th_status spearman(const float *x, const float *y, int64_t count, double *result, th_error *error);

#endif
