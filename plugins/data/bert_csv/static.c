/* BERT's pre-training samples, masked in advance. */
#include "rows.h"

enum { IDS, REAL, WORDS, WEIGHTS, TYPES, NEXT, PLACES };

static const th_key keys[] = {
    {FOLDERS_KEY}, {VOCABULARY_KEY},    {LOWERCASE_KEY},     {TOKENIZER_KEY},
    {CACHE_KEY},   {DYNAMIC_SCALE_KEY}, {NEXT_SENTENCE_KEY}, {0},
};

/* Without masked_lm_positions, there is a label for each token. */
static th_status fill_labels(const struct rows *rows, struct row *row, int64_t size, int64_t tokens,
                             th_error *error)
{
    const struct cell *cells = row->cells, *model = &cells[cells[PLACES].text ? PLACES : IDS];
    struct numbers places = {.count = size}, words, weights;
    if (cells[PLACES].text)
        TH_TRY(cell_numbers(&row->arena, cells[PLACES], size, &places, error));
    TH_TRY(cell_numbers_like(&row->arena, cells[WORDS], rows->data.vocabulary, *model, places.count,
                             &words, error));
    TH_TRY(
        cell_numbers_like(&row->arena, cells[WEIGHTS], 2, *model, places.count, &weights, error));
    for (int64_t i = 0; i < places.count; i++) {
        int64_t place = places.items ? places.items[i] : i;
        if (!weights.items[i])
            continue;
        if (place >= tokens || ((float *)row->fields[MASKED_WEIGHTS])[place] != 0)
            return th_fail(error, TH_BAD_INPUT, "column %s: position %lld is masked %s",
                           cells[places.items ? PLACES : WEIGHTS].column, (long long)place,
                           place >= tokens ? "but is padding" : "twice");
        ((int32_t *)row->fields[MASKED_LABELS])[place] = words.items[i];
        ((float *)row->fields[MASKED_WEIGHTS])[place] = 1;
    }
    return TH_OK;
}

static th_status fill(const struct rows *rows, struct row *row, th_error *error)
{
    const struct cell *cells = row->cells;
    bool pairs = rows->field_count == MASKED_FIELDS;
    int64_t size, tokens;
    TH_TRY(rows_fill_pair(rows, row, cells[IDS], cells[REAL],
                          pairs ? cells[TYPES] : (struct cell){0}, &size, &tokens, error));
    TH_TRY(fill_labels(rows, row, size, tokens, error));
    return pairs ? cell_number(&row->arena, cells[NEXT], 2, row->fields[MASKED_NEXT], error)
                 : TH_OK;
}

static th_status load(th_dataset *dataset, const th_field *fields, int field_count,
                      th_data_info *info, th_error *error)
{
    struct rows *rows = (struct rows *)dataset;
    struct form form = {{"input_ids", "attention_mask", "labels", "masked_lm_weights",
                         "token_type_ids", "next_sentence_label", "masked_lm_positions"},
                        field_count == MASKED_FIELDS ? PLACES : TYPES,
                        fill};
    TH_TRY(rows_match_masked(rows, fields, field_count, error));
    return rows_load(rows, form, info, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "BertCSVDataProcessor",
         .summary = "The Model Zoo's CSV files of ids that are already masked, for bert.",
         .keys = keys},
        .create = rows_create,
        .destroy = language_destroy,
        .load = load,
        .read = rows_read,
        .length = rows_length,
    };
    return &table.plugin;
}
