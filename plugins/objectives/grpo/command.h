/* A reward command: a program that reads a line of JSON for each completion, and writes a line with
 * its reward. No shell is involved, and the model's text reaches it only on its standard input. */
#ifndef PLUGINS_OBJECTIVES_GRPO_COMMAND_H
#define PLUGINS_OBJECTIVES_GRPO_COMMAND_H

#include <trainhost/plugin.h>

struct command;

/* `params` has the keys command, timeout and keep_running, and outlives it. Nothing runs yet. */
th_status command_create(const th_host *host, const th_config *params, struct command **command,
                         th_error *error);
/* Ends it if it is running, with any processes that it has started. `command` may be null. */
void command_destroy(struct command *command);
/* Sends `count` lines, and takes a reward for each. A failure quotes its standard error. */
th_status command_score(struct command *command, const char *lines, size_t bytes, int64_t count,
                        double *rewards, th_error *error);

#endif
