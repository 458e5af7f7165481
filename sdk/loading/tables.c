/* The ABI check of a plugin's table, which may be shorter or longer than this release's. */
#include "internal.h"

#include <string.h>
#include <trainhost/backend.h>
#include <trainhost/comm.h>
#include <trainhost/command.h>
#include <trainhost/container.h>
#include <trainhost/data.h>
#include <trainhost/dialect.h>
#include <trainhost/format.h>
#include <trainhost/hub.h>
#include <trainhost/objective.h>
#include <trainhost/rendezvous.h>
#include <trainhost/reporter.h>
#include <trainhost/template.h>
#include <trainhost/tokenizer.h>

/* The required slots come first in each table, straight after the header. */
static const struct {
    const char *name;
    size_t size;
    const char *required[10];
} kinds[PLUGIN_KINDS] = {
    [TH_PLUGIN_BACKEND] = {"backend",
                           sizeof(th_backend),
                           {"devices", "open", "close", "compile", "load", "start", "wait",
                            "read_state", "write_state"}},
    [TH_PLUGIN_MODEL] = {"model", sizeof(th_model_table), {"create", "destroy"}},
    [TH_PLUGIN_DATA] = {"data", sizeof(th_data_table), {"create", "destroy", "load", "read"}},
    [TH_PLUGIN_TOKENIZER] = {"tokenizer",
                             sizeof(th_tokenizer_table),
                             {"create", "destroy", "encode", "decode"}},
    [TH_PLUGIN_REPORTER] = {"reporter", sizeof(th_reporter_table), {"open", "close"}},
    [TH_PLUGIN_HUB] = {"hub", sizeof(th_hub_table), {"fetch"}},
    [TH_PLUGIN_FORMAT] = {"format",
                          sizeof(th_format_table),
                          {"holds", "describe", "open", "read", "close", "write"}},
    [TH_PLUGIN_COMM] = {"comm",
                        sizeof(th_comm_table),
                        {"open", "close", "split", "broadcast", "all_gather", "reduce",
                         "reduce_scatter"}},
    [TH_PLUGIN_COMMAND] = {"command", sizeof(th_command_table), {"run"}},
    [TH_PLUGIN_DIALECT] = {"dialect", sizeof(th_dialect_table), {"arrange", "settle"}},
    [TH_PLUGIN_CONTAINER] = {"container",
                             sizeof(th_container_table),
                             {"reads", "open", "read", "close"}},

    [TH_PLUGIN_OBJECTIVE] = {"objective",
                             sizeof(th_objective_table),
                             {"create", "destroy", "build"}},

    [TH_PLUGIN_TEMPLATE] = {"template",
                            sizeof(th_template_table),
                            {"create", "destroy", "closing", "render", "split", "bare_content"}},

    [TH_PLUGIN_RENDEZVOUS] = {"rendezvous",
                              sizeof(th_rendezvous_table),
                              {"locate", "check", "join", "leave", "host_name", "broadcast",
                               "all_gather", "send", "wait"}},
};

const char *th_plugin_kind_name(th_plugin_kind kind)
{
    return kinds[kind].name;
}

static const char *missing_slot(const th_plugin *table)
{
    const th_format_table *format = (const th_format_table *)table;
    if (table->kind == TH_PLUGIN_FORMAT && format->extension && !format->holds)
        return format->write ? NULL : "write";
    const char *slots = (const char *)(table + 1);
    for (const char *const *name = kinds[table->kind].required; *name; name++) {
        void (*slot)(void);
        memcpy(&slot, slots, sizeof slot);
        if (!slot)
            return *name;
        slots += sizeof slot;
    }
    const th_model_table *model = (const th_model_table *)table;
    if (table->kind != TH_PLUGIN_MODEL || model->build)
        return NULL;
    if (!model->forward)
        return "build or forward";
    return model->tasks && model->tasks->name ? NULL : "tasks";
}

/* Checks a section that leaves each key out. `depth` ends a table that is among its own members. */
static bool defaults_pass(th_arena *arena, const th_key *keys, int depth, th_error *error)
{
    for (const th_key *key = keys; key && key->name && depth > 0; key++) {
        if (!defaults_pass(arena, key->members, depth - 1, error))
            return false;
        if (!key->fallback || key->flags & TH_KEY_REQUIRED)
            continue;
        const th_key alone[] = {*key, {0}};
        th_config *section = th_config_new(arena, TH_MAP, NULL, "one of its defaults is invalid");
        if (!th_config_check(arena, section, (const th_key *[]){alone, NULL}, error))
            return false;
    }
    return true;
}

static const char *invalid_default(th_arena *arena, const th_key *keys)
{
    th_arena scratch = {0};
    th_error error = {0};
    bool sound = defaults_pass(&scratch, keys, 3, &error);
    th_arena_free(&scratch);
    if (!sound && error.status == TH_OK)
        return "out of memory";
    return sound ? NULL : th_arena_printf(arena, "%s; correct its table of keys", error.message);
}

const th_plugin *table_adopt(th_arena *arena, const th_plugin *table, const char **problem)
{
    static const th_key no_keys[] = {{0}};
    static const char *const no_aliases[] = {NULL};
    if (!table) {
        *problem = "its trainhost_plugin returned null; make that return the plugin's table";
        return NULL;
    }
    if (table->abi_major != TH_ABI_MAJOR) {
        *problem = th_arena_printf(arena,
                                   "it was built for ABI %d.%d, and this trainhost has ABI %d.%d; "
                                   "rebuild it against this trainhost",
                                   table->abi_major, table->abi_minor, TH_ABI_MAJOR, TH_ABI_MINOR);
        return NULL;
    }
    if (table->size < sizeof *table || (unsigned)table->kind >= PLUGIN_KINDS || !table->name) {
        *problem = "its table has no name, or a wrong size or kind; start it with TH_PLUGIN_HEADER";
        return NULL;
    }
    size_t size = kinds[table->kind].size;
    th_plugin *copy = th_arena_alloc(arena, size);
    if (!copy) {
        *problem = "out of memory";
        return NULL;
    }
    memcpy(copy, table, table->size < size ? table->size : size);
    copy->keys = copy->keys ? copy->keys : no_keys;
    copy->aliases = copy->aliases ? copy->aliases : no_aliases;
    copy->summary = copy->summary ? copy->summary : "";
    if (missing_slot(copy)) {
        *problem = th_arena_printf(arena, "its table lacks the required slot %s; fill it in",
                                   missing_slot(copy));
        return NULL;
    }
    return (*problem = invalid_default(arena, copy->keys)) ? NULL : copy;
}
