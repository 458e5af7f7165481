/* The cpu backend's table. The device is the host, so a step has finished when `start` returns. */
#include "../nodes/arithmetic.h"
#include "../nodes/nodes.h"
#include "fuse.h"
#include "picture.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <trainhost/backend.h>
#include <trainhost/files.h>
#include <trainhost/group.h>
#include <trainhost/trace.h>

#define NODES "/sys/devices/system/node/node"

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

struct th_device {
    const th_host *host;
    struct arithmetic arithmetic;
    struct team team;
    bool composites;
    const th_config *params;
    int64_t limit_bytes;

    const th_job *job;
    th_arena fused;
    const th_program **programs; /* the job's, fused */
    th_plan *plans;
    int plan_count;
    int64_t state_bytes, arena_bytes, workspace_bytes; /* with one thread */
    int64_t team_bytes,
        packed_bytes; /* the workspace with all of them, and their packed operands */

    void *mapping; /* all the memory: packed operands, state, the arena, and the workspace */
    size_t mapping_bytes;
    void **states;
    char *arena;
};

static const th_claim claims[] = {NODE_CLAIMS, {TH_OP_OUTPUT_LOSS, 0}, COLLECTIVE_CLAIMS, {0}};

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

/* What a job may plan for. A tenth is left for batches, libraries and the system. OpenBLAS also
 * maps 128 MiB for each thread, little of it used, and retries for ever if ulimit -v refuses. */
static th_status find_limit(th_device *device, th_error *error)
{
    int threads = device->team.threads;
    int64_t *limit = &device->limit_bytes;
    double given = th_config_number(device->params, "memory_gib");
    *limit = given > 0 ? (int64_t)(given * 0x1p30)
                       : th_usable_memory() / 10 * 9 / device->host->group()->local_count;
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

static void free_plans(th_device *device)
{
    while (device->plan_count > 0)
        th_plan_free(&device->plans[--device->plan_count]);
    th_arena_free(&device->fused);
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
    return device->composites || th_is_primitive(node->op) || th_is_collective(node->op);
}

static void describe_device(th_device *device, th_traits *traits)
{
    traits->mixed_product_bits = device->arithmetic.mixed->bits;
    traits->types |= TH_TYPE_BIT(TH_BF16);
    traits->traces = true;
    traits->ample_tokens = 2048;
}

static int64_t workspace_bytes(const th_device *device, const th_program *program, int threads)
{
    int64_t floats = 0;
    for (int n = 0; n < program->node_count; n++) {
        struct call call = {program->nodes[n], .kernels = device->team.kernels, threads};
        floats = th_max(floats, node_workspace(&call));
    }
    return floats * (int64_t)sizeof(float);
}

/* The odd number of extra lines keeps tensors that stream together out of each other's sets. */
static int64_t padded_bytes(const th_state *state)
{
    return th_round_up(state->bytes, CACHE_LINE) + 5 * (int64_t)CACHE_LINE;
}

/* Further threads' workspace, and all their room for packing, come out of the tenth that is left
 * over. So the thread count never sways the choice of a micro-batch, and with it the bits. */
static int64_t planned_bytes(const th_device *device)
{
    return device->state_bytes + device->arena_bytes + device->workspace_bytes;
}

static th_status plan_program(th_device *device, const th_program *program, th_error *error)
{
    if (device->composites && !(program = fuse_program(&device->fused, program)))
        return th_out_of_memory(error);
    device->programs[device->plan_count] = program;
    th_plan *plan = &device->plans[device->plan_count++];
    TH_TRY(th_plan_create(program, CACHE_LINE, plan, error));
    device->arena_bytes = th_max(device->arena_bytes, plan->arena_bytes);
    device->workspace_bytes = th_max(device->workspace_bytes, workspace_bytes(device, program, 1));
    device->team_bytes =
        th_max(device->team_bytes, workspace_bytes(device, program, device->team.threads));
    return TH_OK;
}

static th_status compile(th_device *device, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    free_plans(device);
    TH_TRY(find_limit(device, error));
    device->job = job;
    device->state_bytes = device->arena_bytes = device->workspace_bytes = device->team_bytes = 0;
    size_t count = (size_t)job->program_count;
    device->programs = th_arena_alloc(&device->fused, count * sizeof(th_program *));
    device->plans = th_arena_alloc(&device->fused, count * sizeof *device->plans);
    if (device->fused.failed)
        return th_out_of_memory(error);
    int longest = 0;
    for (int i = 0; i < job->program_count; i++) {
        TH_TRY(plan_program(device, job->programs[i], error));
        longest = job->programs[i]->node_count > job->programs[longest]->node_count ? i : longest;
    }
    for (int i = 0; i < job->state_count; i++)
        device->state_bytes += padded_bytes(job->states[i]);
    const struct arithmetic *a = &device->arithmetic;
    device->team.multiplier = job->mixed_precision ? a->mixed : a->full;
    device->packed_bytes = device->team.threads * (int64_t)sizeof(float) *
                           th_max(product_room(a->full), product_room(device->team.multiplier));
    describe(report->device, sizeof report->device, &device->team);
    report->peak_bytes = planned_bytes(device);
    report->limit_bytes = device->limit_bytes;
    if (job->program_count == 0)
        return TH_OK;
    return attach_memory_picture(device->host, device->programs[longest], &device->plans[longest],
                                 device->state_bytes, error);
}

static th_status load(th_device *device, th_error *error)
{
    TH_TRY(arithmetic_load(&device->arithmetic, &device->team.multiplier, device->host, error));
    if (!(device->states = calloc((size_t)device->job->state_count + 1, sizeof(void *))))
        return th_out_of_memory(error);

    int64_t bytes =
        device->packed_bytes + device->state_bytes + device->arena_bytes + device->team_bytes;
    if (bytes > device->limit_bytes && planned_bytes(device) <= device->limit_bytes)
        device->host->log(TH_WARNING,
                          "With %d threads the job takes %s, past the limit of %s; a lower "
                          "OMP_NUM_THREADS takes less",
                          device->team.threads, th_bytes_text(bytes).text,
                          th_bytes_text(device->limit_bytes).text);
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
    device->team.packed = (void *)memory;
    memory += device->packed_bytes;
    for (int i = 0; i < device->job->state_count; i++) {
        device->states[i] = memory;
        memory += padded_bytes(device->job->states[i]);
    }
    device->arena = memory;
    return TH_OK;
}

static th_status await_peers(const th_device *device, int left, th_error *error)
{
    double began = th_seconds();
    TH_TRY(device->host->group()->wait(left, error));
    device->host->trace(&(th_span){"cpu", NULL, "waiting for peers", began, th_seconds() - began});
    return TH_OK;
}

/* Collectives go on behind the nodes that follow them, until one needs their results. */
static th_status start(th_device *device, int number, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error)
{
    const th_program *program = device->programs[number];
    const th_plan *plan = &device->plans[number];
    th_memory memory = {device->arena, outputs, inputs, program->constants, device->states};
    struct call call = {.kernels = device->team.kernels,
                        .threads = device->team.threads,
                        .team = &device->team,
                        .workspace = (void *)(device->arena + device->arena_bytes)};
    bool profiling = device->host->profiling();
    int sent = 0, finished = 0;
    for (int n = 0; n < program->node_count; n++) {
        if (plan->awaits[n] > finished)
            TH_TRY(await_peers(device, sent - (finished = plan->awaits[n]), error));
        call.node = program->nodes[n];
        call.at = th_locate(program, plan, &memory, call.node);
        double began = profiling ? th_seconds() : 0;
        if (th_is_collective(call.node->op)) {
            TH_TRY(device->host->group()->send(call.node, &call.at, th_ends_bucket(program, n),
                                               error));
            sent++;
            continue;
        }
        run_node(&call);
        if (profiling)
            device->host->trace(
                &(th_span){"cpu", call.node, fused_name(call.node), began, th_seconds() - began});
    }
    *ticket = 0;
    return sent > finished ? await_peers(device, 0, error) : TH_OK;
}

/* Those with a core that this process may use. */
static int count_memory_nodes(void)
{
    cpu_set_t cores;
    int count = 0;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 1;
    for (int node = 0; th_is_folder(th_path_of(NODES "%d", node).text); node++) {
        bool used = false;
        for (size_t core = 0; core < CPU_SETSIZE && !used; core++)
            used = CPU_ISSET(core, &cores) &&
                   th_path_exists(th_path_of(NODES "%d/cpu%zu", node, core).text);
        count += used;
    }
    return (int)th_max(1, count);
}

/* Threads share one memory node well, so the best is a process for each. */
static th_status plan_replicas(th_device *device, int wanted, th_replica_plan *plan,
                               th_error *error)
{
    (void)error;
    int best = (int)th_min(count_memory_nodes(), device->team.threads);
    *plan = (th_replica_plan){wanted > 0 ? wanted : best, 1};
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
         .summary = "This machine's processor.", .aliases = aliases, .keys = keys},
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
        .describe = describe_device,
        .claims = claims,
        .accepts = accepts,
        .ready = ready,
    };
    return &table.plugin;
}
