/* trainhost [CPU|GPU|CSX] --params FILE [flags] */
#include "../run/run.h"

#include "../params/flags.h"
#include "../params/keys.h"
#include "commands.h"

#include <string.h>

static const struct shortcut shortcuts[] = {
    {"--params", NULL},        {"-p", NULL},
    {"-m", "runconfig.mode"},  {"-o", "runconfig.model_dir"},
    {"--model", "model.name"}, {0},
};

/* The target device is given first, so that --backend can override it, and it the file. */
static void choose_device(th_arena *arena, struct flags *flags)
{
    const char *path = "runconfig.target_device";
    struct override *target = th_arena_alloc(arena, sizeof *target);
    struct override *unset = th_arena_alloc(arena, sizeof *unset);
    if (!target || !unset)
        return;
    if (flags->operand) {
        *target = (struct override){
            path, th_config_new(arena, TH_STRING, flags->operand, "trainhost"), flags->overrides};
        flags->overrides = target;
    }
    const struct override *given = flags->overrides;
    while (given && strcmp(given->path, path) != 0)
        given = given->next;
    if (given) {
        *unset = (struct override){
            "runconfig.backend", th_config_new(arena, TH_NULL, "", "trainhost"), flags->overrides};
        flags->overrides = unset;
    }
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
                   "%s: not a command or a target device (%s); a params file goes after "
                   "--params, and trainhost --help lists the commands",
                   operand, key->choices);
}

th_status command_run(th_arena *arena, char **arguments, th_error *error)
{
    double started = th_seconds();
    struct flag_rules rules = {run_key_tables(arena), "runconfig", true, shortcuts,
                               "a target device"};
    if (!rules.tables)
        return th_out_of_memory(error);
    struct flags flags;
    flags_parse(arena, arguments, &rules, &flags, error);
    TH_TRY(check_operand(flags.operand, error));
    if (!flags.params)
        return th_fail(error, TH_BAD_INPUT, "--params FILE is missing; see trainhost --help");
    th_config *root;
    TH_TRY(th_config_load(arena, flags.params, &root, error));
    if (root->type != TH_MAP)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: %s; it needs the sections model, optimizer, train_input and runconfig",
                       flags.params,
                       root->type == TH_NULL ? "the file is empty" : "not a params file");
    choose_device(arena, &flags);
    TH_TRY(flags_apply(arena, &flags, root, error));
    return run_params(arena, root, started, error);
}
