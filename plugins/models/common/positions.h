/* How a transformer tells positions apart: by adding to the embeddings, or inside attention. */
#ifndef PLUGINS_MODELS_COMMON_POSITIONS_H
#define PLUGINS_MODELS_COMMON_POSITIONS_H

#include "keys.h"
#include "rotary.h"

/* clang-format off */
#define POSITION_KEYS \
    {"position_embedding_type", TH_STRING | TH_NULL, TH_KEY_IDENTITY, "learned", \
     "fixed is sines and cosines; null is none.", .choices = "learned|fixed|rotary|alibi|none"}, \
    {"rotary_dim", SIZE, .help = "How much of each head rotates; all of it if unset."}, \
    {"rope_theta", FACTOR | TH_KEY_ADJUSTABLE, "10000", \
     .help = "The base of the rotary frequencies."}, \
    {"pos_scaling_type", CHOICE | TH_KEY_ADJUSTABLE, "linear", \
     "How rotary positions are stretched.", .choices = "linear|llama3|yarn|longrope"}, \
    {"pos_scaling_factor", FACTOR | TH_KEY_ADJUSTABLE, "1", \
     .help = "How far rotary positions are stretched. It also divides ALiBi's slopes."}, \
    {"pos_scaling_extra_args", TH_MAP, TH_KEY_IDENTITY | TH_KEY_ADJUSTABLE, \
     .help = "For llama3, yarn and longrope scaling.", .members = rotary_scaling_keys}
/* clang-format on */

enum position_kind { LEARNED, FIXED, ROTARY, ALIBI, NO_POSITIONS };

struct positions {
    enum position_kind kind;
    int64_t count; /* the rows of a learned table */
    int64_t heads;
    double stretch;
    th_rotary rotary;
    double *factors; /* LongRoPE's, or null. Free it, even if reading has failed. */
};

/* Warns of the rotary keys if positions are of another kind. */
void positions_read(const th_host *host, const th_config *params, int64_t heads, int64_t head_size,
                    struct positions *positions, th_error *error);

/* Adds learned or fixed ones to x: [..., length, hidden]. `places` is int, broadcasts to x's
 * tokens, and for fixed ones is below `length`. */
th_value add_positions(th_graph *g, const struct positions *is, th_value x, th_value places,
                       int64_t length, th_initializer first);

/* Gives the attention layers of one graph their rotary angles or ALiBi slopes, if they have any. */
void add_distances(th_graph *g, const struct positions *is, const th_tokens *tokens,
                   th_attention_spec *attention);

#endif
