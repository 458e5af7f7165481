/* The update of a job with several processes: collectives, and shares of the optimizer. */
#ifndef TRAINHOST_PRIVATE_SHARING_H
#define TRAINHOST_PRIVATE_SHARING_H

#include <trainhost/passes.h>

typedef enum th_sharding {
    TH_UNSHARDED,    /* every process updates every weight */
    TH_SHARD_ROWS,   /* each updates its share of every weight's rows */
    TH_SHARD_TENSORS /* each weight has an owner, which updates all of it */
} th_sharding;

typedef struct th_sharing {
    int rank, count;
    th_sharding sharding;
} th_sharing;

#define TH_ALONE ((th_sharing){0, 1, TH_UNSHARDED})

/* Sums the gradients over the processes, in buckets, each as early as the backward pass has it. The
 * result has this process's share of each weight and gradient. A weight that another owns is null.
 */
TH_API th_gradients th_share_gradients(th_graph *g, th_gradients gradients, th_sharing sharing);
/* From a sum over this process's shares of the gradients, to the sum over all of them. */
TH_API th_value th_sum_shares(th_graph *g, th_value sum, th_sharing sharing);
/* Assigns the weights of `gradients`, given the shares with their weights' new values. */
TH_API void th_assign_shares(th_graph *g, th_gradients gradients, th_gradients shares,
                             th_sharing sharing);

#endif
