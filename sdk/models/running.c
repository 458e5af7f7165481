/* What an objective calls to run a model: its tokens, its hidden states and its output layers. */
#include "../graph/internal.h"
#include "decoding.h"

#include <trainhost/blocks.h>
#include <trainhost/objective.h>

/* The main model's weights have no scope of their own, so that all objectives name them alike. */
static void enter_model(th_graph *g, const th_instance *model)
{
    if (model->name)
        th_enter(g, TH_OTHER_SCOPE "%s", model->name);
}

static th_value leave_model(th_graph *g, const th_instance *model, th_value result)
{
    return model->name ? th_leave(g, result) : result;
}

static th_tokens tokens_for(const th_instance *model, const th_tokens *tokens)
{
    th_tokens own = *tokens;
    if (model->name && own.request.purpose == TH_TRAIN)
        own.request.purpose = TH_EVALUATE;
    return own;
}

th_tokens th_read_tokens(th_graph *g, const th_instance *model, th_build request)
{
    if (request.purpose == TH_DECODE)
        return decoded_tokens(g, request);
    th_tokens tokens = {request, th_token_ids(g, request, "input_ids", model->info.vocabulary)};
    tokens.mask = th_token_weights(g, request, "attention_mask");
    if (model->info.token_types)
        tokens.types = th_token_ids(g, request, "token_type_ids", model->info.token_types);
    if (request.tokens)
        tokens.positions = th_packed_positions(g, request.tokens);
    if (request.tokens && request.shared_prefixes)
        tokens.prefixes = th_input(g, TH_PREFIXES_INPUT, TH_I32, TH_SHAPE(request.tokens, 2));
    return tokens;
}

/* The data is checked against a field's limit, and another model may have fewer tokens. */
static void limit_ids(th_graph *g, th_value ids, int64_t vocabulary)
{
    for (int i = 0; i < g->input_count; i++)
        if (g->inputs[i].value == ids)
            g->inputs[i].public.limit = th_min(g->inputs[i].public.limit, vocabulary);
}

th_value th_forward(th_graph *g, const th_instance *model, const th_tokens *tokens)
{
    th_tokens own = tokens_for(model, tokens);
    if (model->info.token_types && !tokens->types)
        return th_graph_fail(g, "%s needs token types, and the tokens were read without them",
                             model->table->plugin.name);
    if (tokens->prefixes && !model->info.shares_prefixes)
        return th_graph_fail(g, "%s cannot share the prefixes of this data's sequences",
                             model->table->plugin.name);
    int64_t longest = model->info.max_length, length = tokens->request.length;
    if (model->name && longest && length > longest) /* the main model's is checked with the data */
        return th_graph_fail(g,
                             "objective.%s takes rows of up to %lld tokens, and these have %lld; "
                             "lower the input's max_sequence_length",
                             model->name, (long long)longest, (long long)length);
    if (model->name)
        limit_ids(g, tokens->ids, model->info.vocabulary);
    if (model->name && model->info.token_types)
        limit_ids(g, tokens->types, model->info.token_types);
    enter_model(g, model);
    return leave_model(g, model, model->table->forward(model->model, g, &own));
}

th_output_layer th_vocabulary_layer(th_graph *g, const th_instance *model, th_value hidden)
{
    if (!model->table->output_layer) {
        th_value none = th_graph_fail(g, "%s has no output layer over its vocabulary",
                                      model->table->plugin.name);
        return (th_output_layer){none, none};
    }
    enter_model(g, model);
    th_output_layer layer = model->table->output_layer(model->model, g, hidden);
    th_cap_logits(g, layer.weight, layer.cap);
    leave_model(g, model, NULL);
    return layer;
}

/* A row of padding has no last token. It gets a neighbour's or zeros, and weighs nothing. */
static th_value pool_one_token(th_graph *g, const th_tokens *tokens, th_value hidden, bool last)
{
    int64_t width = th_dim(hidden, -1);
    th_value places = th_sequence_starts(g, tokens);
    if (last) {
        th_value lengths = th_copy(g, th_sequence_lengths(g, tokens), TH_F32);
        th_value ends = th_add(g, th_copy(g, places, TH_F32), lengths);
        places = th_copy(g, th_shift(g, ends, -1), TH_I32);
    }
    return th_gather(g, th_reshape(g, hidden, TH_SHAPE(th_elements(hidden->shape) / width, width)),
                     places);
}

th_value th_pool(th_graph *g, const th_instance *model, const th_tokens *tokens, th_value hidden)
{
    th_tokens own = tokens_for(model, tokens);
    enter_model(g, model);
    return leave_model(g, model,
                       model->table->pool ? model->table->pool(model->model, g, &own, hidden)
                                          : pool_one_token(g, &own, hidden, model->table->causal));
}

th_output_layer th_task_layer(th_graph *g, const th_instance *model, const char *name, th_value x,
                              double dropout, int64_t outputs)
{
    enter_model(g, model);
    th_enter(g, "%s", name);
    th_output_layer layer = {th_dropout_layer(g, x, model->name ? 0 : dropout)};
    if (model->table->task_layer)
        layer = model->table->task_layer(model->model, g, layer.x, outputs);
    else
        layer.weight = th_weight(g, "weight", TH_SHAPE(outputs, th_dim(x, -1)), th_normal(0.02));
    th_cap_logits(g, layer.weight, layer.cap);
    leave_model(g, model, th_leave(g, NULL));
    return layer;
}

th_value th_add_token_loss(th_graph *g, th_build request, th_token_loss loss, th_output_layer layer,
                           th_value labels)
{
    th_value mask = th_token_weights(g, request, loss.mask);
    th_value share = th_scale(g, th_share(g, loss.mean_over), loss.weight);
    th_value weights = th_mul(g, mask, share);
    if (request.purpose == TH_TRAIN) {
        th_output_sums sums = th_output_loss(g, layer.x, layer.weight, layer.bias, labels, weights);
        th_loss(g, sums.loss, loss.mean_over);
        return weights;
    }
    th_output_sums sums = th_output_loss(g, layer.x, layer.weight, layer.bias, labels, mask);
    th_loss(g, th_mul(g, sums.loss, share), loss.mean_over);
    th_value per_token = th_share(g, loss.mask);
    th_metric(g, "accuracy", TH_ROLE_MEAN, th_mul(g, sums.correct, per_token), loss.mask);
    th_metric(g, "perplexity", TH_ROLE_EXP_MEAN, th_mul(g, sums.loss, per_token), loss.mask);
    return weights;
}
