/* Where a run starts and ends. Running a command again never loses work. */
#include "../checkpoints/cerebras.h"
#include "../checkpoints/model_dir.h"
#include "../loader/host.h"
#include "../loader/loader.h"
#include "../log.h"
#include "../params/differences.h"
#include "../params/keys.h"
#include "run.h"

#include <stdlib.h>
#include <string.h>

#define ELSEWHERE                                                                                  \
    "choose another model_dir with -o, and add --checkpoint_path to start from this checkpoint"

th_config *portable_params(th_arena *arena, const th_config *root)
{
    th_config *copy = th_config_copy(arena, root);
    th_config_put(th_config_find(copy, "runconfig"), "model_dir", NULL);
    return copy;
}

static const char *key_differences(const struct setup *setup, const struct checkpoint_facts *facts)
{
    const char *all = NULL;
    for (const th_key *key = setup->model.table->plugin.keys; key->name; key++) {
        /* A key that the checkpoint's writer did not know cannot be compared. */
        const th_config *was = th_config_find(th_config_get(facts->params, "model"), key->name);
        const th_config *is = th_config_find(setup->model.params, key->name);
        if (key->flags & TH_KEY_IDENTITY && was && !th_config_equal(was, is))
            all = th_arena_printf(setup->arena, "%s%smodel.%s is %s there and %s here",
                                  all ? all : "", all ? ", " : "", key->name,
                                  th_config_json(setup->arena, was),
                                  th_config_json(setup->arena, is));
    }
    return all;
}

/* What makes the checkpoint's model another than this one, or null. */
static const char *model_difference(const struct setup *setup, const struct checkpoint_facts *facts)
{
    const char *name = setup->model.table->plugin.name, *keys = key_differences(setup, facts);
    if (strcmp(facts->model, name) != 0)
        return th_arena_printf(setup->arena, "it is %s there and %s here", facts->model, name);
    if (keys)
        return keys;
    const th_config *was =
        th_config_get(th_config_get(th_config_get(facts->params, "model"), "lora_params"), "alpha");
    const th_config *is = th_config_get(th_config_get(setup->model.params, "lora_params"), "alpha");
    if (was && is && !th_config_equal(was, is))
        return th_arena_printf(setup->arena, "model.lora_params.alpha is %s there and %s here",
                               was->text, is->text);
    return NULL;
}

th_status check_same_model(const struct run *run, const struct checkpoint *own, th_error *error)
{
    const char *difference =
        own->foreign ? "trainhost did not write it" : model_difference(&run->setup, &own->facts);
    if (!difference)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT, "%s: holds another model: %s; " ELSEWHERE, own->path,
                   difference);
}

/* A dry run downloads no weights. */
static th_status open_pretrained(struct run *run, const char *address, th_error *error)
{
    run->states = STATE_MODEL;
    if (run->setup.dry && loader_is_address(address))
        return TH_OK;
    return checkpoint_open_published(&run->source, address, model_wish(&run->setup),
                                     TH_PART_WEIGHTS, error);
}

static th_status open_given(struct run *run, const char *path, th_error *error)
{
    const struct setup *setup = &run->setup;
    const struct checkpoint *source = &run->source;
    TH_TRY(loader_is_address(path) ? open_pretrained(run, path, error)
                                   : checkpoint_open_any(&run->source, path, error));
    /* New adapters have no moments or schedule to go on with. */
    bool adds_adapters = th_config_get(setup->model.params, "lora_params") && !source->facts.frozen;
    const char *was = source->facts.model, *is = setup->model.table->plugin.name;
    size_t stem = strcspn(is, "/");
    run->new_head =
        was && strcmp(was, is) != 0 && strcspn(was, "/") == stem && strncmp(was, is, stem) == 0;
    run->states = source->foreign || adds_adapters || run->new_head || setup->relabelled
                      ? STATE_MODEL
                      : setup->states_to_load;
    if (!setup->trains && !(run->states & STATE_MODEL))
        return th_config_fail(error, setup->run, "load_checkpoint_states",
                              "leaves nothing to evaluate; add model");
    if (!setup->trains)
        run->states &= STATE_MODEL | STATE_STEP;
    if (source->format) { /* so that the keys which its config leaves at their defaults count too */
        const th_key *tables[] = {source->published.model->plugin.keys, model_keys, NULL};
        th_config_check(&run->source.file.arena, source->published.params, tables, &(th_error){0});
    }
    const char *difference = run->new_head ? key_differences(setup, &source->facts)
                             : was         ? model_difference(setup, &source->facts)
                                           : NULL;
    if (difference)
        log_line(TH_WARNING, "%s is of another model: %s", source->path, difference);
    return TH_OK;
}

/* A file that is tried on synthetic data may name a checkpoint that only its author has. */
static th_status open_written(struct run *run, const th_config *path, th_error *error)
{
    const struct setup *setup = &run->setup;
    if (!path->line || loader_is_address(path->text) || th_path_exists(path->text))
        return open_given(run, path->text, error);
    th_error placed = {0};
    bool goes_on = setup->trains && th_config_bool(setup->run, "synthetic") &&
                   !th_config_get(setup->model.params, "pretrained");
    th_config_fail(&placed, path, NULL, "%s is not there; %s", path->text,
                   goes_on ? "this synthetic run starts from random weights"
                           : "correct the path, or remove the key");
    if (!goes_on)
        return th_fail(error, TH_NOT_FOUND, "%s", placed.message);
    log_line(TH_WARNING, "%s", placed.message);
    return TH_OK;
}

th_status choose_source(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    const char *given = th_config_string(setup->run, "checkpoint_path");
    bool autoload = th_config_bool(setup->run, "autoload_last_checkpoint");
    if (setup->mode == MODE_EVAL_ALL)
        return TH_OK;
    if (recalled_stages_ahead(setup) < 0) /* it goes on from the stage before, as a new job */
        return open_given(run, given ? given : setup->recalled, error);
    if (autoload && (setup->trains || !given)) {
        TH_TRY(checkpoint_open_newest(&run->source, setup->model_dir, error));
        th_path best = best_checkpoint_path(setup->model_dir);
        if (!setup->trains && th_path_exists(best.text) && run->source.open)
            log_line(TH_INFO,
                     "The newest checkpoint is evaluated; --checkpoint_path %s takes the best",
                     setup->model_dir);
        else if (!setup->trains && th_path_exists(best.text))
            TH_TRY(checkpoint_open(&run->source, best.text, error));
        run->resumed = run->source.open;
        run->states = setup->trains ? STATE_ALL : STATE_MODEL | STATE_STEP;
    }
    if (run->resumed)
        return check_same_model(run, &run->source, error);
    const char *pretrained = th_config_string(setup->model.params, "pretrained");
    if (given)
        return open_written(run, th_config_get(setup->run, "checkpoint_path"), error);
    if (pretrained)
        return open_pretrained(run, pretrained, error);
    if (autoload) /* whoever has left those there expects them to be loaded */
        TH_TRY(refuse_cerebras_folder(setup->model_dir, 0, INT64_MAX, error));
    if (setup->trains && th_config_get(setup->model.params, "lora_params"))
        log_line(
            TH_WARNING,
            "model.lora_params freezes random weights; set model.pretrained or checkpoint_path");
    return TH_OK;
}

static th_status check_same_data(const struct run *run, const struct checkpoint *own,
                                 th_error *error)
{
    if (own->facts.data_fingerprint == run->setup.train.info.fingerprint)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: was trained on other data than train_input gives; " ELSEWHERE, own->path);
}

/* A fresh start may replace an earlier run of the same job, but not another job. */
static th_status check_same_job(const struct run *run, th_error *error)
{
    struct checkpoint own;
    th_error problem = {0};
    if (th_config_integer(run->setup.run, "stage") > 1)
        return TH_OK;
    if (checkpoint_open_newest(&own, run->setup.model_dir, &problem) != TH_OK || !own.open)
        return TH_OK; /* what cannot be read is set aside, not lost */
    th_status status = check_same_model(run, &own, error);
    if (status == TH_OK)
        status = check_same_data(run, &own, error);
    checkpoint_close(&own);
    return status;
}

th_status match_source(struct run *run, th_error *error)
{
    bool loose =
        run->new_head || th_config_bool(run->setup.run, "disable_strict_checkpoint_loading");
    enum match match = loose                                 ? MATCH_LOOSE
                       : run->resumed || run->setup.predicts ? MATCH_WHOLE
                                                             : MATCH_START;
    th_built built = model_built(&run->setup, run->whole);
    if (run->source.open && !run->resumed && run->setup.relabelled && built.info.labelled_weights) {
        run->source.unwanted = built.info.labelled_weights;
        log_line(TH_INFO, "%s has other labels than the training data, so %s* starts afresh",
                 run->source.path, run->source.unwanted);
    }
    th_status status = run->source.open
                           ? checkpoint_match(&run->source, &built, run->states, match, error)
                           : TH_OK;
    if (status == TH_OK || run->source.format)
        return status;
    if (run->source.facts.frozen && !th_config_get(run->setup.model.params, "lora_params"))
        return th_fail(error, TH_BAD_INPUT,
                       "It was trained with model.lora_params; set those again, or merge them with "
                       "trainhost export and give that folder as model.pretrained");
    return th_fail(error, TH_BAD_INPUT, "%s",
                   run->resumed
                       ? "Correct the params, or " ELSEWHERE
                         " (with --load_checkpoint_states model for another optimizer)"
                       : "Correct the params; or take only the weights with "
                         "--load_checkpoint_states model; or allow missing and extra tensors "
                         "with --disable_strict_checkpoint_loading");
}

static void log_source(const struct run *run)
{
    const struct setup *setup = &run->setup;
    const struct checkpoint *source = &run->source;
    if (run->resumed && setup->trains)
        log_line(TH_INFO, "Resuming from %s, the newest checkpoint in model_dir, at step %lld%s",
                 source->path, (long long)run->position.step,
                 th_config_get(setup->run, "checkpoint_path")
                     ? "; checkpoint_path applies only to a first start"
                 : th_config_get(setup->model.params, "pretrained")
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
        list_differences(setup->arena, source->facts.params,
                         portable_params(setup->arena, setup->root), "was", ", is");
    if (*changes && setup->trains)
        log_line(TH_INFO, "Params that differ from the checkpoint's: %s", changes);
}

/* Moments that start afresh, after a change of optimizer, need their bias correction afresh too. */
static bool loads_moments(const struct run *run)
{
    bool has_moments = false;
    for (int i = 0; run->states & STATE_OPTIMIZER && i < run->whole->state_count; i++) {
        const th_state *state = run->whole->states[i];
        has_moments |= state->kind == TH_STATE_OPTIMIZER;
        if (state->kind == TH_STATE_OPTIMIZER &&
            th_safetensors_find(&run->source.file, state->name))
            return true;
    }
    return run->states & STATE_OPTIMIZER && !has_moments;
}

static void take_position(struct run *run)
{
    const struct checkpoint_facts *facts = &run->source.facts;
    const struct position *saved = &facts->position;
    const th_data_info *data = &run->setup.train.info;
    struct position *position = &run->position;
    position->step = run->states & STATE_STEP ? saved->step : 0;
    position->optimizer_step = loads_moments(run) ? saved->optimizer_step : 0;
    position->schedule_step = run->states & STATE_SCHEDULE ? saved->schedule_step : 0;
    position->first_step = run->resumed ? saved->first_step : position->step;
    position->evaluations = run->resumed ? saved->evaluations : 0;
    run->evaluation_due = run->resumed && run->setup.mode == MODE_TRAIN_AND_EVAL &&
                          evaluation_is_owed(run->setup.model_dir, saved->step);
    if (!(run->states & STATE_DATA) || run->setup.dry)
        return;
    if (facts->data_fingerprint == data->fingerprint && saved->epoch_samples == data->samples) {
        position->epoch = saved->epoch;
        position->epoch_offset = saved->epoch_offset;
    } else {
        position->epoch = facts->data_fingerprint == data->fingerprint ? saved->epoch + 1 : 0;
        log_line(TH_INFO, "The samples are not the checkpoint's, so a new epoch starts");
    }
    bool at_its_end = input_batches(&run->setup.train, position->epoch_offset) == 0;
    position->first_epoch = run->resumed ? saved->first_epoch : position->epoch + at_its_end;
}

/* Counts from the place in the data, which holds even if batch_size has changed on the way. */
static int64_t end_of_epochs(const struct run *run, int64_t epochs)
{
    const struct position *at = &run->position;
    const struct input *train = &run->setup.train;
    int64_t each = th_config_integer(run->setup.run, "steps_per_epoch");
    int64_t batches = th_config_integer(run->setup.optimizer, "grad_accum_steps");
    if (each) /* it counts batches, as in the Model Zoo */
        return at->first_step + epochs * th_max(1, each / batches);
    int64_t later_epochs = th_max(-1, at->first_epoch + epochs - at->epoch - 1);
    return at->step + input_batches(train, at->epoch_offset) +
           later_epochs * th_min(input_batches(train, 0), INT64_C(1) << 40);
}

/* The smallest of the limits that are set. */
static int64_t end_step(const struct run *run)
{
    const th_config *params = run->setup.run;
    const struct position *saved = &run->source.facts.position;
    int64_t end = INT64_MAX, steps = th_config_integer(params, "num_steps");
    if (steps) {
        const th_config *earlier = th_config_get(run->source.facts.params, "runconfig");
        bool interrupted = run->resumed && (saved->step < saved->end_step || run->evaluation_due) &&
                           th_config_integer(earlier, "num_steps") == steps;
        end = interrupted ? saved->end_step : run->position.step + steps;
    }
    const th_config *repeat = th_config_get(run->setup.train.params, "repeat");
    if (repeat && !repeat->integer)
        end = th_min(end, end_of_epochs(run, 1));
    if (th_config_get(params, "num_epochs"))
        end = end_of_epochs(run, th_config_integer(params, "num_epochs"));
    return th_config_get(params, "max_steps") ? th_min(end, th_config_integer(params, "max_steps"))
                                              : end;
}

/* Another name may be the same weights, moved. */
static th_status check_same_base(const struct run *run, const char *base, th_error *error)
{
    const char *address = th_config_string(run->setup.model.params, "pretrained");
    struct checkpoint other;
    th_built built = model_built(&run->setup, run->whole);
    TH_TRY(checkpoint_open_published(&other, address, model_wish(&run->setup), TH_PART_WEIGHTS,
                                     error));
    th_status status = checkpoint_match(&other, &built, STATE_MODEL, MATCH_LOOSE, error);
    bool same = strtoull(base, NULL, 16) == other.fingerprint;
    checkpoint_close(&other);
    if (status != TH_OK || same)
        return status;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: holds another model: it began from other weights than %s has; choose "
                   "another model_dir with -o",
                   run->source.path, address);
}

/* Keeps track of whether the weights began as those of model.pretrained. */
static th_status trace_base(const struct run *run, th_error *error)
{
    const struct checkpoint *source = &run->source;
    const th_config *is = th_config_get(run->setup.model.params, "pretrained");
    bool renamed = !th_config_equal(
        is, th_config_get(th_config_get(source->facts.params, "model"), "pretrained"));
    size_t bytes;
    const char *base = host.asset(TH_BASE_ASSET, &bytes);
    if (run->resumed)
        return base && is && renamed ? check_same_base(run, base, error) : TH_OK;
    if (source->facts.frozen && !renamed)
        return TH_OK;
    th_path fresh = th_path_of("%016llx", (unsigned long long)source->fingerprint);
    bool from_it = is && !th_config_get(run->setup.run, "checkpoint_path");
    return host.keep_asset(TH_BASE_ASSET, from_it ? fresh.text : NULL, strlen(fresh.text), error);
}

int64_t steps_left(const struct run *run)
{
    const struct setup *setup = &run->setup;
    if (!setup->dry)
        return th_max(0, run->position.end_step - run->position.step);
    const th_config *repeat = th_config_get(setup->train.params, "repeat");
    bool by_epochs = th_config_get(setup->run, "num_epochs") || (repeat && !repeat->integer);
    if (by_epochs && !setup->train.info.samples && !th_config_get(setup->run, "steps_per_epoch"))
        return -1;
    int64_t end = end_step(run);
    return end == INT64_MAX ? -1 : th_max(0, end - run->position.step);
}

th_status plan_start(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    if (setup->trains && !run->setup.dry)
        TH_TRY(run->resumed ? check_same_data(run, &run->source, error)
                            : check_same_job(run, error));
    TH_TRY(match_source(run, error));
    if (run->source.open)
        take_position(run);
    if (run->setup.dry)
        return TH_OK;
    TH_TRY(trace_base(run, error));
    if (run->source.open)
        log_source(run);
    if (!setup->trains)
        return TH_OK;
    run->position.end_step = end_step(run);
    run->position.epoch_samples = setup->train.info.samples;
    run->position.micro_batch_size = setup->train.micro_batch_size;
    run->position.recompute = run->recomputes;
    run->position.processes = run->sharing.count;
    if (!run->resumed && run->position.step >= run->position.end_step)
        return th_config_fail(error, setup->run, "max_steps",
                              "%s is already at step %lld; raise max_steps, or count from 0 with "
                              "--load_checkpoint_states model",
                              run->source.path, (long long)run->position.step);
    /* This run's checkpoints could take their names. */
    return refuse_cerebras_folder(setup->model_dir, run->position.step, run->position.end_step,
                                  error);
}

/* A start from one of model_dir's own checkpoints keeps that one and those before it. A best that
 * this training does not go on comparing with would be overwritten, or else stand for the folder
 * for ever. */
th_status make_way(const struct run *run, th_error *error)
{
    const char *model_dir = run->setup.model_dir;
    int64_t step = run->position.step;
    bool from_own = run->source.open && !run->source.format &&
                    th_is_same_file(run->source.file.file, checkpoint_path(model_dir, step).text);
    return set_checkpoints_aside(model_dir, from_own ? step + 1 : 0, !run->best.known, error);
}
