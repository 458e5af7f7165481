/* The layers that transformers share. Each layer has a scope of its name. */
#ifndef PLUGINS_MODELS_COMMON_PARTS_H
#define PLUGINS_MODELS_COMMON_PARTS_H

#include <trainhost/model.h>

enum { MAX_SIZE = 1 << 24 }; /* ids and positions are exact in fp32 up to here */

struct norm {
    bool rms;
    double epsilon;
    bool decays; /* weight decay applies to its gain */
};

/* Null unless it is wanted. */
th_value bias(th_graph *g, bool wanted, int64_t size);
th_value linear(th_graph *g, const char *name, th_value x, int64_t out, bool biased,
                th_initializer first);
th_value normalise(th_graph *g, struct norm how, const char *name, th_value x);
th_value dropout(th_graph *g, th_value x, double rate);
/* x may be null. A factor of 1 adds no node. */
th_value times(th_graph *g, th_value x, double factor);

/* That of a field of tokens: [rows, length], or [tokens, 1] if they are packed. */
th_shape token_shape(th_build request);
/* [..., heads * size] -> [batch, length, heads, size]. To attention, packed rows are one row. */
th_value split_heads(th_graph *g, th_build request, th_value x, int64_t heads);

/* An output layer. The bias may be null. */
struct head {
    th_value weight, bias;
};

/* The cross-entropy of the tokens that the field `mask` picks: their sum, times `weight`, over the
 * sum of the field `mean_over`. */
struct token_loss {
    const char *mask, *mean_over;
    double weight;
};

/* Adds that loss, and to an evaluation its accuracy and perplexity. Returns each token's weight in
 * a training, and else null. x: [..., hidden]; labels: [...] */
th_value add_token_loss(th_graph *g, th_purpose purpose, struct token_loss loss, th_value x,
                        struct head head, th_value labels);

#endif
