/* Comparing candidates by modelled time. With and without recompute, it finds the fewest equal
 * micro-batches that fit, and then halves them for as long as that is faster. */
#include "../base/log.h"
#include "fit.h"

#include <math.h>

/* A later candidate, which recomputes or is smaller, must win by more than rounding. */
#define CLEARLY_FASTER 0.999

struct candidate {
    int64_t rows;
    bool recomputes, fits;
    int64_t peak_bytes;
    double seconds;
};

struct search {
    struct compiler *compiler;
    struct input *input;
    bool may_split, explores;
    struct candidate best;
};

static th_status try_rows(struct search *s, int64_t rows, struct candidate *c, th_error *error)
{
    const th_compile_report *report = &s->compiler->report;
    s->input->micro_batch_size = rows;
    TH_TRY(compile_choice(s->compiler, !s->input->training, error));
    *c = (struct candidate){rows, s->compiler->recomputes, th_job_fits(report), report->peak_bytes,
                            th_is_modelled(report) ? report->modelled.batch_seconds : HUGE_VAL};
    return TH_OK;
}

/* Bisects, after a first guess from how far the whole batch is over. If nothing fits, it ends on
 * one row. */
static th_status find_largest(struct search *s, struct candidate *largest, th_error *error)
{
    int64_t low = 1, high = first_rows(s->compiler, s->input);
    TH_TRY(try_rows(s, high, largest, error));
    if (largest->fits || !s->may_split)
        return TH_OK;
    high = th_min(high - 1, most_rows_that_may_fit(s->compiler));
    for (int trial = 0; low <= high; trial++) {
        int64_t most = trial == 0 ? high : (low + high + 1) / 2, rows = equal_rows(s->input, most);
        struct candidate c = *largest;
        if (rows >= low)
            TH_TRY(try_rows(s, rows, &c, error));
        if (c.fits || !largest->fits)
            *largest = c;
        if (c.fits)
            low = most + 1;
        else
            high = th_min(rows - 1, most_rows_that_may_fit(s->compiler));
    }
    return TH_OK;
}

static bool is_better(struct candidate c, struct candidate best)
{
    if (best.rows == 0 || c.fits != best.fits)
        return best.rows == 0 || c.fits;
    return c.fits ? c.seconds < CLEARLY_FASTER * best.seconds : c.peak_bytes <= best.peak_bytes;
}

static void consider(struct search *s, struct candidate c)
{
    if (is_better(c, s->best))
        s->best = c;
    th_text rate = th_rate_text((double)s->input->batch_size / c.seconds);
    log_line(s->explores ? TH_INFO : TH_VERBOSE, "  %11lld  %-9s  %10s  %s",
             (long long)device_rows(s->compiler, c.rows), c.recomputes ? "yes" : "no",
             th_bytes_text(c.peak_bytes).text, c.fits ? rate.text : "does not fit");
}

static th_status try_sizes(struct search *s, th_error *error)
{
    struct candidate c;
    TH_TRY(find_largest(s, &c, error));
    consider(s, c);
    for (bool faster = true; c.fits && s->may_split && device_rows(s->compiler, c.rows) > 1 &&
                             (faster || s->explores);) {
        double before = c.seconds;
        TH_TRY(try_rows(s, equal_rows(s->input, th_divide_up(c.rows, 2)), &c, error));
        consider(s, c);
        faster = c.seconds < CLEARLY_FASTER * before;
    }
    return TH_OK;
}

th_status choose_fastest(struct compiler *compiler, struct auto_choices may, bool explores,
                         th_error *error)
{
    struct search s = {
        compiler, compiler->settings->trains ? &compiler->inputs->train : &compiler->inputs->eval,
        compiler->settings->trains ? may.split_training : is_auto(&compiler->inputs->eval),
        explores};
    log_line(explores ? TH_INFO : TH_VERBOSE,
             "  micro-batch  recompute      memory  modelled samples/sec");
    TH_TRY(try_sizes(&s, error));
    if (may.recompute) {
        compiler->recomputes = true;
        TH_TRY(try_sizes(&s, error));
    }
    s.input->micro_batch_size = s.best.rows;
    compiler->recomputes = s.best.recomputes;
    return TH_OK;
}
