/* From a node to kernels in the queue. Each function here passes its arguments in the order of the
 * kernel of the same name in kernels.cl. */
#include "launch.h"

#define ACTIVATIONS (TH_RELU | TH_GELU | TH_GELU_TANH | TH_SILU | TH_TANH)

const th_claim claims[] = {{TH_OP_LINEAR},
                           {TH_OP_NORM, TH_NORM_RMS},
                           {TH_OP_NORM_GRADIENT, TH_NORM_RMS},
                           {TH_OP_ACTIVATION, ACTIVATIONS},
                           {TH_OP_ACTIVATION_GRADIENT, ACTIVATIONS},
                           {TH_OP_DROPOUT},
                           {TH_OP_ADAM},
                           {0}};

enum { SCATTER_OWNERS = 32 }; /* the items that share a column of a scatter; a power of two */

static int64_t stride_of(th_value x, int axis_from_end)
{
    return x->strides[x->shape.rank + axis_from_end];
}

static th_tensor transposed(th_value x)
{
    return (th_tensor){
        x->type, x->buffer, TH_SHAPE(th_dim(x, 1), th_dim(x, 0)), {x->strides[1], x->strides[0]}};
}

static void map(struct call *c, const th_node *node)
{
    begin(c, MAP);
    pass_long(c, node->op);
    pass_long(c, node->flags);
    pass_long(c, node->inputs[0]->type);
    pass_long(c, node->outputs[0]->type);
    for (int i = 0; i < 3; i++)
        pass_strided(c, node->inputs[i]);
    pass_dense(c, node->outputs[0]);
    launch_items(c, th_elements(node->outputs[0]->shape));
}

static void gather(struct call *c, th_value table, th_value ids, th_value y)
{
    begin(c, GATHER);
    pass_strided(c, table);
    pass_strided(c, ids);
    pass_dense(c, y);
    pass_long(c, th_dim(table, 0));
    pass_long(c, th_dim(table, 1));
    launch_items(c, th_elements(y->shape));
}

static void scatter_add(struct call *c, th_value base, th_value ids, th_value rows, th_value y)
{
    struct place from = place_of(c, base), to = place_of(c, y);
    if (from.block != to.block || from.offset != to.offset)
        map(c, &(th_node){TH_OP_COPY, .inputs = {base}, .outputs = {y}});
    begin(c, SCATTER_ADD);
    pass_strided(c, ids);
    pass_strided(c, rows);
    pass_dense(c, y);
    pass_long(c, th_dim(ids, 0));
    pass_long(c, th_dim(y, 0));
    pass_long(c, th_dim(y, 1));
    pass_long(c, SCATTER_OWNERS - 1);
    launch_items(c, th_dim(y, 1) * SCATTER_OWNERS);
}

static void matmul(struct call *c, th_value a, th_value b, th_value bias, th_value y)
{
    int64_t m = th_dim(a, -2), k = th_dim(a, -1), n = th_dim(b, -1);
    int64_t batch = th_elements(y->shape) / (m * n), tile = 4 * c->device->kernels.side;
    begin(c, MATMUL);
    pass_strided(c, a);
    pass_long(c, stride_of(a, -2));
    pass_long(c, stride_of(a, -1));
    pass_strided(c, b);
    pass_long(c, stride_of(b, -1));
    pass_long(c, stride_of(b, -2));
    pass_dense(c, bias);
    pass_dense(c, y);
    pass_long(c, batch);
    pass_long(c, m);
    pass_long(c, k);
    pass_long(c, n);
    launch(c, batch * th_divide_up(m, tile) * th_divide_up(n, tile));
}

static void linear(struct call *c, th_value x, th_value weight, th_value bias, th_value y)
{
    th_tensor turned = transposed(weight);
    matmul(c, x, &turned, bias, y);
}

/* `lanes` items share each row. If rows are not contiguous, a group takes many side by side. */
static void reduce(struct call *c, th_op op, th_value x, th_value y)
{
    const struct kernels *kernels = &c->device->kernels;
    int64_t length = th_dim(x, -1), stride = stride_of(x, -1), rows = th_elements(y->shape);
    int64_t most = stride == 1 || rows == 1 ? kernels->group : kernels->side, lanes = 1;
    while (lanes < most && 8 * lanes < length)
        lanes *= 2;
    begin(c, REDUCE);
    pass_long(c, op);
    pass_strided(c, x);
    pass_dense(c, y);
    pass_long(c, rows);
    pass_long(c, length);
    pass_long(c, stride);
    pass_long(c, lanes);
    launch(c, th_divide_up(rows, kernels->group / lanes));
}

/* With an x, this is dropout. */
static void draw(struct call *c, const th_node *node, th_value x, th_value key, th_value rows)
{
    th_value y = node->outputs[0];
    int64_t length = th_dim(y, -1);
    begin(c, DRAW);
    pass_dense(c, x);
    pass_dense(c, key);
    pass_dense(c, rows);
    pass_dense(c, y);
    pass_long(c, node->stream);
    pass_float(c, node->numbers[0]);
    pass_float(c, 1 / (1 - node->numbers[0]));
    pass_long(c, y->shape.rank > 3 ? th_dim(y, 1) : 1);
    pass_long(c, y->shape.rank > 2 ? th_dim(y, -2) : 1);
    pass_long(c, length);
    launch_items(c, th_elements(y->shape) / length * th_divide_up(length, 4));
}

/* Passes the rest of the arguments of either kernel of a norm, and runs a group for each row. */
static void launch_norm(struct call *c, const th_node *node)
{
    for (int i = 0; i < 3; i++)
        pass_dense(c, node->inputs[i]);
    pass_long(c, node->flags);
    pass_float(c, node->numbers[0]);
    pass_long(c, th_dim(node->inputs[0], 0));
    pass_long(c, th_dim(node->inputs[0], 1));
    launch(c, th_dim(node->inputs[0], 0));
}

static void norm(struct call *c, const th_node *node)
{
    begin(c, NORM);
    pass_dense(c, node->outputs[0]);
    launch_norm(c, node);
}

static void sum_columns(struct call *c, th_value x, th_value y)
{
    th_tensor columns = transposed(x);
    reduce(c, TH_OP_SUM, &columns, y);
}

/* Each row's terms of the gain's gradient go to the scratch block, to be summed in a fixed order.
 */
static void norm_gradient(struct call *c, const th_node *node)
{
    th_tensor terms = *node->inputs[0];
    terms.buffer = SCRATCH;
    begin(c, NORM_GRADIENT);
    pass_dense(c, node->outputs[0]);
    pass_dense(c, &terms);
    launch_norm(c, node);
    sum_columns(c, &terms, node->outputs[1]);
    sum_columns(c, node->inputs[2], node->outputs[2]);
}

int64_t scratch_bytes(const th_node *node)
{
    th_value x = node->inputs[0];
    return node->op == TH_OP_NORM_GRADIENT ? th_elements(x->shape) * th_type_bytes(x->type) : 0;
}

static void adam(struct call *c, const th_node *node)
{
    begin(c, ADAM);
    for (int i = TH_ADAM_WEIGHT; i <= TH_ADAM_L2; i++)
        pass_dense(c, node->inputs[i]);
    for (int i = 0; i < 3; i++)
        pass_dense(c, node->outputs[i]);
    for (int i = 0; i < 4; i++)
        pass_float(c, node->numbers[i]);
    launch_items(c, th_elements(node->inputs[TH_ADAM_WEIGHT]->shape));
}

cl_int enqueue_node(const th_device *device, const struct place *places, const th_node *node,
                    struct timing *timing)
{
    struct call c = {device, places, timing};
    const th_value *in = node->inputs;
    th_value y = node->outputs[0];
    switch (node->op) {
    case TH_OP_GATHER:
        gather(&c, in[0], in[1], y);
        break;
    case TH_OP_SCATTER_ADD:
        scatter_add(&c, in[0], in[1], in[2], y);
        break;
    case TH_OP_MATMUL:
        matmul(&c, in[0], in[1], NULL, y);
        break;
    case TH_OP_LINEAR:
        linear(&c, in[0], in[1], in[2], y);
        break;
    case TH_OP_SUM:
    case TH_OP_MAX:
        reduce(&c, node->op, in[0], y);
        break;
    case TH_OP_RANDOM:
        draw(&c, node, NULL, in[0], in[1]);
        break;
    case TH_OP_DROPOUT:
        draw(&c, node, in[0], in[1], in[2]);
        break;
    case TH_OP_NORM:
        norm(&c, node);
        break;
    case TH_OP_NORM_GRADIENT:
        norm_gradient(&c, node);
        break;
    case TH_OP_ADAM:
        adam(&c, node);
        break;
    default:
        map(&c, node);
    }
    return c.code;
}
