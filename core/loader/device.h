/* An open backend. The core calls each slot through its wrapper here, which holds the default for a
 * null slot and makes sure that a failure has a message. */
#ifndef CORE_LOADER_DEVICE_H
#define CORE_LOADER_DEVICE_H

#include <trainhost/backend.h>
#include <trainhost/passes.h>

struct device {
    const th_backend *backend;
    th_device *handle;
    bool open;
    th_traits traits;
    bool allow_host_ops; /* set it between open and compile */
};

th_status device_list(const th_backend *backend, th_device_info *devices, int capacity, int *count,
                      th_error *error);
th_status device_open(struct device *device, const th_backend *backend, const th_config *params,
                      th_error *error);
void device_close(struct device *device);

/* Whether the backend itself runs a node: a primitive or a claimed composite that it accepts.
 * `context` is the device. */
th_claim_function device_claims;
th_status device_compile(const struct device *device, const th_job *job, th_compile_report *report,
                         th_error *error);
th_status device_load(const struct device *device, th_error *error);

th_status device_start(const struct device *device, int program, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error);
bool device_ready(const struct device *device, th_ticket ticket);
th_status device_wait(const struct device *device, th_ticket ticket, th_error *error);

th_status device_read(const struct device *device, int state, int64_t offset, int64_t bytes,
                      void *data, th_error *error);
th_status device_write(const struct device *device, int state, int64_t offset, int64_t bytes,
                       const void *data, th_error *error);

th_status device_plan_replicas(const struct device *device, int wanted, th_replica_plan *plan,
                               th_error *error);

#endif
