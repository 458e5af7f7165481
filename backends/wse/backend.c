/* The wse backend's table. It simulates a wafer on the host, so a step has finished when `start`
 * returns. */
#include "machine.h"
#include "report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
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

enum { MOST_PES_A_SIDE = 1 << 16, FIRST_FIGURE = 7 };

static const th_key keys[] = {
    {"device", TH_STRING, 0, "cs2", .help = "cs1, cs2, cs3, or a description file."},
    {"execution_strategy", TH_STRING, TH_KEY_INHERITED, "auto",
     "auto takes the faster mode that fits.", .choices = "auto|pipeline|weight_streaming"},
    {"num_csx", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_INHERITED | TH_KEY_COUNTS_DEVICES, "1",
     "Systems that share each batch, in weight streaming.", .maximum = 4096},
    {"parcel_rows", TH_INTEGER, TH_KEY_POSITIVE, "128",
     "Whole samples pass between a pipeline's kernels in parcels of at least this many tokens. "
     "Fewer take less of the wafer's memory, and more of this host's time.",
     .maximum = 1 << 30},
    {"composites", TH_BOOL, 0, "true", .help = "False lowers every composite to primitives."},
    CACHE_KEYS,
    {"columns", TH_INTEGER, .help = "PEs across the wafer.", .maximum = MOST_PES_A_SIDE},
    {"rows", TH_INTEGER, .help = "PEs down the wafer.", .maximum = MOST_PES_A_SIDE},
    {"pe_kib", TH_NUMBER, .help = "A PE's memory.", .maximum = 1 << 18},
    {"clock_mhz", TH_NUMBER, .help = "The clock of the PEs and the fabric."},
    {"lanes_16", TH_NUMBER, .help = "A PE's 16-bit multiply-adds in a cycle."},
    {"lanes_32", TH_NUMBER, .help = "A PE's fp32 multiply-adds in a cycle."},
    {"link_bytes", TH_NUMBER, .help = "What a link between two PEs carries each way in a cycle."},
    {"io_gbit_per_sec", TH_NUMBER, .help = "What enters a system, and what leaves it."},
    {"row_cycles", TH_NUMBER,
     .help = "The least that a pipelined kernel spends on a token, however many PEs it has."},
    {"server_gb", TH_NUMBER, .help = "The weight servers' memory.", .maximum = 1 << 30},
    {"server_gb_per_sec", TH_NUMBER, .help = "What the weight servers read and write."},
    {"product_efficiency", TH_NUMBER, .help = "The share of the lanes' peak that products reach.",
     .maximum = 1},
    {"element_cycles", TH_NUMBER,
     .help = "A lane's cycles for each element that any other op reads or writes."},
    {"launch_us", TH_NUMBER, .help = "The least that a product takes in weight streaming."},
    {0},
};

static const char *const shipped[] = {"cs1", "cs2", "cs3", NULL};
static const struct catalogue catalogue = {shipped, keys + FIRST_FIGURE};
static const th_claim claims[] = {NODE_CLAIMS, {TH_OP_OUTPUT_LOSS, 0}, {0}};

static th_status list_devices(th_device_info *devices, int capacity, int *count, th_error *error)
{
    th_arena arena = {0};
    th_status status = TH_OK;
    for (*count = 0; *count < capacity && shipped[*count] && status == TH_OK; ++*count) {
        struct description description;
        status = description_read(&arena, &catalogue, NULL, shipped[*count], &description, error);
        if (status != TH_OK)
            break;
        struct wafer wafer = wafer_of(description.figures);
        snprintf(devices[*count].name, sizeof devices->name, "simulated %s", shipped[*count]);
        devices[*count].memory_bytes = wafer_bytes(&wafer);
    }
    th_arena_free(&arena);
    return status;
}

static th_status prepare(th_device *d, th_error *error)
{
    const th_config *params = d->params;
    TH_TRY(description_read(&d->arena, &catalogue, params, NULL, &d->description, error));
    d->request =
        (struct request){wafer_of(d->description.figures),
                         th_config_is(params, "execution_strategy", "auto")       ? AUTO
                         : th_config_is(params, "execution_strategy", "pipeline") ? PIPELINE
                                                                                  : STREAMING,
                         (int)th_config_integer(params, "num_csx"), 1,
                         (int)th_config_integer(params, "parcel_rows")};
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

static th_status wait_for(th_device *d, th_ticket ticket, th_error *error)
{
    (void)d, (void)ticket, (void)error;
    return TH_OK;
}

static bool ready(th_device *d, th_ticket ticket)
{
    (void)d, (void)ticket;
    return true;
}

static th_status read_state(th_device *d, int state, int64_t offset, int64_t bytes, void *data,
                            th_error *error)
{
    (void)error;
    memcpy(data, state_address(&d->machine, state) + offset, (size_t)bytes);
    return TH_OK;
}

static th_status write_state(th_device *d, int state, int64_t offset, int64_t bytes,
                             const void *data, th_error *error)
{
    (void)error;
    memcpy(state_address(&d->machine, state) + offset, data, (size_t)bytes);
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"CSX", NULL};
    static const th_backend table = {
        {TH_PLUGIN_HEADER(th_backend, TH_PLUGIN_BACKEND), .name = "wse",
         .summary = "A simulator of a Cerebras-style wafer; it drives no real one.",
         .aliases = aliases, .keys = keys},
        .devices = list_devices,
        .open = open_device,
        .close = close_device,
        .compile = compile,
        .load = load,
        .start = start,
        .wait = wait_for,
        .read_state = read_state,
        .write_state = write_state,
        .plan_replicas = plan_replicas,
        .describe = describe,
        .claims = claims,
        .accepts = accepts,
        .ready = ready,
        .explain = explain,
    };
    return &table.plugin;
}
