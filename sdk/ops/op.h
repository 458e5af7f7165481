/* What the library knows of an op, and what the ops' files share.
 *
 * An op is one file in this folder: its builder, which checks shapes, and a `struct op` with its
 * description, gradient, lowering or reference, and cost. table.c has a row for each. */
#ifndef SDK_OPS_OP_H
#define SDK_OPS_OP_H

#include "../graph/internal.h"

#include <trainhost/reference.h>

/* The backward pass so far. */
struct backward {
    th_graph *g;
    th_value *gradients; /* by value id; null until something flows there */
    th_value seed;       /* the loss's gradient: 1 */
};

struct op {
    th_op_info info;
    /* Calls add_gradient for the inputs, given the gradient of the first output, which for a
     * composite is dense. Null if the op cannot be differentiated. */
    void (*gradient)(const struct backward *b, const th_node *node, th_value dy);
    /* A composite's definition: adds primitives, and gives `results` a value for each output. */
    void (*lower)(th_graph *g, const th_node *node, th_value *results);
    /* A primitive's definition, in plain loops on host memory. */
    void (*reference)(const th_node *node, const th_operands *at);
    /* The multiplications of its matmuls. Null for none. */
    double (*multiplications)(const th_node *node);
    /* Null if it reads each element of each input once. */
    double (*bytes_read)(const th_node *node);
    bool optional_outputs; /* those that nothing reads become null */
    bool only_converts;    /* it gives its input's values, in another type or layout */
    bool never_recomputed; /* activation checkpointing keeps its outputs */
};

/* For th_op_info. */
#define INPUT(number) (1U << (number))
#define UNARY .inputs = {"x"}, .outputs = {"y"}, .overwrites = {INPUT(0)}
#define RANDOM_INPUTS "int key[2]", "int rows[n]"

/* ---- table.c */

const struct op *op_of(const th_node *node);
/* The size of a value's elements, each counted once however often it is broadcast. 0 for null. */
double distinct_bytes(th_value x);

static inline double elements(th_value x)
{
    return (double)th_elements(x->shape);
}

static inline bool is_grouped(const th_node *node)
{
    return node->op == TH_OP_GROUPED_LINEAR || node->op == TH_OP_GROUPED_LINEAR_GRADIENT;
}

/* ---- shared.c: for builders */

th_value shape_mismatch(th_graph *g, th_op op, th_value a, th_value b, const char *rule);
/* Widens `shape` to cover x too, as NumPy would, leaving the last `kept` axes alone. */
bool broadcast_shape(th_shape *shape, th_value x, int kept);
/* Checks a composite's operand and makes it dense. The second passes a null through. */
th_value dense_operand(th_graph *g, th_op op, const char *name, th_value x, th_type type,
                       th_shape shape);
th_value optional_operand(th_graph *g, th_op op, const char *name, th_value x, th_type type,
                          th_shape shape);
/* x: [..., c] as dense [n, c]. */
th_value operand_as_rows(th_graph *g, th_op op, th_value x);
/* Fails the graph unless a soft cap is 0, or above 0 with a finite inverse in fp32. */
bool check_soft_cap(th_graph *g, const char *what, double cap);
/* What th_cap_logits gave a weight, or 0. A pass gets 0, since the nodes have the cap by then. */
float logit_cap(const th_graph *g, th_value weight);
/* Fails the graph if x is such a weight, for a builder that would leave the cap out. */
bool expect_no_logit_cap(th_graph *g, const char *builder, th_value x);

/* ---- shared.c: for gradients */

th_value *gradient_of(const struct backward *b, th_value x);
/* Adds a term to the gradient of x, unless x is null or needs none. Terms that nothing needs are
 * dropped later, with the other dead nodes. */
void add_gradient(const struct backward *b, th_value x, th_value gradient);
/* Adds the node `backward`, with the options of `node`. Its outputs are the gradients of the first
 * `count` inputs of `node`. */
void add_gradient_node(const struct backward *b, const th_node *node, th_node backward, int count);

/* ---- shared.c: for lowerings */

th_value one_minus(th_graph *g, th_value x);
th_value zero_unless(th_graph *g, th_value condition, th_value x);
/* cap * tanh(x / cap), and its slope given that result. */
th_value soft_capped(th_graph *g, th_value x, float cap);
th_value soft_cap_slope(th_graph *g, th_value capped, float cap);
/* x: [n,c]. Row i of the first is row i - by, or zeros; of the second, the sum of rows 0 to i. */
th_value rows_before(th_graph *g, th_value x, int64_t by);
th_value running_sums(th_graph *g, th_value x);
/* A lowering numbers rows in fp32, which has room for the halves of so many. */
enum { MOST_LOWERED_ROWS = 1 << 22 };

/* ---- shared.c: for references. An index counts elements in row-major order. */

double load_element(const th_node *node, const th_operands *at, int input, int64_t index);
void store_element(const th_node *node, const th_operands *at, int64_t index, double value);

/* ---- Parts of one op that another is made of */

/* linear.c. A node whose first inputs are x, the weight and the bias; and x weight' + bias. */
th_node affine_node(th_graph *g, th_op op, th_value x, th_value weight, th_value bias);
th_value affine_in_primitives(th_graph *g, const th_value *inputs);
/* Notes for LoRA that y is the result of such a layer, and returns y. */
th_value mark_layer(th_graph *g, th_value y, th_layer layer);
/* The weight for a backward pass: if it is stored as bf16, a new copy in fp32. */
th_value widened_again(th_graph *g, th_value weight);
/* activation.c */
th_value activation_in_primitives(th_graph *g, th_value x, uint32_t kind);
th_value activation_gradient_in_primitives(th_graph *g, th_value x, th_value dy, uint32_t kind);
/* random.c */
th_value graph_random(th_graph *g, th_value key, th_value rows, th_shape shape);
/* dropout.c. `random` has the shape of x. */
th_value drop_at_random(th_graph *g, th_value x, th_value random, float rate);

#endif
