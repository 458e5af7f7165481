/* A data processor returns sample i. It keeps no position: order and batching are the core's.
 *
 * Order:   create, load at most once, the other slots, destroy. Each input section has a dataset of
 *          its own. `destroy` may follow any slot but a `create` that failed.
 * Threads: `read` runs on a prefetch thread, one for each dataset unless it is `concurrent`, so two
 *          datasets may be read at once. The other slots run on the main thread, `length` on all.
 * Errors and memory are as plugin.h says. A slot that fails ends the run. */
#ifndef TRAINHOST_DATA_H
#define TRAINHOST_DATA_H

#include <trainhost/chat.h>
#include <trainhost/fields.h>
#include <trainhost/generation.h>
#include <trainhost/tokenizer.h>

typedef struct th_dataset th_dataset; /* each plugin defines its own */

typedef struct th_data_request {
    const th_config *params; /* the checked input section; outlives the dataset */
    bool training;
    uint64_t seed;
    const char *model_dir; /* the run's output, which is never its data */
    /* For a processor that declares the key `tokenizer`: the one that the key names, or else the
     * starting model's, or else the default one. It outlives the dataset. Null for any other. */
    const th_open_tokenizer *tokenizer;
    /* The `model` section, not yet checked or given its defaults; or null. */
    const th_config *model;
    bool idle;       /* the run's mode only checks this section; `load` may still ask for `files` */
    bool predicting; /* the data needs no labels, and `predict` will be called, not `score` */
    /* The section is a copy of train_input, and evaluates on what its `validation_split` holds
     * out. Only a processor that declares that key is given this. */
    bool held_out;
    /* The run resumes one that release 0.1 began, which had this data. It must go on: data that a
     * new run would be refused for, and that 0.1 took, is taken again, and the log says so. */
    bool from_first_release;
    /* The model is a decoder, and so needs no tokens such as [CLS] and [SEP] around a text. */
    bool unframed;
    /* The params leave the objective open, so `recommend` may name a processor for another. */
    bool open_task;
    TH_RESERVED(8);
} th_data_request;

typedef struct th_data_metric {
    const char *name;
    bool falls; /* lower is better */
    TH_RESERVED(2);
} th_data_metric;

typedef struct th_data_info {
    int64_t samples;
    uint64_t fingerprint;          /* of the samples' content, wherever the files are */
    int metric_count;              /* those that `score` gives */
    const th_data_metric *metrics; /* they belong to the dataset */
    /* If not 0, no sample has more positions than this, and `read` fills only so many of each
     * field of tokens. */
    int64_t length;
    bool concurrent; /* `read` may run on several threads at once, as num_workers asks */
    /* The files that the samples come from, in order, so that the core can tell whether an
     * evaluation has some of the training's, and stop a run if one is edited. They belong to the
     * dataset. */
    int file_count;
    const char *const *files;
    /* Set when the request is `from_first_release`, if that release may have made other samples of
     * these files: what has changed, as a clause for the log. It belongs to the dataset. */
    const char *corrections;
    uint64_t first_release_fingerprint; /* the one that it gave, or 0 if that cannot be told */
    /* For an objective that takes samples in several forms, all with the same fields: the name of
     * these samples' form, or null for the usual one, and the sequences in each, or 0 for the
     * objective's number. `read` fills the fields in the shapes that follow from these. */
    const char *form;
    int64_t sequences;
    /* Set if a training would learn nothing from batches of one sample: a message that says why. */
    const char *needs_larger_batch;
    TH_RESERVED(10);
} th_data_info;

/* One sample as the model gets it, for people to look at. */
typedef struct th_sample_view {
    int64_t row;   /* from 0, in the order of the files; several samples may come of one row */
    int64_t count; /* of the ids */
    const int32_t *ids;
    const bool *learned; /* for each id, whether the model is taught to give it; or null for none */
    const char *target;  /* what else it is taught, such as a label; or null */
    TH_RESERVED(4);
} th_sample_view;

/* A sample that a model is to complete. Its texts are UTF-8. */
typedef struct th_prompt {
    /* With the input's settings. The prompt and max_tokens fit in th_data_info's length, and the
     * sampling's key is {row, 0, 0}. */
    th_generation request;
    int64_t row;         /* as in a th_sample_view */
    const char *place;   /* "FILE:LINE", for messages */
    const char *text;    /* for people: the row's text, or its last message */
    const char *answer;  /* the one that the row expects, or null */
    const char *columns; /* the whole row as a JSON object, after the key `columns` */
    TH_RESERVED(4);
} th_prompt;

typedef struct th_data_table {
    th_plugin plugin;

    /* Checks the params, and reads data only if the model depends on it; a file that is not there
     * is then for `load` to report. `model_defaults` is TH_MODEL_DEFAULTS_BYTES of zeros, and may
     * be given a YAML map of defaults for model keys, such as "vocab_size: 256". To keep the
     * request, copy it. */
    th_status (*create)(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error);
    void (*destroy)(th_dataset *dataset);
    /* Opens the data and checks it against the fields, which outlive the dataset. A file that is
     * not there is TH_NOT_FOUND. `info` starts zeroed. */
    th_status (*load)(th_dataset *dataset, const th_field *fields, int field_count,
                      th_data_info *info, th_error *error);
    /* Fills all of one buffer for each field, in the order of `load`'s fields; they do not start
     * zeroed. It must be a pure function of index and epoch, since the core reads ahead and resumes
     * anywhere. The core checks ids against their limits. */
    th_status (*read)(const th_dataset *dataset, int64_t index, int64_t epoch, void *const *buffers,
                      th_error *error);

    /* Null if rows are even. Otherwise how many of a sample's positions matter, in any epoch; the
     * rest are padding, and a model that packs does not compute them. */
    int64_t (*length)(const th_dataset *dataset, int64_t index);

    /* These may be null. They serve results that no sum over samples gives, for eval_input alone.
     * `read` may be running meanwhile. An evaluation may see only some of the samples. */

    /* Takes one sample's part of the model's TH_LOGITS_OUTPUT. */
    th_status (*observe)(th_dataset *dataset, int64_t index, const float *logits, int64_t count,
                         th_error *error);
    /* Gives a value for each metric, from what has been observed, and forgets that. */
    th_status (*score)(th_dataset *dataset, double *values, th_error *error);
    /* Writes a line of JSON for each row of the data, in order, once all have been observed. */
    th_status (*predict)(const th_dataset *dataset, FILE *stream, th_error *error);

    /* These may be null too. */

    /* Shows a sample of the first epoch. `view` starts zeroed, and its arrays live in the arena. */
    th_status (*view)(const th_dataset *dataset, int64_t index, th_arena *arena,
                      th_sample_view *view, th_error *error);
    /* Called before `create` on the usual processor, when data_processor is unset. It may
     * look at the data, and set `name` to a processor that suits it better. Either way
     * it may put a clause for the log in `reason`. The request's params are not yet checked; a
     * fault in them or in the data is for the other slots to report. */
    th_status (*recommend)(const th_host *host, const th_data_request *request, const char **name,
                           th_text *reason, th_error *error);

    /* Both null, or the formats other than JSON Lines in which predictions can be written: their
     * files' extensions, in lower case and without the dot, with a null after the last. */
    const char *const *output_formats;
    /* As `predict`, in one of those. */
    th_status (*predict_as)(const th_dataset *dataset, const char *format, FILE *stream,
                            th_error *error);

    /* In place of `length`, for samples that have several sequences. */
    int64_t (*sequence_length)(const th_dataset *dataset, int64_t index, int sequence);

    /* Both null, or the samples are prompts. An evaluation then generates, and has no loss. */

    /* `prompt` starts zeroed, and what it points to lives in the arena or the dataset. */
    th_status (*prompt)(const th_dataset *dataset, int64_t index, th_arena *arena,
                        th_prompt *prompt, th_error *error);
    /* Takes the place of `observe`, and copies what it needs. */
    th_status (*complete)(th_dataset *dataset, int64_t index, const th_completion *completion,
                          th_error *error);

    /* May go with `sequence_length`: how many tokens a sample's sequences all start with, such as a
     * prompt less its last token. A model that can share them computes them once. There, each field
     * of tokens must be the same in every sequence, and weights must be 0. `read` and
     * `sequence_length` still give whole sequences. One that is no longer than the prefix is
     * padding, and is exempt. */
    int64_t (*prefix_length)(const th_dataset *dataset, int64_t index);

    /* Null, or the objective that evaluates on this data, whichever one trains the model. The two
     * must have the same task. */
    const char *evaluator;
} th_data_table;

#define TH_MODEL_DEFAULTS_BYTES 1024

/* Adds a key of the input, if it is set, to the model's defaults. Refuses one that is at odds
 * with the model's. */
TH_API th_status th_pass_to_model(const th_data_request *request, const char *key,
                                  char *model_defaults, th_error *error);

/* Gives the number of each field that a processor offers. Fails unless those are the model's
 * fields, by name and role, and by size where the offer has a shape. An optional one that the
 * model does not take gets -1. */
TH_API th_status th_match_fields(const th_config *params, const th_field *fields, int field_count,
                                 const th_field *offered, int count, int *numbers, th_error *error);

/* Makes the tokenizer's size the model's default vocab_size. That of the training data goes into
 * checkpoints, as these assets: its plugin's name, and the two texts of its th_tokenizer_info. */
TH_API th_status th_use_tokenizer(const th_host *host, const th_data_request *request,
                                  char *model_defaults, th_error *error);
#define TH_TOKENIZER_ASSET "tokenizer"
#define TH_DEFINITION_ASSET "tokenizer.json"
#define TH_SETTINGS_ASSET "tokenizer_config.json"

/* Adds to those assets how the training data ends its texts: a token, or -1, at which generation is
 * to stop, and a chat template, or null. */
TH_API th_status th_keep_endings(const th_host *host, const th_data_request *request,
                                 const char *chat_template, int32_t stop, th_error *error);

/* The format that the `chat_template` key gives, or else the tokenizer's. Its source is null if
 * there is neither. */
TH_API th_status th_choose_chat_format(th_arena *arena, const th_config *params,
                                       const th_open_tokenizer *tokenizer, th_chat_format *format,
                                       th_error *error);

/* The `data_subset` key, such as "0.0-0.5,0.7-1.0": sorted shares that do not overlap. */
typedef struct th_subset {
    int count;
    struct {
        double from, to;
    } ranges[16];
} th_subset;

/* The whole, if the key is unset. */
TH_API th_status th_subset_read(const th_config *params, th_subset *subset, th_error *error);
/* How many of `total` items the subset takes, and which of them is its item number `index`. `run`,
 * if not null, gets how many follow without a gap, that one included. */
TH_API int64_t th_subset_size(const th_subset *subset, int64_t total);
TH_API int64_t th_subset_item(const th_subset *subset, int64_t total, int64_t index, int64_t *run);

/* The same for rows: a share of one fixed random order, held out whatever the seed. */
TH_API int64_t th_subset_row(const th_subset *subset, int64_t total, int64_t index);

#endif
