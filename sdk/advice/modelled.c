/* Reporting the figures of a backend that simulates its device. */
#include <trainhost/private/advice.h>

#include <trainhost/files.h>
#include <trainhost/group.h>
#include <trainhost/system.h>
#include <trainhost/trace.h>

/* A simulation that takes longer than this may not be what the user meant. */
enum { LONG_SECONDS = 600 };

/* In samples a second. */
static double modelled_rate(const th_compilation *job)
{
    return (double)job->batch_size / job->report->modelled.batch_seconds;
}

th_status th_check_host_memory(const th_compile_report *report, int processes, th_error *error)
{
    int64_t bytes = report->modelled.host_bytes * th_max(1, processes);
    if (bytes == 0 || bytes <= th_usable_memory())
        return TH_OK;
    return th_fail(
        error, TH_BAD_INPUT,
        "the job fits the simulated device, but computing it takes %s of this host's "
        "memory, and there is %s; --compile_only gives the modelled figures without that",
        th_bytes_text(bytes).text, th_bytes_text(th_usable_memory()).text);
}

static void log_modelled(const th_host *host, const th_compilation *job)
{
    const th_modelled *m = &job->report->modelled;
    if (!th_job_fits(job->report)) {
        host->log(TH_INFO, "Modelled: no rate, as the job does not fit");
        return;
    }
    int64_t left = job->batches_left;
    th_path finish = {""};
    if (left >= 0)
        finish = th_path_of(", %s to finish %s %s",
                            th_duration_text((double)left * m->batch_seconds).text,
                            th_count_text(left).text, job->trains ? "step(s)" : "batch(es)");
    host->log(TH_INFO, "Modelled: %s samples/sec, %s a batch%s%s%s",
              th_rate_text(modelled_rate(job)).text, th_duration_text(m->batch_seconds).text,
              finish.text, m->bottleneck ? "; bottleneck: " : "",
              m->bottleneck ? m->bottleneck : "");
    if (m->unvalidated)
        host->log(TH_INFO, "The modelled figures are unvalidated: %s", m->unvalidated);
}

static void log_host_cost(const th_host *host, const th_compilation *job)
{
    double seconds = job->report->modelled.host_seconds * (double)th_max(0, job->batches_left);
    int64_t bytes = job->report->modelled.host_bytes * th_max(1, host->group()->local_count);
    bool is_long = seconds > LONG_SECONDS;
    if (seconds > 0)
        host->log(is_long ? TH_WARNING : TH_INFO,
                  "Computing the real numbers will take this host %s of memory and roughly %s%s",
                  th_bytes_text(bytes).text, th_duration_text(seconds).text,
                  is_long ? "; --compile_only gives the modelled figures at once" : "");
    host->log(TH_INFO, "The rates in the progress lines are this host's, not the device's");
}

static th_status explain_with_trace(const struct device *device, const th_compilation *job,
                                    const char *reports, th_error *error)
{
    th_path folder = th_path_of("%s/performance", reports ? reports : "");
    th_path path = th_path_of("%s/modelled_trace.json", folder.text);
    th_trace *trace = NULL;
    if (reports)
        remove(path.text); /* it is another job's */
    if (reports && device->backend->explain && th_is_modelled(job->report) &&
        th_job_fits(job->report)) {
        TH_TRY(th_make_folder(folder.text, error));
        TH_TRY(th_trace_open(path.text, &trace, error));
    }
    th_status status = th_device_explain(device, trace, error);
    th_status closed = th_trace_close(trace, error);
    return status != TH_OK ? status : closed;
}

th_status th_explain_job(const th_host *host, const struct device *device,
                         const th_compilation *job, bool runs, const char *reports, th_error *error)
{
    TH_TRY(explain_with_trace(device, job, reports, error));
    if (!th_is_modelled(job->report))
        return TH_OK;
    log_modelled(host, job);
    if (runs)
        log_host_cost(host, job);
    return TH_OK;
}

void th_log_both_rates(const th_host *host, const th_compilation *job, int64_t samples,
                       double seconds)
{
    if (th_is_modelled(job->report) && samples > 0)
        host->log(TH_INFO, "Samples/sec: %s modelled%s for %s, and %s measured on this host",
                  th_rate_text(modelled_rate(job)).text,
                  job->report->modelled.unvalidated ? " (unvalidated)" : "", job->report->device,
                  th_rate_text((double)samples / seconds).text);
}
