/* The Model Zoo's processors for two GLUE tasks: tables whose files, columns and labels are known.
 */
#ifndef PLUGINS_DATA_TABLE_GLUE_H
#define PLUGINS_DATA_TABLE_GLUE_H

#include <trainhost/data.h>
#include <trainhost/labels.h>

#define SST2_PROCESSOR "SST2DataProcessor"
#define MNLI_PROCESSOR "MNLIDataProcessor"

struct task;

/* The one that data_processor names, or null. */
const struct task *task_of(const th_config *params);
/* Gives the request a copy of its params that spells the task out. `labels` are the starting
 * model's, and become the task's. */
th_status task_adopt(const struct task *task, const th_host *host, th_arena *arena,
                     th_data_request *request, th_labels *labels, th_error *error);
/* `task` may be null. */
bool task_is_mismatched(const struct task *task, const char *path);

#endif
