/* The trials of the output layer with its loss. */
#include "ops.h"

#include <math.h>

/* Gives every other row the label that it predicts, or with `last` the last of its ties. */
static void favour_labels(const th_node *node, bool last)
{
    const float *x = operand_of(node->inputs[0])->data, *weight = operand_of(node->inputs[1])->data;
    int64_t width = th_dim(node->inputs[0], 1);
    for (int64_t row = 0; row < th_dim(node->inputs[0], 0); row += 2) {
        double best = -INFINITY;
        for (int64_t label = 0; label < th_dim(node->inputs[1], 0); label++) {
            double logit = node->inputs[2]
                               ? th_read_element(TH_F32, operand_of(node->inputs[2])->data, label)
                               : 0;
            for (int64_t i = 0; i < width; i++)
                logit += (double)x[row * width + i] * weight[label * width + i];
            if (logit > best || (last && logit == best))
                set_element(node->inputs[3], row, (double)label);
            best = fmax(best, logit);
        }
    }
}

/* It has another width and, by turns, more classes or fewer. Some rows count for it alone. */
static void add_teacher(struct check *c, th_node *node, float unit)
{
    int64_t rows = th_dim(node->inputs[0], 0), classes = th_dim(node->inputs[1], 0);
    int64_t width = th_min(th_dim(node->inputs[0], 1) + 2, 40), kind = (rows + classes) % 3;
    int64_t own = kind == 0 ? classes : kind == 1 ? classes + 5 : th_max(1, classes - 3);
    th_node teacher = linear_node(c, rows, width, own, node->inputs[TH_LOSS_BIAS] != NULL);
    for (int i = 0; teacher.inputs[i]; i++)
        node->inputs[TH_LOSS_TEACHER_X + i] = rounded(teacher.inputs[i], unit);
    node->inputs[TH_LOSS_TEACHER_ROW_WEIGHTS] =
        rounded(draw(c, TH_F32, TH_SHAPE(rows), DENSE, 0.1, 1.5), 0.5F);
    node->numbers[TH_LOSS_TEACHER_CAP] = node->flags & TH_LOSS_SOFT_CAP ? 3 : 0;
    node->numbers[TH_LOSS_TEMPERATURE] = kind == 0 ? 0.75F : 2;
    node->numbers[TH_LOSS_SHARED_CLASSES] = (float)th_max(1, th_min(classes, own) - (kind == 1));
}

/* Null if the node's flags and inputs give it no such output. */
static th_value loss_result(struct check *c, const th_node *node, int output)
{
    bool by_row = node->flags & TH_LOSS_BY_ROW;
    if (output >= TH_LOSS_DX && output <= TH_LOSS_DBIAS) {
        th_value of = node->inputs[output - TH_LOSS_DX];
        return of ? result(c, TH_F32, of->shape) : NULL;
    }
    if ((output == TH_LOSS_ENTROPY && !by_row) ||
        (output >= TH_LOSS_CROSS_ENTROPY && !(node->flags & TH_LOSS_TEACHER)))
        return NULL;
    by_row &= output != TH_LOSS_CORRECT;
    return result(c, TH_F32, by_row ? node->inputs[TH_LOSS_LABELS]->shape : TH_SCALAR);
}

th_node loss_node(struct check *c, th_shape sizes, bool biased, float unit, unsigned wanted)
{
    th_node node = linear_node(c, sizes.dims[0], sizes.dims[1], sizes.dims[2], biased);
    node.op = TH_OP_OUTPUT_LOSS;
    /* The cap bends the logits, but not so far that two of them round to one number. */
    node.flags = c->which->op == TH_OP_OUTPUT_LOSS ? c->which->option : 0;
    node.numbers[0] = node.flags & TH_LOSS_SOFT_CAP ? 2 + 2 * sqrtf((float)sizes.dims[1]) : 0;
    for (int i = 0; node.inputs[i]; i++)
        rounded(node.inputs[i], unit);
    node.inputs[3] = draw(c, TH_I32, TH_SHAPE(sizes.dims[0]), DENSE, 0, (double)sizes.dims[2]);
    double least = node.flags & TH_LOSS_BY_ROW ? -1 : 0.1;
    node.inputs[4] = rounded(draw(c, TH_F32, TH_SHAPE(sizes.dims[0]), DENSE, least, 1.5), 0.5F);
    if (node.flags & TH_LOSS_TEACHER)
        add_teacher(c, &node, unit);
    for (int i = 0; i <= TH_LOSS_DIVERGENCE; i++)
        node.outputs[i] = wanted >> i & 1 ? loss_result(c, &node, i) : NULL;
    return node;
}

/* No row can be skipped, and the second has the last label. */
static void add_large(struct check *c, th_shape sizes)
{
    th_node node = loss_node(c, sizes, true, 0x1p-5F, ~0U);
    node.inputs[4] = draw(c, TH_F32, node.inputs[4]->shape, DENSE, 0.5, 1);
    set_element(node.inputs[3], 1, (double)sizes.dims[2] - 1);
    favour_labels(&add_trial(c, node)->node, false);
}

static const th_shape usual_sizes[] = {{3, {1, 1, 1}},   {3, {14, 3, 18}},  {3, {1, 5, 71}},
                                       {3, {64, 32, 2}}, {3, {9, 700, 33}}, {3, {3, 4, 9001}}};

/* Reverse KL and the mixtures, some with few outputs. */
static void add_other_divergences(struct check *c)
{
    static const unsigned subsets[] = {~0U, 0x80, ~0U, ~0U, 0x40, ~0U, 0x05};
    for (int i = 0; i < 2 * TH_COUNT(usual_sizes); i++) {
        th_node node =
            loss_node(c, usual_sizes[i / 2], i % 4 < 2, 0x1p-5F, subsets[i % TH_COUNT(subsets)]);
        node.numbers[TH_LOSS_BETA] = i % 2 ? 1 : 0.125F;
        add_trial(c, node);
    }
}

void output_loss(struct check *c)
{
    static const unsigned subsets[] = {0x01, 0x02, 0x03, 0x05, 0x09, 0x0D, 0x11, 0x1C};
    for (int i = 0; i < TH_COUNT(usual_sizes); i++)
        favour_labels(&add_trial(c, loss_node(c, usual_sizes[i], i % 2 == 0, 0x1p-5F, ~0U))->node,
                      false);
    for (int i = 0; i < TH_COUNT(subsets); i++)
        favour_labels(&add_trial(c, loss_node(c, usual_sizes[1], true, 0x1p-5F, subsets[i]))->node,
                      false);
    for (int last = 0; last < 2; last++)
        favour_labels(&add_trial(c, loss_node(c, TH_SHAPE(40, 2, 70), last, 2, ~0U))->node, last);
    /* They take long, and the plain loss has tried the soft cap at these sizes. */
    if (c->which->option == TH_LOSS_SOFT_CAP || !(c->which->option & TH_LOSS_SOFT_CAP)) {
        add_large(c, TH_SHAPE(531, 3, 2051));
        add_large(c, TH_SHAPE(LONGEST, 1, 2));
        add_large(c, TH_SHAPE(2, LONG, 3));
        add_large(c, TH_SHAPE(2, 2, LONGEST));
    }
    th_node sunk =
        loss_node(c, usual_sizes[1], true, 0x1p-5F, ~0U); /* the exp of every logit is 0 */
    sunk.numbers[0] *= 1000;
    sunk.inputs[2] = rounded(draw(c, TH_F32, sunk.inputs[2]->shape, DENSE, -902, -898), 0x1p-5F);
    favour_labels(&add_trial(c, sunk)->node, false);
    th_node weightless = loss_node(c, usual_sizes[1], true, 0x1p-5F, ~0U);
    weightless.inputs[4] = noise(c, weightless.inputs[4]->shape, 0);
    add_trial(c, weightless);
    if (c->which->option & TH_LOSS_BY_ROW)
        add_trial(c, loss_node(c, usual_sizes[1], true, 0x1p-5F, 1U << TH_LOSS_ENTROPY));
    if (c->which->option & TH_LOSS_TEACHER)
        add_other_divergences(c);
    judge_trials(c);
}
