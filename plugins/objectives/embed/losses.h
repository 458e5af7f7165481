/* Losses over a whole batch of embeddings. Each comes with its gradient, since the batch's
 * micro-batches may be differentiated in other programs. */
#ifndef PLUGINS_OBJECTIVES_EMBED_LOSSES_H
#define PLUGINS_OBJECTIVES_EMBED_LOSSES_H

#include <trainhost/graph.h>

/* A text's hash comes in this many parts, each exact in fp32. */
enum { HASH_PARTS = 2 };

struct batch {
    th_value vectors; /* [rows, texts, size] */
    th_value hashes;  /* [rows, texts, HASH_PARTS] */
    th_value present; /* [rows, texts]: 0 for a text that takes no part in the loss */
    th_value weights; /* [rows]: 0 for a row that has no loss */
    th_value scores;  /* [rows] */
};

struct loss {
    th_value losses;   /* [rows, 1]; the batch's loss is their sum over that of the weights */
    th_value correct;  /* [rows, 1]: the positive ranks first. Zeros for scored pairs. */
    th_value gradient; /* of the sum of the losses, in the shape of the vectors */
};

/* MultipleNegativesRankingLoss. `symmetric` adds the loss of finding each positive's anchor. */
struct loss ranking_loss(th_graph *g, struct batch batch, double scale, bool symmetric);
/* CoSENTLoss. */
struct loss cosent_loss(th_graph *g, struct batch batch, double scale);

/* Gives each passage the vector of the batch's first that has the same text. */
th_value share_repeated_passages(th_graph *g, struct batch batch);

#endif
