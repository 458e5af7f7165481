/* A session's model and its present weights, whether it has loaded a saved model or is a run. */
#include "internal.h"

#include <string.h>
#include <trainhost/hub.h>
#include <trainhost/lora.h>
#include <trainhost/private/checkpoint.h>

th_status th_session_open_saved(th_session **session, const th_host *of, th_checkpoint *checkpoint,
                                const th_config *options, th_error *error)
{
    TH_TRY(session_create(session, of, checkpoint, error));
    (*session)->is_saved = true;
    (*session)->options = options;
    return TH_OK;
}

th_status th_open_to_generate(const th_host *of, th_checkpoint *checkpoint, const char *path,
                              th_error *error)
{
    if (th_is_address(path) || (th_format_of(of, path) && !th_holds_training(of, path)))
        return th_checkpoint_open_published(of, checkpoint, path, (th_wish){.generates = true},
                                            TH_PART_WEIGHTS, error);
    return th_checkpoint_open_any(of, checkpoint, path, error);
}

th_status session_model(th_session *s, th_error *error)
{
    const th_checkpoint *saved = s->origin.source;
    if (s->learner.created)
        return TH_OK;
    if (!s->is_saved)
        return th_fail(error, TH_BAD_INPUT, "the session has no model");
    if (!saved->facts.model)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: trainhost did not write it, so it names no model; if it has a "
                       "config.json beside it, name their folder",
                       saved->path);
    TH_TRY(saved->format ? th_keep_published(host(), &saved->published, &s->arena, error)
                         : th_checkpoint_restore_assets(host(), saved, error));
    s->learner = (th_learner){host(), &s->arena, .common_keys = model_keys};
    TH_TRY(th_saved_learner(&s->learner, saved, error));
    const th_config *quantize = th_config_get(s->options, "quantize");
    if (quantize)
        th_config_put(s->learner.params, quantize->key, th_config_copy(&s->arena, quantize));
    return s->arena.failed ? th_out_of_memory(error) : TH_OK;
}

th_status session_own_tokenizer(th_session *s, const th_open_tokenizer **tokenizer, th_error *error)
{
    const th_checkpoint *saved = s->origin.source;
    const char *named = th_config_string(s->options, "tokenizer");
    if (named)
        return th_tokenizer_open(tokenizers(), named, tokenizer, error);
    if (s->is_saved && saved->format)
        return th_tokenizer_of_model(tokenizers(), saved->path, tokenizer, error);
    return th_tokenizer_of_assets(tokenizers(), s->is_saved ? saved->path : s->settings.model_dir,
                                  tokenizer, error);
}

static th_status finish_steps(th_session *s, const void *unused, th_error *error)
{
    (void)unused;
    TH_TRY(session_load(s, error));
    return s->begun && s->settings.trains ? trainer_wait(&s->trainer, error) : TH_OK;
}

th_status session_weights(th_session *s, struct weights *weights, th_error *error)
{
    if (s->is_saved) {
        *weights = (struct weights){s->origin.source};
        return TH_OK;
    }
    if (s->settings.mode == MODE_EVAL_ALL)
        return th_fail(error, TH_BAD_INPUT, "mode eval_all has many weights; open one checkpoint");
    TH_TRY(session_call(s, finish_steps, NULL, s->can_run, error));
    *weights =
        (struct weights){NULL, &s->compiler.device, s->compiler.job, s->progress.position.step};
    return TH_OK;
}

th_status session_check_alone(const char *work, th_error *error)
{
    if (!replicas_joined())
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "a job of several processes cannot %s; save it, and open the checkpoint as a "
                   "model",
                   work);
}

static th_status describe(th_session *s, const void *unused, th_error *error)
{
    (void)unused;
    TH_TRY(session_model(s, error));
    s->summary = (th_model_summary){th_learner_name(&s->learner), s->learner.model.info.max_length,
                                    host()->asset(TH_GENERATION_ASSET, &(size_t){0})};
    return TH_OK;
}

th_status th_session_describe(th_session *session, th_model_summary *summary, th_error *error)
{
    TH_TRY(session_call(session, describe, NULL, false, error));
    *summary = session->summary;
    return TH_OK;
}

/* ---- Listing and exporting them */

static th_status sketch(th_session *s, struct weights *weights, th_built *built, th_error *error)
{
    TH_TRY(session_model(s, error));
    TH_TRY(session_weights(s, weights, error));
    th_job_destroy(s->weights);
    if (!(s->weights = th_job_create()))
        return th_out_of_memory(error);
    th_build request = {TH_EVALUATE, 1, th_min(2, s->learner.model.info.max_length),
                        .batch_rows = 1};
    TH_TRY(learner_sketch(&s->learner, s->weights, request, error));
    *built = (th_built){&s->learner.model, s->weights};
    return th_weights_match(host(), weights, built, error);
}

static th_status list_weights(th_session *s, const void *unused, th_error *error)
{
    (void)unused;
    return sketch(s, &(struct weights){0}, &(th_built){0}, error);
}

th_status th_session_weights(th_session *session, const th_job **job, th_error *error)
{
    TH_TRY(session_call(session, list_weights, NULL, false, error));
    *job = session->weights;
    return TH_OK;
}

static th_status read_weight(void *weights, const th_state *state, float *values, th_error *error)
{
    return th_weights_read(weights, state, values, error);
}

/* For an output layer that only merging has untied. */
static th_status read_as_tied(void *weights, const th_state *state, float *values, th_error *error)
{
    th_state tied = *state;
    if (strcmp(state->name, TH_OUTPUT_WEIGHT) == 0)
        tied.name = TH_EMBEDDING_WEIGHT;
    return read_weight(weights, &tied, values, error);
}

static th_status export(th_session *s, const void *arguments, th_error *error)
{
    const th_export_options *options = arguments;
    const th_checkpoint *saved = s->origin.source;
    const th_format_table *format;
    const th_config *params = s->is_saved ? saved->facts.params : s->settings.root;
    const th_config *length = th_trained_length(params);
    struct weights weights;
    th_export request = {.path = options->folder,
                         .dtype = options->dtype,
                         .adapter = options->adapter,
                         .overwrite = options->overwrite,
                         .read = read_weight,
                         .context = &weights,
                         .length = length ? length->integer : 0,
                         .shard_bytes = options->shard_bytes};
    TH_TRY(session_check_alone("export", error));
    TH_TRY(session_model(s, error));
    TH_TRY(session_own_tokenizer(s, &request.tokenizer, error));
    TH_TRY(th_plan_export(host(), &request, params, s->is_saved ? saved->folder : NULL, &s->arena,
                          &format, error));
    TH_TRY(sketch(s, &weights, &request.built, error));
    /* An imported adapter's fingerprint is its base's, which the export must not replace. */
    if (s->is_saved && saved->format && th_config_get(s->learner.params, "lora_params"))
        TH_TRY(th_add_ancestor(host(), saved->fingerprint, error));
    bool untied = false;
    if (!request.adapter)
        TH_TRY(th_untie_for_merging(&s->learner, s->weights, &untied, error));
    request.read = untied ? read_as_tied : request.read;
    request.family = s->learner.origin;
    return format->write(host(), &request, error);
}

th_status th_session_export(th_session *session, const th_export_options *options, th_error *error)
{
    return session_call(session, export, options, false, error);
}
