/* The log's lines about the plan that was kept, and which pictures go with them. */
#include "report.h"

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
    return attach_drawing(host, "The wafer's memory (modelled)", draw_usage, &usage, error);
}

static th_status attach_timeline(const struct compiled *c, const th_host *host, th_trace *trace,
                                 th_error *error)
{
    struct timeline timeline = {0};
    TH_TRY(trace_streaming(&c->plan, &timeline, trace, error));
    bool whole = timeline.seconds >= c->plan.outcome.seconds;
    return attach_drawing(host,
                          whole ? "The course of a batch (modelled)"
                                : "The course of a batch, less its middle micro-batches (modelled)",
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
    TH_TRY(attach_drawing(host, "Speed (modelled)", draw_speed, &a, error));
    TH_TRY(plan->layout.streams
               ? attach_timeline(a.compiled, host, trace, error)
               : attach_drawing(host, "The wafer (modelled)", draw_wafer, plan, error));
    TH_TRY(attach_memory(plan, host, error));
    return attach_drawing(host, "The wafer's kernels (modelled)", draw_kernels, plan, error);
}
