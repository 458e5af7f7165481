/* Labelled texts for a classifier, one row of a table to a sample. */
#include "dataset.h"

#include "../common/keys.h"
#include "../common/reranking.h"
#include "../common/tagged.h"

static const char *texts[][2] = {USUAL_PAIRS, {"text"}, {"sentence"}};

const struct table_kind table_kind = {texts, TH_COUNT(texts), "text, or sentence1 and sentence2"};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Files of rows, such as CSV, JSON Lines, Parquet or xlsx, or folders of them."},
    {ROW_SUBSET_KEY},
    {"text_columns", TH_STRING | TH_LIST, TH_KEY_INHERITED,
     .help = "One column, two for a pair, or more, which are joined. If unset, recognised where "
             "that is plain."},
    {"label_column", TH_STRING | TH_LIST, TH_KEY_INHERITED,
     .help = "One column, or one for each label or target. If unset, the one called label, labels, "
             "gold_label or Quality."},
    {"label_separator", TH_STRING, TH_KEY_INHERITED,
     .help = "What stands between a row's several labels, such as |."},
    {"class_weights", TH_STRING | TH_NUMBER | TH_LIST | TH_MAP,
     .help = "For the training loss: balanced, a list in the labels' order, or a map by label."},
    ROW_FILE_KEYS,
    {TOKENIZER_KEY},
    {VOCABULARY_KEY},
    {LOWERCASE_KEY},
    {"is_training", TH_BOOL,
     .help = "For SST-2 and MNLI: read train.tsv, not the dev files. If unset, true for training "
             "alone."},
    {0},
};

/* The model reports a value that is wrong. */
static struct problem asked_problem(const th_config *model)
{
    static const char *const types[] = {TH_SINGLE_LABEL, TH_MULTI_LABEL, TH_REGRESSION};
    struct problem asked = {0};
    for (int i = 0; th_config_written(model, "problem_type") && i < TH_COUNT(types); i++) {
        const char *type = th_config_string(model, "problem_type");
        asked.type = type && strcasecmp(type, types[i]) == 0 ? types[i] : asked.type;
    }
    if (th_config_written(model, "num_labels"))
        asked.count = th_max(0, th_config_integer(model, "num_labels"));
    return asked;
}

static th_status choose_labels(th_dataset *d, th_error *error)
{
    const th_data_request *request = &d->request;
    th_labels *labels = &d->labels;
    th_error problem = {0};
    TH_TRY(th_labels_get(d->host, &d->arena, labels, error));
    if (labels_are(labels, TH_TAGGING))
        *labels = (th_labels){TH_SINGLE_LABEL};
    if (d->task)
        return task_adopt(d->task, d->host, &d->arena, &d->request, labels, error);
    /* A run that release 0.1 began goes on with its classes, whatever we would make of the rows. */
    bool settled = labels->count && (!request->training || request->from_first_release);
    if (request->idle || request->predicting || settled)
        return TH_OK;
    th_status status = dataset_read(d, &problem);
    if (status != TH_OK)
        return status == TH_NOT_FOUND ? TH_OK : th_fail(error, status, "%s", problem.message);
    TH_TRY(labels_choose(&d->arena, &d->survey, d->asked, labels, error));
    TH_TRY(table_keep_naming(d->host, d->survey.kinds[WORD].count > 0, error));
    return th_labels_keep(d->host, labels, error);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(dataset_create(host, request, dataset, model_defaults, error));
    th_dataset *d = *dataset;
    d->asked = asked_problem(request->model);
    th_status status = choose_labels(d, error);
    if (status != TH_OK)
        dataset_destroy(d);
    else if (d->labels.count && !request->idle)
        snprintf(model_defaults, TH_MODEL_DEFAULTS_BYTES,
                 "{vocab_size: %lld, num_labels: %d, problem_type: %s}",
                 (long long)request->tokenizer->info.vocab_size, d->labels.count,
                 d->labels.problem_type);
    return status;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    const th_config *weights = th_config_get(d->request.params, "class_weights");
    TH_TRY(dataset_open(d, fields, field_count, error));
    if (weights && !labels_are(&d->labels, TH_SINGLE_LABEL))
        return th_config_fail(error, weights, NULL,
                              "is for single labels, not for %s; leave it out",
                              d->labels.problem_type);
    TH_TRY(selection_check(&d->table.selection, files_name(&d->table.files), error));
    TH_TRY(dataset_tokenize(d, fields, info, error));
    if (d->request.predicting)
        return TH_OK;
    if (d->class_rows)
        classes_log(d);
    if (weights)
        TH_TRY(classes_weigh(d, weights, error));
    return results_name_metrics(&d->arena, &d->results, info, error);
}

static th_status score(th_dataset *d, double *values, th_error *error)
{
    th_status status = results_score(d->host, &d->results, values, error);
    results_forget(&d->results);
    return status;
}

/* As two classes, such labels would cost a published model its head of one score. */
static th_status suits_one_score(const th_host *host, const th_data_request *request, bool *suits,
                                 th_error *error)
{
    const th_config *params = request->params;
    struct problem asked = asked_problem(request->model);
    th_arena arena = {0};
    th_error problem = {0};
    th_labels labels = {0};
    if (request->training && th_config_get(request->model, "pretrained") && !asked.type &&
        !asked.count && !th_config_get(params, "class_weights") &&
        th_labels_get(host, &arena, &labels, &problem) == TH_OK && labels.count == 1)
        dataset_has_judged_pairs(host, request, keys, suits, &problem);
    th_arena_free(&arena);
    return problem.status == TH_FAILED ? th_fail(error, TH_FAILED, "%s", problem.message) : TH_OK;
}

static th_status recommend(const th_host *host, const th_data_request *request, const char **name,
                           th_text *reason, th_error *error)
{
    bool reranks = false;
    if (request->open_task && !th_config_get(request->params, "text_columns"))
        TH_TRY(reranking_peek(host, request, &reranks, error));
    if (reranks) {
        reranking_recommend(name, reason);
        return TH_OK;
    }
    if (request->open_task)
        TH_TRY(suits_one_score(host, request, &reranks, error));
    if (!reranks)
        return recommend_tagging(host, request, name, reason, error);
    *name = RERANK_PROCESSOR;
    snprintf(reason->text, sizeof reason->text,
             "the model gives one score, and the rows are pairs labelled 0 or 1");
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {SST2_PROCESSOR, MNLI_PROCESSOR, NULL};
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "TableDataProcessor",
         .summary = "A table of texts and their labels.", .aliases = aliases, .keys = keys},
        .create = create,
        .destroy = dataset_destroy,
        .load = load,
        .read = samples_read,
        .length = samples_length,
        .observe = samples_observe,
        .score = score,
        .predict = dataset_predict,
        .view = samples_view,
        .recommend = recommend,
        .output_formats = sheet_formats,
        .predict_as = dataset_predict_as,
    };
    return &table.plugin;
}
