/* Running programs. A batch goes up on a stream of its own while earlier steps compute, and is then
 * copied to the one block that the program's graphs read. Without replicas, only `wait` waits. */
#include "device.h"

#include <nvtx3/nvToolsExt.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/system.h>
#include <trainhost/trace.h>

static th_status wait_for_event(th_device *d, cudaEvent_t event, th_error *error)
{
    if (d->replicas)
        return watch_event(d, event, error);
    CUDA_TRY(cudaEventSynchronize(event));
    return TH_OK;
}

th_status drain(th_device *d, th_error *error)
{
    CUDA_TRY(cudaEventRecord(d->drained, d->stream));
    return wait_for_event(d, d->drained, error);
}

static th_status queue_call(const struct call *call, th_error *error)
{
    return th_is_collective(call->node->op) ? prepare_collective(call, error)
                                            : queue_node(call, error);
}

/* ---- The profile. Node n runs from mark 2n + 1 to the next, after any wait for collectives. */

static th_status queue_timed(const struct call *call, int number, th_error *error)
{
    const th_device *d = call->device;
    CUDA_TRY(cudaEventRecord(d->marks[2 * number + 1], d->stream));
    nvtxRangePushA(th_path_of("%s %s", call->node->scope, th_op_name(call->node->op)).text);
    th_status status = queue_call(call, error);
    nvtxRangePop();
    TH_TRY(status);
    CUDA_TRY(cudaEventRecord(d->marks[2 * number + 2], d->stream));
    return TH_OK;
}

static th_status report_spans(th_device *d, const struct routine *r, th_error *error)
{
    TH_TRY(drain(d, error));
    float all, gap, own;
    CUDA_TRY(cudaEventElapsedTime(&all, d->marks[0], d->marks[2 * r->program->node_count]));
    double now = th_seconds() - all / 1e3;
    for (int n = 0; n < r->program->node_count; n++) {
        const th_node *node = r->program->nodes[n];
        CUDA_TRY(cudaEventElapsedTime(&gap, d->marks[2 * n], d->marks[2 * n + 1]));
        CUDA_TRY(cudaEventElapsedTime(&own, d->marks[2 * n + 1], d->marks[2 * n + 2]));
        if (n > 0 && r->plan.awaits[n] > r->plan.awaits[n - 1])
            d->host->trace(&(th_span){"cuda", NULL, "waiting for collectives", now, gap / 1e3});
        if (!th_is_collective(node->op))
            d->host->trace(&(th_span){"cuda", node, NULL, now + gap / 1e3, own / 1e3});
        now += (gap + own) / 1e3;
    }
    return TH_OK;
}

/* ---- The dry run */

static th_status dry_run_routine(th_device *d, const struct routine *r, th_error *error)
{
    for (int n = 0; n < r->program->node_count; n++) {
        struct call call = call_of(d, r, n);
        if (th_is_collective(call.node->op) || has_fused_attention(d, call.node))
            continue;
        d->fallbacks.refusal.text[0] = '\0';
        TH_TRY(queue_node(&call, error));
        if (d->fallbacks.refusal.text[0])
            count_fallback(d, call.node->op, d->fallbacks.refusal.text);
    }
    return TH_OK;
}

th_status dry_run_job(th_device *d, th_error *error)
{
    cudaStream_t stream = d->stream;
    d->stream = NULL;
    th_status status = TH_OK;
    for (int i = 0; i < d->routine_count && status == TH_OK; i++)
        status = dry_run_routine(d, &d->routines[i], error);
    d->stream = stream;
    return status;
}

/* ---- Programs */

/* Once some 1,000 launches wait on a stream, the next one blocks, and behind a hung collective it
 * would never return. So the host stays within two strides of the GPU, by a wait that can end. */
static th_status keep_pace(th_device *d, int nodes, th_error *error)
{
    enum { STRIDE = 128 }; /* in nodes, which are mostly of one to three launches */
    if (!d->replicas || (d->paced_nodes += nodes) < STRIDE)
        return TH_OK;
    d->paced_nodes = 0;
    cudaEvent_t pace = d->paces[d->strides++ % TH_COUNT(d->paces)];
    TH_TRY(watch_event(d, pace, error));
    CUDA_TRY(cudaEventRecord(pace, d->stream));
    return TH_OK;
}

static th_status queue_nodes(th_device *d, const struct routine *r, const struct stage *s,
                             bool captured, th_error *error)
{
    for (int n = s->first; n < s->end; n++) {
        struct call call = call_of(d, r, n);
        if (!captured)
            TH_TRY(keep_pace(d, 1, error));
        TH_TRY(d->marks ? queue_timed(&call, n, error) : queue_call(&call, error));
    }
    return TH_OK;
}

static th_status capture(th_device *d, const struct routine *r, struct stage *s, th_error *error)
{
    cudaGraph_t graph = NULL;
    CUDA_TRY(cudaStreamBeginCapture(d->stream, cudaStreamCaptureModeThreadLocal));
    th_status status = queue_nodes(d, r, s, true, error);
    CUDA_TRY(cudaStreamEndCapture(d->stream, &graph));
    if (status == TH_OK)
        status = runtime_status(cudaGraphInstantiateWithFlags(&s->graph, graph, 0),
                                "cudaGraphInstantiate", error);
    cudaGraphDestroy(graph);
    return status;
}

/* The first run lets the libraries load their kernels, which they cannot all do in a capture. */
static bool wants_graph(const th_device *d, const struct routine *r, const struct stage *s)
{
    return d->choices.graphs && !d->marks && r->has_run && s->computes && !s->graph;
}

static void consider_graph(th_device *d, const struct routine *r, struct stage *s)
{
    th_error error = {0};
    if (!wants_graph(d, r, s) || capture(d, r, s, &error) == TH_OK)
        return;
    d->host->log(TH_WARNING, "Steps will run without CUDA graphs: %s", error.message);
    d->choices.graphs = false;
    s->graph = NULL;
}

static th_status queue_stage(th_device *d, const struct routine *r, struct stage *s,
                             th_error *error)
{
    consider_graph(d, r, s);
    if (!s->graph)
        return queue_nodes(d, r, s, false, error);
    CUDA_TRY(cudaGraphLaunch(s->graph, d->stream));
    return keep_pace(d, s->end - s->first, error);
}

/* A library loads a kernel at its first call. That, or making a graph, may wait for all the work on
 * the GPU, and behind a hung collective would never return. So that work ends first, by a wait that
 * can time out. */
static th_status finish_collectives(th_device *d, const struct stage *before, th_error *error)
{
    if (before->sent > before->awaited)
        TH_TRY(await_collectives(d, before->sent, error));
    return drain(d, error);
}

static th_status queue_program(th_device *d, struct routine *r, th_error *error)
{
    if (d->marks)
        CUDA_TRY(cudaEventRecord(d->marks[0], d->stream));
    for (int i = 0; i < r->stage_count; i++) {
        struct stage *s = &r->stages[i], before = i > 0 ? s[-1] : (struct stage){0};
        if (d->replicas && (!r->has_run || wants_graph(d, r, s)))
            TH_TRY(finish_collectives(d, &before, error));
        TH_TRY(queue_stage(d, r, s, error));
        if (s->sent > before.sent)
            TH_TRY(send_collectives(d, r, s, error));
        if (s->awaited > before.awaited)
            TH_TRY(await_collectives(d, s->awaited, error));
    }
    r->has_run = true;
    return d->marks ? report_spans(d, r, error) : TH_OK;
}

/* ---- Tickets. A flight is free again once its ticket has been waited for. */

static th_status queue_inputs(th_device *d, const struct flight *f, const void *inputs,
                              size_t bytes, th_error *error)
{
    memcpy(f->pinned_inputs, inputs, bytes);
    CUDA_TRY(cudaMemcpyAsync(f->inputs, f->pinned_inputs, bytes, cudaMemcpyHostToDevice,
                             d->upload_stream));
    CUDA_TRY(cudaEventRecord(f->uploaded, d->upload_stream));
    CUDA_TRY(cudaStreamWaitEvent(d->stream, f->uploaded, 0));
    CUDA_TRY(cudaMemcpyAsync(d->inputs, f->inputs, bytes, cudaMemcpyDeviceToDevice, d->stream));
    return TH_OK;
}

th_status start_step(th_device *d, int program, const void *inputs, void *outputs,
                     th_ticket *ticket, th_error *error)
{
    struct routine *r = &d->routines[program];
    *ticket = d->next_ticket++;
    struct flight *f = &d->flights[*ticket % TH_MAX_TICKETS];
    f->outputs = outputs;
    f->output_bytes = r->program->output_bytes;
    CUDA_TRY(cudaSetDevice(d->gpu.number));
    if (r->program->input_bytes > 0)
        TH_TRY(queue_inputs(d, f, inputs, (size_t)r->program->input_bytes, error));
    TH_TRY(queue_program(d, r, error));
    if (f->output_bytes > 0)
        CUDA_TRY(cudaMemcpyAsync(f->pinned_outputs, d->outputs, (size_t)f->output_bytes,
                                 cudaMemcpyDeviceToHost, d->stream));
    CUDA_TRY(cudaEventRecord(f->done, d->stream));
    return TH_OK;
}

bool step_is_ready(th_device *d, th_ticket ticket)
{
    cudaError_t code = cudaEventQuery(d->flights[ticket % TH_MAX_TICKETS].done);
    cudaGetLastError();
    return code != cudaErrorNotReady;
}

th_status wait_for_step(th_device *d, th_ticket ticket, th_error *error)
{
    const struct flight *f = &d->flights[ticket % TH_MAX_TICKETS];
    TH_TRY(wait_for_event(d, f->done, error));
    if (f->output_bytes > 0)
        memcpy(f->outputs, f->pinned_outputs, (size_t)f->output_bytes);
    return TH_OK;
}
