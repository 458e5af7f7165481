/* A run up to its start. All that can refuse it comes before anything in model_dir changes. */
#include "internal.h"

#include <stdlib.h>
#include <trainhost/experts.h>

/* ---- The params */

static void log_translation(const th_session *s)
{
    const th_translation *run = s->settings.translation;
    if (run && *run->ignored)
        log_line(TH_INFO, "Ignored, as they cannot change the result: %s", run->ignored);
    for (const th_remark *remark = run ? run->remarks : NULL; remark; remark = remark->next)
        log_line(remark->level, "%s", remark->text);
    if (s->settings.synthetic)
        log_line(TH_INFO, "The data is synthetic: random samples stand in for every input");
}

/* Checks all that needs no data or weights, and reports every fault. A section that the mode does
 * not need is checked too, if it is there. `loads` is as for origin_choose. */
static th_status create_parts(th_session *s, bool loads, th_error *error)
{
    struct settings *settings = &s->settings;
    TH_TRY(origin_choose(&s->origin, loads, error));
    log_translation(s);
    const char *start = settings->checkpoint_path,
               *base = th_config_string(th_config_get(settings->root, "model"), "pretrained");
    if (loads && !s->origin.own)
        TH_TRY(th_check_backend_for(host(), base && th_is_address(base) ? base : start,
                                    settings->run, !settings->dry && !settings->prepares, error));
    bool has_model = settings_have(settings, "model", true, error) &&
                     learner_find(&s->learner, &s->origin, error);
    inputs_create(&s->inputs, error);
    has_model &= s->learner.model.keys != NULL;
    if (has_model)
        th_refuse_other_objectives_keys(&s->learner, error);
    bool data_unknown = inputs_refused(&s->inputs) || s->origin.missing || settings->synthetic;
    if (settings->trains)
        s->learner.start = settings->stage > 1 ? "" : start ? start : base ? base : "";
    if (has_model && th_create_learner(&s->learner, data_unknown, error)) {
        if (settings->trains)
            th_warn_of_spare_vocabulary(&s->learner);
        inputs_fit_model(&s->inputs, error);
    }
    if (!settings->previews && settings_have(settings, "optimizer", settings->trains, error) &&
        settings_read_optimizer(settings, s->learner.created ? &s->learner.model.info : NULL,
                                error) &&
        settings->trains)
        inputs_accumulate(&s->inputs, error);
    check_backend_sections(settings, error);
    return settings->arena->failed ? th_out_of_memory(error) : error->status;
}

/* ---- The folder, the data and the job */

/* A dry run turns one kind of failure into a warning. */
static th_status warn_if_dry(const th_session *s, th_status status, th_status kind, th_error *error)
{
    if (!s->settings.dry || status != kind)
        return status;
    log_line(TH_WARNING, "%s", error->message);
    th_error_clear(error);
    return TH_OK;
}

static th_status open_model_dir(th_session *s, th_error *error)
{
    struct settings *settings = &s->settings;
    if (!is_chief())
        return TH_OK;
    if (th_path_exists(settings->model_dir) && !th_is_folder(settings->model_dir))
        return th_config_fail(error, settings->run, "model_dir", "%s is a file; name a folder",
                              settings->model_dir);
    if (settings->validate_only)
        return TH_OK;
    if (settings->prepares)
        return th_make_folder(settings->model_dir, error);
    TH_TRY(output_dir_open(&s->dir, settings->model_dir, th_config_string(settings->run, "mode"),
                           settings->trains && !settings->dry, error));
    settings->model_dir = s->dir.name.text;
    return TH_OK;
}

static th_status load_input(th_session *s, struct input *input, th_error *error)
{
    TH_TRY(warn_if_dry(s, input_load(&s->inputs, input, error), TH_NOT_FOUND, error));
    if (s->settings.dry && !input->info.samples && s->learner.model.info.max_length)
        log_line(TH_INFO,
                 "%s has no data to measure, so every row is assumed to have %lld tokens%s",
                 th_config_path(input->params).text, (long long)input->length,
                 th_config_get(input->params, "max_sequence_length")
                     ? ", its max_sequence_length"
                     : ", the model's longest; set max_sequence_length for another length");
    input->watch = input->held_out ? s->inputs.train.watch : NULL; /* it has the same files */
    if (!s->settings.dry && !input->watch)
        TH_TRY(th_watch_files(s->settings.arena, &input->info, &input->watch, error));
    return input_count_lengths(&s->inputs, input, error);
}

/* Downloading weights takes long, so the data is checked first. */
static th_status load_data_and_weights(th_session *s, th_error *error)
{
    for (struct input *input = main_input(&s->inputs); input; input = next_input(&s->inputs, input))
        TH_TRY(load_input(s, input, error));
    TH_TRY(check_held_out(&s->inputs, s->origin.source->facts.data_fingerprint, error));
    return fetch_source(&s->start, error);
}

static th_status compile(th_session *s, th_error *error)
{
    TH_TRY(compile_job(&s->compiler, error));
    const th_compile_report *report = &s->compiler.report;
    th_status fits = th_check_fit(report, s->compiler.remedy, error);
    TH_TRY(replicas_all_reduce(warn_if_dry(s, fits, TH_BAD_INPUT, error), NULL, 0, error));
    if (s->settings.dry)
        return TH_OK;
    return replicas_all_reduce(th_check_host_memory(report, host_group.local_count, error), NULL, 0,
                               error);
}

static th_status find_starting_point(th_session *s, th_error *error)
{
    TH_TRY(output_dir_choose_reports(&s->dir, error));
    if (is_chief())
        TH_TRY(warn_if_dry(s, plan_start(&s->start, error), TH_NOT_FOUND, error));
    TH_TRY(plan_evaluations(&s->loop, s->start.states, error));
    TH_TRY(best_start(&s->start, error));
    if (is_chief())
        TH_TRY(check_finished_run(&s->start, error));
    TH_TRY(broadcast_start(s, error));
    return describe_compilation(&s->compiler, batches_left(&s->start), error);
}

/* Whether the run has nothing left to do. If so, it logs that. */
static bool is_complete(const th_session *s)
{
    const struct settings *settings = &s->settings;
    const struct progress *progress = &s->progress;
    const th_position *at = &progress->position;
    if (progress->ending_due)
        return false;
    if (settings->trains && at->step >= at->end_step && !progress->evaluation_due) {
        log_line(TH_INFO, "Training is already complete at step %lld; raise %s to go on%s",
                 (long long)at->step,
                 at->end_step == settings->max_steps ? "max_steps" : "the run's length",
                 settings->evaluates ? ", or evaluate with --mode eval" : "");
        return true;
    }
    if (!stops_early(progress))
        return false;
    best_log(progress, settings->model_dir);
    log_line(TH_INFO, "Training is already complete; raise early_stopping_patience to go on");
    return true;
}

static th_samples samples_of(const struct input *input)
{
    return (th_samples){input->params, input->table, input->dataset, input->info.samples,
                        input->tokenizer};
}

static th_status log_first_sample(const struct input *input, th_error *error)
{
    th_samples samples = samples_of(input);
    if (input->table->view)
        log_limit_readers(input->info.files, input->info.file_count);
    return th_log_first_sample(host(), &samples, error);
}

static th_status prepare_run(th_session *s, th_error *error)
{
    TH_TRY(agree_on_params(s, error));
    TH_TRY(open_model_dir(s, error));
    if (is_chief())
        TH_TRY(warn_if_dry(s, open_source(&s->start, error), TH_NOT_FOUND, error));
    TH_TRY(load_data_and_weights(s, error));
    TH_TRY(agree_on_data(s, error));
    TH_TRY(check_starting_weights(&s->start, error));
    TH_TRY(compile(s, error));
    TH_TRY(find_starting_point(s, error));
    if (s->settings.validate_only) {
        log_line(TH_INFO, "The params are valid: %s with %s", th_learner_name(&s->learner),
                 th_parameters_text(th_job_parameters(s->compiler.job),
                                    th_job_active_parameters(s->compiler.job))
                     .text);
        return TH_OK;
    }
    if (s->settings.dry)
        return session_explain(s, error);
    s->can_run = true;
    s->has_work = !is_complete(s);
    bool shows_sample = s->has_work && is_chief() && s->settings.trains && !s->progress.ending_due;
    return shows_sample ? log_first_sample(&s->inputs.train, error) : TH_OK;
}

/* Only rank 0 needs the starting checkpoint, and this host may be another's. */
static th_status prepare_host(th_session *s, th_error *error)
{
    th_error problem = {0};
    TH_TRY(open_model_dir(s, error));
    if (open_source(&s->start, &problem) == TH_NOT_FOUND && s->settings.checkpoint_path)
        log_line(TH_WARNING, "%s; rank 0's host must have it", problem.message);
    else if (problem.status != TH_OK)
        return th_fail(error, problem.status, "%s", problem.message);
    TH_TRY(load_data_and_weights(s, error));
    log_line(TH_INFO, "This host is prepared");
    return TH_OK;
}

static th_status open_device(th_session *s, th_error *error)
{
    context()->profiles = s->settings.profile;
    TH_TRY(open_backend(&s->compiler.device, &s->settings, s->settings.run, error));
    return plan_replicas(s, error);
}

th_status session_prepare(th_session *s, th_error *error)
{
    bool needed = true;
    settings_read(&s->settings, error);
    if (error->status == TH_OK)
        TH_TRY(join_job(s, &needed, error));
    if (!needed)
        return TH_OK;
    log_mute(!is_chief() || getenv(TH_ATTACHED_VARIABLE)); /* its starter has read the params */
    TH_TRY(create_parts(s, error->status == TH_OK, error));
    log_mute(!is_chief());
    if (!s->learner.created) {
        log_line(TH_WARNING,
                 "The model cannot be checked without its config; the other params are valid");
        return TH_OK;
    }
    if (origin_stages_ahead(&s->origin) > 0) {
        th_run_start run = describe_start(&s->start);
        bool checks = is_chief() && !s->settings.dry;
        TH_TRY(replicas_all_reduce(checks ? th_check_finished_stage(&run, error) : TH_OK, NULL, 0,
                                   error));
        log_line(TH_INFO, "Stage %lld is already complete", (long long)s->settings.stage);
        return TH_OK;
    }
    TH_TRY(open_device(s, error));
    if (s->processes.count > 0)
        return TH_OK;
    return s->settings.prepares ? prepare_host(s, error) : prepare_run(s, error);
}

th_status session_prepare_predictions(th_session *s, const struct weights *weights, th_error *error)
{
    s->settings.predicts = true;
    settings_read(&s->settings, error);
    TH_TRY(create_parts(s, true, error));
    if (!s->learner.created)
        return th_fail(error, TH_BAD_INPUT, "the model's config is missing");
    if (s->inputs.eval.table->prompt && !s->learner.model.info.decodes)
        return th_fail(error, TH_BAD_INPUT, NOTHING_TO_PREDICT);
    TH_TRY(open_device(s, error));
    if (!weights)
        TH_TRY(open_source(&s->start, error));
    TH_TRY(load_data_and_weights(s, error));
    if (s->inputs.eval.table->prompt)
        return TH_OK;
    TH_TRY(compile(s, error));
    if (!weights)
        return find_starting_point(s, error);
    TH_TRY(describe_compilation(&s->compiler, 0, error));
    th_built built = {&s->learner.model, s->compiler.job};
    return th_weights_match(host(), weights, &built, error);
}

/* ---- For the program and its commands */

static th_status open_for(th_session *s, const void *argument, th_error *error)
{
    th_intent intent = *(const th_intent *)argument;
    struct settings *settings = &s->settings;
    settings->prepares = intent == TH_PREPARE;
    settings->previews = intent == TH_PREVIEW;
    settings->dry = intent == TH_RESOLVE || intent == TH_CHECK;
    if (intent == TH_RUN || intent == TH_PREPARE)
        return session_prepare(s, error);
    if (intent == TH_CHECK)
        log_mute(true);
    settings_read(settings, error);
    th_status status = create_parts(s, false, error);
    if (intent == TH_CHECK)
        log_mute(false);
    if (intent == TH_PREVIEW)
        return status != TH_OK ? status : input_open(&s->inputs, main_input(&s->inputs), error);
    if (!th_config_written(settings->run,
                           "num_replicas")) /* written out, it would bind a launcher */
        th_config_put(settings->run, "num_replicas", NULL);
    return status;
}

th_status th_session_open_run(th_session **session, const th_host *of, const th_translation *run,
                              th_intent intent, th_error *error)
{
    TH_TRY(session_create(session, of, NULL, error));
    th_session *s = *session;
    s->settings.arena = run->arena;
    s->settings.root = run->root;
    s->settings.translation = run;
    return session_call(s, open_for, &intent, true, error);
}

th_processes th_session_processes(const th_session *session)
{
    return session->processes;
}

th_samples th_session_samples(const th_session *session)
{
    return samples_of(session->settings.trains ? &session->inputs.train : &session->inputs.eval);
}
