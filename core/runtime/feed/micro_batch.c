/* Stepping through a batch's micro-batches, and choosing the size of program for each. */
#include "queue.h"

#include "../loader/host.h"

#include <trainhost/random.h>

struct micro_batch micro_batches_of(const struct input *input, const struct batch *batch,
                                    uint64_t seed, int64_t number)
{
    th_rows part = {.fields = input->fields,
                    .field_count = input->field_count,
                    .sequences = input->sequences,
                    .data = batch->fields,
                    .lengths = batch->lengths,
                    .totals = batch->totals,
                    .first = batch->first,
                    .count = batch->rows,
                    .global_count = batch->global_rows};
    th_micro_batch rows = {.batch = part,
                           .first = -input->micro_batch_size,
                           .slots = input->micro_batch_size,
                           .random_key = {(int32_t)th_random_seed(seed), (int32_t)number}};
    return (struct micro_batch){rows, input, batch->indices};
}

static void choose_size(struct micro_batch *m)
{
    const struct input *input = m->input;
    th_micro_batch *rows = &m->rows;
    int64_t tokens = 0;
    for (int64_t i = 0; i < rows->count * input->sequences; i++)
        tokens += rows->batch.lengths[rows->first * input->sequences + i];
    m->size = smallest_size(input, (double)tokens);
    rows->tokens = m->size->tokens;
    m->flops += m->size->flops * (rows->tokens ? 1 : (double)rows->count / (double)rows->slots);
}

bool next_micro_batch(struct micro_batch *m)
{
    th_micro_batch *rows = &m->rows;
    if (m->last)
        return false;
    rows->first += rows->slots;
    rows->count = th_max(0, th_min(rows->slots, rows->batch.count - rows->first));
    m->last = rows->first + rows->slots >= th_divide_up(rows->batch.global_count, host_group.count);
    choose_size(m);
    return true;
}
