/* The tolerances of --check_against. A real model's sums cancel: the gradient of a key's bias is
 * only rounding noise. So a sum's tolerance follows the size of its terms, if that is the larger.
 */
#include "difference.h"

#include <float.h>
#include <math.h>

#define INPUT(number) (1U << (number))
#define ROUNDING 1e-4

static bool agree(double got, double expected, double allowed)
{
    return got == expected || fabs(got - expected) <= allowed || (isnan(got) && isnan(expected));
}

/* With `own`, each element is also allowed that share of itself. */
static struct difference compare(th_type type, int64_t count, const void *got, const void *expected,
                                 double fixed, double own)
{
    struct difference found = {0};
    for (int64_t i = 0; i < count; i++) {
        double a = th_read_element(type, got, i), b = th_read_element(type, expected, i);
        /* A device may flush subnormal numbers, and its exp may be coarse just above them. */
        double allowed = 0x1p8 * FLT_MIN + fixed + (isfinite(b) ? own * fabs(b) : 0);
        if (!agree(a, b, allowed) && found.count++ == 0)
            found = (struct difference){1, i, a, b, allowed};
    }
    return found;
}

struct difference compare_dense(th_type type, int64_t count, const void *got, const void *expected,
                                double share, double least)
{
    for (int64_t i = 0; i < count; i++) {
        double size = fabs(th_read_element(type, expected, i));
        least = size > least && isfinite(size) ? size : least;
    }
    return compare(type, count, got, expected, share * least, 0);
}

/* The root mean square. That of a view is taken over all that lies from its first element to its
 * last. */
static double typical(th_value x, const void *data)
{
    int64_t count = 1;
    double sum = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        count += (x->shape.dims[axis] - 1) * x->strides[axis];
    for (int64_t i = 0; i < count; i++) {
        double value = th_read_element(x->type, data, i);
        sum += isfinite(value) ? value * value : 0;
    }
    return sqrt(sum / (double)count);
}

/* Each term is a product of the `factors`, and about `count` of them add up. */
struct terms {
    unsigned factors;
    int64_t count;
    bool in_matmul;
};

static struct terms loss_terms(const th_node *node, int output)
{
    bool taught = node->flags & TH_LOSS_TEACHER && output != TH_LOSS_CORRECT &&
                  output != TH_LOSS_CROSS_ENTROPY;
    bool by_row = output == TH_LOSS_DX || output == TH_LOSS_ENTROPY ||
                  (output == TH_LOSS_SUM && node->flags & TH_LOSS_BY_ROW);
    return (struct terms){INPUT(taught ? TH_LOSS_TEACHER_ROW_WEIGHTS : TH_LOSS_ROW_WEIGHTS) |
                              (output == TH_LOSS_DX ? INPUT(TH_LOSS_WEIGHT) : 0) |
                              (output == TH_LOSS_DWEIGHT ? INPUT(TH_LOSS_X) : 0),
                          by_row ? 1 : th_dim(node->inputs[TH_LOSS_X], 0), true};
}

static struct terms terms_of(const th_node *node, int output)
{
    int64_t rows = th_dim(node->inputs[0], 0), width = th_dim(node->inputs[0], -1);
    switch (node->op) {
    case TH_OP_SUM:
        return (struct terms){INPUT(0), width};
    case TH_OP_MATMUL:
    case TH_OP_LINEAR:
    case TH_OP_GROUPED_LINEAR:
        return (struct terms){INPUT(0) | INPUT(1), width, true};
    case TH_OP_GROUPED_LINEAR_GRADIENT:
        return (struct terms){INPUT(0) | INPUT(1), rows, true};
    case TH_OP_GATHER_SUM:
        return (struct terms){INPUT(0), th_dim(node->inputs[1], 1)};
    case TH_OP_NORM_GRADIENT:
        return (struct terms){INPUT(2), output == 0 ? 1 : rows};
    case TH_OP_ACTIVATION: /* tanh and the gates are differences of numbers near 1 */
        return (struct terms){0, 1};
    case TH_OP_ACTIVATION_GRADIENT:
        return (struct terms){INPUT(1), 1};
    case TH_OP_ATTENTION:
        return (struct terms){output == 0 ? INPUT(TH_ATTENTION_VALUE) : 0, 1, true};
    case TH_OP_ATTENTION_GRADIENT:
        return (struct terms){INPUT(TH_ATTENTION_RESULT_GRADIENT) |
                                  (output != 2 ? INPUT(TH_ATTENTION_VALUE) : 0) |
                                  (output < 2 ? INPUT(1 - output) : 0),
                              1, true};
    case TH_OP_OUTPUT_LOSS:
        return loss_terms(node, output);
    default:
        return (struct terms){0, 0};
    }
}

/* A step is small beside its weight, so judge the step, but for the weight's own rounding. */
static struct difference compare_weights(int64_t count, const float *old, const float *got,
                                         const float *expected)
{
    double step = 0;
    for (int64_t i = 0; i < count; i++)
        step = isfinite(expected[i]) ? fmax(step, fabs((double)expected[i] - old[i])) : step;
    return compare(TH_F32, count, got, expected, ROUNDING * step, 4 * FLT_EPSILON);
}

/* The rounding of a score grows with its size, and exp makes that a share of the probability. */
static double sharpness(const th_node *node, const void *const *inputs)
{
    if (node->op != TH_OP_ATTENTION && node->op != TH_OP_ATTENTION_GRADIENT)
        return 1;
    double score = node->numbers[0] * (double)th_dim(node->inputs[0], -1) *
                   typical(node->inputs[0], inputs[0]) * typical(node->inputs[1], inputs[1]);
    return fmax(1, score / 8);
}

struct difference compare_output(const th_node *node, const void *const *inputs, int output,
                                 const void *got, const void *expected, int product_bits)
{
    th_value y = node->outputs[output];
    int64_t count = th_elements(y->shape);
    struct terms terms = terms_of(node, output);
    if (node->op == TH_OP_ADAM && y->type == TH_Q8) /* rounding may tip a code either way */
        return compare_dense(y->type, count, got, expected, 1.0 / 127 + ROUNDING, 0);
    if (th_is_primitive(node->op) && terms.count == 0 && node->op != TH_OP_SCATTER_ADD) {
        double near_one = node->op == TH_OP_LOG ? 1e-6 : 0;
        return compare(y->type, count, got, expected, near_one, y->type == TH_I32 ? 0 : 1e-5);
    }
    if (node->op == TH_OP_ADAM && output == 0)
        return compare_weights(count, inputs[TH_ADAM_WEIGHT], got, expected);
    double share =
        sharpness(node, inputs) * fmax(ROUNDING, terms.in_matmul ? ldexp(16, -product_bits) : 0);
    double least = sqrt((double)terms.count);
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        least *= terms.factors & INPUT(i) ? typical(node->inputs[i], inputs[i]) : 1;
    /* Rounding decides between logits that nearly tie, so a few rows may be counted otherwise. */
    if (node->op == TH_OP_OUTPUT_LOSS && output == TH_LOSS_CORRECT)
        share = fmax(2 / sqrt((double)terms.count), share * sqrt((double)terms.count));
    return compare_dense(y->type, count, got, expected, share, least);
}
