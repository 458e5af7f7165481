/* A session owns one of each of the runtime's parts, and takes them through a run in order. */
#ifndef CORE_SESSION_INTERNAL_H
#define CORE_SESSION_INTERNAL_H

#include "../base/log.h"
#include "../loop/train.h"
#include "../params/keys.h"
#include "../replicas/replicas.h"

#include <trainhost/private/decoder.h>

struct th_session {
    struct th_context *context;
    const th_host *own_host; /* null if it shares its program's */
    th_arena arena;
    th_error failure; /* after which it can only be closed */

    th_checkpoint opened; /* the origin's source, unless that is borrowed */
    struct settings settings;
    struct origin origin;
    th_learner learner;
    struct inputs inputs;
    struct compiler compiler;
    struct progress progress;
    struct start start;
    struct output_dir dir;
    struct loop loop;
    struct trainer trainer;

    /* For a run of a params file. */
    const th_rendezvous_table *rendezvous;
    th_placement placement;
    th_processes processes;
    th_checkpoint_paths checkpoints; /* of the mode eval_all; only the chief has the names */
    bool can_run;                    /* it is compiled, and is no dry run */
    bool has_work;                   /* and it is not complete yet */
    bool loaded, begun, ended;
    double began;

    /* For a saved model. */
    bool is_saved;
    const th_config *options; /* or null */
    th_job *weights;          /* null until it is asked for */

    th_model_summary summary;
    const th_open_tokenizer *tokenizer; /* for generating, once it is known */
    th_decoder decoder;
    struct device decoder_device;
    int64_t decoder_rows; /* those asked for; it may have fewer slots */
    th_arena completions; /* of the last call */
};

/* ---- session.c */

/* `source` is null, or open, and then outlives the session. Close it even after a failure. */
th_status session_create(th_session **session, const th_host *parent, th_checkpoint *source,
                         th_error *error);

/* The body of a call of the interface. */
typedef th_status session_work(th_session *session, const void *arguments, th_error *error);
/* Does the work in the session's context, unless the session has failed. With `is_fatal`, a failure
 * of this work is the session's. */
th_status session_call(th_session *session, session_work *work, const void *arguments,
                       bool is_fatal, th_error *error);

/* ---- open.c */

/* Takes the settings' root up to the start of the run. */
th_status session_prepare(th_session *session, th_error *error);
/* The same for predictions, which have no model_dir and start from the given weights, if any.
 * For prompts it stops before compiling. */
th_status session_prepare_predictions(th_session *session, const struct weights *weights,
                                      th_error *error);

/* ---- agreement.c */

/* Joins the launcher's group, if there is one. Needs only runconfig. A process that is not `needed`
 * has nothing more to do. */
th_status join_job(th_session *session, bool *needed, th_error *error);
/* Asks the open backend how many processes share the job, and sets `processes`. */
th_status plan_replicas(th_session *session, th_error *error);
/* Both refuse a process that differs from the chief. */
th_status agree_on_params(const th_session *session, th_error *error);
th_status agree_on_data(th_session *session, th_error *error);
/* Gives the others the chief's starting point. */
th_status broadcast_start(th_session *session, th_error *error);

/* ---- run.c */

/* Has the backend explain the job, and for a dry run writes the reports. */
th_status session_explain(th_session *session, th_error *error);
/* Gives the device its starting state, unless that has been done. */
th_status session_load(th_session *session, th_error *error);
/* Saves the last steps and closes the reports, if the run has begun and not yet ended. */
th_status session_end(th_session *session, th_error *error);

/* ---- weights.c */

/* Creates a saved model, unless that has been done. */
th_status session_model(th_session *session, th_error *error);
/* The one that the model came with or trains with, or null. */
th_status session_own_tokenizer(th_session *session, const th_open_tokenizer **tokenizer,
                                th_error *error);
/* The present weights, once the device has finished its steps. */
th_status session_weights(th_session *session, struct weights *weights, th_error *error);
/* Refuses a job of several processes, for work that one does alone. */
th_status session_check_alone(const char *work, th_error *error);

#endif
