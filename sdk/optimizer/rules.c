/* The update rules, as the Model Zoo has them. Each assigns its state and returns the new weight.
 * One that is sharded by rows must leave a row of zeros so. */
#include "../graph/internal.h"
#include "internal.h"

#include <math.h>

bool is_rule(const th_config *optimizer, const char *name)
{
    return th_config_is(optimizer, "optimizer_type", name);
}

double beta(const th_config *optimizer, int number)
{
    const th_config *first = th_config_get(optimizer, "betas")->first;
    return (number == 1 ? first : first->next)->number;
}

/* Both keep a NaN in `a`. */

th_value larger(th_graph *g, th_value a, th_value b)
{
    return th_select(g, th_less(g, a, b), b, a);
}

th_value smaller(th_graph *g, th_value a, th_value b)
{
    return th_select(g, th_less(g, b, a), b, a);
}

static th_value scalar_input(th_graph *g, const char *name)
{
    return th_input(g, name, TH_F32, TH_SCALAR);
}

static th_value moment(th_graph *g, const char *name, th_value like)
{
    return th_zero_state(g, TH_STATE_OPTIMIZER, name, like->shape);
}

static th_value moment_in_8_bits(th_graph *g, const char *name, th_value like)
{
    return graph_state(g, name, (th_state){.kind = TH_STATE_OPTIMIZER, TH_Q8, like->shape});
}

static th_value assigned(th_graph *g, th_value state, th_value next)
{
    th_assign(g, state, next);
    return next;
}

/* state = keep * state + x */
static th_value accumulate(th_graph *g, const char *name, double keep, th_value x)
{
    th_value state = moment(g, name, x);
    return assigned(g, state, th_add(g, keep == 1 ? state : th_scale(g, state, keep), x));
}

static th_value average(th_graph *g, const char *name, double keep, th_value x)
{
    return accumulate(g, name, keep, th_scale(g, x, 1 - keep));
}

static th_value square(th_graph *g, th_value x)
{
    return th_mul(g, x, x);
}

static th_value norm(th_graph *g, th_value x)
{
    return th_sqrt(g, th_sum_squares(g, x));
}

/* x / (sqrt(variance) + eps) */
static th_value normalised(const struct update *u, th_value x, th_value variance)
{
    th_graph *g = u->g;
    return th_div(g, x, th_shift(g, th_sqrt(g, variance), th_config_number(u->params, "eps")));
}

static th_value clipped(const struct update *u, th_value gradient)
{
    return u->gradient_scale ? th_mul(u->g, gradient, u->gradient_scale) : gradient;
}

static th_value plus_decay(const struct update *u, th_value x, th_value weight)
{
    return u->decay ? th_add(u->g, x, th_mul(u->g, weight, u->decay)) : x;
}

static th_value descend(th_graph *g, th_value weight, th_value change, th_value rate)
{
    return th_add(g, weight, th_mul(g, change, th_scale(g, rate, -1)));
}

/* The gradient to go against, for a rule that has the key `maximize`. */
static th_value slope(const struct update *u, th_value weight, th_value gradient)
{
    gradient = clipped(u, gradient);
    if (th_config_bool(u->params, "maximize"))
        gradient = th_scale(u->g, gradient, -1);
    return plus_decay(u, gradient, weight);
}

static th_value sgd(const struct update *u, th_value weight, th_value gradient)
{
    th_graph *g = u->g;
    th_value change = slope(u, weight, gradient);
    double momentum = th_config_number(u->params, "momentum");
    if (momentum > 0) {
        th_value inflow = th_scale(g, change, 1 - th_config_number(u->params, "dampening"));
        th_value velocity = accumulate(g, "velocity", momentum, inflow);
        change = th_config_bool(u->params, "nesterov")
                     ? th_add(g, change, th_scale(g, velocity, momentum))
                     : velocity;
    }
    return descend(g, weight, change, u->rate);
}

static th_value amsgrad(const struct update *u, const th_value *in)
{
    th_graph *g = u->g;
    th_value weight = in[TH_ADAM_WEIGHT], peak = moment(g, "peak_variance", weight);
    th_value gradient =
        th_add(g, clipped(u, in[TH_ADAM_GRADIENT]), th_mul(g, weight, in[TH_ADAM_L2]));
    th_value mean = average(g, "mean", beta(u->params, 1), gradient);
    th_value variance = average(g, "variance", beta(u->params, 2), square(g, gradient));
    variance = assigned(g, peak, larger(g, peak, variance));
    th_value change = th_div(g, mean, th_add(g, th_sqrt(g, variance), in[TH_ADAM_EPSILON]));
    change = th_mul(g, change, in[TH_ADAM_STEP_SIZE]);
    return th_sub(g, weight, th_add(g, change, th_mul(g, weight, in[TH_ADAM_DECAY])));
}

static th_value adam(const struct update *u, th_value weight, th_value gradient)
{
    th_graph *g = u->g;
    bool coupled = is_rule(u->params, "Adam");
    th_value in[TH_ADAM_DITHER + 1] = {weight, gradient}, zero = th_scalar(g, 0);
    if (u->is_8bit) {
        in[TH_ADAM_MEAN] = moment_in_8_bits(g, "mean_root", weight);
        in[TH_ADAM_VARIANCE] = moment_in_8_bits(g, "variance_root", weight);
        in[TH_ADAM_DITHER] = scalar_input(g, DITHER_INPUT);
    } else {
        in[TH_ADAM_MEAN] = moment(g, "mean", weight);
        in[TH_ADAM_VARIANCE] = moment(g, "variance", weight);
    }
    in[TH_ADAM_GRADIENT_SCALE] = u->gradient_scale ? u->gradient_scale : th_scalar(g, 1);
    in[TH_ADAM_STEP_SIZE] = u->corrected_rate;
    in[TH_ADAM_EPSILON] = scalar_input(g, EPSILON_INPUT);
    in[TH_ADAM_DECAY] = u->decay && !coupled ? u->shrink : zero;
    in[TH_ADAM_L2] = u->decay && coupled ? u->decay : zero;
    return th_config_bool(u->params, "amsgrad")
               ? amsgrad(u, in)
               : th_adam(g, in, beta(u->params, 1), beta(u->params, 2));
}

/* It has no bias correction, and a weight's norm counts as 10 at most. */
static th_value lamb(const struct update *u, th_value weight, th_value gradient)
{
    th_graph *g = u->g;
    gradient = clipped(u, gradient);
    th_value mean = average(g, "mean", beta(u->params, 1), gradient);
    th_value variance = average(g, "variance", beta(u->params, 2), square(g, gradient));
    th_value change = plus_decay(u, normalised(u, mean, variance), weight);
    if (th_config_bool(u->params, "adam"))
        return descend(g, weight, change, u->rate);

    th_value size = norm(g, weight), length = norm(g, change), zero = th_scalar(g, 0);
    th_value trust = th_div(g, smaller(g, size, th_scalar(g, 10)), length);
    th_value defined = th_mul(g, th_less(g, zero, size), th_less(g, zero, length));
    return descend(g, weight, change,
                   th_mul(g, th_select(g, defined, trust, th_scalar(g, 1)), u->rate));
}

static th_value lion(const struct update *u, th_value weight, th_value gradient)
{
    th_graph *g = u->g;
    gradient = clipped(u, gradient);
    double keep = beta(u->params, 1);
    th_value zero = th_scalar(g, 0), earlier = th_scale(g, moment(g, "mean", weight), keep);
    th_value blend = th_add(g, earlier, th_scale(g, gradient, 1 - keep));
    th_value sign = th_sub(g, th_less(g, zero, blend), th_less(g, blend, zero));
    average(g, "mean", beta(u->params, 2), gradient);
    return descend(g, weight, plus_decay(u, sign, weight), u->rate);
}

static th_value adagrad(const struct update *u, th_value weight, th_value gradient)
{
    th_graph *g = u->g;
    gradient = slope(u, weight, gradient);
    th_value sum = th_shift(g, accumulate(g, "squares", 1, square(g, gradient)),
                            th_config_number(u->params, "initial_accumulator_value"));
    return descend(g, weight, normalised(u, gradient, sum), u->corrected_rate);
}

static th_value rmsprop(const struct update *u, th_value weight, th_value gradient)
{
    th_graph *g = u->g;
    double alpha = th_config_number(u->params, "alpha");
    double momentum = th_config_number(u->params, "momentum");
    gradient = plus_decay(u, clipped(u, gradient), weight);
    th_value variance = average(g, "variance", alpha, square(g, gradient));
    if (th_config_bool(u->params, "centered")) { /* rounding must not take it below 0 */
        variance = th_sub(g, variance, square(g, average(g, "mean", alpha, gradient)));
        variance = larger(g, variance, th_scalar(g, 0));
    }
    th_value change = normalised(u, gradient, variance);
    return descend(g, weight, momentum > 0 ? accumulate(g, "velocity", momentum, change) : change,
                   u->rate);
}

static th_value mean_along(th_graph *g, th_value x, int axis)
{
    return th_scale(g, th_sum(g, x, axis), 1 / (double)th_dim(x, axis));
}

static th_value root_mean_square(th_graph *g, th_value x)
{
    return th_scale(g, norm(g, x), 1 / sqrt((double)th_elements(x->shape)));
}

/* An average that forgets ever more slowly. */
static th_value lengthening_average(th_graph *g, const char *name, th_value x)
{
    th_value state = moment(g, name, x), inflow = scalar_input(g, INFLOW_INPUT);
    th_value kept = th_mul(g, state, th_sub(g, th_scalar(g, 1), inflow));
    return assigned(g, state, th_add(g, kept, th_mul(g, x, inflow)));
}

/* The root of the average square. For a matrix, only those of its rows and columns are kept. */
static th_value factored_deviation(th_graph *g, th_value squares)
{
    int last = squares->shape.rank - 1;
    if (last < 1)
        return th_sqrt(g, lengthening_average(g, "variance", squares));
    th_value rows = lengthening_average(g, "row_variance", mean_along(g, squares, last));
    th_value columns = lengthening_average(g, "column_variance", mean_along(g, squares, last - 1));
    rows = th_sqrt(g, th_div(g, rows, mean_along(g, rows, last - 1)));
    return th_mul(g, rows, th_sqrt(g, columns));
}

static th_value adafactor(const struct update *u, th_value weight, th_value gradient)
{
    th_graph *g = u->g;
    const th_config *eps = th_config_get(u->params, "eps")->first;
    gradient = clipped(u, gradient);
    th_value squares = th_shift(g, square(g, gradient), eps->number);
    th_value change = th_div(g, gradient, factored_deviation(g, squares));
    th_value excess =
        th_scale(g, root_mean_square(g, change), 1 / th_config_number(u->params, "clip_threshold"));
    change = th_div(g, change, larger(g, excess, th_scalar(g, 1)));
    th_value rate = u->rate;
    if (th_config_bool(u->params, "scale_parameter")) {
        th_value size = root_mean_square(g, weight);
        rate = th_mul(g, rate, larger(g, size, th_scalar(g, eps->next->number)));
    }
    return descend(g, weight, plus_decay(u, change, weight), rate);
}

/* Of a matrix, or of each of a stack of them. */
static th_value matrix_norms(th_graph *g, th_value x)
{
    return x->shape.rank == 2 ? norm(g, x) : th_sqrt(g, th_sum(g, th_sum(g, square(g, x), -1), -2));
}

/* Newton and Schulz's iteration, which takes the singular values of each matrix to about 1. */
static th_value orthogonalise(th_graph *g, th_value x, int64_t steps)
{
    bool tall = th_dim(x, -2) > th_dim(x, -1);
    x = th_div(g, x, th_shift(g, matrix_norms(g, x), 1e-7));
    for (int64_t step = 0; step < steps; step++) {
        th_value turned = th_transpose(g, x);
        th_value gram = tall ? th_matmul(g, turned, x) : th_matmul(g, x, turned);
        th_value terms = th_scale(g, th_matmul(g, gram, gram), 2.0315);
        terms = th_add(g, terms, th_scale(g, gram, -4.775));
        th_value product = tall ? th_matmul(g, x, terms) : th_matmul(g, terms, x);
        x = th_add(g, th_scale(g, x, 3.4445), product);
    }
    return x;
}

/* A matrix's step is scaled to the size of AdamW's, so the vectors take that at the same rate. */
static th_value muon(const struct update *u, th_value weight, th_value gradient)
{
    if (weight->shape.rank < 2)
        return adam(u, weight, gradient);
    th_graph *g = u->g;
    double momentum = th_config_number(u->params, "momentum");
    gradient = clipped(u, gradient);
    th_value change = average(g, "mean", momentum, gradient);
    if (th_config_bool(u->params, "nesterov"))
        change = th_add(g, gradient, th_scale(g, change, momentum));
    int64_t rows = th_dim(weight, 0), columns = th_elements(weight->shape) / rows;
    if (!u->has_experts)
        change = th_reshape(g, change, TH_SHAPE(rows, columns));
    double side = (double)th_max(th_dim(change, -2), th_dim(change, -1));
    change = orthogonalise(g, change, th_config_integer(u->params, "ns_steps"));
    change = plus_decay(u, th_reshape(g, change, weight->shape), weight);
    return descend(g, weight, change, th_scale(g, u->rate, 0.2 * sqrt(side)));
}

#define MOMENTS "betas: [0.9, 0.999], eps: 1e-6"
#define ADAM MOMENTS ", eps_after_correction: false, correct_bias: true, amsgrad: false"

static const struct rule rules[] = {
    {"AdamW", adam, TH_SHARD_ROWS, "{weight_decay: 0, " ADAM "}"},
    {"Adam", adam, TH_SHARD_ROWS, "{weight_decay: 0, " ADAM "}"},
    {"SGD", sgd, TH_SHARD_ROWS,
     "{weight_decay: 0, momentum: 0, dampening: 0, nesterov: false, maximize: false}"},
    {"Lamb", lamb, TH_SHARD_TENSORS, "{weight_decay: 0, " MOMENTS ", adam: false}"},
    {"Lion", lion, TH_SHARD_ROWS, "{weight_decay: 0, betas: [0.9, 0.99]}"},
    {"Adagrad", adagrad, TH_SHARD_ROWS,
     "{weight_decay: 0, eps: 1e-6, lr_decay: 0, initial_accumulator_value: 0, maximize: false}"},
    {"RMSprop", rmsprop, TH_SHARD_ROWS,
     "{weight_decay: 0, eps: 1e-8, alpha: 0.99, momentum: 0, centered: false}"},
    {"Adafactor", adafactor, TH_SHARD_TENSORS,
     "{weight_decay: 0, eps: [1e-30, 1e-3], clip_threshold: 1, decay_rate: -0.8, "
     "scale_parameter: true, beta1: null, relative_step: null, warmup_init: null}"},
    {"Muon", muon, TH_SHARD_TENSORS,
     "{weight_decay: 0.01, momentum: 0.95, nesterov: true, ns_steps: 5, " ADAM "}"},
};

const struct rule *rule_of(const th_config *optimizer)
{
    int i = TH_COUNT(rules) - 1;
    while (i > 0 && !is_rule(optimizer, rules[i].name))
        i--;
    return &rules[i];
}
