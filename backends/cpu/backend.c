/* The cpu backend's table. The device is the host, so a step has finished when `start` returns. */
#include "../common/synchronous.h"
#include "device.h"

#include <stdlib.h>
#include <trainhost/private/topology.h>

static const th_claim claims[] = {
    NODE_CLAIMS, QUANTIZED_CLAIMS, {TH_OP_OUTPUT_LOSS, LOSS_OPTIONS}, COLLECTIVE_CLAIMS, {0}};

static const th_key keys[] = {
    {"composites", TH_BOOL, 0, "true",
     .help = "False lowers every composite to primitives, and fuses nothing."},
    {"kernels", TH_STRING, 0, "auto", "The instruction set of the kernels.",
     .choices = "auto|avx512|avx2|portable"},
    {"products", TH_STRING, 0, "auto",
     "What multiplies in fp32; auto is OpenBLAS for the portable kernels alone.",
     .choices = "auto|kernels|openblas"},
    {"bf16", TH_STRING, 0, "auto",
     "What multiplies under mixed_precision. emulated rounds as bf16 does, on any processor, and "
     "is slower than fp32.",
     .choices = "auto|amx|avx512|emulated|off"},
    {"memory_gib", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "Plan for this much memory in each process, not its share of 90% of the machine's or "
             "the cgroup's.",
     .maximum = 1 << 30},
    {0},
};

static void describe(char *text, size_t size, const struct team *team)
{
    const struct multiplier *m = team->multiplier;
    bool plain = m == team->kernels->multiplier;
    snprintf(text, size, "%d thread%s, %s kernels%s%s", team->threads,
             team->threads == 1 ? "" : "s", team->kernels->name,
             plain          ? ""
             : m->bits < 24 ? ", bf16 products on "
                            : ", products on ",
             plain ? "" : m->name);
}

static th_status list_devices(th_device_info *devices, int capacity, int *count, th_error *error)
{
    (void)capacity;
    const char *core;
    struct arithmetic best;
    TH_TRY(arithmetic_choose(NULL, &best, error));
    if (best.full == &openblas_multiplier)
        TH_TRY(openblas_load(&core, error));
    struct team team = {best.mixed, best.kernels};
    TH_TRY(parallel_default_threads(&team.threads, error));
    describe(devices->name, sizeof devices->name, &team);
    devices->memory_bytes = th_usable_memory();
    *count = 1;
    return TH_OK;
}

static th_status open_device(const th_host *host, const th_config *params, th_device **device,
                             th_error *error)
{
    th_device opened = {
        .host = host, .params = params, .composites = th_config_bool(params, "composites")};
    TH_TRY(arithmetic_choose(params, &opened.arithmetic, error));
    opened.team.kernels = opened.arithmetic.kernels;
    TH_TRY(parallel_default_threads(&opened.team.threads, error));

    if (!(*device = malloc(sizeof opened)))
        return th_out_of_memory(error);
    **device = opened;
    return TH_OK;
}

static void close_device(th_device *device)
{
    forget_job(device);
    free(device);
}

static bool accepts(th_device *device, const th_node *node)
{
    return device->composites || th_is_primitive(node->op) || th_is_collective(node->op);
}

static void describe_device(th_device *device, th_traits *traits)
{
    traits->mixed_product_bits = device->arithmetic.mixed->bits;
    traits->types |= TH_TYPE_BIT(TH_BF16) | TH_TYPE_BIT(TH_Q8) | TH_TYPE_BIT(TH_NF4);
    traits->traces = true;
    traits->ample_tokens = 2048;
}

static th_status compile(th_device *device, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    TH_TRY(plan_job(device, job, error));
    describe(report->device, sizeof report->device, &device->team);
    report->peak_bytes = planned_bytes(device);
    report->limit_bytes = device->limit_bytes;
    return TH_OK;
}

/* Threads share one NUMA node well, so the best is a process for each. */
static th_status plan_replicas(th_device *device, int wanted, th_replica_plan *plan,
                               th_error *error)
{
    (void)error;
    if (wanted <= 0)
        wanted = (int)th_max(1, th_min(topology_read().numa_count, device->team.threads));
    *plan = (th_replica_plan){wanted, 1};
    return TH_OK;
}

char *synchronous_state(th_device *device, int state)
{
    return device->states[state];
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"CPU", NULL};
    static const th_backend table = {
        {TH_PLUGIN_HEADER(th_backend, TH_PLUGIN_BACKEND), .name = "cpu",
         .summary = "This machine's processor.", .aliases = aliases, .keys = keys},
        .devices = list_devices,
        .open = open_device,
        .close = close_device,
        .compile = compile,
        .load = load_job,
        .start = run_step,
        .wait = synchronous_wait,
        .read_state = synchronous_read,
        .write_state = synchronous_write,
        .plan_replicas = plan_replicas,
        .describe = describe_device,
        .claims = claims,
        .accepts = accepts,
        .ready = synchronous_ready,
        .explain = explain_job,
    };
    return &table.plugin;
}
