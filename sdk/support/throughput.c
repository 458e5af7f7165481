/* Throughput, and the times of steps. */
#include <trainhost/private/throughput.h>

#include <stdlib.h>
#include <trainhost/system.h>

struct meter th_meter_start(void)
{
    return (struct meter){.origin = th_seconds()};
}

static double rate(int64_t count, double seconds)
{
    return (double)count / (seconds > 1e-9 ? seconds : 1e-9);
}

static double tflops(double flops, double seconds)
{
    return flops * 1e-12 * rate(1, seconds);
}

void th_meter_step(struct meter *meter, int64_t rows, int64_t tokens, double flops,
                   th_progress *progress)
{
    double seconds = th_seconds() - meter->origin;
    meter->samples += rows;
    meter->tokens += tokens;
    meter->steps++;
    meter->recent_flops += flops;
    progress->tflops_per_sec = tflops(meter->recent_flops, seconds - meter->window_seconds);
    progress->samples_per_sec =
        rate(meter->samples - meter->window_samples, seconds - meter->window_seconds);
    progress->mean_samples_per_sec = rate(meter->samples, seconds);
    progress->tokens_per_sec =
        rate(meter->tokens - meter->window_tokens, seconds - meter->window_seconds);
    progress->mean_tokens_per_sec = rate(meter->tokens, seconds);
    progress->mean_steps_per_sec = rate(meter->steps, seconds);
    if (progress->logged) {
        meter->window_samples = meter->samples;
        meter->window_tokens = meter->tokens;
        meter->window_seconds = seconds;
        meter->recent_flops = 0;
    }
}

void th_performance_count(struct performance *p, int64_t rows, double flops)
{
    if (p->first_step_end == 0)
        p->first_step_end = th_seconds();
    p->samples += rows;
    p->flops += flops;
    p->pending_steps++;
}

static void add_timing(struct performance *p, double seconds)
{
    if (p->timed_steps++ % (INT64_C(1) << p->stride_shift) != 0)
        return;
    if (p->timing_count == TIMING_CAPACITY) {
        p->timing_count /= 2;
        p->stride_shift++;
        for (int64_t i = 0; i < p->timing_count; i++)
            p->timings[i] = p->timings[2 * i];
    }
    p->timings[p->timing_count++] = seconds;
}

void th_performance_mark(struct performance *p)
{
    if (p->pending_steps == 0)
        return;
    double now = th_seconds(), each = (now - p->last_mark) / (double)p->pending_steps;
    for (; p->pending_steps > 0; p->pending_steps--)
        add_timing(p, each);
    p->last_mark = now;
}

void th_performance_restart(struct performance *p)
{
    p->last_mark = th_seconds();
}

static int rising(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The first step also pays for touching its memory, so it counts only if it is alone. */
static double median_step(struct performance *p)
{
    int skipped = p->timing_count > 1, count = p->timing_count - skipped;
    double *timings = p->timings + skipped;
    qsort(timings, (size_t)count, sizeof *timings, rising);
    return count ? (timings[(count - 1) / 2] + timings[count / 2]) / 2 : 0;
}

th_run_summary th_performance_summary(struct performance *p, double run_started, double seconds)
{
    return (th_run_summary){p->samples, seconds, p->flops, median_step(p),
                            p->first_step_end - run_started};
}
