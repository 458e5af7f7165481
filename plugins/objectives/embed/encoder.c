/* A text's embedding, as sentence-transformers' Pooling, Dense and Normalize modules make it. */
#include "encoder.h"

#include <float.h>
#include <math.h>
#include <trainhost/blocks.h>

th_status check_encoder_keys(const th_instance *model, th_error *error)
{
    const th_config *params = model->params, *prompts = th_config_get(params, "prompts");
    const th_config *sizes = th_config_get(params, "dense_sizes"),
                    *activations = th_config_get(params, "dense_activations");
    const char *usual = th_config_string(params, "default_prompt");
    int unmatched = 0;
    for (const th_config *each = th_config_first(sizes); each; each = th_config_next(sizes, each))
        unmatched++;
    for (const th_config *each = th_config_first(activations); each;
         each = th_config_next(activations, each))
        unmatched--;
    if (activations && unmatched != 0)
        th_config_fail(error, activations, NULL, "give one for each of dense_sizes");
    for (const th_config *prompt = prompts ? prompts->first : NULL; prompt; prompt = prompt->next)
        if (prompt->type & (TH_LIST | TH_MAP))
            th_config_fail(error, prompt, NULL, "expected a text; put it in quotes");
    if (usual && !th_config_find(prompts, usual))
        th_config_fail(error, params, "default_prompt",
                       "there is no prompt \"%s\"; add it to prompts", usual);
    if (th_config_bool(params, "separate_encoders") && th_config_get(params, "lora_params"))
        th_config_fail(error, params, "separate_encoders",
                       "cannot be combined with lora_params; leave one out");
    return error->status;
}

/* ---- Pooling */

/* A micro-batch's sequences, packed or not. All but `states` are columns, [sequences, 1]. */
struct sequences {
    th_value states;          /* [tokens, hidden] */
    th_value starts, lengths; /* among those tokens */
    th_value skipped;         /* the tokens of a prompt that is not pooled */
};

static th_value column(th_graph *g, th_value x)
{
    return th_reshape(g, x->type == TH_F32 ? x : th_copy(g, x, TH_F32),
                      TH_SHAPE(th_elements(x->shape), 1));
}

static th_value as_ids(th_graph *g, th_value x)
{
    return th_reshape(g, th_copy(g, x, TH_I32), TH_SHAPE(th_elements(x->shape)));
}

static th_value at_least_one(th_graph *g, th_value x)
{
    return th_select(g, x, x, th_scalar(g, 1));
}

/* Each token's place in its sequence, [tokens, 1]. */
static th_value token_positions(th_graph *g, const th_tokens *tokens)
{
    return column(g, tokens->positions
                         ? tokens->positions
                         : th_broadcast(g, th_iota(g, tokens->request.length), tokens->ids->shape));
}

/* x: [tokens, width] -> [sequences, width] */
static th_value sequence_sums(th_graph *g, const th_tokens *tokens, th_value x)
{
    th_shape shape = TH_SHAPE(th_dim(tokens->ids, 0), th_dim(tokens->ids, 1), th_dim(x, 1));
    return th_sequence_sums(g, tokens, th_reshape(g, x, shape));
}

static th_value pool_mean(th_graph *g, const th_config *params, const th_tokens *tokens,
                          struct sequences s)
{
    th_value positions = token_positions(g, tokens);
    th_value skipped = column(g, th_spread_over_tokens(g, tokens, s.skipped));
    th_value weights =
        th_select(g, th_less(g, positions, skipped), th_scalar(g, 0), column(g, tokens->mask));
    if (th_config_is(params, "pooling", "weighted_mean"))
        weights = th_mul(g, weights, th_shift(g, positions, 1));
    th_value sums = sequence_sums(g, tokens, th_mul(g, s.states, weights));
    th_value totals = at_least_one(g, sequence_sums(g, tokens, weights));
    return th_div(
        g, sums, th_config_is(params, "pooling", "mean_sqrt_length") ? th_sqrt(g, totals) : totals);
}

static th_value pool_max(th_graph *g, int64_t length, struct sequences s)
{
    int64_t count = th_dim(s.starts, 0);
    th_value places = th_add(g, th_iota(g, length), s.skipped);
    th_value real = th_reshape(g, th_less(g, places, s.lengths), TH_SHAPE(count, length, 1));
    th_value states = th_gather(g, s.states, th_copy(g, th_add(g, s.starts, places), TH_I32));
    th_value largest = th_largest(g, th_select(g, real, states, th_scalar(g, -FLT_MAX)), 1);
    largest = th_reshape(g, largest, TH_SHAPE(count, th_dim(s.states, 1)));
    return th_select(g, th_less(g, s.skipped, s.lengths), largest, th_scalar(g, 0));
}

/* -> [sequences, hidden] */
static th_value pool(th_graph *g, const th_instance *model, const th_tokens *tokens,
                     th_value hidden, th_value skipped)
{
    const th_config *params = model->params;
    struct sequences s = {
        th_reshape(g, hidden, TH_SHAPE(th_elements(tokens->ids->shape), th_dim(hidden, -1))),
        column(g, th_sequence_starts(g, tokens)), column(g, th_sequence_lengths(g, tokens)),
        column(g, skipped)};
    if (th_config_is(params, "pooling", "cls"))
        return th_gather(g, s.states, as_ids(g, th_add(g, s.starts, s.skipped)));
    if (th_config_get(params, "pooling") ? th_config_is(params, "pooling", "last")
                                         : model->table->causal)
        return th_gather(g, s.states, as_ids(g, th_shift(g, th_add(g, s.starts, s.lengths), -1)));
    if (th_config_is(params, "pooling", "max"))
        return pool_max(g, tokens->request.length, s);
    return pool_mean(g, params, tokens, s);
}

/* ---- One encoder */

/* LoRA trains these layers whole, so they are built as output layers. */
static th_value dense_layers(th_graph *g, const th_config *params, th_value x)
{
    const th_config *sizes = th_config_get(params, "dense_sizes"),
                    *activations = th_config_get(params, "dense_activations");
    const th_config *activation = th_config_first(activations);
    int number = 0;
    for (const th_config *size = th_config_first(sizes); size; size = th_config_next(sizes, size)) {
        int64_t inputs = th_dim(x, -1);
        th_enter(g, "dense/%d", number++);
        th_value weight = th_weight(g, "weight", TH_SHAPE(size->integer, inputs),
                                    th_normal(1 / sqrt(3.0 * (double)inputs)));
        x = th_logits(g, x, weight,
                      th_bias(g, th_config_bool(params, "dense_bias"), size->integer));
        x = th_activate(g, x, th_activation_named(activation ? activation->text : "tanh", NULL));
        x = th_leave(g, x);
        activation = activation ? th_config_next(activations, activation) : NULL;
    }
    return x;
}

th_value normalized(th_graph *g, th_value x)
{
    return th_div(g, x, th_sqrt(g, th_shift(g, th_sum(g, th_mul(g, x, x), -1), 1e-24)));
}

static th_value run_encoder(th_graph *g, const th_instance *model, const th_tokens *tokens,
                            th_value skipped)
{
    th_value x = pool(g, model, tokens, th_forward(g, model, tokens), skipped);
    x = dense_layers(g, model->params, x);
    if (th_config_bool(model->params, "normalize"))
        x = normalized(g, x);
    return th_reshape(g, x,
                      TH_SHAPE(tokens->request.rows, tokens->request.sequences, th_dim(x, -1)));
}

/* ---- Two encoders */

/* Some of each sample's sequences. */
struct part {
    int first, count;
};

/* x: a number for each sequence -> [rows * part.count, 1] */
static th_value of_part(th_graph *g, th_build request, struct part part, th_value x)
{
    x = th_reshape(g, column(g, x), TH_SHAPE(request.rows, request.sequences));
    return column(g, th_slice(g, x, 1, part.first, part.count));
}

/* places: int [sequences, length] */
static th_value picked_ids(th_graph *g, th_value ids, th_value places)
{
    th_value picked = th_reshape(g, th_gather(g, column(g, ids), places), places->shape);
    return th_copy(g, picked, TH_I32);
}

/* Their tokens alone, which are then padded and not packed. */
static th_value encode_part(th_graph *g, const th_instance *model, const th_tokens *all,
                            th_value skipped, struct part part)
{
    th_build request = all->request;
    th_value steps = th_iota(g, request.length);
    th_value starts = of_part(g, request, part, th_sequence_starts(g, all));
    th_tokens own = {request};
    own.request.tokens = 0;
    own.request.sequences = part.count;
    own.mask = th_less(g, steps, of_part(g, request, part, th_sequence_lengths(g, all)));
    th_value places =
        th_copy(g, th_select(g, own.mask, th_add(g, starts, steps), th_scalar(g, -1)), TH_I32);
    own.ids = picked_ids(g, all->ids, places);
    own.types = all->types ? picked_ids(g, all->types, places) : NULL;
    return run_encoder(g, model, &own, of_part(g, request, part, skipped));
}

th_value encode(th_graph *g, const th_instance *model, th_build request, bool has_query)
{
    th_tokens tokens = th_read_tokens(g, model, request);
    th_value skipped =
        th_features_field(g, "prompt_lengths", TH_SHAPE(request.rows, request.sequences));
    if (!th_config_bool(model->params, "separate_encoders"))
        return run_encoder(g, model, &tokens, skipped);
    /* Single texts go through one encoder. The other is built for its weights, and never runs. */
    bool single = request.sequences == 1;
    struct part passages = {!single, request.sequences - !single};
    th_value parts[2] = {encode_part(g, model, &tokens, skipped, (struct part){0, 1})};
    th_enter(g, TH_SECOND_SCOPE);
    parts[1] = th_leave(g, encode_part(g, model, &tokens, skipped, passages));
    return single ? parts[!has_query] : th_concatenate(g, parts, TH_COUNT(parts), 1);
}

/* Only a graph tells the width of a model's states. */
th_status embedding_size(const th_instance *model, int64_t *size, th_error *error)
{
    th_job *job = th_job_create();
    th_graph *g = job ? th_graph_create(job) : NULL;
    if (g)
        *size = th_dim(encode(g, model, (th_build){TH_EVALUATE, 1, 1, .sequences = 1}, true), -1);
    th_status status = g ? th_graph_status(g, error) : th_out_of_memory(error);
    th_graph_destroy(g);
    th_job_destroy(job);
    return status;
}
