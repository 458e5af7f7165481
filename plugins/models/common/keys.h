/* The keys that the transformers share, as rows for a table of th_key. */
#ifndef PLUGINS_MODELS_COMMON_KEYS_H
#define PLUGINS_MODELS_COMMON_KEYS_H

#include <trainhost/blocks.h>

enum { MAX_SIZE = 1 << 24 }; /* ids and positions are exact in fp32 up to here */
enum { MAX_LAYERS = 4096 };

/* A row's types and flags. */
#define SIZE TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_IDENTITY
#define SWITCH TH_BOOL, TH_KEY_IDENTITY
#define CHOICE TH_STRING, TH_KEY_IDENTITY
#define FACTOR TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_IDENTITY
#define RATE TH_NUMBER, TH_KEY_BELOW_ONE

/* clang-format off */
#define SHAPE_KEYS(vocabulary, positions) \
    {"vocab_size", SIZE | TH_KEY_FINE_TUNABLE, vocabulary, \
     "If unset, the tokenizer's where the data has one.", .maximum = MAX_SIZE}, \
    {"max_position_embeddings", SIZE | TH_KEY_ADJUSTABLE, positions, "The longest sequence.", \
     .maximum = MAX_SIZE}, \
    {"hidden_size", SIZE, "768", "The width.", .maximum = MAX_SIZE}, \
    {"num_hidden_layers", SIZE | TH_KEY_MAY_SHRINK, "12", "The blocks.", .maximum = MAX_LAYERS}, \
    {"num_heads", SIZE, "12", "Attention's heads, which must divide its width.", \
     .maximum = MAX_SIZE}, \
    {"filter_size", SIZE, "3072", "The width inside the feed-forward layer.", .maximum = MAX_SIZE}

#define TRANSFORMER_KEYS \
    {"layer_norm_epsilon", TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_CHANGES_OUTPUT, "1e-5", \
     .help = "Added to the variance in a norm."}, \
    {"use_projection_bias_in_attention", SWITCH, "true", \
     .help = "Biases for query, key and value."}, \
    {"use_ffn_bias_in_attention", SWITCH, "true", .help = "A bias for attention's output."}, \
    {"attention_softmax_fp32", TH_BOOL, .help = "No effect: the softmax is always in fp32."}, \
    {"compute_eval_metrics", TH_BOOL, .help = "No effect: metrics are always computed."}, \
    {"initializer_range", TH_NUMBER, TH_KEY_POSITIVE, "0.02", \
     .help = "The deviation of the truncated normal that weights start from."}
/* clang-format on */

#endif
