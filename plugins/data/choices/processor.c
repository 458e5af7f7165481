/* Questions for a language model: a prompt, the choices that may follow it, and the right one. */
#include "dataset.h"

#include "../common/choice_columns.h"
#include "../common/keys.h"

#include <stdlib.h>

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Files of rows, such as JSON Lines, CSV, Parquet or xlsx, or folders of them."},
    {ROW_SUBSET_KEY},
    {"target_delimiter", TH_STRING, TH_KEY_INHERITED, "' '",
     .help = "Goes between a prompt and each of its choices, as in lm-evaluation-harness."},
    {"label_format", TH_STRING, TH_KEY_INHERITED,
     .help = "Whether a label is a choice's text, its place or its letter. If unset, the one that "
             "fits every row.",
     .choices = "text|from_0|from_1|letter"},
    ROW_FILE_KEYS,
    {TOKENIZER_KEY},
    {0},
};

static void destroy(th_dataset *d)
{
    spool_close(&d->samples);
    spool_close(&d->choices);
    spool_close(&d->ids);
    spool_close(&d->scores);
    records_close(&d->texts);
    sheet_close(&d->sheet);
    th_arena_free(&d->arena);
    free(d);
}

static th_status check_keys(th_dataset *d, th_error *error)
{
    struct row_request wanted = wanted_rows(d);
    TH_TRY(d->arena.failed ? th_out_of_memory(error) : rows_check_keys(&wanted, error));
    if (d->request.predicting && th_config_get(d->request.params, "data_subset"))
        return th_config_fail(error, d->request.params, "data_subset",
                              "would part the lines from their rows; leave it out");
    return selection_begin(&d->request, &d->selection, error);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    th_dataset *d = *dataset = malloc(sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    *d = (th_dataset){host, *request};
    th_status status = check_keys(d, error);
    if (status != TH_OK)
        destroy(d);
    return status;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    static const th_field offered[CHOICE_FIELDS] = {{"input_ids", TH_ROLE_IDS},
                                                    {"attention_mask", TH_ROLE_WEIGHTS},
                                                    {"labels", TH_ROLE_IDS},
                                                    {"right_choice", TH_ROLE_IDS}};
    TH_TRY(th_match_fields(d->request.params, fields, field_count, offered, CHOICE_FIELDS,
                           d->numbers, error));
    const th_field *ids = &fields[d->numbers[INPUT_IDS]];
    d->vocabulary = ids->limit;
    d->length = ids->shape.dims[ids->shape.rank - 1];
    TH_TRY(read_questions(d, error));
    TH_TRY(files_report(&d->files, &d->arena, info, error));
    info->metrics = choice_metrics;
    info->metric_count = CHOICE_METRICS;
    info->concurrent = true;
    return samples_describe(d, info, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = CHOICES_PROCESSOR,
         .summary = "Prompts with choices for a language model, such as HellaSwag.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = samples_read,
        .observe = results_observe,
        .score = results_score,
        .predict = results_lines,
        .view = samples_view,
        .output_formats = sheet_formats,
        .predict_as = results_sheet,
        .sequence_length = samples_length,
        .prefix_length = samples_prefix,
        .evaluator = "multiple_choice",
    };
    return &table.plugin;
}
