/* The parts of the trainhost program. Plugins add the other commands. */
#ifndef CORE_CLI_CLI_H
#define CORE_CLI_CLI_H

#include <trainhost/runtime.h>

/* ---- run.c */

/* `arguments` start with the command's own name, and end with a null. */
typedef th_status command_function(const th_host *host, th_arena *arena, char *const *arguments,
                                   th_error *error);

/* The first also takes arguments that start with no command. */
command_function command_run, command_prepare, command_params;

/* Whether command_run knows the word, as it does "train". */
bool is_run_command(const char *name);

/* ---- console.c: the log on standard output and error, and on a terminal a status line */

/* Starts zeroed. */
struct console {
    bool only_stderr; /* standard output is the command's result */
    char status_line[1024];
};

/* The slots of th_client, whose data is the console. */
void console_show(void *data, th_level level, const char *lines);
int console_width(void *data);
void console_show_status(void *data, const char *line);

/* ---- signals.c: SIGINT, SIGTERM and SIGHUP */

/* Until they are deferred, a signal ends the program at once: there is nothing yet to save. */
void signals_install(void);

/* The slots of th_client. */
void signals_defer(void *unused);
int signals_received(void *unused);

#endif
