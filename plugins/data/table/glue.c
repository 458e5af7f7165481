/* SST-2 and MNLI in the keys of a table. */
#include "glue.h"

#include "targets.h"

#include <ctype.h>
#include <string.h>
#include <trainhost/files.h>

struct task {
    const char *processor;
    const char *dev_files[2];
    const char *text_columns, *label_column; /* as YAML */
    th_labels labels;
};

static const struct task tasks[] = {
    {SST2_PROCESSOR,
     {"dev.tsv"},
     "sentence",
     "label",
     {TH_SINGLE_LABEL, 2, (const char *[]){"0", "1"}}},
    {MNLI_PROCESSOR,
     {"dev_matched.tsv", "dev_mismatched.tsv"},
     "[sentence1, sentence2]",
     "gold_label",
     {TH_SINGLE_LABEL, 3, (const char *[]){"entailment", "neutral", "contradiction"}}},
};

const struct task *task_of(const th_config *params)
{
    for (int i = 0; i < TH_COUNT(tasks); i++)
        if (strcasecmp(th_config_string(params, "data_processor"), tasks[i].processor) == 0)
            return &tasks[i];
    return NULL;
}

/* Each folder stands for the task's files in it. */
static th_config *list_files(const struct task *task, th_arena *arena,
                             const th_data_request *request)
{
    const th_config *params = request->params, *given = th_config_get(params, "data_dir");
    bool training = th_config_get(params, "is_training") ? th_config_bool(params, "is_training")
                                                         : request->training;
    const char *const *names = training ? (const char *const[2]){"train.tsv"} : task->dev_files;
    th_config *files = th_config_new(arena, TH_LIST, NULL, given->file);
    for (const th_config *path = th_config_first(given); files && path;
         path = th_config_next(given, path)) {
        bool folder = th_is_folder(path->text);
        for (int i = 0; i < (folder && names[1] ? 2 : 1); i++) {
            th_config *file = th_config_copy(arena, path);
            if (!file)
                return NULL;
            if (folder)
                file->text = th_arena_printf(arena, "%s/%s", path->text, names[i]);
            th_config_put(files, NULL, file);
        }
    }
    return files;
}

/* A starting classifier keeps its labels if it has the task's in another order, or if the task's
 * are mere numbers. */
static bool serves(const struct task *task, const th_labels *held)
{
    bool same = held->count == task->labels.count && labels_are(held, TH_SINGLE_LABEL);
    for (int i = 0; same && i < held->count; i++)
        same = isdigit((unsigned char)*task->labels.names[i]) ||
               labels_find(held, task->labels.names[i]) >= 0;
    return same;
}

th_status task_adopt(const struct task *task, const th_host *host, th_arena *arena,
                     th_data_request *request, th_labels *labels, th_error *error)
{
    const char *const defaults[][2] = {{"text_columns", task->text_columns},
                                       {"label_column", task->label_column},
                                       {"delimiter", "tab"},
                                       {"quoting", "false"}};
    if (!serves(task, labels))
        *labels = task->labels;
    if (request->predicting) /* the file may be any table */
        return TH_OK;
    th_config *params = th_config_copy(arena, request->params);
    if (!params)
        return th_out_of_memory(error);
    params->parent = request->params->parent;
    params->next = request->params->next;
    th_config_put(params, "data_dir", list_files(task, arena, request));
    for (int i = 0; i < TH_COUNT(defaults); i++)
        if (!th_config_get(params, defaults[i][0]))
            th_config_putf(arena, params, defaults[i][0], "%s", defaults[i][1]);
    if (arena->failed)
        return th_out_of_memory(error);
    request->params = params;
    return request->idle ? TH_OK : th_labels_keep(host, labels, error);
}

bool task_is_mismatched(const struct task *task, const char *path)
{
    return task && task->dev_files[1] && strcmp(basename(path), task->dev_files[1]) == 0;
}
