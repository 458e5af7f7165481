/* What a model_dir's metrics.jsonl and best checkpoint hold, in memory of a fixed size. */
#ifndef PLUGINS_REPORTERS_HTML_HISTORY_H
#define PLUGINS_REPORTERS_HTML_HISTORY_H

#include "chart.h"

#include <jansson.h>

enum { CHARTED_METRICS = 14, STEP_METRICS = 12, MOST_SERIES = CHART_COLOURS, MOST_OTHERS = 50 };

/* Evaluations of the same samples and of one training's weights. */
struct series {
    json_t *last; /* its latest line; null if the slot is free */
    int64_t count;
    struct curve curves[CHARTED_METRICS];
};

/* One that the objective measures at each step of the training. */
struct step_metric {
    th_text name;
    struct curve curve;
};

/* A line is null if there is none. */
struct history {
    struct curve loss, speed, rate, busiest_expert, idlest_expert;
    struct step_metric step_metrics[STEP_METRICS];
    int step_metric_count;
    struct series series[MOST_SERIES];
    struct series *validation; /* that of the training's latest evaluation, or null */
    json_t *last_step, *baseline, *best;
    /* The latest evaluations that are not of the training's first set, oldest first. */
    json_t *others[MOST_OTHERS];
    int other_count;
    int64_t others_left_out;
    /* Of checkpoint_best.mdl. The metric is empty if there is none. */
    th_text best_metric;
    double best_value;
    int64_t best_step;
    /* What a series' curves are of: the loss, the best checkpoint's metric, and the usual ones. */
    const char *charted[CHARTED_METRICS];
    int charted_count;
};

/* What cannot be read is left out. */
void history_read(struct history *history, const char *model_dir);
void history_free(struct history *history);

int64_t integer_in(const json_t *line, const char *key);
const char *text_in(const json_t *line, const char *key); /* empty if there is none */
bool flag_in(const json_t *line, const char *key);
bool same_series(const json_t *a, const json_t *b);

#endif
