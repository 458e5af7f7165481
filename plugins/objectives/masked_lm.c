/* `masked_lm`: masked words, and whether the second text follows the first. */
#include <stdlib.h>
#include <trainhost/objective.h>

#define MASKED "masked_lm_mask"

struct th_objective {
    const th_instance *model;
    th_token_loss loss;
    double smoothing;
    bool next_sentence;
};

static const th_key model_keys[] = {
    {"disable_nsp", TH_BOOL, TH_KEY_IDENTITY | TH_KEY_FINE_TUNABLE, "false",
     .help = "No next-sentence task, and so no pooler."},
    {"mlm_loss_weight", TH_NUMBER, TH_KEY_NOT_NEGATIVE | TH_KEY_SCALES_LOSS, "1",
     .help = "Scales the masked words' summed loss, which is divided by the batch's rows."},
    {"dynamic_mlm_scale", TH_BOOL, TH_KEY_SCALES_LOSS, "false",
     .help = "The loss is the mean over the masked words. It may also be set in train_input."},
    {"label_smoothing", TH_NUMBER, TH_KEY_BELOW_ONE, "0",
     .help = "Of the masked words, in training."},
    {0},
};

/* How far each label's logit is above the mean logit, which is what smoothing adds to the loss. */
static th_value label_margin(th_graph *g, th_output_layer head, th_value labels)
{
    if (head.cap != 0)
        return th_graph_fail(g, "label_smoothing does not work on soft-capped logits; set it to 0");
    double share = 1 / (double)th_dim(head.weight, 0);
    th_value apart =
        th_sub(g, th_gather(g, head.weight, labels), th_scale(g, th_sum(g, head.weight, 0), share));
    th_value margin = th_sum(g, th_mul(g, head.x, apart), -1);
    if (head.bias) {
        th_value column = th_reshape(g, head.bias, TH_SHAPE(th_dim(head.bias, 0), 1));
        margin = th_add(
            g, margin,
            th_sub(g, th_gather(g, column, labels), th_scale(g, th_sum(g, column, 0), share)));
    }
    return th_reshape(g, margin, labels->shape);
}

static void masked_words(const th_objective *o, th_graph *g, th_build request, th_value hidden)
{
    th_value labels = th_token_ids(g, request, "labels", o->model->info.vocabulary);
    th_output_layer layer = th_vocabulary_layer(g, o->model, hidden);
    th_enter(g, "mlm");
    th_value weights = th_add_token_loss(g, request, o->loss, layer, labels);
    if (request.purpose == TH_TRAIN && o->smoothing > 0) {
        th_value margins = th_sum_all(g, th_mul(g, label_margin(g, layer, labels), weights));
        th_loss(g, th_scale(g, margins, o->smoothing), o->loss.mean_over);
    }
    th_leave(g, NULL);
}

static void next_sentence(const th_objective *o, th_graph *g, const th_tokens *tokens,
                          th_value hidden)
{
    th_shape rows = TH_SHAPE(tokens->request.rows);
    th_value labels = th_ids_field(g, "next_sentence_label", rows, 2);
    th_value samples = th_weights_field(g, TH_SAMPLE_WEIGHT, rows);
    th_output_layer layer =
        th_task_layer(g, o->model, "nsp", th_pool(g, o->model, tokens, hidden), 0, 2);
    th_output_sums sums = th_output_loss(g, layer.x, layer.weight, layer.bias, labels,
                                         th_mul(g, samples, th_share(g, TH_SAMPLE_WEIGHT)));
    th_loss(g, sums.loss, TH_SAMPLE_WEIGHT);
    if (tokens->request.purpose != TH_TRAIN)
        th_metric(g, "nsp_accuracy", TH_ROLE_MEAN, sums.correct, TH_SAMPLE_WEIGHT);
}

static void build(const th_objective *o, th_graph *g, th_build request)
{
    th_tokens tokens = th_read_tokens(g, o->model, request);
    th_value hidden = th_forward(g, o->model, &tokens);
    masked_words(o, g, request, hidden);
    if (o->next_sentence)
        next_sentence(o, g, &tokens, hidden);
}

static th_token_loss read_loss(const th_host *host, const th_config *params)
{
    double weight = th_config_number(params, "mlm_loss_weight");
    if (!th_config_bool(params, "dynamic_mlm_scale"))
        return (th_token_loss){MASKED, TH_SAMPLE_WEIGHT, weight};
    if (weight != 1)
        host->log(TH_WARNING, "model.mlm_loss_weight has no effect with dynamic_mlm_scale");
    return (th_token_loss){MASKED, MASKED, 1};
}

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    (void)info;
    const th_instance *model = request->model;
    if (model->table->causal)
        return th_config_fail(error, request->params, "name",
                              "masked_lm needs an encoder, and %s is a decoder; choose causal_lm, "
                              "or another model",
                              model->table->plugin.name);
    if (!(*objective = malloc(sizeof **objective)))
        return th_out_of_memory(error);
    **objective = (th_objective){.model = model,
                                 .loss = read_loss(host, model->params),
                                 .smoothing = th_config_number(model->params, "label_smoothing"),
                                 .next_sentence = !th_config_bool(model->params, "disable_nsp")};
    return TH_OK;
}

static void destroy(th_objective *objective)
{
    free(objective);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "masked_lm",
         .summary = "BERT's pre-training: masked words and the next sentence."},
        .create = create,
        .destroy = destroy,
        .build = build,
        .task = "masked_lm",
        .data_processor = "TextDataProcessor",
        .model_keys = model_keys,
    };
    return &table.plugin;
}
