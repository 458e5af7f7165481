/* The adapters of linear layers, experts and embeddings. It uses the installed SDK alone. */
#include "lora_layers.h"

#include <math.h>
#include <trainhost/experts.h>

static int64_t rank_of(const struct site *site)
{
    return th_config_integer(site->lora->params, "r");
}

/* The layer moves to a new node, whose result this returns. */
static th_value move_layer(const struct site *site)
{
    th_rewriter *r = site->r;
    th_node base = *site->node;
    th_layer layer = th_layer_of(r, site->node);
    layer.takes_adapter = false;
    base.outputs[0] = th_new_temporary(r, TH_F32, site->node->outputs[0]->shape);
    th_set_layer(r, th_insert_before(r, site->node, base), layer);
    return base.outputs[0];
}

/* Its old node becomes the sum, so its readers need no change. */
static void add_to_layer(const struct site *site, th_value base, th_value change)
{
    th_replace_node(site->r, site->node,
                    (th_node){TH_OP_ADD, .inputs = {base, change},
                              .outputs = {site->node->outputs[0]}, .scope = site->layer});
}

/* ---- DoRA */

static th_value wide_weight(th_graph *g, th_value weight)
{
    return weight->type == TH_F32 ? weight : th_copy(g, weight, TH_F32);
}

/* magnitude / |weight + scale B A|, with the length taken along the axis. As in the paper, the
 * length passes no gradient. The magnitudes start as zeros, which loading sets to the lengths. */
static th_value dora_gain(const struct site *site, th_value weight, th_value a, th_value b,
                          int axis)
{
    th_graph *g = th_build_before(site->r, site->node, site->layer);
    th_shape shape = TH_SHAPE(th_dim(weight, 1 - axis));
    th_value magnitude = th_weight(g, TH_LORA_MAGNITUDE, shape, th_filled(0));
    th_value low_rank = th_matmul(g, th_scale(g, b, th_lora_scale(site->lora->params)), a);
    th_value merged = th_add(g, wide_weight(g, weight), low_rank);
    th_value squares = th_reshape(g, th_sum(g, th_mul(g, merged, merged), axis), shape);
    return th_div(g, magnitude,
                  th_detach(g, th_sqrt(g, th_shift(g, squares, LEAST_SQUARED_LENGTH))));
}

static th_value with_gain(th_graph *g, th_value gain, th_value unadapted, th_value low_rank)
{
    return th_add(g, th_mul(g, unadapted, th_shift(g, gain, -1)), th_mul(g, low_rank, gain));
}

/* ---- Trainable tokens */

/* [n, tokens]: 1 where an id is that token. The ids are fp32. */
static th_value match_tokens(const struct site *site, th_graph *g, th_value ids)
{
    const th_config *list = th_config_get(site->lora->params, rows_key(site->owner));
    float *tokens = th_arena_alloc(th_pass_arena(site->r),
                                   (size_t)(th_config_length(list) + 1) * sizeof(float));
    int count = 0;
    for (const th_config *id = th_config_first(list); tokens && id; id = th_config_next(list, id))
        tokens[count++] = (float)id->integer;
    th_value gaps = th_sub(g, th_reshape(g, ids, TH_SHAPE(th_elements(ids->shape), 1)),
                           th_constant(g, TH_F32, TH_SHAPE(count), tokens));
    return th_select(g, gaps, th_scalar(g, 0), th_scalar(g, 1));
}

static th_value trainable_rows(const struct site *site, th_value matches, th_value table)
{
    th_graph *g = th_build_before(site->r, site->node, site->owner);
    return th_weight(g, TH_LORA_ROWS, TH_SHAPE(th_dim(matches, 1), th_dim(table, 1)), th_filled(0));
}

/* ---- Linear layers */

/* False if x comes from weights alone, as DeBERTa's embeddings of relative positions do. */
/* NOLINTNEXTLINE(misc-no-recursion): the first path back from a hidden state ends at the batch */
static bool depends_on_batch(const th_rewriter *r, th_value x)
{
    const th_node *writer = th_writer_of(r, x);
    if (!writer)
        return th_buffer_of(r, x)->space == TH_INPUT;
    int followed = writer->op == TH_OP_DROPOUT ? 1 : TH_MAX_INPUTS; /* not its random key */
    for (int i = 0; i < followed; i++)
        if (writer->inputs[i] && depends_on_batch(r, writer->inputs[i]))
            return true;
    return false;
}

/* The trainable rows are a change of low rank too, whose u puts each in its token's place. */
static struct change change_of_rows(const struct site *site, th_value x)
{
    th_value table = site->node->inputs[1];
    th_graph *g = th_build_before(site->r, site->node, site->layer);
    th_value u = match_tokens(site, g, th_iota(g, th_dim(table, 0)));
    th_value rows = trainable_rows(site, u, table);
    th_build_before(site->r, site->node, site->layer);
    return (struct change){th_logits(g, x, rows, NULL), u};
}

struct change build_change(const struct site *site, th_value x)
{
    if (site->by_rows)
        return change_of_rows(site, x);
    const th_config *params = site->lora->params;
    th_value weight = site->node->inputs[1];
    int64_t rank = rank_of(site), in = th_dim(x, -1);
    double rate = site->lora->training ? th_config_number(params, "dropout") : 0;
    bool shared = rate > 0 && !depends_on_batch(site->r, x);
    /* In the owner's scope, layers that share an A share its dropout too. */
    th_graph *g = th_build_before(site->r, site->node, site->owner);
    th_value a = th_weight(g, TH_LORA_A, TH_SHAPE(rank, in), th_uniform(1 / sqrt((double)in)));
    th_enter(g, shared ? TH_LORA_A "/shared" : TH_LORA_A);
    x = (shared ? th_shared_dropout : th_dropout)(g, x, rate);
    th_value t = th_leave(g, th_scale(g, th_logits(g, x, a, NULL), th_lora_scale(params)));
    th_build_before(site->r, site->node, site->layer);
    th_value b = th_weight(g, TH_LORA_B, TH_SHAPE(th_dim(weight, 0), rank), th_filled(0));
    if (!th_config_bool(params, "use_dora"))
        return (struct change){t, b};
    return (struct change){t, b, dora_gain(site, weight, a, b, 1), rate > 0 ? x : NULL};
}

void adapt_linear(const struct site *site)
{
    const th_value *inputs = site->node->inputs;
    th_layer layer = th_layer_of(site->r, site->node);
    th_value base = move_layer(site);
    struct change change = build_change(site, layer.input ? layer.input : layer.table_input);
    th_graph *g = th_build_before(site->r, site->node, site->layer);
    th_value sum = th_reshape(g, th_logits(g, change.t, change.u, NULL), base->shape);
    if (change.gain) {
        th_value unadapted = change.dropped
                                 ? th_logits(g, change.dropped, wide_weight(g, inputs[1]), NULL)
                             : inputs[2] ? th_sub(g, base, inputs[2])
                                         : base;
        sum = with_gain(g, change.gain, th_reshape(g, unadapted, base->shape), sum);
    }
    add_to_layer(site, base, sum);
}

/* Each expert has its own A and B. */
void adapt_experts(const struct site *site)
{
    const th_node *node = site->node;
    th_value x = th_layer_of(site->r, node).input, base = move_layer(site);
    const th_value *sorted = th_writer_of(site->r, node->inputs[2])->outputs;
    th_routes routes = {sorted[TH_ROUTE_EXPERTS], sorted[TH_ROUTE_ROWS], sorted[TH_ROUTE_TOKENS],
                        sorted[TH_ROUTE_ENDS]};
    int64_t rank = rank_of(site), in = th_dim(x, -1);
    int64_t experts = th_dim(routes.ends, 0), out = th_dim(base, 1);
    th_graph *g = th_build_before(site->r, node, site->owner);
    th_value a =
        th_weight(g, TH_LORA_A, TH_SHAPE(experts, rank, in), th_uniform(1 / sqrt((double)in)));
    th_enter(g, TH_LORA_A);
    x = th_grouped_linear(g, routes, x, a);
    x = th_leave(g, th_scale(g, x, th_lora_scale(site->lora->params)));
    th_build_before(site->r, node, site->layer);
    th_value b = th_weight(g, TH_LORA_B, TH_SHAPE(experts, out, rank), th_filled(0));
    add_to_layer(site, base, th_grouped_linear(g, routes, x, b));
}

/* ---- Embeddings */

/* The place of the padding among the trainable tokens, or -1. */
static int64_t place_of(const struct site *site, int64_t token)
{
    const th_config *list = th_config_get(site->lora->params, rows_key(site->owner));
    int64_t place = 0;
    for (const th_config *id = th_config_first(list); id; id = th_config_next(list, id), place++)
        if (id->integer == token)
            return place;
    return -1;
}

/* Any other token has the place -1, which gathers zeros. */
static th_value look_up_rows(const struct site *site, th_value ids, int64_t padding)
{
    th_graph *g = th_build_before(site->r, site->node, site->layer);
    th_value matches = match_tokens(site, g, th_copy(g, ids, TH_F32));
    th_value numbers = th_shift(g, th_iota(g, th_dim(matches, 1)), 1);
    th_value places = th_shift(g, th_sum(g, th_mul(g, matches, numbers), 1), -1);
    return th_embed(g, trainable_rows(site, matches, site->node->inputs[0]),
                    th_copy(g, th_reshape(g, places, ids->shape), TH_I32), place_of(site, padding));
}

/* As in PEFT, there is no dropout, and the factor with a row for each token starts as zeros. */
static th_value look_up_low_rank(const struct site *site, th_value ids, int64_t padding,
                                 th_value base)
{
    th_graph *g = th_build_before(site->r, site->node, site->layer);
    th_value table = site->node->inputs[0];
    int64_t rank = rank_of(site);
    th_value a = th_weight(g, TH_LORA_A, TH_SHAPE(rank, th_dim(table, 1)), th_normal(1));
    th_value b = th_weight(g, TH_LORA_B, TH_SHAPE(th_dim(table, 0), rank), th_filled(0));
    th_value t = th_scale(g, th_embed(g, b, ids, padding), th_lora_scale(site->lora->params));
    th_value low_rank = th_matmul(g, t, a);
    return th_config_bool(site->lora->params, "use_dora")
               ? with_gain(g, dora_gain(site, table, a, b, 0), base, low_rank)
               : low_rank;
}

void adapt_embedding(const struct site *site)
{
    int64_t padding = th_layer_of(site->r, site->node).padding;
    th_value ids = site->node->inputs[1], base = move_layer(site);
    add_to_layer(site, base,
                 site->by_rows ? look_up_rows(site, ids, padding)
                               : look_up_low_rank(site, ids, padding, base));
}
