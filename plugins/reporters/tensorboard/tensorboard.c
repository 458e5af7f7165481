/* The train/ and eval/ folders: TensorBoard events, and the params as resolved. */
#include "../expert_load.h"
#include "events.h"

#include <stdlib.h>
#include <string.h>

#define TAG_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

struct th_reporter {
    const th_run_info *run;
    struct event_file train, eval;
    bool eval_was_used; /* by an earlier command */
};

/* Whether eval/ is that of a training that evaluates. */
static bool training_owns_eval(const char *model_dir)
{
    th_arena arena = {0};
    th_error problem = {0};
    th_config *params = NULL;
    th_config_load(&arena, th_path_of("%s/eval/params_eval.yaml", model_dir).text, &params,
                   &problem);
    bool owns = problem.status == TH_FAILED ||
                th_config_is(th_config_get(params, "runconfig"), "mode", "train_and_eval");
    th_arena_free(&arena);
    return owns;
}

/* TensorBoard may stop reading a folder's event file once it sees a newer one. So an evaluation
 * beside a training, which may still be running, has a folder of its own. */
static th_status open_folder(const th_run_info *run, const char *mode, struct event_file *file,
                             th_error *error)
{
    bool is_guest = !run->trains && training_owns_eval(run->model_dir);
    th_path folder = th_path_of("%s/%s", run->model_dir, is_guest ? "eval/standalone" : mode);
    TH_TRY(th_make_folder(folder.text, error));
    th_draft params;
    TH_TRY(th_draft_open(&params, th_path_of("%s/params_%s.yaml", folder.text, mode).text, error));
    th_config_write_yaml(run->params, params.stream);
    TH_TRY(th_draft_commit(&params, error));
    TH_TRY(events_open(file, folder.text, error));
    return run->trains ? events_restart(file, run->starts_afresh ? 0 : run->first_step + 1, error)
                       : TH_OK;
}

static th_status close_reporter(th_reporter *r, th_error *error)
{
    th_status train = events_close(&r->train, error), eval = events_close(&r->eval, error);
    free(r);
    return train != TH_OK ? train : eval;
}

static th_status open_reporter(const th_host *host, const th_run_info *run, th_reporter **reporter,
                               th_error *error)
{
    (void)host;
    th_reporter *r = *reporter = calloc(1, sizeof *r);
    if (!r)
        return th_out_of_memory(error);
    r->run = run;
    r->eval_was_used = th_path_exists(th_path_of("%s/eval/params_eval.yaml", run->model_dir).text);
    th_status status = run->trains ? open_folder(run, "train", &r->train, error) : TH_OK;
    if (status == TH_OK && run->evaluates)
        status = open_folder(run, "eval", &r->eval, error);
    if (status != TH_OK)
        close_reporter(r, &(th_error){0});
    return status;
}

static th_status on_step(th_reporter *r, const th_progress *p, th_error *error)
{
    enum { ALWAYS = 6 };
    th_named_number scalars[ALWAYS + LOAD_NUMBERS + TH_MAX_STEP_METRICS] = {
        {"loss", p->loss},
        {"lr", p->learning_rate},
        {"grad_norm", p->grad_norm},
        {"local_samples_per_sec", p->samples_per_sec},
        {"avg_samples_per_sec", p->mean_samples_per_sec},
        {"avg_steps_per_sec", p->mean_steps_per_sec}};
    int count = ALWAYS + summarize_load(p->expert_load, scalars + ALWAYS);
    for (int i = 0; i < p->metric_count; i++)
        scalars[count++] = p->metrics[i];
    return events_scalars(&r->train, p->step, scalars, count, error);
}

/* A set's plain tags belong to one series, which a hidden file names. The first to come takes them,
 * and a fresh training takes them over. */
static th_status claim_plain_tags(const th_reporter *r, const th_evaluation *result, bool *claimed,
                                  th_error *error)
{
    th_path path = th_path_of("%s/eval/.series_%d", r->run->model_dir, result->set);
    th_path ours = th_path_of("%016llx\n", (unsigned long long)result->series);
    th_arena arena = {0};
    th_error problem = {0};
    const char *owner;
    th_status status = th_read_file(&arena, path.text, &owner, &(int64_t){0}, &problem);
    *claimed = status == TH_OK && strcmp(owner, ours.text) == 0;
    th_arena_free(&arena);
    if (status != TH_OK && status != TH_NOT_FOUND)
        return th_fail(error, status, "%s", problem.message);
    /* A training that has yet to evaluate has left no such file, and nor has one of release 0.1. */
    bool vacant = status == TH_NOT_FOUND && !(result->standalone && r->eval_was_used);
    if (*claimed || !(vacant || r->run->starts_afresh))
        return TH_OK;
    *claimed = true;
    th_draft draft;
    TH_TRY(th_draft_open(&draft, path.text, error));
    fputs(ours.text, draft.stream);
    return th_draft_commit(&draft, error);
}

/* The tags of a later set start with its number, and those of another series with its data's name.
 */
static th_path tag_prefix(const th_evaluation *result, bool plain)
{
    if (plain)
        return result->set > 0 ? th_path_of("set_%d/", result->set) : (th_path){""};
    th_path paths = th_path_of("%.*s", (int)strcspn(result->data, ","), result->data);
    return th_path_of("%.*s_%08x/",
                      (int)th_min(60, (int64_t)strspn(basename(paths.text), TAG_LETTERS)),
                      basename(paths.text), (unsigned)(result->series >> 32));
}

static th_status on_evaluation(th_reporter *r, const th_evaluation *result, th_error *error)
{
    bool plain;
    TH_TRY(claim_plain_tags(r, result, &plain, error));
    th_path prefix = tag_prefix(result, plain);
    th_named_number rate = {"avg_samples_per_sec", result->samples_per_sec};
    for (int i = 0; i <= result->metric_count; i++) {
        th_named_number scalar = i < result->metric_count ? result->metrics[i] : rate;
        th_path tag = th_path_of("%s%s", prefix.text, scalar.name);
        scalar.name = tag.text;
        TH_TRY(events_scalars(&r->eval, result->step, &scalar, 1, error));
    }
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_reporter_table table = {
        {TH_PLUGIN_HEADER(th_reporter_table, TH_PLUGIN_REPORTER), .name = "tensorboard",
         .summary = "Writes TensorBoard events."},
        .open = open_reporter,
        .close = close_reporter,
        .step = on_step,
        .evaluation = on_evaluation,
        .wants_stable_path = true,
    };
    return &table.plugin;
}
