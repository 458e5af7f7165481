/* Comparing a run that is about to start with checkpoints: the one that it starts from, and those
 * in its model_dir. The checks refuse a run that would mix up two jobs, or lose one's work. */
#ifndef TRAINHOST_PRIVATE_RUN_START_H
#define TRAINHOST_PRIVATE_RUN_START_H

#include <trainhost/private/data_files.h>
#include <trainhost/private/learner.h>
#include <trainhost/private/optimizer.h>
#include <trainhost/private/restore.h>
#include <trainhost/private/tokenizers.h>

typedef struct th_run_start {
    const th_host *host, *silent_host; /* the second logs nothing */
    th_arena *arena;
    th_tokenizers *tokenizers;
    const th_learner *learner;
    const th_job *job;                  /* with whole states; null until it is compiled */
    th_loaded_input data;               /* train_input */
    const th_open_tokenizer *tokenizer; /* its tokenizer, or null */

    const th_config *options; /* runconfig */
    const char *model_dir, *checkpoint_path;
    unsigned states_to_load;
    bool trains, predicts;
    bool loose; /* disable_strict_checkpoint_loading */

    th_checkpoint *source;      /* what it starts from; closed if it starts from initial weights */
    unsigned states;            /* those that it takes from there */
    bool resumed;               /* the source is model_dir's newest checkpoint */
    bool has_first_fingerprint; /* and release 0.1 wrote that */
    bool new_head;              /* the source is of another task on the same trunk */
    bool relabelled;            /* the source has other labels than the training data */
} th_run_start;

/* The remedy when model_dir holds another job. */
#define TH_ANOTHER_MODEL_DIR                                                                       \
    "choose another model_dir with -o, and add --checkpoint_path to start from this checkpoint, "  \
    "with --load_checkpoint_states model for a schedule of its own"

/* A value in the params that a checkpoint was written with, or null. */
static inline const th_config *th_saved_key(const th_checkpoint *saved, const char *section,
                                            const char *key)
{
    return th_config_get(th_config_get(saved->facts.params, section), key);
}

/* ---- same_model.c */

/* Creates the model that a checkpoint holds. `l` is zeroed, but for its host, arena and
 * common_keys. */
TH_API th_status th_saved_learner(th_learner *l, const th_checkpoint *saved, th_error *error);
/* For a checkpoint of model_dir. */
TH_API th_status th_check_same_model(const th_run_start *run, const th_checkpoint *own,
                                     th_error *error);
/* For a source from elsewhere, which a new training may change in some ways. */
TH_API th_status th_check_architecture(const th_run_start *run, th_error *error);
/* th_checkpoint_match on the source, as strictly as the run needs. A failure says what to do. */
TH_API th_status th_match_source(const th_run_start *run, th_error *error);

/* ---- same_data.c */

/* Whether the run resumes one of release 0.1 on the same files, which give other samples now. */
TH_API bool th_has_corrected_samples(const th_run_start *run, const th_checkpoint_facts *facts);
/* A training may resume or replace an earlier run of its model and data, but not another job. */
TH_API th_status th_check_same_job(const th_run_start *run, th_error *error);
/* Whether a best checkpoint was chosen on the samples that have this fingerprint. `whole` says that
 * the evaluation leaves none of its data out. */
TH_API bool th_best_has_samples(const th_run_start *run, const th_checkpoint *best,
                                th_loaded_input evaluation, uint64_t samples, bool whole);

/* ---- same_weights.c */

/* At a first start: keeps the source's fingerprints as assets. */
TH_API th_status th_record_start(const th_run_start *run, th_error *error);
/* At a resume: refuses a checkpoint_path or model.pretrained that the training did not begin from.
 */
TH_API th_status th_check_same_start(const th_run_start *run, th_error *error);

/* ---- same_settings.c */

/* The settings that differ from the source's and would change the result, in words; or "". Those of
 * evaluations count if the run `keeps_best`. `has_best` says that model_dir's best is comparable.
 */
TH_API const char *th_changed_settings(const th_run_start *run, bool keeps_best, bool has_best);
/* Refuses to skip a stage that model_dir has finished with other settings. It replaces the source.
 */
TH_API th_status th_check_finished_stage(const th_run_start *run, th_error *error);

/* ---- optimizer/spent.c */

/* Refuses a training of so many `steps` from `at` whose learning rate is 0 throughout, or has all
 * but decayed in its source. */
TH_API th_status th_check_learning_rate(const th_run_start *run, const th_schedule *schedule,
                                        const th_position *at, int64_t steps, th_error *error);

#endif
