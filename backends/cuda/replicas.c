/* Collectives on NCCL. They have a stream of their own, so a bucket of gradients travels while the
 * backward pass goes on. */
#include "device.h"
#include "libraries.h"

#include <stdlib.h>
#include <time.h>
#include <trainhost/system.h>

#if HAVE_NCCL

struct replicas {
    struct nccl nccl;
    const th_group *group;
    ncclComm_t communicator;
    bool broken;
    cudaStream_t stream;
    cudaEvent_t computed;

    /* By a collective's number in its program. Those from `launched` to `sent` are a bucket. */
    struct call *calls;
    cudaEvent_t *finished;
    int launched, sent;
};

static th_status status_of(struct replicas *r, ncclResult_t code, th_error *error)
{
    if (code == ncclSuccess)
        return TH_OK;
    r->broken = true;
    return th_fail(error, TH_FAILED,
                   "NCCL failed on rank %d: %s; give each replica a GPU of its own, and run with "
                   "NCCL_DEBUG=WARN for the details",
                   r->group->rank, r->nccl.ncclGetErrorString(code));
}

#define NCCL_TRY(call) TH_TRY(status_of(r, call, error))

th_status open_replicas(th_device *d, th_error *error)
{
    size_t count = (size_t)d->needs.collectives;
    if (count == 0)
        return TH_OK;
    struct replicas *r = d->replicas = th_arena_alloc(&d->compiled, sizeof *r);
    if (!r)
        return th_out_of_memory(error);
    r->group = d->host->group();
    r->calls = th_arena_alloc(&d->compiled, count * sizeof *r->calls);
    r->finished = th_arena_alloc(&d->compiled, count * sizeof(cudaEvent_t));
    if (d->compiled.failed)
        return th_out_of_memory(error);
    /* The sums that an NVSwitch makes have no fixed order. A user's own setting stands. */
    if (setenv("NCCL_NVLS_ENABLE", "0", 0) != 0)
        return th_out_of_memory(error);
    TH_TRY(open_nccl(&r->nccl, error));
    TH_TRY(take_stream(d, true, &r->stream, error));
    TH_TRY(take_event(d, cudaEventDisableTiming, &r->computed, error));
    for (size_t i = 0; i < count; i++)
        TH_TRY(take_event(d, cudaEventDisableTiming, &r->finished[i], error));

    ncclUniqueId id = {0};
    if (r->group->rank == 0)
        NCCL_TRY(r->nccl.ncclGetUniqueId(&id));
    TH_TRY(r->group->broadcast(&id, sizeof id, error));
    ncclComm_t communicator;
    NCCL_TRY(r->nccl.ncclCommInitRank(&communicator, r->group->count, id, r->group->rank));
    r->communicator = communicator;
    return TH_OK;
}

void close_replicas(th_device *d, bool finished)
{
    struct replicas *r = d->replicas;
    if (r && r->communicator && finished)
        r->nccl.ncclCommDestroy(r->communicator);
    else if (r && r->communicator)
        r->nccl.ncclCommAbort(r->communicator);
}

/* ---- Sending */

static size_t count_of(th_value x)
{
    return (size_t)th_elements(x->shape);
}

/* How much of `whole` is in a rank's share. The last shares may be short, or empty. */
static size_t owned(size_t whole, size_t share, int rank)
{
    return (size_t)th_min((int64_t)share, th_max(0, (int64_t)whole - (int64_t)share * rank));
}

/* NCCL's own two take equal shares alone, so uneven ones go to or from each rank in turn. */
static th_status reduce_scatter(struct replicas *r, const float *x, size_t whole, float *y,
                                size_t share, th_error *error)
{
    if (whole == share * (size_t)r->group->count)
        return status_of(r,
                         r->nccl.ncclReduceScatter(x, y, share, ncclFloat32, ncclSum,
                                                   r->communicator, r->stream),
                         error);
    for (int rank = 0; owned(whole, share, rank) > 0; rank++)
        NCCL_TRY(r->nccl.ncclReduce(x + share * (size_t)rank, y, owned(whole, share, rank),
                                    ncclFloat32, ncclSum, rank, r->communicator, r->stream));
    size_t own = owned(whole, share, r->group->rank);
    if (own < share)
        CUDA_TRY(cudaMemsetAsync(y + own, 0, (share - own) * sizeof *y, r->stream));
    return TH_OK;
}

static th_status all_gather(struct replicas *r, const float *x, size_t share, float *y,
                            size_t whole, th_error *error)
{
    if (whole == share * (size_t)r->group->count)
        return status_of(
            r, r->nccl.ncclAllGather(x, y, share, ncclFloat32, r->communicator, r->stream), error);
    for (int rank = 0; owned(whole, share, rank) > 0; rank++)
        NCCL_TRY(r->nccl.ncclBroadcast(x, y + share * (size_t)rank, owned(whole, share, rank),
                                       ncclFloat32, rank, r->communicator, r->stream));
    return TH_OK;
}

static th_status queue_collective(struct replicas *r, const struct call *call, th_error *error)
{
    const th_node *node = call->node;
    const float *x = call->at.inputs[0];
    float *y = call->at.outputs[0];
    size_t in = count_of(node->inputs[0]), out = count_of(node->outputs[0]);
    if (node->op == TH_OP_REDUCE_SCATTER)
        return reduce_scatter(r, x, in, y, out, error);
    if (node->op == TH_OP_ALL_GATHER)
        return all_gather(r, x, in, y, out, error);
    if (node->op == TH_OP_ALL_REDUCE)
        NCCL_TRY(r->nccl.ncclAllReduce(x, y, in, ncclFloat32, ncclSum, r->communicator, r->stream));
    else
        NCCL_TRY(r->nccl.ncclBroadcast(x, y, in, ncclFloat32, (int)node->numbers[0],
                                       r->communicator, r->stream));
    return TH_OK;
}

static th_status launch_bucket(th_device *d, th_error *error)
{
    struct replicas *r = d->replicas;
    CUDA_TRY(cudaEventRecord(r->computed, d->stream));
    CUDA_TRY(cudaStreamWaitEvent(r->stream, r->computed, 0));
    NCCL_TRY(r->nccl.ncclGroupStart());
    th_status status = TH_OK;
    for (int i = r->launched; i < r->sent && status == TH_OK; i++)
        status = queue_collective(r, &r->calls[i], error);
    NCCL_TRY(r->nccl.ncclGroupEnd());
    TH_TRY(status);
    for (; r->launched < r->sent; r->launched++)
        CUDA_TRY(cudaEventRecord(r->finished[r->launched], r->stream));
    return TH_OK;
}

th_status send_collective(const struct call *call, int number, bool last, th_error *error)
{
    struct replicas *r = call->device->replicas;
    if (number == 0)
        r->launched = 0;
    r->calls[number] = *call;
    r->sent = number + 1;
    /* One that can work in place must, since later nodes may take its input's memory. */
    const void *x = call->at.inputs[0];
    void *y = call->at.outputs[0];
    if (th_describe_op(call->node->op)->overwrites[0] && x != y) {
        CUDA_TRY(cudaMemcpyAsync(y, x, count_of(call->node->inputs[0]) * sizeof(float),
                                 cudaMemcpyDeviceToDevice, call->device->stream));
        r->calls[number].at.inputs[0] = y;
    }
    return last ? launch_bucket(call->device, error) : TH_OK;
}

/* ---- Waiting */

th_status await_collectives(th_device *d, int count, th_error *error)
{
    if (count > d->replicas->launched)
        TH_TRY(launch_bucket(d, error));
    CUDA_TRY(cudaStreamWaitEvent(d->stream, d->replicas->finished[count - 1], 0));
    return TH_OK;
}

th_status watch_event(th_device *d, cudaEvent_t event, th_error *error)
{
    struct replicas *r = d->replicas;
    double began = th_seconds();
    while (r->communicator && !r->broken) {
        cudaError_t code = cudaEventQuery(event);
        if (code != cudaErrorNotReady)
            return runtime_status(code, "cudaEventQuery", error);
        cudaGetLastError();
        ncclResult_t trouble;
        NCCL_TRY(r->nccl.ncclCommGetAsyncError(r->communicator, &trouble));
        NCCL_TRY(trouble);
        r->broken = th_seconds() - began > r->group->timeout;
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    }
    return th_fail(
        error, TH_FAILED,
        "rank %d waited %g s for a step's collectives; look for a replica that hangs, or "
        "raise runconfig.collective_timeout",
        r->group->rank, r->group->timeout);
}

#else

/* No job with collectives is loaded, so the last three are never reached. */
static th_status refuse(th_error *error)
{
    return th_fail(error, TH_UNAVAILABLE,
                   "the backend was built without nccl.h, and replicas need NCCL; install it and "
                   "build again, or set num_replicas to 1");
}

th_status open_replicas(th_device *d, th_error *error)
{
    return d->needs.collectives > 0 ? refuse(error) : TH_OK;
}

void close_replicas(th_device *d, bool finished)
{
    (void)d, (void)finished;
}

th_status send_collective(const struct call *call, int number, bool last, th_error *error)
{
    (void)call, (void)number, (void)last;
    return refuse(error);
}

th_status await_collectives(th_device *d, int count, th_error *error)
{
    (void)d, (void)count;
    return refuse(error);
}

th_status watch_event(th_device *d, cudaEvent_t event, th_error *error)
{
    (void)d, (void)event;
    return refuse(error);
}

#endif
