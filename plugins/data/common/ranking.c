/* Only the relevant candidates' ranks matter, so each is counted and nothing is sorted. */
#include "ranking.h"

#include <math.h>
#include <stdlib.h>

/* A relevant candidate's places, from 1. */
struct places {
    int64_t rank, among_relevant, ideal;
};

static struct places places_of(const float *scores, const float *relevance, int64_t count,
                               int64_t own)
{
    struct places places = {1, 1, 1};
    for (int64_t i = 0; i < count; i++) {
        bool is_earlier_equal = relevance[i] == relevance[own] && i < own;
        bool is_ahead =
            scores[i] > scores[own] ||
            (scores[i] == scores[own] && (relevance[i] < relevance[own] || is_earlier_equal));
        places.rank += is_ahead;
        places.among_relevant += is_ahead && relevance[i] > 0;
        places.ideal += relevance[i] > relevance[own] || is_earlier_equal;
    }
    return places;
}

static double discount(int64_t rank)
{
    return rank <= RANKING_CUTOFF ? 1 / log2((double)rank + 1) : 0;
}

void ranking_add(struct ranking *sums, const float *scores, const float *relevance, int64_t count)
{
    struct ranking own = {.queries = 1};
    double relevant = 0, ideal = 0;
    for (int64_t i = 0; i < count; i++) {
        if (relevance[i] <= 0)
            continue;
        struct places places = places_of(scores, relevance, count, i);
        relevant++;
        ideal += relevance[i] * discount(places.ideal);
        own.ndcg += relevance[i] * discount(places.rank);
        own.mrr = fmax(own.mrr, places.rank <= RANKING_CUTOFF ? 1 / (double)places.rank : 0);
        own.recall += places.rank <= RANKING_CUTOFF;
        own.first_recall += places.rank == 1;
        own.average_precision += (double)places.among_relevant / (double)places.rank;
    }
    if (relevant == 0)
        return;
    own.ndcg /= ideal;
    own.recall /= relevant;
    own.first_recall /= relevant;
    own.average_precision /= relevant;
    ranking_merge(sums, &own);
}

void ranking_merge(struct ranking *sums, const struct ranking *more)
{
    sums->ndcg += more->ndcg;
    sums->mrr += more->mrr;
    sums->recall += more->recall;
    sums->first_recall += more->first_recall;
    sums->average_precision += more->average_precision;
    sums->queries += more->queries;
}

struct ranking ranking_means(const struct ranking *sums)
{
    double count = (double)th_max(1, sums->queries);
    return (struct ranking){sums->ndcg / count,
                            sums->mrr / count,
                            sums->recall / count,
                            sums->first_recall / count,
                            sums->average_precision / count,
                            sums->queries};
}

/* ---- Spearman's correlation */

struct item {
    float value;
    int64_t index;
};

static int by_value(const void *first, const void *second)
{
    const struct item *a = first, *b = second;
    return (a->value > b->value) - (a->value < b->value);
}

/* Each value's rank, less the mean of all ranks. */
static void centred_ranks(const float *values, int64_t count, struct item *items, double *ranks)
{
    for (int64_t i = 0; i < count; i++)
        items[i] = (struct item){values[i], i};
    qsort(items, (size_t)count, sizeof *items, by_value);
    for (int64_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && items[end].value == items[first].value;)
            end++;
        for (int64_t i = first; i < end; i++)
            ranks[items[i].index] = (double)(first + end - count) / 2;
    }
}

th_status spearman(const float *x, const float *y, int64_t count, double *result, th_error *error)
{
    struct item *items = calloc((size_t)count + 1, sizeof *items);
    double *ranks = calloc(2 * (size_t)count + 1, sizeof *ranks), xx = 0, yy = 0, xy = 0;
    bool allocated = items && ranks;
    if (allocated) {
        centred_ranks(x, count, items, ranks);
        centred_ranks(y, count, items, ranks + count);
    }
    for (int64_t i = 0; allocated && i < count; i++) {
        xx += ranks[i] * ranks[i];
        yy += ranks[count + i] * ranks[count + i];
        xy += ranks[i] * ranks[count + i];
    }
    *result = xx > 0 && yy > 0 ? xy / sqrt(xx * yy) : 0;
    free(items);
    free(ranks);
    return allocated ? TH_OK : th_out_of_memory(error);
}
