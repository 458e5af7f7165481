/* Relative positions: which bucket each distance falls in, and what attention learns for each. */
#include "bert.h"

#include <math.h>
#include <stdlib.h>

/* Near distances have a bucket each, and far ones share theirs on a log scale. Both rules round in
 * fp32, as the published models did. `ahead` is the key's place minus the query's. */

static int64_t t5_bucket(const struct relative *is, int64_t ahead)
{
    int64_t side = is->buckets / 2, exact = side / 2, far = llabs(ahead);
    if (far >= exact) {
        float share =
            logf((float)far / (float)exact) / (float)log((double)is->max_distance / (double)exact);
        far = th_min(side - 1, exact + (int64_t)(share * (float)(side - exact)));
    }
    return ahead > 0 ? side + far : far;
}

static int64_t deberta_bucket(const struct relative *is, int64_t ahead)
{
    int64_t side = is->buckets / 2, exact = side / 2, far = llabs(ahead);
    if (is->logarithmic && far > exact) {
        float share =
            logf((float)far / (float)exact) / logf((float)(is->max_distance - 1) / (float)exact);
        far = exact + (int64_t)ceilf(share * (float)(exact - 1));
    }
    return th_max(0, th_min(is->buckets - 1, ahead > 0 ? side - far : side + far));
}

void read_relative(const th_config *params, struct relative *is, th_error *error)
{
    static const char *const sizes[] = {"relative_buckets", "relative_max_distance"};
    *is = (struct relative){th_config_is(params, "relative_attention", "bias") ? RELATIVE_BIAS
                            : th_config_get(params, "relative_attention")      ? DISENTANGLED
                                                                               : NOT_RELATIVE};
    for (int i = 0; is->kind == NOT_RELATIVE && i < TH_COUNT(sizes); i++)
        if (th_config_get(params, sizes[i]))
            th_config_fail(error, params, sizes[i],
                           "needs relative_attention: bias or disentangled");
    if (is->kind == NOT_RELATIVE)
        return;
    is->max_distance = (int64_t)th_config_number_or(params, "relative_max_distance", 128);
    is->logarithmic = is->kind == RELATIVE_BIAS || th_config_get(params, "relative_buckets");
    is->buckets = (int64_t)th_config_number_or(params, "relative_buckets",
                                               is->logarithmic ? 32 : 2 * (double)is->max_distance);
    if (is->logarithmic && (is->buckets < 4 || is->buckets % 2 != 0))
        th_config_fail(error, params, "relative_buckets", "must be even, and at least 4");
    else if (is->logarithmic && is->max_distance <= is->buckets / 4 + 1)
        th_config_fail(error, params, "relative_max_distance",
                       "must be over %lld, since nearer distances have a bucket each; raise it, or "
                       "lower relative_buckets",
                       (long long)is->buckets / 4 + 1);
}

/* The buckets that sequences of one length can reach, which are all that attention is given. They
 * are numbered from the nearest outwards, so that each keeps its number, and with it its dropout,
 * whatever the length. */
struct reachable {
    th_value buckets; /* int [2 length - 1]: their numbers, by distance */
    th_value rows;    /* int [n]: their rows in the table, padded to suit matmuls */
};

static struct reachable find_reachable(th_graph *g, const struct relative *is, int64_t length)
{
    enum { PADDING = 8 };
    int64_t distances = 2 * length - 1;
    int32_t *buckets = calloc((size_t)(distances + 2 * is->buckets + PADDING), sizeof *buckets);
    if (!buckets) {
        th_value failed = th_graph_fail(g, "no memory for the buckets of relative positions");
        return (struct reachable){failed, failed};
    }
    int32_t *numbers = buckets + distances, *rows = numbers + is->buckets, count = 0;
    for (int64_t i = 0; i < distances; i++) {
        int64_t ahead = i % 2 ? (i + 1) / 2 : -i / 2;
        int64_t row = (is->kind == DISENTANGLED ? deberta_bucket : t5_bucket)(is, ahead);
        if (!numbers[row]) { /* they count from 1 here */
            rows[count] = (int32_t)row;
            numbers[row] = ++count;
        }
        buckets[length - 1 + ahead] = numbers[row] - 1;
    }
    struct reachable found = {th_constant(g, TH_I32, TH_SHAPE(distances), buckets),
                              th_constant(g, TH_I32, TH_SHAPE(th_round_up(count, PADDING)), rows)};
    free(buckets);
    return found;
}

/* table: [n, heads] -> [batch, heads, length, n] */
static th_value for_each_query(th_graph *g, const th_tokens *tokens, th_value table)
{
    int64_t count = th_dim(table, 0), heads = th_dim(table, 1);
    int64_t batch = tokens->positions ? 1 : th_dim(tokens->ids, 0);
    th_value by_head = th_reshape(g, th_transpose(g, table), TH_SHAPE(heads, 1, count));
    th_shape all = TH_SHAPE(batch, heads, th_elements(tokens->ids->shape) / batch, count);
    return th_dense(g, th_broadcast(g, by_head, all));
}

void add_relative(th_graph *g, const th_model *m, const th_tokens *tokens,
                  th_attention_spec *attention)
{
    const struct relative *is = &m->relative;
    if (is->kind == NOT_RELATIVE)
        return;
    th_enter(g, "relative");
    struct reachable reachable = find_reachable(g, is, tokens->request.length);
    attention->buckets = reachable.buckets;
    if (is->kind == RELATIVE_BIAS) {
        th_value table =
            th_undecayed_weight(g, "table", TH_SHAPE(is->buckets, attention->heads), m->first);
        attention->bias = for_each_query(g, tokens, th_gather(g, table, reachable.rows));
    } else {
        th_value table = th_weight(g, "table", TH_SHAPE(is->buckets, m->hidden), m->first);
        attention->bucket_embeddings =
            th_norm_layer(g, "norm", m->norm, th_gather(g, table, reachable.rows));
    }
    th_leave(g, NULL);
}
