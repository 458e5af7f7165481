/* The sections train_input and eval_input, each with its data processor. */
#ifndef CORE_FEED_INPUT_H
#define CORE_FEED_INPUT_H

#include "../origin/origin.h"

#include <trainhost/private/feeding.h>
#include <trainhost/private/inputs.h>
#include <trainhost/private/packing.h>
#include <trainhost/private/scheduler.h>

/* The programs for micro-batches of up to so many packed tokens; 0 if rows are not packed. */
struct size {
    int64_t tokens;
    int program, early_program; /* for a batch's last micro-batch, and for the others */
    /* From 1, those of the objective's other passes. The first counts each th_batch_sum of the
     * loss, and is 0 if there is no need. */
    int passes[TH_MAX_PASSES];
    double flops; /* th_model_flops of either */
};

enum { MAX_STEP_METRICS = 32 };

/* train_input or eval_input. */
struct input {
    th_config *params;  /* null if the file has no such section */
    struct input *next; /* another to evaluate on, if eval_input is a list */
    const th_data_table *table;
    th_dataset *dataset;
    bool created, training, shuffle, drop_last;
    bool held_out;         /* it is train_input's validation_split, and has a copy of its params */
    bool inferred;         /* the params named no processor */
    bool on_training_data; /* it is an evaluation of rows that are trained on */
    uint64_t shuffle_seed;
    int64_t batch_size, length;
    int sequences;  /* in each sample */
    bool rolls_out; /* the objective makes its own samples from these prompts */

    const th_open_tokenizer *tokenizer;          /* if the processor takes one */
    const th_open_tokenizer *decoding_tokenizer; /* its end tokens end a completion */

    /* Set once the model exists. Its programs are built with `learner`: the run's, or `evaluator`.
     */
    const th_learner *learner;
    th_learner *evaluator; /* null unless the processor names another objective than the run's */

    /* Set by loading. */
    th_field *fields; /* of prompts, they are never read */
    int field_count;
    int64_t longest_completion; /* if it rolls out */
    bool sums_batch;            /* its loss has a th_batch_sum */
    th_data_info info;
    th_lengths *lengths;          /* null unless rows are packed */
    uint64_t samples_fingerprint; /* of those that an evaluation sees; only the chief has it */
    th_file_watch *watch;         /* on its files, or null */

    /* Set by compiling. If it rolls out, the first two count sequences in place of rows. */
    int64_t share; /* the most rows of a batch that one process has */
    int64_t micro_batch_size;
    struct size sizes[MAX_SIZES]; /* falling */
    int size_count;
};

/* Starts zeroed, but for the first three. */
struct inputs {
    const struct settings *settings;
    struct origin *origin;
    th_learner *learner;
    struct input train, eval;
    bool relabelled;             /* the training data has other labels than the starting model */
    struct reference *reference; /* once the device is loaded, if the objective has one */
    th_decoding decoding; /* set by compiling; it has no programs unless an input has prompts */
};

static inline th_loaded_input loaded_input(const struct input *input)
{
    return (th_loaded_input){input->params, input->table, &input->info};
}

static inline bool has_prompts(const struct input *input)
{
    return input->table->prompt != NULL;
}

/* Whether it is an evaluation that has no loss: its data processor scores the completions. */
static inline bool only_generates(const struct input *input)
{
    return has_prompts(input) && !input->rolls_out;
}

static inline bool tells_lengths(const struct input *input)
{
    return input->table->sequence_length || (input->table->length && input->sequences == 1);
}

/* The input whose speed is reported. It is the first that the run uses. */
static inline struct input *main_input(struct inputs *inputs)
{
    return inputs->settings->trains ? &inputs->train : &inputs->eval;
}

/* The next that the run uses, or null. */
static inline struct input *next_input(struct inputs *inputs, const struct input *input)
{
    return input->training && inputs->settings->evaluates ? &inputs->eval : input->next;
}

static inline int64_t longest_row(const struct input *input)
{
    return input->lengths ? input->lengths->longest : input->length;
}

static inline bool shares_prefixes(const struct input *input)
{
    return input->lengths && input->lengths->shared;
}

/* ---- inputs.c. These report every fault that they find. */

/* Creates the data processors, which add to the model's keys. No data is read yet. */
void inputs_create(struct inputs *inputs, th_error *error);
/* Whether the input that would have added to those keys was refused. */
bool inputs_refused(const struct inputs *inputs);
/* Settles each one's objective and the length of a sample, once the model has been created. */
void inputs_fit_model(struct inputs *inputs, th_error *error);
/* Makes one batch of all that grad_accum_steps puts in a step. */
void inputs_accumulate(struct inputs *inputs, th_error *error);
void inputs_destroy(struct inputs *inputs);

/* ---- input.c */

bool input_create(struct inputs *inputs, struct input *input, th_config *params, th_error *error);
/* Adds the forward graph as a program that is never run: it tells the fields and the weights. */
th_status learner_sketch(const th_learner *learner, th_job *job, th_build request, th_error *error);
/* For pass 0 on micro-batches of so many rows, not packed. */
th_build input_request(const struct input *input, int64_t rows);
/* Whether the objective takes charge of batches that are cut into such micro-batches. */
bool input_needs_step(const th_learner *learner, const struct input *input, int64_t rows);
/* Whether the program takes a th_batch_sum, which a pass over the batch must count first. */
bool takes_batch_sum(const th_program *program);
/* Both find the fields that the model takes, and open the data. The second also wants a batch. */
th_status input_open(struct inputs *inputs, struct input *input, th_error *error);
th_status input_load(struct inputs *inputs, struct input *input, th_error *error);
/* Decides whether a loaded input is packed. */
th_status input_count_lengths(struct inputs *inputs, struct input *input, th_error *error);
/* The smallest of its programs' sizes that holds so many packed tokens. */
const struct size *smallest_size(const struct input *input, double tokens);
/* Of one of a packed row's sequences: from 1 to the input's length. */
int64_t input_sequence_length(const struct input *input, int64_t index, int sequence);
/* Of the prefix that its sequences have in common. */
int64_t input_prefix_length(const struct input *input, int64_t index);
/* Of all its sequences together. */
int64_t input_row_length(const struct input *input, int64_t index);
/* Check the arena's `failed` afterwards. */
th_order input_order(const struct input *input, th_arena *arena);
/* The batches in an epoch, from this sample of it on. */
int64_t input_batches(const struct input *input, int64_t from);
/* Those that an evaluation takes: eval_steps at most. */
int64_t evaluation_batches(const struct settings *settings, const struct input *set);
int64_t evaluated_samples(const struct settings *settings, const struct input *set);
/* Those that the objective's step measures on this input. Returns their count. */
int input_step_metrics(const struct input *input, const th_data_metric **metrics);

/* ---- prompts.c */

/* Sets `rolls_out`, and reports prompts that the model or the objective cannot take, or lacks. */
void input_fit_prompts(struct input *input, th_error *error);
/* The rest are for an input that rolls out. The first shows the objective every prompt. */
th_status input_check_prompts(struct input *input, th_error *error);
/* The tokens of the longest prompt that its completions share. */
int64_t rollout_prefix(const struct input *input);
/* The tokens of a micro-batch that has room for so many of the longest sequences. */
int64_t rollout_tokens(const struct input *input, int64_t sequences);

/* ---- tokenizer.c */

/* Sets the input's tokenizer. */
bool input_find_tokenizer(struct inputs *inputs, struct input *input, th_error *error);
/* A training may add a chat template and an end token to its tokenizer. For prompts, this gives the
 * tokenizer with those, as a resume would find it. For other inputs it gives their own. */
th_status input_take_kept_tokenizer(const struct inputs *inputs, const struct input *input,
                                    const th_open_tokenizer **tokenizer, th_error *error);
/* Raises the vocab_size that model.pretrained gave, if model.new_tokens need more rows. */
void input_grow_vocabulary(const struct inputs *inputs, const struct input *input);

/* ---- held_out.c */

/* Refuses an evaluation that has some of the training's rows, and marks one that has just those.
 * The inputs that the run uses must have been loaded. For a run that only evaluates,
 * `trained_on` is the fingerprint of the checkpoint's data, or 0. */
th_status check_held_out(struct inputs *inputs, uint64_t trained_on, th_error *error);

#define NOTHING_TO_PREDICT                                                                         \
    "this model has nothing to predict; predict takes a model that labels, scores, embeds or "     \
    "completes texts, or answers questions"

#endif
