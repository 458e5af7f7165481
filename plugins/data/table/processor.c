/* Labelled texts for a classifier, one row of a table to a sample. */
#include "dataset.h"

#include "../common/keys.h"

#include <stdlib.h>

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

static th_status check_keys(const th_host *host, const th_data_request *request, th_error *error)
{
    const th_config *params = request->params;
    TH_TRY(columns_check_keys(host, request, error));
    if (th_config_is(params, "label_separator", ""))
        return th_config_fail(error, params, "label_separator", "is empty; give one such as \"|\"");
    if (th_config_get(params, "class_weights") && !request->training)
        return th_config_fail(error, params, "class_weights",
                              "is for training alone; move it to train_input");
    if (th_config_get(params, "data_subset") && request->predicting)
        return th_config_fail(error, params, "data_subset",
                              "would part the lines from their rows; leave it out");
    if (th_config_get(params, "do_lower") && !th_config_get(params, "vocab_file"))
        return th_config_fail(error, params, "do_lower", "is for vocab_file alone; leave it out");
    if (th_config_get(params, "is_training") && !task_of(params))
        return th_config_fail(error, params, "is_training",
                              "is for SST-2 and MNLI alone; leave it out");
    return pair_lacks_vocabulary(request) || request->unframed
               ? TH_OK
               : pair_check_tokenizer(request, error);
}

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

static th_status read_table(th_dataset *d, th_error *error)
{
    TH_TRY(table_read(d->host, &d->request, &d->labels, &d->arena, &d->table, error));
    return d->request.predicting ? TH_OK : survey_take(&d->table, &d->survey, error);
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
    th_status status = read_table(d, &problem);
    if (status != TH_OK)
        return status == TH_NOT_FOUND ? TH_OK : th_fail(error, status, "%s", problem.message);
    TH_TRY(labels_choose(&d->arena, &d->survey, d->asked, labels, error));
    TH_TRY(table_keep_naming(d->host, d->survey.kinds[WORD].count > 0, error));
    return th_labels_keep(d->host, labels, error);
}

static void destroy(th_dataset *d)
{
    th_arena_free(&d->arena);
    table_close(&d->table);
    records_close(&d->samples);
    free(d);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(check_keys(host, request, error));
    TH_TRY(selection_begin(request, &(struct selection){0}, error));
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    th_dataset *d = *dataset = malloc(sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    *d = (th_dataset){host, *request, .task = task_of(request->params),
                      .frame = pair_frame(request), .asked = asked_problem(request->model)};
    th_status status = choose_labels(d, error);
    if (status != TH_OK)
        destroy(d);
    else if (d->labels.count && !request->idle)
        snprintf(model_defaults, TH_MODEL_DEFAULTS_BYTES,
                 "{vocab_size: %lld, num_labels: %d, problem_type: %s}",
                 (long long)request->tokenizer->info.vocab_size, d->labels.count,
                 d->labels.problem_type);
    return status;
}

/* A model that came without labels predicts their numbers. */
static th_status match_model(th_dataset *d, const th_field *fields, int count, th_error *error)
{
    th_field offered[FIELDS] = {
        PAIR_OFFER, {"labels"}, {"label_weights", TH_ROLE_WEIGHTS, {1, {1}}}};
    offered[PAIR_TYPES].optional = true;
    for (int i = 0; i < count; i++)
        if (strcmp(fields[i].name, "labels") == 0)
            offered[LABELS].role = fields[i].role;
    TH_TRY(th_match_fields(d->request.params, fields, count, offered, FIELDS, d->numbers, error));
    const th_field *field = &fields[d->numbers[LABELS]];
    bool single = field->role == TH_ROLE_IDS;
    int outputs = (int)(single ? field->limit : th_elements(field->shape));
    const char *type = single          ? TH_SINGLE_LABEL
                       : d->asked.type ? d->asked.type
                       : d->labels.count && !labels_are(&d->labels, TH_SINGLE_LABEL)
                           ? d->labels.problem_type
                       : outputs == 1 ? TH_REGRESSION
                                      : TH_MULTI_LABEL;
    d->length = th_elements(fields[d->numbers[PAIR_IDS]].shape);
    if (d->labels.count == 0) {
        d->labels = (th_labels){type, outputs};
        return labels_number(&d->arena, &d->labels, error);
    }
    if (outputs == d->labels.count && labels_are(&d->labels, type))
        return TH_OK;
    return th_config_fail(
        error, d->request.params, NULL,
        "there are %d labels (%s) for %s, but the model has %d for %s; leave out model.num_labels "
        "and model.problem_type",
        d->labels.count, names_text(&d->arena, (struct names){d->labels.names, d->labels.count}),
        d->labels.problem_type, outputs, type);
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    const th_config *params = d->request.params, *weights = th_config_get(params, "class_weights");
    if (pair_lacks_vocabulary(&d->request))
        return pair_check_tokenizer(&d->request, error);
    if (!d->survey.table)
        TH_TRY(read_table(d, error));
    TH_TRY(match_model(d, fields, field_count, error));
    if (weights && !labels_are(&d->labels, TH_SINGLE_LABEL))
        return th_config_fail(error, weights, NULL,
                              "is for single labels, not for %s; leave it out",
                              d->labels.problem_type);
    if (d->length < pair_overhead(&d->frame, is_pair(d)) + 1 + is_pair(d))
        return th_config_fail(error, params, "max_sequence_length",
                              "leaves no room for text between the special tokens; raise it");
    TH_TRY(selection_check(&d->table.selection, files_name(&d->table.files), error));
    TH_TRY(files_report(&d->table.files, &d->arena, info, error));
    TH_TRY(samples_make(d, fields[d->numbers[PAIR_IDS]].limit, info, error));
    records_close(&d->table.rows);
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
    for (int64_t i = 0; i < d->results.count; i++)
        d->results.outcomes[i].observed = false;
    return status;
}

static th_status predict(const th_dataset *d, FILE *stream, th_error *error)
{
    return results_predict(&d->results, stream, error);
}

static th_status predict_as(const th_dataset *d, const char *format, FILE *stream, th_error *error)
{
    return sheet_write(&d->table.sheet, format, results_cells, &d->results, stream, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {SST2_PROCESSOR, MNLI_PROCESSOR, NULL};
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "TableDataProcessor",
         .summary = "A table of texts and their labels.", .aliases = aliases, .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = samples_read,
        .length = samples_length,
        .observe = samples_observe,
        .score = score,
        .predict = predict,
        .view = samples_view,
        .output_formats = sheet_formats,
        .predict_as = predict_as,
    };
    return &table.plugin;
}
