/* `distill`: a student learns from a frozen teacher's predictions, and from the labels (Hinton and
 * others, 2015). The student is a language model, a classifier or a reranker. */
#include "classify/head.h"

#include <stdlib.h>
#include <string.h>

#define LOSS_MASK "attention_mask"
#define DIVERGENCE "divergence"

static const th_key keys[] = {
    {"teacher", TH_STRING | TH_MAP, TH_KEY_REQUIRED,
     .help =
         "A checkpoint or Hugging Face model with the student's tokenizer. Or a map of "
         "pretrained or checkpoint_path, model keys such as quantize, and a classifier's labels."},
    {"temperature", TH_NUMBER, TH_KEY_POSITIVE, "1",
     .help = "Divides both models' logits in the divergence."},
    {"teacher_weight", TH_NUMBER, TH_KEY_POSITIVE, "0.5",
     "The teacher's share of the loss. The labels have the rest.", .maximum = 1},
    {"beta", TH_NUMBER, TH_KEY_NOT_NEGATIVE, "0",
     "As in TRL: 0 is the forward KL divergence, 1 the reverse, and between them the generalised "
     "Jensen-Shannon divergence.",
     .maximum = 1},
    {0},
};

struct th_objective {
    const th_instance *student, *teacher;
    double temperature, beta;
    double teacher_factor, label_factor; /* of the two losses; their sum is 1 */
    bool classifies;
    struct head head; /* if it does */
};

/* The teacher may take token types where the student does not, as BERT does and DistilBERT not. */
static th_tokens read_tokens(const th_objective *o, th_graph *g, th_build request)
{
    th_tokens tokens = th_read_tokens(g, o->student, request);
    if (o->teacher->info.token_types && !tokens.types)
        tokens.types = th_token_ids(g, request, "token_type_ids", o->teacher->info.token_types);
    return tokens;
}

/* ---- Language models */

static void build_language_model(const th_objective *o, th_graph *g, const th_tokens *tokens)
{
    th_distillation spec = {.temperature = o->temperature, .beta = o->beta};
    spec.labels = th_token_ids(g, tokens->request, "labels", o->student->info.vocabulary);
    /* The teacher runs first, so that its activations are gone before the student's are kept. */
    spec.teacher = th_vocabulary_layer(g, o->teacher, th_forward(g, o->teacher, tokens));
    spec.student = th_vocabulary_layer(g, o->student, th_forward(g, o->student, tokens));
    th_enter(g, "head");
    th_value weights = th_mul(g, tokens->mask, th_share(g, LOSS_MASK));
    if (tokens->request.purpose == TH_TRAIN) {
        spec.label_weights = th_scale(g, weights, o->label_factor);
        spec.teacher_weights = th_scale(g, weights, o->teacher_factor);
        th_loss(g, th_distillation_loss(g, spec).loss, LOSS_MASK);
    } else {
        spec.label_weights = spec.teacher_weights = weights;
        th_distillation_sums means = th_distillation_loss(g, spec);
        th_loss(g, th_scale(g, means.cross_entropy, o->label_factor), LOSS_MASK);
        th_loss(g, th_scale(g, means.divergence, o->teacher_factor), LOSS_MASK);
        th_metric(g, "accuracy", TH_ROLE_MEAN, means.correct, LOSS_MASK);
        th_metric(g, "perplexity", TH_ROLE_EXP_MEAN, means.cross_entropy, LOSS_MASK);
        th_metric(g, DIVERGENCE, TH_ROLE_MEAN, means.divergence, LOSS_MASK);
    }
    th_leave(g, NULL);
}

/* ---- Classifiers */

/* The sum over the layers' rows, each times its weight. */
static th_value divergence(const th_objective *o, th_graph *g, th_output_layer student,
                           th_output_layer teacher, th_value weights)
{
    th_value zeros = th_zeros(g, weights->shape);
    th_distillation spec = {student,        teacher, th_copy(g, zeros, TH_I32), zeros, weights,
                            o->temperature, o->beta};
    return th_distillation_loss(g, spec).loss;
}

/* A sigmoid is a softmax over the two logits 0 and x. logits: [rows, labels] */
static th_output_layer as_two_classes(th_graph *g, th_value logits)
{
    th_shape shape = TH_SHAPE(th_dim(logits, 0), th_dim(logits, 1), 1);
    return (th_output_layer){th_reshape(g, logits, shape),
                             th_reshape(g, th_iota(g, 2), TH_SHAPE(2, 1))};
}

/* Where the outputs are independent, it is their mean, as the labels' loss is. */
static th_value classifier_divergence(const th_objective *o, th_graph *g, th_output_layer student,
                                      th_output_layer teacher, th_value weights)
{
    if (head_has_problem(&o->head, TH_SINGLE_LABEL))
        return divergence(o, g, student, teacher, weights);
    th_value ours = th_logits(g, student.x, student.weight, student.bias);
    th_value theirs = th_detach(g, th_logits(g, teacher.x, teacher.weight, teacher.bias));
    th_value column = th_reshape(g, weights, TH_SHAPE(th_dim(weights, 0), 1));
    weights = th_broadcast(g, th_scale(g, column, 1 / (double)o->head.labels.count), ours->shape);
    if (head_has_problem(&o->head, TH_MULTI_LABEL))
        return divergence(o, g, as_two_classes(g, ours), as_two_classes(g, theirs), weights);
    th_value miss = th_sub(g, ours, theirs);
    return th_sum_all(g, th_mul(g, th_mul(g, miss, miss), weights));
}

static void build_classifier(const th_objective *o, th_graph *g, const th_tokens *tokens)
{
    th_output_layer teacher = head_layer(&o->head, g, o->teacher, tokens);
    th_output_layer student = head_layer(&o->head, g, o->student, tokens);
    th_value weights =
        head_add_loss(&o->head, g, tokens->request, student, o->label_factor, &teacher);
    th_enter(g, HEAD_SCOPE);
    th_value mean = classifier_divergence(o, g, student, teacher, weights);
    th_loss(g, th_scale(g, mean, o->teacher_factor), HEAD_WEIGHTS);
    if (tokens->request.purpose == TH_EVALUATE)
        th_metric(g, DIVERGENCE, TH_ROLE_MEAN, mean, HEAD_WEIGHTS);
    th_leave(g, NULL);
}

static void build(const th_objective *o, th_graph *g, th_build request)
{
    th_tokens tokens = read_tokens(o, g, request);
    (o->classifies ? build_classifier : build_language_model)(o, g, &tokens);
}

/* ---- Creating */

/* A teacher that saw across a row's documents would predict from text that the student lacks. */
static th_status check_documents(const th_objective *o, const th_config *params, th_error *error)
{
    bool apart = th_config_bool(o->student->params, "use_vsl");
    if (apart == th_config_bool(o->teacher->params, "use_vsl"))
        return TH_OK;
    return th_config_fail(error, params, "teacher",
                          "must keep a row's documents apart if and only if the student does; give "
                          "it as a map, with use_vsl: %s",
                          apart ? "true" : "false");
}

static th_status read_task(const th_host *host, th_objective *o, const th_config *params,
                           th_error *error)
{
    const char *task = o->student->task->name;
    if (strcmp(task, "causal_lm") == 0)
        return TH_OK;
    th_labels labels = RERANKER_LABELS;
    if (strcmp(task, TH_CLASSIFY_TASK) == 0)
        TH_TRY(th_labels_of_model(host, o->student->params, &labels, error));
    else if (strcmp(task, "rerank") != 0)
        return th_config_fail(error, params, "teacher",
                              "is a model for %s, and distill serves causal_lm, classify and "
                              "rerank; name a teacher that is trained for one of those",
                              task);
    o->classifies = true;
    o->head = head_of(o->student, labels);
    if (head_has_problem(&o->head, TH_REGRESSION) && (o->temperature != 1 || o->beta != 0))
        return th_config_fail(error, params, o->temperature != 1 ? "temperature" : "beta",
                              "applies to probabilities, and this is a regression; leave it out");
    return TH_OK;
}

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    static const th_data_metric falling[] = {
        {DIVERGENCE, .falls = true}, {TEACHER_LOSS, .falls = true}, {0}};
    const th_config *params = request->params;
    th_objective o = {request->model, request->others[0], th_config_number(params, "temperature"),
                      th_config_number(params, "beta")};
    /* The divergence's gradient shrinks with the square of the temperature, so Hinton weighs it by
     * that. Dividing by the total leaves TRL's loss where the teacher has all the weight. */
    double share = th_config_number(params, "teacher_weight");
    double teacher = share * o.temperature * o.temperature, labels = 1 - share;
    o.teacher_factor = teacher / (teacher + labels);
    o.label_factor = labels / (teacher + labels);
    TH_TRY(read_task(host, &o, params, error));
    TH_TRY(check_documents(&o, params, error));
    if (!(*objective = malloc(sizeof o)))
        return th_out_of_memory(error);
    **objective = o;
    info->metrics = falling;
    return TH_OK;
}

static void destroy(th_objective *objective)
{
    free(objective);
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const other_models[] = {"teacher", NULL};
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "distill",
         .summary = "A language model or a classifier learns from a frozen teacher.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .build = build,
        .other_models = other_models,
    };
    return &table.plugin;
}
