/* `embed`: a vector for each text, near to those of texts that belong with it.
 *
 * The loss is over the whole batch. One that is a single micro-batch takes one pass. Any other
 * takes three, as in GradCache: embed each micro-batch, take the loss and its gradient once, and
 * replay each micro-batch, with the same dropout, to carry that gradient into the weights. */
#include "encoder.h"
#include "losses.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/blocks.h>

#define WEIGHTS "label_weights"

enum { LOSS, EMBED, CONTRAST };
enum { MAX_DIMENSIONS = 16, MAX_SIZE = 1 << 20 };

struct th_objective {
    const th_instance *model;
    double scale;
    bool normalizes, symmetric;
    int64_t size; /* of an embedding */
    int dimension_count;
    int64_t dimensions[MAX_DIMENSIONS];
    int64_t width; /* their sum */
};

static const th_key model_keys[] = {
    {"pooling", TH_STRING, TH_KEY_CHANGES_OUTPUT,
     .help = "How the tokens' states become one vector. If unset, mean for an encoder and last for "
             "a decoder.",
     .choices = "mean|cls|last|max|weighted_mean|mean_sqrt_length"},
    {"normalize", TH_BOOL, 0, "false", .help = "Embeddings have unit length."},
    {"dense_sizes", TH_INTEGER | TH_LIST, TH_KEY_POSITIVE | TH_KEY_IDENTITY | TH_KEY_FINE_TUNABLE,
     .help = "The outputs of each dense layer after the pooling.", .maximum = MAX_SIZE},
    {"dense_activations", TH_STRING | TH_LIST, TH_KEY_CHANGES_OUTPUT,
     .help = "One for each dense layer; tanh if unset.", .choices = TH_COMMON_ACTIVATIONS},
    {"dense_bias", TH_BOOL, TH_KEY_IDENTITY | TH_KEY_FINE_TUNABLE, "true",
     .help = "The dense layers have biases."},
    {"prompts", TH_MAP,
     .help = "Texts to put first, by name. query goes before anchors, and document or passage "
             "before positives and negatives."},
    {"default_prompt", TH_STRING, .help = "The name of the prompt for texts that have no other."},
    {"pool_prompt", TH_BOOL, 0, "true", .help = "The pooling includes the prompt's tokens."},
    {"lower_case", TH_BOOL, 0, "false", .help = "Texts are lowercased before they are tokenized."},
    {"similarity", TH_STRING, TH_KEY_SCALES_LOSS, "cosine",
     .help = "How two embeddings are compared, in the loss and in the metrics.",
     .choices = "cosine|dot"},
    {"max_text_length", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The tokens of a text that are read, where an input sets no max_sequence_length."},
    {"separate_encoders", TH_BOOL, TH_KEY_IDENTITY | TH_KEY_FINE_TUNABLE, "false",
     .help = "Passages have an encoder of their own, as in DPR."},
    {"scale", TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_SCALES_LOSS,
     .help = "The factor on similarities, or 1 / temperature. If unset, 20; but 1 for the dot "
             "product of embeddings that are not normalized."},
    {"dimensions", TH_INTEGER | TH_LIST, TH_KEY_POSITIVE | TH_KEY_SCALES_LOSS,
     .help = "Matryoshka sizes, such as [384, 128, 64]. The loss is summed over embeddings cut to "
             "each."},
    {"symmetric", TH_BOOL, TH_KEY_SCALES_LOSS, "false",
     .help = "Each positive must also pick its anchor from the batch's."},
    {0},
};

static bool has_form(th_build request, const char *form)
{
    return request.form && strcmp(request.form, form) == 0;
}

/* ---- The loss of a batch */

/* Each Matryoshka size's part of the embeddings, end to end: [rows, texts, width]. */
static th_value loss_vectors(const th_objective *o, th_graph *g, th_value embeddings)
{
    th_value parts[MAX_DIMENSIONS];
    for (int i = 0; i < o->dimension_count; i++) {
        th_value part = th_slice(g, embeddings, -1, 0, o->dimensions[i]);
        parts[i] = o->normalizes ? normalized(g, part) : part;
    }
    return th_concatenate(g, parts, o->dimension_count, -1);
}

/* An evaluation's data may leave out the tokens of a passage that the batch has had already. */
static struct loss batch_loss(const th_objective *o, th_graph *g, th_build request,
                              struct batch batch)
{
    bool scored = has_form(request, "scored"), shares = request.purpose != TH_TRAIN && !scored;
    th_value vectors = shares ? share_repeated_passages(g, batch) : batch.vectors;
    th_value gradients[MAX_DIMENSIONS];
    struct loss sum = {th_scalar(g, 0)};
    int64_t start = 0, largest = 0;
    for (int i = 0; i < o->dimension_count; start += o->dimensions[i++]) {
        batch.vectors = th_slice(g, vectors, -1, start, o->dimensions[i]);
        struct loss part = scored ? cosent_loss(g, batch, o->scale)
                                  : ranking_loss(g, batch, o->scale, o->symmetric);
        sum.losses = th_add(g, sum.losses, part.losses);
        sum.correct = o->dimensions[i] > largest ? part.correct : sum.correct;
        largest = th_max(largest, o->dimensions[i]);
        gradients[i] = part.gradient;
    }
    sum.gradient = th_concatenate(g, gradients, o->dimension_count, -1);
    return sum;
}

/* ---- The passes */

static struct batch read_batch(th_graph *g, th_build request, th_value vectors)
{
    int64_t rows = request.rows, texts = request.sequences;
    struct batch batch = {vectors};
    batch.hashes = th_features_field(g, "text_hashes", TH_SHAPE(rows, texts, HASH_PARTS));
    batch.present = th_weights_field(g, "text_weights", TH_SHAPE(rows, texts));
    batch.weights = th_weights_field(g, WEIGHTS, TH_SHAPE(rows));
    batch.scores = th_features_field(g, "labels", TH_SHAPE(rows));
    return batch;
}

static void hand_on(th_graph *g, th_build request, struct batch batch, th_value embeddings)
{
    th_sample_output(g, "vectors", batch.vectors);
    th_sample_output(g, "hashes", batch.hashes);
    th_sample_output(g, "present", batch.present);
    th_sample_output(g, "weights", batch.weights);
    th_sample_output(g, "scores", batch.scores);
    if (request.purpose != TH_TRAIN)
        th_sample_output(g, "embeddings", embeddings);
}

static void contrast(const th_objective *o, th_graph *g, th_build request)
{
    int64_t rows = request.batch_rows, texts = request.sequences;
    struct batch batch = {th_input(g, "vectors", TH_F32, TH_SHAPE(rows, texts, o->width))};
    batch.hashes = th_input(g, "hashes", TH_F32, TH_SHAPE(rows, texts, HASH_PARTS));
    batch.present = th_input(g, "present", TH_F32, TH_SHAPE(rows, texts));
    batch.weights = th_input(g, "weights", TH_F32, TH_SHAPE(rows));
    batch.scores = th_input(g, "scores", TH_F32, TH_SHAPE(rows));
    struct loss loss = batch_loss(o, g, request, batch);
    th_output(g, "losses", loss.losses);
    if (request.purpose == TH_TRAIN)
        th_output(g, "gradient", loss.gradient);
    else
        th_output(g, "correct", loss.correct);
}

/* A micro-batch's rows of what `contrast` found. */
static struct loss found_loss(th_graph *g, th_build request, th_value vectors)
{
    struct loss loss = {th_sample_input(g, "losses", TH_SHAPE(request.rows, 1))};
    if (request.purpose == TH_TRAIN)
        loss.gradient = th_sample_input(g, "gradient", vectors->shape);
    else
        loss.correct = th_sample_input(g, "correct", TH_SHAPE(request.rows, 1));
    return loss;
}

/* A term whose value is the loss, and whose gradient for the vectors is the one that was found. */
static void add_loss(th_graph *g, th_build request, struct loss loss, th_value vectors)
{
    th_value share = th_share(g, WEIGHTS), sum = th_detach(g, th_sum_all(g, loss.losses));
    if (request.purpose == TH_TRAIN) {
        th_value pull = th_sum_all(g, th_mul(g, vectors, th_detach(g, loss.gradient)));
        sum = th_add(g, th_sub(g, pull, th_detach(g, pull)), sum);
    }
    th_loss(g, th_mul(g, sum, share), WEIGHTS);
    if (request.purpose != TH_TRAIN && !has_form(request, "scored"))
        th_metric(g, "accuracy", TH_ROLE_MEAN, th_mul(g, th_sum_all(g, loss.correct), share),
                  WEIGHTS);
}

/* Single texts are only embedded. */
static bool needs_step(const th_objective *o, th_build request)
{
    (void)o;
    return request.sequences > 1 && request.rows < request.batch_rows;
}

static void build(const th_objective *o, th_graph *g, th_build request)
{
    if (request.pass == CONTRAST) {
        contrast(o, g, request);
        return;
    }
    th_value embeddings = encode(g, o->model, request, !has_form(request, "passages"));
    th_enter(g, "loss");
    struct batch batch = read_batch(g, request, loss_vectors(o, g, embeddings));
    th_value vectors = batch.vectors;
    if (request.pass == EMBED) {
        hand_on(g, request, batch, embeddings);
    } else if (request.sequences == 1) {
        th_loss(g, th_scalar(g, 0), WEIGHTS);
    } else if (needs_step(o, request)) {
        add_loss(g, request, found_loss(g, request, vectors), vectors);
        if (request.purpose != TH_TRAIN) /* so an evaluation does not run the model again */
            embeddings = th_sample_input(g, "embeddings", embeddings->shape);
    } else {
        batch.vectors = th_detach(g, vectors);
        add_loss(g, request, batch_loss(o, g, request, batch), vectors);
    }
    if (request.pass == LOSS && request.purpose != TH_TRAIN)
        th_sample_output(g, TH_LOGITS_OUTPUT, embeddings);
    th_leave(g, NULL);
}

static th_status take_step(th_objective *o, const th_step *step, th_error *error)
{
    th_arena arena = {0};
    size_t rows = (size_t)step->batch_rows * sizeof(float), texts = rows * (size_t)step->sequences;
    bool training = step->purpose == TH_TRAIN;
    const th_binding bindings[] = {
        {"vectors", th_arena_alloc(&arena, texts * (size_t)o->width)},
        {"hashes", th_arena_alloc(&arena, texts * HASH_PARTS)},
        {"present", th_arena_alloc(&arena, texts)},
        {"weights", th_arena_alloc(&arena, rows)},
        {"scores", th_arena_alloc(&arena, rows)},
        {"losses", th_arena_alloc(&arena, rows)},
        {"correct", th_arena_alloc(&arena, rows)},
        {training ? "gradient" : "embeddings",
         th_arena_alloc(&arena, texts * (size_t)(training ? o->width : o->size))},
        {0}};
    static const int order[] = {EMBED, CONTRAST, LOSS};
    th_status status = arena.failed ? th_out_of_memory(error) : TH_OK;
    for (int i = 0; status == TH_OK && i < TH_COUNT(order); i++)
        status = step->run(step, order[i], bindings, error);
    th_arena_free(&arena);
    return status;
}

/* ---- The plugin */

static th_status read_dimensions(const th_config *given, th_objective *o, th_error *error)
{
    for (const th_config *each = th_config_first(given); each; each = th_config_next(given, each)) {
        if (each->integer > o->size)
            return th_config_fail(error, given, NULL,
                                  "%lld is more than the %lld that an embedding has; lower it",
                                  (long long)each->integer, (long long)o->size);
        if (o->dimension_count == MAX_DIMENSIONS)
            return th_config_fail(error, given, NULL, "has over %d sizes; give fewer",
                                  MAX_DIMENSIONS);
        o->width += o->dimensions[o->dimension_count++] = each->integer;
    }
    if (o->dimension_count == 0)
        o->width = o->dimensions[o->dimension_count++] = o->size;
    return TH_OK;
}

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    static const th_step_pass passes[] = {{"embed"}, {"contrast", .once = true}, {0}};
    (void)host;
    const th_config *params = request->model->params;
    th_objective o = {request->model, .symmetric = th_config_bool(params, "symmetric")};
    o.normalizes =
        th_config_is(params, "similarity", "cosine") || th_config_bool(params, "normalize");
    o.scale = th_config_number_or(params, "scale", o.normalizes ? 20 : 1);
    TH_TRY(check_encoder_keys(o.model, error));
    TH_TRY(embedding_size(o.model, &o.size, error));
    TH_TRY(read_dimensions(th_config_get(params, "dimensions"), &o, error));
    if (!(*objective = malloc(sizeof **objective)))
        return th_out_of_memory(error);
    **objective = o;
    *info = (th_objective_info){.sequences = 2, .passes = passes};
    info->head = th_config_first(th_config_get(params, "dense_sizes")) ? "dense" : NULL;
    return TH_OK;
}

static void destroy(th_objective *objective)
{
    free(objective);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "embed",
         .summary = "A vector for each text, for search and similarity."},
        .create = create,
        .destroy = destroy,
        .build = build,
        .task = "embed",
        .data_processor = "EmbeddingDataProcessor",
        .step = take_step,
        .model_keys = model_keys,
        .needs_step = needs_step,
    };
    return &table.plugin;
}
