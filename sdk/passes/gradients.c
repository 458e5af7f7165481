/* The backward pass. It runs before lowering, so each composite has a gradient of its own: the
 * chain rule through a lowered sigmoid would give NaN far from zero. */
#include "../graph/internal.h"

#include <math.h>

struct backward {
    th_graph *g;
    th_value *gradients; /* by value id; null until something flows there */
    th_value seed;
};

static th_value *gradient_of(const struct backward *b, th_value x)
{
    return &b->gradients[value_of(x)->id];
}

/* Gradients that nothing needs are built all the same, and dropped with the other dead nodes. */
static void flow(const struct backward *b, th_value x, th_value gradient)
{
    if (!x || !value_of(x)->differentiable)
        return;
    th_value *sum = gradient_of(b, x);
    *sum = *sum ? th_add(b->g, *sum, gradient) : gradient;
}

static th_value view_gradient(th_graph *g, const struct value *view, th_value dy)
{
    th_value x = view->base;
    if (view->view == VIEW_PERMUTE) {
        th_shape inverse = {.rank = view->order.rank};
        for (int axis = 0; axis < inverse.rank; axis++)
            inverse.dims[view->order.dims[axis]] = axis;
        return th_permute(g, dy, inverse);
    }
    if (view->view == VIEW_BROADCAST)
        for (int axis = -view->tensor.shape.rank; axis < 0; axis++)
            if (th_dim(x, axis) == 1)
                dy = th_sum(g, dy, axis);
    return th_reshape(g, dy, x->shape);
}

/* From the shape of a reduction's result back to that of its input. */
static th_value unreduce(th_graph *g, th_value y, th_value x)
{
    th_shape column = x->shape;
    column.dims[column.rank - 1] = 1;
    return th_broadcast(g, th_reshape(g, y, column), x->shape);
}

/* Equal maxima share the gradient. */
static th_value max_gradient(th_graph *g, th_value x, th_value y, th_value dy)
{
    th_value is_max = th_shift(g, th_scale(g, th_less(g, x, unreduce(g, y, x)), -1), 1);
    return th_mul(g, th_div(g, is_max, th_sum(g, is_max, -1)), unreduce(g, dy, x));
}

/* Scatters onto the table's gradient so far, so that a tied table needs no second copy. */
static void gather_gradient(const struct backward *b, th_value table, th_value ids, th_value dy)
{
    th_value *sum = gradient_of(b, table);
    *sum = th_scatter_add(b->g, *sum ? *sum : th_zeros(b->g, table->shape), ids, dy);
}

static void primitive_gradient(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    th_value y = node->outputs[0];
    switch (node->op) {
    case TH_OP_COPY:
        flow(b, x[0], dy);
        break;
    case TH_OP_GATHER:
        gather_gradient(b, x[0], x[1], dy);
        break;
    case TH_OP_SCATTER_ADD:
        flow(b, x[0], dy);
        flow(b, x[2], th_gather(g, dy, x[1]));
        break;
    case TH_OP_MATMUL:
        flow(b, x[0], th_matmul(g, dy, th_transpose(g, x[1])));
        flow(b, x[1], th_matmul(g, th_transpose(g, x[0]), dy));
        break;
    case TH_OP_SUM:
        flow(b, x[0], unreduce(g, dy, x[0]));
        break;
    case TH_OP_MAX:
        flow(b, x[0], max_gradient(g, x[0], y, dy));
        break;
    case TH_OP_ADD:
        flow(b, x[0], dy);
        flow(b, x[1], dy);
        break;
    case TH_OP_MUL:
        flow(b, x[0], th_mul(g, dy, x[1]));
        flow(b, x[1], th_mul(g, dy, x[0]));
        break;
    case TH_OP_DIV:
        flow(b, x[0], th_div(g, dy, x[1]));
        flow(b, x[1], th_scale(g, th_div(g, th_mul(g, dy, y), x[1]), -1));
        break;
    case TH_OP_EXP:
        flow(b, x[0], th_mul(g, dy, y));
        break;
    case TH_OP_LOG:
        flow(b, x[0], th_div(g, dy, x[0]));
        break;
    case TH_OP_SQRT:
        flow(b, x[0], th_div(g, dy, th_scale(g, y, 2)));
        break;
    case TH_OP_ERF: {
        th_value bell = th_exp(g, th_scale(g, th_mul(g, x[0], x[0]), -1));
        flow(b, x[0], th_mul(g, dy, th_scale(g, bell, M_2_SQRTPI)));
        break;
    }
    case TH_OP_SELECT:
        flow(b, x[1], th_select(g, x[0], dy, th_scalar(g, 0)));
        flow(b, x[2], th_select(g, x[0], th_scalar(g, 0), dy));
        break;
    default: /* less and random never carry a gradient */
        break;
    }
}

/* Adds `backward`, with the options of `node` and the gradients of its first inputs as outputs. */
static void paired_gradient(const struct backward *b, const th_node *node, th_node backward,
                            int count)
{
    backward.flags = node->flags;
    for (int i = 0; i < TH_COUNT(node->numbers); i++)
        backward.numbers[i] = node->numbers[i];
    for (int i = 0; i < count; i++) { /* a norm without a bias still has a place for its gradient */
        th_value x = node->inputs[i] ? node->inputs[i] : node->inputs[1];
        backward.outputs[i] = graph_temporary(b->g, x->shape);
    }
    graph_node(b->g, backward);
    for (int i = 0; i < count; i++)
        flow(b, node->inputs[i], backward.outputs[i]);
}

static th_node attention_gradient(const th_node *node, th_value dy)
{
    th_node backward = *node;
    backward.op = TH_OP_ATTENTION_GRADIENT;
    backward.inputs[TH_ATTENTION_RESULT] = node->outputs[0];
    backward.inputs[TH_ATTENTION_LOG_SUM] = node->outputs[1];
    backward.inputs[TH_ATTENTION_RESULT_GRADIENT] = dy;
    return backward;
}

static th_value turned_back(th_graph *g, const th_node *rope, th_value dy)
{
    th_node backward = *rope;
    backward.inputs[0] = dy;
    backward.numbers[0] = -rope->numbers[0];
    backward.outputs[0] = graph_temporary(g, dy->shape);
    return graph_node(g, backward);
}

/* Keeping a narrow weight's wide copy until the backward pass would take more than was saved. */
static th_value widened_again(th_graph *g, th_value weight)
{
    const th_node *copy = value_of(weight)->producer;
    return copy && graph_frozen(g, weight) ? th_copy(g, copy->inputs[0], TH_F32) : weight;
}

static void composite_gradient(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    switch (node->op) {
    case TH_OP_LINEAR:
        if (x[2])
            flow(b, x[2], th_reshape(g, th_sum(g, dy, 0), x[2]->shape));
        flow(b, x[1], th_matmul(g, th_transpose(g, dy), x[0]));
        flow(b, x[0], th_matmul(g, dy, widened_again(g, x[1])));
        break;
    case TH_OP_NORM:
        paired_gradient(b, node, (th_node){.op = TH_OP_NORM_GRADIENT, .inputs = {x[0], x[1], dy}},
                        3);
        break;
    case TH_OP_ACTIVATION:
        paired_gradient(b, node, (th_node){.op = TH_OP_ACTIVATION_GRADIENT, .inputs = {x[0], dy}},
                        1);
        break;
    case TH_OP_DROPOUT:
        paired_gradient(b, node, (th_node){.op = TH_OP_DROPOUT, .inputs = {dy, x[1], x[2]}}, 1);
        break;
    case TH_OP_ATTENTION:
        paired_gradient(b, node, attention_gradient(node, dy), 3);
        break;
    case TH_OP_OUTPUT_LOSS:
        for (int i = 0; i < 3 && x[i]; i++) {
            th_value unit = node->outputs[TH_LOSS_DX + i];
            flow(b, x[i], dy == b->seed ? unit : th_mul(g, unit, dy));
        }
        break;
    case TH_OP_ROPE:
        flow(b, x[0], turned_back(g, node, dy));
        break;
    case TH_OP_SUM_SQUARES:
        flow(b, x[0], th_mul(g, x[0], th_scale(g, dy, 2)));
        break;
    default:
        th_graph_fail(g, "%s has no gradient", th_op_name(node->op));
    }
}

static void step_back(const struct backward *b, const struct value *value, th_value dy)
{
    const th_node *node = value->producer;
    b->g->context = (struct context){value->scope, TH_BACKWARD, node ? node->source : -1};
    if (value->view)
        flow(b, value->base, view_gradient(b->g, value, dy));
    else if (node && th_is_primitive(node->op))
        primitive_gradient(b, node, dy);
    else if (node)
        composite_gradient(b, node, th_dense(b->g, dy));
}

static th_value add_to_running_sum(th_graph *g, const th_state *weight, th_value gradient)
{
    g->context = (struct context){th_scope_of(weight), TH_BACKWARD, -1};
    th_value sum = th_zero_state(g, TH_STATE_SCRATCH, "gradient", weight->shape);
    th_value continues = th_input(g, TH_CONTINUES_INPUT, TH_F32, TH_SCALAR);
    gradient = th_add(g, th_select(g, continues, sum, th_scalar(g, 0)), gradient);
    th_assign(g, sum, gradient);
    return gradient;
}

/* The weight that a value is, or null. */
static const th_state *weight_of(const th_graph *g, const struct value *value)
{
    const struct buffer *buffer = &g->buffers[value->tensor.buffer];
    if (buffer->public.space != TH_STATE || buffer->whole != &value->tensor)
        return NULL;
    const th_state *state = g->job->states[buffer->public.position];
    return state->kind == TH_STATE_WEIGHT ? state : NULL;
}

th_gradients th_differentiate(th_graph *g, bool accumulate)
{
    if (!g->loss)
        th_graph_fail(g, "it has no loss; call th_loss");
    int count = g->value_count;
    th_value *gradients = th_arena_alloc(&g->arena, (size_t)count * sizeof(th_value));
    struct backward b = {g, gradients, th_scalar(g, 1)};
    th_gradients result = {
        0, th_arena_alloc(&g->arena, (size_t)g->state_count * sizeof *result.items)};
    if (graph_failed(g))
        return result;
    flow(&b, g->loss, b.seed);
    for (int id = count - 1; id >= 0 && !graph_failed(g); id--) {
        const struct value *value = g->values[id];
        const th_state *weight = weight_of(g, value);
        if (!weight && gradients[id])
            step_back(&b, value, gradients[id]);
        if (!weight)
            continue;
        /* The gradient is complete here. Adding it up now frees its memory for the next. */
        th_value gradient = gradients[id] ? gradients[id] : th_zeros(g, weight->shape);
        gradient = accumulate ? add_to_running_sum(g, weight, gradient) : th_dense(g, gradient);
        result.items[result.count++] = (th_weight_gradient){weight, &value->tensor, gradient};
    }
    g->context = (struct context){"", TH_UPDATE, -1};
    return result;
}
