/* The format's table. */
#include "sentence/sentence.h"

static bool holds(const char *folder)
{
    return th_path_exists(th_path_of("%s/" CONFIG_FILE, folder).text) ||
           th_path_exists(th_path_of("%s/" MODULES_FILE, folder).text) ||
           th_path_exists(th_path_of("%s/" ADAPTER_CONFIG_FILE, folder).text);
}

static th_status describe(const th_host *host, const char *folder, th_wish wish, th_arena *arena,
                          th_published *published, th_error *error)
{
    th_config *config;
    struct peft_folder peft;
    th_status status = peft_open(host, folder, arena, &peft, error);
    if (status == TH_OK)
        status = config_import(host, &peft, wish, arena, published, &config, error);
    shards_close(&peft.weights);
    TH_TRY(status);
    if (!th_path_exists(th_path_of("%s/" GENERATION_FILE, folder).text))
        folder = peft.base_folder;
    return generation_import(folder, arena, &published->generation, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"default", NULL};
    static const th_format_table table = {
        {TH_PLUGIN_HEADER(th_format_table, TH_PLUGIN_FORMAT), .name = "huggingface",
         .summary = "A config.json and safetensors, as transformers reads them.",
         .aliases = aliases},
        .holds = holds,
        .describe = describe,
        .open = import_open,
        .read = import_read,
        .close = import_close,
        .write = export_write,
        .find_base = peft_find_base,
    };
    return &table.plugin;
}
