/* --check_against. The other backend runs each node on the operands that this one had, so rounding
 * does not add up, and the node named is the one at fault. */
#include "difference.h"
#include "layer.h"
#include "tap.h"
#include "whole.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/print.h>

enum { LEAST_WINDOW_BYTES = 64 << 20, ABOUT_MOST_WINDOWS = 32 };

struct th_device {
    struct device below, other;
    const th_job *job;
    const th_host *host;
    struct rewritten tapped_job, replays_job;
    struct taps taps;
    char *tapped, *replayed; /* output blocks */
    struct whole whole;
    int64_t runs, nodes;
    bool failed;
};

static const char *name_of(const struct device *device)
{
    return device->backend->plugin.name;
}

static void close_layer(th_device *d)
{
    if (d->runs > 0 && !d->failed)
        d->host->log(TH_INFO, "No node differs from %s: %s checked, in %s run(s) of a program",
                     name_of(&d->other), th_count_text(d->nodes).text, th_count_text(d->runs).text);
    th_device_close(&d->other);
    free_jobs(&d->tapped_job);
    free_jobs(&d->replays_job);
    free(d->tapped);
    free(d->replayed);
    whole_free(&d->whole);
    free(d);
}

/* Each window runs the program again up to its end, so few cost memory and many cost time. */
static int64_t window_bytes(const th_job *job)
{
    int64_t most = 0;
    for (int i = 0; i < job->program_count; i++) {
        int64_t bytes = 0;
        for (int b = 0; b < job->programs[i]->buffer_count; b++)
            bytes += job->programs[i]->buffers[b]->bytes;
        most = th_max(most, bytes);
    }
    return th_max(LEAST_WINDOW_BYTES, most / ABOUT_MOST_WINDOWS);
}

static th_status compile(th_device *d, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    d->job = job;
    d->taps = (struct taps){.tapped = replace_job(&d->tapped_job, th_job_derive(job)),
                            .replays = replace_job(&d->replays_job, th_job_create())};
    if (!d->taps.tapped || !d->taps.replays)
        return th_out_of_memory(error);
    TH_TRY(tap_job(job, window_bytes(job), th_device_claims, &d->other, &d->taps, error));
    TH_TRY(th_device_compile(&d->below, d->taps.tapped, report, error));
    return th_device_compile(&d->other, d->taps.replays, &(th_compile_report){0}, error);
}

static th_status load(th_device *d, th_error *error)
{
    TH_TRY(th_device_load(&d->below, error));
    TH_TRY(th_device_load(&d->other, error));
    d->tapped = largest_output_block(d->taps.tapped);
    d->replayed = largest_output_block(d->taps.replays);
    return d->tapped && d->replayed ? whole_create(&d->whole, &d->below, d->job, error)
                                    : th_out_of_memory(error);
}

static th_text coordinates(th_shape shape, int64_t index)
{
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        int64_t length = shape.dims[axis];
        shape.dims[axis] = index % length;
        index /= length;
    }
    return th_shape_text(shape);
}

static th_status report_element(const th_device *d, const char *name, th_shape shape,
                                struct difference found, th_error *error)
{
    return th_fail(error, TH_FAILED,
                   "  %.*s%s is %.9g on %s and %.9g on %s, where %.2g is allowed; %s of %s "
                   "element(s) differ",
                   (int)strcspn(name, "[?"), name,
                   shape.rank ? coordinates(shape, found.first).text : "", found.got,
                   name_of(&d->below), found.expected, name_of(&d->other), found.allowed,
                   th_count_text(found.count).text, th_count_text(th_elements(shape)).text);
}

static th_status report_node(const th_device *d, const th_program *program,
                             const struct probe *probe, int output, struct difference found,
                             th_error *error)
{
    const th_node *node = probe->node;
    char line[2048] = "";
    FILE *stream = fmemopen(line, sizeof line - 1, "w");
    if (stream) {
        th_print_node(stream, d->job, program, node);
        fclose(stream);
    }
    th_fail(
        error, TH_FAILED,
        "the first node that differs is %s in %s (%s): node %d of program %s, in run %lld\n  %s",
        th_op_name(node->op), *node->scope ? node->scope : "the model", th_phase_name(node->phase),
        probe->number, program->name, (long long)d->runs, line);
    return report_element(d, th_describe_op(node->op)->outputs[output],
                          node->outputs[output]->shape, found, error);
}

static int product_bits(const th_device *d)
{
    const th_traits *ours = &d->below.traits;
    return (int)th_min(d->job->mixed_precision ? ours->mixed_product_bits : ours->product_bits,
                       d->other.traits.product_bits);
}

static th_status check_node(th_device *d, const th_program *program, const struct probe *probe,
                            th_error *error)
{
    const void *inputs[TH_MAX_INPUTS] = {0};
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (probe->node->inputs[i])
            inputs[i] = th_first_element(probe->node->inputs[i], d->tapped + probe->inputs[i]);
    for (int i = 0; i < TH_MAX_OUTPUTS; i++) {
        if (!probe->node->outputs[i])
            continue;
        const char *got = d->tapped + probe->outputs[i];
        struct difference found = compare_output(probe->node, inputs, i, got,
                                                 d->replayed + probe->expected[i], product_bits(d));
        if (found.count)
            return report_node(d, program, probe, i, found, error);
        th_value y = probe->node->outputs[i];
        TH_TRY(whole_expect(&d->whole, program->buffers[y->buffer], y->type, got, error));
    }
    d->nodes++;
    return TH_OK;
}

static th_status check_nodes(th_device *d, int program, const void *inputs, th_error *error)
{
    for (int w = 0; w < d->taps.window_count; w++) {
        const struct window *window = &d->taps.windows[w];
        if (window->program != program)
            continue;
        TH_TRY(th_device_run(&d->below, window->tapped, inputs, d->tapped, error));
        TH_TRY(th_device_run(&d->other, w, d->tapped, d->replayed, error));
        for (int i = 0; i < window->probe_count; i++)
            TH_TRY(check_node(d, d->job->programs[program], &window->probes[i], error));
    }
    return TH_OK;
}

static th_status check_whole(th_device *d, const th_program *program, const char *outputs,
                             th_error *error)
{
    th_error found = {0};
    if (whole_compare(&d->whole, program, outputs, product_bits(d), &found) == TH_OK)
        return TH_OK;
    return th_fail(error, found.status,
                   "no node differs alone, but program %s does as a whole, in run %lld; look at "
                   "what %s fuses or reorders, and at how it writes state\n%s",
                   program->name, (long long)d->runs, name_of(&d->below), found.message);
}

static th_status start(th_device *d, int program, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error)
{
    *ticket = 0;
    d->runs++;
    d->failed = true;
    TH_TRY(check_nodes(d, program, inputs, error));
    TH_TRY(th_device_run(&d->below, program, inputs, outputs, error));
    TH_TRY(check_whole(d, d->job->programs[program], outputs, error));
    d->failed = false;
    return TH_OK;
}

static th_status wait_for(th_device *d, th_ticket ticket, th_error *error)
{
    (void)d, (void)ticket, (void)error;
    return TH_OK;
}

static bool ready(th_device *d, th_ticket ticket)
{
    (void)d, (void)ticket;
    return true;
}

th_status th_device_check_against(const th_host *host, struct device *device,
                                  const th_backend *other, const th_config *params, th_error *error)
{
    static const th_backend slots = {.close = close_layer,
                                     .compile = compile,
                                     .load = load,
                                     .start = start,
                                     .wait = wait_for,
                                     .ready = ready};
    th_device *d = add_layer(device, &slots, sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    d->host = host;
    TH_TRY(th_device_open(host, &d->other, other, params, error));
    d->other.allow_host_ops = device->allow_host_ops;
    /* Taps are outputs, and those cannot be widened. */
    device->traits.types &= d->other.traits.types;
    return add_widening_layer(device, device->traits.types, error);
}
