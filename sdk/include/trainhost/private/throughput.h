/* Measuring a run: rates for the progress lines, and its summary for the reporters. */
#ifndef TRAINHOST_PRIVATE_THROUGHPUT_H
#define TRAINHOST_PRIVATE_THROUGHPUT_H

#include <trainhost/reporter.h>

/* Rates over the time that a loop was running: pauses do not count. */
struct meter {
    double origin; /* moved forward by each pause */
    int64_t samples, steps, tokens;
    double window_seconds; /* the last logged step, in seconds from the origin */
    int64_t window_samples, window_tokens;
    double recent_flops; /* since that step */
};

TH_API struct meter th_meter_start(void);
/* Counts a finished step, and fills in the rates. */
TH_API void th_meter_step(struct meter *meter, int64_t rows, int64_t tokens, double flops,
                          th_progress *progress);

enum { TIMING_CAPACITY = 1024 };

struct performance {
    int64_t samples;
    double flops;
    double first_step_end; /* on th_seconds' clock; 0 until there is one */
    /* Step times. When they fill the array, every other one is dropped and the stride doubles. */
    double timings[TIMING_CAPACITY];
    int timing_count, stride_shift;
    int64_t timed_steps;
    int64_t pending_steps;
    double last_mark;
};

/* Call when a step has finished. */
TH_API void th_performance_count(struct performance *performance, int64_t rows, double flops);
/* Shares the time since the last mark or restart among the steps counted since. */
TH_API void th_performance_mark(struct performance *performance);
TH_API void th_performance_restart(struct performance *performance);

/* All but its planned_peak_bytes. */
TH_API th_run_summary th_performance_summary(struct performance *performance, double run_started,
                                             double seconds);

#endif
