/* A session is one run of a params file, or one saved model, inside your own program. It writes the
 * same files as the trainhost program, and gets the same losses. Link with trainhost-runtime.
 *
 * Order:   open, any of the other calls, close. Close a session even if it failed to open.
 * Threads: one call at a time on each session, always from the same thread. Any number of sessions
 *          may run at once, each on a thread of its own or taking turns on one.
 * Errors:  no call exits, or touches a signal's handler. After `step`, `evaluate` or `save` has
 *          failed, only `close` does anything. There is one exception, in a job of several
 *          processes: one that is blocked in a collective when another fails is ended.
 * Memory:  what a call is given need only last for that call. What it returns is the session's. */
#ifndef TRAINHOST_SESSION_H
#define TRAINHOST_SESSION_H

#include <trainhost/generation.h>
#include <trainhost/reporter.h>
#include <trainhost/tokenizer.h>

typedef struct th_session th_session;

/* How a session reaches its program. Each slot may be null, and gets `data` first. The first three
 * are called from any thread, one call at a time. */
typedef struct th_client {
    void *data;
    /* Lines of the log, each with its line break. By default they go to standard error. */
    void (*show)(void *data, th_level level, const char *lines);
    /* The columns of a terminal that can show a status line, or 0. */
    int (*terminal_width)(void *data);
    /* Shows a line under the log until the next replaces it; "" takes it away. */
    void (*show_status)(void *data, const char *line);
    /* The signal that asks the run to stop, or 0. It stops after the step that it is in. */
    int (*stop_signal)(void *data);
    /* From now on there is work to lose: a signal should ask to stop, and not end the process. */
    void (*defer_signals)(void *data);
    TH_RESERVED(8);
} th_client;

/* By default a waiting OpenMP thread spins for milliseconds, and two runs that share cores then
 * take twenty times as long. This shortens that through the environment, unless the user has set
 * it. Call it before your program starts a thread. */
TH_API void th_limit_spinning(void);

/* ---- Opening. `flags` are those of the command line, ending with a null; they and `client` may
 * be null. */

/* As `trainhost train PARAMS`, up to the first step: checks the params, loads the data, compiles,
 * and resumes from model_dir's newest checkpoint if it has one. For several replicas, start your
 * program with `trainhost launch`. */
TH_API th_status th_session_open(th_session **session, const char *params, const char *const *flags,
                                 const th_client *client, th_error *error);
/* A checkpoint, model_dir, Hugging Face folder or hf://owner/name, to generate, predict or export
 * with. The flags are --backend, --set, --allow_host_ops, --tokenizer and --logging; and
 * --generate, which opens a decoder that has a modules.json as a language model, not an embedder.
 */
TH_API th_status th_session_open_model(th_session **session, const char *path,
                                       const char *const *flags, const th_client *client,
                                       th_error *error);

/* Saves the steps that no checkpoint has yet, writes the reports, and frees the session, which may
 * be null. Fails only for what goes wrong now. */
TH_API th_status th_session_close(th_session *session, th_error *error);

/* ---- Training and evaluating */

/* False once the training has reached its end, stopped early, or been asked to stop. */
TH_API bool th_session_has_steps(th_session *session);
/* Takes one step, and then the checkpoint and the evaluation that the params make due. With a null
 * `progress` it does not wait for the device, which can then work ahead. */
TH_API th_status th_session_step(th_session *session, th_progress *progress, th_error *error);
/* Evaluates the present weights on each eval_input, or in mode eval_all each checkpoint. That is
 * reported, but has no say in the best checkpoint or in early stopping. `result`, if not null, gets
 * that of the first input, which lasts until the next evaluation; or null if it was cut short. */
TH_API th_status th_session_evaluate(th_session *session, const th_evaluation **result,
                                     th_error *error);
/* Writes model_dir's checkpoint of the present step, unless that has been done. */
TH_API th_status th_session_save(th_session *session, th_error *error);

/* ---- Using the present weights. During a training, these work on a copy of them. */

/* The tokenizer of a model that generates text. Fails for any other model. */
TH_API th_status th_session_tokenizer(th_session *session, const th_open_tokenizer **tokenizer,
                                      th_error *error);
TH_API th_status th_session_generate(th_session *session, const th_generation *request,
                                     th_error *error);
/* Gives a completion for each request, working on up to `rows` of them at once. Their arrays last
 * until the next call that generates has returned. A request's tokens do not depend on the others
 * or on `rows`, beyond rounding; for equal prompts to differ, give each its own sampling.key. */
TH_API th_status th_session_generate_batch(th_session *session, const th_generation *requests,
                                           int64_t count, int64_t rows, th_completion *completions,
                                           th_error *error);

/* As `trainhost predict`: writes the result for each row of the file `input` to `output`, whole or
 * not at all, or if that is null to standard output. */
TH_API th_status th_session_predict(th_session *session, const char *input, const char *output,
                                    th_error *error);

typedef struct th_export_options {
    const char *folder;  /* or a file, if its extension is a format's */
    const char *dtype;   /* as --dtype; the format's default if null */
    bool adapter;        /* write LoRA's adapters alone, not merged */
    bool overwrite;      /* even a model that an export did not write */
    int64_t shard_bytes; /* as --max_shard_size; the format's default if 0 */
    TH_RESERVED(7);
} th_export_options;

/* As `trainhost export`. */
TH_API th_status th_session_export(th_session *session, const th_export_options *options,
                                   th_error *error);

#endif
