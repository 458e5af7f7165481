/* metrics.jsonl: a line for each logged step and each evaluation. */
#include "expert_load.h"

#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <trainhost/files.h>
#include <trainhost/reporter.h>
#include <trainhost/text.h>
#include <unistd.h>

#define STANDALONE ", \"standalone\": true"

struct th_reporter {
    th_path path;
    FILE *file;           /* null if the run has no results */
    int64_t resumed_step; /* or -1 if the run does not train */
};

/* An evaluation may run beside a training, which replaces the file when it resumes. So each line is
 * added under a lock, to the file that has the name then. False if that cannot be opened. */
static bool lock_current(FILE **file, const char *path, const char *mode, int kind)
{
    for (;;) {
        if (!*file && !(*file = fopen(path, mode)))
            return false;
        if (flock(fileno(*file), kind) != 0 || th_is_same_file(fileno(*file), path))
            return true;
        fclose(*file);
        *file = NULL;
    }
}

static bool lies_in(const char *path, const char *model_dir)
{
    th_path copy = th_path_of("%s", path);
    int folder = open(dirname(copy.text), O_PATH | O_CLOEXEC);
    if (folder < 0)
        return false;
    bool same = th_is_same_file(folder, model_dir);
    close(folder);
    return same;
}

/* Whether the training may save other weights under the name that a standalone evaluation gives. */
static bool is_of_replaced_weights(const char *line, const th_run_info *run)
{
    th_arena arena = {0};
    th_config *fields = NULL;
    th_config_parse(&arena, line, "metrics.jsonl", &fields, &(th_error){0});
    const char *weights = th_config_string(fields, "weights");
    bool replaced = weights && !th_path_exists(weights) &&
                    (run->starts_afresh || lies_in(weights, run->model_dir));
    th_arena_free(&arena);
    return replaced;
}

/* A line that a kill cut short goes too. So do all of a training that this one replaces. */
static bool outlives(const char *line, ssize_t length, const th_run_info *run)
{
    const char *key = "\"step\":", *found = strstr(line, key);
    if (line[length - 1] != '\n')
        return false;
    bool is_later = found && strtoll(found + strlen(key), NULL, 10) > run->first_step;
    if (strstr(line, STANDALONE))
        return !is_later || !is_of_replaced_weights(line, run);
    return !found || !(is_later || run->starts_afresh);
}

static th_status drop_replaced_lines(const char *path, const th_run_info *run, th_error *error)
{
    FILE *old = NULL;
    if (!lock_current(&old, path, "r+e", LOCK_EX))
        return th_path_exists(path) ? th_fail_errno(error, TH_FAILED, path, "open") : TH_OK;
    th_draft draft;
    th_status status = th_draft_open(&draft, path, error);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; status == TH_OK && (length = getline(&line, &capacity, old)) > 0;)
        if (outlives(line, length, run))
            fwrite(line, 1, (size_t)length, draft.stream);
    if (status == TH_OK && !feof(old)) {
        status = th_fail_errno(error, TH_FAILED, path, "read");
        th_draft_discard(&draft);
    }
    free(line);
    if (status == TH_OK)
        status = th_draft_commit(&draft, error);
    fclose(old);
    return status;
}

static th_status open_reporter(const th_host *host, const th_run_info *run, th_reporter **reporter,
                               th_error *error)
{
    (void)host;
    th_reporter opened = {th_path_of("%s/metrics.jsonl", run->model_dir), NULL,
                          run->trains ? run->first_step : -1};
    if (run->trains)
        TH_TRY(drop_replaced_lines(opened.path.text, run, error));
    if (!(*reporter = malloc(sizeof opened)))
        return th_out_of_memory(error);
    if ((run->trains || run->evaluates) && !(opened.file = fopen(opened.path.text, "a+e"))) {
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

static bool has_line(const char *path, const char *wanted)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (file && !found && getline(&line, &capacity, file) > 0)
        found = strcmp(line, wanted) == 0;
    free(line);
    if (file)
        fclose(file);
    return found;
}

static const char *quoted(th_arena *arena, const char *text)
{
    return th_config_json(arena, th_config_new(arena, TH_STRING, text, NULL));
}

/* Null for no memory. */
static const char *line_of(th_arena *arena, const char *start, const th_named_number *numbers,
                           int count)
{
    const char **names = th_arena_alloc(arena, (size_t)count * sizeof *names);
    size_t bytes = strlen(start) + sizeof "}\n";
    for (int i = 0; names && i < count; i++) {
        names[i] = quoted(arena, numbers[i].name);
        bytes += strlen(names[i]) + sizeof(th_text) + strlen(", : ");
    }
    char *line = th_arena_alloc(arena, bytes);
    if (!names || !line || arena->failed)
        return NULL;
    char *end = stpcpy(line, start);
    for (int i = 0; i < count; i++)
        end += sprintf(end, ", %s: %s", names[i],
                       isfinite(numbers[i].value) ? th_number_text(numbers[i].value).text : "null");
    stpcpy(end, "}\n");
    return line;
}

/* Appenders share the lock, so that a suspended run holds up no other. One write keeps a line
 * whole; after a short one, the next says why. */
static th_status append(th_reporter *r, const char *line, th_error *error)
{
    if (!lock_current(&r->file, r->path.text, "a+e", LOCK_SH))
        return th_fail_errno(error, TH_FAILED, r->path.text, "write");
    ssize_t written = 0;
    while (*line && (written = write(fileno(r->file), line, strlen(line))) > 0)
        line += written;
    th_status status = *line ? th_fail_errno(error, TH_FAILED, r->path.text, "write") : TH_OK;
    flock(fileno(r->file), LOCK_UN);
    return status;
}

/* A resume repeats an evaluation that may have got as far as its line. */
static th_status add_line(th_reporter *r, int64_t step, const char *start,
                          const th_named_number *numbers, int count, th_error *error)
{
    th_arena arena = {0};
    const char *line = line_of(&arena, start, numbers, count);
    th_status status = line ? TH_OK : th_out_of_memory(error);
    if (line && !(step == r->resumed_step && has_line(r->path.text, line)))
        status = append(r, line, error);
    th_arena_free(&arena);
    return status;
}

static th_status on_step(th_reporter *r, const th_progress *p, th_error *error)
{
    enum { ALWAYS = 4 };
    th_named_number numbers[ALWAYS + LOAD_NUMBERS + TH_MAX_STEP_METRICS] = {
        {"loss", p->loss},
        {"lr", p->learning_rate},
        {"grad_norm", p->grad_norm},
        {"samples_per_sec", p->samples_per_sec}};
    th_path start = th_path_of("{\"mode\": \"train\", \"step\": %lld", (long long)p->step);
    int count = ALWAYS + summarize_load(p->expert_load, numbers + ALWAYS);
    for (int i = 0; i < p->metric_count; i++)
        numbers[count++] = p->metrics[i];
    return add_line(r, p->step, start.text, numbers, count, error);
}

static th_status on_evaluation(th_reporter *r, const th_evaluation *result, th_error *error)
{
    th_arena arena = {0};
    const char *start = th_arena_printf(
        &arena,
        "{\"mode\": \"eval\", \"step\": %lld, \"samples\": %lld%s%s%s%s, \"data\": %s, "
        "\"weights\": %s, \"series\": \"%016llx\"",
        (long long)result->step, (long long)result->samples,
        result->set_count > 1 ? th_arena_printf(&arena, ", \"set\": %d", result->set) : "",
        result->on_training_data ? ", \"on_training_data\": true" : "",
        result->baseline ? ", \"baseline\": true" : "", result->standalone ? STANDALONE : "",
        quoted(&arena, result->data), quoted(&arena, result->weights),
        (unsigned long long)result->series);
    th_status status = arena.failed ? th_out_of_memory(error)
                                    : add_line(r, result->step, start, result->metrics,
                                               result->metric_count, error);
    th_arena_free(&arena);
    return status;
}

static th_status sync_lines(th_reporter *r, th_error *error)
{
    return !r->file || fdatasync(fileno(r->file)) == 0
               ? TH_OK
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
        .sync = sync_lines,
        .wants_stable_path = true,
    };
    return &table.plugin;
}
