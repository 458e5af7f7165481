/* Questions as samples, with a sequence for each choice: the prompt's tokens, and then its own.
 * Every sample has as many as the row with the most; those that it lacks are one token long and
 * weigh nothing. */
#include "dataset.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { ID_BYTES = sizeof(int32_t) };

/* ---- Tokenizing */

static void note_row(th_dataset *d, struct tally *tally, const struct question *q)
{
    if (tally->count++ == 0)
        tally->first = th_arena_printf(&d->arena, "%s", place_text(q->path, q->line).text);
}

/* Replaces the ids. */
static th_status encode(const th_dataset *d, const char *text, size_t bytes, th_ids *ids,
                        th_error *error)
{
    const th_open_tokenizer *tokenizer = d->request.tokenizer;
    ids->count = 0;
    TH_TRY(tokenizer->table->encode(tokenizer->handle, text, (int64_t)bytes, 0, ids, error));
    return th_ids_reserve(ids, 1) ? TH_OK : th_out_of_memory(error);
}

static th_status keep_ids(th_dataset *d, const struct question *q, const int32_t *ids,
                          int64_t count, th_error *error)
{
    count_unknown_tokens(d->request.tokenizer, ids, count, &d->unknown);
    TH_TRY(check_row_ids(&d->request, q->path, q->line, ids, count, d->vocabulary, error));
    return spool_add(&d->ids, ids, count * ID_BYTES, error);
}

/* What a choice follows if its prompt is empty: the BOS token, or else EOS. */
static th_status find_start(const th_dataset *d, const struct question *q, th_ids *ids,
                            int32_t *start, th_error *error)
{
    const th_tokenizer_info *info = &d->request.tokenizer->info;
    const char *spelled = info->bos_token ? info->bos_token : "";
    TH_TRY(encode(d, spelled, strlen(spelled), ids, error));
    if ((*start = ids->count == 1 ? ids->items[0] : info->end) >= 0)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: the prompt is empty, and the tokenizer has no BOS or EOS token to put "
                   "before a choice; give a prompt",
                   place_text(q->path, q->line).text);
}

/* White space at its end is left to the choices, whose first word it belongs to. `own` gets how
 * many of the tokens are the text's. */
static th_status add_prompt(th_dataset *d, const struct question *q, th_ids *ids,
                            struct sample *sample, int64_t *own, th_error *error)
{
    int32_t start = d->request.tokenizer->info.begin;
    TH_TRY(encode(d, q->prompt, stripped_length(q->prompt), ids, error));
    if ((*own = ids->count) == 0)
        TH_TRY(find_start(d, q, ids, &start, error));
    bool starts = start >= 0 && !(*own > 0 && ids->items[0] == start);
    sample->offset = d->ids.bytes;
    sample->count = starts + *own;
    TH_TRY(keep_ids(d, q, &start, starts, error));
    return keep_ids(d, q, ids->items, *own, error);
}

static int64_t characters_in(const char *text)
{
    int64_t count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

static th_status refuse_choice(const th_dataset *d, const struct question *q, int number,
                               int64_t count, th_error *error)
{
    th_path place = place_text(q->path, q->line);
    if (count < 1)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: choice %d, counted from 0, adds no token to the prompt; lengthen it, "
                       "or set target_delimiter to a space",
                       place.text, number);
    return th_fail(error, TH_BAD_INPUT,
                   "%s: choice %d, counted from 0, has %lld tokens, and a sequence may have %lld; "
                   "raise max_sequence_length, or shorten it",
                   place.text, number, (long long)count, (long long)d->length);
}

/* A choice is tokenized together with its prompt, and has the tokens past the prompt's number. */
static th_status add_sample(th_dataset *d, const struct question *q, th_arena *scratch, th_ids *ids,
                            th_error *error)
{
    const char *delimiter = th_config_string(d->request.params, "target_delimiter");
    struct sample sample = {.first_choice = d->choices.bytes / (int64_t)sizeof(struct choice),
                            .choice_count = q->choices.count};
    memcpy(sample.labels, q->labels, sizeof sample.labels);
    int64_t skipped;
    TH_TRY(add_prompt(d, q, ids, &sample, &skipped, error));
    for (int i = 0; i < q->choices.count; i++) {
        const char *text = q->choices.items[i];
        const char *whole = th_arena_printf(scratch, "%s%s%s", q->prompt, delimiter, text);
        TH_TRY(scratch->failed ? th_out_of_memory(error)
                               : encode(d, whole, strlen(whole), ids, error));
        struct choice choice = {d->ids.bytes, ids->count - skipped, characters_in(text)};
        if (choice.count < 1 || choice.count > d->length)
            return refuse_choice(d, q, i, choice.count, error);
        sample.cut |= sample.count + choice.count - 1 > d->length;
        TH_TRY(keep_ids(d, q, ids->items + skipped, choice.count, error));
        TH_TRY(spool_add(&d->choices, &choice, sizeof choice, error));
    }
    if (sample.cut && d->request.predicting &&
        !th_config_written(d->request.params, "max_sequence_length"))
        return th_fail(
            error, TH_BAD_INPUT,
            "%s: the prompt and a choice do not fit in the model's context of %lld tokens; shorten "
            "them, or give --max_sequence_length %lld to cut the prompt's start",
            place_text(q->path, q->line).text, (long long)d->length, (long long)d->length);
    if (sample.cut)
        note_row(d, &d->cut, q);
    if (skipped == 0)
        note_row(d, &d->unprompted, q);
    return spool_add(&d->samples, &sample, sizeof sample, error);
}

th_status samples_add(th_dataset *d, const struct question *q, th_arena *scratch, th_error *error)
{
    th_ids ids = {0};
    th_status status = add_sample(d, q, scratch, &ids, error);
    free(ids.items);
    return status;
}

/* ---- Reading them */

th_status samples_get(const th_dataset *d, int64_t index, struct sample *sample, th_error *error)
{
    int64_t row = selection_row(&d->selection, index);
    TH_TRY(spool_read(&d->samples, row * (int64_t)sizeof *sample, sizeof *sample, sample, error));
    sample->label = sample->labels[d->label_format];
    return TH_OK;
}

th_status samples_choice(const th_dataset *d, const struct sample *sample, int number,
                         struct choice *choice, th_error *error)
{
    return spool_read(&d->choices, (sample->first_choice + number) * (int64_t)sizeof *choice,
                      sizeof *choice, choice, error);
}

/* The prompt loses its start if need be. A choice's last token is only predicted, and takes no
 * room.
 */
static int64_t kept_of_prompt(const th_dataset *d, const struct sample *sample,
                              struct choice choice)
{
    return th_min(sample->count, d->length + 1 - choice.count);
}

/* `ids` has room for d->length + 1. `count` gets their number, of which `scored` are the choice's.
 */
static th_status read_sequence(const th_dataset *d, const struct sample *sample, int number,
                               int32_t *ids, int64_t *count, int64_t *scored, th_error *error)
{
    struct choice choice;
    TH_TRY(samples_choice(d, sample, number, &choice, error));
    int64_t kept = kept_of_prompt(d, sample, choice);
    *count = kept + (*scored = choice.count);
    TH_TRY(spool_read(&d->ids, sample->offset + (sample->count - kept) * ID_BYTES, kept * ID_BYTES,
                      ids, error));
    return spool_read(&d->ids, choice.offset, choice.count * ID_BYTES, ids + kept, error);
}

static th_status fill(const th_dataset *d, const struct sample *sample, int32_t *ids,
                      void *const *buffers, th_error *error)
{
    int32_t *inputs = buffers[d->numbers[INPUT_IDS]], *labels = buffers[d->numbers[NEXT_IDS]];
    float *mask = buffers[d->numbers[LOSS_MASK]];
    for (int field = INPUT_IDS; field <= NEXT_IDS; field++)
        memset(buffers[d->numbers[field]], 0, (size_t)(d->sequences * d->length) * ID_BYTES);
    for (int number = 0; number < sample->choice_count; number++) {
        int64_t count, scored, first = number * d->length;
        TH_TRY(read_sequence(d, sample, number, ids, &count, &scored, error));
        for (int64_t i = 0; i + 1 < count; i++) {
            inputs[first + i] = ids[i];
            labels[first + i] = ids[i + 1];
            mask[first + i] = i + 1 >= count - scored ? 1 : 0;
        }
    }
    *(int32_t *)buffers[d->numbers[RIGHT_CHOICE]] = sample->label;
    return TH_OK;
}

th_status samples_read(const th_dataset *d, int64_t index, int64_t epoch, void *const *buffers,
                       th_error *error)
{
    (void)epoch;
    struct sample sample;
    TH_TRY(samples_get(d, index, &sample, error));
    int32_t *ids = malloc((size_t)(d->length + 1) * sizeof *ids);
    th_status status = ids ? fill(d, &sample, ids, buffers, error) : th_out_of_memory(error);
    free(ids);
    return status;
}

/* A spool that cannot be read is for `read` to report, in these two. */

int64_t samples_length(const th_dataset *d, int64_t index, int sequence)
{
    struct sample sample;
    struct choice choice;
    if (samples_get(d, index, &sample, &(th_error){0}) != TH_OK ||
        sequence >= sample.choice_count ||
        samples_choice(d, &sample, sequence, &choice, &(th_error){0}) != TH_OK)
        return 1;
    return kept_of_prompt(d, &sample, choice) + choice.count - 1;
}

/* A prompt that is cut starts at another place for each choice. A choice that the row lacks must be
 * no longer than the prefix, which it is unless that is 0. */
int64_t samples_prefix(const th_dataset *d, int64_t index)
{
    struct sample sample;
    return samples_get(d, index, &sample, &(th_error){0}) != TH_OK || sample.cut ? 0
                                                                                 : sample.count - 1;
}

th_status samples_view(const th_dataset *d, int64_t index, th_arena *arena, th_sample_view *view,
                       th_error *error)
{
    struct sample sample;
    int64_t scored;
    int32_t *ids = th_arena_alloc(arena, (size_t)(d->length + 1) * sizeof *ids);
    bool *learned = th_arena_alloc(arena, (size_t)(d->length + 1) * sizeof *learned);
    if (!ids || !learned)
        return th_out_of_memory(error);
    TH_TRY(samples_get(d, index, &sample, error));
    TH_TRY(read_sequence(d, &sample, sample.label, ids, &view->count, &scored, error));
    for (int64_t i = view->count - scored; i < view->count; i++)
        learned[i] = true;
    view->row = selection_row(&d->selection, index);
    view->ids = ids;
    view->learned = learned;
    view->target = th_arena_printf(arena, "choice %d", sample.label);
    return TH_OK;
}

/* ---- All of them */

static th_status survey(th_dataset *d, int32_t *ids, th_data_info *info, th_error *error)
{
    for (int64_t index = 0; index < info->samples; index++) {
        struct sample sample;
        TH_TRY(samples_get(d, index, &sample, error));
        info->sequences = th_max(info->sequences, sample.choice_count);
        for (int number = 0; number < sample.choice_count; number++) {
            int64_t count, scored;
            TH_TRY(read_sequence(d, &sample, number, ids, &count, &scored, error));
            const int64_t facts[] = {scored, number, sample.label};
            info->length = th_max(info->length, count - 1);
            info->fingerprint =
                XXH3_64bits_withSeed(ids, (size_t)count * ID_BYTES, info->fingerprint);
            info->fingerprint = XXH3_64bits_withSeed(facts, sizeof facts, info->fingerprint);
        }
    }
    return TH_OK;
}

th_status samples_describe(th_dataset *d, th_data_info *info, th_error *error)
{
    const th_config *params = d->request.params;
    int32_t *ids = malloc((size_t)(d->length + 1) * sizeof *ids);
    info->samples = selection_size(&d->selection);
    th_status status = ids ? survey(d, ids, info, error) : th_out_of_memory(error);
    free(ids);
    TH_TRY(status);
    d->host->log(TH_INFO, "%s: %s question(s) with up to %lld choices", th_config_path(params).text,
                 th_count_text(info->samples).text, (long long)info->sequences);
    tally_warn(
        d->host, params, d->cut,
        th_path_of("prompt(s) lose their start to fit in %lld tokens", (long long)d->length).text);
    tally_warn(d->host, params, d->unprompted,
               "prompt(s) are empty, so their choices are scored alone");
    d->length = info->length;
    d->sequences = (int)info->sequences;
    return check_unknown_tokens(d->host, &d->request, d->unknown, error);
}
