/* Copying weights from a checkpoint or a device. Two jobs of one model name their weights alike,
 * but may store them in different types. */
#include "internal.h"

#include <stdlib.h>
#include <trainhost/private/restore.h>

th_status th_weights_match(const th_host *host, const struct weights *weights,
                           const th_built *built, th_error *error)
{
    if (weights->checkpoint)
        return th_checkpoint_match(host, weights->checkpoint, built, STATE_MODEL, MATCH_USE, error);
    for (int i = 0; i < built->job->state_count; i++) {
        const th_state *state = built->job->states[i];
        int number = th_find_state(weights->job, state->name);
        if (th_is_own_weight(state) &&
            (number < 0 || !th_same_shape(weights->job->states[number]->shape, state->shape)))
            return th_fail(error, TH_BAD_INPUT, "the run has no weight %s of the shape %s",
                           state->name, th_shape_text(state->shape).text);
    }
    return TH_OK;
}

/* Gives the values that the weight has once it is on a device. */
static void round_to_blocks(th_type type, float *values, int64_t count)
{
    enum { RUN = 1 << 14 };
    th_q8_block blocks[RUN / TH_QUANTIZED_BLOCK]; /* the larger kind */
    for (int64_t done = 0; done < count; done += RUN) {
        th_from_floats(type, values + done, th_min(RUN, count - done), blocks);
        th_to_floats(type, blocks, th_min(RUN, count - done), values + done);
    }
}

static th_status read_from_device(const struct weights *weights, int number, float *values,
                                  th_error *error)
{
    th_type type = weights->job->states[number]->type;
    int64_t total = th_elements(weights->job->states[number]->shape);
    int64_t most = PIECE_BYTES / sizeof *values;
    void *piece = malloc(PIECE_BYTES);
    th_status status = piece ? TH_OK : th_out_of_memory(error);
    for (int64_t done = 0; status == TH_OK && done < total; done += most) {
        int64_t count = th_min(most, total - done);
        status = th_device_read(weights->device, number, th_bytes_of(type, done),
                                th_bytes_of(type, count), piece, error);
        if (status == TH_OK)
            th_to_floats(type, piece, count, values + done);
    }
    free(piece);
    return status;
}

th_status th_weights_read(const struct weights *weights, const th_state *state, float *values,
                          th_error *error)
{
    if (!weights->checkpoint)
        return read_from_device(weights, th_find_state(weights->job, state->name), values, error);
    TH_TRY(th_checkpoint_read_weight(weights->checkpoint, state, 0, values, error));
    if (weights->checkpoint->import && th_is_quantized(state->type))
        round_to_blocks(state->type, values, th_elements(state->shape));
    return TH_OK;
}

static th_status copy_weight(const struct weights *weights, const struct device *device,
                             const th_state *state, int number, th_error *error)
{
    int64_t count = th_elements(state->shape);
    float *values = malloc((size_t)count * sizeof *values);
    void *bytes = malloc((size_t)state->bytes);
    th_status status =
        values && bytes ? th_weights_read(weights, state, values, error) : th_out_of_memory(error);
    if (status == TH_OK) {
        th_from_floats(state->type, values, count, bytes);
        status = th_device_write(device, number, 0, state->bytes, bytes, error);
    }
    free(values);
    free(bytes);
    return status;
}

th_status th_weights_load(const th_host *host, const struct weights *weights,
                          const struct device *device, const th_job *job, th_error *error)
{
    /* Without a checkpoint, this gives the other states their initial values. */
    TH_TRY(th_checkpoint_restore(host, weights->checkpoint, weights->checkpoint ? STATE_MODEL : 0,
                                 device, job, 0, error));
    for (int i = 0; !weights->checkpoint && i < job->state_count; i++)
        if (th_is_own_weight(job->states[i]))
            TH_TRY(copy_weight(weights, device, job->states[i], i, error));
    return TH_OK;
}
