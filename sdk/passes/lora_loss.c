/* The loss of an output layer that has an adapter.
 *
 * The output_loss op would need a merged copy of the table, and would give a gradient as large. So
 * the loss is built from other ops, for a chunk of the rows at a time. As in that op, a chunk's
 * gradients are computed along with its loss, and its logits are then no longer needed.
 *
 * A loss by row, or with a teacher, does pay for that copy and its gradient, and stays one op. It
 * uses the installed SDK alone. */
#include "lora_layers.h"

#include <trainhost/layers.h>

enum { MOST_CHUNKS = 16, LEAST_CHUNK_ROWS = 128 };

/* The operands that may be learned. The first three have a row for each token. */
enum { X, DROPPED, T, BY_TOKEN, U = BY_TOKEN, EXTRA, OPERANDS };

/* logits = x W' + bias + t u' + extra (dropped W') */
struct loss {
    th_graph *g;
    const th_node *node;
    th_value operands[OPERANDS]; /* null for those that the adapter lacks */
    th_value value, correct;
    int chunks;
    th_value parts[BY_TOKEN][MOST_CHUNKS]; /* of the gradients with a row for each token */
    th_value sums[OPERANDS];               /* of the others */
};

static void accumulate(th_graph *g, th_value *sum, th_value term)
{
    *sum = *sum ? th_add(g, *sum, term) : term;
}

/* 1 for each row whose first largest logit is the label's. `shifted` has 0 for the largest. */
static th_value is_correct(th_graph *g, th_value shifted, th_value target)
{
    int64_t classes = th_dim(shifted, 1);
    th_value zero = th_scalar(g, 0), one = th_scalar(g, 1);
    th_value rank = th_shift(g, th_scale(g, th_iota(g, classes), -1), (double)classes);
    th_value ranks = th_select(g, th_less(g, shifted, zero), zero, rank);
    th_value labelled = th_sum(g, th_mul(g, target, ranks), 1);
    return th_select(g, th_less(g, labelled, th_largest(g, ranks, 1)), zero, one);
}

/* Adds the chunk's terms to the sums, and returns the gradient of its logits. */
static th_value add_cross_entropy(struct loss *l, th_value logits, int64_t first)
{
    th_graph *g = l->g;
    const th_node *node = l->node;
    int64_t rows = th_dim(logits, 0);
    double cap = node->flags & TH_LOSS_SOFT_CAP ? node->numbers[0] : 0;
    th_value bent = cap != 0 ? th_activation(g, th_scale(g, logits, 1 / cap), TH_TANH) : NULL;
    logits = bent ? th_scale(g, bent, cap) : logits;
    th_value labels = th_slice(g, th_copy(g, node->inputs[3], TH_F32), 0, first, rows);
    th_value target = th_one_hot(g, th_copy(g, labels, TH_I32), th_dim(logits, 1));
    th_value weights =
        th_reshape(g, th_slice(g, node->inputs[4], 0, first, rows), TH_SHAPE(rows, 1));
    th_value shifted = th_sub(g, logits, th_largest(g, logits, 1));
    th_value picked = th_sum(g, th_select(g, target, shifted, th_scalar(g, 0)), 1);
    accumulate(g, &l->correct, th_sum_all(g, th_mul(g, weights, is_correct(g, shifted, target))));

    th_value e = th_exp(g, shifted), sum = th_sum(g, e, 1);
    accumulate(g, &l->value, th_sum_all(g, th_mul(g, weights, th_sub(g, th_log(g, sum), picked))));
    th_value dlogits = th_mul(g, th_sub(g, th_div(g, e, sum), target), weights);
    return bent ? th_mul(g, dlogits, th_sub(g, th_scalar(g, 1), th_mul(g, bent, bent))) : dlogits;
}

static th_value as_rows(th_graph *g, th_value x)
{
    return th_reshape(g, x, TH_SHAPE(th_elements(x->shape) / th_dim(x, -1), th_dim(x, -1)));
}

/* `scaled` is the product that `extra` multiplies. */
static void add_gradients(struct loss *l, const th_value *in, th_value scaled, th_value dlogits)
{
    th_graph *g = l->g;
    th_value table = l->node->inputs[1], direct = dlogits;
    if (in[EXTRA]) {
        th_value extra = th_mul(g, dlogits, in[EXTRA]);
        accumulate(g, &l->sums[EXTRA], th_sum(g, th_mul(g, dlogits, scaled), 0));
        if (in[DROPPED])
            l->parts[DROPPED][l->chunks] = th_matmul(g, extra, table);
        else
            direct = th_add(g, dlogits, extra);
    }
    l->parts[X][l->chunks] = th_matmul(g, direct, table);
    l->parts[T][l->chunks] = th_matmul(g, dlogits, in[U]);
    accumulate(g, &l->sums[U], th_matmul(g, th_transpose(g, dlogits), in[T]));
}

static void add_chunk(struct loss *l, int64_t first, int64_t rows)
{
    th_graph *g = l->g;
    const th_node *node = l->node;
    th_value in[OPERANDS], table = node->inputs[1], bias = node->inputs[2];
    for (int i = 0; i < OPERANDS; i++)
        in[i] = l->operands[i] && i < BY_TOKEN ? th_slice(g, l->operands[i], 0, first, rows)
                                               : l->operands[i];
    th_value unadapted = th_logits(g, in[X], table, NULL);
    th_value scaled = in[DROPPED] ? th_logits(g, in[DROPPED], table, NULL) : unadapted;
    th_value logits = th_add(g, unadapted, th_logits(g, in[T], in[U], bias));
    if (in[EXTRA])
        logits = th_add(g, logits, th_mul(g, scaled, in[EXTRA]));
    add_gradients(l, in, scaled, add_cross_entropy(l, logits, first));
    l->chunks++;
}

/* Zero, with the gradients that the chunks have computed: s - s, where s is the sum of each operand
 * times its gradient, and only the first s is differentiated. */
static th_value carrier_of_gradients(const struct loss *l)
{
    th_graph *g = l->g;
    th_value sum = NULL;
    for (int i = 0; i < OPERANDS; i++) {
        if (!l->operands[i] || (i == U && !l->sums[U]))
            continue;
        th_value gradient =
            i < BY_TOKEN ? th_concatenate(g, l->parts[i], l->chunks, 0) : l->sums[i];
        gradient = th_detach(g, th_reshape(g, gradient, l->operands[i]->shape));
        accumulate(g, &sum, th_sum_all(g, th_mul(g, l->operands[i], gradient)));
    }
    return th_sub(g, sum, th_detach(g, sum));
}

static void build_in_chunks(const struct site *site, struct change change)
{
    const th_node *node = site->node;
    th_graph *g = th_build_before(site->r, node, NULL);
    struct loss l = {g, node, {node->inputs[0], [T] = as_rows(g, change.t)}};
    l.operands[U] = change.u;
    if (change.gain) {
        th_value column = th_reshape(g, change.gain, TH_SHAPE(th_dim(change.u, 0), 1));
        l.operands[U] = th_mul(g, change.u, column);
        l.operands[EXTRA] = th_shift(g, change.gain, -1);
    }
    if (change.dropped)
        l.operands[DROPPED] = as_rows(g, change.dropped);
    int64_t rows = th_dim(node->inputs[0], 0);
    int64_t each = th_max(LEAST_CHUNK_ROWS, th_divide_up(rows, MOST_CHUNKS));
    for (int64_t first = 0; first < rows; first += each)
        add_chunk(&l, first, th_min(each, rows - first));
    if (site->by_rows) /* its u is not learned */
        l.sums[U] = NULL;

    th_value carrier = site->lora->training ? carrier_of_gradients(&l) : th_scalar(g, 0);
    th_node value = {TH_OP_ADD, .inputs = {th_detach(g, l.value), carrier},
                     .outputs = {node->outputs[TH_LOSS_SUM]}};
    th_node correct = {TH_OP_COPY, .inputs = {th_detach(g, l.correct)},
                       .outputs = {node->outputs[TH_LOSS_CORRECT]}};
    th_replace_node(site->r, node, value);
    th_insert_after(site->r, node, correct);
}

/* The sum of the products x w' is one product, of the x side by side and the w side by side. */
static void widen_layer(const struct site *site, struct change change)
{
    enum { ALIGNED_WIDTH = 8 }; /* tensor cores need it */
    th_node with = *site->node;
    th_graph *g = th_build_before(site->r, site->node, site->layer);
    th_value table = with.inputs[TH_LOSS_WEIGHT];
    th_value x[4] = {with.inputs[TH_LOSS_X], as_rows(g, change.t)}, w[4] = {table, change.u};
    int count = 2;
    if (change.gain) {
        th_value gain = th_reshape(g, change.gain, TH_SHAPE(th_dim(table, 0), 1));
        w[1] = th_mul(g, change.u, gain);
        if (change.dropped) {
            x[count] = as_rows(g, change.dropped);
            w[count++] = th_mul(g, table, th_shift(g, gain, -1));
        } else {
            w[0] = th_mul(g, table, gain);
        }
    }
    int64_t width = 0;
    for (int i = 0; i < count; i++)
        width += th_dim(w[i], 1);
    int64_t padding = th_round_up(width, ALIGNED_WIDTH) - width;
    if (padding > 0) {
        x[count] = th_zeros(g, TH_SHAPE(th_dim(x[0], 0), padding));
        w[count++] = th_zeros(g, TH_SHAPE(th_dim(table, 0), padding));
    }
    with.inputs[TH_LOSS_X] = th_concatenate(g, x, count, 1);
    with.inputs[TH_LOSS_WEIGHT] = th_concatenate(g, w, count, 1);
    for (int i = TH_LOSS_X; i <= TH_LOSS_WEIGHT; i++)
        with.outputs[TH_LOSS_DX + i] = th_new_temporary(site->r, TH_F32, with.inputs[i]->shape);
    th_replace_node(site->r, site->node, with);
}

void adapt_output_loss(const struct site *site)
{
    struct change change = build_change(site, th_layer_of(site->r, site->node).table_input);
    if (site->node->flags & (TH_LOSS_BY_ROW | TH_LOSS_TEACHER))
        widen_layer(site, change);
    else
        build_in_chunks(site, change);
}
