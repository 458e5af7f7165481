/* A pass over the section's cached rows finds their samples. */
#include "survey.h"

#include "../common/lost.h"
#include "records.h"

#include <xxhash.h>

struct survey {
    struct language *data;
    struct chosen *chosen;
    struct cached_rows cached;
    struct trouble cut, too_long, unanswered, unasked, bad, spliced, incomplete, refused;
    struct unknown_tokens unknown;
    int64_t rows, tokens, targets;
};

/* What the samples of one row have in common. */
struct outcome {
    bool answered, kept, cut;
};

/* Keeps a sample if some of its answers fit. This takes the marks off its ids. */
static th_status consider_sample(struct survey *s, struct sample sample, int32_t *ids,
                                 struct outcome *outcome, th_error *error)
{
    const struct language *data = s->data;
    struct chosen *chosen = s->chosen;
    int32_t last = 0;
    chosen->fingerprint =
        XXH3_64bits_withSeed(ids, (size_t)sample.count * sizeof *ids, chosen->fingerprint);
    for (int32_t i = 0; i < sample.count; i++) {
        last = ids[i] & TARGET ? i : last;
        sample.fitting = last <= data->length ? last : sample.fitting;
        s->targets += i > 0 && i == sample.fitting;
        if ((ids[i] &= ~TARGET) >= data->vocabulary)
            return language_refuse_id(data, cached_row_place(&s->cached), ids[i], error);
    }
    count_unknown_tokens(data->request.tokenizer, ids, sample.count, &s->unknown);
    outcome->answered |= last > 0;
    outcome->cut |= sample.fitting < last;
    if (!sample.fitting)
        return TH_OK;
    outcome->kept = true;
    s->tokens += sample.fitting;
    chosen->count++;
    chosen->longest = th_max(chosen->longest, sample.count);
    return spool_add(&chosen->samples, &sample, sizeof sample, error);
}

static th_status consider_row(struct survey *s, int64_t index, th_error *error)
{
    TH_TRY(cached_row_read(&s->cached, index, error));
    int32_t *row = s->cached.row.items;
    int64_t number = s->cached.number, start = s->cached.start;
    bool has_classes = s->cached.file_notes[row[ROW_FILE]] & NOTE_OTHER_LABEL;
    unsigned notes = (unsigned)row[ROW_NOTES];
    if (notes & NOTE_ZERO_LABEL && !has_classes)
        notes = NOTE_BAD;
    s->chosen->notes |= notes;
    if (notes & (NOTE_BAD | NOTE_REFUSED | NOTE_UNASKED)) {
        cached_row_count_in(&s->cached, notes & NOTE_BAD       ? &s->bad
                                        : notes & NOTE_REFUSED ? &s->refused
                                                               : &s->unasked);
        return TH_OK;
    }
    struct outcome outcome = {0};
    for (int64_t at = ROW_HEADER; at < ROW_HEADER + row[ROW_LENGTH]; at += 1 + row[at])
        TH_TRY(consider_sample(s, (struct sample){number, start + at + 1, row[at]}, row + at + 1,
                               &outcome, error));
    s->rows += outcome.kept;
    if (outcome.cut || !outcome.kept)
        cached_row_count_in(&s->cached, outcome.kept       ? &s->cut
                                        : outcome.answered ? &s->too_long
                                                           : &s->unanswered);
    if (notes & NOTE_SPLICED)
        cached_row_count_in(&s->cached, &s->spliced);
    if (notes & NOTE_INCOMPLETE)
        cached_row_count_in(&s->cached, &s->incomplete);
    return TH_OK;
}

static th_status refuse_all(const struct survey *s, th_error *error)
{
    const struct {
        struct tally tally;
        const char *cause;
    } kinds[] = {
        {s->too_long.tally, "no answer starts within max_sequence_length; raise it"},
        {s->unasked.tally,
         "their questions are blank; name the right column, as in columns: {prompt: NAME}"},
        {s->refused.tally, "this release cannot learn them; start a new run to see why"},
        {s->bad.tally, "their labels mark them as bad answers; add some good ones"},
        {s->unanswered.tally, "none has an assistant's answer; add some"},
    };
    int i = 0;
    while (i + 1 < TH_COUNT(kinds) && !kinds[i].tally.count)
        i++;
    return th_fail(error, TH_BAD_INPUT, "%s: this row and all others are skipped: %s",
                   kinds[i].tally.first, kinds[i].cause);
}

static void log_survey(const struct survey *s)
{
    const th_host *host = s->data->host;
    const th_config *params = s->data->request.params;
    th_path split = th_path_of(", split into %s samples", th_count_text(s->chosen->count).text);
    host->log(TH_INFO, "%s: %s rows%s of %s tokens, %s of them in answers; %lld cut, %lld skipped",
              th_config_path(params).text, th_count_text(s->rows).text,
              s->chosen->count > s->rows ? split.text : "", th_count_text(s->tokens).text,
              th_count_text(s->targets).text, (long long)s->cut.tally.count,
              (long long)(selection_size(&s->data->selection) - s->rows));
    th_path limit = th_path_of("max_sequence_length, %lld", (long long)s->data->length);
    tally_warn(host, params, s->cut.tally, th_path_of("row(s) are cut at %s", limit.text).text);
    tally_warn(host, params, s->too_long.tally,
               th_path_of("row(s) are skipped, as no answer starts within %s", limit.text).text);
    tally_warn(host, params, s->unanswered.tally,
               "row(s) are skipped, as they have no answer to learn");
    tally_warn(host, params, s->unasked.tally, "row(s) are skipped, as their question is blank");
    tally_warn(host, params, s->bad.tally,
               "row(s) are skipped, as their label marks a bad answer (rename that column if it "
               "means something else)");
    tally_warn(host, params, s->spliced.tally,
               "row(s) differ from apply_chat_template's text, as the template's prompt is not how "
               "it starts a finished answer. Each answer is learned after its prompt");
    tally_warn(host, params, s->incomplete.tally,
               "row(s) have a part that is lost. This run goes on, but a new one refuses them");
    tally_warn(host, params, s->refused.tally, "row(s) are skipped, as a new run refuses them");
}

/* The message has the cause of most of them. */
static th_status check_losses(const struct survey *s, th_error *error)
{
    struct tally too_long = s->too_long.tally, unasked = s->unasked.tally;
    int64_t lost = too_long.count + unasked.count;
    if (lost == 0)
        return TH_OK;
    th_path cause =
        too_long.count > unasked.count
            ? th_path_of("no answer starts within max_sequence_length, %lld; the first is "
                         "%s. Raise that length",
                         (long long)s->data->length, too_long.first)
            : th_path_of("their questions are blank; the first is %s. If another column "
                         "asks, name it, as in columns: {instruction: NAME}",
                         unasked.first);
    return check_lost_rows(s->data->host, &s->data->request, lost, s->rows + lost, cause.text,
                           error);
}

static th_status survey(struct survey *s, th_error *error)
{
    const struct language *data = s->data;
    TH_TRY(cached_rows_open(&s->cached, error));
    for (int64_t index = 0; index < selection_size(&data->selection); index++)
        TH_TRY(consider_row(s, index, error));
    if (s->rows == 0)
        return refuse_all(s, error);
    TH_TRY(check_losses(s, error));
    TH_TRY(check_unknown_tokens(data->host, &data->request, s->unknown, error));
    log_survey(s);
    return TH_OK;
}

th_status survey_rows(struct language *data, struct chosen *chosen, th_error *error)
{
    struct survey s = {data, chosen, {data}};
    th_status status = survey(&s, error);
    cached_rows_close(&s.cached);
    return status;
}
