/* The trials of the causal convolution and the delta rule. */
#include "ops.h"

#include <math.h>

/* Rows of 3, 1, 70, 1 and 33 tokens, over and over. */
static th_value packed_positions(struct check *c, int64_t count)
{
    static const int lengths[] = {3, 1, 70, 1, 33};
    th_value positions = draw(c, TH_I32, TH_SHAPE(count), DENSE, 0, 1);
    for (int64_t i = 0, row = 0; i < count; row++)
        for (int place = 0; place < lengths[row % TH_COUNT(lengths)] && i < count; place++)
            set_element(positions, i++, place);
    return positions;
}

/* sizes: batch, length, channels and taps. `wanted` has a bit for each of a gradient's outputs. */
static th_node conv_node(struct check *c, th_shape sizes, bool packed, unsigned wanted)
{
    const int64_t *n = sizes.dims;
    th_node node = {c->which->op, c->which->option, {noise(c, TH_SHAPE(n[0], n[1], n[2]), 2)}};
    node.inputs[1] = noise(c, TH_SHAPE(n[2], n[3]), 1);
    node.inputs[2] = packed ? packed_positions(c, n[1]) : NULL;
    if (node.op == TH_OP_CAUSAL_CONV)
        wanted = 1;
    else
        node.inputs[3] = noise(c, node.inputs[0]->shape, 2);
    for (int i = 0; i < 2; i++)
        node.outputs[i] = wanted >> i & 1 ? like(c, node.inputs[i]) : NULL;
    return node;
}

void causal_conv(struct check *c)
{
    static const th_shape sizes[] = {
        {4, {1, 1, 1, 1}},       {4, {1, 4, 70, 4}},      {4, {3, 2, 5, 4}},
        {4, {2, 37, 33, 2}},     {4, {1, 150, 19, 4}},    {4, {1, 90, 3, 9}},
        {4, {1, LONGEST, 1, 2}}, {4, {LONGEST, 2, 1, 2}}, {4, {2, 3, LONG, 3}}};
    for (int i = 0; i < TH_COUNT(sizes); i++)
        for (int packed = 0; packed <= (sizes[i].dims[0] == 1); packed++)
            add_trial(c, conv_node(c, sizes[i], packed, 3));
    for (unsigned wanted = 1; wanted < 3; wanted++)
        add_trial(c, conv_node(c, sizes[3], false, wanted));
    judge_trials(c);
}

/* sizes: batch, length, groups, heads, and the sizes of a key and of a value. */
static th_node delta_node(struct check *c, th_shape sizes, double lowest_log_decay)
{
    const int64_t *n = sizes.dims;
    th_shape keys = TH_SHAPE(n[0], n[1], n[2], n[4]), gates = TH_SHAPE(n[0], n[1], n[3]);
    th_node node = {c->which->op, .inputs = {noise(c, keys, 1)}};
    th_value *in = node.inputs;
    in[TH_DELTA_KEY] = noise(c, keys, 1 / sqrt((double)n[4]));
    in[TH_DELTA_VALUE] = noise(c, TH_SHAPE(n[0], n[1], n[3], n[5]), 2);
    in[TH_DELTA_LOG_DECAY] = draw(c, TH_F32, gates, DENSE, lowest_log_decay, 0);
    in[TH_DELTA_BETA] = draw(c, TH_F32, gates, DENSE, 0, 1);
    if (node.op == TH_OP_DELTA_RULE) {
        node.outputs[0] = like(c, in[TH_DELTA_VALUE]);
        return node;
    }
    in[TH_DELTA_RESULT_GRADIENT] = noise(c, in[TH_DELTA_VALUE]->shape, 2);
    for (int i = 0; i <= TH_DELTA_BETA; i++)
        node.outputs[i] = like(c, in[i]);
    return node;
}

/* A prompt's last layer needs only the state. */
static void add_decoding(struct check *c, th_shape sizes, bool has_result)
{
    const int64_t *n = sizes.dims;
    th_node node = delta_node(c, sizes, -0.2);
    node.inputs[TH_DELTA_STATE] = noise(c, TH_SHAPE(n[0], n[3], n[4], n[5]), 1);
    node.outputs[0] = has_result ? node.outputs[0] : NULL;
    node.outputs[1] = like(c, node.inputs[TH_DELTA_STATE]);
    add_trial(c, node);
}

/* Sizes that tensor cores take, over several chunks. */
static void add_aligned_delta(struct check *c)
{
    add_trial(c, delta_node(c, TH_SHAPE(1, 70, 1, 1, 128, 128), -0.02));
    add_trial(c, delta_node(c, TH_SHAPE(2, 130, 2, 4, 24, 8), -0.02));
    add_trial(c, delta_node(c, TH_SHAPE(1, 66, 1, 1, 8, 136), -30));
    th_node packed = delta_node(c, TH_SHAPE(1, 290, 1, 2, 16, 16), -0.02);
    packed.inputs[TH_DELTA_POSITIONS] = packed_positions(c, 290);
    add_trial(c, packed);
}

void delta_rule(struct check *c)
{
    static const th_shape sizes[] = {{6, {1, 1, 1, 1, 1, 1}},     {6, {1, 1, 2, 4, 128, 128}},
                                     {6, {2, 7, 2, 6, 5, 3}},     {6, {1, 32, 1, 1, 70, 33}},
                                     {6, {1, 131, 1, 2, 16, 19}}, {6, {1, 601, 1, 1, 3, 2}},
                                     {6, {LONG, 2, 1, 1, 2, 1}}};
    for (int i = 0; i < TH_COUNT(sizes); i++)
        add_trial(c, delta_node(c, sizes[i], -0.1));
    th_node packed = delta_node(c, sizes[4], -0.1), strong = delta_node(c, sizes[4], -30);
    packed.inputs[TH_DELTA_POSITIONS] = packed_positions(c, sizes[4].dims[1]);
    add_trial(c, packed);
    add_trial(c, strong);
    th_node mixed = delta_node(c, sizes[2], 0);
    mixed.inputs[TH_DELTA_LOG_DECAY] = cycle(c, TH_F32, mixed.inputs[TH_DELTA_BETA]->shape,
                                             (double[]){-1e4, -0.01, 0, -0.3, -1e30}, 5, 1);
    add_trial(c, mixed);
    add_aligned_delta(c);
    for (int i = 1; i < 4 && c->which->op == TH_OP_DELTA_RULE; i++)
        add_decoding(c, sizes[i], i < 3);
    judge_trials(c);
}

th_node realistic_linear_attention(struct check *c)
{
    if (c->which->run == causal_conv)
        return conv_node(c, TH_SHAPE(2, 512, 6144, 4), false, 3);
    return delta_node(c, TH_SHAPE(2, 512, 16, 16, 128, 128), -0.1);
}
