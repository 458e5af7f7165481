/* Rewriting a finished program, or a forward graph: finding a value's writer and readers, and
 * replacing, inserting and dropping nodes. Freezing, LoRA, fusion and the precision pass are
 * written on this, and a plugin's own pass can be too.
 *
 * Once memory has run out, or the graph has failed, edits do nothing and walks end, so a pass need
 * not check. */
#ifndef TRAINHOST_REWRITE_H
#define TRAINHOST_REWRITE_H

#include <trainhost/arena.h>
#include <trainhost/graph.h>

typedef struct th_rewriter th_rewriter;
typedef th_status th_pass(th_rewriter *r, void *context, th_error *error);

/* Runs a pass on a private copy, and puts the result in the arena. That shares what did not change
 * with the original, which must outlive it. It has every input port, and only the buffers that its
 * nodes use, so their numbers may change. Fails if the pass leaves a buffer with two writers, or a
 * node that reads a value before it is written or after it is overwritten. `result` is null for a
 * pass that only looks, or only extracts. */
TH_API th_status th_rewrite_program(const th_program *program, th_pass *pass, void *context,
                                    th_arena *arena, const th_program **result, th_error *error);

/* Runs a pass on a graph, in place and before th_differentiate, which then takes in what the pass
 * has added. Its faults, and those above, fail the graph. Values from before the pass stay valid if
 * they keep a writer. New states take their places among the graph's own, in order of first use. */
TH_API void th_rewrite_graph(th_graph *g, th_pass *pass, void *context);

/* ---- Whole jobs */

/* A job with the same states, settings and workload, and no programs. Null if memory has run out.
 * Free it with th_job_destroy, before the original. */
TH_API th_job *th_job_derive(const th_job *job);
/* Adds a state, or replaces the one of that name. Returns its number, or -1 without memory. */
TH_API int th_job_put_state(th_job *job, const th_state *state);
/* Runs a pass on each program of `from`, and adds the results to `to`, a job derived from it. */
TH_API th_status th_rewrite_job(const th_job *from, th_pass *pass, void *context, th_job *to,
                                th_error *error);

/* ---- Looking. A node that a rewriter returns is a handle: it stays valid through every edit and
 * shows the node as it now is. Only handles may be passed as `node`. */

/* The program as it was, or null for a graph. Its buffers keep their numbers during the pass, and
 * new ones follow. */
TH_API const th_program *th_original_program(const th_rewriter *r);
/* For the pass's own tables. It is freed when the pass ends. */
TH_API th_arena *th_pass_arena(th_rewriter *r);

/* Null at the end. A walk may go on from a node that has been dropped. */
TH_API const th_node *th_first_node(const th_rewriter *r);
TH_API const th_node *th_last_node(const th_rewriter *r);
TH_API const th_node *th_next_node(const th_rewriter *r, const th_node *node);
TH_API const th_node *th_previous_node(const th_rewriter *r, const th_node *node);
/* The node's number in the original. An inserted node has that of the node that it was put by. */
TH_API int th_node_place(const th_node *node);

/* These look at a value's buffer, so all views of one buffer get the same answers. */

TH_API const th_buffer *th_buffer_of(const th_rewriter *r, th_value x);
/* Null for an input, a constant or a state's old value. */
TH_API const th_node *th_writer_of(const th_rewriter *r, th_value x);
/* A node counts once for each of its inputs that views the buffer. The readers are in program
 * order, except that an edited node moves to the end of the list. */
TH_API int th_reader_count(const th_rewriter *r, th_value x);
TH_API const th_node *th_reader_of(const th_rewriter *r, th_value x, int index);
/* Null unless it is a constant. */
TH_API const void *th_constant_data(const th_rewriter *r, th_value x);

/* Whether two buffers are one state: its old and new values are two buffers in one place. */
static inline bool th_same_state(const th_buffer *a, const th_buffer *b)
{
    return a->space == TH_STATE && b->space == TH_STATE && a->position == b->position;
}

/* Whether `node` would give the same result just before `later`: nothing between the two reads its
 * outputs or overwrites a state that it reads or writes. */
TH_API bool th_can_delay(const th_rewriter *r, const th_node *node, const th_node *later);

/* ---- Values. They live until the pass ends, or as long as the graph. */

/* Dense, each in a new buffer. */
TH_API th_value th_new_temporary(th_rewriter *r, th_type type, th_shape shape);
TH_API th_value th_new_constant(th_rewriter *r, th_type type, th_shape shape, const void *data);
/* With a port at the end of the output block. In a graph, call th_output. */
TH_API th_value th_new_output(th_rewriter *r, const char *name, th_type type, th_shape shape);

/* All of x's buffer, as a vector. */
TH_API th_value th_whole_buffer(th_rewriter *r, th_value x);
/* The shape, strides and offset of x, over the buffer of `storage` and in its type. */
TH_API th_value th_same_view(th_rewriter *r, th_value x, th_value storage);

/* ---- Editing. `with` is copied. In a program so are its values, which may be on the stack; in a
 * graph they must be the graph's own. If its scope is null, it gets the scope, phase, source and
 * random stream of `node`. */

TH_API void th_replace_node(th_rewriter *r, const th_node *node, th_node with);
TH_API const th_node *th_insert_before(th_rewriter *r, const th_node *node, th_node with);
TH_API const th_node *th_insert_after(th_rewriter *r, const th_node *node, th_node with);
TH_API void th_drop_node(th_rewriter *r, const th_node *node);
/* Drops the nodes that no output and no state needs. */
TH_API void th_drop_unused_nodes(th_rewriter *r);

/* Makes every reader of x's buffer read the same view of `storage` instead. */
TH_API void th_redirect_readers(th_rewriter *r, th_value x, th_value storage);
/* Changes the type, and so the size, of a temporary or a state, for its writer and all readers.
 * In a program, change a state's type in the job too. In a graph it takes only a frozen weight, and
 * changes the job itself; then give the readers that need fp32 a th_copy. */
TH_API void th_retype_buffer(th_rewriter *r, th_value x, th_type type);
/* Moves x's buffer to TH_TEMPORARY, or to TH_STATE with that state's number. An output loses its
 * port. Not for a graph. */
TH_API void th_move_buffer(th_rewriter *r, th_value x, th_space space, int state);

/* The nodes from `first` to `last` as a program of their own, in the arena. It has only the ports
 * that they use, at their old offsets. It fails as th_rewrite_program does. Not for a graph. */
TH_API th_status th_extract_program(th_rewriter *r, const th_node *first, const th_node *last,
                                    th_arena *arena, const th_program **result, th_error *error);

/* ---- In a graph only */

/* Returns the graph. What the builder adds from now on goes just before `node`, in this whole
 * scope, or in the node's if that is null. Until the first call, it goes at the end. */
TH_API th_graph *th_build_before(th_rewriter *r, const th_node *node, const char *scope);

/* What th_linear notes of its node. */
typedef struct th_layer {
    th_value input;     /* before its leading axes became rows; null if the node is not a layer */
    bool takes_adapter; /* false after th_freeze, and under th_use_adapters(g, false) */
    /* In place of `input`: the x of th_logits and th_output_loss, or the ids of th_embed. */
    th_value table_input;
    int64_t padding; /* th_embed's */
    TH_RESERVED(2);
} th_layer;

TH_API th_layer th_layer_of(const th_rewriter *r, const th_node *node);
/* The note goes with the node's output, so a linear node with a new output needs it again. */
TH_API void th_set_layer(th_rewriter *r, const th_node *node, th_layer layer);

/* The job's weight of this number gets no gradient or optimizer state. Does nothing if the graph
 * lacks it. Fails the graph if it is assigned, or if an earlier program has it unfrozen. */
TH_API void th_freeze_weight(th_rewriter *r, int state, bool takes_adapter);

#endif
