/* Grouping rows by query: to select them, and to rank them. */
#include "queries.h"

#include "../../common/ranking.h"

#include <stdlib.h>
#include <xxhash.h>

/* A soft label counts as relevant from here on, except in nDCG, where it is the gain. */
#define RELEVANT 0.5F

const th_data_metric query_metrics[QUERY_METRICS] = {{"ndcg@10"}, {"mrr@10"}, {"map"}};

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int by_index(const void *first, const void *second)
{
    return compare(((const struct ranked_row *)first)->index,
                   ((const struct ranked_row *)second)->index);
}

static int by_query(const void *first, const void *second)
{
    const struct ranked_row *a = first, *b = second;
    return a->query != b->query ? compare(a->query, b->query) : by_index(a, b);
}

/* ---- Selecting */

struct grouping {
    struct ranked_row *rows; /* all but the retired; `query` is a hash of its text */
    int64_t count;
    int64_t *firsts;    /* for each row of the table, the first that has its query */
    const char **paths; /* and its file; null if it is retired */
};

static th_status hash_queries(const struct table *table, struct grouping *g, th_error *error)
{
    struct cursor cursor = {0};
    const struct row *row;
    th_status status = TH_OK;
    for (int64_t i = 0; status == TH_OK && i < table->rows.count; i++) {
        if ((status = table_row(table, &cursor, i, &row, error)) != TH_OK || row->retired)
            continue;
        g->paths[i] = row->path;
        g->rows[g->count++] =
            (struct ranked_row){i, (int64_t)XXH3_64bits(row->texts[0], strlen(row->texts[0]))};
    }
    free(cursor.data);
    return status;
}

/* Numbers the queries in the order of their first rows, and adds each file's to the selection. */
static th_status number_queries(th_dataset *d, struct grouping *g, struct selection *selection,
                                th_error *error)
{
    qsort(g->rows, (size_t)g->count, sizeof *g->rows, by_query);
    for (int64_t i = 0, first = 0; i < g->count; i++) {
        first = g->rows[i].query == g->rows[first].query ? first : i;
        g->firsts[g->rows[i].index] = g->rows[first].index;
    }
    qsort(g->rows, (size_t)g->count, sizeof *g->rows, by_index);
    int64_t queries = 0;
    for (struct ranked_row *row = g->rows, *end = row + g->count; row < end; row++) {
        int64_t *first = &g->firsts[row->index]; /* it becomes the query's number */
        row->query = *first = *first == row->index ? queries++ : g->firsts[*first];
        if (row + 1 == end || g->paths[row[1].index] != g->paths[row->index])
            TH_TRY(selection_add_rows(&d->arena, selection, queries - selection->all, error));
    }
    return TH_OK;
}

static th_status select_rows(th_dataset *d, struct grouping *g, th_arena *scratch, th_error *error)
{
    struct selection selection;
    TH_TRY(selection_begin(&d->request, &selection, error));
    TH_TRY(hash_queries(&d->table, g, error));
    TH_TRY(number_queries(d, g, &selection, error));
    int64_t queries = selection_size(&selection);
    if (queries == 0)
        return th_config_fail(
            error, d->request.params, selection.side ? "data_subset" : "validation_split",
            "takes whole queries, and gives none of the %lld of %s; %s", (long long)selection.all,
            files_name(&d->table.files), selection_remedy(&selection));
    bool *taken = th_arena_alloc(scratch, (size_t)selection.all);
    if (!taken)
        return th_out_of_memory(error);
    for (int64_t i = 0; i < queries; i++)
        taken[selection_row(&selection, i)] = true;
    d->ranked = g->rows;
    d->query_count = queries;
    for (int64_t i = 0; i < g->count; i++)
        if (taken[g->rows[i].query])
            d->ranked[d->ranked_count++] = g->rows[i];
    d->host->log(TH_INFO, "%s: %s queries, with %.1f passages each on average",
                 th_config_path(d->request.params).text, th_count_text(queries).text,
                 (double)d->ranked_count / (double)queries);
    return TH_OK;
}

th_status queries_select(th_dataset *d, th_error *error)
{
    size_t rows = (size_t)d->table.rows.count;
    th_arena scratch = {0};
    struct grouping g = {th_arena_alloc(&d->arena, rows * sizeof *g.rows), 0,
                         th_arena_alloc(&scratch, rows * sizeof *g.firsts),
                         th_arena_alloc(&scratch, rows * sizeof *g.paths)};
    th_status status = g.rows && g.firsts && g.paths ? select_rows(d, &g, &scratch, error)
                                                     : th_out_of_memory(error);
    th_arena_free(&scratch);
    return status;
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
    struct ranked_row *rows; /* `index` is a sample's */
    float *scores, *gains, *flags;
    int64_t count;
};

static void rank_all(const th_dataset *d, struct candidates c, double *values)
{
    struct ranking graded = {0}, binary = {0};
    qsort(c.rows, (size_t)c.count, sizeof *c.rows, by_query);
    for (int64_t i = 0, first = 0; i < c.count; i++) {
        const struct outcome *outcome = &d->results.outcomes[c.rows[i].index];
        c.scores[i] = *outcome->logits;
        c.gains[i] = *outcome->targets;
        c.flags[i] = c.gains[i] >= RELEVANT ? 1 : 0;
        if (i + 1 < c.count && c.rows[i + 1].query == c.rows[i].query)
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
            c.rows[c.count++] = (struct ranked_row){i, d->ranked[i].query};
    if (allocated)
        rank_all(d, c, values);
    th_arena_free(&arena);
    return allocated ? TH_OK : th_out_of_memory(error);
}
