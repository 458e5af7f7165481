/* LoRA: a model's weights are frozen, and chosen linear layers learn a low-rank change.
 *     y = x weight' + bias + (alpha / r) dropout(x) A' B'
 * It is a pass over a built graph, so a model knows nothing of it. */
#ifndef TRAINHOST_LORA_H
#define TRAINHOST_LORA_H

#include <trainhost/family.h>
#include <trainhost/graph.h>

/* The adapters of the layer whose weight is "model/X/weight" are "model/X/lora_a" [r, in] and
 * "model/X/lora_b" [out, r]. Layers that are one module in the family share the first one's A.
 * Those of a grouped linear layer have a first axis of experts. */
#define TH_LORA_A "lora_a"
#define TH_LORA_B "lora_b"
/* With use_dora, [out]: the length of each row of the merged weight. */
#define TH_LORA_MAGNITUDE "lora_magnitude"
/* [tokens, hidden]: what is added to the rows of the trainable tokens. */
#define TH_LORA_ROWS "lora_rows"

/* The layers that have a row for each token. The embedding's adapters are those of a linear layer
 * with its weight, [vocabulary, hidden], so its B is the transpose of PEFT's lora_embedding_A. Its
 * magnitudes are those of the columns. Where the two are tied, each still has its own adapters, but
 * the embedding's TH_LORA_ROWS serve both. */
#define TH_EMBEDDING_LAYER "embedding/tokens"
#define TH_OUTPUT_LAYER "head"
#define TH_EMBEDDING_WEIGHT "model/" TH_EMBEDDING_LAYER
#define TH_OUTPUT_WEIGHT "model/" TH_OUTPUT_LAYER "/weight"

TH_API bool th_is_adapter(const th_state *state);

/* alpha / r, or with use_rslora alpha / sqrt(r), from model.lora_params. */
TH_API double th_lora_scale(const th_config *params);

/* The members of model.lora_params. */
TH_API const th_key th_lora_keys[];

typedef struct th_lora {
    const th_config *params; /* checked against th_lora_keys */
    const th_family *family; /* gives PEFT's names to the layers, and names task heads; or null */
    bool training;           /* there is dropout */
    const char *scope;       /* where the model was built; null or "" for the whole graph */
    const char *head;        /* one more scope that is trained whole; or null */
    /* The model's output_weight, if its task has an output layer over the vocabulary; or null. */
    const char *output_weight;
    TH_RESERVED(7);
} th_lora;

/* Freezes the scope's weights, but for task heads, and adds adapters to the th_linear layers that
 * the params choose. A target that matches no layer is refused. Call it as passes.h says of
 * th_freeze, and after any th_freeze, whose weights it leaves alone. Values stay valid. */
TH_API th_status th_add_adapters(th_graph *g, th_lora lora, th_error *error);

/* While this is off, the layers that are built will get no adapters. A model that is built a second
 * time so, in the same scope, is the base model on the same weights: DPO's reference. */
TH_API void th_use_adapters(th_graph *g, bool on);

#endif
