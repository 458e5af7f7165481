/* The commands that take a params file: train, eval, prepare, params, and the Model Zoo's fit,
 * validate and validate_all. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The commands that start a run. The last three are those of the Model Zoo's cszoo. */
static const struct verb {
    const char *name;
    const char *mode; /* null leaves it to the params */
} verbs[] = {{"train", NULL},
             {"eval", "eval"},
             {"fit", "train_and_eval"},
             {"validate", "eval"},
             {"validate_all", "eval_all"}};

static const struct verb *verb_named(const char *name)
{
    for (int i = 0; name && i < TH_COUNT(verbs); i++)
        if (strcmp(verbs[i].name, name) == 0)
            return &verbs[i];
    return NULL;
}

bool is_run_command(const char *name)
{
    return verb_named(name) != NULL;
}

/* This process becomes `trainhost launch`, with the same command as its workers. */
static th_status start_processes(const th_host *host, th_arena *arena, char *const *arguments,
                                 th_processes processes, th_error *error)
{
    th_path self = {""};
    size_t count = th_count_words(arguments);
    TH_TRY(host->find(TH_PLUGIN_COMMAND, "launch", &(const th_plugin *){NULL}, error));
    if (readlink("/proc/self/exe", self.text, sizeof self.text - 1) < 0)
        return th_fail_errno(error, TH_FAILED, "/proc/self/exe", "read");
    const char *start[] = {self.text,
                           "launch",
                           "--attached",
                           "--nproc_per_node",
                           th_arena_printf(arena, "%d", processes.count),
                           "--hosts",
                           "localhost"};
    size_t used = (size_t)TH_COUNT(start) - (processes.through_mpirun ? 0 : 2);
    char **command = th_arena_alloc(arena, (used + 3 + count) * sizeof *command);
    if (!command || setenv(TH_ATTACHED_VARIABLE, "1", 1) != 0)
        return th_out_of_memory(error);
    memcpy(command, start, used * sizeof *command);
    memcpy(command + used, (const char *[]){"--", self.text}, 2 * sizeof *command);
    memcpy(command + used + 2, arguments, count * sizeof *command);
    execv(self.text, command);
    return th_fail_errno(error, TH_FAILED, self.text, "run");
}

static bool can_be_read_again(const char *path)
{
    struct stat file;
    return path && stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
           strncmp(path, "/dev/std", 8) != 0;
}

/* Opens a session, does all that it has to do, and closes it. `processes` may be null. */
static th_status run_stage(const th_host *host, const th_translation *run, th_intent intent,
                           th_processes *processes, th_error *error)
{
    th_session *session;
    th_status status = th_session_open_run(&session, host, run, intent, error);
    if (status == TH_OK)
        status = th_session_run(session, error);
    if (status == TH_OK && processes)
        *processes = th_session_processes(session);
    th_status closed = th_session_close(session, error);
    return status != TH_OK ? status : closed;
}

/* So that a fault in a later stage does not wait for the earlier ones. */
static th_status check_later_stages(const th_host *host, const th_translation *run, th_error *error)
{
    while ((run = run->next)) {
        th_translation copy = {host, run->arena, th_config_copy(run->arena, run->root), ""};
        TH_TRY(run_stage(host, &copy, TH_CHECK, NULL, error));
    }
    return TH_OK;
}

th_status command_run(const th_host *host, th_arena *arena, char *const *arguments, th_error *error)
{
    const struct verb *verb = verb_named(arguments[0]);
    th_command_line line = {arguments + (verb != NULL), verb != NULL, verb ? verb->mode : NULL};
    th_processes processes = {0};
    TH_TRY(th_read_command_line(host, arena, &line, error));
    TH_TRY(check_later_stages(host, line.runs, error));
    for (const th_translation *run = line.runs; run && !processes.count && !th_stop_signal(host);
         run = run->next)
        TH_TRY(run_stage(host, run, TH_RUN, &processes, error));
    if (processes.count == 0)
        return TH_OK;
    if (!can_be_read_again(line.path))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: each replica must read the params, so save them as a file", line.path);
    return start_processes(host, arena, arguments, processes, error);
}

th_status command_prepare(const th_host *host, th_arena *arena, char *const *arguments,
                          th_error *error)
{
    th_command_line line = {arguments + 1, .file_first = true};
    TH_TRY(th_read_command_line(host, arena, &line, error));
    for (const th_translation *run = line.runs; run; run = run->next)
        TH_TRY(run_stage(host, run, TH_PREPARE, NULL, error));
    return TH_OK;
}

th_status command_params(const th_host *host, th_arena *arena, char *const *arguments,
                         th_error *error)
{
    if (arguments[1] && strcmp(arguments[1], "--keys") == 0) {
        const th_dialect_table *dialect;
        for (int i = 0; (dialect = (const void *)host->installed(TH_PLUGIN_DIALECT, i)); i++)
            if (dialect->describe)
                dialect->describe(stdout);
        return TH_OK;
    }
    th_command_line line = {arguments + 1, .file_first = true};
    TH_TRY(th_read_command_line(host, arena, &line, error));
    th_config *all = th_config_new(arena, TH_LIST, NULL, NULL);
    for (const th_translation *run = line.runs; run; run = run->next) {
        TH_TRY(run_stage(host, run, TH_RESOLVE, NULL, error));
        th_config_put(all, NULL, run->root);
    }
    if (!all || !all->first)
        return th_out_of_memory(error);
    th_config_write_yaml(all->first->next ? all : all->first, stdout);
    return TH_OK;
}
