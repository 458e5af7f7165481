/* What a node should give, and how far from it each element may be.
 *
 * A primitive's allowance is the rounding that a sound device may add. A composite's is found by
 * carrying those allowances through its lowering, element by element, beside the values. */
#include "trial.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/reference.h>

/* The most that a unit in the last place can be, as a part of the value. */
#define ULP 0x1p-23
/* The reference rounds as a kernel does, and a kernel may take other steps to the same end. */
#define COMPOSITE_MARGIN 4
/* Of its result: a kernel may divide where the lowering multiplies. */
#define COMPOSITE_ULPS 3

/* One primitive that has run: its operands, and their errors in the same layout. */
struct evaluation {
    const th_node *node;
    th_operands values, errors; /* an input with null errors is exact */
    int product_bits;
    int32_t *terms; /* room for a count for each row of the result */
    bool alone;     /* not part of a lowering */
};

/* A line of one input, with its errors. */
struct line {
    const float *values, *errors;
    int64_t stride;
};

static struct line line_at(const struct evaluation *e, int input, int64_t index, int axis)
{
    th_value x = e->node->inputs[input];
    int64_t offset = th_element_offset(x, index);
    const float *errors = e->errors.inputs[input];
    return (struct line){(const float *)e->values.inputs[input] + offset,
                         errors ? errors + offset : NULL,
                         x->shape.rank ? x->strides[x->shape.rank + axis] : 0};
}

static double error_at(struct line line, int64_t i)
{
    return line.errors ? line.errors[i * line.stride] : 0;
}

/* OpenCL's limits, and half a unit for the reference. A lone add or mul rounds in one way only. */
static double own_ulps(const struct evaluation *e)
{
    if (e->node->op == TH_OP_ADD || e->node->op == TH_OP_MUL)
        return e->alone ? 0 : 0.5;
    return 0.5 + (e->node->op == TH_OP_ERF ? 16 : e->node->op == TH_OP_DIV ? 2.5 : 3);
}

/* How far y moves if a and b move by da and db. */
static double carried(th_op op, double a, double da, double b, double db, double y)
{
    if (da == 0 && db == 0)
        return 0;
    switch (op) {
    case TH_OP_ADD:
        return da + db;
    case TH_OP_MUL:
        return fabs(a) * db + fabs(b) * da + da * db;
    case TH_OP_DIV:
        return (da + fabs(y) * db) / fabs(b);
    case TH_OP_EXP:
        return y == 0 ? 0 : y * expm1(da);
    case TH_OP_LOG:
        return da / a;
    case TH_OP_SQRT:
        return da / fmax(y, sqrt(da));
    default:
        return da * M_2_SQRTPI * exp(-a * a);
    }
}

/* A result that is subnormal, or nearly, may be flushed to zero. One that is not finite must be
 * matched. */
static float allowance(double error, double y)
{
    return isfinite(y) ? (float)fmin(error + 2 * FLT_MIN, FLT_MAX) : 0;
}

static void bound_elementwise(const struct evaluation *e)
{
    const float *y = e->values.outputs[0];
    float *bounds = e->errors.outputs[0];
    int64_t count = th_elements(e->node->outputs[0]->shape), width = th_dim(e->node->inputs[0], -1);
    double own = own_ulps(e) * ULP;
    for (int64_t row = 0; row < count; row += width) {
        struct line a = line_at(e, 0, row, -1), b = e->node->inputs[1] ? line_at(e, 1, row, -1) : a;
        for (int64_t i = 0; i < width; i++) {
            double value = y[row + i];
            double error = carried(e->node->op, a.values[i * a.stride], error_at(a, i),
                                   b.values[i * b.stride], error_at(b, i), value);
            bounds[row + i] = allowance(error + own * fabs(value), value);
        }
    }
}

/* As a part of the sum of the terms' sizes, in any order. The roundings of n terms fall either way
 * and grow as the root of n; those of one term added n times can all fall one way. */
static double summing_error(int64_t count, bool repeated)
{
    return ULP * (repeated ? (double)count : fmin((double)count, 2 + sqrt((double)count)));
}

static void bound_sum(const struct evaluation *e)
{
    int64_t length = th_dim(e->node->inputs[0], -1);
    for (int64_t index = 0; index < th_elements(e->node->outputs[0]->shape); index++) {
        struct line x = line_at(e, 0, index * length, -1);
        double error = 0, part = summing_error(length, x.stride == 0);
        for (int64_t i = 0; i < length; i++)
            error += error_at(x, i) + part * fabsf(x.values[i * x.stride]);
        ((float *)e->errors.outputs[0])[index] =
            allowance(error, ((const float *)e->values.outputs[0])[index]);
    }
}

/* A row whose id repeats is a sum. Any other is as right as its base and its one term. */
static void bound_scatter_add(const struct evaluation *e)
{
    const th_value *in = e->node->inputs;
    const int32_t *ids = e->values.inputs[1];
    int64_t rows = th_dim(in[0], 0), width = th_dim(in[0], 1), count = th_dim(in[1], 0);
    memset(e->terms, 0, (size_t)rows * sizeof *e->terms);
    for (int64_t i = 0; i < count; i++) {
        int32_t row = ids[i * in[1]->strides[0]];
        if (row >= 0 && row < rows)
            e->terms[row]++;
    }
    for (int64_t i = 0; i < rows + count; i++) { /* the base's rows, and then the terms */
        int64_t row = i < rows ? i : ids[(i - rows) * in[1]->strides[0]];
        if (row < 0 || row >= rows)
            continue;
        struct line x =
            i < rows ? line_at(e, 0, i * width, -1) : line_at(e, 2, (i - rows) * width, -1);
        double part = e->terms[row] > 1 ? summing_error(e->terms[row] + 1, !in[2]->strides[0]) : 0;
        float *bounds = (float *)e->errors.outputs[0] + row * width;
        for (int64_t column = 0; column < width; column++)
            bounds[column] = (float)((i < rows ? 0 : bounds[column]) + error_at(x, column) +
                                     (part > 0 ? part * fabsf(x.values[column * x.stride]) : 0));
    }
}

/* Each factor may be cut short, not rounded, to product_bits. */
static void bound_matmul(const struct evaluation *e)
{
    th_value y = e->node->outputs[0];
    int64_t m = th_dim(y, -2), k = th_dim(e->node->inputs[0], -1), n = th_dim(y, -1);
    double cut = ldexp(4, -e->product_bits);
    int64_t count = th_elements(y->shape), across = e->node->inputs[1]->strides[y->shape.rank - 1];
    for (int64_t row = 0; row < count / n; row++) {
        struct line a = line_at(e, 0, row * k, -1), b = line_at(e, 1, row / m * k * n, -2);
        double part = cut + summing_error(k, a.stride == 0 && b.stride == 0);
        for (int64_t column = 0; column < n; column++) {
            double error = 0;
            for (int64_t i = 0; i < k; i++) {
                int64_t at = column * across + i * b.stride;
                double left = fabsf(a.values[i * a.stride]), right = fabsf(b.values[at]);
                error +=
                    left * (part * right + (b.errors ? b.errors[at] : 0)) + right * error_at(a, i);
            }
            ((float *)e->errors.outputs[0])[row * n + column] =
                allowance(error, ((const float *)e->values.outputs[0])[row * n + column]);
        }
    }
}

/* An op that only picks among its inputs picks among their errors. */
static void bound_choice(const struct evaluation *e)
{
    th_operands errors = e->errors;
    int chooser = e->node->op == TH_OP_SELECT ? 0 : 1;
    errors.inputs[chooser] = e->values.inputs[chooser];
    if (!e->alone)
        th_reference_run(e->node, &errors);
}

static void bound(const struct evaluation *e)
{
    th_op op = e->node->op;
    if (op == TH_OP_MATMUL)
        bound_matmul(e);
    else if (op == TH_OP_SUM)
        bound_sum(e);
    else if (op == TH_OP_COPY || op == TH_OP_GATHER || op == TH_OP_SELECT || op == TH_OP_MAX)
        bound_choice(e);
    else if (op == TH_OP_SCATTER_ADD)
        bound_scatter_add(e);
    else if (op == TH_OP_LESS || op == TH_OP_RANDOM)
        memset(e->errors.outputs[0], 0,
               (size_t)th_elements(e->node->outputs[0]->shape) * sizeof(float));
    else
        bound_elementwise(e);
}

static void expect_primitive(struct check *c, const th_node *node, bool exact)
{
    const struct operand *y = operand_of(node->outputs[0]);
    struct evaluation e = {
        node, {.outputs = {y->data}}, {.outputs = {y->allowed}}, product_bits_of(c), .alone = true};
    const char *const *names = th_describe_op(node->op)->inputs;
    for (int i = 0; i < 3; i++) /* one that the op lacks is never read */
        e.values.inputs[i] = operand_of(node->inputs[names[i] ? i : 0])->data;
    th_reference_run(node, &e.values);
    if (exact)
        return;
    if (!(e.terms = calloc((size_t)th_dim(&y->tensor, 0), sizeof *e.terms))) {
        must(c, th_out_of_memory(&c->error));
        return;
    }
    bound(&e);
    free(e.terms);
}

/* Each result goes to `scratch` first, as its bound needs the inputs that it may overwrite. */
static void run_lowering(const th_program *program, const th_plan *plan, const th_memory *values,
                         const th_memory *errors, void *scratch, int32_t *terms, int product_bits)
{
    for (int n = 0; n < program->node_count; n++) {
        const th_node *node = program->nodes[n];
        struct evaluation e = {node, th_locate(program, plan, values, node),
                               th_locate(program, plan, errors, node), product_bits, terms};
        void *home = e.values.outputs[0];
        e.values.outputs[0] = scratch;
        th_reference_run(node, &e.values);
        bound(&e);
        memcpy(home, scratch, (size_t)program->buffers[node->outputs[0]->buffer]->bytes);
    }
}

/* A gate built on tanh or erf is right to a part of 1, not of itself, far below zero. */
static double activation_floor(const th_node *node, int64_t index)
{
    bool gradient = node->op == TH_OP_ACTIVATION_GRADIENT;
    if ((node->op != TH_OP_ACTIVATION && !gradient) || node->flags == TH_RELU)
        return 0;
    double size = fabs(th_read_element(TH_F32, operand_of(node->inputs[gradient])->data, index));
    return (gradient ? 32 : 4) * ULP * size;
}

/* A lowering's bounds do not carry through the rounding to codes. */
static void allow_for_scales(const struct operand *y)
{
    const th_q8_block *blocks = y->data;
    for (int64_t at = 0; at < y->count; at++)
        y->allowed[at] = 1e-5F * blocks[at / TH_QUANTIZED_BLOCK].scale;
}

static void keep_results(const th_node *node, const th_program *program, const char *values,
                         const char *errors)
{
    for (int i = 0, port = 0; i < TH_MAX_OUTPUTS; i++) {
        const struct operand *y = operand_of(node->outputs[i]);
        if (!y)
            continue;
        int64_t offset = program->outputs[port++]->offset;
        memcpy(y->data, values + offset, (size_t)bytes_of(&y->tensor));
        if (y->tensor.type == TH_Q8) {
            allow_for_scales(y);
            continue;
        }
        for (int64_t at = 0; at < y->count; at++)
            y->allowed[at] =
                (float)(COMPOSITE_MARGIN * th_read_element(TH_F32, errors + offset, at) +
                        COMPOSITE_ULPS * ULP * fabs(th_read_element(TH_F32, y->data, at)) +
                        activation_floor(node, at));
    }
}

static th_status evaluate(const th_node *node, const th_program *program, const th_plan *plan,
                          int product_bits, th_arena *arena, th_error *error)
{
    int64_t largest = 0;
    for (int i = 0; i < program->buffer_count; i++)
        largest = th_max(largest, program->buffers[i]->bytes);
    char *inputs = th_arena_alloc(arena, (size_t)program->input_bytes);
    void *zeros = th_arena_alloc(arena, (size_t)(program->input_bytes + program->constant_bytes));
    void *scratch = th_arena_alloc(arena, (size_t)largest);
    int32_t *terms = th_arena_alloc(arena, (size_t)largest);
    th_memory memories[] = {{.inputs = inputs, program->constants}, {.inputs = zeros, zeros}};
    for (int i = 0; i < TH_COUNT(memories); i++) {
        memories[i].arena = th_arena_alloc(arena, (size_t)plan->arena_bytes);
        memories[i].outputs = th_arena_alloc(arena, (size_t)program->output_bytes);
    }
    if (arena->failed)
        return th_out_of_memory(error);
    for (int i = 0, port = 0; i < TH_MAX_INPUTS; i++)
        if (node->inputs[i])
            memcpy(inputs + program->inputs[port++]->offset, operand_of(node->inputs[i])->data,
                   (size_t)bytes_of(node->inputs[i]));
    run_lowering(program, plan, &memories[0], &memories[1], scratch, terms, product_bits);
    keep_results(node, program, memories[0].outputs, memories[1].outputs);
    return TH_OK;
}

const th_program *lowering_of(struct check *c, const th_node *node)
{
    if (!c->spare_job && !(c->spare_job = th_job_create()))
        must(c, th_out_of_memory(&c->error));
    must(c, th_lower_alone(c->spare_job, node, &c->error));
    return c->spare_job->programs[c->spare_job->program_count - 1];
}

void expect(struct check *c, const th_node *node, bool exact)
{
    if (th_is_primitive(node->op)) {
        expect_primitive(c, node, exact);
        return;
    }
    const th_program *program = lowering_of(c, node);
    th_arena arena = {0};
    th_plan plan;
    th_status status = th_plan_create(program, sizeof(float), &plan, &c->error);
    if (status == TH_OK)
        status = evaluate(node, program, &plan, product_bits_of(c), &arena, &c->error);
    th_plan_free(&plan);
    th_arena_free(&arena);
    must(c, status);
}
