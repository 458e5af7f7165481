/* LoRA: a model's weights are frozen, and chosen linear layers learn a low-rank change.
 *     y = x weight' + bias + (alpha / r) dropout(x) A' B'
 * It knows no model: it works on th_weight and th_linear as the model calls them. */
#ifndef TRAINHOST_LORA_H
#define TRAINHOST_LORA_H

#include <trainhost/family.h>
#include <trainhost/graph.h>

/* The members of model.lora_params. */
TH_API const th_key th_lora_keys[];

/* The adapters of the layer whose weight is "model/X/weight" are "model/X/lora_a" [r, in] and
 * "model/X/lora_b" [out, r]. Layers that are one module in the family share the first one's A. */
#define TH_LORA_A "lora_a"
#define TH_LORA_B "lora_b"

TH_API bool th_is_adapter(const th_state *state);

typedef struct th_lora {
    const th_config *params; /* checked against th_lora_keys */
    const th_family *family; /* gives PEFT's names to the layers; or null */
    bool training;           /* there is dropout */
    th_type frozen_type;     /* of matrices; they are widened at each use */
} th_lora;

/* Call on an empty graph, before the model builds it. */
TH_API void th_lora_begin(th_graph *g, th_lora lora);
/* Call after that. Refuses a target that matched no layer. */
TH_API th_status th_lora_end(th_graph *g, th_error *error);

/* alpha / r */
TH_API double th_lora_scale(const th_config *params);

#endif
