/* trainhost families [--json]: the Hugging Face model types, from the models' own tables. */
#include <jansson.h>
#include <string.h>
#include <trainhost/command.h>
#include <trainhost/family.h>
#include <trainhost/json.h>
#include <trainhost/model.h>
#include <trainhost/runtime.h>

static const th_key flags[] = {
    {"json", TH_BOOL, 0, "false", .help = "Print JSON in place of a Markdown table."}, {0}};

static void add_once(json_t *list, const char *text)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(json_string_value(json_array_get(list, i)), text) == 0)
            return;
    json_array_append_new(list, json_string(text));
}

/* `objectives` are all that its model runs; `exports` has the classes for each that has any. */
static json_t *describe(const th_model_table *model, const th_family *family)
{
    json_t *objectives = json_array(), *exports = json_object();
    for (const th_task *task = model->tasks; task && task->name; task++)
        add_once(objectives, task->name);
    for (const th_class *which = family->classes; which->architecture; which++) {
        add_once(objectives, which->task);
        if (family->classless_tasks && strstr(th_path_of("|%s|", family->classless_tasks).text,
                                              th_path_of("|%s|", which->task).text))
            continue;
        if (!json_object_get(exports, which->task))
            json_object_set_new(exports, which->task, json_array());
        add_once(json_object_get(exports, which->task), which->architecture);
    }
    return json_pack("{s:s, s:s, s:b, s:o, s:o}", "model_type", family->model_type, "model",
                     model->plugin.name, "decoder", model->causal, "objectives", objectives,
                     "exports", exports);
}

static void print_names(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        printf("%s `%s`", i ? "," : "", json_string_value(json_array_get(list, i)));
    fputs(" |", stdout);
}

static void print_row(const json_t *family)
{
    const json_t *objectives = json_object_get(family, "objectives");
    json_t *classes = json_array();
    for (size_t i = 0; i < json_array_size(objectives); i++) {
        const json_t *own = json_object_get(json_object_get(family, "exports"),
                                            json_string_value(json_array_get(objectives, i)));
        for (size_t j = 0; j < json_array_size(own); j++)
            add_once(classes, json_string_value(json_array_get(own, j)));
    }
    printf("| `%s` | %s |", json_string_value(json_object_get(family, "model_type")),
           json_is_true(json_object_get(family, "decoder")) ? "decoder" : "encoder");
    print_names(objectives);
    print_names(classes);
    putchar('\n');
    json_decref(classes);
}

static th_status families_command(const th_host *host, th_arena *arena, char *const *arguments,
                                  th_error *error)
{
    const char *operand;
    th_config *options;
    TH_TRY(th_flags_read(arena, arguments, &(th_flag_rules){(const th_key *[]){flags, NULL}},
                         &operand, &options, error));
    json_t *families = json_array();
    bool complete = families != NULL;
    const th_model_table *model;
    for (int i = 0; (model = (const void *)host->installed(TH_PLUGIN_MODEL, i)); i++)
        for (const th_family *const *family = model->families; family && *family; family++)
            complete &= json_array_append_new(families, describe(model, *family)) == 0;
    if (!complete) {
        th_out_of_memory(error);
    } else if (th_config_bool(options, "json")) {
        th_json_print(families, JSON_INDENT(2), error);
    } else {
        puts("| `model_type` | Kind | Objectives | Exports as |\n|---|---|---|---|");
        for (size_t i = 0; i < json_array_size(families); i++)
            print_row(json_array_get(families, i));
    }
    json_decref(families);
    return error->status;
}

static th_status run(const th_host *host, char *const *arguments, int *exit_status, th_error *error)
{
    (void)exit_status;
    return th_run_with_arena(families_command, host, arguments, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_command_table table = {
        {TH_PLUGIN_HEADER(th_command_table, TH_PLUGIN_COMMAND), .name = "families",
         .summary = "list the Hugging Face model types", .keys = flags},
        run,
        NULL,
        .has_plain_help = true,
        .prints_result = true};
    return &table.plugin;
}
