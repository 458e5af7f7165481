/* The columns query, passage and label. */
#include "reranking.h"

#include "files.h"
#include "rows.h"

#include <string.h>

static bool has_column(const th_config *params, json_t *row, const char *name)
{
    if (mapping_has(params, name) || row_get(row, name))
        return true;
    const th_config *listed = th_config_get(params, "columns");
    for (const th_config *item = listed ? listed->first : NULL; item; item = item->next)
        if (listed->type == TH_LIST && item->text && strcasecmp(item->text, name) == 0)
            return true;
    return false;
}

bool reranking_suits(const th_data_request *request, json_t *row)
{
    const th_config *params = request->params;
    if (mapping_has(params, "query") || mapping_has(params, "passage"))
        return true;
    return has_column(params, row, "query") && has_column(params, row, "passage") &&
           (request->predicting || has_column(params, row, "label") ||
            th_config_get(params, "label_column"));
}

th_status reranking_peek(const th_host *host, const th_data_request *request, bool *suits,
                         th_error *error)
{
    const char *ours[] = {"query", "passage", "label"};
    struct row_request wanted = {host, request, {ours, TH_COUNT(ours)}};
    struct data_files files = {0};
    th_arena arena = {0};
    th_error problem = {0};
    json_t *row = NULL;
    if (rows_check_keys(&wanted, &problem) == TH_OK &&
        files_find(host, request, ROWS_PATTERN, &arena, &files, &problem) == TH_OK && files.count)
        rows_peek(&wanted, files.items[0].path, &row, &problem);
    *suits = reranking_suits(request, row);
    json_decref(row);
    th_arena_free(&arena);
    return problem.status == TH_FAILED ? th_fail(error, TH_FAILED, "%s", problem.message) : TH_OK;
}

void reranking_recommend(const char **name, th_text *reason)
{
    *name = RERANK_PROCESSOR;
    snprintf(reason->text, sizeof reason->text, "the rows have a query and a passage");
}
