/* Nothing is ever in flight, so no slot here waits or fails. */
#include "synchronous.h"

#include <string.h>

bool synchronous_ready(th_device *device, th_ticket ticket)
{
    (void)device, (void)ticket;
    return true;
}

th_status synchronous_wait(th_device *device, th_ticket ticket, th_error *error)
{
    (void)device, (void)ticket, (void)error;
    return TH_OK;
}

th_status synchronous_read(th_device *device, int state, int64_t offset, int64_t bytes, void *data,
                           th_error *error)
{
    (void)error;
    memcpy(data, synchronous_state(device, state) + offset, (size_t)bytes);
    return TH_OK;
}

th_status synchronous_write(th_device *device, int state, int64_t offset, int64_t bytes,
                            const void *data, th_error *error)
{
    (void)error;
    memcpy(synchronous_state(device, state) + offset, data, (size_t)bytes);
    return TH_OK;
}
