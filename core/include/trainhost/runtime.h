/* What the trainhost program and its commands need beyond session.h: a host of their own, the
 * command line, and sessions that share that host's log and plugins. Link with trainhost-runtime.
 *
 * Call these on a thread that the host has adopted. A command's `run` is on one. */
#ifndef TRAINHOST_RUNTIME_H
#define TRAINHOST_RUNTIME_H

#include <trainhost/backend.h>
#include <trainhost/checkpoint.h>
#include <trainhost/dialect.h>
#include <trainhost/flags.h>
#include <trainhost/preview.h>
#include <trainhost/session.h>

/* Set for the processes that trainhost starts itself, which share its terminal. */
#define TH_ATTACHED_VARIABLE "TRAINHOST_ATTACHED"
/* Set for a run that is only timed, and so may have any weights and rates. */
#define TH_TRIAL_VARIABLE "TRAINHOST_TRIAL"

/* ---- The host */

/* Null for no memory. `client` may be null. */
TH_API const th_host *th_host_create(const th_client *client);
/* After its sessions. Plugins stay loaded: unloading one that has used OpenMP crashes. */
TH_API void th_host_destroy(const th_host *host);
/* Whether a lack of memory may have hidden a plugin. */
TH_API bool th_host_ran_out(const th_host *host);

/* Takes the checked `logging` key of a section. */
TH_API void th_set_log_level(const th_host *host, const th_config *section);
/* Shows the error that ends the program, whatever the level. */
TH_API void th_log_failure(const th_host *host, const th_error *error);
/* From now on, messages show `name` in place of `path`. A later call replaces the pair. */
TH_API void th_log_path_as(const th_host *host, const char *path, const char *name);

/* The signal that this process, or another of its job, was asked to stop by; or 0. */
TH_API int th_stop_signal(const th_host *host);
TH_API void th_defer_signals(const th_host *host);

/* ---- Plugins */

/* Every declared key. Null for no memory. */
TH_API const th_key_group *th_key_catalog(const th_host *host, th_arena *arena);
/* A backend's key with TH_KEY_COUNTS_DEVICES, or null. */
TH_API const th_key *th_counting_key(const th_plugin *backend);

/* Call it before opening `model`, which may be null. If that is an address to download, it fails
 * unless the backend that the options name can be loaded and, if it `runs` the model, has a device.
 */
TH_API th_status th_check_backend_for(const th_host *host, const char *model,
                                      const th_config *options, bool runs, th_error *error);

/* A file found through TRAINHOST_PLUGIN_PATH is tried in a child process first, and refused if that
 * crashes. From now on every file is, which doubles the time of opening. */
TH_API void th_survive_crashes(const th_host *host);

/* By name, path or address. It lives as long as the host. */
TH_API th_status th_find_tokenizer(const th_host *host, const char *name,
                                   const th_open_tokenizer **tokenizer, th_error *error);

/* ---- Flags that commands share. Each starts a th_key. */

#define TH_LOG_LEVELS "TRACE|DEBUG|VERBOSE|INFO|WARNING|ERROR|CRITICAL"
#define TH_LOGGING_FLAG(level)                                                                     \
    "logging", TH_INTEGER | TH_STRING, TH_KEY_NOT_NEGATIVE, level,                                 \
        "The lowest level logged, to standard error.", .choices = TH_LOG_LEVELS
#define TH_BACKEND_FLAG                                                                            \
    "backend", TH_STRING, .help = "A backend's name or path; the processor's if unset."
#define TH_BACKEND_SETTINGS_FLAG                                                                   \
    "set", TH_MAP, .help = "BACKEND.KEY=VALUE sets a key of the backend. Repeatable."
#define TH_HOST_OPS_FLAG                                                                           \
    "allow_host_ops", TH_BOOL, 0, "false",                                                         \
        .help = "Run the primitives that the backend declines on the host, slowly."
#define TH_QUANTIZE_CHOICES "nf4|int8|none"
#define TH_QUANTIZE_FLAG                                                                           \
    "quantize", TH_STRING,                                                                         \
        .help =                                                                                    \
            "Hold the linear layers in 4 or 8 bits. If unset, as the model was trained or saved.", \
        .choices = TH_QUANTIZE_CHOICES
#define TH_TOKENIZER_FLAG "tokenizer", TH_STRING, .help = "For a checkpoint that has none."

/* ---- Runs of a params file */

typedef struct th_command_line {
    char *const *arguments;
    bool file_first;        /* the operand is the params file, and not the target device */
    const char *mode;       /* unless a flag gives another; null leaves it to the params */
    const th_key *own_keys; /* the command's own flags, or null */

    /* Set by reading. */
    const char *path;     /* of the params */
    th_config *own_flags; /* checked */
    th_translation *runs; /* one for each stage */
    TH_RESERVED(4);
} th_command_line;

/* Reads the flags and the params file, through the dialects. */
TH_API th_status th_read_command_line(const th_host *host, th_arena *arena, th_command_line *line,
                                      th_error *error);

typedef enum th_intent {
    TH_RUN,     /* whatever the params say */
    TH_PREPARE, /* make model_dir, and fetch and cache all that the run would */
    TH_RESOLVE, /* check the params alone, and leave them with their defaults filled in */
    TH_CHECK,   /* the same, without a word unless it is an error */
    TH_PREVIEW  /* open one input, for th_session_samples */
} th_intent;

/* `run` must outlive the session. Its params are completed in place. */
TH_API th_status th_session_open_run(th_session **session, const th_host *host,
                                     const th_translation *run, th_intent intent, th_error *error);
/* Takes all the steps that are left, or else does the evaluation, if the mode has either. */
TH_API th_status th_session_run(th_session *session, th_error *error);

/* The processes that a run must be left to, as no launcher has started them. */
typedef struct th_processes {
    int count; /* 0 if this process does the work */
    bool through_mpirun;
    TH_RESERVED(4);
} th_processes;

TH_API th_processes th_session_processes(const th_session *session);

/* Those of train_input, or of the first evaluation if the mode does not train. */
TH_API th_samples th_session_samples(const th_session *session);

/* ---- Saved models */

/* `options` are checked flags, of those above; or null. They and the open checkpoint must outlive
 * the session. The model is created by the first call that needs it. */
TH_API th_status th_session_open_saved(th_session **session, const th_host *host,
                                       th_checkpoint *checkpoint, const th_config *options,
                                       th_error *error);

typedef struct th_model_summary {
    const char *name;       /* what people call it, such as "qwen2" */
    int64_t max_length;     /* 0 if rows are not sequences */
    const char *generation; /* TH_GENERATION_ASSET, or null */
    TH_RESERVED(8);
} th_model_summary;

TH_API th_status th_session_describe(th_session *session, th_model_summary *summary,
                                     th_error *error);
/* A job whose states are the model's weights. Fails unless the checkpoint has every one. */
TH_API th_status th_session_weights(th_session *session, const th_job **job, th_error *error);
/* As th_checkpoint_open_any, but a decoder that was published as an embedder opens as a language
 * model. */
TH_API th_status th_open_to_generate(const th_host *of, th_checkpoint *checkpoint, const char *path,
                                     th_error *error);

/* th_session_predict, with flags that set keys of the data processor or of runconfig, or any key as
 * "set.PATH". */
TH_API th_status th_session_predict_with(th_session *session, const char *input, const char *output,
                                         const th_override *flags, th_error *error);

#endif
