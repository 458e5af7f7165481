/* A backend runs programs. It knows tensors and ops, never a model.
 *
 * Order:   open, describe, plan_replicas, then accepts and compile any number of times, explain,
 *          load, the step and state slots, close. `close` may follow any, a failed one too.
 * Threads: all calls come from one thread, and take effect in the order made. A backend may start
 *          threads of its own. Several devices may be open in one process, so keep no global state.
 * Errors:  a slot that fails returns th_fail(error, ...), saying the cause and the remedy. None may
 *          exit or abort. After a failure, only `close` is called.
 * Memory:  no argument is null. What a slot is given is the core's, and lasts for the call, unless
 *          the slot says otherwise. */
#ifndef TRAINHOST_BACKEND_H
#define TRAINHOST_BACKEND_H

#include <trainhost/plugin.h>
#include <trainhost/program.h>
#include <trainhost/system.h>
#include <trainhost/trace.h>

typedef struct th_device th_device; /* each backend defines its own */
typedef uint64_t th_ticket;         /* any number that the backend likes */

/* The core never holds more tickets than this. */
#define TH_MAX_TICKETS 4
#define TH_MAX_ALIGNMENT 4096

typedef struct th_device_info {
    char name[128];
    int64_t memory_bytes;
    TH_RESERVED(8);
} th_device_info;

/* A composite or collective that the backend has a kernel for, with the flags that the kernel
 * implements. */
typedef struct th_claim {
    th_op op;
    uint32_t flags;
} th_claim;

#define TH_TYPE_BIT(type) (1U << (type))

/* What a device is like. The core fills in the defaults before it asks. */
typedef struct th_traits {
    /* The TH_TYPE_BIT of each type that it can hold and copy. fp32 and int32, the default, are
     * required. It is given fp32 in the place of any type that it lacks. */
    uint32_t types;
    /* A power of two from 4, the default, to TH_MAX_ALIGNMENT. The addresses of the input and
     * output blocks, and the offsets of pieces of state, are multiples of it. */
    int32_t alignment;
    /* The significant bits that a matmul keeps of each operand: 24 for fp32, the default,
     * 11 for TF32 and 8 for bf16. Sums are fp32 in any case. Tolerances follow from this. */
    int32_t product_bits;
    /* The same in a job with mixed_precision, or 0, the default, if that changes nothing. */
    int32_t mixed_product_bits;
    /* Under --profile it gives the host a span for each node. By default the core times the nodes
     * itself, by running each as a program of its own. */
    bool traces;
    /* A micro-batch of more tokens than this is no faster, so `auto` starts within it. Tokens are
     * rows, if those are not sequences. 0, the default, is for no such bound. */
    int64_t ample_tokens;
    /* A smaller micro-batch may be faster, so `auto` compares the modelled times of a few that fit.
     * By default it takes the largest. */
    bool compares_speed;
    TH_RESERVED(16);
} th_traits;

/* What a simulated device makes of the job's workload. Texts may be null, and last until the next
 * compile or close. */
typedef struct th_modelled {
    double batch_seconds; /* 0 if nothing is modelled */
    const char *bottleneck;
    const char *unvalidated; /* why no published run vouches for the figure */
    const char *details; /* a JSON object, whose members join `modelled` in compile_report.json */
    const char *remedy;  /* if the job does not fit: advice, for when no setting makes it fit */
    /* What running the job for real would cost this process: memory, and a batch's work. */
    int64_t host_bytes;
    double host_seconds;
    /* If the job does not fit: up to four lines of settings that might help, the cheapest first. A
     * line is KEY=VALUE words, each key with its section. The core offers those that do help. */
    const char *settings_to_try;
    TH_RESERVED(15);
} th_modelled;

/* How many nodes of an op, in all the job's programs, miss the backend's fast kernel. */
typedef struct th_fallback {
    th_op op;
    int32_t nodes;
} th_fallback;

/* A line of a cost table: what one kind of kernel does in a typical batch. All is modelled. */
typedef struct th_kernel_cost {
    char name[40];
    double launches, flops, bytes, seconds;
} th_kernel_cost;

/* Starts zeroed. */
typedef struct th_compile_report {
    char device[128];    /* for people to read */
    int64_t peak_bytes;  /* state and working memory */
    int64_t limit_bytes; /* what the device has; the job fits if the peak is no more */
    th_modelled modelled;
    int copies; /* how many run, if the compiler has chosen otherwise than the replica plan */
    /* Null, or a list that ends with an entry of zeros. It lasts until the next compile or close,
     * and `load` may add to it. The backend logs the causes. */
    const th_fallback *fallbacks;
    /* Null, or a list that ends with an empty name. It lasts until the next compile or close. */
    const th_kernel_cost *costs;
    TH_RESERVED(14);
} th_compile_report;

typedef struct th_replica_plan {
    int processes;
    int copies; /* in each process; the backend divides a batch among them */
    TH_RESERVED(16);
} th_replica_plan;

typedef struct th_backend {
    th_plugin plugin;

    /* ---- Compile */

    /* Lists up to `capacity` devices, which is at least 1, or fails with TH_UNAVAILABLE and the
     * reason that there are none. Needs no open device. */
    th_status (*devices)(th_device_info *devices, int capacity, int *count, th_error *error);
    /* `params` is the backend's checked section; it and `host` outlive the device. Succeeds where
     * there is no hardware, so that a job can be compiled there. If it fails, `close` is not
     * called. */
    th_status (*open)(const th_host *host, const th_config *params, th_device **device,
                      th_error *error);
    /* Ends any work in flight, tickets not waited for included, and frees everything. The job is
     * still valid. */
    void (*close)(th_device *device);
    /* Plans all the job's programs, in place of any job compiled before, without taking the
     * memory. A job that is too large is no failure: the report shows it. The job stays valid
     * until the next compile or close has returned. It may have no state, and a program may have
     * no inputs, outputs, constants or temporaries. */
    th_status (*compile)(th_device *device, const th_job *job, th_compile_report *report,
                         th_error *error);
    /* Takes the hardware and memory for the job compiled last, with all state zero. Called once.
     * TH_UNAVAILABLE if there is no device, and TH_FAILED if there is too little memory. */
    th_status (*load)(th_device *device, th_error *error);

    /* ---- Step */

    /* Starts job->programs[program], and may finish it too. The blocks are host memory, of the
     * program's input_bytes and output_bytes. The backend may use both until the ticket is waited
     * for. A temporary holds nothing from one program to the next. */
    th_status (*start)(th_device *device, int program, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error);
    /* Returns when the outputs are written. Each ticket is waited for once, oldest first. */
    th_status (*wait)(th_device *device, th_ticket ticket, th_error *error);

    /* ---- State: `bytes` bytes of job->states[state], at least one element and never past its end,
     * in its dense layout, and in whole blocks if it is quantised. Both act after all programs
     * started so far, waited for or not, and are done with `data` when they return. A write drops
     * any private copy of that state. */

    th_status (*read_state)(th_device *device, int state, int64_t offset, int64_t bytes, void *data,
                            th_error *error);
    th_status (*write_state)(th_device *device, int state, int64_t offset, int64_t bytes,
                             const void *data, th_error *error);

    /* ---- Replicas. This slot and all after it may be null. */

    /* Answers a request for `wanted` replicas with a plan whose product is that number, or refuses
     * it with TH_BAD_INPUT. -1 asks for the best number; if that depends on the job, plan for one
     * copy and let `compile` report the count. Without this slot, each replica is a process, and
     * the best number is one. group.h tells a process its place. */
    th_status (*plan_replicas)(th_device *device, int wanted, th_replica_plan *plan,
                               th_error *error);

    /* ---- What the device can do */

    /* Changes those of the traits that differ. */
    void (*describe)(th_device *device, th_traits *traits);
    /* Ends with an entry of zeros. Without it, every composite is lowered, and the core runs the
     * collectives. */
    const th_claim *claims;
    /* Asked of each primitive and each claimed composite; without it, all are accepted. A composite
     * that it declines is lowered. A primitive runs on the host under --allow_host_ops, and stops
     * the run otherwise. Of the operands, read only types, shapes, strides and offsets. */
    bool (*accepts)(th_device *device, const th_node *node);
    /* Whether `wait` would return at once. Without it, results are taken only when they must be. */
    bool (*ready)(th_device *device, th_ticket ticket);
    /* A run compiles several candidates, and then calls this once for the job that it keeps, which
     * is the last. Log what users should know of it, and attach figures. `trace` takes one batch in
     * modelled time; it is null unless the report has that, the job fits, and this process
     * writes the run's files. */
    th_status (*explain)(th_device *device, th_trace *trace, th_error *error);
} th_backend;

#endif
