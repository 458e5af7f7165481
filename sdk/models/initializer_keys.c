/* The Model Zoo's initializers, by name. */
#include <math.h>
#include <string.h>
#include <trainhost/initializer.h>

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
