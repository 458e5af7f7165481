/* The programs that decode: steps that give each of several rows one token, prefills that give one
 * row many, and the copy of a slot. Idle rows and padding cost arithmetic, so there are several
 * sizes of each. */
#include "../models/decoding.h"

#include <trainhost/blocks.h>
#include <trainhost/private/scheduler.h>

static const int64_t prefill_tokens[] = {16, 32, 64, 128};

struct builder {
    const th_learner *learner;
    struct device device; /* a copy, as the claims take no const */
    th_job *job;
    th_build request;
};

static th_status finish(struct builder *b, th_graph *g, const char *name, th_error *error)
{
    return th_finish_program(g, name, th_device_claims, &b->device, error);
}

static th_status add_program(struct builder *b, int64_t rows, int64_t tokens, th_error *error)
{
    th_build request = b->request;
    request.rows = rows;
    request.tokens = tokens;
    th_graph *g = th_graph_create(b->job);
    th_status status = th_build_learner(b->learner, g, request, error);
    if (status == TH_OK)
        status = finish(b, g, tokens > 1 ? "prefill" : "decode", error);
    th_graph_destroy(g);
    TH_TRY(status);
    const th_program *program = b->job->programs[b->job->program_count - 1];
    const th_port *ids = th_find_input(program, TH_DECODE_TOKEN);
    if (!ids || !th_same_shape(ids->shape, TH_SHAPE(rows, tokens)))
        return th_fail(error, TH_BAD_INPUT, "the model does not take %lld token(s) as asked",
                       (long long)tokens);
    if (tokens == 1 && !th_find_output(program, TH_DECODE_LOGITS))
        return th_fail(error, TH_BAD_INPUT, "the model has no output named " TH_DECODE_LOGITS);
    return TH_OK;
}

static th_status add_copy(struct builder *b, th_error *error)
{
    th_graph *g = th_graph_create(b->job);
    if (!g)
        return th_out_of_memory(error);
    th_build_slot_copy(g);
    th_status status = finish(b, g, "copy_slot", error);
    th_graph_destroy(g);
    return status;
}

/* The answer decides how many slots there are, so this builds in a job of its own. */
static th_status find_if_rewinds(const struct builder *b, bool *rewinds, th_error *error)
{
    th_job *job = th_job_create();
    th_graph *g = th_graph_create(job);
    th_build request = {TH_DECODE, 1, b->request.length, 1, .slots = 1};
    th_status status = th_build_learner(b->learner, g, request, error);
    *rewinds = status == TH_OK && keeps_only_kv_caches(job);
    th_graph_destroy(g);
    th_job_destroy(job);
    return status;
}

/* 1, 4, 16, 32, 48, 64, 96... */
static int64_t next_size(int64_t rows)
{
    bool is_power_of_two = (rows & (rows - 1)) == 0;
    return rows < 16 ? 4 * rows : rows == 16 ? 32 : is_power_of_two ? rows / 2 * 3 : rows / 3 * 4;
}

th_status th_add_decoding_programs(const th_learner *learner, const struct device *device,
                                   th_job *job, th_decoding *d, th_error *error)
{
    struct builder b = {learner, *device, job, {TH_DECODE, .length = d->window}};
    *d = (th_decoding){learner->objective ? d->slots : 1, d->window, job->program_count,
                       .cache_valid_length = learner->model.info.cache_valid_length,
                       .has_slots = learner->objective != NULL};
    if (d->has_slots)
        TH_TRY(find_if_rewinds(&b, &d->rewinds, error));
    d->snapshots = d->slots > 1 && !d->rewinds ? TH_SNAPSHOTS : 0;
    b.request.slots = d->has_slots ? d->slots + d->snapshots : 0;

    for (int64_t rows = 1; rows < d->slots; rows = next_size(rows))
        TH_TRY(add_program(&b, rows, 1, error));
    TH_TRY(add_program(&b, d->slots, 1, error));
    d->steps = job->program_count - d->first_program;
    /* A prompt's last token goes in a step. */
    for (int64_t i = 0, tokens = 1; i < TH_COUNT(prefill_tokens) && tokens < d->window - 1; i++) {
        tokens = th_min(prefill_tokens[i], d->window - 1);
        TH_TRY(add_program(&b, 1, tokens, error));
        d->prefills++;
    }
    if (d->slots > 1)
        TH_TRY(add_copy(&b, error));
    d->program_count = job->program_count - d->first_program;
    return TH_OK;
}
