/* The commands that are built into the program. Plugins add the rest. */
#ifndef CORE_CLI_COMMANDS_H
#define CORE_CLI_COMMANDS_H

#include <trainhost/runtime.h>

/* `arguments` start with the command's own name, and end with a null. */
typedef th_status command_function(const th_host *host, th_arena *arena, char *const *arguments,
                                   th_error *error);

/* The first also takes arguments that start with no command. */
command_function command_run, command_prepare, command_params;

/* Whether command_run knows the word, as it does "train". */
bool is_run_command(const char *name);

#endif
