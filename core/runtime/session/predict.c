/* Predictions are an evaluation with no model_dir, in a session of their own. Its params come from
 * the model and the flags. */
#include "internal.h"

#include <string.h>
#include <trainhost/predictions.h>

struct request {
    const char *input, *output;
    const th_override *flags;
};

static void put_text(th_arena *arena, th_config *map, const char *key, const char *text)
{
    th_config_put(map, key, th_config_new(arena, TH_STRING, text, "trainhost"));
}

static void put_unless_set(th_arena *arena, th_config *input, const th_config *value)
{
    if (value && !th_config_find(input, value->key))
        th_config_put(input, value->key, th_config_copy(arena, value));
}

static th_status add_model_sections(const th_session *s, th_arena *arena, th_config *root,
                                    th_error *error)
{
    const th_checkpoint *saved = s->is_saved ? s->origin.source : NULL;
    if (saved && saved->format) {
        put_text(arena, th_config_putf(arena, root, "model", "{}"), "pretrained", saved->path);
        return TH_OK;
    }
    if (saved && saved->foreign)
        return th_fail(error, TH_BAD_INPUT, "%s: trainhost did not write it, so it names no model",
                       saved->path);
    const th_instance *own = &s->learner.model;
    th_checkpoint present = {.path = s->settings.model_dir, .facts.params = s->settings.root};
    present.facts.model = saved ? NULL : th_saved_name(own->table, own->task);
    th_config *sections;
    TH_TRY(th_saved_params(host(), arena, saved ? saved : &present, &sections, error));
    for (const th_config *section = sections->first; section; section = section->next)
        put_unless_set(arena, root, section);
    if (saved)
        put_text(arena, th_config_find(root, "runconfig"), "checkpoint_path", saved->path);
    return TH_OK;
}

/* The backend and its settings are those that the session was opened with. */
static void keep_backend(const th_session *s, th_arena *arena, th_config *root)
{
    static const char *const keys[] = {"backend", "target_device", "allow_host_ops"};
    const th_config *options = s->is_saved ? s->options : s->settings.run;
    const th_config *sections = s->is_saved ? th_config_get(options, "set") : s->settings.root;
    for (int i = 0; i < TH_COUNT(keys); i++)
        put_unless_set(arena, th_config_find(root, "runconfig"), th_config_get(options, keys[i]));
    for (const th_config *part = sections ? sections->first : NULL; part; part = part->next)
        if (s->is_saved || strcmp(part->key, s->compiler.device.backend->plugin.name) == 0)
            put_unless_set(arena, root, part);
}

static void apply_flags(th_arena *arena, const th_override *flag, th_config *root, th_error *error)
{
    for (; flag; flag = flag->next) {
        const char *section = th_key_find((const th_key *[]){run_keys, NULL}, flag->path)
                                  ? "runconfig"
                              : strcmp(flag->path, "quantize") == 0 ? "model"
                                                                    : "eval_input";
        if (strncmp(flag->path, "set.", strlen("set.")) == 0)
            th_config_set(arena, root, flag->path + strlen("set."), flag->value, error);
        else
            th_config_put(th_config_find(root, section), flag->path, flag->value);
    }
}

static bool completes(const th_config *root)
{
    const char *task = th_config_string(th_config_get(root, "objective"), "name");
    const th_plugin *objective = NULL;
    if (task)
        host()->find(TH_PLUGIN_OBJECTIVE, task, &objective, &(th_error){0});
    return objective && ((const th_objective_table *)objective)->generates;
}

static th_status make_params(const th_session *s, const struct request *request,
                             struct settings *settings, th_error *error)
{
    th_arena *arena = settings->arena;
    const th_checkpoint *saved = s->origin.source;
    const th_config *params = s->is_saved ? saved->facts.params : s->settings.root;
    th_config *root = settings->root = th_config_putf(
        arena, NULL, NULL,
        "{eval_input: {batch_size: 32}, runconfig: {mode: eval, autoload_last_checkpoint: false}}");
    if (!root)
        return th_out_of_memory(error);
    root->file = "trainhost predict";
    TH_TRY(add_model_sections(s, arena, root, error));
    keep_backend(s, arena, root);
    if (th_config_get(s->options, "quantize"))
        put_text(arena, th_config_find(root, "model"), "quantize",
                 th_config_string(s->options, "quantize"));
    apply_flags(arena, request->flags, root, error);
    TH_TRY(error->status);
    th_config *input = th_config_find(root, "eval_input");
    if (th_config_get(params, "train_input") || (s->is_saved && !saved->format))
        TH_TRY(th_inherit_from_training(host(), arena, params,
                                        s->is_saved ? saved->path : s->settings.model_dir, input,
                                        error));
    settings->trained_input = th_config_get(params, "train_input");
    if (!completes(root)) /* a completion may be as long as generate's */
        put_unless_set(arena, input, th_trained_length(params));
    put_text(arena, input, "data_dir", request->input);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

/* What the session for the predictions is given. */
struct task {
    const char *output;
    const struct th_context *parent;
    const struct weights *weights; /* a run's; null if it loads a saved model itself */
};

static th_status evaluate_rows(th_session *s, const struct weights *weights, bool *finished,
                               th_error *error)
{
    struct compiler *compiler = &s->compiler;
    TH_TRY(th_explain_job(host(), &compiler->device, &compiler->described, true, NULL, error));
    TH_TRY(th_device_load(&compiler->device, error));
    TH_TRY(queue_create(&s->inputs, &compiler->device, compiler->job, &s->loop.queue, error));
    TH_TRY(weights ? th_weights_load(host(), weights, &compiler->device, compiler->job, error)
                   : load_source(&s->start, error));
    return evaluate(&s->loop, finished, error);
}

/* With the programs of `generate`, so that the two write the same text. */
static th_status complete_prompts(th_session *s, const struct weights *weights, bool *finished,
                                  th_error *error)
{
    const struct input *input = &s->inputs.eval;
    struct weights saved = {s->origin.source};
    s->decoder = (th_decoder){&s->compiler.device,
                              {th_min(input->batch_size, input->info.samples), input->length}};
    TH_TRY(th_decoder_open(&s->decoder, &s->learner, input->tokenizer, weights ? weights : &saved,
                           error));
    th_status status = th_decoder_complete(&s->decoder, input->table, input->dataset,
                                           input->info.samples, show_generation, finished, error);
    host()->show_status("");
    th_scheduler_log(s->decoder.scheduler, host(), TH_INFO);
    return status;
}

static th_status predict_alone(th_session *s, const void *arguments, th_error *error)
{
    const struct task *task = arguments;
    const struct input *input = &s->inputs.eval;
    for (const struct asset *a = task->weights ? task->parent->assets : NULL; a; a = a->next)
        TH_TRY(host()->keep_asset(a->name, a->data, a->bytes, error));
    s->origin.path = task->weights ? "the training" : NULL;
    TH_TRY(session_prepare_predictions(s, task->weights, error));
    TH_TRY(th_check_predictions_format(input->table, &input->info, task->output, error));
    bool finished = false;
    TH_TRY((input->table->prompt ? complete_prompts : evaluate_rows)(s, task->weights, &finished,
                                                                     error));
    if (!finished)
        return th_fail(error, TH_FAILED, "asked to stop, so no predictions were written");
    if (task->output)
        th_defer_signals(host()); /* or a signal would leave the draft behind */
    return th_write_predictions(input->table, input->dataset, task->output, error);
}

static th_status predict(th_session *s, const void *arguments, th_error *error)
{
    const struct request *request = arguments;
    th_checkpoint *saved = s->origin.source;
    struct weights weights;
    struct task task = {request->output, s->context, s->is_saved ? NULL : &weights};
    th_session *own;
    TH_TRY(session_check_alone("predict", error));
    TH_TRY(th_check_predictions_path(host(), &task.output, request->input, saved, error));
    TH_TRY(session_weights(s, &weights, error));
    TH_TRY(session_create(&own, host(), s->is_saved && !saved->format ? saved : NULL, error));
    th_status status = make_params(s, request, &own->settings, error);
    if (status == TH_OK)
        status = session_call(own, predict_alone, &task, true, error);
    th_status closed = th_session_close(own, error);
    return status != TH_OK ? status : closed;
}

th_status th_session_predict_with(th_session *session, const char *input, const char *output,
                                  const th_override *flags, th_error *error)
{
    return session_call(session, predict, &(struct request){input, output, flags}, false, error);
}

th_status th_session_predict(th_session *session, const char *input, const char *output,
                             th_error *error)
{
    return th_session_predict_with(session, input, output, NULL, error);
}
