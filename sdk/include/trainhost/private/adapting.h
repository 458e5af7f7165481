/* Adding LoRA to a graph. It knows no model: it works on th_weight and th_linear as the model
 * calls them. */
#ifndef TRAINHOST_PRIVATE_ADAPTING_H
#define TRAINHOST_PRIVATE_ADAPTING_H

#include <trainhost/family.h>
#include <trainhost/graph.h>
#include <trainhost/lora.h>

/* The members of model.lora_params. */
TH_API const th_key th_lora_keys[];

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

#endif
