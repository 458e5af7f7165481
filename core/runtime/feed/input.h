/* The sections train_input and eval_input, each with its data processor. */
#ifndef CORE_FEED_INPUT_H
#define CORE_FEED_INPUT_H

#include "../origin/origin.h"

#include <trainhost/private/data_files.h>
#include <trainhost/private/feeding.h>
#include <trainhost/private/order.h>

enum { MAX_SIZES = 40 };

/* The programs for micro-batches of up to so many packed tokens; 0 if rows are not packed. */
struct size {
    int64_t tokens;
    int program, early_program; /* for a batch's last micro-batch, and for the others */
    int passes[TH_MAX_PASSES];  /* from 1: those of the objective's other passes */
    double flops;               /* th_model_flops of either */
};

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
    int sequences; /* in each sample */

    const th_open_tokenizer *tokenizer; /* if the processor takes one */

    /* Set by loading. */
    th_field *fields;
    int field_count;
    th_data_info info;
    int64_t *lengths; /* if rows are packed: how many sequences have each length */
    int64_t longest;
    uint64_t samples_fingerprint; /* of those that an evaluation sees; only the chief has it */
    th_file_watch *watch;         /* on its files, or null */

    /* Set by compiling. */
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
    bool relabelled; /* the training data has other labels than the starting model */
};

static inline th_loaded_input loaded_input(const struct input *input)
{
    return (th_loaded_input){input->params, input->table, &input->info};
}

static inline bool tells_lengths(const struct input *input)
{
    return input->table->sequence_length || (input->table->length && input->sequences == 1);
}

/* The input whose speed is reported. */
static inline struct input *main_input(struct inputs *inputs)
{
    return inputs->settings->trains ? &inputs->train : &inputs->eval;
}

/* ---- inputs.c. These report every fault that they find. */

/* Creates the data processors, which add to the model's keys. No data is read yet. */
void inputs_create(struct inputs *inputs, th_error *error);
/* Whether the input that would have added to those keys was refused. */
bool inputs_refused(const struct inputs *inputs);
/* Settles the length of a sample, once the model has been created. */
void inputs_fit_model(struct inputs *inputs, th_error *error);
/* Makes one batch of all that grad_accum_steps puts in a step. */
void inputs_accumulate(struct inputs *inputs, th_error *error);
void inputs_destroy(struct inputs *inputs);

/* ---- input.c */

bool input_create(struct inputs *inputs, struct input *input, th_config *params, th_error *error);
/* Adds the forward graph as a program that is never run: it tells the fields and the weights. */
th_status learner_sketch(const th_learner *learner, th_job *job, th_build request, th_error *error);
/* Both find the fields that the model takes, and open the data. The second also wants a batch. */
th_status input_open(struct inputs *inputs, struct input *input, th_error *error);
th_status input_load(struct inputs *inputs, struct input *input, th_error *error);
/* Of one of a packed row's sequences: from 1 to the input's length. */
int64_t input_sequence_length(const struct input *input, int64_t index, int sequence);
/* Of all its sequences together. */
int64_t input_row_length(const struct input *input, int64_t index);
/* Check the arena's `failed` afterwards. */
th_order input_order(const struct input *input, th_arena *arena);
/* The batches in an epoch, from this sample of it on. */
int64_t input_batches(const struct input *input, int64_t from);

/* ---- tokenizer.c */

/* Sets the input's tokenizer. */
bool input_find_tokenizer(struct inputs *inputs, struct input *input, th_error *error);

/* ---- held_out.c */

/* The section that evaluates on validation_split: train_input's data, and the keys of an eval_input
 * that has no data of its own, if there is one. It is no part of the root. Null for no memory. */
th_config *held_out_params(const struct inputs *inputs, th_config *written);
/* Refuses an evaluation that has some of the training's rows, and marks one that has just those.
 * The inputs that the run uses must have been loaded. For a run that only evaluates,
 * `trained_on` is the fingerprint of the checkpoint's data, or 0. */
th_status check_held_out(struct inputs *inputs, uint64_t trained_on, th_error *error);

/* ---- synthetic.c */

bool input_is_synthetic(const struct input *input);
/* Rewrites an input's section for --synthetic. */
void input_make_synthetic(struct inputs *inputs, th_config *params, th_error *error);

/* ---- lengths.c */

/* Decides whether an input that is loaded is packed. */
th_status lengths_count(struct inputs *inputs, struct input *input, th_error *error);
/* Of a packed input's rows. */
double lengths_mean(const struct input *input);
/* Sets the sizes' tokens, for the input's micro_batch_size. */
void lengths_choose_sizes(struct input *input);

#endif
