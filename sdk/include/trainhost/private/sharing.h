/* Data parallelism in the update: summing gradients over the processes, and sharding the
 * optimizer's state among them (ZeRO). */
#ifndef TRAINHOST_PRIVATE_SHARING_H
#define TRAINHOST_PRIVATE_SHARING_H

#include <trainhost/passes.h>

typedef enum th_sharding {
    TH_UNSHARDED,    /* every process updates every weight */
    TH_SHARD_ROWS,   /* each updates its shard of every weight's rows */
    TH_SHARD_TENSORS /* each weight has an owner, which updates all of it */
} th_sharding;

typedef struct th_sharing {
    int rank, count;
    th_sharding sharding;
    bool keeps_blocks; /* shards of rows start at quantised blocks, in weights of whole blocks */
} th_sharing;

#define TH_ALONE ((th_sharing){0, 1, TH_UNSHARDED})

/* This process's part of the update. */
typedef struct th_shards {
    th_gradients
        own; /* its shard of each weight and gradient; a weight that another owns is null */
    const th_partition *partitions; /* by weight: that of its optimizer state */
} th_shards;

/* ---- passes/shard.c */

/* Sums the gradients over the processes, in buckets, each as early as the backward pass has it. */
th_shards shard_gradients(th_graph *g, th_gradients gradients, th_sharing sharing);
/* From a sum over this process's shards of the gradients, to the sum over all of them. */
th_value sum_over_shards(th_graph *g, th_value sum, th_sharing sharing);
/* Assigns the weights of `gradients`, given the shards with their weights' new values. */
void assign_shards(th_graph *g, th_gradients gradients, th_shards shards, th_sharing sharing);

#endif
