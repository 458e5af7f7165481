/* Schedules of the learning rate and the weight decay, as pure functions of the step. */
#include "internal.h"

#include <math.h>
#include <string.h>

bool schedules_decay(const th_config *phase)
{
    const char *name = th_config_string(phase, "scheduler");
    return strlen(name) > 2 && strcasecmp(name + strlen(name) - 2, "WD") == 0;
}

const char *phase_key(const th_config *phase, const char *key)
{
    static const char *const twins[][2] = {
        {"learning_rate", "val"},         {"learning_rates", "vals"},
        {"end_learning_rate", "end_val"}, {"initial_learning_rate", "initial_val"},
        {"base_lr", "base_val"},          {"max_lr", "max_val"},
    };
    for (int i = 0; schedules_decay(phase) && i < TH_COUNT(twins); i++)
        if (strcmp(key, twins[i][0]) == 0)
            return twins[i][1];
    return key;
}

static double number(const th_config *phase, const char *key)
{
    return th_config_number(phase, phase_key(phase, key));
}

static double initial(const th_config *phase)
{
    return number(phase, "initial_learning_rate");
}

/* From `start` at part 0 to `end` at part 1. */
static double between(double start, double end, double part, bool cosine)
{
    return end + (start - end) * (cosine ? (1 + cos(M_PI * part)) / 2 : 1 - part);
}

static double part_of(int64_t step, int64_t length)
{
    return step < length ? (double)step / (double)length : 1;
}

static double constant(const th_config *phase, int64_t step)
{
    (void)step;
    return number(phase, "learning_rate");
}

static double polynomial(const th_config *phase, int64_t step)
{
    int64_t length = th_config_integer(phase, "total_iters");
    if (th_config_bool(phase, "cycle"))
        length = th_round_up(th_max(step, 1), length);
    double end = number(phase, "end_learning_rate");
    double left = pow(1 - part_of(step, length), th_config_number_or(phase, "power", 1));
    return end + (initial(phase) - end) * left;
}

static double cosine_decay(const th_config *phase, int64_t step)
{
    return between(initial(phase), number(phase, "end_learning_rate"),
                   part_of(step, th_config_integer(phase, "total_iters")), true);
}

static double periods(const th_config *phase, double time)
{
    time /= number(phase, "total_iters");
    return th_config_bool(phase, "staircase") ? floor(time) : time;
}

static double exponential(const th_config *phase, int64_t step)
{
    return initial(phase) * pow(number(phase, "decay_rate"), periods(phase, (double)step));
}

static double inverse_time(const th_config *phase, int64_t step)
{
    double time = periods(phase, pow((double)step, number(phase, "step_exponent")));
    return initial(phase) / (1 + number(phase, "decay_rate") * time);
}

static double inverse_root(const th_config *phase, int64_t step)
{
    return initial(phase) * number(phase, "scale") /
           sqrt(fmax((double)step, number(phase, "warmup_steps")));
}

static double stepped(const th_config *phase, int64_t step)
{
    return initial(phase) *
           pow(number(phase, "gamma"), floor((double)step / number(phase, "step_size")));
}

static int milestones_passed(const th_config *phase, int64_t step)
{
    int count = 0;
    const th_config *all = th_config_get(phase, "milestones");
    FOR_EACH (one, all)
        count += step >= one->integer;
    return count;
}

static double multi_step(const th_config *phase, int64_t step)
{
    return initial(phase) * pow(number(phase, "gamma"), milestones_passed(phase, step));
}

static double piecewise(const th_config *phase, int64_t step)
{
    const th_config *value =
        th_config_first(th_config_get(phase, phase_key(phase, "learning_rates")));
    for (int passed = milestones_passed(phase, step); passed > 0; passed--)
        value = value->next;
    return value->number;
}

static double multiplicative(const th_config *phase, int64_t step)
{
    return initial(phase) * pow(number(phase, "coefficient"), (double)step);
}

static double annealing(const th_config *phase, int64_t step)
{
    return between(initial(phase), number(phase, "eta_min"), (double)step / number(phase, "T_max"),
                   true);
}

static double restarts(const th_config *phase, int64_t step)
{
    int64_t length = th_config_integer(phase, "T_0");
    return between(initial(phase), number(phase, "eta_min"), part_of(step % length, length), true);
}

static double cyclic(const th_config *phase, int64_t step)
{
    double up = number(phase, "step_size_up");
    double down = th_config_number_or(phase, "step_size_down", up);
    double time = fmod((double)step, up + down), base = number(phase, "base_lr");
    double height = time <= up ? time / up : (up + down - time) / down;
    if (th_config_is(phase, "mode", "triangular2"))
        height *= pow(0.5, floor((double)step / (up + down)));
    if (th_config_is(phase, "mode", "exp_range"))
        height *= pow(number(phase, "gamma"), (double)step);
    return base + (number(phase, "max_lr") - base) * height;
}

/* Past its end, it holds the last value. */
static double one_cycle(const th_config *phase, int64_t step)
{
    bool cosine = th_config_is(phase, "anneal_strategy", "cos");
    bool three = th_config_bool(phase, "three_phase");
    double start = initial(phase), peak = number(phase, "max_lr");
    double last = number(phase, "total_steps") - 1, time = fmin((double)step, last);
    double rise = number(phase, "pct_start") * (last + 1) - 1, turn = three ? 2 * rise : rise;
    if (time <= rise)
        return between(start, peak, time / rise, cosine);
    if (time <= turn)
        return between(peak, start, (time - rise) / rise, cosine);
    return between(three ? start : peak, start / number(phase, "final_div_factor"),
                   (time - turn) / (last - turn), cosine);
}

/* Without milestones, each phase lasts its total_iters. */
static double in_sequence(const th_config *phases, const th_config *milestones, int64_t step)
{
    const th_config *phase = th_config_first(phases), *milestone = th_config_first(milestones);
    int64_t start = 0;
    for (; th_config_next(phases, phase); phase = phase->next) {
        int64_t length =
            milestone ? milestone->integer - start : th_config_integer(phase, "total_iters");
        if (step - start < length)
            break;
        start += length;
        milestone = milestone ? th_config_next(milestones, milestone) : NULL;
    }
    return phase_value(phase, step - start);
}

static double in_chain(const th_config *phases, int64_t step)
{
    const th_config *phase = th_config_first(phases);
    double value = phase_value(phase, step);
    while ((phase = th_config_next(phases, phase)))
        value *= phase_value(phase, step) / initial(phase);
    return value;
}

static double sequential(const th_config *phase, int64_t step)
{
    return in_sequence(th_config_get(phase, "schedulers"), th_config_get(phase, "milestones"),
                       step);
}

static double chained(const th_config *phase, int64_t step)
{
    return in_chain(th_config_get(phase, "schedulers"), step);
}

#define FROM "initial_learning_rate, "
#define SPAN "[" FROM "end_learning_rate, total_iters]"

const struct curve curves[] = {
    {"Constant", constant, "[learning_rate]", "{}"},
    {"Linear", polynomial, SPAN, "{cycle: null}"},
    {"Polynomial", polynomial, SPAN, "{power: 1, cycle: null}"},
    {"CosineDecay", cosine_decay, SPAN, "{}"},
    {"Exponential", exponential, "[" FROM "total_iters, decay_rate]", "{staircase: false}"},
    {"InverseExponentialTimeDecay", inverse_time,
     "[" FROM "step_exponent, total_iters, decay_rate]", "{staircase: false}"},
    {"InverseSquareRootDecay", inverse_root, "[]",
     "{initial_learning_rate: 1, scale: 1, warmup_steps: 1}"},
    {"Step", stepped, "[" FROM "step_size, gamma]", "{}"},
    {"MultiStep", multi_step, "[" FROM "gamma, milestones]", "{}"},
    {"PiecewiseConstant", piecewise, "[learning_rates, milestones]", "{}"},
    {"Multiplicative", multiplicative, "[" FROM "coefficient]", "{}"},
    {"CosineAnnealing", annealing, "[" FROM "T_max]", "{eta_min: 0}"},
    {"CosineAnnealingWarmRestarts", restarts, "[" FROM "T_0]", "{T_mult: 1, eta_min: 0}"},
    {"Cyclic", cyclic, "[base_lr, max_lr]",
     "{step_size_up: 2000, step_size_down: null, mode: triangular, gamma: 1, scale_mode: null}"},
    {"OneCycle", one_cycle, "[" FROM "max_lr]",
     "{total_steps: 1000, pct_start: 0.3, final_div_factor: 1e4, three_phase: false, "
     "anneal_strategy: cos}"},
    {"Sequential", sequential, "[schedulers]", "{milestones: null}"},
    {"Chained", chained, "[schedulers]", "{}"},
    {0},
};

bool is_curve(const th_config *phase, const char *name)
{
    const char *given = th_config_string(phase, "scheduler");
    if (strncasecmp(given, name, strlen(name)) != 0)
        return false;
    const char *suffix = given + strlen(name);
    return !*suffix || strcasecmp(suffix, "LR") == 0 || strcasecmp(suffix, "WD") == 0 ||
           strcasecmp(suffix, "Scheduler") == 0;
}

const struct curve *curve_of(const th_config *phase)
{
    for (const struct curve *curve = curves; curve->name; curve++)
        if (is_curve(phase, curve->name))
            return curve;
    return NULL;
}

double phase_value(const th_config *phase, int64_t step)
{
    return curve_of(phase)->at(phase, step);
}

bool is_chained(const th_config *phase)
{
    return th_config_is(phase, "main_scheduler", "chained") ||
           th_config_is(phase, "main_scheduler", "ChainedLR");
}

bool has_chained(const th_config *phases)
{
    FOR_EACH (phase, phases)
        if (is_chained(phase))
            return true;
    return false;
}

static double plain_factor(const th_config *optimizer, int64_t step, int64_t end)
{
    const th_config *given = th_config_get(optimizer, "warmup");
    double warmup = th_config_number(optimizer, "warmup");
    if (given && given->type == TH_NUMBER && warmup <= 1)
        warmup = ceil(warmup * (double)end - 1e-9);
    if ((double)step < warmup)
        return (double)step / warmup;
    if (!th_config_get(optimizer, "decay"))
        return 1;
    return between(1, 0, part_of(step - (int64_t)warmup, end - (int64_t)warmup),
                   th_config_is(optimizer, "decay", "cosine"));
}

double plain_rate(const th_config *optimizer, th_update_time when)
{
    const th_config *rate = th_config_get(optimizer, "learning_rate");
    if (!rate)
        return 0;
    if (rate->type == TH_NUMBER)
        return rate->number * plain_factor(optimizer, when.schedule_step, when.schedule_end);
    return has_chained(rate) ? in_chain(rate, when.schedule_step)
                             : in_sequence(rate, NULL, when.schedule_step);
}
