/* An evaluation's metrics. Each distinct anchor searches all the distinct passages, as in
 * sentence-transformers' InformationRetrievalEvaluator. Scored pairs get Spearman's correlation. */
#include "dataset.h"

#include "../common/parallel.h"
#include "../common/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* So many anchors search together, and so read the passages' embeddings once. */
enum { ANCHORS_AT_ONCE = 16, DOT_LANES = 16 };

static const th_data_metric search_metrics[] = {
    {"ndcg@10"}, {"mrr@10"}, {"recall@1"}, {"recall@10"}};
static const th_data_metric scored_metrics[] = {{"spearman"}};

/* ---- The distinct texts */

struct entry {
    bool is_passage;
    uint64_t hash;
    int64_t sequence;
};

static int by_text(const void *first, const void *second)
{
    const struct entry *a = first, *b = second;
    if (a->is_passage != b->is_passage)
        return a->is_passage - b->is_passage;
    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return (a->sequence > b->sequence) - (a->sequence < b->sequence);
}

/* The objective shares a passage's embedding within a batch, and a corpus takes no part in the
 * loss. Batches are known only if the samples come in order. */
static bool can_stand_in(const th_dataset *d, const struct entry *earlier, const struct entry *e)
{
    const th_config *params = d->request.params;
    int64_t batch = d->sequences * th_config_integer(params, "batch_size");
    return e->is_passage && !d->scored && !th_config_bool(params, "shuffle") &&
           (e->sequence / d->sequences >= d->row_samples ||
            earlier->sequence / batch == e->sequence / batch);
}

static th_status find_distinct(th_dataset *d, struct entry *entries, th_error *error)
{
    struct index *x = &d->index;
    int64_t count = 0;
    for (int64_t sequence = 0; sequence < d->samples * d->sequences; sequence++) {
        struct text text;
        TH_TRY(samples_text(d, sequence, &text, error));
        x->slots[sequence] = -1;
        if (sequence % d->sequences == 0)
            x->scores[sequence / d->sequences] = text.score;
        if (text.hash)
            entries[count++] = (struct entry){sequence % d->sequences > 0, text.hash, sequence};
    }
    qsort(entries, (size_t)count, sizeof *entries, by_text);
    for (const struct entry *e = entries; e < entries + count; e++) {
        bool is_new = e == entries || e[-1].is_passage != e->is_passage || e[-1].hash != e->hash;
        x->count += is_new;
        x->anchors += is_new && !e->is_passage;
        x->slots[e->sequence] = x->count - 1;
        x->repeated[e->sequence] = !is_new && can_stand_in(d, e - 1, e);
    }
    return TH_OK;
}

/* The first metric is also given for each Matryoshka size, as ndcg@10/64. */
static void name_metrics(th_dataset *d, th_data_info *info)
{
    const th_config *sizes = th_config_get(d->request.model, "dimensions");
    const th_data_metric *usual = d->scored ? scored_metrics : search_metrics;
    int count = d->scored ? TH_COUNT(scored_metrics) : TH_COUNT(search_metrics);
    th_data_metric *all =
        th_arena_alloc(&d->arena, (size_t)(count + 1 + th_config_length(sizes)) * sizeof *all);
    if (!all)
        return;
    memcpy(all, usual, (size_t)count * sizeof *all);
    for (const th_config *size = th_config_first(sizes); size; size = th_config_next(sizes, size))
        all[count++].name =
            th_arena_printf(&d->arena, "%s/%lld", usual->name, (long long)size->integer);
    info->metrics = all;
    info->metric_count = count;
}

th_status metrics_prepare(th_dataset *d, th_data_info *info, th_error *error)
{
    struct index *x = &d->index;
    size_t samples = (size_t)d->samples, sequences = samples * (size_t)d->sequences;
    x->slots = th_arena_alloc(&d->arena, sequences * sizeof *x->slots);
    x->repeated = th_arena_alloc(&d->arena, sequences * sizeof *x->repeated);
    x->has_vector = th_arena_alloc(&d->arena, sequences * sizeof *x->has_vector);
    x->observed = th_arena_alloc(&d->arena, samples * sizeof *x->observed);
    x->scores = th_arena_alloc(&d->arena, samples * sizeof *x->scores);
    name_metrics(d, info);
    struct entry *entries = d->arena.failed ? NULL : calloc(sequences, sizeof *entries);
    th_status status = entries ? find_distinct(d, entries, error) : th_out_of_memory(error);
    free(entries);
    if (status == TH_OK && !d->scored)
        d->host->log(TH_INFO, "%s: %s distinct anchors search %s distinct passages",
                     th_config_path(d->request.params).text, th_count_text(x->anchors).text,
                     th_count_text(x->count - x->anchors).text);
    return status;
}

th_status metrics_observe(th_dataset *d, int64_t index, const float *embeddings, th_error *error)
{
    struct index *x = &d->index;
    size_t bytes = (size_t)d->size * sizeof(float);
    if (!x->vectors && !(x->vectors = th_arena_alloc(&d->arena, (size_t)x->count * bytes)))
        return th_out_of_memory(error);
    for (int i = 0; i < d->sequences; i++) {
        int64_t sequence = index * d->sequences + i, slot = x->slots[sequence];
        if (slot < 0 || x->repeated[sequence])
            continue;
        memcpy(x->vectors + slot * d->size, embeddings + i * d->size, bytes);
        x->has_vector[slot] = true;
    }
    x->observed[index] = true;
    return TH_OK;
}

/* ---- Similarities */

/* The embeddings, cut to one size. */
struct space {
    const th_dataset *d;
    int64_t size;
    float *factors; /* for each, what gives it unit length; or 1 for a plain dot product */
};

/* In lanes, which the compiler can vectorize. */
static float dot(const float *a, const float *b, int64_t size)
{
    float lanes[DOT_LANES] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + DOT_LANES <= size; i += DOT_LANES)
        for (int lane = 0; lane < DOT_LANES; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    for (; i < size; i++)
        sum += a[i] * b[i];
    for (int lane = 0; lane < DOT_LANES; lane++)
        sum += lanes[lane];
    return sum;
}

static float product(const struct space *s, int64_t a, int64_t b)
{
    const float *vectors = s->d->index.vectors;
    return dot(vectors + a * s->d->size, vectors + b * s->d->size, s->size);
}

static float similarity(const struct space *s, int64_t a, int64_t b)
{
    return product(s, a, b) * s->factors[a] * s->factors[b];
}

static void find_factors(const struct space *s)
{
    const th_config *model = s->d->request.model;
    bool normalizes =
        th_config_is(model, "similarity", "cosine") || th_config_bool(model, "normalize");
    for (int64_t i = 0; i < s->d->index.count; i++)
        s->factors[i] = normalizes ? 1 / fmaxf(sqrtf(product(s, i, i)), 1e-12F) : 1;
}

static th_status correlate(const struct space *s, th_arena *arena, double *value, th_error *error)
{
    const struct index *x = &s->d->index;
    int64_t samples = s->d->samples, count = 0;
    float *found = th_arena_alloc(arena, 2 * (size_t)samples * sizeof *found);
    if (!found)
        return th_out_of_memory(error);
    for (int64_t i = 0; i < samples; i++)
        if (x->observed[i]) {
            found[samples + count] = x->scores[i];
            found[count++] = similarity(s, x->slots[2 * i], x->slots[2 * i + 1]);
        }
    return spearman(found, found + samples, count, value, error);
}

/* ---- Searching */

struct search {
    const struct space *space;
    struct ranking *sums; /* for each group of anchors */
};

/* Both are [anchors, passages]. A passage that the evaluation did not reach ranks last. */
static void compare(const struct space *s, int64_t first, int64_t count, float *scores,
                    float *relevance)
{
    const th_dataset *d = s->d;
    const struct index *x = &d->index;
    int64_t passages = x->count - x->anchors;
    for (int64_t p = 0; p < passages; p++)
        for (int64_t a = 0; a < count; a++)
            scores[a * passages + p] = x->has_vector[x->anchors + p]
                                           ? similarity(s, first + a, x->anchors + p)
                                           : -INFINITY;
    for (int64_t row = 0; row < d->row_samples; row++) {
        const int64_t *slots = x->slots + row * d->sequences;
        if (x->observed[row] && slots[0] >= first && slots[0] < first + count)
            relevance[(slots[0] - first) * passages + slots[1] - x->anchors] = 1;
    }
}

static th_status search_job(void *context, int64_t group, th_error *error)
{
    const struct search *search = context;
    const struct index *x = &search->space->d->index;
    int64_t first = group * ANCHORS_AT_ONCE, count = th_min(ANCHORS_AT_ONCE, x->anchors - first),
            passages = x->count - x->anchors;
    float *scores = calloc(2 * (size_t)(count * passages), sizeof *scores);
    if (!scores)
        return th_out_of_memory(error);
    float *relevance = scores + count * passages;
    compare(search->space, first, count, scores, relevance);
    for (int64_t a = 0; a < count; a++)
        ranking_add(&search->sums[group], scores + a * passages, relevance + a * passages,
                    passages);
    free(scores);
    return TH_OK;
}

static th_status search_all(const struct space *s, th_arena *arena, double *values, th_error *error)
{
    int64_t groups = th_divide_up(s->d->index.anchors, ANCHORS_AT_ONCE);
    struct search search = {s, th_arena_alloc(arena, (size_t)groups * sizeof *search.sums)};
    if (!search.sums)
        return th_out_of_memory(error);
    TH_TRY(run_in_parallel(s->d->host, groups, search_job, &search, error));
    struct ranking all = {0};
    for (int64_t group = 0; group < groups; group++)
        ranking_merge(&all, &search.sums[group]);
    all = ranking_means(&all);
    memcpy(values, (double[]){all.ndcg, all.mrr, all.first_recall, all.recall},
           TH_COUNT(search_metrics) * sizeof *values);
    return TH_OK;
}

/* Gives all the usual metrics, for embeddings of this size. */
static th_status score_size(const th_dataset *d, int64_t size, double *values, th_error *error)
{
    th_arena arena = {0};
    struct space s = {d, size, th_arena_alloc(&arena, (size_t)d->index.count * sizeof(float))};
    if (!s.factors)
        return th_out_of_memory(error);
    find_factors(&s);
    th_status status =
        d->scored ? correlate(&s, &arena, values, error) : search_all(&s, &arena, values, error);
    th_arena_free(&arena);
    return status;
}

/* Fewer passages to search make the metrics look better. */
static void warn_of_unread_passages(const th_dataset *d)
{
    const struct index *x = &d->index;
    int64_t read = 0;
    for (int64_t slot = x->anchors; slot < x->count; slot++)
        read += x->has_vector[slot];
    if (!d->scored && read < x->count - x->anchors)
        d->host->log(TH_WARNING,
                     "%s: the evaluation ended early, so only %s of the %s passages were searched; "
                     "leave out eval_steps and drop_last to search them all",
                     th_config_path(d->request.params).text, th_count_text(read).text,
                     th_count_text(x->count - x->anchors).text);
}

th_status metrics_score(th_dataset *d, double *values, th_error *error)
{
    const th_config *sizes = th_config_get(d->request.model, "dimensions");
    double *next = values + (d->scored ? TH_COUNT(scored_metrics) : TH_COUNT(search_metrics));
    warn_of_unread_passages(d);
    TH_TRY(score_size(d, d->size, values, error));
    for (const th_config *size = th_config_first(sizes); size; size = th_config_next(sizes, size)) {
        double own[TH_COUNT(search_metrics)] = {values[0]};
        if (size->integer < d->size)
            TH_TRY(score_size(d, size->integer, own, error));
        *next++ = own[0];
    }
    memset(d->index.has_vector, 0, (size_t)d->index.count * sizeof(bool));
    memset(d->index.observed, 0, (size_t)d->samples * sizeof(bool));
    return TH_OK;
}
