/* Filling input blocks, starting programs, and adding up their outputs. */
#include "queue.h"

#include "profile.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/optimizer.h>
#include <trainhost/random.h>

struct launch {
    th_ticket ticket;
    char *inputs, *outputs;
    bool last; /* of its batch */
    struct outcome outcome;
    int64_t *observed, observed_count; /* the samples whose logits the data processor takes */
};

struct queue {
    const struct setup *setup;
    const th_job *job;
    struct launch launches[TH_MAX_TICKETS];
    int64_t started, finished;
    double sums[MAX_RESULTS];
};

th_status queue_create(const struct setup *setup, const th_job *job, struct queue **queue,
                       th_error *error)
{
    int64_t input_bytes = 0, output_bytes = 0;
    for (int i = 0; i < job->program_count; i++) {
        if (job->programs[i]->output_count > MAX_RESULTS)
            return th_fail(error, TH_BAD_INPUT, "the model has over %d metrics", MAX_RESULTS);
        input_bytes = th_max(input_bytes, job->programs[i]->input_bytes);
        output_bytes = th_max(output_bytes, job->programs[i]->output_bytes);
    }
    struct queue *q = *queue = calloc(1, sizeof *q);
    if (!q)
        return th_out_of_memory(error);
    q->setup = setup;
    q->job = job;
    for (struct launch *launch = q->launches; launch < q->launches + TH_MAX_TICKETS; launch++) {
        launch->inputs = device_block(input_bytes);
        launch->outputs = device_block(output_bytes);
        launch->observed =
            calloc((size_t)setup->eval.micro_batch_size + 1, sizeof *launch->observed);
        if (!launch->inputs || !launch->outputs || !launch->observed)
            return th_out_of_memory(error);
    }
    return TH_OK;
}

void queue_free(struct queue *queue)
{
    for (int i = 0; queue && i < TH_MAX_TICKETS; i++) {
        free(queue->launches[i].inputs);
        free(queue->launches[i].outputs);
        free(queue->launches[i].observed);
    }
    free(queue);
}

static th_status hand_on_logits(const struct input *input, const struct launch *launch,
                                th_error *error)
{
    const th_port *port = th_find_output(launch->outcome.program, TH_LOGITS_OUTPUT);
    if (!port)
        return th_config_fail(error, input->params, "data_processor",
                              "needs a model with an output named " TH_LOGITS_OUTPUT
                              "; choose another");
    const float *logits = (const void *)(launch->outputs + port->offset);
    int64_t each = th_elements(port->shape) / input->micro_batch_size;
    for (int64_t row = 0; row < launch->observed_count; row++)
        TH_TRY(input->table->observe(input->dataset, launch->observed[row], logits + row * each,
                                     each, error));
    return TH_OK;
}

static th_status finish_oldest(struct queue *q, th_error *error)
{
    struct launch *launch = &q->launches[q->finished++ % TH_MAX_TICKETS];
    struct outcome *outcome = &launch->outcome;
    TH_TRY(device_wait(&q->setup->device, launch->ticket, error));
    if (launch->observed_count > 0)
        TH_TRY(hand_on_logits(&q->setup->eval, launch, error));
    for (int i = 0; i < outcome->program->output_count; i++) {
        const th_port *port = outcome->program->outputs[i];
        float value;
        memcpy(&value, launch->outputs + port->offset, sizeof value);
        outcome->values[i] = q->sums[i] + value;
        q->sums[i] = launch->last ? 0 : outcome->values[i];
        outcome->loss += port->role == TH_ROLE_LOSS ? outcome->values[i] : 0;
    }
    if (launch->last)
        profile_step();
    return launch->last ? outcome->order.done(outcome->order.context, outcome, error) : TH_OK;
}

th_status queue_collect(struct queue *q, bool all, th_error *error)
{
    while (
        q->finished < q->started &&
        (all || device_ready(&q->setup->device, q->launches[q->finished % TH_MAX_TICKETS].ticket)))
        TH_TRY(finish_oldest(q, error));
    return TH_OK;
}

/* -1 for the one field that the data does not give: TH_SAMPLE_WEIGHT. */
static int field_number(const struct input *input, const char *name)
{
    int number = input->field_count - 1;
    while (number >= 0 && strcmp(input->fields[number].name, name) != 0)
        number--;
    return number;
}

static double total_of(const struct input *input, const struct batch *batch, const char *field)
{
    int number = field_number(input, field);
    return number < 0 ? (double)batch->rows : batch->totals[number];
}

/* Rows `first` on of a batch. Rows past its end are padding. */
struct micro_batch {
    const struct input *input;
    const struct batch *batch;
    int64_t first;
    int32_t random_key[2];
    int64_t rows;
    const struct size *size;
    double flops; /* of the batch, up to the end of this */
};

static void choose_size(struct micro_batch *m)
{
    const struct input *input = m->input;
    int64_t tokens = 0;
    m->rows = th_min(input->micro_batch_size, m->batch->rows - m->first);
    for (int64_t row = m->first; row < m->first + m->rows; row++)
        tokens += m->batch->lengths[row];
    m->size = input->sizes + input->size_count - 1;
    while (m->size > input->sizes && m->size->tokens < tokens)
        m->size--;
    double filled = m->size->tokens ? 1 : (double)m->rows / (double)input->micro_batch_size;
    m->flops += filled * m->size->flops;
}

/* A port whose first axis is the packed tokens. What is left of it is padding. */
static void pack_port(const struct micro_batch *m, const th_port *port, int field, char *to)
{
    enum { POSITION_BITS = 17 };
    int64_t each = port->bytes / m->size->tokens;
    bool random = strcmp(port->name, TH_RANDOM_TOKENS_INPUT) == 0;
    memset(to, 0, (size_t)port->bytes);
    for (int64_t row = m->first; row < m->first + m->rows; row++) {
        int64_t length = m->batch->lengths[row];
        if (field >= 0)
            memcpy(to, m->batch->fields[field] + row * field_bytes(&m->input->fields[field]),
                   (size_t)(length * each));
        for (int64_t position = 0; field < 0 && position < length; position++)
            ((uint32_t *)to)[position] = (uint32_t)(position + (random ? row << POSITION_BITS : 0));
        to += length * each;
    }
}

static void describe_rows(const struct micro_batch *m, bool starts, int32_t *to)
{
    for (int64_t row = 0, start = 0; row < m->input->micro_batch_size; row++) {
        int64_t length = row < m->rows ? m->batch->lengths[m->first + row] : 0;
        to[row] = (int32_t)(starts && length ? start : length);
        start += length;
    }
}

static void fill_port(const struct micro_batch *m, const th_port *port, void *to)
{
    int64_t slots = m->input->micro_batch_size, rows = m->rows;
    int field = port->role == TH_ROLE_PLAIN ? -1 : field_number(m->input, port->name);
    if (m->size->tokens && port->shape.rank > 0 && port->shape.dims[0] == m->size->tokens) {
        pack_port(m, port, field, to);
    } else if (field >= 0) {
        int64_t each = field_bytes(&m->input->fields[field]);
        memcpy(to, m->batch->fields[field] + m->first * each, (size_t)(rows * each));
        memset((char *)to + rows * each, 0, (size_t)((slots - rows) * each));
    } else if (port->role == TH_ROLE_WEIGHTS) {
        for (int64_t row = 0; row < slots; row++)
            ((float *)to)[row] = row < rows ? 1 : 0;
    } else if (port->role == TH_ROLE_SHARE) {
        double total = total_of(m->input, m->batch, port->field);
        *(float *)to = total != 0 ? (float)(1 / total) : 0;
    } else if (strcmp(port->name, TH_CONTINUES_INPUT) == 0) {
        *(float *)to = m->first > 0 ? 1 : 0;
    } else if (strcmp(port->name, TH_RANDOM_KEY_INPUT) == 0) {
        memcpy(to, m->random_key, sizeof m->random_key);
    } else if (strcmp(port->name, TH_STARTS_INPUT) == 0 ||
               strcmp(port->name, TH_LENGTHS_INPUT) == 0) {
        describe_rows(m, strcmp(port->name, TH_STARTS_INPUT) == 0, to);
    } else if (strcmp(port->name, TH_RANDOM_ROWS_INPUT) == 0) {
        for (int64_t row = 0; row < port->shape.dims[0]; row++)
            ((int32_t *)to)[row] = (int32_t)(m->first + row);
    }
}

static th_status launch_micro_batch(struct queue *q, const struct micro_batch *m,
                                    struct order order, th_error *error)
{
    const struct input *input = m->input;
    if (q->started - q->finished == TH_MAX_TICKETS)
        TH_TRY(finish_oldest(q, error));
    struct launch *launch = &q->launches[q->started % TH_MAX_TICKETS];
    launch->last = m->first + input->micro_batch_size >= m->batch->rows;
    int number = launch->last ? m->size->program : m->size->early_program;
    const th_program *program = q->job->programs[number];

    launch->observed_count = !input->training && input->table->observe ? m->rows : 0;
    memcpy(launch->observed, m->batch->indices + m->first,
           (size_t)launch->observed_count * sizeof(int64_t));
    launch->outcome = (struct outcome){order, program, m->batch->rows, m->flops};
    for (int i = 0; i < program->output_count; i++)
        if (program->outputs[i]->field)
            launch->outcome.weights[i] = total_of(input, m->batch, program->outputs[i]->field);
    for (int i = 0; i < program->input_count; i++)
        fill_port(m, program->inputs[i], launch->inputs + program->inputs[i]->offset);
    if (input->training)
        th_optimizer_feed(q->setup->optimizer, program, launch->inputs, order.updates_done,
                          order.learning_rate);
    TH_TRY(device_start(&q->setup->device, number, launch->inputs, launch->outputs, &launch->ticket,
                        error));
    q->started++;
    return TH_OK;
}

th_status queue_submit(struct queue *q, const struct input *input, const struct batch *batch,
                       struct order order, th_error *error)
{
    struct micro_batch m = {
        input, batch, 0, {(int32_t)th_random_seed(q->setup->seed), (int32_t)order.number}};
    for (; m.first < batch->rows; m.first += input->micro_batch_size) {
        choose_size(&m);
        TH_TRY(launch_micro_batch(q, &m, order, error));
    }
    return TH_OK;
}
