/* Adding an adapter to one node. lora.c chooses the nodes. */
#ifndef SDK_PASSES_LORA_LAYERS_H
#define SDK_PASSES_LORA_LAYERS_H

#include "lora_names.h"

#include <trainhost/rewrite.h>

struct site {
    th_rewriter *r;
    const th_lora *lora;
    const th_node *node;
    const char *layer;
    const char *owner; /* the layer that holds its A, or its TH_LORA_ROWS */
    bool by_rows;      /* it trains some tokens' rows, and has no A and B */
};

/* What an adapter adds to a layer's x W':  gain (t u') + (gain - 1) (dropped W') */
struct change {
    th_value t, u;    /* [..., r], [out, r] */
    th_value gain;    /* DoRA's, [out]; or null */
    th_value dropped; /* x after DoRA's dropout; null if it is x itself */
};

/* ---- lora_layers.c */

void adapt_linear(const struct site *site);
void adapt_experts(const struct site *site);
void adapt_embedding(const struct site *site);
/* Builds the change of a linear or output_loss node, just before it. */
struct change build_change(const struct site *site, th_value x);

/* ---- lora_loss.c */

void adapt_output_loss(const struct site *site);

#endif
