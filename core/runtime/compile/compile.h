/* From a run's params to a job that fits its device. */
#ifndef CORE_COMPILE_COMPILE_H
#define CORE_COMPILE_COMPILE_H

#include "../feed/input.h"

#include <trainhost/private/advice.h>
#include <trainhost/private/shards.h>

/* Starts zeroed, but for the first four. It must not move while its device is open. */
struct compiler {
    const struct settings *settings;
    const struct origin *origin;
    const th_learner *learner;
    struct inputs *inputs; /* it sets their micro-batches and programs */

    struct device device;
    int launched; /* the processes that a launcher has started; 0 if there is none */
    th_sharing sharing;
    int copies; /* replicas in each process */

    th_job *job;
    const th_job *whole; /* the job's states as a checkpoint has them, from th_whole_states */
    th_compile_report report;
    bool recomputes;
    int64_t slots, cache_bytes; /* of the KV cache, if the run generates */
    bool largest_size_only;     /* of packed rows: quick to compile, for a job that is not to run */
    const char *remedy;         /* for a job that does not fit; or null */
    th_compilation described;   /* for the log and the reporters, once the start is known */
};

/* ---- target.c */

/* Opens the backend that `options` name: runconfig, or the flags of a command. */
th_status open_backend(struct device *device, const struct settings *settings,
                       const th_config *options, th_error *error);
/* Asks the open backend, and sets `sharing` and `copies`. */
th_status plan_sharing(struct compiler *compiler, th_error *error);
/* The chief runs the task on the whole states, even sharded ones. If it fails, all ranks do. */
th_status with_state(struct compiler *compiler, state_task *task, void *data, th_error *error);
void compiler_close(struct compiler *compiler);

/* ---- compile.c */

/* Builds the programs, and has the backend compile them unless the run only validates. */
th_status compile_job(struct compiler *compiler, th_error *error);
/* The same for the present micro-batches and `recomputes`, in place of any job before. */
th_status compile_choice(struct compiler *compiler, bool with_evaluation, th_error *error);
/* Sets each input's share, for the run's processes. */
void share_batches(struct compiler *compiler);

/* ---- decoding.c. These do nothing unless an input has prompts. */

/* Adds the programs for generating after all the others, and sets the inputs' `decoding`. */
th_status add_decoding(struct compiler *compiler, bool with_evaluation, th_job *job,
                       th_error *error);
void log_decoding(const struct compiler *compiler);

/* ---- report.c */

/* Logs what was compiled, and warns of what runs otherwise than it was asked to. */
th_status log_compilation(const struct compiler *compiler, th_error *error);
/* Sets `described`. `batches_left` is as in th_compilation. */
th_status describe_compilation(struct compiler *compiler, int64_t batches_left, th_error *error);

/* ---- fit.c */

/* Compiles choices until one fits, or none is left. */
th_status fit_job(struct compiler *compiler, th_error *error);
/* A micro-batch as users write and read it: for each of the devices that the backend counts. */
int64_t device_rows(const struct compiler *compiler, int64_t rows);

/* ---- variant.c */

/* If the job does not fit, finds by trial what the user could set so that it does. */
th_status find_remedy(struct compiler *compiler, th_error *error);

#endif
