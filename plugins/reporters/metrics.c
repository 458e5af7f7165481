/* metrics.jsonl: a line for each logged step and each evaluation. */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <trainhost/files.h>
#include <trainhost/reporter.h>
#include <trainhost/system.h>
#include <unistd.h>

struct th_reporter {
    th_path path;
    FILE *file; /* null if the run has no results */
};

/* A line that a kill cut short goes too. */
static bool outlives(const char *line, ssize_t length, int64_t step)
{
    json_t *entry = json_loadb(line, (size_t)length, 0, NULL);
    bool kept =
        line[length - 1] == '\n' && json_integer_value(json_object_get(entry, "step")) <= step;
    json_decref(entry);
    return kept;
}

static th_status drop_lines_past(const char *path, int64_t step, th_error *error)
{
    FILE *old = fopen(path, "re");
    if (!old)
        return th_path_exists(path) ? th_fail_errno(error, TH_FAILED, path, "open") : TH_OK;
    th_draft draft;
    th_status status = th_draft_open(&draft, path, error);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; status == TH_OK && (length = getline(&line, &capacity, old)) > 0;)
        if (outlives(line, length, step))
            fwrite(line, 1, (size_t)length, draft.stream);
    if (status == TH_OK && !feof(old)) {
        status = th_fail_errno(error, TH_FAILED, path, "read");
        th_draft_discard(&draft);
    }
    free(line);
    fclose(old);
    return status == TH_OK ? th_draft_commit(&draft, error) : status;
}

static th_status open_reporter(const th_host *host, const th_run_info *run, th_reporter **reporter,
                               th_error *error)
{
    (void)host;
    th_reporter opened = {th_path_of("%s/metrics.jsonl", run->model_dir)};
    if (run->trains)
        TH_TRY(drop_lines_past(opened.path.text, run->first_step, error));
    if (!(*reporter = malloc(sizeof opened)))
        return th_out_of_memory(error);
    if ((run->trains || run->evaluates) && !(opened.file = fopen(opened.path.text, "ae"))) {
        th_fail_errno(error, TH_FAILED, opened.path.text, "open");
        free(*reporter);
        return TH_FAILED;
    }
    **reporter = opened;
    return TH_OK;
}

static th_status close_reporter(th_reporter *r, th_error *error)
{
    bool closed = !r->file || fclose(r->file) == 0;
    th_status status = closed ? TH_OK : th_fail_errno(error, TH_FAILED, r->path.text, "write");
    free(r);
    return status;
}

static th_status finish_line(const th_reporter *r, const th_named_number *numbers, int count,
                             th_error *error)
{
    for (int i = 0; i < count; i++) {
        json_t *name = json_string(numbers[i].name);
        fputs(", ", r->file);
        bool named = json_dumpf(name, r->file, JSON_ENCODE_ANY) == 0;
        json_decref(name);
        if (!named)
            return th_fail_errno(error, TH_FAILED, r->path.text, "write");
        double value = numbers[i].value;
        fprintf(r->file, ": %s", isfinite(value) ? th_number_text(value).text : "null");
    }
    fputs("}\n", r->file);
    return fflush(r->file) == 0 ? TH_OK : th_fail_errno(error, TH_FAILED, r->path.text, "write");
}

static th_status on_step(th_reporter *r, const th_progress *p, th_error *error)
{
    th_named_number numbers[] = {{"loss", p->loss},
                                 {"lr", p->learning_rate},
                                 {"grad_norm", p->grad_norm},
                                 {"samples_per_sec", p->samples_per_sec}};
    fprintf(r->file, "{\"mode\": \"train\", \"step\": %lld", (long long)p->step);
    return finish_line(r, numbers, TH_COUNT(numbers), error);
}

static th_status on_evaluation(th_reporter *r, const th_evaluation *result, th_error *error)
{
    fprintf(r->file, "{\"mode\": \"eval\", \"step\": %lld, \"samples\": %lld",
            (long long)result->step, (long long)result->samples);
    if (result->set_count > 1)
        fprintf(r->file, ", \"set\": %d", result->set);
    return finish_line(r, result->metrics, result->metric_count, error);
}

/* A resume will not write these lines again, so they must be as safe as the checkpoint. */
static th_status on_checkpoint(th_reporter *r, const char *path, int64_t step, th_error *error)
{
    (void)path, (void)step;
    return fdatasync(fileno(r->file)) == 0 ? TH_OK
                                           : th_fail_errno(error, TH_FAILED, r->path.text, "sync");
}

const th_plugin *trainhost_plugin(void)
{
    static const th_reporter_table table = {
        {TH_PLUGIN_HEADER(th_reporter_table, TH_PLUGIN_REPORTER), .name = "metrics",
         .summary = "Writes metrics.jsonl."},
        .open = open_reporter,
        .close = close_reporter,
        .step = on_step,
        .evaluation = on_evaluation,
        .checkpoint = on_checkpoint,
    };
    return &table.plugin;
}
