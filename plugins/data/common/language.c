/* A dataset of tokens: its making, its fields, and its message for a wrong id. */
#include "language.h"
#include "vocabulary.h"

#include <stdlib.h>
#include <trainhost/files.h>

th_status language_create(const th_host *host, const th_data_request *request, size_t bytes,
                          th_dataset **dataset, th_error *error)
{
    struct selection selection;
    TH_TRY(selection_begin(request, &selection, error));
    struct language *data = calloc(1, bytes);
    if (!data)
        return th_out_of_memory(error);
    *data = (struct language){host, *request, selection};
    *dataset = (th_dataset *)data;
    return TH_OK;
}

void language_destroy(th_dataset *dataset)
{
    stream_close(&((struct language *)dataset)->stream);
    free(dataset);
}

th_status language_match(struct language *data, const th_field *fields, int field_count,
                         th_error *error)
{
    static const th_field offered[FIELDS] = {
        {"input_ids", TH_ROLE_IDS}, {"attention_mask", TH_ROLE_WEIGHTS}, {"labels", TH_ROLE_IDS}};
    const th_config *params = data->request.params;
    TH_TRY(th_match_fields(params, fields, field_count, offered, FIELDS, data->numbers, error));
    data->length = th_elements(fields[0].shape);
    data->vocabulary = fields[data->numbers[INPUTS]].limit;
    for (int f = 1; f < FIELDS; f++)
        if (th_elements(fields[f].shape) != data->length)
            return th_config_fail(
                error, params, "data_processor",
                "the model's fields differ in length; choose another data_processor");
    return TH_OK;
}

th_status language_find_files(struct language *data, const char *pattern, th_error *error)
{
    return files_find(data->host, &data->request, pattern, &data->stream.arena, &data->files,
                      error);
}

th_status language_refuse_id(const struct language *data, const char *place, int32_t id,
                             th_error *error)
{
    const th_open_tokenizer *tokenizer = data->request.tokenizer;
    if (id < 0)
        return th_fail(
            error, TH_BAD_INPUT,
            "%s: a token id is negative, or too large for any vocabulary; correct the data", place);
    int64_t size = tokenizer->info.vocab_size;
    th_path larger =
        id < size ? th_path_of("set model.vocab_size to %lld, or leave it out", (long long)size)
                  : th_path_of("set model.vocab_size to at least %lld", id + 1LL);
    return th_fail(
        error, TH_BAD_INPUT, "%s: token id %d is past the model's vocabulary of %lld; %s", place,
        id, (long long)data->vocabulary, id_remedy(&data->request, data->vocabulary, larger.text));
}
