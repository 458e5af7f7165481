/* What becomes of completions: an evaluation compares them with the rows' answers, and predict
 * writes them. They wait in a spool, so memory does not grow with them. */
#include "dataset.h"

#include "../../answers/answers.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

/* With no text, whether any could match. */
static bool matches(const struct row *row, const struct span *text,
                    bool (*same)(struct span, struct span))
{
    const char *next = row->answers;
    for (int i = 0; i < row->about.answers; i++, next = strchr(next, '\0') + 1) {
        struct span answer = {next, strlen(next)};
        if (same(text ? *text : answer, answer))
            return true;
    }
    return false;
}

bool expects_number(const struct row *row)
{
    return matches(row, NULL, same_last_number);
}

static th_status keep(th_dataset *d, int64_t index, const th_completion *completion,
                      th_error *error)
{
    TH_TRY(spool_add(&d->completions.content, completion->text, completion->bytes + 1, error));
    TH_TRY(records_end(&d->completions, error));
    d->samples[index].completion = d->completions.count;
    return TH_OK;
}

th_status results_complete(th_dataset *d, int64_t index, const th_completion *completion,
                           th_error *error)
{
    th_arena arena = {0};
    struct row row = {0};
    th_status status = row_at(d, d->samples[index].row, &arena, &row, error);
    if (status == TH_OK) {
        struct span text = {completion->text, (size_t)completion->bytes};
        d->texts.rows += row.about.answers > 0;
        d->texts.matches += matches(&row, &text, same_text);
        d->numbers.rows += expects_number(&row);
        d->numbers.matches += matches(&row, &text, same_last_number);
        d->overflowed += completion->count > 1 && /* the last token is never fed */
                         row.about.count + completion->count - 1 > d->data.length;
        d->cut_short += row.about.is_chat && completion->finish == TH_FINISH_LENGTH;
    }
    th_arena_free(&arena);
    TH_TRY(status);
    return d->data.request.predicting ? keep(d, index, completion, error) : TH_OK;
}

th_status results_score(th_dataset *d, double *values, th_error *error)
{
    (void)error;
    if (d->has_answers)
        values[0] = (double)d->texts.matches / (double)th_max(1, d->texts.rows);
    if (d->has_numbers)
        values[1] = (double)d->numbers.matches / (double)th_max(1, d->numbers.rows);
    d->texts.rows = d->texts.matches = d->numbers.rows = d->numbers.matches = d->cut_short = 0;
    return TH_OK;
}

static th_status make_result(const void *dataset, int64_t index, json_t **result, th_error *error)
{
    const th_dataset *d = dataset;
    int64_t number = d->samples[index].completion - 1, offset, bytes;
    void *text = NULL;
    *result = NULL;
    if (number < 0)
        return th_fail(error, TH_FAILED, "row %lld has no completion", (long long)index + 1);
    TH_TRY(records_locate(&d->completions, number, &offset, &bytes, error));
    th_status status = records_read(&d->completions, number, &text, error);
    if (status == TH_OK &&
        !(*result = json_pack("{s:s%}", "completion", (const char *)text, (size_t)bytes - 1)))
        status = th_out_of_memory(error);
    free(text);
    return status;
}

static void tell_of_cuts(const th_dataset *d)
{
    if (d->overflowed > 0)
        d->data.host->log(TH_WARNING,
                          "%s of %s completions outgrew the context of %lld tokens, and went on "
                          "from its last half",
                          th_count_text(d->overflowed).text, th_count_text(d->sample_count).text,
                          (long long)d->data.length);
    /* A plain text has no natural end, but an answer does. */
    if (d->cut_short > 0 && !d->for_chat.ignore_eos)
        d->data.host->log(TH_WARNING, "%s of %s answers are cut short at --max_tokens %lld",
                          th_count_text(d->cut_short).text, th_count_text(d->sample_count).text,
                          (long long)d->for_chat.max_tokens);
}

th_status results_lines(const th_dataset *d, FILE *stream, th_error *error)
{
    tell_of_cuts(d);
    for (int64_t i = 0; i < d->sample_count && !ferror(stream); i++) {
        json_t *result;
        TH_TRY(make_result(d, i, &result, error));
        char *line = th_json_text(result, 0);
        json_decref(result);
        if (!line)
            return th_out_of_memory(error);
        print_json_text(line, stream);
        putc('\n', stream);
        free(line);
    }
    return TH_OK;
}

th_status results_sheet(const th_dataset *d, const char *format, FILE *stream, th_error *error)
{
    tell_of_cuts(d);
    return sheet_write(&d->sheet, format, make_result, d, stream, error);
}
