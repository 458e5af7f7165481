/* The memories of the servers and of every copy's places, and the steps that run in them. */
#ifndef BACKENDS_WSE_MACHINE_H
#define BACKENDS_WSE_MACHINE_H

#include "../common/sim/computer.h"
#include "schedule.h"

/* Starts zeroed. */
struct machine {
    struct computer computer;
    const struct layout *layout;
    struct {
        char *state, *working; /* each copy's working memory is copy_bytes after the last's */
    } * places;
    int64_t copy_bytes, bytes;
    char *servers; /* the start of the mapping */
    char *scratch; /* a parcel's terms, or a gathered node's operands */
};

/* What the host needs for it. */
int64_t machine_bytes(const struct layout *layout);

/* The computer must be open, and the layout must outlive the machine. */
th_status machine_load(struct machine *m, const struct layout *layout, th_error *error);
void machine_close(struct machine *m);
th_status machine_run(struct machine *m, int program, const void *inputs, void *outputs,
                      th_error *error);

char *state_address(const struct machine *m, int64_t state);

#endif
