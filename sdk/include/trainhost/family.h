/* A family is one Hugging Face model_type, as tables: how its config.json and its tensors' names
 * map to a model's. Import, export and LoRA's targets all come from these. */
#ifndef TRAINHOST_FAMILY_H
#define TRAINHOST_FAMILY_H

#include <trainhost/config.h>
#include <trainhost/files.h>
#include <trainhost/tensor.h>

struct th_model;

/* A key of config.json. A table of them ends with a null `theirs`. */
typedef struct th_setting {
    const char *theirs;
    /* A key of `model`; null if the fallback is the one value implemented; or TH_CONVERTED. */
    const char *ours;
    const char *fallback; /* their default, as YAML */
    TH_RESERVED(2);
} th_setting;

/* The family's `read` and `write` convert this key, and its row only gives the default. */
#define TH_CONVERTED ""

enum {
    TH_MODULE_TABLE = 1 << 0,      /* its rows stand alone, so an import may drop or add some */
    TH_MODULE_TRANSPOSED = 1 << 1, /* they store [in, out] */
    TH_MODULE_HALVES = 1 << 2, /* they pair the two halves of a head, where we pair neighbours */
    TH_MODULE_UNPREFIXED = 1 << 3,  /* it lies outside the family's prefix */
    TH_MODULE_ESSENTIAL = 1 << 4,   /* files without it are refused */
    TH_MODULE_BARE = 1 << 5,        /* our weight has no "/weight" after its name */
    TH_MODULE_THEIRS_BARE = 1 << 6, /* theirs has no ".weight" */
    /* Of a task's head: it starts afresh if theirs has another shape, and LoRA trains it whole. */
    TH_MODULE_TASK = 1 << 7,
    /* A layer of [hidden, hidden] that their class has, but that its task never runs, as with an
     * embedder's pooler. An import passes over it, and an export writes the identity. */
    TH_MODULE_UNUSED = 1 << 8,
    /* With TH_MODULE_HALVES: each head is followed by its gate, whose order stays as it is. */
    TH_MODULE_GATED = 1 << 15,
    /* Its parts take turns head by head, as in GPT-NeoX's query_key_value. */
    TH_MODULE_INTERLEAVED = 1 << 12,
    TH_MODULE_EMBEDDING = TH_MODULE_TABLE | TH_MODULE_BARE
};

/* A weight and its bias. A "#" stands for a layer's number. A table ends with a null `ours`. */
typedef struct th_module {
    const char *ours, *theirs; /* "block/#/attention/query", "layers.#.self_attn.q_proj" */
    unsigned flags;
    /* When their class has a bias: never if null, always if "", or else as this config key says. */
    const char *bias;
    int part, parts;  /* theirs joins the rows of this many of ours, listed in order; 0 for one */
    const char *twin; /* ours, of the module that tie_word_embeddings makes the same */
    const char *also; /* another name of theirs, which an import takes as well */
    /* For experts, whose weight is [experts, out, in]: the parameter in which transformers 5 joins
     * the parts of all of them, and which PEFT adapts. `theirs` is as published files have it: the
     * same under another name, or with an "@" for an expert's number, one part of one expert. */
    const char *stacked;
    TH_RESERVED(2);
} th_module;

/* What an export does to a module's weight and bias, so that their class needs no key for it. */
typedef struct th_fold {
    double scale;
    int64_t repeats; /* of each head */
    th_shape zeros;  /* if it has axes: the model lacks this weight, and theirs is to be zeros */
    double shift;    /* is added to the weight after the scale, and not to the bias */
    TH_RESERVED(3);
} th_fold;

/* A list of tables, for `settings` and `modules`. */
#define TH_SETTINGS(...) ((const th_setting *const[]){__VA_ARGS__, NULL})
#define TH_MODULES(...) ((const th_module *const[]){__VA_ARGS__, NULL})

/* One of a family's classes: its trunk under the head of a task. A table ends with a null
 * architecture. Of several for one task, the first is the usual one, and a later one is meant if
 * the model has the keys that it fixes. Of several with one architecture, a folder means the first.
 */
typedef struct th_class {
    const char *architecture, *task; /* "LlamaForCausalLM", "causal_lm" */
    /* What it adds to the family's. Each may be null. */
    const char *fixed;
    const th_setting *settings;
    const th_module *const *modules;
    TH_RESERVED(4);
} th_class;

typedef struct th_family {
    const char *model_type, *prefix; /* "llama", "model." */
    const char *fixed; /* lines of YAML: the model keys that their classes have no choice in */
    const th_setting *const *settings;
    const th_module *const *modules;
    const th_class *classes;

    /* These may be null. The two functions carry what no row can, and refuse by key what they
     * cannot. Both come after the rows. `config` has the rows' fallbacks; `params` is a `model`
     * section. */
    void (*read)(const struct th_family *family, th_arena *arena, const th_config *config,
                 th_config *params, th_error *error);
    void (*write)(const struct th_family *family, const struct th_model *model,
                  const th_config *params, th_arena *arena, th_config *config, th_error *error);
    /* "a|b": the model keys that `write` answers for. An export refuses any other TH_KEY_IDENTITY
     * key that is in no row, unless it has the fixed value or else its default. */
    const char *written;
    th_fold (*fold)(const struct th_family *family, const struct th_model *model,
                    const th_module *module);

    const char *architecture, *task; /* th_join_class sets these */

    /* These may be null too. */
    const char
        *classless_tasks; /* "a|b": transformers lacks their classes, so they do not export */
    /* The model_type of multimodal folders whose text_config is of this family: "gemma3". Only
     * their language model is imported. */
    const char *multimodal_type;
    /* The prefix of an adapter for such a folder, if it is not the family's. */
    const char *multimodal_prefix;
    TH_RESERVED(5);
} th_family;

/* The family with the tables of one class added, as the functions of a family and of a format get
 * it. It lives in the arena; null if memory has run out. */
TH_API const th_family *th_join_class(th_arena *arena, const th_family *family,
                                      const th_class *which);

/* The row with their key or with ours, or null. Give null for the one that is not known. */
TH_API const th_setting *th_find_setting(const th_family *family, const char *theirs,
                                         const char *ours);
/* The row for one of our modules, such as "block/3/attention/query", or null. `number` gets the
 * layer's. */
TH_API const th_module *th_find_module(const th_family *family, const char *ours, int *number);
/* A row's `ours` or `theirs`, with the number in place. */
TH_API th_path th_module_name(const char *pattern, int number);

#endif
