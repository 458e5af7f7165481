/* The Model Zoo's activations. Those that have no op of their own are built from the others. */
#ifndef PLUGINS_MODELS_COMMON_ACTIVATIONS_H
#define PLUGINS_MODELS_COMMON_ACTIVATIONS_H

#include <trainhost/model.h>

/* For a th_key. Hugging Face knows the first by the same names. */
#define COMMON_ACTIVATIONS                                                                         \
    "gelu|gelu_new|gelu_fast|quick_gelu|relu|relu6|leaky_relu|silu|swish|mish|tanh|sigmoid|linear"
#define PLAIN_ACTIVATIONS COMMON_ACTIVATIONS "|squared_gelu|squared_relu"
#define GATED_ACTIVATIONS "swiglu|geglu|reglu|liglu"

/* TH_RELU, TH_GELU... or a kind of ours; never 0. For a gated one, that of its gate. `gated` may be
 * null. */
uint32_t activation_named(const char *name, bool *gated);
th_value activate(th_graph *g, th_value x, uint32_t kind);

#endif
