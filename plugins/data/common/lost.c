/* Refusing ruined data. */
#include "lost.h"

#include "lines.h"
#include "vocabulary.h"

#include <trainhost/files.h>

#define USUAL_LIMIT 0.2

/* A prediction owes each row an answer, and a run that is under way must be able to end. */
static th_status check_share(const th_host *host, const th_data_request *request, int64_t lost,
                             int64_t all, const char *trouble, th_error *error)
{
    const th_config *params = request->params;
    if ((double)lost <=
        th_config_number_or(params, "max_lost_share", USUAL_LIMIT) * (double)all + 1e-9)
        return TH_OK;
    th_path message =
        th_path_of("%s of %s (%.0f%%) %s", th_count_text(lost).text, th_count_text(all).text,
                   100.0 * (double)lost / (double)all, trouble);
    if (!request->predicting && !request->from_first_release)
        return th_config_fail(error, params, NULL, "%s. To go on regardless, raise max_lost_share",
                              message.text);
    host->log(TH_WARNING, "%s: %s", th_config_path(params).text, message.text);
    return TH_OK;
}

th_status check_lost_rows(const th_host *host, const th_data_request *request, int64_t lost,
                          int64_t rows, const char *cause, th_error *error)
{
    return check_share(host, request, lost, rows, th_path_of("rows are lost: %s", cause).text,
                       error);
}

th_status check_row_ids(const th_data_request *request, const char *path, int64_t line,
                        const int32_t *ids, int64_t count, int64_t vocabulary, th_error *error)
{
    for (int64_t i = 0; i < count; i++)
        if (ids[i] >= vocabulary)
            return th_fail(
                error, TH_BAD_INPUT, "%s: token id %d is past the model's vocabulary of %lld; %s",
                place_text(path, line).text, ids[i], (long long)vocabulary,
                id_remedy(request, vocabulary,
                          "give the model's own tokenizer, or leave out model.vocab_size"));
    return TH_OK;
}

void count_unknown_tokens(const th_open_tokenizer *tokenizer, const int32_t *ids, int64_t count,
                          struct unknown_tokens *tally)
{
    int64_t found = 0;
    for (int64_t i = 0; tokenizer->info.has_unknown && i < count; i++)
        found += ids[i] == tokenizer->info.unknown;
    tally->unknown += found;
    tally->all += count;
}

th_status check_unknown_tokens(const th_host *host, const th_data_request *request,
                               struct unknown_tokens tally, th_error *error)
{
    th_path trouble =
        th_path_of("tokens are unknown to the tokenizer of %s, so the model cannot "
                   "read this text; choose a model for its language, or check encoding",
                   request->tokenizer->origin);
    return check_share(host, request, tally.unknown, tally.all, trouble.text, error);
}
