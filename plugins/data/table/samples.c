/* A row as a sample: a head, its targets, and the ids of its texts after truncation. */
#include "dataset.h"

#include "../common/lost.h"
#include "../common/parallel.h"

#include <stdlib.h>
#include <xxhash.h>

struct sample {
    int64_t row;
    int32_t counts[2];
    int32_t mismatched;
    float targets[]; /* zeros in a prediction */
};

static int64_t bytes_before_ids(const th_dataset *d)
{
    return (int64_t)sizeof(struct sample) + targets_width(&d->labels) * (int64_t)sizeof(float);
}

/* So much is tokenized at a time, on all threads. */
enum { CHUNK_ROWS = 4096, CHUNK_BYTES = 1 << 22 };

struct tokenized {
    const char *texts[2];
    th_ids ids;
    int64_t counts[2];
};

struct maker {
    th_dataset *d;
    struct encoder encoder;
    int64_t vocabulary, cut, empty;
    struct unknown_tokens unknown;
    int64_t retired;
    uint64_t fingerprint;
    uint64_t first_release_fingerprint; /* also covers the retired rows */
    struct cursor cursor;
    const struct row *row;
    struct sample *sample;
    struct tokenized *chunk;
};

static int64_t row_of_sample(const th_dataset *d, int64_t index)
{
    return d->ranked ? d->ranked[index].index : selection_row(&d->table.selection, index);
}

static th_status tokenize(void *maker, int64_t place, th_error *error)
{
    const struct maker *m = maker;
    const th_open_tokenizer *tokenizer = m->d->request.tokenizer;
    struct tokenized t = m->chunk[place]; /* its neighbours belong to other threads */
    th_status status = th_ids_reserve(&t.ids, 1) ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < 2 && t.texts[i]; i++) {
        int64_t first = t.ids.count;
        status = tokenizer->table->encode(tokenizer->handle, t.texts[i],
                                          (int64_t)strlen(t.texts[i]), 0, &t.ids, error);
        t.counts[i] = t.ids.count - first;
    }
    m->chunk[place] = t;
    return status;
}

static void add_to_fingerprints(struct maker *m, const void *data, size_t bytes)
{
    if (!m->row->retired)
        m->fingerprint = XXH3_64bits_withSeed(data, bytes, m->fingerprint);
    if (m->d->request.from_first_release)
        m->first_release_fingerprint =
            XXH3_64bits_withSeed(data, bytes, m->first_release_fingerprint);
}

static th_status take_ids(struct maker *m, const struct tokenized *t, struct pair *pair,
                          th_error *error)
{
    const struct row *row = m->row;
    const int32_t *second = t->ids.items + t->counts[0];
    *pair =
        (struct pair){{t->ids.items, is_pair(m->d) ? second : NULL}, {t->counts[0], t->counts[1]}};
    for (int i = 0; i < 2 && t->texts[i]; i++)
        add_to_fingerprints(m, i ? second : t->ids.items, (size_t)t->counts[i] * sizeof(int32_t));
    return check_row_ids(&m->d->request, row->path, row->line, t->ids.items, t->ids.count,
                         m->vocabulary, error);
}

static void truncate_texts(const th_dataset *d, struct pair *pair)
{
    int64_t whole = pair->counts[0], *counts = pair->counts;
    pair_truncate(&d->frame, pair, d->length);
    if (d->task && counts[0] < whole && counts[1] == counts[0] + 1) {
        counts[0]++; /* the Model Zoo gives the odd token to the first text */
        counts[1]--;
    }
}

static th_status label_sample(struct maker *m, th_error *error)
{
    th_dataset *d = m->d;
    float *targets = m->sample->targets;
    int64_t width = targets_width(&d->labels);
    bool single = labels_are(&d->labels, TH_SINGLE_LABEL);
    TH_TRY(targets_encode(&m->encoder, m->row, targets, error));
    m->sample->mismatched = task_is_mismatched(d->task, m->row->path);
    d->results.two_sets |= m->sample->mismatched;
    add_to_fingerprints(m, targets, (size_t)width * sizeof *targets);
    for (int i = 0; d->class_rows && i < width; i++)
        d->class_rows[single ? (int)targets[i] : i] += single || targets[i] != 0;
    return TH_OK;
}

/* One that the model has no class for is new since, and rightly changes the fingerprint. */
static void pass_retired(struct maker *m)
{
    float *targets = m->sample->targets;
    m->retired++;
    if (targets_encode(&m->encoder, m->row, targets, &(th_error){0}) == TH_OK)
        add_to_fingerprints(m, targets, (size_t)targets_width(&m->d->labels) * sizeof *targets);
}

static th_status add_sample(struct maker *m, int64_t index, const struct tokenized *t,
                            th_error *error)
{
    th_dataset *d = m->d;
    struct pair pair = {0};
    TH_TRY(table_row(&d->table, &m->cursor, row_of_sample(d, index), &m->row, error));
    TH_TRY(take_ids(m, t, &pair, error));
    if (m->row->retired) {
        pass_retired(m);
        return TH_OK;
    }
    count_unknown_tokens(d->request.tokenizer, t->ids.items, t->ids.count, &m->unknown);
    truncate_texts(d, &pair);
    m->empty += t->ids.count == 0;
    m->cut += pair.counts[0] + pair.counts[1] < t->ids.count;
    *m->sample =
        (struct sample){m->row->number, {(int32_t)pair.counts[0], (int32_t)pair.counts[1]}};
    if (!d->request.predicting)
        TH_TRY(label_sample(m, error));
    TH_TRY(spool_add(&d->samples.content, m->sample, bytes_before_ids(d), error));
    for (int i = 0; i < 2; i++)
        TH_TRY(spool_add(&d->samples.content, pair.ids[i],
                         pair.counts[i] * (int64_t)sizeof(int32_t), error));
    return records_end(&d->samples, error);
}

static th_status fill_chunk(struct maker *m, int64_t first, int64_t end, th_arena *arena,
                            int64_t *count, th_error *error)
{
    size_t bytes = 0;
    for (*count = 0; *count < th_min(CHUNK_ROWS, end - first) && bytes < CHUNK_BYTES; ++*count) {
        TH_TRY(table_row(&m->d->table, &m->cursor, row_of_sample(m->d, first + *count), &m->row,
                         error));
        struct tokenized *t = &m->chunk[*count];
        *t = (struct tokenized){0};
        for (int i = 0; i < 2 && m->row->texts[i]; i++) {
            size_t size = strlen(m->row->texts[i]) + 1;
            t->texts[i] = th_arena_copy(arena, m->row->texts[i], size);
            bytes += size;
        }
    }
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

/* Adds the samples from `next` on, as many as a chunk holds. */
static th_status add_chunk(struct maker *m, int64_t *next, int64_t end, th_error *error)
{
    th_arena arena = {0};
    int64_t count;
    th_status status = fill_chunk(m, *next, end, &arena, &count, error);
    if (status == TH_OK)
        status = run_in_parallel(m->d->host, count, tokenize, m, error);
    for (int64_t i = 0; i < count; i++) {
        if (status == TH_OK)
            status = add_sample(m, *next + i, &m->chunk[i], error);
        free(m->chunk[i].ids.items);
    }
    *next += count;
    th_arena_free(&arena);
    return status;
}

static th_status report(const struct maker *m, th_data_info *info, th_error *error)
{
    th_dataset *d = m->d;
    bool labelled = !d->request.predicting;
    if (d->samples.count == 0)
        return th_config_fail(error, d->request.params, "data_subset",
                              "gives only rows that are skipped; give it more");
    info->samples = d->samples.count;
    info->fingerprint = m->fingerprint;
    if (m->retired && d->request.from_first_release) {
        info->corrections =
            "rows with no text, a spreadsheet's error or a closing total are skipped";
        info->first_release_fingerprint = m->first_release_fingerprint;
    }
    d->host->log(m->cut && !labelled ? TH_WARNING : TH_INFO,
                 "%s: %s rows for %s; %lld truncated to %lld tokens, %lld without text",
                 th_config_path(d->request.params).text, th_count_text(info->samples).text,
                 d->labels.problem_type, (long long)m->cut, (long long)d->length,
                 (long long)m->empty);
    return check_unknown_tokens(d->host, &d->request, m->unknown, error);
}

th_status samples_make(th_dataset *d, int64_t vocabulary, th_data_info *info, th_error *error)
{
    bool labelled = !d->request.predicting;
    int64_t rows = d->ranked ? d->ranked_count : selection_size(&d->table.selection);
    int64_t outcomes = d->request.training ? 0 : rows;
    struct maker m = {d, .vocabulary = vocabulary};
    if (labelled) {
        TH_TRY(targets_check(&d->survey, &d->labels, error));
        m.encoder = encoder_of(&d->survey, &d->labels);
    }
    if (labelled && !labels_are_numbers(&d->labels))
        d->class_rows = th_arena_alloc(&d->arena, (size_t)d->labels.count * sizeof(int64_t));
    d->results = (struct results){
        &d->labels, th_arena_alloc(&d->arena, (size_t)outcomes * sizeof(struct outcome)), outcomes};
    m.sample = th_arena_alloc(&d->arena, (size_t)bytes_before_ids(d));
    m.chunk = th_arena_alloc(&d->arena, (size_t)th_min(rows, CHUNK_ROWS) * sizeof *m.chunk);
    if (!m.sample || d->arena.failed)
        return th_out_of_memory(error);
    th_status status = TH_OK;
    for (int64_t next = 0; status == TH_OK && next < rows;)
        status = add_chunk(&m, &next, rows, error);
    free(m.cursor.data);
    TH_TRY(status);
    return report(&m, info, error);
}

static struct pair pair_of(const th_dataset *d, const struct sample *s)
{
    const int32_t *ids = (const void *)((const char *)s + bytes_before_ids(d));
    return (struct pair){{ids, is_pair(d) ? ids + s->counts[0] : NULL},
                         {s->counts[0], s->counts[1]}};
}

static void fill_fields(const th_dataset *d, const struct sample *s, void *const *buffers)
{
    pair_write(&d->frame, pair_of(d, s), d->length, d->numbers, buffers);
    void *labels = buffers[d->numbers[LABELS]];
    *(float *)buffers[d->numbers[WEIGHTS]] =
        d->class_weights ? d->class_weights[(int)*s->targets] : 1;
    if (labels_are(&d->labels, TH_SINGLE_LABEL))
        *(int32_t *)labels = (int32_t)*s->targets;
    else
        memcpy(labels, s->targets, (size_t)d->labels.count * sizeof *s->targets);
}

th_status samples_read(const th_dataset *d, int64_t index, int64_t epoch, void *const *buffers,
                       th_error *error)
{
    (void)epoch;
    void *sample = NULL;
    th_status status = records_read(&d->samples, index, &sample, error);
    if (status == TH_OK)
        fill_fields(d, sample, buffers);
    free(sample);
    return status;
}

th_status samples_view(const th_dataset *d, int64_t index, th_arena *arena, th_sample_view *view,
                       th_error *error)
{
    void *record = NULL;
    th_status status = records_read(&d->samples, index, &record, error);
    const struct sample *s = record;
    if (status == TH_OK) {
        view->row = s->row;
        view->target = targets_text(arena, &d->labels, s->targets);
        status = pair_view(&d->frame, pair_of(d, s), arena, view, error);
    }
    free(record);
    return status;
}

/* A failure here comes again when the sample is read, and is reported then. */
int64_t samples_length(const th_dataset *d, int64_t index)
{
    int64_t offset, bytes;
    th_error ignored = {0};
    if (records_locate(&d->samples, index, &offset, &bytes, &ignored) != TH_OK)
        return d->length;
    return pair_overhead(&d->frame, is_pair(d)) +
           (bytes - bytes_before_ids(d)) / (int64_t)sizeof(int32_t);
}

/* Gives an outcome its targets, and room for its logits. */
static th_status prepare_outcome(th_dataset *d, int64_t index, th_error *error)
{
    int64_t offset, bytes, head = bytes_before_ids(d);
    struct sample *sample =
        th_arena_alloc(&d->arena, (size_t)head + (size_t)d->labels.count * sizeof(float));
    if (!sample)
        return th_out_of_memory(error);
    TH_TRY(records_locate(&d->samples, index, &offset, &bytes, error));
    TH_TRY(spool_read(&d->samples.content, offset, head, sample, error));
    d->results.outcomes[index] =
        (struct outcome){sample->targets, sample->targets + targets_width(&d->labels),
                         .mismatched = sample->mismatched};
    return TH_OK;
}

th_status samples_observe(th_dataset *d, int64_t index, const float *logits, int64_t count,
                          th_error *error)
{
    struct outcome *outcome = &d->results.outcomes[index];
    if (count != d->labels.count)
        return th_fail(error, TH_BAD_INPUT, "the model gives %lld outputs for a row, not %d",
                       (long long)count, d->labels.count);
    if (!outcome->logits)
        TH_TRY(prepare_outcome(d, index, error));
    if (outcome->logits)
        memcpy(outcome->logits, logits, (size_t)count * sizeof *logits);
    outcome->observed = true;
    return TH_OK;
}
