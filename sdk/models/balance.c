/* The load-balancing loss of a mixture of experts, and the count of each expert's tokens. */
#include "balance.h"

#include "../graph/internal.h"

#include <string.h>

struct th_balance {
    th_balance_spec spec;
    th_tokens tokens;
    th_value real; /* [tokens, 1]: how many sequences each token is part of; 0 for padding */
    th_value load; /* [layers, experts]; null before the first layer of experts */
    /* [tokens, experts], each summed over the layers so far. Only the loss needs them. */
    th_value probabilities, choices;
    int64_t layers, active;
};

static th_value as_column(th_graph *g, th_value x)
{
    return th_reshape(g, x, TH_SHAPE(th_elements(x->shape), 1));
}

/* 1 in place of 0, for a divisor whose dividend is then 0 too. */
static th_value nonzero(th_graph *g, th_value x)
{
    return th_select(g, x, x, th_scalar(g, 1));
}

/* [tokens, 1]: how many later sequences share each token. It counts once more for each, so that
 * sharing does not change the loss. */
static th_value sharers(th_graph *g, const th_tokens *tokens)
{
    th_value prefixes = th_copy(g, tokens->prefixes, TH_F32);
    prefixes = th_transpose(g, th_gather(g, prefixes, th_sequence_starts(g, tokens)));
    th_value first = th_slice(g, prefixes, 0, 0, 1), length = th_slice(g, prefixes, 0, 1, 1);
    th_value places = as_column(g, th_iota(g, tokens->request.tokens));
    return th_sum(
        g, th_sub(g, th_less(g, places, th_add(g, first, length)), th_less(g, places, first)), 1);
}

/* A language model's mask leaves out prompts too. Padding is only what follows the last token that
 * it has. */
static th_value real_tokens(th_graph *g, const th_tokens *tokens)
{
    if (tokens->request.tokens) {
        th_value total = th_sum_all(g, th_copy(g, th_sequence_lengths(g, tokens), TH_F32));
        th_value real = as_column(g, th_less(g, th_iota(g, tokens->request.tokens), total));
        return tokens->prefixes ? th_add(g, real, sharers(g, tokens)) : real;
    }
    th_value places = th_iota(g, th_dim(tokens->mask, 1));
    th_value ends = th_select(g, tokens->mask, th_shift(g, places, 1), th_scalar(g, 0));
    return as_column(g, th_less(g, places, th_largest(g, ends, 1)));
}

th_balance *th_begin_balance(th_graph *g, const th_balance_spec *spec, const th_tokens *tokens)
{
    th_build request = tokens->request;
    if (request.purpose != TH_TRAIN || request.pass != 0 || g->adapters_off)
        return NULL;
    th_enter(g, "balance");
    th_balance balance = {*spec, *tokens, th_leave(g, real_tokens(g, tokens))};
    return th_arena_copy(&g->arena, &balance, sizeof balance);
}

static th_value added(th_graph *g, th_value sum, th_value term)
{
    return sum ? th_add(g, sum, term) : term;
}

void note_routing(th_graph *g, th_balance *b, int64_t layer, th_value probabilities,
                  th_value chosen)
{
    th_value choices = th_reshape(g, th_sum(g, chosen, 1), probabilities->shape);
    th_value row = th_constant(g, TH_I32, TH_SHAPE(1), &(int32_t){(int32_t)layer});
    if (!b->load)
        b->load = th_zeros(g, TH_SHAPE(b->spec.layers, th_dim(choices, 1)));
    b->load = th_scatter_add(g, b->load, row, th_sum(g, th_mul(g, choices, b->real), 0));
    b->probabilities = added(g, b->probabilities, probabilities);
    b->choices = added(g, b->choices, choices);
    b->layers++;
    b->active = th_dim(chosen, 1);
}

/* Given the whole batch's choices, the loss is a sum over tokens, so it splits as any other does.
 */
static th_value over_batch(th_graph *g, const th_balance *b)
{
    th_value choices = th_batch_sum(g, b->tokens.request, th_sum(g, b->load, 0));
    th_value tokens = nonzero(g, th_scale(g, th_sum_all(g, choices), 1 / (double)b->active));
    th_value probabilities = th_sum(g, th_mul(g, b->probabilities, b->real), 0);
    return th_sum_all(g, th_mul(g, th_div(g, choices, tokens), th_div(g, probabilities, tokens)));
}

/* int [tokens]: the sequence that each lies in. Packed padding counts as the last one's. */
static th_value sequences_of_tokens(th_graph *g, const th_tokens *tokens)
{
    int64_t count = th_sequence_count(tokens->request), total = th_elements(tokens->ids->shape);
    if (!tokens->request.tokens) {
        th_value rows = th_broadcast(g, as_column(g, th_iota(g, count)), tokens->ids->shape);
        return th_copy(g, th_reshape(g, rows, TH_SHAPE(total)), TH_I32);
    }
    th_value places = as_column(g, th_shift(g, th_iota(g, total), 0.5));
    th_value begun = th_less(g, th_copy(g, th_sequence_starts(g, tokens), TH_F32), places);
    th_value numbers = th_select(g, th_copy(g, th_sequence_lengths(g, tokens), TH_F32),
                                 th_iota(g, count), th_scalar(g, 0));
    th_value last = th_largest(g, th_mul(g, begun, numbers), 1);
    return th_copy(g, th_reshape(g, last, TH_SHAPE(total)), TH_I32);
}

static th_value by_sequence(th_graph *g, const th_balance *b)
{
    th_build request = b->tokens.request;
    int64_t count = th_sequence_count(request);
    th_value ids = sequences_of_tokens(g, &b->tokens), mask = as_column(g, b->tokens.mask);
    th_value zeros = th_zeros(g, TH_SHAPE(count, th_dim(b->choices, 1)));
    th_value tokens = th_scatter_add(g, th_zeros(g, TH_SHAPE(count, 1)), ids, mask);
    tokens = th_scale(g, nonzero(g, tokens), (double)b->layers);
    th_value f = th_div(g, th_scatter_add(g, zeros, ids, th_mul(g, b->choices, mask)), tokens);
    th_value p =
        th_div(g, th_scatter_add(g, zeros, ids, th_mul(g, b->probabilities, mask)), tokens);
    th_value share =
        th_scale(g, th_share(g, TH_SAMPLE_WEIGHT), (double)request.rows / (double)count);
    return th_mul(g, th_sum_all(g, th_mul(g, f, p)), share);
}

static bool has_output(const th_graph *g, const char *name)
{
    for (int i = 0; i < g->output_count; i++)
        if (strcmp(g->outputs[i].public.name, name) == 0)
            return true;
    return false;
}

void th_end_balance(th_graph *g, const th_balance *b)
{
    if (!b || !b->load)
        return;
    th_enter(g, "balance");
    if (!has_output(g, TH_EXPERT_LOAD_OUTPUT)) /* an objective may run two models */
        th_output(g, TH_EXPERT_LOAD_OUTPUT, b->load);
    if (b->spec.weight > 0) {
        th_value sum = b->spec.by_sequence ? by_sequence(g, b) : over_batch(g, b);
        th_loss(g, th_scale(g, sum, b->spec.weight * (double)th_dim(b->load, 1)), TH_SAMPLE_WEIGHT);
    }
    th_leave(g, NULL);
}
