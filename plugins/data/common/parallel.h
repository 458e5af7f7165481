/* Numbered jobs, such as rows to tokenize, on all the threads that the process may use. */
#ifndef PLUGINS_DATA_COMMON_PARALLEL_H
#define PLUGINS_DATA_COMMON_PARALLEL_H

#include <trainhost/plugin.h>

typedef th_status parallel_job(void *context, int64_t index, th_error *error);

/* If several fail, the error is that of the lowest index. */
th_status run_in_parallel(const th_host *host, int64_t count, parallel_job *job, void *context,
                          th_error *error);

#endif
