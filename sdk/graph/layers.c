/* Nodes of composites, with their shapes checked as they are made. */
#include "internal.h"

/* Checks an operand and makes it dense. */
static th_value operand(th_graph *g, th_op op, const char *name, th_value x, th_type type,
                        th_shape shape)
{
    if (!graph_expect(g, th_op_name(op), name, x, type))
        return graph_poison(g);
    if (!th_same_shape(x->shape, shape))
        return th_graph_fail(g, "%s: %s is %s, but must be %s", th_op_name(op), name,
                             th_shape_text(x->shape).text, th_shape_text(shape).text);
    return th_dense(g, x);
}

static th_value optional(th_graph *g, th_op op, const char *name, th_value x, th_type type,
                         th_shape shape)
{
    return x ? operand(g, op, name, x, type, shape) : NULL;
}

/* x: [..., c] as [n, c]. */
static th_value as_rows(th_graph *g, th_op op, th_value x)
{
    if (x->shape.rank == 0)
        return th_graph_fail(g, "%s: x is a scalar, but needs an axis", th_op_name(op));
    th_value dense = operand(g, op, "x", x, TH_F32, x->shape);
    return th_reshape(g, dense, TH_SHAPE(th_elements(x->shape) / th_dim(x, -1), th_dim(x, -1)));
}

static th_node affine_node(th_graph *g, th_op op, th_value x, th_value weight, th_value bias)
{
    int64_t out = th_dim(weight, 0);
    th_node node = {.op = op, .inputs = {as_rows(g, op, x)}};
    node.inputs[1] = operand(g, op, "the weight", weight, TH_F32, TH_SHAPE(out, th_dim(x, -1)));
    node.inputs[2] = optional(g, op, "the bias", bias, TH_F32, TH_SHAPE(out));
    return node;
}

th_value th_logits(th_graph *g, th_value x, th_value weight, th_value bias)
{
    th_node node = affine_node(g, TH_OP_LINEAR, x, weight, bias);
    if (graph_failed(g))
        return graph_poison(g);
    th_shape shape = x->shape;
    shape.dims[shape.rank - 1] = th_dim(weight, 0);
    node.outputs[0] = graph_temporary(g, TH_SHAPE(th_dim(node.inputs[0], 0), th_dim(weight, 0)));
    return th_reshape(g, graph_node(g, node), shape);
}

th_value th_linear(th_graph *g, th_value x, th_value weight, th_value bias)
{
    return lora_adapt(g, x, weight, th_logits(g, x, weight, bias));
}

th_value th_embed(th_graph *g, th_value table, th_value ids, int64_t padding)
{
    th_value x = th_gather(g, table, ids);
    if (padding < 0 || !value_of(x)->differentiable)
        return x;
    th_shape column = x->shape;
    column.dims[column.rank - 1] = 1;
    th_value other = th_shift(g, th_reshape(g, th_copy(g, ids, TH_F32), column), (double)-padding);
    return th_select(g, other, x, th_detach(g, x));
}

th_value th_norm(th_graph *g, th_value x, th_value gain, th_value bias, double epsilon,
                 uint32_t flags)
{
    th_node node = {.op = TH_OP_NORM, .flags = flags, .numbers = {(float)epsilon}};
    th_shape row = TH_SHAPE(th_dim(x, -1));
    node.inputs[0] = as_rows(g, node.op, x);
    node.inputs[1] = operand(g, node.op, "the gain", gain, TH_F32, row);
    node.inputs[2] = optional(g, node.op, "the bias", bias, TH_F32, row);
    node.outputs[0] = graph_temporary(g, node.inputs[0]->shape);
    return th_reshape(g, graph_node(g, node), x->shape);
}

th_value th_activation(th_graph *g, th_value x, uint32_t kind)
{
    if (kind == 0 || kind > TH_TANH || (kind & (kind - 1)))
        return th_graph_fail(g, "activation: %u is not one of TH_RELU, TH_GELU...", kind);
    th_node node = {.op = TH_OP_ACTIVATION, .flags = kind};
    node.inputs[0] = operand(g, node.op, "x", x, TH_F32, x->shape);
    node.outputs[0] = graph_temporary(g, x->shape);
    return graph_node(g, node);
}

th_value th_dropout(th_graph *g, th_value x, double rate)
{
    if (rate == 0)
        return x;
    if (!(rate > 0 && (float)rate < 1) || x->shape.rank < 2 || x->shape.rank > 4)
        return th_graph_fail(g, "dropout: needs a rate under 1, not %g, and 2 to 4 axes, not %s",
                             rate, th_shape_text(x->shape).text);
    th_node node = {.op = TH_OP_DROPOUT, .numbers = {(float)rate}};
    node.inputs[0] = operand(g, node.op, "x", x, TH_F32, x->shape);
    graph_random_inputs(g, th_dim(x, 0), &node.inputs[1], &node.inputs[2]);
    node.outputs[0] = graph_temporary(g, x->shape);
    return graph_node(g, node);
}

th_value th_sum_squares(th_graph *g, th_value x)
{
    th_node node = {.op = TH_OP_SUM_SQUARES};
    node.inputs[0] = operand(g, node.op, "x", x, TH_F32, x->shape);
    node.outputs[0] = graph_temporary(g, TH_SCALAR);
    return graph_node(g, node);
}

th_value th_rope(th_graph *g, th_value x, th_value cos, th_value sin)
{
    if (x->shape.rank != 4 || th_dim(x, 3) % 2 != 0)
        return th_graph_fail(g, "rope: x is %s, but needs 4 axes, the last of even length",
                             th_shape_text(x->shape).text);
    th_shape angles = TH_SHAPE(th_dim(x, 1), th_dim(x, 3) / 2);
    th_node node = {.op = TH_OP_ROPE, .numbers = {1}};
    node.inputs[0] = operand(g, node.op, "x", x, TH_F32, x->shape);
    node.inputs[1] = operand(g, node.op, "cos", cos, TH_F32, angles);
    node.inputs[2] = operand(g, node.op, "sin", sin, TH_F32, angles);
    if (value_of(node.inputs[1])->differentiable || value_of(node.inputs[2])->differentiable)
        return th_graph_fail(g, "rope: the angles must not be learned");
    node.outputs[0] = graph_temporary(g, x->shape);
    return graph_node(g, node);
}

/* Sets the flags and inputs that say which keys a query sees. */
static void limit_sight(th_graph *g, th_node *node, th_attention_options options)
{
    th_value *in = node->inputs, query = in[TH_ATTENTION_QUERY];
    int64_t batch = th_dim(query, 0), queries = th_dim(query, 1),
            keys = th_dim(in[TH_ATTENTION_KEY], 1);
    in[TH_ATTENTION_OFFSET] =
        optional(g, node->op, "the offset", options.offset, TH_I32, TH_SCALAR);
    in[TH_ATTENTION_KEY_COUNT] =
        optional(g, node->op, "the key count", options.key_count, TH_I32, TH_SHAPE(batch));
    in[TH_ATTENTION_POSITIONS] =
        optional(g, node->op, "positions", options.positions, TH_I32, TH_SHAPE(queries));
    if (options.positions && (batch > 1 || keys != queries || options.offset || options.key_count))
        th_graph_fail(
            g,
            "attention: packed rows are one row of queries and keys, with no offset or key count");
    if (options.window && !options.causal)
        th_graph_fail(g, "attention: a window needs causal");
    node->flags |= (options.causal ? TH_ATTENTION_CAUSAL : 0U) |
                   (options.positions ? TH_ATTENTION_PACKED : 0U);
    if (options.window > 0 && options.window < keys) {
        node->flags |= TH_ATTENTION_WINDOW;
        node->numbers[2] = (float)options.window;
    }
}

th_value th_attention(th_graph *g, th_value query, th_value key, th_value value,
                      th_attention_options options)
{
    int64_t batch = th_dim(query, 0), queries = th_dim(query, 1), heads = th_dim(query, 2);
    int64_t size = th_dim(query, 3), groups = th_dim(key, 2);
    if (heads % groups != 0)
        return th_graph_fail(g, "attention: %lld groups of keys do not divide %lld heads",
                             (long long)groups, (long long)heads);
    if (!(options.dropout >= 0 && (float)options.dropout < 1 && options.scale > 0))
        return th_graph_fail(g, "attention: needs a dropout rate under 1 and a scale above 0");
    th_shape query_shape = TH_SHAPE(batch, queries, heads, size);
    th_shape key_shape = TH_SHAPE(batch, th_dim(key, 1), groups, size);
    th_node node = {.op = TH_OP_ATTENTION,
                    .numbers = {(float)options.scale, (float)options.dropout}};
    th_value *in = node.inputs;
    in[TH_ATTENTION_QUERY] = operand(g, node.op, "the query", query, TH_F32, query_shape);
    in[TH_ATTENTION_KEY] = operand(g, node.op, "the key", key, TH_F32, key_shape);
    in[TH_ATTENTION_VALUE] = operand(g, node.op, "the value", value, TH_F32, key_shape);
    limit_sight(g, &node, options);
    if (options.slopes) {
        node.flags |= TH_ATTENTION_ALIBI;
        in[TH_ATTENTION_SLOPES] =
            operand(g, node.op, "slopes", options.slopes, TH_F32, TH_SHAPE(heads));
        if (value_of(in[TH_ATTENTION_SLOPES])->differentiable)
            return th_graph_fail(g, "attention: the slopes must not be learned");
    }
    if (options.dropout > 0) {
        node.flags |= TH_ATTENTION_DROPOUT;
        in[TH_ATTENTION_RANDOM_KEY] = th_input(g, TH_RANDOM_KEY_INPUT, TH_I32, TH_SHAPE(2));
        in[TH_ATTENTION_RANDOM_ROWS] =
            options.positions ? th_input(g, TH_RANDOM_TOKENS_INPUT, TH_I32, TH_SHAPE(queries))
                              : th_input(g, TH_RANDOM_ROWS_INPUT, TH_I32, TH_SHAPE(batch));
    }
    node.outputs[0] = graph_temporary(g, query_shape);
    node.outputs[1] = graph_temporary(g, TH_SHAPE(batch, heads, queries));
    return graph_node(g, node);
}

th_output_sums th_output_loss(th_graph *g, th_value x, th_value weight, th_value bias,
                              th_value labels, th_value weights)
{
    th_node node = affine_node(g, TH_OP_OUTPUT_LOSS, x, weight, bias);
    th_shape leading = x->shape, rows = TH_SHAPE(th_dim(node.inputs[0], 0));
    leading.rank -= leading.rank > 0;
    node.inputs[3] = th_reshape(g, operand(g, node.op, "labels", labels, TH_I32, leading), rows);
    node.inputs[4] = th_reshape(g, operand(g, node.op, "weights", weights, TH_F32, leading), rows);
    if (value_of(node.inputs[4])->differentiable)
        th_graph_fail(g, "output_loss: the weights of the rows must not be learned");
    node.outputs[TH_LOSS_SUM] = graph_temporary(g, TH_SCALAR);
    node.outputs[TH_LOSS_CORRECT] = graph_temporary(g, TH_SCALAR);
    for (int i = 0; i < 3; i++)
        if (node.inputs[i])
            node.outputs[TH_LOSS_DX + i] = graph_temporary(g, node.inputs[i]->shape);
    return (th_output_sums){graph_node(g, node), node.outputs[TH_LOSS_CORRECT]};
}

th_value th_adam(th_graph *g, const th_value *inputs, double beta1, double beta2)
{
    static const int updated[] = {TH_ADAM_WEIGHT, TH_ADAM_MEAN, TH_ADAM_VARIANCE};
    th_node node = {
        .op = TH_OP_ADAM,
        .numbers = {(float)beta1, (float)beta2, (float)(1 - beta1), (float)(1 - beta2)}};
    th_shape shape = inputs[TH_ADAM_WEIGHT]->shape;
    for (int i = 0; i <= TH_ADAM_L2; i++)
        node.inputs[i] = operand(g, node.op, "an input", inputs[i], TH_F32,
                                 i <= TH_ADAM_VARIANCE ? shape : TH_SCALAR);
    for (int i = 0; i < TH_COUNT(updated); i++)
        node.outputs[i] = graph_temporary(g, shape);
    graph_node(g, node);
    for (int i = 1; i < TH_COUNT(updated); i++)
        th_assign(g, inputs[updated[i]], node.outputs[i]);
    return node.outputs[0];
}
