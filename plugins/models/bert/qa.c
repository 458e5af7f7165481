/* `bert/qa`: where in a text the answer starts and ends. */
#include "bert.h"

#include <float.h>

static const th_key keys[] = {
    ENCODER_KEYS,
    {"task_dropout", RATE, "0", .help = "The rate before the output layer."},
    {0},
};

/* Each row's own tokens, packed or not. Padding gets the lowest logit, so it never counts.
 * [tokens, 2] -> [rows, length, 2] */
static th_value by_row(th_graph *g, const struct bert *m, th_value logits)
{
    th_shape column = TH_SHAPE(m->request.rows, 1);
    th_value places = th_iota(g, m->request.length);
    th_value tokens = th_add(g, th_reshape(g, th_copy(g, m->starts, TH_F32), column), places);
    th_value real = th_less(g, places, th_reshape(g, th_copy(g, m->lengths, TH_F32), column));
    real = th_reshape(g, real, TH_SHAPE(m->request.rows, m->request.length, 1));
    return th_select(g, real, th_gather(g, logits, th_copy(g, tokens, TH_I32)),
                     th_scalar(g, -FLT_MAX));
}

/* logits: [rows, 2, length]; labels: [rows, 2] -> [rows, 2, 1] */
static th_value cross_entropy(th_graph *g, th_value logits, th_value labels)
{
    th_value shifted = th_sub(g, logits, th_detach(g, th_largest(g, logits, -1)));
    th_value picked =
        th_select(g, th_one_hot(g, labels, th_dim(logits, -1)), shifted, th_scalar(g, 0));
    return th_sub(g, th_log(g, th_sum(g, th_exp(g, shifted), -1)), th_sum(g, picked, -1));
}

/* As in the Model Zoo, the two losses are added, where transformers takes their mean. */
static void build(const th_model *is, th_graph *g, th_build request)
{
    struct bert m = bert_encode(g, is, request);
    th_value labels = th_ids_field(g, "labels", TH_SHAPE(request.rows, 2), request.length);
    th_value weights = th_weights_field(g, "label_weights", labels->shape);
    struct head head = bert_head(g, is, "qa", 2);
    th_enter(g, "qa");
    th_value logits = th_logits(g, dropout(g, m.x, m.dropouts.task), head.weight, head.bias);
    logits = by_row(g, &m, th_reshape(g, logits, TH_SHAPE(th_elements(logits->shape) / 2, 2)));
    th_value losses =
        th_reshape(g, cross_entropy(g, th_transpose(g, logits), labels), labels->shape);
    th_loss(g, th_mul(g, th_sum_all(g, th_mul(g, losses, weights)), th_share(g, TH_SAMPLE_WEIGHT)),
            TH_SAMPLE_WEIGHT);
    if (request.purpose != TH_TRAIN)
        th_output(g, TH_LOGITS_OUTPUT, logits);
    th_leave(g, NULL);
}

static th_status create(const th_host *host, const th_config *params, th_model **model,
                        th_model_info *info, th_error *error)
{
    TH_TRY(bert_create(host, params, FOR_TASK, model, info, error));
    info->aliases = task_aliases;
    info->family = &qa_families[nearest_kind(*model)];
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_model_table table = {
        {TH_PLUGIN_HEADER(th_model_table, TH_PLUGIN_MODEL), .name = "bert/qa",
         .summary = "BERT with a head that finds an answer in a text.", .keys = keys},
        .create = create,
        .destroy = bert_destroy,
        .build = build,
        .presets = bert_presets,
        .data_processor = "SquadDataProcessor",
        .families = qa_families,
        .precedence = -2,
    };
    return &table.plugin;
}
