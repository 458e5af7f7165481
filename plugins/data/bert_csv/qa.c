/* SQuAD's windows, as the Model Zoo's script writes them. */
#include "rows.h"

enum { IDS, REAL, TYPES, START, END, COLUMNS };

static const th_key keys[] = {
    {FOLDERS_KEY}, {VOCABULARY_KEY}, {LOWERCASE_KEY}, {TOKENIZER_KEY}, {CACHE_KEY}, {0},
};

/* A position past the sequence weighs nothing, and so does a row that was written for predicting.
 */
static th_status fill(const struct rows *rows, struct row *row, th_error *error)
{
    const struct cell *cells = row->cells;
    int64_t size, tokens;
    TH_TRY(rows_fill_pair(rows, row, cells[IDS], cells[REAL], cells[TYPES], &size, &tokens, error));
    for (int i = 0; *cells[START].text && i < 2; i++) {
        int32_t position;
        TH_TRY(cell_number(&row->arena, cells[START + i], INT32_MAX, &position, error));
        if (position >= th_min(size, rows->data.length))
            continue;
        if (position >= tokens)
            return th_fail(error, TH_BAD_INPUT,
                           "column %s: %d is in the padding, which starts at %lld",
                           cells[START + i].column, position, (long long)tokens);
        ((int32_t *)row->fields[SPAN_LABELS])[i] = position;
        ((float *)row->fields[SPAN_WEIGHTS])[i] = 1;
    }
    return TH_OK;
}

static th_status load(th_dataset *dataset, const th_field *fields, int field_count,
                      th_data_info *info, th_error *error)
{
    struct rows *rows = (struct rows *)dataset;
    struct form form = {
        {"input_ids", "input_mask", "segment_ids", "start_position", "end_position"},
        COLUMNS,
        fill};
    TH_TRY(rows_match(rows, fields, field_count, span_offer, SPAN_FIELDS, error));
    return rows_load(rows, form, info, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "BertQADataProcessor",
         .summary = "The Model Zoo's CSV files of questions and answers, for bert/qa.",
         .keys = keys},
        .create = rows_create,
        .destroy = language_destroy,
        .load = load,
        .read = rows_read,
        .length = rows_length,
    };
    return &table.plugin;
}
