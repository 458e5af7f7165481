/* Queries and passages for a cross-encoder, one row of a table to a sample. */
#include "queries.h"

#include "../../common/keys.h"
#include "../../common/reranking.h"

#include <math.h>

static const char *texts[][2] = {{"query", "passage"}, USUAL_PAIRS};

const struct table_kind table_kind = {texts, TH_COUNT(texts), "query and passage", true};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Files of rows, such as CSV, JSON Lines, Parquet or xlsx, or folders of them."},
    {"data_subset", TH_STRING,
     .help = "Shares of a fixed random order of the queries, such as 0.0-0.9."},
    {"text_columns", TH_STRING | TH_LIST, TH_KEY_INHERITED,
     .help = "The query's column and the passage's. If unset, query and passage."},
    {"label_column", TH_STRING, TH_KEY_INHERITED,
     .help = "The column of relevance, from 0 to 1. If unset, label."},
    ROW_FILE_KEYS,
    {TOKENIZER_KEY},
    {VOCABULARY_KEY},
    {LOWERCASE_KEY},
    {0},
};

/* The starting model's labels tell whether its head has one output, and so can be kept. */
static th_status keep_one_output(th_dataset *d, th_error *error)
{
    th_labels kept;
    TH_TRY(th_labels_get(d->host, &d->arena, &kept, error));
    if (!d->request.training || d->request.idle || kept.count == 1)
        return TH_OK;
    return th_labels_keep(d->host, &(th_labels){TH_REGRESSION, 1, d->labels.names}, error);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(dataset_create(host, request, dataset, model_defaults, error));
    th_dataset *d = *dataset;
    d->labels = (th_labels){RERANKING, 1};
    th_status status = labels_number(&d->arena, &d->labels, error);
    if (status == TH_OK)
        status = keep_one_output(d, error);
    if (status != TH_OK)
        dataset_destroy(d);
    return status;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    int64_t usual_length = th_config_integer(d->request.model, "max_text_length");
    TH_TRY(dataset_open(d, fields, field_count, error));
    if (usual_length && !th_config_get(d->request.params, "max_sequence_length"))
        info->length = d->length = th_min(d->length, usual_length);
    if (!d->request.predicting)
        TH_TRY(queries_select(d, error));
    TH_TRY(dataset_tokenize(d, fields, info, error));
    if (d->request.predicting)
        return TH_OK;
    info->metrics = query_metrics;
    info->metric_count = queries_can_rank(d) ? QUERY_METRICS : 0;
    return queries_check_labels(d, error);
}

/* Metrics rank by the logit, since a sigmoid rounds large ones to the same score. */
static th_status observe(th_dataset *d, int64_t index, const float *logits, int64_t count,
                         th_error *error)
{
    TH_TRY(samples_observe(d, index, logits, count, error));
    float *score = d->results.outcomes[index].logits;
    if (d->request.predicting && th_config_is(d->request.model, "score_activation", "sigmoid"))
        *score = (float)(1 / (1 + exp(-(double)*score)));
    return TH_OK;
}

static th_status score(th_dataset *d, double *values, th_error *error)
{
    th_status status = queries_can_rank(d) ? queries_score(d, values, error) : TH_OK;
    results_forget(&d->results);
    return status;
}

/* A cross-encoder is also a classifier, which is what other rows mean. A run that is only
 * evaluated may no longer have its training data. */
static th_status recommend(const th_host *host, const th_data_request *request, const char **name,
                           th_text *reason, th_error *error)
{
    bool reranks = true;
    if (request->open_task)
        TH_TRY(reranking_peek(host, request, &reranks, error));
    th_error problem = {0};
    if (!reranks && request->training &&
        dataset_has_judged_pairs(host, request, keys, &reranks, &problem) == TH_FAILED)
        return th_fail(error, TH_FAILED, "%s", problem.message);
    if (!reranks && problem.status != TH_NOT_FOUND) {
        *name = "TableDataProcessor";
        snprintf(reason->text, sizeof reason->text, "the rows have no query and passage");
    }
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = RERANK_PROCESSOR,
         .summary = "A table of queries, passages and their relevance.", .keys = keys},
        .create = create,
        .destroy = dataset_destroy,
        .load = load,
        .read = samples_read,
        .length = samples_length,
        .observe = observe,
        .score = score,
        .predict = dataset_predict,
        .view = samples_view,
        .recommend = recommend,
        .output_formats = sheet_formats,
        .predict_as = dataset_predict_as,
    };
    return &table.plugin;
}
