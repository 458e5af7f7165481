/* Building a run's programs, and telling what the backend made of them. */
#include "../loader/host.h"
#include "../log.h"
#include "../replicas/replicas.h"
#include "run.h"

#include <string.h>
#include <trainhost/private/optimizer.h>

enum program_kind { ACCUMULATE, UPDATE, EVALUATE };

static bool is_split(const struct input *input)
{
    return input->micro_batch_size < input->share;
}

/* A job being built, and which composites it keeps. */
struct builder {
    struct setup *setup;
    th_job *job;
    th_claim_function *claims;
    bool recomputes;
    th_sharing sharing;
};

static th_status add_program(const struct builder *b, const struct input *input,
                             enum program_kind kind, struct size *size, th_error *error)
{
    static const char *const names[] = {"accumulate", "update", "evaluate"};
    struct setup *setup = b->setup;
    th_graph *g = th_graph_create(b->job);
    th_build request = {kind == EVALUATE ? TH_EVALUATE : TH_TRAIN, input->micro_batch_size,
                        size->tokens ? input->longest : input->length, size->tokens};
    th_status status = model_build(setup, g, request, error);
    th_gradients gradients = {0};
    if (status == TH_OK && kind != EVALUATE)
        gradients = th_differentiate(g, is_split(input));
    if (status == TH_OK)
        size->flops = th_model_flops(g, gradients);
    if (status == TH_OK && kind != EVALUATE && b->recomputes)
        th_recompute(g, gradients);
    if (status == TH_OK && kind == UPDATE)
        status = th_optimizer_build(g, setup->optimizer, &setup->model.info, gradients, b->sharing,
                                    error);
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
        TH_TRY(add_program(b, input, input->training ? UPDATE : EVALUATE, size, error));
        if (input->training && is_split(input)) {
            size->early_program = b->job->program_count;
            TH_TRY(add_program(b, input, ACCUMULATE, size, error));
        }
    }
    return TH_OK;
}

static th_status build_job(struct run *run, bool with_evaluation, th_claim_function *claims,
                           th_sharing sharing, th_job **job, th_error *error)
{
    struct setup *setup = &run->setup;
    struct builder b = {setup, *job = th_job_create(), claims, run->recomputes, sharing};
    if (!b.job)
        return th_out_of_memory(error);
    b.job->copies = run->copies;
    b.job->mixed_precision = th_config_bool(setup->model.params, "mixed_precision");
    if (setup->trains)
        TH_TRY(add_programs(&b, &setup->train, error));
    for (struct input *set = &setup->eval; set && with_evaluation; set = set->next)
        TH_TRY(add_programs(&b, set, error));
    return describe_workload(run, with_evaluation, sharing, b.job, error);
}

static bool keeps_all(void *context, const th_node *node)
{
    (void)context, (void)node;
    return true;
}

static th_status dump_if_asked(struct run *run, bool with_evaluation, th_error *error)
{
    if (!th_config_get(run->setup.run, "dump_graph") || !is_chief())
        return TH_OK;
    th_job *unlowered;
    th_status status = build_job(run, with_evaluation, keeps_all, run->sharing, &unlowered, error);
    if (status == TH_OK)
        status = dump_graph(run, unlowered, error);
    th_job_destroy(unlowered);
    return status;
}

th_status compile_choice(struct run *run, bool with_evaluation, th_error *error)
{
    struct setup *setup = &run->setup;
    th_job *previous = run->job; /* the backend may hold it until it has compiled the next */
    th_status status =
        build_job(run, with_evaluation, device_claims, run->sharing, &run->job, error);
    if (status == TH_OK) /* now, as the backend may yet refuse the job */
        status = dump_if_asked(run, with_evaluation, error);
    if (status == TH_OK && !th_config_bool(setup->run, "validate_only"))
        status = device_compile(&setup->device, run->job, &run->report, error);
    if (status != TH_OK)
        device_close(&setup->device);
    th_job_destroy(previous);
    return status;
}

/* Lowers a choice to the least that any process has made. */
static th_status take_least(th_arena *arena, int64_t *choice, bool *changed, th_error *error)
{
    int64_t *all = th_arena_alloc(arena, (size_t)host_group.count * sizeof *all);
    if (!all)
        return th_out_of_memory(error);
    all[host_group.rank] = *choice;
    TH_TRY(replicas_all_gather(all, sizeof *all, error));
    for (int rank = 0; rank < host_group.count; rank++)
        *choice = th_min(*choice, all[rank]);
    *changed |= *choice != all[host_group.rank];
    return TH_OK;
}

/* All must run as many micro-batches, so all take the most frugal of their choices. */
static th_status agree_on_fit(struct run *run, th_error *error)
{
    struct setup *setup = &run->setup;
    int64_t keeps_activations = !run->recomputes;
    bool changed = false;
    TH_TRY(take_least(setup->arena, &keeps_activations, &changed, error));
    TH_TRY(take_least(setup->arena, &setup->train.micro_batch_size, &changed, error));
    for (struct input *set = &setup->eval; set; set = set->next)
        TH_TRY(take_least(setup->arena, &set->micro_batch_size, &changed, error));
    run->recomputes = !keeps_activations;
    return changed ? compile_choice(run, setup->evaluates, error) : TH_OK;
}

static th_status compile_together(struct run *run, th_error *error)
{
    struct setup *setup = &run->setup;
    setup->train.share = th_divide_up(setup->train.batch_size, run->sharing.count);
    for (struct input *set = &setup->eval; set; set = set->next)
        set->share = th_divide_up(set->batch_size, run->sharing.count);
    TH_TRY(fit_job(run, error));
    if (replicas_joined())
        TH_TRY(agree_on_fit(run, error));
    TH_TRY(find_remedy(run, error));
    run->whole = run->job;
    if (run->sharing.sharding == TH_UNSHARDED)
        return TH_OK;
    return build_job(run, setup->evaluates, keeps_all, TH_ALONE, &run->whole, error);
}

static void log_job(const struct run *run)
{
    const struct input *input = main_input(run);
    int64_t rows = device_rows(&run->setup, input->micro_batch_size);
    log_line(TH_INFO,
             "Compiled for %s: %s parameters, batch %lld in micro-batches of %lld%s%s, %s of %s",
             run->report.device, th_count_text(th_job_parameters(run->job)).text,
             (long long)input->batch_size, (long long)rows,
             rows < input->micro_batch_size ? " a device" : "",
             run->recomputes ? " with recompute" : "", th_bytes_text(run->report.peak_bytes).text,
             th_bytes_text(run->report.limit_bytes).text);
    if (run->sharing.count > 1)
        log_line(TH_INFO, "Each of %d processes takes up to %lld rows of the batch%s",
                 run->sharing.count, (long long)input->share,
                 run->sharing.sharding ? ", and its part of the optimizer" : "");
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

static void tell_of_precision(const struct setup *setup)
{
    const th_config *model = setup->model.params;
    if (setup->device.traits.mixed_product_bits == 24)
        log_line(TH_WARNING, "model.mixed_precision is set, but backend %s computes in fp32 here",
                 setup->device.backend->plugin.name);
    else if (th_config_get(model, "fp16_type") && !th_config_is(model, "fp16_type", "bfloat16"))
        log_line(TH_WARNING, "model.fp16_type is %s, which runs as bfloat16",
                 th_config_string(model, "fp16_type"));
}

th_status compile_job(struct run *run, th_error *error)
{
    struct setup *setup = &run->setup;
    bool compiles = !th_config_bool(setup->run, "validate_only");

    if (th_config_bool(setup->model.params, "mixed_precision"))
        tell_of_precision(setup);
    if (compiles)
        log_line(TH_INFO, "Compiling %s for backend %s",
                 th_config_string(setup->model.params, "name"), setup->device.backend->plugin.name);
    TH_TRY(compile_together(run, error));
    if (th_config_get(setup->run, "dump_graph"))
        log_line(TH_INFO, "Wrote the graph to %s", th_config_string(setup->run, "dump_graph"));
    if (compiles)
        log_job(run);
    return tell_of_host_ops(run, error);
}

/* What is ahead of the run, and what stands in its way. */
static json_t *outlook_json(const struct run *run)
{
    th_error misfit = {0};
    int64_t left = batches_left(run);
    return json_pack("{s:b, s:I, s:o, s:s?, s:o*}", "trains", run->setup.trains, "batch_size",
                     (json_int_t)main_input(run)->batch_size, "batches_left",
                     left < 0 ? json_null() : json_integer(left), "misfit",
                     check_run_fits(run, &misfit) != TH_OK ? misfit.message : NULL, "modelled",
                     is_modelled(&run->report) ? modelled_json(run) : NULL);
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
        "{s:s, s:s, s:I, s:I, s:b, s:I, s:I, s:I, s:I, s:b, s:i, s:o}", "backend",
        run->setup.device.backend->plugin.name, "device", report->device, "parameters",
        (json_int_t)th_job_parameters(run->job), "trained_parameters",
        (json_int_t)th_job_trained_parameters(run->job), "fits", job_fits(report), "peak_bytes",
        (json_int_t)report->peak_bytes, "state_bytes", (json_int_t)th_job_state_bytes(run->job),
        "limit_bytes", (json_int_t)report->limit_bytes, "micro_batch_size",
        (json_int_t)device_rows(&run->setup, main_input(run)->micro_batch_size), "recompute",
        run->recomputes, "replicas",
        run->sharing.count * (report->copies ? report->copies : run->copies), "host_ops", host_ops);
    json_t *outlook = outlook_json(run);
    if (json_object_update(content, outlook) != 0) {
        json_decref(content);
        content = NULL;
    }
    json_decref(outlook);
    return write_json(path, content, error);
}
