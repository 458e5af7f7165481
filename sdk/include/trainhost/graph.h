/* Building a program from primitives.
 *
 * A graph keeps its first error, and after one every call returns a harmless scalar. So build
 * without checking, and look once at the end. Values and names belong to the graph. */
#ifndef TRAINHOST_GRAPH_H
#define TRAINHOST_GRAPH_H

#include <trainhost/program.h>

typedef struct th_graph th_graph;

/* Null if memory has run out. Destroy a job's graphs before the job. */
TH_API th_job *th_job_create(void);
TH_API void th_job_destroy(th_job *job);
/* Graphs of one job share their state by name. */
TH_API th_graph *th_graph_create(th_job *job);
TH_API void th_graph_destroy(th_graph *g);
TH_API const th_job *th_graph_job(const th_graph *g);

TH_API th_value th_graph_fail(th_graph *g, const char *format, ...) TH_PRINTF(2, 3);
TH_API th_status th_graph_status(const th_graph *g, th_error *error);

/* A scope names the weights, nodes and random streams made inside it. */
TH_API void th_enter(th_graph *g, const char *format, ...) TH_PRINTF(2, 3);
/* Returns `result`, so that a layer can end with `return th_leave(g, y)`. */
TH_API th_value th_leave(th_graph *g, th_value result);
/* What follows the scope in a name, or null if the name lies outside it. Null or "" holds all. */
TH_API const char *th_within_scope(const char *name, const char *scope);

/* ---- Where values come from. Asking for a name again gives the same value. */

TH_API th_value th_scalar(th_graph *g, double value);
TH_API th_value th_constant(th_graph *g, th_type type, th_shape shape, const void *data);
TH_API th_value th_iota(th_graph *g, int64_t count); /* 0, 1, 2... as fp32 */
TH_API th_value th_input(th_graph *g, const char *name, th_type type, th_shape shape);

/* A weight, named "model/SCOPE/NAME". Weight decay spares one made by th_undecayed_weight. */
TH_API th_value th_weight(th_graph *g, const char *name, th_shape shape, th_initializer first);
TH_API th_value th_undecayed_weight(th_graph *g, const char *name, th_shape shape,
                                    th_initializer first);
/* A frozen weight that is stored as TH_BF16, TH_Q8 or TH_NF4. The result is its value in fp32, but
 * th_linear reads a quantised weight as it is stored. */
TH_API th_value th_stored_weight(th_graph *g, const char *name, th_shape shape, th_type type,
                                 th_initializer first);
/* State that starts at zero, named "optimizer/SCOPE/NAME" or "scratch/SCOPE/NAME". */
TH_API th_value th_zero_state(th_graph *g, th_state_kind kind, const char *name, th_shape shape);

/* The job's state of this number, or null if this graph has not asked for it. */
TH_API th_value th_state_value(const th_graph *g, int state);
/* The weight that x is, or is the fp32 form of if it is stored as bf16; else null. */
TH_API const th_state *th_weight_behind(const th_graph *g, th_value x);

/* ---- Where they go */

TH_API void th_output(th_graph *g, const char *name, th_value value);
/* Gives a state its value for the next step. Within this one, `state` keeps the old value. */
TH_API void th_assign(th_graph *g, th_value state, th_value value);

/* ---- Views. They cost nothing, but for a reshape that strides cannot express. */

TH_API th_value th_reshape(th_graph *g, th_value x, th_shape shape);
/* Axis i of the result is axis order.dims[i] of x. */
TH_API th_value th_permute(th_graph *g, th_value x, th_shape order);
TH_API th_value th_transpose(th_graph *g, th_value x); /* the last two axes */
TH_API th_value th_broadcast(th_graph *g, th_value x, th_shape shape);
/* The `length` elements from `start` on, along an axis of an fp32 value; -1 is the last axis. */
TH_API th_value th_slice(th_graph *g, th_value x, int axis, int64_t start, int64_t length);
TH_API th_value th_detach(th_graph *g, th_value x); /* no gradient flows through it */
TH_API th_value th_dense(th_graph *g, th_value x);  /* copies only if it must */

/* ---- Primitives. Operands broadcast as in NumPy. */

TH_API th_value th_copy(th_graph *g, th_value x, th_type type);
/* ids may have any shape; the result has one more axis. */
TH_API th_value th_gather(th_graph *g, th_value table, th_value ids);
TH_API th_value th_scatter_add(th_graph *g, th_value base, th_value ids, th_value rows);
TH_API th_value th_matmul(th_graph *g, th_value a, th_value b);
/* The axis stays, with length 1. -1 is the last. */
TH_API th_value th_sum(th_graph *g, th_value x, int axis);
TH_API th_value th_largest(th_graph *g, th_value x, int axis);
TH_API th_value th_add(th_graph *g, th_value a, th_value b);
TH_API th_value th_mul(th_graph *g, th_value a, th_value b);
TH_API th_value th_div(th_graph *g, th_value a, th_value b);
TH_API th_value th_exp(th_graph *g, th_value x);
TH_API th_value th_log(th_graph *g, th_value x);
TH_API th_value th_sqrt(th_graph *g, th_value x);
TH_API th_value th_erf(th_graph *g, th_value x);
TH_API th_value th_less(th_graph *g, th_value a, th_value b);
TH_API th_value th_select(th_graph *g, th_value condition, th_value a, th_value b);
/* The first axis is the batch's rows. The scope picks the stream, so give each draw its own. */
TH_API th_value th_random(th_graph *g, th_shape shape);

/* The int32 inputs behind th_random: {seed, step}, and each row's place in the global batch. */
#define TH_RANDOM_KEY_INPUT "random/key"
#define TH_RANDOM_ROWS_INPUT "random/rows"
/* In its place where the first axis is packed tokens: a number for each one's row and position. */
#define TH_RANDOM_TOKENS_INPUT "random/tokens"

/* ---- Shorthands */

TH_API th_value th_sub(th_graph *g, th_value a, th_value b);
TH_API th_value th_scale(th_graph *g, th_value x, double factor);
TH_API th_value th_shift(th_graph *g, th_value x, double term);
TH_API th_value th_sum_all(th_graph *g, th_value x); /* a scalar */
/* Joins fp32 values whose shapes differ only along the axis. */
TH_API th_value th_concatenate(th_graph *g, const th_value *parts, int count, int axis);
TH_API th_value th_zeros(th_graph *g, th_shape shape);
/* int ids[...] -> [..., count] */
TH_API th_value th_one_hot(th_graph *g, th_value ids, int64_t count);

#endif
