/* Learning rates, as pure functions of the step. */
#include <math.h>
#include <string.h>
#include <trainhost/optimizer.h>

static const th_key phase_keys[] = {
    {"scheduler", TH_STRING, TH_KEY_REQUIRED, .help = "The shape of this phase.",
     .choices = "Constant|Linear|CosineDecay|ConstantLR|LinearLR|CosineDecayLR"},
    {"learning_rate", TH_NUMBER, TH_KEY_NOT_NEGATIVE, .help = "The rate of a Constant phase."},
    {"initial_learning_rate", TH_NUMBER, TH_KEY_NOT_NEGATIVE, .help = "The rate at the start."},
    {"end_learning_rate", TH_NUMBER, TH_KEY_NOT_NEGATIVE, .help = "The rate at the end."},
    {"total_iters", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The phase's steps. A last Constant phase needs none."},
    {"cycle", TH_BOOL, .help = "A Linear phase stretches by total_iters each time that it ends."},
    {0},
};

const th_key th_schedule_keys[] = {
    {"learning_rate", TH_NUMBER | TH_MAP | TH_LIST, TH_KEY_REQUIRED | TH_KEY_NOT_NEGATIVE,
     .help = "A rate, a phase, or phases that run one after another.", .members = phase_keys},
    {"warmup", TH_INTEGER | TH_NUMBER, TH_KEY_NOT_NEGATIVE,
     .help = "With a plain rate: rise from 0 over this many steps, or this share of the run."},
    {"decay", TH_STRING, .help = "With a plain rate: fall to 0 by the end of the run.",
     .choices = "cosine|linear"},
    {0},
};

static bool is_kind(const th_config *phase, const char *kind)
{
    return strncmp(th_config_string(phase, "scheduler"), kind, strlen(kind)) == 0;
}

static void expect_key(const th_config *phase, const char *key, bool wanted, th_error *error)
{
    const char *kind = th_config_string(phase, "scheduler");
    if (wanted && !th_config_get(phase, key))
        th_config_fail(error, phase, key, "missing; this %s phase needs it", kind);
    if (!wanted && th_config_get(phase, key))
        th_config_fail(error, phase, key, "a %s phase does not take it; remove it", kind);
}

static void check_phase(const th_config *phase, bool last, th_error *error)
{
    if (phase->type != TH_MAP) {
        th_config_fail(error, phase, NULL,
                       "a list holds phases, such as {scheduler: Constant, learning_rate: %s}",
                       phase->text);
        return;
    }
    bool constant = is_kind(phase, "Constant");
    expect_key(phase, "learning_rate", constant, error);
    expect_key(phase, "initial_learning_rate", !constant, error);
    expect_key(phase, "end_learning_rate", !constant, error);
    if (!constant || !last)
        expect_key(phase, "total_iters", true, error);
    if (!is_kind(phase, "Linear") && th_config_bool(phase, "cycle"))
        expect_key(phase, "cycle", false, error);
}

th_status th_schedule_check(const th_config *optimizer, th_error *error)
{
    const th_config *rate = th_config_get(optimizer, "learning_rate");
    double warmup = th_config_number(optimizer, "warmup");
    if (warmup > 1 && warmup != floor(warmup))
        th_config_fail(error, optimizer, "warmup", "expected whole steps, or a share up to 1.0");
    if (rate->type == TH_NUMBER)
        return error->status;
    if (warmup > 0 || th_config_get(optimizer, "decay"))
        th_config_fail(error, optimizer, warmup > 0 ? "warmup" : "decay",
                       "needs a plain learning_rate; write it as a phase of the schedule instead");
    if (!th_config_first(rate))
        th_config_fail(error, rate, NULL, "the list is empty; give a rate or a phase");
    for (const th_config *phase = th_config_first(rate); phase; phase = th_config_next(rate, phase))
        check_phase(phase, !th_config_next(rate, phase), error);
    return error->status;
}

/* From 1 at the start to 0 at `length` and after. */
static double fall(bool cosine, int64_t step, int64_t length)
{
    double part = step < length ? (double)step / (double)length : 1;
    return cosine ? (1 + cos(M_PI * part)) / 2 : 1 - part;
}

static double phase_rate(const th_config *phase, int64_t step)
{
    if (is_kind(phase, "Constant"))
        return th_config_number(phase, "learning_rate");
    int64_t length = th_config_integer(phase, "total_iters");
    if (th_config_bool(phase, "cycle"))
        length = th_round_up(th_max(step, 1), length);
    double start = th_config_number(phase, "initial_learning_rate");
    double end = th_config_number(phase, "end_learning_rate");
    return end + (start - end) * fall(is_kind(phase, "CosineDecay"), step, length);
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
    return fall(th_config_is(optimizer, "decay", "cosine"), step - (int64_t)warmup,
                end - (int64_t)warmup);
}

double th_learning_rate(const th_config *optimizer, int64_t step, int64_t end)
{
    const th_config *rate = th_config_get(optimizer, "learning_rate");
    if (rate->type == TH_NUMBER)
        return rate->number * plain_factor(optimizer, step, end);
    const th_config *phase = th_config_first(rate);
    for (; th_config_next(rate, phase) && step >= th_config_integer(phase, "total_iters");
         phase = phase->next)
        step -= th_config_integer(phase, "total_iters");
    return phase_rate(phase, step);
}
