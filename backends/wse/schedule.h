/* What the compiler makes of a job, in either mode: where every value lies, and the steps that
 * compute and move them. A node sees only the memory of its own place.
 *
 * Copies, which are replicas or systems, each take a share of a micro-batch's units, and cut it
 * into parcels. A step takes parcel p at its tick plus p, so many parcels are in flight at once.
 * Weight streaming is the case of one parcel, and one place on the wafer. */
#ifndef BACKENDS_WSE_SCHEDULE_H
#define BACKENDS_WSE_SCHEDULE_H

#include "../common/sim/division.h"
#include "flow.h"

/* Places from 0 on are kernels, and each copy has its own. All copies share these two. */
enum { HOST = -2, SERVERS = -1 };
enum { NO_SITE = -1, SITE_ALIGNMENT = 64 };

/* A step at a tick. */
struct moment {
    int tick, step;
};

static inline bool is_before(struct moment a, struct moment b)
{
    return a.tick < b.tick || (a.tick == b.tick && a.step < b.step);
}

/* A buffer in one place. */
struct site {
    int place;
    int32_t buffer;
    bool is_state; /* it is a state's own memory, not a copy */
    bool split;    /* it holds only this copy's units, in a ring of `slots` parcels */
    bool narrow;   /* the wafer holds 16 bits of each float */
    int slots;
    int64_t offset, bytes;     /* among its place's state, or else its working memory */
    struct moment first, last; /* of its uses */
    int complete;              /* the tick from which all of it is there */
    int next;                  /* in a chain of the scheduler's */
};

enum step_kind {
    RUN,  /* a node */
    MOVE, /* from sites[FROM] to sites[TO] */
    SUM   /* sites[TO] becomes its sum over the copies */
};
enum { FROM = 0, TO = TH_MAX_INPUTS };

struct step {
    enum step_kind kind;
    enum pace pace;
    int node; /* that it runs or serves */
    int place, tick;
    int sites[OPERANDS];
};

struct schedule {
    const struct flow *flow;
    int64_t share, parcel; /* in units; the last of each may be short */
    int parcels, ticks;
    int site_count, step_count;
    struct site *sites;
    struct step *steps;
};

struct memory {
    int64_t state_bytes, working_bytes;
};

struct layout {
    const struct flows *flows;
    bool streams;
    int copies;
    int64_t parcel_tokens; /* a parcel has at least this many tokens, if the share has */

    th_arena arena;
    int places;
    struct memory *memories; /* by place, from SERVERS on */
    int64_t *state_offsets;
    struct schedule *schedules; /* by program */
};

/* Fills in a layout from its first four members. Free its arena, even after a failure. */
th_status lay_out(struct layout *layout, th_error *error);
/* Refuses one in which two values that are needed together overlap, or one overruns its memory. */
th_status verify_layout(const struct layout *layout, th_error *error);

/* The part of lay_out that makes a program's sites and steps, but gives them no offsets. */
th_status schedule_program(struct layout *layout, struct schedule *schedule, th_error *error);

static inline int home_of(const struct layout *layout, int64_t state)
{
    return layout->streams ? SERVERS : layout->flows->homes[state];
}

static inline int64_t memory_bytes(struct memory memory)
{
    return memory.state_bytes + memory.working_bytes;
}

static inline const th_buffer *buffer_at(const struct schedule *s, const struct site *site)
{
    return s->flow->program->buffers[site->buffer];
}

/* Of all its buffer, as the wafer holds it. */
static inline int64_t held_bytes(const struct schedule *s, const struct site *site)
{
    return buffer_at(s, site)->bytes / (site->narrow ? 2 : 1);
}

#endif
