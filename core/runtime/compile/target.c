/* The device that a job is compiled for, and the processes that share the job. */
#include "../replicas/replicas.h"
#include "compile.h"

#include <string.h>
#include <trainhost/private/optimizer.h>

th_status open_backend(struct device *device, const struct settings *settings,
                       const th_config *options, th_error *error)
{
    const th_plugin *plugin;
    TH_TRY(find_backend(options, &plugin, error));
    const th_config *keys = th_config_get(options, "set");
    for (const th_config *part = keys ? keys->first : NULL; part; part = part->next) {
        if (strcmp(part->key, plugin->name) != 0)
            return th_fail(error, TH_BAD_INPUT,
                           "--set %s: here it takes only keys of %s, as %s.KEY", part->key,
                           plugin->name, plugin->name);
        th_config_put(settings->root, part->key, th_config_copy(settings->arena, part));
    }
    th_config *section;
    TH_TRY(backend_section(settings, plugin, &section, error));
    TH_TRY(th_device_open(host(), device, (const th_backend *)plugin, section, error));
    device->allow_host_ops = th_config_bool(options, "allow_host_ops");
    const char *other = th_config_string(options, "check_against");
    if (!other)
        return TH_OK;
    TH_TRY(host()->find(TH_PLUGIN_BACKEND, other, &plugin, error));
    TH_TRY(backend_section(settings, plugin, &section, error));
    return th_device_check_against(quiet_host(), device, (const th_backend *)plugin, section,
                                   error);
}

th_status plan_sharing(struct compiler *compiler, th_error *error)
{
    const struct settings *settings = compiler->settings;
    int wanted = settings->allows_replicas && !settings->predicts && !settings->prepares
                     ? settings->replicas
                     : 1;
    if (compiler->launched && (wanted == -1 || !th_config_written(settings->run, "num_replicas")))
        wanted = compiler->launched;
    th_replica_plan plan;
    TH_TRY(th_device_plan_replicas(&compiler->device, wanted, &plan, error));
    compiler->copies = plan.copies;
    compiler->sharing = (th_sharing){host_group.rank, plan.processes};
    if (plan.processes > 1 && settings->trains && settings->shard_optimizer)
        compiler->sharing.sharding = th_optimizer_sharding(settings->optimizer);
    return TH_OK;
}

th_status with_state(struct compiler *compiler, state_task *task, void *data, th_error *error)
{
    if (!replicas_joined())
        return task(data, &compiler->device, error);
    th_sharded_job job = {&compiler->device, compiler->job,    compiler->whole,
                          host_group.rank,   host_group.count, replicas_broadcast};
    th_status result, status = th_with_whole_state(job, task, data, &result, error);
    if (status != TH_OK)
        return result != TH_OK ? result : status;
    return replicas_all_reduce(result, NULL, 0, error);
}

void compiler_close(struct compiler *compiler)
{
    th_device_close(&compiler->device);
    th_job_destroy(compiler->job);
}
