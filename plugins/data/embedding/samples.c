/* Rows as samples. Every sample has as many sequences as the row with the most texts; those that it
 * lacks are one token long and weigh nothing. */
#include "dataset.h"

#include "../common/lost.h"
#include "../common/parallel.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

enum { ROWS_AT_ONCE = 1024 };

/* ---- Tokenizing */

/* A character's UTF-8 grows by half at most. */
static const char *lowercased(th_arena *arena, const char *text)
{
    enum { DOTTED_CAPITAL_I = 0x130, COMBINING_DOT = 0x307 };
    utf8proc_uint8_t *result = th_arena_alloc(arena, 2 * strlen(text) + 1), *end = result;
    for (utf8proc_int32_t code; result && *text;) {
        text += th_max(1, utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code));
        end += utf8proc_encode_char(utf8proc_tolower(code), end);
        if (code == DOTTED_CAPITAL_I)
            end += utf8proc_encode_char(COMBINING_DOT, end);
    }
    return result ? (const char *)result : "";
}

/* Appends the ids of the prompt and the text, which are tokenized as one. */
static th_status tokenize(const th_dataset *d, const char *prompt, const char *text, th_ids *ids,
                          th_error *error)
{
    const th_open_tokenizer *tokenizer = d->request.tokenizer;
    th_arena arena = {0};
    if (*prompt)
        text = th_arena_printf(&arena, "%s%s", prompt, text);
    if (th_config_bool(d->request.model, "lower_case"))
        text = lowercased(&arena, text);
    th_status status = arena.failed || !th_ids_reserve(ids, 1)
                           ? th_out_of_memory(error)
                           : tokenizer->table->encode(tokenizer->handle, text,
                                                      (int64_t)strlen(text), 0, ids, error);
    th_arena_free(&arena);
    return status;
}

/* As sentence-transformers counts: the prompt's own tokens, and the special one before them. */
static th_status measure_prompt(th_dataset *d, struct prompt *prompt, th_error *error)
{
    th_ids ids = {0};
    if (!*prompt->text)
        return TH_OK;
    th_status status = tokenize(d, "", prompt->text, &ids, error);
    if (!th_config_bool(d->request.model, "pool_prompt"))
        prompt->length = ids.count + (d->frame.open >= 0);
    if (status == TH_OK && ids.count > 0) {
        prompt->ids = th_arena_copy(&d->arena, ids.items, (size_t)ids.count * sizeof *ids.items);
        prompt->id_count = ids.count;
    }
    free(ids.items);
    return d->arena.failed ? th_out_of_memory(error) : status;
}

/* Without the prompt's, so that a text is the same as a query and as a passage. */
static uint64_t hash_tokens(const struct prompt *prompt, const int32_t *ids, int64_t count)
{
    int64_t first = 0;
    while (first < th_min(count, prompt->id_count) && ids[first] == prompt->ids[first])
        first++;
    return XXH3_64bits(ids + first, (size_t)(count - first) * sizeof *ids) | 1;
}

/* One row's result. */
struct tokenized {
    struct text *texts; /* their offsets count ids, from this row's first */
    int count, cut;
    th_ids ids;
    struct unknown_tokens unknown;
};

struct maker {
    th_dataset *d;
    int64_t first; /* of the rows at hand: the selected ones, and then the corpus */
    struct tokenized rows[ROWS_AT_ONCE];
    struct unknown_tokens unknown;
    int64_t cut, longest;
    uint64_t fingerprint;
    struct text first_texts[2];
    bool anchors_differ, passages_differ, scores_differ;
};

static th_status tokenize_row(const th_dataset *d, const struct row *row, bool of_corpus,
                              struct tokenized *t, th_error *error)
{
    int64_t room = d->length - pair_overhead(&d->frame, false);
    const char *text = (const char *)(row + 1);
    for (t->count = 0; t->count < row->count; text += strlen(text) + 1) {
        int64_t first = t->ids.count;
        const struct prompt *prompt = &d->prompts[of_corpus || t->count > 0];
        TH_TRY(tokenize(d, prompt->text, text, &t->ids, error));
        count_unknown_tokens(d->request.tokenizer, t->ids.items + first, t->ids.count - first,
                             &t->unknown);
        t->cut += t->ids.count - first > room;
        t->ids.count = th_min(t->ids.count, first + room);
        t->texts[t->count++] =
            (struct text){XXH3_64bits(text, strlen(text)) | 1,
                          hash_tokens(prompt, t->ids.items + first, t->ids.count - first),
                          first,
                          row->number,
                          (int32_t)(t->ids.count - first),
                          row->score};
    }
    return check_row_ids(&d->request, row->path, row->line, t->ids.items, t->ids.count,
                         d->vocabulary, error);
}

static th_status tokenize_job(void *maker, int64_t index, th_error *error)
{
    struct maker *m = maker;
    const th_dataset *d = m->d;
    struct tokenized *t = &m->rows[index];
    int64_t past_rows = m->first + index - d->row_samples;
    int64_t number = past_rows >= 0   ? d->rows.count - d->corpus_size + past_rows
                     : d->chosen.rows ? d->chosen.rows[m->first + index].index
                                      : m->first + index;
    void *row = NULL;
    *t = (struct tokenized){t->texts, .ids = {t->ids.items, 0, t->ids.capacity}};
    th_status status = records_read(&d->rows, number, &row, error);
    if (status == TH_OK)
        status = tokenize_row(d, row, past_rows >= 0, t, error);
    free(row);
    return status;
}

/* ---- Keeping the samples */

static th_status add_text(struct maker *m, struct text text, const int32_t *ids, th_error *error)
{
    th_dataset *d = m->d;
    int64_t bytes = text.count * (int64_t)sizeof *ids;
    m->longest = th_max(m->longest, text.count);
    m->fingerprint = XXH3_64bits_withSeed(ids, (size_t)bytes, m->fingerprint);
    m->fingerprint = XXH3_64bits_withSeed(&text.score, sizeof text.score, m->fingerprint);
    text.offset = d->ids.bytes;
    TH_TRY(spool_add(&d->ids, ids, bytes, error));
    return spool_add(&d->texts, &text, sizeof text, error);
}

/* The place in its sample of the next text that is added. */
static int64_t next_place(const th_dataset *d)
{
    return d->texts.bytes / (int64_t)sizeof(struct text) % d->sequences;
}

static th_status end_sample(struct maker *m, th_error *error)
{
    while (next_place(m->d) != 0)
        TH_TRY(add_text(m, (struct text){0}, NULL, error));
    return TH_OK;
}

static void note_differences(struct maker *m, const struct tokenized *t)
{
    if (!m->first_texts[0].hash)
        memcpy(m->first_texts, t->texts, sizeof m->first_texts);
    m->anchors_differ |= t->texts[0].token_hash != m->first_texts[0].token_hash;
    m->passages_differ |= t->texts[1].token_hash != m->first_texts[1].token_hash;
    m->scores_differ |= t->texts[0].score != m->first_texts[0].score;
}

/* A sample of the corpus has no anchor, and is filled up with passages. */
static th_status add_row(struct maker *m, const struct tokenized *t, bool of_corpus,
                         th_error *error)
{
    m->unknown.unknown += t->unknown.unknown;
    m->unknown.all += t->unknown.all;
    m->cut += t->cut;
    if (t->count > 1)
        note_differences(m, t);
    if (of_corpus && next_place(m->d) == 0)
        TH_TRY(add_text(m, (struct text){.row = t->texts[0].row}, NULL, error));
    for (const struct text *text = t->texts; text < t->texts + t->count; text++)
        TH_TRY(add_text(m, *text, t->ids.items + text->offset, error));
    return of_corpus ? TH_OK : end_sample(m, error);
}

static th_status add_rows(struct maker *m, th_error *error)
{
    th_dataset *d = m->d;
    int64_t all = d->row_samples + d->corpus_size;
    for (; m->first < all; m->first += ROWS_AT_ONCE) {
        int64_t count = th_min(ROWS_AT_ONCE, all - m->first);
        TH_TRY(run_in_parallel(d->host, count, tokenize_job, m, error));
        for (int64_t i = 0; i < count; i++)
            TH_TRY(add_row(m, &m->rows[i], m->first + i >= d->row_samples, error));
    }
    return end_sample(m, error);
}

/* Refuses a training in which every batch's loss would be 0. */
static th_status check_contrast(const struct maker *m, th_error *error)
{
    th_dataset *d = m->d;
    const char *files = files_name(&d->files);
    if (d->sequences > 2)
        return TH_OK;
    if (d->scored && !m->scores_differ)
        return th_config_fail(error, d->request.params, "data_dir",
                              "all the pairs of %s have the same score, so none ranks above "
                              "another; give others, or name the columns anchor and positive",
                              files);
    if (!d->scored && !(m->anchors_differ && m->passages_differ))
        return th_config_fail(error, d->request.params, "data_dir",
                              "all the rows of %s have the same %s, so none has a negative; give "
                              "more rows, or a column negative",
                              files, m->anchors_differ ? "positive" : "anchor");
    return TH_OK;
}

static th_status report(const struct maker *m, th_data_info *info, th_error *error)
{
    th_dataset *d = m->d;
    const char *kind =
        d->request.predicting ? "texts"
        : d->scored           ? "scored pairs"
        : d->sequences == 2
            ? "pairs"
            : th_arena_printf(&d->arena, "pairs with up to %d hard negative(s)", d->sequences - 2);
    d->host->log(m->cut && d->request.predicting ? TH_WARNING : TH_INFO,
                 "%s: %s %s; %s text(s) truncated to %lld tokens",
                 th_config_path(d->request.params).text, th_count_text(d->row_samples).text, kind,
                 th_count_text(m->cut).text, (long long)d->length);
    d->samples = d->texts.bytes / (int64_t)sizeof(struct text) / d->sequences;
    d->length = th_max(1, m->longest + pair_overhead(&d->frame, false));
    info->samples = d->samples;
    info->length = d->length;
    info->sequences = d->sequences;
    info->fingerprint = m->fingerprint;
    if (d->first_bare_pair)
        info->needs_larger_batch =
            th_arena_printf(&d->arena, "a batch of one leaves %s with %s", d->first_bare_pair,
                            d->scored ? "no other pair to rank it against; raise it to 16 or more"
                                      : "no negatives, which are the other rows' positives; raise "
                                        "it to 16 or more, or give each row a negative");
    if (d->request.training)
        TH_TRY(check_contrast(m, error));
    return check_unknown_tokens(d->host, &d->request, m->unknown, error);
}

th_status samples_make(th_dataset *d, th_data_info *info, th_error *error)
{
    for (int i = 0; i < TH_COUNT(d->prompts); i++)
        TH_TRY(measure_prompt(d, &d->prompts[i], error));
    th_arena arena = {0};
    struct maker *m = th_arena_alloc(&arena, sizeof *m);
    if (!m)
        return th_out_of_memory(error);
    m->d = d;
    for (int i = 0; i < ROWS_AT_ONCE; i++)
        m->rows[i].texts = th_arena_alloc(&arena, (size_t)d->sequences * sizeof(struct text));
    th_status status = arena.failed ? th_out_of_memory(error) : add_rows(m, error);
    if (status == TH_OK)
        status = report(m, info, error);
    for (int i = 0; i < ROWS_AT_ONCE; i++)
        free(m->rows[i].ids.items);
    th_arena_free(&arena);
    return status;
}

/* ---- Reading them */

th_status samples_text(const th_dataset *d, int64_t sequence, struct text *text, th_error *error)
{
    return spool_read(&d->texts, sequence * (int64_t)sizeof *text, sizeof *text, text, error);
}

static bool is_empty(const th_dataset *d, int64_t sequence, struct text text)
{
    return !text.hash || (d->index.repeated && d->index.repeated[sequence]);
}

static int64_t length_of(const th_dataset *d, int64_t sequence, struct text text)
{
    return is_empty(d, sequence, text) ? 1
                                       : th_max(1, text.count + pair_overhead(&d->frame, false));
}

/* A failure here comes again when the sample is read, and is reported then. */
int64_t samples_length(const th_dataset *d, int64_t index, int sequence)
{
    struct text text;
    th_error ignored = {0};
    int64_t number = index * d->sequences + sequence;
    return samples_text(d, number, &text, &ignored) == TH_OK ? length_of(d, number, text)
                                                             : d->length;
}

static th_status write_tokens(const th_dataset *d, int place, struct text text, bool empty,
                              void *const *buffers, th_error *error)
{
    static const th_frame no_frame = {.open = -1, .separator = -1};
    const int numbers[PAIR_FIELDS] = {PAIR_IDS, PAIR_MASK,
                                      d->numbers[PAIR_TYPES] < 0 ? -1 : PAIR_TYPES};
    void *own[PAIR_FIELDS] = {0};
    for (int i = 0; i < PAIR_FIELDS; i++)
        if (numbers[i] >= 0)
            own[i] = (int32_t *)buffers[d->numbers[i]] + place * d->length;
    /* The ids are read to the end of their buffer, from where pair_write moves them. */
    int64_t count = empty ? 0 : text.count;
    int32_t *ids = (int32_t *)own[PAIR_IDS] + d->length - count;
    TH_TRY(spool_read(&d->ids, text.offset, count * (int64_t)sizeof *ids, ids, error));
    pair_write(empty ? &no_frame : &d->frame, (struct pair){{ids}, {count}}, d->length, numbers,
               own);
    return TH_OK;
}

th_status samples_read(const th_dataset *d, int64_t index, int64_t epoch, void *const *buffers,
                       th_error *error)
{
    (void)epoch;
    bool is_row = index < d->row_samples;
    for (int i = 0; i < d->sequences; i++) {
        int64_t sequence = index * d->sequences + i;
        struct text text;
        TH_TRY(samples_text(d, sequence, &text, error));
        TH_TRY(write_tokens(d, i, text, is_empty(d, sequence, text), buffers, error));
        int64_t prompt = th_min(d->prompts[i > 0].length, length_of(d, sequence, text) - 1);
        texts_write_facts(
            d->numbers, buffers, i,
            (struct text_facts){text.token_hash, prompt, is_row && text.hash ? 1 : 0});
        if (i == 0)
            *(float *)buffers[d->numbers[ROW_SCORE]] = text.score;
    }
    *(float *)buffers[d->numbers[ROW_WEIGHT]] = is_row ? 1 : 0;
    return TH_OK;
}

static const char *target_of(const th_dataset *d, th_arena *arena, struct text first, int texts)
{
    if (!first.hash)
        return "passages of the corpus";
    if (d->scored)
        return th_arena_printf(arena, "%.7g", (double)first.score);
    return texts > 2 ? th_arena_printf(arena, "anchor, positive, %d negative(s)", texts - 2)
                     : "anchor, positive";
}

/* The sample's texts, one after another. */
th_status samples_view(const th_dataset *d, int64_t index, th_arena *arena, th_sample_view *view,
                       th_error *error)
{
    int32_t *all = th_arena_alloc(arena, (size_t)(d->sequences * d->length) * sizeof *all);
    struct text first, text;
    int texts = 0;
    if (!all)
        return th_out_of_memory(error);
    TH_TRY(samples_text(d, index * d->sequences, &first, error));
    for (int i = 0; i < d->sequences; i++) {
        th_sample_view one = {0};
        int32_t *ids = all + view->count;
        TH_TRY(samples_text(d, index * d->sequences + i, &text, error));
        if (!text.hash)
            continue;
        TH_TRY(spool_read(&d->ids, text.offset, text.count * (int64_t)sizeof *ids, ids, error));
        TH_TRY(pair_view(&d->frame, (struct pair){{ids}, {text.count}}, arena, &one, error));
        memcpy(ids, one.ids, (size_t)one.count * sizeof *ids);
        view->count += one.count;
        texts++;
    }
    view->row = first.row;
    view->ids = all;
    view->target = target_of(d, arena, first, texts);
    return TH_OK;
}
