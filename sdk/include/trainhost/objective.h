/* An objective says what a model is trained for. It declares the batch's fields, runs one model or
 * several on them, and adds heads, losses and metrics. It may also take charge of the step.
 *
 * Order:   the data processors and the models are created; then create, the other slots any number
 *          of times, and destroy. If `create` fails, `destroy` is not called.
 * Threads: all calls come from the main thread.
 * Errors and memory are as plugin.h says. */
#ifndef TRAINHOST_OBJECTIVE_H
#define TRAINHOST_OBJECTIVE_H

#include <trainhost/data.h>
#include <trainhost/model.h>

typedef struct th_objective th_objective; /* each plugin defines its own */

enum { TH_MAX_OTHER_MODELS = 4, TH_MAX_PASSES = 4 };

/* All of it outlives the objective, but for this struct itself. */
typedef struct th_objective_request {
    const th_config *params; /* the checked `objective` section */
    const th_instance *model;
    /* In the order of the table's `other_models`. Null where the params give none. */
    const th_instance *others[TH_MAX_OTHER_MODELS];
    TH_RESERVED(8);
} th_objective_request;

/* A kind of program that a step runs before the loss. A table ends with a null name. */
typedef struct th_step_pass {
    const char *name;
    /* It runs once for each call, as a loss over the whole batch or a step of decoding does, and
     * has only the ports of th_input and th_output. Otherwise it runs on each micro-batch. */
    bool once;
    /* The core runs it itself, on the weights that the training started from, and only once for
     * each sample. It keeps the one output, a th_sample_output, and binds it to pass 0's input of
     * the same name. Such a pass is its objective's only one, and there is no `step`. */
    bool on_starting_weights;
    TH_RESERVED(4);
} th_step_pass;

/* What it points to must last until `destroy`. */
typedef struct th_objective_info {
    int sequences; /* in each sample, unless the data says otherwise; 0 counts as 1 */
    /* The scope of the weights that hold only for the present labels, or null. They start afresh if
     * the labels change, and are trained whole under LoRA. */
    const char *head;
    const th_step_pass *passes; /* passes 1, 2... and fewer than TH_MAX_PASSES; or null */
    bool no_dropout;            /* every rate counts as 0, whatever the params say, LoRA's too */
    /* The data gives only prompts. `step` generates from them, and then fills in the fields with
     * `replace`. */
    bool rolls_out;
    int64_t repeats; /* the steps that a training takes on each batch; 0 counts as 1 */
    /* Up to 32, with a null name last; or null. They are those for `measure`, and any of the
     * graph's for which lower is better. */
    const th_data_metric *metrics;
    TH_RESERVED(12);
} th_objective_info;

/* Host memory for the input or output of this name. For a port with a part for each sample it holds
 * the whole batch, [batch_rows, ...]: every process gets all the rows of such an output, and zeros
 * for the rows that a short batch lacks. Any other output of a pass on micro-batches must be fp32,
 * and is summed over the whole batch. A list ends with a null name. */
typedef struct th_binding {
    const char *name;
    void *data;
} th_binding;

/* Samples that an objective has made, for the whole batch. Each micro-batch has all their rows, but
 * only some sequences; the others have no tokens there. So the loss must be a sum over sequences,
 * and even an output with a part for each sample is summed over the micro-batches. */
typedef struct th_rollouts {
    int64_t rows;            /* from 0 to the step's: one that would add nothing is best left out */
    const int64_t *lengths;  /* [rows, sequences]; a sequence of 0 tokens is not computed */
    const int64_t *prefixes; /* [rows], as th_data_table.prefix_length; or null */
    /* Every field that pass 0 declares. One of tokens is [rows, sequences, length, ...], with zeros
     * past each sequence's end. */
    const th_binding *fields;
    TH_RESERVED(4);
} th_rollouts;

/* One batch, of a training or an evaluation. Every process must make the same calls. */
typedef struct th_step {
    th_purpose purpose;
    int64_t number;     /* the step, or the batch of an evaluation */
    int64_t batch_rows; /* as in th_build */
    int64_t rows;       /* those that this batch has; an epoch's last may be short */
    /* Runs a pass and waits for its outputs. Pass 0 is the exception, and must be the last call: it
     * takes only inputs, queues the loss on each micro-batch, and in a training the update. */
    th_status (*run)(const struct th_step *step, int pass, const th_binding *bindings,
                     th_error *error);
    int64_t sequences;      /* in each sample */
    const int64_t *samples; /* [rows]: each one's index in the dataset */
    int64_t repeat;         /* the steps that have been taken on this batch already */

    /* Adds to one of th_objective_info.metrics, which is reported as the total of the sums over
     * that of the weights. It is for the whole batch, and must come before pass 0. */
    void (*measure)(const struct th_step *step, int metric, double sum, double weight);

    /* The rest are for an objective that `rolls_out`. */

    int64_t length;           /* the most tokens in a sequence: a prompt and its completion */
    const th_prompt *prompts; /* [rows] */
    /* Continues each prompt `each` times, from 1 to `sequences`, with the present weights. Every
     * process gets all of them, [rows, each], valid until `step` returns. A null `sampling` means
     * the input's. The core sets the seed and the key. */
    th_status (*generate)(const struct th_step *step, const th_sampling *sampling, int each,
                          const th_completion **completions, th_error *error);
    /* Gives the passes that follow their samples, and copies them. A binding with a part for each
     * sample goes by these rows, and th_share by these weights. It may be called again. */
    th_status (*replace)(const struct th_step *step, const th_rollouts *rollouts, th_error *error);
    /* For work that one process does for all, such as running a command. If any passes a failure,
     * all return one. Otherwise all get the bytes of rank 0. */
    th_status (*broadcast)(const struct th_step *step, th_status status, void *data, int64_t bytes,
                           th_error *error);
    /* Offers a completion of this row for the log and the report, which show an evaluation's first
     * few. `verdict` is a short text such as "reward 0.5". */
    void (*show)(const struct th_step *step, int64_t row, const th_completion *completion,
                 const char *verdict);
    TH_RESERVED(6);
} th_step;

/* The weights that a new training starts from, and its data. */
typedef struct th_start {
    const th_instance *model;
    const th_job *job;
    const char *path; /* of the checkpoint or published model */
    /* Gives all of a weight's elements. */
    th_status (*read)(const struct th_start *start, const th_state *state, float *values,
                      th_error *error);
    const th_data_table *data;
    const th_dataset *dataset;
    int64_t samples;
    const th_open_tokenizer *tokenizer; /* or null */
    /* Takes the tokens whose rows LoRA is to train as well. Null if no more can be trained. */
    th_ids *trainable_tokens;
    TH_RESERVED(7);
} th_start;

typedef struct th_objective_table {
    th_plugin plugin; /* its keys go in the `objective` section */

    /* `info` starts zeroed. Report every fault. */
    th_status (*create)(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error);
    void (*destroy)(th_objective *objective);
    /* Adds a pass to an empty graph, for TH_TRAIN or TH_EVALUATE, under the rules of a model's
     * slots. Only pass 0 has a loss, and it declares every field that any pass takes. */
    void (*build)(const th_objective *objective, th_graph *g, th_build request);

    /* The rest may be null. */

    /* The task whose head it trains and exports: its own name if it introduces one, or another's,
     * as DPO has causal_lm's. If null, whichever the params imply. */
    const char *task;
    const char *data_processor; /* for an input that names none; the task's if null */
    /* Keys of its own that each give another model, with a null after the last. The value is a
     * checkpoint or a published model, or else a map of model keys with `pretrained` or
     * `checkpoint_path`. Those models are frozen, and have the same task as the main one. */
    const char *const *other_models;
    /* Takes charge of each batch. The default runs pass 0: it accumulates, and then updates. */
    th_status (*step)(th_objective *objective, const th_step *step, th_error *error);

    /* Only the objective that introduces a task has the rest, and they serve all that share it. */

    /* Keys of the head and its loss. They describe the model that comes out, so they are kept in
     * the `model` section, though users may write them under `objective` too. */
    const th_key *model_keys;
    bool generates; /* the output layer gives the next token */
    /* May refuse a training that could not work from these weights. */
    th_status (*check_start)(const th_host *host, const th_start *start, th_error *error);

    /* For any objective with `step`: whether batches that are built like this need it. Where they
     * do not, only pass 0 is built and run. If null, they all do. */
    bool (*needs_step)(const th_objective *objective, th_build request);
    /* For one that `rolls_out`: may refuse a prompt, such as for a column that its row lacks. It
     * sees them all before anything runs. */
    th_status (*check_prompt)(const th_objective *objective, const th_prompt *prompt,
                              th_error *error);
    /* Whether the first of `other_models`, if these checked params leave it out, is the model that
     * the training starts from. It stays null where that is the main one with its adapters off. */
    bool (*needs_starting_model)(const th_config *params);
} th_objective_table;

/* ---- Running a model. Another model's weights are named "model/other/NAME/...". They are frozen,
 * it has no dropout, and checkpoints hold only its fingerprint. */

/* Declares the fields input_ids, attention_mask and, if the model takes it, token_type_ids. */
TH_API th_tokens th_read_tokens(th_graph *g, const th_instance *model, th_build request);
/* The hidden states: the shape of the ids, and then [hidden]. */
TH_API th_value th_forward(th_graph *g, const th_instance *model, const th_tokens *tokens);
TH_API th_output_layer th_vocabulary_layer(th_graph *g, const th_instance *model, th_value hidden);
/* A vector for each sequence, [sequences, hidden]. By default it is the last token's state if the
 * model is causal, and else the first's. */
TH_API th_value th_pool(th_graph *g, const th_instance *model, const th_tokens *tokens,
                        th_value hidden);
/* A new output layer in the scope `name`, after dropout at that rate. By default it has no bias. */
TH_API th_output_layer th_task_layer(th_graph *g, const th_instance *model, const char *name,
                                     th_value x, double dropout, int64_t outputs);

/* ---- Between tokens and their sequences, packed or not. A shared prefix counts only towards the
 * sequence that holds it. */

/* x has the token shape, and perhaps one more axis. -> [sequences], and then that axis. */
TH_API th_value th_sequence_sums(th_graph *g, const th_tokens *tokens, th_value x);
/* x: [sequences], or [rows, sequences in each]. -> the token shape: each token gets its sequence's
 * number, or 0 if it is packed padding. */
TH_API th_value th_spread_over_tokens(th_graph *g, const th_tokens *tokens, th_value x);

/* ---- The cross-entropy of tokens */

/* Of the tokens that the field `mask` picks: their sum, times `weight`, over the sum of the field
 * `mean_over`. */
typedef struct th_token_loss {
    const char *mask, *mean_over;
    double weight;
    TH_RESERVED(4);
} th_token_loss;

/* Adds that loss, and to an evaluation its accuracy and perplexity. Returns each token's weight in
 * the loss. */
TH_API th_value th_add_token_loss(th_graph *g, th_build request, th_token_loss loss,
                                  th_output_layer layer, th_value labels);

#endif
