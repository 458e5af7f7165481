/* Batching and prefetching. Each worker takes the next batch whole, so their number changes
 * nothing. */
#include "batches.h"

#include "../replicas/replicas.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_WORKERS = 8, SPARE_SLOTS = 3 };

struct slot {
    struct batch batch;
    void **sample; /* the reader's pointers into the batch */
    bool ready;
    th_error error;
};

struct batches {
    const struct input *input;
    const th_host *host;
    th_arena arena;
    struct slot slots[MAX_WORKERS + SPARE_SLOTS];
    int slot_count, worker_count;
    int64_t count;

    pthread_t workers[MAX_WORKERS];
    pthread_mutex_t lock;
    pthread_cond_t changed;
    /* Under the lock. The consumer still holds the slot of the last batch that it took. */
    th_order ordering;
    struct cursor cursor;
    int64_t claimed, taken;
    bool stopping;
};

int64_t first_row_of(int rank, int64_t rows)
{
    return rank * (rows / host_group.count) + th_min(rank, rows % host_group.count);
}

/* Adds to a weights field's total, and checks ids: a backend need not. */
static th_status sum_and_check(const struct input *input, int number, const void *data,
                               int64_t index, double *total, th_error *error)
{
    const th_field *field = &input->fields[number];
    int64_t count = th_elements(field->shape);
    for (int64_t i = 0; field->role == TH_ROLE_WEIGHTS && i < count; i++)
        *total += ((const float *)data)[i];
    for (int64_t i = 0; field->role == TH_ROLE_IDS && i < count; i++) {
        int32_t id = ((const int32_t *)data)[i];
        if (id < 0 || id >= field->limit)
            return th_config_fail(error, input->params, NULL,
                                  "sample %lld has the id %d in %s, and the model takes 0 to %lld; "
                                  "correct the data, or give the model more",
                                  (long long)index, id, field->name, (long long)field->limit - 1);
    }
    return TH_OK;
}

/* Sharing a prefix that differs between the sequences would silently give other results. */
static th_status check_prefix(const struct input *input, const struct batch *batch, int64_t row,
                              th_error *error)
{
    th_rows rows = {input->fields, input->field_count, input->sequences,
                    batch->fields, batch->lengths,     .prefixes = batch->prefixes};
    const th_field *field = batch->prefixes ? th_unshareable_field(&rows, row) : NULL;
    return !field ? TH_OK
                  : th_fail(error, TH_FAILED,
                            "the data processor %s is faulty: in the prefix of sample %lld, %s "
                            "must be the same in every sequence, and 0 if it has weights",
                            input->table->plugin.name, (long long)batch->indices[row], field->name);
}

/* Says which samples this process has of the next batch. */
static void claim(struct batches *b, struct batch *batch)
{
    const struct input *input = b->input;
    if (input_batches(input, b->cursor.offset) == 0)
        b->cursor = (struct cursor){b->cursor.epoch + 1, 0};
    batch->global_rows = th_min(input->batch_size, input->info.samples - b->cursor.offset);
    batch->first = first_row_of(host_group.rank, batch->global_rows);
    batch->rows = first_row_of(host_group.rank + 1, batch->global_rows) - batch->first;
    for (int64_t row = 0; row < batch->global_rows; row++)
        batch->samples[row] =
            th_order_sample(&b->ordering, b->cursor.epoch, b->cursor.offset + row);
    batch->indices = batch->samples + batch->first;
    b->cursor.offset += batch->global_rows;
    batch->next = b->cursor;
}

static th_status fill(const struct input *input, struct batch *batch, void **sample,
                      th_error *error)
{
    for (int f = 0; f < input->field_count; f++)
        batch->totals[f] = 0;
    for (int64_t row = 0; row < batch->rows && !has_prompts(input); row++) {
        int64_t index = batch->indices[row];
        for (int f = 0; f < input->field_count; f++)
            sample[f] = batch->fields[f] + row * th_field_bytes(&input->fields[f]);
        for (int i = 0; input->lengths && i < input->sequences; i++)
            batch->lengths[row * input->sequences + i] = input_sequence_length(input, index, i);
        if (batch->prefixes)
            batch->prefixes[row] = input_prefix_length(input, index);
        TH_TRY(input->table->read(input->dataset, index, batch->next.epoch, sample, error));
        for (int f = 0; f < input->field_count; f++)
            TH_TRY(sum_and_check(input, f, sample[f], index, &batch->totals[f], error));
        TH_TRY(check_prefix(input, batch, row, error));
    }
    return TH_OK;
}

/* If the batch cannot be read, a file that was edited meanwhile is the better explanation. An
 * evaluation's result must not rest on edited files either. */
static th_status read_batch(const struct input *input, struct slot *slot, bool last)
{
    th_error problem = {0}, *error = &slot->error;
    th_status status = fill(input, &slot->batch, slot->sample, &problem);
    TH_TRY(th_watch_check_batch(input->watch, error));
    if (status != TH_OK || (last && !input->training))
        TH_TRY(th_watch_confirm(input->watch, error));
    return status == TH_OK ? TH_OK : th_fail(error, status, "%s", problem.message);
}

static void *prefetch(void *context)
{
    struct batches *b = context;
    b->host->adopt_thread(b->host);
    pthread_mutex_lock(&b->lock);
    while (!b->stopping && b->claimed < b->count) {
        if (b->claimed - b->taken >= b->slot_count - 1) {
            pthread_cond_wait(&b->changed, &b->lock);
            continue;
        }
        struct slot *slot = &b->slots[b->claimed++ % b->slot_count];
        claim(b, &slot->batch);
        bool last = b->claimed == b->count;
        pthread_mutex_unlock(&b->lock);
        th_status status = read_batch(b->input, slot, last);
        pthread_mutex_lock(&b->lock);
        b->stopping |= status != TH_OK;
        slot->ready = true;
        pthread_cond_broadcast(&b->changed);
    }
    pthread_mutex_unlock(&b->lock);
    return NULL;
}

static bool allocate_slots(struct batches *b)
{
    const struct input *input = b->input;
    size_t fields = (size_t)input->field_count;
    int64_t rows = has_prompts(input) ? 0 : th_min(input->share, input->info.samples);
    int64_t global_rows = th_min(input->batch_size, input->info.samples);
    for (struct slot *slot = b->slots; slot < b->slots + b->slot_count; slot++) {
        struct batch *batch = &slot->batch;
        slot->sample = th_arena_alloc(&b->arena, fields * sizeof *slot->sample);
        batch->samples = th_arena_alloc(&b->arena, (size_t)global_rows * sizeof *batch->samples);
        batch->lengths =
            th_arena_alloc(&b->arena, (size_t)(rows * input->sequences) * sizeof *batch->lengths);
        if (shares_prefixes(input))
            batch->prefixes = th_arena_alloc(&b->arena, (size_t)rows * sizeof *batch->prefixes);
        batch->totals = th_arena_alloc(&b->arena, fields * sizeof *batch->totals);
        batch->fields = th_arena_alloc(&b->arena, fields * sizeof *batch->fields);
        for (size_t f = 0; batch->fields && f < fields; f++)
            batch->fields[f] =
                th_arena_alloc(&b->arena, (size_t)(rows * th_field_bytes(&input->fields[f])));
    }
    return !b->arena.failed;
}

static int wanted_workers(const struct input *input)
{
    int64_t asked = input->info.concurrent ? th_config_integer(input->params, "num_workers") : 1;
    return (int)th_max(1, th_min(asked, MAX_WORKERS));
}

th_status batches_start(const struct input *input, struct cursor from, int64_t count,
                        struct batches **batches, th_error *error)
{
    int workers = wanted_workers(input);
    struct batches *b = malloc(sizeof *b);
    if (!b)
        return th_out_of_memory(error);
    *b = (struct batches){.input = input,
                          .host = host(),
                          .slot_count = workers + SPARE_SLOTS,
                          .cursor = from,
                          .count = count,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    b->ordering = input_order(input, &b->arena);
    bool allocated = allocate_slots(b);
    while (allocated && b->worker_count < workers &&
           pthread_create(&b->workers[b->worker_count], NULL, prefetch, b) == 0)
        b->worker_count++;
    if (b->worker_count == 0) {
        batches_stop(b);
        return th_out_of_memory(error);
    }
    *batches = b;
    return TH_OK;
}

th_status batches_next(struct batches *b, const struct batch **batch, th_error *error)
{
    pthread_mutex_lock(&b->lock);
    struct slot *next = &b->slots[b->taken % b->slot_count];
    while (!next->ready)
        pthread_cond_wait(&b->changed, &b->lock);
    th_status status = next->error.status;
    if (status == TH_OK) {
        next->ready = false;
        b->taken++;
    } else {
        th_fail(error, status, "%s", next->error.message);
    }
    pthread_cond_broadcast(&b->changed);
    pthread_mutex_unlock(&b->lock);
    *batch = &next->batch;
    return replicas_all_reduce(status, next->batch.totals, b->input->field_count, error);
}

void batches_stop(struct batches *b)
{
    if (!b)
        return;
    pthread_mutex_lock(&b->lock);
    b->stopping = true;
    pthread_cond_broadcast(&b->changed);
    pthread_mutex_unlock(&b->lock);
    for (int i = 0; i < b->worker_count; i++)
        pthread_join(b->workers[i], NULL);
    th_arena_free(&b->arena);
    free(b);
}
