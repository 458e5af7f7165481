/* The trials of the elementwise primitives, and of copies between types. */
#include "ops.h"

#include <math.h>

/* Ranks 0 to 6, with axes of length 1 among them. */
const th_shape odd_shapes[ODD_SHAPES] = {{0},
                                         {1, {1}},
                                         {1, {67}},
                                         {2, {7, 17}},
                                         {2, {33, 1}},
                                         {3, {3, 5, 33}},
                                         {4, {2, 3, 4, 16}},
                                         {5, {3, 1, 2, 5, 3}},
                                         {6, {2, 3, 2, 3, 2, 5}}};
/* More elements, and more rows, than 16 bits can count. */
static const th_shape large_shapes[] = {{1, {300007}}, {2, {66001, 2}}, {3, {3, 131, 257}}};

/* No subnormals: a device may read one as zero. */
static const double specials[] = {0,     -0.0,  1,   -1,    0.5,  3,  -7.25,    1e-30,     -1e-30,
                                  1e30,  -1e30, -87, -90,   -200, 89, 88.5,     200,       1e-10,
                                  1.001, 0.999, 4.5, -1e-3, 1e-5, 10, INFINITY, -INFINITY, NAN};

static int arity(th_op op)
{
    bool binary = op == TH_OP_ADD || op == TH_OP_MUL || op == TH_OP_DIV || op == TH_OP_LESS;
    return op == TH_OP_SELECT ? 3 : binary ? 2 : 1;
}

static th_value elementwise_input(struct check *c, int number, th_shape shape, enum layout layout)
{
    th_op op = c->which->op;
    th_value x = draw(c, TH_F32, shape, layout, op == TH_OP_LOG || op == TH_OP_SQRT ? 0 : -4, 4);
    if (op == TH_OP_LESS || (op == TH_OP_SELECT && number == 0))
        rounded(x, op == TH_OP_LESS ? 1 : 4); /* so that there are ties, and zeros */
    return x;
}

th_node elementwise_node(struct check *c, th_shape shape, const enum layout *layouts)
{
    th_node node = {c->which->op, .outputs = {result(c, TH_F32, shape)}};
    for (int i = 0; i < arity(node.op); i++)
        node.inputs[i] = elementwise_input(c, i, shape, layouts[i]);
    return node;
}

static void add_dense(struct check *c, th_shape shape)
{
    add_trial(c, elementwise_node(c, shape, (enum layout[]){DENSE, DENSE, DENSE}));
}

/* Each layout for each input, beside dense inputs and beside others. */
static void add_layouts(struct check *c)
{
    int turn = 0;
    for (enum layout layout = TRANSPOSED; layout < LAYOUTS; layout++) {
        for (int input = 0; input < arity(c->which->op); input++) {
            enum layout layouts[3] = {DENSE, DENSE, DENSE};
            layouts[input] = layout;
            add_trial(c, elementwise_node(c, odd_shapes[input % 2 ? 3 : 5], layouts));
        }
        for (int i = 0; i < 2; i++, turn++)
            add_trial(c,
                      elementwise_node(c, odd_shapes[2 + turn % (ODD_SHAPES - 2)],
                                       (enum layout[]){layout, (layout + 3 + (unsigned)i) % LAYOUTS,
                                                       (layout + 6) % LAYOUTS}));
    }
    add_trial(c, elementwise_node(c, odd_shapes[8], (enum layout[]){REVERSED, ALTERNATE, GAPPED}));
    add_trial(c, elementwise_node(c, large_shapes[1], (enum layout[]){GAPPED, ROW, COLUMN}));
    add_trial(c, elementwise_node(c, large_shapes[2], (enum layout[]){TRANSPOSED, COLUMN, ROW}));
}

/* Every pair of special values; then sizes from 2^-100 to 2^100; then exp's whole range. */
static void add_extremes(struct check *c)
{
    enum { COUNT = TH_COUNT(specials) };
    th_node node = {c->which->op, .outputs = {result(c, TH_F32, TH_SHAPE(COUNT, COUNT))}};
    for (int i = 0; i < arity(node.op); i++)
        node.inputs[i] = cycle(c, TH_F32, node.outputs[0]->shape, specials + (i == 2),
                               COUNT - (i == 2), i == 1 ? COUNT : 1);
    add_trial(c, node);
    for (int sweep = 0; sweep < 2; sweep++) {
        node.outputs[0] = result(c, TH_F32, TH_SHAPE(4001));
        for (int i = 0; i < arity(node.op); i++) {
            th_value x = node.inputs[i] = noise(c, TH_SHAPE(4001), sweep ? 88 : 100);
            for (int64_t at = 0; !sweep && at < 4001; at++)
                set_element(x, at,
                            exp2(th_read_element(TH_F32, operand_of(x)->data, at)) *
                                (at % 3 ? 1 : -1));
        }
        add_trial(c, node);
    }
}

void elementwise(struct check *c)
{
    int64_t aligned = th_max(64, c->device.traits.alignment / 4);
    for (int i = 0; i < ODD_SHAPES; i++)
        add_dense(c, odd_shapes[i]);
    for (int64_t length = aligned - 1; length <= aligned + 1; length++)
        add_dense(c, TH_SHAPE(length));
    add_dense(c, large_shapes[0]);
    add_layouts(c);
    add_extremes(c);
    for (int flip = 0; flip < 2 && arity(c->which->op) > 1; flip++) {
        th_node node = elementwise_node(c, TH_SHAPE(19, 19), (enum layout[]){DENSE, DENSE, DENSE});
        node.inputs[1] = flip ? transposed(c, node.inputs[0]) : node.inputs[0];
        add_trial(c, node);
    }
    judge_trials(c);
}

static void add_copy(struct check *c, th_value x, th_type type)
{
    add_trial(c, (th_node){TH_OP_COPY, .inputs = {x}, .outputs = {result(c, type, x->shape)}});
}

/* The edges are bf16's ties, and what fp32 or int32 cannot hold. NaN has no int. */
static void add_conversions(struct check *c, th_type from, th_type to)
{
    static const double integers[] = {0, -1, 257, 259, 16777217, -16777219, INT32_MAX, INT32_MIN};
    static const double numbers[] = {
        0.5,    -0.5,    0.999,      -1.5,       2.5,       3.5,      0x1.01p0,  0x1.03p0,
        0x1p31, -0x1p31, 0x1.0101p0, -0x1.03p-9, 0x1.ffp20, 3e9,      -3e9,      0x1.fffffep30,
        1e-30,  1e30,    3.4e38,     -3.4e38,    8388609,   INFINITY, -INFINITY, NAN};
    for (enum layout layout = DENSE; layout < LAYOUTS; layout++)
        add_copy(c, draw(c, from, odd_shapes[layout % 2 ? 5 : 3], layout, -3000, 3000), to);
    add_copy(c, draw(c, from, TH_SCALAR, DENSE, -3000, 3000), to);
    add_copy(c, draw(c, from, TH_SHAPE(70001), DENSE, -3000, 3000), to);
    if (from == TH_I32)
        add_copy(c, cycle(c, from, TH_SHAPE(67), integers, TH_COUNT(integers), 1), to);
    else
        add_copy(c, cycle(c, from, TH_SHAPE(67), numbers, TH_COUNT(numbers) - (to == TH_I32), 1),
                 to);
    if (from == TH_F32 && to == TH_BF16) /* a NaN that careless rounding turns into a number */
        ((uint32_t *)operand_of(c->last_trial->node.inputs[0])->data)[0] = 0x7FFFFFFF;
}

/* The case's option is a type: it is copied to and from itself and fp32, and bf16 int32 too. */
void conversions(struct check *c)
{
    th_type type = (th_type)c->which->option;
    if (!(c->device.traits.types & TH_TYPE_BIT(type)))
        skip(c, "the device has no %s", th_type_name(type));
    add_conversions(c, type, type);
    add_conversions(c, type, TH_F32);
    add_conversions(c, TH_F32, type);
    if (type == TH_BF16) {
        add_conversions(c, type, TH_I32);
        add_conversions(c, TH_I32, type);
    }
    judge_trials(c);
}

/* The case's option is the type. Most of the shapes end in the middle of a block. */
void expansions(struct check *c)
{
    th_type type = (th_type)c->which->option;
    if (!(c->device.traits.types & TH_TYPE_BIT(type)))
        skip(c, "the device has no %s", th_type_name(type));
    for (int i = 0; i <= ODD_SHAPES; i++) {
        th_value x =
            quantized(c, noise(c, i < ODD_SHAPES ? odd_shapes[i] : TH_SHAPE(70001), 3), type);
        add_copy(c, x, TH_F32);
        add_copy(c, x, type);
        if (type == TH_Q8)
            add_copy(c, noise(c, x->shape, 3), type);
    }
    judge_trials(c);
}

/* More than fp32 can count, and than 65,535 groups of 256 threads cover. As a trial it would take
 * too long. */
void many_elements(struct check *c)
{
    enum { SIDE = 4099 };
    th_value steps = th_iota(c->g, SIDE);
    th_output(c->g, "y", th_add(c->g, th_reshape(c->g, steps, TH_SHAPE(SIDE, 1)), steps));
    finish_program(c, "many");
    doing(c, "an add of a column and a row, which gives [%d, %d], and a copy of it", SIDE, SIDE);
    th_compile_report report = compile(c);
    if (report.peak_bytes > report.limit_bytes)
        skip(c, "it does not fit the device");
    must(c, th_device_load(&c->device, &c->error));
    float *y = (void *)allocate_block(c, c->job->programs[0]->output_bytes);
    step(c, 0, allocate_block(c, 0), y);
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++)
            if (y[row * SIDE + column] != (float)(row + column))
                fail(c, "at [%d, %d], element %d: got %.10g, expected %d", row, column,
                     row * SIDE + column, y[row * SIDE + column], row + column);
}
