/* A model: a perceptron that predicts each token from the few before it (Bengio and others, 2003).
 * It takes the same fields as gpt2, so it trains on any text, and it decodes.
 *
 *     cc -O2 -shared -fPIC -o model-ngram.so ngram.c $(pkg-config --cflags --libs trainhost) -lm
 */
#include <math.h>
#include <stdlib.h>
#include <trainhost/model.h>

#define SIZE (TH_KEY_POSITIVE | TH_KEY_IDENTITY)

static const th_key keys[] = {
    {"vocab_size", TH_INTEGER, SIZE | TH_KEY_REQUIRED,
     .help = "The number of tokens. Data with a tokenizer sets it.", .maximum = 1 << 24},
    {"context_size", TH_INTEGER, SIZE, "8", "The tokens that a prediction sees.", .maximum = 1024},
    {"embedding_size", TH_INTEGER, SIZE, "16", "The numbers for each token.", .maximum = 1 << 16},
    {"hidden_size", TH_INTEGER, SIZE, "128", "The width of each layer.", .maximum = 1 << 16},
    {"num_hidden_layers", TH_INTEGER, SIZE, "2", "The number of layers.", .maximum = 1024},
    {"max_position_embeddings", TH_INTEGER, TH_KEY_POSITIVE, "128", "The tokens in a sample.",
     .maximum = 1 << 20},
    {0},
};

struct th_model {
    int64_t vocabulary, context, embedding, hidden, layers;
};

static th_value weight(th_graph *g, int64_t in, int64_t out)
{
    return th_weight(g, "weight", TH_SHAPE(out, in), th_normal(1 / sqrt((double)in)));
}

/* ids: [rows, length] -> [length, rows * embedding]: a table with a line for each position. */
static th_value embed(th_graph *g, const th_model *m, th_value ids)
{
    th_value table = th_weight(g, "tokens", TH_SHAPE(m->vocabulary, m->embedding), th_normal(1));
    return th_reshape(g, th_gather(g, table, th_transpose(g, ids)),
                      TH_SHAPE(th_dim(ids, 1), th_dim(ids, 0) * m->embedding));
}

/* history: from embed; positions: [count] -> [rows, count, hidden] */
static th_value perceptron(th_graph *g, const th_model *m, th_value history, th_value positions)
{
    int64_t count = th_dim(positions, 0), rows = th_dim(history, 1) / m->embedding;
    /* Before a row's start the positions are negative, and so gather zeros. */
    th_value seen = th_sub(g, th_reshape(g, positions, TH_SHAPE(count, 1)), th_iota(g, m->context));
    th_value x = th_gather(g, history, th_copy(g, seen, TH_I32));
    x = th_reshape(g, x, TH_SHAPE(count, m->context, rows, m->embedding));
    x = th_permute(g, x, TH_SHAPE(2, 0, 1, 3));
    x = th_reshape(g, x, TH_SHAPE(rows, count, m->context * m->embedding));
    for (int layer = 0; layer < m->layers; layer++) {
        th_enter(g, "layer/%d", layer);
        th_value bias = th_undecayed_weight(g, "bias", TH_SHAPE(m->hidden), th_filled(0));
        x = th_linear(g, x, weight(g, th_dim(x, -1), m->hidden), bias);
        x = th_leave(g, th_activation(g, x, TH_GELU));
    }
    return x;
}

static th_value head(th_graph *g, const th_model *m)
{
    th_enter(g, "head");
    return th_leave(g, weight(g, m->hidden, m->vocabulary));
}

/* Adds the new tokens to a history that outlives the step. */
static void build_decoder(const th_model *m, th_graph *g, th_build request)
{
    th_value ids = th_input(g, TH_DECODE_TOKEN, TH_I32, TH_SHAPE(1, request.tokens));
    th_value first = th_input(g, TH_DECODE_POSITION, TH_I32, TH_SCALAR);
    th_value positions = th_add(g, th_iota(g, request.tokens), th_copy(g, first, TH_F32));
    th_value before =
        th_zero_state(g, TH_STATE_SCRATCH, "history", TH_SHAPE(request.length, m->embedding));
    th_value history = th_scatter_add(g, before, th_copy(g, positions, TH_I32), embed(g, m, ids));
    th_assign(g, before, history);
    if (request.tokens == 1) {
        th_value x = perceptron(g, m, history, positions);
        th_output(g, TH_DECODE_LOGITS, th_logits(g, x, head(g, m), NULL));
    }
}

static void build(const th_model *m, th_graph *g, th_build request)
{
    if (request.purpose == TH_DECODE) {
        build_decoder(m, g, request);
        return;
    }
    th_shape shape = TH_SHAPE(request.rows, request.length);
    th_value ids = th_ids_field(g, "input_ids", shape, m->vocabulary);
    th_value mask = th_weights_field(g, "attention_mask", shape);
    th_value labels = th_ids_field(g, "labels", shape, m->vocabulary);
    th_value x = perceptron(g, m, embed(g, m, ids), th_iota(g, request.length));
    /* With the share in the weights, each sum is this micro-batch's part of the batch's mean. */
    th_value weights = th_mul(g, mask, th_share(g, "attention_mask"));
    th_output_sums sums = th_output_loss(g, x, head(g, m), NULL, labels, weights);
    th_loss(g, sums.loss, "attention_mask");
    if (request.purpose == TH_EVALUATE)
        th_metric(g, "accuracy", TH_ROLE_MEAN, sums.correct, "attention_mask");
}

static th_status create(const th_host *host, const th_config *params, th_model **model,
                        th_model_info *info, th_error *error)
{
    (void)host;
    if (!(*model = malloc(sizeof **model)))
        return th_out_of_memory(error);
    **model = (th_model){.vocabulary = th_config_integer(params, "vocab_size"),
                         .context = th_config_integer(params, "context_size"),
                         .embedding = th_config_integer(params, "embedding_size"),
                         .hidden = th_config_integer(params, "hidden_size"),
                         .layers = th_config_integer(params, "num_hidden_layers")};
    info->max_length = th_config_integer(params, "max_position_embeddings");
    info->decodes = true;
    return TH_OK;
}

static void destroy(th_model *model)
{
    free(model);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_model_table table = {
        {TH_PLUGIN_HEADER(th_model_table, TH_PLUGIN_MODEL), .name = "ngram",
         .summary = "A perceptron that predicts each token from the few before it.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .build = build,
        .data_processor = "TextDataProcessor",
    };
    return &table.plugin;
}
