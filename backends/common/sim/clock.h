/* Modelled time. A track is anything that does one thing at a time: an engine, a link, a server. */
#ifndef BACKENDS_COMMON_SIM_CLOCK_H
#define BACKENDS_COMMON_SIM_CLOCK_H

enum { MAX_TRACKS = 6 };

/* In seconds. Starts zeroed. */
struct clock {
    double free_at[MAX_TRACKS], busy[MAX_TRACKS];
};

static inline double later(double a, double b)
{
    return a > b ? a : b;
}

/* Gives the track work that can start once it is `ready`. Returns when it does start. */
static inline double clock_take(struct clock *clock, int track, double ready, double seconds)
{
    double start = later(ready, clock->free_at[track]);
    clock->free_at[track] = start + seconds;
    clock->busy[track] += seconds;
    return start;
}

static inline double clock_end(const struct clock *clock)
{
    double end = 0;
    for (int track = 0; track < MAX_TRACKS; track++)
        end = later(end, clock->free_at[track]);
    return end;
}

#endif
