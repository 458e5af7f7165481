/* The table of composites, and the trials of the simpler ones. A gradient is a node like any other,
 * and is tried alone. */
#include "ops.h"

#include <math.h>
#include <trainhost/random.h>

/* Rows and columns. */
static const th_shape matrices[] = {{2, {1, 1}},   {2, {1, 70}},   {2, {14, 17}},  {2, {87, 33}},
                                    {2, {64, 32}}, {2, {3, 4099}}, {2, {1031, 5}}, {2, {265, 131}}};
static const th_shape thin[] = {{2, {LONGEST, 3}}, {2, {2, LONGEST}}};

th_node linear_node(struct check *c, int64_t rows, int64_t in, int64_t out, bool biased)
{
    th_node node = {TH_OP_LINEAR, .inputs = {noise(c, TH_SHAPE(rows, in), 2)}};
    node.inputs[1] = noise(c, TH_SHAPE(out, in), 2);
    node.inputs[2] = biased ? noise(c, TH_SHAPE(out), 2) : NULL;
    node.outputs[0] = result(c, TH_F32, TH_SHAPE(rows, out));
    return node;
}

static void linear(struct check *c)
{
    static const int64_t widths[] = {1, 67, 19, 1, 64, 5, 130, 67};
    for (int i = 0; i < 2 * TH_COUNT(matrices); i++)
        add_trial(c, linear_node(c, matrices[i / 2].dims[0], matrices[i / 2].dims[1], widths[i / 2],
                                 i % 2));
    add_trial(c, linear_node(c, LONGEST, 2, 2, true));
    add_trial(c, linear_node(c, 2, LONGEST, 2, true));
    add_trial(c, linear_node(c, 2, 2, LONGEST, true));
    th_node node = linear_node(c, 19, 7, 19, false);
    node.inputs[1] = node.inputs[0];
    add_trial(c, node);
    judge_trials(c);
}

/* Rows of whole blocks, and rows that share them; one row, as in decoding, and many. */
static void quantized_linear(struct check *c)
{
    static const int64_t sizes[][3] = {{1, 1, 1},     {1, 192, 27},    {1, 1100, 9},  {1, 64, 2050},
                                       {7, 37, 11},   {3, 1, 70},      {3, 70, 1},    {33, 128, 64},
                                       {50, 832, 80}, {130, 200, 790}, {64, 256, 384}};
    for (int i = 0; i < 2 * TH_COUNT(sizes); i++) {
        int64_t rows = sizes[i / 2][0], in = sizes[i / 2][1], out = sizes[i / 2][2];
        bool transposed = c->which->option & TH_LINEAR_TRANSPOSED;
        th_node node = linear_node(c, rows, in, out, !transposed && i % 4 < 2);
        node.flags = c->which->option;
        node.inputs[1] = quantized(c, transposed ? noise(c, TH_SHAPE(in, out), 2) : node.inputs[1],
                                   i % 2 ? TH_Q8 : TH_NF4);
        add_trial(c, node);
    }
    judge_trials(c);
}

static th_node norm_node(struct check *c, th_op op, uint32_t flags, th_value x, bool biased)
{
    th_shape row = TH_SHAPE(th_dim(x, 1));
    th_node node = {op, flags, {x, noise(c, row, 2)}, .numbers = {1e-5F}};
    node.inputs[2] = op == TH_OP_NORM_GRADIENT ? noise(c, x->shape, 2)
                     : biased                  ? noise(c, row, 2)
                                               : NULL;
    node.outputs[0] = like(c, x);
    for (int i = 1; i < 3 && op == TH_OP_NORM_GRADIENT; i++)
        node.outputs[i] = result(c, TH_F32, row);
    return node;
}

/* The last ranges are so small that epsilon counts, flat, and far from zero. */
static void norm(struct check *c)
{
    static const double ranges[][2] = {{-1, 3}, {-3e-3, 3e-3}, {0, 0}, {999, 1001}};
    for (int i = 0; i < TH_COUNT(matrices) + TH_COUNT(ranges); i++) {
        const double *range = ranges[th_max(0, i - TH_COUNT(matrices))];
        th_shape shape = matrices[i < TH_COUNT(matrices) ? i : 2];
        th_node node = norm_node(c, c->which->op, c->which->option,
                                 draw(c, TH_F32, shape, DENSE, range[0], range[1]), i % 2);
        node.numbers[0] = i % 4 == 3 ? 1e-2F : node.numbers[0];
        add_trial(c, node);
    }
    for (int i = 0; i < TH_COUNT(thin); i++)
        add_trial(c, norm_node(c, c->which->op, c->which->option, noise(c, thin[i], 2), true));
    judge_trials(c);
}

static th_node activation_node(struct check *c, th_op op, uint32_t flags, th_value x)
{
    th_value dy = op == TH_OP_ACTIVATION ? NULL : noise(c, x->shape, 2);
    return (th_node){op, flags, {x, dy}, {like(c, x)}};
}

static void activation(struct check *c)
{
    static const double edges[] = {0,  -0.0, 1e-20, -1e-20, 1e-3, -90,
                                   89, 200,  -200,  1e4,    -1e4, NAN};
    th_op op = c->which->op;
    th_value inputs[] = {
        noise(c, TH_SCALAR, 2),
        noise(c, TH_SHAPE(64), 2),
        noise(c, TH_SHAPE(3, 29, 33), 6),
        noise(c, TH_SHAPE(2, 3, 2, 3, 2, 5), 0.1),
        noise(c, TH_SHAPE(501), 120),
        noise(c, TH_SHAPE(70001), 12),
        cycle(c, TH_F32, TH_SHAPE(37), edges, TH_COUNT(edges) - (op != TH_OP_ACTIVATION), 1)};
    for (int i = 0; i < TH_COUNT(inputs); i++)
        add_trial(c, activation_node(c, op, c->which->option, inputs[i]));
    judge_trials(c);
}

static th_node dropout_node(struct check *c, th_shape shape, float rate)
{
    th_node node = {TH_OP_DROPOUT, .inputs = {noise(c, shape, 2)}, .numbers = {rate}};
    node.inputs[1] = random_key(c);
    node.inputs[2] = random_rows(c, shape.dims[0]);
    node.outputs[0] = result(c, TH_F32, shape);
    return node;
}

static void dropout(struct check *c)
{
    for (int i = 0; i < TH_COUNT(matrices); i++)
        add_trial(c, dropout_node(c, matrices[i], i % 2 ? 0.1F : 0.75F));
    for (int i = 0; i < TH_COUNT(thin); i++)
        add_trial(c, dropout_node(c, thin[i], 0.3F));
    add_trial(c, dropout_node(c, TH_SHAPE(3, 29, 33), 0.3F));
    add_trial(c, dropout_node(c, TH_SHAPE(3, 2, 7, 130), 0.3F));
    th_node node = dropout_node(c, TH_SHAPE(3, 17), 0.5F);
    node.inputs[0] = cycle(c, TH_F32, TH_SHAPE(3, 17), (double[]){NAN, INFINITY, 1}, 3, 1);
    add_trial(c, node);
    node = scoped(c, dropout_node(c, TH_SHAPE(3, 17), 0)); /* a draw equal to the rate is kept */
    th_random_uniform(th_random_line(operand_of(node.inputs[1])->data, node.stream,
                                     operand_of(node.inputs[2])->data, TH_SHAPE(3, 17), 0),
                      0, 1, node.numbers);
    add_trial(c, node);
    judge_trials(c);
}

static th_node rope_node(struct check *c, th_shape shape, float direction)
{
    th_node node = {TH_OP_ROPE, .inputs = {noise(c, shape, 2)}, .numbers = {direction}};
    for (int i = 1; i < 3; i++)
        node.inputs[i] = noise(c, TH_SHAPE(shape.dims[1], shape.dims[3] / 2), 1);
    node.outputs[0] = result(c, TH_F32, shape);
    return node;
}

static void rope(struct check *c)
{
    static const th_shape shapes[] = {{4, {1, 1, 1, 2}},
                                      {4, {2, 7, 3, 34}},
                                      {4, {1, 1, 4, 140}},
                                      {4, {3, 5, 2, 64}},
                                      {4, {2, 301, 3, 22}}};
    for (int i = 0; i < 2 * TH_COUNT(shapes); i++)
        add_trial(c, rope_node(c, shapes[i / 2], i % 2 ? -1 : 1));
    for (int axis = 0; axis < 4; axis++) {
        th_shape shape = TH_SHAPE(1, 1, 1, 2);
        shape.dims[axis] *= LONGEST;
        add_trial(c, rope_node(c, shape, 1));
    }
    judge_trials(c);
}

/* The ids count down from one past the last row, in steps of 2, and may go on below 0. */
static th_node scatter_node(struct check *c, int64_t rows, int64_t columns, int64_t count)
{
    th_node node = {TH_OP_SCATTER, .inputs = {noise(c, TH_SHAPE(rows, columns), 2)}};
    node.inputs[1] = draw(c, TH_I32, TH_SHAPE(count), DENSE, 0, 1);
    for (int64_t i = 0; i < count; i++)
        set_element(node.inputs[1], i, (double)(rows - 2 * i));
    node.inputs[2] = noise(c, TH_SHAPE(count, columns), 2);
    node.outputs[0] = like(c, node.inputs[0]);
    return node;
}

static void scatter(struct check *c)
{
    static const int64_t sizes[][3] = {{1, 1, 1},   {2, 1, 2},       {7, 17, 6},
                                       {50, 64, 3}, {4, LONGEST, 3}, {2 * LONGEST, 1, LONGEST}};
    for (int i = 0; i < TH_COUNT(sizes); i++)
        add_trial(c, scatter_node(c, sizes[i][0], sizes[i][1], sizes[i][2]));
    th_node node = scatter_node(c, 4, 3, 4);
    set_element(node.inputs[0], 0, NAN); /* in a row that is replaced */
    set_element(node.inputs[2], 0, NAN); /* in one that is left out */
    add_trial(c, node);
    judge_trials(c);
}

static th_node sum_squares_node(struct check *c, th_shape shape)
{
    th_value x = draw(c, TH_F32, shape, DENSE, -2, -1);
    return (th_node){TH_OP_SUM_SQUARES, .inputs = {x}, .outputs = {result(c, TH_F32, TH_SCALAR)}};
}

static void sum_squares(struct check *c)
{
    add_trial(c, sum_squares_node(c, TH_SCALAR));
    for (int i = 0; i < TH_COUNT(matrices) - 1; i++)
        add_trial(c, sum_squares_node(c, matrices[i]));
    th_value x = add_trial(c, sum_squares_node(c, TH_SHAPE(300007)))->node.inputs[0];
    set_element(x, 300006, 100); /* large enough to be missed */
    judge_trials(c);
}

/* `size` is that of the gradients, and 0 stands for the first step. */
static th_node adam_node(struct check *c, th_shape shape, double size)
{
    const double scalars[] = {0.7, 0.1, size < 1 ? 1e-8 : 0.01, 0.02, size < 1 ? 0 : 0.3};
    th_node node = {TH_OP_ADAM, .numbers = {0.8F, 0.999F, 0.2F, 0.001F}};
    node.inputs[TH_ADAM_WEIGHT] = noise(c, shape, 2);
    node.inputs[TH_ADAM_GRADIENT] = size ? noise(c, shape, size) : rounded(noise(c, shape, 2), 1);
    node.inputs[TH_ADAM_MEAN] = noise(c, shape, size);
    node.inputs[TH_ADAM_VARIANCE] = draw(c, TH_F32, shape, DENSE, 0, size * size);
    for (int i = 0; i < TH_COUNT(scalars); i++)
        node.inputs[TH_ADAM_GRADIENT_SCALE + i] = cycle(c, TH_F32, TH_SCALAR, scalars + i, 1, 1);
    for (int i = 0; i < 3; i++)
        node.outputs[i] = result(c, TH_F32, shape);
    return node;
}

static void adam(struct check *c)
{
    add_trial(c, adam_node(c, TH_SCALAR, 2));
    for (int i = 0; i < TH_COUNT(matrices); i++)
        add_trial(c, adam_node(c, matrices[i], i == 2 ? 0 : i == 3 ? 1e-8 : 2));
    add_trial(c, adam_node(c, TH_SHAPE(70001), 2));
    judge_trials(c);
}

/* The moments' roots are of about `size`. */
static void add_8bit_adam(struct check *c, th_shape shape, double size, double dither)
{
    th_node node = adam_node(c, shape, size * size);
    node.flags = TH_ADAM_8BIT;
    node.inputs[TH_ADAM_MEAN] = quantized(c, noise(c, shape, size), TH_Q8);
    node.inputs[TH_ADAM_VARIANCE] = quantized(c, draw(c, TH_F32, shape, DENSE, 0, size), TH_Q8);
    node.inputs[TH_ADAM_DITHER] = cycle(c, TH_F32, TH_SCALAR, &dither, 1, 1);
    node.outputs[1] = result(c, TH_Q8, shape);
    node.outputs[2] = result(c, TH_Q8, shape);
    add_trial(c, node);
}

static void adam_in_8_bits(struct check *c)
{
    add_8bit_adam(c, TH_SHAPE(64), 1.5, 0.5);
    add_8bit_adam(c, TH_SHAPE(24, 40), 0, 0.25);
    add_8bit_adam(c, TH_SHAPE(67, 64), 1e-4, 1 - 0x1p-13);
    add_8bit_adam(c, TH_SHAPE(1101, 64), 1.5, 0);
    judge_trials(c);
}

/* Long runs of primitives, as a backend that fuses or reorders nodes meets them. */
static void lowerings(struct check *c)
{
    th_value x = noise(c, matrices[3], 3);
    add_trial(c, linear_node(c, 14, 17, 19, true));
    add_trial(c, norm_node(c, TH_OP_NORM, 0, x, true));
    add_trial(c, norm_node(c, TH_OP_NORM_GRADIENT, 0, x, true));
    for (uint32_t kind = TH_RELU; kind <= TH_TANH; kind <<= 1)
        add_trial(c, activation_node(c, TH_OP_ACTIVATION_GRADIENT, kind, x));
    add_trial(c, rope_node(c, TH_SHAPE(2, 7, 3, 34), 1));
    add_trial(c, adam_node(c, matrices[3], 2));
    add_trial(c, loss_node(c, TH_SHAPE(14, 3, 18), true, 0x1p-5F, ~0U));
    add_busiest_attention(c);
    for (struct trial *trial = c->trials; trial; trial = trial->next)
        trial->lowered = true;
    judge_trials(c);
}

th_node realistic_composite(struct check *c)
{
    th_op op = c->which->op;
    uint32_t flags = c->which->option;
    th_shape hidden = TH_SHAPE(1024, 768), wide = TH_SHAPE(1024, 3072);
    if (c->which->run == mixed_attention)
        skip(c, "the other cases time each flag");
    if (c->which->run == causal_conv || c->which->run == delta_rule)
        return realistic_linear_attention(c);
    if (op == TH_OP_LINEAR) {
        th_node node = linear_node(c, 1024, 768, 768, !(flags & TH_LINEAR_TRANSPOSED));
        node.flags = flags;
        node.inputs[1] = flags ? quantized(c, node.inputs[1], TH_NF4) : node.inputs[1];
        return node;
    }
    if (op == TH_OP_NORM || op == TH_OP_NORM_GRADIENT)
        return norm_node(c, op, flags, noise(c, hidden, 2), true);
    if (op == TH_OP_ACTIVATION || op == TH_OP_ACTIVATION_GRADIENT)
        return activation_node(c, op, flags, noise(c, wide, 4));
    if (op >= TH_OP_ROUTE && op <= TH_OP_GROUPED_LINEAR_GRADIENT)
        return realistic_experts(c);
    if (op == TH_OP_DROPOUT)
        return dropout_node(c, hidden, 0.1F);
    if (op == TH_OP_SCATTER)
        return scatter_node(c, 4096, 768, 1024);
    if (op == TH_OP_ROPE)
        return rope_node(c, TH_SHAPE(4, 256, 12, 64), 1);
    if (op == TH_OP_CONCATENATE)
        return concatenate_node(c, 1024, TH_SHAPE(768, 768, 768));
    if (op == TH_OP_SUM_SQUARES)
        return sum_squares_node(c, wide);
    if (op == TH_OP_ADAM)
        return adam_node(c, wide, 2);
    if (op == TH_OP_OUTPUT_LOSS)
        return loss_node(c, TH_SHAPE(256, 768, 8192), false, 0x1p-5F, ~0U);
    return realistic_attention(c);
}

const struct test_case composite_cases[] = {
    {"composite/linear", linear, TH_OP_LINEAR},
    {"composite/quantized_linear/plain", quantized_linear, TH_OP_LINEAR, TH_LINEAR_QUANTIZED},
    {"composite/quantized_linear/transposed", quantized_linear, TH_OP_LINEAR,
     TH_LINEAR_QUANTIZED | TH_LINEAR_TRANSPOSED},
    {"composite/norm/layer", norm, TH_OP_NORM},
    {"composite/norm/rms", norm, TH_OP_NORM, TH_NORM_RMS},
    {"composite/norm_gradient/layer", norm, TH_OP_NORM_GRADIENT},
    {"composite/norm_gradient/rms", norm, TH_OP_NORM_GRADIENT, TH_NORM_RMS},
    {"composite/activation/relu", activation, TH_OP_ACTIVATION, TH_RELU},
    {"composite/activation/gelu", activation, TH_OP_ACTIVATION, TH_GELU},
    {"composite/activation/gelu_tanh", activation, TH_OP_ACTIVATION, TH_GELU_TANH},
    {"composite/activation/silu", activation, TH_OP_ACTIVATION, TH_SILU},
    {"composite/activation/tanh", activation, TH_OP_ACTIVATION, TH_TANH},
    {"composite/activation_gradient/relu", activation, TH_OP_ACTIVATION_GRADIENT, TH_RELU},
    {"composite/activation_gradient/gelu", activation, TH_OP_ACTIVATION_GRADIENT, TH_GELU},
    {"composite/activation_gradient/gelu_tanh", activation, TH_OP_ACTIVATION_GRADIENT,
     TH_GELU_TANH},
    {"composite/activation_gradient/silu", activation, TH_OP_ACTIVATION_GRADIENT, TH_SILU},
    {"composite/activation_gradient/tanh", activation, TH_OP_ACTIVATION_GRADIENT, TH_TANH},
    {"composite/dropout", dropout, TH_OP_DROPOUT},
    {"composite/rope", rope, TH_OP_ROPE},
    {"composite/concatenate", concatenate, TH_OP_CONCATENATE},
    {"composite/scatter", scatter, TH_OP_SCATTER},
    {"composite/route", route, TH_OP_ROUTE},
    {"composite/gather_sum", gather_sum, TH_OP_GATHER_SUM},
    {"composite/grouped_linear/plain", grouped_linear, TH_OP_GROUPED_LINEAR},
    {"composite/grouped_linear/transposed", grouped_linear, TH_OP_GROUPED_LINEAR,
     TH_LINEAR_TRANSPOSED},
    {"composite/quantized_grouped_linear/plain", grouped_linear, TH_OP_GROUPED_LINEAR,
     TH_LINEAR_QUANTIZED},
    {"composite/quantized_grouped_linear/transposed", grouped_linear, TH_OP_GROUPED_LINEAR,
     TH_LINEAR_QUANTIZED | TH_LINEAR_TRANSPOSED},
    {"composite/grouped_linear_gradient", grouped_linear, TH_OP_GROUPED_LINEAR_GRADIENT},
    {"composite/attention/plain", attention, TH_OP_ATTENTION},
    {"composite/attention/causal", attention, TH_OP_ATTENTION, TH_ATTENTION_CAUSAL},
    {"composite/attention/window", attention, TH_OP_ATTENTION,
     TH_ATTENTION_CAUSAL | TH_ATTENTION_WINDOW},
    {"composite/attention/dropout", attention, TH_OP_ATTENTION, TH_ATTENTION_DROPOUT},
    {"composite/attention/packed", attention, TH_OP_ATTENTION, TH_ATTENTION_PACKED},
    {"composite/attention/alibi", attention, TH_OP_ATTENTION, TH_ATTENTION_ALIBI},
    {"composite/attention/two_sided", attention, TH_OP_ATTENTION,
     TH_ATTENTION_WINDOW | TH_ATTENTION_TWO_SIDED},
    {"composite/attention/shared_prefix", attention, TH_OP_ATTENTION,
     TH_ATTENTION_CAUSAL | TH_ATTENTION_PACKED | TH_ATTENTION_SHARED_PREFIX},
    {"composite/attention/bias", attention, TH_OP_ATTENTION, TH_ATTENTION_BIAS},
    {"composite/attention/soft_cap", attention, TH_OP_ATTENTION, TH_ATTENTION_SOFT_CAP},
    {"composite/attention/cached", cached_attention, TH_OP_ATTENTION,
     TH_ATTENTION_CAUSAL | TH_ATTENTION_CACHED},
    {"composite/attention/mixed", mixed_attention, TH_OP_ATTENTION},
    {"composite/attention_gradient/plain", attention, TH_OP_ATTENTION_GRADIENT},
    {"composite/attention_gradient/causal", attention, TH_OP_ATTENTION_GRADIENT,
     TH_ATTENTION_CAUSAL},
    {"composite/attention_gradient/window", attention, TH_OP_ATTENTION_GRADIENT,
     TH_ATTENTION_CAUSAL | TH_ATTENTION_WINDOW},
    {"composite/attention_gradient/dropout", attention, TH_OP_ATTENTION_GRADIENT,
     TH_ATTENTION_DROPOUT},
    {"composite/attention_gradient/packed", attention, TH_OP_ATTENTION_GRADIENT,
     TH_ATTENTION_PACKED},
    {"composite/attention_gradient/alibi", attention, TH_OP_ATTENTION_GRADIENT, TH_ATTENTION_ALIBI},
    {"composite/attention_gradient/two_sided", attention, TH_OP_ATTENTION_GRADIENT,
     TH_ATTENTION_WINDOW | TH_ATTENTION_TWO_SIDED},
    {"composite/attention_gradient/shared_prefix", attention, TH_OP_ATTENTION_GRADIENT,
     TH_ATTENTION_CAUSAL | TH_ATTENTION_PACKED | TH_ATTENTION_SHARED_PREFIX},
    {"composite/attention_gradient/bias", attention, TH_OP_ATTENTION_GRADIENT, TH_ATTENTION_BIAS},
    {"composite/attention_gradient/soft_cap", attention, TH_OP_ATTENTION_GRADIENT,
     TH_ATTENTION_SOFT_CAP},
    {"composite/attention_gradient/mixed", mixed_attention, TH_OP_ATTENTION_GRADIENT},
    {"composite/output_loss", output_loss, TH_OP_OUTPUT_LOSS},
    {"composite/capped_output_loss", output_loss, TH_OP_OUTPUT_LOSS, TH_LOSS_SOFT_CAP},
    {"composite/by_row_output_loss", output_loss, TH_OP_OUTPUT_LOSS, TH_LOSS_BY_ROW},
    {"composite/capped_by_row_output_loss", output_loss, TH_OP_OUTPUT_LOSS,
     TH_LOSS_BY_ROW | TH_LOSS_SOFT_CAP},
    {"composite/teacher_output_loss", output_loss, TH_OP_OUTPUT_LOSS, TH_LOSS_TEACHER},
    {"composite/capped_teacher_output_loss", output_loss, TH_OP_OUTPUT_LOSS,
     TH_LOSS_TEACHER | TH_LOSS_SOFT_CAP},
    {"composite/causal_conv/plain", causal_conv, TH_OP_CAUSAL_CONV},
    {"composite/causal_conv/silu", causal_conv, TH_OP_CAUSAL_CONV, TH_CONV_SILU},
    {"composite/causal_conv_gradient/plain", causal_conv, TH_OP_CAUSAL_CONV_GRADIENT},
    {"composite/causal_conv_gradient/silu", causal_conv, TH_OP_CAUSAL_CONV_GRADIENT, TH_CONV_SILU},
    {"composite/delta_rule", delta_rule, TH_OP_DELTA_RULE},
    {"composite/delta_rule_gradient", delta_rule, TH_OP_DELTA_RULE_GRADIENT},
    {"composite/sum_squares", sum_squares, TH_OP_SUM_SQUARES},
    {"composite/adam", adam, TH_OP_ADAM},
    {"composite/adam/int8", adam_in_8_bits, TH_OP_ADAM, TH_ADAM_8BIT},
    {0},
};

const struct test_case program_cases[] = {
    {"program/lowerings", lowerings},
    {"program/slices", slices},
    {"program/many_elements", many_elements},
    {0},
};
