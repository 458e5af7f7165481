/* A decoder-only transformer, as the Model Zoo's gpt2, gpt3 and llama define it. */
#ifndef PLUGINS_MODELS_GPT_GPT_H
#define PLUGINS_MODELS_GPT_GPT_H

#include "../common/mup.h"
#include "../common/positions.h"
#include "linear_attention.h"

#include <trainhost/experts.h>

enum layer_type { FULL_ATTENTION, SLIDING_ATTENTION, LINEAR_ATTENTION };

/* What may differ from layer to layer. */
struct layer {
    enum layer_type type;
    bool rotates;
};

/* Where a block has its norms, and how its two branches join the residual stream. */
struct wiring {
    bool norm_before, norm_after; /* each branch */
    bool parallel;                /* both branches read the block's input */
    bool one_norm;                /* and through the same norm */
    double residual;              /* multiplies each branch */
};

struct th_model {
    int64_t vocabulary, hidden, layers;
    int64_t padding; /* a token, or -1 */
    struct positions positions;
    bool documents; /* a row holds several, which do not see each other */
    struct mup mup;
    th_rate_group rate_groups[6];
    bool tied, embedding_norm, output_bias;
    double embedding_dropout;
    double logits_divisor, logits_cap;
    struct wiring wiring;
    const th_config *layer_types, *rope_layers; /* lists that repeat over the layers, or null */
    double local_theta;                         /* of the sliding layers' RoPE, or 0 */
    th_norm_spec norm;
    th_attention_spec attention;
    struct linear_attention linear_attention;
    th_feed_forward_spec ffn;
    const th_config *moe; /* moe_params, or null */
    th_experts_spec experts;
    th_balance_spec balance;
    th_initializer embedding_first, head_first;
};

/* ---- experts.c */

extern const th_key moe_keys[];

/* After the feed-forward layer has been read, with its initializers. */
void read_experts(const th_config *params, th_model *m, th_error *error);
bool has_experts(const th_model *m, int layer);
int count_expert_layers(const th_model *m);

/* ---- layers.c */

/* clang-format off */
#define LAYER_KEYS \
    {"layer_types", TH_STRING | TH_LIST, TH_KEY_IDENTITY, \
     .help = "Each layer's kind; a shorter list repeats. If unset, a window applies to all.", \
     .choices = "full_attention|sliding_attention|linear_attention"}, \
    {"no_rope_layers", TH_INTEGER | TH_LIST, TH_KEY_IDENTITY | TH_KEY_NOT_NEGATIVE, \
     .help = "As in transformers, 1 for a layer with RoPE and 0 for one without; it repeats.", \
     .maximum = 1}, \
    {"rope_local_base_freq", FACTOR | TH_KEY_ADJUSTABLE, \
     .help = "The rope_theta of the sliding layers, whose positions are then not stretched."}, \
    {"norm_first_sandwich", SWITCH, "false", \
     .help = "Attention and the feed-forward layer have a norm after them too, as in Gemma."}, \
    {"norm_after", SWITCH, "false", \
     .help = "They have a norm only after them, before the residual sum, as in OLMo 2."}, \
    {"use_parallel_residual", SWITCH, "false", \
     .help = "Both read the block's input, as in GPT-NeoX."}, \
    {"use_untied_layer_norm", SWITCH, "true", \
     .help = "With use_parallel_residual, each has its own norm; if false they share one."}, \
    {"residual_multiplier", FACTOR, "1", \
     .help = "Multiplies the output of each, before the residual sum."}
/* clang-format on */

/* After attention and the positions have been read. */
void read_layers(const th_config *params, th_model *m, th_error *error);
struct layer layer_of(const th_model *m, int number);
bool lists_type(const th_config *layer_types, enum layer_type type);

/* ---- graph.c */

th_value gpt_forward(const th_model *m, th_graph *g, const th_tokens *given);
th_output_layer gpt_output_layer(const th_model *m, th_graph *g, th_value hidden);

/* ---- families/ */

extern const th_family *const gpt_families[];
/* The one that a model from scratch exports as, if any can express it. */
const th_family *nearest_family(const th_model *m, const th_config *params);

/* ---- presets.c */

extern const th_preset gpt_presets[];

/* ---- aliases.c */

extern const th_alias gpt_aliases[];

#endif
