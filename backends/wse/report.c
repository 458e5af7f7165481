/* The compile report, the log's lines, and which pictures go with them. */
#include "report.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>

static const char *const mode_keys[MODES] = {"pipeline", "weight_streaming"};
static const char *const mode_names[MODES] = {"pipelined mode", "weight streaming"};

static const th_workload *workload_of(const struct plan *plan)
{
    return &plan->layout.flows->job->workload;
}

static double rate_of(const struct plan *plan, double seconds)
{
    return (double)workload_of(plan)->batch_rows / seconds;
}

th_text rate_text(const struct plan *plan, double seconds)
{
    double rate = rate_of(plan, seconds);
    th_text text = {"-"};
    if (rate < 99.95)
        snprintf(text.text, sizeof text.text, "%#.3g", rate);
    return rate >= 99.95 && rate < 1e18 ? th_count_text(llround(rate)) : text;
}

static int replicas_of(const struct plan *plan)
{
    return plan->layout.streams ? 1 : plan->layout.copies;
}

/* Of one wafer. */
static int64_t active_pes(const struct plan *plan)
{
    int64_t pes = 0;
    for (int k = 0; k < plan->layout.places; k++)
        pes += kernel_pes(plan, k) * replicas_of(plan);
    return pes;
}

double kernel_utilisation(const struct plan *plan, int kernel)
{
    const struct load *load = &plan->loads[kernel];
    double seconds = plan->layout.streams ? later(load->compute_seconds, load->transmission_seconds)
                                          : plan->outcome.seconds;
    return seconds > 0
               ? load->cycles / (seconds * plan->wafer->hertz * (double)kernel_pes(plan, kernel))
               : 0;
}

/* Of the active PEs' time. */
static double utilisation(const struct plan *plan)
{
    double cycles = plan->mean_cycles * replicas_of(plan);
    return cycles / (plan->outcome.seconds * plan->wafer->hertz * (double)active_pes(plan));
}

static th_path outcome_text(const struct compiled *c, enum mode mode)
{
    struct outcome outcome = c->verdict.outcomes[mode];
    if (!fits(outcome))
        return th_path_of("%s needs %s of %s", mode_names[mode],
                          th_bytes_text(outcome.peak_bytes).text,
                          th_bytes_text(outcome.limit_bytes).text);
    return th_path_of("%s takes %s a batch", mode_names[mode],
                      th_duration_text(outcome.seconds).text);
}

static th_path reason_for_mode(struct account a)
{
    const struct compiled *c = a.compiled;
    if (a.request->mode != AUTO)
        return th_path_of("execution_strategy says so");
    if (a.request->systems > 1)
        return th_path_of("a pipeline has one system, and num_csx is %d", a.request->systems);
    if (c->verdict.outcomes[STREAMING].limit_bytes == 0)
        return th_path_of("only a pipeline has replicas");
    return th_path_of("with these micro-batches, %s, and %s", outcome_text(c, PIPELINE).text,
                      outcome_text(c, STREAMING).text);
}

static const char *why_unvalidated(struct account a)
{
    const struct plan *plan = &a.compiled->plan;
    if (!a.description->as_shipped)
        return "the wafer's figures are not those of an installed description";
    if (strcmp(a.description->name, "cs2") != 0)
        return "the model was fitted to runs on CS-2; there is one on CS-3, and none on CS-1";
    if (replicas_of(plan) > 1)
        return "no multi-replica run has been published";
    if (!plan->layout.streams)
        return "pipelined mode has been compared with runs of one model only";
    if (!workload_of(plan)->trains || !plan->layout.flows->job->mixed_precision)
        return "the published runs all train in mixed precision";
    if (plan->layout.copies > 2)
        return "no published run that the model was fitted to has more than two systems";
    int64_t parameters = th_job_trained_parameters(plan->layout.flows->job);
    if (parameters < 100000000 || parameters > 14000000000)
        return "the published runs train 0.1 to 13 billion parameters";
    return NULL;
}

static bool only_goes_forward(const th_program *program)
{
    for (int n = 0; n < program->node_count; n++)
        if (program->nodes[n]->phase != TH_FORWARD)
            return false;
    return true;
}

/* The core also tries the training alone, and so more may have fitted than do with this job. */
static bool evaluation_may_crowd_out_replicas(struct account a)
{
    const th_job *job = a.compiled->flows.job;
    bool evaluates = false;
    for (int i = 0; i < job->program_count; i++)
        evaluates |= only_goes_forward(job->programs[i]);
    return evaluates && a.compiled->verdict.most_replicas < a.history.most_replicas;
}

static const char *remedy_for(struct account a)
{
    const struct compiled *c = a.compiled;
    const struct layout *layout = &c->plan.layout;
    if (layout->streams)
        return memory_bytes(layout->memories[SERVERS]) > a.request->wafer.server_bytes
                   ? "it is the weight servers that are full, so raise wse.server_gb"
                   : NULL;
    if (a.history.most_replicas > 0)
        return th_arena_printf(
            &a.compiled->arena,
            "%d replicas do not fit on the wafer, and the most that do is %d%s, so "
            "lower runconfig.num_replicas",
            layout->copies, a.history.most_replicas,
            evaluation_may_crowd_out_replicas(a) ? " with eval_input.micro_batch_size at auto"
                                                 : "");
    if (layout->copies > 1)
        return "not even one replica fits on the wafer, so set runconfig.num_replicas to 1 and "
               "wse.execution_strategy to weight_streaming";
    return a.request->mode == AUTO ? NULL
                                   : "pipelined mode keeps all on the wafer, so set "
                                     "wse.execution_strategy to weight_streaming";
}

/* Null for what takes no time. */
static json_t *rate_json(const struct plan *plan, double seconds)
{
    return seconds > 0 ? json_real(rate_of(plan, seconds)) : json_null();
}

static json_t *kernel_json(const struct plan *plan, int k)
{
    const struct load *load = &plan->loads[k];
    json_t *kernel =
        json_pack("{s:s, s:I, s:o, s:o, s:o, s:f}", "name", plan->layout.flows->names[k],
                  "active_pes", (json_int_t)kernel_pes(plan, k), "samples_per_sec",
                  rate_json(plan, later(load->compute_seconds, load->transmission_seconds)),
                  "compute_samples_per_sec", rate_json(plan, load->compute_seconds),
                  "transmission_samples_per_sec", rate_json(plan, load->transmission_seconds),
                  "utilisation", kernel_utilisation(plan, k));
    if (plan->layout.streams)
        return kernel;
    struct rectangle r = plan->kernels[k];
    json_object_set_new(kernel, "rectangle", json_pack("[iiii]", r.x, r.y, r.width, r.height));
    json_object_set_new(kernel, "bytes", json_integer(memory_bytes(plan->layout.memories[k])));
    return kernel;
}

static json_t *placement_json(const struct plan *plan)
{
    json_t *regions = json_array(), *routes = json_array();
    for (int copy = 0; copy < plan->layout.copies; copy++) {
        struct rectangle r = replica_region(plan->wafer, plan->layout.copies, copy);
        json_array_append_new(regions, json_pack("[iiii]", r.x, r.y, r.width, r.height));
    }
    for (const struct route *r = plan->routes; r < plan->routes + plan->route_count; r++)
        json_array_append_new(routes, json_pack("{s:i, s:i, s:i, s:f}", "from", r->from, "to",
                                                r->to, "hops", route_hops(plan->kernels, *r),
                                                "bytes_per_sample", r->bytes));
    return json_pack("{s:o, s:o}", "regions", regions, "routes", routes);
}

static json_t *figures_json(const struct plan *plan)
{
    const struct memory *memories = plan->layout.memories;
    json_t *kernels = json_array();
    for (int k = 0; k < plan->layout.flows->kernel_count; k++)
        json_array_append_new(kernels, kernel_json(plan, k));
    json_t *figures =
        json_pack("{s:o, s:o, s:I, s:I, s:f, s:o}", "compute_samples_per_sec",
                  rate_json(plan, plan->compute_seconds), "transmission_samples_per_sec",
                  rate_json(plan, plan->transmission_seconds), "active_pes",
                  (json_int_t)active_pes(plan), "pes", (json_int_t)wafer_pes(plan->wafer),
                  "utilisation", utilisation(plan), "kernels", kernels);
    json_object_update_new(
        figures, plan->layout.streams
                     ? json_pack("{s:I, s:I}", "wafer_bytes", (json_int_t)memory_bytes(memories[0]),
                                 "server_bytes", (json_int_t)memory_bytes(memories[SERVERS]))
                     : placement_json(plan));
    return figures;
}

static const char *details_of(struct account a)
{
    const struct plan *plan = &a.compiled->plan;
    json_t *details =
        json_pack("{s:s, s:s, s:i}", "execution_strategy", mode_keys[a.compiled->verdict.mode],
                  "reason", reason_for_mode(a).text, "num_csx", a.request->systems);
    if (fits(plan->outcome))
        json_object_update_new(details, figures_json(plan));
    char *text = th_json_text(details, JSON_COMPACT);
    const char *kept = text ? th_arena_copy(&a.compiled->arena, text, strlen(text) + 1) : NULL;
    free(text);
    json_decref(details);
    return kept;
}

th_status fill_report(struct account a, th_compile_report *report, th_error *error)
{
    const struct plan *plan = &a.compiled->plan;
    int systems = a.request->systems;
    snprintf(report->device, sizeof report->device, "%.8s simulated %.64s%s, %s",
             systems > 1 ? th_count_text(systems).text : "a", a.description->name,
             systems > 1 ? " systems" : "", mode_names[a.compiled->verdict.mode]);
    report->peak_bytes = plan->outcome.peak_bytes;
    report->limit_bytes = plan->outcome.limit_bytes;
    report->copies = replicas_of(plan);
    report->modelled.remedy = fits(plan->outcome) ? NULL : remedy_for(a);
    if (workload_of(plan)->batch_rows == 0)
        return TH_OK;
    /* The core shows no rate for a job that does not fit, but needs one to know that it is
     * modelled. */
    report->modelled.batch_seconds = fits(plan->outcome) ? plan->outcome.seconds : INFINITY;
    report->modelled.bottleneck = fits(plan->outcome) ? plan->bottleneck : "memory";
    report->modelled.unvalidated = why_unvalidated(a);
    report->modelled.details = details_of(a);
    return a.compiled->arena.failed ? th_out_of_memory(error) : TH_OK;
}

static void log_replicas(struct account a, const th_host *host)
{
    const struct plan *plan = &a.compiled->plan;
    if (a.request->replicas == 1)
        return;
    if (!workload_of(plan)->trains)
        host->log(TH_WARNING, "Multi-replica is for training alone, so one replica runs");
    else if (plan->layout.streams)
        host->log(TH_WARNING, "Multi-replica needs pipelined mode, so one replica runs; num_csx "
                              "adds systems to weight streaming");
    else if (fits(plan->outcome))
        host->log(TH_INFO, "%d replica(s) share the wafer%s", plan->layout.copies,
                  a.request->replicas == -1 ? ", the count with the best modelled rate" : "");
}

/* Shares are equal but for the last, so even fewer copies than samples can leave some with none. */
static void warn_of_idle_copies(const struct layout *layout, const th_host *host)
{
    int64_t busy = 0;
    for (int i = 0; i < layout->flows->job->program_count; i++) {
        const struct schedule *s = &layout->schedules[i];
        if (s->flow->runs > 0)
            busy = th_max(busy, th_divide_up(s->flow->units, s->share));
    }
    if (busy < layout->copies)
        host->log(TH_WARNING,
                  "A micro-batch has samples for only %d of the %d %s; lower %s to that, or raise "
                  "the batch size",
                  (int)busy, layout->copies, layout->streams ? "systems" : "replicas",
                  layout->streams ? "num_csx" : "num_replicas");
}

static void log_plan(struct account a, const th_host *host)
{
    const struct plan *plan = &a.compiled->plan;
    host->log(TH_INFO, "Backend wse is a simulator, and drives no real wafer");
    host->log(TH_INFO, "%s %s: %s",
              a.history.searched ? "Compiled the fabric for"
                                 : "The compile cache had the fabric for",
              mode_names[a.compiled->verdict.mode], reason_for_mode(a).text);
    log_replicas(a, host);
    if (fits(plan->outcome))
        host->log(TH_INFO,
                  "Modelled: %d kernel(s) on %s of %s PEs, %.0f%% utilised; compute allows %s "
                  "samples/sec, and transmission %s",
                  plan->layout.flows->kernel_count, th_count_text(active_pes(plan)).text,
                  th_count_text(wafer_pes(plan->wafer)).text, 100 * utilisation(plan),
                  rate_text(plan, plan->compute_seconds).text,
                  rate_text(plan, plan->transmission_seconds).text);
}

static void draw_fact(FILE *html, const char *name, const char *fact)
{
    fprintf(html, "<tr><th>%s</th><td>", name);
    draw_text(html, fact);
    fputs("</td></tr>", html);
}

static void draw_speed(FILE *html, const void *account)
{
    struct account a = *(const struct account *)account;
    const struct plan *plan = &a.compiled->plan;
    fputs("<table>", html);
    draw_fact(html, "Samples/sec",
              th_path_of("%s; compute allows %s, and transmission %s",
                         rate_text(plan, plan->outcome.seconds).text,
                         rate_text(plan, plan->compute_seconds).text,
                         rate_text(plan, plan->transmission_seconds).text)
                  .text);
    draw_fact(html, "Active&nbsp;PEs",
              th_path_of("%s of %s, %.0f%% utilised", th_count_text(active_pes(plan)).text,
                         th_count_text(wafer_pes(plan->wafer)).text, 100 * utilisation(plan))
                  .text);
    draw_fact(html, "Bottleneck", plan->bottleneck);
    draw_fact(html, "Why&nbsp;this&nbsp;mode", reason_for_mode(a).text);
    draw_fact(html, "Basis", "a simulator, which drives no real wafer");
    if (why_unvalidated(a))
        draw_fact(html, "Unvalidated", why_unvalidated(a));
    fputs("</table>", html);
}

static th_status attach_memory(const struct plan *plan, const th_host *host, th_error *error)
{
    struct usage usage = {
        wafer_bytes(plan->wafer),
        {{"activations"}, {plan->layout.streams ? NULL : "weights and optimizer"}}};
    for (int place = 0; place < plan->layout.places; place++) {
        usage.uses[0].bytes += plan->layout.memories[place].working_bytes * replicas_of(plan);
        usage.uses[1].bytes += plan->layout.memories[place].state_bytes * replicas_of(plan);
    }
    return attach_drawing(host, "The wafer's memory", draw_usage, &usage, error);
}

static th_status attach_timeline(const struct compiled *c, const th_host *host, th_trace *trace,
                                 th_error *error)
{
    struct timeline timeline = {0};
    TH_TRY(trace_streaming(&c->plan, &timeline, trace, error));
    bool whole = timeline.seconds >= c->plan.outcome.seconds;
    return attach_drawing(host,
                          whole ? "The course of a batch"
                                : "The course of a batch, less its middle micro-batches",
                          draw_timeline, &timeline, error);
}

/* The page puts the pictures in the order of their titles. */
th_status explain_plan(struct account a, const th_host *host, th_trace *trace, th_error *error)
{
    const struct plan *plan = &a.compiled->plan;
    if (workload_of(plan)->batch_rows == 0)
        return TH_OK;
    log_plan(a, host);
    if (!fits(plan->outcome))
        return TH_OK;
    warn_of_idle_copies(&plan->layout, host);
    if (trace && !plan->layout.streams)
        trace_pipeline(plan, trace);
    TH_TRY(attach_drawing(host, "Speed", draw_speed, &a, error));
    TH_TRY(plan->layout.streams ? attach_timeline(a.compiled, host, trace, error)
                                : attach_drawing(host, "The wafer", draw_wafer, plan, error));
    TH_TRY(attach_memory(plan, host, error));
    return attach_drawing(host, "The wafer's kernels", draw_kernels, plan, error);
}
