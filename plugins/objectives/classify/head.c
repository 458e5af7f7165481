/* Cross-entropy over classes, a binary one for each label, or the squared error. */
#include "head.h"

#include <stdlib.h>
#include <string.h>

#define WEIGHTS "label_weights"

struct th_objective {
    const th_instance *model;
    th_labels labels; /* without their names */
    double dropout;
};

static bool has_problem(const th_objective *o, const char *type)
{
    return strcmp(o->labels.problem_type, type) == 0;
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
static th_value elementwise_loss(th_graph *g, const th_objective *o, th_value logits,
                                 th_value weights)
{
    th_value targets = th_features_field(g, "labels", logits->shape);
    th_value miss = th_sub(g, logits, targets);
    th_value losses = has_problem(o, TH_REGRESSION) ? th_mul(g, miss, miss)
                                                    : binary_cross_entropy(g, logits, targets);
    return th_scale(g, th_sum_all(g, th_mul(g, th_transpose(g, losses), weights)),
                    1 / (double)o->labels.count);
}

void head_build(const th_objective *o, th_graph *g, th_build request)
{
    bool training = request.purpose == TH_TRAIN;
    th_tokens tokens = th_read_tokens(g, o->model, request);
    th_value x = th_pool(g, o->model, &tokens, th_forward(g, o->model, &tokens));
    th_value weights = th_weights_field(g, WEIGHTS, TH_SHAPE(request.rows));
    th_output_layer layer =
        th_task_layer(g, o->model, "classifier", x, training ? o->dropout : 0, o->labels.count);
    th_enter(g, "classifier");
    weights = th_mul(g, weights, th_share(g, WEIGHTS));
    th_value logits = th_logits(g, layer.x, layer.weight, layer.bias);
    if (has_problem(o, TH_SINGLE_LABEL)) {
        th_value labels = th_ids_field(g, "labels", weights->shape, o->labels.count);
        th_output_sums sums = th_output_loss(g, layer.x, layer.weight, layer.bias, labels, weights);
        th_loss(g, sums.loss, WEIGHTS);
        if (!training)
            th_metric(g, "accuracy", TH_ROLE_MEAN, sums.correct, WEIGHTS);
    } else {
        th_loss(g, elementwise_loss(g, o, logits, weights), WEIGHTS);
    }
    if (!training)
        th_sample_output(g, TH_LOGITS_OUTPUT, logits);
    th_leave(g, NULL);
}

th_status head_create(const th_instance *model, th_labels labels, th_objective **objective,
                      th_objective_info *info, th_error *error)
{
    if (!(*objective = malloc(sizeof **objective)))
        return th_out_of_memory(error);
    **objective = (th_objective){
        model, labels,
        th_config_number_or(model->params, "task_dropout", model->info.task_dropout)};
    info->head = "classifier";
    return TH_OK;
}

void head_destroy(th_objective *objective)
{
    free(objective);
}
