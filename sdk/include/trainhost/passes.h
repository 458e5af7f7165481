/* From a forward graph to a program that a backend can run. */
#ifndef TRAINHOST_PASSES_H
#define TRAINHOST_PASSES_H

#include <trainhost/graph.h>

/* ---- Before th_differentiate. These act on what the graph holds so far, so call them once the
 * models are built, and in the same way on each graph of a job, with no other graph open. A scope
 * takes in those inside it, and "" is the whole graph. lora.h has one more. */

/* Freezes the scope's weights: they get no gradient, optimizer state or adapter. The backward pass
 * then skips whatever depends on frozen weights alone. Values stay valid. A scope with no weight
 * fails the graph. */
TH_API void th_freeze(th_graph *g, const char *scope);

/* Stores the scope's frozen fp32 matrices in a narrower type. TH_BF16 takes them all. TH_Q8 and
 * TH_NF4 take those of th_linear layers and of experts, so TH_BF16 may follow for the rest.
 * TH_F32 changes nothing. It comes last: those weights' values may not be used again. */
TH_API void th_store_frozen(th_graph *g, const char *scope, th_type type);
/* The same for the weights that `chosen` picks, in any scope. */
typedef bool th_state_filter(const void *context, const th_state *state);
TH_API void th_store_frozen_where(th_graph *g, th_type type, th_state_filter *chosen,
                                  const void *context);

/* ---- The backward pass */

typedef struct th_weight_gradient {
    const th_state *state;
    th_value weight;
    th_value gradient; /* zeros, if the loss does not depend on the weight */
} th_weight_gradient;

typedef struct th_gradients {
    int count;
    th_weight_gradient *items; /* belongs to the graph */
} th_gradients;

/* Adds the backward pass of the sum of the graph's th_loss terms. With `accumulate`, the gradients
 * are sums over the batch's micro-batches so far, kept in scratch state. */
TH_API th_gradients th_differentiate(th_graph *g, bool accumulate);

/* An fp32 scalar input that accumulating adds: 0 for a batch's first micro-batch, else 1. */
#define TH_CONTINUES_INPUT "accumulate/continues"

/* The next two come after th_differentiate, if there is one, and before the optimizer. Both drop
 * the nodes that no output, assignment or gradient needs, so no other value may be used again. */

/* The sum of th_node_cost's flops. Ask before th_recompute, which adds to it. */
TH_API double th_model_flops(th_graph *g, th_gradients gradients);

/* Makes the backward pass compute most forward values again, so that they need not be kept. That
 * takes less than one more forward pass, and changes no result. */
TH_API void th_recompute(th_graph *g, th_gradients gradients);

/* Says whether a backend runs a composite node itself. */
typedef bool th_claim_function(void *context, const th_node *node);

/* Lowers the composites that `claims` declines (all, if it is null), drops what nothing uses, and
 * adds the result to the graph's job as its next program. The graph is then spent. */
TH_API th_status th_finish_program(th_graph *g, const char *name, th_claim_function *claims,
                                   void *context, th_error *error);

/* Adds the lowering of one composite to the job, as its next program. The program's ports are the
 * node's operands that are not null, in order. */
TH_API th_status th_lower_alone(th_job *job, const th_node *node, th_error *error);

#endif
