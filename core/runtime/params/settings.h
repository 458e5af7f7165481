/* A run's params, with runconfig read into typed fields. Nothing here opens data or weights. */
#ifndef CORE_PARAMS_SETTINGS_H
#define CORE_PARAMS_SETTINGS_H

#include <trainhost/dialect.h>
#include <trainhost/model.h>
#include <trainhost/private/restore.h>

enum mode { MODE_TRAIN, MODE_EVAL, MODE_TRAIN_AND_EVAL, MODE_EVAL_ALL };

struct settings {
    /* Set these first. */
    th_arena *arena;
    th_config *root;
    const th_translation *translation; /* that root came from, or null */
    const th_config *trained_input;    /* for predictions: the training's train_input, or null */
    bool dry;                          /* nothing is to run, as under --compile_only */
    bool predicts;                     /* an evaluation that has no model_dir */
    bool prepares;                     /* `trainhost prepare` */
    bool previews;                     /* `trainhost preview` */

    th_config *run, *optimizer;         /* the sections runconfig and optimizer */
    const struct th_schedule *schedule; /* the latter, as the steps use it */
    enum mode mode;
    bool trains, evaluates;
    unsigned states_to_load;
    uint64_t seed;
    int64_t checkpoint_steps; /* -1 if unset */
    int64_t grad_accum_steps;
    int replicas; /* those asked for; -1 for the best number */
    bool allows_replicas;

    /* The keys of runconfig that have these names. Null, false or 0 if unset. */
    const char *model_dir, *checkpoint_path, *check_against, *dump_graph, *dump_scope;
    bool validate_only, synthetic, profile, autoload_last_checkpoint, save_initial_checkpoint;
    bool disable_strict_checkpoint_loading, shard_optimizer;
    int64_t stage, max_steps, num_steps, num_epochs, steps_per_epoch, eval_steps, log_steps;
    int64_t max_checkpoints, save_stream, early_stopping_patience;
};

/* ---- settings.c. The functions that check report every fault that they find. */

/* Checks the sections' names and runconfig, and fills in the fields. */
void settings_read(struct settings *settings, th_error *error);
/* Fills in the fields again, after runconfig has been changed. */
void settings_refresh(struct settings *settings);
/* `model` is null if it could not be created. */
bool settings_read_optimizer(struct settings *settings, const th_model_info *model,
                             th_error *error);

/* A section of the root, made if it is missing. Null, with an error, if it is not a map. */
th_config *settings_section(const struct settings *settings, const char *name, th_error *error);
/* Whether the params have a section. A missing one that is `needed` is an error. */
bool settings_have(const struct settings *settings, const char *section, bool needed,
                   th_error *error);
bool has_validation_split(const th_config *root);
/* The params as a checkpoint keeps them: without model_dir, since the folder may move. */
th_config *portable_params(th_arena *arena, const th_config *root);

/* ---- backends.c */

/* The one that `options` name: runconfig, or the flags of a command. */
th_status find_backend(const th_config *options, const th_plugin **plugin, th_error *error);
/* A backend's section, checked. */
th_status backend_section(const struct settings *settings, const th_plugin *plugin,
                          th_config **section, th_error *error);
th_status check_has_devices(const th_backend *backend, th_error *error);
void check_backend_sections(const struct settings *settings, th_error *error);
/* Moves the keys that are backends', and in none of runconfig's `tables`, to their sections. */
void move_keys_to_backends(struct settings *settings, const th_key *const *tables, th_error *error);

#endif
