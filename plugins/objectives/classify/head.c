/* Cross-entropy over classes, a binary one for each label, or the squared error. */
#include "head.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/blocks.h>

struct th_objective {
    const th_instance *model;
    struct head head;
};

struct head head_of(const th_instance *model, th_labels labels)
{
    return (struct head){
        labels, th_config_number_or(model->params, "task_dropout", model->info.task_dropout)};
}

bool head_has_problem(const struct head *head, const char *type)
{
    return strcmp(head->labels.problem_type, type) == 0;
}

/* max(x, 0) - x y + log(1 + e^-|x|), which cannot overflow. */
static th_value binary_cross_entropy(th_graph *g, th_value x, th_value y)
{
    th_value zero = th_scalar(g, 0), negative = th_less(g, x, zero);
    th_value soft =
        th_log(g, th_shift(g, th_exp(g, th_select(g, negative, x, th_scale(g, x, -1))), 1));
    return th_add(g, th_sub(g, th_select(g, negative, zero, x), th_mul(g, x, y)), soft);
}

/* The mean over a row's outputs, summed over the rows. */
static th_value elementwise_loss(th_graph *g, const struct head *head, th_value logits,
                                 th_value targets, th_value weights)
{
    th_value miss = th_sub(g, logits, targets);
    th_value losses = head_has_problem(head, TH_REGRESSION)
                          ? th_mul(g, miss, miss)
                          : binary_cross_entropy(g, logits, targets);
    return th_scale(g, th_sum_all(g, th_mul(g, th_transpose(g, losses), weights)),
                    1 / (double)head->labels.count);
}

th_output_layer head_layer(const struct head *head, th_graph *g, const th_instance *model,
                           const th_tokens *tokens)
{
    double dropout = tokens->request.purpose == TH_TRAIN ? head->dropout : 0;
    th_value x = th_pool(g, model, tokens, th_forward(g, model, tokens));
    return th_task_layer(g, model, HEAD_SCOPE, x, dropout, head->labels.count);
}

th_value head_add_loss(const struct head *head, th_graph *g, th_build request,
                       th_output_layer layer, double factor, const th_output_layer *teacher)
{
    bool training = request.purpose == TH_TRAIN;
    th_value weights = th_weights_field(g, HEAD_WEIGHTS, TH_SHAPE(request.rows));
    th_enter(g, HEAD_SCOPE);
    weights = th_mul(g, weights, th_share(g, HEAD_WEIGHTS));
    th_value logits = th_logits(g, layer.x, layer.weight, layer.bias);
    if (head_has_problem(head, TH_SINGLE_LABEL)) {
        th_value labels = th_ids_field(g, "labels", weights->shape, head->labels.count);
        th_output_sums sums = th_output_loss(g, layer.x, layer.weight, layer.bias, labels, weights);
        th_loss(g, th_times(g, sums.loss, factor), HEAD_WEIGHTS);
        if (!training)
            th_metric(g, "accuracy", TH_ROLE_MEAN, sums.correct, HEAD_WEIGHTS);
        if (!training && teacher) {
            sums = th_output_loss(g, teacher->x, teacher->weight, teacher->bias, labels, weights);
            th_metric(g, "teacher_accuracy", TH_ROLE_MEAN, sums.correct, HEAD_WEIGHTS);
        }
    } else {
        th_value targets = th_features_field(g, "labels", logits->shape);
        th_value loss = elementwise_loss(g, head, logits, targets, weights);
        th_loss(g, th_times(g, loss, factor), HEAD_WEIGHTS);
        if (!training && teacher) {
            th_value theirs = th_logits(g, teacher->x, teacher->weight, teacher->bias);
            loss = elementwise_loss(g, head, theirs, targets, weights);
            th_metric(g, TEACHER_LOSS, TH_ROLE_MEAN, loss, HEAD_WEIGHTS);
        }
    }
    if (!training)
        th_sample_output(g, TH_LOGITS_OUTPUT, logits);
    return th_leave(g, weights);
}

void head_build(const th_objective *o, th_graph *g, th_build request)
{
    th_tokens tokens = th_read_tokens(g, o->model, request);
    head_add_loss(&o->head, g, request, head_layer(&o->head, g, o->model, &tokens), 1, NULL);
}

th_status head_create(const th_instance *model, th_labels labels, th_objective **objective,
                      th_objective_info *info, th_error *error)
{
    if (!(*objective = malloc(sizeof **objective)))
        return th_out_of_memory(error);
    **objective = (th_objective){model, head_of(model, labels)};
    info->head = HEAD_SCOPE;
    return TH_OK;
}

void head_destroy(th_objective *objective)
{
    free(objective);
}
