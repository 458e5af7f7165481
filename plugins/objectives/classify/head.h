/* An output layer on a sequence's pooled state, with its loss. `classify` and `rerank` share it. */
#ifndef PLUGINS_OBJECTIVES_CLASSIFY_HEAD_H
#define PLUGINS_OBJECTIVES_CLASSIFY_HEAD_H

#include <trainhost/labels.h>
#include <trainhost/objective.h>

#define TASK_DROPOUT_KEY                                                                           \
    "task_dropout", TH_NUMBER, TH_KEY_BELOW_ONE,                                                   \
        .help =                                                                                    \
            "The rate before the output layer. If unset, an encoder's dropout_rate, and 0 for a "  \
            "decoder."

/* The labels need no names. */
th_status head_create(const th_instance *model, th_labels labels, th_objective **objective,
                      th_objective_info *info, th_error *error);
void head_destroy(th_objective *objective);
void head_build(const th_objective *objective, th_graph *g, th_build request);

#endif
