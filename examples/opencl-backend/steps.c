/* Steps. Starting one only fills the queue, so the core prepares the next while the device works.
 * The queue keeps its order, which lets all steps share one input block and one output block. */
#include "opencl.h"

#include <stdlib.h>
#include <trainhost/trace.h>

/* CL_COMPLETE, above it for a command that has not ended, or below it for an error. */
static cl_int status_of(cl_event event)
{
    cl_int status;
    cl_int code =
        clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    return code == CL_SUCCESS ? status : code;
}

cl_int wait_for_event(cl_event event)
{
    cl_int code = clWaitForEvents(1, &event);
    return code == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST ? status_of(event) : code;
}

static cl_int enqueue_step(const th_device *d, struct step *step, const struct place *places,
                           const void *inputs, void *outputs)
{
    const th_program *program = step->program;
    cl_int code = CL_SUCCESS;
    if (program->input_bytes > 0)
        code = clEnqueueWriteBuffer(d->queue, d->layout.inputs->memory, CL_FALSE, 0,
                                    (size_t)program->input_bytes, inputs, 0, NULL, NULL);
    for (int n = 0; n < program->node_count && code == CL_SUCCESS; n++)
        code = enqueue_node(d, places, program->nodes[n], step->timings ? &step->timings[n] : NULL);
    if (program->output_bytes > 0 && code == CL_SUCCESS)
        code = clEnqueueReadBuffer(d->queue, d->layout.outputs->memory, CL_FALSE, 0,
                                   (size_t)program->output_bytes, outputs, 0, NULL, NULL);
    if (code == CL_SUCCESS)
        code = clEnqueueMarkerWithWaitList(d->queue, 0, NULL, &step->done);
    return code == CL_SUCCESS ? clFlush(d->queue) : code; /* or the driver may hold it all back */
}

th_status start_step(th_device *d, int program, const void *inputs, void *outputs,
                     th_ticket *ticket, th_error *error)
{
    *ticket = d->next_ticket++;
    struct step *step = &d->steps[*ticket % TH_MAX_TICKETS];
    step->program = d->job->programs[program];
    if (d->host->profiling() &&
        !(step->timings = calloc((size_t)step->program->node_count + 1, sizeof *step->timings)))
        return th_out_of_memory(error);
    cl_int code = enqueue_step(d, step, d->layout.places[program], inputs, outputs);
    return check(code, "start a step", error);
}

bool step_is_ready(th_device *d, th_ticket ticket)
{
    return status_of(d->steps[ticket % TH_MAX_TICKETS].done) <= CL_COMPLETE;
}

static cl_int trace_node(const th_host *host, const th_node *node, struct timing timing)
{
    cl_ulong start, end; /* nanoseconds */
    cl_int code = clGetEventProfilingInfo(timing.first, CL_PROFILING_COMMAND_START, sizeof start,
                                          &start, NULL);
    if (code == CL_SUCCESS)
        code = clGetEventProfilingInfo(timing.last ? timing.last : timing.first,
                                       CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    if (code == CL_SUCCESS)
        host->trace(
            &(th_span){"opencl", node, NULL, 1e-9 * (double)start, 1e-9 * (double)(end - start)});
    return code;
}

th_status wait_for_step(th_device *d, th_ticket ticket, th_error *error)
{
    struct step *step = &d->steps[ticket % TH_MAX_TICKETS];
    TH_TRY(check(wait_for_event(step->done), "finish a step", error));
    for (int n = 0; step->timings && n < step->program->node_count; n++)
        TH_TRY(check(trace_node(d->host, step->program->nodes[n], step->timings[n]),
                     "time a kernel", error));
    free_step(step);
    return TH_OK;
}

static void release(cl_event event)
{
    if (event)
        clReleaseEvent(event);
}

void free_step(struct step *step)
{
    for (int n = 0; step->timings && n < step->program->node_count; n++) {
        release(step->timings[n].first);
        release(step->timings[n].last);
    }
    free(step->timings);
    release(step->done);
    *step = (struct step){0};
}
