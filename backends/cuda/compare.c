/* One case of the check, on the GPU and, lowered, on the SDK's reference. */
#include "cases.h"
#include "device.h"

#include <math.h>
#include <string.h>
#include <trainhost/passes.h>
#include <trainhost/random.h>
#include <trainhost/reference.h>

/* What a run leaves behind. */
struct results {
    void *outputs, **states;
};

struct comparison {
    const struct check_case *c;
    th_arena arena;
    th_job *job, *lowered; /* with the same states and ports */
    void *inputs;
    struct results expected;
    bool has_stale_copy;
};

static bool is_tested(void *context, const th_node *node)
{
    const struct check_case *c = ((const struct comparison *)context)->c;
    for (int i = 0; i < TH_COUNT(c->ops); i++)
        if (node->op == c->ops[i])
            return true;
    return false;
}

static th_status build_job(struct comparison *m, th_claim_function *claims, th_job **job,
                           th_error *error)
{
    th_graph *g = (*job = th_job_create()) ? th_graph_create(*job) : NULL;
    if (!g)
        return th_out_of_memory(error);
    m->c->build(g);
    th_status status = th_finish_program(g, m->c->name, claims, m, error);
    th_graph_destroy(g);
    return status;
}

/* From -1 to 1, or ids. */
static void fill(void *data, th_type type, th_shape shape, const char *name)
{
    float *values = data;
    th_random_uniform((th_random_run){{th_random_stream(name)}}, 0, th_elements(shape), values);
    for (int64_t i = 0; i < th_elements(shape); i++) {
        if (type == TH_I32)
            memcpy(&values[i], &(int32_t){(int32_t)(values[i] * CLASSES)}, sizeof(int32_t));
        else
            values[i] = 2 * values[i] - 1;
    }
}

/* A quantised state is drawn in fp32, so it needs more room than it keeps. */
static void *first_value(struct comparison *m, const th_state *state)
{
    int64_t count = th_elements(state->shape);
    float *values =
        th_arena_alloc(&m->arena, (size_t)th_round_up(count, TH_QUANTIZED_BLOCK) * sizeof *values);
    if (values) {
        fill(values, TH_F32, state->shape, state->name);
        th_from_floats(state->type, values, count, values);
    }
    return values;
}

/* The states have their first values. */
static th_status make_results(struct comparison *m, struct results *r, th_error *error)
{
    r->outputs = th_arena_alloc(&m->arena, (size_t)m->job->programs[0]->output_bytes);
    r->states = th_arena_alloc(&m->arena, (size_t)m->job->state_count * sizeof(void *));
    for (int i = 0; r->states && i < m->job->state_count; i++)
        r->states[i] = first_value(m, m->job->states[i]);
    return m->arena.failed ? th_out_of_memory(error) : TH_OK;
}

static th_status make_inputs(struct comparison *m, th_error *error)
{
    const th_program *program = m->job->programs[0];
    if (!(m->inputs = th_arena_alloc(&m->arena, (size_t)program->input_bytes)))
        return th_out_of_memory(error);
    for (int i = 0; i < program->input_count; i++) {
        const th_port *port = program->inputs[i];
        fill((char *)m->inputs + port->offset, port->type, port->shape, port->name);
    }
    return TH_OK;
}

static th_status run_reference(struct comparison *m, th_error *error)
{
    const th_program *program = m->lowered->programs[0];
    th_plan plan;
    th_status status = th_plan_create(program, sizeof(float), &plan, error);
    th_memory memory = {th_arena_alloc(&m->arena, (size_t)plan.arena_bytes), m->expected.outputs,
                        m->inputs, program->constants, m->expected.states};
    if (status == TH_OK && !memory.arena)
        status = th_out_of_memory(error);
    for (int n = 0; status == TH_OK && n < program->node_count; n++) {
        th_operands at = th_locate(program, &plan, &memory, program->nodes[n]);
        th_reference_run(program->nodes[n], &at);
    }
    th_plan_free(&plan);
    return status;
}

/* Only the next step's matmuls would read a weight's bf16 copy. */
static th_status check_copy(struct comparison *m, th_device *d, int state, const float *weight,
                            th_error *error)
{
    int64_t count = th_elements(m->job->states[state]->shape), bytes = th_bytes_of(TH_BF16, count);
    uint16_t *copy = th_arena_alloc(&m->arena, (size_t)bytes);
    if (!copy)
        return th_out_of_memory(error);
    TH_TRY(read_state(d, d->stores[state].copy, 0, bytes, copy, error));
    for (int64_t i = 0; i < count; i++)
        m->has_stale_copy |= copy[i] != th_float_to_bf16(weight[i]);
    return TH_OK;
}

/* The second run is the one that goes through a CUDA graph. */
static th_status run_twice(struct comparison *m, th_device *d, const struct results *runs,
                           th_error *error)
{
    const th_job *job = m->job;
    TH_TRY(plan_job(d, job, error));
    TH_TRY(load_job(d, error));
    for (const struct results *r = runs; r < runs + 2; r++) {
        for (int i = 0; i < job->state_count; i++)
            TH_TRY(write_state(d, i, 0, job->states[i]->bytes, r->states[i], error));
        th_ticket ticket;
        TH_TRY(start_step(d, 0, m->inputs, r->outputs, &ticket, error));
        TH_TRY(wait_for_step(d, ticket, error));
        for (int i = 0; i < job->state_count; i++) {
            TH_TRY(read_state(d, i, 0, job->states[i]->bytes, r->states[i], error));
            if (d->stores[i].copy)
                TH_TRY(check_copy(m, d, i, r->states[i], error));
        }
    }
    return TH_OK;
}

/* The largest error, as a part of the largest value. Rounding may tip an int8 code either way, so
 * that much is not counted, if it is rare. */
static double deviation(th_type type, th_shape shape, const void *got, const void *expected)
{
    double largest = 0, worst = 0;
    int64_t count = th_elements(shape), tipped = 0;
    for (int64_t i = 0; i < count; i++) {
        double a = th_read_element(type, got, i), b = th_read_element(type, expected, i);
        bool tips = type == TH_Q8 && fabs(a - b) > 1e-4 * fabs(b) && tipped++ <= count / 256;
        double step = tips ? ((const th_q8_block *)got)[i / TH_QUANTIZED_BLOCK].scale / 127 : 0;
        largest = fmax(largest, fabs(b));
        worst = isfinite(a) ? fmax(worst, fabs(a - b) - step) : INFINITY;
    }
    return worst / largest;
}

/* The loss is left out, since its terms may all but cancel. */
static double worst_deviation(const struct comparison *m, struct results got)
{
    const th_program *program = m->job->programs[0];
    double worst = 0;
    for (int i = 0; i < program->output_count; i++) {
        const th_port *port = program->outputs[i];
        if (port->role != TH_ROLE_LOSS)
            worst = fmax(worst, deviation(TH_F32, port->shape, (char *)got.outputs + port->offset,
                                          (char *)m->expected.outputs + port->offset));
    }
    for (int i = 0; i < m->job->state_count; i++) {
        const th_state *state = m->job->states[i];
        worst =
            fmax(worst, deviation(state->type, state->shape, got.states[i], m->expected.states[i]));
    }
    return worst;
}

static void keep_quiet(th_level level, const char *format, ...)
{
    (void)level, (void)format;
}

static bool never(void)
{
    return false;
}

static th_status compare(struct comparison *m, const th_device *model, bool mixed, th_text *wrong,
                         th_error *error)
{
    struct results runs[2];
    for (int i = 0; i < TH_COUNT(runs); i++)
        TH_TRY(make_results(m, &runs[i], error));
    th_host host = {.log = keep_quiet, .profiling = never};
    th_device d = {&host, .choices = model->choices, .gpu = model->gpu};
    d.choices.cudnn = m->c->uses_cudnn;
    d.choices.merges = m->c->uses_merges;
    d.choices.epilogues = m->c->uses_epilogues;
    d.choices.no_flash |= !m->c->uses_flash && !m->c->uses_merges;
    d.choices.no_rope_in_flash = !m->c->uses_rope_in_flash;
    m->job->mixed_precision = mixed;
    th_status status = run_twice(m, &d, runs, error);
    unload_job(&d);
    forget_job(&d);
    TH_TRY(status);

    const char *type = mixed ? "bf16" : "fp32";
    double allowed = mixed ? 4e-2 : d.choices.tf32 ? 1e-2 : 1e-4;
    double off = worst_deviation(m, runs[0]);
    if (off > allowed)
        snprintf(wrong->text, sizeof wrong->text, "in %s, it is off by %.2g of the largest value",
                 type, off);
    else if (memcmp(runs[0].outputs, runs[1].outputs, (size_t)m->job->programs[0]->output_bytes) !=
             0)
        snprintf(wrong->text, sizeof wrong->text, "in %s, two runs differ", type);
    else if (m->has_stale_copy)
        snprintf(wrong->text, sizeof wrong->text, "a weight's bf16 copy differs from it");
    return TH_OK;
}

static th_status run_both(struct comparison *m, const th_device *model, th_text *wrong,
                          th_error *error)
{
    TH_TRY(build_job(m, is_tested, &m->job, error));
    TH_TRY(build_job(m, NULL, &m->lowered, error));
    TH_TRY(make_inputs(m, error));
    TH_TRY(make_results(m, &m->expected, error));
    TH_TRY(run_reference(m, error));
    if (!m->c->uses_cudnn && !m->c->uses_flash)
        TH_TRY(compare(m, model, false, wrong, error));
    return wrong->text[0] ? TH_OK : compare(m, model, true, wrong, error);
}

th_status run_case(const th_device *model, const struct check_case *c, th_text *wrong,
                   th_error *error)
{
    struct comparison m = {c};
    wrong->text[0] = '\0';
    th_status status = run_both(&m, model, wrong, error);
    th_job_destroy(m.job);
    th_job_destroy(m.lowered);
    th_arena_free(&m.arena);
    return status;
}
