/* trainhost export CHECKPOINT --to PATH */
#include <string.h>
#include <trainhost/command.h>
#include <trainhost/runtime.h>

static const th_key keys[] = {
    {"to", TH_STRING, TH_KEY_REQUIRED,
     .help = "The folder to write, or a file whose extension names its format."},
    {"dtype", TH_STRING,
     .help = "Of the weights: float32 (a folder's default), float16, bfloat16, or another that the "
             "format has."},
    {"adapter", TH_BOOL, 0, "false",
     .help = "Write LoRA as a PEFT adapter, not merged into the weights."},
    {"max_shard_size", TH_STRING,
     .help = "The most for one file of a folder's weights, such as 2GB; 5GB if unset."},
    {"overwrite", TH_BOOL, 0, "false", .help = "Replace a model that trainhost did not export."},
    {TH_TOKENIZER_FLAG},
    {TH_LOGGING_FLAG("INFO")},
    {0},
};

static const char *full_dtype(const char *dtype)
{
    return !dtype                       ? NULL
           : strcmp(dtype, "fp32") == 0 ? "float32"
           : strcmp(dtype, "fp16") == 0 ? "float16"
           : strcmp(dtype, "bf16") == 0 ? "bfloat16"
                                        : dtype;
}

static th_status export_command(const th_host *host, th_arena *arena, char *const *arguments,
                                th_error *error)
{
    th_flag_rules rules = {(const th_key *[]){keys, NULL}, .operand = "CHECKPOINT",
                           .needs_operand = true};
    const char *path;
    th_config *options;
    TH_TRY(th_flags_read(arena, arguments, &rules, &path, &options, error));
    if (th_config_is(options, "to", ""))
        return th_config_fail(error, options, "to", "is empty; name a folder");
    const char *size = th_config_string(options, "max_shard_size");
    int64_t shard_bytes = size ? th_parse_bytes(size) : 0;
    if (size && !shard_bytes)
        return th_config_fail(error, options, "max_shard_size",
                              "expected a size with its unit, such as 500MB or 2GiB, not %s", size);
    th_set_log_level(host, options);
    th_export_options wanted = {
        th_config_string(options, "to"), full_dtype(th_config_string(options, "dtype")),
        th_config_bool(options, "adapter"), th_config_bool(options, "overwrite"), shard_bytes};
    th_checkpoint checkpoint = {0};
    th_session *session = NULL;
    if (th_checkpoint_open_any(host, &checkpoint, path, error) == TH_OK &&
        th_session_open_saved(&session, host, &checkpoint, options, error) == TH_OK)
        th_session_export(session, &wanted, error);
    th_session_close(session, error);
    th_checkpoint_close(&checkpoint);
    return error->status;
}

static th_status run(const th_host *host, char *const *arguments, int *exit_status, th_error *error)
{
    (void)exit_status;
    return th_run_with_arena(export_command, host, arguments, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_command_table table = {
        {TH_PLUGIN_HEADER(th_command_table, TH_PLUGIN_COMMAND), .name = "export",
         .summary = "write a model for other programs", .keys = keys},
        run,
        "CHECKPOINT --to PATH",
        .has_plain_help = true,
        .prints_result = true};
    return &table.plugin;
}
