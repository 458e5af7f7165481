/* SQuAD's exact match and F1 for one question. */
#ifndef PLUGINS_DATA_SQUAD_SCORER_H
#define PLUGINS_DATA_SQUAD_SCORER_H

#include <trainhost/base.h>

/* Valid UTF-8, which may hold NULs. */
struct text {
    const char *data;
    int64_t bytes;
};

enum { EXACT_MATCH, F1, METRICS };

/* Adds to each sum the answer's best mark, from 0 to 1, over the gold answers. The scorers of SQuAD
 * 1.1 and 2.0 differ only on texts that have no words. */
th_status mark_answer(struct text answer, const struct text *golds, int gold_count, bool version_2,
                      double *sums, th_error *error);

/* As Python's lstrip. */
struct text without_leading_space(struct text text);

#endif
