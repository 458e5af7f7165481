/* One step of Adam or AdamW on one tensor. */
#include "op.h"

th_value th_adam(th_graph *g, const th_value *inputs, double beta1, double beta2)
{
    static const int updated[] = {TH_ADAM_WEIGHT, TH_ADAM_MEAN, TH_ADAM_VARIANCE};
    th_node node = {
        .op = TH_OP_ADAM,
        .numbers = {(float)beta1, (float)beta2, (float)(1 - beta1), (float)(1 - beta2)}};
    th_shape shape = inputs[TH_ADAM_WEIGHT]->shape;
    bool is_8bit = inputs[TH_ADAM_MEAN]->type == TH_Q8;
    if (is_8bit && th_elements(shape) % TH_QUANTIZED_BLOCK != 0)
        return th_graph_fail(g, "adam: 8-bit moments need whole blocks of %d, but the weight is %s",
                             TH_QUANTIZED_BLOCK, th_shape_text(shape).text);
    node.flags = is_8bit ? TH_ADAM_8BIT : 0;
    for (int i = 0; i <= (is_8bit ? TH_ADAM_DITHER : TH_ADAM_L2); i++) {
        bool is_moment = i == TH_ADAM_MEAN || i == TH_ADAM_VARIANCE;
        node.inputs[i] =
            dense_operand(g, node.op, "an input", inputs[i], is_8bit && is_moment ? TH_Q8 : TH_F32,
                          i <= TH_ADAM_VARIANCE ? shape : TH_SCALAR);
    }
    for (int i = 0; i < TH_COUNT(updated); i++)
        node.outputs[i] = graph_buffer(g, TH_TEMPORARY, node.inputs[updated[i]]->type, shape);
    graph_node(g, node);
    for (int i = 1; i < TH_COUNT(updated); i++)
        th_assign(g, inputs[updated[i]], node.outputs[i]);
    return node.outputs[0];
}

/* ---- 8-bit moments.
 *
 * Roots are stored, as evenly spaced codes could not span a block's range: the variance now reaches
 * down to 127^-4 of its block's largest. A smaller one is rounded up, never to 0, which would blow
 * the step up. With a beta2 of 0.999 a variance moves by far less than one code in a step, so
 * rounding to the nearest would freeze it. The dither varies from step to step, and makes the
 * rounding right on average. */

static th_value with_sign_of(th_graph *g, th_value size, th_value x)
{
    return th_select(g, th_less(g, x, th_scalar(g, 0)), th_scale(g, size, -1), size);
}

static th_value decode_mean(th_graph *g, th_value stored)
{
    th_value root = th_copy(g, stored, TH_F32);
    return with_sign_of(g, th_mul(g, root, root), root);
}

static th_value decode_variance(th_graph *g, th_value stored)
{
    th_value root = th_copy(g, stored, TH_F32), square = th_mul(g, root, root);
    return th_mul(g, square, square);
}

/* Gives values that TH_Q8 holds exactly, so a backend that keeps them in fp32 has the same ones. */
static th_value round_to_codes(th_graph *g, th_value roots, th_value dither, bool keeps_above_zero)
{
    th_value zero = th_scalar(g, 0), one = th_scalar(g, 1);
    th_value blocks = th_reshape(
        g, roots, TH_SHAPE(th_elements(roots->shape) / TH_QUANTIZED_BLOCK, TH_QUANTIZED_BLOCK));
    th_value scale = th_largest(g, blocks, -1);
    th_value share = th_div(g, blocks, th_select(g, th_less(g, zero, scale), scale, one));
    th_value codes = th_add(g, th_scale(g, share, 127), dither);
    codes = th_copy(g, th_copy(g, codes, TH_I32), TH_F32);
    if (keeps_above_zero)
        codes = th_select(g, codes, codes, th_less(g, zero, blocks));
    return th_reshape(g, th_mul(g, scale, th_div(g, codes, th_scalar(g, 127))), roots->shape);
}

static th_value encode_mean(th_graph *g, th_value mean, th_value dither)
{
    th_value root = round_to_codes(g, th_sqrt(g, with_sign_of(g, mean, mean)), dither, false);
    return th_copy(g, with_sign_of(g, root, mean), TH_Q8);
}

static th_value encode_variance(th_graph *g, th_value variance, th_value dither)
{
    return th_copy(g, round_to_codes(g, th_sqrt(g, th_sqrt(g, variance)), dither, true), TH_Q8);
}

/* ---- The step */

static void lower_adam(th_graph *g, const th_node *node, th_value *results)
{
    const th_value *in = node->inputs;
    const float *beta = node->numbers, *rest = node->numbers + 2;
    bool is_8bit = node->flags & TH_ADAM_8BIT;
    th_value weight = in[TH_ADAM_WEIGHT], mean = in[TH_ADAM_MEAN], variance = in[TH_ADAM_VARIANCE];
    th_value gradient = th_mul(g, in[TH_ADAM_GRADIENT], in[TH_ADAM_GRADIENT_SCALE]);
    gradient = th_add(g, gradient, th_mul(g, weight, in[TH_ADAM_L2]));
    mean = th_scale(g, is_8bit ? decode_mean(g, mean) : mean, beta[0]);
    mean = th_add(g, mean, th_scale(g, gradient, rest[0]));
    variance = th_scale(g, is_8bit ? decode_variance(g, variance) : variance, beta[1]);
    variance = th_add(g, variance, th_scale(g, th_mul(g, gradient, gradient), rest[1]));
    th_value change = th_div(g, mean, th_add(g, th_sqrt(g, variance), in[TH_ADAM_EPSILON]));
    change = th_mul(g, change, in[TH_ADAM_STEP_SIZE]);
    results[0] = th_sub(g, weight, th_add(g, change, th_mul(g, weight, in[TH_ADAM_DECAY])));
    results[1] = is_8bit ? encode_mean(g, mean, in[TH_ADAM_DITHER]) : mean;
    results[2] = is_8bit ? encode_variance(g, variance, in[TH_ADAM_DITHER]) : variance;
}

static const th_flag_info adam_flags[] = {
    {"TH_ADAM_8BIT", "8bit",
     "The moments are `TH_Q8`, in whole blocks, and hold the mean's signed square root and the "
     "variance's fourth root. A new block's scale is its largest root. A new code is `floor(127 * "
     "abs(root) / scale + dither)` with the root's sign, and at least 1 for a variance above 0. "
     "`new_weight` uses the moments before they are rounded. `dither` is from 0 to `1 - 2^-13`."},
    {0},
};

const struct op adam_op = {
    .info = {"adam",
             {"weight", "gradient", "mean", "variance", "gradient_scale", "step_size", "epsilon",
              "decay", "l2", "dither?"},
             {"new_weight", "new_mean", "new_variance"},
             "The inputs after variance are scalars. `numbers` holds beta1, beta2, 1 - beta1 and "
             "1 - beta2. With `g = gradient * gradient_scale + weight * l2`: `new_mean = "
             "beta1 * mean + (1 - beta1) * g`, `new_variance = beta2 * variance + (1 - "
             "beta2) * g * g`, and `new_weight = weight - step_size * new_mean / "
             "(sqrt(new_variance) + epsilon) - decay * weight`.",
             adam_flags,
             .overwrites = {INPUT(TH_ADAM_WEIGHT), INPUT(TH_ADAM_MEAN), INPUT(TH_ADAM_VARIANCE)}},
    .lower = lower_adam,
};
