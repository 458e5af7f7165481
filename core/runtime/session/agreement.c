/* What several processes add to a run: how many there are, and that they agree. */
#include "internal.h"

/* A process joins the others only once, so a second stage would wait for them in vain. */
static th_status check_one_stage(const th_session *s, int processes, th_error *error)
{
    if (processes == 1 || s->settings.dry || s->settings.prepares || !s->settings.translation ||
        !s->settings.translation->next)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "the params have several stages, and replicas run only one at a time; run the "
                   "command with --stage 1, then with --stage 2, and so on");
}

/* `trainhost prepare` joins no job. It only checks that this host has what dist_backend names. */
static th_status check_dist_backend(th_session *s, th_error *error)
{
    if (!th_config_get(s->settings.run, "dist_backend"))
        return TH_OK;
    TH_TRY(replicas_locate(s->settings.run, &s->rendezvous, &(th_placement){0}, error));
    return s->rendezvous->check(host(), s->settings.run, &(bool){false}, error);
}

th_status join_job(th_session *s, bool *needed, th_error *error)
{
    th_placement *at = &s->placement;
    *needed = true;
    if (s->settings.prepares)
        return check_dist_backend(s, error);
    TH_TRY(replicas_locate(s->settings.run, &s->rendezvous, at, error));
    if (!s->settings.allows_replicas && (at->launcher || s->settings.replicas != 1)) {
        log_line(TH_WARNING, "model.allow_multireplica is false, so one replica runs%s",
                 at->rank > 0 ? ", and this process ends" : "");
        *needed = at->rank == 0;
        *at = (th_placement){.count = 1};
    }
    if (!at->launcher)
        return TH_OK;
    s->compiler.launched = at->count;
    TH_TRY(check_one_stage(s, at->count, error));
    *needed = at->rank == 0 || !s->settings.dry;
    log_set_rank(at->rank, at->count, at->relays_output, s->settings.run);
    return s->settings.dry ? TH_OK
                           : replicas_join(s->rendezvous, s->settings.run, !s->own_host, error);
}

static th_status check_launcher(const th_session *s, th_error *error)
{
    int processes = s->compiler.sharing.count;
    if (!s->placement.launcher || processes == s->placement.count)
        return TH_OK;
    return th_config_fail(
        error, s->settings.run, "num_replicas",
        "backend %s runs %d replica(s) in %d process(es), but this job has %d, by %s; %s",
        s->compiler.device.backend->plugin.name, processes * s->compiler.copies, processes,
        s->placement.count, s->placement.launcher,
        th_config_written(s->settings.run, "num_replicas") ? "leave the key out"
                                                           : "use no launcher");
}

th_status plan_replicas(th_session *s, th_error *error)
{
    host_group.dry = s->settings.dry || s->settings.prepares;
    TH_TRY(plan_sharing(&s->compiler, error));
    TH_TRY(check_launcher(s, error));
    int processes = s->compiler.sharing.count;
    if (processes == 1)
        return TH_OK;
    if (s->settings.check_against)
        return th_config_fail(error, s->settings.run, "check_against",
                              "checks one process; set num_replicas to 1");
    if (s->settings.dry) /* it plans as rank 0 */
        host_group = (th_group){
            .count = processes, .local_count = s->placement.launcher ? 1 : processes, .dry = true};
    if (s->settings.dry || replicas_joined())
        return TH_OK;

    TH_TRY(check_one_stage(s, processes, error));
    /* Without this, every process would be started only to find the same. */
    TH_TRY(check_has_devices(s->compiler.device.backend, error));
    bool needs_mpirun = false;
    TH_TRY(s->rendezvous->check(host(), s->settings.run, &needs_mpirun, error));
    s->processes = (th_processes){processes, needs_mpirun};
    return TH_OK;
}

/* Without the keys that may differ from host to host. Those that name files are compared by what is
 * read from them. */
static th_config *common_params(const th_session *s)
{
    static const char *const own[] = {"model_dir",
                                      "backend",
                                      "dist_addr",
                                      "target_device",
                                      "logging",
                                      "chief_logging_level",
                                      "streamer_logging_level",
                                      "dump_graph",
                                      "dump_scope",
                                      "data_dir",
                                      "cache_dir",
                                      "tokenizer",
                                      "chat_template",
                                      "num_replicas"};
    th_config *common = th_config_new(s->settings.arena, TH_MAP, NULL, NULL);
    for (const th_key *each = section_keys; each->name; each++) {
        th_config *section =
            th_config_copy(s->settings.arena, th_config_get(s->settings.root, each->name));
        for (int key = 0; section && key < TH_COUNT(own); key++) {
            for (th_config *set = section->first; set && !set->key; set = set->next)
                th_config_put(set, own[key], NULL);
            th_config_put(section, own[key], NULL);
        }
        th_config_put(common, each->name, section);
    }
    th_config *options = th_config_find(common, "runconfig"),
              *model = th_config_find(common, "model");
    th_config_put(
        options, "backend",
        th_config_new(s->settings.arena, TH_STRING, s->compiler.device.backend->plugin.name, NULL));
    if (s->origin.own)
        th_config_put(options, "checkpoint_path", NULL);
    else if (s->origin.path && th_config_get(options, "checkpoint_path"))
        th_config_putf(s->settings.arena, options, "checkpoint_path", "a checkpoint");
    if (th_config_get(model, "pretrained") && !th_is_address(th_config_string(model, "pretrained")))
        th_config_putf(s->settings.arena, model, "pretrained", "a folder");
    return common;
}

th_status agree_on_params(const th_session *s, th_error *error)
{
    th_arena *arena = s->settings.arena;
    if (!replicas_joined())
        return TH_OK;
    const char *mine = th_config_json(arena, common_params(s)), *chiefs = mine;
    th_config *here, *there;
    TH_TRY(replicas_send_text(arena, &chiefs, error));
    TH_TRY(th_config_parse(arena, mine, "", &here, error));
    TH_TRY(th_config_parse(arena, chiefs, "", &there, error));
    const char *differences = th_config_differences(arena, there, here, "is", " on rank 0, and");
    if (*differences)
        th_fail(error, TH_BAD_INPUT,
                "its params are not rank 0's: %s; give every rank the same file and flags",
                differences);
    return replicas_all_reduce(error->status, NULL, 0, error);
}

static th_status compare_data(const struct input *input, th_error *error)
{
    th_data_info chiefs = {input->info.samples, input->info.fingerprint};
    TH_TRY(replicas_broadcast(&chiefs, sizeof chiefs, 0, error));
    if (chiefs.samples != input->info.samples || chiefs.fingerprint != input->info.fingerprint)
        th_config_fail(error, input->params, NULL,
                       "its data is not rank 0's (%lld samples here, %lld there%s); give every "
                       "host the same files and tokenizer",
                       (long long)input->info.samples, (long long)chiefs.samples,
                       chiefs.samples == input->info.samples ? ", with other content" : "");
    return replicas_all_reduce(error->status, NULL, 0, error);
}

th_status agree_on_data(th_session *s, th_error *error)
{
    if (s->settings.trains && s->inputs.train.batch_size < host_group.count)
        log_line(TH_WARNING,
                 "train_input.batch_size is %lld for all %d processes together, so some have "
                 "nothing to do",
                 (long long)s->inputs.train.batch_size, host_group.count);
    for (struct input *input = main_input(&s->inputs); input; input = next_input(&s->inputs, input))
        TH_TRY(compare_data(input, error));
    return TH_OK;
}

th_status broadcast_start(th_session *s, th_error *error)
{
    const char *metric = s->progress.best.metric;
    TH_TRY(replicas_broadcast(&s->progress, sizeof s->progress, 0, error));
    s->progress.best.metric = metric;
    return replicas_broadcast(&s->origin.resumed, sizeof s->origin.resumed, 0, error);
}
