/* Linear attention by the gated delta rule (Gated DeltaNet), as in Qwen3.5's hybrid layers. */
#ifndef PLUGINS_MODELS_GPT_LINEAR_ATTENTION_H
#define PLUGINS_MODELS_GPT_LINEAR_ATTENTION_H

#include "../common/keys.h"

#include <trainhost/blocks.h>

struct linear_attention {
    int64_t key_heads, key_size, value_heads, value_size;
    int64_t taps; /* of the convolution */
    th_norm_spec norm;
    double output_dropout;
    th_initializer first, output_first;
};

/* clang-format off */
#define LINEAR_ATTENTION_KEYS \
    {"linear_num_key_heads", SIZE, \
     .help = "In linear_attention layers, the heads of queries and keys; num_heads if unset.", \
     .maximum = 1 << 12}, \
    {"linear_num_value_heads", SIZE, \
     .help = "Their heads of values: a multiple of linear_num_key_heads, and that if unset.", \
     .maximum = 1 << 12}, \
    {"linear_key_head_dim", SIZE, \
     .help = "The size of such a query or key; that of attention's heads if unset.", \
     .maximum = 1 << 12}, \
    {"linear_value_head_dim", SIZE, \
     .help = "The size of such a value; linear_key_head_dim if unset.", .maximum = 1 << 12}, \
    {"linear_conv_kernel_dim", SIZE, \
     .help = "How many tokens their causal convolution spans; 4 if unset.", .maximum = 64}
/* clang-format on */

/* After attention, its initializers and the layers' types have been read. */
void read_linear_attention(const th_config *params, th_model *m, th_error *error);

/* In the scope "linear_attention". When decoding it keeps a state of a fixed size. */
th_value linear_attention_layer(th_graph *g, const struct linear_attention *spec,
                                const th_tokens *tokens, th_value x);

#endif
