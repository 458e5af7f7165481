/* Evaluating a run's model with another objective than the one that trains it. */
#include "tasks.h"

#include <string.h>

/* It has a section of its own, with the defaults of its keys. */
static th_status create(th_learner *e, const th_config *input, th_error *error)
{
    th_config *params = th_config_new(e->arena, TH_MAP, NULL, input->file);
    if (!params)
        return th_out_of_memory(error);
    th_error problem = {0};
    th_objective_request request = {params, &e->model};
    if (th_config_check(e->arena, params, (const th_key *[]){e->objective->plugin.keys, NULL},
                        &problem) &&
        e->objective->create(e->host, &request, &e->handle, &e->info, &problem) == TH_OK)
        return TH_OK;
    return th_config_fail(error, input, "data_processor", "%s", problem.message);
}

th_status th_create_evaluator(const th_learner *l, const char *name, const th_config *input,
                              th_learner **evaluator, th_error *error)
{
    const th_plugin *plugin;
    TH_TRY(l->host->find(TH_PLUGIN_OBJECTIVE, name, &plugin, error));
    const th_objective_table *objective = (const void *)plugin;
    const char *task = l->model.task ? l->model.task->name : NULL;
    if (!task || (objective->task && strcmp(objective->task, task) != 0))
        return th_config_fail(error, input, "data_processor",
                              "its data is for %s, which evaluates a model for %s, and this one is "
                              "for %s; choose other data",
                              name, objective->task ? objective->task : "an objective",
                              task ? task : "a loss of its own");
    th_learner *e = th_arena_copy(l->arena, l, sizeof *l);
    if (!e)
        return th_out_of_memory(error);
    e->objective = objective;
    e->info = (th_objective_info){0};
    memset(e->others, 0, sizeof e->others);
    TH_TRY(create(e, input, error));
    e->info.head = l->info.head;
    *evaluator = e;
    return TH_OK;
}

void th_destroy_evaluator(th_learner *evaluator)
{
    if (evaluator)
        evaluator->objective->destroy(evaluator->handle);
}
