/* Compiling and loading a job that only generates, and completing a dataset's prompts with it. */
#include <trainhost/private/decoder.h>
#include <trainhost/private/rollouts.h>

/* The device may refer to a job until it has compiled the next. */
static th_status compile(th_decoder *d, const th_learner *learner, th_compile_report *report,
                         th_error *error)
{
    th_job *job = th_job_create();
    if (!job)
        return th_out_of_memory(error);
    th_status status = th_add_decoding_programs(learner, d->device, job, &d->decoding, error);
    if (status != TH_OK) {
        th_job_destroy(job);
        return status;
    }
    status = th_device_compile(d->device, job, report, error);
    if (status != TH_OK)
        th_device_close(d->device);
    th_job_destroy(d->job);
    d->job = job;
    return status;
}

static th_status compile_to_fit(th_decoder *d, const th_learner *learner, th_error *error)
{
    th_compile_report report = {0};
    TH_TRY(compile(d, learner, &report, error));
    int64_t wanted = d->decoding.slots;
    while (d->decoding.slots > 1 && report.peak_bytes > report.limit_bytes) {
        d->decoding.slots /= 2;
        TH_TRY(compile(d, learner, &report, error));
    }
    TH_TRY(th_check_fit(&report,
                        report.modelled.remedy ? report.modelled.remedy : "choose a smaller model",
                        error));
    if (d->decoding.slots < wanted)
        d->host->log(TH_INFO,
                     "Generating %lld row(s) at once, as the KV cache of %lld does not fit",
                     (long long)d->decoding.slots, (long long)wanted);
    if (report.modelled.host_bytes > 0)
        d->host->log(TH_INFO, "This host computes for %s, so the speed is not the device's",
                     report.device);
    return TH_OK;
}

th_status th_decoder_open(th_decoder *d, const th_learner *learner,
                          const th_open_tokenizer *tokenizer, const struct weights *weights,
                          th_error *error)
{
    d->host = learner->host;
    TH_TRY(compile_to_fit(d, learner, error));
    TH_TRY(th_scheduler_create(d->device, d->job, &d->decoding, tokenizer, &d->scheduler, error));
    th_built built = {&learner->model, d->job};
    TH_TRY(th_weights_match(d->host, weights, &built, error));
    TH_TRY(th_device_load(d->device, error));
    return th_decoder_reload(d, weights, error);
}

void th_decoder_close(th_decoder *d)
{
    th_scheduler_destroy(d->scheduler);
    if (d->device)
        th_device_close(d->device);
    th_job_destroy(d->job);
    *d = (th_decoder){0};
}

th_status th_decoder_reload(th_decoder *d, const struct weights *weights, th_error *error)
{
    d->step = weights->step;
    th_scheduler_forget(d->scheduler);
    return th_weights_load(d->host, weights, d->device, d->job, error);
}

static th_status run_scheduler(void *scheduler, const th_requests *requests, th_arena *arena,
                               th_completion *completions, th_error *error)
{
    return th_scheduler_run(scheduler, requests, arena, completions, error);
}

th_status th_decoder_complete(th_decoder *d, const th_data_table *table, th_dataset *dataset,
                              int64_t samples, bool (*goes_on)(int64_t done, int64_t all),
                              bool *finished, th_error *error)
{
    th_completing work = {table,
                          dataset,
                          samples,
                          .slots = d->decoding.slots,
                          .processes = 1,
                          .generate = run_scheduler,
                          .context = d->scheduler,
                          .goes_on = goes_on};
    TH_TRY(th_complete_prompts(&work, error));
    *finished = work.done == samples;
    return TH_OK;
}
