/* The GPT's forward pass. */
#include "gpt.h"

static th_value feed_forward(th_graph *g, const th_model *m, const th_tokens *tokens,
                             th_balance *balance, int layer, th_value x)
{
    return has_experts(m, layer) ? th_experts_layer(g, &m->experts, tokens, x, balance, layer)
                                 : th_feed_forward_layer(g, &m->ffn, tokens, x);
}

static th_value norm_if(th_graph *g, const th_model *m, bool wanted, const char *name, th_value x)
{
    return wanted ? th_norm_layer(g, name, m->norm, x) : x;
}

/* Adds a branch's output to the residual stream x. */
static th_value join(th_graph *g, const th_model *m, th_value x, const char *norm, th_value branch)
{
    branch = norm_if(g, m, m->wiring.norm_after, norm, branch);
    return th_add(g, x, th_times(g, branch, m->wiring.residual));
}

/* x: [batch, length, hidden] */
static th_value block(th_graph *g, const th_model *m, const th_attention_spec *attention,
                      const th_tokens *tokens, th_balance *balance, int layer, th_value x)
{
    th_value input = x, normed = norm_if(g, m, m->wiring.norm_before, "attention_norm", x);
    th_value mixed = layer_of(m, layer).type == LINEAR_ATTENTION
                         ? linear_attention_layer(g, &m->linear_attention, tokens, normed)
                         : th_attention_layer(g, attention, tokens, normed);
    x = join(g, m, x, "attention_post_norm", mixed);
    if (!m->wiring.one_norm)
        normed = norm_if(g, m, m->wiring.norm_before, "ffn_norm", m->wiring.parallel ? input : x);
    return join(g, m, x, "ffn_post_norm", feed_forward(g, m, tokens, balance, layer, normed));
}

/* `all` has the window and the usual angles; `local` are those of the sliding layers. */
static th_attention_spec attention_of(struct layer layer, th_attention_spec all, th_angles local)
{
    if (layer.type == SLIDING_ATTENTION)
        all.angles = local;
    else
        all.window = 0;
    if (!layer.rotates)
        all.angles = (th_angles){0};
    return all;
}

static th_angles local_angles(th_graph *g, const th_model *m, const th_tokens *tokens)
{
    const th_rotary *usual = &m->positions.rotary;
    return th_rotary_angles(g, &(th_rotary){usual->head_size, m->local_theta, usual->turned},
                            tokens);
}

static th_value token_table(th_graph *g, const th_model *m)
{
    return th_weight(g, "embedding/tokens", TH_SHAPE(m->vocabulary, m->hidden), m->embedding_first);
}

static th_value embed(th_graph *g, const th_model *m, const th_tokens *tokens)
{
    bool training = tokens->request.purpose == TH_TRAIN;
    th_value table = token_table(g, m), ids = tokens->ids;
    th_enter(g, "embedding");
    th_value x = th_embed(g, table, ids, training ? m->padding : -1);
    th_value places = tokens->positions ? th_reshape(g, tokens->positions, ids->shape)
                                        : th_copy(g, th_iota(g, th_dim(ids, 1)), TH_I32);
    x = add_positions(g, &m->positions, x, places, tokens->request.length, m->embedding_first);
    if (m->embedding_norm)
        x = th_norm_layer(g, "norm", m->norm, x);
    x = th_times(g, x, m->mup.embeddings);
    return th_leave(g, th_dropout_layer(g, x, training ? m->embedding_dropout : 0));
}

/* The hidden states include muP's factor on the logits. */
th_value gpt_forward(const th_model *m, th_graph *g, const th_tokens *given)
{
    th_tokens tokens = *given;
    if (m->documents && !tokens.positions) { /* to attention, a row's documents are packed */
        th_value places = th_token_ids(g, tokens.request, "position_ids", tokens.request.length);
        tokens.positions = th_reshape(g, places, TH_SHAPE(th_elements(places->shape)));
    }
    th_attention_spec all = m->attention;
    add_distances(g, &m->positions, &tokens, &all);
    th_angles local = m->local_theta > 0 ? local_angles(g, m, &tokens) : all.angles;
    th_balance *balance = m->moe ? th_begin_balance(g, &m->balance, &tokens) : NULL;
    th_value x = embed(g, m, &tokens);
    for (int layer = 0; layer < m->layers; layer++) {
        th_attention_spec attention = attention_of(layer_of(m, layer), all, local);
        th_enter(g, "block/%d", layer);
        x = th_leave(g, block(g, m, &attention, &tokens, balance, layer, x));
    }
    th_end_balance(g, balance);
    return th_times(g, th_norm_layer(g, "final_norm", m->norm, x), m->mup.logits);
}

th_output_layer gpt_output_layer(const th_model *m, th_graph *g, th_value hidden)
{
    th_value weight = m->tied ? token_table(g, m) : NULL;
    th_enter(g, "head");
    if (!weight)
        weight = th_weight(g, "weight", TH_SHAPE(m->vocabulary, m->hidden), m->head_first);
    th_value bias =
        th_times(g, th_bias(g, m->output_bias, m->vocabulary), m->mup.logits / m->logits_divisor);
    hidden = th_times(g, hidden, 1 / m->logits_divisor);
    return (th_output_layer){hidden, weight, th_leave(g, bias), m->logits_cap};
}
