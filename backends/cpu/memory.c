/* Planning a job's memory, and taking it as one mapping. */
#include "device.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <trainhost/group.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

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

static void free_plans(th_device *device)
{
    while (device->plan_count > 0)
        th_plan_free(&device->plans[--device->plan_count]);
    th_arena_free(&device->fused);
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
int64_t planned_bytes(const th_device *device)
{
    return device->state_bytes + device->arena_bytes + device->workspace_bytes;
}

/* Not where mixed precision is asked for but the processor multiplies in fp32. */
static bool rounds_to_bf16(const th_device *device)
{
    return device->team.multiplier->bits < 24;
}

/* A matmul's epilogue runs while its tile of the result is still in cache. The output loss's fusion
 * reorders a sum, which would change the bits of fp32 jobs. */
static bool has_fused_kernel(void *device, const th_node *node)
{
    if (node->op == TH_OP_OUTPUT_LOSS)
        return rounds_to_bf16(device);
    if (node->op == TH_OP_MATMUL)
        return node->outputs[0]->shape.rank == 2 && !node->outputs[TH_FUSED_ROW_SUMS];
    return node->op == TH_OP_LINEAR || node->op == TH_OP_GROUPED_LINEAR ||
           node->op == TH_OP_GROUPED_LINEAR_GRADIENT || node->op == TH_OP_ACTIVATION ||
           node->op == TH_OP_ACTIVATION_GRADIENT;
}

static th_status plan_program(th_device *device, const th_program *program, th_error *error)
{
    if (device->composites)
        TH_TRY(th_fuse_program(program, has_fused_kernel, device, &device->fused, &program, error));
    th_precision precision = {device->job, rounds_to_bf16(device), node_bf16_operands,
                              &device->team};
    TH_TRY(th_apply_precision(program, precision, &device->fused, &program, error));
    device->programs[device->plan_count] = program;
    th_plan *plan = &device->plans[device->plan_count++];
    TH_TRY(th_plan_create(program, CACHE_LINE, plan, error));
    device->arena_bytes = th_max(device->arena_bytes, plan->arena_bytes);
    device->workspace_bytes = th_max(device->workspace_bytes, workspace_bytes(device, program, 1));
    device->team_bytes =
        th_max(device->team_bytes, workspace_bytes(device, program, device->team.threads));
    return TH_OK;
}

th_status plan_job(th_device *device, const th_job *job, th_error *error)
{
    free_plans(device);
    TH_TRY(find_limit(device, error));
    const struct arithmetic *a = &device->arithmetic;
    device->job = job;
    device->team.multiplier = job->mixed_precision ? a->mixed : a->full;
    device->state_bytes = device->arena_bytes = device->workspace_bytes = device->team_bytes = 0;
    size_t count = (size_t)job->program_count;
    device->programs = th_arena_alloc(&device->fused, count * sizeof(th_program *));
    device->plans = th_arena_alloc(&device->fused, count * sizeof *device->plans);
    if (device->fused.failed)
        return th_out_of_memory(error);
    for (int i = 0; i < job->program_count; i++)
        TH_TRY(plan_program(device, job->programs[i], error));
    for (int i = 0; i < job->state_count; i++)
        device->state_bytes += padded_bytes(job->states[i]);
    /* A bf16 multiplier that fails its trial gives way to the kernels' own. */
    int64_t room = gemm_room(rounds_to_bf16(device) ? a->kernels->multiplier : a->full);
    device->packed_bytes = device->team.threads * (int64_t)sizeof(float) *
                           th_max(room, gemm_room(device->team.multiplier));
    return TH_OK;
}

th_status load_job(th_device *device, th_error *error)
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

void forget_job(th_device *device)
{
    if (device->mapping)
        munmap(device->mapping, device->mapping_bytes);
    free_plans(device);
    free(device->states);
}
