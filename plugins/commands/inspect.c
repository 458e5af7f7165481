/* trainhost inspect CHECKPOINT */
#include <string.h>
#include <trainhost/command.h>
#include <trainhost/experts.h>
#include <trainhost/runtime.h>

/* A file's own text must not steer the terminal. */
static th_path plain(const char *text)
{
    th_path shown = th_path_of("%s", text);
    for (char *c = shown.text; *c; c++)
        memset(c, '?', (size_t)th_control_bytes(c));
    return shown;
}

/* A checkpoint names only its plugin, so the model is made to learn its family. Where that fails,
 * as it does without the plugin, the checkpoint can still be listed. */
static th_path name_of_model(const th_host *host, th_checkpoint *checkpoint)
{
    th_error ignored = {0};
    th_session *session;
    th_model_summary model;
    bool known = th_session_open_saved(&session, host, checkpoint, NULL, &ignored) == TH_OK &&
                 th_session_describe(session, &model, &ignored) == TH_OK;
    th_path name = plain(known ? model.name : checkpoint->facts.model);
    th_session_close(session, &ignored);
    return name;
}

static void print_facts(const th_host *host, th_checkpoint *checkpoint)
{
    const th_checkpoint_facts *facts = &checkpoint->facts;
    const th_position *at = &facts->position;
    printf("format:       %d, written by trainhost %s\n", (int)checkpoint->facts.format,
           plain(checkpoint->writer_version).text);
    printf("model:        %s\n", name_of_model(host, checkpoint).text);
    printf("step:         %lld of %lld\n", (long long)at->step, (long long)at->end_step);
    printf("data:         fingerprint %016llx; %lld epoch(s) and %lld of %lld samples read\n",
           (unsigned long long)facts->data_fingerprint, (long long)at->epoch,
           (long long)at->epoch_offset, (long long)at->epoch_samples);
    if (facts->best_metric)
        printf("best:         %s %.6g\n", plain(facts->best_metric).text, facts->best_value);
    if (facts->frozen)
        printf("frozen:       %s\n", plain(facts->frozen).text);
}

static int64_t count_weights(const th_safetensors *file)
{
    int64_t count = 0;
    for (int i = 0; i < file->tensor_count; i++)
        if (strncmp(file->tensors[i].name, "model/", strlen("model/")) == 0)
            count += th_elements(file->tensors[i].shape);
    return count;
}

static void print_tensors(const th_safetensors *file, const char *remark)
{
    for (int i = 0; i < file->tensor_count; i++)
        printf("%-56s %-4s %s%s\n", plain(file->tensors[i].name).text, file->tensors[i].type,
               th_shape_text(file->tensors[i].shape).text, remark);
}

static void print_content(const th_host *host, th_checkpoint *checkpoint)
{
    printf("checkpoint:   %s\n", plain(checkpoint->path).text);
    printf("checksums:    %s\n", checkpoint->foreign ? "none: trainhost did not write it" : "ok");
    if (!checkpoint->foreign)
        print_facts(host, checkpoint);
    printf(
        "parameters:   %s\n\n",
        th_count_text(count_weights(&checkpoint->file) + count_weights(&checkpoint->frozen)).text);
    print_tensors(&checkpoint->file, "");
    print_tensors(&checkpoint->frozen, " frozen");
    if (!checkpoint->foreign) {
        putchar('\n');
        th_config_write_yaml(checkpoint->facts.params, stdout);
    }
}

/* It has no checksums, so the check is that its files are whole and have every weight. */
static th_status inspect_published(const th_host *host, th_checkpoint *checkpoint, th_error *error)
{
    th_session *session;
    const th_job *job;
    if (th_session_open_saved(&session, host, checkpoint, NULL, error) == TH_OK &&
        th_session_weights(session, &job, error) == TH_OK) {
        printf("checkpoint:   %s\n", plain(checkpoint->folder).text);
        printf("checksums:    none: trainhost did not write it\n");
        printf("model:        %s\n", checkpoint->published.family->architecture);
        printf("parameters:   %s\n", th_count_text(th_job_parameters(job)).text);
        if (th_job_active_parameters(job) < th_job_parameters(job))
            printf("active:       %s\n", th_count_text(th_job_active_parameters(job)).text);
        putchar('\n');
        for (int i = 0; i < job->state_count; i++)
            printf("%-56s %s\n", job->states[i]->name, th_shape_text(job->states[i]->shape).text);
        putchar('\n');
        th_config_write_yaml(checkpoint->facts.params, stdout);
    }
    th_session_close(session, error);
    return error->status;
}

static th_status inspect_command(const th_host *host, th_arena *arena, char *const *arguments,
                                 th_error *error)
{
    th_flag_rules rules = {(const th_key *[]){NULL}, .operand = "CHECKPOINT",
                           .needs_operand = true};
    const char *path;
    th_config *options;
    TH_TRY(th_flags_read(arena, arguments, &rules, &path, &options, error));
    /* Of a folder, the best or else the very newest: falling back to an earlier one would hide the
     * damage. */
    th_checkpoint checkpoint = {0};
    th_path best = th_best_checkpoint_path(path);
    TH_TRY(th_path_exists(best.text)
               ? th_checkpoint_open(host, &checkpoint, best.text, error)
               : th_checkpoint_open_very_newest(host, &checkpoint, path, error));
    if (!checkpoint.open)
        TH_TRY(th_checkpoint_open_any(host, &checkpoint, path, error));
    if (checkpoint.format)
        inspect_published(host, &checkpoint, error);
    else if (checkpoint.missing)
        th_fail(error, TH_DAMAGED, "%s: damaged: it lacks %s", checkpoint.path, checkpoint.missing);
    else
        print_content(host, &checkpoint);
    th_checkpoint_close(&checkpoint);
    return error->status;
}

static th_status run(const th_host *host, char *const *arguments, int *exit_status, th_error *error)
{
    (void)exit_status;
    return th_run_with_arena(inspect_command, host, arguments, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_command_table table = {{TH_PLUGIN_HEADER(th_command_table, TH_PLUGIN_COMMAND),
                                            .name = "inspect",
                                            .summary = "verify a checkpoint and list it"},
                                           run,
                                           "CHECKPOINT",
                                           .has_plain_help = true,
                                           .prints_result = true};
    return &table.plugin;
}
