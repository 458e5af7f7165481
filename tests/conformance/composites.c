/* The trials of each composite. A gradient is a node like any other, and is tried alone. */
#include "trial.h"

#include <math.h>

/* Rows and columns. */
static const th_shape matrices[] = {{2, {1, 1}},   {2, {1, 70}},   {2, {14, 17}},  {2, {87, 33}},
                                    {2, {64, 32}}, {2, {3, 4099}}, {2, {1031, 5}}, {2, {265, 131}}};

static th_value like(struct check *c, th_value x)
{
    return result(c, TH_F32, x->shape);
}

static th_node linear_node(struct check *c, int64_t rows, int64_t in, int64_t out, bool biased)
{
    th_node node = {TH_OP_LINEAR, .inputs = {noise(c, TH_SHAPE(rows, in), 2)}};
    node.inputs[1] = noise(c, TH_SHAPE(out, in), 2);
    node.inputs[2] = biased ? noise(c, TH_SHAPE(out), 2) : NULL;
    node.outputs[0] = result(c, TH_F32, TH_SHAPE(rows, out));
    return node;
}

static void linear(struct check *c)
{
    static const int64_t widths[] = {1, 67, 19, 1, 64, 5, 530, 133};
    for (int i = 0; i < 2 * TH_COUNT(matrices); i++)
        add_trial(c, linear_node(c, matrices[i / 2].dims[0], matrices[i / 2].dims[1], widths[i / 2],
                                 i % 2));
    th_node node = linear_node(c, 19, 7, 19, false);
    node.inputs[1] = node.inputs[0];
    add_trial(c, node);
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
    add_trial(c, dropout_node(c, TH_SHAPE(3, 29, 33), 0.3F));
    add_trial(c, dropout_node(c, TH_SHAPE(3, 2, 7, 130), 0.3F));
    th_node node = dropout_node(c, TH_SHAPE(3, 17), 0.5F);
    node.inputs[0] = cycle(c, TH_F32, TH_SHAPE(3, 17), (double[]){NAN, INFINITY, 1}, 3, 1);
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

/* ---- Attention */

struct attention {
    int64_t batch, queries, keys, heads, groups, size;
    int window;
    bool counted, offset;
    double scale; /* or 0 for the usual */
};

/* Rows of 3, 1 and 37 tokens, over and over. */
static th_value packed_positions(struct check *c, int64_t count)
{
    double positions[41] = {0, 1, 2, 0};
    for (int i = 4; i < TH_COUNT(positions); i++)
        positions[i] = i - 4;
    return cycle(c, TH_I32, TH_SHAPE(count), positions, TH_COUNT(positions), 1);
}

/* With counts, the batch's second row sees no key, and its third has a count past the end. */
static th_node attention_node(struct check *c, uint32_t flags, struct attention a)
{
    bool packed = flags & TH_ATTENTION_PACKED;
    if (packed)
        a = (struct attention){
            1,        a.batch * a.queries, a.batch * a.queries, a.heads, a.groups, a.size,
            a.window, .scale = a.scale};
    th_node node = {TH_OP_ATTENTION, flags,
                    .numbers = {(float)(a.scale ? a.scale : 1 / sqrt((double)a.size))}};
    th_value *in = node.inputs;
    double keys = (double)a.keys, offset = fmax(0, keys - (double)a.queries - 1);
    in[TH_ATTENTION_QUERY] = noise(c, TH_SHAPE(a.batch, a.queries, a.heads, a.size), 2);
    for (int i = TH_ATTENTION_KEY; i <= TH_ATTENTION_VALUE; i++)
        in[i] = noise(c, TH_SHAPE(a.batch, a.keys, a.groups, a.size), 2);
    if (a.offset)
        in[TH_ATTENTION_OFFSET] = cycle(c, TH_I32, TH_SCALAR, &offset, 1, 1);
    if (a.counted)
        in[TH_ATTENTION_KEY_COUNT] =
            cycle(c, TH_I32, TH_SHAPE(a.batch), (double[]){keys * 0.6, 0, keys + 1}, 3, 1);
    if (packed)
        in[TH_ATTENTION_POSITIONS] = packed_positions(c, a.queries);
    if (flags & TH_ATTENTION_DROPOUT) {
        node.numbers[1] = 0.25F;
        in[TH_ATTENTION_RANDOM_KEY] = random_key(c);
        in[TH_ATTENTION_RANDOM_ROWS] = random_rows(c, packed ? a.queries : a.batch);
    }
    node.numbers[2] = flags & TH_ATTENTION_WINDOW ? (float)a.window : 0;
    node.outputs[0] = like(c, in[TH_ATTENTION_QUERY]);
    node.outputs[1] = result(c, TH_F32, TH_SHAPE(a.batch, a.heads, a.queries));
    return scoped(c, node);
}

/* It is given the forward node's results, which are left as zeros unless they will be used. */
static th_node attention_gradient_node(struct check *c, th_node forward, bool used)
{
    th_node node = forward;
    node.op = TH_OP_ATTENTION_GRADIENT;
    node.inputs[TH_ATTENTION_RESULT] = forward.outputs[0];
    node.inputs[TH_ATTENTION_LOG_SUM] = forward.outputs[1];
    node.inputs[TH_ATTENTION_RESULT_GRADIENT] = noise(c, forward.outputs[0]->shape, 2);
    for (int i = 0; i < 3; i++)
        node.outputs[i] = like(c, node.inputs[i]);
    if (used || device_claims(&c->device, &node))
        expect(c, &forward, false);
    return node;
}

static void add_attention(struct check *c, uint32_t flags, struct attention sizes)
{
    th_node node = attention_node(c, flags, sizes);
    add_trial(c, c->which->op == TH_OP_ATTENTION ? node : attention_gradient_node(c, node, false));
}

static const struct attention attentions[] = {
    {1, 1, 1, 1, 1, 1, 1},
    {2, 7, 7, 2, 2, 17, 2},
    {3, 9, 13, 4, 2, 8, 2, .counted = true, .offset = true},
    {2, 1, 70, 6, 2, 64, 33, .offset = true},
    {1, 20, 6, 3, 1, 5, 3},
    {1, 32, 32, 2, 2, 32, 16, .scale = 9}, /* exp overflows, unless the largest is taken off */
    {1, 5, 5, 1, 1, 130, 1},
    {1, 67, 67, 2, 1, 37, 40, .counted = true},
    {1, 150, 150, 1, 1, 12, 70},
};

static void attention(struct check *c)
{
    uint32_t flags = c->which->option;
    for (int i = 0; i < TH_COUNT(attentions); i++)
        add_attention(c, flags, attentions[i]);
    if (flags && !(flags & TH_ATTENTION_CAUSAL))
        for (int i = 1; i < 4; i++)
            add_attention(c, flags | TH_ATTENTION_CAUSAL, attentions[i]);
    judge_trials(c);
}

/* The sets of flags that the cases above leave out. */
static void mixed_attention(struct check *c)
{
    enum {
        WINDOW = TH_ATTENTION_CAUSAL | TH_ATTENTION_WINDOW,
        BOTH = TH_ATTENTION_DROPOUT | TH_ATTENTION_PACKED
    };
    static const uint32_t mixtures[] = {WINDOW | TH_ATTENTION_DROPOUT, WINDOW | TH_ATTENTION_PACKED,
                                        BOTH, BOTH | TH_ATTENTION_CAUSAL, BOTH | WINDOW};
    for (int i = 0; i < 2 * TH_COUNT(mixtures); i++)
        add_attention(c, mixtures[i / 2], attentions[i % 2 ? 7 : 2]);
    judge_trials(c);
}

/* ---- The output layer and its loss */

/* Gives every other row the label that it predicts, or with `last` the last of its ties. */
static void favour_labels(const th_node *node, bool last)
{
    const float *x = operand_of(node->inputs[0])->data, *weight = operand_of(node->inputs[1])->data;
    int64_t width = th_dim(node->inputs[0], 1);
    for (int64_t row = 0; row < th_dim(node->inputs[0], 0); row += 2) {
        double best = -INFINITY;
        for (int64_t label = 0; label < th_dim(node->inputs[1], 0); label++) {
            double logit =
                node->inputs[2] ? element(TH_F32, operand_of(node->inputs[2])->data, label) : 0;
            for (int64_t i = 0; i < width; i++)
                logit += (double)x[row * width + i] * weight[label * width + i];
            if (logit > best || (last && logit == best))
                set_element(node->inputs[3], row, (double)label);
            best = fmax(best, logit);
        }
    }
}

/* Sizes: rows, width and classes. Values are few enough multiples of `unit` that the logits are
 * exact on any device, so which is largest is never in doubt. `wanted` has a bit for each output.
 */
static th_node loss_node(struct check *c, th_shape sizes, bool biased, float unit, unsigned wanted)
{
    th_node node = linear_node(c, sizes.dims[0], sizes.dims[1], sizes.dims[2], biased);
    node.op = TH_OP_OUTPUT_LOSS;
    for (int i = 0; node.inputs[i]; i++)
        rounded(node.inputs[i], unit);
    node.inputs[3] = draw(c, TH_I32, TH_SHAPE(sizes.dims[0]), DENSE, 0, (double)sizes.dims[2]);
    node.inputs[4] = rounded(draw(c, TH_F32, TH_SHAPE(sizes.dims[0]), DENSE, 0.1, 1.5), 0.5F);
    for (int i = 0; i <= TH_LOSS_DBIAS; i++) {
        th_value of = i < TH_LOSS_DX ? NULL : node.inputs[i - TH_LOSS_DX];
        bool exists = wanted >> i & 1 && (i < TH_LOSS_DX || of);
        node.outputs[i] = exists ? result(c, TH_F32, of ? of->shape : TH_SCALAR) : NULL;
    }
    return node;
}

static void output_loss(struct check *c)
{
    static const th_shape sizes[] = {{3, {1, 1, 1}},     {3, {14, 3, 18}},  {3, {1, 5, 71}},
                                     {3, {64, 32, 2}},   {3, {9, 700, 33}}, {3, {3, 4, 9001}},
                                     {3, {531, 3, 2051}}};
    static const unsigned subsets[] = {0x01, 0x02, 0x03, 0x05, 0x09, 0x0D, 0x11, 0x1C};
    for (int i = 0; i < TH_COUNT(sizes); i++)
        favour_labels(&add_trial(c, loss_node(c, sizes[i], i % 2 == 0, 0x1p-5F, ~0U))->node, false);
    for (int i = 0; i < TH_COUNT(subsets); i++)
        favour_labels(&add_trial(c, loss_node(c, sizes[1], true, 0x1p-5F, subsets[i]))->node,
                      false);
    for (int last = 0; last < 2; last++)
        favour_labels(&add_trial(c, loss_node(c, TH_SHAPE(40, 2, 70), last, 2, ~0U))->node, last);
    th_node weightless = loss_node(c, sizes[1], true, 0x1p-5F, ~0U);
    weightless.inputs[4] = noise(c, weightless.inputs[4]->shape, 0);
    add_trial(c, weightless);
    judge_trials(c);
}

/* Long runs of primitives, as a backend that fuses or reorders nodes meets them. */
static void lowerings(struct check *c)
{
    enum { EVERYTHING = TH_ATTENTION_CAUSAL | TH_ATTENTION_DROPOUT | TH_ATTENTION_WINDOW };
    th_value x = noise(c, matrices[3], 3);
    add_trial(c, linear_node(c, 14, 17, 19, true));
    add_trial(c, norm_node(c, TH_OP_NORM, 0, x, true));
    add_trial(c, norm_node(c, TH_OP_NORM_GRADIENT, 0, x, true));
    for (uint32_t kind = TH_RELU; kind <= TH_TANH; kind <<= 1)
        add_trial(c, activation_node(c, TH_OP_ACTIVATION_GRADIENT, kind, x));
    add_trial(c, rope_node(c, TH_SHAPE(2, 7, 3, 34), 1));
    add_trial(c, adam_node(c, matrices[3], 2));
    add_trial(c, loss_node(c, TH_SHAPE(14, 3, 18), true, 0x1p-5F, ~0U));
    for (uint32_t packed = 0; packed <= TH_ATTENTION_PACKED; packed += TH_ATTENTION_PACKED) {
        add_trial(c, attention_node(c, EVERYTHING | packed, attentions[2]));
        add_trial(c, attention_gradient_node(c, c->last_trial->node, true));
    }
    for (struct trial *trial = c->trials; trial; trial = trial->next)
        trial->lowered = true;
    judge_trials(c);
}

th_node realistic_composite(struct check *c)
{
    th_op op = c->which->op;
    uint32_t flags = c->which->option;
    th_shape hidden = TH_SHAPE(1024, 768), wide = TH_SHAPE(1024, 3072);
    if (c->which->run == lowerings || c->which->run == mixed_attention)
        skip(c, "not one op");
    if (op == TH_OP_LINEAR)
        return linear_node(c, 1024, 768, 768, true);
    if (op == TH_OP_NORM || op == TH_OP_NORM_GRADIENT)
        return norm_node(c, op, flags, noise(c, hidden, 2), true);
    if (op == TH_OP_ACTIVATION || op == TH_OP_ACTIVATION_GRADIENT)
        return activation_node(c, op, flags, noise(c, wide, 4));
    if (op == TH_OP_DROPOUT)
        return dropout_node(c, hidden, 0.1F);
    if (op == TH_OP_ROPE)
        return rope_node(c, TH_SHAPE(4, 256, 12, 64), 1);
    if (op == TH_OP_SUM_SQUARES)
        return sum_squares_node(c, wide);
    if (op == TH_OP_ADAM)
        return adam_node(c, wide, 2);
    if (op == TH_OP_OUTPUT_LOSS)
        return loss_node(c, TH_SHAPE(256, 768, 8192), false, 0x1p-5F, ~0U);
    th_node node = attention_node(c, flags, (struct attention){2, 256, 256, 12, 12, 64, 128});
    return op == TH_OP_ATTENTION ? node : attention_gradient_node(c, node, false);
}

const struct test_case composite_cases[] = {
    {"composite/linear", linear, TH_OP_LINEAR},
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
    {"composite/attention/plain", attention, TH_OP_ATTENTION},
    {"composite/attention/causal", attention, TH_OP_ATTENTION, TH_ATTENTION_CAUSAL},
    {"composite/attention/window", attention, TH_OP_ATTENTION,
     TH_ATTENTION_CAUSAL | TH_ATTENTION_WINDOW},
    {"composite/attention/dropout", attention, TH_OP_ATTENTION, TH_ATTENTION_DROPOUT},
    {"composite/attention/packed", attention, TH_OP_ATTENTION, TH_ATTENTION_PACKED},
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
    {"composite/attention_gradient/mixed", mixed_attention, TH_OP_ATTENTION_GRADIENT},
    {"composite/output_loss", output_loss, TH_OP_OUTPUT_LOSS},
    {"composite/sum_squares", sum_squares, TH_OP_SUM_SQUARES},
    {"composite/adam", adam, TH_OP_ADAM},
    {"program/lowerings", lowerings},
    {0},
};
