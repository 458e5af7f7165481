/* A format reads and writes the folders that models are published in. It maps names and layouts by
 * the model's families, and knows no model itself.
 *
 * Order:   to import: holds, describe, and if the weights are wanted, open, read for each, and
 *          close. Several imports may be open. To export: write alone, of the format whose
 *          extension ends the name given, or else of the one whose alias is "default".
 * Threads: all calls come from the main thread.
 * Errors and memory are as plugin.h says. */
#ifndef TRAINHOST_FORMAT_H
#define TRAINHOST_FORMAT_H

#include <trainhost/labels.h>
#include <trainhost/model.h>
#include <trainhost/tokenizer.h>

typedef struct th_import th_import; /* each plugin defines its own */

/* Assets: the model keys that model.pretrained gave, as JSON; and the fingerprint of its weights,
 * if the training began from those. */
#define TH_PRETRAINED_ASSET "pretrained"
#define TH_BASE_ASSET "base"
/* The fingerprints of the published models that the weights descend from, by whatever key or
 * checkpoint they came: 16 hex digits on each line. Release 0.1 did not keep it. */
#define TH_ANCESTORS_ASSET "ancestors"
/* The `generation` of the published model that the training began from. */
#define TH_GENERATION_ASSET "generation"
/* The frozen weights that were newly initialised, so that no base has them: each name between two
 * line breaks. Release 0.1 did not keep it. */
#define TH_FRESH_ASSET "fresh"
/* The first id that new_tokens added to the tokenizer, a space, and how many it added. */
#define TH_NEW_TOKENS_ASSET "new_tokens"

/* A map such as moe_params marks the members that are TH_KEY_IDENTITY, and the rest may change. The
 * first says whether a model key is such a map; the second, whether two values mean one model. */
TH_API bool th_has_identity_members(const th_key *key);
TH_API bool th_same_identity(const th_key *key, const th_config *a, const th_config *b);

/* What a folder holds. */
typedef struct th_published {
    const th_model_table *model;
    const th_family *family; /* joined with a class, whose task may differ from the folder's */
    th_config *params;       /* a `model` section, with its name */
    th_labels labels;        /* of a classifier's head */
    const char *generation;  /* how it is to be sampled, in the format's own terms; or null */
    unsigned parts;          /* TH_PART_ bits without which this description may be wrong */
    TH_RESERVED(6);
} th_published;

/* A model with its weights. */
typedef struct th_built {
    const th_instance *instance;
    const th_job *job; /* its states include the weights */
    TH_RESERVED(4);
} th_built;

typedef struct th_export {
    th_built built;
    const th_family *family;            /* the one that it was imported from, or null */
    const th_open_tokenizer *tokenizer; /* or null */
    const char *path;                   /* a folder; or a file, if the format has an extension */
    const char *dtype;                  /* one of the format's */
    bool adapter;                       /* write LoRA's adapters alone, not merged */
    bool overwrite;                     /* even a model that an export did not write */
    /* Gives all of a weight's elements as training saw them, with no adapter merged. */
    th_status (*read)(void *context, const th_state *state, float *values, th_error *error);
    void *context;
    int64_t length; /* the max_sequence_length at which predictions cut its texts, or 0 if unset */
    int64_t shard_bytes; /* the most for one file of weights; 0 for the format's own choice */
} th_export;

/* As the request's `read`, with the weight's adapter merged in if it has one. */
TH_API th_status th_read_merged(const th_export *request, const th_state *state, float *values,
                                th_error *error);

typedef struct th_format_table {
    th_plugin plugin;

    /* The first format to say that a folder is of its kind gets it. */
    bool (*holds)(const char *folder);
    /* Reads no weights. The folder's trunk may serve several tasks, and the wish picks one. The
     * result lives in the arena. */
    th_status (*describe)(const th_host *host, const char *folder, th_wish wish, th_arena *arena,
                          th_published *published, th_error *error);
    /* Matches the folder's tensors to the job's weights, and logs what is new and what is unused.
     * With `whole`, a new weight is refused. `fingerprint` tells these weights from others,
     * wherever they are. `close` is called if *opened is set, even after a failure. */
    th_status (*open)(const th_host *host, const char *folder, const th_built *built, bool whole,
                      th_import **opened, uint64_t *fingerprint, th_error *error);
    /* `values` has room for the weight. `filled` gets how many of its first elements the folder
     * has; the core initializes the rest. */
    th_status (*read)(const th_import *opened, const th_state *state, float *values,
                      int64_t *filled, th_error *error);
    void (*close)(th_import *opened);
    /* Refuses what the format cannot express before it writes anything. Holds about one tensor in
     * memory at a time, and writes through drafts.h, so that a failure changes no file. */
    th_status (*write)(const th_host *host, const th_export *request, th_error *error);

    /* These may be null. A format with an extension, such as ".onnx", exports to one file, and
     * needs none of the functions above but `write`. */
    const char *extension;
    const char *dtypes; /* "a|b", the default first; "float32|float16|bfloat16" if null */
    /* For a folder that holds only an adapter, gives its base model's path or address, and for any
     * other "". It may be null. */
    th_status (*find_base)(const char *folder, th_path *base, th_error *error);
} th_format_table;

#endif
