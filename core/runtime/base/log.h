/* The log of this thread's context: the client's console, and run.log. Safe on any thread. */
#ifndef CORE_BASE_LOG_H
#define CORE_BASE_LOG_H

#include "context.h"

/* Null for no memory. */
struct log *log_create(void);
void log_destroy(struct log *log);

void log_line(th_level level, const char *format, ...) TH_PRINTF(2, 3);
/* Writes a failure to run.log alone, as the library's caller is the one to show it. */
void log_record_failure(const th_error *error);

/* Marks each line, and takes the level of that rank. A `plain` log has no status line. */
void log_set_rank(int rank, int count, bool plain, const th_config *section);
/* While a process only repeats what another has shown, its lines stay off the console. From the
 * first call on, a rank other than 0 shows warnings at most. Its own level overrides both. */
void log_mute(bool repeats);

/* Starts logs/MODE/TIME/run.log with the lines so far. */
th_status log_open(const char *model_dir, const char *mode, th_error *error);
/* That is logs/MODE/TIME. */
const char *log_folder(void);
/* Points logs/latest and latest_run.log at it. */
void log_link(const char *model_dir);
/* Call it before run.log quotes these files: it is then closed to all who cannot read them. */
void log_limit_readers(const char *const *paths, int count);

/* As in th_host. */
int log_terminal_width(void);
void log_show_status(const char *line);
void log_record(const char *line);

#endif
