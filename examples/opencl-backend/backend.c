/* A trainhost backend for any OpenCL 1.2 device: its table, and the life of a device. */
#include "opencl.h"

#include <stdlib.h>

static const th_key keys[] = {
    {"device", TH_INTEGER | TH_STRING, 0, NULL,
     "A number from `trainhost backends`, or part of a name. By default the first GPU, or else "
     "the first device."},
    {"memory_gib", TH_NUMBER, TH_KEY_POSITIVE, NULL,
     "The memory that a job must fit in. By default all that the device has.", .maximum = 1 << 20},
    {0}};

static th_status open_device(const th_host *host, const th_config *params, th_device **device,
                             th_error *error)
{
    th_device *d = calloc(1, sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    d->host = host;
    th_status status = choose_device(params, &d->hardware, &d->absence);
    if (status == TH_BAD_INPUT) {
        th_fail(error, status, "%s", d->absence.message);
        free(d);
        return status;
    }
    if (status != TH_OK) /* a job can still be compiled; `load` gives the reason */
        d->hardware = (struct hardware){.info = {"no OpenCL device", INT64_MAX},
                                        .allocation_bytes = INT64_MAX};
    double gib = th_config_number(params, "memory_gib");
    d->limit_bytes = gib > 0 ? (int64_t)(gib * 0x1p30) : d->hardware.info.memory_bytes;
    *device = d;
    return TH_OK;
}

static void close_device(th_device *d)
{
    if (d->queue)
        clFinish(d->queue); /* a step in flight still uses the core's blocks */
    for (int i = 0; i < TH_MAX_TICKETS; i++)
        free_step(&d->steps[i]);
    free_kernels(&d->kernels);
    free_layout(&d->layout);
    if (d->queue)
        clReleaseCommandQueue(d->queue);
    if (d->context)
        clReleaseContext(d->context);
    free(d);
}

static void describe(th_device *d, th_traits *traits)
{
    (void)d;
    traits->types |= TH_TYPE_BIT(TH_BF16);
    traits->traces = true;
}

static th_status compile(th_device *d, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    int64_t allocation = d->hardware.allocation_bytes;
    d->job = job;
    free_layout(&d->layout);
    TH_TRY(lay_out(job, allocation, &d->layout, error));
    snprintf(report->device, sizeof report->device, "%s", d->hardware.info.name);
    report->peak_bytes = d->layout.total_bytes;
    report->limit_bytes = d->limit_bytes;
    /* Reporting that this job does not fit lets the core try smaller micro-batches. It judges
     * how much smaller by how far the peak is over the limit. */
    if (d->layout.largest_bytes > allocation && report->peak_bytes <= report->limit_bytes) {
        d->host->log(TH_INFO, "opencl: a tensor of %s is too large for one allocation, of %s",
                     th_bytes_text(d->layout.largest_bytes).text, th_bytes_text(allocation).text);
        report->limit_bytes = (int64_t)((double)report->peak_bytes * (double)allocation /
                                        (double)d->layout.largest_bytes);
    }
    return TH_OK;
}

static th_status load(th_device *d, th_error *error)
{
    if (!d->hardware.id)
        return th_fail(error, TH_UNAVAILABLE, "opencl: %s", d->absence.message);
    cl_int code;
    cl_context_properties platform[] = {CL_CONTEXT_PLATFORM,
                                        (cl_context_properties)d->hardware.platform, 0};
    d->context = clCreateContext(platform, 1, &d->hardware.id, NULL, NULL, &code);
    TH_TRY(check(code, "open the device", error));
    d->queue = clCreateCommandQueue(d->context, d->hardware.id,
                                    d->host->profiling() ? CL_QUEUE_PROFILING_ENABLE : 0, &code);
    TH_TRY(check(code, "make a queue", error));
    TH_TRY(build_kernels(d->context, &d->hardware, &d->kernels, error));
    return take_memory(d, error);
}

static th_status read_state(th_device *d, int state, int64_t offset, int64_t bytes, void *data,
                            th_error *error)
{
    cl_int code = clEnqueueReadBuffer(d->queue, d->layout.states[state].memory, CL_TRUE,
                                      (size_t)offset, (size_t)bytes, data, 0, NULL, NULL);
    return check(code, "read state", error);
}

static th_status write_state(th_device *d, int state, int64_t offset, int64_t bytes,
                             const void *data, th_error *error)
{
    cl_int code = clEnqueueWriteBuffer(d->queue, d->layout.states[state].memory, CL_TRUE,
                                       (size_t)offset, (size_t)bytes, data, 0, NULL, NULL);
    return check(code, "write state", error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_backend table = {
        {TH_PLUGIN_HEADER(th_backend, TH_PLUGIN_BACKEND), .name = "opencl",
         .summary = "An OpenCL 1.2 device, in fp32.", .keys = keys},
        .devices = list_devices,
        .open = open_device,
        .close = close_device,
        .compile = compile,
        .load = load,
        .start = start_step,
        .wait = wait_for_step,
        .read_state = read_state,
        .write_state = write_state,
        .describe = describe,
        .claims = claims,
        .ready = step_is_ready,
    };
    return &table.plugin;
}
