/* What a run needs and how fast it went: compile_report.json when it starts, and
 * performance/performance.json when it ends. */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <trainhost/backend.h>
#include <trainhost/files.h>
#include <trainhost/json.h>
#include <trainhost/reporter.h>
#include <trainhost/system.h>

struct th_reporter {
    const th_run_info *run;
};

/* ---- compile_report.json */

static json_t *number_if(bool known, double number)
{
    return known && isfinite(number) ? json_real(number) : json_null();
}

/* A simulator's figures, with the details that it adds. */
static json_t *modelled_json(const th_host *host, const th_run_info *run)
{
    const th_compilation *c = run->compilation;
    const th_modelled *m = &c->report->modelled;
    bool fits = !c->misfit;
    json_t *content = json_pack(
        "{s:o, s:o, s:o, s:s?, s:b, s:s?}", "samples_per_sec",
        number_if(fits, (double)c->batch_size / m->batch_seconds), "batch_seconds",
        number_if(fits, m->batch_seconds), "seconds_to_finish",
        number_if(fits && c->batches_left >= 0, (double)c->batches_left * m->batch_seconds),
        "bottleneck", m->bottleneck, "validated", !m->unvalidated, "unvalidated", m->unvalidated);
    json_t *details = m->details ? json_loads(m->details, 0, NULL) : json_object();
    if (json_object_update_missing(content, details) != 0)
        host->log(TH_WARNING, "The details of backend %s are no JSON object, and are left out",
                  run->backend);
    json_decref(details);
    return content;
}

static json_t *host_ops_json(const th_compilation *c)
{
    json_t *counts = json_object();
    for (int op = 0; op < c->primitive_count; op++)
        if (c->host_nodes[op])
            json_object_set_new(counts, th_op_name((th_op)op), json_integer(c->host_nodes[op]));
    return counts;
}

static json_t *fallbacks_json(const th_compile_report *report)
{
    json_t *counts = json_object();
    for (const th_fallback *f = report->fallbacks; f && f->nodes; f++)
        json_object_set_new(counts, th_op_name(f->op), json_integer(f->nodes));
    return counts;
}

static json_t *costs_json(const th_kernel_cost *costs)
{
    json_t *table = json_object();
    for (const th_kernel_cost *c = costs; c->name[0]; c++)
        json_object_set_new(table, c->name,
                            json_pack("{s:I, s:f, s:f, s:f}", "launches", (json_int_t)c->launches,
                                      "flops", c->flops, "bytes", c->bytes, "seconds", c->seconds));
    return table;
}

static th_status write_compile_report(const th_host *host, const th_run_info *run, th_error *error)
{
    const th_compilation *c = run->compilation;
    const th_compile_report *report = c->report;
    json_t *content = json_pack(
        "{s:s, s:s, s:I, s:I, s:I, s:b, s:I, s:I, s:I, s:I, s:b, s:i, s:o, s:o, s:b, s:I, s:o, "
        "s:s?, s:o*, s:o*}",
        "backend", run->backend, "device", report->device, "parameters",
        (json_int_t)run->parameters, "active_parameters", (json_int_t)run->active_parameters,
        "trained_parameters", (json_int_t)th_job_trained_parameters(c->job), "fits", !c->misfit,
        "peak_bytes", (json_int_t)report->peak_bytes, "state_bytes",
        (json_int_t)th_job_state_bytes(c->job), "limit_bytes", (json_int_t)report->limit_bytes,
        "micro_batch_size", (json_int_t)c->micro_batch_size, "recompute", c->recompute, "replicas",
        c->replicas, "host_ops", host_ops_json(c), "fallbacks", fallbacks_json(report), "trains",
        c->trains, "batch_size", (json_int_t)c->batch_size, "batches_left",
        c->batches_left < 0 ? json_null() : json_integer(c->batches_left), "misfit", c->misfit,
        "modelled", report->modelled.batch_seconds > 0 ? modelled_json(host, run) : NULL,
        "modelled_costs", report->costs ? costs_json(report->costs) : NULL);
    return th_json_write(th_path_of("%s/compile_report.json", run->reports).text, content, error);
}

/* ---- performance.json */

static th_status write_summary(th_reporter *r, const th_run_summary *s, th_error *error)
{
    th_path folder = th_path_of("%s/performance", r->run->model_dir);
    th_path path = th_path_of("%s/performance.json", folder.text);
    /* An evaluation leaves the training's file as it is. */
    if (r->run->beside_training || (!r->run->trains && th_path_exists(path.text)))
        path = th_path_of("%s/eval_performance.json", folder.text);
    TH_TRY(th_make_folder(folder.text, error));
    double seconds = s->seconds > 1e-9 ? s->seconds : 1e-9;
    json_t *content = json_pack(
        "{s:I, s:f, s:f, s:f, s:f, s:f, s:f, s:I, s:I}", "total_samples", (json_int_t)s->samples,
        "total_time", s->seconds, "samples_per_sec", (double)s->samples / seconds, "tflops_per_sec",
        s->flops * 1e-12 / seconds, "model_flops_per_sample", s->flops / (double)s->samples,
        "median_step_seconds", s->median_step_seconds, "first_step_seconds", s->first_step_seconds,
        "peak_bytes", (json_int_t)th_max(0, th_peak_resident_memory()), "planned_peak_bytes",
        (json_int_t)s->planned_peak_bytes);
    return th_json_write(path.text, content, error);
}

static th_status open_reporter(const th_host *host, const th_run_info *run, th_reporter **reporter,
                               th_error *error)
{
    if (run->compilation)
        TH_TRY(write_compile_report(host, run, error));
    if (!(*reporter = malloc(sizeof **reporter)))
        return th_out_of_memory(error);
    (*reporter)->run = run;
    return TH_OK;
}

static th_status close_reporter(th_reporter *r, th_error *error)
{
    (void)error;
    free(r);
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_reporter_table table = {
        {TH_PLUGIN_HEADER(th_reporter_table, TH_PLUGIN_REPORTER), .name = "performance",
         .summary = "Writes compile_report.json and performance.json."},
        .open = open_reporter,
        .close = close_reporter,
        .wants_stable_path = true,
        .summary = write_summary,
    };
    return &table.plugin;
}
