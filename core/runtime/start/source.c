/* The checkpoint or published model that a run starts from. */
#include "../base/log.h"
#include "start.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/private/model_dir.h>

th_run_start describe_start(const struct start *start)
{
    const struct settings *settings = start->settings;
    return (th_run_start){.host = host(),
                          .silent_host = &context()->silent,
                          .arena = settings->arena,
                          .tokenizers = tokenizers(),
                          .learner = start->learner,
                          .job = start->compiler->whole,
                          .data = loaded_input(&start->inputs->train),
                          .tokenizer = start->inputs->train.tokenizer,
                          .options = settings->run,
                          .model_dir = settings->model_dir,
                          .checkpoint_path = settings->checkpoint_path,
                          .states_to_load = settings->states_to_load,
                          .trains = settings->trains,
                          .predicts = settings->predicts,
                          .loose = settings->disable_strict_checkpoint_loading,
                          .source = start->origin->source,
                          .states = start->states,
                          .resumed = start->origin->resumed,
                          .has_first_fingerprint = start->origin->has_first_fingerprint,
                          .new_head = start->new_head,
                          .relabelled = start->inputs->relabelled};
}

/* A training is first told of tensors that do not fit, as no flag can mend those. */
static th_status check_evaluated_model(const struct start *start, th_error *error)
{
    th_run_start run = describe_start(start);
    return run.trains ? TH_OK : th_check_architecture(&run, error);
}

/* Neither a dry run nor a timing by `compare` downloads weights, as neither depends on them. */
static th_status open_pretrained(struct start *start, const char *address, th_error *error)
{
    start->states = STATE_MODEL;
    if ((start->settings->dry || getenv(TH_TRIAL_VARIABLE)) && th_is_address(address))
        return TH_OK;
    return th_checkpoint_open_published(host(), start->origin->source, address,
                                        th_learner_wish(start->learner), TH_PART_CONFIG, error);
}

th_status fetch_source(const struct start *start, th_error *error)
{
    th_path folder;
    return start->origin->source->format
               ? th_fetch(host(), start->origin->source->path, TH_PART_WEIGHTS, &folder, error)
               : TH_OK;
}

/* The two widths store other numbers, under other names. */
static th_status check_state_bits(const struct start *start, th_error *error)
{
    const th_checkpoint *source = start->origin->source;
    if (!source->open || !(start->states & STATE_OPTIMIZER))
        return TH_OK;
    const th_config *saved = th_saved_key(source, "optimizer", "state_bits");
    int was = saved && saved->integer == 8 ? 8 : 32;
    int is = th_config_integer(start->settings->optimizer, "state_bits") == 8 ? 8 : 32;
    if (was == is)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "optimizer.state_bits is %d, but the moments of %s have %d bits; set it to %d, "
                   "or start them afresh in a new model_dir, with that file as --checkpoint_path "
                   "and --load_checkpoint_states model,dataloader,global_step,lr_scheduler",
                   is, source->path, was, was);
}

static th_status take_given(struct start *start, const char *path, th_error *error)
{
    const struct settings *settings = start->settings;
    const th_checkpoint *source = start->origin->source;
    const th_error *problem = &start->origin->problem;
    if (problem->status != TH_OK)
        return th_fail(error, problem->status, "%s", problem->message);
    if (path && th_is_address(path))
        TH_TRY(open_pretrained(start, path, error));
    /* New adapters have no moments or schedule to go on with. */
    bool adds_adapters =
        th_config_get(start->learner->params, "lora_params") && !th_has_adapters(source);
    start->new_head =
        th_kinship_with(start->learner, source->facts.model, source->facts.params) == TH_SAME_TRUNK;
    start->states = source->foreign || adds_adapters || start->new_head || start->inputs->relabelled
                        ? STATE_MODEL
                        : settings->states_to_load;
    if (!settings->trains && !(start->states & STATE_MODEL))
        return th_config_fail(error, settings->run, "load_checkpoint_states",
                              "leaves nothing to evaluate; add model");
    if (!settings->trains)
        start->states &= STATE_MODEL | STATE_STEP;
    TH_TRY(check_state_bits(start, error));
    return check_evaluated_model(start, error);
}

/* A file that is tried on synthetic data may name a checkpoint that only its author has. */
static th_status open_written(struct start *start, const th_config *path, th_error *error)
{
    if (!path->line || th_is_address(path->text) || th_path_exists(path->text))
        return take_given(start, path->text, error);
    th_error placed = {0};
    bool goes_on = start->settings->trains && start->settings->synthetic &&
                   !th_config_get(start->learner->params, "pretrained");
    th_config_fail(&placed, path, NULL, "%s is not there; %s", path->text,
                   goes_on ? "this synthetic run starts from random weights"
                           : "correct the path, or remove the key");
    if (!goes_on)
        return th_fail(error, TH_NOT_FOUND, "%s", placed.message);
    log_line(TH_WARNING, "%s", placed.message);
    return TH_OK;
}

/* The checkpoint was chosen before this run had claimed model_dir. */
static th_status check_still_newest(const struct start *start, th_error *error)
{
    const struct settings *settings = start->settings;
    if (!settings->trains || settings->dry || settings->prepares ||
        !settings->autoload_last_checkpoint ||
        th_newest_step(host(), settings->model_dir) == start->origin->newest_step)
        return TH_OK;
    return th_fail(error, TH_FAILED,
                   "%s: its checkpoints changed while this run was starting; run the command again",
                   settings->model_dir);
}

/* Fine-tunes stay below 1e-4, and a training from random weights rarely does. The whole schedule
 * counts, as a short trial may never leave the warm-up. */
static bool has_fine_tuning_rate(const struct settings *settings)
{
    enum { LONG_RUN = 1 << 20 };
    return th_probe_rates(settings->schedule, 0, LONG_RUN, LONG_RUN).highest < 1e-4;
}

#define OR_FROM_SCRATCH "or add --autoload_last_checkpoint false to train from random weights"

/* Why the run needs weights, and how to give them; or null. */
static const char *why_weights_are_needed(const struct start *start)
{
    const struct settings *settings = start->settings;
    if (!settings->trains && !settings->autoload_last_checkpoint)
        return "runconfig.autoload_last_checkpoint is false, so there are only initial weights to "
               "evaluate; remove it, or give --checkpoint_path";
    if (!settings->trains)
        return th_arena_printf(settings->arena,
                               "%s has no checkpoint, so there are only initial weights to "
                               "evaluate; name a training's model_dir with -o, or give "
                               "--checkpoint_path",
                               settings->model_dir);
    if (th_config_get(start->learner->params, "lora_params"))
        return "model.lora_params freezes random weights; set model.pretrained or "
               "checkpoint_path, or remove the key";
    const th_config *states = th_config_get(settings->run, "load_checkpoint_states");
    bool is_flag = states && states->file && !states->line; /* a file may spell out the default */
    if (settings->states_to_load != STATE_ALL || is_flag)
        return "runconfig.load_checkpoint_states has nothing to load, so the first start is from "
               "random weights; give --checkpoint_path, or remove the key";
    const th_translation *file = settings->translation;
    if (!file || !settings->autoload_last_checkpoint)
        return NULL;
    if (file->continues)
        return th_arena_printf(settings->arena,
                               "stage %lld goes on from the stage before it, but %s has no "
                               "checkpoint; run that stage first and let it save, or give "
                               "--checkpoint_path, " OR_FROM_SCRATCH,
                               (long long)settings->stage, settings->model_dir);
    if (file->fine_tunes && has_fine_tuning_rate(settings))
        return "This file is for fine-tuning, but it starts from random weights; give "
               "--checkpoint_path, or set model.pretrained, " OR_FROM_SCRATCH;
    return NULL;
}

static th_status check_random_start(const struct start *start, th_error *error)
{
    const struct settings *settings = start->settings;
    const char *need = why_weights_are_needed(start);
    if (!need || settings->prepares || getenv(TH_TRIAL_VARIABLE))
        return TH_OK;
    bool is_synthetic =
        settings->synthetic || (settings->trains && strcmp(start->inputs->train.table->plugin.name,
                                                           TH_SYNTHETIC_PROCESSOR) == 0);
    if (!settings->dry && !is_synthetic)
        return th_fail(error, TH_BAD_INPUT, "%s", need);
    if (!settings->dry || (settings->trains && settings->stage <= 1))
        log_line(TH_WARNING, "%s", need);
    return TH_OK;
}

th_status open_source(struct start *start, th_error *error)
{
    const struct settings *settings = start->settings;
    const char *given = settings->checkpoint_path;
    bool autoload = settings->autoload_last_checkpoint;
    if (settings->mode == MODE_EVAL_ALL)
        return TH_OK;
    TH_TRY(check_still_newest(start, error));
    if (start->origin->resumed) {
        start->states = settings->trains ? STATE_ALL : STATE_MODEL | STATE_STEP;
        TH_TRY(check_state_bits(start, error));
        th_run_start run = describe_start(start);
        return th_check_same_model(&run, run.source, error);
    }
    if (start->origin->source->open || origin_stages_ahead(start->origin) < 0 ||
        start->origin->own_failed)
        return take_given(start, given, error);
    const char *pretrained = th_config_string(start->learner->params, "pretrained");
    if (given)
        return open_written(start, th_config_find(settings->run, "checkpoint_path"), error);
    if (pretrained) {
        TH_TRY(open_pretrained(start, pretrained, error));
        return check_evaluated_model(start, error);
    }
    if (autoload) /* the user would expect another trainer's checkpoints there to be loaded */
        TH_TRY(th_refuse_foreign_checkpoints(host(), settings->model_dir, 0, INT64_MAX, error));
    return check_random_start(start, error);
}

void log_source(const struct start *start)
{
    const struct settings *settings = start->settings;
    const th_checkpoint *source = start->origin->source;
    if (start->origin->resumed && settings->trains)
        log_line(TH_INFO, "Resuming from %s, the newest checkpoint in model_dir, at step %lld%s",
                 source->path, (long long)start->progress->position.step,
                 settings->checkpoint_path ? "; checkpoint_path applies only to a first start"
                 : th_config_get(start->learner->params, "pretrained")
                     ? "; model.pretrained applies only to a first start"
                     : "");
    else
        log_line(TH_INFO, "Loading %s %s", source->format ? "the weights of" : "checkpoint",
                 source->path);
    if (source->foreign)
        return;
    if (strcmp(source->writer_version, th_version()) != 0)
        log_line(TH_INFO, "trainhost %s wrote it; this is %s", source->writer_version,
                 th_version());
    const char *changes =
        th_config_differences(settings->arena, source->facts.params,
                              portable_params(settings->arena, settings->root), "was", ", is");
    if (*changes && settings->trains)
        log_line(TH_INFO, "Params that differ from the checkpoint's: %s", changes);
}

/* A start from one of model_dir's own checkpoints keeps that one and those before it. The best
 * checkpoint is set aside too, unless its metric is comparable with this run's. */
th_status set_old_checkpoints_aside(const struct start *start, th_error *error)
{
    const struct origin *origin = start->origin;
    const char *model_dir = start->settings->model_dir;
    int64_t step = start->progress->position.step;
    bool from_own =
        origin->source->open && !origin->source->format &&
        th_is_same_file(origin->source->file.file, th_checkpoint_path(model_dir, step).text);
    return th_set_checkpoints_aside(host(), model_dir, from_own ? step + 1 : 0,
                                    !start->progress->best.known, error);
}

static th_status restore(void *context, const struct device *device, th_error *error)
{
    const struct start *start = context;
    const th_job *job = start->compiler->whole;
    TH_TRY(th_checkpoint_restore(host(), start->origin->source, start->states, device, job,
                                 start->settings->seed, error));
    return th_load_other_models(start->learner, device, job,
                                start->origin->resumed && start->settings->trains, error);
}

th_status load_source(struct start *start, th_error *error)
{
    return with_state(start->compiler, restore, start, error);
}
