/* Cutting each pair to the model's length, and skipping those that could teach nothing. */
#include "survey.h"

#include "../common/lost.h"

#include <string.h>
#include <xxhash.h>

static const struct {
    const char *cause, *remedy;
    bool lost; /* the file means the row to be learned */
} flaws[FLAWS] = {
    [BLANK] = {"an answer is blank", "Fill in both"},
    [UNASKED] = {"the prompt is missing or blank", "Name its column, as in columns: {prompt: NAME}",
                 true},
    [UNPAIRED] = {"the two conversations do not part at an assistant's answer",
                  "Give both the same prompt", true},
    [SPLIT] = {"an answer has several turns, and the chat template rewrites earlier ones",
               "Keep one turn in each", true},
    [IDENTICAL] = {"the chosen and the rejected answer are identical",
                   "Check which columns are read"},
    [LONG_PROMPT] = {"the prompt alone fills max_sequence_length", "Raise that length", true},
    [TOO_LONG] = {"the answers do not differ within max_sequence_length", "Raise that length",
                  true},
};

struct survey {
    struct cached_rows rows;
    struct samples *samples;
    struct trouble skipped[FLAWS], cut;
    struct unknown_tokens unknown;
    int64_t prompt_tokens, answer_tokens;
};

/* Takes the marks off a sequence's ids, and lowers `prompt` to the place of the first. */
static th_status unmark(struct survey *s, int32_t *ids, int64_t count, int64_t *prompt,
                        th_error *error)
{
    const struct language *data = s->rows.data;
    for (int64_t i = 0; i < count; i++) {
        *prompt = ids[i] & TARGET ? th_min(*prompt, i) : *prompt;
        if ((ids[i] &= ~TARGET) >= data->vocabulary)
            return language_refuse_id(data, cached_row_place(&s->rows), ids[i], error);
    }
    count_unknown_tokens(data->request.tokenizer, ids, count, &s->unknown);
    return TH_OK;
}

/* Nothing predicts a first token, so it always counts as the prompt's. */
static enum flaw fit(struct survey *s, struct sample *sample, int32_t *const *ids)
{
    int64_t limit = s->rows.data->length, same = 0;
    int64_t shorter = th_min(sample->counts[CHOSEN], sample->counts[REJECTED]);
    int64_t longer = th_max(sample->counts[CHOSEN], sample->counts[REJECTED]);
    while (same < shorter && ids[CHOSEN][same] == ids[REJECTED][same])
        same++;
    sample->prompt = th_max(1, th_min(sample->prompt, same));
    if (same == longer)
        return IDENTICAL;
    if (sample->prompt >= shorter)
        return BLANK;
    if (sample->prompt >= limit)
        return LONG_PROMPT;
    if (same >= limit)
        return TOO_LONG;
    if (longer > limit)
        cached_row_count_in(&s->rows, &s->cut);
    for (int i = 0; i < ANSWERS; i++)
        sample->counts[i] = (int32_t)th_min(sample->counts[i], limit);
    return SOUND;
}

static th_status keep(struct survey *s, const struct sample *sample, th_error *error)
{
    struct samples *samples = s->samples;
    samples->count++;
    s->prompt_tokens += sample->prompt;
    for (int i = 0; i < ANSWERS; i++) {
        s->answer_tokens += sample->counts[i] - sample->prompt;
        samples->longest = th_max(samples->longest, sample->counts[i]);
    }
    return spool_add(&samples->all, sample, sizeof *sample, error);
}

static th_status consider_row(struct survey *s, th_error *error)
{
    int32_t *row = s->rows.row.items, *ids[ANSWERS];
    enum flaw flaw = (enum flaw)row[ROW_NOTES];
    struct sample sample = {s->rows.number, .prompt = INT32_MAX};
    s->samples->fingerprint = XXH3_64bits_withSeed(
        row + ROW_HEADER, (size_t)row[ROW_LENGTH] * sizeof *row, s->samples->fingerprint);
    if (flaw == SOUND) {
        for (int64_t i = 0, at = ROW_HEADER; i < ANSWERS; i++, at += 1 + row[at]) {
            ids[i] = row + at + 1;
            sample.starts[i] = s->rows.start + at + 1;
            sample.counts[i] = row[at];
            TH_TRY(unmark(s, ids[i], row[at], &sample.prompt, error));
        }
        flaw = fit(s, &sample, ids);
    }
    if (flaw == SOUND)
        return keep(s, &sample, error);
    cached_row_count_in(&s->rows, &s->skipped[flaw]);
    return TH_OK;
}

/* The message has the cause of most of them. */
static th_status check_losses(const struct survey *s, th_error *error)
{
    const struct language *data = s->rows.data;
    int64_t lost = 0, kept = s->samples->count;
    enum flaw worst = SOUND;
    for (enum flaw flaw = BLANK; flaw < FLAWS; flaw++) {
        int64_t count = flaws[flaw].lost || kept == 0 ? s->skipped[flaw].tally.count : 0;
        lost += count;
        worst = count > s->skipped[worst].tally.count ? flaw : worst;
    }
    if (lost == 0)
        return TH_OK;
    th_path cause = th_path_of("%s; the first is %s. %s", flaws[worst].cause,
                               s->skipped[worst].tally.first, flaws[worst].remedy);
    return kept ? check_lost_rows(data->host, &data->request, lost, kept + lost, cause.text, error)
                : th_config_fail(error, data->request.params, NULL, "every row is skipped: %s",
                                 cause.text);
}

static void log_survey(const struct survey *s)
{
    const struct language *data = s->rows.data;
    const th_config *params = data->request.params;
    data->host->log(
        TH_INFO,
        "%s: %s pairs, with %s tokens in prompts and %s in answers; %lld cut, %lld skipped",
        th_config_path(params).text, th_count_text(s->samples->count).text,
        th_count_text(s->prompt_tokens).text, th_count_text(s->answer_tokens).text,
        (long long)s->cut.tally.count,
        (long long)(selection_size(&data->selection) - s->samples->count));
    tally_warn(
        data->host, params, s->cut.tally,
        th_path_of("row(s) are cut at max_sequence_length, %lld", (long long)data->length).text);
    for (enum flaw flaw = BLANK; flaw < FLAWS; flaw++)
        tally_warn(data->host, params, s->skipped[flaw].tally,
                   th_path_of("row(s) are skipped, as %s", flaws[flaw].cause).text);
}

static th_status survey(struct survey *s, th_error *error)
{
    const struct language *data = s->rows.data;
    TH_TRY(cached_rows_open(&s->rows, error));
    for (int64_t index = 0; index < selection_size(&data->selection); index++) {
        TH_TRY(cached_row_read(&s->rows, index, error));
        TH_TRY(consider_row(s, error));
    }
    TH_TRY(check_losses(s, error));
    TH_TRY(check_unknown_tokens(data->host, &data->request, s->unknown, error));
    log_survey(s);
    return TH_OK;
}

th_status survey_pairs(struct language *data, struct samples *samples, th_error *error)
{
    struct survey s = {{data}, samples};
    th_status status = survey(&s, error);
    cached_rows_close(&s.rows);
    return status;
}
