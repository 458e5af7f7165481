/* The train/ and eval/ folders: TensorBoard events, and the params as resolved. */
#include "events.h"

#include <stdlib.h>

struct th_reporter {
    struct event_file train, eval;
};

static th_status open_folder(const th_run_info *run, const char *mode, struct event_file *file,
                             th_error *error)
{
    th_path folder = th_path_of("%s/%s", run->model_dir, mode);
    TH_TRY(th_make_folder(folder.text, error));
    th_draft params;
    TH_TRY(th_draft_open(&params, th_path_of("%s/params_%s.yaml", folder.text, mode).text, error));
    th_config_write_yaml(run->params, params.stream);
    TH_TRY(th_draft_commit(&params, error));
    TH_TRY(events_open(file, folder.text, error));
    return run->trains ? events_restart(file, run->first_step + 1, error) : TH_OK;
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
    th_status status = run->trains ? open_folder(run, "train", &r->train, error) : TH_OK;
    if (status == TH_OK && run->evaluates)
        status = open_folder(run, "eval", &r->eval, error);
    if (status != TH_OK)
        close_reporter(r, &(th_error){0});
    return status;
}

static th_status on_step(th_reporter *r, const th_progress *p, th_error *error)
{
    th_named_number scalars[] = {{"loss", p->loss},
                                 {"lr", p->learning_rate},
                                 {"grad_norm", p->grad_norm},
                                 {"local_samples_per_sec", p->samples_per_sec},
                                 {"avg_samples_per_sec", p->mean_samples_per_sec},
                                 {"avg_steps_per_sec", p->mean_steps_per_sec}};
    return events_scalars(&r->train, p->step, scalars, TH_COUNT(scalars), error);
}

/* The tags of a later set start with its number. */
static th_status write_result(th_reporter *r, const th_evaluation *result, th_named_number scalar,
                              th_error *error)
{
    th_path tag = th_path_of("set_%d/%s", result->set, scalar.name);
    if (result->set > 0)
        scalar.name = tag.text;
    return events_scalars(&r->eval, result->step, &scalar, 1, error);
}

static th_status on_evaluation(th_reporter *r, const th_evaluation *result, th_error *error)
{
    for (int i = 0; i < result->metric_count; i++)
        TH_TRY(write_result(r, result, result->metrics[i], error));
    th_named_number rate = {"avg_samples_per_sec", result->samples_per_sec};
    return write_result(r, result, rate, error);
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
    };
    return &table.plugin;
}
