/* The compile report, and the figures that the log and the pictures share with it. */
#include "report.h"

#include "../common/sim/kinds.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/json.h>

static const char *const mode_keys[MODES] = {"pipeline", "weight_streaming"};
const char *const mode_names[MODES] = {"pipelined mode", "weight streaming"};

const th_workload *workload_of(const struct plan *plan)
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

int replicas_of(const struct plan *plan)
{
    return plan->layout.streams ? 1 : plan->layout.copies;
}

int64_t active_pes(const struct plan *plan)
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

double utilisation(const struct plan *plan)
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

th_path reason_for_mode(struct account a)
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

const char *why_unvalidated(struct account a)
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
    if (has_experts_or_linear_attention(plan->layout.flows->job))
        return "no published run has experts or linear attention";
    int64_t parameters = th_job_trained_parameters(plan->layout.flows->job);
    if (parameters < 100000000 || parameters > 14000000000)
        return "the published runs train 0.1 to 13 billion parameters";
    return NULL;
}

static const char *add_replicas(th_arena *arena, const char *lines, int replicas)
{
    return replicas > 0 ? th_arena_printf(arena, "%srunconfig.num_replicas=%d\n", lines, replicas)
                        : lines;
}

/* The core also compiles the training alone, so more replicas may have fitted than do with this
 * job, and may again with a smaller evaluation. */
static const char *settings_to_try(struct account a)
{
    th_arena *arena = &a.compiled->arena;
    const struct layout *layout = &a.compiled->plan.layout;
    if (layout->streams) {
        double needed = (double)memory_bytes(layout->memories[SERVERS]);
        return needed > (double)a.request->wafer.server_bytes
                   ? th_arena_printf(arena, "wse.server_gb=%.0f", ceil(needed / 1e9))
                   : NULL;
    }
    const char *lines = add_replicas(arena, "", a.history.most_replicas);
    if (a.compiled->verdict.most_replicas < a.history.most_replicas)
        lines = add_replicas(arena, lines, a.compiled->verdict.most_replicas);
    return th_arena_printf(arena, "%s%swse.execution_strategy=weight_streaming", lines,
                           layout->copies > 1 ? "runconfig.num_replicas=1 " : "");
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
                  "strategy_reason", reason_for_mode(a).text, "num_csx", a.request->systems);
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
    report->modelled.settings_to_try = fits(plan->outcome) ? NULL : settings_to_try(a);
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
