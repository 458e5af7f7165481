/* The trainhost program: picks a command, and turns its result into an exit status. */
#include "cli.h"

#include <string.h>
#include <trainhost/command.h>

static bool asks_for_help(char *const *arguments)
{
    bool asks = false;
    for (; *arguments; arguments++)
        asks |= strcmp(*arguments, "--help") == 0 || strcmp(*arguments, "-h") == 0;
    return asks;
}

/* Null, with no error, if no plugin has the name. */
static const th_command_table *find_command(const th_host *host, const char *name, th_error *error)
{
    const th_plugin *plugin = NULL;
    if (name[0] == '-' || strpbrk(name, "/.") || is_run_command(name))
        return NULL;
    if (host->find(TH_PLUGIN_COMMAND, name, &plugin, &(th_error){0}) == TH_OK)
        return (const th_command_table *)plugin;
    for (const th_plugin_file *file = host->files(TH_PLUGIN_COMMAND); file; file = file->next)
        if (strcmp(file->name, name) == 0) /* it was refused, and this says why */
            host->find(TH_PLUGIN_COMMAND, name, &plugin, error);
    return NULL;
}

static th_status check_output(th_status status, th_error *error)
{
    if (status != TH_OK || (fflush(stdout) == 0 && !ferror(stdout)))
        return status;
    return th_fail_errno(error, TH_FAILED, "standard output", "write");
}

static th_status dispatch(const th_host *host, struct console *console, th_arena *arena,
                          char *const *arguments, int *exit_status, th_error *error)
{
    if (!arguments[0])
        return th_fail(error, TH_BAD_INPUT,
                       "usage: trainhost train FILE [flags]; trainhost --help says more");
    const th_command_table *command = find_command(host, arguments[0], error);
    TH_TRY(error->status);
    if (asks_for_help(arguments) && (!command || command->has_plain_help)) {
        const th_plugin *help;
        TH_TRY(host->find(TH_PLUGIN_COMMAND, "help", &help, error));
        return ((const th_command_table *)help)->run(host, arguments, exit_status, error);
    }
    if (command) {
        console->only_stderr = command->prints_result;
        th_status status = command->run(host, arguments + 1, exit_status, error);
        return command->prints_result ? check_output(status, error) : status;
    }
    if (strcmp(arguments[0], "--version") == 0) {
        printf("trainhost %s\n", th_version());
        return TH_OK;
    }
    if (strcmp(arguments[0], "params") == 0) {
        console->only_stderr = true;
        return check_output(command_params(host, arena, arguments, error), error);
    }
    if (strcmp(arguments[0], "prepare") == 0)
        return command_prepare(host, arena, arguments, error);
    return command_run(host, arena, arguments, error);
}

static int run_program(const th_host *host, struct console *console, char *const *arguments)
{
    th_arena arena = {0};
    th_error error = {0};
    int exit_status = 0;
    th_status status = dispatch(host, console, &arena, arguments, &exit_status, &error);
    bool ran_out = arena.failed || th_host_ran_out(host); /* then the input is not to blame */
    th_arena_free(&arena);
    if (status == TH_OK)
        return exit_status || !th_stop_signal(host) ? exit_status : 128 + th_stop_signal(host);
    th_log_failure(host, &error);
    return th_exit_status(ran_out ? TH_FAILED : status);
}

int main(int count, char **arguments)
{
    struct console console = {0};
    signals_install();
    th_limit_spinning();
    const th_host *host =
        th_host_create(&(th_client){&console, console_show, console_width, console_show_status,
                                    signals_received, signals_defer});
    if (!host) {
        fputs("out of memory\n", stderr);
        return 1;
    }
    host->adopt_thread(host);
    int exit_status = run_program(host, &console, arguments + (count > 0));
    th_host_destroy(host);
    return exit_status;
}
