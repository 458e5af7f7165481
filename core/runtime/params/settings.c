/* The sections of a params file, and runconfig. */
#include "settings.h"
#include "../base/log.h"
#include "keys.h"

#include <math.h>
#include <string.h>
#include <trainhost/private/optimizer.h>

th_config *settings_section(const struct settings *settings, const char *name, th_error *error)
{
    if (!th_config_get(settings->root, name))
        th_config_put(settings->root, name, th_config_new(settings->arena, TH_MAP, NULL, NULL));
    th_config *section = th_config_find(settings->root, name);
    if (!section || section->type == TH_MAP)
        return section;
    th_config_fail(error, section, NULL, "expected a section of indented \"key: value\" lines");
    return NULL;
}

bool has_validation_split(const th_config *root)
{
    return th_config_number(th_config_get(root, "train_input"), "validation_split") > 0;
}

static bool add_state_named(const char *name, size_t length, unsigned *states)
{
    /* The last two are the Model Zoo's. A checkpoint has neither, so they load nothing. */
    static const struct {
        const char *name;
        unsigned bits;
    } known[] = {{"all", STATE_ALL},
                 {"model", STATE_MODEL},
                 {"optimizer", STATE_OPTIMIZER},
                 {"lr_scheduler", STATE_SCHEDULE},
                 {"dataloader", STATE_DATA},
                 {"global_step", STATE_STEP},
                 {"grad_scaler", 0},
                 {"sparsity", 0}};
    for (int i = 0; i < TH_COUNT(known); i++) {
        if (strlen(known[i].name) == length && strncmp(known[i].name, name, length) == 0) {
            *states |= known[i].bits;
            return true;
        }
    }
    return false;
}

static th_status read_states(const th_config *run, unsigned *states, th_error *error)
{
    const th_config *list = th_config_get(run, "load_checkpoint_states");
    *states = 0;
    for (const th_config *item = th_config_first(list); item; item = th_config_next(list, item)) {
        for (const char *name = item->text; *(name += strspn(name, ", "));) {
            size_t length = strcspn(name, ", ");
            if (!add_state_named(name, length, states))
                return th_config_fail(error, list, NULL,
                                      "unknown state \"%.*s\"; the states are model, optimizer, "
                                      "lr_scheduler, dataloader, global_step and all",
                                      (int)length, name);
            name += length;
        }
    }
    return *states ? TH_OK : th_config_fail(error, list, NULL, "names no state; try model or all");
}

static void read_mode(struct settings *settings)
{
    static const char *const names[] = {"train", "eval", "train_and_eval", "eval_all"};
    bool evaluable =
        th_config_get(settings->root, "eval_input") || has_validation_split(settings->root);
    settings->mode = evaluable ? MODE_TRAIN_AND_EVAL : MODE_TRAIN;
    for (int mode = 0; mode < TH_COUNT(names); mode++)
        if (th_config_is(settings->run, "mode", names[mode]))
            settings->mode = (enum mode)mode;
    if (!th_config_get(settings->run, "mode"))
        th_config_put(settings->run, "mode",
                      th_config_new(settings->arena, TH_STRING, names[settings->mode], NULL));
    settings->trains = settings->mode == MODE_TRAIN || settings->mode == MODE_TRAIN_AND_EVAL;
    settings->evaluates = settings->mode != MODE_TRAIN;
}

static void check_run(struct settings *settings, th_error *error)
{
    const th_config *run = settings->run;
    bool steps = th_config_get(run, "num_steps"), epochs = th_config_get(run, "num_epochs");

    if (settings->trains && !settings->dry && !settings->previews && !steps && !epochs &&
        !th_config_get(run, "max_steps"))
        th_config_fail(error, run, "max_steps", "missing; set max_steps, num_steps or num_epochs");
    if (steps && epochs)
        th_config_fail(error, run, "num_steps", "cannot go with num_epochs; keep one");
    if (settings->trains && th_config_get(run, "steps_per_epoch") && !epochs)
        log_line(TH_WARNING, "runconfig.steps_per_epoch has no meaning without num_epochs");
    if (th_config_bool(run, "validate_only") && th_config_bool(run, "compile_only"))
        th_config_fail(error, run, "validate_only", "cannot go with compile_only; keep one");
    if (th_config_written(run, "dump_scope") && !th_config_get(run, "dump_graph"))
        th_config_fail(error, run, "dump_scope", "needs dump_graph");
    if (th_config_bool(run, "profile") && th_config_get(run, "check_against"))
        th_config_fail(error, run, "profile", "cannot go with check_against; keep one");
    double frequency = th_config_number(run, "eval_frequency");
    if (frequency > 1 && frequency != floor(frequency))
        th_config_fail(error, run, "eval_frequency", "expected whole steps, or a share up to 1.0");
    int64_t replicas = th_config_integer(run, "num_replicas");
    if (replicas < 1 && replicas != -1)
        th_config_fail(error, run, "num_replicas", "expected 1 or more, or -1 for the best number");
    if (th_config_number(run, "collective_timeout") < 1)
        th_config_fail(error, run, "collective_timeout", "expected 1 second or more");
    if (th_config_is(run, "model_dir", ""))
        th_config_fail(error, run, "model_dir", "is empty; name a folder");
    read_states(run, &settings->states_to_load, error);
    if (th_config_get(run, "checkpoint_paths") && settings->mode != MODE_EVAL_ALL)
        th_config_fail(error, run, "checkpoint_paths",
                       "needs mode eval_all; or set checkpoint_path");
}

static int replicas_asked(const th_config *run)
{
    bool best = th_config_bool(run, "multireplica") || th_config_bool(run, "enable_distributed");
    return best && !th_config_written(run, "num_replicas")
               ? -1
               : (int)th_config_integer(run, "num_replicas");
}

void settings_refresh(struct settings *settings)
{
    const th_config *run = settings->run;
    settings->checkpoint_path = th_config_string(run, "checkpoint_path");
    settings->check_against = th_config_string(run, "check_against");
    settings->dump_graph = th_config_string(run, "dump_graph");
    settings->dump_scope = th_config_string(run, "dump_scope");
    settings->validate_only = th_config_bool(run, "validate_only");
    settings->synthetic = th_config_bool(run, "synthetic");
    settings->profile = th_config_bool(run, "profile");
    settings->autoload_last_checkpoint = th_config_bool(run, "autoload_last_checkpoint");
    settings->save_initial_checkpoint = th_config_bool(run, "save_initial_checkpoint");
    settings->disable_strict_checkpoint_loading =
        th_config_bool(run, "disable_strict_checkpoint_loading");
    settings->shard_optimizer = th_config_bool(run, "shard_optimizer");
    settings->stage = th_config_integer(run, "stage");
    settings->max_steps = th_config_integer(run, "max_steps");
    settings->num_steps = th_config_integer(run, "num_steps");
    settings->num_epochs = th_config_integer(run, "num_epochs");
    settings->steps_per_epoch = th_config_integer(run, "steps_per_epoch");
    settings->eval_steps = th_config_integer(run, "eval_steps");
    settings->log_steps = th_config_integer(run, "log_steps");
    settings->max_checkpoints = th_config_integer(run, "max_checkpoints");
    settings->save_stream = th_config_integer(run, "save_stream");
    settings->early_stopping_patience = th_config_integer(run, "early_stopping_patience");
    settings->seed = (uint64_t)th_config_integer(run, "seed");
    settings->checkpoint_steps =
        th_config_get(run, "checkpoint_steps") ? th_config_integer(run, "checkpoint_steps") : -1;
    settings->replicas = replicas_asked(run);
    /* The processes meet before the model's section has been checked. */
    const th_config *allowed =
        th_config_get(th_config_get(settings->root, "model"), "allow_multireplica");
    settings->allows_replicas = !allowed || allowed->type != TH_BOOL || allowed->integer;
}

void settings_read(struct settings *settings, th_error *error)
{
    th_params_layout layout = params_layout();
    th_check_sections(&layout, settings->arena, settings->root, error);
    const th_key *const *tables = run_key_tables(settings->arena, NULL);
    settings->run = settings_section(settings, "runconfig", error);
    if (tables && settings->run)
        move_keys_to_backends(settings, tables, error);
    bool sound = tables && th_config_check(settings->arena, settings->run, tables, error);
    if (!settings->predicts) /* those keep the level of the session that asks for them */
        th_set_log_level(host(), settings->run);
    read_mode(settings);
    settings_refresh(settings);
    settings->model_dir = th_config_string(settings->run, "model_dir");
    settings->dry |= !settings->previews &&
                     (settings->validate_only || th_config_bool(settings->run, "compile_only"));
    if (sound)
        check_run(settings, error);
}

bool settings_have(const struct settings *settings, const char *section, bool needed,
                   th_error *error)
{
    if (th_config_get(settings->root, section))
        return true;
    if (needed)
        th_config_fail(error, settings->root, section, "missing; mode %s needs this section",
                       th_config_string(settings->run, "mode"));
    return false;
}

bool settings_read_optimizer(struct settings *settings, const th_model_info *model, th_error *error)
{
    settings->optimizer = settings_section(settings, "optimizer", error);
    if (th_optimizer_check(settings->arena, settings->optimizer, model, host(), error) != TH_OK)
        return false;
    settings->grad_accum_steps = th_config_integer(settings->optimizer, "grad_accum_steps");
    return th_schedule_read(settings->arena, settings->optimizer, &settings->schedule, error) ==
           TH_OK;
}

th_config *portable_params(th_arena *arena, const th_config *root)
{
    th_config *copy = th_config_copy(arena, root);
    th_config_put(th_config_find(copy, "runconfig"), "model_dir", NULL);
    return copy;
}
