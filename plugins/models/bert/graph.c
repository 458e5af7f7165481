/* BERT's forward pass. */
#include "bert.h"

/* One post-norm block. x: [batch, length, hidden] */
static th_value block(th_graph *g, const th_model *m, const th_attention_spec *attention,
                      const th_tokens *tokens, th_value x)
{
    x = th_add(g, x, th_attention_layer(g, attention, tokens, x));
    x = th_norm_layer(g, "attention_norm", m->norm, x);
    x = th_add(g, x, th_feed_forward_layer(g, &m->ffn, tokens, x));
    return th_norm_layer(g, "ffn_norm", m->norm, x);
}

static th_value token_table(th_graph *g, const th_model *m)
{
    return th_weight(g, "embedding/tokens", TH_SHAPE(m->vocabulary, m->hidden), m->first);
}

static th_value dropout(th_graph *g, const th_tokens *tokens, th_value x, double rate)
{
    return th_dropout_layer(g, x, tokens->request.purpose == TH_TRAIN ? rate : 0);
}

/* RoBERTa gives the padding token the place before the first, wherever it stands. */
static th_value places_of(th_graph *g, const th_model *m, const th_tokens *tokens)
{
    th_value ids = tokens->ids;
    th_value places = tokens->positions
                          ? th_reshape(g, th_copy(g, tokens->positions, TH_F32), ids->shape)
                          : th_iota(g, th_dim(ids, 1));
    if (m->first_position) {
        th_value padding = th_scalar(g, (double)m->padding);
        places = th_select(g, th_sub(g, th_copy(g, ids, TH_F32), padding),
                           th_shift(g, places, (double)m->first_position), padding);
    }
    return th_copy(g, places, TH_I32);
}

/* With one segment, as in RoBERTa, every token is of it. */
static th_value embed(th_graph *g, const th_model *m, const th_tokens *tokens)
{
    th_value words = token_table(g, m);
    th_enter(g, "embedding");
    th_value x = th_embed(g, words, tokens->ids, m->padding);
    if (m->segments > 0) {
        th_value table = th_weight(g, "segments", TH_SHAPE(m->segments, m->hidden), m->first);
        x = th_add(g, x, m->segments > 1 ? th_gather(g, table, tokens->types) : table);
    }
    x = add_positions(g, &m->positions, x, places_of(g, m, tokens), tokens->request.length,
                      m->first);
    x = th_norm_layer(g, "norm", m->norm, th_times(g, x, m->mup.embeddings));
    return th_leave(g, dropout(g, tokens, x, m->embedding_dropout));
}

th_value bert_forward(const th_model *m, th_graph *g, const th_tokens *tokens)
{
    th_attention_spec attention = m->attention;
    attention.key_count = th_sequence_lengths(g, tokens);
    add_distances(g, &m->positions, tokens, &attention);
    add_relative(g, m, tokens, &attention);
    th_value x = embed(g, m, tokens);
    for (int layer = 0; layer < m->layers; layer++) {
        th_enter(g, "block/%d", layer);
        x = th_leave(g, block(g, m, &attention, tokens, x));
    }
    return x;
}

th_output_layer bert_output_layer(const th_model *m, th_graph *g, th_value hidden)
{
    th_value weight = m->tied ? token_table(g, m) : NULL;
    th_enter(g, "mlm");
    th_value x = th_linear_layer(g, "transform", hidden, m->hidden, m->transform_bias, m->first);
    x = th_norm_layer(g, "norm", m->norm, th_activate(g, x, m->transform_activation));
    x = th_times(g, x, m->mup.logits);
    th_enter(g, "head");
    if (!weight)
        weight = th_weight(g, "weight", TH_SHAPE(m->vocabulary, m->hidden), m->first);
    th_value bias = th_times(g, th_bias(g, m->output_bias, m->vocabulary), m->mup.logits);
    return (th_output_layer){x, weight, th_leave(g, th_leave(g, bias))};
}

/* Each sequence's first token, through a dense layer. */
th_value bert_pool(const th_model *m, th_graph *g, const th_tokens *tokens, th_value hidden)
{
    th_value all =
        th_reshape(g, hidden, TH_SHAPE(th_elements(hidden->shape) / m->hidden, m->hidden));
    th_value starts = th_sequence_starts(g, tokens);
    th_enter(g, "pooler");
    th_value x = th_leave(g, dropout(g, tokens, th_gather(g, all, starts), m->pooler_dropout));
    x = th_linear_layer(g, "pooler", x, m->hidden, m->ffn.biased, m->attention.first);
    return th_activate(g, x, m->pooler_activation);
}

th_output_layer bert_task_layer(const th_model *m, th_graph *g, th_value x, int64_t outputs)
{
    th_output_layer layer = {th_times(g, x, m->mup.logits)};
    layer.weight = th_weight(g, "weight", TH_SHAPE(outputs, m->hidden), m->task_first);
    layer.bias = th_times(g, th_bias(g, m->task_bias, outputs), m->mup.logits);
    return layer;
}
