/* The step, the place in the data, and the end of the training. */
#include "../base/log.h"
#include "start.h"

#include <math.h>
#include <stdlib.h>
#include <trainhost/private/model_dir.h>

/* Moments that start afresh, after a change of optimizer, need their bias correction afresh too. */
static bool loads_moments(const struct start *start)
{
    bool has_moments = false;
    for (int i = 0; start->states & STATE_OPTIMIZER && i < start->compiler->whole->state_count;
         i++) {
        const th_state *state = start->compiler->whole->states[i];
        has_moments |= state->kind == TH_STATE_OPTIMIZER;
        if (state->kind == TH_STATE_OPTIMIZER &&
            th_safetensors_find(&start->origin->source->file, state->name))
            return true;
    }
    return start->states & STATE_OPTIMIZER && !has_moments;
}

/* The epoch goes on from the same share of its samples, whose number may have changed. */
static void continue_on_corrected_samples(struct start *start)
{
    const th_position *saved = &start->origin->source->facts.position;
    const struct input *train = &start->inputs->train;
    double share = (double)saved->epoch_offset / (double)th_max(1, saved->epoch_samples);
    bool ended = train->drop_last && saved->epoch_samples - saved->epoch_offset < train->batch_size;
    start->progress->position.epoch = saved->epoch;
    start->progress->position.epoch_offset =
        llround((ended ? 1 : share) * (double)train->info.samples);
    log_line(TH_WARNING,
             "This run began under trainhost 0.1, and its samples have changed since: %s. It goes "
             "on with the corrected samples, %s where there were %s%s",
             train->info.corrections, th_count_text(train->info.samples).text,
             th_count_text(saved->epoch_samples).text,
             train->info.first_release_fingerprint
                 ? ""
                 : ". The files are taken to be the same, as their names are");
}

static void take_position(struct start *start, const th_run_start *run)
{
    const struct origin *origin = start->origin;
    const th_checkpoint_facts *facts = &origin->source->facts;
    const th_position *saved = &facts->position;
    const th_data_info *data = &start->inputs->train.info;
    th_position *position = &start->progress->position;
    position->step = start->states & STATE_STEP ? saved->step : 0;
    position->optimizer_step = loads_moments(start) ? saved->optimizer_step : 0;
    position->schedule_step = start->states & STATE_SCHEDULE ? saved->schedule_step : 0;
    position->first_step = origin->resumed ? saved->first_step : position->step;
    position->evaluations = origin->resumed ? saved->evaluations : 0;
    if (!(start->states & STATE_DATA) || start->settings->dry)
        return;
    if (facts->data_fingerprint == data->fingerprint && saved->epoch_samples == data->samples) {
        position->epoch = saved->epoch;
        position->epoch_offset = saved->epoch_offset;
    } else if (th_has_corrected_samples(run, facts)) {
        continue_on_corrected_samples(start);
    } else {
        position->epoch = facts->data_fingerprint == data->fingerprint ? saved->epoch + 1 : 0;
        log_line(TH_INFO, "The samples are not the checkpoint's, so a new epoch starts");
    }
    bool at_its_end = input_batches(&start->inputs->train, position->epoch_offset) == 0;
    position->first_epoch = origin->resumed ? saved->first_epoch : position->epoch + at_its_end;
}

static th_status find_pending_work(struct start *start, th_error *error)
{
    const char *model_dir = start->settings->model_dir;
    const th_position *saved = &start->origin->source->facts.position;
    if (start->settings->mode == MODE_TRAIN_AND_EVAL)
        TH_TRY(th_find_pending(model_dir, PENDING_EVALUATION, saved->step,
                               &start->progress->evaluation_due, error));
    return th_find_pending(model_dir, PENDING_ENDING, saved->end_step, &start->progress->ending_due,
                           error);
}

int64_t steps_per_batch(const th_learner *learner)
{
    return th_max(1, learner->info.repeats);
}

int64_t repeats_done(const th_learner *learner, const th_position *at)
{
    return (at->step - at->first_step) % steps_per_batch(learner);
}

/* Counts from the place in the data, which holds even if batch_size has changed on the way. */
static int64_t end_of_epochs(const struct start *start, int64_t epochs)
{
    const th_position *at = &start->progress->position;
    const struct input *train = &start->inputs->train;
    int64_t each = start->settings->steps_per_epoch;
    int64_t batches = start->settings->grad_accum_steps, repeats = steps_per_batch(start->learner);
    if (each) /* it counts batches, as in the Model Zoo */
        return at->first_step + epochs * th_max(1, each / batches) * repeats;
    int64_t later_epochs = th_max(-1, at->first_epoch + epochs - at->epoch - 1);
    int64_t left = input_batches(train, at->epoch_offset) +
                   later_epochs * th_min(input_batches(train, 0), INT64_C(1) << 40);
    return at->step - repeats_done(start->learner, at) + left * repeats;
}

/* The smallest of the limits that are set. */
static int64_t end_step(const struct start *start)
{
    const struct settings *settings = start->settings;
    const struct origin *origin = start->origin;
    struct progress *progress = start->progress;
    const th_position *saved = &origin->source->facts.position;
    int64_t end = INT64_MAX, steps = settings->num_steps;
    if (steps) {
        const th_config *earlier = th_config_get(origin->source->facts.params, "runconfig");
        bool interrupted =
            origin->resumed &&
            (saved->step < saved->end_step || progress->evaluation_due || progress->ending_due) &&
            th_config_integer(earlier, "num_steps") == steps;
        end = interrupted ? saved->end_step : progress->position.step + steps;
    }
    const th_config *repeat = th_config_get(start->inputs->train.params, "repeat");
    if (repeat && !repeat->integer)
        end = th_min(end, end_of_epochs(start, 1));
    if (settings->num_epochs)
        end = end_of_epochs(start, settings->num_epochs);
    return settings->max_steps ? th_min(end, settings->max_steps) : end;
}

static int64_t steps_left(const struct start *start)
{
    const struct settings *settings = start->settings;
    struct progress *progress = start->progress;
    if (!settings->dry)
        return th_max(0, progress->position.end_step - progress->position.step);
    const th_config *repeat = th_config_get(start->inputs->train.params, "repeat");
    bool by_epochs = settings->num_epochs || (repeat && !repeat->integer);
    if (by_epochs && !start->inputs->train.info.samples && !settings->steps_per_epoch)
        return -1;
    int64_t end = end_step(start);
    return end == INT64_MAX ? -1 : th_max(0, end - progress->position.step);
}

int64_t batches_left(const struct start *start)
{
    if (start->settings->trains)
        return steps_left(start);
    int64_t batches = evaluation_batches(start->settings, &start->inputs->eval);
    batches = batches ? batches : start->settings->eval_steps; /* a dry run may lack the data */
    return batches ? batches : -1;
}

/* Whether any step that model_dir's training has taken so far had a rate above 0. */
static bool has_moved_weights(const struct start *start)
{
    const th_position *at = &start->progress->position;
    int64_t taken = th_min(at->step - at->first_step, at->schedule_step);
    int64_t end = at->schedule_step + th_max(0, at->end_step - at->step);
    return th_probe_rates(start->settings->schedule, at->schedule_step - taken, taken, end)
               .highest > 0;
}

static th_status check_rate(const struct start *start, const th_run_start *run, th_error *error)
{
    if (!run->trains || getenv(TH_TRIAL_VARIABLE))
        return TH_OK;
    return th_check_learning_rate(run, start->settings->schedule, &start->progress->position,
                                  steps_left(start), error);
}

th_status plan_start(struct start *start, th_error *error)
{
    const struct settings *settings = start->settings;
    const struct origin *origin = start->origin;
    struct progress *progress = start->progress;
    th_run_start run = describe_start(start);
    if (settings->trains && !settings->dry)
        TH_TRY(th_check_same_job(&run, error));
    TH_TRY(th_match_source(&run, error));
    if (origin->source->open)
        take_position(start, &run);
    if (origin->resumed && settings->trains)
        TH_TRY(find_pending_work(start, error));
    if (settings->dry)
        return check_rate(start, &run, error);
    TH_TRY(origin->resumed ? th_check_same_start(&run, error) : th_record_start(&run, error));
    if (origin->source->open)
        log_source(start);
    if (!settings->trains)
        return TH_OK;
    progress->position.end_step = end_step(start);
    progress->weights_moved = has_moved_weights(start);
    progress->position.epoch_samples = start->inputs->train.info.samples;
    progress->position.micro_batch_size = start->inputs->train.micro_batch_size;
    progress->position.recompute = start->compiler->recomputes;
    progress->position.processes = start->compiler->sharing.count;
    if (!origin->resumed && progress->position.step >= progress->position.end_step)
        return th_config_fail(error, settings->run, "max_steps",
                              "%s is already at step %lld; count from 0 with "
                              "--load_checkpoint_states model, or raise max_steps to go on with "
                              "the rest of its learning rate's schedule",
                              origin->source->path, (long long)progress->position.step);
    TH_TRY(check_rate(start, &run, error));
    /* This run's checkpoints could take their names. */
    return th_refuse_foreign_checkpoints(host(), settings->model_dir, progress->position.step,
                                         progress->position.end_step, error);
}

/* ---- A rerun that has no step left */

/* What no comparison of the keys shows. */
static const char *other_change(const struct start *start)
{
    const struct settings *settings = start->settings;
    struct progress *progress = start->progress;
    if (progress->position.step > progress->position.end_step)
        return th_arena_printf(settings->arena, "this one would end at step %lld",
                               (long long)progress->position.end_step);
    if (th_saved_key(start->origin->source, "model", "pretrained") &&
        !th_config_get(start->learner->params, "pretrained") && !settings->checkpoint_path)
        return "it began from model.pretrained, and this one would not";
    if (progress->best.metric && !progress->best.known && !progress->evaluation_due &&
        th_path_exists(th_best_checkpoint_path(settings->model_dir).text))
        return "its best checkpoint was chosen on other evaluation data";
    return "";
}

th_status check_finished_run(const struct start *start, th_error *error)
{
    const struct settings *settings = start->settings;
    struct progress *progress = start->progress;
    bool finished = progress->position.step >= progress->position.end_step || stops_early(progress);
    if (!settings->trains || settings->dry || !start->origin->resumed || !finished)
        return TH_OK;
    th_run_start run = describe_start(start);
    const char *changes = th_changed_settings(&run, progress->best.metric, progress->best.known);
    changes = *changes ? changes : other_change(start);
    if (settings->arena->failed)
        return th_out_of_memory(error);
    if (!*changes)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: holds a run that finished at step %lld with other settings: %s. Choose a "
                   "new model_dir with -o, or raise the run's length to go on from there",
                   settings->model_dir, (long long)progress->position.step, changes);
}
