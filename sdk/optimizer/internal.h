/* What the optimizer's files share. */
#ifndef SDK_OPTIMIZER_INTERNAL_H
#define SDK_OPTIMIZER_INTERNAL_H

#include <trainhost/private/optimizer.h>

/* Walks a list, a single value or nothing. */
#define FOR_EACH(item, list)                                                                       \
    for (const th_config *(item) = th_config_first(list); item; (item) = th_config_next(list, item))

static inline int count_of(const th_config *list)
{
    int count = 0;
    FOR_EACH (item, list)
        count++;
    return count;
}

/* ---- rules.c */

/* Scalar inputs that depend on the number of the update. */
#define CORRECTION_INPUT "optimizer/correction" /* a factor of the rate */
#define EPSILON_INPUT "optimizer/epsilon"
#define INFLOW_INPUT "optimizer/inflow" /* Adafactor's share of a new square in the average */
#define DITHER_INPUT "optimizer/dither" /* for rounding 8-bit moments */

/* What a rule has to update one group of weights. The values are scalars. */
struct update {
    th_graph *g;
    const th_config *params;
    th_value gradient_scale; /* null if the norm is not clipped */
    th_value rate, corrected_rate;
    th_value decay, shrink; /* the weight decay, and that times the rate; null for none */
    bool has_experts;       /* the weight in hand is a stack of matrices, one for each expert */
    bool is_8bit;           /* this weight's moments */
};

struct rule {
    const char *name;
    th_value (*new_weight)(const struct update *u, th_value weight, th_value gradient);
    th_sharding sharding;
    const char *keys; /* a YAML map of those that it takes, with their defaults */
};

const struct rule *rule_of(const th_config *optimizer);
bool is_rule(const th_config *optimizer, const char *name);
double beta(const th_config *optimizer, int number); /* 1 or 2 */
th_value larger(th_graph *g, th_value a, th_value b);
th_value smaller(th_graph *g, th_value a, th_value b);

/* ---- groups.c */

/* A source of a rate or a decay is one of `schedulers`, counted from 1, or one of these. */
enum { NO_SOURCE = -1, PLAIN_SOURCE = 0 /* learning_rate or weight_decay */ };

struct group {
    int rate_source, decay_source;
    double scale;
};

void check_groups(th_arena *arena, const th_config *optimizer, const th_model_info *model,
                  const th_host *host, th_error *error);
/* Gives each of the gradients' weights its group. */
th_status find_groups(const th_config *optimizer, const th_model_info *model,
                      th_gradients gradients, struct group *groups, th_error *error);

/* The source of the rate of a weight that has no tag. */
int untagged_rate_source(const th_config *optimizer);

/* ---- schedule.c */

/* A phase of a schedule, with its lists as arrays. */
struct phase {
    const th_config *keys;
    double (*at)(const struct phase *phase, int64_t step);
    int inner_count, milestone_count;
    const struct phase *inner; /* of a sequence or a chain */
    const int64_t *milestones; /* rising */
    const double *values;      /* of PiecewiseConstant: one more than the milestones */
};

struct th_schedule {
    const th_config *optimizer;
    struct phase rate;            /* holds learning_rate's phases; `at` is null if it has none */
    struct phase schedulers;      /* holds those of that key */
    const struct phase *reported; /* the scheduler whose rate is logged; null for learning_rate */
};

static inline double phase_value(const struct phase *phase, int64_t step)
{
    return phase->at(phase, step);
}

/* The inner phases one after another, and multiplied together. */
double sequence_value(const struct phase *phase, int64_t step);
double chain_value(const struct phase *phase, int64_t step);

struct curve {
    const char *name;
    double (*at)(const struct phase *phase, int64_t step);
    const char *needs; /* a YAML list of the keys that it must have */
    const char *keys;  /* a YAML map of the others that it takes, with their defaults */
};

extern const struct curve curves[]; /* ends with a null name */

const struct curve *curve_of(const th_config *phase); /* or null */
bool is_curve(const th_config *phase, const char *name);
bool schedules_decay(const th_config *phase);
/* How the phase spells a key: one for weight decay has initial_val for initial_learning_rate. */
const char *phase_key(const th_config *phase, const char *key);
/* Whether main_scheduler asks for a chain: in a phase, and in any of a list. */
bool is_chained(const th_config *phase);
bool has_chained(const th_config *phases);
/* What learning_rate, warmup and decay give. */
double plain_rate(const th_schedule *schedule, th_update_time when);

/* ---- schedule_keys.c */

/* Returns whether the phases can be read. */
bool check_schedules(th_arena *arena, const th_config *optimizer, const th_host *host,
                     th_error *error);

#endif
