/* The layers and keys that transformers share. Each layer has a scope of its name. */
#ifndef PLUGINS_MODELS_COMMON_PARTS_H
#define PLUGINS_MODELS_COMMON_PARTS_H

#include <trainhost/model.h>

/* The types and flags of a th_key. */
#define SIZE TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_IDENTITY
#define SWITCH TH_BOOL, TH_KEY_IDENTITY
#define CHOICE TH_STRING, TH_KEY_IDENTITY
#define FACTOR TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_IDENTITY
#define RATE TH_NUMBER, TH_KEY_BELOW_ONE

enum { MAX_SIZE = 1 << 24 }; /* ids and positions are exact in fp32 up to here */

/* For a th_family. */
#define SETTINGS(...) ((const th_setting *const[]){__VA_ARGS__, NULL})
#define MODULES(...) ((const th_module *const[]){__VA_ARGS__, NULL})
#define EMBEDDING (TH_MODULE_TABLE | TH_MODULE_BARE)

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

/* That of a fields' tokens: [rows, length], or [tokens, 1] if they are packed. */
th_shape token_shape(th_build request);
/* [..., heads * size] -> [batch, length, heads, size]. To attention, packed rows are one row. */
th_value split_heads(th_graph *g, th_build request, th_value x, int64_t heads);

#endif
