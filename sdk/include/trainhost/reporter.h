/* A reporter hears what a run does. Every reporter found is used, so one that is not always wanted
 * declares a key, and does nothing unless it is set.
 *
 * Order:   open, the events, close. If `open` fails, `close` is not called. --compile_only opens
 *          and closes with no events. So does the rerun of one that broke off after its last
 *          checkpoint. A run that is refused or has nothing left to do opens none.
 * Threads: all calls come from the main thread, so a slow one holds up the run.
 * Errors:  a slot that fails ends the run. To let it go on, log a warning and return TH_OK.
 * Memory:  as plugin.h says, but th_run_info lasts until `close`. */
#ifndef TRAINHOST_REPORTER_H
#define TRAINHOST_REPORTER_H

#include <trainhost/plugin.h>

typedef struct th_reporter th_reporter; /* each plugin defines its own */

typedef struct th_attachment {
    const char *title, *html;
    const struct th_attachment *next;
    const char *caption; /* the evaluation that it shows, or empty */
} th_attachment;

/* What the backend made of the job. */
typedef struct th_compilation {
    const struct th_compile_report *report; /* see backend.h */
    const struct th_job *job;
    bool trains, recompute;
    int64_t batch_size, micro_batch_size; /* the global batch, and the rows on one device */
    int replicas;
    /* Of the training, or else of one evaluation; -1 if a dry run cannot tell. */
    int64_t batches_left;
    const char *misfit; /* if the job does not fit in memory: by how much, and what would help */
    /* For each primitive, by its th_op: the nodes of a step that run on the host. */
    const int64_t *host_nodes;
    int primitive_count;
} th_compilation;

typedef struct th_run_info {
    const th_config *params; /* all sections, resolved */
    const char *model_dir;
    const char *backend, *device;
    const char *target; /* the backend's first alias, such as "CPU", or else its name */
    int64_t parameters;
    bool trains, evaluates;
    /* If it trains: results past first_step, from an earlier run, are about to be replaced. */
    int64_t first_step, end_step;
    const th_attachment *attachments; /* or null; an evaluation may change them */
    /* No earlier result leads up to this training, even before first_step. */
    bool starts_afresh;
    const char *model; /* what people call it, such as "qwen2" */
    /* model_dir holds a training, and this run only evaluates or compiles. */
    bool beside_training;
    /* The folder for reports of this run alone: model_dir, or beside a training its own under
     * logs/. This path leads there even if model_dir is renamed. */
    const char *reports;
    const th_compilation *compilation; /* null if the training's report of that is to stay */
    int64_t active_parameters;         /* those that a token uses: fewer, in a mixture of experts */
} th_run_info;

/* How many of a step's tokens went to each expert, over the global batch and without padding. */
typedef struct th_expert_load {
    int64_t layers, experts;
    const double *tokens; /* [layers, experts]; zeros for a layer that has no experts */
} th_expert_load;

typedef struct th_named_number {
    const char *name;
    double value;
} th_named_number;

enum { TH_MAX_STEP_METRICS = 64 };

typedef struct th_progress {
    bool evaluating;
    bool logged;         /* a step or batch that log_steps picks, or the last */
    int64_t step;        /* updates done */
    int64_t done, total; /* training: steps; evaluating: batches */
    double loss;
    /* Since the last logged step, and since the start. */
    double samples_per_sec, mean_samples_per_sec, mean_steps_per_sec;
    double learning_rate, grad_norm; /* training only */
    /* Since the last logged step: the model's matmuls, without any that are recomputed. */
    double tflops_per_sec;
    /* Training only. Padding counts as no tokens, and so do images. */
    double epoch, tokens_per_sec, mean_tokens_per_sec;
    const th_expert_load *expert_load; /* in the training of a mixture of experts; else null */
    /* Training only: what the objective measures of this step, beside its loss. */
    int metric_count;
    const th_named_number *metrics;
    TH_RESERVED(13);
} th_progress;

typedef struct th_evaluation {
    int64_t step, samples;
    int metric_count;
    const th_named_number *metrics; /* "loss" first, unless the samples are prompts */
    double samples_per_sec;
    int set, set_count;    /* which of the evaluation's inputs, from 0, and how many there are */
    bool on_training_data; /* so the metrics say nothing of new data */
    bool baseline;         /* it comes before the training's first step */
    bool standalone;       /* the run does not train */
    /* For people to read. The weights are "training", or else the path that they came from. */
    const char *data, *weights;
    /* Equal for evaluations of the same samples and of one training's weights. Only those belong
     * on one curve. */
    uint64_t series;
} th_evaluation;

/* Of the training steps that this process took, or if it took none, of its evaluation batches. */
typedef struct th_run_summary {
    int64_t samples;
    double seconds, flops;
    double median_step_seconds;
    double first_step_seconds;  /* from the program's start to the end of the first step */
    int64_t planned_peak_bytes; /* as the backend reported when it compiled */
} th_run_summary;

typedef struct th_reporter_table {
    th_plugin plugin;

    th_status (*open)(const th_host *host, const th_run_info *run, th_reporter **reporter,
                      th_error *error);
    /* Called after a failed run too. Frees the reporter, whatever it returns. */
    th_status (*close)(th_reporter *reporter, th_error *error);

    /* These may be null. */

    /* Each logged training step. */
    th_status (*step)(th_reporter *reporter, const th_progress *progress, th_error *error);
    th_status (*evaluation)(th_reporter *reporter, const th_evaluation *result, th_error *error);
    /* The file, in model_dir, is complete and synced. Once this returns, it may be pruned, or if it
     * is the best one, replaced. Under LoRA it needs the frozen_* file beside it. */
    th_status (*checkpoint)(th_reporter *reporter, const char *path, int64_t step, th_error *error);
    /* Every step and evaluation batch, logged or not, once the device has finished it. */
    void (*progress)(th_reporter *reporter, const th_progress *progress);
    /* Comes before a checkpoint is written, and after an evaluation that follows one. A resume will
     * not repeat what has been reported so far, so make it safe from a power cut. */
    th_status (*sync)(th_reporter *reporter, th_error *error);

    /* It writes often, and never shows model_dir's name. So it gets a path that leads to the folder
     * even at the moment when that is renamed. */
    bool wants_stable_path;
    /* What it writes describes a whole run. So an evaluation in a training's folder leaves it out.
     */
    bool describes_whole_run;

    /* These may be null too. */

    /* Under --profile, each span that the backend times; see trace.h. Those of a step come before
     * its `progress`. */
    void (*span)(th_reporter *reporter, const struct th_span *span);
    /* Just before `close`, if the run has computed something and has not failed. */
    th_status (*summary)(th_reporter *reporter, const th_run_summary *summary, th_error *error);
} th_reporter_table;

#endif
