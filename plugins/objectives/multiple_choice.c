/* `multiple_choice`: a language model scores each choice by its log-likelihood after the prompt.
 * The loss is the cross-entropy of the right one, under a softmax over those scores. */
#include <stdlib.h>
#include <trainhost/objective.h>

#define IMPOSSIBLE (-1e30)

struct th_objective {
    const th_instance *model;
};

/* [rows, choices]. A choice that a row lacks has no token to score. */
static th_value log_likelihoods(th_graph *g, const th_instance *model, th_build request)
{
    th_tokens tokens = th_read_tokens(g, model, request);
    th_value labels = th_token_ids(g, request, "labels", model->info.vocabulary);
    th_output_layer layer = th_vocabulary_layer(g, model, th_forward(g, model, &tokens));
    th_enter(g, "head");
    th_value each = th_token_log_probs(g, layer, labels, tokens.mask, 1).of_labels;
    th_value sums = th_select(g, th_sequence_sums(g, &tokens, tokens.mask),
                              th_sequence_sums(g, &tokens, each), th_scalar(g, IMPOSSIBLE));
    return th_leave(g, th_reshape(g, sums, TH_SHAPE(request.rows, request.sequences)));
}

/* scores: [rows, choices]; right: int [rows] -> [rows] */
static th_value cross_entropy(th_graph *g, th_value scores, th_value right)
{
    th_value shifted = th_sub(g, scores, th_detach(g, th_largest(g, scores, 1)));
    th_value total = th_log(g, th_sum(g, th_exp(g, shifted), 1));
    th_value chosen = th_sum(g, th_mul(g, shifted, th_one_hot(g, right, th_dim(scores, 1))), 1);
    return th_reshape(g, th_sub(g, total, chosen), right->shape);
}

static void build(const th_objective *o, th_graph *g, th_build request)
{
    th_value scores = log_likelihoods(g, o->model, request);
    th_value right = th_ids_field(g, "right_choice", TH_SHAPE(request.rows), request.sequences);
    th_value weights = th_weights_field(g, TH_SAMPLE_WEIGHT, right->shape);
    th_enter(g, "choices");
    weights = th_mul(g, weights, th_share(g, TH_SAMPLE_WEIGHT));
    th_loss(g, th_sum_all(g, th_mul(g, cross_entropy(g, scores, right), weights)),
            TH_SAMPLE_WEIGHT);
    if (request.purpose == TH_EVALUATE)
        th_sample_output(g, TH_LOGITS_OUTPUT, scores);
    th_leave(g, NULL);
}

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    (void)host;
    if (!request->model->table->causal)
        return th_config_fail(error, request->params, "name",
                              "multiple_choice needs a decoder, and %s sees the tokens that it "
                              "would score; choose classify, or another model",
                              request->model->table->plugin.name);
    if (!(*objective = malloc(sizeof **objective)))
        return th_out_of_memory(error);
    **objective = (th_objective){request->model};
    info->sequences = 2;     /* the data says how many there are */
    info->no_dropout = true; /* or the result would depend on whether the prompt is shared */
    return TH_OK;
}

static void destroy(th_objective *objective)
{
    free(objective);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "multiple_choice",
         .summary = "A language model picks the likeliest of several endings, as in HellaSwag."},
        .create = create,
        .destroy = destroy,
        .build = build,
        .task = "causal_lm",
        .data_processor = "MultipleChoiceDataProcessor",
    };
    return &table.plugin;
}
