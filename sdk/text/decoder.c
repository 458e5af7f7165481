/* Feeding tokens to a model's decoding programs. */
#include <stdlib.h>
#include <string.h>
#include <trainhost/private/decoder.h>

/* The tokens that each program takes. Decoding reads all the weights for each token, so a prompt is
 * prefilled in larger chunks. */
static const int64_t chunks[] = {1, 6, 32};

static th_status compile(th_decoder *d, const th_learner *learner, th_error *error)
{
    th_job *job = d->job;
    for (int i = 0; i < TH_COUNT(chunks) && (i == 0 || chunks[i] < d->window); i++) {
        th_graph *g = th_graph_create(job);
        th_status status = th_build_learner(
            learner, g,
            (th_build){TH_DECODE, 1, d->window, chunks[i], .slots = learner->objective != NULL},
            error);
        if (status == TH_OK)
            status = th_finish_program(g, "decode", th_device_claims, &d->device, error);
        th_graph_destroy(g);
        TH_TRY(status);
    }
    th_compile_report report;
    TH_TRY(th_device_compile(&d->device, job, &report, error));
    if (report.modelled.host_bytes > 0)
        d->host->log(TH_INFO, "This host computes for %s, so the speed is not the device's",
                     report.device);
    return th_check_fit(
        &report, report.modelled.remedy ? report.modelled.remedy : "choose a smaller model", error);
}

th_status th_decoder_open(th_decoder *d, const th_learner *learner, const struct weights *weights,
                          int64_t window, th_error *error)
{
    const th_job *job = d->job = th_job_create();
    if (!job)
        return th_out_of_memory(error);
    d->host = learner->host;
    d->window = window;
    d->cache_valid_length = learner->model.info.cache_valid_length;
    TH_TRY(compile(d, learner, error));
    const th_port *logits = th_find_output(job->programs[0], TH_DECODE_LOGITS);
    if (!logits)
        return th_fail(error, TH_BAD_INPUT, "the model has no output named " TH_DECODE_LOGITS);
    d->vocabulary = th_elements(logits->shape);
    int64_t input_bytes = 0, output_bytes = 0;
    for (int i = 0; i < job->program_count; i++) {
        input_bytes = th_max(input_bytes, job->programs[i]->input_bytes);
        output_bytes = th_max(output_bytes, job->programs[i]->output_bytes);
    }
    if (!(d->inputs = th_device_block(input_bytes)) ||
        !(d->outputs = th_device_block(output_bytes)))
        return th_out_of_memory(error);
    th_built built = {&learner->model, job};
    TH_TRY(th_weights_match(d->host, weights, &built, error));
    TH_TRY(th_device_load(&d->device, error));
    return th_decoder_reload(d, weights, error);
}

void th_decoder_close(th_decoder *d)
{
    th_device_close(&d->device);
    th_job_destroy(d->job);
    free(d->inputs);
    free(d->outputs);
    free(d->context.items);
    *d = (th_decoder){0};
}

static th_status clear_cache(th_decoder *d, th_error *error)
{
    static const char zeros[1 << 16];
    const th_job *job = d->job;
    for (int i = 0; d->fed > 0 && i < job->state_count; i++) {
        const th_state *state = job->states[i];
        for (int64_t done = 0; state->kind == TH_STATE_SCRATCH && done < state->bytes;
             done += (int64_t)sizeof zeros)
            TH_TRY(th_device_write(&d->device, i, done, th_min(sizeof zeros, state->bytes - done),
                                   zeros, error));
    }
    d->fed = 0;
    return TH_OK;
}

th_status th_decoder_reload(th_decoder *d, const struct weights *weights, th_error *error)
{
    d->step = weights->step;
    TH_TRY(clear_cache(d, error));
    return th_weights_load(d->host, weights, &d->device, d->job, error);
}

th_status th_decoder_set(th_decoder *d, const int32_t *ids, int64_t count, th_error *error)
{
    for (int64_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= d->vocabulary)
            return th_fail(
                error, TH_BAD_INPUT,
                "the prompt has the token id %d, past the model's vocabulary of %lld; use "
                "text like the training data",
                ids[i], (long long)d->vocabulary);
    if (d->fed > 0 &&
        (count <= d->fed || memcmp(ids, d->context.items, (size_t)d->fed * sizeof(int32_t)) != 0))
        TH_TRY(clear_cache(d, error));
    d->context.count = 0;
    for (int64_t i = 0; i < count; i++)
        TH_TRY(th_decoder_add(d, ids[i], error));
    return TH_OK;
}

th_status th_decoder_add(th_decoder *d, int32_t token, th_error *error)
{
    if (!th_ids_reserve(&d->context, 1))
        return th_out_of_memory(error);
    d->context.items[d->context.count++] = token;
    return TH_OK;
}

static th_status feed(th_decoder *d, int number, th_error *error)
{
    const struct device *device = &d->device;
    const th_program *program = d->job->programs[number];
    const th_port *tokens = th_find_input(program, TH_DECODE_TOKEN);
    const th_port *position = th_find_input(program, TH_DECODE_POSITION);
    if (!tokens || th_elements(tokens->shape) != chunks[number])
        return th_fail(error, TH_BAD_INPUT, "the model does not take %lld token(s) as asked",
                       (long long)chunks[number]);
    memcpy(d->inputs + tokens->offset, d->context.items + d->fed, (size_t)tokens->bytes);
    if (position)
        memcpy(d->inputs + position->offset, &(int32_t){(int32_t)d->fed}, sizeof(int32_t));
    const th_port *slot = th_find_input(program, TH_DECODE_SLOT);
    const th_port *count = th_find_input(program, TH_DECODE_COUNT);
    if (slot)
        memcpy(d->inputs + slot->offset, &(int32_t){0}, sizeof(int32_t));
    if (count)
        memcpy(d->inputs + count->offset, &(int32_t){(int32_t)chunks[number]}, sizeof(int32_t));
    const th_port *length = th_find_input(program, TH_DECODE_LENGTH);
    if (length)
        memcpy(d->inputs + length->offset, &(int32_t){(int32_t)d->context.count}, sizeof(int32_t));
    d->fed += chunks[number];
    return th_device_run(device, number, d->inputs, d->outputs, error);
}

/* Positions cannot slide, so a context that has overflowed starts again from its last half. */
th_status th_decoder_logits(th_decoder *d, const float **logits, th_error *error)
{
    const th_job *job = d->job;
    th_ids *context = &d->context;
    if (context->count > d->window) {
        int64_t kept = d->fed ? th_divide_up(d->window, 2) : d->window;
        memmove(context->items, context->items + context->count - kept,
                (size_t)kept * sizeof(int32_t));
        context->count = kept;
        TH_TRY(clear_cache(d, error));
    }
    if (d->fed <= d->cache_valid_length && context->count > d->cache_valid_length)
        TH_TRY(clear_cache(d, error));
    for (int number = job->program_count - 1; number >= 0; number--)
        while (d->fed + chunks[number] + (number > 0) <= context->count)
            TH_TRY(feed(d, number, error));
    *logits =
        (const void *)(d->outputs + th_find_output(job->programs[0], TH_DECODE_LOGITS)->offset);
    return TH_OK;
}
