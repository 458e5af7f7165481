/* Reporting what the backend made of a job: in the log, and to the reporters. */
#include "../base/log.h"
#include "compile.h"

#include <trainhost/experts.h>
#include <trainhost/lora.h>

static bool has_adapters(const th_job *job)
{
    for (int i = 0; i < job->state_count; i++)
        if (th_is_adapter(job->states[i]))
            return true;
    return false;
}

static th_path batch_text(const struct compiler *compiler, const struct input *input)
{
    long long batch = input->batch_size, rows = device_rows(compiler, input->micro_batch_size);
    if (only_generates(input))
        return th_path_of("only generating");
    if (input->rolls_out)
        return th_path_of("batch %lld x %d in micro-batches of up to %lld tokens", batch,
                          input->sequences, (long long)input->sizes[0].tokens);
    return th_path_of("batch %lld in micro-batches of %lld%s", batch, rows,
                      rows < input->micro_batch_size ? " a device" : "");
}

static void log_job(const struct compiler *compiler)
{
    const struct input *input = main_input(compiler->inputs);
    int64_t all = th_job_parameters(compiler->job);
    log_line(TH_INFO, "Compiled for %s: %s, %s%s, %s of %s", compiler->report.device,
             th_parameters_text(all, th_job_active_parameters(compiler->job)).text,
             batch_text(compiler, input).text, compiler->recomputes ? " with recompute" : "",
             th_bytes_text(compiler->report.peak_bytes).text,
             th_bytes_text(compiler->report.limit_bytes).text);
    log_decoding(compiler);
    if (compiler->sharing.count > 1 && !only_generates(input))
        log_line(TH_INFO, "Each of %d processes takes up to %lld %s of the batch%s",
                 compiler->sharing.count, (long long)input->share,
                 input->rolls_out ? "sequences" : "rows",
                 compiler->sharing.sharding ? ", and its part of the optimizer" : "");
    int64_t trained = th_job_trained_parameters(compiler->job);
    if (trained < all && compiler->settings->trains)
        log_line(TH_INFO, "%s trains %s of them (%.2f%%)",
                 has_adapters(compiler->job) ? "LoRA" : "The run", th_count_text(trained).text,
                 100 * (double)trained / (double)all);
    for (int i = 0; input->lengths && i < input->size_count; i++)
        log_line(TH_VERBOSE, "Rows are packed into %lld tokens", (long long)input->sizes[i].tokens);
    for (int i = 0; i < compiler->job->program_count; i++)
        log_line(TH_VERBOSE, "Program %s has %d ops", compiler->job->programs[i]->name,
                 compiler->job->programs[i]->node_count);
}

static th_status report_host_ops(const struct compiler *compiler, th_error *error)
{
    const struct device *device = &compiler->device;
    const char *list = "";
    for (int op = 0; op < PRIMITIVES; op++)
        if (device->host_nodes[op])
            list =
                th_arena_printf(compiler->settings->arena, "%s%s%s (%lld)", list, *list ? ", " : "",
                                th_op_name((th_op)op), (long long)device->host_nodes[op]);
    if (!*list)
        return TH_OK;
    log_line(TH_WARNING, "Backend %s declines these nodes of a step, which run on the host: %s",
             device->backend->plugin.name, list);
    return host()->attach("Nodes of a step that run on the host",
                          th_arena_printf(compiler->settings->arena, "<p>%s</p>", list), error);
}

static void log_precision(const struct compiler *compiler)
{
    const th_config *model = compiler->learner->params;
    if (compiler->device.traits.mixed_product_bits == 24)
        log_line(TH_INFO, "Backend %s has no bf16 on this hardware, so it computes in fp32",
                 compiler->device.backend->plugin.name);
    else if (th_config_get(model, "fp16_type") && !th_config_is(model, "fp16_type", "bfloat16"))
        log_line(TH_WARNING, "model.fp16_type is %s, which runs as bfloat16",
                 th_config_string(model, "fp16_type"));
}

/* The plan counts them as the backend holds them, so the user would look for the saving in vain. */
static void log_widened_states(const struct compiler *compiler)
{
    int64_t stored = 0, held = 0;
    for (int i = 0; i < compiler->job->state_count; i++) {
        const th_state *state = compiler->job->states[i];
        if (!th_is_quantized(state->type) ||
            compiler->device.traits.types & TH_TYPE_BIT(state->type))
            continue;
        stored += state->bytes;
        held += th_bytes_of(TH_F32, th_elements(state->shape));
    }
    if (held > 0)
        log_line(TH_INFO,
                 "Backend %s holds quantised tensors in fp32, with the same values: they take %s "
                 "there, and %s in checkpoints",
                 compiler->device.backend->plugin.name, th_bytes_text(held).text,
                 th_bytes_text(stored).text);
}

th_status log_compilation(const struct compiler *compiler, th_error *error)
{
    if (th_config_bool(compiler->learner->params, "mixed_precision"))
        log_precision(compiler);
    if (!compiler->settings->validate_only)
        log_job(compiler);
    log_widened_states(compiler);
    return report_host_ops(compiler, error);
}

th_status describe_compilation(struct compiler *compiler, int64_t batches_left, th_error *error)
{
    th_arena *arena = compiler->settings->arena;
    const th_compile_report *report = &compiler->report;
    const struct input *input = main_input(compiler->inputs);
    th_error misfit = {0};
    bool fits = th_check_fit(report, compiler->remedy, &misfit) == TH_OK;
    compiler->described = (th_compilation){
        .report = report,
        .job = compiler->job,
        .trains = compiler->settings->trains,
        .recompute = compiler->recomputes,
        .batch_size = input->batch_size,
        .micro_batch_size = device_rows(compiler, input->micro_batch_size),
        .replicas = compiler->sharing.count * (report->copies ? report->copies : compiler->copies),
        .batches_left = batches_left,
        .misfit = fits ? NULL : th_arena_printf(arena, "%s", misfit.message),
        .host_nodes = compiler->device.host_nodes,
        .primitive_count = PRIMITIVES,
    };
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}
