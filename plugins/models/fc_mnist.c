/* The Model Zoo's fc_mnist: a multi-layer perceptron from 28 by 28 pixels to ten classes. */
#include <math.h>
#include <stdlib.h>
#include <trainhost/model.h>

enum { PIXELS = 28 * 28, CLASSES = 10, MAX_DEPTH = 4096, MAX_WIDTH = 1 << 24 };

struct th_model {
    int depth;
    int64_t widths[MAX_DEPTH];
    bool relu, biased, softmax;
    double dropout;
};

static const th_key keys[] = {
    {"hidden_sizes", TH_INTEGER | TH_LIST, TH_KEY_POSITIVE,
     .help = "Each hidden layer's width. It wins over depth and hidden_size.",
     .maximum = MAX_WIDTH},
    {"depth", TH_INTEGER, TH_KEY_NOT_NEGATIVE, .help = "The hidden layers.", .maximum = MAX_DEPTH},
    {"hidden_size", TH_INTEGER, TH_KEY_POSITIVE, .help = "Each hidden layer's width, with depth.",
     .maximum = MAX_WIDTH},
    {"activation_fn", TH_STRING | TH_NULL, TH_KEY_IDENTITY, "relu", "After each hidden layer.",
     .choices = "relu"},
    {"dropout", TH_NUMBER, TH_KEY_BELOW_ONE, "0", .help = "The rate after each activation."},
    {"use_bias", TH_BOOL, TH_KEY_IDENTITY, "true", .help = "A bias in each layer."},
    {"disable_softmax", TH_BOOL, 0, "false", .help = "The loss is minus the label's raw logit."},
    {"to_float16", TH_BOOL,
     .help = "Asks for 16-bit weights. They stay fp32, and the log says so."},
    {"compute_eval_metrics", TH_BOOL, .help = "No effect: metrics are always computed."},
    {0},
};

struct layer {
    th_value weight, bias;
};

/* PyTorch's default for a linear layer. */
static struct layer layer(th_graph *g, const th_model *m, int64_t in, int64_t out)
{
    th_initializer first = th_uniform(1 / sqrt((double)in));
    th_value weight = th_weight(g, "weight", TH_SHAPE(out, in), first);
    return (struct layer){weight,
                          m->biased ? th_undecayed_weight(g, "bias", TH_SHAPE(out), first) : NULL};
}

static void build(const th_model *m, th_graph *g, th_build request)
{
    bool training = request.purpose == TH_TRAIN;
    th_value x = th_features_field(g, "images", TH_SHAPE(request.rows, PIXELS));
    th_value labels = th_ids_field(g, "labels", TH_SHAPE(request.rows), CLASSES);
    th_value samples = th_weights_field(g, TH_SAMPLE_WEIGHT, TH_SHAPE(request.rows));
    for (int i = 0; i < m->depth; i++) {
        th_enter(g, "layer/%d", i);
        struct layer hidden = layer(g, m, th_dim(x, 1), m->widths[i]);
        x = th_linear(g, x, hidden.weight, hidden.bias);
        x = m->relu ? th_activation(g, x, TH_RELU) : x;
        x = th_leave(g, th_dropout(g, x, training ? m->dropout : 0));
    }

    th_enter(g, "head");
    struct layer head = layer(g, m, th_dim(x, 1), CLASSES);
    th_value weights = th_mul(g, samples, th_share(g, TH_SAMPLE_WEIGHT));
    th_output_sums sums = th_output_loss(g, x, head.weight, head.bias, labels, weights);
    if (!m->softmax) {
        th_value logits = th_logits(g, x, head.weight, head.bias);
        th_value picked = th_mul(g, logits, th_one_hot(g, labels, CLASSES));
        sums.loss = th_scale(g, th_sum_all(g, th_mul(g, th_transpose(g, picked), weights)), -1);
    }
    th_loss(g, sums.loss, TH_SAMPLE_WEIGHT);
    if (!training)
        th_metric(g, "accuracy", TH_ROLE_MEAN, sums.correct, TH_SAMPLE_WEIGHT);
    th_leave(g, NULL);
}

static const th_alias aliases[] = {
    {"layer/#", "model.fc_layers.#"},
    {"head", "model.last_layer"},
    {0},
};

static th_status create(const th_host *host, const th_config *params, th_model **model,
                        th_model_info *info, th_error *error)
{
    const th_config *sizes = th_config_get(params, "hidden_sizes");
    if (!sizes && !(th_config_get(params, "depth") && th_config_get(params, "hidden_size")))
        return th_config_fail(error, params, "hidden_sizes",
                              "missing; set it to a list of widths, or set depth and hidden_size");
    if (th_config_length(sizes) > MAX_DEPTH)
        return th_config_fail(error, sizes, NULL, "has over %d layers", MAX_DEPTH);
    if (th_config_bool(params, "to_float16"))
        host->log(TH_WARNING, "model.to_float16 is set, but the weights stay fp32");
    th_model *m = *model = calloc(1, sizeof *m);
    if (!m)
        return th_out_of_memory(error);
    for (const th_config *size = th_config_first(sizes); size; size = th_config_next(sizes, size))
        m->widths[m->depth++] = size->integer;
    while (!sizes && m->depth < th_config_integer(params, "depth"))
        m->widths[m->depth++] = th_config_integer(params, "hidden_size");
    m->relu = th_config_is(params, "activation_fn", "relu");
    m->biased = th_config_bool(params, "use_bias");
    m->softmax = !th_config_bool(params, "disable_softmax");
    m->dropout = th_config_number(params, "dropout");
    *info = (th_model_info){.aliases = aliases};
    return TH_OK;
}

static void destroy(th_model *model)
{
    free(model);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_model_table table = {
        {TH_PLUGIN_HEADER(th_model_table, TH_PLUGIN_MODEL), .name = "fc_mnist",
         .summary = "A multi-layer perceptron from 28 by 28 pixels to ten classes.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .build = build,
        .data_processor = "MNISTDataProcessor",
    };
    return &table.plugin;
}
