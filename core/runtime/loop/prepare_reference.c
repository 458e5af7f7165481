/* Making sure, before a run begins, that it can have the reference's output for each sample that it
 * will see.
 *
 * The device has room for one set of weights. Where little of the model is trained, as with LoRA,
 * the host keeps that part's starting values, and they go back in for each new batch. Otherwise all
 * the run's batches go through the starting weights now. */
#include "../base/log.h"
#include "../feed/reference.h"
#include "../replicas/replicas.h"
#include "loop.h"

#include <math.h>
#include <string.h>
#include <trainhost/system.h>

enum {
    SMALL_PART_DIVISOR = 8,
    /* A run may be all but endless. drop_last leaves out under half of an epoch, so a sample that
     * so many have missed will never come. */
    MOST_EPOCHS_WITHOUT_NEWS = 64,
    LEAST_SECONDS_BETWEEN_LINES = 10
};

/* What the chief finds in the source. It travels as bytes. */
struct finding {
    bool inherits;    /* the reference is that of the source's training */
    bool brings_file; /* and its file is yet to be put in this model_dir */
    th_text file, frozen;
};

struct preparation {
    struct loop *loop;
    struct start *start;
    struct reference *reference;
    bool stores; /* model_dir is to have the starting weights */
    struct finding found;
    bool computes; /* else it only looks for a batch that lacks an output */
    bool lacks;
    double began, logged;
};

/* ---- Whose reference it is */

/* A training in another model_dir goes on with the source's, if it takes its step and its data. */
static bool continues_source(const struct start *start)
{
    const unsigned needed = STATE_MODEL | STATE_STEP;
    return !start->settings->trains || start->origin->resumed ||
           ((start->states & needed) == needed &&
            start->origin->source->facts.data_fingerprint == start->inputs->train.info.fingerprint);
}

static void log_finding(const struct preparation *p)
{
    const th_checkpoint *source = p->start->origin->source;
    const char *path = source->open ? source->path : "the initial weights";
    if (p->found.inherits)
        log_line(TH_INFO, "The reference is the model that the training of %s began with", path);
    else if (p->loop->settings->trains)
        log_line(TH_INFO, "The reference is the model that this training begins with");
    else
        log_line(TH_WARNING,
                 "%s: holds no training with the objective %s, so it is its own reference", path,
                 p->loop->learner->objective->plugin.name);
}

/* `pretrained` only says where the weights came from, and they may have moved. */
static const th_config *model_keys(th_arena *arena, const th_config *root)
{
    th_config *keys = th_config_copy(arena, th_config_get(root, "model"));
    th_config_put(keys, "pretrained", NULL);
    return keys;
}

static th_status examine_source(struct preparation *p, th_arena *arena, th_saved_reference *saved,
                                th_error *error)
{
    const th_checkpoint *source = p->start->origin->source;
    struct finding *found = &p->found;
    TH_TRY(th_read_reference(source, arena, saved, error));
    found->inherits = saved->objective && continues_source(p->start) &&
                      strcmp(saved->objective, p->loop->learner->objective->plugin.name) == 0;
    if (!found->inherits && p->loop->settings->trains && p->start->origin->resumed)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: its training has kept no reference, and the objective now needs one; "
                       "give objective the keys that it had, or start from this checkpoint in "
                       "another model_dir, with --checkpoint_path",
                       source->path);
    log_finding(p);
    if (!found->inherits)
        return TH_OK;
    /* Keys such as quantize and RoPE's scaling may change, and the outputs with them. */
    if (!th_config_equal(model_keys(arena, source->facts.params),
                         model_keys(arena, p->loop->settings->root)))
        saved->bytes = 0;
    snprintf(found->frozen.text, sizeof found->frozen.text, "%s",
             source->facts.frozen ? source->facts.frozen : "");
    snprintf(found->file.text, sizeof found->file.text, "%s", saved->file);
    found->brings_file =
        p->stores && *saved->file && th_path_exists(th_path_beside(source, saved->file).text) &&
        !th_path_exists(th_path_of("%s/%s", p->loop->dir->stable_path.text, saved->file).text);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

/* Runs from different bases may start from the same adapters, so both files count. */
static bool is_same_reference(const struct reference *r, const struct finding *found)
{
    return *r->file.text && strcmp(r->file.text, found->file.text) == 0 &&
           strcmp(r->frozen.text, found->frozen.text) == 0;
}

/* eval_all comes here for each checkpoint, and those of one training share what is computed. */
static th_status take_saved_outputs(struct preparation *p, th_arena *arena, th_error *error)
{
    struct reference *r = p->reference;
    th_saved_reference saved = {0};
    TH_TRY(replicas_all_reduce(is_chief() ? examine_source(p, arena, &saved, error) : TH_OK, NULL,
                               0, error));
    TH_TRY(replicas_broadcast(&p->found, sizeof p->found, 0, error));
    if (!is_same_reference(r, &p->found))
        th_cache_clear(&r->outputs);
    r->file = p->found.file;
    r->frozen = p->found.frozen;
    if (!p->found.inherits)
        return TH_OK;
    if (replicas_joined())
        TH_TRY(replicas_send(arena, &saved.outputs, &saved.bytes, error));
    return th_cache_unpack(&r->outputs, saved.outputs, saved.bytes, error);
}

/* ---- The batches that the run will see */

static void log_progress(struct preparation *p, const struct input *input, int64_t done,
                         int64_t count)
{
    double now = th_seconds();
    if (now - p->logged < fmax(LEAST_SECONDS_BETWEEN_LINES, (now - p->began) / 10))
        return;
    p->logged = now;
    log_line(TH_INFO, "Computing the reference for %s: batch %lld of %lld",
             th_config_path(input->params).text, (long long)done,
             (long long)th_max(done, th_min(count, input_batches(input, 0))));
}

static bool goes_on(const struct preparation *p)
{
    return (p->computes || !p->lacks) && !replicas_signal();
}

static th_status visit_batches(struct preparation *p, const struct input *input,
                               struct batches *batches, int64_t count, th_error *error)
{
    int64_t patience = MOST_EPOCHS_WITHOUT_NEWS * input_batches(input, 0), news = 0;
    for (int64_t done = 0; done < count && done - news < patience && goes_on(p); done++) {
        const struct batch *batch;
        bool known;
        TH_TRY(batches_next(batches, &batch, error));
        TH_TRY(reference_look_up(p->reference, input, batch, &known, error));
        p->lacks |= !known;
        if (known || !p->computes)
            continue;
        TH_TRY(reference_compute(p->reference, input, batch, error));
        log_progress(p, input, news = done + 1, count);
    }
    return TH_OK;
}

static th_status visit_input(struct preparation *p, const struct input *input, th_error *error)
{
    const th_position *at = &p->loop->progress->position;
    struct cursor from = {0, 0};
    int64_t count = evaluation_batches(p->loop->settings, input);
    if (input->training) {
        from = (struct cursor){at->epoch, at->epoch_offset};
        count = th_max(0, at->end_step - at->step);
    }
    struct batches *batches;
    TH_TRY(batches_start(input, from, count, &batches, error));
    th_status status = visit_batches(p, input, batches, count, error);
    batches_stop(batches);
    return status;
}

static th_status visit_inputs(struct preparation *p, th_error *error)
{
    struct inputs *inputs = p->loop->inputs;
    for (struct input *input = main_input(inputs); input; input = next_input(inputs, input))
        if (reference_serves(p->reference, input) && goes_on(p))
            TH_TRY(visit_input(p, input, error));
    return TH_OK;
}

static th_status compute_all(struct preparation *p, th_error *error)
{
    int64_t before = p->reference->outputs.count;
    p->computes = true;
    p->began = p->logged = th_seconds();
    TH_TRY(visit_inputs(p, error));
    log_line(TH_INFO, "Computed the reference for %s sample(s) in %.1f seconds",
             th_count_text(p->reference->outputs.count - before).text, th_seconds() - p->began);
    return TH_OK;
}

/* ---- The starting weights */

static th_status load_weights(void *context, const struct device *device, th_error *error)
{
    const struct preparation *p = context;
    return th_load_starting_weights(host(), p->start->origin->source, p->found.file.text, device,
                                    p->loop->compiler->whole, error);
}

static th_status store_weights(void *context, const struct device *device, th_error *error)
{
    const struct preparation *p = context;
    th_frozen_file file = {0};
    TH_TRY(th_checkpoint_write_frozen(p->loop->dir->stable_path.text, device,
                                      p->loop->compiler->whole, TH_STATE_WEIGHT, &file, error));
    p->reference->file = file.name;
    return TH_OK;
}

static th_status use_starting_weights(struct preparation *p, th_error *error)
{
    const th_job *job = p->loop->compiler->whole;
    if (p->stores && (!p->found.inherits || p->found.brings_file))
        TH_TRY(with_state(p->loop->compiler, store_weights, p, error));
    if (p->loop->settings->trains &&
        th_job_trained_parameters(job) <= th_job_parameters(job) / SMALL_PART_DIVISOR)
        return reference_hold_weights(p->reference, error);
    return compute_all(p, error);
}

th_status prepare_reference(struct loop *loop, struct start *start, bool may_save, th_error *error)
{
    struct preparation p = {loop, start, loop->inputs->reference,
                            loop->settings->trains && may_save};
    if (!p.reference)
        return TH_OK;
    th_arena arena = {0};
    th_status status = take_saved_outputs(&p, &arena, error);
    th_arena_free(&arena);
    TH_TRY(status);
    if (!p.found.inherits)
        return use_starting_weights(&p, error);
    TH_TRY(visit_inputs(&p, error));
    if (!p.lacks && !p.found.brings_file)
        return TH_OK;
    TH_TRY(with_state(loop->compiler, load_weights, &p, error));
    TH_TRY(use_starting_weights(&p, error));
    return load_source(start, error);
}
