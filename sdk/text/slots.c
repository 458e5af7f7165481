/* Choosing a decoding program, filling its inputs, and keeping count of what each slot holds. */
#include "slots.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/blocks.h>

/* A run reads all the weights, which takes about as long as the arithmetic for so many tokens. */
enum { TOKENS_PER_RUN = 16 };

static const th_program *program_at(const struct slots *s, int number)
{
    return s->job->programs[s->decoding.first_program + number];
}

/* [rows, tokens] */
static const int64_t *size_of(const struct slots *s, int number)
{
    return th_find_input(program_at(s, number), TH_DECODE_TOKEN)->shape.dims;
}

th_status slots_open(struct slots *s, const struct device *device, const th_job *job,
                     const th_decoding *decoding, th_error *error)
{
    *s = (struct slots){device, job, *decoding};
    s->vocabulary = th_elements(th_find_output(program_at(s, 0), TH_DECODE_LOGITS)->shape);
    int64_t input_bytes = 0, output_bytes = 0, count = decoding->slots + decoding->snapshots;
    for (int i = 0; i < decoding->program_count; i++) {
        input_bytes = th_max(input_bytes, program_at(s, i)->input_bytes);
        output_bytes = th_max(output_bytes, program_at(s, i)->output_bytes);
    }
    if (!(s->inputs = th_device_block(input_bytes)) ||
        !(s->outputs = th_device_block(output_bytes)) ||
        !(s->items = calloc((size_t)count, sizeof *s->items)))
        return th_out_of_memory(error);
    s->count = count;
    return TH_OK;
}

void slots_close(struct slots *s)
{
    for (int64_t i = 0; i < s->count; i++)
        free(s->items[i].context.items);
    free(s->items);
    free(s->inputs);
    free(s->outputs);
}

/* ---- Running */

/* Null if the program does not ask for this input. */
static int32_t *input_of(const struct slots *s, int number, const char *name)
{
    const th_port *port = th_find_input(program_at(s, number), name);
    return port ? (int32_t *)(void *)(s->inputs + port->offset) : NULL;
}

static void set_input(const struct slots *s, int number, const char *name, int64_t row,
                      int64_t value)
{
    int32_t *values = input_of(s, number, name);
    if (values)
        values[row] = (int32_t)value;
}

/* A model without slots expects zeros at position 0. The job's other scratch state may be a
 * training's. */
static th_status zero_scratch(const struct slots *s, th_error *error)
{
    static const char zeros[1 << 16];
    const th_program *step = program_at(s, 0);
    for (int i = 0; i < step->buffer_count; i++) {
        if (step->buffers[i]->space != TH_STATE)
            continue;
        int number = (int)step->buffers[i]->position;
        const th_state *state = s->job->states[number];
        for (int64_t done = 0; state->kind == TH_STATE_SCRATCH && done < state->bytes;
             done += (int64_t)sizeof zeros)
            TH_TRY(th_device_write(s->device, number, done,
                                   th_min(sizeof zeros, state->bytes - done), zeros, error));
    }
    return TH_OK;
}

static th_status run(struct slots *s, int number, th_error *error)
{
    s->has_run = true;
    return th_device_run(s->device, s->decoding.first_program + number, s->inputs, s->outputs,
                         error);
}

/* Gives each of these slots so many tokens. The program's other rows stay idle. */
static th_status feed(struct slots *s, int number, const int64_t *rows, int64_t count,
                      int64_t tokens, th_error *error)
{
    if (!s->decoding.has_slots && s->has_run && s->items->fed == 0)
        TH_TRY(zero_scratch(s, error));
    memset(s->inputs, 0, (size_t)program_at(s, number)->input_bytes);
    for (int64_t row = 0; row < count; row++) {
        struct slot *slot = &s->items[rows[row]];
        memcpy(input_of(s, number, TH_DECODE_TOKEN) + row * size_of(s, number)[1],
               slot->context.items + slot->fed, (size_t)tokens * sizeof(int32_t));
        set_input(s, number, TH_DECODE_POSITION, row, slot->fed);
        set_input(s, number, TH_DECODE_SLOT, row, rows[row]);
        set_input(s, number, TH_DECODE_COUNT, row, tokens);
        set_input(s, number, TH_DECODE_LENGTH, row, slot->context.count);
        slot->fed += tokens;
    }
    return run(s, number, error);
}

/* The smallest that holds the tokens, unless its padding would cost more than another run; or else
 * the largest that they fill. That may be the step of one row. */
static int choose_prefill(const struct slots *s, int64_t tokens)
{
    const th_decoding *d = &s->decoding;
    int filled = 0;
    for (int number = d->steps; number < d->steps + d->prefills; number++) {
        int64_t padding = size_of(s, number)[1] - tokens;
        if (padding > 0)
            return d->has_slots && (!filled || padding < TOKENS_PER_RUN) ? number : filled;
        filled = number;
    }
    return filled;
}

th_status slot_prefill(struct slots *s, int64_t slot, int64_t until, th_error *error)
{
    int64_t left = until - s->items[slot].fed;
    int number = choose_prefill(s, left);
    return feed(s, number, &slot, 1, th_min(left, size_of(s, number)[1]), error);
}

th_status slots_step(struct slots *s, const int64_t *rows, int64_t count, const float **logits,
                     th_error *error)
{
    int number = 0;
    while (size_of(s, number)[0] < count)
        number++;
    const th_port *port = th_find_output(program_at(s, number), TH_DECODE_LOGITS);
    *logits = (const void *)(s->outputs + port->offset);
    return feed(s, number, rows, count, 1, error);
}

/* ---- Contexts */

int64_t common_prefix(const int32_t *a, const int32_t *b, int64_t most)
{
    int64_t count = 0;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}

static bool is_long(const struct slots *s, int64_t count)
{
    return s->decoding.cache_valid_length > 0 && count > s->decoding.cache_valid_length;
}

int64_t slot_offer(const struct slots *s, int64_t slot, const int32_t *ids, int64_t count)
{
    const struct slot *held = &s->items[slot];
    if (held->is_long != is_long(s, count))
        return 0;
    int64_t common = common_prefix(held->context.items, ids, th_min(held->fed, count - 1));
    return s->decoding.rewinds || common == held->fed ? common : 0;
}

th_status slot_assign(struct slots *s, int64_t target, int64_t source, const int32_t *ids,
                      int64_t count, th_error *error)
{
    struct slot *slot = &s->items[target];
    int64_t taken = slot_offer(s, source, ids, count);
    slot->fed = slot->context.count = 0;
    if (!th_ids_reserve(&slot->context, count))
        return th_out_of_memory(error);
    memcpy(slot->context.items, ids, (size_t)count * sizeof *ids);
    slot->context.count = count;
    slot->fed = taken;
    slot->is_long = is_long(s, count);
    if (source == target)
        return TH_OK;
    int copy = s->decoding.program_count - 1;
    set_input(s, copy, TH_DECODE_SOURCE, 0, source);
    set_input(s, copy, TH_DECODE_TARGET, 0, target);
    set_input(s, copy, TH_DECODE_POSITION, 0, taken);
    return run(s, copy, error);
}

th_status slot_append(struct slots *s, int64_t number, int32_t token, th_error *error)
{
    struct slot *slot = &s->items[number];
    th_ids *context = &slot->context;
    if (!th_ids_reserve(context, 1))
        return th_out_of_memory(error);
    context->items[context->count++] = token;
    if (context->count > s->decoding.window) {
        int64_t kept = th_divide_up(s->decoding.window, 2);
        memmove(context->items, context->items + context->count - kept,
                (size_t)kept * sizeof *context->items);
        context->count = kept;
        slot->fed = 0;
    }
    if (slot->is_long != is_long(s, context->count)) {
        slot->is_long = !slot->is_long;
        slot->fed = 0;
    }
    return TH_OK;
}
