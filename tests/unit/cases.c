/* The graph of each case, and their table. */
#include "cases.h"

#include <trainhost/experts.h>

enum { MAX_IDS = 4096 };

static th_value weight(th_graph *g, const char *name, th_shape shape)
{
    return th_weight(g, name, shape, th_normal(1));
}

/* Fixed numbers from `low` to `low + 1`. */
static th_value fixed(th_graph *g, th_shape shape, double low)
{
    int64_t count = th_elements(shape);
    float *values = malloc((size_t)count * sizeof *values);
    th_initialize(&(th_initializer){TH_UNIFORM, .low = low, .high = low + 1}, 0, "", 0, count,
                  values);
    th_value result = th_constant(g, TH_F32, shape, values);
    free(values);
    return result;
}

/* From `low` up to, but not, `high`, with repeats. */
static th_value ids(th_graph *g, int64_t count, int64_t low, int64_t high)
{
    int32_t values[MAX_IDS];
    struct dice dice = {7};
    for (int64_t i = 0; i < count; i++)
        values[i] = (int32_t)(low + (i == 0 ? 0 : roll(&dice, (int)(high - low))));
    return th_constant(g, TH_I32, TH_SHAPE(count), values);
}

static th_value positive(th_graph *g, th_value x)
{
    return th_shift(g, th_mul(g, x, x), 1);
}

static th_value elementwise(th_graph *g, struct sizes s, uint32_t op)
{
    th_value x = weight(g, "x", TH_SHAPE(s.a, s.b, s.c)), row = weight(g, "row", TH_SHAPE(s.c));
    th_value across = th_permute(g, weight(g, "across", TH_SHAPE(s.c, s.a, 1)), TH_SHAPE(1, 2, 0));
    switch (op) {
    case TH_OP_COPY:
        return th_reshape(g, th_permute(g, x, TH_SHAPE(2, 0, 1)), TH_SHAPE(s.c * s.a, s.b));
    case TH_OP_ADD:
        return th_add(g, th_add(g, x, row), across);
    case TH_OP_MUL:
        return th_mul(g, th_mul(g, across, x), x);
    case TH_OP_DIV:
        return th_div(g, x, positive(g, row));
    case TH_OP_EXP:
        return th_exp(g, x);
    case TH_OP_LOG:
        return th_log(g, positive(g, x));
    case TH_OP_SQRT:
        return th_sqrt(g, positive(g, x));
    case TH_OP_ERF:
        return th_erf(g, x);
    case TH_OP_SELECT:
        return th_select(g, th_less(g, x, th_scalar(g, 0)), row, th_mul(g, x, across));
    default:
        return th_mul(g, x, th_random(g, x->shape));
    }
}

static th_value sum(th_graph *g, struct sizes s, uint32_t axis)
{
    return th_sum(g, weight(g, "x", TH_SHAPE(s.a, s.b, s.c)), (int)axis);
}

static th_value largest(th_graph *g, struct sizes s, uint32_t axis)
{
    return th_largest(g, weight(g, "x", TH_SHAPE(s.a, s.b, s.c)), (int)axis);
}

/* Some ids are out of range, and the table is transposed. */
static th_value indexed(th_graph *g, struct sizes s, uint32_t op)
{
    th_value table = th_transpose(g, weight(g, "table", TH_SHAPE(s.c, s.b)));
    th_value picks = ids(g, s.a * s.b, -1, s.b + 1);
    if (op == TH_OP_GATHER)
        return th_gather(g, table, picks);
    return th_scatter_add(g, table, picks, weight(g, "rows", TH_SHAPE(s.a * s.b, s.c)));
}

enum { PLAIN, TRANSPOSED, SHARED, INTERLEAVED };

static th_value matmul(th_graph *g, struct sizes s, uint32_t layout)
{
    int64_t n = s.b + 1;
    if (layout == TRANSPOSED)
        return th_matmul(g, th_transpose(g, weight(g, "a", TH_SHAPE(s.c, s.b))),
                         th_transpose(g, weight(g, "b", TH_SHAPE(n, s.c))));
    th_value a = layout == INTERLEAVED
                     ? th_permute(g, weight(g, "a", TH_SHAPE(s.b, s.c, s.a)), TH_SHAPE(2, 0, 1))
                     : weight(g, "a", TH_SHAPE(s.a, s.b, s.c));
    return th_matmul(g, a,
                     weight(g, "b", layout == SHARED ? TH_SHAPE(s.c, n) : TH_SHAPE(s.a, s.c, n)));
}

static th_value linear(th_graph *g, struct sizes s, uint32_t biased)
{
    th_value x = weight(g, "x", TH_SHAPE(s.a, s.b, s.c)),
             w = weight(g, "w", TH_SHAPE(s.c + 2, s.c));
    return th_linear(g, x, w, biased ? weight(g, "bias", TH_SHAPE(s.c + 2)) : NULL);
}

static th_value norm(th_graph *g, struct sizes s, uint32_t flags)
{
    th_value x = weight(g, "x", TH_SHAPE(s.a, s.b, s.c)), gain = weight(g, "gain", TH_SHAPE(s.c));
    return th_norm(g, x, gain, flags ? NULL : weight(g, "bias", TH_SHAPE(s.c)), 1e-2, flags);
}

static th_value activation(th_graph *g, struct sizes s, uint32_t kind)
{
    return th_activation(g, th_scale(g, weight(g, "x", TH_SHAPE(s.a, s.b, s.c)), 2), kind);
}

static th_value dropout(th_graph *g, struct sizes s, uint32_t rank)
{
    th_shape shape = rank == 2   ? TH_SHAPE(s.b, s.c)
                     : rank == 3 ? TH_SHAPE(s.a, s.b, s.c)
                                 : TH_SHAPE(s.a, 2, s.b, s.c);
    return th_dropout(g, weight(g, "x", shape), 0.3);
}

/* The scores are fixed, since a small change in them could choose another expert. */
static th_value experts(th_graph *g, struct sizes s, uint32_t count)
{
    th_routes routes = th_route(g, fixed(g, TH_SHAPE(s.a, count), 0), 2);
    th_value x = th_dispatch(g, routes, weight(g, "x", TH_SHAPE(s.a, s.b)));
    x = th_grouped_linear(g, routes, x, weight(g, "experts", TH_SHAPE(count, s.c, s.b)));
    return th_combine(g, routes, x);
}

static th_value rope(th_graph *g, struct sizes s, uint32_t heads)
{
    th_value x = th_scale(g, weight(g, "x", TH_SHAPE(s.a, s.b, heads, 2 * s.c)), 0.5);
    th_shape angles = TH_SHAPE(s.b, s.c);
    return th_rope(g, x, fixed(g, angles, -0.2), fixed(g, angles, -0.9));
}

enum { CAUSAL = 1, DROPPED = 2, GROUPED = 4, COUNTED = 8, OFFSET = 16, WINDOW = 32, PACKED = 64 };
enum { TABLE = 128, DISENTANGLED = 256 }; /* kinds of bias */
enum { CAPPED = 512 };

/* Rows of 3, 1 and 30 tokens, over and over. */
static th_value packed_positions(th_graph *g, int64_t count)
{
    int32_t positions[1024];
    int period = (int)th_max(34, count / 3); /* at a large size, rows that threads will share */
    for (int i = 0; i < count; i++)
        positions[i] = i % period < 3 ? i % period : i % period < 4 ? 0 : i % period - 4;
    return th_constant(g, TH_I32, TH_SHAPE(count), positions);
}

/* With COUNTED, the first row of the batch sees no key at all. */
static th_value attention(th_graph *g, struct sizes s, uint32_t option)
{
    if (option & PACKED)
        s = (struct sizes){1, s.a * s.b, s.c};
    int64_t heads = option & GROUPED ? 4 : 2, keys = option & OFFSET ? s.b + 3 : s.b;
    int64_t size = th_min(s.c, 37);
    th_value query = weight(g, "query", TH_SHAPE(s.a, s.b, heads, size));
    th_value key = weight(g, "key", TH_SHAPE(s.a, keys, 2, size));
    th_value value = weight(g, "value", key->shape);
    th_attention_options options = {
        0.3,
        option & DROPPED ? 0.25 : 0,
        (option & CAUSAL) != 0,
        option & OFFSET ? th_constant(g, TH_I32, TH_SCALAR, &(int32_t){2}) : NULL,
        option & COUNTED ? ids(g, s.a, 0, keys + 2) : NULL,
        option & PACKED ? packed_positions(g, s.b) : NULL,
        option & WINDOW ? 2 : 0,
        .cap = option & CAPPED ? 0.7 : 0};
    if (option & (TABLE | DISENTANGLED))
        options.buckets = th_constant(g, TH_I32, TH_SHAPE(7), (int32_t[]){4, 2, 2, 0, 1, 3, 3});
    if (option & TABLE)
        options.query_bias = th_broadcast(g, weight(g, "table", TH_SHAPE(heads, 1, 5)),
                                          TH_SHAPE(s.a, heads, s.b, 5));
    if (option & DISENTANGLED) {
        th_value buckets = weight(g, "buckets", TH_SHAPE(heads, size, 5));
        options.query_bias = th_matmul(g, th_permute(g, query, TH_SHAPE(0, 2, 1, 3)), buckets);
        options.key_bias = th_matmul(g, th_permute(g, key, TH_SHAPE(0, 2, 1, 3)), buckets);
    }
    return th_attention(g, query, key, value, options);
}

static th_value causal_conv(th_graph *g, struct sizes s, uint32_t option)
{
    if (option & PACKED)
        s = (struct sizes){1, s.a * s.b, s.c};
    th_value x = weight(g, "x", TH_SHAPE(s.a, s.b, s.c)), taps = weight(g, "w", TH_SHAPE(s.c, 4));
    return th_causal_conv(g, x, taps, option & PACKED ? packed_positions(g, s.b) : NULL,
                          option & TH_CONV_SILU);
}

static th_value delta_rule(th_graph *g, struct sizes s, uint32_t option)
{
    if (option & PACKED)
        s = (struct sizes){1, s.a * s.b, s.c};
    int64_t heads = option & GROUPED ? 4 : 2, size = th_min(s.c, 37);
    th_shape keys = TH_SHAPE(s.a, s.b, 2, size), gates = TH_SHAPE(s.a, s.b, heads);
    th_value in[TH_DELTA_STATE + 1] = {weight(g, "query", keys)};
    in[TH_DELTA_KEY] = th_scale(g, weight(g, "key", keys), 0.6 / sqrt((double)size));
    in[TH_DELTA_VALUE] = weight(g, "value", TH_SHAPE(s.a, s.b, heads, size - 2));
    in[TH_DELTA_LOG_DECAY] = th_scale(g, positive(g, weight(g, "decay", gates)), -0.2);
    in[TH_DELTA_BETA] = th_div(g, th_scalar(g, 1), positive(g, weight(g, "beta", gates)));
    in[TH_DELTA_POSITIONS] = option & PACKED ? packed_positions(g, s.b) : NULL;
    return th_delta_rule(g, in, NULL);
}

enum {
    BIASED = 1,
    MASKED = 2,
    EMPTY = 4,
    FROZEN = 8,
    REVERSED = 16,
    MIXED = 32,
    FEWER_CLASSES = 64
};

static th_output_layer output_layer(th_graph *g, struct sizes s, uint32_t option, bool frozen)
{
    th_shape shape = TH_SHAPE(s.c + 1, 3);
    return (th_output_layer){weight(g, "x", TH_SHAPE(s.a * s.b, 3)),
                             frozen ? fixed(g, shape, -0.5) : weight(g, "w", shape),
                             option & BIASED ? weight(g, "bias", TH_SHAPE(s.c + 1)) : NULL,
                             option & CAPPED ? 1.5 : 0};
}

static th_value row_weights(th_graph *g, int64_t rows, uint32_t option)
{
    th_value weights = fixed(g, TH_SHAPE(rows), 0);
    if (!(option & MASKED))
        return weights;
    return th_mul(g, weights, th_copy(g, ids(g, rows, 0, option & EMPTY ? 1 : 2), TH_F32));
}

static th_value output_loss(th_graph *g, struct sizes s, uint32_t option)
{
    int64_t rows = s.a * s.b;
    th_output_layer layer = output_layer(g, s, option, false);
    th_cap_logits(g, layer.weight, layer.cap);
    th_output_sums sums = th_output_loss(g, layer.x, layer.weight, layer.bias,
                                         ids(g, rows, 0, s.c + 1), row_weights(g, rows, option));
    th_output(g, "correct", sums.correct);
    return option & EMPTY ? th_add(g, sums.loss, th_sum_squares(g, layer.weight)) : sums.loss;
}

static th_value token_log_probs(th_graph *g, struct sizes s, uint32_t option)
{
    int64_t rows = s.a * s.b;
    th_log_probs result =
        th_token_log_probs(g, output_layer(g, s, option, option & FROZEN), ids(g, rows, 0, s.c + 1),
                           row_weights(g, rows, option), 0.8);
    th_output(g, "entropy", result.entropy);
    return result.of_labels;
}

static th_value distillation_loss(th_graph *g, struct sizes s, uint32_t option)
{
    int64_t rows = s.a * s.b, classes = option & FEWER_CLASSES ? s.c : s.c + 3;
    th_distillation spec = {
        output_layer(g, s, option, false),
        {fixed(g, TH_SHAPE(rows, 5), -0.3), fixed(g, TH_SHAPE(classes, 5), -0.6),
         option & BIASED ? fixed(g, TH_SHAPE(classes), 0) : NULL, option & CAPPED ? 2.5 : 0},
        .labels = ids(g, rows, 0, s.c + 1),
        .label_weights = th_scale(g, row_weights(g, rows, option), 0.2),
        .teacher_weights = th_scale(g, row_weights(g, rows, 0), option & MIXED ? 12 : 2),
        .temperature = 1.3,
        .beta = option & REVERSED ? 1 : 0};
    spec.beta = option & MIXED ? 0.3 : spec.beta;
    th_distillation_sums sums = th_distillation_loss(g, spec);
    th_output(g, "cross_entropy", sums.cross_entropy);
    th_output(g, "divergence", sums.divergence);
    return sums.loss;
}

static th_value sum_squares(th_graph *g, struct sizes s, uint32_t option)
{
    (void)option;
    return th_sum_squares(g, weight(g, "x", TH_SHAPE(s.a, s.b, s.c)));
}

enum { APART, OVERLAPPING, NESTED };

static th_value slices(th_graph *g, struct sizes s, uint32_t option)
{
    th_value x = weight(g, "x", TH_SHAPE(2 * s.a, s.b, 3 * s.c));
    if (option == NESTED) {
        x = th_slice(g, th_transpose(g, th_slice(g, th_exp(g, th_scale(g, x, 0.5)), 0, s.a, s.a)),
                     1, 1, s.c);
        return th_activation(g, x, TH_TANH);
    }
    th_value first = th_slice(g, x, -1, option == APART ? 0 : 2 * s.c - 1, s.c);
    return th_mul(g, first, th_slice(g, x, -1, 2 * s.c, s.c));
}

static th_value concatenate(th_graph *g, struct sizes s, uint32_t axis)
{
    th_shape shape = TH_SHAPE(s.a, s.b, s.c), thin = shape;
    thin.dims[axis] = 1;
    th_value x = weight(g, "x", shape);
    return th_concatenate(g, (th_value[]){x, weight(g, "thin", thin), x}, 3, (int)axis);
}

const struct op_case op_cases[] = {
    {"copy", elementwise, TH_OP_COPY},
    {"add", elementwise, TH_OP_ADD},
    {"mul", elementwise, TH_OP_MUL},
    {"div", elementwise, TH_OP_DIV},
    {"exp", elementwise, TH_OP_EXP},
    {"log", elementwise, TH_OP_LOG},
    {"sqrt", elementwise, TH_OP_SQRT},
    {"erf", elementwise, TH_OP_ERF},
    {"less and select", elementwise, TH_OP_SELECT},
    {"random", elementwise, TH_OP_RANDOM},
    {"sum of axis 0", sum, 0},
    {"sum of axis 1", sum, 1},
    {"sum of axis 2", sum, 2},
    {"max of axis 1", largest, 1},
    {"max of axis 2", largest, 2},
    {"gather", indexed, TH_OP_GATHER},
    {"scatter_add", indexed, TH_OP_SCATTER_ADD},
    {"slices", slices, APART},
    {"slices that overlap", slices, OVERLAPPING},
    {"a slice of a slice", slices, NESTED},
    {"concatenate along axis 0", concatenate, 0},
    {"concatenate along axis 2", concatenate, 2},
    {"matmul", matmul, PLAIN},
    {"matmul, transposed", matmul, TRANSPOSED},
    {"matmul, one b for all", matmul, SHARED},
    {"matmul, no unit stride", matmul, INTERLEAVED},
    {"linear", linear, 0},
    {"linear with bias", linear, 1},
    {"layer norm", norm, 0},
    {"rms norm", norm, TH_NORM_RMS},
    {"relu", activation, TH_RELU},
    {"gelu", activation, TH_GELU},
    {"gelu, tanh form", activation, TH_GELU_TANH},
    {"silu", activation, TH_SILU},
    {"tanh", activation, TH_TANH},
    {"dropout of 2 axes", dropout, 2},
    {"few experts", experts, 3},
    {"many experts", experts, 9},
    {"dropout of 3 axes", dropout, 3},
    {"dropout of 4 axes", dropout, 4},
    {"rope", rope, 2},
    {"attention", attention, 0},
    {"attention, causal", attention, CAUSAL},
    {"attention, key counts", attention, COUNTED},
    {"attention, everything", attention, CAUSAL | DROPPED | GROUPED | COUNTED | OFFSET},
    {"attention, causal with dropout", attention, CAUSAL | DROPPED},
    {"attention, window", attention, CAUSAL | WINDOW},
    {"attention, window past the keys", attention, CAUSAL | WINDOW | COUNTED | OFFSET},
    {"attention, window on both sides", attention, WINDOW | COUNTED | OFFSET},
    {"attention, a table of biases", attention, TABLE | GROUPED | COUNTED | OFFSET},
    {"attention, disentangled", attention, DISENTANGLED | PACKED | DROPPED},
    {"attention, packed", attention, PACKED},
    {"attention, packed with everything", attention, PACKED | CAUSAL | DROPPED | GROUPED | WINDOW},
    {"attention, soft cap", attention, CAPPED | CAUSAL | DROPPED | GROUPED | WINDOW},
    {"causal convolution", causal_conv, 0},
    {"causal convolution, packed with SiLU", causal_conv, PACKED | TH_CONV_SILU},
    {"delta rule", delta_rule, 0},
    {"delta rule, packed and grouped", delta_rule, PACKED | GROUPED},
    {"output loss", output_loss, 0},
    {"output loss, soft cap", output_loss, CAPPED | BIASED | MASKED},
    {"output loss with bias", output_loss, BIASED},
    {"output loss, some rows weighing nothing", output_loss, BIASED | MASKED},
    {"output loss, all rows weighing nothing", output_loss, BIASED | MASKED | EMPTY},
    {"log-probabilities", token_log_probs, 0},
    {"log-probabilities, soft cap", token_log_probs, CAPPED | BIASED | MASKED},
    {"log-probabilities, frozen layer", token_log_probs, FROZEN | CAPPED | MASKED},
    {"log-probabilities, only the bias learned", token_log_probs, FROZEN | BIASED},
    {"distillation", distillation_loss, 0},
    {"distillation, soft caps", distillation_loss, CAPPED | BIASED | MASKED | FEWER_CLASSES},
    {"distillation, reverse KL", distillation_loss, REVERSED | BIASED | FEWER_CLASSES},
    {"distillation, Jensen-Shannon", distillation_loss, MIXED | CAPPED | MASKED},
    {"sum of squares", sum_squares, 0},
    {0},
};

void build_case(th_graph *g, const struct op_case *op_case, struct sizes sizes)
{
    th_value y = op_case->build(g, sizes, op_case->option);
    th_output(g, "y", y);
    th_loss(g, th_sum_all(g, th_mul(g, y, fixed(g, y->shape, -0.3))), TH_SAMPLE_WEIGHT);
    th_gradients gradients = th_differentiate(g, false);
    for (int i = 0; i < gradients.count; i++)
        th_output(g, gradients.items[i].state->name, gradients.items[i].gradient);
}
