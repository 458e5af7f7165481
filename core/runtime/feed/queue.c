/* Cutting a batch into micro-batches, starting their programs, and adding up their outputs. */
#include "queue.h"

#include "../replicas/replicas.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/random.h>

struct launch {
    th_ticket ticket;
    char *inputs, *outputs;
    bool first, last; /* of its batch */
    struct outcome outcome;
    int64_t *samples; /* of each row, or -1; for a data processor that takes the logits */
    const struct input *observed; /* that processor's input, or null */
};

struct queue {
    const struct settings *settings;
    const struct device *device;
    const th_job *job;
    const th_decoding *decoding;
    struct launch launches[TH_MAX_TICKETS];
    int64_t started, finished;
    double sums[MAX_RESULTS];
    double *expert_load; /* for each process: that of its part of the batch */
    char *logits;        /* for each process: a micro-batch's samples, and then its logits */
};

/* ---- Micro-batches */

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
                    .global_count = batch->global_rows,
                    .prefixes = batch->prefixes};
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
    m->size = smallest_size(input, (double)th_packed_tokens(rows));
    rows->tokens = m->size->tokens;
    m->flops += m->size->flops * (rows->tokens ? 1 : (double)rows->count / (double)rows->slots);
}

bool next_micro_batch(struct micro_batch *m)
{
    th_micro_batch *rows = &m->rows;
    if (m->last)
        return false;
    rows->continues = m->taken++ > 0;
    if (m->cuts) {
        rows->batch.lengths = th_select_cut(m->cuts, m->taken - 1);
        m->last = m->taken == m->cuts->count;
    } else {
        rows->first += rows->slots;
        rows->count = th_max(0, th_min(rows->slots, rows->batch.count - rows->first));
        m->last =
            rows->first + rows->slots >= th_divide_up(rows->batch.global_count, host_group.count);
    }
    choose_size(m);
    return true;
}

/* ---- The queue */

th_status queue_create(const struct inputs *inputs, const struct device *device, const th_job *job,
                       struct queue **queue, th_error *error)
{
    int64_t input_bytes = 0, output_bytes = 0, loads = 0;
    /* The programs for decoding come last, and the scheduler has blocks of its own for them. */
    for (int i = 0; i < job->program_count - inputs->decoding.program_count; i++) {
        if (job->programs[i]->output_count > MAX_RESULTS)
            return th_fail(error, TH_BAD_INPUT, "the model has over %d metrics", MAX_RESULTS);
        input_bytes = th_max(input_bytes, job->programs[i]->input_bytes);
        output_bytes = th_max(output_bytes, job->programs[i]->output_bytes);
        const th_port *load = th_find_output(job->programs[i], TH_EXPERT_LOAD_OUTPUT);
        loads = th_max(loads, load ? th_elements(load->shape) : 0);
    }
    int64_t rows = inputs->eval.micro_batch_size;
    for (const struct input *set = inputs->eval.next; set; set = set->next)
        rows = th_max(rows, set->micro_batch_size);
    struct queue *q = *queue = calloc(1, sizeof *q);
    if (!q)
        return th_out_of_memory(error);
    q->settings = inputs->settings;
    q->device = device;
    q->job = job;
    q->decoding = &inputs->decoding;
    for (struct launch *launch = q->launches; launch < q->launches + TH_MAX_TICKETS; launch++) {
        launch->inputs = th_device_block(input_bytes);
        launch->outputs = th_device_block(output_bytes);
        launch->samples = calloc((size_t)rows + 1, sizeof *launch->samples);
        if (!launch->inputs || !launch->outputs || !launch->samples)
            return th_out_of_memory(error);
    }
    int64_t each = rows * (int64_t)sizeof(int64_t) + output_bytes;
    q->logits = calloc((size_t)host_group.count, (size_t)each + 1);
    q->expert_load = calloc((size_t)(host_group.count * loads) + 1, sizeof *q->expert_load);
    return q->logits && q->expert_load ? TH_OK : th_out_of_memory(error);
}

void queue_free(struct queue *queue)
{
    if (!queue)
        return;
    for (int i = 0; i < TH_MAX_TICKETS; i++) {
        free(queue->launches[i].inputs);
        free(queue->launches[i].outputs);
        free(queue->launches[i].samples);
    }
    free(queue->logits);
    free(queue->expert_load);
    free(queue);
}

/* Every process observes every sample, and so comes to the same scores. */
static th_status observe_logits(const struct queue *q, const struct launch *launch, th_error *error)
{
    const struct input *input = launch->observed;
    const th_port *port = th_find_output(launch->outcome.program, TH_LOGITS_OUTPUT);
    if (!port)
        return th_config_fail(error, input->params, "data_processor",
                              "needs a model with an output named " TH_LOGITS_OUTPUT
                              "; choose another");
    int64_t rows = input->micro_batch_size, width = th_elements(port->shape) / rows;
    int64_t head = rows * (int64_t)sizeof(int64_t), each = head + th_round_up(port->bytes, 8);
    memcpy(q->logits + host_group.rank * each, launch->samples, (size_t)head);
    memcpy(q->logits + host_group.rank * each + head, launch->outputs + port->offset,
           (size_t)port->bytes);
    TH_TRY(replicas_all_reduce(TH_OK, NULL, 0, error));
    TH_TRY(replicas_all_gather(q->logits, each, error));
    for (int rank = 0; rank < host_group.count; rank++) {
        const int64_t *samples = (const void *)(q->logits + rank * each);
        const float *logits = (const void *)(samples + rows);
        for (int64_t row = 0; row < rows && samples[row] >= 0; row++)
            TH_TRY(input->table->observe(input->dataset, samples[row], logits + row * width, width,
                                         error));
    }
    return TH_OK;
}

/* Adds up the processes' parts in the first. */
static th_status sum_expert_load(struct queue *q, struct outcome *outcome, th_error *error)
{
    const th_port *port = th_find_output(outcome->program, TH_EXPERT_LOAD_OUTPUT);
    if (!port)
        return TH_OK;
    int64_t count = th_elements(port->shape), layers = port->shape.dims[0];
    TH_TRY(replicas_all_gather(q->expert_load, count * (int64_t)sizeof *q->expert_load, error));
    for (int64_t i = count; i < host_group.count * count; i++)
        q->expert_load[i % count] += q->expert_load[i];
    outcome->expert_load = (th_expert_load){layers, count / layers, q->expert_load};
    return TH_OK;
}

static void add_expert_load(struct queue *q, const struct launch *launch)
{
    const th_port *port = th_find_output(launch->outcome.program, TH_EXPERT_LOAD_OUTPUT);
    int64_t count = port ? th_elements(port->shape) : 0;
    double *own = q->expert_load + host_group.rank * count;
    for (int64_t i = 0; i < count; i++)
        own[i] = (launch->first ? 0 : own[i]) +
                 th_read_element(port->type, launch->outputs + port->offset, i);
}

static th_status finish_batch(struct queue *q, struct outcome *outcome, th_error *error)
{
    const th_program *program = outcome->program;
    double sums[MAX_RESULTS + 2] = {[MAX_RESULTS] = outcome->flops,
                                    (double)outcome->submission.tokens};
    const th_port *norm =
        th_find_output(program, TH_GRAD_NORM_OUTPUT); /* every rank has all of it */
    for (int i = 0; i < program->output_count; i++)
        sums[i] = program->outputs[i] == norm && !is_chief() ? 0 : q->sums[i];
    memset(q->sums, 0, sizeof q->sums);
    TH_TRY(replicas_all_reduce(TH_OK, sums, TH_COUNT(sums), error));
    outcome->flops = sums[MAX_RESULTS];
    outcome->tokens = (int64_t)sums[MAX_RESULTS + 1];
    for (int i = 0; i < program->output_count; i++) {
        outcome->values[i] = sums[i];
        outcome->grad_norm += program->outputs[i] == norm ? sums[i] : 0;
        outcome->loss += program->outputs[i]->role == TH_ROLE_LOSS ? sums[i] : 0;
    }
    TH_TRY(sum_expert_load(q, outcome, error));
    return outcome->submission.done(outcome->submission.context, outcome, error);
}

static th_status finish_oldest(struct queue *q, th_error *error)
{
    struct launch *launch = &q->launches[q->finished++ % TH_MAX_TICKETS];
    const th_program *program = launch->outcome.program;
    TH_TRY(th_device_wait(q->device, launch->ticket, error));
    if (launch->observed)
        TH_TRY(observe_logits(q, launch, error));
    for (int i = 0; i < program->output_count; i++) {
        float value;
        memcpy(&value, launch->outputs + program->outputs[i]->offset, sizeof value);
        q->sums[i] += value;
    }
    add_expert_load(q, launch);
    return launch->last ? finish_batch(q, &launch->outcome, error) : TH_OK;
}

/* Each result is all-reduced, so the processes must agree on how many to take. */
th_status queue_collect(struct queue *q, bool all, th_error *error)
{
    int64_t end = all ? q->started : q->finished;
    while (end < q->started && th_device_ready(q->device, q->launches[end % TH_MAX_TICKETS].ticket))
        end++;
    double behind[TH_MAX_TICKETS] = {0}; /* the processes that have not finished each */
    for (int64_t launch = end; launch < q->started; launch++)
        behind[launch % TH_MAX_TICKETS] = 1;
    if (!all)
        TH_TRY(replicas_all_reduce(TH_OK, behind, TH_MAX_TICKETS, error));
    while (q->finished < end && behind[q->finished % TH_MAX_TICKETS] == 0)
        TH_TRY(finish_oldest(q, error));
    return TH_OK;
}

static th_status launch_micro_batch(struct queue *q, const struct micro_batch *m,
                                    struct submission submission, th_error *error)
{
    const struct input *input = m->input;
    if (q->started - q->finished == TH_MAX_TICKETS)
        TH_TRY(finish_oldest(q, error));
    struct launch *launch = &q->launches[q->started % TH_MAX_TICKETS];
    launch->first = !m->rows.continues;
    launch->last = m->last;
    int number = launch->last ? m->size->program : m->size->early_program;
    const th_program *program = q->job->programs[number];

    launch->observed =
        !input->training && !has_prompts(input) && input->table->observe ? input : NULL;
    for (int64_t row = 0; launch->observed && row < input->micro_batch_size; row++)
        launch->samples[row] = row < m->rows.count ? m->samples[m->rows.first + row] : -1;
    launch->outcome = (struct outcome){submission, program, submission.rows, .flops = m->flops};
    for (int i = 0; i < program->output_count; i++)
        if (program->outputs[i]->field)
            launch->outcome.weights[i] = th_field_total(&m->rows.batch, program->outputs[i]->field);
    th_fill_inputs(&m->rows, program, launch->inputs);
    if (input->training)
        th_optimizer_feed(q->settings->schedule, program, launch->inputs, submission.when);
    TH_TRY(th_device_start(q->device, number, launch->inputs, launch->outputs, &launch->ticket,
                           error));
    q->started++;
    return TH_OK;
}

th_status queue_submit(struct queue *q, struct micro_batch m, struct submission submission,
                       th_error *error)
{
    while (next_micro_batch(&m))
        TH_TRY(launch_micro_batch(q, &m, submission, error));
    return TH_OK;
}

th_status queue_run_now(struct queue *q, int program, const th_micro_batch *rows,
                        const char **outputs, th_error *error)
{
    const struct launch *idle = q->launches;
    TH_TRY(queue_collect(q, true, error));
    th_fill_inputs(rows, q->job->programs[program], idle->inputs);
    *outputs = idle->outputs;
    return th_device_run(q->device, program, idle->inputs, idle->outputs, error);
}

/* The weights change between calls, so nothing in the KV cache is worth keeping. */
th_status queue_generate(struct queue *q, const th_open_tokenizer *tokenizer,
                         const th_requests *requests, th_arena *arena, th_completion *completions,
                         th_error *error)
{
    th_scheduler *scheduler = NULL;
    th_status status =
        th_scheduler_create(q->device, q->job, q->decoding, tokenizer, &scheduler, error);
    if (status == TH_OK)
        status = th_scheduler_run(scheduler, requests, arena, completions, error);
    th_scheduler_destroy(scheduler);
    return status;
}
