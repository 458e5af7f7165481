/* The factors on embeddings, scores and logits, and the maximal update parametrisation (muP), which
 * derives them, the first weights and the learning rates from a narrower base model's widths. */
#ifndef PLUGINS_MODELS_COMMON_MUP_H
#define PLUGINS_MODELS_COMMON_MUP_H

#include "keys.h"

/* clang-format off */
#define MUP_KEYS \
    {"attention_type", CHOICE, "scaled_dot_product", \
     "Whether scores are divided by sqrt(head size).", \
     .choices = "scaled_dot_product|dot_product"}, \
    {"mup_base_hidden_size", FACTOR, \
     .help = "Turns muP on: the hidden_size of the model that the rates were tuned on."}, \
    {"mup_base_filter_size", FACTOR, \
     .help = "The filter_size of muP's base model. It goes with mup_base_hidden_size."}, \
    {"embeddings_scale", FACTOR, "1", .help = "Multiplies the summed embeddings."}, \
    {"scale_qk_dot_by_d", SWITCH, \
     .help = "Scaled scores are divided by the head size, not its root. If unset, true with muP."}, \
    {"attention_logits_alpha", FACTOR, "1", .help = "Multiplies attention's scores."}, \
    {"output_logits_alpha", FACTOR, "1", .help = "With muP, multiplies the logits."}, \
    {"scale_output_logits_by_d", SWITCH, "true", \
     .help = "With muP, logits are divided by hidden_size over its base; if false, by the root."}, \
    {"mup_scales_initializers", TH_BOOL, 0, "true", \
     .help = "If false, muP leaves the initializers as they are."}
/* clang-format on */

/* Those that an export folds into the weights. */
#define MUP_FOLDED                                                                                 \
    "attention_type|mup_base_hidden_size|mup_base_filter_size|embeddings_scale|scale_qk_dot_by_d|" \
    "attention_logits_alpha|output_logits_alpha|scale_output_logits_by_d"

struct mup {
    bool on;
    double hidden, filter; /* each width over its base; 1 without muP */
    double embeddings, scores, logits;
};

/* Logs what it finds. A model without `scales_logits` keeps a factor of 1 on them. */
struct mup mup_read(const th_host *host, const th_config *params, int64_t head_size,
                    bool scales_logits, th_error *error);
void mup_narrow(const struct mup *mup, int64_t layers, th_attention_spec *attention,
                th_feed_forward_spec *ffn);

/* What their class, which divides scores by sqrt(head size), needs on the queries. */
double query_fold(const struct mup *mup, int64_t head_size);

#endif
