/* LoRA: a model's weights are frozen, and chosen linear layers learn a low-rank change.
 *     y = x weight' + bias + (alpha / r) dropout(x) A' B'
 * This is what a format needs to know of it. */
#ifndef TRAINHOST_LORA_H
#define TRAINHOST_LORA_H

#include <trainhost/program.h>

/* The adapters of the layer whose weight is "model/X/weight" are "model/X/lora_a" [r, in] and
 * "model/X/lora_b" [out, r]. Layers that are one module in the family share the first one's A. */
#define TH_LORA_A "lora_a"
#define TH_LORA_B "lora_b"

TH_API bool th_is_adapter(const th_state *state);

/* alpha / r, from model.lora_params. */
TH_API double th_lora_scale(const th_config *params);

#endif
