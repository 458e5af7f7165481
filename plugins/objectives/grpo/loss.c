/* GRPO's graphs. For a token with the advantage A, and r = p / p_old, the loss is
 *     -min(r A, clip(r, 1 - epsilon, 1 + epsilon_high) A) + beta r (q/p - log(q/p) - 1)
 * where p_old is its probability when it was drawn, and q the reference model's. */
#include "objective.h"

#include <trainhost/lora.h>

const char *const field_names[FIELDS] = {
    "input_ids",  "labels", "attention_mask", "loss_weights",
    "advantages", "places", "old_log_probs",  "reference_log_probs"};

struct inputs {
    th_tokens tokens;
    th_value fields[FIELDS];
    int64_t places; /* in a field of the whole batch */
};

static struct inputs read_inputs(const th_objective *o, th_graph *g, th_build request)
{
    struct inputs in = {th_read_tokens(g, o->model, request),
                        .places = request.batch_rows * request.sequences * request.length};
    in.fields[MASK] = in.tokens.mask;
    in.fields[LABELS] = th_token_ids(g, request, field_names[LABELS], o->model->info.vocabulary);
    in.fields[PLACES] = th_token_ids(g, request, field_names[PLACES], in.places);
    for (int field = LOSS_WEIGHTS; field < FIELDS; field++)
        if (field != PLACES)
            in.fields[field] = th_batch_field(
                g, request, (th_field){field_names[field], TH_ROLE_FEATURES, .axis = TH_PER_TOKEN});
    return in;
}

/* At the temperature of the sampling, and 0 outside the completions. */
static th_log_probs log_probs(const th_objective *o, th_graph *g, const th_instance *model,
                              const struct inputs *in)
{
    th_output_layer layer = th_vocabulary_layer(g, model, th_forward(g, model, &in->tokens));
    th_enter(g, "head");
    th_log_probs result =
        th_token_log_probs(g, layer, in->fields[LABELS], in->fields[MASK], o->sampling.temperature);
    th_leave(g, NULL);
    return result;
}

/* ---- The pass that runs once for each batch of completions */

/* Each micro-batch fills its own places in the whole batch's field, and the core adds them up. */
static void output_field(th_graph *g, const struct inputs *in, enum field field, th_value values)
{
    int64_t tokens = th_elements(values->shape);
    th_value places = th_reshape(g, in->fields[PLACES], TH_SHAPE(tokens));
    th_output(g, field_names[field],
              th_scatter_add(g, th_zeros(g, TH_SHAPE(in->places, 1)), places,
                             th_reshape(g, values, TH_SHAPE(tokens, 1))));
}

static void build_log_probs(const th_objective *o, th_graph *g, const struct inputs *in)
{
    /* LoRA needs layers to adapt, even where this is unused, and so is never computed. */
    th_value policy = log_probs(o, g, o->model, in).of_labels;
    if (o->iterations > 1)
        output_field(g, in, OLD_LOG_PROBS, policy);
    if (o->beta == 0)
        return;
    const th_instance *reference = o->reference ? o->reference : o->model;
    if (reference->info.vocabulary < o->model->info.vocabulary)
        th_graph_fail(
            g,
            "objective.reference has %lld tokens, and the model may draw any of %lld; name "
            "a model that has them all, or set objective.beta: 0",
            (long long)reference->info.vocabulary, (long long)o->model->info.vocabulary);
    th_use_adapters(g, false);
    output_field(g, in, REFERENCE_LOG_PROBS, log_probs(o, g, reference, in).of_labels);
    th_use_adapters(g, true);
}

/* ---- The loss */

/* Each token gets the mean of its completion's, as in GSPO. */
static th_value sequence_means(th_graph *g, const struct inputs *in, th_value x)
{
    th_value counts = th_sequence_sums(g, &in->tokens, in->fields[MASK]);
    th_value means = th_div(g, th_sequence_sums(g, &in->tokens, x),
                            th_select(g, counts, counts, th_scalar(g, 1)));
    return th_spread_over_tokens(g, &in->tokens, means);
}

static void add_metric(th_graph *g, const struct inputs *in, const char *name, th_value x,
                       th_value share)
{
    th_value sum = th_sum_all(g, th_mul(g, th_detach(g, x), in->fields[MASK]));
    th_metric(g, name, TH_ROLE_MEAN, th_mul(g, sum, share), field_names[MASK]);
}

/* A ratio is clipped where it has passed the bound in the direction of its advantage. */
static th_value clipped_loss(const th_objective *o, th_graph *g, const struct inputs *in,
                             th_value ratio)
{
    double low = th_config_number(o->params, "epsilon");
    double high = th_config_number_or(o->params, "epsilon_high", low);
    th_value advantages = in->fields[ADVANTAGES], zero = th_scalar(g, 0);
    th_value bound =
        th_select(g, th_less(g, zero, advantages), th_scalar(g, 1 + high), th_scalar(g, 1 - low));
    th_value clipped =
        th_less(g, zero, th_mul(g, advantages, th_sub(g, th_detach(g, ratio), bound)));
    if (o->iterations > 1)
        add_metric(g, in, "clip_ratio", clipped, th_input(g, TOKEN_SHARE, TH_F32, TH_SCALAR));
    return th_scale(g, th_mul(g, th_select(g, clipped, bound, ratio), advantages), -1);
}

static th_value divergence(th_graph *g, const struct inputs *in, th_value policy, th_value ratio)
{
    th_value gap = th_sub(g, in->fields[REFERENCE_LOG_PROBS], policy);
    th_value kl = th_mul(g, th_shift(g, th_sub(g, th_exp(g, gap), gap), -1), ratio);
    add_metric(g, in, "kl", kl, th_share(g, field_names[MASK]));
    return kl;
}

static th_value token_losses(const th_objective *o, th_graph *g, const struct inputs *in,
                             th_log_probs policy)
{
    th_value old = o->iterations > 1 ? in->fields[OLD_LOG_PROBS] : th_detach(g, policy.of_labels);
    th_value log_ratio = th_sub(g, policy.of_labels, old), ratio = th_exp(g, log_ratio);
    bool by_sequence = th_config_is(o->params, "importance_sampling_level", "sequence");
    th_value losses =
        clipped_loss(o, g, in, by_sequence ? th_exp(g, sequence_means(g, in, log_ratio)) : ratio);
    if (o->beta > 0)
        losses =
            th_add(g, losses, th_scale(g, divergence(g, in, policy.of_labels, ratio), o->beta));
    add_metric(g, in, "entropy", policy.entropy, th_share(g, field_names[MASK]));
    return th_mul(g, losses, in->fields[LOSS_WEIGHTS]);
}

/* An evaluation only generates and scores. Its graph names the weights, and computes nothing. */
void build_pass(const th_objective *o, th_graph *g, th_build request)
{
    struct inputs in = read_inputs(o, g, request);
    bool training = request.purpose == TH_TRAIN;
    if (request.pass == LOG_PROBS_PASS) {
        if (training)
            build_log_probs(o, g, &in);
        return;
    }
    th_log_probs policy = log_probs(o, g, o->model, &in);
    th_enter(g, "loss");
    th_loss(g, training ? th_sum_all(g, token_losses(o, g, &in, policy)) : th_scalar(g, 0),
            field_names[MASK]);
    th_leave(g, NULL);
}
