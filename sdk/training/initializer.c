/* Initial weights. Each element is one random word through the inverse of its distribution, so any
 * range of elements can be made alone. */
#include <math.h>
#include <string.h>
#include <trainhost/initializer.h>
#include <trainhost/random.h>

enum { PIECE = 1024, TABLE_STEPS = 1024 };

#define NAMES                                                                                      \
    "truncated_normal|normal|uniform|constant|zeros|ones|eye|xavier_normal|xavier_uniform|"        \
    "glorot_normal|glorot_uniform|kaiming_normal|kaiming_uniform|lecun_normal|lecun_uniform|"      \
    "variance_scaling"

const th_key th_initializer_keys[] = {
    {"name", TH_STRING, TH_KEY_REQUIRED, .help = "The distribution.", .choices = NAMES},
    {"mean", TH_NUMBER, .help = "Of the normals; 0 if unset."},
    {"std", TH_NUMBER, TH_KEY_POSITIVE, .help = "Of the normals; 0.05 if unset."},
    {"a", TH_NUMBER,
     .help = "The lower bound: -2 std for truncated_normal, -0.05 for uniform. For kaiming, "
             "leaky_relu's slope: 0."},
    {"b", TH_NUMBER, .help = "The upper bound: 2 std for truncated_normal, 0.05 for uniform."},
    {"val", TH_NUMBER, .help = "Of constant; 0 if unset."},
    {"gain", TH_NUMBER, TH_KEY_POSITIVE, .help = "Scales xavier and glorot; 1 if unset."},
    {"nonlinearity", TH_STRING, .help = "Sets kaiming's gain; leaky_relu if unset.",
     .choices = "leaky_relu|relu"},
    {"mode", TH_STRING,
     .help =
         "What the variance of kaiming, lecun and variance_scaling is divided by; fan_in if unset.",
     .choices = "fan_in|fan_out|fan_avg"},
    {"scale", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "The variance of lecun and variance_scaling before that; 1 if unset."},
    {"distribution", TH_STRING, .help = "Of variance_scaling; truncated_normal if unset.",
     .choices = "truncated_normal|normal|uniform"},
    {0},
};

th_initializer th_filled(double value)
{
    return (th_initializer){.distribution = TH_FILL, .mean = value};
}

th_initializer th_uniform(double bound)
{
    return (th_initializer){.distribution = TH_UNIFORM, .low = -bound, .high = bound};
}

th_initializer th_normal(double deviation)
{
    return (th_initializer){.distribution = TH_NORMAL, .deviation = deviation};
}

th_initializer th_truncated_normal(double deviation)
{
    return (th_initializer){TH_TRUNCATED_NORMAL, 0, deviation, -2 * deviation, 2 * deviation};
}

static bool starts(const char *name, const char *prefix)
{
    return strncasecmp(name, prefix, strlen(prefix)) == 0;
}

/* The Model Zoo widens its truncated normal to make up for a cut at two deviations, but cuts it at
 * 2. */
static th_initializer by_fan(const char *distribution, double variance, const char *mode)
{
    const double kept_by_cut = 0.8796256610342398;
    th_initializer result = {TH_TRUNCATED_NORMAL, 0, sqrt(variance) / kept_by_cut, -2, 2};
    if (strcasecmp(distribution, "uniform") == 0)
        result = th_uniform(sqrt(3 * variance));
    else if (strcasecmp(distribution, "normal") == 0)
        result = th_normal(sqrt(variance));
    result.fan_out = !mode || strcmp(mode, "fan_in") == 0 ? 0
                     : strcmp(mode, "fan_out") == 0       ? 1
                                                          : 0.5;
    result.fan_in = 1 - result.fan_out;
    return result;
}

/* Those whose spread depends on the weight's shape. Returns as `named` does. */
static const char *named_by_fan(const char *name, const th_config *spec, th_initializer *result)
{
    const char *mode = th_config_string(spec, "mode"), *ending = strchr(name, '_') + 1;
    const char *distribution = th_config_string(spec, "distribution");
    if (starts(name, "xavier") || starts(name, "glorot")) {
        *result = by_fan(ending, pow(th_config_number_or(spec, "gain", 1), 2), "fan_avg");
        return " name gain ";
    }
    if (starts(name, "kaiming")) {
        double slope = th_config_is(spec, "nonlinearity", "relu") ? 0 : th_config_number(spec, "a");
        *result = by_fan(ending, 2 / (1 + slope * slope), mode);
        return " name a mode nonlinearity ";
    }
    if (!distribution)
        distribution = starts(ending, "uniform") ? "uniform" : "truncated_normal";
    *result = by_fan(distribution, th_config_number_or(spec, "scale", 1), mode);
    return " name scale mode distribution ";
}

/* Returns the keys that the distribution reads, each between spaces. */
static const char *named(const char *name, const th_config *spec, th_initializer *result)
{
    double mean = th_config_number(spec, "mean"),
           deviation = th_config_number_or(spec, "std", 0.05);
    if (starts(name, "truncated_normal")) {
        *result = (th_initializer){TH_TRUNCATED_NORMAL, mean, deviation,
                                   th_config_number_or(spec, "a", -2 * deviation),
                                   th_config_number_or(spec, "b", 2 * deviation)};
        return " name mean std a b ";
    }
    if (starts(name, "normal")) {
        *result = (th_initializer){TH_NORMAL, mean, deviation};
        return " name mean std ";
    }
    if (starts(name, "uniform")) {
        *result = (th_initializer){TH_UNIFORM, .low = th_config_number_or(spec, "a", -0.05),
                                   .high = th_config_number_or(spec, "b", 0.05)};
        return " name a b ";
    }
    if (strchr(name, '_'))
        return named_by_fan(name, spec, result);
    *result = starts(name, "eye")
                  ? (th_initializer){TH_IDENTITY}
                  : th_filled(th_config_number_or(spec, "val", starts(name, "ones")));
    return starts(name, "constant") ? " name val " : " name ";
}

static bool is_known(const char *name)
{
    for (const char *at = "|" NAMES; at; at = strchr(at + 1, '|'))
        if (strlen(name) == strcspn(at + 1, "|") && starts(at + 1, name))
            return true;
    return false;
}

th_status th_initializer_read(const th_config *section, const char *key,
                              th_initializer *initializer, th_error *error)
{
    const th_config *spec = th_config_get(section, key);
    if (!spec)
        return TH_OK;
    const char *name = spec->text ? spec->text : th_config_string(spec, "name");
    if (!is_known(name))
        return th_config_fail(error, section, key, "expected " NAMES ", not \"%s\"", name);
    const char *keys = named(name, spec, initializer);
    for (const th_config *member = spec->first; member; member = member->next) {
        char word[32];
        snprintf(word, sizeof word, " %s ", member->key);
        if (member->type != TH_NULL && !strstr(keys, word))
            return th_config_fail(error, member, NULL, "%s does not take it; remove it", name);
    }
    if (strstr(keys, " b ") && initializer->low >= initializer->high)
        return th_config_fail(error, section, key, "a must be less than b");
    return TH_OK;
}

static double normal_share(double z)
{
    return 0.5 * erfc(-z * M_SQRT1_2);
}

/* The z with that share of the normal below it, by Newton's method on the log of the share, which
 * is concave and so converges from the left. */
static double normal_quantile(double share)
{
    if (share > 0.5)
        return -normal_quantile(1 - share);
    share = fmax(share, 1e-300);
    double z = -sqrt(-2 * log(share));
    for (int round = 0; round < 20; round++) {
        double below = normal_share(z), density = exp(-z * z / 2) * M_2_SQRTPI * M_SQRT1_2 / 2;
        double move = log(share / below) * below / density;
        z += move;
        if (move < 1e-9)
            break;
    }
    return z;
}

/* The quantiles at even steps of the share. A straight line between two of them is within 1e-3 of
 * a deviation, except in the outer steps of a long tail, which are computed exactly. */
struct quantiles {
    double first_share, span;
    float table[TABLE_STEPS + 1];
};

static const struct quantiles *quantiles_for(const th_initializer *initializer)
{
    /* A model's weights mostly share one shape. No span is negative, so the first call fills it. */
    static _Thread_local struct quantiles last = {.span = -1};
    double from = 0, to = 1;
    if (initializer->distribution == TH_TRUNCATED_NORMAL) {
        from = normal_share((initializer->low - initializer->mean) / initializer->deviation);
        to = normal_share((initializer->high - initializer->mean) / initializer->deviation);
    }
    if (last.first_share != from || last.span != to - from) {
        last.first_share = from;
        last.span = to - from;
        for (int i = 0; i <= TABLE_STEPS; i++)
            last.table[i] = (float)normal_quantile(from + last.span * i / TABLE_STEPS);
    }
    return &last;
}

static float normal_from(const struct quantiles *q, float uniform)
{
    float position = uniform * TABLE_STEPS;
    int step = (int)position;
    float rise = q->table[step + 1] - q->table[step];
    if (rise > 0.04F)
        return (float)normal_quantile(q->first_share + q->span * (uniform + 0x1p-25));
    return q->table[step] + rise * (position - (float)step);
}

static void draw(const th_initializer *initializer, uint64_t seed, const char *name, int64_t first,
                 int64_t count, float *values)
{
    float mean = (float)initializer->mean, deviation = (float)initializer->deviation;
    /* A run holds 2^34 numbers; the counter's next word extends it. No step has the last word. */
    th_random_run run = {{th_random_seed(seed), th_random_stream(name)}, {0, 0, UINT32_MAX}};
    for (int64_t done = 0, some; done < count; done += some) {
        run.counter[0] = (uint32_t)((first + done) >> 34);
        some = th_min(count - done, PIECE - (first + done) % PIECE);
        th_random_uniform(run, first + done, some, values + done);
    }
    if (initializer->distribution == TH_UNIFORM) {
        float low = (float)initializer->low, span = (float)initializer->high - low;
        for (int64_t i = 0; i < count; i++)
            values[i] = low + span * values[i];
        return;
    }
    const struct quantiles *quantiles = quantiles_for(initializer);
    bool cut = initializer->distribution == TH_TRUNCATED_NORMAL;
    float low = cut ? (float)initializer->low : -INFINITY;
    float high = cut ? (float)initializer->high : INFINITY;
    for (int64_t i = 0; i < count; i++) {
        float value = mean + deviation * normal_from(quantiles, values[i]);
        values[i] = value < low ? low : value > high ? high : value;
    }
}

void th_initialize(const th_initializer *initializer, uint64_t seed, const char *name,
                   int64_t first, int64_t count, float *values)
{
    th_initializer fitted = *initializer;
    double fan = fitted.fan_in * (double)fitted.columns + fitted.fan_out * (double)fitted.rows;
    double factor = fan > 0 ? 1 / sqrt(fan) : 1;
    fitted.deviation *= factor;
    if (fitted.distribution == TH_UNIFORM) {
        fitted.low *= factor;
        fitted.high *= factor;
    }
    if (fitted.distribution == TH_FILL)
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)fitted.mean;
    else if (fitted.distribution == TH_IDENTITY)
        for (int64_t i = first; i < first + count; i++)
            values[i - first] = i / fitted.columns == i % fitted.columns ? 1 : 0;
    else
        draw(&fitted, seed, name, first, count, values);
}
