/* Looking up, computing and binding the reference's outputs. A sample is known by its content, so
 * its output holds for any order, file, batch size or number of processes. */
#include "reference.h"

#include "../replicas/replicas.h"

#include <stdlib.h>
#include <string.h>

static const th_program *program_of(const struct reference *r, const struct input *input)
{
    return r->job->programs[input->sizes[0].passes[r->pass]];
}

bool reference_serves(const struct reference *r, const struct input *input)
{
    return r && input->sizes[0].passes[r->pass];
}

/* Sets the output's name and size, which must be the same for every input. */
static th_status find_output(struct reference *r, const struct input *input, th_error *error)
{
    const th_program *program = program_of(r, input);
    const th_port *port = program->output_count == 1 ? program->outputs[0] : NULL;
    int64_t bytes = port && port->axis == TH_PER_SAMPLE ? port->bytes / input->micro_batch_size : 0;
    if (!bytes || (r->outputs.value_bytes && r->outputs.value_bytes != bytes))
        return th_fail(error, TH_FAILED,
                       "the objective %s is faulty: its pass %d needs one th_sample_output, with "
                       "the same shape for any data",
                       r->inputs->learner->objective->plugin.name, r->pass);
    r->outputs.value_bytes = bytes;
    r->bindings[0].name = port->name;
    return TH_OK;
}

th_status reference_create(struct inputs *inputs, const struct device *device, const th_job *job,
                           struct queue *queue, th_error *error)
{
    int pass = th_reference_pass(inputs->learner);
    const struct input *first = main_input(inputs);
    while (first && !first->sizes[0].passes[pass]) /* it has an objective of its own */
        first = next_input(inputs, first);
    if (!pass || !first)
        return TH_OK;
    struct reference *r = inputs->reference = malloc(sizeof *r);
    if (!r)
        return th_out_of_memory(error);
    *r = (struct reference){inputs, device, job, queue, pass};
    int64_t rows = 0;
    for (const struct input *input = first; input; input = next_input(inputs, input)) {
        if (!reference_serves(r, input))
            continue;
        TH_TRY(find_output(r, input, error));
        rows = th_max(rows, input->batch_size);
    }
    size_t keys = (size_t)th_round_up(rows, host_group.count) + 1;
    r->keys = th_arena_alloc(&r->arena, keys * sizeof *r->keys);
    r->gathered_keys = th_arena_alloc(&r->arena, keys * sizeof *r->keys);
    r->bindings[0].data = th_arena_alloc(&r->arena, (size_t)(rows * r->outputs.value_bytes) + 1);
    return r->arena.failed ? th_out_of_memory(error) : TH_OK;
}

void reference_free(struct reference *r)
{
    if (!r)
        return;
    th_cache_clear(&r->outputs);
    th_arena_free(&r->arena);
    free(r);
}

static char *output_of(const struct reference *r, int64_t row)
{
    return (char *)r->bindings[0].data + row * r->outputs.value_bytes;
}

/* A sample that is both trained on and evaluated has two keys. Otherwise the rounding of its output
 * would depend on which came first, and so on where the run was stopped. */
th_status reference_look_up(struct reference *r, const struct input *input,
                            const struct batch *batch, bool *known, th_error *error)
{
    th_rows own = micro_batches_of(input, batch, 0, 0).rows.batch;
    int64_t most = th_divide_up(batch->global_rows, host_group.count);
    for (int64_t row = 0; row < batch->rows; row++)
        r->gathered_keys[host_group.rank * most + row] = th_sample_key(&own, row, input->training);
    TH_TRY(replicas_all_gather(r->gathered_keys, most * (int64_t)sizeof *r->keys, error));
    for (int rank = 0; rank < host_group.count; rank++) {
        int64_t first = first_row_of(rank, batch->global_rows);
        memcpy(r->keys + first, r->gathered_keys + rank * most,
               (size_t)(first_row_of(rank + 1, batch->global_rows) - first) * sizeof *r->keys);
    }
    *known = true;
    for (int64_t row = 0; *known && row < batch->global_rows; row++)
        *known = th_cache_find(&r->outputs, r->keys[row]) != NULL;
    return TH_OK;
}

/* The batch runs whole, as its loss will, so that unchanged weights give the same bits in both. */
th_status reference_compute(struct reference *r, const struct input *input,
                            const struct batch *batch, th_error *error)
{
    TH_TRY(step_run_pass(r->queue, r->job, r->inputs, input, batch, r->pass, r->bindings, error));
    for (int64_t row = 0; row < batch->global_rows; row++)
        TH_TRY(th_cache_add(&r->outputs, r->keys[row], output_of(r, row), error));
    return TH_OK;
}

/* ---- Going back to the starting weights for one batch */

enum direction { FROM_DEVICE, TO_DEVICE };

static th_status copy_trained(const struct reference *r, enum direction direction, char *copy,
                              th_error *error)
{
    for (int i = 0; i < r->job->state_count; i++) {
        const th_state *state = r->job->states[i];
        if (state->kind != TH_STATE_WEIGHT)
            continue;
        TH_TRY(direction == TO_DEVICE ? th_device_write(r->device, i, 0, state->bytes, copy, error)
                                      : th_device_read(r->device, i, 0, state->bytes, copy, error));
        copy += state->bytes;
    }
    return TH_OK;
}

th_status reference_hold_weights(struct reference *r, th_error *error)
{
    size_t bytes = 1;
    for (int i = 0; i < r->job->state_count; i++)
        bytes += r->job->states[i]->kind == TH_STATE_WEIGHT ? (size_t)r->job->states[i]->bytes : 0;
    r->starting = th_arena_alloc(&r->arena, bytes);
    r->present = th_arena_alloc(&r->arena, bytes);
    return r->arena.failed ? th_out_of_memory(error)
                           : copy_trained(r, FROM_DEVICE, r->starting, error);
}

/* The present weights go back even after a failure, since the run may yet save them. */
static th_status compute_now(struct reference *r, const struct input *input,
                             const struct batch *batch, th_error *error)
{
    if (!r->starting)
        return th_config_fail(error, input->params, NULL,
                              "has a sample that the reference was not computed for; its "
                              "data_processor must give the same samples each time they are read");
    TH_TRY(queue_collect(r->queue, true, error));
    TH_TRY(copy_trained(r, FROM_DEVICE, r->present, error));
    th_status status = copy_trained(r, TO_DEVICE, r->starting, error);
    if (status == TH_OK)
        status = reference_compute(r, input, batch, error);
    TH_TRY(copy_trained(r, TO_DEVICE, r->present, error));
    return status;
}

th_status reference_bind(struct reference *r, const struct input *input, const struct batch *batch,
                         const th_binding **bindings, th_error *error)
{
    bool known;
    TH_TRY(reference_look_up(r, input, batch, &known, error));
    if (!known)
        TH_TRY(compute_now(r, input, batch, error));
    for (int64_t row = 0; row < batch->global_rows; row++)
        memcpy(output_of(r, row), th_cache_find(&r->outputs, r->keys[row]),
               (size_t)r->outputs.value_bytes);
    *bindings = r->bindings;
    return TH_OK;
}

th_status reference_keep(const struct reference *r, th_error *error)
{
    if (!r)
        return th_keep_reference(host(), (th_saved_reference){0}, error);
    th_arena arena = {0};
    th_saved_reference saved = {r->inputs->learner->objective->plugin.name, r->file.text};
    saved.outputs = th_cache_pack(&r->outputs, &arena, &saved.bytes);
    th_status status =
        saved.outputs ? th_keep_reference(host(), saved, error) : th_out_of_memory(error);
    th_arena_free(&arena);
    return status;
}
