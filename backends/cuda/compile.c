/* From a job to the programs that are run, and the memory that they need. It takes no GPU. */
#include "device.h"

/* State goes to and from the GPU in pieces of at most this size. */
enum { PIECE_BYTES = 16 << 20 };

static th_status add_routine(th_device *d, const th_program *program, th_error *error)
{
    TH_TRY(th_fuse_program(program, has_fused_kernel, d, &d->compiled, &program, error));
    TH_TRY(th_rewrite_program(program, expand_quantized_weights, d, &d->compiled, &program, error));
    th_precision precision = {d->job, d->job->mixed_precision, bf16_operands, d};
    TH_TRY(th_apply_precision(program, precision, &d->compiled, &program, error));
    if (d->job->mixed_precision && d->choices.merges)
        TH_TRY(
            th_merge_matmuls(program, d->job, has_merged_kernel, d, &d->compiled, &program, error));
    d->routines[d->routine_count++].program = program;
    return TH_OK;
}

/* A frozen norm needs no gradients of its own, and RMSNorm has no bias. */
static void drop_unread_gradients(th_rewriter *r)
{
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node)) {
        if (node->op != TH_OP_NORM_GRADIENT)
            continue;
        th_node with = *node;
        for (int o = 1; o <= 2; o++)
            if (th_reader_count(r, node->outputs[o]) == 0 &&
                th_buffer_of(r, node->outputs[o])->space == TH_TEMPORARY)
                with.outputs[o] = NULL;
        th_replace_node(r, node, with);
    }
}

struct finishing {
    const th_device *d;
    int64_t rows;
};

static th_status finish_program(th_rewriter *r, void *finishing, th_error *error)
{
    const struct finishing *f = finishing;
    (void)error;
    use_weight_copies(f->d, r);
    drop_unread_gradients(r);
    if (!f->d->choices.no_rope_in_flash)
        fuse_rope(f->d, r, f->rows);
    fuse_scales(r);
    fuse_column_sums(r);
    batch_optimizer_nodes(r);
    return TH_OK;
}

static th_status plan_routine(th_device *d, struct routine *routine, th_error *error)
{
    const th_duty *duties = d->job->workload.duties;
    struct finishing finishing = {d, duties ? duties[routine - d->routines].rows : 0};
    TH_TRY(th_rewrite_program(routine->program, finish_program, &finishing, &d->compiled,
                              &routine->program, error));
    const th_program *program = routine->program;
    TH_TRY(th_plan_create(program, ALIGNMENT, &routine->plan, error));
    if (!(routine->program = program = split_joined_outputs(program, &d->compiled)))
        return th_out_of_memory(error);
    TH_TRY(plan_stages(routine, &d->compiled, error));

    struct needs *needs = &d->needs;
    for (int n = 0; n < program->node_count; n++) {
        needs->workspace = th_max(needs->workspace, node_workspace(d, program->nodes[n]));
        routine->collectives += th_is_collective(program->nodes[n]->op);
    }
    needs->arena = th_max(needs->arena, routine->plan.arena_bytes);
    needs->inputs = th_max(needs->inputs, program->input_bytes);
    needs->outputs = th_max(needs->outputs, program->output_bytes);
    needs->piece = th_max(needs->piece, th_min(PIECE_BYTES, program->constant_bytes));
    needs->nodes = (int)th_max(needs->nodes, program->node_count);
    needs->collectives = (int)th_max(needs->collectives, routine->collectives);
    d->peak_bytes += allocated_bytes(program->constant_bytes);
    return TH_OK;
}

th_status plan_job(th_device *d, const th_job *job, th_error *error)
{
    forget_job(d);
    d->job = job;
    d->routines = th_arena_alloc(&d->compiled, (size_t)job->program_count * sizeof *d->routines);
    if (!d->routines)
        return th_out_of_memory(error);
    for (int i = 0; i < job->program_count; i++)
        TH_TRY(add_routine(d, job->programs[i], error));
    TH_TRY(plan_states(d, error));
    for (int i = 0; i < d->routine_count; i++)
        TH_TRY(plan_routine(d, &d->routines[i], error));
    struct needs *needs = &d->needs;
    for (int i = 0; i < d->store_count; i++) {
        d->peak_bytes += d->stores[i].stack ? 0 : allocated_bytes(d->stores[i].bytes);
        needs->piece = th_max(needs->piece, th_min(PIECE_BYTES, d->stores[i].bytes));
    }
    d->peak_bytes += allocated_bytes(needs->arena) + allocated_bytes(needs->workspace) +
                     (TH_MAX_TICKETS + 1) * allocated_bytes(needs->inputs) +
                     allocated_bytes(needs->outputs) + GEMM_WORKSPACE_BYTES;
    return TH_OK;
}

void forget_job(th_device *d)
{
    while (d->routine_count > 0)
        th_plan_free(&d->routines[--d->routine_count].plan);
    th_arena_free(&d->compiled);
    d->needs = (struct needs){0};
    d->peak_bytes = 0;
    d->costs = NULL;
}
