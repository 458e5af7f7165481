/* A model builds a forward graph. Gradients, optimizers and devices are not its concern.
 *
 * A model of tokens fills in `forward`, which gives hidden states, and an objective makes the loss;
 * see objective.h. Any other model fills in `build`, and brings a loss of its own.
 *
 * Order:   create, the slots that build any number of times, destroy. If `create` fails, `destroy`
 *          is not called. The data processors are created first, since they may give defaults to
 *          its keys.
 * Threads: all calls come from the main thread.
 * Errors and memory are as plugin.h says. A slot that builds reports a fault with th_graph_fail. */
#ifndef TRAINHOST_MODEL_H
#define TRAINHOST_MODEL_H

#include <trainhost/family.h>
#include <trainhost/fields.h>
#include <trainhost/layers.h>
#include <trainhost/plugin.h>

typedef struct th_model th_model; /* each plugin defines its own */

/* Decoding feeds int32 tokens [rows, tokens], and the position of each row's first, int32 [rows].
 * Given one token a row, it reads the next ones' logits, [rows, 1, vocabulary].
 *
 * A model with `forward` keeps request.slots contexts, with the functions of blocks.h. Each row
 * names its slot, which no other row of that run may have. Position 0 starts a slot afresh.
 *
 * A model with `build` has one row and no slots, and its position is a scalar. Whatever it
 * remembers goes in scratch state, which is zeroed before position 0. */
#define TH_DECODE_TOKEN "token"
#define TH_DECODE_POSITION "position"
#define TH_DECODE_LOGITS "logits"
/* With slots, int32 [rows]: each row's slot, and how many of its tokens are real. The rest are
 * padding, and leave no trace. A row with none is idle: its slot and its logits mean nothing. */
#define TH_DECODE_SLOT "slot"
#define TH_DECODE_COUNT "token_count"
/* An input like the position that a model may ask for: the context's tokens, with those not yet
 * fed. */
#define TH_DECODE_LENGTH "context_length"

/* The Model Zoo's name for a module or a weight, which patterns in the `optimizer` section go by. A
 * "#" stands for a layer's number. A table ends with a null `ours`. */
typedef struct th_alias {
    const char *ours, *theirs; /* "block/#/ffn/up", "model.layers.#.ffn.ffn.0.linear_layer" */
} th_alias;

/* Weights that learn at a multiple of the rate. optimizer.adjust_learning_rate gives a group
 * another scale by its name. A table ends with a null name. */
typedef struct th_rate_group {
    const char *name;
    const char *patterns; /* "a|b": globs, each for the whole of a weight's name or of its alias */
    double scale;
    TH_RESERVED(2);
} th_rate_group;

typedef struct th_model_info {
    int64_t max_length;      /* 0 if rows are not sequences */
    bool decodes;            /* it can be built for TH_DECODE */
    bool packs;              /* it can take sequences of uneven length without their padding */
    const th_family *family; /* the nearest of its families, or null */
    int64_t head_size;       /* for TH_MODULE_HALVES and th_fold */
    const th_alias *aliases; /* or null */
    const th_rate_group *rate_groups; /* or null */
    /* The name of the weight [vocabulary, hidden] of its output layer; or null. */
    const char *output_weight;

    /* The rest are for a model with `forward`. */
    int64_t vocabulary;
    int64_t token_types; /* the limit of the field token_type_ids, or 0 if it takes none */
    double task_dropout; /* the usual rate before a task's output layer */
    int64_t rotary_size; /* how much of each head TH_MODULE_HALVES applies to; 0 for all */
    /* If not 0, a context that grows past this length is fed again from its start. */
    int64_t cache_valid_length;
    /* What multiplies the summed embeddings, attention's scores and the last hidden states. A
     * format whose readers have other factors folds the difference into the weights. 0 if the model
     * does not say. */
    double embedding_factor, score_factor, hidden_factor;
    const struct th_rotary *rotary; /* of blocks.h, with its `turned` and factors set; or null */
    bool shares_prefixes;           /* it packs, and heeds th_tokens.prefixes */
    TH_RESERVED(9);
} th_model_info;

typedef struct th_preset {
    const char *name;
    const char *params; /* a YAML map of model keys */
    /* "a|b", or null. With these, `name` is one of the plugin's aliases, and the preset applies
     * when model.name is that alias, unless the params give all of these keys themselves. */
    const char *defining_keys;
    TH_RESERVED(2);
} th_preset;

/* The tokens that a model is to read. th_read_tokens declares them. */
typedef struct th_tokens {
    th_build request;
    th_value ids;        /* int, of the token shape; when decoding [rows, tokens] */
    th_value mask;       /* the field attention_mask; null when decoding */
    th_value types;      /* int, if the model has token_types; else null */
    th_value positions;  /* int [all the tokens] if they are packed or decoded; else null */
    th_value offset;     /* when decoding, each row's first position, int [rows]; else null */
    th_value slots;      /* when decoding, int [rows]: each row's slot, or -1 if it is idle */
    th_value counts;     /* when decoding, int [rows]: how many of its tokens are not padding */
    th_value cache_rows; /* when decoding, int [rows, tokens]: slot * length + position, or -1 */
    th_value prefixes;   /* with request.shared_prefixes, for th_attention_options; else null */
    TH_RESERVED(12);     /* for an encoder's states, images... */
} th_tokens;

/* `params` is the checked `model` section, and outlives the model. `info` starts zeroed, and what
 * it points to must last until `destroy`. Report every fault. */
typedef th_status th_create_model(const th_host *host, const th_config *params, th_model **model,
                                  th_model_info *info, th_error *error);

/* A task is a kind of head on a model, named after the objective that introduces it: causal_lm,
 * classify... A model lists the tasks that params may imply, its usual one first. objective.name
 * can also ask for one that it does not list. A table ends with a null name. */
typedef struct th_task {
    const char *name;
    /* The rest may be null. */
    const char *alias;       /* one of the plugin's aliases, which means this task as well */
    const th_key *keys;      /* model keys that exist only for this task */
    th_create_model *create; /* in place of the table's */
    int precedence;          /* is added to the table's */
    TH_RESERVED(4);
} th_task;

/* The core builds for several purposes and sizes, and discards some graphs. So keep no value, and
 * give a weight the same name and shape each time. */
typedef struct th_model_table {
    th_plugin plugin;

    th_create_model *create;
    void (*destroy)(th_model *model);
    /* For a model with a loss of its own: adds all of it to an empty graph. Else null. */
    void (*build)(const th_model *model, th_graph *g, th_build request);

    /* These may be null. */
    const th_preset *presets;         /* ends with a null name */
    const char *data_processor;       /* with `build`, for an input that names none */
    const th_family *const *families; /* ends with a null */
    int precedence; /* where the params fit several models equally, the highest is meant */

    bool causal; /* it is a decoder: a token sees none that follow it */

    /* A model without `build` needs the next two. */
    const th_task *tasks;
    /* The last hidden states: the shape of the ids, and then [hidden]. */
    th_value (*forward)(const th_model *model, th_graph *g, const th_tokens *tokens);
    /* Over the vocabulary. Null if the model has none. */
    th_output_layer (*output_layer)(const th_model *model, th_graph *g, th_value hidden);
    /* Null, or what th_pool and th_task_layer are to do in place of their defaults. */
    th_value (*pool)(const th_model *model, th_graph *g, const th_tokens *tokens, th_value hidden);
    th_output_layer (*task_layer)(const th_model *model, th_graph *g, th_value x, int64_t outputs);
} th_model_table;

/* An objective that trains two copies of its model, as DPR does, builds the second in this scope.
 * Both start from the same published weights. */
#define TH_SECOND_SCOPE "second"

/* A model that has been created. */
typedef struct th_instance {
    const char *name; /* null for the main model; else the objective's name for it */
    const th_model_table *table;
    const th_task *task; /* null for a model with a loss of its own */
    th_model *model;
    th_model_info info;      /* its `family` is joined with the class for the task */
    const th_config *params; /* the checked `model` section */
    const th_key *keys;      /* those of the plugin and of the task, as one table */
    TH_RESERVED(8);
} th_instance;

/* ---- Which model and task the params mean */

/* What the params say. Any of it may be null. */
typedef struct th_wish {
    const char *model;          /* the plugin's own name */
    const char *task;           /* from objective.name, or an alias in model.name */
    const char *published_task; /* that of a pretrained model's own head */
    const th_config *params;    /* the `model` section, as it was written */
    const th_config *input;     /* the first input's section, likewise */
    bool generates, predicts;   /* what the model is opened for, if it is one of these */
    TH_RESERVED(3);
} th_wish;

/* The model's task of this name or alias, or null. */
TH_API const th_task *th_find_task(const th_model_table *model, const char *name);
/* A key that the model has under this task, or null. With a null task, under any that it lists. */
TH_API const th_key *th_find_model_key(const th_host *host, const th_model_table *model,
                                       const th_task *task, const char *name);
/* How well a model and one of its tasks fit the wish; higher is better. `task` may be null. */
TH_API int64_t th_fitness(const th_host *host, const th_model_table *model, const th_task *task,
                          th_wish wish);

#endif
