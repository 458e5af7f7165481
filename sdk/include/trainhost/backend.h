/* A backend runs programs. It knows tensors and ops, never a model.
 *
 * All calls come from one thread and take effect in the order made. A slot that fails describes
 * the failure in `error` and returns its status; none may exit. */
#ifndef TRAINHOST_BACKEND_H
#define TRAINHOST_BACKEND_H

#include <trainhost/plugin.h>
#include <trainhost/program.h>

typedef struct th_device th_device; /* each backend defines its own */
typedef uint64_t th_ticket;

/* The core never holds more tickets than this. */
#define TH_MAX_TICKETS 4

typedef struct th_device_info {
    char name[128];
    int64_t memory_bytes;
} th_device_info;

/* A composite that the backend has a kernel for, with the flags that the kernel implements. */
typedef struct th_claim {
    th_op op;
    uint32_t flags;
} th_claim;

typedef struct th_compile_report {
    char device[128];
    int64_t peak_bytes;  /* state and working memory */
    int64_t limit_bytes; /* what the device has */
} th_compile_report;

typedef struct th_replica_plan {
    int processes;
    int copies; /* in each process; the backend divides a batch among them */
} th_replica_plan;

typedef struct th_backend {
    th_plugin plugin;

    /* ---- Compile */

    /* Lists up to `capacity` devices, or fails with the reason that there are none. */
    th_status (*devices)(th_device_info *devices, int capacity, int *count, th_error *error);
    /* `params` is the backend's checked section, and outlives the device. Touches no hardware, so
     * that a job can be compiled where there is none. */
    th_status (*open)(const th_host *host, const th_config *params, th_device **device,
                      th_error *error);
    /* Ends any work in flight, tickets not waited for included, and frees everything. */
    void (*close)(th_device *device);
    /* Plans all the job's programs, in place of any job compiled before, without taking the
     * memory. A job that is too large is no failure: the report shows it. The job stays valid
     * until the next compile or close. */
    th_status (*compile)(th_device *device, const th_job *job, th_compile_report *report,
                         th_error *error);
    /* Takes the hardware and memory for the job compiled last, with all state zero. Called once;
     * TH_UNAVAILABLE if there is no device. */
    th_status (*load)(th_device *device, th_error *error);

    /* ---- Step */

    /* Starts a program. The backend holds both blocks until the ticket is waited for. */
    th_status (*start)(th_device *device, int program, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error);
    /* Returns when the outputs are written. Each ticket is waited for once, oldest first. */
    th_status (*wait)(th_device *device, th_ticket ticket, th_error *error);

    /* ---- State: a range of bytes in the th_state's layout, after all programs started so far */

    th_status (*read_state)(th_device *device, int state, int64_t offset, int64_t bytes, void *data,
                            th_error *error);
    th_status (*write_state)(th_device *device, int state, int64_t offset, int64_t bytes,
                             const void *data, th_error *error);

    /* ---- Replicas. This slot and all after it may be null. */

    /* Answers a request for `wanted` replicas, or for the best number if that is -1. Called before
     * compile. Without it there is one replica. */
    th_status (*plan_replicas)(th_device *device, int wanted, th_replica_plan *plan,
                               th_error *error);

    /* ---- For speed */

    /* Ends with an entry of zeros. Without it, every composite is lowered. */
    const th_claim *claims;
    /* Declines single nodes among those claimed. Of the operands, read only types and shapes. */
    bool (*accepts)(th_device *device, const th_node *node);
    /* Whether `wait` would return at once. */
    bool (*ready)(th_device *device, th_ticket ticket);
} th_backend;

#endif
