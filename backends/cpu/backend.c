/* The cpu backend's table. The device is the host, so a step has finished when `start` returns. */
#include "../kernels/product.h"
#include "ops.h"
#include "picture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <trainhost/backend.h>
#include <trainhost/reference.h>
#include <trainhost/trace.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

struct th_device {
    const th_host *host;
    const struct kernels *kernels;
    int threads;
    bool composites;
    int64_t limit_bytes;

    const th_job *job;
    th_plan *plans;
    int plan_count;
    int64_t state_bytes, arena_bytes, workspace_bytes;

    void *mapping; /* all the memory: state, then the arena, then the workspace */
    size_t mapping_bytes;
    void **states;
    char *arena;
};

static void run_reference(const struct call *call)
{
    th_reference_run(call->node, &call->at);
}

static const struct {
    op_function *run;
    workspace_function *workspace;
} ops[TH_OP_END] = {
    [TH_OP_COPY] = {run_elementwise},
    [TH_OP_GATHER] = {run_gather},
    [TH_OP_SCATTER_ADD] = {run_scatter_add},
    [TH_OP_MATMUL] = {run_matmul, matmul_workspace},
    [TH_OP_SUM] = {run_reduce},
    [TH_OP_MAX] = {run_reduce},
    [TH_OP_ADD] = {run_elementwise},
    [TH_OP_MUL] = {run_elementwise},
    [TH_OP_DIV] = {run_elementwise},
    [TH_OP_EXP] = {run_elementwise},
    [TH_OP_LOG] = {run_elementwise},
    [TH_OP_SQRT] = {run_elementwise},
    [TH_OP_ERF] = {run_elementwise},
    [TH_OP_LESS] = {run_elementwise},
    [TH_OP_SELECT] = {run_elementwise},
    [TH_OP_RANDOM] = {run_reference}, /* the claimed composites draw their own */
    [TH_OP_LINEAR] = {run_linear},
    [TH_OP_NORM] = {run_norm},
    [TH_OP_NORM_GRADIENT] = {run_norm_gradient, norm_gradient_workspace},
    [TH_OP_ACTIVATION] = {run_activation},
    [TH_OP_ACTIVATION_GRADIENT] = {run_activation},
    [TH_OP_DROPOUT] = {run_dropout},
    [TH_OP_ATTENTION] = {run_attention, attention_workspace},
    [TH_OP_ATTENTION_GRADIENT] = {run_attention, attention_workspace},
    [TH_OP_OUTPUT_LOSS] = {run_output_loss, output_loss_workspace},
    [TH_OP_SUM_SQUARES] = {run_sum_squares, sum_squares_workspace},
    [TH_OP_ADAM] = {run_adam},
    [TH_OP_ROPE] = {run_rope},
};

#define ACTIVATIONS (TH_RELU | TH_GELU | TH_GELU_TANH | TH_SILU | TH_TANH)
#define ATTENTION_OPTIONS                                                                          \
    (TH_ATTENTION_CAUSAL | TH_ATTENTION_DROPOUT | TH_ATTENTION_WINDOW | TH_ATTENTION_PACKED)

static const th_claim claims[] = {
    {TH_OP_LINEAR, 0},
    {TH_OP_NORM, TH_NORM_RMS},
    {TH_OP_NORM_GRADIENT, TH_NORM_RMS},
    {TH_OP_ACTIVATION, ACTIVATIONS},
    {TH_OP_ACTIVATION_GRADIENT, ACTIVATIONS},
    {TH_OP_DROPOUT, 0},
    {TH_OP_ATTENTION, ATTENTION_OPTIONS},
    {TH_OP_ATTENTION_GRADIENT, ATTENTION_OPTIONS},
    {TH_OP_OUTPUT_LOSS, 0},
    {TH_OP_SUM_SQUARES, 0},
    {TH_OP_ADAM, 0},
    {TH_OP_ROPE, 0},
    {0},
};

static const th_key keys[] = {
    {"composites", TH_BOOL, 0, "true", .help = "False lowers every composite to primitives."},
    {"kernels", TH_STRING, 0, "auto", "The instruction set of the kernels other than OpenBLAS's.",
     .choices = "auto|avx512|avx2|portable"},
    {"memory_gib", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "Plan for this much memory, not 90% of the machine's or the cgroup's.",
     .maximum = 1 << 30},
    {0},
};

static void describe(char *text, size_t size, const struct kernels *kernels, int threads)
{
    snprintf(text, size, "%d thread%s, %s kernels", threads, threads == 1 ? "" : "s",
             kernels->name);
}

static th_status list_devices(th_device_info *devices, int capacity, int *count, th_error *error)
{
    const char *core;
    int threads;
    TH_TRY(product_load(&core, error));
    TH_TRY(parallel_default_threads(&threads, error));
    *count = capacity > 0;
    if (*count) {
        describe(devices->name, sizeof devices->name, kernels_named("auto"), threads);
        devices->memory_bytes = th_usable_memory();
    }
    return TH_OK;
}

/* What a job may plan for. A tenth is left for batches, libraries and the system. OpenBLAS also
 * maps 128 MiB for each thread, little of it used, and retries for ever if ulimit -v refuses. */
static th_status find_limit(const th_config *params, int threads, int64_t *limit, th_error *error)
{
    double given = th_config_number(params, "memory_gib");
    *limit = given > 0 ? (int64_t)(given * 0x1p30) : th_usable_memory() / 10 * 9;
    int64_t reserved = (256 + 144 * (int64_t)threads) << 20;
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) != 0 || space.rlim_cur > INT64_MAX)
        return TH_OK;
    *limit = th_min(*limit, (int64_t)space.rlim_cur - reserved);
    if (*limit > 0)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "ulimit -v allows %s, and %d thread(s) alone need %s of address space; raise "
                   "it, or lower OMP_NUM_THREADS",
                   th_bytes_text((int64_t)space.rlim_cur).text, threads,
                   th_bytes_text(reserved).text);
}

static th_status open_device(const th_host *host, const th_config *params, th_device **device,
                             th_error *error)
{
    th_device opened = {.host = host,
                        .kernels = kernels_named(th_config_string(params, "kernels")),
                        .composites = th_config_bool(params, "composites")};
    if (!opened.kernels)
        return th_config_fail(error, params, "kernels", "this processor lacks %s; use auto",
                              th_config_string(params, "kernels"));
    TH_TRY(parallel_default_threads(&opened.threads, error));
    TH_TRY(find_limit(params, opened.threads, &opened.limit_bytes, error));
    if (!(*device = malloc(sizeof opened)))
        return th_out_of_memory(error);
    **device = opened;
    return TH_OK;
}

static void free_plans(th_device *device)
{
    while (device->plan_count > 0)
        th_plan_free(&device->plans[--device->plan_count]);
    free(device->plans);
    device->plans = NULL;
}

static void close_device(th_device *device)
{
    if (device->mapping)
        munmap(device->mapping, device->mapping_bytes);
    free_plans(device);
    free(device->states);
    free(device);
}

static bool accepts(th_device *device, const th_node *node)
{
    return device->composites || th_is_primitive(node->op);
}

static void describe_device(th_device *device, th_traits *traits)
{
    (void)device;
    traits->types |= TH_TYPE_BIT(TH_BF16);
    traits->traces = true;
    traits->ample_tokens = 2048;
}

static int64_t workspace_bytes(const th_device *device, const th_program *program)
{
    int64_t floats = 0;
    for (int n = 0; n < program->node_count; n++) {
        struct call call = {program->nodes[n], .kernels = device->kernels, device->threads};
        if (ops[call.node->op].workspace)
            floats = th_max(floats, ops[call.node->op].workspace(&call));
    }
    return floats * (int64_t)sizeof(float);
}

/* The odd number of extra lines keeps tensors that stream together out of each other's sets. */
static int64_t padded_bytes(const th_state *state)
{
    return th_round_up(state->bytes, CACHE_LINE) + 5 * (int64_t)CACHE_LINE;
}

static th_status compile(th_device *device, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    free_plans(device);
    device->job = job;
    device->state_bytes = device->arena_bytes = device->workspace_bytes = 0;
    if (!(device->plans = calloc((size_t)job->program_count, sizeof *device->plans)))
        return th_out_of_memory(error);
    int longest = 0;
    for (int i = 0; i < job->program_count; i++) {
        const th_program *program = job->programs[i];
        TH_TRY(th_plan_create(program, CACHE_LINE, &device->plans[device->plan_count++], error));
        device->arena_bytes = th_max(device->arena_bytes, device->plans[i].arena_bytes);
        device->workspace_bytes = th_max(device->workspace_bytes, workspace_bytes(device, program));
        longest = program->node_count > job->programs[longest]->node_count ? i : longest;
    }
    for (int i = 0; i < job->state_count; i++)
        device->state_bytes += padded_bytes(job->states[i]);
    describe(report->device, sizeof report->device, device->kernels, device->threads);
    report->peak_bytes = device->state_bytes + device->arena_bytes + device->workspace_bytes;
    report->limit_bytes = device->limit_bytes;
    return attach_memory_picture(device->host, job->programs[longest], &device->plans[longest],
                                 device->state_bytes, error);
}

static th_status load(th_device *device, th_error *error)
{
    const char *core;
    TH_TRY(product_load(&core, error));
    device->host->log(TH_VERBOSE, "OpenBLAS uses its %s kernels", core);
    if (!(device->states = calloc((size_t)device->job->state_count + 1, sizeof(void *))))
        return th_out_of_memory(error);

    int64_t bytes = device->state_bytes + device->arena_bytes + device->workspace_bytes;
    device->mapping_bytes = (size_t)(th_round_up(bytes, HUGE_PAGE) + HUGE_PAGE);
    char *memory = mmap(NULL, device->mapping_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return th_fail(
            error, TH_FAILED,
            "the system refused %s of memory; lower micro_batch_size or the model's size",
            th_bytes_text(bytes).text);
    device->mapping = memory;
    madvise(memory, device->mapping_bytes, MADV_HUGEPAGE); /* only advice: a refusal is harmless */
    memory += -(uintptr_t)memory % HUGE_PAGE;
    for (int i = 0; i < device->job->state_count; i++) {
        device->states[i] = memory;
        memory += padded_bytes(device->job->states[i]);
    }
    device->arena = memory;
    return TH_OK;
}

static th_status start(th_device *device, int number, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error)
{
    (void)error;
    const th_program *program = device->job->programs[number];
    th_memory memory = {device->arena, outputs, inputs, program->constants, device->states};
    struct call call = {.kernels = device->kernels,
                        .threads = device->threads,
                        .workspace = (void *)(device->arena + device->arena_bytes)};
    bool profiling = device->host->profiling();
    for (int n = 0; n < program->node_count; n++) {
        call.node = program->nodes[n];
        call.at = th_locate(program, &device->plans[number], &memory, call.node);
        double began = profiling ? th_seconds() : 0;
        ops[call.node->op].run(&call);
        if (profiling)
            device->host->trace(&(th_span){"cpu", call.node, NULL, began, th_seconds() - began});
    }
    *ticket = 0;
    return TH_OK;
}

static bool ready(th_device *device, th_ticket ticket)
{
    (void)device, (void)ticket;
    return true;
}

static th_status wait_for(th_device *device, th_ticket ticket, th_error *error)
{
    (void)device, (void)ticket, (void)error;
    return TH_OK;
}

static th_status read_state(th_device *device, int state, int64_t offset, int64_t bytes, void *data,
                            th_error *error)
{
    (void)error;
    memcpy(data, (const char *)device->states[state] + offset, (size_t)bytes);
    return TH_OK;
}

static th_status write_state(th_device *device, int state, int64_t offset, int64_t bytes,
                             const void *data, th_error *error)
{
    (void)error;
    memcpy((char *)device->states[state] + offset, data, (size_t)bytes);
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"CPU", NULL};
    static const th_backend table = {
        {TH_PLUGIN_HEADER(th_backend, TH_PLUGIN_BACKEND), .name = "cpu",
         .summary = "This machine's processor, in fp32.", .aliases = aliases, .keys = keys},
        .devices = list_devices,
        .open = open_device,
        .close = close_device,
        .compile = compile,
        .load = load,
        .start = start,
        .wait = wait_for,
        .read_state = read_state,
        .write_state = write_state,
        .describe = describe_device,
        .claims = claims,
        .accepts = accepts,
        .ready = ready,
    };
    return &table.plugin;
}
