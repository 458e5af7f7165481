/* What llama.cpp computes under each of its architectures' names, and what it calls the tensors. */
#ifndef PLUGINS_FORMATS_GGUF_ARCHITECTURES_H
#define PLUGINS_FORMATS_GGUF_ARCHITECTURES_H

#include <trainhost/base.h>

/* What an architecture has or takes. */
enum {
    QKV_BIAS = 1 << 0,
    OUTPUT_BIAS = 1 << 1,
    FFN_BIAS = 1 << 2,
    ALL_BIASES = QKV_BIAS | OUTPUT_BIAS | FFN_BIAS,
    NEEDS_BIASES = 1 << 3, /* so a model without them gets zeros */
    NEEDS_HEAD = 1 << 4,   /* the token table cannot serve as the output layer */
    TIED_HEAD = 1 << 5,    /* it always does */
    FREE_HEAD_SIZE = 1 << 6,

    ROPE_HALVES = 1 << 7, /* it pairs the two halves of a head, where we pair neighbours */
    PARTIAL_ROPE = 1 << 8,
    ROPE_FREQS = 1 << 9,  /* a tensor may stretch each pair by a factor of its own */
    LONGROPE = 1 << 10,   /* or two may: for short contexts and for long ones */
    LOCAL_ROPE = 1 << 11, /* the sliding layers have a base of their own, and are not stretched */

    SCALED_EMBEDDINGS = 1 << 12, /* by sqrt(hidden) */
    MULTIPLIERS = 1 << 13,       /* Granite's four keys */
    ATTENTION_CAP = 1 << 14,     /* both soft caps, which cannot be turned off */
    PARALLEL_RESIDUAL = 1 << 15,
    EXPERTS = 1 << 16, /* in every layer, with normalised weights */
    SHARED_EXPERT = 1 << 17,
    LINEAR_ATTENTION = 1 << 18,
    ENCODER = 1 << 19,
    OLLAMA_ENGINE = 1 << 20, /* Ollama runs it with code of its own, not with llama.cpp */
    NEEDS_WINDOW = 1 << 21   /* so a model without one gets one as long as its context */
};

/* How a module's weight and bias become theirs. */
enum {
    JOINED = 1 << 0,     /* its rows follow those of the module before it, in the same tensor */
    BARE = 1 << 1,       /* our name has no "/weight" */
    WHOLE_NAME = 1 << 2, /* theirs gets no ".weight" */
    EXACT = 1 << 3,      /* it stays in float32 */
    GAIN = 1 << 4,       /* of a norm, which zero_centered_gamma stores less 1 */
    ROTATED = 1 << 5,
    GATED = 1 << 6,     /* each head is followed by its gate, which does not rotate */
    POSITIONS = 1 << 7, /* only its last rows are ever read, one for each position */
    TOKEN_TYPES = 1 << 8,

    /* Which of the model's factors it takes. */
    EMBEDDING = 1 << 9,
    QUERY = 1 << 10,
    QUERY_NORM = 1 << 11,
    FINAL_NORM = 1 << 12,

    /* Linear attention's value heads take turns among the key heads, where ours are grouped. */
    VALUE_ROWS = 1 << 13, /* its last rows are the values */
    HEAD_ROWS = 1 << 14,  /* it has a row for each head */
    VALUE_COLUMNS = 1 << 15,
    NEGATIVE_EXP = 1 << 16
};

/* A "#" stands for a layer's number. A table ends with a null `ours`. A module that the model lacks
 * is passed over, and of two rows for one module the first counts. */
struct module {
    const char *ours, *theirs;
    unsigned flags;
    unsigned bias; /* the feature without which llama.cpp would not add its bias; 0 for a norm */
};

struct architecture {
    const char *name;
    const char *families; /* "a|b": the model_types that it is meant for */
    uint64_t features;
    /* Lines of YAML: the model keys that it has no choice in, with a list where several values
     * serve. */
    const char *fixed;
    /* "a|b": the keys that may have any value, beside those of all architectures. Any other
     * TH_KEY_IDENTITY key must have its default. */
    const char *free;
    const struct module *const *modules;

    int window_period;  /* the usual: each so many layers, one has no window. 0 if none has one. */
    int no_rope_period; /* each so many layers, one has no RoPE; 0 if all have */
    int large_layers;   /* with so many layers, scores are divided by sqrt(hidden / heads) */
};

/* Ends with a null name. */
extern const struct architecture architectures[];

#endif
