/* Grouping rows by query: to select them, and to rank them. */
#include "queries.h"

#include "../../common/ranking.h"

#include <stdlib.h>
#include <xxhash.h>

/* A soft label counts as relevant from here on, except in nDCG, where it is the gain. */
#define RELEVANT 0.5F

const th_data_metric query_metrics[QUERY_METRICS] = {{"ndcg@10"}, {"mrr@10"}, {"map"}};

/* ---- Selecting */

/* Adds all rows but the retired. */
static th_status hash_queries(const struct table *table, struct groups *g, th_error *error)
{
    struct cursor cursor = {0};
    const struct row *row;
    th_status status = TH_OK;
    for (int64_t i = 0; status == TH_OK && i < table->rows.count; i++)
        if ((status = table_row(table, &cursor, i, &row, error)) == TH_OK && !row->retired)
            g->rows[g->row_count++] = (struct grouped_row){
                i, (int64_t)XXH3_64bits(row->texts[0], strlen(row->texts[0])), row->path};
    free(cursor.data);
    return status;
}

th_status queries_select(th_dataset *d, th_error *error)
{
    struct groups g = {"queries",
                       th_arena_alloc(&d->arena, (size_t)d->table.rows.count * sizeof *g.rows)};
    if (!g.rows)
        return th_out_of_memory(error);
    TH_TRY(hash_queries(&d->table, &g, error));
    TH_TRY(groups_select(&d->request, files_name(&d->table.files), &g, error));
    d->ranked = g.rows;
    d->ranked_count = g.row_count;
    d->query_count = g.count;
    d->host->log(TH_INFO, "%s: %s queries, with %.1f passages each on average",
                 th_config_path(d->request.params).text, th_count_text(g.count).text,
                 (double)g.row_count / (double)g.count);
    return TH_OK;
}

th_status queries_check_labels(const th_dataset *d, th_error *error)
{
    const struct survey *s = &d->survey;
    if (!d->request.training || s->kinds[NOT_FLAG].count || (s->trues && s->trues < s->values))
        return TH_OK;
    return row_fail(error, &s->first_row,
                    "all rows have the same label as this one; add %s passages, with the label %d",
                    s->trues ? "irrelevant" : "relevant", !s->trues);
}

/* ---- Ranking */

struct candidates {
    struct grouped_row *rows; /* `index` is a sample's */
    float *scores, *gains, *flags;
    int64_t count;
};

static void rank_all(const th_dataset *d, struct candidates c, double *values)
{
    struct ranking graded = {0}, binary = {0};
    groups_sort(c.rows, c.count);
    for (int64_t i = 0, first = 0; i < c.count; i++) {
        const struct outcome *outcome = &d->results.outcomes[c.rows[i].index];
        c.scores[i] = *outcome->logits;
        c.gains[i] = *outcome->targets;
        c.flags[i] = c.gains[i] >= RELEVANT ? 1 : 0;
        if (i + 1 < c.count && c.rows[i + 1].group == c.rows[i].group)
            continue;
        ranking_add(&graded, c.scores + first, c.gains + first, i + 1 - first);
        ranking_add(&binary, c.scores + first, c.flags + first, i + 1 - first);
        first = i + 1;
    }
    values[0] = ranking_means(&graded).ndcg;
    values[1] = ranking_means(&binary).mrr;
    values[2] = ranking_means(&binary).average_precision;
}

th_status queries_score(const th_dataset *d, double *values, th_error *error)
{
    size_t most = (size_t)d->results.count;
    th_arena arena = {0};
    struct candidates c = {
        th_arena_alloc(&arena, most * sizeof *c.rows), th_arena_alloc(&arena, most * sizeof(float)),
        th_arena_alloc(&arena, most * sizeof(float)), th_arena_alloc(&arena, most * sizeof(float))};
    bool allocated = c.rows && c.scores && c.gains && c.flags;
    for (int64_t i = 0; allocated && i < d->results.count; i++)
        if (d->results.outcomes[i].observed)
            c.rows[c.count++] = (struct grouped_row){i, d->ranked[i].group};
    if (allocated)
        rank_all(d, c, values);
    th_arena_free(&arena);
    return allocated ? TH_OK : th_out_of_memory(error);
}
