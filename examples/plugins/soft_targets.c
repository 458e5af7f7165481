/* An objective: a language model learns from a frozen teacher's predictions, as well as from the
 * text (Hinton and others, 2015). With no teacher, a model under LoRA is held near to its own base.
 *
 *     cc -O2 -shared -fPIC -o objective-soft_targets.so soft_targets.c \
 *         $(pkg-config --cflags --libs trainhost)
 *
 * It spells its loss out on whole logits, which is fine for a small vocabulary. The built-in
 * objective `distill` calls th_distillation_loss, which never holds them. */
#include <stdlib.h>
#include <trainhost/lora.h>
#include <trainhost/objective.h>

#define MASK "attention_mask"

static const th_key keys[] = {
    {"teacher", TH_STRING | TH_MAP,
     .help = "A checkpoint or Hugging Face model with the same tokenizer. If unset, the model "
             "itself with its LoRA adapters off."},
    {"temperature", TH_NUMBER, TH_KEY_POSITIVE, "2", .help = "Softens both models' predictions."},
    {"teacher_weight", TH_NUMBER, TH_KEY_NOT_NEGATIVE, "0.5",
     "The teacher's share of the loss. The text has the rest.", .maximum = 1},
    {0},
};

struct th_objective {
    const th_instance *student, *teacher;
    double temperature, teacher_weight;
};

/* Over the last axis. The largest logit is taken off first, so that exp cannot overflow. */
static th_value log_softmax(th_graph *g, th_value x)
{
    x = th_sub(g, x, th_detach(g, th_largest(g, x, -1)));
    return th_sub(g, x, th_log(g, th_sum(g, th_exp(g, x), -1)));
}

/* Over the tokens that both models have, since their output layers may be padded differently. */
static th_value softened(const th_objective *o, th_graph *g, th_output_layer layer)
{
    th_value logits = th_logits(g, layer.x, layer.weight, layer.bias);
    int64_t shared = th_min(o->student->info.vocabulary, o->teacher->info.vocabulary);
    return log_softmax(g, th_scale(g, th_slice(g, logits, -1, 0, shared), 1 / o->temperature));
}

static th_value ask_teacher(const th_objective *o, th_graph *g, th_tokens tokens)
{
    tokens.request.purpose = TH_EVALUATE; /* no dropout */
    th_use_adapters(g, false);
    th_value hidden = th_forward(g, o->teacher, &tokens);
    th_value answer = softened(o, g, th_vocabulary_layer(g, o->teacher, hidden));
    th_use_adapters(g, true);
    return th_detach(g, answer);
}

static void build(const th_objective *o, th_graph *g, th_build request)
{
    th_tokens tokens = th_read_tokens(g, o->student, request);
    th_value labels = th_token_ids(g, request, "labels", o->student->info.vocabulary);
    th_value target = ask_teacher(o, g, tokens);
    th_output_layer layer = th_vocabulary_layer(g, o->student, th_forward(g, o->student, &tokens));
    th_add_token_loss(g, request, (th_token_loss){MASK, MASK, 1 - o->teacher_weight}, layer,
                      labels);

    /* The KL divergence of each token, and this micro-batch's part of their mean. */
    th_value terms = th_mul(g, th_exp(g, target), th_sub(g, target, softened(o, g, layer)));
    th_value each = th_reshape(g, th_sum(g, terms, -1), labels->shape);
    th_value mean = th_mul(g, th_sum_all(g, th_mul(g, each, tokens.mask)), th_share(g, MASK));
    /* The square keeps the gradient's size the same at any temperature. */
    th_loss(g, th_scale(g, mean, o->teacher_weight * o->temperature * o->temperature), MASK);
    if (request.purpose == TH_EVALUATE)
        th_metric(g, "divergence", TH_ROLE_MEAN, mean, MASK);
}

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    (void)host, (void)info;
    const th_instance *student = request->model, *teacher = request->others[0];
    if (!teacher && !th_config_get(student->params, "lora_params"))
        return th_config_fail(error, request->params, "teacher",
                              "missing; name a model, or set model.lora_params");
    if (!(*objective = malloc(sizeof **objective)))
        return th_out_of_memory(error);
    **objective =
        (th_objective){.student = student,
                       .teacher = teacher ? teacher : student,
                       .temperature = th_config_number(request->params, "temperature"),
                       .teacher_weight = th_config_number(request->params, "teacher_weight")};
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
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "soft_targets",
         .summary = "A language model learns from a frozen teacher.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .build = build,
        .task = "causal_lm",
        .other_models = other_models,
    };
    return &table.plugin;
}
