/* ModernBERT's forward pass. */
#include "modernbert.h"

#include <math.h>

/* One pre-norm block. The first has the embeddings' norm before its attention, and none of its own.
 * x: [batch, length, hidden] */
static th_value block(th_graph *g, const th_model *m, const th_attention_spec *attention,
                      const th_tokens *tokens, bool first, th_value x)
{
    th_value normed = first ? x : th_norm_layer(g, "attention_norm", m->norm, x);
    x = th_add(g, x, th_attention_layer(g, attention, tokens, normed));
    normed = th_norm_layer(g, "ffn_norm", m->norm, x);
    return th_add(g, x, th_feed_forward_layer(g, &m->ffn, tokens, normed));
}

static th_value token_table(th_graph *g, const th_model *m)
{
    return th_weight(g, "embedding/tokens", TH_SHAPE(m->vocabulary, m->hidden), m->ffn.first);
}

static th_value embed(th_graph *g, const th_model *m, const th_tokens *tokens)
{
    th_value words = token_table(g, m);
    th_enter(g, "embedding");
    th_value x = th_norm_layer(g, "norm", m->norm, th_embed(g, words, tokens->ids, m->padding));
    bool training = tokens->request.purpose == TH_TRAIN;
    return th_leave(g, th_dropout_layer(g, x, training ? m->embedding_dropout : 0));
}

/* All tasks have it under one name, so that fine-tuning starts from that of pre-training. */
static th_value prediction_head(th_graph *g, const th_model *m, th_value x)
{
    th_enter(g, "prediction");
    x = th_linear_layer(g, "transform", x, m->hidden, m->head_bias, m->ffn.output_first);
    return th_leave(g, th_norm_layer(g, "norm", m->norm, th_activate(g, x, m->head_activation)));
}

th_value modernbert_forward(const th_model *m, th_graph *g, const th_tokens *tokens)
{
    th_attention_spec global = m->attention;
    global.key_count = th_sequence_lengths(g, tokens);
    th_attention_spec local = global;
    local.window = m->local_window;
    global.angles = th_rotary_angles(g, &(th_rotary){global.head_size, m->global_theta}, tokens);
    local.angles = th_rotary_angles(g, &(th_rotary){local.head_size, m->local_theta}, tokens);
    th_value x = embed(g, m, tokens);
    for (int layer = 0; layer < m->layers; layer++) {
        th_enter(g, "block/%d", layer);
        x = th_leave(g, block(g, m, layer % m->global_every ? &local : &global, tokens, !layer, x));
    }
    x = th_norm_layer(g, "final_norm", m->norm, x);
    return m->heads_tokens ? prediction_head(g, m, x) : x;
}

th_output_layer modernbert_output_layer(const th_model *m, th_graph *g, th_value hidden)
{
    th_output_layer layer = {prediction_head(g, m, hidden), m->tied ? token_table(g, m) : NULL};
    th_enter(g, "mlm/head");
    if (!m->tied)
        layer.weight =
            th_weight(g, "weight", TH_SHAPE(m->vocabulary, m->hidden), m->ffn.output_first);
    layer.bias = th_leave(g, th_bias(g, m->output_bias, m->vocabulary));
    return layer;
}

/* all: [tokens, hidden] -> [sequences, hidden]. A row of padding has no tokens, and gets zeros. */
static th_value mean_of_tokens(th_graph *g, const th_tokens *tokens, th_value all)
{
    th_shape column = TH_SHAPE(th_sequence_count(tokens->request), 1);
    th_value starts = th_reshape(g, th_copy(g, th_sequence_starts(g, tokens), TH_F32), column);
    th_value lengths = th_reshape(g, th_copy(g, th_sequence_lengths(g, tokens), TH_F32), column);
    th_value places = th_sub(g, th_iota(g, th_dim(all, 0)), starts), zero = th_scalar(g, 0);
    th_value owns = th_select(g, th_less(g, places, zero), zero, th_less(g, places, lengths));
    return th_div(g, th_matmul(g, owns, all), th_select(g, lengths, lengths, th_scalar(g, 1)));
}

th_value modernbert_pool(const th_model *m, th_graph *g, const th_tokens *tokens, th_value hidden)
{
    th_value all =
        th_reshape(g, hidden, TH_SHAPE(th_elements(hidden->shape) / m->hidden, m->hidden));
    return prediction_head(g, m,
                           m->pools_mean ? mean_of_tokens(g, tokens, all)
                                         : th_gather(g, all, th_sequence_starts(g, tokens)));
}

th_output_layer modernbert_task_layer(const th_model *m, th_graph *g, th_value x, int64_t outputs)
{
    th_initializer first = th_truncated_normal(1 / sqrt((double)m->hidden));
    th_output_layer layer = {x, th_weight(g, "weight", TH_SHAPE(outputs, m->hidden), first)};
    layer.bias = th_bias(g, true, outputs);
    return layer;
}
