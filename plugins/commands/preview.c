/* trainhost preview params.yaml [--rows N] [--json] */
#include <fnmatch.h>
#include <string.h>
#include <trainhost/command.h>
#include <trainhost/files.h>
#include <trainhost/runtime.h>

static const th_key keys[] = {
    {"rows", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "5",
     .help = "How many rows' samples to show; 0 for all. Any flag of a run applies too, and "
             "--mode eval shows the evaluation's."},
    {"json", TH_BOOL, 0, "false",
     .help = "Print a line of JSON for each sample, with row, ids, learned and text."},
    {0},
};

/* A file of data fails as params in many ways, of which the first is kept in case it was params. */
static th_status explain_data_file(const th_command_line *line, th_error *error)
{
    if (error->status != TH_BAD_INPUT || !line->path || !th_path_exists(line->path) ||
        fnmatch("*.y?(a)ml", line->path, FNM_EXTMATCH | FNM_CASEFOLD) == 0 ||
        (line->runs && th_config_get(line->runs->root, "train_input")) ||
        (line->runs && th_config_get(line->runs->root, "eval_input")))
        return error->status;
    th_path first = th_path_of("%.*s", (int)strcspn(error->message, "\n"), error->message);
    th_error_clear(error);
    return th_fail(error, TH_BAD_INPUT,
                   "%s: preview takes a params file, not the data; name the data in its "
                   "train_input.data_dir. trainhost init writes one\nAs params: %s",
                   line->path, first.text);
}

static th_status preview_command(const th_host *host, th_arena *arena, char *const *arguments,
                                 th_error *error)
{
    th_command_line line = {arguments, .file_first = true, .own_keys = keys};
    th_session *session;
    if (th_read_command_line(host, arena, &line, error) != TH_OK)
        return explain_data_file(&line, error);
    if (th_session_open_run(&session, host, line.runs, TH_PREVIEW, error) == TH_OK) {
        th_samples samples = th_session_samples(session);
        th_print_samples(&samples, th_config_integer(line.own_flags, "rows"),
                         th_config_bool(line.own_flags, "json"), error);
    } else {
        explain_data_file(&line, error);
    }
    th_session_close(session, error);
    return error->status;
}

static th_status run(const th_host *host, char *const *arguments, int *exit_status, th_error *error)
{
    (void)exit_status;
    return th_run_with_arena(preview_command, host, arguments, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_command_table table = {
        {TH_PLUGIN_HEADER(th_command_table, TH_PLUGIN_COMMAND), .name = "preview",
         .summary = "show samples as the model gets them", .keys = keys},
        run,
        "FILE",
        .has_plain_help = true,
        .prints_result = true};
    return &table.plugin;
}
