/* The inside of a graph, for the builder and the passes. */
#ifndef SDK_GRAPH_INTERNAL_H
#define SDK_GRAPH_INTERNAL_H

#include <trainhost/model.h>
#include <trainhost/passes.h>
#include <trainhost/rewrite.h>

enum view_kind { VIEW_NONE, VIEW_RESHAPE, VIEW_PERMUTE, VIEW_BROADCAST, VIEW_SLICE };

/* Where nodes are being added. A pass sets it to that of the node that it works on. */
struct context {
    const char *scope;
    th_phase phase;
    int32_t source; /* -1: each node is its own */
};

/* A th_value points at one of these. */
struct value {
    th_tensor tensor;
    int id; /* above those of all the values that it is made from */
    bool differentiable;
    const th_node *producer; /* if it is a node's output */
    enum view_kind view;     /* if it is a view of `base` */
    th_value base;
    th_shape order; /* a permutation's axes; a slice's axis and start */
    const char *scope;
    th_layer layer; /* if it is the output of a th_linear */
};

struct buffer {
    th_buffer public;
    const void *data; /* of a constant */
    th_value whole;
    float logit_cap; /* of an output layer's weight: see th_cap_logits */
};

struct port {
    th_port public;
    th_value value;
    th_value part; /* of an input for th_batch_sum: the micro-batch's own term */
};

struct state_use {
    th_value old, assigned;
    bool takes_no_adapter; /* th_freeze has frozen it */
};

struct th_graph {
    th_arena arena;
    th_job *job;
    th_error error;
    struct value poison;
    struct context context;
    struct outer_scope *outer;
    int32_t sources;
    th_value loss;
    int64_t packed_tokens;
    int64_t samples; /* of the micro-batch, if each has several sequences; else 0 */
    bool adapters_off, dropout_off;
    int first_new_state; /* the job had this many when the graph was made */
    /* During th_rewrite_graph, new nodes go to this and not into `nodes`. */
    void (*take_node)(th_rewriter *r, th_node *node);
    th_rewriter *rewriter;

    int node_count, value_count, buffer_count, input_count, output_count, state_count;
    th_node **nodes;
    struct value **values;
    struct buffer *buffers;
    struct port *inputs, *outputs;
    struct state_use *states; /* by the job's state number */
};

static inline const struct value *value_of(th_value value)
{
    return (const struct value *)value;
}

static inline bool graph_failed(const th_graph *g)
{
    return g->error.status != TH_OK || g->arena.failed;
}

static inline th_value graph_poison(const th_graph *g)
{
    return &g->poison.tensor;
}

/* Appends to one of the graph's arrays, unless memory has run out. */
#define GRAPH_APPEND(g, array, count, item)                                                        \
    do {                                                                                           \
        void *grown =                                                                              \
            th_arena_grow(&(g)->arena, (g)->array, (g)->count, sizeof(__typeof__(item)));          \
        if (grown) {                                                                               \
            (g)->array = grown;                                                                    \
            (g)->array[(g)->count++] = (item);                                                     \
        }                                                                                          \
    } while (0)

/* ---- job.c */

/* The number of the state with this name, added if it is new; -1 if memory has run out. */
int job_add_state(th_job *public, const th_state *state);
/* State `first + i` becomes the one that was number order[i]. False if memory has run out. */
bool job_reorder_states(th_job *public, int first, const int *order);
bool job_add_program(th_job *public, const th_program *program);
th_arena *job_arena(th_job *job);
/* Sets the partition of the job's states from number `first` on. */
void job_partition_states(th_job *job, int first, th_partition partition);
/* For a weight of a job with a part for each expert, of which a token uses `active`. */
void job_note_experts(const th_state *weight, int64_t active);
/* Records a state that another rank owns, for th_whole_states. False if memory has run out. */
bool job_add_remote_state(th_job *public, const th_state *state);

/* ---- graph.c */

/* Null once the graph has failed. */
struct value *graph_value(th_graph *g, th_tensor tensor);
bool graph_check_shape(th_graph *g, const char *what, th_type type, th_shape shape);
/* A dense value in a buffer of its own. */
th_value graph_buffer(th_graph *g, th_space space, th_type type, th_shape shape);
th_value graph_temporary(th_graph *g, th_shape shape);
/* Adds a node whose outputs are fresh from graph_buffer, and returns the first. */
th_value graph_node(th_graph *g, th_node node);
/* The same for a node in the graph's arena, which is not copied. */
void graph_adopt_node(th_graph *g, th_node *node);
/* Notes on the node's first output where it comes from, and whether it carries a gradient. */
void graph_set_producer(th_graph *g, const th_node *node);
/* A pass that reorders takes the nodes out, and lists those that it keeps again. */
th_node **graph_take_nodes(th_graph *g, int *count);
void graph_list_node(th_graph *g, th_node *node);
/* th_copy, without its checks. Views and states need it, and they lie below the ops. */
th_value graph_copy(th_graph *g, th_value x, th_type type);
/* Whether x is a dense slice: in order, but less than its buffer. */
bool graph_is_dense_part(const th_graph *g, th_value x);
/* Whether x is all of a temporary buffer, in order. */
bool graph_is_whole_temporary(const th_graph *g, th_value x);
/* Fails the graph unless x has the type. */
bool graph_expect(th_graph *g, const char *op, const char *operand, th_value x, th_type type);
/* Makes a negative axis count from the front. Fails the graph if x has no such axis. */
bool graph_find_axis(th_graph *g, const char *op, th_value x, int *axis);

/* ---- ports.c */

void graph_random_inputs(th_graph *g, int64_t rows, th_value *key, th_value *row_numbers);
th_value graph_row_numbers(th_graph *g, int64_t rows); /* the second of those alone */

/* ---- states.c */

/* The state of this name in the current scope. */
th_value graph_state(th_graph *g, const char *name, th_state wanted);

#endif
