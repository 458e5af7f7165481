/* From a run's command line to its params. */
#include "../base/context.h"
#include "keys.h"
#include "settings.h"

#include <string.h>

static const th_shortcut shortcuts[] = {
    {"--params", NULL},
    {"-p", NULL},
    {"-m", "runconfig.mode"},
    {"-o", "runconfig.model_dir"},
    {"-c", "runconfig.compile_dir"},
    {"--model", "model.name"},
    {0},
};

/* Before the other flags, so that they override it. */
static void add_first(th_arena *arena, th_flags *flags, const char *path, const char *text)
{
    th_override first = {
        path, th_config_new(arena, text ? TH_STRING : TH_NULL, text ? text : "", "trainhost"),
        flags->overrides};
    th_override *kept = first.value ? th_arena_copy(arena, &first, sizeof first) : NULL;
    flags->overrides = kept ? kept : flags->overrides;
}

/* --backend overrides the target device, and that the file. */
static void choose_device(th_arena *arena, const char *device, th_flags *flags)
{
    const char *path = "runconfig.target_device";
    if (device)
        add_first(arena, flags, path, device);
    const th_override *given = flags->overrides;
    while (given && strcmp(given->path, path) != 0)
        given = given->next;
    if (given)
        add_first(arena, flags, "runconfig.backend", NULL);
}

/* The mode decides which input --data_dir means, wherever on the line it stands. */
static void set_mode_first(th_arena *arena, th_flags *flags)
{
    const char *mode = NULL;
    for (const th_override *flag = flags->overrides; flag; flag = flag->next)
        mode = strcmp(flag->path, "runconfig.mode") == 0 ? flag->value->text : mode;
    if (mode)
        add_first(arena, flags, "runconfig.mode", mode);
}

/* A mistyped command explains whatever else is wrong with the flags, so it is reported alone. */
static th_status check_operand(const char *operand, th_error *error)
{
    const th_key *key = th_key_find((const th_key *[]){run_keys, NULL}, "target_device");
    if (!operand ||
        strcasestr(th_path_of("|%s|", key->choices).text, th_path_of("|%s|", operand).text))
        return error->status;
    th_error_clear(error);
    return th_fail(error, TH_BAD_INPUT,
                   "%s: not a command or a target device (%s); to train, write trainhost "
                   "train FILE, and trainhost --help lists the other commands",
                   operand, key->choices);
}

/* The dialects work on a copy, since replicas are started with the words as they were typed. */
static char *const *respell(th_arena *arena, char *const *arguments)
{
    char **copy = th_arena_copy(arena, arguments, (th_count_words(arguments) + 1) * sizeof *copy);
    const th_dialect_table *dialect;
    for (int i = 0; copy && (dialect = (const void *)host()->installed(TH_PLUGIN_DIALECT, i)); i++)
        if (dialect->respell)
            dialect->respell(arena, (const char **)(void *)copy);
    return copy ? copy : arguments;
}

/* Takes the flags that are among the keys out of the overrides, into a checked map. */
static th_status take_own_flags(th_arena *arena, const th_key *keys, th_flags *flags,
                                th_config **options, th_error *error)
{
    const th_key *tables[] = {keys, NULL};
    *options = th_config_new(arena, TH_MAP, NULL, "trainhost");
    for (th_override **flag = &flags->overrides; *flag;) {
        const char *path = (*flag)->path, *section = "runconfig.";
        if (strncmp(path, section, strlen(section)) != 0 ||
            !th_key_find(tables, path + strlen(section))) {
            flag = &(*flag)->next;
            continue;
        }
        th_config_put(*options, path + strlen(section), (*flag)->value);
        *flag = (*flag)->next;
    }
    th_config_check(arena, *options, tables, error);
    return arena->failed ? th_out_of_memory(error) : error->status;
}

/* The operand is the params file or the target device. */
static th_status read_flags(th_arena *arena, const th_command_line *line, th_flags *flags,
                            th_error *error)
{
    th_flag_rules rules = {
        run_key_tables(arena, line->own_keys),         "runconfig",    shortcuts,
        line->file_first ? "FILE" : "a target device", .host = host(), .catalog = th_key_catalog};
    if (!rules.tables)
        return th_out_of_memory(error);
    th_flags_parse(arena, respell(arena, line->arguments), &rules, flags, error);
    const char *device = flags->operand;
    if (line->file_first && !flags->params) {
        flags->params = flags->operand;
        device = NULL;
    }
    TH_TRY(check_operand(device, error));
    if (!flags->params)
        return th_fail(error, TH_BAD_INPUT,
                       "%sFILE is missing; name a params file, as in trainhost train params.yaml. "
                       "trainhost init writes one",
                       line->file_first ? "" : "--params ");
    choose_device(arena, device, flags);
    set_mode_first(arena, flags);
    return TH_OK;
}

/* Fitting evaluates if there is anything to evaluate on. */
static void train_if_no_evaluation(th_translation *run)
{
    th_config *options = th_config_find(run->root, "runconfig");
    if (th_config_is(options, "mode", "train_and_eval") &&
        !th_config_get(run->root, "eval_input") && !has_validation_split(run->root))
        th_config_put(options, "mode", th_config_new(run->arena, TH_STRING, "train", NULL));
}

static th_status read_line(th_arena *arena, th_command_line *line, th_error *error)
{
    th_flags flags = {0};
    TH_TRY(read_flags(arena, line, &flags, error));
    if (line->own_keys)
        TH_TRY(take_own_flags(arena, line->own_keys, &flags, &line->own_flags, error));
    if (line->mode)
        add_first(arena, &flags, "runconfig.mode", line->mode);
    line->path = flags.params;
    if (th_host_ran_out(host())) /* a dialect may be missing, and with it its defaults */
        return th_out_of_memory(error);
    th_params_layout layout = params_layout();
    TH_TRY(th_load_params(&layout, arena, &flags, &line->runs, error));
    for (th_translation *run = line->runs; run && line->mode; run = run->next)
        train_if_no_evaluation(run);
    return TH_OK;
}

th_status th_read_command_line(const th_host *of, th_arena *arena, th_command_line *line,
                               th_error *error)
{
    struct caller caller = context_enter(of->context);
    return context_leave(caller, read_line(arena, line, error));
}
