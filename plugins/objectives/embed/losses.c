/* In-batch negatives (InfoNCE), and CoSENT for scored pairs. */
#include "losses.h"

#include <float.h>

/* A matrix of scores is taken in blocks of rows, so that memory does not grow with its square. */
enum { BLOCK_ELEMENTS = 1 << 21, MOST_BLOCKS = 64 };

static int64_t block_rows(int64_t rows, int64_t columns)
{
    return th_max(th_divide_up(rows, MOST_BLOCKS), th_divide_up(BLOCK_ELEMENTS, columns));
}

/* Adds a block's rows to the whole. */
static th_value put_rows(th_graph *g, th_value whole, int64_t first, th_value rows)
{
    th_value places = th_shift(g, th_iota(g, th_dim(rows, 0)), (double)first);
    return th_scatter_add(g, whole, th_copy(g, places, TH_I32), rows);
}

static th_value column(th_graph *g, th_value x)
{
    return th_reshape(g, x, TH_SHAPE(th_elements(x->shape), 1));
}

/* ---- Texts that are the same */

/* The anchors of a batch, or the candidates that they choose among. */
struct texts {
    th_value vectors, hashes, present; /* [count, size], [count, HASH_PARTS] and [count, 1] */
};

static th_value take(th_graph *g, th_value x, int64_t first, int64_t count)
{
    int64_t rows = th_dim(x, 0) * count;
    x = th_slice(g, x, 1, first, count);
    return th_reshape(g, x, TH_SHAPE(rows, th_elements(x->shape) / rows));
}

/* So many of each row's texts, a row's together. */
static struct texts texts_of(th_graph *g, struct batch b, int64_t first, int64_t count)
{
    return (struct texts){take(g, b.vectors, first, count), take(g, b.hashes, first, count),
                          take(g, b.present, first, count)};
}

/* Of two lists of hashes -> [count of a, count of b] */
static th_value are_same(th_graph *g, th_value a, th_value b)
{
    th_value same = th_scalar(g, 1), zero = th_scalar(g, 0);
    for (int part = 0; part < HASH_PARTS; part++) {
        th_value x = th_slice(g, a, 1, part, 1), y = th_transpose(g, th_slice(g, b, 1, part, 1));
        same = th_select(g, th_less(g, x, y), zero, th_select(g, th_less(g, y, x), zero, same));
    }
    return same;
}

/* For each text, the place of the first that is the same: [count, 1]. */
static th_value first_places(th_graph *g, th_value hashes)
{
    int64_t count = th_dim(hashes, 0), step = block_rows(count, count);
    th_value negated = th_scale(g, th_iota(g, count), -1), firsts = th_zeros(g, TH_SHAPE(count, 1));
    for (int64_t first = 0; first < count; first += step) {
        th_value block = th_slice(g, hashes, 0, first, th_min(step, count - first));
        th_value places = th_select(g, are_same(g, block, hashes), negated, th_scalar(g, -FLT_MAX));
        firsts = put_rows(g, firsts, first, th_scale(g, th_largest(g, places, -1), -1));
    }
    return firsts;
}

static th_value as_ids(th_graph *g, th_value x)
{
    return th_reshape(g, th_copy(g, x, TH_I32), TH_SHAPE(th_elements(x->shape)));
}

th_value share_repeated_passages(th_graph *g, struct batch b)
{
    int64_t rows = th_dim(b.vectors, 0), each = th_dim(b.vectors, 1) - 1;
    struct texts passages = texts_of(g, b, 1, each);
    th_value shared = th_gather(g, passages.vectors, as_ids(g, first_places(g, passages.hashes)));
    th_value parts[] = {th_slice(g, b.vectors, 1, 0, 1),
                        th_reshape(g, shared, TH_SHAPE(rows, each, th_dim(shared, -1)))};
    return th_concatenate(g, parts, TH_COUNT(parts), 1);
}

/* ---- In-batch negatives */

/* Each anchor is to pick its positive from among all the candidates. */
struct choice {
    struct texts anchors, candidates;
    th_value weights;                     /* [anchors, 1] */
    th_value positives;                   /* [anchors, 1]: places among the candidates */
    th_value text_ids, positive_text_ids; /* int: a number that the same texts share */
};

/* -> [block, candidates]: not 0 for the anchor's own text, or a positive that it has in any row. */
static th_value false_negatives(th_graph *g, const struct choice *c, th_value block_hashes)
{
    th_value rows = th_mul(g, are_same(g, c->anchors.hashes, block_hashes), c->anchors.present);
    th_value none = th_zeros(g, TH_SHAPE(th_dim(c->text_ids, 0), th_dim(block_hashes, 0)));
    th_value known = th_gather(g, th_scatter_add(g, none, c->positive_text_ids, rows), c->text_ids);
    return th_add(g, th_transpose(g, known), are_same(g, block_hashes, c->candidates.hashes));
}

struct chosen {
    th_value losses, correct;
    th_value anchors, candidates; /* their gradients */
};

static void add_block(th_graph *g, const struct choice *c, double scale, int64_t first,
                      int64_t count, struct chosen *sum)
{
    th_value zero = th_scalar(g, 0), candidates = c->candidates.vectors;
    th_value anchors = th_slice(g, c->anchors.vectors, 0, first, count);
    th_value weights = th_slice(g, c->weights, 0, first, count);
    th_value own =
        th_one_hot(g, as_ids(g, th_slice(g, c->positives, 0, first, count)), th_dim(candidates, 0));
    th_value hidden = false_negatives(g, c, th_slice(g, c->anchors.hashes, 0, first, count));
    th_value negative = th_select(g, hidden, zero, th_transpose(g, c->candidates.present));

    th_value scores = th_scale(g, th_matmul(g, anchors, th_transpose(g, candidates)), scale);
    scores = th_select(g, th_add(g, own, negative), scores, th_scalar(g, -FLT_MAX / 2));
    scores = th_sub(g, scores, th_largest(g, scores, -1));
    th_value powers = th_exp(g, scores), total = th_sum(g, powers, -1);
    th_value own_score = th_sum(g, th_select(g, own, scores, zero), -1);
    th_value losses = th_mul(g, weights, th_sub(g, th_log(g, total), own_score));
    th_value slopes =
        th_mul(g, th_scale(g, weights, scale), th_sub(g, th_div(g, powers, total), own));

    sum->losses = put_rows(g, sum->losses, first, losses);
    sum->correct =
        put_rows(g, sum->correct, first, th_select(g, th_less(g, own_score, zero), zero, weights));
    sum->anchors = put_rows(g, sum->anchors, first, th_matmul(g, slopes, candidates));
    sum->candidates = th_add(g, sum->candidates, th_matmul(g, th_transpose(g, slopes), anchors));
}

/* The candidates have as many texts from each row, of which the first is its positive. */
static struct chosen choose(th_graph *g, struct texts anchors, struct texts candidates,
                            th_value weights, double scale)
{
    int64_t rows = th_dim(anchors.vectors, 0), count = th_dim(candidates.vectors, 0);
    int64_t each = count / rows, step = block_rows(rows, count);
    th_value positives = column(g, th_scale(g, th_iota(g, rows), (double)each));
    th_value firsts = first_places(g, candidates.hashes);
    struct choice c = {anchors,           candidates,
                       weights,           positives,
                       as_ids(g, firsts), as_ids(g, th_gather(g, firsts, as_ids(g, positives)))};
    th_value zeros = th_zeros(g, TH_SHAPE(rows, 1));
    struct chosen sum = {zeros, zeros, th_zeros(g, anchors.vectors->shape),
                         th_zeros(g, candidates.vectors->shape)};
    for (int64_t first = 0; first < rows; first += step)
        add_block(g, &c, scale, first, th_min(step, rows - first), &sum);
    return sum;
}

/* first: [rows, size]; others: [rows * (texts - 1), size] -> [rows, texts, size] */
static th_value by_row(th_graph *g, th_value first, th_value others)
{
    int64_t rows = th_dim(first, 0), size = th_dim(first, -1);
    th_value parts[] = {th_reshape(g, first, TH_SHAPE(rows, 1, size)),
                        th_reshape(g, others, TH_SHAPE(rows, th_dim(others, 0) / rows, size))};
    return th_concatenate(g, parts, TH_COUNT(parts), 1);
}

/* The reverse direction has the share that DPR's mutual_information gives it. */
struct loss ranking_loss(th_graph *g, struct batch b, double scale, bool symmetric)
{
    int64_t rows = th_dim(b.vectors, 0), each = th_dim(b.vectors, 1) - 1;
    double reverse_share = symmetric ? 1 / (double)(1 + each) : 0;
    struct texts anchors = texts_of(g, b, 0, 1);
    th_value weights = column(g, b.weights);
    struct chosen sum =
        choose(g, anchors, texts_of(g, b, 1, each), th_scale(g, weights, 1 - reverse_share), scale);
    if (symmetric) {
        struct chosen reverse =
            choose(g, texts_of(g, b, 1, 1), anchors, th_scale(g, weights, reverse_share), scale);
        th_value positives = as_ids(g, th_scale(g, th_iota(g, rows), (double)each));
        sum.losses = th_add(g, sum.losses, reverse.losses);
        sum.anchors = th_add(g, sum.anchors, reverse.candidates);
        sum.candidates = th_scatter_add(g, sum.candidates, positives, reverse.anchors);
    }
    return (struct loss){sum.losses, th_scale(g, sum.correct, 1 / (1 - reverse_share)),
                         by_row(g, sum.anchors, sum.candidates)};
}

/* ---- Scored pairs */

/* log(1 + the sum of exp(s[i] - s[j]) over the pairs where i has a lower score than j). It is the
 * batch's, so every row gets it. */
struct loss cosent_loss(th_graph *g, struct batch b, double scale)
{
    th_value first = take(g, b.vectors, 0, 1), second = take(g, b.vectors, 1, 1);
    th_value weights = column(g, b.weights), scores = column(g, b.scores), zero = th_scalar(g, 0);
    th_value s = th_scale(g, th_sum(g, th_mul(g, first, second), -1), scale);
    th_value ordered = th_mul(g, th_less(g, scores, th_transpose(g, scores)),
                              th_mul(g, weights, th_transpose(g, weights)));
    /* The diagonal is 0, so the largest also covers the term 1. */
    th_value gaps = th_select(g, ordered, th_sub(g, s, th_transpose(g, s)), zero);
    th_value top = th_largest(g, th_largest(g, gaps, 1), 0);
    th_value powers = th_select(g, ordered, th_exp(g, th_sub(g, gaps, top)), zero);
    th_value total = th_add(g, th_sum_all(g, powers), th_exp(g, th_scale(g, top, -1)));
    th_value slopes = th_sub(g, th_sum(g, powers, 1), th_transpose(g, th_sum(g, powers, 0)));
    slopes = th_mul(g, slopes, th_div(g, th_scale(g, th_sum_all(g, weights), scale), total));
    return (struct loss){th_mul(g, weights, th_add(g, top, th_log(g, total))),
                         th_zeros(g, weights->shape),
                         by_row(g, th_mul(g, slopes, second), th_mul(g, slopes, first))};
}
