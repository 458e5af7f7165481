/* The slots of a device that computes on the host: a step has finished when `start` returns, and
 * the state lies in host memory in its dense layout. */
#ifndef BACKENDS_COMMON_SYNCHRONOUS_H
#define BACKENDS_COMMON_SYNCHRONOUS_H

#include <trainhost/backend.h>

/* The backend defines it. */
char *synchronous_state(th_device *device, int state);

bool synchronous_ready(th_device *device, th_ticket ticket);
th_status synchronous_wait(th_device *device, th_ticket ticket, th_error *error);
th_status synchronous_read(th_device *device, int state, int64_t offset, int64_t bytes, void *data,
                           th_error *error);
th_status synchronous_write(th_device *device, int state, int64_t offset, int64_t bytes,
                            const void *data, th_error *error);

#endif
