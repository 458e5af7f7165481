/* A model in the terms of one of llama.cpp's architectures: its metadata, and a list of tensors. */
#ifndef PLUGINS_FORMATS_GGUF_NETWORK_H
#define PLUGINS_FORMATS_GGUF_NETWORK_H

#include "architectures.h"
#include "encode.h"
#include "metadata.h"

#include <trainhost/format.h>

enum { MAX_PARTS = 3 };

/* Some rows of a tensor. With neither a state nor values, they are zeros. */
struct part {
    const th_state *state;
    const float *values;
    unsigned flags;      /* those of its module that apply */
    int64_t rows;        /* of all experts together */
    double shift, scale; /* a value becomes (value + shift) * scale */
};

struct tensor {
    const char *name;
    th_shape shape;  /* with the fastest axis last, as ours; GGUF lists them the other way round */
    int64_t columns; /* 1 for a vector */
    bool exact, transposed;
    struct part parts[MAX_PARTS];
    int part_count;
    const struct encoding *type;
};

struct network {
    const th_export *request;
    const struct architecture *is;
    th_arena *arena;
    th_error *error;
    const th_config *params;
    const th_model_info *info;
    int64_t hidden, layers, heads;
    bool generates; /* otherwise it gives embeddings */
    bool has_sliding_layers;
    int64_t blocks; /* the layers, and any block of zeros after them, which changes nothing */

    int64_t context;              /* up to which llama.cpp computes what we do */
    const char *shortened;        /* why that is less than the model's, or null */
    const char *unlike_in_ollama; /* a key that only llama.cpp follows, or null */
    bool ties_head;               /* the file has no output layer but the token table */
    int64_t key_heads, value_heads, value_size; /* of linear attention */

    struct metadata metadata;
    struct tensor *tensors;
    int tensor_count;
};

/* ---- network.c */

/* Describes the model under the first architecture that computes the same, or else says why its
 * family's does not. Free the metadata's bytes even after a failure. */
th_status describe_network(const th_export *request, th_arena *arena, struct network *n,
                           th_error *error);

bool has(const struct network *n, unsigned feature);
/* The architecture's own key of this name: "llama.block_count". */
const char *key_of(const struct network *n, const char *name);
/* Fails with what the architecture needs of a key in `map`. */
void refuse(const struct network *n, const th_config *map, const char *key, const char *format, ...)
    TH_PRINTF(4, 5);
/* Keeps the context within `length`, beyond which llama.cpp would differ because of the key. */
void limit_context(struct network *n, int64_t length, const char *key, const char *why);

/* ---- layers.c */

/* Windows, layers without RoPE, linear attention and experts. */
void describe_layers(struct network *n);

/* ---- rotary.c */

/* After the layers. It may add tensors. */
void describe_rotary(struct network *n);

/* ---- tensors.c */

/* The weight "model/LAYER/LEAF", or "model/LAYER" with a null leaf; or null. */
const th_state *state_of(const struct network *n, const char *layer, const char *leaf);
/* Null if memory has run out. The pointer lasts until the next call. */
struct tensor *add_tensor(struct network *n, const char *name, th_shape shape);
/* Of the whole model, or if the request says so of its adapter. */
void list_tensors(struct network *n);

/* ---- factors.c */

/* What the tensors of a module with these flags are multiplied by. */
double factor_of(const struct network *n, unsigned flags);
/* Puts the keys of those factors that the architecture takes as they are. */
void describe_factors(struct network *n);

/* ---- adapter.c */

/* Refuses an adapter that llama.cpp would not apply to the base as we do. */
th_status check_adapter(const th_host *host, const th_export *request, th_arena *arena,
                        th_error *error);
void describe_adapter(const struct network *n, struct metadata *m);

/* ---- values.c */

/* The floats that read_part needs room for. */
int64_t room_for(const struct tensor *tensor, const struct part *part);
th_status read_part(const struct network *n, const struct tensor *tensor, const struct part *part,
                    float *values, th_error *error);

/* ---- file.c */

/* `m` has all the keys, and gets the rest of the header. */
th_status write_file(const th_host *host, const struct network *n, struct metadata *m, FILE *stream,
                     th_error *error);

#endif
