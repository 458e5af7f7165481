/* The encoder's forward pass. */
#include "bert.h"

/* x: [batch, length, hidden] -> [batch, length, heads, size] */
static th_value project(th_graph *g, const struct bert *m, const char *name, th_value x)
{
    const th_model *is = m->is;
    x = linear(g, name, x, is->hidden, is->projection_bias, is->blocks_first.attention);
    return split_heads(g, m->request, x, is->heads);
}

static th_value attention(th_graph *g, const struct bert *m, th_value x)
{
    const th_model *is = m->is;
    th_enter(g, "attention");
    th_value query = project(g, m, "query", x);
    th_value key = project(g, m, "key", x);
    th_value value = project(g, m, "value", x);
    query = rotate(g, m->distances, query);
    key = rotate(g, m->distances, key);
    th_attention_options options = {.scale = is->mup.scores,
                                    .dropout = m->dropouts.attention,
                                    .key_count = m->positions ? NULL : m->lengths,
                                    .positions = m->positions,
                                    .slopes = m->distances.slopes};
    x = th_reshape(g, th_attention(g, query, key, value, options), x->shape);
    x = linear(g, "output", x, is->hidden, is->attention_output_bias,
               is->blocks_first.attention_output);
    return th_leave(g, dropout(g, x, m->dropouts.after_attention));
}

static th_value feed_forward(th_graph *g, const struct bert *m, th_value x)
{
    const th_model *is = m->is;
    th_enter(g, "ffn");
    x = linear(g, "up", x, is->filter, is->ffn_bias, is->blocks_first.ffn);
    x = activate(g, x, is->activation);
    x = linear(g, "down", x, is->hidden, is->ffn_bias, is->blocks_first.ffn_output);
    return th_leave(g, dropout(g, x, m->dropouts.hidden));
}

/* One post-norm block. x: [batch, length, hidden] */
static th_value block(th_graph *g, const struct bert *m, th_value x)
{
    x = normalise(g, m->is->norm, "attention_norm", th_add(g, x, attention(g, m, x)));
    return normalise(g, m->is->norm, "ffn_norm", th_add(g, x, feed_forward(g, m, x)));
}

th_value bert_token_table(th_graph *g, const th_model *is)
{
    return th_weight(g, "embedding/tokens", TH_SHAPE(is->vocabulary, is->hidden), is->first);
}

/* RoBERTa gives the padding token the place before the first, wherever it stands. */
static th_value places_of(th_graph *g, const struct bert *m, th_value ids)
{
    const th_model *is = m->is;
    th_value places = m->positions ? th_reshape(g, th_copy(g, m->positions, TH_F32), ids->shape)
                                   : th_iota(g, th_dim(ids, 1));
    if (is->first_position) {
        th_value padding = th_scalar(g, (double)is->padding);
        places = th_select(g, th_sub(g, th_copy(g, ids, TH_F32), padding),
                           th_shift(g, places, (double)is->first_position), padding);
    }
    return th_copy(g, places, TH_I32);
}

/* With one segment, as in RoBERTa, every token is of it. */
static th_value embed(th_graph *g, const struct bert *m, th_value ids, th_value types)
{
    const th_model *is = m->is;
    th_value tokens = bert_token_table(g, is);
    th_enter(g, "embedding");
    th_value x = th_embed(g, tokens, ids, is->padding);
    if (is->segments > 0) {
        th_value table = th_weight(g, "segments", TH_SHAPE(is->segments, is->hidden), is->first);
        x = th_add(g, x, is->segments > 1 ? th_gather(g, table, types) : table);
    }
    x = add_positions(g, &is->positions, x, places_of(g, m, ids), m->request.length, is->first);
    x = normalise(g, is->norm, "norm", times(g, x, is->mup.embeddings));
    return th_leave(g, dropout(g, x, m->dropouts.embeddings));
}

/* Unpacked rows have their padding last, where the mask is 0. */
static void find_rows(th_graph *g, struct bert *m, th_value mask)
{
    th_build request = m->request;
    th_shape rows = TH_SHAPE(request.rows);
    if (request.tokens) {
        m->positions = th_packed_positions(g, request.tokens);
        m->starts = th_input(g, TH_STARTS_INPUT, TH_I32, rows);
        m->lengths = th_input(g, TH_LENGTHS_INPUT, TH_I32, rows);
    } else if (request.rows * request.length > MAX_SIZE) {
        m->starts = m->lengths =
            th_graph_fail(g, "a micro-batch has over %d tokens; lower micro_batch_size", MAX_SIZE);
    } else {
        m->starts =
            th_copy(g, th_scale(g, th_iota(g, request.rows), (double)request.length), TH_I32);
        m->lengths = th_copy(g, th_reshape(g, th_sum(g, mask, 1), rows), TH_I32);
    }
}

struct bert bert_encode(th_graph *g, const th_model *is, th_build request)
{
    th_shape shape = token_shape(request);
    th_value ids = th_ids_field(g, "input_ids", shape, is->vocabulary);
    th_value mask = th_weights_field(g, "attention_mask", shape);
    th_value types = th_ids_field(g, "token_type_ids", shape, th_max(2, is->segments));
    struct bert m = {is, request,
                     request.purpose == TH_TRAIN ? is->dropouts : (struct bert_dropouts){0}};
    find_rows(g, &m, mask);
    m.distances = distances_of(g, &is->positions, m.positions, request.length);
    m.x = embed(g, &m, ids, types);
    for (int layer = 0; layer < is->layers; layer++) {
        th_enter(g, "block/%d", layer);
        m.x = th_leave(g, block(g, &m, m.x));
    }
    return m;
}

th_value bert_pool(th_graph *g, const struct bert *m)
{
    const th_model *is = m->is;
    th_value tokens =
        th_reshape(g, m->x, TH_SHAPE(th_elements(m->x->shape) / is->hidden, is->hidden));
    th_enter(g, "pooler");
    th_value x = dropout(g, th_gather(g, tokens, m->starts), m->dropouts.before_pooler);
    th_leave(g, NULL);
    x = linear(g, "pooler", x, is->hidden, is->ffn_bias, is->blocks_first.attention);
    return activate(g, x, is->pooler_activation);
}

struct head bert_head(th_graph *g, const th_model *is, const char *name, int64_t out)
{
    th_enter(g, "%s", name);
    struct head head = {th_weight(g, "weight", TH_SHAPE(out, is->hidden), th_normal(0.02))};
    head.bias = th_leave(g, bias(g, true, out));
    return head;
}
