/* Building a run's programs, and choosing micro-batches that fit. */
#include "../loader/host.h"
#include "../log.h"
#include "run.h"

#include <trainhost/optimizer.h>

enum program_kind { ACCUMULATE, UPDATE, EVALUATE };

static bool is_split(const struct input *input)
{
    return input->micro_batch_size < input->batch_size;
}

/* A job being built, and which composites it keeps. */
struct builder {
    struct setup *setup;
    th_job *job;
    th_claim_function *claims;
};

static th_status add_program(const struct builder *b, const struct input *input,
                             enum program_kind kind, int64_t tokens, th_error *error)
{
    static const char *const names[] = {"accumulate", "update", "evaluate"};
    struct setup *setup = b->setup;
    th_graph *g = th_graph_create(b->job);
    th_build request = {kind == EVALUATE ? TH_EVALUATE : TH_TRAIN, input->micro_batch_size,
                        tokens ? input->longest : input->length, tokens};
    th_status status = model_build(setup, g, request, error);
    th_gradients gradients = {0};
    if (status == TH_OK && kind != EVALUATE)
        gradients = th_differentiate(g, is_split(input));
    if (status == TH_OK && kind == UPDATE)
        th_optimizer_build(g, setup->optimizer, gradients);
    if (status == TH_OK)
        status = th_finish_program(g, names[kind], b->claims, &setup->device, error);
    th_graph_destroy(g);
    return status;
}

static th_status add_programs(const struct builder *b, struct input *input, th_error *error)
{
    lengths_choose_sizes(input);
    for (struct size *size = input->sizes; size < input->sizes + input->size_count; size++) {
        size->program = size->early_program = b->job->program_count;
        TH_TRY(add_program(b, input, input->training ? UPDATE : EVALUATE, size->tokens, error));
        if (input->training && is_split(input)) {
            size->early_program = b->job->program_count;
            TH_TRY(add_program(b, input, ACCUMULATE, size->tokens, error));
        }
    }
    return TH_OK;
}

static th_status build_job(struct run *run, th_claim_function *claims, th_job **job,
                           th_error *error)
{
    struct setup *setup = &run->setup;
    struct builder b = {setup, *job = th_job_create(), claims};
    if (!b.job)
        return th_out_of_memory(error);
    b.job->copies = run->replicas;
    if (setup->trains)
        TH_TRY(add_programs(&b, &setup->train, error));
    return setup->evaluates ? add_programs(&b, &setup->eval, error) : TH_OK;
}

static bool keeps_all(void *context, const th_node *node)
{
    (void)context, (void)node;
    return true;
}

static th_status dump_if_asked(struct run *run, th_error *error)
{
    if (!th_config_get(run->setup.run, "dump_graph"))
        return TH_OK;
    th_job *unlowered;
    th_status status = build_job(run, keeps_all, &unlowered, error);
    if (status == TH_OK)
        status = dump_graph(run, unlowered, error);
    th_job_destroy(unlowered);
    return status;
}

static bool is_auto(const struct input *input)
{
    return th_config_is(input->params, "micro_batch_size", "auto");
}

/* With `auto`, the fewest equal micro-batches of at most `most` rows. */
static int64_t micro_batch_size(const struct input *input, int64_t most)
{
    int64_t batch = input->batch_size, asked = th_config_integer(input->params, "micro_batch_size");
    if (is_auto(input))
        return th_divide_up(batch, th_divide_up(batch, most));
    return asked ? th_min(asked, batch) : batch;
}

/* A resume keeps the checkpoint's choice, and with it the bits, if that still fits. */
static int64_t earlier_choice(const struct run *run)
{
    const struct checkpoint_facts *facts = &run->source.facts;
    const th_config *input = th_config_get(facts->params, "train_input");
    bool same = run->resumed && th_config_is(input, "micro_batch_size", "auto") &&
                th_config_integer(input, "batch_size") == run->setup.train.batch_size;
    return same ? th_max(1, facts->position.micro_batch_size) : INT32_MAX;
}

static bool fits(const th_compile_report *report)
{
    return report->peak_bytes <= report->limit_bytes;
}

/* Halves the rows of each `auto` input until the job fits, or there is one row left. */
static th_status choose_micro_batches(struct run *run, th_error *error)
{
    struct setup *setup = &run->setup;
    struct input *train = &setup->train, *eval = &setup->eval;
    for (int64_t most = INT32_MAX;;) {
        if (setup->trains)
            train->micro_batch_size = micro_batch_size(train, th_min(most, earlier_choice(run)));
        if (setup->evaluates)
            eval->micro_batch_size = micro_batch_size(eval, most);
        th_job *previous = run->job; /* the backend may hold it until it has compiled the next */
        th_status status = build_job(run, device_claims, &run->job, error);
        if (status == TH_OK) /* now, as the backend may yet refuse the job */
            status = dump_if_asked(run, error);
        bool compiles = status == TH_OK && !th_config_bool(setup->run, "validate_only");
        if (compiles)
            status = device_compile(&setup->device, run->job, &run->report, error);
        if (status != TH_OK)
            device_close(&setup->device);
        th_job_destroy(previous);

        most = th_max(is_auto(train) ? train->micro_batch_size : 0,
                      is_auto(eval) ? eval->micro_batch_size : 0);
        if (status != TH_OK || !compiles || fits(&run->report) || most <= 1)
            return status;
        most = th_divide_up(most, 2);
    }
}

static th_status plan_replicas(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    int wanted = (int)th_config_integer(setup->run, "num_replicas");
    if (th_config_bool(setup->run, "multireplica") &&
        !th_config_written(setup->run, "num_replicas"))
        wanted = -1;
    th_replica_plan plan;
    TH_TRY(device_plan_replicas(&setup->device, wanted, &plan, error));
    if (plan.processes != 1)
        return th_config_fail(error, setup->run, "num_replicas",
                              "backend %s wants %d processes, and trainhost runs one; set it to 1",
                              setup->device.backend->plugin.name, plan.processes);
    run->replicas = plan.copies;
    return TH_OK;
}

static const struct input *main_input(const struct run *run)
{
    return run->setup.trains ? &run->setup.train : &run->setup.eval;
}

static void log_job(const struct run *run)
{
    const struct input *input = main_input(run);
    log_line(
        TH_INFO, "Compiled for %s: %s parameters, batch %lld in micro-batches of %lld, %s of %s",
        run->report.device, th_count_text(th_job_parameters(run->job)).text,
        (long long)input->batch_size, (long long)input->micro_batch_size,
        th_bytes_text(run->report.peak_bytes).text, th_bytes_text(run->report.limit_bytes).text);
    int64_t trained = th_job_trained_parameters(run->job), all = th_job_parameters(run->job);
    if (trained < all && run->setup.trains)
        log_line(TH_INFO, "LoRA trains %s of them (%.2f%%)", th_count_text(trained).text,
                 100 * (double)trained / (double)all);
    for (int i = 0; input->lengths && i < input->size_count; i++)
        log_line(TH_VERBOSE, "Rows are packed into %lld tokens", (long long)input->sizes[i].tokens);
    for (int i = 0; i < run->job->program_count; i++)
        log_line(TH_VERBOSE, "Program %s has %d ops", run->job->programs[i]->name,
                 run->job->programs[i]->node_count);
}

static th_status tell_of_host_ops(const struct run *run, th_error *error)
{
    const struct device *device = &run->setup.device;
    const char *list = "";
    for (int op = 0; op < PRIMITIVES; op++)
        if (device->host_nodes[op])
            list = th_arena_printf(run->setup.arena, "%s%s%s (%lld)", list, *list ? ", " : "",
                                   th_op_name((th_op)op), (long long)device->host_nodes[op]);
    if (!*list)
        return TH_OK;
    log_line(TH_WARNING, "Backend %s declines these nodes of a step, which run on the host: %s",
             device->backend->plugin.name, list);
    return host.attach("Nodes of a step that run on the host",
                       th_arena_printf(run->setup.arena, "<p>%s</p>", list), error);
}

th_status compile_job(struct run *run, th_error *error)
{
    struct setup *setup = &run->setup;
    bool compiles = !th_config_bool(setup->run, "validate_only");
    TH_TRY(plan_replicas(run, error));
    if (th_config_bool(setup->model.params, "mixed_precision"))
        log_line(TH_WARNING, "model.mixed_precision is set, but this trainhost computes in fp32");
    if (compiles)
        log_line(TH_INFO, "Compiling %s for backend %s",
                 th_config_string(setup->model.params, "name"), setup->device.backend->plugin.name);
    TH_TRY(choose_micro_batches(run, error));
    if (th_config_get(setup->run, "dump_graph"))
        log_line(TH_INFO, "Wrote the graph to %s", th_config_string(setup->run, "dump_graph"));
    if (compiles)
        log_job(run);
    return tell_of_host_ops(run, error);
}

th_status check_fit(const th_compile_report *report, th_error *error)
{
    if (fits(report))
        return TH_OK;
    return th_fail(
        error, TH_BAD_INPUT,
        "the job does not fit in memory: it needs %s, and there is %s; make the model "
        "smaller, lower max_sequence_length, or set micro_batch_size to auto if it is not",
        th_bytes_text(report->peak_bytes).text, th_bytes_text(report->limit_bytes).text);
}

th_status write_compile_report(const struct run *run, const char *path, th_error *error)
{
    const th_compile_report *report = &run->report;
    const int64_t *host_nodes = run->setup.device.host_nodes;
    json_t *host_ops = json_object();
    for (int op = 0; op < PRIMITIVES; op++)
        if (host_nodes[op])
            json_object_set_new(host_ops, th_op_name((th_op)op), json_integer(host_nodes[op]));
    json_t *content = json_pack(
        "{s:s, s:s, s:I, s:I, s:b, s:I, s:I, s:I, s:I, s:i, s:o}", "backend",
        run->setup.device.backend->plugin.name, "device", report->device, "parameters",
        (json_int_t)th_job_parameters(run->job), "trained_parameters",
        (json_int_t)th_job_trained_parameters(run->job), "fits", fits(report), "peak_bytes",
        (json_int_t)report->peak_bytes, "state_bytes", (json_int_t)th_job_state_bytes(run->job),
        "limit_bytes", (json_int_t)report->limit_bytes, "micro_batch_size",
        (json_int_t)main_input(run)->micro_batch_size, "replicas", run->replicas, "host_ops",
        host_ops);
    return write_json(path, content, error);
}
