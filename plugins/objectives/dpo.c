/* `dpo`: direct preference optimisation (Rafailov et al., 2023). A sample is one prompt with a
 * chosen answer and then a rejected one. An answer's reward is beta times the log of how much more
 * likely it is than under the reference, which is the model that the training began with. */
#include <stdlib.h>
#include <trainhost/objective.h>

#define REFERENCE "reference_log_probs"
#define REJECTED_REWARD "rejected_reward"

enum { CHOSEN, REJECTED, ANSWERS };
enum { LOSS_PASS, REFERENCE_PASS };
enum loss { SIGMOID, IPO, HINGE };

struct th_objective {
    const th_instance *model;
    enum loss loss;
    double beta;
    bool per_token, reference_free;
};

static const th_key keys[] = {
    {"beta", TH_NUMBER, TH_KEY_POSITIVE, "0.1",
     .help = "The higher it is, the nearer the model stays to the reference."},
    {"loss", TH_STRING, 0, "sigmoid", "DPO's own, IPO's square, or SLiC's hinge.",
     .choices = "sigmoid|ipo|hinge"},
    {"length_normalize", TH_BOOL,
     .help = "Whether the loss takes the mean over an answer's tokens, in place of the sum. If "
             "unset, true for ipo."},
    {"reference_free", TH_BOOL, 0, "false",
     .help = "Compare the answers' own log-probabilities, with no reference."},
    {0},
};

/* The sum of x over each answer: [pairs, ANSWERS] */
static th_value by_answer(th_graph *g, const th_tokens *tokens, th_value x)
{
    return th_reshape(g, th_sequence_sums(g, tokens, x), TH_SHAPE(tokens->request.rows, ANSWERS));
}

/* x: [pairs, ANSWERS] -> [pairs, 1] */
static th_value of_answer(th_graph *g, th_value x, int answer)
{
    return th_slice(g, x, 1, answer, 1);
}

static th_value margin_of(th_graph *g, th_value x)
{
    return th_sub(g, of_answer(g, x, CHOSEN), of_answer(g, x, REJECTED));
}

static th_value at_least(th_graph *g, th_value x, double least)
{
    return th_select(g, th_less(g, th_scalar(g, least), x), x, th_scalar(g, least));
}

/* -log sigmoid(x) = log(1 + e^-|x|) - min(x, 0), which cannot overflow. Both terms take the same
 * branch at 0, where every training starts, so the gradient is right there too. */
static th_value log_loss(th_graph *g, th_value x)
{
    th_value zero = th_scalar(g, 0), negative = th_less(g, x, zero);
    th_value small = th_exp(g, th_select(g, negative, x, th_scale(g, x, -1)));
    return th_sub(g, th_log(g, th_shift(g, small, 1)), th_select(g, negative, x, zero));
}

static th_value pair_losses(th_graph *g, const th_objective *o, th_value margin)
{
    if (o->loss == SIGMOID)
        return log_loss(g, th_scale(g, margin, o->beta));
    if (o->loss == HINGE)
        return at_least(g, th_shift(g, th_scale(g, margin, -o->beta), 1), 0);
    th_value miss = th_shift(g, margin, -0.5 / o->beta);
    return th_mul(g, miss, miss);
}

/* This micro-batch's part of the mean over the batch. x: [pairs, 1] */
static th_value mean_over_pairs(th_graph *g, th_value x)
{
    th_value weights = th_weights_field(g, TH_SAMPLE_WEIGHT, TH_SHAPE(th_dim(x, 0)));
    th_value sum = th_sum_all(g, th_mul(g, x, th_reshape(g, weights, x->shape)));
    return th_mul(g, sum, th_share(g, TH_SAMPLE_WEIGHT));
}

static void add_metric(th_graph *g, const char *name, th_value x)
{
    th_metric(g, name, TH_ROLE_MEAN, mean_over_pairs(g, x), TH_SAMPLE_WEIGHT);
}

static th_value wins(th_graph *g, th_value x)
{
    return th_less(g, of_answer(g, x, REJECTED), of_answer(g, x, CHOSEN));
}

/* reward_accuracy counts any move in the right direction, however small, and starts at 0.
 * likelihood_accuracy needs no reference, and so can be compared with that of the starting model.
 */
static void add_metrics(th_graph *g, th_purpose purpose, th_value rewards, th_value log_probs)
{
    add_metric(g, "reward_accuracy", wins(g, rewards));
    add_metric(g, "reward_margin", margin_of(g, rewards));
    if (purpose == TH_TRAIN)
        return;
    add_metric(g, "chosen_reward", of_answer(g, rewards, CHOSEN));
    add_metric(g, REJECTED_REWARD, of_answer(g, rewards, REJECTED));
    add_metric(g, "likelihood_accuracy", wins(g, log_probs));
}

static void add_loss(th_graph *g, const th_objective *o, const th_tokens *tokens,
                     th_value log_probs)
{
    th_value ratios = o->reference_free
                          ? log_probs
                          : th_sub(g, log_probs, th_sample_input(g, REFERENCE, log_probs->shape));
    th_value scores = o->per_token
                          ? th_div(g, ratios, at_least(g, by_answer(g, tokens, tokens->mask), 1))
                          : ratios;
    th_loss(g, mean_over_pairs(g, pair_losses(g, o, margin_of(g, scores))), TH_SAMPLE_WEIGHT);
    add_metrics(g, tokens->request.purpose, th_scale(g, ratios, o->beta), log_probs);
}

static void build(const th_objective *o, th_graph *g, th_build request)
{
    if (request.sequences != ANSWERS) {
        th_graph_fail(g, "dpo takes samples of two sequences, and the data's have %d",
                      request.sequences);
        return;
    }
    th_tokens tokens = th_read_tokens(g, o->model, request);
    th_value labels = th_token_ids(g, request, "labels", o->model->info.vocabulary);
    th_output_layer layer = th_vocabulary_layer(g, o->model, th_forward(g, o->model, &tokens));
    th_enter(g, "head");
    th_value log_probs =
        by_answer(g, &tokens, th_token_log_probs(g, layer, labels, tokens.mask, 1).of_labels);
    if (request.pass == REFERENCE_PASS)
        th_sample_output(g, REFERENCE, log_probs);
    else
        add_loss(g, o, &tokens, log_probs);
    th_leave(g, NULL);
}

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    static const th_step_pass passes[] = {{"reference", .on_starting_weights = true}, {0}};
    static const th_data_metric falling[] = {{REJECTED_REWARD, .falls = true}, {0}};
    (void)host;
    const th_config *params = request->params;
    if (!request->model->table->causal)
        return th_config_fail(error, params, "name",
                              "dpo needs a decoder, and %s is an encoder; choose another model",
                              request->model->table->plugin.name);
    th_objective *o = *objective = malloc(sizeof *o);
    if (!o)
        return th_out_of_memory(error);
    enum loss loss = th_config_is(params, "loss", "ipo")     ? IPO
                     : th_config_is(params, "loss", "hinge") ? HINGE
                                                             : SIGMOID;
    *o = (th_objective){request->model, loss, th_config_number(params, "beta"),
                        th_config_get(params, "length_normalize")
                            ? th_config_bool(params, "length_normalize")
                            : loss == IPO,
                        th_config_bool(params, "reference_free")};
    *info = (th_objective_info){ANSWERS, .passes = o->reference_free ? NULL : passes,
                                .no_dropout = true, .metrics = falling};
    return TH_OK;
}

static void destroy(th_objective *objective)
{
    free(objective);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "dpo",
         .summary = "Preference tuning: a language model learns to prefer each chosen answer.",
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .build = build,
        .task = "causal_lm",
        .data_processor = "PreferenceDataProcessor",
    };
    return &table.plugin;
}
