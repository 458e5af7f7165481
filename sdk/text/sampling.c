/* The repetition penalty, temperature, top-k and top-p.
 *
 * A draw walks the tokens from the likeliest down, but sorting them all would take longer than a
 * small model's step. So they are counted in buckets by their logits, and only the bucket in which
 * a walk ends is sorted. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/random.h>
#include <trainhost/sampling.h>

/* A token that is e^32 times less likely than the best is never drawn: a million of them weigh less
 * than one step of the random number. */
enum { BUCKETS_PER_NAT = 32, BUCKETS = 32 * BUCKETS_PER_NAT };
enum { STRIPE = 16, BLOCK = 256 }; /* loops of these fixed lengths become vector instructions */

struct histogram {
    const float *logits;
    int64_t count;
    float highest, scale;
    uint16_t *buckets; /* each token's */
    int32_t sizes[BUCKETS];
    double sums[BUCKETS]; /* of weights within the bucket, where its top weighs 1 */
};

struct candidate {
    float logit;
    int32_t id;
};

/* False if one is not finite. */
static bool find_highest(const float *logits, int64_t count, float *highest)
{
    float tops[STRIPE], zeros[STRIPE] = {0}, zero = 0;
    for (int lane = 0; lane < STRIPE; lane++)
        tops[lane] = logits[0];
    int64_t id = 0;
    for (; id + STRIPE <= count; id += STRIPE) {
        for (int lane = 0; lane < STRIPE; lane++) {
            tops[lane] = logits[id + lane] > tops[lane] ? logits[id + lane] : tops[lane];
            zeros[lane] += logits[id + lane] * 0;
        }
    }
    *highest = logits[0];
    for (int lane = 0; lane < STRIPE; lane++) {
        float last = logits[th_min(id + lane, count - 1)];
        *highest = fmaxf(*highest, fmaxf(tops[lane], last));
        zero += zeros[lane] + last * 0;
    }
    return zero == 0;
}

/* How many buckets below the highest a logit lies, with the fraction. */
static inline float depth_of(float logit, float highest, float scale)
{
    float depth = (highest - logit) * scale;
    return depth < BUCKETS ? depth : BUCKETS;
}

/* e to the -x, for an x within one bucket, where this series is as exact as a float. */
static inline float weight_within_bucket(float depth)
{
    float x = (depth - (float)(int32_t)depth) / BUCKETS_PER_NAT;
    return 1 - x * (1 - x * (0.5F - x * (1.0F / 6)));
}

static double top_of_bucket(int bucket)
{
    return exp(-(double)bucket / BUCKETS_PER_NAT);
}

static void count_block(struct histogram *h, int64_t first, int64_t count)
{
    float depths[BLOCK], weights[BLOCK];
    uint16_t buckets[BLOCK];
    memcpy(depths, h->logits + first, (size_t)count * sizeof *depths);
    for (int64_t i = count; i < BLOCK; i++) /* anything higher would have a negative depth */
        depths[i] = h->highest;
    for (int i = 0; i < BLOCK; i++)
        depths[i] = depth_of(depths[i], h->highest, h->scale);
    for (int i = 0; i < BLOCK; i++) {
        buckets[i] = (uint16_t)(int32_t)depths[i];
        weights[i] = weight_within_bucket(depths[i]);
    }
    for (int i = 0; i < count; i++) {
        if (buckets[i] < BUCKETS) {
            h->sizes[buckets[i]]++;
            h->sums[buckets[i]] += weights[i];
        }
    }
    memcpy(h->buckets + first, buckets, (size_t)count * sizeof *buckets);
}

static int likeliest_first(const void *a, const void *b)
{
    const struct candidate *x = a, *y = b;
    if (x->logit != y->logit)
        return x->logit > y->logit ? -1 : 1;
    return x->id - y->id;
}

/* Null if memory has run out. */
static struct candidate *sorted_bucket(const struct histogram *h, int bucket)
{
    struct candidate *candidates = malloc((size_t)h->sizes[bucket] * sizeof *candidates);
    if (!candidates)
        return NULL;
    for (int32_t id = 0, found = 0; found < h->sizes[bucket]; id++)
        if (h->buckets[id] == bucket)
            candidates[found++] = (struct candidate){h->logits[id], id};
    qsort(candidates, (size_t)h->sizes[bucket], sizeof *candidates, likeliest_first);
    return candidates;
}

/* The likeliest tokens, down to `last`. */
struct head {
    int64_t count;
    double weight;
    int32_t last;
};

/* The shortest head that has this many tokens, or this much weight. */
static th_status walk(const struct histogram *h, int64_t count, double weight, struct head *head,
                      th_error *error)
{
    int bucket = 0, last = BUCKETS - 1;
    while (h->sizes[last] == 0)
        last--;
    *head = (struct head){0};
    for (; bucket < last; bucket++) {
        double more = h->sums[bucket] * top_of_bucket(bucket);
        if (head->count + h->sizes[bucket] >= count || head->weight + more >= weight)
            break;
        head->count += h->sizes[bucket];
        head->weight += more;
    }
    struct candidate *candidates = sorted_bucket(h, bucket);
    if (!candidates)
        return th_out_of_memory(error);
    double top = top_of_bucket(bucket);
    for (int32_t i = 0; i < h->sizes[bucket]; i++) {
        head->weight +=
            top * weight_within_bucket(depth_of(candidates[i].logit, h->highest, h->scale));
        head->last = candidates[i].id;
        if (++head->count >= count || head->weight >= weight)
            break;
    }
    free(candidates);
    return TH_OK;
}

static th_status draw(const th_sampling *sampling, int64_t number, struct histogram *h,
                      int32_t *token, th_error *error)
{
    struct head kept = {h->count};
    for (int64_t first = 0; first < h->count; first += BLOCK)
        count_block(h, first, th_min(BLOCK, h->count - first));
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        kept.weight += h->sizes[bucket] ? h->sums[bucket] * top_of_bucket(bucket) : 0;
    if (sampling->top_k > 0 && sampling->top_k < h->count)
        TH_TRY(walk(h, sampling->top_k, INFINITY, &kept, error));
    if (sampling->top_p > 0 && sampling->top_p < 1)
        TH_TRY(walk(h, kept.count, sampling->top_p * kept.weight, &kept, error));

    const uint32_t *key = sampling->key;
    th_random_run run = {{th_random_seed(sampling->seed), th_random_stream("generate")},
                         {key[0], key[1], key[2]}};
    float uniform;
    th_random_uniform(run, number, 1, &uniform);
    TH_TRY(walk(h, kept.count, uniform * kept.weight, &kept, error));
    *token = kept.last;
    return TH_OK;
}

static th_status choose(const th_sampling *sampling, int64_t number, const float *logits,
                        int64_t count, float highest, int32_t *token, th_error *error)
{
    if (sampling->temperature == 0) {
        for (*token = 0; logits[*token] != highest;)
            ++*token;
        return TH_OK;
    }
    struct histogram h = {logits, count, highest,
                          (float)fmin(FLT_MAX, BUCKETS_PER_NAT / sampling->temperature),
                          malloc((size_t)count * sizeof *h.buckets)};
    th_status status =
        h.buckets ? draw(sampling, number, &h, token, error) : th_out_of_memory(error);
    free(h.buckets);
    return status;
}

/* As in transformers: once for a token, however often the text has it. Null for no memory. */
static float *penalised(const float *logits, int64_t count, float penalty, const int32_t *context,
                        int64_t context_count)
{
    float *result = malloc((size_t)count * sizeof *result);
    if (!result)
        return NULL;
    memcpy(result, logits, (size_t)count * sizeof *result);
    for (const int32_t *id = context; id < context + context_count; id++) {
        if (*id >= 0 && *id < count) {
            float logit = logits[*id] < 0 ? logits[*id] * penalty : logits[*id] / penalty;
            result[*id] = fmaxf(-FLT_MAX, fminf(FLT_MAX, logit));
        }
    }
    return result;
}

th_status th_sample_token(const th_sampling *sampling, int64_t number, const float *logits,
                          int64_t vocabulary, const int32_t *context, int64_t context_count,
                          int32_t *token, th_error *error)
{
    float highest, penalty = (float)fmin(FLT_MAX, sampling->repetition_penalty);
    if (!find_highest(logits, vocabulary, &highest))
        return th_fail(error, TH_FAILED,
                       "the model gave a NaN or infinity; try an earlier checkpoint");
    if (sampling->repetition_penalty == 0 || penalty == 1 || context_count == 0)
        return choose(sampling, number, logits, vocabulary, highest, token, error);
    float *changed = penalised(logits, vocabulary, penalty, context, context_count);
    if (!changed)
        return th_out_of_memory(error);
    find_highest(changed, vocabulary, &highest);
    th_status status = choose(sampling, number, changed, vocabulary, highest, token, error);
    free(changed);
    return status;
}
