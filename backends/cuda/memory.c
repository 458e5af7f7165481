/* Taking the GPU's memory, streams and events, giving them back, and moving state. */
#include "device.h"

#include <string.h>

/* Something to give back. One member is set. */
struct holding {
    void *memory, *pinned;
    cudaEvent_t event;
    cudaStream_t stream;
};

static void give_back(struct holding held)
{
    if (held.memory)
        cudaFree(held.memory);
    if (held.pinned)
        cudaFreeHost(held.pinned);
    if (held.event)
        cudaEventDestroy(held.event);
    if (held.stream)
        cudaStreamDestroy(held.stream);
}

static th_status hold(th_device *d, struct holding held, th_error *error)
{
    struct holding *all = th_arena_grow(&d->compiled, d->holdings, d->holding_count, sizeof held);
    if (!all) {
        give_back(held);
        return th_out_of_memory(error);
    }
    d->holdings = all;
    all[d->holding_count++] = held;
    return TH_OK;
}

int64_t allocated_bytes(int64_t bytes)
{
    return th_round_up(bytes, bytes > 1 << 20 ? 2 << 20 : 512);
}

static th_status too_little_memory(const th_device *d, th_error *error)
{
    return th_fail(error, TH_FAILED,
                   "out of GPU memory: the job needs %s, and %s has %s free of %s; end what else "
                   "uses it, lower micro_batch_size, or set cuda.memory to what is free",
                   th_bytes_text(d->peak_bytes).text, d->gpu.info.name,
                   th_bytes_text(d->free_bytes).text, th_bytes_text(d->gpu.info.memory_bytes).text);
}

static th_status take_memory(th_device *d, int64_t bytes, void **memory, th_error *error)
{
    if (bytes == 0)
        return TH_OK;
    cudaError_t code = cudaMalloc(memory, (size_t)bytes);
    if (code == cudaErrorMemoryAllocation) {
        cudaGetLastError();
        return too_little_memory(d, error);
    }
    TH_TRY(runtime_status(code, "cudaMalloc", error));
    return hold(d, (struct holding){.memory = *memory}, error);
}

static th_status take_pinned(th_device *d, int64_t bytes, void **memory, th_error *error)
{
    if (bytes == 0)
        return TH_OK;
    CUDA_TRY(cudaMallocHost(memory, (size_t)bytes));
    return hold(d, (struct holding){.pinned = *memory}, error);
}

th_status take_event(th_device *d, unsigned flags, cudaEvent_t *event, th_error *error)
{
    CUDA_TRY(cudaEventCreateWithFlags(event, flags));
    return hold(d, (struct holding){.event = *event}, error);
}

th_status take_stream(th_device *d, bool urgent, cudaStream_t *stream, th_error *error)
{
    int lowest, highest;
    CUDA_TRY(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    CUDA_TRY(
        cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking, urgent ? highest : lowest));
    return hold(d, (struct holding){.stream = *stream}, error);
}

/* ---- Copies through the pinned piece */

static th_status upload(th_device *d, char *to, const char *from, int64_t bytes, th_error *error)
{
    for (int64_t done = 0; done < bytes; done += d->needs.piece) {
        size_t some = (size_t)th_min(d->needs.piece, bytes - done);
        memcpy(d->piece, from + done, some);
        CUDA_TRY(cudaMemcpyAsync(to + done, d->piece, some, cudaMemcpyHostToDevice, d->stream));
        TH_TRY(drain(d, error));
    }
    return TH_OK;
}

th_status write_state(th_device *d, int state, int64_t offset, int64_t bytes, const void *data,
                      th_error *error)
{
    CUDA_TRY(cudaSetDevice(d->gpu.number));
    TH_TRY(upload(d, (char *)d->states[state] + offset, data, bytes, error));
    return refresh_weight_copy(d, state, offset, bytes, error);
}

th_status read_state(th_device *d, int state, int64_t offset, int64_t bytes, void *data,
                     th_error *error)
{
    CUDA_TRY(cudaSetDevice(d->gpu.number));
    const char *from = (const char *)d->states[state] + offset;
    for (int64_t done = 0; done < bytes; done += d->needs.piece) {
        size_t some = (size_t)th_min(d->needs.piece, bytes - done);
        CUDA_TRY(cudaMemcpyAsync(d->piece, from + done, some, cudaMemcpyDeviceToHost, d->stream));
        TH_TRY(drain(d, error));
        memcpy((char *)data + done, d->piece, some);
    }
    return TH_OK;
}

/* ---- Loading */

static th_status take_queues(th_device *d, th_error *error)
{
    TH_TRY(take_event(d, cudaEventDisableTiming, &d->drained, error));
    for (int i = 0; i < TH_COUNT(d->paces); i++)
        TH_TRY(take_event(d, cudaEventDisableTiming, &d->paces[i], error));
    TH_TRY(take_stream(d, false, &d->stream, error));
    TH_TRY(take_stream(d, false, &d->upload_stream, error));
    if (!d->host->profiling())
        return TH_OK;
    int count = 2 * d->needs.nodes + 1;
    if (!(d->marks = th_arena_alloc(&d->compiled, (size_t)count * sizeof(cudaEvent_t))))
        return th_out_of_memory(error);
    for (int i = 0; i < count; i++)
        TH_TRY(take_event(d, cudaEventDefault, &d->marks[i], error));
    return TH_OK;
}

static th_status take_blocks(th_device *d, th_error *error)
{
    TH_TRY(take_memory(d, d->needs.inputs, &d->inputs, error));
    TH_TRY(take_memory(d, d->needs.outputs, &d->outputs, error));
    if (d->outputs) /* the gaps between ports are copied out too */
        CUDA_TRY(cudaMemsetAsync(d->outputs, 0, (size_t)d->needs.outputs, d->stream));
    for (struct flight *f = d->flights; f < d->flights + TH_MAX_TICKETS; f++) {
        TH_TRY(take_memory(d, d->needs.inputs, &f->inputs, error));
        TH_TRY(take_pinned(d, d->needs.inputs, &f->pinned_inputs, error));
        TH_TRY(take_pinned(d, d->needs.outputs, &f->pinned_outputs, error));
        TH_TRY(take_event(d, cudaEventDisableTiming, &f->uploaded, error));
        TH_TRY(take_event(d, cudaEventDisableTiming, &f->done, error));
    }
    return TH_OK;
}

static th_status take_contents(th_device *d, th_error *error)
{
    if (!(d->states = th_arena_alloc(&d->compiled, (size_t)d->store_count * sizeof(void *))))
        return th_out_of_memory(error);
    TH_TRY(take_pinned(d, d->needs.piece, &d->piece, error));
    for (int i = d->store_count - 1; i >= 0; i--) { /* a stack comes after its parts */
        const struct store *store = &d->stores[i];
        if (store->stack) {
            d->states[i] = (char *)d->states[store->stack] + store->offset;
            continue;
        }
        TH_TRY(take_memory(d, store->bytes, &d->states[i], error));
        CUDA_TRY(cudaMemsetAsync(d->states[i], 0, (size_t)store->bytes, d->stream));
    }
    for (struct routine *r = d->routines; r < d->routines + d->routine_count; r++) {
        TH_TRY(take_memory(d, r->program->constant_bytes, &r->constants, error));
        TH_TRY(upload(d, r->constants, r->program->constants, r->program->constant_bytes, error));
    }
    return TH_OK;
}

th_status load_job(th_device *d, th_error *error)
{
    size_t available, total;
    CUDA_TRY(cudaSetDevice(d->gpu.number));
    CUDA_TRY(cudaMemGetInfo(&available, &total));
    d->free_bytes = (int64_t)available;
    if (d->peak_bytes > d->free_bytes)
        return too_little_memory(d, error);
    TH_TRY(take_queues(d, error));
    TH_TRY(open_replicas(d, error));
    TH_TRY(open_blas(d, error));
    TH_TRY(open_fused_attention(d, error));
    TH_TRY(take_memory(d, d->needs.arena, &d->arena, error));
    TH_TRY(take_memory(d, d->needs.workspace, &d->workspace, error));
    TH_TRY(take_memory(d, GEMM_WORKSPACE_BYTES, &d->gemm_workspace, error));
    TH_TRY(take_blocks(d, error));
    TH_TRY(take_contents(d, error));
    TH_TRY(dry_run_job(d, error));
    log_fallbacks(d);
    return TH_OK;
}

void unload_job(th_device *d)
{
    if (d->holding_count == 0)
        return;
    cudaSetDevice(d->gpu.number);
    if (!close_replicas(d, d->stream && drain(d, &(th_error){0}) == TH_OK))
        return;
    for (const struct routine *r = d->routines; r < d->routines + d->routine_count; r++)
        for (int i = 0; i < r->stage_count; i++)
            if (r->stages[i].graph)
                cudaGraphExecDestroy(r->stages[i].graph);
    close_fused_attention(d);
    close_blas(d);
    while (d->holding_count > 0)
        give_back(d->holdings[--d->holding_count]);
    cudaGetLastError();
}
