/* The wse backend's table. It simulates a wafer on the host, so a step has finished when `start`
 * returns. */
#include "../common/synchronous.h"
#include "machine.h"
#include "report.h"

#include <math.h>
#include <stdlib.h>
#include <trainhost/group.h>

struct th_device {
    const th_host *host;
    const th_config *params;
    th_arena arena;
    struct description description;
    struct request request;
    struct cache cache;
    struct compiled compiled;
    struct history history;
    struct machine machine;
};

static const th_claim claims[] = {NODE_CLAIMS, {TH_OP_OUTPUT_LOSS, LOSS_OPTIONS}, {0}};

static th_status list_devices(th_device_info *devices, int capacity, int *count, th_error *error)
{
    return catalogue_list(&wse_catalogue, devices, capacity, count, error);
}

static th_status prepare(th_device *d, th_error *error)
{
    const th_config *params = d->params;
    TH_TRY(description_read(&d->arena, &wse_catalogue, params, NULL, &d->description, error));
    d->request =
        (struct request){wafer_of(d->description.figures),
                         th_config_is(params, "execution_strategy", "auto")       ? AUTO
                         : th_config_is(params, "execution_strategy", "pipeline") ? PIPELINE
                                                                                  : STREAMING,
                         (int)th_config_integer(params, "num_csx"), 1,
                         (int)th_config_integer(params, "parcel_tokens")};
    if (d->request.mode == PIPELINE && d->request.systems > 1)
        return th_config_fail(error, params, "num_csx",
                              "pipelined mode has one system; set it to 1, or execution_strategy "
                              "to weight_streaming");
    d->cache = cache_open(d->host, params, "fabric");
    return computer_open(&d->machine.computer, d->host, error);
}

static void close_device(th_device *d)
{
    machine_close(&d->machine);
    compiled_free(&d->compiled);
    th_arena_free(&d->arena);
    free(d);
}

static th_status open_device(const th_host *host, const th_config *params, th_device **device,
                             th_error *error)
{
    th_device *d = *device = malloc(sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    *d = (th_device){host, params};
    th_status status = prepare(d, error);
    if (status != TH_OK)
        close_device(d);
    return status;
}

static void describe(th_device *d, th_traits *traits)
{
    traits->mixed_product_bits = d->machine.computer.arithmetic.mixed->bits;
    traits->traces = traits->compares_speed = true;
}

static bool accepts(th_device *d, const th_node *node)
{
    return th_is_primitive(node->op) || th_config_bool(d->params, "composites");
}

static th_status plan_replicas(th_device *d, int wanted, th_replica_plan *plan, th_error *error)
{
    (void)error;
    d->request.replicas = wanted;
    *plan = (th_replica_plan){1, (int)th_max(1, wanted)};
    return TH_OK;
}

static struct account account_of(th_device *d)
{
    return (struct account){&d->description, &d->request, &d->compiled, d->history};
}

/* A job without a workload is quick to place, and not worth a file. */
static th_status compile(th_device *d, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    struct cache_key key = {0};
    cache_mix(&key, &d->description.hash, sizeof d->description.hash);
    compiled_free(&d->compiled);
    TH_TRY(compile_job(&d->request, job, job->workload.duties ? &d->cache : NULL, key, &d->compiled,
                       error));
    if (!isfinite(d->compiled.plan.outcome.seconds))
        return th_config_fail(error, d->params, "device",
                              "the figures of %s give a batch no finite time; check their units",
                              d->description.name);
    d->history.searched |= !d->compiled.cached;
    d->history.most_replicas =
        (int)th_max(d->history.most_replicas, d->compiled.verdict.most_replicas);
    TH_TRY(fill_report(account_of(d), report, error));
    if (!job->workload.duties || !fits(d->compiled.plan.outcome))
        return TH_OK;
    report->modelled.host_bytes = machine_bytes(&d->compiled.plan.layout);
    if (!d->host->group()->dry)
        report->modelled.host_seconds = computer_batch_seconds(&d->machine.computer, job);
    return TH_OK;
}

static th_status explain(th_device *d, th_trace *trace, th_error *error)
{
    return explain_plan(account_of(d), d->host, trace, error);
}

static th_status load(th_device *d, th_error *error)
{
    const struct plan *plan = &d->compiled.plan;
    if (!fits(plan->outcome))
        return th_fail(error, TH_FAILED, "the job needs %s of the simulated %s, which has %s",
                       th_bytes_text(plan->outcome.peak_bytes).text, d->description.name,
                       th_bytes_text(plan->outcome.limit_bytes).text);
    if (d->compiled.flows.job->workload.duties)
        d->host->log(TH_INFO, "Programming the simulated fabric");
    return machine_load(&d->machine, &plan->layout, error);
}

static th_status start(th_device *d, int program, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error)
{
    *ticket = 0;
    return machine_run(&d->machine, program, inputs, outputs, error);
}

char *synchronous_state(th_device *d, int state)
{
    return state_address(&d->machine, state);
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"CSX", NULL};
    static const th_backend table = {
        {TH_PLUGIN_HEADER(th_backend, TH_PLUGIN_BACKEND), .name = "wse",
         .summary = "A simulator of a Cerebras-style wafer; it drives no real one.",
         .aliases = aliases, .keys = wse_keys},
        .devices = list_devices,
        .open = open_device,
        .close = close_device,
        .compile = compile,
        .load = load,
        .start = start,
        .wait = synchronous_wait,
        .read_state = synchronous_read,
        .write_state = synchronous_write,
        .plan_replicas = plan_replicas,
        .describe = describe,
        .claims = claims,
        .accepts = accepts,
        .ready = synchronous_ready,
        .explain = explain,
    };
    return &table.plugin;
}
