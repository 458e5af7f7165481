/* A run: params, compiled programs and a starting point, taken through training or evaluation. */
#ifndef CORE_RUN_RUN_H
#define CORE_RUN_RUN_H

#include "../checkpoints/checkpoint.h"
#include "../params/setup.h"
#include "../replicas/place.h"
#include "../replicas/states.h"
#include "performance.h"
#include "reporters.h"

struct best {
    const char *metric; /* null unless the run keeps a best */
    bool rises;         /* higher is better */
    bool known, unsaved;
    double value;
    struct position position;
};

/* Those that a run must start, and leave its work to. */
struct processes {
    int count; /* 0 for none */
    bool through_mpirun;
};

struct run {
    struct setup setup;
    double started; /* when the program did */

    int lock;

    struct place place;
    struct processes to_start;
    th_sharing sharing;
    int copies; /* replicas in each process */

    th_job *job;
    th_job
        *whole; /* with the states that a checkpoint has; the job itself, unless that is sharded */
    th_compile_report report;
    bool recomputes;
    const char *remedy; /* settings with which a job that does not fit would; or null */

    struct checkpoint source; /* what the run starts from, if it is open */
    unsigned states;          /* what it takes from that */
    bool resumed;             /* the source is model_dir's own newest */
    bool new_head;            /* it is of another task on the same trunk, as bert is to bert/qa */
    struct position position;
    bool evaluation_due; /* at this step, and not yet done */
    struct best best;
    th_text
        frozen; /* the name of model_dir's file of frozen weights, once it is known to be there */

    struct queue *queue;
    struct reporters reporters;
    struct performance performance;
    bool eval_streamed;
};

/* The input whose speed is reported. */
static inline const struct input *main_input(const struct run *run)
{
    return run->setup.trains ? &run->setup.train : &run->setup.eval;
}

/* Does what the params say, to the end, unless that takes other processes. */
th_status run_params(const th_translation *params, double started, struct processes *to_start,
                     th_error *error);

/* Checks the params alone, and leaves them with their defaults, in a form that runs the same. */
th_status resolve_params(const th_translation *params, th_error *error);

/* Makes model_dir, and fetches and caches all that the run would. */
th_status prepare_params(const th_translation *params, th_error *error);

/* The same for an evaluation that prints the data processor's predictions, and writes no file. */
th_status predict_params(th_arena *arena, th_config *root, th_error *error);

/* ---- together.c */

/* Joins the launcher's group, if there is one. Needs only runconfig. A process that is not `needed`
 * has nothing more to do. */
th_status take_place(struct run *run, bool *needed, th_error *error);
/* Asks the open backend, and sets `sharing`, `copies` and `to_start`. */
th_status plan_replicas(struct run *run, th_error *error);
/* Both refuse a process that differs from the chief. */
th_status agree_on_params(const struct run *run, th_error *error);
th_status agree_on_data(const struct run *run, th_error *error);
/* Gives the others the chief's starting point. */
th_status follow_start(struct run *run, th_error *error);
/* with_whole_state for the run's job. */
th_status with_state(struct run *run, state_task *task, void *context, th_error *error);

/* ---- compile.c */

/* Builds the programs, and has the backend compile them unless the run only validates. */
th_status compile_job(struct run *run, th_error *error);
/* The same for the present micro-batches and `recomputes`, in place of any job before. */
th_status compile_choice(struct run *run, bool with_evaluation, th_error *error);
th_status write_compile_report(const struct run *run, const char *path, th_error *error);

/* ---- fit.c */

/* True too if nothing was compiled. */
static inline bool job_fits(const th_compile_report *report)
{
    return report->peak_bytes <= report->limit_bytes;
}

/* Compiles choices until one fits, or none is left. */
th_status fit_job(struct run *run, th_error *error);
/* A micro-batch as users write and read it: for each of the devices that the backend counts. */
int64_t device_rows(const struct setup *setup, int64_t rows);

/* ---- remedy.c */

/* If the job does not fit, finds by trial what the user could set so that it does. */
th_status find_remedy(struct run *run, th_error *error);
/* Both refuse a job that needs more memory than the device has. */
th_status check_run_fits(const struct run *run, th_error *error);
th_status check_fit(const th_compile_report *report, const char *remedies, th_error *error);

/* ---- modelled.c */

static inline bool is_modelled(const th_compile_report *report)
{
    return report->modelled.batch_seconds > 0;
}

/* Sets the workload of a job whose programs have just been built. */
th_status describe_workload(const struct run *run, bool with_evaluation, th_sharing sharing,
                            th_job *job, th_error *error);
/* Samples a second, as the present report has them. */
double modelled_rate(const struct run *run);

/* The rest come once the starting point is known. */

/* Of the training, or else of one evaluation; -1 if there is no telling. */
int64_t batches_left(const struct run *run);
/* Null for no memory. */
json_t *modelled_json(const struct run *run);
/* Refuses a simulation for which this host has too little memory. */
th_status check_host_memory(const struct run *run, th_error *error);
/* Has the backend explain the job, and logs what it models and what simulating will cost. */
th_status explain_job(const struct run *run, th_error *error);
/* The closing line of a run that took `seconds` on this host. */
void log_both_rates(const struct run *run, double seconds);

/* ---- dump.c */

th_status dump_graph(const struct run *run, const th_job *unlowered, th_error *error);

/* ---- lengths.c */

/* Decides whether an input that is loaded is packed. */
th_status lengths_count(struct setup *setup, struct input *input, th_error *error);
/* Of a packed input's rows. */
double lengths_mean(const struct input *input);
/* Sets the sizes' tokens, for the input's micro_batch_size. */
void lengths_choose_sizes(struct input *input);

/* ---- best.c */

th_status best_start(struct run *run, th_error *error);
void best_consider(struct run *run, const th_evaluation *result);
/* Whether early_stopping_patience has run out. */
bool best_gives_up(const struct run *run);
void best_log(const struct run *run);

/* ---- resume.c: the rules for reruns */

/* Opens the checkpoint to start from, if there is one. Needs only the params. */
th_status choose_source(struct run *run, th_error *error);
/* Checks the source against the job and the data, and sets the position. */
th_status plan_start(struct run *run, th_error *error);
/* The steps that training has still to take, or -1 if a dry run lacks what would tell. */
int64_t steps_left(const struct run *run);
/* Refuses a checkpoint that was written for another model. */
th_status check_same_model(const struct run *run, const struct checkpoint *own, th_error *error);
/* Refuses a checkpoint whose tensors are not the job's. */
th_status match_source(struct run *run, th_error *error);
/* Moves aside the checkpoints that this training is about to replace. */
th_status make_way(const struct run *run, th_error *error);
/* The params as a checkpoint keeps them: without model_dir, since the folder may move. */
th_config *portable_params(th_arena *arena, const th_config *root);

/* ---- execute.c */

/* Whether the compile report is this run's to write: an evaluation keeps the training's. */
bool reports_compile(const struct run *run);
/* Writes the compile report, and opens the reporters. */
th_status open_outputs(struct run *run, th_error *error);
th_status execute(struct run *run, th_error *error);

/* ---- train.c */

th_status train(struct run *run, th_error *error);

/* ---- evaluate.c */

/* One pass over each eval_input. `finished` is false if a signal cut it short. */
th_status evaluate(struct run *run, bool *finished, th_error *error);

#endif
