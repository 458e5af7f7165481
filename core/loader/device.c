/* One wrapper for each slot of a backend's table. */
#include "device.h"

#include "host.h"

static th_status checked(const th_backend *backend, const char *slot, th_status status,
                         th_error *error)
{
    if (status != TH_OK && error->message[0] == '\0')
        th_fail(error, status, "backend %s: %s failed, and gave no reason", backend->plugin.name,
                slot);
    return status;
}

th_status device_list(const th_backend *backend, th_device_info *devices, int capacity, int *count,
                      th_error *error)
{
    *count = 0;
    TH_TRY(checked(backend, "devices", backend->devices(devices, capacity, count, error), error));
    return *count > 0 ? TH_OK : th_fail(error, TH_UNAVAILABLE, "it found no device");
}

th_status device_open(struct device *device, const th_backend *backend, const th_config *params,
                      th_error *error)
{
    *device = (struct device){.backend = backend};
    TH_TRY(checked(backend, "open", backend->open(&host, params, &device->handle, error), error));
    device->open = true;
    device->traits = (th_traits){TH_TYPE_BIT(TH_F32) | TH_TYPE_BIT(TH_I32), 4, 24, false};
    if (backend->describe)
        backend->describe(device->handle, &device->traits);
    return TH_OK;
}

void device_close(struct device *device)
{
    if (device->open)
        device->backend->close(device->handle);
    device->open = false;
}

bool device_claims(void *context, const th_node *node)
{
    const struct device *device = context;
    const th_backend *backend = device->backend;
    bool listed = th_is_primitive(node->op);
    for (const th_claim *claim = backend->claims; claim && claim->op; claim++)
        listed |= claim->op == node->op && (node->flags & ~claim->flags) == 0;
    return listed && (!backend->accepts || backend->accepts(device->handle, node));
}

th_status device_compile(const struct device *device, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    *report = (th_compile_report){0};
    th_status status = device->backend->compile(device->handle, job, report, error);
    return checked(device->backend, "compile", status, error);
}

th_status device_load(const struct device *device, th_error *error)
{
    return checked(device->backend, "load", device->backend->load(device->handle, error), error);
}

th_status device_start(const struct device *device, int program, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error)
{
    th_status status =
        device->backend->start(device->handle, program, inputs, outputs, ticket, error);
    return checked(device->backend, "start", status, error);
}

bool device_ready(const struct device *device, th_ticket ticket)
{
    return device->backend->ready && device->backend->ready(device->handle, ticket);
}

th_status device_wait(const struct device *device, th_ticket ticket, th_error *error)
{
    th_status status = device->backend->wait(device->handle, ticket, error);
    return checked(device->backend, "wait", status, error);
}

th_status device_read(const struct device *device, int state, int64_t offset, int64_t bytes,
                      void *data, th_error *error)
{
    th_status status =
        device->backend->read_state(device->handle, state, offset, bytes, data, error);
    return checked(device->backend, "read_state", status, error);
}

th_status device_write(const struct device *device, int state, int64_t offset, int64_t bytes,
                       const void *data, th_error *error)
{
    th_status status =
        device->backend->write_state(device->handle, state, offset, bytes, data, error);
    return checked(device->backend, "write_state", status, error);
}

th_status device_plan_replicas(const struct device *device, int wanted, th_replica_plan *plan,
                               th_error *error)
{
    const th_backend *backend = device->backend;
    *plan = (th_replica_plan){1, 1};
    if (backend->plan_replicas)
        return checked(backend, "plan_replicas",
                       backend->plan_replicas(device->handle, wanted, plan, error), error);
    if (wanted > 1)
        return th_fail(error, TH_BAD_INPUT,
                       "backend %s runs one replica, not %d; set num_replicas to 1",
                       backend->plugin.name, wanted);
    return TH_OK;
}
