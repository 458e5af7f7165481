/* trainhost --help: a screen about the commands, the keys of one section, or everything. */

#include <string.h>
#include <trainhost/command.h>
#include <trainhost/files.h>
#include <trainhost/runtime.h>

enum { TEXT_COLUMN = 30, LINE_WIDTH = 100 };

/* Those that are built into the program. The first two are listed before the plugins' commands. */
static const struct command {
    const char *name, *operands, *summary;
} commands[] = {
    {"train", "FILE", "train as a params file says, or resume"},
    {"eval", "FILE", "evaluate"},
    {"params", "FILE | --keys", "print resolved params, or other spellings"},
    {"prepare", "FILE", "check, download and cache for a run"},
    {"fit|validate|validate_all", "FILE", "run as the Model Zoo's cszoo does"},
};

enum { LISTED_FIRST = 2 };

static const char explanation[] =
    "\n"
    "CHECKPOINT is a file, a model_dir (its best or newest), a Hugging Face folder or "
    "hf://owner/name.\n"
    "\n"
    "flags\n"
    "  -o, --model_dir DIR   Where output goes. A rerun resumes there.\n"
    "  -m, --mode MODE       train, eval, train_and_eval or eval_all.\n"
    "  -p, --params FILE     In place of train FILE. CPU, GPU or CSX may come first, as in "
    "run.py.\n"
    "  --backend NAME        A backend's name or path.\n"
    "  --model NAME          Sets model.name.\n"
    "  --set KEY=VALUE       Sets any dotted key to a YAML value. Repeatable.\n"
    "  --KEY VALUE           Sets any key, such as --max_steps or --model.hidden_size. Repeat the "
    "flag\n"
    "                        of a list, such as --data_dir, to give several items.\n"
    "\n"
    "more\n"
    "  trainhost --help SECTION   The keys of model, optimizer, train_input, eval_input or "
    "runconfig,\n"
    "                             or of one model, data processor or backend, such as llama or "
    "cpu.\n"
    "  trainhost COMMAND --help   The flags of a command.\n"
    "  trainhost --help all       Every flag and key.\n"
    "\n"
    "Exit status: 0 done; 1 failed; 2 bad flags, params or data; 3 no backend or device; 128 + "
    "signal.\n";

static void print_wrapped(const char *text, int column)
{
    if (column >= TEXT_COLUMN) {
        putchar('\n');
        column = 0;
    }
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column >= TEXT_COLUMN && column + 1 + length > LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", (int)th_max(1, TEXT_COLUMN - column), "", length, text);
        text += length + (text[length] != '\0');
    }
    putchar('\n');
}

static void print_keys(th_arena *arena, const th_key *keys, const char *prefix)
{
    const th_key *shown = NULL; /* neighbours often share their members */
    for (const th_key *key = keys; key->name; key++) {
        print_wrapped(th_key_description(arena, key), printf("  %s%s", prefix, key->name));
        if (key->members && key->members != shown)
            print_keys(arena, shown = key->members, "  .");
    }
}

static void print_usage_line(const char *name, const char *operands, const char *summary)
{
    enum { SUMMARY_COLUMN = 45 };
    int column = printf("  trainhost %s %s", name, operands ? operands : "");
    printf("%*s%s\n", (int)th_max(2, SUMMARY_COLUMN - column), "", summary);
}

/* The installed commands other than this one. Null after the last. */
static const th_command_table *plugin_command(const th_host *host, int number)
{
    const th_plugin *plugin;
    for (int i = 0; (plugin = host->installed(TH_PLUGIN_COMMAND, i)); i++)
        if (strcmp(plugin->name, "help") != 0 && number-- == 0)
            break;
    return (const th_command_table *)plugin;
}

static void print_overview(const th_host *host)
{
    const th_command_table *added;
    puts("usage: trainhost COMMAND [flags] | --version");
    for (int i = 0; i < TH_COUNT(commands); i++) {
        for (int n = 0; i == LISTED_FIRST && (added = plugin_command(host, n)); n++)
            print_usage_line(added->plugin.name, added->operands, added->plugin.summary);
        print_usage_line(commands[i].name, commands[i].operands, commands[i].summary);
    }
    fputs(explanation, stdout);
}

static void print_group(th_arena *arena, const th_key_group *group)
{
    printf("\n%s\n", group->title);
    if (group->plugin)
        printf("  %s\n", group->plugin->summary);
    if (*group->presets)
        printf("  Presets: %s.\n", group->presets);
    print_keys(arena, group->keys, strcmp(group->section, "runconfig") == 0 ? "--" : "");
}

static void print_everything(const th_host *host, th_arena *arena)
{
    const th_command_table *added;
    print_overview(host);
    for (int i = 0; (added = plugin_command(host, i)); i++) {
        if (added->has_plain_help && added->plugin.keys->name) {
            printf("\nflags of %s\n", added->plugin.name);
            print_keys(arena, added->plugin.keys, "--");
        }
    }
    for (const th_key_group *group = th_key_catalog(host, arena); group; group = group->next)
        print_group(arena, group);
}

static bool is_called(const th_plugin *plugin, const char *name)
{
    const char *const *alias = plugin->aliases;
    while (*alias && strcasecmp(*alias, name) != 0)
        alias++;
    return *alias || strcasecmp(plugin->name, name) == 0;
}

/* The topic is a section of the params, or a plugin that has keys in one. */
static th_status print_topic(const th_host *host, th_arena *arena, const char *topic,
                             th_error *error)
{
    bool found = false;
    for (const th_key_group *group = th_key_catalog(host, arena); group; group = group->next) {
        if (th_group_is_of(group, topic) || (group->plugin && is_called(group->plugin, topic))) {
            print_group(arena, group);
            found = true;
        }
    }
    if (found || arena->failed)
        return TH_OK;
    return th_fail(
        error, TH_BAD_INPUT,
        "--help %s: no such section; give all, model, objective, optimizer, train_input, "
        "eval_input, runconfig, or the name of a command, model, data processor or "
        "backend",
        topic);
}

static bool is_built_in(const char *name)
{
    for (int i = 0; i < TH_COUNT(commands); i++)
        if (strstr(th_path_of("|%s|", commands[i].name).text, th_path_of("|%s|", name).text))
            return true;
    return false;
}

static const th_command_table *plugin_named(const th_host *host, const char *name)
{
    const th_command_table *added;
    for (int i = 0; name && (added = plugin_command(host, i)); i++)
        if (strcmp(added->plugin.name, name) == 0)
            return added;
    return NULL;
}

static void print_command(const th_host *host, th_arena *arena, const th_command_table *command,
                          th_error *error)
{
    if (!command->has_plain_help) {
        command->run(host, (char *[]){(char[]){"--help"}, NULL}, &(int){0}, error);
        return;
    }
    const th_key *keys = command->plugin.keys;
    printf("usage: trainhost %s %s%s\n\n", command->plugin.name,
           command->operands ? command->operands : "", keys->name ? " [flags]" : "");
    if (keys->name)
        print_keys(arena, keys, "--");
    else
        puts(command->plugin.summary);
}

/* The word after --help or -h if there is one of those, or else the first; or null. */
static const char *find_topic(char *const *arguments)
{
    char *const *flag = arguments;
    while (*flag && strcmp(*flag, "--help") != 0 && strcmp(*flag, "-h") != 0)
        flag++;
    const char *word = *flag ? flag[1] : arguments[0];
    return word && word[0] != '-' ? word : NULL;
}

static th_status help(const th_host *host, th_arena *arena, char *const *arguments, th_error *error)
{
    const char *topic = find_topic(arguments);
    const th_command_table *command = plugin_named(host, arguments[0]);
    if (command || (command = plugin_named(host, topic)))
        print_command(host, arena, command, error);
    else if (!topic || is_built_in(topic))
        print_overview(host);
    else if (strcmp(topic, "all") == 0)
        print_everything(host, arena);
    else
        print_topic(host, arena, topic, error);
    return arena->failed ? th_out_of_memory(error) : error->status;
}

/* For --help, the program passes its whole command line. */
static th_status run(const th_host *host, char *const *arguments, int *exit_status, th_error *error)
{
    (void)exit_status;
    return th_run_with_arena(help, host, arguments, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_command_table table = {{TH_PLUGIN_HEADER(th_command_table, TH_PLUGIN_COMMAND),
                                            .name = "help",
                                            .summary = "describe the commands, flags and keys"},
                                           run};
    return &table.plugin;
}
