/* A dataset of CSV rows, and the fields that all of BERT's tasks have. */
#include "rows.h"

th_status rows_create_sized(const th_host *host, const th_data_request *request, size_t bytes,
                            th_dataset **dataset, char *model_defaults, th_error *error)
{
    if (!request->tokenizer->assumed)
        TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    TH_TRY(th_pass_to_model(request, "dynamic_mlm_scale", model_defaults, error));
    TH_TRY(th_pass_to_model(request, "disable_nsp", model_defaults, error));
    return language_create(host, request, bytes, dataset, error);
}

th_status rows_create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                      char *model_defaults, th_error *error)
{
    return rows_create_sized(host, request, sizeof(struct rows), dataset, model_defaults, error);
}

th_status rows_match(struct rows *rows, const th_field *fields, int field_count,
                     const th_field *offered, int count, th_error *error)
{
    TH_TRY(th_match_fields(rows->data.request.params, fields, field_count, offered, count,
                           rows->numbers, error));
    rows->fields = fields;
    rows->field_count = count;
    rows->data.length = th_elements(fields[rows->numbers[PAIR_IDS]].shape);
    rows->data.vocabulary = rows_limit(rows, PAIR_IDS);
    return TH_OK;
}

th_status rows_match_masked(struct rows *rows, const th_field *fields, int field_count,
                            th_error *error)
{
    return rows_match(rows, fields, field_count, masked_offer,
                      field_count == MASKED_FIELDS ? MASKED_FIELDS : MASKED_NEXT, error);
}

th_status rows_fill_pair(const struct rows *rows, struct row *row, struct cell ids,
                         struct cell mask, struct cell types, int64_t *size, int64_t *tokens,
                         th_error *error)
{
    struct numbers words, real, kinds = {0};
    TH_TRY(cell_numbers(&row->arena, ids, rows->data.vocabulary, &words, error));
    TH_TRY(cell_numbers_like(&row->arena, mask, 2, ids, words.count, &real, error));
    if (types.text)
        TH_TRY(cell_numbers_like(&row->arena, types, rows_limit(rows, PAIR_TYPES), ids, words.count,
                                 &kinds, error));
    *size = words.count;
    for (*tokens = 0; *tokens < real.count && real.items[*tokens];)
        ++*tokens;
    bool sound = *tokens > 0;
    for (int64_t i = *tokens; i < real.count; i++)
        sound &= !real.items[i];
    if (!sound)
        return th_fail(error, TH_BAD_INPUT,
                       "column %s: expected a 1 for each token, and then a 0 for each pad",
                       mask.column);
    if (*tokens > rows->data.length)
        return th_fail(error, TH_BAD_INPUT,
                       "column %s: has %lld tokens, but max_sequence_length is %lld", ids.column,
                       (long long)*tokens, (long long)rows->data.length);
    for (int64_t i = 0; i < *tokens; i++) {
        ((int32_t *)row->fields[PAIR_IDS])[i] = words.items[i];
        ((float *)row->fields[PAIR_MASK])[i] = 1;
        ((int32_t *)row->fields[PAIR_TYPES])[i] = kinds.items ? kinds.items[i] : 0;
    }
    return TH_OK;
}
