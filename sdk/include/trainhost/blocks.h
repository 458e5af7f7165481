/* The layers that transformers are made of. Each makes its own weights, in a scope of its name, and
 * works on padded, packed and decoded tokens alike. */
#ifndef TRAINHOST_BLOCKS_H
#define TRAINHOST_BLOCKS_H

#include <trainhost/model.h>

/* ---- Small parts */

/* The weight "bias" in the present scope, or null unless it is wanted. */
TH_API th_value th_bias(th_graph *g, bool wanted, int64_t size);
TH_API th_value th_linear_layer(th_graph *g, const char *name, th_value x, int64_t out, bool biased,
                                th_initializer first);
/* In the scope "dropout". */
TH_API th_value th_dropout_layer(th_graph *g, th_value x, double rate);
/* th_scale, but x may be null, and a factor of 1 adds no node. */
TH_API th_value th_times(th_graph *g, th_value x, double factor);

typedef struct th_norm_spec {
    bool rms; /* RMSNorm, with no bias; else LayerNorm */
    double epsilon;
    bool decays;        /* weight decay applies to its gain */
    bool unbiased;      /* LayerNorm has no bias either */
    bool zero_centered; /* the gain is 1 + the weight, which starts at 0, as in Gemma */
    TH_RESERVED(4);
} th_norm_spec;

TH_API th_value th_norm_layer(th_graph *g, const char *name, th_norm_spec spec, th_value x);

/* Each int [sequences]: where a sequence starts among all the tokens, and how many it has. Unless
 * they are packed, its padding comes last, where the mask is 0. */
TH_API th_value th_sequence_starts(th_graph *g, const th_tokens *tokens);
TH_API th_value th_sequence_lengths(th_graph *g, const th_tokens *tokens);

/* ---- What a model remembers while it decodes. `name` names scratch state in the present scope. */

/* For a KV cache: stores x, [rows, tokens, ...], and returns all of it, [slots, length, ...]. Past
 * a row's last token, its slot holds what earlier contexts left there. */
TH_API th_value th_cache_tokens(th_graph *g, const th_tokens *tokens, const char *name, th_value x);
/* For a recurrent state, of the shape [rows, ...]: what each row's slot was last given, or zeros at
 * position 0. Padding must not change the state that is then stored. */
TH_API th_value th_load_recurrent(th_graph *g, const th_tokens *tokens, const char *name,
                                  th_shape shape);
TH_API void th_store_recurrent(th_graph *g, const th_tokens *tokens, const char *name, th_value x);

/* Fills an empty graph, whose job already has a decoding program with slots. It copies one slot's
 * context to another. Its inputs are int32 scalars: the two slots, and as TH_DECODE_POSITION the
 * number of tokens that the source has been fed, which only a KV cache asks for. */
TH_API void th_build_slot_copy(th_graph *g);
#define TH_DECODE_SOURCE "source_slot"
#define TH_DECODE_TARGET "target_slot"

/* ---- Activations, including those that have no op of their own */

/* Choices for a th_key. Hugging Face knows the first set by the same names. */
#define TH_COMMON_ACTIVATIONS                                                                      \
    "gelu|gelu_new|gelu_fast|quick_gelu|relu|relu6|leaky_relu|silu|swish|mish|tanh|sigmoid|linear"
#define TH_PLAIN_ACTIVATIONS TH_COMMON_ACTIVATIONS "|squared_gelu|squared_relu"
#define TH_GATED_ACTIVATIONS "swiglu|geglu|geglu_tanh|reglu|liglu"

/* A kind for th_activate, such as TH_RELU, and never 0. For a gated name, that of its gate. `gated`
 * may be null. */
TH_API uint32_t th_activation_named(const char *name, bool *gated);
TH_API th_value th_activate(th_graph *g, th_value x, uint32_t kind);

/* ---- Rotary positions (RoPE) */

typedef enum th_rotary_scaling {
    TH_LINEAR_SCALING,
    TH_LLAMA3_SCALING,
    TH_YARN_SCALING,
    TH_LONGROPE_SCALING
} th_rotary_scaling;

/* Only the first two are needed. */
typedef struct th_rotary {
    int64_t head_size;
    double theta;
    int64_t turned; /* how many of a head's elements rotate; 0 for all */
    double factor;  /* how far positions are stretched; 0 counts as 1 */
    /* Waves that turn fewer than `low` times in the original context are stretched by the factor,
     * and those that turn more than `high` times are kept. llama3 and YaRN blend the rest. */
    th_rotary_scaling scaling;
    double low, high, original_length;
    double extrapolation; /* YaRN: how far fast waves are kept */
    double amplitude;     /* YaRN and LongRoPE: the waves' height; 0 counts as 1 */
    /* LongRoPE stretches each pair by a factor of its own, [turned / 2]. The long ones are for all
     * of a sequence that is longer than the original context. A model that decodes with them sets
     * th_model_info's cache_valid_length. */
    const double *short_factors, *long_factors;
    TH_RESERVED(6);
} th_rotary;

/* The radians that a pair turns by at each position. `turned` and `factor` must be set. `factors`
 * are LongRoPE's short or long ones, or null. */
TH_API double th_rotary_frequency(const th_rotary *r, const double *factors, int64_t pair);

typedef struct th_angles {
    th_value cos, sin; /* [positions, head_size / 2]: those of one row, or of all the tokens */
} th_angles;

/* Make them once, for all the layers. */
TH_API th_angles th_rotary_angles(th_graph *g, const th_rotary *rotary, const th_tokens *tokens);

/* ---- The halves of a block. x: the shape of the ids, and then [hidden]. Their dropout applies
 * only if the tokens are for TH_TRAIN. */

typedef struct th_attention_spec {
    int64_t heads, head_size;
    int64_t key_groups; /* the heads of keys and values; 0 for as many as `heads` */
    double scale;       /* on the scores; 0 for 1 / sqrt(head_size) */
    bool causal;
    int64_t window; /* a query sees only keys less than this far away, on either side; 0 for all */
    bool projection_bias, output_bias;
    th_norm_spec head_norm;         /* on each head of queries and keys, if it has an epsilon */
    double dropout, output_dropout; /* on the probabilities, and on the result */
    /* The query's projection also gives a gate, after each head, and the result is multiplied by
     * its sigmoid. */
    bool gated;
    th_initializer first, output_first;
    /* These belong to one graph, and may be null. */
    th_angles angles;
    th_value slopes;    /* ALiBi's, [heads] */
    th_value key_count; /* th_sequence_lengths, if padding is to be hidden */
    /* A bias by relative position, with n buckets as in th_attention_options. It is either given,
     * as in T5, or made from embeddings of the buckets, as in DeBERTa's disentangled attention.
     * Those go through output_dropout, and through the layer's own projections of queries and keys.
     */
    th_value buckets;
    th_value bias;              /* [batch, heads, length, n]; packed sequences are a batch of 1 */
    th_value bucket_embeddings; /* [n, hidden] */
    double cap;                 /* a soft cap on the scores, as in th_attention_options */
    bool norm_across_heads;     /* head_norm is over all the heads at once, as in OLMo 2 */
    TH_RESERVED(11);
} th_attention_spec;

/* In the scope "attention": query, key, value and output. When decoding it keeps a KV cache. */
TH_API th_value th_attention_layer(th_graph *g, const th_attention_spec *spec,
                                   const th_tokens *tokens, th_value x);

typedef struct th_feed_forward_spec {
    int64_t width;
    uint32_t activation;
    bool gated, biased;
    double dropout; /* on the result */
    th_initializer first, output_first;
    double inner_dropout; /* before the last linear layer */
    TH_RESERVED(7);
} th_feed_forward_spec;

/* In the scope "ffn": up, any gate, and down. */
TH_API th_value th_feed_forward_layer(th_graph *g, const th_feed_forward_spec *spec,
                                      const th_tokens *tokens, th_value x);

#endif
