/* What the files of the OpenCL backend share. */
#ifndef OPENCL_H
#define OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <trainhost/backend.h>

/* Every tensor starts at a multiple of this, so that reads of memory are aligned. */
#define ALIGNMENT TH_BLOCK_ALIGNMENT

/* ---- devices.c */

struct hardware {
    cl_device_id id; /* null if there is no device */
    cl_platform_id platform;
    th_device_info info;
    cl_device_type type;
    bool rounds_correctly;
    int64_t allocation_bytes, local_bytes, group_size; /* the most that it allows of each */
};

th_status list_devices(th_device_info *devices, int capacity, int *count, th_error *error);
/* TH_UNAVAILABLE if there is no device at all, and TH_BAD_INPUT if the `device` key names none. */
th_status choose_device(const th_config *params, struct hardware *chosen, th_error *error);
/* Turns the result of an OpenCL call into a status. `action` completes "cannot ...". */
th_status check(cl_int code, const char *action, th_error *error);

/* ---- build.c */

enum kernel { MAP, GATHER, SCATTER_ADD, MATMUL, REDUCE, DRAW, NORM, NORM_GRADIENT, ADAM, KERNELS };

struct kernels {
    cl_kernel all[KERNELS];
    int64_t side, group; /* every work-group has `group` items, which is side * side */
};

extern const char kernel_source[]; /* kernels.cl */

/* Free the kernels even after a failure. */
th_status build_kernels(cl_context context, const struct hardware *hardware,
                        struct kernels *kernels, th_error *error);
void free_kernels(struct kernels *kernels);

/* ---- memory.c */

/* One allocation on the device. */
struct block {
    int64_t bytes;
    cl_mem memory; /* null until loaded, or if it has no bytes */
};

struct place {
    struct block *block;
    int64_t offset;
};

/* Where every buffer of a job is. */
struct layout {
    th_arena arena;
    struct block *blocks; /* all of them; the pointers below are into this */
    int block_count;
    struct block *states, *constants; /* by state, and by program */
    struct block *inputs, *outputs, *scratch;
    struct place **places; /* by program, then by buffer */
    int64_t total_bytes, largest_bytes;
};

/* Needs no device. Free the layout even after a failure. */
th_status lay_out(const th_job *job, int64_t allocation_bytes, struct layout *layout,
                  th_error *error);
th_status take_memory(th_device *device, th_error *error);
void free_layout(struct layout *layout);

/* ---- nodes.c */

/* The events of a node's first kernel and, if it has more, of its last. */
struct timing {
    cl_event first, last;
};

extern const th_claim claims[];

int64_t scratch_bytes(const th_node *node);
/* `timing` is null unless the run is profiled. */
cl_int enqueue_node(const th_device *device, const struct place *places, const th_node *node,
                    struct timing *timing);

/* ---- steps.c */

/* A program in flight. */
struct step {
    const th_program *program;
    cl_event done;
    struct timing *timings; /* by node; null unless the run is profiled */
};

th_status start_step(th_device *device, int program, const void *inputs, void *outputs,
                     th_ticket *ticket, th_error *error);
th_status wait_for_step(th_device *device, th_ticket ticket, th_error *error);
bool step_is_ready(th_device *device, th_ticket ticket);
void free_step(struct step *step);
/* CL_SUCCESS, or the error that ended the command. */
cl_int wait_for_event(cl_event event);

/* ---- backend.c */

struct th_device {
    const th_host *host;
    struct hardware hardware;
    th_error absence; /* why there is no hardware */
    int64_t limit_bytes;

    const th_job *job;
    struct layout layout;

    cl_context context;
    cl_command_queue queue; /* in order, which is all the synchronisation that there is */
    struct kernels kernels;
    struct step steps[TH_MAX_TICKETS];
    th_ticket next_ticket;
};

#endif
