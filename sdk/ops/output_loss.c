/* The output layer and its loss in one op, which computes its own gradients too. Flags make it give
 * a loss for each row, or add the divergence from a teacher. */
#include "op.h"

#include <float.h>

/* Of a teacher's classes, the op's numbers can count this many. */
enum { MOST_SHARED_CLASSES = 1 << 24 };

/* ---- Builders */

static th_shape leading_shape(th_value x)
{
    th_shape leading = x->shape;
    leading.rank -= leading.rank > 0;
    return leading;
}

/* An operand with a number for each row of x. */
static th_value row_operand(th_graph *g, const char *name, th_value operand, th_type type,
                            th_value x)
{
    th_shape leading = leading_shape(x);
    operand = dense_operand(g, TH_OP_OUTPUT_LOSS, name, operand, type, leading);
    if (value_of(operand)->differentiable)
        th_graph_fail(g, "output_loss: the weights of the rows must not be learned");
    return th_reshape(g, operand, TH_SHAPE(th_elements(leading)));
}

static void make_gradient_outputs(th_graph *g, th_node *node)
{
    for (int i = TH_LOSS_X; i <= TH_LOSS_BIAS; i++)
        if (node->inputs[i])
            node->outputs[TH_LOSS_DX + i] = graph_temporary(g, node->inputs[i]->shape);
}

static float cap_of(th_graph *g, th_output_layer layer)
{
    th_cap_logits(g, layer.weight, layer.cap);
    return logit_cap(g, layer.weight);
}

static th_node loss_node(th_graph *g, uint32_t flags, th_output_layer layer, th_value labels,
                         th_value weights)
{
    th_node node = affine_node(g, TH_OP_OUTPUT_LOSS, layer.x, layer.weight, layer.bias);
    node.inputs[TH_LOSS_LABELS] = row_operand(g, "labels", labels, TH_I32, layer.x);
    node.inputs[TH_LOSS_ROW_WEIGHTS] = row_operand(g, "weights", weights, TH_F32, layer.x);
    node.numbers[TH_LOSS_CAP] = cap_of(g, layer);
    node.flags = flags | (node.numbers[TH_LOSS_CAP] != 0 ? TH_LOSS_SOFT_CAP : 0U);
    node.outputs[TH_LOSS_SUM] =
        graph_temporary(g, flags & TH_LOSS_BY_ROW ? node.inputs[TH_LOSS_LABELS]->shape : TH_SCALAR);
    node.outputs[TH_LOSS_CORRECT] = graph_temporary(g, TH_SCALAR);
    make_gradient_outputs(g, &node);
    return node;
}

static th_value add_loss_node(th_graph *g, th_node node, th_value x)
{
    return mark_layer(g, graph_node(g, node), (th_layer){.table_input = x});
}

th_output_sums th_output_loss(th_graph *g, th_value x, th_value weight, th_value bias,
                              th_value labels, th_value weights)
{
    th_node node = loss_node(g, 0, (th_output_layer){x, weight, bias}, labels, weights);
    return (th_output_sums){add_loss_node(g, node, x), node.outputs[TH_LOSS_CORRECT]};
}

static void check_temperature(th_graph *g, const char *what, double temperature)
{
    if (!(temperature >= 4 * FLT_MIN && temperature <= 1 / (4 * FLT_MIN)))
        th_graph_fail(g, "%s: the temperature is %g, but must be above 0 and within fp32's range",
                      what, temperature);
}

/* Dividing x, the bias and the cap by the temperature divides the capped logits by it. */
th_log_probs th_token_log_probs(th_graph *g, th_output_layer layer, th_value labels,
                                th_value weights, double temperature)
{
    check_temperature(g, "token_log_probs", temperature);
    if (temperature != 1) {
        layer.x = th_scale(g, layer.x, 1 / temperature);
        layer.bias = layer.bias ? th_scale(g, layer.bias, 1 / temperature) : NULL;
    }
    th_node node = loss_node(g, TH_LOSS_BY_ROW, layer, labels, weights);
    double cap = node.numbers[TH_LOSS_CAP] / temperature;
    if (check_soft_cap(g, "the logits over their temperature", cap))
        node.numbers[TH_LOSS_CAP] = (float)cap;
    node.outputs[TH_LOSS_ENTROPY] = graph_temporary(g, node.outputs[TH_LOSS_SUM]->shape);
    th_value losses = add_loss_node(g, node, layer.x);
    th_shape shape = leading_shape(layer.x);
    return (th_log_probs){th_reshape(g, th_scale(g, losses, -1), shape),
                          th_reshape(g, node.outputs[TH_LOSS_ENTROPY], shape)};
}

static void check_distillation(th_graph *g, const th_distillation *spec, int64_t most_classes)
{
    check_temperature(g, "distillation_loss", spec->temperature);
    if (!(spec->beta >= 0 && spec->beta <= 1))
        th_graph_fail(g, "distillation_loss: beta is %g, but must be from 0 to 1", spec->beta);
    if (spec->classes < 1 || spec->classes > most_classes)
        th_graph_fail(g, "distillation_loss: classes is %lld, but must be from 1 to %lld",
                      (long long)spec->classes, (long long)most_classes);
    if (!th_same_shape(leading_shape(spec->student.x), leading_shape(spec->teacher.x)))
        shape_mismatch(g, TH_OP_OUTPUT_LOSS, spec->student.x, spec->teacher.x,
                       "the student and the teacher may differ only in their last axis");
}

th_distillation_sums th_distillation_loss(th_graph *g, th_distillation spec)
{
    int64_t both = th_min(th_dim(spec.student.weight, 0), th_dim(spec.teacher.weight, 0));
    spec.classes = spec.classes ? spec.classes : both;
    check_distillation(g, &spec, th_min(both, MOST_SHARED_CLASSES));
    th_node node = loss_node(g, TH_LOSS_TEACHER, spec.student, spec.labels, spec.label_weights);
    th_node teacher =
        affine_node(g, node.op, spec.teacher.x, spec.teacher.weight, spec.teacher.bias);
    for (int i = TH_LOSS_X; i <= TH_LOSS_BIAS; i++)
        node.inputs[TH_LOSS_TEACHER_X + i] = teacher.inputs[i];
    node.inputs[TH_LOSS_TEACHER_ROW_WEIGHTS] =
        row_operand(g, "the teacher's weights", spec.teacher_weights, TH_F32, spec.student.x);
    node.numbers[TH_LOSS_TEACHER_CAP] = cap_of(g, spec.teacher);
    node.numbers[TH_LOSS_TEMPERATURE] = (float)spec.temperature;
    node.numbers[TH_LOSS_BETA] = (float)spec.beta;
    node.numbers[TH_LOSS_SHARED_CLASSES] = (float)spec.classes;
    node.outputs[TH_LOSS_CROSS_ENTROPY] = graph_temporary(g, TH_SCALAR);
    node.outputs[TH_LOSS_DIVERGENCE] = graph_temporary(g, TH_SCALAR);
    return (th_distillation_sums){add_loss_node(g, node, spec.student.x),
                                  node.outputs[TH_LOSS_CROSS_ENTROPY],
                                  node.outputs[TH_LOSS_DIVERGENCE], node.outputs[TH_LOSS_CORRECT]};
}

/* ---- Gradients */

static bool is_learned(th_value x)
{
    return x && value_of(x)->differentiable;
}

/* A row of dx comes from that row's loss alone, so it can be scaled afterwards. The weight's
 * gradient mixes the rows, so it needs their logits again, now that dy is known. */
static void differentiate_rows(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    if (!is_learned(x[TH_LOSS_WEIGHT]) && !is_learned(x[TH_LOSS_BIAS])) {
        th_value column = th_reshape(g, dy, TH_SHAPE(th_dim(dy, 0), 1));
        add_gradient(b, x[TH_LOSS_X], th_mul(g, node->outputs[TH_LOSS_DX], column));
        return;
    }
    th_node again = {node->op, node->flags,
                     .inputs = {x[TH_LOSS_X], widened_again(g, x[TH_LOSS_WEIGHT]), x[TH_LOSS_BIAS],
                                x[TH_LOSS_LABELS]},
                     .numbers = {node->numbers[TH_LOSS_CAP]}};
    again.inputs[TH_LOSS_ROW_WEIGHTS] = th_mul(g, x[TH_LOSS_ROW_WEIGHTS], dy);
    again.outputs[TH_LOSS_SUM] = graph_temporary(g, dy->shape);
    make_gradient_outputs(g, &again);
    graph_node(g, again);
    for (int i = TH_LOSS_X; i <= TH_LOSS_BIAS; i++)
        add_gradient(b, x[i], again.outputs[TH_LOSS_DX + i]);
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    const th_value *x = node->inputs;
    if (node->flags & TH_LOSS_BY_ROW) {
        differentiate_rows(b, node, dy);
        return;
    }
    for (int i = TH_LOSS_X; i <= TH_LOSS_BIAS && x[i]; i++) {
        th_value unit = node->outputs[TH_LOSS_DX + i];
        add_gradient(b, x[i], dy == b->seed ? unit : th_mul(b->g, unit, dy));
    }
}

/* ---- The lowering */

/* Some of the rows, and the node's results up to them. */
struct chunk {
    th_graph *g;
    const th_node *node;
    th_value *results;
    int64_t first, rows;
};

static th_value rows_of(const struct chunk *c, int input)
{
    th_graph *g = c->g;
    th_value x = c->node->inputs[input];
    if (c->rows == th_dim(x, 0))
        return x;
    if (x->type == TH_I32)
        return th_copy(g, th_slice(g, th_copy(g, x, TH_F32), 0, c->first, c->rows), TH_I32);
    return th_slice(g, x, 0, c->first, c->rows);
}

static th_value column_of(const struct chunk *c, int input)
{
    return th_reshape(c->g, rows_of(c, input), TH_SHAPE(c->rows, 1));
}

static void add_term(const struct chunk *c, int output, th_value term)
{
    c->results[output] = c->results[output] ? th_add(c->g, c->results[output], term) : term;
}

/* The int numbers from `first` on. */
static th_value places(th_graph *g, int64_t first, int64_t count)
{
    return th_copy(g, th_shift(g, th_iota(g, count), (double)first), TH_I32);
}

/* part: [rows, width] */
static void set_rows(const struct chunk *c, int output, th_value part)
{
    th_graph *g = c->g;
    th_shape whole = TH_SHAPE(th_dim(c->node->inputs[TH_LOSS_X], 0), th_dim(part, 1));
    if (c->rows < whole.dims[0])
        part = th_scatter_add(g, c->first ? c->results[output] : th_zeros(g, whole),
                              places(g, c->first, c->rows), part);
    c->results[output] = part;
}

/* `x` is the number of the layer's first input. */
static th_value logits_of(const struct chunk *c, int x, float cap)
{
    const th_value *in = c->node->inputs;
    th_value logits = affine_in_primitives(c->g, (th_value[]){rows_of(c, x), in[x + 1], in[x + 2]});
    return cap != 0 ? soft_capped(c->g, logits, cap) : logits;
}

/* 1 for each row whose first largest logit is the label's. Earlier classes rank higher. */
static th_value is_correct(th_graph *g, th_value shifted, th_value target)
{
    int64_t classes = th_dim(shifted, -1);
    th_value rank = th_shift(g, th_scale(g, th_iota(g, classes), -1), (double)classes);
    th_value zero = th_scalar(g, 0);
    th_value ranks = th_select(g, th_less(g, shifted, zero), zero, rank);
    th_value labelled = th_sum(g, th_mul(g, target, ranks), -1);
    return one_minus(g, th_less(g, labelled, th_largest(g, ranks, -1)));
}

/* The sum of each row of a * b. */
static th_value dot(th_graph *g, th_value a, th_value b)
{
    return th_sum(g, th_mul(g, a, b), -1);
}

/* Returns the gradient of the logits. */
static th_value add_cross_entropy(const struct chunk *c, th_value logits)
{
    th_graph *g = c->g;
    th_value target = th_one_hot(g, rows_of(c, TH_LOSS_LABELS), th_dim(logits, 1));
    th_value weights = column_of(c, TH_LOSS_ROW_WEIGHTS);
    th_value shifted = th_sub(g, logits, th_largest(g, logits, -1));
    th_value picked = th_sum(g, zero_unless(g, target, shifted), -1);
    add_term(c, TH_LOSS_CORRECT, th_sum_all(g, th_mul(g, weights, is_correct(g, shifted, target))));

    th_value e = th_exp(g, shifted), sum = th_sum(g, e, -1), log_sum = th_log(g, sum);
    th_value losses = th_mul(g, weights, th_sub(g, log_sum, picked));
    if (c->node->flags & TH_LOSS_BY_ROW) {
        th_value entropy = th_sub(g, log_sum, th_div(g, dot(g, e, shifted), sum));
        set_rows(c, TH_LOSS_SUM, losses);
        set_rows(c, TH_LOSS_ENTROPY, th_mul(g, weights, entropy));
    } else {
        add_term(c, TH_LOSS_CROSS_ENTROPY, th_sum_all(g, losses));
    }
    return th_mul(g, th_sub(g, th_div(g, e, sum), target), weights);
}

/* The log-probabilities of the classes that both models share, at the temperature. */
static th_value softened(const struct chunk *c, th_value logits)
{
    th_graph *g = c->g;
    const float *numbers = c->node->numbers;
    th_value x = th_slice(g, logits, 1, 0, (int64_t)numbers[TH_LOSS_SHARED_CLASSES]);
    x = th_scale(g, th_sub(g, x, th_largest(g, x, -1)), 1.0 / numbers[TH_LOSS_TEMPERATURE]);
    return th_sub(g, x, th_log(g, th_sum(g, th_exp(g, x), -1)));
}

/* log(beta p + (1 - beta) q), even where both p and q round to 0. */
static th_value log_mixture(th_graph *g, th_value log_p, th_value log_q, double beta)
{
    th_value top = th_select(g, th_less(g, log_p, log_q), log_q, log_p);
    th_value of_p = th_scale(g, th_exp(g, th_sub(g, log_p, top)), beta);
    th_value of_q = th_scale(g, th_exp(g, th_sub(g, log_q, top)), 1 - beta);
    return th_add(g, top, th_log(g, th_add(g, of_p, of_q)));
}

/* Returns each row's divergence. `slope` gets its gradient by the student's softened logits. */
static th_value divergences(th_graph *g, th_value log_p, th_value log_q, double beta,
                            th_value *slope)
{
    if (beta == 0) {
        th_value p = th_exp(g, log_p);
        *slope = th_sub(g, th_exp(g, log_q), p);
        return dot(g, p, th_sub(g, log_p, log_q));
    }
    th_value log_m = beta == 1 ? log_p : log_mixture(g, log_p, log_q, beta);
    th_value q = th_exp(g, log_q), gap = th_sub(g, log_q, log_m), from_q = dot(g, q, gap);
    *slope = th_mul(g, q, th_sub(g, gap, from_q));
    if (beta == 1)
        return from_q;
    *slope = th_scale(g, *slope, 1 - beta);
    th_value from_p = dot(g, th_exp(g, log_p), th_sub(g, log_p, log_m));
    return th_add(g, th_scale(g, from_p, beta), th_scale(g, from_q, 1 - beta));
}

/* Returns `dlogits` plus the divergence's gradient. */
static th_value add_divergence(const struct chunk *c, th_value log_q, th_value dlogits)
{
    th_graph *g = c->g;
    const float *numbers = c->node->numbers;
    th_value log_p = softened(c, logits_of(c, TH_LOSS_TEACHER_X, numbers[TH_LOSS_TEACHER_CAP]));
    th_value slope, each = divergences(g, log_p, log_q, numbers[TH_LOSS_BETA], &slope);
    th_value weights = column_of(c, TH_LOSS_TEACHER_ROW_WEIGHTS);
    add_term(c, TH_LOSS_DIVERGENCE, th_sum_all(g, th_mul(g, weights, each)));
    slope = th_mul(g, slope, th_scale(g, weights, 1.0 / numbers[TH_LOSS_TEMPERATURE]));
    if (th_dim(slope, 1) == th_dim(dlogits, 1))
        return th_add(g, dlogits, slope);
    return th_transpose(g, th_scatter_add(g, th_transpose(g, dlogits),
                                          places(g, 0, th_dim(slope, 1)), th_transpose(g, slope)));
}

static void lower_chunk(const struct chunk *c)
{
    th_graph *g = c->g;
    const th_node *node = c->node;
    float cap = node->flags & TH_LOSS_SOFT_CAP ? node->numbers[TH_LOSS_CAP] : 0;
    th_value logits = logits_of(c, TH_LOSS_X, cap), dlogits = add_cross_entropy(c, logits);
    if (node->flags & TH_LOSS_TEACHER)
        dlogits = add_divergence(c, softened(c, logits), dlogits);
    if (cap != 0)
        dlogits = th_mul(g, dlogits, soft_cap_slope(g, logits, cap));
    set_rows(c, TH_LOSS_DX, th_matmul(g, dlogits, node->inputs[TH_LOSS_WEIGHT]));
    add_term(c, TH_LOSS_DWEIGHT, th_matmul(g, th_transpose(g, dlogits), rows_of(c, TH_LOSS_X)));
    add_term(c, TH_LOSS_DBIAS, th_sum(g, dlogits, 0));
}

/* The plain loss stays whole, as it is in the published runs that the simulators are checked by. */
static int64_t chunk_rows(const th_node *node)
{
    enum { MOST_CHUNKS = 32, FEWEST_ROWS = 32, FEWEST_LOGITS = 1 << 20 };
    int64_t rows = th_dim(node->inputs[TH_LOSS_X], 0);
    if (!(node->flags & (TH_LOSS_BY_ROW | TH_LOSS_TEACHER)) || rows > MOST_LOWERED_ROWS)
        return rows;
    int64_t fewest = th_max(FEWEST_ROWS, FEWEST_LOGITS / th_dim(node->inputs[TH_LOSS_WEIGHT], 0));
    return th_max(fewest, th_divide_up(rows, MOST_CHUNKS));
}

static void lower_output_loss(th_graph *g, const th_node *node, th_value *results)
{
    int64_t rows = th_dim(node->inputs[TH_LOSS_X], 0), each = chunk_rows(node);
    for (int64_t first = 0; first < rows; first += each)
        lower_chunk(&(struct chunk){g, node, results, first, th_min(each, rows - first)});
    if (node->flags & TH_LOSS_TEACHER)
        results[TH_LOSS_SUM] =
            th_add(g, results[TH_LOSS_CROSS_ENTROPY], results[TH_LOSS_DIVERGENCE]);
    else if (!(node->flags & TH_LOSS_BY_ROW))
        results[TH_LOSS_SUM] = results[TH_LOSS_CROSS_ENTROPY];
}

static double multiplications(const th_node *node)
{
    const th_value *in = node->inputs;
    int matmuls = 1 + !!node->outputs[TH_LOSS_DX] + !!node->outputs[TH_LOSS_DWEIGHT];
    double own = elements(in[TH_LOSS_X]) * (double)th_dim(in[TH_LOSS_WEIGHT], 0) * matmuls;
    if (!(node->flags & TH_LOSS_TEACHER))
        return own;
    return own + elements(in[TH_LOSS_TEACHER_X]) * node->numbers[TH_LOSS_SHARED_CLASSES];
}

static const th_flag_info loss_flags[] = {
    {"TH_LOSS_SOFT_CAP", "soft_cap",
     "Each logit x first becomes `c * tanh(x / c)`, where c is `numbers[0]`."},
    {"TH_LOSS_BY_ROW", "by_row",
     "`loss` is `[n]`, the terms of its sum; the gradients are still those of the sum. `entropy` "
     "is "
     "each row's weight times the entropy of its softmax. Weights may be negative. Never with "
     "teacher."},
    {"TH_LOSS_TEACHER", "teacher",
     "`loss` is `cross_entropy`, the usual sum, plus `divergence`, the sum of `teacher_weights[i] "
     "* "
     "D`. The teacher's logits have the soft cap `numbers[1]`, unless that is 0. p and q are the "
     "teacher's and the student's softmax of the first `numbers[4]` logits over the temperature "
     "`numbers[2]`. With b for `numbers[3]`, D is `KL(p, q)` if b is 0, `KL(q, p)` if it is 1, and "
     "else `b KL(p, m) + (1 - b) KL(q, m)`, where `m = b p + (1 - b) q`. The teacher has no "
     "gradient."},
    {0},
};

const struct op output_loss_op = {
    .info = {"output_loss",
             {"x[n,c]", "weight[v,c]", "bias[v]?", "int labels[n]", "weights[n]", "teacher_x[n,d]?",
              "teacher_weight[u,d]?", "teacher_bias[u]?", "teacher_weights[n]?"},
             {"loss?", "correct?", "dx[n,c]?", "dweight[v,c]?", "dbias[v]?", "entropy[n]?",
              "cross_entropy?", "divergence?"},
             "With `logits` the result of `linear`: `loss` is the sum over rows of "
             "`weights[i] * (log of the sum of exp(logits[i]) - "
             "logits[i,labels[i]])`. `correct` is the sum of the weights of the rows "
             "whose first largest logit is the label's. The next three are the "
             "gradients of `loss`, and the other operands come with flags. Labels are from 0 to "
             "v - 1. An output that nothing reads is null. Whole logits need never exist.",
             loss_flags},
    .gradient = differentiate,
    .lower = lower_output_loss,
    .multiplications = multiplications,
    .optional_outputs = true,
    .never_recomputed = true /* its gradients come with it, and it is often the costliest */,
};
