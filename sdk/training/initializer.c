/* Initial weights. Each element is one random word through the inverse of its distribution, so any
 * range of elements can be made alone. */
#include <math.h>
#include <string.h>
#include <trainhost/initializer.h>
#include <trainhost/random.h>

enum { PIECE = 1024, TABLE_STEPS = 1024 };

#define NAMES "truncated_normal|normal|uniform|constant|zeros|ones"

const th_key th_initializer_keys[] = {
    {"name", TH_STRING, TH_KEY_REQUIRED, .help = "The distribution.", .choices = NAMES},
    {"mean", TH_NUMBER, .help = "Of the normals; 0 if unset."},
    {"std", TH_NUMBER, TH_KEY_POSITIVE, .help = "Of the normals; 0.05 if unset."},
    {"a", TH_NUMBER, .help = "The lower bound: -2 std for truncated_normal, -0.05 for uniform."},
    {"b", TH_NUMBER, .help = "The upper bound: 2 std for truncated_normal, 0.05 for uniform."},
    {"val", TH_NUMBER, .help = "Of constant; 0 if unset."},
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

/* Also gives the keys that the distribution reads, each between spaces. */
static bool named(const char *name, const th_config *spec, th_initializer *result,
                  const char **keys)
{
    double deviation = th_config_number_or(spec, "std", 0.05);
    *keys = " name ";
    if (strcasecmp(name, "truncated_normal") == 0) {
        *result = th_truncated_normal(deviation);
        *keys = " name mean std a b ";
    } else if (strcasecmp(name, "normal") == 0) {
        *result = th_normal(deviation);
        *keys = " name mean std ";
    } else if (strcasecmp(name, "uniform") == 0) {
        *result = th_uniform(0.05);
        *keys = " name a b ";
    } else if (strcasecmp(name, "constant") == 0) {
        *result = th_filled(th_config_number(spec, "val"));
        *keys = " name val ";
    } else {
        *result = th_filled(strcasecmp(name, "ones") == 0);
        return result->mean == 1 || strcasecmp(name, "zeros") == 0;
    }
    return true;
}

th_status th_initializer_read(const th_config *section, const char *key,
                              th_initializer *initializer, th_error *error)
{
    const th_config *spec = th_config_get(section, key);
    if (!spec)
        return TH_OK;
    const char *keys, *name = spec->text ? spec->text : th_config_string(spec, "name");
    if (!named(name, spec, initializer, &keys))
        return th_config_fail(error, section, key, "expected " NAMES ", not \"%s\"", name);
    for (const th_config *member = spec->first; member; member = member->next) {
        char word[32];
        snprintf(word, sizeof word, " %s ", member->key);
        if (!strstr(keys, word))
            return th_config_fail(error, member, NULL, "%s does not take it; remove it", name);
    }
    initializer->mean = th_config_number_or(spec, "mean", initializer->mean);
    initializer->low = th_config_number_or(spec, "a", initializer->low);
    initializer->high = th_config_number_or(spec, "b", initializer->high);
    bool bounded = strstr(keys, " a ") != NULL;
    if (bounded && initializer->low >= initializer->high)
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

void th_initialize(const th_initializer *initializer, uint64_t seed, const char *name,
                   int64_t first, int64_t count, float *values)
{
    float mean = (float)initializer->mean, deviation = (float)initializer->deviation;
    if (initializer->distribution == TH_FILL) {
        for (int64_t i = 0; i < count; i++)
            values[i] = mean;
        return;
    }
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
