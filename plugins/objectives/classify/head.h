/* An output layer on a sequence's pooled state, with its loss. `classify`, `rerank` and `distill`
 * share it. */
#ifndef PLUGINS_OBJECTIVES_CLASSIFY_HEAD_H
#define PLUGINS_OBJECTIVES_CLASSIFY_HEAD_H

#include <trainhost/labels.h>
#include <trainhost/objective.h>

#define TASK_DROPOUT_KEY                                                                           \
    "task_dropout", TH_NUMBER, TH_KEY_BELOW_ONE,                                                   \
        .help =                                                                                    \
            "The rate before the output layer. If unset, an encoder's dropout_rate, and 0 for a "  \
            "decoder."

#define HEAD_SCOPE "classifier"
#define HEAD_WEIGHTS "label_weights"
#define TEACHER_LOSS "teacher_loss"
#define RERANKER_LABELS ((th_labels){TH_MULTI_LABEL, 1})

struct head {
    th_labels labels; /* they need no names */
    double dropout;
};

struct head head_of(const th_instance *model, th_labels labels);
bool head_has_problem(const struct head *head, const char *type);
/* Runs the model, and pools its states. */
th_output_layer head_layer(const struct head *head, th_graph *g, const th_instance *model,
                           const th_tokens *tokens);
/* Adds the labels' loss times `factor`, and to an evaluation the logits and any accuracy. An
 * evaluation scores `teacher` on the same labels, unless it is null. Returns each row's weight in a
 * mean over the batch. */
th_value head_add_loss(const struct head *head, th_graph *g, th_build request,
                       th_output_layer layer, double factor, const th_output_layer *teacher);

/* The slots of an objective that has nothing but the head. */
th_status head_create(const th_instance *model, th_labels labels, th_objective **objective,
                      th_objective_info *info, th_error *error);
void head_destroy(th_objective *objective);
void head_build(const th_objective *objective, th_graph *g, th_build request);

#endif
