/* trainhost predict CHECKPOINT [FILE] */
#include "piped.h"

#include <fcntl.h>
#include <string.h>
#include <trainhost/command.h>
#include <trainhost/predictions.h>
#include <trainhost/runtime.h>
#include <unistd.h>

static const th_key keys[] = {
    {"output", TH_STRING,
     .help = "A file to write, in place of standard output: JSON Lines, or if it is named .csv or "
             ".tsv, the input's columns and the results. Embeddings may go to .npy."},
    {"batch_size", TH_INTEGER, TH_KEY_POSITIVE, "32", .help = "Rows computed at once."},
    {"max_sequence_length", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The training's if unset, or for completions the model's. Any key of the data "
             "processor is a flag too, as are generate's --chat, --temperature and the like."},
    {"seed", TH_INTEGER, 0, "0", .help = "The same seed gives the same completions."},
    {TH_QUANTIZE_FLAG},
    {TH_BACKEND_FLAG},
    {TH_BACKEND_SETTINGS_FLAG},
    {TH_HOST_OPS_FLAG},
    {TH_LOGGING_FLAG("WARNING")},
    {0},
};

/* The command's own keys, and those of every data processor that predicts. */
static const th_key *const *flag_tables(const th_host *host, th_arena *arena)
{
    const th_key **tables = th_arena_grow(arena, NULL, 0, sizeof(th_key *));
    int count = 0;
    if (tables)
        tables[count++] = keys;
    for (const th_plugin_file *file = host->files(TH_PLUGIN_DATA); tables && file;
         file = file->next)
        if (file->table && ((const th_data_table *)file->table)->predict &&
            (tables = th_arena_grow(arena, tables, count, sizeof(th_key *))))
            tables[count++] = file->table->keys;
    return tables ? th_arena_grow(arena, tables, count, sizeof(th_key *)) : NULL;
}

/* Takes the flag out, as it is no key of the params. Returns its value, or null. */
static const th_config *take_flag(th_flags *flags, const char *name)
{
    const th_config *value = NULL;
    for (th_override **flag = &flags->overrides; *flag;) {
        bool is_it = strcmp((*flag)->path, name) == 0;
        value = is_it ? (*flag)->value : value;
        if (is_it)
            *flag = (*flag)->next;
        else
            flag = &(*flag)->next;
    }
    return value;
}

static th_status set_log_level(const th_host *host, th_arena *arena, th_flags *flags,
                               th_error *error)
{
    static const th_key level[] = {{TH_LOGGING_FLAG("WARNING")}, {0}};
    th_config *options = th_config_new(arena, TH_MAP, NULL, "trainhost");
    th_config_put(options, "logging", th_config_copy(arena, take_flag(flags, "logging")));
    if (!th_config_check(arena, options, (const th_key *[]){level, NULL}, error))
        return error->status != TH_OK ? error->status : th_out_of_memory(error);
    th_set_log_level(host, options);
    return TH_OK;
}

static th_status predict(const th_host *host, th_flags *flags, th_checkpoint *checkpoint,
                         th_error *error)
{
    const th_config *given = take_flag(flags, "output");
    const char *input = flags->second_operand ? flags->second_operand : "-";
    const char *output = given ? given->text : NULL;
    th_session *session;
    /* Before a pipe has been emptied. */
    TH_TRY(th_check_predictions_path(host, &output, input, checkpoint, error));
    TH_TRY(piped_to_file(host, &input, error));
    if (th_session_open_saved(&session, host, checkpoint, NULL, error) == TH_OK)
        th_session_predict_with(session, input, output, flags->overrides, error);
    th_session_close(session, error);
    return error->status;
}

static th_status predict_command(const th_host *host, th_arena *arena, char *const *arguments,
                                 th_error *error)
{
    th_flag_rules rules = {flag_tables(host, arena), .operand = "CHECKPOINT", .needs_operand = true,
                           .second_operand = "FILE", .verbatim = "stop"};
    th_flags flags;
    th_checkpoint checkpoint;
    if (!rules.tables)
        return th_out_of_memory(error);
    TH_TRY(th_flags_parse(arena, arguments, &rules, &flags, error));
    if (!flags.second_operand && isatty(STDIN_FILENO))
        return th_fail(error, TH_BAD_INPUT, "FILE is missing; name one, or pipe its content in");
    /* The checkpoint would take its descriptor, and be read as the rows. */
    if (fcntl(STDIN_FILENO, F_GETFD) < 0 &&
        (!flags.second_operand || is_standard_input(flags.second_operand)))
        return th_fail(error, TH_BAD_INPUT, "standard input is closed; name a FILE");
    TH_TRY(set_log_level(host, arena, &flags, error));
    th_config *options = th_config_new(arena, TH_MAP, NULL, NULL);
    for (const th_override *flag = flags.overrides; flag; flag = flag->next)
        th_config_put(options, flag->path, th_config_copy(arena, flag->value));
    TH_TRY(th_check_backend_for(host, flags.operand, options, true, error));
    TH_TRY(th_checkpoint_open_any(host, &checkpoint, flags.operand, error));
    th_status status = predict(host, &flags, &checkpoint, error);
    th_checkpoint_close(&checkpoint);
    return status;
}

static th_status run(const th_host *host, char *const *arguments, int *exit_status, th_error *error)
{
    (void)exit_status;
    return th_run_with_arena(predict_command, host, arguments, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_command_table table = {
        {TH_PLUGIN_HEADER(th_command_table, TH_PLUGIN_COMMAND), .name = "predict",
         .summary = "label, embed or complete rows, or answer questions", .keys = keys},
        run,
        "CHECKPOINT [FILE]",
        .has_plain_help = true,
        .prints_result = true};
    return &table.plugin;
}
