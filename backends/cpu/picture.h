/* The cpu backend's figure in report.html. */
#ifndef BACKENDS_CPU_PICTURE_H
#define BACKENDS_CPU_PICTURE_H

#include <trainhost/plan.h>
#include <trainhost/plugin.h>

/* Attaches a chart of the memory in use at each node of a program. */
th_status attach_memory_picture(const th_host *host, const th_program *program, const th_plan *plan,
                                int64_t state_bytes, th_error *error);

#endif
