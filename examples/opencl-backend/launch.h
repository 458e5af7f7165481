/* To launch a kernel: begin, pass each argument in order, and launch. */
#ifndef LAUNCH_H
#define LAUNCH_H

#include "opencl.h"

enum { SCRATCH = -1 }; /* as a tensor's buffer, the scratch block */

/* One node's launches. It keeps the first error, so that only the end needs a check. */
struct call {
    const th_device *device;
    const struct place *places;
    struct timing *timing;
    cl_kernel kernel;
    cl_uint argument;
    cl_int code;
};

struct place place_of(const struct call *c, th_value x);

void begin(struct call *c, enum kernel kernel);
void pass_long(struct call *c, cl_long value);
void pass_float(struct call *c, cl_float value);
/* Each is two arguments: a block, and the start or the view of x in it. x may be null. */
void pass_dense(struct call *c, th_value x);
void pass_strided(struct call *c, th_value x);

/* May run a few more groups than this, which the kernel must leave idle. */
void launch(struct call *c, int64_t groups);
/* For a kernel whose last argument is the number of items with work to do. */
void launch_items(struct call *c, int64_t count);

#endif
