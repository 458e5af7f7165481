/* The th_step that an objective is given when it takes charge of a batch. Its passes run one
 * micro-batch at a time, and every process then gets their outputs for the whole batch. So does the
 * pass that counts a loss's th_batch_sum. */
#include "step.h"

#include "../replicas/replicas.h"
#include "reference.h"

#include <string.h>

/* An output that the objective has bound, with a part from each process. */
struct gathered {
    const th_port *port;
    char *bound, *parts;
    int64_t row_bytes; /* 0 if it is a sum, as every output is for rollouts */
    int64_t part_bytes;
};

struct outputs {
    struct gathered all[MAX_RESULTS];
    int count;
};

static th_status fail_pass(const struct step *step, int pass, const char *fault, const char *name,
                           th_error *error)
{
    return th_fail(error, TH_FAILED, "the objective %s is faulty: its pass %d %s%s",
                   step->learner->objective->plugin.name, pass, fault, name);
}

static th_status plan_outputs(const th_program *program, const struct micro_batch *m,
                              th_arena *arena, struct outputs *outputs, th_error *error)
{
    const th_micro_batch *rows = &m->rows;
    int64_t most_rows = th_divide_up(rows->batch.global_count, host_group.count);
    for (int i = 0; i < program->output_count; i++) {
        const th_port *port = program->outputs[i];
        struct gathered output = {port, th_bound(rows->bindings, port->name)};
        if (!output.bound)
            continue;
        output.row_bytes = port->axis == TH_PER_SAMPLE && !m->cuts ? port->bytes / rows->slots : 0;
        output.part_bytes =
            th_round_up(output.row_bytes ? most_rows * output.row_bytes : port->bytes, 8);
        if (!(output.parts = th_arena_alloc(arena, (size_t)(host_group.count * output.part_bytes))))
            return th_out_of_memory(error);
        outputs->all[outputs->count++] = output;
    }
    return TH_OK;
}

static void add_floats(void *sums, const void *terms, int64_t bytes)
{
    for (int64_t i = 0; i < bytes / (int64_t)sizeof(float); i++)
        ((float *)sums)[i] += ((const float *)terms)[i];
}

/* Takes one micro-batch's output into this process's part. False if it has no fixed shape. */
static bool take_output(const struct gathered *output, const th_micro_batch *rows,
                        const th_program *program, const char *block)
{
    const th_port *port = th_find_output(program, output->port->name);
    char *part = output->parts + host_group.rank * output->part_bytes;
    if (!port || port->bytes != output->port->bytes || (!output->row_bytes && port->type != TH_F32))
        return false;
    if (!output->row_bytes)
        add_floats(part, block + port->offset, port->bytes);
    else if (rows->count > 0)
        memcpy(part + rows->first * output->row_bytes, block + port->offset,
               (size_t)(rows->count * output->row_bytes));
    return true;
}

static th_status join_parts(const th_step *step, const struct gathered *output, th_error *error)
{
    int64_t row_bytes = output->row_bytes;
    TH_TRY(replicas_all_gather(output->parts, output->part_bytes, error));
    memset(output->bound, 0,
           (size_t)(row_bytes ? step->batch_rows * row_bytes : output->port->bytes));
    for (int rank = 0; rank < host_group.count; rank++) {
        const char *part = output->parts + rank * output->part_bytes;
        int64_t first = first_row_of(rank, step->rows), end = first_row_of(rank + 1, step->rows);
        if (row_bytes)
            memcpy(output->bound + first * row_bytes, part, (size_t)((end - first) * row_bytes));
        else
            add_floats(output->bound, part, output->port->bytes);
    }
    return TH_OK;
}

static th_status run_on_micro_batches(const struct step *step, int pass, struct micro_batch m,
                                      th_arena *arena, th_error *error)
{
    struct outputs outputs = {0};
    const char *block;
    TH_TRY(plan_outputs(step->job->programs[m.input->sizes[0].passes[pass]], &m, arena, &outputs,
                        error));
    while (next_micro_batch(&m)) {
        int number = m.size->passes[pass];
        TH_TRY(queue_run_now(step->queue, number, &m.rows, &block, error));
        for (int i = 0; i < outputs.count; i++)
            if (!take_output(&outputs.all[i], &m.rows, step->job->programs[number], block))
                return fail_pass(step, pass,
                                 "needs a row for each sample, or fp32 of one shape, in ",
                                 outputs.all[i].port->name, error);
    }
    TH_TRY(replicas_all_reduce(TH_OK, NULL, 0, error));
    for (int i = 0; i < outputs.count; i++)
        TH_TRY(join_parts(&step->public, &outputs.all[i], error));
    return TH_OK;
}

/* Every process has the same inputs, and so gets the same outputs. */
static th_status run_once(const struct step *step, int number, struct micro_batch m,
                          th_error *error)
{
    const th_program *program = step->job->programs[number];
    const char *block;
    m.rows.first = m.rows.batch.first = 0;
    TH_TRY(queue_run_now(step->queue, number, &m.rows, &block, error));
    for (int i = 0; i < program->output_count; i++) {
        const th_port *port = program->outputs[i];
        void *bound = th_bound(m.rows.bindings, port->name);
        if (bound)
            memcpy(bound, block + port->offset, (size_t)port->bytes);
    }
    return TH_OK;
}

/* The given bindings, and one for each of the program's outputs. Null if memory has run out. */
static th_binding *bind_outputs(const th_binding *given, const th_program *program, th_arena *arena)
{
    int count = 0;
    while (given && given[count].name)
        count++;
    th_binding *all =
        th_arena_alloc(arena, (size_t)(count + program->output_count + 1) * sizeof *all);
    for (int i = 0; all && i < count; i++)
        all[i] = given[i];
    for (int i = 0; all && i < program->output_count; i++) {
        const th_port *port = program->outputs[i];
        all[count + i] = (th_binding){port->name, th_arena_alloc(arena, (size_t)port->bytes)};
    }
    return arena->failed ? NULL : all;
}

/* The outputs of the counting pass have the names of the inputs that they are for. */
static th_status submit_loss(const struct step *step, struct micro_batch m, th_error *error)
{
    int counter = m.input->sizes[0].passes[0];
    th_arena arena = {0};
    th_status status = TH_OK;
    if (counter) {
        m.rows.bindings = bind_outputs(m.rows.bindings, step->job->programs[counter], &arena);
        status = m.rows.bindings ? run_on_micro_batches(step, 0, m, &arena, error)
                                 : th_out_of_memory(error);
    }
    if (status == TH_OK)
        status = queue_submit(step->queue, m, step->submission, error);
    th_arena_free(&arena);
    return status;
}

static th_status run_pass(const th_step *public, int pass, const th_binding *bindings,
                          th_error *error)
{
    struct step *step = step_of(public);
    struct micro_batch m = step->before_first;
    m.rows.bindings = bindings;
    if (pass < 0 || pass >= th_pass_count(step->learner))
        return fail_pass(step, pass, "is run, but is not declared", "", error);
    if (step->submitted)
        return fail_pass(step, pass, "is run after pass 0", "", error);
    if (m.input->rolls_out && !m.cuts)
        return fail_pass(step, pass, "is run before `replace` has given it samples", "", error);
    const struct size *size = m.input->sizes;
    int number = pass ? size->passes[pass] : size->program;
    const th_port *unfed =
        th_unfed_input(&m.rows, step->job->programs[number], pass == 0 && m.input->training);
    if (unfed)
        return fail_pass(step, pass, "gets nothing for the input ", unfed->name, error);
    if (pass == 0) {
        step->submitted = true;
        return submit_loss(step, m, error);
    }
    if (step->learner->info.passes[pass - 1].once)
        return run_once(step, number, m, error);
    th_arena arena = {0};
    th_status status = run_on_micro_batches(step, pass, m, &arena, error);
    th_arena_free(&arena);
    return status;
}

static void measure(const th_step *public, int metric, double sum, double weight)
{
    struct measure *measures = step_of(public)->submission.measures;
    if (metric < 0 || metric >= MAX_STEP_METRICS)
        return;
    measures[metric].sum += sum;
    measures[metric].weight += weight;
}

static th_status hand_to_objective(struct step *step, th_error *error)
{
    const th_learner *learner = step->learner;
    if (step->before_first.input->rolls_out)
        TH_TRY(offer_rollouts(step, error));
    TH_TRY(learner->objective->step(learner->handle, &step->public, error));
    return step->submitted ? TH_OK : fail_pass(step, 0, "is never run", "", error);
}

th_status step_submit(struct queue *queue, const th_job *job, const struct inputs *inputs,
                      const struct input *input, const struct batch *batch,
                      struct submission submission, th_error *error)
{
    const th_learner *learner = input->learner;
    struct micro_batch m =
        micro_batches_of(input, batch, inputs->settings->seed, submission.number);
    submission.rows = batch->global_rows;
    th_step public = {.purpose = input->training ? TH_TRAIN : TH_EVALUATE,
                      .number = submission.number,
                      .batch_rows = input->batch_size,
                      .rows = batch->global_rows,
                      .run = run_pass,
                      .sequences = input->sequences,
                      .samples = batch->samples,
                      .repeat = submission.repeat,
                      .measure = measure};
    struct step step = {public, &step, queue, job, learner, m, submission};
    if (reference_serves(inputs->reference, input)) {
        const th_binding *kept;
        TH_TRY(reference_bind(inputs->reference, input, batch, &kept, error));
        return run_pass(&step.public, 0, kept, error);
    }
    th_status status = input_needs_step(learner, input, input->micro_batch_size)
                           ? hand_to_objective(&step, error)
                           : submit_loss(&step, m, error);
    th_arena_free(&step.arena);
    return status;
}

th_status step_run_pass(struct queue *queue, const th_job *job, const struct inputs *inputs,
                        const struct input *input, const struct batch *batch, int pass,
                        const th_binding *bindings, th_error *error)
{
    struct step step = {{.batch_rows = input->batch_size, .rows = batch->global_rows},
                        &step,
                        queue,
                        job,
                        inputs->learner,
                        micro_batches_of(input, batch, inputs->settings->seed, 0)};
    return run_pass(&step.public, pass, bindings, error);
}
