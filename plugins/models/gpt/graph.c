/* The GPT's forward pass. */
#include "gpt.h"

/* A model, and what one graph of it is for. */
struct gpt {
    const th_model *is;
    struct dropouts dropouts; /* zero unless training */
    th_build request;
    th_value positions; /* int [tokens], if they are packed, decoded or in documents */
    th_value offset;    /* when decoding: the first of those */
    struct distances distances;
};

static th_value norm(th_graph *g, const struct gpt *m, const char *name, th_value x)
{
    return normalise(g, m->is->norm, name, x);
}

/* Writes new keys or values, x: [1, tokens, groups, size], and returns the whole context's. */
static th_value remember(th_graph *g, const struct gpt *m, const char *name, th_value x)
{
    int64_t context = m->request.length, width = th_dim(x, 2) * th_dim(x, 3);
    th_value cache = th_zero_state(g, TH_STATE_SCRATCH, name, TH_SHAPE(context, width));
    th_value filled =
        th_scatter_add(g, cache, m->positions, th_reshape(g, x, TH_SHAPE(th_dim(x, 1), width)));
    th_assign(g, cache, filled);
    return th_reshape(g, filled, TH_SHAPE(1, context, th_dim(x, 2), th_dim(x, 3)));
}

/* x: [batch, length, hidden] -> [batch, length, heads, size] */
static th_value project(th_graph *g, const struct gpt *m, const char *name, th_value x,
                        int64_t heads)
{
    const th_model *is = m->is;
    th_build layout = m->request;
    if (m->positions) /* to attention, rows of documents are packed too */
        layout.tokens = th_dim(m->positions, 0);
    x = linear(g, name, x, heads * is->head_size, is->projection_bias, is->first.attention);
    return split_heads(g, layout, x, heads);
}

static th_value attention(th_graph *g, const struct gpt *m, th_value x)
{
    const th_model *is = m->is;
    th_enter(g, "attention");
    th_value query = project(g, m, "query", x, is->heads);
    th_value key = project(g, m, "key", x, is->key_groups);
    th_value value = project(g, m, "value", x, is->key_groups);
    if (is->head_norm) {
        query = normalise(g, is->per_head, "query_norm", query);
        key = normalise(g, is->per_head, "key_norm", key);
    }
    query = rotate(g, m->distances, query);
    key = rotate(g, m->distances, key);
    if (m->offset) {
        key = remember(g, m, "key", key);
        value = remember(g, m, "value", value);
    }
    th_attention_options options = {.scale = is->mup.scores,
                                    .dropout = m->dropouts.attention,
                                    .causal = true,
                                    .offset = m->offset,
                                    .positions = m->offset ? NULL : m->positions,
                                    .window = is->window,
                                    .slopes = m->distances.slopes};
    x = th_reshape(g, th_attention(g, query, key, value, options),
                   TH_SHAPE(th_dim(x, 0), th_dim(x, 1), is->heads * is->head_size));
    x = linear(g, "output", x, is->hidden, is->attention_output_bias, is->first.attention_output);
    return th_leave(g, dropout(g, x, m->dropouts.residual));
}

static th_value feed_forward(th_graph *g, const struct gpt *m, th_value x)
{
    const th_model *is = m->is;
    th_enter(g, "ffn");
    th_value up = linear(g, "up", x, is->filter, is->ffn_bias, is->first.ffn);
    if (is->gated) {
        th_value gate = linear(g, "gate", x, is->filter, is->ffn_bias, is->first.ffn);
        x = th_mul(g, up, activate(g, gate, is->activation));
    } else {
        x = activate(g, up, is->activation);
    }
    x = linear(g, "down", x, is->hidden, is->ffn_bias, is->first.ffn_output);
    return th_leave(g, dropout(g, x, m->dropouts.residual));
}

/* One pre-norm block. x: [batch, length, hidden] */
static th_value block(th_graph *g, const struct gpt *m, th_value x)
{
    x = th_add(g, x, attention(g, m, norm(g, m, "attention_norm", x)));
    return th_add(g, x, feed_forward(g, m, norm(g, m, "ffn_norm", x)));
}

static th_value token_table(th_graph *g, const th_model *is)
{
    return th_weight(g, "embedding/tokens", TH_SHAPE(is->vocabulary, is->hidden),
                     is->embedding_first);
}

static th_value embed(th_graph *g, const struct gpt *m, th_value ids)
{
    const th_model *is = m->is;
    th_value tokens = token_table(g, is);
    th_enter(g, "embedding");
    th_value x = th_embed(g, tokens, ids, m->request.purpose == TH_TRAIN ? is->padding : -1);
    th_value places = m->positions ? th_reshape(g, m->positions, ids->shape)
                                   : th_copy(g, th_iota(g, th_dim(ids, 1)), TH_I32);
    x = add_positions(g, &is->positions, x, places, m->request.length, is->embedding_first);
    if (is->embedding_norm)
        x = norm(g, m, "norm", x);
    return th_leave(g, dropout(g, times(g, x, is->mup.embeddings), m->dropouts.embedding));
}

/* ids: [batch, length] -> [batch, length, hidden], with the factor of the logits in it. */
static th_value transformer(th_graph *g, struct gpt *m, th_value ids)
{
    m->distances = distances_of(g, &m->is->positions, m->positions, m->request.length);
    th_value x = embed(g, m, ids);
    for (int layer = 0; layer < m->is->layers; layer++) {
        th_enter(g, "block/%d", layer);
        x = th_leave(g, block(g, m, x));
    }
    return times(g, norm(g, m, "final_norm", x), m->is->mup.logits);
}

/* Leaves the head's scope open. */
static struct head enter_head(th_graph *g, const th_model *is)
{
    th_value weight = is->tied ? token_table(g, is) : NULL;
    th_enter(g, "head");
    if (!weight)
        weight = th_weight(g, "weight", TH_SHAPE(is->vocabulary, is->hidden), is->head_first);
    return (struct head){weight,
                         times(g, bias(g, is->output_bias, is->vocabulary), is->mup.logits)};
}

static void build_decoder(th_graph *g, const th_model *is, th_build request)
{
    struct gpt m = {is, .request = request,
                    .offset = th_input(g, TH_DECODE_POSITION, TH_I32, TH_SCALAR)};
    m.positions =
        th_copy(g, th_add(g, th_iota(g, request.tokens), th_copy(g, m.offset, TH_F32)), TH_I32);
    th_value x =
        transformer(g, &m, th_input(g, TH_DECODE_TOKEN, TH_I32, TH_SHAPE(1, request.tokens)));
    if (request.tokens > 1) /* a prompt only fills the cache */
        return;
    struct head head = enter_head(g, is);
    th_output(g, TH_DECODE_LOGITS, th_leave(g, th_logits(g, x, head.weight, head.bias)));
}

static void build_loss(th_graph *g, const th_model *is, th_build request)
{
    th_shape shape = token_shape(request);
    th_value ids = th_ids_field(g, "input_ids", shape, is->vocabulary);
    th_weights_field(g, LOSS_MASK, shape);
    th_value labels = th_ids_field(g, "labels", shape, is->vocabulary);
    struct gpt m = {is, request.purpose == TH_TRAIN ? is->dropouts : (struct dropouts){0}, request};
    if (request.tokens)
        m.positions = th_packed_positions(g, request.tokens);
    else if (is->documents)
        m.positions = th_reshape(g, th_ids_field(g, "position_ids", shape, request.length),
                                 TH_SHAPE(th_elements(shape)));
    th_value x = transformer(g, &m, ids);
    struct head head = enter_head(g, is);
    add_token_loss(g, request.purpose, is->loss, x, head, labels);
    th_leave(g, NULL);
}

void gpt_build(const th_model *is, th_graph *g, th_build request)
{
    if (request.purpose == TH_DECODE)
        build_decoder(g, is, request);
    else
        build_loss(g, is, request);
}
