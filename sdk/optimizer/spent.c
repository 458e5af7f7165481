/* Schedules that leave a training nothing to learn with. */
#include <trainhost/private/run_start.h>

#include <math.h>

enum { PROBED_STEPS = 4096 };

/* A schedule is spent below this share of its peak, which leaves room for the usual floor of a
 * tenth. `decay` has no floor, and on new data only its last stretch would be left. */
#define SPENT_SHARE 0.05
#define SPENT_SHARE_OF_A_DECAY 0.25

/* A long stretch is probed
 * at its first steps, and at as many that are spread over it. */
th_rates th_probe_rates(const th_schedule *schedule, int64_t first, int64_t steps, int64_t end)
{
    th_rates rates = {HUGE_VAL, 0};
    int64_t stride = th_divide_up(steps, PROBED_STEPS);
    for (int64_t i = 0; i < steps; i += i < PROBED_STEPS ? 1 : stride) {
        double rate = th_highest_rate(schedule, (th_update_time){0, first + i, end});
        rates = (th_rates){fmin(rates.lowest, rate), fmax(rates.highest, rate)};
    }
    return rates;
}

static const th_config *optimizer_of(const th_run_start *run)
{
    return th_config_get(run->learner->root, "optimizer");
}

static bool has_schedule_of_source(const th_run_start *run)
{
    const th_config *was = th_config_get(run->source->facts.params, "optimizer"),
                    *is = optimizer_of(run);
    return th_config_equal(th_config_get(was, "learning_rate"),
                           th_config_get(is, "learning_rate")) &&
           th_config_equal(th_config_get(was, "schedulers"), th_config_get(is, "schedulers"));
}

/* A new training takes over its source's place in the schedule by default. If it has a schedule of
 * its own that still changes, it is a planned cooldown, however low that is. */
static th_status check_not_spent(const th_run_start *run, const th_schedule *schedule,
                                 int64_t first, int64_t steps, th_rates now, th_error *error)
{
    const th_checkpoint *source = run->source;
    const th_position *saved = &source->facts.position;
    bool same_data = source->facts.data_fingerprint == run->data.info->fingerprint;
    bool takes_over_unfinished = same_data && saved->step < saved->end_step;
    if (first == 0 || run->resumed || takes_over_unfinished ||
        th_config_written(run->options, "load_checkpoint_states"))
        return TH_OK;
    bool decays = th_config_get(optimizer_of(run), "decay");
    bool is_cooldown = now.lowest < now.highest && !decays && !has_schedule_of_source(run);
    double peak = th_probe_rates(schedule, 0, first, first + steps).highest;
    double share = decays && !same_data ? SPENT_SHARE_OF_A_DECAY : SPENT_SHARE;
    if (is_cooldown || now.highest >= share * peak)
        return TH_OK;
    return th_config_fail(error, optimizer_of(run), "learning_rate",
                          "has fallen from %.3g to %.3g by step %lld of its schedule, where %s "
                          "stands, so the run would learn little; start the schedule afresh with "
                          "--load_checkpoint_states model, or keep that rate with "
                          "--load_checkpoint_states all",
                          peak, now.highest, (long long)first, source->path);
}

th_status th_check_learning_rate(const th_run_start *run, const th_schedule *schedule,
                                 const th_position *at, int64_t steps, th_error *error)
{
    int64_t first = at->schedule_step;
    bool was_planned = run->resumed && at->step + steps <= run->source->facts.position.end_step;
    if (steps <= 0 || was_planned)
        return TH_OK;
    /* A run of one step may be no more than the start of a warm-up. */
    steps = first == 0 && steps == 1 ? 3 : steps;
    th_rates rates = th_probe_rates(schedule, first, steps, first + steps);
    if (rates.highest > 0)
        return check_not_spent(run, schedule, first, steps, rates, error);
    if (first == 0)
        return th_config_fail(error, optimizer_of(run), "learning_rate",
                              "is 0 at every step, so the run would learn nothing; raise it, or "
                              "evaluate with --mode eval");
    return th_config_fail(error, optimizer_of(run), "learning_rate",
                          "is 0 from step %lld of its schedule on, where %s stands, so the run "
                          "would learn nothing; lengthen the schedule, or start it afresh%s with "
                          "--load_checkpoint_states model",
                          (long long)first, run->source->path,
                          run->resumed ? " in another model_dir, from --checkpoint_path" : "");
}
