/* The steps that every processor of a table takes. */
#include "dataset.h"

#include <stdlib.h>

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

th_status dataset_create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                         char *model_defaults, th_error *error)
{
    TH_TRY(check_keys(host, request, error));
    TH_TRY(selection_begin(request, &(struct selection){0}, error));
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    if (!(*dataset = malloc(sizeof **dataset)))
        return th_out_of_memory(error);
    **dataset = (th_dataset){host, *request, .task = task_of(request->params),
                             .frame = pair_frame(request)};
    return TH_OK;
}

void dataset_destroy(th_dataset *d)
{
    th_arena_free(&d->arena);
    table_close(&d->table);
    records_close(&d->samples);
    free(d);
}

th_status dataset_read(th_dataset *d, th_error *error)
{
    TH_TRY(table_read(d->host, &d->request, &d->labels, &d->arena, &d->table, error));
    return d->request.predicting ? TH_OK : survey_take(&d->table, &d->survey, error);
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

th_status dataset_open(th_dataset *d, const th_field *fields, int field_count, th_error *error)
{
    if (pair_lacks_vocabulary(&d->request))
        return pair_check_tokenizer(&d->request, error);
    if (!d->survey.table)
        TH_TRY(dataset_read(d, error));
    return match_model(d, fields, field_count, error);
}

th_status dataset_tokenize(th_dataset *d, const th_field *fields, th_data_info *info,
                           th_error *error)
{
    if (d->length < pair_overhead(&d->frame, is_pair(d)) + 1 + is_pair(d))
        return th_config_fail(error, d->request.params, "max_sequence_length",
                              "leaves no room for text between the special tokens; raise it");
    TH_TRY(files_report(&d->table.files, &d->arena, info, error));
    TH_TRY(samples_make(d, fields[d->numbers[PAIR_IDS]].limit, info, error));
    records_close(&d->table.rows);
    return TH_OK;
}

/* Those of the processor's own keys, with their defaults. Null if one is wrong. */
static const th_config *checked_params(th_arena *arena, const th_config *params, const th_key *keys)
{
    const th_key *tables[] = {keys, NULL};
    th_config *copy = th_config_copy(arena, params);
    if (!copy)
        return NULL;
    copy->parent = params->parent;
    for (const th_config *value = params->first; value; value = value->next)
        if (!th_key_find(tables, value->key))
            th_config_put(copy, value->key, NULL);
    return th_config_check(arena, copy, tables, &(th_error){0}) ? copy : NULL;
}

th_status dataset_has_judged_pairs(const th_host *host, const th_data_request *request,
                                   const th_key *keys, bool *judged, th_error *error)
{
    th_arena arena = {0};
    th_error problem = {0};
    struct table table = {0};
    struct survey survey = {0};
    th_data_request checked = *request;
    checked.params = checked_params(&arena, request->params, keys);
    th_status status = checked.params ? columns_check_keys(host, &checked, &problem) : TH_BAD_INPUT;
    if (status == TH_OK)
        status = table_peek(host, &checked, &arena, &table, &problem);
    if (status == TH_OK)
        status = survey_take(&table, &survey, &problem);
    *judged = status == TH_OK && table.columns.second > 0 && !table.lists && survey.width == 1 &&
              survey.kinds[NOT_FLAG].count == 0;
    table_close(&table);
    th_arena_free(&arena);
    bool passes_on = status == TH_FAILED || status == TH_NOT_FOUND;
    return passes_on ? th_fail(error, status, "%s", problem.message) : TH_OK;
}

th_status dataset_predict(const th_dataset *d, FILE *stream, th_error *error)
{
    return results_predict(&d->results, stream, error);
}

th_status dataset_predict_as(const th_dataset *d, const char *format, FILE *stream, th_error *error)
{
    return sheet_write(&d->table.sheet, format, results_cells, &d->results, stream, error);
}
