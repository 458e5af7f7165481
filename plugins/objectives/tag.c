/* `tag`: a label for each word, such as its part of speech or the entity that it is in. */
#include <stdlib.h>
#include <trainhost/blocks.h>
#include <trainhost/labels.h>
#include <trainhost/objective.h>

/* 1 on the token that carries a word's tag. */
#define WEIGHTS "label_weights"

struct th_objective {
    const th_instance *model;
    int64_t tags;
    double dropout, loss_weight;
    const char *mean_over;
};

static const th_key model_keys[] = {
    {"num_labels", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_IDENTITY | TH_KEY_ADJUSTABLE,
     .help = "The tags. If unset, as the data or the pretrained tagger has them, or else 2.",
     .maximum = 1 << 24},
    {"task_dropout", TH_NUMBER, TH_KEY_BELOW_ONE,
     .help = "The rate before the output layer. If unset, the model's usual one."},
    {"loss_scaling", TH_STRING, TH_KEY_SCALES_LOSS, "num_tokens",
     "What the summed cross-entropy is divided by: the tagged tokens, or the rows.",
     .choices = "num_tokens|batch_size"},
    {"loss_weight", TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_SCALES_LOSS, "1",
     .help = "Multiplies the loss."},
    {0},
};

/* Each row's logits from its own first token on, packed or not. -> [rows, length, tags] */
static th_value by_row(th_graph *g, const th_tokens *tokens, th_value logits)
{
    th_build request = tokens->request;
    if (!request.tokens)
        return logits;
    th_value starts = th_copy(g, th_sequence_starts(g, tokens), TH_F32);
    th_value places =
        th_add(g, th_reshape(g, starts, TH_SHAPE(request.rows, 1)), th_iota(g, request.length));
    return th_gather(g, th_reshape(g, logits, TH_SHAPE(request.tokens, th_dim(logits, -1))),
                     th_copy(g, places, TH_I32));
}

static void build(const th_objective *o, th_graph *g, th_build request)
{
    bool training = request.purpose == TH_TRAIN;
    th_tokens tokens = th_read_tokens(g, o->model, request);
    th_value hidden = th_forward(g, o->model, &tokens);
    th_value labels = th_token_ids(g, request, "labels", o->tags);
    th_value tagged = th_token_weights(g, request, WEIGHTS);
    th_output_layer layer =
        th_task_layer(g, o->model, "classifier", hidden, training ? o->dropout : 0, o->tags);
    th_enter(g, "classifier");
    if (!layer.bias) /* a decoder's other heads have none, but in transformers this one has */
        layer.bias = th_bias(g, true, o->tags);
    th_value share = th_scale(g, th_share(g, o->mean_over), o->loss_weight);
    th_output_sums sums = th_output_loss(g, layer.x, layer.weight, layer.bias, labels,
                                         training ? th_mul(g, tagged, share) : tagged);
    th_loss(g, training ? sums.loss : th_mul(g, sums.loss, share), o->mean_over);
    if (!training) {
        th_metric(g, "accuracy", TH_ROLE_MEAN, th_mul(g, sums.correct, th_share(g, WEIGHTS)),
                  WEIGHTS);
        th_sample_output(g, TH_LOGITS_OUTPUT,
                         by_row(g, &tokens, th_logits(g, layer.x, layer.weight, layer.bias)));
    }
    th_leave(g, NULL);
}

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    const th_instance *model = request->model;
    const th_config *params = model->params;
    th_labels labels;
    TH_TRY(th_labels_of_model(host, params, &labels, error));
    if (labels.count < 2)
        return th_config_fail(error, params, "num_labels",
                              "one tag leaves nothing to choose; give more");
    if (!(*objective = malloc(sizeof **objective)))
        return th_out_of_memory(error);
    **objective = (th_objective){
        model, labels.count, th_config_number_or(params, "task_dropout", model->info.task_dropout),
        th_config_number(params, "loss_weight"),
        th_config_is(params, "loss_scaling", "batch_size") ? TH_SAMPLE_WEIGHT : WEIGHTS};
    info->head = "classifier";
    return TH_OK;
}

static void destroy(th_objective *objective)
{
    free(objective);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = TH_TAG_TASK,
         .summary = "A label for each word: named entities, parts of speech and the like."},
        .create = create,
        .destroy = destroy,
        .build = build,
        .task = TH_TAG_TASK,
        .data_processor = "TagDataProcessor",
        .model_keys = model_keys,
    };
    return &table.plugin;
}
