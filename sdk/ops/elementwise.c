/* The primitives that work on each element alone, and shorthands made of them. */
#include "op.h"

#include <math.h>
#include <string.h>

#define BINARY .inputs = {"a", "b"}, .outputs = {"y"}, .overwrites = {INPUT(0) | INPUT(1)}

/* ---- Builders */

static th_value elementwise(th_graph *g, th_op op, int count, const th_value *operands)
{
    th_shape shape = TH_SCALAR;
    for (int i = 0; i < count; i++) {
        if (!graph_expect(g, th_op_name(op), "an operand", operands[i], TH_F32))
            return graph_poison(g);
        if (!broadcast_shape(&shape, operands[i], 0))
            return shape_mismatch(g, op, operands[0], operands[i], "axes must be equal, or 1");
    }
    th_node node = {.op = op};
    for (int i = 0; i < count; i++)
        node.inputs[i] = th_broadcast(g, operands[i], shape);
    node.outputs[0] = graph_temporary(g, shape);
    return graph_node(g, node);
}

th_value th_copy(th_graph *g, th_value x, th_type type)
{
    if (x->type == TH_F32 && type == TH_Q8)
        return graph_copy(g, th_dense(g, x), type);
    if (type != x->type && (th_is_quantized(type) || (th_is_quantized(x->type) && type != TH_F32)))
        return th_graph_fail(g, "copy: %s does not convert to %s", th_type_name(x->type),
                             th_type_name(type));
    return graph_copy(g, x, type);
}

th_value th_add(th_graph *g, th_value a, th_value b)
{
    return elementwise(g, TH_OP_ADD, 2, (th_value[]){a, b});
}

th_value th_mul(th_graph *g, th_value a, th_value b)
{
    return elementwise(g, TH_OP_MUL, 2, (th_value[]){a, b});
}

th_value th_div(th_graph *g, th_value a, th_value b)
{
    return elementwise(g, TH_OP_DIV, 2, (th_value[]){a, b});
}

th_value th_exp(th_graph *g, th_value x)
{
    return elementwise(g, TH_OP_EXP, 1, &x);
}

th_value th_log(th_graph *g, th_value x)
{
    return elementwise(g, TH_OP_LOG, 1, &x);
}

th_value th_sqrt(th_graph *g, th_value x)
{
    return elementwise(g, TH_OP_SQRT, 1, &x);
}

th_value th_erf(th_graph *g, th_value x)
{
    return elementwise(g, TH_OP_ERF, 1, &x);
}

th_value th_select(th_graph *g, th_value condition, th_value a, th_value b)
{
    return elementwise(g, TH_OP_SELECT, 3, (th_value[]){condition, a, b});
}

/* A comparison is flat almost everywhere, so no gradient flows through it. */
th_value th_less(th_graph *g, th_value a, th_value b)
{
    return th_detach(g, elementwise(g, TH_OP_LESS, 2, (th_value[]){a, b}));
}

th_value th_scale(th_graph *g, th_value x, double factor)
{
    return factor == 1 ? x : th_mul(g, x, th_scalar(g, factor));
}

th_value th_shift(th_graph *g, th_value x, double term)
{
    return th_add(g, x, th_scalar(g, term));
}

th_value th_sub(th_graph *g, th_value a, th_value b)
{
    return th_add(g, a, th_scale(g, b, -1));
}

th_value th_zeros(th_graph *g, th_shape shape)
{
    return th_broadcast(g, th_scalar(g, 0), shape);
}

th_value th_one_hot(th_graph *g, th_value ids, int64_t count)
{
    if (!graph_expect(g, "one_hot", "ids", ids, TH_I32))
        return graph_poison(g);
    if (ids->shape.rank == TH_MAX_RANK)
        return th_graph_fail(g, "one_hot: %s has no room for an axis",
                             th_shape_text(ids->shape).text);
    th_shape column = ids->shape;
    column.dims[column.rank++] = 1;
    th_value id = th_reshape(g, th_copy(g, ids, TH_F32), column), classes = th_iota(g, count);
    th_value up_to_id = th_less(g, classes, th_shift(g, id, 0.5));
    return th_mul(g, up_to_id, th_less(g, th_shift(g, id, -0.5), classes));
}

/* ---- Gradients */

static void differentiate_copy(const struct backward *b, const th_node *node, th_value dy)
{
    const th_value *x = node->inputs;
    add_gradient(b, x[0], dy);
}

static void differentiate_add(const struct backward *b, const th_node *node, th_value dy)
{
    const th_value *x = node->inputs;
    add_gradient(b, x[0], dy);
    add_gradient(b, x[1], dy);
}

static void differentiate_mul(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    add_gradient(b, x[0], th_mul(g, dy, x[1]));
    add_gradient(b, x[1], th_mul(g, dy, x[0]));
}

static void differentiate_div(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    add_gradient(b, x[0], th_div(g, dy, x[1]));
    add_gradient(b, x[1], th_scale(g, th_div(g, th_mul(g, dy, node->outputs[0]), x[1]), -1));
}

static void differentiate_exp(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    add_gradient(b, x[0], th_mul(g, dy, node->outputs[0]));
}

static void differentiate_log(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    add_gradient(b, x[0], th_div(g, dy, x[0]));
}

static void differentiate_sqrt(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    add_gradient(b, x[0], th_div(g, dy, th_scale(g, node->outputs[0], 2)));
}

static void differentiate_erf(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    th_value bell = th_exp(g, th_scale(g, th_mul(g, x[0], x[0]), -1));
    add_gradient(b, x[0], th_mul(g, dy, th_scale(g, bell, M_2_SQRTPI)));
}

static void differentiate_select(const struct backward *b, const th_node *node, th_value dy)
{
    th_graph *g = b->g;
    const th_value *x = node->inputs;
    add_gradient(b, x[1], th_select(g, x[0], dy, th_scalar(g, 0)));
    add_gradient(b, x[2], th_select(g, x[0], th_scalar(g, 0), dy));
}

/* ---- The reference */

static double apply(th_op op, double a, double b, double c)
{
    switch (op) {
    case TH_OP_ADD:
        return a + b;
    case TH_OP_MUL:
        return a * b;
    case TH_OP_DIV:
        return a / b;
    case TH_OP_EXP:
        return exp(a);
    case TH_OP_LOG:
        return log(a);
    case TH_OP_SQRT:
        return sqrt(a);
    case TH_OP_ERF:
        return erf(a);
    case TH_OP_LESS:
        return a < b;
    case TH_OP_SELECT:
        return a != 0 ? b : c;
    default: /* a copy */
        return a;
    }
}

/* A row at a time, since finding an element takes a division for each axis. */
static void run_elementwise(const th_node *node, const th_operands *at)
{
    int64_t count = th_elements(node->inputs[0]->shape), width = th_dim(node->inputs[0], -1);
    for (int64_t first = 0; first < count; first += width) {
        int64_t starts[3], strides[3];
        int inputs = 0;
        for (; inputs < 3 && node->inputs[inputs]; inputs++) {
            th_value x = node->inputs[inputs];
            starts[inputs] = th_element_offset(x, first);
            strides[inputs] = x->shape.rank ? x->strides[x->shape.rank - 1] : 0;
        }
        for (int64_t column = 0; column < width; column++) {
            double x[3] = {0};
            for (int i = 0; i < inputs; i++)
                x[i] = th_read_element(node->inputs[i]->type, at->inputs[i],
                                       starts[i] + column * strides[i]);
            store_element(node, at, first + column, apply(node->op, x[0], x[1], x[2]));
        }
    }
}

static void run_copy(const th_node *node, const th_operands *at)
{
    th_value y = node->outputs[0];
    if (th_is_quantized(y->type) && node->inputs[0]->type == TH_F32)
        th_from_floats(y->type, at->inputs[0], th_elements(y->shape), at->outputs[0]);
    else if (th_is_quantized(y->type))
        memcpy(at->outputs[0], at->inputs[0], (size_t)th_bytes_of(y->type, th_elements(y->shape)));
    else
        run_elementwise(node, at);
}

const struct op copy_op = {
    .info = {"copy",
             {"x"},
             {"y"},
             "`y = x`, in the type of y. Either may be of any type that the backend has. To "
             "bf16 it rounds to the nearest, ties to even, and a NaN stays one. To int32 it "
             "rounds towards 0 and clamps; a NaN may give any value. From int32 to int32 it "
             "is exact. A quantised x (`TH_Q8` or `TH_NF4`, as `tensor.h` lays them out) is dense, "
             "and y is then fp32 or of the same type. A dense fp32 x may be quantised to `TH_Q8`, "
             "as `th_from_floats` does it."},
    .gradient = differentiate_copy,
    .reference = run_copy,
    .only_converts = true,
};

const struct op add_op = {
    .info = {"add", BINARY, .meaning = "`y = a + b`"},
    .gradient = differentiate_add,
    .reference = run_elementwise,
};

const struct op mul_op = {
    .info = {"mul", BINARY, .meaning = "`y = a * b`"},
    .gradient = differentiate_mul,
    .reference = run_elementwise,
};

const struct op div_op = {
    .info = {"div", BINARY, .meaning = "`y = a / b`"},
    .gradient = differentiate_div,
    .reference = run_elementwise,
};

const struct op exp_op = {
    .info = {"exp", UNARY, .meaning = "`y = expf(x)`"},
    .gradient = differentiate_exp,
    .reference = run_elementwise,
};

const struct op log_op = {
    .info = {"log", UNARY, .meaning = "`y = logf(x)`: -infinity at 0, and NaN below."},
    .gradient = differentiate_log,
    .reference = run_elementwise,
};

const struct op sqrt_op = {
    .info = {"sqrt", UNARY, .meaning = "`y = sqrtf(x)`: NaN below 0."},
    .gradient = differentiate_sqrt,
    .reference = run_elementwise,
};

const struct op erf_op = {
    .info = {"erf", UNARY, .meaning = "`y = erff(x)`"},
    .gradient = differentiate_erf,
    .reference = run_elementwise,
};

const struct op less_op = {
    .info = {"less", BINARY, .meaning = "`y = a < b ? 1 : 0`, as fp32. With a NaN it is 0."},
    .reference = run_elementwise,
};

const struct op select_op = {
    .info = {"select",
             {"condition", "a", "b"},
             {"y"},
             "`y = condition != 0 ? a : b`. The operand not chosen has no effect, even if "
             "it is NaN or infinite.",
             .overwrites = {INPUT(0) | INPUT(1) | INPUT(2)}},
    .gradient = differentiate_select,
    .reference = run_elementwise,
};
