/* Running tasks on a team of threads. A task's work must depend on its number alone: that is what
 * gives the same bits on any number of threads. */
#ifndef BACKENDS_COMMON_KERNELS_PARALLEL_H
#define BACKENDS_COMMON_KERNELS_PARALLEL_H

#include <trainhost/base.h>

typedef void parallel_task(const void *context, int64_t task);

/* Tasks run with subnormal numbers flushed to zero, since those can cost a hundred cycles each. */
void parallel_for(int threads, int64_t tasks, parallel_task *run, const void *context);

/* Within a task: a number below the team's size, for picking workspace. */
int parallel_thread(void);

/* OMP_NUM_THREADS, or else all the cores that the process may use. */
th_status parallel_default_threads(int *threads, th_error *error);

#endif
